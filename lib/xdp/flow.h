/*
 * Cuts the steps into parts, each of which becomes a function that only jumps forward. A part is
 * called with the number of a gate, a step to start from. It returns an outcome, or another gate.
 */
#pragma once

#include "xdp/steps.h"

struct xdp_point {
    bool is_target, is_gate;
    uint32_t gate, part;
};

struct xdp_part {
    uint32_t first, end; /* steps */
    uint32_t first_gate;
};

struct xdp_flow {
    struct xdp_point *points; /* for each step */
    NV_VECTOR(struct xdp_part) parts;
    NV_VECTOR(uint32_t) gates; /* the step of each, in order */
    bool repeats;              /* some part may return one */
    uint64_t *live;
    uint32_t words; /* of `live`, for each step */
};

/*
 * Removes the steps that cannot be reached from the first `entries` labels, which become the first
 * gates. After this, every `to` that is not an outcome is the number of a step plus one.
 */
bool xdp_find_flow(struct xdp_steps *steps, uint32_t entries, struct xdp_flow *flow);
void xdp_flow_free(struct xdp_flow *flow);

static inline bool xdp_goes_to_step(const struct xdp_step *step) {
    return step->to && step->to < XDP_FIRST_OUTCOME;
}

/* Whether that step or a later one may read the variable. */
static inline bool xdp_is_live(const struct xdp_flow *flow, uint32_t step, uint32_t variable) {
    return flow->live[(size_t)step * flow->words + variable / 64] >> variable % 64 & 1;
}

static inline bool xdp_stays_in_part(const struct xdp_flow *flow, uint32_t from, uint32_t to) {
    return from < to && flow->points[from].part == flow->points[to].part;
}
