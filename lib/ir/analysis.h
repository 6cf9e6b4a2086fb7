/* Facts about a verified program. */
#pragma once

#include "ir/ir.h"

/* What a program asks of whoever runs it. */
struct ir_needs {
    uint32_t info_size;  /* bytes of info memory that it can reach */
    uint32_t max_copies; /* that one packet can cause */
    bool reads_packet;
    bool replaces_packet; /* creates or deletes one */
    bool uses_shared;
    bool exits;
};

struct ir_needs ir_find_needs(const struct ir_program *program);

/* For each instruction, whether a jump lands on it. The caller frees the array; NULL if no room. */
bool *ir_find_jump_targets(const struct ir_program *program);

/* The variables that may still be read when each instruction is about to run. */
struct ir_liveness {
    uint64_t *bits; /* the caller frees it */
    uint32_t words; /* for each instruction */
};

bool ir_find_liveness(const struct ir_program *program, struct ir_liveness *liveness);

static inline bool ir_is_live(const struct ir_liveness *liveness, uint32_t pc, ir_register reg) {
    return liveness->bits[(size_t)pc * liveness->words + reg / 64] >> reg % 64 & 1;
}
