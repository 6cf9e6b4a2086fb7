#include "ports/mbuf.h"

#include "base/macros.h"

#include <rte_errno.h>
#include <rte_mbuf_pool_ops.h>
#include <stdatomic.h>
#include <stdlib.h>

uint16_t nv_pools_meta_room(const struct nv_pools *pools) {
    return (uint16_t)NV_ROUND_UP(NV_MAX(pools->meta_size, sizeof(struct nv_packet_meta)),
                                 RTE_CACHE_LINE_SIZE);
}

static struct rte_mempool *create_pool(const struct nv_pools *pools, int socket,
                                       uint32_t segment_size) {
    static atomic_uint serial;
    char name[RTE_MEMPOOL_NAMESIZE];
    snprintf(name, sizeof name, "netvm_%u", serial++);
    struct rte_pktmbuf_pool_private layout = {
        .mbuf_data_room_size = (uint16_t)(segment_size + RTE_PKTMBUF_HEADROOM),
        .mbuf_priv_size = nv_pools_meta_room(pools),
    };
    /*
     * In 4 KiB pages DPDK would give each mbuf a page, so that all headers fell into the same few
     * cache sets. Only a device that does DMA needs that.
     */
    bool packed = !rte_eal_has_hugepages() && !pools->serves_hardware;
    struct rte_mempool *pool = rte_mempool_create_empty(
        name, pools->mbuf_count,
        sizeof(struct rte_mbuf) + layout.mbuf_priv_size + layout.mbuf_data_room_size,
        pools->cache_size, sizeof layout, socket, packed ? RTE_MEMPOOL_F_NO_IOVA_CONTIG : 0);
    if (!pool)
        return NULL;
    int result = rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), NULL);
    rte_pktmbuf_pool_init(pool, &layout);
    if (result == 0)
        result = rte_mempool_populate_default(pool);
    if (result < 0) {
        rte_mempool_free(pool);
        rte_errno = -result;
        return NULL;
    }
    rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
    return pool;
}

struct rte_mempool *nv_pools_get(struct nv_pools *pools, int socket, uint32_t segment_size,
                                 struct nv_error *error) {
    /* Without hugepages DPDK has one heap, wherever the lcores are. */
    if (!rte_eal_has_hugepages())
        socket = SOCKET_ID_ANY;
    nv_each (pool, &pools->pools)
        if (((*pool)->socket_id == socket || (*pool)->socket_id == SOCKET_ID_ANY) &&
            rte_pktmbuf_data_room_size(*pool) == segment_size + RTE_PKTMBUF_HEADROOM)
            return *pool;

    struct rte_mempool *pool = create_pool(pools, socket, segment_size);
    if (!pool && socket != SOCKET_ID_ANY)
        pool = create_pool(pools, SOCKET_ID_ANY, segment_size);
    if (pool && nv_push(&pools->pools, pool))
        return pool;
    nv_error_set(error,
                 "cannot allocate %u packet buffers (up to %zu MiB): %s; reserve more hugepages, "
                 "raise the EAL's -m, or lower runtime.mbufs",
                 pools->mbuf_count, nv_pools_bytes(pools, segment_size) >> 20,
                 rte_strerror(pool ? ENOMEM : rte_errno));
    rte_mempool_free(pool);
    return NULL;
}

size_t nv_pools_bytes(const struct nv_pools *pools, uint32_t segment_size) {
    /* Object headers, the pool's ring, and padding that spreads objects over memory channels. */
    const size_t overhead = 512;
    const size_t lcore_caches = 2 << 20;
    size_t each = sizeof(struct rte_mbuf) + nv_pools_meta_room(pools) + RTE_PKTMBUF_HEADROOM +
                  segment_size + overhead;
    /* An object that fits a page is not laid across two. */
    return pools->mbuf_count * NV_ROUND_UP(each, 4096) + lcore_caches;
}

uint64_t nv_pools_in_use(const struct nv_pools *pools) {
    uint64_t in_use = 0;
    nv_each (pool, &pools->pools)
        in_use += rte_mempool_in_use_count(*pool);
    return in_use;
}

void nv_pools_free(struct nv_pools *pools) {
    nv_each (pool, &pools->pools)
        rte_mempool_free(*pool);
    free(pools->pools.items);
    *pools = (struct nv_pools){0};
}

struct rte_ring *nv_ring_create(uint32_t size, const struct rte_mempool *near, unsigned flags,
                                struct nv_error *error) {
    static atomic_uint serial;
    char name[RTE_RING_NAMESIZE];
    snprintf(name, sizeof name, "netvm_%u", serial++);
    struct rte_ring *ring = rte_ring_create(name, size, near->socket_id, flags | RING_F_EXACT_SZ);
    if (!ring)
        nv_error_set(error, "cannot create a ring: %s", rte_strerror(rte_errno));
    return ring;
}

void nv_ring_destroy(struct rte_ring *ring) {
    for (void *late; ring && rte_ring_sc_dequeue(ring, &late) == 0;)
        rte_pktmbuf_free(late);
    rte_ring_free(ring);
}

struct rte_mbuf *nv_mbuf_alloc(struct rte_mempool *pool, uint32_t length) {
    struct rte_mbuf *head = rte_pktmbuf_alloc(pool);
    if (!head)
        return NULL;
    head->pkt_len = length;
    for (struct rte_mbuf *last = head;; last = last->next) {
        last->data_len = (uint16_t)NV_MIN(length, rte_pktmbuf_tailroom(last));
        length -= last->data_len;
        if (!length)
            return head;
        last->next = rte_pktmbuf_alloc(pool);
        if (!last->next) {
            rte_pktmbuf_free(head);
            return NULL;
        }
        head->nb_segs++;
    }
}

struct rte_mbuf *nv_mbuf_from_bytes(struct rte_mempool *pool, const void *bytes, uint32_t length) {
    struct rte_mbuf *mbuf = nv_mbuf_alloc(pool, length);
    if (mbuf)
        nv_packet_write(nv_packet_of(mbuf), 0, bytes, length);
    return mbuf;
}
