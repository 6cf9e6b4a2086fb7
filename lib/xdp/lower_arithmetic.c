/* The IR's arithmetic, where eBPF's differs: it masks shift counts, and divides by zero. */
#include "xdp/lowering.h"

enum {
    BITS = 32
};

/* 1 if the value, which must be below 2^31, is 0; else 0. */
static xdp_value is_zero(struct xdp_steps *steps, xdp_value value) {
    return xdp_with(steps, IR_SHR, xdp_with(steps, IR_SUB, value, 1), BITS - 1);
}

static xdp_value shift(struct xdp_steps *steps, enum ir_op op, xdp_value a, xdp_value count) {
    if (!count.is_variable)
        return count.number < BITS || op == IR_SAR
                   ? xdp_with(steps, op, a, NV_MIN(count.number, BITS - 1))
                   : xdp_number(0);
    xdp_value is_small = is_zero(steps, xdp_with(steps, IR_SHR, count, __builtin_ctz(BITS)));
    if (op == IR_SAR)
        count = xdp_compute(steps, IR_OR, count, xdp_with(steps, IR_SUB, is_small, 1));
    xdp_value shifted = xdp_compute(steps, op, a, xdp_with(steps, IR_AND, count, BITS - 1));
    return op == IR_SAR ? shifted : xdp_compute(steps, IR_MUL, shifted, is_small);
}

static xdp_value rotate(struct xdp_steps *steps, xdp_value a, xdp_value count) {
    xdp_value rest = xdp_compute(steps, IR_SUB, xdp_number(0), count);
    xdp_value high = xdp_compute(steps, IR_SHL, a, xdp_with(steps, IR_AND, count, BITS - 1));
    xdp_value low = xdp_compute(steps, IR_SHR, a, xdp_with(steps, IR_AND, rest, BITS - 1));
    return xdp_compute(steps, IR_OR, high, low);
}

xdp_value xdp_leading_zeros(struct xdp_steps *steps, xdp_value value) {
    xdp_value count = xdp_number(0);
    for (uint32_t width = BITS / 2; width; width /= 2) {
        xdp_value top = xdp_with(steps, IR_SHR, value, BITS - width);
        xdp_value zeros = xdp_with(steps, IR_MUL, is_zero(steps, top), width);
        count = xdp_compute(steps, IR_ADD, zeros, count);
        value = xdp_compute(steps, IR_SHL, value, zeros);
    }
    return xdp_compute(steps, IR_ADD, count,
                       is_zero(steps, xdp_with(steps, IR_SHR, value, BITS - 1)));
}

static xdp_value choose(struct xdp_steps *steps, xdp_value a, enum ir_condition condition,
                        xdp_value b, xdp_value if_so, xdp_value if_not) {
    xdp_place done = xdp_new_label(steps);
    xdp_value result = xdp_copy_of(steps, if_so);
    xdp_jump_if(steps, a, condition, b, done);
    xdp_set(steps, result, if_not);
    xdp_place_label(steps, done);
    return result;
}

bool xdp_lower_arithmetic(struct xdp_lowering *lowering) {
    const struct ir_insn *insn = lowering->insn;
    struct xdp_steps *steps = lowering->steps;
    xdp_value dst = xdp_value_of(lowering, insn->dst);
    xdp_value a = xdp_value_of(lowering, insn->a);
    xdp_value b = xdp_value_of(lowering, insn->b);
    switch (insn->op) {
    case IR_DIV:
    case IR_MOD:
        xdp_jump_if(steps, b, IR_EQ, xdp_number(0), xdp_drop(lowering, 0));
        xdp_assign(steps, dst, insn->op, a, b);
        return true;
    case IR_MOVE:
    case IR_ADD:
    case IR_SUB:
    case IR_MUL:
    case IR_AND:
    case IR_OR:
    case IR_XOR:
    case IR_BSWAP:
        xdp_assign(steps, dst, insn->op, a, b);
        return true;
    case IR_SHL:
    case IR_SHR:
    case IR_SAR:
        xdp_set(steps, dst, shift(steps, insn->op, a, b));
        return true;
    case IR_ROL:
        xdp_set(steps, dst, rotate(steps, a, b));
        return true;
    case IR_CLZ:
        xdp_set(steps, dst, xdp_leading_zeros(steps, a));
        return true;
    case IR_TEST:
        xdp_set(steps, dst, choose(steps, a, insn->condition, b, xdp_number(1), xdp_number(0)));
        return true;
    case IR_SELECT:
        xdp_set(steps, dst,
                choose(steps, a, IR_NE, xdp_number(0), b, xdp_value_of(lowering, insn->c)));
        return true;
    default:
        return false;
    }
}
