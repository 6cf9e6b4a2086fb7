/* The data structures behind the types of map. */
#pragma once

#include "base/macros.h"
#include "maps/store.h"

#include <errno.h>
#include <linux/bpf.h>
#include <string.h>

struct nv_store_kind {
    size_t size; /* of its structure, which starts with an nv_store */
    /* Only what is particular to the kind; optional. */
    bool (*check)(const struct nv_map_shape *shape, struct nv_error *error);
    uint64_t (*bytes)(const struct nv_map_shape *shape);
    /* Gets the shape and that much zeroed memory, and completes the view. */
    void (*start)(struct nv_store *store);
    void *(*find)(const struct nv_store *store, const void *key);
    int (*update)(const struct nv_map *map, const void *key, const void *value, uint64_t flags);
    int (*erase)(const struct nv_map *map, const void *key);
    uint32_t (*places)(const struct nv_store *store);
    void *(*entry_at)(const struct nv_store *store, uint32_t place, void *key);
};

extern const struct nv_store_kind nv_array_kind, nv_hash_kind, nv_trie_kind, nv_ring_kind;

static NV_ALWAYS_INLINE uint32_t nv_load32(const void *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline void *nv_slot_value(const struct nv_map *map, uint32_t slot) {
    return slot == NV_NO_SLOT ? NULL : map->values + (size_t)slot * map->stride;
}

static inline uint32_t nv_padded(uint32_t size) {
    return NV_ROUND_UP(size, 8);
}

/* The error for an update with these flags, or 0. */
static inline int nv_update_refusal(uint64_t flags, bool exists) {
    return flags > BPF_EXIST                ? -EINVAL
           : exists && flags == BPF_NOEXIST ? -EEXIST
           : !exists && flags == BPF_EXIST  ? -ENOENT
                                            : 0;
}
