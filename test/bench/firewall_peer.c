/*
 * What the stock firewall does to IPv4 UDP from inside, in batched C with its own flow table.
 *
 * usage: bench_firewall_peer EAL-OPTIONS -- PROFILE.json [DEVARGS]
 * Packets go to the device, if there is one. rules.txt has lines of: allow or deny, the source and
 * destination prefixes, the protocol number and a range of destination ports. Prints JSON.
 */
#include "common/resident.h"
#include "peer.h"

#include <arpa/inet.h>
#include <rte_acl.h>
#include <rte_hash_crc.h>
#include <rte_ip.h>
#include <rte_udp.h>

enum {
    MAX_FLOWS = 1 << 16,
    SLOTS = 4 * MAX_FLOWS,
    MAX_RULES = 1024,
    TIMEOUT_SECONDS = 30,
    SWEPT_PER_BURST = 2,
    FIELDS = 5,
};

struct __rte_packed frame {
    uint8_t macs[12];
    rte_be16_t type;
    struct rte_ipv4_hdr ip;
    struct rte_udp_hdr udp;
};

struct flow {
    uint64_t addresses;
    uint32_t ports;
    uint32_t deadline; /* 0 in a free slot */
};

RTE_ACL_RULE_DEF(rule, FIELDS);

static struct flow *flows;
static uint32_t flow_count, sweep;
static struct rte_acl_ctx *classifier;
static bool allows[MAX_RULES + 1];
static uint64_t hits[MAX_RULES + 1];

static struct rte_acl_field read_prefix(char *text) {
    const char *address = strsep(&text, "/");
    return (struct rte_acl_field){.value.u32 = ntohl(inet_addr(address)),
                                  .mask_range.u32 = strtoul(text, NULL, 10)};
}

static void read_rules(void) {
    struct rte_acl_config config = {
        .num_categories = 1,
        .num_fields = FIELDS,
        .defs = {{RTE_ACL_FIELD_TYPE_BITMASK, 1, 0, 0, offsetof(struct frame, ip.next_proto_id)},
                 {RTE_ACL_FIELD_TYPE_MASK, 4, 1, 1, offsetof(struct frame, ip.src_addr)},
                 {RTE_ACL_FIELD_TYPE_MASK, 4, 2, 2, offsetof(struct frame, ip.dst_addr)},
                 {RTE_ACL_FIELD_TYPE_RANGE, 2, 3, 3, offsetof(struct frame, udp.src_port)},
                 {RTE_ACL_FIELD_TYPE_RANGE, 2, 4, 3, offsetof(struct frame, udp.dst_port)}}};
    classifier =
        rte_acl_create(&(struct rte_acl_param){"rules", 0, sizeof(struct rule), MAX_RULES});
    FILE *file = fopen("rules.txt", "r");
    require(classifier && file, "cannot read rules.txt");
    char words[5][32];
    for (uint32_t number = 1;
         number <= MAX_RULES && fscanf(file, "%31s inside %31s %31s %31s any %31s", words[0],
                                       words[1], words[2], words[3], words[4]) == 5;
         number++) {
        char *dash;
        uint16_t first_port = strtoul(words[4], &dash, 10);
        const struct rule rule = {
            .data = {1, (int32_t)(RTE_ACL_MAX_PRIORITY - number), number},
            .field = {{.value.u8 = strtoul(words[3], NULL, 10), .mask_range.u8 = UINT8_MAX},
                      read_prefix(words[1]),
                      read_prefix(words[2]),
                      {.mask_range.u16 = UINT16_MAX},
                      {.value.u16 = first_port, .mask_range.u16 = strtoul(dash + 1, NULL, 10)}}};
        allows[number] = strcmp(words[0], "allow") == 0;
        require(!rte_acl_add_rules(classifier, (const struct rte_acl_rule *)&rule, 1),
                "a bad rule");
    }
    fclose(file);
    require(!rte_acl_build(classifier, &config), "cannot build the classifier");
}

static inline struct flow key_of(const struct frame *frame) {
    struct flow key = {0};
    memcpy(&key, (const char *)frame + offsetof(struct frame, ip.src_addr),
           offsetof(struct flow, deadline));
    return key;
}

static inline uint32_t home_of(struct flow key) {
    return rte_hash_crc_4byte(key.ports, rte_hash_crc_8byte(key.addresses, 0)) * 0x9e3779b1U /
           (UINT32_MAX / SLOTS + 1);
}

/* The key's slot, or the free one where it belongs. */
static inline struct flow *probe(struct flow key, uint32_t at) {
    while (flows[at].deadline &&
           (flows[at].addresses != key.addresses || flows[at].ports != key.ports))
        at = (at + 1) % SLOTS;
    return &flows[at];
}

static void expire_some(uint32_t now) {
    for (int i = 0; i < SWEPT_PER_BURST; i++) {
        uint32_t gap = sweep++ % SLOTS;
        if (!flows[gap].deadline || flows[gap].deadline > now)
            continue;
        for (uint32_t at = (gap + 1) % SLOTS; flows[at].deadline; at = (at + 1) % SLOTS) {
            if ((at - home_of(flows[at])) % SLOTS >= (at - gap) % SLOTS) {
                flows[gap] = flows[at];
                gap = at;
            }
        }
        flows[gap].deadline = 0;
        flow_count--;
    }
}

static inline bool is_valid(const struct rte_mbuf *packet, const struct frame *frame) {
    uint32_t words[5];
    memcpy(words, (const char *)frame + offsetof(struct frame, ip), sizeof words);
    uint32_t length = ntohs(frame->ip.total_length);
    uint32_t udp_length = ntohs(frame->udp.dgram_len);
    return frame->type == RTE_BE16(0x0800) && frame->ip.version_ihl == 0x45 &&
           frame->ip.next_proto_id == IPPROTO_UDP &&
           !(frame->ip.fragment_offset & RTE_BE16(0x3fff)) &&
           length + offsetof(struct frame, ip) <= packet->data_len &&
           udp_length >= sizeof frame->udp && udp_length + sizeof frame->ip <= length &&
           ((uint64_t)words[0] + words[1] + words[2] + words[3] + words[4]) % 0xffff == 0;
}

static bool admit(const struct frame *frame, uint32_t rule, uint32_t deadline) {
    struct flow key = key_of(frame);
    struct flow *flow = probe(key, home_of(key));
    hits[rule]++;
    if (!allows[rule] || (!flow->deadline && flow_count == MAX_FLOWS))
        return false;
    flow_count += !flow->deadline;
    key.deadline = deadline;
    *flow = key;
    return true;
}

/* Frees what it denies, and returns how many are left. */
static uint16_t filter(struct rte_mbuf **packets, uint16_t count, uint32_t now) {
    const uint32_t deadline = now + TIMEOUT_SECONDS;
    uint32_t homes[NV_BURST];
    for (uint16_t i = 0; i < count; i++) {
        homes[i] = home_of(key_of(rte_pktmbuf_mtod(packets[i], const struct frame *)));
        __builtin_prefetch(&flows[homes[i]]);
    }
    const uint8_t *unknown[NV_BURST];
    uint16_t places[NV_BURST];
    uint16_t unknown_count = 0;
    for (uint16_t i = 0; i < count; i++) {
        const struct frame *frame = rte_pktmbuf_mtod(packets[i], const struct frame *);
        rte_prefetch0(&flows[homes[ahead_of(i, count)]]);
        require(is_valid(packets[i], frame), "a malformed packet");
        struct flow *flow = probe(key_of(frame), homes[i]);
        if (unlikely(flow->deadline <= now)) {
            unknown[unknown_count] = (const uint8_t *)frame;
            places[unknown_count++] = i;
        } else if (unlikely(flow->deadline != deadline)) {
            flow->deadline = deadline;
        }
    }
    expire_some(now);
    if (!unknown_count)
        return count;
    uint32_t rules[NV_BURST];
    rte_acl_classify(classifier, unknown, rules, unknown_count, 1);
    for (uint16_t i = 0; i < unknown_count; i++) {
        if (!admit((const struct frame *)unknown[i], rules[i], deadline)) {
            rte_pktmbuf_free(packets[places[i]]);
            packets[places[i]] = NULL;
        }
    }
    uint16_t kept = 0;
    for (uint16_t i = 0; i < count; i++)
        if (packets[i])
            packets[kept++] = packets[i];
    return kept;
}

int main(int argc, char **argv) {
    int parsed = start_dpdk(argc, argv);
    require(parsed >= 0 && argc - parsed >= 2, "wrong usage; see the source");
    argv += parsed;
    read_rules();
    struct nv_error error;
    flows = nv_resident_create(SLOTS * sizeof *flows, SOCKET_ID_ANY, &error);
    require(flows, error.message);
    static struct nv_port_spec traffic = {.kind = NV_PORT_GENERATOR};
    require(nv_profile_parse(json_load_file(argv[1], 0, NULL), NULL, &traffic.generator, &error),
            error.message);
    const struct nv_port_spec device = {.kind = NV_PORT_DEVICE, .device.devargs = argv[2]};
    struct nv_port *in = start_port(&traffic);
    struct nv_port *out = argv[2] ? start_port(&device) : in;

    uint64_t sent = 0;
    const uint64_t hertz = rte_get_tsc_hz();
    double start = nv_monotonic_seconds();
    for (uint64_t received = 0; received < traffic.generator.count;) {
        struct rte_mbuf *packets[NV_BURST];
        uint16_t count = in->ops->receive(in, 0, packets, NV_BURST);
        received += count;
        count = filter(packets, count, (uint32_t)(rte_rdtsc() / hertz));
        require(out->ops->transmit(out, 0, packets, count) == count, "the port is full");
        sent += count;
    }
    printf("{\"sent\": %" PRIu64 ", \"seconds\": %f, \"flows\": %u}\n", sent,
           nv_monotonic_seconds() - start, flow_count);
    out->ops->close(out);
    return EXIT_SUCCESS;
}
