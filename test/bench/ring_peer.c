/*
 * Plain DPDK: one lcore receives from port 0 and feeds an rte_ring; another transmits on it.
 *
 * usage: bench_ring_peer EAL-OPTIONS -- SECONDS
 * Prints the packets sent and the seconds taken, as JSON.
 */
#include "base/clock.h"
#include "peer.h"

#include <rte_ethdev.h>
#include <rte_ring.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    RING_SIZE = 1024,
    DESCRIPTORS = 1024,
};

static struct rte_ring *ring;
static atomic_bool received_all;
static uint64_t sent;

static int transmit(void *unused __rte_unused) {
    uint64_t total = 0;
    for (;;) {
        struct rte_mbuf *packets[NV_BURST];
        unsigned count = rte_ring_sc_dequeue_burst(ring, (void **)packets, NV_BURST, NULL);
        if (!count && received_all && rte_ring_empty(ring))
            break;
        if (!count)
            continue;
        unsigned taken = rte_eth_tx_burst(0, 0, packets, (uint16_t)count);
        if (taken < count)
            rte_pktmbuf_free_bulk(packets + taken, count - taken);
        total += taken;
    }
    sent = total;
    return 0;
}

static void receive(double seconds) {
    uint64_t end = rte_rdtsc() + (uint64_t)(seconds * (double)rte_get_tsc_hz());
    for (unsigned round = 0; round % 256 || rte_rdtsc() < end; round++) {
        struct rte_mbuf *packets[NV_BURST];
        unsigned count = rte_eth_rx_burst(0, 0, packets, NV_BURST);
        unsigned taken = rte_ring_sp_enqueue_burst(ring, (void **)packets, count, NULL);
        if (taken < count)
            rte_pktmbuf_free_bulk(packets + taken, count - taken);
    }
    received_all = true;
}

static bool set_up_port(uint16_t port, struct rte_mempool *pool) {
    return rte_eth_dev_configure(port, 1, 1, &(struct rte_eth_conf){0}) == 0 &&
           rte_eth_rx_queue_setup(port, 0, DESCRIPTORS, 0, NULL, pool) == 0 &&
           rte_eth_tx_queue_setup(port, 0, DESCRIPTORS, 0, NULL) == 0 &&
           rte_eth_dev_start(port) == 0;
}

int main(int argc, char **argv) {
    int parsed = start_dpdk(argc, argv);
    if (parsed < 0 || parsed + 2 != argc || rte_lcore_count() != 2)
        rte_exit(EXIT_FAILURE, "usage: bench_ring_peer EAL-OPTIONS -- SECONDS, on two lcores\n");
    /* The same pool as netvm's, with its layout and cache size. */
    struct nv_pools pools = {.mbuf_count = 12288, .cache_size = 256};
    struct nv_error error;
    struct rte_mempool *pool = nv_pools_get(&pools, 0, NV_SEGMENT_SIZE, &error);
    ring = rte_ring_create("ring", RING_SIZE, SOCKET_ID_ANY,
                           RING_F_SP_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ);
    if (!pool || !ring || !set_up_port(0, pool))
        rte_exit(EXIT_FAILURE, "cannot set up the pool, the ring or the port\n");
    double start = nv_monotonic_seconds();
    rte_eal_mp_remote_launch(transmit, NULL, SKIP_MAIN);
    receive(strtod(argv[parsed + 1], NULL));
    rte_eal_mp_wait_lcore();
    printf("{\"sent\": %" PRIu64 ", \"seconds\": %f}\n", sent, nv_monotonic_seconds() - start);
    rte_eth_dev_stop(0);
    return EXIT_SUCCESS;
}
