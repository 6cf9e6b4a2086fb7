/* The common part of Hyperscan's syntax, read into a nondeterministic automaton. */
#pragma once

#include "base/vector.h"

enum {
    XDP_MOST_NODES = 8192
};

struct xdp_byte_set {
    uint64_t bits[4];
};

struct xdp_node {
    enum {
        XDP_NODE_EMPTY, /* leads to `next` and `other` without taking a byte */
        XDP_NODE_BYTE,
        XDP_NODE_START, /* of the text */
        XDP_NODE_END,
        XDP_NODE_MATCH,
    } kind;
    uint32_t next, other; /* 0 for none */
    uint32_t pattern;
    struct xdp_byte_set bytes;
};

typedef NV_VECTOR(struct xdp_node) xdp_nodes;

/*
 * Adds a pattern that Hyperscan has accepted, and gives its first node. An error goes on from
 * "XDP cannot", and gives 0.
 */
uint32_t xdp_add_regex(xdp_nodes *nodes, const char *text, bool ignores_case, uint32_t pattern,
                       struct nv_error *error);

static inline bool xdp_has_byte(const struct xdp_byte_set *set, unsigned byte) {
    return set->bits[byte / 64] >> byte % 64 & 1;
}
