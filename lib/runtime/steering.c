/* Spreading packets over a NetPE's replicas. */
#include "runtime/steering.h"

#include "base/headers.h"
#include "graph/shards.h"

enum {
    ICMP_IDENTIFIER_OFFSET = 4
};

static NV_ALWAYS_INLINE uint32_t hash_of_end(const uint32_t address[4], uint32_t port) {
    const uint64_t golden = 0x9e3779b97f4a7c15ULL;
    uint64_t rest = ((uint64_t)address[1] << 32 | address[2]) * golden + address[3];
    uint64_t sum = (rest * golden + ((uint64_t)address[0] << 16 | port)) * golden;
    return (uint32_t)((sum ^ sum >> 32) * golden >> 32);
}

/* The headers of the packet's flow. An ICMP error belongs with the one that it quotes. */
static bool find_flow(const struct nv_packet *packet, struct nv_headers *headers, bool *is_quoted) {
    uint8_t spare;
    if (nv_headers_parse(packet, headers) != NV_FRAME_IP)
        return false;
    const uint8_t *type = nv_headers_icmp(headers) && !headers->fragment
                              ? nv_packet_peek(packet, headers->transport, 1, headers->end, &spare)
                              : NULL;
    struct nv_headers quoted;
    *is_quoted = type && nv_icmp_is_error(headers, *type) &&
                 nv_headers_parse_quoted(packet, headers, &quoted);
    if (*is_quoted)
        *headers = quoted;
    return true;
}

/* Programs compute this too, so it is part of the documented behaviour. */
static uint32_t replica_of_address(const uint32_t address[4], uint32_t replicas) {
    uint32_t folded = ntohl(address[0] ^ address[1] ^ address[2] ^ address[3]);
    return (folded * 0x9e3779b1U >> 16) * replicas >> 16;
}

/* `ports` may be NULL. `end` is the one that a key of a single end means. */
static NV_ALWAYS_INLINE uint32_t replica_of_ends(const uint32_t addresses[2][4],
                                                 const uint8_t *ports, size_t end,
                                                 enum nv_steering_key key, uint32_t replicas) {
    if (key == NV_BY_SOURCE || key == NV_BY_DESTINATION)
        return replica_of_address(addresses[end], replicas);
    if (ports && key == NV_BY_DESTINATION_PORT)
        return nv_load_be16(ports + 2 * end) % replicas;
    bool has_ports = ports && key != NV_BY_ADDRESSES;
    uint32_t hash = hash_of_end(addresses[0], has_ports ? nv_load_be16(ports) : 0) +
                    hash_of_end(addresses[1], has_ports ? nv_load_be16(ports + 2) : 0);
    return (uint32_t)((uint64_t)hash * replicas >> 32);
}

static __rte_noinline uint32_t replica_of_any(const struct nv_packet *packet,
                                              enum nv_steering_key key, uint32_t replicas) {
    struct nv_headers headers;
    bool is_quoted;
    if (!find_flow(packet, &headers, &is_quoted))
        return 0;
    /* Only a datagram's first fragment has ports, and its fragments must stay together. */
    bool is_echo = key == NV_BY_DESTINATION_PORT && nv_headers_icmp(&headers);
    bool has_ports = !headers.fragment && (headers.protocol == IPPROTO_TCP ||
                                           headers.protocol == IPPROTO_UDP || is_echo);
    uint8_t spare[2 * sizeof(uint16_t)];
    uint32_t offset = headers.transport + (is_echo ? ICMP_IDENTIFIER_OFFSET : 0);
    const uint8_t *ports =
        has_ports ? nv_packet_peek(packet, offset, sizeof spare, headers.end, spare) : NULL;
    /* A quoted packet went the other way. An echo has one identifier for both ends. */
    size_t end = !is_echo && (key != NV_BY_SOURCE) != is_quoted;
    return replica_of_ends(headers.addresses, ports, end, key, replicas);
}

/* A short cut to the same result for whole TCP and UDP packets in plain IPv4. */
static NV_ALWAYS_INLINE uint32_t choose_replica(const struct nv_packet *packet,
                                                enum nv_steering_key key, uint32_t replicas) {
    const uint8_t *ip = nv_packet_data(packet) + ETHER_HDR_LEN;
    if (nv_unlikely(!nv_looks_plain(packet) || nv_load_be16(ip + 6) & (IP_MF | IP_OFFMASK) ||
                    nv_load_be16(ip + 2) < sizeof(struct iphdr) + NV_UDP_HEADER_SIZE ||
                    ETHER_HDR_LEN + nv_load_be16(ip + 2) > packet->length))
        return replica_of_any(packet, key, replicas);
    uint32_t addresses[2][4] = {0};
    memcpy(addresses[0], ip + offsetof(struct iphdr, saddr), sizeof **addresses);
    memcpy(addresses[1], ip + offsetof(struct iphdr, daddr), sizeof **addresses);
    const uint8_t *ports = ip + sizeof(struct iphdr);
    return key == NV_BY_SOURCE ? replica_of_address(addresses[0], replicas)
                               : replica_of_ends(addresses, ports, 1, key, replicas);
}

void nv_deliver_by_flow(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count) {
    enum nv_steering_key key = edge->number;
    uint8_t replica_of[NV_LANE_CAPACITY];
    uint64_t wanted = 0;
    for (uint32_t i = 0; i < count; i++) {
        replica_of[i] = (uint8_t)choose_replica(nv_packet_of(packets[i]), key, edge->to->replicas);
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
static const struct nv_node *steered_target(const struct nv_node *from,
                                            const struct nv_terminal *link) {
    const struct nv_node *to = link->target;
    return to && to->replicas > 1 && !link->keeps_shard && !nv_handover_of(from, link) ? to : NULL;
}

static bool can_spread(const struct nv_pipeline *pipeline, const struct nv_node *from,
                       const struct nv_node *to) {
    const struct nv_port_slot *slot = &pipeline->ports[from->index];
    const struct nv_port *port = slot->port;
    /* A port that is running already keeps its queues. */
    bool is_set =
        !slot->is_borrowed ||
        (port->rx_queues == to->replicas &&
         port->steering == (to->steers_by_addresses ? NV_STEER_ADDRESSES : NV_STEER_FLOWS));
    return port && !from->lcore_given && port->steerable_queues >= to->replicas && is_set;
}

/* One flow can enter by several ports, so all of them must hash alike. */
bool nv_devices_can_steer(const struct nv_pipeline *pipeline) {
    const char *driver = NULL;
    nv_each (node, &pipeline->graph->nodes) {
        const struct nv_port *port = pipeline->ports[(*node)->index].port;
        nv_each (link, &(*node)->terminals) {
            const struct nv_node *to = steered_target(*node, link);
            if (!to)
                continue;
            if (!can_spread(pipeline, *node, to) || (driver && strcmp(driver, port->driver) != 0) ||
                nv_steering_key_of(to, link->target_terminal) > NV_BY_ADDRESSES)
                return false;
            driver = port->driver;
        }
    }
    return true;
}

void nv_choose_steering(struct nv_pipeline *pipeline) {
    /* No device knows a program's own sharding, but it can share out the work of steering. */
    bool spreads = nv_devices_can_steer(pipeline);
    nv_each (node, &pipeline->graph->nodes)
        spreads |= (*node)->replicas > 1 && nv_has_own_sharding(*node);
    nv_each (node, &pipeline->graph->nodes) {
        const struct nv_node *to =
            (*node)->receives ? steered_target(*node, nv_port_output(*node)) : NULL;
        struct nv_port *port = pipeline->ports[(*node)->index].port;
        if (!spreads || !to || !can_spread(pipeline, *node, to))
            continue;
        port->steering = to->steers_by_addresses ? NV_STEER_ADDRESSES : NV_STEER_FLOWS;
        port->rx_queues = (uint16_t)to->replicas;
        pipeline->ports[(*node)->index].spreads = true;
    }
}
