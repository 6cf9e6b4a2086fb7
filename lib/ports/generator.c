/* The `generate` port: UDP over IPv4 in the benchmarking range of RFC 2544. It is also a sink. */
#include "base/checksum.h"
#include "ports/port.h"

#include <rte_cycles.h>
#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_udp.h>
#include <stdlib.h>

enum {
    FIRST_SOURCE_PORT = 1024,
    PORTS_PER_ADDRESS = 32768,
    DISCARD_PORT = 9,
    /* After a stall, at most this many late packets are made up for. */
    LARGEST_BACKLOG = 4096,
};

#define FIRST_SOURCE RTE_IPV4(198U, 18, 0, 1)
#define DESTINATION RTE_IPV4(198U, 19, 0, 1)

struct __attribute__((packed, aligned(2))) headers {
    struct rte_ether_hdr ethernet;
    struct rte_ipv4_hdr ip;
    struct rte_udp_hdr udp;
    rte_be32_t sequence;
};

struct generator {
    struct nv_port port;
    const struct nv_generator_spec *spec;
    struct rte_mempool *pool;
    double cycles_per_packet;
    uint64_t first_cycle, skipped;
    uint64_t made, no_buffer;
    uint32_t flow;
    uint16_t sum_without_source;
    struct {
        _Alignas(RTE_CACHE_LINE_SIZE) uint64_t bytes;
    } sunk[NV_MAX_QUEUES];
    union {
        struct headers headers;
        uint8_t bytes[UINT16_MAX];
    } model;
};

static void build_model(struct generator *generator) {
    uint16_t ip_length = (uint16_t)(generator->spec->size - sizeof(struct rte_ether_hdr));
    struct headers headers = {
        .ethernet = {.dst_addr = {{2, 0, 0, 0, 0, 2}},
                     .src_addr = {{2, 0, 0, 0, 0, 1}},
                     .ether_type = rte_cpu_to_be_16(RTE_ETHER_TYPE_IPV4)},
        .ip = {.version_ihl = RTE_IPV4_VHL_DEF,
               .total_length = rte_cpu_to_be_16(ip_length),
               .time_to_live = IPDEFTTL,
               .next_proto_id = IPPROTO_UDP,
               .dst_addr = rte_cpu_to_be_32(DESTINATION)},
        .udp = {.dst_port = rte_cpu_to_be_16(DISCARD_PORT),
                .dgram_len = rte_cpu_to_be_16(ip_length - sizeof(struct rte_ipv4_hdr))},
    };
    generator->sum_without_source = nv_checksum_sum(&headers.ip, sizeof headers.ip);
    generator->model.headers = headers;
}

static void personalise(struct generator *generator, struct rte_mbuf *mbuf) {
    struct headers *headers = rte_pktmbuf_mtod(mbuf, struct headers *);
    uint32_t source = FIRST_SOURCE + generator->flow / PORTS_PER_ADDRESS;
    uint16_t sum = nv_checksum_fold((uint64_t)generator->sum_without_source + source);
    headers->ip.src_addr = rte_cpu_to_be_32(source);
    headers->ip.hdr_checksum = rte_cpu_to_be_16((uint16_t)~sum);
    headers->udp.src_port =
        rte_cpu_to_be_16((uint16_t)(FIRST_SOURCE_PORT + generator->flow % PORTS_PER_ADDRESS));
    headers->sequence = rte_cpu_to_be_32((uint32_t)generator->made++);
    if (++generator->flow == generator->spec->flows)
        generator->flow = 0;
}

static uint64_t packets_due(struct generator *generator) {
    if (generator->spec->rate == 0)
        return UINT64_MAX;
    uint64_t now = rte_rdtsc();
    if (!generator->first_cycle)
        generator->first_cycle = now;
    uint64_t slots =
        1 + (uint64_t)((double)(now - generator->first_cycle) / generator->cycles_per_packet);
    uint64_t due = slots - generator->skipped - generator->made;
    if (due > LARGEST_BACKLOG)
        generator->skipped += due - LARGEST_BACKLOG;
    return due;
}

static uint16_t make_packets(struct generator *generator, struct rte_mbuf **packets,
                             uint16_t count) {
    uint32_t size = generator->spec->size;
    if (size <= NV_SEGMENT_SIZE && rte_pktmbuf_alloc_bulk(generator->pool, packets, count) == 0) {
        for (uint16_t i = 0; i < count; i++) {
            packets[i]->pkt_len = packets[i]->data_len = (uint16_t)size;
            memcpy(rte_pktmbuf_mtod(packets[i], void *), generator->model.bytes, size);
        }
        return count;
    }
    uint16_t made = 0;
    while (made < count &&
           (packets[made] = nv_mbuf_from_bytes(generator->pool, generator->model.bytes, size)))
        made++;
    generator->no_buffer += made < count;
    return made;
}

static uint16_t receive(struct nv_port *port, uint16_t queue __rte_unused,
                        struct rte_mbuf **packets, uint16_t count) {
    struct generator *generator = (struct generator *)port;
    uint64_t total = generator->spec->count ? generator->spec->count : UINT64_MAX;
    uint64_t wanted = packets_due(generator);
    wanted = NV_MIN(wanted, total - generator->made);
    count = wanted ? make_packets(generator, packets, (uint16_t)NV_MIN(count, wanted)) : 0;
    for (uint16_t i = 0; i < count; i++)
        personalise(generator, packets[i]);
    if (generator->made == total)
        port->drained = true;
    return count;
}

static uint16_t transmit(struct nv_port *port, uint16_t queue, struct rte_mbuf **packets,
                         uint16_t count) {
    uint64_t bytes = 0;
    for (uint16_t i = 0; i < count; i++)
        bytes += packets[i]->pkt_len;
    ((struct generator *)port)->sunk[queue].bytes += bytes;
    rte_pktmbuf_free_bulk(packets, count);
    return count;
}

static void report_totals(struct nv_port *port, struct nv_port_totals *totals) {
    const struct generator *generator = (struct generator *)port;
    totals->rx_bytes = generator->made * generator->spec->size;
    totals->rx_no_buffer = generator->no_buffer;
    for (int queue = 0; queue < NV_MAX_QUEUES; queue++)
        totals->tx_bytes += generator->sunk[queue].bytes;
}

static void close_port(struct nv_port *port) {
    free(port);
}

struct nv_port *nv_generator_open(const struct nv_port_request *request, struct nv_error *error) {
    static const struct nv_port_ops ops = {
        .receive = receive, .transmit = transmit, .totals = report_totals, .close = close_port};
    struct rte_mempool *pool =
        nv_pools_get(request->pools, request->socket, NV_SEGMENT_SIZE, error);
    struct generator *generator =
        pool ? nv_port_allocate(sizeof *generator, &ops, "generator", error) : NULL;
    if (!generator)
        return NULL;
    generator->port.tx_queues = NV_MAX_QUEUES;
    generator->spec = &request->spec->generator;
    generator->pool = pool;
    if (generator->spec->rate > 0)
        generator->cycles_per_packet = (double)rte_get_tsc_hz() / generator->spec->rate;
    build_model(generator);
    return &generator->port;
}
