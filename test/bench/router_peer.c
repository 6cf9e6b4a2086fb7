/*
 * The loop of DPDK's l3fwd with rte_fib, with the header checks that RFC 1812 asks of a router.
 *
 * usage: bench_router_peer EAL-OPTIONS -- SECONDS MBUFS DEVARGS
 * Reads routes.txt, whose gateways are 192.0.2.N with the MAC address 02:00:00:00:01:N. Prints
 * JSON.
 */
#include "peer.h"

#include <arpa/inet.h>
#include <rte_ether.h>
#include <rte_fib.h>
#include <rte_ip.h>

enum {
    MAX_ROUTES = 1 << 17,
    GATEWAYS = 128,
    PREFETCH_DISTANCE = 4,
};

struct __attribute__((packed, aligned(2))) frame {
    struct rte_ether_hdr ethernet;
    struct rte_ipv4_hdr ip;
};

static const struct rte_ether_addr own_mac = {{2, 0, 0, 0, 0, 1}};
static struct {
    struct rte_ether_addr macs[2];
    uint32_t mtu;
} gateways[GATEWAYS];
static struct rte_fib *fib;

static uint32_t address_of(const char *text) {
    return ntohl(inet_addr(text));
}

/* Entries of one byte, the smallest, as netvm picks for so few gateways. */
static void load_routes(void) {
    fib = rte_fib_create("fib", 0,
                         &(struct rte_fib_conf){.type = RTE_FIB_DIR24_8,
                                                .max_routes = MAX_ROUTES,
                                                .dir24_8 = {RTE_FIB_DIR24_8_1B, 64}});
    FILE *file = fopen("routes.txt", "r");
    require(fib && file, "cannot create the table, or read routes.txt");
    char prefix[16];
    char length[3];
    char via[16];
    while (fscanf(file, " %15[^/]/%2s %15s", prefix, length, via) == 3)
        require(rte_fib_add(fib, address_of(prefix), (uint8_t)strtoul(length, NULL, 10),
                            address_of(via) % GATEWAYS) == 0,
                "cannot add a route");
    fclose(file);
    for (unsigned i = 0; i < GATEWAYS; i++) {
        gateways[i].macs[0] = (struct rte_ether_addr){{2, 0, 0, 0, 1, (uint8_t)i}};
        gateways[i].macs[1] = own_mac;
        gateways[i].mtu = RTE_ETHER_MTU;
    }
}

static bool is_host(rte_be32_t address) {
    uint32_t first = rte_be_to_cpu_32(address) >> 24;
    return first - 1 < 223 && first != 127;
}

static bool is_valid(const struct rte_mbuf *packet, const struct frame *frame) {
    const struct rte_ipv4_hdr *ip = &frame->ip;
    uint32_t length = rte_be_to_cpu_16(ip->total_length);
    uint32_t words[5];
    memcpy(words, ip, sizeof words);
    uint64_t sum = (uint64_t)words[0] + words[1] + words[2] + words[3] + words[4];
    return frame->ethernet.ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4) &&
           memcmp(&frame->ethernet.dst_addr, &own_mac, sizeof own_mac) == 0 &&
           ip->version_ihl == RTE_IPV4_VHL_DEF && length >= sizeof *ip &&
           length + sizeof frame->ethernet <= packet->pkt_len && sum % 0xffff == 0 &&
           is_host(ip->src_addr) && is_host(ip->dst_addr) && ip->time_to_live > 1;
}

static void route(struct rte_mbuf **packets, uint16_t count) {
    uint32_t destinations[NV_BURST];
    uint64_t hops[NV_BURST];
    for (uint16_t i = 0; i < count; i++) {
        if (i + PREFETCH_DISTANCE < count)
            rte_prefetch0(rte_pktmbuf_mtod(packets[i + PREFETCH_DISTANCE], void *));
        destinations[i] =
            rte_be_to_cpu_32(rte_pktmbuf_mtod(packets[i], struct frame *)->ip.dst_addr);
    }
    rte_fib_lookup_bulk(fib, destinations, hops, count);
    for (uint16_t i = 0; i < count; i++) {
        struct frame *frame = rte_pktmbuf_mtod(packets[i], struct frame *);
        require(hops[i] && is_valid(packets[i], frame) &&
                    rte_be_to_cpu_16(frame->ip.total_length) <= gateways[hops[i]].mtu,
                "a packet cannot be forwarded");
        memcpy(frame, gateways[hops[i]].macs, sizeof gateways->macs);
        frame->ip.time_to_live--;
        uint32_t checksum = frame->ip.hdr_checksum + (uint32_t)RTE_BE16(0x0100);
        frame->ip.hdr_checksum = (uint16_t)(checksum + (checksum >= 0xffff));
    }
}

int main(int argc, char **argv) {
    int parsed = start_dpdk(argc, argv);
    require(parsed >= 0 && argc - parsed == 4, "wrong usage; see the source");
    argv += parsed;
    load_routes();
    struct nv_pools pools = {.mbuf_count = (uint32_t)strtoul(argv[2], NULL, 10), .cache_size = 256};
    const struct nv_port_spec spec = {.kind = NV_PORT_DEVICE, .device.devargs = argv[3]};
    struct nv_error error;
    struct nv_port *port = nv_port_open(
        &(struct nv_port_request){.spec = &spec, .receives = true, .tx_queues = 1, .pools = &pools},
        &error);
    require(port && port->ops->start(port, &error), error.message);

    uint64_t sent = 0;
    double start = nv_monotonic_seconds();
    double end = start + strtod(argv[1], NULL);
    for (unsigned round = 0; round % 64 || nv_monotonic_seconds() < end; round++) {
        struct rte_mbuf *packets[NV_BURST];
        uint16_t count = port->ops->receive(port, 0, packets, NV_BURST);
        if (!count)
            continue;
        route(packets, count);
        require(port->ops->transmit(port, 0, packets, count) == count, "the port is full");
        sent += count;
    }
    printf("{\"sent\": %" PRIu64 ", \"seconds\": %f}\n", sent, nv_monotonic_seconds() - start);
    port->ops->close(port);
    return EXIT_SUCCESS;
}
