/* A NetPE at work. */
#include "base/checksum.h"
#include "base/memory.h"
#include "interp/interp.h"
#include "runtime/runtime.h"

#include <stdlib.h>
#include <sys/random.h>

/* How often one burst may come back to a NetPE that it is still passing through. */
enum {
    MAX_REENTRIES = 1024
};

static struct nv_packet *allocate(struct nv_machine *machine, uint32_t length) {
    return nv_packet_of(nv_mbuf_alloc(((struct nv_pe *)machine)->worker->pool, length));
}

static void release(struct nv_machine *machine __rte_unused, struct nv_packet *packet) {
    rte_pktmbuf_free(nv_mbuf_of(packet));
}

static uint64_t now(struct nv_machine *machine) {
    struct nv_worker *worker = ((struct nv_pe *)machine)->worker;
    if (!worker->pipeline->graph->replays)
        return nv_worker_time(worker);
    bool has_packet = machine->packet != machine->no_packet;
    return has_packet ? machine->packet->meta.timestamp : machine->origin.timestamp;
}

static const struct nv_host host = {allocate, release, now};

static void seed(struct nv_pe *pe, bool repeatably) {
    uint64_t *state = &pe->machine.random_state;
    if (repeatably || getrandom(state, sizeof *state, GRND_NONBLOCK) != sizeof *state)
        *state = nv_crc32(0, pe->node->name, strlen(pe->node->name));
}

bool nv_pe_create(struct nv_pipeline *pipeline, const struct nv_node *node,
                  struct nv_error *error) {
    const struct nv_graph *graph = pipeline->graph;
    struct nv_pe *pe = pipeline->pes[node->index] = nv_alloc_lines(1, sizeof *pe);
    if (!pe)
        return nv_fail_memory(error);
    pe->node = node;
    pe->worker = pipeline->workers[node->lcore];
    pe->on_cycle = nv_node_reaches(node, node);
    pe->edges = calloc(node->program.shape.lane_count, sizeof(struct nv_edge *));
    if (!pe->edges)
        return nv_fail_memory(error);
    bool compiles = pipeline->options.engine == NV_ENGINE_JIT;
    if (!nv_machine_create(&pe->machine, &node->program, &host, error) ||
        (compiles && !nv_jit_load(&node->program, &pe->code, error)))
        return nv_node_fail(graph, node, NULL, error);
    pe->burst = compiles ? pe->code.burst : nv_interp_burst;
    pe->machine.memories[IR_SHARED] = pipeline->shared;
    pe->machine.info_size = graph->info_size;
    pe->machine.origin =
        (struct nv_packet_meta){.timestamp = pipeline->first_timestamp, .stamped = graph->replays};
    seed(pe, graph->replays);
    return true;
}

void nv_pe_destroy(struct nv_pe *pe) {
    if (!pe)
        return;
    nv_native_code_free(&pe->code);
    nv_machine_destroy(&pe->machine);
    free(pe->edges);
    free(pe);
}

static void hand_on(struct nv_pe *pe, uint32_t lane, void *packets, uint32_t count) {
    if (lane == IR_DROP_LANE) {
        rte_pktmbuf_free_bulk(packets, count);
    } else {
        pe->packets_out += count;
        pe->edges[lane]->deliver(pe->edges[lane], packets, count);
    }
}

static void empty_lanes(struct nv_pe *pe) {
    uint32_t lane_count = pe->machine.program->shape.lane_count;
    for (uint32_t number = 0; number < lane_count; number++) {
        struct nv_lane *lane = &pe->machine.lanes[number];
        uint32_t count = (uint32_t)lane->count;
        if (count) {
            lane->count = 0;
            hand_on(pe, number, lane->packets, count);
        }
    }
}

/* The packets may come back and fill the lanes anew, so they all move out first. */
static __rte_noinline void empty_lanes_on_cycle(struct nv_pe *pe) {
    struct nv_packet *packets[NV_LANE_CAPACITY];
    uint8_t lane_of[NV_LANE_CAPACITY];
    uint32_t total = 0;
    struct nv_lane *lanes = pe->machine.lanes;
    rte_pktmbuf_free_bulk((struct rte_mbuf **)lanes[IR_DROP_LANE].packets,
                          (unsigned)lanes[IR_DROP_LANE].count);
    lanes[IR_DROP_LANE].count = 0;
    for (uint32_t output = 0; output + 1 < pe->machine.program->shape.lane_count; output++) {
        struct nv_lane *lane = &lanes[output + 1];
        memcpy(packets + total, lane->packets, lane->count * sizeof(void *));
        memset(lane_of + total, (int)output, lane->count);
        total += (uint32_t)lane->count;
        lane->count = 0;
    }
    pe->depth++;
    for (uint32_t first = 0, end = 0; first < total; first = end) {
        while (end < total && lane_of[end] == lane_of[first])
            end++;
        hand_on(pe, lane_of[first] + 1U, packets + first, end - first);
    }
    pe->depth--;
}

static bool admits(struct nv_pe *pe, struct rte_mbuf **packets, uint32_t count) {
    if (nv_unlikely(pe->machine.exited))
        nv_drop_packets(packets, count, &pe->after_exit);
    else if (nv_unlikely(pe->depth) && ++*pe->worker->reentries > MAX_REENTRIES)
        nv_drop_packets(packets, count, &pe->looping);
    else
        return true;
    return false;
}

void nv_deliver_to_pe(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count) {
    struct nv_pe *pe = edge->pe;
    pe->packets_in += count;
    while (count && admits(pe, packets, count)) {
        uint32_t part = NV_MIN(count, pe->machine.burst_limit);
        pe->burst(&pe->machine, (struct nv_packet **)packets, part, edge->number);
        if (pe->on_cycle)
            empty_lanes_on_cycle(pe);
        else
            empty_lanes(pe);
        if (nv_unlikely(pe->machine.exited)) {
            *pe->worker->pipeline->options.stopping = true;
            nv_wake_control(pe->worker->pipeline);
        }
        packets += part;
        count -= part;
    }
}
