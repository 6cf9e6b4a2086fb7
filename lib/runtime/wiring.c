/* Turns a graph's links into edges and rings. */
#include "base/memory.h"
#include "graph/shards.h"
#include "runtime/steering.h"

#include <rte_ring.h>

#define UNSTEERED UINT32_MAX

static struct nv_edge *new_edge(struct nv_worker *worker, nv_delivery *deliver,
                                struct nv_error *error) {
    struct nv_edge *edge = nv_alloc_lines(1, sizeof *edge);
    if (!edge || !nv_push(&worker->pipeline->edges, edge)) {
        free(edge);
        nv_error_set(error, "out of memory");
        return NULL;
    }
    edge->worker = worker;
    edge->deliver = deliver;
    return edge;
}

/* A capture has no pace of its own, so what comes from captures alone can wait for room. */
static bool can_wait(const struct nv_graph *graph, const struct nv_node *to) {
    nv_each (source, &graph->nodes)
        if ((*source)->receives && nv_node_reaches(*source, to) &&
            !nv_node_is(*source, NV_PORT_CAPTURE))
            return false;
    return true;
}

static nv_delivery *ring_policy(const struct nv_graph *graph, const struct nv_node *to) {
    if (graph->lock_step)
        return nv_deliver_in_lock_step;
    /* Waiting around a cycle could deadlock. In a replay, a cycle that packets reach is a join. */
    nv_each (node, &graph->nodes)
        if (!graph->replays &&
            (graph->pulls || (!(*node)->is_port && nv_node_reaches(*node, *node))))
            return nv_deliver_to_ring;
    return can_wait(graph, to) ? nv_deliver_to_ring_patiently : nv_deliver_to_ring;
}

static struct nv_edge *edge_to_port(struct nv_worker *worker, const struct nv_node *node,
                                    struct nv_error *error) {
    struct nv_pipeline *pipeline = worker->pipeline;
    struct nv_port_slot *slot = &pipeline->ports[node->index];
    nv_each (output, &worker->outputs)
        if ((*output)->port == slot->port)
            return *output;
    struct nv_edge *edge = new_edge(
        worker, can_wait(pipeline->graph, node) ? nv_deliver_to_port_patiently : nv_deliver_to_port,
        error);
    if (!edge || !(nv_push(&worker->outputs, edge) || nv_fail_memory(error)))
        return NULL;
    edge->port = slot->port;
    edge->to = node;
    edge->number = slot->queues_taken++;
    snprintf(edge->drop_name, sizeof edge->drop_name, "%s/tx_full", node->name);
    return edge;
}

static struct nv_edge *local_edge(struct nv_worker *worker, const struct nv_terminal *link,
                                  uint32_t replica, struct nv_error *error) {
    if (link->target->is_port)
        return edge_to_port(worker, link->target, error);
    struct nv_edge *edge = new_edge(worker, nv_deliver_to_pe, error);
    if (edge) {
        edge->pe = worker->pipeline->pes[link->target->index][replica];
        edge->number = link->target_terminal;
    }
    return edge;
}

/* More nodes lie upstream of a link's end than of its start. The index breaks ties. */
static uint32_t rank_of(const struct nv_graph *graph, const struct nv_node *to) {
    uint32_t upstream = 0;
    nv_each (node, &graph->nodes)
        upstream += nv_node_reaches(*node, to);
    return upstream * NV_MAX_NODES + to->index;
}

static struct nv_ring *new_ring(struct nv_pipeline *pipeline, struct nv_worker *consumer,
                                struct nv_error *error) {
    struct nv_ring *ring = nv_alloc_lines(1, sizeof *ring);
    if (!ring || !nv_push(&pipeline->rings, ring)) {
        free(ring);
        nv_error_set(error, "out of memory");
        return NULL;
    }
    ring->ring = nv_ring_create(nv_ring_size(pipeline->graph), consumer->pool,
                                RING_F_SP_ENQ | RING_F_SC_DEQ, error);
    if (!ring->ring)
        return NULL;
    return nv_push(&consumer->rings, ring) || nv_fail_memory(error) ? ring : NULL;
}

static struct nv_edge *ring_edge(struct nv_worker *worker, const struct nv_node *from,
                                 const struct nv_terminal *link, uint32_t replica,
                                 struct nv_error *error) {
    const struct nv_graph *graph = worker->pipeline->graph;
    struct nv_worker *consumer = worker->pipeline->workers[link->target->lcores[replica]];
    struct nv_ring *ring = new_ring(worker->pipeline, consumer, error);
    if (!ring || !(ring->onward = local_edge(consumer, link, replica, error)))
        return NULL;
    ring->from = from;
    ring->to = link->target;
    ring->rank = rank_of(graph, link->target) * NV_MAX_LCORES + replica;
    ring->on_cycle = nv_link_is_on_cycle(from, link->target);
    struct nv_edge *edge = new_edge(worker, ring_policy(graph, link->target), error);
    if (edge) {
        edge->ring = ring;
        snprintf(edge->drop_name, sizeof edge->drop_name, "%s/ring_full", link->target->name);
    }
    return edge;
}

static struct nv_edge *edge_to_replica(struct nv_worker *worker, const struct nv_node *from,
                                       const struct nv_terminal *link, uint32_t replica,
                                       struct nv_error *error) {
    const struct nv_node *to = link->target;
    bool has_own_queue = to->is_port && !worker->pipeline->ports[to->index].has_one_sender;
    return to->lcores[replica] == worker->number || has_own_queue
               ? local_edge(worker, link, replica, error)
               : ring_edge(worker, from, link, replica, error);
}

static struct nv_edge *steering_edge(struct nv_worker *worker, const struct nv_node *from,
                                     const struct nv_terminal *link, struct nv_error *error) {
    struct nv_edge *edge = new_edge(worker, nv_deliver_by_flow, error);
    if (!edge)
        return NULL;
    edge->to = link->target;
    edge->number = nv_steering_key_of(link->target, link->target_terminal);
    edge->replicas = calloc(edge->to->replicas, sizeof(struct nv_edge *));
    if (!edge->replicas && !nv_fail_memory(error))
        return NULL;
    for (uint32_t replica = 0; replica < edge->to->replicas; replica++)
        if (!(edge->replicas[replica] = edge_to_replica(worker, from, link, replica, error)))
            return NULL;
    return edge;
}

/* `shard` is the target's replica that all of these packets belong to, or UNSTEERED. */
static struct nv_edge *edge_for(struct nv_worker *worker, const struct nv_node *from,
                                const struct nv_terminal *link, uint32_t shard,
                                struct nv_error *error) {
    if (!link->target) {
        struct nv_edge *edge = new_edge(worker, nv_deliver_nowhere, error);
        if (edge)
            snprintf(edge->drop_name, sizeof edge->drop_name, "%s/unlinked:%s", from->name,
                     link->name);
        return edge;
    }
    if (link->target->replicas == 1)
        shard = 0;
    return shard == UNSTEERED ? steering_edge(worker, from, link, error)
                              : edge_to_replica(worker, from, link, shard, error);
}

static bool wire_pull(struct nv_pe *pe, const struct nv_terminal *link, struct nv_error *error) {
    const struct nv_node *to = link->target;
    struct nv_tap tap = {pe, (uint32_t)(link - pe->node->terminals.items)};
    if (!to->is_port) {
        pe->worker->pipeline->pes[to->index][pe->replica]->upstream[link->target_terminal] = tap;
        return true;
    }
    /* A socket's reader takes its answer from whichever lcore has it. */
    struct nv_puller puller = {.tap = tap, .on_request = to->port.kind == NV_PORT_SOCKET};
    puller.edge = puller.on_request ? edge_to_port(pe->worker, to, error)
                                    : edge_to_replica(pe->worker, pe->node, link, 0, error);
    if (puller.edge && puller.on_request)
        puller.turn = pe->worker->pipeline->ports[to->index].servers++;
    return puller.edge && (nv_push(&pe->worker->pullers, puller) || nv_fail_memory(error));
}

static uint32_t shard_after(const struct nv_pe *pe, const struct nv_terminal *link) {
    const struct netil_handover *handover = nv_handover_of(pe->node, link);
    if (handover)
        return handover->replica % pe->node->replicas;
    return link->keeps_shard ? pe->replica : UNSTEERED;
}

static bool wire_pe(struct nv_pe *pe, struct nv_error *error) {
    const struct nv_node *node = pe->node;
    for (uint32_t i = 0; i < node->terminals.count; i++) {
        const struct nv_terminal *link = &node->terminals.items[i];
        uint32_t lane = node->program.ports.items[i].lane;
        uint32_t shard = shard_after(pe, link);
        if (link->kind == IR_PULL_OUTPUT && link->target && !wire_pull(pe, link, error))
            return false;
        if (lane != IR_DROP_LANE && !pe->edges[lane] &&
            !(pe->edges[lane] = edge_for(pe->worker, node, link, shard, error)))
            return false;
    }
    return true;
}

/* Half a burst stays in the first-level cache. Rings and bulk lookups gain more from a whole. */
static uint16_t burst_for(const struct nv_graph *graph, const struct nv_node *port) {
    nv_each (node, &graph->nodes)
        if (nv_node_reaches(port, *node) &&
            ((*node)->program.shape.stage_count || !nv_same_lcores(port, *node)))
            return NV_BURST;
    return NV_BURST / 2;
}

static bool wire_port(struct nv_pipeline *pipeline, const struct nv_node *node,
                      struct nv_error *error) {
    const struct nv_terminal *link = nv_port_output(node);
    bool is_capture = node->port.kind == NV_PORT_CAPTURE;
    struct nv_source source = {
        .port = pipeline->ports[node->index].port,
        .node = node,
        .burst = burst_for(pipeline->graph, node),
        /* A capture fills in the part before info memory itself. */
        .meta_start = is_capture ? sizeof(struct nv_packet_meta) : 0,
        .ends = is_capture || node->port.generator.count,
    };
    if (pipeline->pools->meta_size > source.meta_start)
        source.meta_end = pipeline->pools->meta_size;
    pipeline->ending_sources += source.ends;
    pipeline->has_ending_source |= source.ends;
    pipeline->has_endless_source |= !source.ends;
    bool spreads = pipeline->ports[node->index].spreads;
    bool steers = spreads && nv_devices_can_steer(pipeline);
    for (source.queue = 0; source.queue < source.port->rx_queues; source.queue++) {
        struct nv_worker *worker =
            pipeline->workers[spreads ? link->target->lcores[source.queue] : node->lcores[0]];
        if (spreads || !source.edge)
            source.edge = edge_for(worker, node, link, steers ? source.queue : UNSTEERED, error);
        if (!source.edge || !(nv_push(&worker->sources, source) || nv_fail_memory(error)))
            return false;
    }
    return true;
}

bool nv_wire(struct nv_pipeline *pipeline, struct nv_error *error) {
    nv_each (node, &pipeline->graph->nodes) {
        nv_each_replica (pe, pipeline, *node)
            if (!wire_pe(pe, error))
                return false;
        if ((*node)->receives && !wire_port(pipeline, *node, error))
            return false;
    }
    return true;
}
