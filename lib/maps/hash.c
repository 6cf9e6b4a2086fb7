/*
 * Hash maps. The index is probed linearly and at most half full. It holds each
 * entry's hash, so a miss reads one cache line and no entry. rte_hash would need DPDK's heap,
 * which `netvm check` lacks.
 */
#include "base/clock.h"
#include "base/random.h"
#include "maps/kind.h"

#include <sys/random.h>

enum {
    FEWEST_BUCKETS = 1024
};

/* Entries are numbered from 1. */
struct bucket {
    uint32_t hash, entry;
};

/* The key and the value follow. Those in use form a circle through entry 0, by their last use. */
struct entry {
    uint32_t older, newer; /* `older` links the free ones */
    uint8_t key[];
};

struct hash {
    struct nv_store base;
    uint64_t secret[2];
    struct bucket *buckets;
    uint32_t mask, entry_size, value_offset;
    uint32_t count, ever_used, first_free;
    bool evicts;
    bool replaces; /* an update leaves the old value to whoever points to it */
};

static NV_ALWAYS_INLINE struct entry *entry_of(const struct hash *hash, uint32_t number) {
    return (struct entry *)(hash->base.memory + (size_t)number * hash->entry_size);
}

static NV_ALWAYS_INLINE void *value_of(const struct hash *hash, uint32_t number) {
    return (uint8_t *)entry_of(hash, number) + hash->value_offset;
}

static NV_ALWAYS_INLINE uint64_t fold_product(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/*
 * A program has just written the key, mostly field by field, and a load that spans two stores
 * waits for both to reach the cache. So keys are read in pieces no wider than an address.
 */
static NV_ALWAYS_INLINE uint32_t piece_at(const uint8_t *key, uint32_t offset, uint32_t size) {
    uint32_t piece = 0;
    if (offset + sizeof piece <= size)
        piece = nv_load32(key + offset);
    else if (offset + 1 < size)
        piece =
            (key[offset] | key[offset + 1] << 8) | (offset + 2 < size ? key[offset + 2] << 16 : 0);
    else if (offset < size)
        piece = key[offset];
    __asm__("" : "+r"(piece)); /* keeps the compiler from joining the loads */
    return piece;
}

static NV_ALWAYS_INLINE uint64_t word_at(const uint8_t *key, uint32_t offset, uint32_t size) {
    uint64_t word = offset < size ? piece_at(key, offset, size) : 0;
    return offset + 4 < size ? word | (uint64_t)piece_at(key, offset + 4, size) << 32 : word;
}

/* Both factors hold a secret, so that no sender can choose keys that collide. */
static NV_ALWAYS_INLINE uint32_t hash_key(const struct hash *hash, const uint8_t *key,
                                          uint32_t size) {
    uint64_t sum = hash->secret[1];
    for (uint32_t offset = 0; offset < size; offset += 16)
        sum = fold_product(word_at(key, offset, size) ^ hash->secret[0],
                           word_at(key, offset + 8, size) ^ sum);
    return (uint32_t)((sum ^ sum >> 32) * 0x9e3779b97f4a7c15ULL >> 32);
}

/* The key's bucket, or the empty one where it belongs. */
static NV_ALWAYS_INLINE struct bucket *probe(const struct hash *hash, const void *key,
                                             uint32_t size, uint32_t code) {
    for (uint32_t at = code;; at++) {
        struct bucket *bucket = &hash->buckets[at & hash->mask];
        if (!bucket->entry ||
            (bucket->hash == code && memcmp(entry_of(hash, bucket->entry)->key, key, size) == 0))
            return bucket;
    }
}

static NV_ALWAYS_INLINE void unlink_entry(struct hash *hash, uint32_t number) {
    const struct entry *entry = entry_of(hash, number);
    entry_of(hash, entry->older)->newer = entry->newer;
    entry_of(hash, entry->newer)->older = entry->older;
}

static NV_ALWAYS_INLINE void link_as_newest(struct hash *hash, uint32_t number) {
    struct entry *ends = entry_of(hash, 0);
    entry_of(hash, number)->older = ends->older;
    entry_of(hash, number)->newer = 0;
    entry_of(hash, ends->older)->newer = number;
    ends->older = number;
}

static NV_ALWAYS_INLINE void note_use(struct hash *hash, uint32_t number) {
    if (!hash->evicts)
        return;
    unlink_entry(hash, number);
    link_as_newest(hash, number);
}

static NV_ALWAYS_INLINE uint32_t lookup_sized(const struct nv_map *map, const void *key,
                                              uint32_t size) {
    struct hash *hash = map->state;
    if (!hash->count)
        return NV_NO_SLOT;
    uint32_t number = probe(hash, key, size, hash_key(hash, key, size))->entry;
    if (!number)
        return NV_NO_SLOT;
    note_use(hash, number);
    return number;
}

static uint32_t lookup_any(const struct nv_map *map, const void *key) {
    return lookup_sized(map, key, map->key_size);
}

/* Ports, addresses, and pairs and tuples of them. */
#define EACH_COMMON_SIZE(DO) DO(2) DO(4) DO(6) DO(8) DO(12) DO(13) DO(16) DO(20) DO(36) DO(40)
#define DEFINE_LOOKUP(size)                                                                        \
    static uint32_t lookup_##size(const struct nv_map *map, const void *key) {                     \
        return lookup_sized(map, key, size);                                                       \
    }
#define NAME_LOOKUP(size) [size] = lookup_##size,
EACH_COMMON_SIZE(DEFINE_LOOKUP)
static uint32_t (*const sized_lookups[])(const struct nv_map *,
                                         const void *) = {EACH_COMMON_SIZE(NAME_LOOKUP)};

static struct bucket *bucket_for(const struct hash *hash, const void *key, uint32_t *code) {
    *code = hash_key(hash, key, hash->base.shape.key_size);
    return probe(hash, key, hash->base.shape.key_size, *code);
}

static void *find(const struct nv_store *store, const void *key) {
    uint32_t code;
    uint32_t number = bucket_for(store->view.state, key, &code)->entry;
    return number ? value_of(store->view.state, number) : NULL;
}

static void release(struct hash *hash, uint32_t number) {
    if (hash->evicts)
        unlink_entry(hash, number);
    /* A broadcast goes through all slots. */
    if (hash->base.shape.type == BPF_MAP_TYPE_DEVMAP_HASH)
        memset(value_of(hash, number), 0, hash->base.shape.value_size);
    entry_of(hash, number)->older = hash->first_free;
    hash->first_free = number;
    hash->count--;
}

/* Later buckets of the run move up, so that no search ever has to pass a dead one. */
static void vacate(struct hash *hash, const struct bucket *bucket) {
    uint32_t hole = (uint32_t)(bucket - hash->buckets);
    for (uint32_t at = (hole + 1) & hash->mask; hash->buckets[at].entry;
         at = (at + 1) & hash->mask) {
        if (((at - hash->buckets[at].hash) & hash->mask) >= ((at - hole) & hash->mask)) {
            hash->buckets[hole] = hash->buckets[at];
            hole = at;
        }
    }
    hash->buckets[hole].entry = 0;
}

static int remove_entry(const struct nv_map *map, const void *key) {
    uint32_t code;
    const struct bucket *bucket = bucket_for(map->state, key, &code);
    if (!bucket->entry)
        return -ENOENT;
    release(map->state, bucket->entry);
    vacate(map->state, bucket);
    return 0;
}

/* There is always a spare entry. The key and the value may lie in any value, even a freed one. */
static uint32_t fill_entry(struct hash *hash, const void *key, const void *value) {
    uint32_t number = hash->first_free ? hash->first_free : ++hash->ever_used;
    struct entry *entry = entry_of(hash, number);
    hash->first_free = entry->older;
    memcpy(entry->key, key, hash->base.shape.key_size);
    memmove(value_of(hash, number), value, hash->base.shape.value_size);
    if (hash->evicts)
        link_as_newest(hash, number);
    hash->count++;
    return number;
}

static int update(const struct nv_map *map, const void *key, const void *value, uint64_t flags) {
    struct hash *hash = map->state;
    uint32_t code;
    struct bucket *bucket = bucket_for(hash, key, &code);
    uint32_t old = bucket->entry;
    uint64_t lock = hash->base.has_locks ? flags & BPF_F_LOCK : 0;
    int refusal = nv_update_refusal(flags - lock, old);
    if (refusal)
        return refusal;
    if (old && (lock || !hash->replaces)) {
        memmove(value_of(hash, old), value, map->value_size);
        note_use(hash, old);
        return 0;
    }
    if (!old && hash->count == hash->base.shape.max_entries && !hash->evicts)
        return -E2BIG;
    *bucket = (struct bucket){code, fill_entry(hash, key, value)};
    if (old)
        release(hash, old);
    else if (hash->count > hash->base.shape.max_entries)
        remove_entry(map, entry_of(hash, entry_of(hash, 0)->newer)->key);
    return 0;
}

static uint32_t bucket_count(const struct nv_map_shape *shape) {
    uint32_t count = FEWEST_BUCKETS;
    while (count < 2 * (shape->max_entries + 1))
        count *= 2;
    return count;
}

static uint32_t value_offset(const struct nv_map_shape *shape) {
    return sizeof(struct entry) + nv_padded(shape->key_size);
}

static uint64_t entry_bytes(const struct nv_map_shape *shape) {
    return (shape->max_entries + 2ULL) * (value_offset(shape) + nv_padded(shape->value_size));
}

static uint64_t bytes(const struct nv_map_shape *shape) {
    return entry_bytes(shape) + (uint64_t)bucket_count(shape) * sizeof(struct bucket);
}

static void draw_secret(struct hash *hash) {
    if (getrandom(hash->secret, sizeof hash->secret, GRND_NONBLOCK) == sizeof hash->secret)
        return;
    uint64_t seed = nv_clock_nanoseconds(CLOCK_MONOTONIC) ^ (uintptr_t)hash;
    for (size_t i = 0; i < NV_COUNT(hash->secret); i++)
        hash->secret[i] = nv_random_next(&seed);
}

static void start(struct nv_store *store) {
    struct nv_map *map = &store->view;
    struct hash *hash = map->state;
    const struct nv_map_shape *shape = &store->shape;
    draw_secret(hash);
    hash->buckets = (struct bucket *)(store->memory + entry_bytes(shape));
    hash->mask = bucket_count(shape) - 1;
    hash->value_offset = value_offset(shape);
    hash->entry_size = hash->value_offset + nv_padded(shape->value_size);
    hash->evicts =
        shape->type == BPF_MAP_TYPE_LRU_HASH || shape->type == BPF_MAP_TYPE_LRU_PERCPU_HASH;
    hash->replaces = shape->type == BPF_MAP_TYPE_HASH || shape->type == BPF_MAP_TYPE_LRU_HASH;
    bool is_common = shape->key_size < NV_COUNT(sized_lookups) && sized_lookups[shape->key_size];
    map->lookup = is_common ? sized_lookups[shape->key_size] : lookup_any;
    map->values = value_of(hash, 0);
    map->stride = hash->entry_size;
    map->slot_count = shape->max_entries + 2;
    map->update = update;
    map->remove = remove_entry;
}

/* The walk follows the index, in which an update leaves an entry where it is. */
static uint32_t places(const struct nv_store *store) {
    const struct hash *hash = store->view.state;
    return hash->count ? hash->mask + 1 : 0;
}

static void *entry_at(const struct nv_store *store, uint32_t place, void *key) {
    const struct hash *hash = store->view.state;
    uint32_t number = hash->buckets[place].entry;
    if (!number)
        return NULL;
    memcpy(key, entry_of(hash, number)->key, store->shape.key_size);
    return value_of(hash, number);
}

const struct nv_store_kind nv_hash_kind = {
    sizeof(struct hash), NULL, bytes, start, find, update, remove_entry, places, entry_at};
