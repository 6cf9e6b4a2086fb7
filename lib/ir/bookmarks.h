/*
 * Parsing a packet once. Up to its first call, the first stage often does just what the handler
 * will do. It then leaves a bookmark with the values that are still needed, and the handler takes
 * the packet up from there.
 */
#pragma once

#include "ir/analysis.h"

struct ir_bookmark {
    uint32_t pc; /* in the push handler */
    uint32_t kept_count;
    ir_register kept[IR_MAX_NOTES];
    bool *leads_here; /* by pc */
};

struct ir_bookmarks {
    struct ir_program *program;
    const struct ir_liveness *liveness;
    struct ir_bookmark marks[IR_MAX_BOOKMARKS];
    uint32_t count, surveys;
    bool read_data; /* so that a write to data memory voids them */

    /* Where the handler looks for a bookmark: just after it has told its inputs apart. */
    uint32_t entrance;
    /* By pc: the fewest steps that lead there, or 0 if some way there is not repeatable. */
    uint32_t *steps;
};

/* Returns false if out of memory. Free it either way. */
bool ir_bookmarks_start(struct ir_bookmarks *bookmarks, struct ir_program *program,
                        const struct ir_liveness *liveness);
void ir_bookmarks_free(struct ir_bookmarks *bookmarks);

/* A new bookmark just before `pc`, or NULL if it would be wrong or not worth its cost. */
const struct ir_bookmark *ir_bookmarks_add(struct ir_bookmarks *bookmarks, uint32_t pc);

/* Makes the push handler use them, which moves all later code. False if out of memory. */
bool ir_bookmarks_apply(struct ir_bookmarks *bookmarks);
