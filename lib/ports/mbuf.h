/* Packet buffers: their pools, and the bridge between rte_mbuf and nv_packet. */
#pragma once

#include "base/error.h"
#include "base/packet.h"
#include "base/vector.h"

#include <assert.h>
#include <rte_mbuf.h>

#define NV_SAME_FIELD(ours, theirs)                                                                \
    static_assert(offsetof(struct nv_packet, ours) == offsetof(struct rte_mbuf, theirs),           \
                  "nv_packet must match rte_mbuf")
NV_SAME_FIELD(buffer, buf_addr);
NV_SAME_FIELD(data_offset, data_off);
NV_SAME_FIELD(length, pkt_len);
NV_SAME_FIELD(segment_length, data_len);
NV_SAME_FIELD(buffer_size, buf_len);
NV_SAME_FIELD(next, next);
static_assert(offsetof(struct nv_packet, meta) == sizeof(struct rte_mbuf),
              "metadata must start the private area");

static inline struct nv_packet *nv_packet_of(struct rte_mbuf *mbuf) {
    return (struct nv_packet *)mbuf;
}

static inline struct rte_mbuf *nv_mbuf_of(struct nv_packet *packet) {
    return (struct rte_mbuf *)packet;
}

enum {
    NV_SEGMENT_SIZE = RTE_MBUF_DEFAULT_DATAROOM
};

/* A pipeline's pools: one for each NUMA node and segment size in use. Control thread only. */
struct nv_pools {
    uint32_t mbuf_count; /* in each pool */
    uint32_t cache_size;
    uint32_t meta_size; /* bytes of nv_packet.meta and .info that are in use; may be 0 */
    bool serves_hardware;
    bool may_be_shared; /* with hardware or another process */
    NV_VECTOR(struct rte_mempool *) pools;
};

/* Creates the pool on first use. */
struct rte_mempool *nv_pools_get(struct nv_pools *pools, int socket, uint32_t segment_size,
                                 struct nv_error *error);

/* The most that `meta_size` may grow to once a pool exists. */
uint16_t nv_pools_meta_room(const struct nv_pools *pools);

/* An upper bound on the memory of one pool. */
size_t nv_pools_bytes(const struct nv_pools *pools, uint32_t segment_size);

uint64_t nv_pools_in_use(const struct nv_pools *pools);
void nv_pools_free(struct nv_pools *pools);

/* A ring for exactly `size` packets, on the pool's NUMA node. */
struct rte_ring *nv_ring_create(uint32_t size, const struct rte_mempool *near, unsigned flags,
                                struct nv_error *error);
/* Frees it, with the packets that it still holds. It may be NULL. */
void nv_ring_destroy(struct rte_ring *ring);

/*
 * For the sole producer, from an array of its own. DPDK reads the pointers as integers, so the
 * compiler must be told that the stores to the array are used.
 */
static inline uint32_t nv_ring_put(struct rte_ring *ring, struct rte_mbuf **packets,
                                   uint32_t count) {
    __asm__ volatile("" : : "r"(packets) : "memory");
    return rte_ring_sp_enqueue_burst(ring, (void **)packets, count, NULL);
}

/* A packet of `length` unset bytes, chained if need be, or NULL if the pool has too few. */
struct rte_mbuf *nv_mbuf_alloc(struct rte_mempool *pool, uint32_t length);

/* The same, filled from `bytes`. */
struct rte_mbuf *nv_mbuf_from_bytes(struct rte_mempool *pool, const void *bytes, uint32_t length);
