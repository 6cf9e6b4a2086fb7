/* The `generate` port: a source of traffic or a server, and a sink. */
#include "ports/generator/answer.h"
#include "ports/generator/feed.h"
#include "ports/generator/sink.h"
#include "ports/port.h"

#include <rte_cycles.h>
#include <rte_ring.h>
#include <stdlib.h>

enum {
    LARGEST_BACKLOG = 4096,
    WAITING_ANSWERS = 1024,
};

struct generator {
    struct nv_port port;
    const struct nv_generator_spec *spec;
    struct rte_ring *answers; /* of a server */
    bool is_answered;         /* by a TCP server, which sends back only some packets */
    struct nv_feed feed;
    struct {
        _Alignas(RTE_CACHE_LINE_SIZE) uint64_t bytes;
    } sunk[NV_MAX_QUEUES];
    struct nv_sink sink;
};

static uint64_t bytes_of(struct rte_mbuf *const *packets, uint16_t count) {
    uint64_t bytes = 0;
    for (uint16_t i = 0; i < count; i++)
        bytes += packets[i]->pkt_len;
    return bytes;
}

static uint16_t receive(struct nv_port *port, uint16_t queue __rte_unused,
                        struct rte_mbuf **packets, uint16_t count) {
    struct generator *generator = (struct generator *)port;
    if (generator->answers) {
        count = (uint16_t)rte_ring_dequeue_burst(generator->answers, (void **)packets, count, NULL);
        generator->feed.bytes += bytes_of(packets, count);
        return count;
    }
    count = nv_feed_take(&generator->feed, packets, count);
    if (nv_feed_is_finished(&generator->feed))
        port->drained = true;
    return count;
}

static bool is_syn_ack(const struct nv_packet *packet) {
    struct nv_headers headers;
    uint8_t spare;
    if (nv_headers_parse(packet, &headers) != NV_FRAME_IP || headers.protocol != IPPROTO_TCP)
        return false;
    const uint8_t *flags = nv_packet_peek(
        packet, headers.transport + offsetof(struct tcphdr, th_flags), 1, headers.end, &spare);
    return flags && *flags == (TH_SYN | TH_ACK);
}

static void examine(struct generator *generator, struct rte_mbuf **packets, uint16_t count) {
    const struct nv_generator_spec *spec = generator->spec;
    uint64_t now = rte_rdtsc();
    for (uint16_t i = 0; i < count; i++) {
        if (spec->tcp && !generator->is_answered)
            generator->is_answered = is_syn_ack(nv_packet_of(packets[i]));
        bool stamped = spec->measure &&
                       nv_sink_take(&generator->sink, nv_packet_of(packets[i]), now, INT64_MAX);
        if (!generator->answers || !nv_answer(packets[i], spec->echo, stamped) ||
            rte_ring_enqueue(generator->answers, packets[i]) != 0)
            rte_pktmbuf_free(packets[i]);
    }
}

static uint16_t transmit(struct nv_port *port, uint16_t queue, struct rte_mbuf **packets,
                         uint16_t count) {
    struct generator *generator = (struct generator *)port;
    if (generator->answers) {
        unsigned room = rte_ring_free_count(generator->answers);
        count = (uint16_t)NV_MIN(count, room);
    }
    generator->sunk[queue].bytes += bytes_of(packets, count);
    if (generator->answers || generator->spec->measure)
        examine(generator, packets, count);
    else
        rte_pktmbuf_free_bulk(packets, count);
    return count;
}

static void report_totals(struct nv_port *port, struct nv_port_totals *totals) {
    const struct generator *generator = (struct generator *)port;
    totals->rx_bytes = generator->feed.bytes;
    totals->rx_no_buffer = generator->feed.no_buffer;
    for (int queue = 0; queue < NV_MAX_QUEUES; queue++)
        totals->tx_bytes += generator->sunk[queue].bytes;
}

static json_t *report_measurement(struct nv_port *port) {
    const struct generator *generator = (struct generator *)port;
    if (!generator->spec->measure || !(generator->sink.received || generator->sink.other))
        return NULL;
    /* A port that only takes packets cannot know of those after the last to arrive. */
    uint64_t expected = generator->feed.made ? generator->feed.made : generator->sink.next;
    struct nv_measurement measured = nv_sink_measure(&generator->sink, expected, rte_get_tsc_hz());
    json_t *object = nv_measurement_to_json(&measured);
    if (generator->is_answered)
        json_object_set_new(object, "lost", json_null());
    return object;
}

static void close_port(struct nv_port *port) {
    struct generator *generator = (struct generator *)port;
    nv_ring_destroy(generator->answers);
    nv_feed_release(&generator->feed);
    free(generator);
}

struct nv_port *nv_generator_open(const struct nv_port_request *request, struct nv_error *error) {
    static const struct nv_port_ops ops = {.receive = receive,
                                           .transmit = transmit,
                                           .totals = report_totals,
                                           .close = close_port,
                                           .measurement = report_measurement};
    const struct nv_generator_spec *spec = &request->spec->generator;
    if (spec->server && !request->receives) {
        nv_error_set(error, "a server needs a link for its answers");
        return NULL;
    }
    struct rte_mempool *pool =
        nv_pools_get(request->pools, request->socket, NV_SEGMENT_SIZE, error);
    struct generator *generator =
        pool ? nv_port_allocate(sizeof *generator, &ops, "generator", error) : NULL;
    if (!generator)
        return NULL;
    generator->port.tx_queues = spec->measure || spec->server ? 1 : NV_MAX_QUEUES;
    generator->spec = spec;
    generator->feed.pool = pool;
    generator->feed.backlog = LARGEST_BACKLOG;
    if (spec->server)
        generator->answers =
            nv_ring_create(WAITING_ANSWERS, pool, RING_F_SP_ENQ | RING_F_SC_DEQ, error);
    if (spec->server ? generator->answers != NULL : nv_feed_load(&generator->feed, spec, error))
        return &generator->port;
    close_port(&generator->port);
    return NULL;
}
