/* Handing packets to ports and across lcores, and what happens when there is no room. */
#include "base/clock.h"
#include "runtime/runtime.h"

#include <rte_ring.h>

enum {
    MAX_RING_HOPS = 255,
    /* Long enough for a link to come up. */
    PORT_PATIENCE_SECONDS = 5,
};

void nv_deliver_nowhere(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count) {
    nv_drop_packets(packets, count, &edge->dropped);
}

uint32_t nv_transmit(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count) {
    uint32_t taken =
        edge->port->ops->transmit(edge->port, (uint16_t)edge->number, packets, (uint16_t)count);
    edge->passed += taken;
    return taken;
}

void nv_deliver_to_port(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count) {
    uint32_t taken = nv_transmit(edge, packets, count);
    if (nv_unlikely(taken < count))
        nv_drop_packets(packets + taken, count - taken, &edge->dropped);
}

void nv_deliver_to_port_patiently(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count) {
    for (double deadline = 0; count;) {
        uint32_t taken = nv_transmit(edge, packets, count);
        packets += taken;
        count -= taken;
        if (taken) {
            edge->stalled = false;
            deadline = 0;
        } else if (edge->stalled) {
            nv_drop_packets(packets, count, &edge->dropped);
            return;
        } else {
            deadline = deadline > 0 ? deadline : nv_monotonic_seconds() + PORT_PATIENCE_SECONDS;
            edge->stalled = nv_monotonic_seconds() > deadline;
            nv_worker_relax(edge->worker);
        }
    }
}

/* Only one thread writes each count, so no locked instruction is needed. */
static void advance(_Atomic uint64_t *counter, uint64_t amount) {
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_release);
}

static uint32_t enqueue(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count) {
    /* Counted first, so that `ended` can never be ahead. */
    advance(&edge->ring->begun, count);
    uint32_t taken = rte_ring_sp_enqueue_burst(edge->ring->ring, (void **)packets, count, NULL);
    if (nv_unlikely(taken < count))
        advance(&edge->ring->begun, (uint64_t)taken - count);
    return taken;
}

static uint32_t drop_looping(struct nv_ring *ring, struct rte_mbuf **packets, uint32_t count) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (++nv_packet_of(packets[i])->meta.ring_hops <= MAX_RING_HOPS)
            packets[kept++] = packets[i];
        else
            nv_drop_packets(&packets[i], 1, &ring->looping);
    }
    return kept;
}

void nv_deliver_to_ring(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count) {
    if (edge->ring->on_cycle)
        count = drop_looping(edge->ring, packets, count);
    uint32_t taken = enqueue(edge, packets, count);
    if (nv_unlikely(taken < count))
        nv_drop_packets(packets + taken, count - taken, &edge->dropped);
}

/* Serving the rings further downstream meanwhile keeps two waiting lcores from deadlock. */
void nv_deliver_to_ring_patiently(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count) {
    uint32_t done = enqueue(edge, packets, count);
    while (done < count) {
        if (!nv_poll_rings(edge->worker, edge->ring->rank + 1))
            nv_worker_relax(edge->worker);
        done += enqueue(edge, packets + done, count - done);
    }
}

/*
 * Waits until the other lcore has finished with each packet, as a call would. The packet may come
 * back to this lcore meanwhile. Every change of `handovers` passes the right to run.
 */
void nv_deliver_in_lock_step(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count) {
    struct nv_pipeline *pipeline = edge->worker->pipeline;
    for (uint32_t i = 0; i < count; i++) {
        unsigned level = pipeline->handovers++;
        enqueue(edge, &packets[i], 1);
        while (pipeline->handovers != level)
            if (!nv_poll_rings(edge->worker, 0))
                nv_worker_relax(edge->worker);
    }
}

/* Their lines are in another core's cache. Asked for together, they arrive together. */
static void fetch_packets(struct rte_mbuf **packets, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        rte_prefetch0(packets[i]);
    for (uint32_t i = 0; i < count; i++)
        rte_prefetch0(nv_packet_data(nv_packet_of(packets[i])));
}

uint32_t nv_poll_rings(struct nv_worker *worker, uint32_t least_rank) {
    uint32_t total = 0;
    nv_each (entry, &worker->rings) {
        struct nv_ring *ring = *entry;
        struct rte_mbuf *packets[NV_BURST];
        unsigned left;
        uint32_t count =
            ring->rank < least_rank
                ? 0
                : rte_ring_sc_dequeue_burst(ring->ring, (void **)packets, NV_BURST, &left);
        if (!count)
            continue;
        ring->peak = NV_MAX(ring->peak, count + left);
        worker->own_reentries = worker->waits = 0;
        if (ring->to->program.shape.stage_count)
            fetch_packets(packets, count);
        ring->onward->deliver(ring->onward, packets, count);
        advance(&ring->ended, count);
        nv_end_burst(worker, &ring->meter, count, NV_BURST);
        total += count;
        if (worker->pipeline->graph->lock_step) {
            worker->pipeline->handovers--;
            break;
        }
    }
    return total;
}
