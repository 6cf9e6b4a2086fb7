/* From steps to eBPF functions. */
#pragma once

#include "xdp/assemble.h"
#include "xdp/flow.h"

/* What the entries do around the parts. */
struct xdp_frame {
    NV_VECTOR(const char *) inputs; /* an entry's gate is its position here */
    /* A program that changes what CPUs share takes a lock, and then has one state, not one each. */
    bool is_serial;
    uint32_t lock; /* a global */
    bool has_fate;
    uint32_t packets, count_total; /* a map, and the counts in it */
    uint32_t redirects;            /* the map for XDP_REDIRECT, if that is an outcome */
    bool has_redirects, redirects_by_queue;
    xdp_place busy, overrun; /* if the lock, or the run's end, never comes */
};

/* Adds a function for each part, in order. */
void xdp_emit_parts(const struct xdp_steps *steps, const struct xdp_flow *flow,
                    const struct xdp_frame *frame);

/* Adds the state, the loops around the parts, and the entries. */
void xdp_emit_frame(const struct xdp_steps *steps, const struct xdp_flow *flow,
                    const struct xdp_frame *frame);

/* Where things lie in the state. */

static inline uint32_t xdp_variable_offset(const struct xdp_steps *steps, uint32_t variable) {
    return XDP_SCRATCH_SIZE + NV_ROUND_UP(steps->info_size, XDP_WIDEST_ACCESS) +
           variable * sizeof(uint32_t);
}

static inline uint32_t xdp_state_size(const struct xdp_steps *steps) {
    return NV_ROUND_UP(xdp_variable_offset(steps, steps->variables.count), XDP_WIDEST_ACCESS);
}

/* Every function keeps these. */
enum {
    XDP_CONTEXT = BPF_REG_6,
    XDP_STATE = BPF_REG_7,
};
