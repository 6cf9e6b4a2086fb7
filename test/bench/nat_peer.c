/*
 * A NAT for TCP and UDP in plain C, as fast as we can write it, on netvm's ports. Generated packets
 * go out through it, are reflected, and come back through it.
 *
 * usage: bench_nat_peer EAL-OPTIONS -- COUNT [inside|outside DEVARGS]
 * With a device, the packets of that side go there. Prints JSON.
 */
#include "base/random.h"
#include "common/resident.h"
#include "peer.h"

#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

enum {
    FLOWS = 1 << 20,
    WAYS = 4,
    BUCKET_BITS = 19,
    BUCKETS = 1 << BUCKET_BITS,
    ADDRESSES = 32,
    FIRST_PORT = 32768,
    PORTS = 65536 - FIRST_PORT,
    TIMEOUT = 300,
    EMPTY = 0,
    REMOVED = 1,
};

#define POOL RTE_IPV4(203U, 0, 113, 0)

/* A key is the address, port and protocol as on the wire. A number is a place in `inside_of`. */
static struct bucket {
    uint64_t keys[WAYS];
    struct mapping {
        uint32_t number, used;
    } mappings[WAYS];
} * buckets;
static uint64_t *inside_of; /* by protocol, address and port */
static uint32_t now;

static struct rte_ipv4_hdr *ip_of(const struct rte_mbuf *packet) {
    return rte_pktmbuf_mtod_offset(packet, struct rte_ipv4_hdr *, RTE_ETHER_HDR_LEN);
}

static struct rte_udp_hdr *ports_of(struct rte_ipv4_hdr *ip) {
    return (struct rte_udp_hdr *)(ip + 1);
}

/* What fails these tests would take a slow path, which this traffic never needs. */
static NV_ALWAYS_INLINE struct rte_ipv4_hdr *checked_ip_of(const struct rte_mbuf *packet) {
    struct rte_ipv4_hdr *ip = ip_of(packet);
    uint32_t length = rte_be_to_cpu_16(ip->total_length);
    require(rte_pktmbuf_mtod(packet, struct rte_ether_hdr *)->ether_type ==
                    RTE_BE16(RTE_ETHER_TYPE_IPV4) &&
                ip->version_ihl == RTE_IPV4_VHL_DEF && !(ip->fragment_offset & RTE_BE16(0x3fff)) &&
                length + RTE_ETHER_HDR_LEN <= packet->data_len &&
                (ip->next_proto_id == IPPROTO_UDP
                     ? length >= 28
                     : ip->next_proto_id == IPPROTO_TCP && length >= 40 &&
                           ((struct rte_tcp_hdr *)(ip + 1))->tcp_flags % 8 == 0),
            "an unusual packet");
    return ip;
}

static uint32_t home_of(uint64_t key) {
    return (uint32_t)((key ^ key >> 29) * 0x9e3779b97f4a7c15ULL >> (64 - BUCKET_BITS));
}

static NV_ALWAYS_INLINE unsigned ways_holding(const struct bucket *bucket, uint64_t key) {
    unsigned ways = 0;
    for (unsigned way = 0; way < WAYS; way++)
        ways |= (unsigned)(bucket->keys[way] == key) << way;
    return ways;
}

static uint32_t number_of(uint32_t protocol, uint32_t position, uint32_t port) {
    return ((protocol == IPPROTO_TCP) * ADDRESSES + position) << 16 | port;
}

static __rte_noinline struct mapping *add_mapping(uint64_t key) {
    static uint64_t random_state;
    uint32_t position = rte_be_to_cpu_32((uint32_t)key) % ADDRESSES;
    uint32_t first = number_of((uint32_t)(key >> 48), position, FIRST_PORT);
    uint32_t port = nv_random_next(&random_state) % PORTS;
    for (uint32_t tries = 0; inside_of[first + port]; port = (port + 1) % PORTS)
        require(++tries < PORTS, "no port is free");
    inside_of[first + port] = key;
    for (uint32_t at = home_of(key);; at = (at + 1) % BUCKETS) {
        unsigned ways = ways_holding(&buckets[at], EMPTY) | ways_holding(&buckets[at], REMOVED);
        if (ways) {
            buckets[at].keys[__builtin_ctz(ways)] = key;
            buckets[at].mappings[__builtin_ctz(ways)] = (struct mapping){first + port, now};
            return &buckets[at].mappings[__builtin_ctz(ways)];
        }
    }
}

static NV_ALWAYS_INLINE struct mapping *mapping_of(uint64_t key, uint32_t at) {
    for (;; at = (at + 1) % BUCKETS) {
        unsigned ways = ways_holding(&buckets[at], key);
        if (nv_likely(ways))
            return &buckets[at].mappings[__builtin_ctz(ways)];
        if (ways_holding(&buckets[at], EMPTY))
            return add_mapping(key);
    }
}

static void sweep_one_bucket(void) {
    static uint32_t at;
    struct bucket *bucket = &buckets[at++ % BUCKETS];
    for (unsigned way = 0; way < WAYS; way++) {
        if (bucket->keys[way] > REMOVED && now - bucket->mappings[way].used > TIMEOUT) {
            inside_of[bucket->mappings[way].number] = 0;
            bucket->keys[way] = REMOVED;
        }
    }
}

static NV_ALWAYS_INLINE uint16_t adjusted(uint16_t checksum, uint64_t change) {
    uint64_t sum = (uint16_t)~checksum + change;
    sum = (sum & 0xffff) + (sum >> 16);
    sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t) ~(sum + (sum >> 16));
}

static NV_ALWAYS_INLINE void rewrite(struct rte_ipv4_hdr *ip, bool source, rte_be32_t address,
                                     rte_be16_t port) {
    struct rte_udp_hdr *udp = ports_of(ip);
    uint64_t change = (uint64_t) ~(source ? ip->src_addr : ip->dst_addr) + address;
    ip->hdr_checksum = adjusted(ip->hdr_checksum, change);
    change += (uint16_t) ~(source ? udp->src_port : udp->dst_port) + port;
    if (ip->next_proto_id == IPPROTO_TCP) {
        struct rte_tcp_hdr *tcp = (struct rte_tcp_hdr *)udp;
        tcp->cksum = adjusted(tcp->cksum, change);
    } else if (udp->dgram_cksum) {
        uint16_t checksum = adjusted(udp->dgram_cksum, change);
        udp->dgram_cksum = checksum ? checksum : 0xffff;
    }
    if (source) {
        ip->src_addr = address;
        udp->src_port = port;
    } else {
        ip->dst_addr = address;
        udp->dst_port = port;
    }
}

static __rte_noinline void send_out(struct rte_mbuf **packets, uint16_t count) {
    uint64_t keys[NV_BURST];
    uint32_t homes[NV_BURST];
    for (uint16_t i = 0; i < count; i++) {
        struct rte_ipv4_hdr *ip = checked_ip_of(packets[i]);
        require(rte_be_to_cpu_32(ip->dst_addr) - POOL >= ADDRESSES, "a hairpin");
        keys[i] = ip->src_addr | (uint64_t)ports_of(ip)->src_port << 32 |
                  (uint64_t)ip->next_proto_id << 48;
        homes[i] = home_of(keys[i]);
        rte_prefetch0(&buckets[homes[i]]);
    }
    for (uint16_t i = 0; i < count; i++) {
        struct mapping *mapping = mapping_of(keys[i], homes[i]);
        /* Most packets leave the cache line clean. */
        if (nv_unlikely(now - mapping->used > TIMEOUT / 16))
            mapping->used = now;
        rewrite(ip_of(packets[i]), true,
                rte_cpu_to_be_32(POOL + (mapping->number >> 16) % ADDRESSES),
                rte_cpu_to_be_16((uint16_t)mapping->number));
    }
}

static __rte_noinline void let_in(struct rte_mbuf **packets, uint16_t count) {
    const uint64_t *hosts[NV_BURST];
    for (uint16_t i = 0; i < count; i++) {
        struct rte_ipv4_hdr *ip = checked_ip_of(packets[i]);
        uint32_t position = rte_be_to_cpu_32(ip->dst_addr) - POOL;
        require(position < ADDRESSES, "not our address");
        hosts[i] = inside_of +
                   number_of(ip->next_proto_id, position, rte_be_to_cpu_16(ports_of(ip)->dst_port));
        rte_prefetch0(hosts[i]);
    }
    for (uint16_t i = 0; i < count; i++) {
        require(*hosts[i], "no mapping");
        rewrite(ip_of(packets[i]), false, (uint32_t)*hosts[i], (uint16_t)(*hosts[i] >> 32));
    }
}

static __rte_noinline void reflect(struct rte_mbuf **packets, uint16_t count) {
    for (uint16_t i = 0; i < count; i++) {
        struct rte_ipv4_hdr *ip = ip_of(packets[i]);
        RTE_SWAP(ip->src_addr, ip->dst_addr);
        RTE_SWAP(ports_of(ip)->src_port, ports_of(ip)->dst_port);
    }
}

int main(int argc, char **argv) {
    int parsed = start_dpdk(argc, argv);
    require(parsed >= 0 && (argc - parsed == 2 || argc - parsed == 4),
            "wrong usage; see the source");
    argv += parsed;
    struct nv_error error;
    buckets = nv_resident_create(BUCKETS * sizeof *buckets, SOCKET_ID_ANY, &error);
    inside_of =
        nv_resident_create((2 * ADDRESSES << 16) * sizeof *inside_of, SOCKET_ID_ANY, &error);
    require(buckets && inside_of, "out of memory");
    const struct nv_port_spec traffic = {
        .kind = NV_PORT_GENERATOR,
        .generator = {.count = strtoul(argv[1], NULL, 10), .size = 64, .flows = FLOWS}};
    const struct nv_port_spec device = {.kind = NV_PORT_DEVICE,
                                        .device.devargs = argv[2] ? argv[3] : NULL};
    struct nv_port *in = start_port(&traffic);
    struct nv_port *out = argv[2] ? start_port(&device) : in;
    bool returns = !argv[2] || strcmp(argv[2], "inside") == 0;

    uint64_t sent = 0;
    double start = nv_monotonic_seconds();
    while (!in->drained) {
        struct rte_mbuf *packets[NV_BURST];
        uint16_t count = in->ops->receive(in, 0, packets, NV_BURST);
        now = (uint32_t)(rte_rdtsc() / rte_get_tsc_hz());
        sweep_one_bucket();
        send_out(packets, count);
        if (returns) {
            reflect(packets, count);
            let_in(packets, count);
        }
        require(out->ops->transmit(out, 0, packets, count) == count, "the port is full");
        sent += count;
    }
    printf("{\"sent\": %" PRIu64 ", \"seconds\": %f}\n", sent, nv_monotonic_seconds() - start);
    out->ops->close(out);
    return EXIT_SUCCESS;
}
