/*
 * Plans the packet bounds checks of compiled code.
 *
 * A guard asks whether the first segment holds `end` bytes past the value of `base`. When it does
 * not, compiled code hands the packet to the interpreter, which goes on from that instruction. A
 * guard may thus ask for more than the next access needs, and one guard serves many accesses,
 * while chained packets and faults keep their exact meaning.
 */
#pragma once

#include "ir/ir.h"

enum {
    IR_LONGEST_SHORT_COPY = 96
};

struct ir_guard {
    ir_register base;
    uint64_t end; /* 0: no guard */
};

struct ir_guard_plan {
    struct ir_guard entry;   /* on entering the handler */
    struct ir_guard *before; /* for each instruction */
    bool *varied;            /* likewise: the packet may be missing, or not as the handler got it */
};

/* Whether the instruction is a copy, a sum of whole words or a splice, short enough to compile in
 * line. */
bool ir_is_short_copy(const struct ir_program *program, const struct ir_insn *insn);
bool ir_is_short_sum(const struct ir_program *program, const struct ir_insn *insn);
bool ir_is_short_splice(const struct ir_program *program, const struct ir_insn *insn);

/* Covers every packet load, store and short copy of the handler. False if out of memory. */
bool ir_plan_guards(const struct ir_program *program, enum ir_handler_kind kind,
                    struct ir_guard_plan *plan);
void ir_guard_plan_free(struct ir_guard_plan *plan);
