#include "xdp/registers.h"

#include <string.h>

static void transfer(const struct xdp_registers *registers, uint8_t code, xdp_register holder,
                     uint32_t variable) {
    xdp_op_memory(registers->steps->object, code, sizeof(uint32_t), XDP_STATE,
                  (int32_t)xdp_variable_offset(registers->steps, variable), holder);
}

static bool is_needed(const struct xdp_registers *registers, xdp_register number, uint32_t step) {
    const struct xdp_holder *holder = &registers->holders[number];
    return holder->is_used && xdp_is_live(registers->flow, step, holder->variable);
}

static void save(struct xdp_registers *registers, xdp_register number) {
    struct xdp_holder *holder = &registers->holders[number];
    if (holder->is_newer)
        transfer(registers, BPF_STX, number, holder->variable);
    holder->is_newer = false;
}

void xdp_save_for(struct xdp_registers *registers, uint32_t step) {
    for (int number = 0; number < XDP_HOLDERS; number++)
        if (is_needed(registers, number, step))
            save(registers, number);
}

void xdp_forget_registers(struct xdp_registers *registers) {
    memset(registers->holders, 0, sizeof registers->holders);
}

xdp_register xdp_take(struct xdp_registers *registers) {
    xdp_register best = 0;
    uint32_t least = UINT32_MAX;
    for (int number = 0; number < XDP_HOLDERS; number++) {
        uint32_t worth = is_needed(registers, number, registers->at)
                             ? registers->holders[number].last_use + 1
                             : 0;
        if (!(registers->taken >> number & 1) && worth < least) {
            best = number;
            least = worth;
        }
    }
    if (least)
        save(registers, best);
    registers->holders[best] = (struct xdp_holder){0};
    registers->taken |= 1U << best;
    return best;
}

static int holder_of(const struct xdp_registers *registers, xdp_value value) {
    for (int number = 0; value.is_variable && number < XDP_HOLDERS; number++)
        if (registers->holders[number].is_used &&
            registers->holders[number].variable == value.number)
            return number;
    return -1;
}

static xdp_register fetch(struct xdp_registers *registers, xdp_value value) {
    xdp_register number = xdp_take(registers);
    if (value.is_variable)
        transfer(registers, BPF_LDX, number, value.number);
    else
        xdp_op_number(registers->steps->object, BPF_ALU | BPF_MOV, number, value.number);
    return number;
}

xdp_register xdp_read(struct xdp_registers *registers, xdp_value value) {
    int number = holder_of(registers, value);
    if (number < 0) {
        number = fetch(registers, value);
        registers->holders[number] =
            (struct xdp_holder){.is_used = value.is_variable, .variable = value.number};
    }
    registers->holders[number].last_use = registers->at;
    registers->taken |= 1U << number;
    return number;
}

static bool is_same_variable(xdp_value a, xdp_value b) {
    return a.is_variable && b.is_variable && a.number == b.number;
}

static bool is_last_use(const struct xdp_registers *registers, xdp_value value) {
    const struct xdp_step *step = &registers->steps->list.items[registers->at];
    return !is_same_variable(step->a, step->b) &&
           (is_same_variable(step->dst, value) ||
            !xdp_is_live(registers->flow, registers->at + 1, value.number));
}

xdp_register xdp_take_with(struct xdp_registers *registers, xdp_value value) {
    int number = holder_of(registers, value);
    if (number < 0)
        return fetch(registers, value);
    registers->taken |= 1U << number;
    if (is_last_use(registers, value)) {
        registers->holders[number] = (struct xdp_holder){0};
        return number;
    }
    xdp_register copy = xdp_take(registers);
    xdp_op(registers->steps->object, BPF_ALU | BPF_MOV, copy, number);
    return copy;
}

void xdp_define(struct xdp_registers *registers, xdp_value variable, xdp_register holder) {
    int former = holder_of(registers, variable);
    if (former >= 0)
        registers->holders[former] = (struct xdp_holder){0};
    registers->holders[holder] = (struct xdp_holder){true, true, variable.number, registers->at};
    /* A fault saves nothing. */
    if (registers->steps->variables.items[variable.number].is_carried)
        save(registers, holder);
}
