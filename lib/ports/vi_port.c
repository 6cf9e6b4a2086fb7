/*
 * The `vi` port: VIs connected to other runtimes. The frames that it is sent, and those that it
 * makes, cross rings, since the work is done on whichever lcore runs the VI NIC.
 */
#include "ports/port.h"
#include "vi/wire/endpoint.h"

#include <rte_cycles.h>
#include <rte_ring.h>
#include <stdlib.h>

enum {
    ARRIVED_FRAMES = 1024,
    /* Few, so that what is sent carries fresh acknowledgements. */
    MADE_FRAMES = 2 * NV_BURST,
};

struct vi_port {
    struct nv_port port;
    struct nv_vi_provider provider;
    struct nv_wire_endpoint *endpoint;
    struct rte_mempool *pool;
    struct rte_ring *arrived, *made;
    double nanoseconds_per_cycle;
    uint64_t now;
    uint64_t made_bytes, taken_bytes, no_buffer;
    uint8_t flat[NV_WIRE_MOST_FRAME];
};

static struct vi_port *port_of(struct nv_vi_provider *provider) {
    return (struct vi_port *)((char *)provider - offsetof(struct vi_port, provider));
}

static uint32_t take_frames(struct vi_port *port) {
    struct rte_mbuf *frames[NV_BURST];
    uint32_t count = rte_ring_sc_dequeue_burst(port->arrived, (void **)frames, NV_BURST, NULL);
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t size = NV_MIN(frames[i]->pkt_len, (uint32_t)sizeof port->flat);
        const uint8_t *bytes = rte_pktmbuf_read(frames[i], 0, size, port->flat);
        if (nv_wire_take(port->endpoint, bytes, size, port->now) == NV_WIRE_TAKEN)
            port->taken_bytes += size;
    }
    if (count)
        rte_pktmbuf_free_bulk(frames, count);
    return count;
}

static uint32_t make_frames(struct vi_port *port) {
    struct rte_mbuf *frames[NV_BURST];
    const uint32_t most = NV_MIN(rte_ring_free_count(port->made), NV_BURST);
    uint32_t count = 0;
    for (uint32_t size;
         count < most && (size = nv_wire_emit(port->endpoint, port->flat, port->now)); count++) {
        frames[count] = nv_mbuf_from_bytes(port->pool, port->flat, size);
        if (!frames[count]) {
            port->no_buffer++; /* as good as lost on the way */
            break;
        }
        port->made_bytes += size;
    }
    return nv_ring_put(port->made, frames, count);
}

static uint32_t poll_wire(struct nv_vi_provider *provider) {
    struct vi_port *port = port_of(provider);
    const uint64_t now = (uint64_t)((double)rte_rdtsc() * port->nanoseconds_per_cycle);
    port->now = NV_MAX(port->now, now);
    const uint32_t count = take_frames(port);
    return count + (nv_wire_tick(port->endpoint, port->now) ? make_frames(port) : 0);
}

static enum nv_vi_answer dial(struct nv_vi_provider *provider, const struct nv_vi_call *call,
                              struct nv_vi_link **link) {
    return nv_wire_dial(port_of(provider)->endpoint, call, link);
}

static void withdraw(struct nv_vi_provider *provider) {
    nv_wire_withdraw(port_of(provider)->endpoint);
}

static uint16_t receive(struct nv_port *port, uint16_t queue __rte_unused,
                        struct rte_mbuf **packets, uint16_t count) {
    return (uint16_t)rte_ring_sc_dequeue_burst(((struct vi_port *)port)->made, (void **)packets,
                                               count, NULL);
}

static uint16_t transmit(struct nv_port *port, uint16_t queue __rte_unused,
                         struct rte_mbuf **packets, uint16_t count) {
    return (uint16_t)rte_ring_sp_enqueue_burst(((struct vi_port *)port)->arrived, (void **)packets,
                                               count, NULL);
}

static void report_totals(struct nv_port *base, struct nv_port_totals *totals) {
    const struct vi_port *port = (struct vi_port *)base;
    const struct nv_wire_counters *counters = nv_wire_counters(port->endpoint);
    totals->rx_bytes = port->made_bytes;
    totals->tx_bytes = port->taken_bytes;
    totals->rx_no_buffer = port->no_buffer;
    memcpy(&totals->tx_dropped[NV_TX_WIRE], counters->frames, NV_WIRE_TAKEN * sizeof(uint64_t));
    memcpy(totals->wire_events, counters->events, sizeof totals->wire_events);
}

static void close_port(struct nv_port *base) {
    struct vi_port *port = (struct vi_port *)base;
    nv_ring_destroy(port->arrived);
    nv_ring_destroy(port->made);
    if (port->endpoint)
        nv_wire_destroy(port->endpoint);
    free(port);
}

struct nv_port *nv_vi_port_open(const struct nv_port_request *request, struct nv_error *error) {
    static const struct nv_port_ops ops = {
        .receive = receive, .transmit = transmit, .totals = report_totals, .close = close_port};
    static const struct nv_vi_provider_ops provider_ops = {
        .dial = dial, .poll = poll_wire, .withdraw = withdraw};
    const unsigned flags = RING_F_SP_ENQ | RING_F_SC_DEQ;
    struct vi_port *port = nv_port_allocate(sizeof *port, &ops, "vi", error);
    if (!port)
        return NULL;
    port->provider.ops = &provider_ops;
    port->port.provider = &port->provider;
    port->nanoseconds_per_cycle = (double)NV_NANOSECONDS / (double)rte_get_tsc_hz();
    if ((port->pool = nv_pools_get(request->pools, request->socket, NV_SEGMENT_SIZE, error)) &&
        (port->arrived = nv_ring_create(ARRIVED_FRAMES, port->pool, flags, error)) &&
        (port->made = nv_ring_create(MADE_FRAMES, port->pool, flags, error)) &&
        (port->endpoint = nv_wire_create(&request->spec->wire, &port->provider, error)))
        return &port->port;
    close_port(&port->port);
    return NULL;
}
