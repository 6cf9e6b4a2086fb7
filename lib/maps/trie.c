/* Longest-prefix maps: a binary trie without one-way branches, so under two nodes for an entry. */
#include "maps/kind.h"

#include <endian.h>

enum {
    LENGTH_SIZE = sizeof(uint32_t), /* a key starts with its prefix's length */
    LONGEST_DATA = 256,
};

/* Nodes are numbered from 1. The value follows the key. */
struct node {
    uint32_t children[2]; /* the first links the free ones */
    uint32_t has_value;   /* if not, it only forks, and has both children */
    uint32_t length;
    uint8_t data[];
};

struct trie {
    struct nv_store base;
    uint32_t root, bits, node_size, value_offset;
    uint32_t count, ever_used, first_free;
};

static struct node *node_of(const struct trie *trie, uint32_t number) {
    return (struct node *)(trie->base.memory + (size_t)(number - 1) * trie->node_size);
}

static void *value_of(const struct trie *trie, struct node *node) {
    return (uint8_t *)node + trie->value_offset;
}

static uint32_t bit_at(const uint8_t *data, uint32_t position) {
    return data[position / 8] >> (7 - position % 8) & 1;
}

/* How many leading bits agree, up to `limit`. The first `known` are known to. */
static NV_ALWAYS_INLINE uint32_t common_bits(const struct trie *trie, const uint8_t *a,
                                             const uint8_t *b, uint32_t known, uint32_t limit) {
    uint32_t at = known / 32 * 32;
    for (; at < limit && at + 32 <= trie->bits; at += 32) {
        uint32_t difference = be32toh(nv_load32(a + at / 8) ^ nv_load32(b + at / 8));
        if (difference)
            return NV_MIN(at + __builtin_clz(difference), limit);
    }
    for (; at < limit; at += 8)
        if (a[at / 8] != b[at / 8])
            return NV_MIN(at + __builtin_clz(a[at / 8] ^ b[at / 8]) - 24, limit);
    return limit;
}

static uint32_t lookup(const struct nv_map *map, const void *key) {
    const struct trie *trie = map->state;
    const uint8_t *data = (const uint8_t *)key + LENGTH_SIZE;
    const uint32_t length = nv_load32(key);
    uint32_t best = NV_NO_SLOT;
    uint32_t known = 0;
    for (uint32_t number = length <= trie->bits ? trie->root : 0; number;) {
        struct node *node = node_of(trie, number);
        if (node->length > length)
            break;
        /* A wrong turn at a fork shows at the next node with a value. */
        if (node->has_value) {
            if (common_bits(trie, node->data, data, known, node->length) < node->length)
                break;
            best = number - 1;
            known = node->length;
        }
        number = node->length < length ? node->children[bit_at(data, node->length)] : 0;
    }
    return best;
}

/* Where a search for exactly one prefix ends. */
struct position {
    uint32_t *link, *parent_link;
    struct node *node; /* that `link` leads to, or NULL */
    uint32_t common;   /* bits that it shares with the prefix */
    bool is_exact;
};

static struct position locate(struct trie *trie, const uint8_t *key) {
    const uint32_t length = nv_load32(key);
    struct position at = {.link = &trie->root};
    while (*at.link) {
        struct node *node = node_of(trie, *at.link);
        at.common = common_bits(trie, node->data, key + LENGTH_SIZE, at.common,
                                NV_MIN(node->length, length));
        if (at.common < node->length || node->length == length) {
            at.node = node;
            at.is_exact = at.common == node->length;
            break;
        }
        at.parent_link = at.link;
        at.link = &node->children[bit_at(key + LENGTH_SIZE, node->length)];
    }
    return at;
}

static void *find(const struct nv_store *store, const void *key) {
    struct trie *trie = store->view.state;
    if (nv_load32(key) > trie->bits)
        return NULL;
    struct position at = locate(trie, key);
    return at.is_exact && at.node->has_value ? value_of(trie, at.node) : NULL;
}

/* Puts a new node in the place of what `link` leads to, which becomes its child. */
static struct node *insert(struct trie *trie, uint32_t *link, const uint8_t *data,
                           uint32_t length) {
    uint32_t number = trie->first_free ? trie->first_free : ++trie->ever_used;
    struct node *node = node_of(trie, number);
    trie->first_free = node->children[0];
    *node = (struct node){.length = length};
    memcpy(node->data, data, trie->bits / 8);
    if (*link)
        node->children[bit_at(node_of(trie, *link)->data, length)] = *link;
    *link = number;
    return node;
}

static int update(const struct nv_map *map, const void *key, const void *value, uint64_t flags) {
    struct trie *trie = map->state;
    const uint8_t *data = (const uint8_t *)key + LENGTH_SIZE;
    const uint32_t length = nv_load32(key);
    if (length > trie->bits)
        return -EINVAL;
    struct position at = locate(trie, key);
    bool exists = at.is_exact && at.node->has_value;
    int refusal = nv_update_refusal(flags, exists);
    if (refusal)
        return refusal;
    if (!exists && trie->count == trie->base.shape.max_entries)
        return -ENOSPC;
    if (at.node && !at.is_exact && at.common < length)
        at.link = &insert(trie, at.link, data, at.common)->children[bit_at(data, at.common)];
    struct node *node = at.is_exact ? at.node : insert(trie, at.link, data, length);
    node->has_value = true;
    memcpy(node->data, data, trie->bits / 8);
    memmove(value_of(trie, node), value, map->value_size);
    trie->count += !exists;
    return 0;
}

/* Takes out the node that `link` leads to, unless it has a value or two children. */
static void prune(struct trie *trie, uint32_t *link) {
    uint32_t number = *link;
    struct node *node = node_of(trie, number);
    if (node->has_value || (node->children[0] && node->children[1]))
        return;
    *link = node->children[0] | node->children[1];
    node->children[0] = trie->first_free;
    trie->first_free = number;
}

static int remove_entry(const struct nv_map *map, const void *key) {
    struct trie *trie = map->state;
    if (nv_load32(key) > trie->bits)
        return -EINVAL;
    struct position at = locate(trie, key);
    if (!at.is_exact || !at.node->has_value)
        return -ENOENT;
    at.node->has_value = false;
    trie->count--;
    prune(trie, at.link);
    if (at.parent_link)
        prune(trie, at.parent_link);
    return 0;
}

static bool check(const struct nv_map_shape *shape, struct nv_error *error) {
    return (shape->key_size > LENGTH_SIZE && shape->key_size <= LENGTH_SIZE + LONGEST_DATA) ||
           nv_fail(error, "an LPM trie's key has from %d to %d bytes, not %u", LENGTH_SIZE + 1,
                   LENGTH_SIZE + LONGEST_DATA, shape->key_size);
}

static uint32_t value_offset(const struct nv_map_shape *shape) {
    return nv_padded(offsetof(struct node, length) + shape->key_size);
}

static uint64_t bytes(const struct nv_map_shape *shape) {
    return 2ULL * shape->max_entries * (value_offset(shape) + nv_padded(shape->value_size));
}

static void start(struct nv_store *store) {
    struct nv_map *map = &store->view;
    struct trie *trie = map->state;
    trie->bits = 8 * (map->key_size - LENGTH_SIZE);
    trie->value_offset = value_offset(&store->shape);
    trie->node_size = trie->value_offset + nv_padded(map->value_size);
    map->values = store->memory + trie->value_offset;
    map->stride = trie->node_size;
    map->slot_count = 2 * store->shape.max_entries;
    map->lookup = lookup;
    map->update = update;
    map->remove = remove_entry;
}

static uint32_t places(const struct nv_store *store) {
    return ((const struct trie *)store)->ever_used;
}

static void *entry_at(const struct nv_store *store, uint32_t place, void *key) {
    struct node *node = node_of(store->view.state, place + 1);
    memcpy(key, (uint8_t *)node + offsetof(struct node, length), store->shape.key_size);
    return node->has_value ? value_of(store->view.state, node) : NULL;
}

const struct nv_store_kind nv_trie_kind = {
    sizeof(struct trie), check, bytes, start, find, update, remove_entry, places, entry_at};
