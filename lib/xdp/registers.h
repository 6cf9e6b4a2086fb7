/*
 * Keeps variables in the registers R0 to R5, from one target of jumps to the next. At a target, no
 * register holds anything, which is what lets the verifier see the paths there as one.
 */
#pragma once

#include "xdp/emit.h"

enum {
    XDP_HOLDERS = BPF_REG_5 + 1
};

struct xdp_registers {
    const struct xdp_steps *steps;
    const struct xdp_flow *flow;
    uint32_t at;    /* the step being emitted */
    uint32_t taken; /* a bit for each register that this step is using */
    struct xdp_holder {
        bool is_used, is_newer; /* than the variable in the state */
        uint32_t variable, last_use;
    } holders[XDP_HOLDERS];
};

/* A register for this step to do with as it likes; the second one starts with `value`. */
xdp_register xdp_take(struct xdp_registers *registers);
xdp_register xdp_take_with(struct xdp_registers *registers, xdp_value value);

/* A register that holds the value, and that this step must not change. */
xdp_register xdp_read(struct xdp_registers *registers, xdp_value value);

/* Notes that the register has the variable's new value. */
void xdp_define(struct xdp_registers *registers, xdp_value variable, xdp_register holder);

/* Stores what that step or a later one may need. */
void xdp_save_for(struct xdp_registers *registers, uint32_t step);

void xdp_forget_registers(struct xdp_registers *registers);
