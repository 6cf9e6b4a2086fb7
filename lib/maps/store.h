/*
 * What holds one replica's copy of a map, with the kernel's results and error numbers.
 * One thread uses a store; only a ring has a second, which reads it.
 */
#pragma once

#include "base/error.h"
#include "ir/map.h"

#include <stddef.h>

struct nv_map_shape {
    uint32_t type; /* enum bpf_map_type */
    uint32_t key_size, value_size, max_entries;
};

/* What a map's values are. A program may change only data. */
enum nv_map_contents {
    NV_HOLDS_DATA,
    NV_HOLDS_PROGRAMS,
    NV_HOLDS_DEVICES,
    NV_HOLDS_MAPS,
    NV_HOLDS_RECORDS, /* see ring.h; it has no entries */
};

struct nv_store {
    struct nv_map view; /* for programs; its `state` is the store */
    struct nv_map_shape shape;
    const struct nv_store_kind *kind;
    uint8_t *memory;
    size_t memory_size;
    bool has_locks; /* in its values, so an update may have BPF_F_LOCK */
    uint32_t users; /* a reload shares it for a while */
};

/* Refuses what cannot work, and the types that netvm lacks. All else needs a checked shape. */
bool nv_shape_check(const struct nv_map_shape *shape, struct nv_error *error);
enum nv_map_contents nv_shape_contents(const struct nv_map_shape *shape);
const char *nv_shape_name(const struct nv_map_shape *shape);
bool nv_shape_is_array(const struct nv_map_shape *shape);
uint64_t nv_shape_bytes(const struct nv_map_shape *shape);

/* NULL if out of memory. */
struct nv_store *nv_store_create(const struct nv_map_shape *shape);
void nv_store_release(struct nv_store *store);
/* Takes its memory now, which otherwise comes page by page as it is used. */
void nv_store_make_resident(const struct nv_store *store);

/* The value of exactly this key, or NULL. This is not a use of an LRU map's entry. */
void *nv_store_find(const struct nv_store *store, const void *key);
/* Adds or replaces an entry of any contents. Returns 0 or a negative errno value. */
int nv_store_put(struct nv_store *store, const void *key, const void *value);
/* An array's value becomes zero. */
void nv_store_erase(struct nv_store *store, const void *key);

/*
 * For a walk in short steps. An array's zero values are passed over. Erasing an entry can bring a
 * later one to its place.
 */
uint32_t nv_store_places(const struct nv_store *store);
void *nv_store_entry_at(const struct nv_store *store, uint32_t place, void *key);
