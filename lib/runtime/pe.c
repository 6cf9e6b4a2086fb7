/* Setting up a NetPE's replicas, and the services that their programs call on. */
#include "base/checksum.h"
#include "base/memory.h"
#include "maps/helpers.h"
#include "ports/sharing.h"
#include "runtime/engine.h"

#include <stdlib.h>
#include <sys/random.h>

static struct nv_pe *pe_of(struct nv_machine *machine) {
    return (struct nv_pe *)machine;
}

static struct nv_packet *allocate(struct nv_machine *machine, uint32_t length) {
    return nv_packet_of(nv_mbuf_alloc(pe_of(machine)->worker->pool, length));
}

static void release(struct nv_machine *machine __rte_unused, struct nv_packet *packet) {
    rte_pktmbuf_free(nv_mbuf_of(packet));
}

uint64_t nv_clock(struct nv_worker *worker) {
    return worker->pipeline->graph->replays ? worker->pipeline->replay_time
                                            : nv_worker_time(worker);
}

void nv_reset_origin(struct nv_pe *pe) {
    const struct nv_pipeline *pipeline = pe->worker->pipeline;
    pe->machine.origin = (struct nv_packet_meta){.timestamp = pipeline->replay_time,
                                                 .stamped = pipeline->graph->replays};
}

static uint64_t now(struct nv_machine *machine) {
    struct nv_worker *worker = pe_of(machine)->worker;
    const struct nv_graph *graph = worker->pipeline->graph;
    if (!graph->replays || graph->clocked)
        return nv_clock(worker);
    bool has_packet = machine->packet != machine->no_packet;
    return has_packet ? machine->packet->meta.timestamp : machine->origin.timestamp;
}

static struct nv_packet *receive(struct nv_machine *machine, uint32_t port) {
    struct nv_pe *pe = pe_of(machine);
    struct rte_mbuf *packet = pe->upstream[port].pe ? nv_pull(pe->upstream[port]) : NULL;
    pe->packets_in += packet != NULL;
    return nv_packet_of(packet);
}

static void set_timer(struct nv_machine *machine, uint32_t number, uint32_t microseconds) {
    struct nv_pe *pe = pe_of(machine);
    struct nv_timer *timer = &pe->worker->timers.items[pe->first_timer + number];
    timer->period = 1000ULL * microseconds;
    /* A timer set in the init handler starts with the run. */
    timer->due = pe->worker->pipeline->open ? nv_clock(pe->worker) + timer->period : 0;
}

static struct nv_packet *gather(struct nv_machine *machine, struct nv_packet *source, uint32_t room,
                                uint32_t offset, uint32_t length) {
    return nv_packet_of(
        nv_mbuf_gather(pe_of(machine)->worker->pool, nv_mbuf_of(source), room, offset, length));
}

static bool own(struct nv_machine *machine, struct nv_packet *packet) {
    return nv_mbuf_own(pe_of(machine)->worker->pool, nv_mbuf_of(packet));
}

static void print(struct nv_machine *machine, const char *text, uint32_t size) {
    nv_maps_print(machine->maps, machine->map_count, text, size);
}

static int find_route(struct nv_machine *machine, struct bpf_fib_lookup *query, uint32_t flags) {
    return nv_maps_route(machine->maps, machine->map_count, query, flags);
}

static const struct nv_host host = {allocate, release, now,   receive,   set_timer,
                                    gather,   own,     print, find_route};

static void seed(struct nv_pe *pe, bool repeatably) {
    uint64_t *state = &pe->machine.random_state;
    if (repeatably || getrandom(state, sizeof *state, GRND_NONBLOCK) != sizeof *state)
        *state = nv_crc32(pe->replica, pe->node->name, strlen(pe->node->name));
}

static void describe_connections(struct nv_pe *pe) {
    struct ir_connection *connection = (struct ir_connection *)pe->machine.memories[IR_CONNECTIONS];
    nv_each (terminal, &pe->node->terminals)
        *connection++ = (struct ir_connection){terminal->link - 1, ir_is_pull(terminal->kind),
                                               !ir_is_input(terminal->kind)};
}

static bool join_worker(struct nv_pe *pe) {
    const struct ir_shape *shape = &pe->node->program.shape;
    struct nv_worker *worker = pe->worker;
    pe->first_timer = worker->timers.count;
    for (uint32_t i = 0; i < shape->timer_count; i++)
        nv_push(&worker->timers, (struct nv_timer){pe, i, 1000ULL * shape->timer_periods[i], 0});
    if (!pe->node->queue_capacity)
        return !worker->timers.failed;
    pe->queue.slots = calloc(pe->node->queue_capacity, sizeof(struct rte_mbuf *));
    return pe->queue.slots && nv_push(&worker->queues, pe);
}

static bool choose_engine(struct nv_pe *pe, struct nv_pe *first, struct nv_error *error) {
    const struct nv_node *node = pe->node;
    pe->burst = node->queue_capacity  ? nv_run_queue
                : node->native.handle ? nv_run_native
                                      : nv_machine_push;
    if (pe->burst != nv_machine_push || pe->worker->pipeline->options.engine != NV_ENGINE_JIT)
        return true;
    if (pe == first && !nv_load_code(pe, error))
        return false;
    memcpy(pe->machine.compiled, first->code.routines, sizeof pe->machine.compiled);
    if (first->code.mapping && !node->program.shape.stage_count)
        pe->burst = pe->machine.compiled[IR_ON_PUSH];
    return true;
}

static bool create_replica(struct nv_pipeline *pipeline, const struct nv_node *node,
                           uint32_t replica, struct nv_error *error) {
    struct nv_pe *pe = pipeline->pes[node->index][replica] = nv_alloc_lines(1, sizeof *pe);
    if (!pe)
        return nv_fail_memory(error);
    pe->node = node;
    pe->replica = replica;
    pe->worker = pipeline->workers[node->lcores[replica]];
    /* Through a pull, packets can come to a NetPE from one that its links do not lead to. */
    pe->reentrant = nv_node_reaches(node, node) || pipeline->graph->pulls;
    pe->edges = calloc(node->program.shape.lane_count, sizeof(struct nv_edge *));
    pe->upstream = calloc(node->terminals.count + 1, sizeof *pe->upstream);
    pe->carried =
        nv_alloc_lines(node->program.shape.lane_count + node->terminals.count, sizeof *pe->carried);
    if (!pe->edges || !pe->carried || !pe->upstream || !join_worker(pe))
        return nv_fail_memory(error);
    if (!nv_machine_create(&pe->machine, &node->program, &host, error))
        return false;
    pe->machine.memories[IR_SHARED] = pipeline->shared;
    pe->machine.info_size = pipeline->graph->info_size;
    pe->machine.replica = replica;
    nv_reset_origin(pe);
    describe_connections(pe);
    seed(pe, pipeline->graph->replays);
    return choose_engine(pe, pipeline->pes[node->index][0], error);
}

bool nv_pes_create(struct nv_pipeline *pipeline, const struct nv_node *node,
                   struct nv_error *error) {
    pipeline->pes[node->index] = calloc(node->replicas + 1, sizeof(struct nv_pe *));
    if (!pipeline->pes[node->index])
        return nv_fail_memory(error);
    for (uint32_t replica = 0; replica < node->replicas; replica++)
        if (!create_replica(pipeline, node, replica, error))
            return nv_node_fail(pipeline->graph, node, NULL, error);
    return true;
}

void nv_pes_destroy(struct nv_pipeline *pipeline, const struct nv_node *node) {
    nv_each_replica (pe, pipeline, node) {
        nv_native_code_free(&pe->code);
        nv_machine_destroy(&pe->machine);
        free(pe->edges);
        free(pe->carried);
        free(pe->upstream);
        free(pe->queue.slots);
        free(pe);
    }
    free(pipeline->pes[node->index]);
}
