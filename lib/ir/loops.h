/*
 * The loops over a burst that a routine is compiled to. All packets of a burst come from one port,
 * so ports with code of their own get a loop each, and the CPU's registers to themselves.
 */
#pragma once

#include "ir/analysis.h"

enum {
    IR_MAX_LOOPS = 8
};

struct ir_loops {
    uint32_t count;
    uint32_t dispatch; /* if there are several: the instruction that picks one */
    struct ir_loop {
        uint32_t first;
        bool *holds; /* by pc */
    } items[IR_MAX_LOOPS];
};

/* Returns false if out of memory. Free them either way. */
bool ir_plan_loops(const struct ir_program *program, enum ir_handler_kind kind,
                   struct ir_loops *loops);
void ir_loops_free(struct ir_loops *loops);
