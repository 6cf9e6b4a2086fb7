/* The helpers that need a map of netvm's own. Those are the last of a machine's maps. */
#pragma once

#include "ir/map.h"

struct bpf_fib_lookup;

/* Counted back from the end. Each is there only if the object calls its helper. */
enum {
    NV_PRINTS_MAP = 1,
    NV_ROUTES4_MAP,
    NV_ROUTES6_MAP,
    NV_BUILTIN_MAPS = NV_ROUTES6_MAP,
};

/* A value in the routes. */
struct nv_next_hop {
    uint32_t ifindex; /* 0 for a black hole */
    uint8_t smac[6], dmac[6];
    uint32_t mtu; /* 0 for any size */
};

/* Queues the text of a trace print, or counts it as lost. */
void nv_maps_print(const struct nv_map *maps, uint32_t count, const char *text, uint32_t length);

/* What bpf_fib_lookup() does. */
int nv_maps_route(const struct nv_map *maps, uint32_t count, struct bpf_fib_lookup *query,
                  uint64_t flags);
