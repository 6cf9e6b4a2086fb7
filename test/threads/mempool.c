/*
 * Linked only under ThreadSanitizer. It cannot see into DPDK's libraries, so an mbuf that went
 * through a pool would seem to be shared. This pool is DPDK's usual one, and tells it the order.
 */
#include <rte_mbuf_pool_ops.h>
#include <rte_mempool.h>
#include <string.h>

void __tsan_acquire(void *address); // NOLINT(*-reserved-identifier, cert-*)
void __tsan_release(void *address); // NOLINT(*-reserved-identifier, cert-*)

static struct rte_mempool_ops usual;

static int put(struct rte_mempool *pool, void *const *objects, unsigned count) {
    __tsan_release(pool);
    return usual.enqueue(pool, objects, count);
}

static int get(struct rte_mempool *pool, void **objects, unsigned count) {
    int result = usual.dequeue(pool, objects, count);
    __tsan_acquire(pool);
    return result;
}

const char *rte_mbuf_best_mempool_ops(void) {
    for (uint32_t i = 0; i < rte_mempool_ops_table.num_ops && !usual.enqueue; i++) {
        struct rte_mempool_ops *ops = &rte_mempool_ops_table.ops[i];
        if (strcmp(ops->name, RTE_MBUF_DEFAULT_MEMPOOL_OPS) == 0) {
            usual = *ops;
            ops->enqueue = put;
            ops->dequeue = get;
        }
    }
    return RTE_MBUF_DEFAULT_MEMPOOL_OPS;
}
