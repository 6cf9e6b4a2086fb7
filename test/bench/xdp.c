/*
 * Times an XDP NetPE's compiled code as BPF_PROG_TEST_RUN times the kernel's: on one packet, again
 * and again, with no port.
 *
 * usage: bench_xdp CONFIG
 * For each line of hex on standard input, prints the output that the packet took and nanoseconds.
 */
#include "base/clock.h"
#include "graph/graph.h"
#include "jit/jit.h"
#include "maps/maps.h"
#include "ports/mbuf.h"

#include <stdlib.h>

enum {
    BURSTS = 4096,
    LONGEST_PACKET = 256,
};

static struct nv_machine machine;
static struct nv_native_code code;

static void require(bool condition, const char *cause) {
    if (condition)
        return;
    fprintf(stderr, "%s\n", cause);
    exit(EXIT_FAILURE);
}

static void load(const char *path) {
    static const atomic_bool never;
    static struct nv_graph graph = {.stopping = &never};
    static const struct nv_host no_host;
    struct nv_error error;
    require(nv_graph_load_config(&graph, path, NULL, 0, &error) &&
                nv_graph_finish(&graph, NV_TO_CHECK, &error),
            error.message);
    const struct nv_node *node = nv_graph_find(&graph, "xdp");
    require(node && node->maps, "the config has no XDP NetPE named xdp");
    require(nv_machine_create(&machine, &node->program, &no_host, &error) &&
                nv_jit_load(&node->program, NULL, &code, &error),
            error.message);
    nv_maps_publish(node->maps, 0);
    machine.maps = nv_maps_views(node->maps, 0);
    machine.map_count = node->maps->count;
}

/* Where the whole of the last burst went. */
static const char *outcome(void) {
    nv_each (port, &machine.program->ports)
        if (port->kind == IR_PUSH_OUTPUT && machine.lanes[port->lane].count == NV_BURST)
            return port->name;
    for (uint32_t i = 0; i < machine.program->reasons.count; i++)
        if (machine.drops[i] == (uint64_t)BURSTS * NV_BURST)
            return machine.program->reasons.items[i].name;
    return "mixed";
}

static void measure(const char *digits) {
    static struct {
        struct rte_mbuf mbuf;
        uint8_t room[LONGEST_PACKET + RTE_CACHE_LINE_SIZE];
    } buffers[NV_BURST];
    struct nv_packet *burst[NV_BURST];
    uint16_t length = (uint16_t)(strcspn(digits, "\n") / 2);
    for (size_t i = 0; i < NV_BURST; i++) {
        for (size_t byte = 0; byte < length; byte++)
            buffers[i].room[byte] =
                (uint8_t)strtoul((char[]){digits[2 * byte], digits[2 * byte + 1], '\0'}, NULL, 16);
        buffers[i].mbuf =
            (struct rte_mbuf){.buf_addr = buffers[i].room, .pkt_len = length, .data_len = length};
        burst[i] = nv_packet_of(&buffers[i].mbuf);
    }
    memset(machine.drops, 0, machine.program->reasons.count * sizeof *machine.drops);
    double start = nv_monotonic_seconds();
    for (int round = 0; round < BURSTS; round++) {
        for (uint32_t lane = 0; lane < machine.program->shape.lane_count; lane++)
            machine.lanes[lane].count = 0;
        code.routines[IR_ON_PUSH](&machine, burst, NV_BURST, 0);
    }
    double seconds = nv_monotonic_seconds() - start;
    printf("%s %.3f\n", outcome(), seconds * NV_NANOSECONDS / BURSTS / NV_BURST);
}

int main(int argc, char **argv) {
    require(argc == 2, "usage: bench_xdp CONFIG");
    load(argv[1]);
    for (char line[2 * LONGEST_PACKET + 2]; fgets(line, sizeof line, stdin); fflush(stdout))
        measure(line);
    return EXIT_SUCCESS;
}
