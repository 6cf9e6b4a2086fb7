/* rte_hash over keys of 32-bit words, with a secret hash function and an exact capacity. */
#pragma once

#include "common/setup.h"

#include <rte_hash.h>
#include <string.h>

enum {
    NV_MAX_KEY_WORDS = 17,
    NV_MIN_HASH_CAPACITY = 8,
    NV_MAX_HASH_CAPACITY = 1 << 24,
    NV_DEFAULT_CAPACITY = 65536,
    /* Given 64 keys that all miss the main buckets, rte_hash forgets to search the extra ones. */
    NV_HASH_BULK = 32,
    /* A CPU drops prefetches past about this many, so each is repeated this far ahead of use. */
    NV_PREFETCH_REACH = 20,
};

/* Drawn once, before the first table is made. */
extern struct nv_hash_secret { uint64_t start, factors[NV_MAX_KEY_WORDS]; } nv_hash_secret;
bool nv_hash_draw_secret(struct nv_error *error);

/*
 * The sum is a universal hash: whichever two keys are picked without knowing the secret, their sums
 * agree with a chance of at most 2^-33. CRC has no such bound, since its collisions hold for every
 * seed. The last step keeps keys that count upwards from filling buckets in a pattern.
 */
static NV_ALWAYS_INLINE uint32_t nv_hash_words(const uint32_t *key, uint32_t words) {
    uint64_t sum = nv_hash_secret.start;
#pragma GCC unroll 10
    for (uint32_t i = 0; i < words; i++)
        sum += nv_hash_secret.factors[i] * key[i];
    return (uint32_t)((sum ^ sum >> 32) * 0x9e3779b97f4a7c15ULL >> 32);
}

static NV_ALWAYS_INLINE bool nv_words_differ(const uint32_t *a, const uint32_t *b, size_t words) {
    for (size_t i = 0; i + 1 < words; i += 2)
        if (memcmp(a + i, b + i, 2 * sizeof *a) != 0)
            return true;
    return words % 2 && a[words - 1] != b[words - 1];
}

/* An upper bound on what nv_hash_create() takes from DPDK's heap. */
size_t nv_hash_bytes(uint32_t key_words, uint32_t capacity);

/* Adding fails only when `capacity` keys are in; their positions are below it. */
struct rte_hash *nv_hash_create(uint32_t key_words, uint32_t capacity, int socket,
                                struct nv_error *error);
