/*
 * Going through a map that workers own. A replica's worker takes a short slice between two bursts,
 * and copies, erases or changes the entries that match.
 */
#pragma once

#include "control/table.h"
#include "runtime/maps.h"

#define NV_ALL_REPLICAS UINT32_MAX

struct nv_map_walk {
    struct nv_pipeline *pipeline;
    const struct nv_node *node;
    struct nv_named_map *map;
    const struct nv_variable *variable; /* if only this part of the map's one value is meant */
    enum nv_table_action action;
    struct nv_map_entry match, change;
    uint32_t only_replica;

    /* A listing gives each entry to `take`, which borrows it, until `count` has passed `limit`. */
    uint64_t limit;
    bool (*take)(void *context, json_t *entry);
    void *context;

    uint64_t count; /* of the entries listed or changed, over all walks */
};

bool nv_walk_map(struct nv_map_walk *walk, struct nv_error *error);

/* Frees the inner maps that no entry leads to; if a worker is held up, that waits for next time. */
void nv_free_orphan_maps(struct nv_map_walk *walk);
