/*
 * The balancer's mode dnat for IPv4 clients, in plain batched C, on netvm's ports. It keeps flows
 * in a table of its own, with the same phases and timeouts, and shares only the Maglev table's
 * making.
 *
 * usage: bench_balancer_peer EAL-OPTIONS -- PARAMS.json FLOWS COUNT [DEVARGS]
 * It takes COUNT generated packets, and sends them to the device if there is one. Prints JSON.
 */
#include "backends/maglev.h"
#include "common/resident.h"
#include "peer.h"

#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_malloc.h>
#include <rte_tcp.h>
#include <rte_udp.h>

enum {
    SLOT_BITS = 21,
    SLOTS = 1 << SLOT_BITS,
    SLOTS_IN_LINE = 4,
    MOST_PROBES = 64,
    SERVICE_SLOTS = 4096,
};

enum phase {
    OPENING,
    ESTABLISHED,
    CLOSING,
};

struct flow {
    uint64_t key;
    uint32_t deadline; /* 0 if the slot was never used */
    uint16_t backend;
    uint8_t phase;
};

/* Addresses and ports are in network order. */
struct target {
    uint32_t address;
    uint16_t port;
    uint8_t protocol, state;
};

static struct nv_services all;
static struct target services[NV_MAX_SERVICES + 1], backends[NV_MAX_BACKENDS];
static uint16_t service_numbers[SERVICE_SLOTS]; /* from 1 */
static uint16_t (*tables)[NV_MAGLEV_SLOTS];
static struct flow *flows;
static uint64_t opened;

static uint32_t service_slot(uint32_t address, uint16_t port, uint8_t protocol) {
    uint32_t slot = (address ^ port ^ protocol << 16) * 0x9e3779b1U >> 20;
    for (;; slot = (slot + 1) % SERVICE_SLOTS) {
        const struct target *service = &services[service_numbers[slot]];
        if ((service->address == address && service->port == port &&
             service->protocol == protocol) ||
            !service_numbers[slot])
            return slot;
    }
}

static void set_up(const char *path) {
    struct nv_error error;
    json_t *parameters = nv_json_load(path, &error);
    require(parameters && nv_services_read(&all, parameters, &error), error.message);
    tables = rte_malloc(NULL, all.services.count * sizeof *tables, 0);
    flows = nv_resident_create(SLOTS * sizeof *flows, SOCKET_ID_ANY, &error);
    require(tables && flows, "out of memory");
    for (uint32_t i = 0; i < all.services.count; i++) {
        const struct nv_service *given = &all.services.items[i];
        struct target *service = &services[i + 1];
        *service =
            (struct target){htonl(given->address.words[3]), htons(given->port), given->protocol, 0};
        service_numbers[service_slot(service->address, service->port, service->protocol)] = i + 1;
        nv_maglev_fill(&all, given, tables[i]);
    }
    for (uint32_t i = 0; i < all.backends.count; i++) {
        const struct nv_backend *given = &all.backends.items[i];
        backends[i] =
            (struct target){htonl(given->address.words[3]), htons(given->port), 0, given->state};
    }
}

/* The client's address and port and the service's number, or 0 for any other packet. */
static uint64_t key_of(const struct rte_mbuf *packet) {
    const struct rte_ether_hdr *ethernet = rte_pktmbuf_mtod(packet, const struct rte_ether_hdr *);
    const struct rte_ipv4_hdr *ip = (const struct rte_ipv4_hdr *)(ethernet + 1);
    const struct rte_udp_hdr *ports = (const struct rte_udp_hdr *)(ip + 1);
    uint32_t length = ntohs(ip->total_length);
    if (ethernet->ether_type != RTE_BE16(RTE_ETHER_TYPE_IPV4) ||
        ip->version_ihl != RTE_IPV4_VHL_DEF || ip->fragment_offset & RTE_BE16(0x3fff) ||
        length < (ip->next_proto_id == IPPROTO_TCP ? 40U : 28U) ||
        sizeof *ethernet + length > packet->data_len)
        return 0;
    uint64_t service =
        service_numbers[service_slot(ip->dst_addr, ports->dst_port, ip->next_proto_id)];
    return service ? service << 48 | (uint64_t)ports->src_port << 32 | ip->src_addr : 0;
}

static uint32_t home_of(uint64_t key) {
    key *= 0x9e3779b97f4a7c15ULL;
    return (uint32_t)((key ^ key >> 32) * 0xbf58476d1ce4e5b9ULL >> (64 - SLOT_BITS)) &
           -SLOTS_IN_LINE;
}

static uint16_t pick(uint64_t key) {
    struct nv_address client = {{0, 0, 0xffff, ntohl((uint32_t)key)}};
    struct nv_maglev_walk walk = nv_maglev_start(nv_maglev_hash(&client, ntohs(key >> 32)));
    const uint16_t *table = tables[(key >> 48) - 1];
    for (int i = 0; i < MOST_PROBES && backends[table[walk.slot]].state != NV_BACKEND_UP; i++)
        nv_maglev_advance(&walk);
    return table[walk.slot];
}

/* A line's slots are compared without a branch. */
static struct flow *find_in_line(struct flow *line, uint64_t key) {
    uint32_t matches = 0;
    for (int i = 0; i < SLOTS_IN_LINE; i++)
        matches |= (uint32_t)(line[i].key == key) << i;
    return matches ? &line[__builtin_ctz(matches)] : NULL;
}

/* The key's slot, or else one that it can take. */
static struct flow *search(uint64_t key, uint32_t home, uint32_t now) {
    struct flow *vacant = NULL;
    for (uint32_t i = 0; i < MOST_PROBES; i++) {
        struct flow *flow = &flows[(home + i) % SLOTS];
        if (flow->key == key)
            return flow;
        vacant = !vacant && flow->deadline <= now ? flow : vacant;
        if (!flow->deadline)
            break;
    }
    require(vacant, "the table is full");
    return vacant;
}

static uint16_t adjusted(uint16_t checksum, uint64_t change) {
    uint64_t sum = (uint16_t)~checksum + change;
    uint32_t folded = (uint32_t)((sum + (sum << 32 | sum >> 32)) >> 32);
    return (uint16_t) ~((folded + (folded << 16 | folded >> 16)) >> 16);
}

static NV_ALWAYS_INLINE void translate(struct rte_mbuf *packet, struct flow *flow, uint64_t key,
                                       uint32_t now) {
    static const uint32_t timeouts[][3] = {{20, 120, 60}, {20, 7440, 60}};
    struct rte_ipv4_hdr *ip = rte_pktmbuf_mtod_offset(packet, void *, RTE_ETHER_HDR_LEN);
    struct rte_tcp_hdr *tcp = (struct rte_tcp_hdr *)(ip + 1);
    struct rte_udp_hdr *udp = (struct rte_udp_hdr *)(ip + 1);
    bool is_tcp = ip->next_proto_id == IPPROTO_TCP;
    uint8_t flags = is_tcp ? tcp->tcp_flags : 0;
    if (nv_unlikely(flow->key != key || flow->deadline <= now ||
                    backends[flow->backend].state == NV_BACKEND_DOWN ||
                    (flow->phase == CLOSING && flags & RTE_TCP_SYN_FLAG))) {
        *flow = (struct flow){.key = key, .backend = pick(key), .phase = OPENING};
        opened++;
    } else if (flags & (RTE_TCP_FIN_FLAG | RTE_TCP_RST_FLAG)) {
        flow->phase = CLOSING;
    } else if (flow->phase == OPENING && !(flags & RTE_TCP_SYN_FLAG)) {
        flow->phase = ESTABLISHED;
    }
    /* A line that is only read need not be written back. */
    uint32_t deadline = now + timeouts[is_tcp][flow->phase];
    if (flow->deadline != deadline)
        flow->deadline = deadline;

    const struct target *backend = &backends[flow->backend];
    uint64_t change = (uint64_t)~ip->dst_addr + backend->address;
    ip->dst_addr = backend->address;
    ip->hdr_checksum = adjusted(ip->hdr_checksum, change);
    change += (uint16_t)~udp->dst_port + backend->port;
    udp->dst_port = backend->port;
    if (is_tcp) {
        tcp->cksum = adjusted(tcp->cksum, change);
    } else if (udp->dgram_cksum) {
        uint16_t checksum = adjusted(udp->dgram_cksum, change);
        udp->dgram_cksum = checksum ? checksum : 0xffff;
    }
}

static void balance(struct rte_mbuf **packets, uint16_t count) {
    uint64_t keys[NV_BURST];
    uint32_t homes[NV_BURST];
    struct flow *found[NV_BURST];
    uint32_t now = (uint32_t)(rte_rdtsc() / rte_get_tsc_hz());
    for (uint16_t i = 0; i < count; i++) {
        keys[i] = key_of(packets[i]);
        homes[i] = home_of(keys[i]);
        rte_prefetch0(&flows[homes[i]]);
    }
    for (uint16_t i = 0; i < count; i++) {
        rte_prefetch0(&flows[homes[ahead_of(i, count)]]);
        found[i] = find_in_line(&flows[homes[i]], keys[i]);
        rte_prefetch0(&flows[(homes[i] + (found[i] ? 0 : SLOTS_IN_LINE)) % SLOTS]);
    }
    for (uint16_t i = 0; i < count; i++) {
        if (!keys[i])
            continue;
        bool is_found = found[i] && found[i]->key == keys[i];
        translate(packets[i], is_found ? found[i] : search(keys[i], homes[i], now), keys[i], now);
    }
}

int main(int argc, char **argv) {
    int parsed = start_dpdk(argc, argv);
    require(parsed >= 0 && argc - parsed >= 4, "wrong usage; see the source");
    argv += parsed;
    set_up(argv[1]);
    const struct nv_port_spec traffic = {.kind = NV_PORT_GENERATOR,
                                         .generator = {.count = strtoul(argv[3], NULL, 10),
                                                       .size = 64,
                                                       .flows = strtoul(argv[2], NULL, 10)}};
    const struct nv_port_spec device = {.kind = NV_PORT_DEVICE, .device.devargs = argv[4]};
    struct nv_port *in = start_port(&traffic);
    struct nv_port *out = argv[4] ? start_port(&device) : in;

    uint64_t sent = 0;
    double start = nv_monotonic_seconds();
    while (!in->drained) {
        struct rte_mbuf *packets[NV_BURST];
        uint16_t count = in->ops->receive(in, 0, packets, NV_BURST);
        balance(packets, count);
        require(out->ops->transmit(out, 0, packets, count) == count, "the port is full");
        sent += count;
    }
    printf("{\"sent\": %" PRIu64 ", \"seconds\": %f, \"new_flows\": %" PRIu64 "}\n", sent,
           nv_monotonic_seconds() - start, opened);
    out->ops->close(out);
    return EXIT_SUCCESS;
}
