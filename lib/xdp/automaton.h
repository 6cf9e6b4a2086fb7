/* A deterministic automaton that tells which of some patterns occur in a text. */
#pragma once

#include "common/patterns.h"

/* A state is the place of its row, in bytes. A row starts with two words of bits for patterns. */
enum {
    XDP_MATCHES_HERE,
    XDP_MATCHES_AT_END,
    XDP_FIRST_COLUMN,

    XDP_DEAD_STATE = 0, /* nothing can match any more */
};

struct xdp_automaton {
    uint16_t columns[256]; /* for each byte, where a row has the next state, in bytes */
    NV_VECTOR(uint32_t) rows;
    uint32_t first;
};

/* An error goes on from "XDP cannot". The caller frees the zeroed automaton either way. */
bool xdp_build_automaton(const struct nv_patterns *patterns, struct xdp_automaton *automaton,
                         struct nv_error *error);
void xdp_automaton_free(struct xdp_automaton *automaton);
