/* Arrays. In one of programs or maps, the padding after each number says whether it is set. */
#include "maps/kind.h"

struct reference {
    uint32_t number, is_set;
};

static uint32_t lookup_data(const struct nv_map *map, const void *key) {
    uint32_t index = nv_load32(key);
    return index < map->slot_count ? index : NV_NO_SLOT;
}

static uint32_t lookup_device(const struct nv_map *map, const void *key) {
    const uint32_t *ifindex = nv_slot_value(map, lookup_data(map, key));
    return ifindex && *ifindex ? nv_load32(key) : NV_NO_SLOT;
}

static uint32_t lookup_reference(const struct nv_map *map, const void *key) {
    const struct reference *reference = nv_slot_value(map, lookup_data(map, key));
    return reference && reference->is_set ? nv_load32(key) : NV_NO_SLOT;
}

static void *find(const struct nv_store *store, const void *key) {
    return nv_slot_value(&store->view, store->view.lookup(&store->view, key));
}

static int update(const struct nv_map *map, const void *key, const void *value, uint64_t flags) {
    if ((flags & ~(uint64_t)BPF_F_LOCK) > BPF_EXIST)
        return -EINVAL;
    void *stored = nv_slot_value(map, lookup_data(map, key));
    if (!stored)
        return -E2BIG;
    if (flags & BPF_NOEXIST)
        return -EEXIST;
    if ((flags & BPF_F_LOCK) && !((const struct nv_store *)map->state)->has_locks)
        return -EINVAL;
    memmove(stored, value, map->value_size);
    if (map->lookup == lookup_reference)
        ((struct reference *)stored)->is_set = true;
    return 0;
}

static int refuse_removal(const struct nv_map *map, const void *key) {
    (void)map;
    (void)key;
    return -EINVAL;
}

static int erase(const struct nv_map *map, const void *key) {
    void *stored = find(map->state, key);
    if (stored)
        memset(stored, 0, map->stride);
    return stored ? 0 : -ENOENT;
}

static bool check(const struct nv_map_shape *shape, struct nv_error *error) {
    return shape->key_size == sizeof(uint32_t) ||
           nv_fail(error, "an array's key has 4 bytes, not %u", shape->key_size);
}

static uint64_t bytes(const struct nv_map_shape *shape) {
    return (uint64_t)shape->max_entries * nv_padded(shape->value_size);
}

static void start(struct nv_store *store) {
    struct nv_map *map = &store->view;
    enum nv_map_contents contents = nv_shape_contents(&store->shape);
    map->values = store->memory;
    map->stride = nv_padded(map->value_size);
    map->slot_count = store->shape.max_entries;
    map->lookup = contents == NV_HOLDS_DATA      ? lookup_data
                  : contents == NV_HOLDS_DEVICES ? lookup_device
                                                 : lookup_reference;
    map->update = update;
    map->remove = refuse_removal;
}

static uint32_t places(const struct nv_store *store) {
    return store->shape.max_entries;
}

static void *entry_at(const struct nv_store *store, uint32_t place, void *key) {
    memcpy(key, &place, sizeof place);
    uint8_t *value = nv_slot_value(&store->view, place);
    bool is_zero = !*value && memcmp(value, value + 1, store->view.stride - 1) == 0;
    return is_zero ? NULL : value;
}

const struct nv_store_kind nv_array_kind = {
    sizeof(struct nv_store), check, bytes, start, find, update, erase, places, entry_at};
