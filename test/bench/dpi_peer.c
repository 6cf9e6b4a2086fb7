/*
 * Hyperscan streams on the bare payloads of generated TCP connections. It looks nothing up, since
 * the generator takes its flows in turn, and it checks and keeps nothing.
 *
 * usage: bench_dpi_peer EAL-OPTIONS -- PROFILE.json SECONDS
 * patterns.txt has lines that start with a number and a literal. Prints JSON.
 */
#include "peer.h"

#include <hs.h>
#include <netinet/tcp.h>

enum {
    MAX_PATTERNS = 1000,
    FLAGS = 47,
    PAYLOAD = 54,
};

static hs_database_t *database;
static hs_scratch_t *scratch;
static uint64_t matches;

static void compile_patterns(void) {
    static char texts[MAX_PATTERNS][64];
    const char *patterns[MAX_PATTERNS];
    unsigned ids[MAX_PATTERNS];
    unsigned count = 0;
    FILE *file = fopen("patterns.txt", "r");
    require(file, "cannot read patterns.txt");
    for (; count < MAX_PATTERNS && fscanf(file, "%*s %63s%*[^\n]", texts[count]) == 1; count++) {
        patterns[count] = texts[count];
        ids[count] = count;
    }
    fclose(file);
    hs_compile_error_t *problem;
    require(hs_compile_multi(patterns, NULL, ids, count, HS_MODE_STREAM, NULL, &database,
                             &problem) == HS_SUCCESS &&
                hs_alloc_scratch(database, &scratch) == HS_SUCCESS,
            "cannot compile the patterns");
}

static int count_match(unsigned id __rte_unused, unsigned long long from __rte_unused,
                       unsigned long long to __rte_unused, unsigned flags __rte_unused,
                       void *context __rte_unused) {
    matches++;
    return 0;
}

static void scan(hs_stream_t *stream, const struct rte_mbuf *packet) {
    const char *frame = rte_pktmbuf_mtod(packet, const char *);
    if (frame[FLAGS] & TH_SYN)
        hs_reset_stream(stream, 0, NULL, NULL, NULL);
    else if (packet->data_len > PAYLOAD + ETH_ZLEN)
        hs_scan_stream(stream, frame + PAYLOAD, packet->data_len - PAYLOAD, 0, scratch, count_match,
                       NULL);
}

int main(int argc, char **argv) {
    int parsed = start_dpdk(argc, argv);
    require(parsed >= 0 && argc - parsed == 3, "wrong usage; see the source");
    compile_patterns();
    static struct nv_port_spec traffic = {.kind = NV_PORT_GENERATOR};
    struct nv_error error;
    require(nv_profile_parse(json_load_file(argv[parsed + 1], 0, NULL), NULL, &traffic.generator,
                             &error),
            error.message);
    const uint32_t flows = traffic.generator.flows;
    hs_stream_t **streams = calloc(flows, sizeof(hs_stream_t *));
    for (uint32_t i = 0; i < flows; i++)
        require(streams && hs_open_stream(database, 0, &streams[i]) == HS_SUCCESS, "out of memory");
    struct nv_port *clients = start_port(&traffic);
    struct nv_port *servers = start_port(&(struct nv_port_spec){
        .kind = NV_PORT_GENERATOR, .generator = {.server = true, .size = 64, .flows = 1}});

    uint64_t sent = 0;
    double start = nv_monotonic_seconds();
    double end = start + strtod(argv[parsed + 2], NULL);
    while (nv_monotonic_seconds() < end) {
        struct rte_mbuf *packets[NV_BURST];
        uint16_t count = clients->ops->receive(clients, 0, packets, NV_BURST);
        for (uint16_t i = 0; i < count; i++)
            rte_prefetch0(streams[(sent + i) % flows]);
        for (uint16_t i = 0; i < count; i++)
            scan(streams[sent++ % flows], packets[i]);
        require(servers->ops->transmit(servers, 0, packets, count) == count, "the port is full");
        count = servers->ops->receive(servers, 0, packets, NV_BURST);
        require(clients->ops->transmit(clients, 0, packets, count) == count, "the port is full");
    }
    printf("{\"sent\": %" PRIu64 ", \"seconds\": %f, \"matches\": %" PRIu64 "}\n", sent,
           nv_monotonic_seconds() - start, matches);
    free(streams);
    return EXIT_SUCCESS;
}
