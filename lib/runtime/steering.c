/* Spreading flows over a NetPE's replicas, with both directions of each on the same one. */
#include "base/headers.h"
#include "base/random.h"
#include "runtime/runtime.h"

static uint64_t hash_of_end(const uint32_t address[4], uint32_t port) {
    uint64_t state = ((uint64_t)address[0] << 32 | address[1]) ^ (uint64_t)port << 8;
    state = nv_random_next(&state) ^ ((uint64_t)address[2] << 32 | address[3]);
    return nv_random_next(&state);
}

static uint32_t flow_hash(const struct nv_packet *packet, bool by_addresses) {
    struct nv_headers headers;
    uint8_t spare[2 * sizeof(uint16_t)];
    if (nv_headers_parse(packet, &headers) != NV_FRAME_IP)
        return 0;
    /* An ICMP error belongs with the flow that it quotes. */
    const uint8_t *type = nv_headers_icmp(&headers) && !headers.later_fragment
                              ? nv_packet_peek(packet, headers.transport, 1, headers.end, spare)
                              : NULL;
    struct nv_headers quoted;
    if (type && nv_icmp_is_error(&headers, *type) &&
        nv_headers_parse_quoted(packet, &headers, &quoted))
        headers = quoted;
    /* Only a datagram's first fragment has ports, and its fragments must stay together. */
    bool has_ports = !by_addresses && !headers.fragment &&
                     (headers.protocol == IPPROTO_TCP || headers.protocol == IPPROTO_UDP);
    const uint8_t *ports =
        has_ports ? nv_packet_peek(packet, headers.transport, sizeof spare, headers.end, spare)
                  : NULL;
    return (uint32_t)(hash_of_end(headers.addresses[0], ports ? nv_load_be16(ports) : 0) +
                      hash_of_end(headers.addresses[1], ports ? nv_load_be16(ports + 2) : 0));
}

void nv_deliver_by_flow(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count) {
    const struct nv_node *to = edge->to;
    uint8_t replica_of[NV_LANE_CAPACITY];
    uint64_t wanted = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t hash = flow_hash(nv_packet_of(packets[i]), to->steers_by_addresses);
        replica_of[i] = (uint8_t)(hash * to->replicas >> 32);
        wanted |= 1ULL << replica_of[i];
    }
    for (; wanted; wanted &= wanted - 1) {
        uint32_t replica = (uint32_t)__builtin_ctzll(wanted);
        struct rte_mbuf *share[NV_LANE_CAPACITY];
        uint32_t size = 0;
        for (uint32_t i = 0; i < count; i++) {
            share[size] = packets[i];
            size += replica_of[i] == replica;
        }
        edge->replicas[replica]->deliver(edge->replicas[replica], share, size);
    }
}

/* The replicated NetPE that this link brings new flows to, or NULL. */
static const struct nv_node *steered_target(const struct nv_terminal *link) {
    const struct nv_node *to = link->target;
    return to && to->replicas > 1 && !link->keeps_shard ? to : NULL;
}

/* One flow can enter by several ports, so all of them must hash alike. */
static bool devices_can_steer(const struct nv_pipeline *pipeline) {
    const char *driver = NULL;
    nv_each (node, &pipeline->graph->nodes) {
        const struct nv_port *port = pipeline->ports[(*node)->index].port;
        nv_each (link, &(*node)->terminals) {
            const struct nv_node *to = steered_target(link);
            if (!to)
                continue;
            if (!port || (*node)->lcore_given || port->steerable_queues < to->replicas ||
                (driver && strcmp(driver, port->driver) != 0))
                return false;
            driver = port->driver;
        }
    }
    return true;
}

void nv_choose_steering(struct nv_pipeline *pipeline) {
    if (!devices_can_steer(pipeline))
        return;
    nv_each (node, &pipeline->graph->nodes) {
        const struct nv_node *to = (*node)->receives ? steered_target(nv_port_output(*node)) : NULL;
        if (!to)
            continue;
        struct nv_port *port = pipeline->ports[(*node)->index].port;
        port->steering = to->steers_by_addresses ? NV_STEER_ADDRESSES : NV_STEER_FLOWS;
        port->rx_queues = (uint16_t)to->replicas;
    }
}
