#include "base/memory.h"
#include "maps/kind.h"

#include <bpf/libbpf.h>
#include <stdlib.h>
#include <sys/mman.h>

static const struct map_type {
    const struct nv_store_kind *kind;
    enum nv_map_contents contents;
} types[] = {
    [BPF_MAP_TYPE_ARRAY] = {&nv_array_kind, NV_HOLDS_DATA},
    [BPF_MAP_TYPE_PERCPU_ARRAY] = {&nv_array_kind, NV_HOLDS_DATA},
    [BPF_MAP_TYPE_PROG_ARRAY] = {&nv_array_kind, NV_HOLDS_PROGRAMS},
    [BPF_MAP_TYPE_DEVMAP] = {&nv_array_kind, NV_HOLDS_DEVICES},
    [BPF_MAP_TYPE_ARRAY_OF_MAPS] = {&nv_array_kind, NV_HOLDS_MAPS},
    [BPF_MAP_TYPE_HASH] = {&nv_hash_kind, NV_HOLDS_DATA},
    [BPF_MAP_TYPE_PERCPU_HASH] = {&nv_hash_kind, NV_HOLDS_DATA},
    [BPF_MAP_TYPE_LRU_HASH] = {&nv_hash_kind, NV_HOLDS_DATA},
    [BPF_MAP_TYPE_LRU_PERCPU_HASH] = {&nv_hash_kind, NV_HOLDS_DATA},
    [BPF_MAP_TYPE_DEVMAP_HASH] = {&nv_hash_kind, NV_HOLDS_DEVICES},
    [BPF_MAP_TYPE_HASH_OF_MAPS] = {&nv_hash_kind, NV_HOLDS_MAPS},
    [BPF_MAP_TYPE_LPM_TRIE] = {&nv_trie_kind, NV_HOLDS_DATA},
    [BPF_MAP_TYPE_RINGBUF] = {&nv_ring_kind, NV_HOLDS_RECORDS},
    [BPF_MAP_TYPE_PERF_EVENT_ARRAY] = {&nv_ring_kind, NV_HOLDS_RECORDS},
};

static bool check_range(const char *what, uint32_t value, uint32_t most, struct nv_error *error) {
    return (value && value <= most) ||
           nv_fail(error, "its %s is %u, and must be from 1 to %u", what, value, most);
}

static bool check_references(const struct nv_map_shape *shape, struct nv_error *error) {
    bool holds_devices = nv_shape_contents(shape) == NV_HOLDS_DEVICES;
    if (holds_devices && shape->key_size != sizeof(uint32_t))
        return nv_fail(error, "a devmap's key has 4 bytes, not %u", shape->key_size);
    return shape->value_size == sizeof(uint32_t) ||
           (holds_devices && shape->value_size == sizeof(struct bpf_devmap_val)) ||
           nv_fail(error, "its value has 4%s bytes, not %u", holds_devices ? " or 8" : "",
                   shape->value_size);
}

bool nv_shape_check(const struct nv_map_shape *shape, struct nv_error *error) {
    if (shape->type >= NV_COUNT(types) || !types[shape->type].kind) {
        const char *name = shape->type <= INT32_MAX ? libbpf_bpf_map_type_str(shape->type) : NULL;
        return name ? nv_fail(error, "maps of the type %s are not supported", name)
                    : nv_fail(error, "maps of the type number %u are not supported", shape->type);
    }
    const struct map_type *type = &types[shape->type];
    if (type->contents == NV_HOLDS_RECORDS)
        return type->kind->check(shape, error);
    return check_range("key size", shape->key_size, NV_MAX_KEY_SIZE, error) &&
           check_range("value size", shape->value_size, NV_MAX_VALUE_SIZE, error) &&
           check_range("max_entries", shape->max_entries, NV_MAX_MAP_ENTRIES, error) &&
           (type->contents == NV_HOLDS_DATA || check_references(shape, error)) &&
           (!type->kind->check || type->kind->check(shape, error));
}

enum nv_map_contents nv_shape_contents(const struct nv_map_shape *shape) {
    return types[shape->type].contents;
}

const char *nv_shape_name(const struct nv_map_shape *shape) {
    return libbpf_bpf_map_type_str(shape->type);
}

bool nv_shape_is_array(const struct nv_map_shape *shape) {
    return types[shape->type].kind == &nv_array_kind;
}

uint64_t nv_shape_bytes(const struct nv_map_shape *shape) {
    return types[shape->type].kind->bytes(shape);
}

struct nv_store *nv_store_create(const struct nv_map_shape *shape) {
    const struct map_type *type = &types[shape->type];
    struct nv_store *store = nv_alloc_lines(1, type->kind->size);
    if (!store)
        return NULL;
    *store = (struct nv_store){
        .view = {.key_size = shape->key_size,
                 .value_size = shape->value_size,
                 .type = shape->type,
                 .state = store},
        .shape = *shape,
        .kind = type->kind,
        .memory = nv_alloc_pages(nv_shape_bytes(shape)),
        .memory_size = nv_shape_bytes(shape),
        .users = 1,
    };
    if (!store->memory) {
        free(store);
        return NULL;
    }
    type->kind->start(store);
    if (type->contents != NV_HOLDS_DATA) {
        store->view.update = NULL;
        store->view.remove = NULL;
    }
    return store;
}

void nv_store_release(struct nv_store *store) {
    if (!store || --store->users)
        return;
    nv_free_pages(store->memory, store->memory_size);
    free(store);
}

void nv_store_make_resident(const struct nv_store *store) {
    /* Of a ring's second half, only as much as one record is ever used. */
    size_t size = store->memory_size / (store->kind == &nv_ring_kind ? 2 : 1);
    madvise(store->memory, size, MADV_POPULATE_WRITE);
}

void *nv_store_find(const struct nv_store *store, const void *key) {
    return store->kind->find(store, key);
}

int nv_store_put(struct nv_store *store, const void *key, const void *value) {
    return store->kind->update(&store->view, key, value, BPF_ANY);
}

void nv_store_erase(struct nv_store *store, const void *key) {
    store->kind->erase(&store->view, key);
}

uint32_t nv_store_places(const struct nv_store *store) {
    return store->kind->places(store);
}

void *nv_store_entry_at(const struct nv_store *store, uint32_t place, void *key) {
    return store->kind->entry_at(store, place, key);
}
