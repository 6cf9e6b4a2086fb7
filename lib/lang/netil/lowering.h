/*
 * What the parts of the translation to IR share.
 *
 * Each stack depth has a variable. Between jumps the stack is tracked symbolically, so constants
 * and locals become operands directly, and a constant added to an address becomes its offset.
 */
#pragma once

#include "lang/netil/verify.h"

/* A stack cell: `base + offset`, where the base is IR_ZERO, a local or the cell's own variable. */
struct netil_cell {
    ir_register base;
    uint32_t offset;
};

enum {
    NETIL_SCRATCH_COUNT = 3,
    NETIL_INLINE_STACK = 16, /* cells that a coprocessor's own NetIL may use */
};

struct netil_lowering {
    const struct netil_module *module;
    struct ir_program *program;
    struct nv_error *error;
    bool failed;
    const struct netil_insn *insn; /* being lowered */
    uint32_t line;                 /* that its code is credited to */
    enum ir_handler_kind handler;
    bool is_inlined; /* the code is a coprocessor's operation */
    bool has_loops;
    ir_register scratch, locals, slots;               /* the first variable of each group */
    ir_register coprocessors[NETIL_MAX_COPROCESSORS]; /* each one's R0 */
    struct netil_cell stack[NETIL_MAX_STACK + 1];
    uint32_t depth;
    uint32_t discard_counter, drop_counters[NETIL_MAX_REASONS];
    uint32_t block_start; /* the first IR instruction that no jump lands after */
};

void netil_emit(struct netil_lowering *lowering, struct ir_insn insn);

/* Emits `dst = a op b` and returns dst, or returns a constant if both are. */
ir_register netil_compute(struct netil_lowering *lowering, enum ir_op op, ir_register dst,
                          ir_register a, ir_register b);

ir_register netil_number(struct netil_lowering *lowering, uint32_t value);

/* The variable of the cell that the next push makes. */
ir_register netil_next_slot(const struct netil_lowering *lowering);

void netil_push(struct netil_lowering *lowering, ir_register value);
ir_register netil_pop(struct netil_lowering *lowering);

/* Pops a cell into a variable that outlasts it. */
void netil_pop_into(struct netil_lowering *lowering, ir_register local);

/* Moves each cell's value into its own variable. */
void netil_settle_all(struct netil_lowering *lowering);

/* Each adds a counter and returns its number. */
uint32_t netil_drop_reason(struct netil_lowering *lowering, const char *name);
uint32_t netil_fault(struct netil_lowering *lowering, const char *name);
uint32_t netil_bounds_fault(struct netil_lowering *lowering, enum ir_memory memory);

/* In a handler with loops, charges the budget for work on `size` bytes. */
void netil_charge_bytes(struct netil_lowering *lowering, ir_register size);
void netil_charge_packet(struct netil_lowering *lowering);

/* Each lowers the current instruction if it is of its kind, and says whether it was. */
bool netil_lower_stack(struct netil_lowering *lowering);
bool netil_lower_arithmetic(struct netil_lowering *lowering);
bool netil_lower_memory(struct netil_lowering *lowering);
bool netil_lower_packet(struct netil_lowering *lowering);
bool netil_lower_coprocessor(struct netil_lowering *lowering, const struct netil_handler *handler);

/* Lowers verified code, which starts with the calling port or an empty stack. */
bool netil_lower_code(struct netil_lowering *lowering, const struct netil_checked *checked);

/* Pops an offset and a length; returns the ones' complement sum of those bytes. */
ir_register netil_sum_range(struct netil_lowering *lowering, enum ir_memory memory);
