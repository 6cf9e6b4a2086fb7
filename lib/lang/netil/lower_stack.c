/* Emitting instructions, and the symbolic stack. */
#include "ir/arithmetic.h"
#include "lang/netil/lowering.h"

#include <stdio.h>

void netil_emit(struct netil_lowering *lowering, struct ir_insn insn) {
    insn.line = lowering->line;
    nv_push(&lowering->program->code, insn);
}

ir_register netil_number(struct netil_lowering *lowering, uint32_t value) {
    return ir_constant(lowering->program, value);
}

ir_register netil_compute(struct netil_lowering *lowering, enum ir_op op, ir_register dst,
                          ir_register a, ir_register b) {
    const struct ir_program *program = lowering->program;
    uint32_t folded;
    if (ir_is_constant(program, a) && ir_is_constant(program, b) &&
        ir_compute(op, ir_constant_value(program, a), ir_constant_value(program, b), 0, &folded))
        return netil_number(lowering, folded);
    netil_emit(lowering, (struct ir_insn){.op = op, .dst = dst, .a = a, .b = b});
    return dst;
}

ir_register netil_next_slot(const struct netil_lowering *lowering) {
    return lowering->slots + lowering->depth;
}

static void assign(struct netil_lowering *lowering, ir_register dst, struct netil_cell cell) {
    struct ir_insn insn = {.op = IR_MOVE, .dst = dst, .a = cell.base};
    if (cell.base == IR_ZERO) {
        insn.a = netil_number(lowering, cell.offset);
    } else if (cell.offset) {
        insn.op = IR_ADD;
        insn.b = netil_number(lowering, cell.offset);
    } else if (cell.base == dst) {
        return;
    }
    netil_emit(lowering, insn);
}

static void push_cell(struct netil_lowering *lowering, struct netil_cell cell) {
    bool is_temporary =
        cell.base >= lowering->slots ||
        (cell.base >= lowering->scratch && cell.base < lowering->scratch + NETIL_SCRATCH_COUNT);
    if (is_temporary && cell.base != netil_next_slot(lowering)) {
        assign(lowering, netil_next_slot(lowering), cell);
        cell = (struct netil_cell){netil_next_slot(lowering), 0};
    }
    lowering->stack[lowering->depth++] = cell;
}

void netil_push(struct netil_lowering *lowering, ir_register value) {
    if (ir_is_constant(lowering->program, value))
        push_cell(lowering,
                  (struct netil_cell){IR_ZERO, ir_constant_value(lowering->program, value)});
    else
        push_cell(lowering, (struct netil_cell){value, 0});
}

/* Moves a cell's value into its own variable. */
static void settle(struct netil_lowering *lowering, uint32_t depth) {
    assign(lowering, lowering->slots + depth, lowering->stack[depth]);
    lowering->stack[depth] = (struct netil_cell){lowering->slots + depth, 0};
}

void netil_settle_all(struct netil_lowering *lowering) {
    for (uint32_t depth = 0; depth < lowering->depth; depth++)
        settle(lowering, depth);
}

ir_register netil_pop(struct netil_lowering *lowering) {
    const struct netil_cell *cell = &lowering->stack[--lowering->depth];
    if (cell->base == IR_ZERO)
        return netil_number(lowering, cell->offset);
    if (cell->offset)
        settle(lowering, lowering->depth);
    return cell->base;
}

static uint32_t add_reason(struct netil_lowering *lowering, const char *name, bool is_fault) {
    struct ir_reason reason = {.line = lowering->line, .is_fault = is_fault};
    snprintf(reason.name, sizeof reason.name, "%s", name);
    return nv_push(&lowering->program->reasons, reason) ? lowering->program->reasons.count - 1 : 0;
}

uint32_t netil_drop_reason(struct netil_lowering *lowering, const char *name) {
    return add_reason(lowering, name, false);
}

uint32_t netil_fault(struct netil_lowering *lowering, const char *name) {
    const char *instead = lowering->module->fault_reason.text;
    bool renamed = *instead && lowering->handler != IR_ON_INIT;
    return add_reason(lowering, renamed ? instead : name, !renamed);
}

uint32_t netil_bounds_fault(struct netil_lowering *lowering, enum ir_memory memory) {
    char name[NV_NAME_SIZE];
    snprintf(name, sizeof name, "%s_bounds", ir_memory_names[memory]);
    return netil_fault(lowering, name);
}

void netil_pop_into(struct netil_lowering *lowering, ir_register local) {
    struct netil_cell value = lowering->stack[--lowering->depth];
    for (uint32_t depth = 0; depth < lowering->depth; depth++)
        if (lowering->stack[depth].base == local)
            settle(lowering, depth);
    /* A value that was just computed can go straight into the local. */
    struct ir_program *program = lowering->program;
    if (program->code.count > lowering->block_start && value.base == netil_next_slot(lowering) &&
        !value.offset) {
        struct ir_insn *last = &program->code.items[program->code.count - 1];
        if ((ir_ops[last->op].traits & IR_WRITES) && last->dst == value.base) {
            last->dst = local;
            return;
        }
    }
    assign(lowering, local, value);
}

static void swap(struct netil_lowering *lowering) {
    struct netil_cell upper = lowering->stack[--lowering->depth];
    struct netil_cell lower = lowering->stack[--lowering->depth];
    if (lower.base >= lowering->slots) {
        assign(lowering, lowering->scratch, lower);
        lower = (struct netil_cell){lowering->scratch, 0};
    }
    push_cell(lowering, upper);
    push_cell(lowering, lower);
}

bool netil_lower_stack(struct netil_lowering *lowering) {
    const struct netil_insn *insn = lowering->insn;
    const struct netil_opcode *opcode = insn->opcode;
    switch (opcode->family) {
    case NETIL_PUSH:
        for (int i = 0; i < opcode->pushes; i++)
            push_cell(lowering, (struct netil_cell){IR_ZERO, insn->operands[i]});
        return true;
    case NETIL_PUSH_FIXED:
        push_cell(lowering, (struct netil_cell){IR_ZERO, (uint32_t)opcode->detail});
        return true;
    case NETIL_POP:
        lowering->depth -= netil_pop_count(insn);
        return true;
    case NETIL_DUP:
        push_cell(lowering, lowering->stack[lowering->depth - 1]);
        return true;
    case NETIL_SWAP:
        swap(lowering);
        return true;
    case NETIL_STEP:
        lowering->stack[lowering->depth - netil_pop_count(insn)].offset += (uint32_t)opcode->detail;
        return true;
    case NETIL_LOAD_LOCAL:
        netil_push(lowering, lowering->locals + insn->operands[0]);
        return true;
    case NETIL_STORE_LOCAL:
        netil_pop_into(lowering, lowering->locals + insn->operands[0]);
        return true;
    default:
        return false;
    }
}
