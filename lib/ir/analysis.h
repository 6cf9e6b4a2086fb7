/* Facts about a verified program. */
#pragma once

#include "ir/ir.h"

/* What a program asks of whoever runs it. */
struct ir_needs {
    uint32_t info_size; /* bytes of info memory that it can reach */
    bool sends_several; /* packets in one run of a handler */
    bool creates_packets;
    bool splices;
    bool uses_shared;
    bool exits;
    bool waits;
    bool reads_clock;
};

struct ir_needs ir_find_needs(const struct ir_program *program);

/* Whether anything can ever start this handler or stage. */
bool ir_routine_runs(const struct ir_program *program, enum ir_handler_kind kind);

/* For each instruction, whether a jump lands on it. The caller frees the array; NULL if no room. */
bool *ir_find_jump_targets(const struct ir_program *program);

/* The same, for whether it can be reached without passing an IR_COLD. */
bool *ir_find_compiled_code(const struct ir_program *program);

/* Sets `is_reached` for what follows `pc` in that way, up to what is set already. */
bool ir_reach_compiled_code(const struct ir_program *program, uint32_t pc, bool *is_reached);

#define IR_NOWHERE UINT32_MAX

/* The branch or switch on the calling port that a routine begins with, after any moves. */
uint32_t ir_find_port_dispatch(const struct ir_program *program, enum ir_handler_kind kind);

/* The variables that may still be read when each instruction is about to run. */
struct ir_liveness {
    uint64_t *bits; /* the caller frees it */
    uint32_t words; /* for each instruction */
};

bool ir_find_liveness(const struct ir_program *program, struct ir_liveness *liveness);

/* Works out one instruction's row from its successors'. Returns whether it changed. */
bool ir_update_liveness(const struct ir_program *program, struct ir_liveness *liveness, uint32_t pc,
                        bool as_if_removed);

static inline bool ir_is_live(const struct ir_liveness *liveness, uint32_t pc, ir_register reg) {
    return liveness->bits[(size_t)pc * liveness->words + reg / 64] >> reg % 64 & 1;
}

/* Whether one run of a handler may read what an earlier run left in this variable. */
bool ir_is_carried(const struct ir_program *program, const struct ir_liveness *liveness,
                   ir_register reg);
