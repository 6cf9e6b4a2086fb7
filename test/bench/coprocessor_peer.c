/*
 * What lookup.netil and search.netil do, in plain C on rte_hash and Hyperscan, on netvm's ports.
 *
 * usage: bench_coprocessor_peer EAL-OPTIONS -- single|bulk|search SECONDS COUNT [DEVARGS]
 * Lookups take COUNT generated packets (0: no end). Packets go to the device, if there is one;
 * `search` also takes them from it, and its patterns from patterns.txt. Prints JSON.
 */
#include "peer.h"

#include <hs.h>
#include <rte_hash.h>
#include <rte_hash_crc.h>
#include <stdlib.h>

enum {
    FLOWS = 1 << 20,
    PAYLOAD = 42,
    STAMP = 46,
    MAX_PATTERNS = 1000,
};

#define SCRAMBLE 0x9e3779b1U

struct key {
    uint32_t source, destination, ports, protocol;
};

static struct rte_hash *flows;
static hs_database_t *database;
static hs_scratch_t *scratch;

static uint32_t hash_key(const void *key, uint32_t size __rte_unused, uint32_t seed) {
    return rte_hash_crc(key, sizeof(struct key), seed);
}

static void fill_table(void) {
    flows = rte_hash_create(
        &(struct rte_hash_parameters){.name = "flows",
                                      .entries = FLOWS + FLOWS / 8, /* the room that netvm leaves */
                                      .key_len = sizeof(struct key),
                                      .hash_func = hash_key,
                                      .extra_flag = RTE_HASH_EXTRA_FLAGS_EXT_TABLE});
    require(flows, "cannot create the table");
    for (uint32_t i = 0; i < FLOWS; i++) {
        uint32_t flow = i * 0x9e3b5 % FLOWS;
        flow = (flow ^ flow >> 10) * 0x85ebb % FLOWS;
        struct key key = {rte_cpu_to_be_32(0xc6120001 + (flow >> 15)), rte_cpu_to_be_32(0xc6130001),
                          ((1024 + (flow & 0x7fff)) << 16 | 9) * SCRAMBLE, 17};
        void *value = NULL;
        memcpy(&value, &(uint32_t){rte_cpu_to_be_32(flow)}, sizeof(uint32_t));
        require(rte_hash_add_key_data(flows, &key, value) == 0, "the table is full");
    }
}

static void read_key(const struct rte_mbuf *packet, struct key *key) {
    const uint8_t *bytes = rte_pktmbuf_mtod(packet, const uint8_t *);
    memcpy(key, bytes + 26, offsetof(struct key, protocol));
    key->ports = rte_be_to_cpu_32(key->ports) * SCRAMBLE;
    key->protocol = bytes[23];
}

static void stamp(struct rte_mbuf *packet, uint32_t offset, const void *word) {
    memcpy(rte_pktmbuf_mtod_offset(packet, void *, offset), word, sizeof(uint32_t));
}

static void look_up_singly(struct rte_mbuf **packets, uint16_t count) {
    for (uint16_t i = 0; i < count; i++) {
        struct key key;
        void *value;
        read_key(packets[i], &key);
        require(rte_hash_lookup_data(flows, &key, &value) >= 0, "a flow is missing");
        stamp(packets[i], STAMP, &value);
    }
}

static void look_up_in_bulk(struct rte_mbuf **packets, uint16_t count) {
    struct key keys[NV_BURST];
    const void *pointers[NV_BURST];
    void *values[NV_BURST];
    uint64_t hits;
    for (uint16_t i = 0; i < count; i++) {
        read_key(packets[i], &keys[i]);
        pointers[i] = &keys[i];
    }
    require(rte_hash_lookup_bulk_data(flows, pointers, count, &hits, values) == count,
            "a flow is missing");
    for (uint16_t i = 0; i < count; i++)
        stamp(packets[i], STAMP, &values[i]);
}

static void compile_patterns(void) {
    static char texts[MAX_PATTERNS][64];
    const char *patterns[MAX_PATTERNS];
    unsigned ids[MAX_PATTERNS];
    size_t lengths[MAX_PATTERNS];
    unsigned count = 0;
    FILE *file = fopen("patterns.txt", "r");
    require(file, "cannot read patterns.txt");
    for (; count < MAX_PATTERNS && fscanf(file, "%*s %63s", texts[count]) == 1; count++) {
        patterns[count] = texts[count];
        lengths[count] = strlen(texts[count]);
        ids[count] = count;
    }
    fclose(file);
    hs_compile_error_t *problem;
    require(hs_compile_lit_multi(patterns, NULL, ids, lengths, count, HS_MODE_BLOCK, NULL,
                                 &database, &problem) == HS_SUCCESS &&
                hs_alloc_scratch(database, &scratch) == HS_SUCCESS,
            "cannot compile the patterns");
}

static int count_match(unsigned id __rte_unused, unsigned long long from __rte_unused,
                       unsigned long long to __rte_unused, unsigned flags __rte_unused,
                       void *matches) {
    ++*(uint32_t *)matches;
    return 0;
}

static void search(struct rte_mbuf **packets, uint16_t count) {
    for (uint16_t i = 0; i < count; i++) {
        uint32_t matches = 0;
        hs_scan(database, rte_pktmbuf_mtod_offset(packets[i], char *, PAYLOAD),
                packets[i]->data_len - PAYLOAD, 0, scratch, count_match, &matches);
        stamp(packets[i], 0, &(uint32_t){rte_cpu_to_be_32(matches)});
    }
}

int main(int argc, char **argv) {
    int parsed = start_dpdk(argc, argv);
    require(parsed >= 0 && argc - parsed >= 4, "wrong usage; see the source");
    argv += parsed;
    bool searches = strcmp(argv[1], "search") == 0;
    void (*work)(struct rte_mbuf **, uint16_t) = searches                       ? search
                                                 : strcmp(argv[1], "bulk") == 0 ? look_up_in_bulk
                                                                                : look_up_singly;
    (searches ? compile_patterns : fill_table)();
    const struct nv_port_spec traffic = {
        .kind = NV_PORT_GENERATOR,
        .generator = {.count = strtoul(argv[3], NULL, 10), .size = 64, .flows = FLOWS}};
    const struct nv_port_spec device = {.kind = NV_PORT_DEVICE, .device.devargs = argv[4]};
    struct nv_port *generator = start_port(&traffic);
    struct nv_port *out = argv[4] ? start_port(&device) : generator;
    struct nv_port *in = searches ? out : generator;

    uint64_t sent = 0;
    double start = nv_monotonic_seconds();
    double end = start + strtod(argv[2], NULL);
    for (unsigned round = 0; round % 64 || nv_monotonic_seconds() < end; round++) {
        struct rte_mbuf *packets[NV_BURST];
        uint16_t count = in->ops->receive(in, 0, packets, NV_BURST);
        if (!count)
            continue;
        work(packets, count);
        require(out->ops->transmit(out, 0, packets, count) == count, "the port is full");
        sent += count;
    }
    printf("{\"sent\": %" PRIu64 ", \"seconds\": %f}\n", sent, nv_monotonic_seconds() - start);
    out->ops->close(out);
    return EXIT_SUCCESS;
}
