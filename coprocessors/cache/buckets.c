#include "cache/buckets.h"

#include <endian.h>
#include <rte_prefetch.h>

enum {
    LINE = 64,
    /* A full table is half empty, so few entries lie outside their own bucket. */
    PLACES_PER_ENTRY = 2,
};

static NV_ALWAYS_INLINE uint32_t entry_bytes(uint32_t key_words, uint32_t value_words) {
    return (key_words + value_words + 1) * (uint32_t)sizeof(uint32_t);
}

static NV_ALWAYS_INLINE uint32_t bucket_bytes(uint32_t key_words, uint32_t value_words) {
    return NV_ROUND_UP(sizeof(struct nv_bucket) + entry_bytes(key_words, value_words), LINE);
}

struct nv_buckets nv_buckets_plan(uint32_t key_words, uint32_t value_words, uint32_t capacity) {
    uint32_t bytes = bucket_bytes(key_words, value_words);
    uint32_t entries =
        NV_MIN((bytes - sizeof(struct nv_bucket)) / entry_bytes(key_words, value_words),
               NV_MOST_BUCKET_ENTRIES);
    return (struct nv_buckets){.key_words = key_words,
                               .value_words = value_words,
                               .count = capacity * PLACES_PER_ENTRY / entries + 1,
                               .bucket_bytes = bytes,
                               .bucket_entries = entries};
}

static NV_ALWAYS_INLINE uint32_t home_of(const struct nv_buckets *buckets, uint32_t hash) {
    return (uint32_t)((uint64_t)hash * buckets->count >> 32);
}

static NV_ALWAYS_INLINE uint8_t tag_of(uint32_t hash) {
    return (uint8_t)(hash | 0x80);
}

static NV_ALWAYS_INLINE uint32_t after(const struct nv_buckets *buckets, uint32_t number) {
    return number + 1 < buckets->count ? number + 1 : 0;
}

/* The top bit of each byte that equals the tag. Comparing all at once spares wild branches. */
static NV_ALWAYS_INLINE uint32_t matching_tags(const struct nv_bucket *bucket, uint8_t tag) {
    uint32_t tags;
    memcpy(&tags, bucket, sizeof tags);
    uint32_t differences = le32toh(tags) ^ tag * 0x010101U;
    return ~(((differences & 0x7f7f7f) + 0x7f7f7f) | differences) & 0x808080;
}

static NV_ALWAYS_INLINE size_t first_position(uint32_t matches) {
    return (size_t)__builtin_ctz(matches) / 8;
}

static NV_ALWAYS_INLINE uint32_t find(const struct nv_buckets *buckets, const uint32_t *key,
                                      uint32_t hash, uint32_t key_words) {
    uint32_t number = home_of(buckets, hash);
    for (uint32_t left = buckets->count; left; left--, number = after(buckets, number)) {
        const struct nv_bucket *bucket = nv_bucket_at(buckets, number);
        for (uint32_t tags = matching_tags(bucket, tag_of(hash)); tags; tags &= tags - 1) {
            uint32_t place = number * NV_PLACES_PER_BUCKET + (uint32_t)first_position(tags);
            if (!nv_words_differ(nv_buckets_key(buckets, place), key, key_words))
                return place;
        }
        if (!bucket->passed)
            break;
    }
    return NV_NOWHERE;
}

uint32_t nv_buckets_find(const struct nv_buckets *buckets, const uint32_t *key) {
    return find(buckets, key, nv_hash_words(key, buckets->key_words), buckets->key_words);
}

static NV_ALWAYS_INLINE void find_bulk(const struct nv_buckets *shared, struct netvm_call *calls,
                                       uint32_t count, uint32_t key_words, uint32_t value_words) {
    struct nv_buckets buckets = *shared;
    buckets.key_words = key_words;
    buckets.value_words = value_words;
    buckets.bucket_bytes = bucket_bytes(key_words, value_words);
    const size_t result_bytes = (value_words + 1) * sizeof(uint32_t);
    uint32_t hashes[NETVM_MAX_BULK];
    const struct nv_bucket *homes[NETVM_MAX_BULK];
    for (uint32_t i = 0; i < count; i++) {
        hashes[i] = nv_hash_words(calls[i].registers, key_words);
        homes[i] = nv_bucket_at(&buckets, home_of(&buckets, hashes[i]));
        for (uint32_t line = 0; line < buckets.bucket_bytes; line += LINE)
            rte_prefetch0((const uint8_t *)homes[i] + line);
    }
    for (uint32_t i = 0; i < NV_MIN(count, NV_PREFETCH_REACH); i++)
        rte_prefetch0(homes[i]);
    /* Those that must look further wait together, while the others are finished. */
    uint8_t unsettled[NETVM_MAX_BULK];
    uint32_t unsettled_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        rte_prefetch0(homes[NV_MIN(i + NV_PREFETCH_REACH, count - 1)]);
        uint32_t tags = matching_tags(homes[i], tag_of(hashes[i]));
        if (nv_likely(tags)) {
            const uint32_t *entry =
                homes[i]->words + first_position(tags) * (key_words + value_words + 1);
            if (nv_likely(!nv_words_differ(entry, calls[i].registers, key_words))) {
                memcpy(calls[i].registers + key_words, entry + key_words, result_bytes);
                continue;
            }
        }
        memset(calls[i].registers + key_words, 0, result_bytes);
        if (tags || homes[i]->passed) {
            rte_prefetch0((const uint8_t *)homes[i] + buckets.bucket_bytes);
            rte_prefetch0((const uint8_t *)homes[i] + 2 * (size_t)buckets.bucket_bytes);
            unsettled[unsettled_count++] = (uint8_t)i;
        }
    }
    for (uint32_t n = 0; n < unsettled_count; n++) {
        uint32_t *key = calls[unsettled[n]].registers;
        uint32_t place = find(&buckets, key, hashes[unsettled[n]], key_words);
        if (place != NV_NOWHERE)
            memcpy(key + key_words, nv_buckets_value(&buckets, place), result_bytes);
    }
}

static NV_ALWAYS_INLINE void find_bulk_by_value_size(const struct nv_buckets *buckets,
                                                     struct netvm_call *calls, uint32_t count,
                                                     uint32_t key_words) {
    if (buckets->value_words == 1)
        find_bulk(buckets, calls, count, key_words, 1);
    else if (buckets->value_words == 2)
        find_bulk(buckets, calls, count, key_words, 2);
    else
        find_bulk(buckets, calls, count, key_words, buckets->value_words);
}

/* Usual sizes get their own code, with the loops unrolled. */
void nv_buckets_find_bulk(const struct nv_buckets *buckets, struct netvm_call *calls,
                          uint32_t count) {
    switch (buckets->key_words) {
#define SIZED(words)                                                                               \
    case words:                                                                                    \
        find_bulk_by_value_size(buckets, calls, count, words);                                     \
        break
        SIZED(1);
        SIZED(2);
        SIZED(3);
        SIZED(4);
        SIZED(5);
        SIZED(10);
    default:
        find_bulk(buckets, calls, count, buckets->key_words, buckets->value_words);
    }
}

uint32_t nv_buckets_add(struct nv_buckets *buckets, const uint32_t *key) {
    uint32_t hash = nv_hash_words(key, buckets->key_words);
    for (uint32_t number = home_of(buckets, hash);; number = after(buckets, number)) {
        struct nv_bucket *bucket = nv_bucket_at(buckets, number);
        for (uint32_t position = 0; position < buckets->bucket_entries; position++) {
            if (bucket->tags[position])
                continue;
            uint32_t place = number * NV_PLACES_PER_BUCKET + position;
            bucket->tags[position] = tag_of(hash);
            memcpy(nv_buckets_key(buckets, place), key, buckets->key_words * sizeof *key);
            return place;
        }
        bucket->passed += bucket->passed < UINT8_MAX;
    }
}

void nv_buckets_remove(struct nv_buckets *buckets, uint32_t place) {
    uint32_t hash = nv_hash_words(nv_buckets_key(buckets, place), buckets->key_words);
    uint32_t last = place / NV_PLACES_PER_BUCKET;
    for (uint32_t number = home_of(buckets, hash); number != last;
         number = after(buckets, number)) {
        struct nv_bucket *bucket = nv_bucket_at(buckets, number);
        bucket->passed -= bucket->passed < UINT8_MAX;
    }
    nv_bucket_at(buckets, last)->tags[place % NV_PLACES_PER_BUCKET] = 0;
}
