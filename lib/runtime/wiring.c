/* Opens a graph's ports and turns its links into edges and rings. */
#include "base/memory.h"
#include "runtime/runtime.h"

#include <rte_errno.h>
#include <rte_ether.h>
#include <rte_ring.h>

static bool may_make_chains(const struct nv_node *node) {
    if (!node->is_port)
        return node->needs.replaces_packet;
    if (node->port.kind == NV_PORT_GENERATOR)
        return node->port.generator.size > NV_SEGMENT_SIZE;
    /* A virtual device passes on whatever its peer sends. */
    return node->port.kind != NV_PORT_DEVICE || node->port.device.mtu > RTE_ETHER_MTU ||
           strncmp(node->port.device.devargs, "net_", strlen("net_")) == 0;
}

static bool open_port(struct nv_pipeline *pipeline, const struct nv_node *node,
                      struct nv_error *error) {
    const struct nv_worker *worker = pipeline->workers[node->lcore];
    struct nv_port_request request = {.spec = &node->port,
                                      .receives = node->receives,
                                      .socket = worker ? worker->socket : 0,
                                      .pools = &pipeline->pools};
    uint64_t senders = 0;
    nv_each (other, &pipeline->graph->nodes) {
        request.may_get_chains |= nv_node_reaches(*other, node) && may_make_chains(*other);
        nv_each (terminal, &(*other)->terminals)
            senders |= (uint64_t)(terminal->target == node) << (*other)->lcore;
    }
    request.tx_queues = (uint16_t)NV_MAX(__builtin_popcountll(senders), 1);
    struct nv_port_slot *slot = &pipeline->ports[node->index];
    slot->port = nv_port_open(&request, error);
    if (!slot->port)
        return false;
    snprintf(slot->driver, sizeof slot->driver, "%s", slot->port->driver);
    slot->has_one_sender = slot->port->tx_queues < request.tx_queues ||
                           (node->port.kind == NV_PORT_CAPTURE && node->lcore_given);
    return true;
}

bool nv_open_ports(struct nv_pipeline *pipeline, struct nv_error *error) {
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++) {
        struct nv_worker *worker = pipeline->workers[number];
        if (worker && !(worker->pool =
                            nv_pools_get(&pipeline->pools, worker->socket, NV_SEGMENT_SIZE, error)))
            return false;
    }
    nv_each (node, &pipeline->graph->nodes)
        if ((*node)->is_port && !open_port(pipeline, *node, error))
            return nv_node_fail(pipeline->graph, *node, NULL, error);
    return true;
}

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
        if (!graph->replays && !(*node)->is_port && nv_node_reaches(*node, *node))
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
    edge->port_node = node;
    edge->number = slot->queues_taken++;
    snprintf(edge->drop_name, sizeof edge->drop_name, "%s/tx_full", node->name);
    return edge;
}

static struct nv_edge *local_edge(struct nv_worker *worker, const struct nv_terminal *link,
                                  struct nv_error *error) {
    if (link->target->is_port)
        return edge_to_port(worker, link->target, error);
    struct nv_edge *edge = new_edge(worker, nv_deliver_to_pe, error);
    if (edge) {
        edge->pe = worker->pipeline->pes[link->target->index];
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
    static unsigned serial;
    struct nv_ring *ring = nv_alloc_lines(1, sizeof *ring);
    if (!ring || !nv_push(&pipeline->rings, ring)) {
        free(ring);
        nv_error_set(error, "out of memory");
        return NULL;
    }
    char name[RTE_RING_NAMESIZE];
    snprintf(name, sizeof name, "netvm_%u", serial++);
    ring->ring =
        rte_ring_create(name, nv_ring_size(pipeline->graph),
                        rte_eal_has_hugepages() ? consumer->pool->socket_id : SOCKET_ID_ANY,
                        RING_F_SP_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ);
    if (!ring->ring) {
        nv_error_set(error, "cannot create a ring: %s", rte_strerror(rte_errno));
        return NULL;
    }
    return nv_push(&consumer->rings, ring) || nv_fail_memory(error) ? ring : NULL;
}

static struct nv_edge *ring_edge(struct nv_worker *worker, const struct nv_node *from,
                                 const struct nv_terminal *link, struct nv_error *error) {
    const struct nv_graph *graph = worker->pipeline->graph;
    struct nv_worker *consumer = worker->pipeline->workers[link->target->lcore];
    struct nv_ring *ring = new_ring(worker->pipeline, consumer, error);
    if (!ring || !(ring->onward = local_edge(consumer, link, error)))
        return NULL;
    ring->to = link->target;
    ring->rank = rank_of(graph, link->target);
    ring->on_cycle = nv_link_is_on_cycle(from, link->target);
    struct nv_edge *edge = new_edge(worker, ring_policy(graph, link->target), error);
    if (edge) {
        edge->ring = ring;
        snprintf(edge->drop_name, sizeof edge->drop_name, "%s/ring_full", link->target->name);
    }
    return edge;
}

static struct nv_edge *edge_for(struct nv_pipeline *pipeline, const struct nv_node *from,
                                const struct nv_terminal *link, struct nv_error *error) {
    struct nv_worker *worker = pipeline->workers[from->lcore];
    const struct nv_node *to = link->target;
    if (!to) {
        struct nv_edge *edge = new_edge(worker, nv_deliver_nowhere, error);
        if (edge)
            snprintf(edge->drop_name, sizeof edge->drop_name, "%s/unlinked:%s", from->name,
                     link->name);
        return edge;
    }
    bool has_own_queue = to->is_port && !pipeline->ports[to->index].has_one_sender;
    return to->lcore == from->lcore || has_own_queue ? local_edge(worker, link, error)
                                                     : ring_edge(worker, from, link, error);
}

static bool wire_pe(struct nv_pipeline *pipeline, const struct nv_node *node,
                    struct nv_error *error) {
    struct nv_pe *pe = pipeline->pes[node->index];
    for (uint32_t i = 0; i < node->terminals.count; i++) {
        uint32_t lane = node->program.ports.items[i].lane;
        if (lane != IR_DROP_LANE && !pe->edges[lane] &&
            !(pe->edges[lane] = edge_for(pipeline, node, &node->terminals.items[i], error)))
            return false;
    }
    return true;
}

static bool wire_port(struct nv_pipeline *pipeline, const struct nv_node *node,
                      struct nv_error *error) {
    bool is_capture = node->port.kind == NV_PORT_CAPTURE;
    struct nv_source source = {
        .port = pipeline->ports[node->index].port,
        .node = node,
        .edge = edge_for(pipeline, node, nv_port_output(node), error),
        /* A capture fills in the part before info memory itself. */
        .meta_start = is_capture ? sizeof(struct nv_packet_meta) : 0,
        .ends = is_capture || node->port.generator.count,
    };
    if (!source.edge)
        return false;
    if (pipeline->pools.meta_size > source.meta_start)
        source.meta_end = pipeline->pools.meta_size;
    pipeline->ending_sources += source.ends;
    pipeline->has_ending_source |= source.ends;
    pipeline->has_endless_source |= !source.ends;
    for (source.queue = 0; source.queue < source.port->rx_queues; source.queue++)
        if (!nv_push(&pipeline->workers[node->lcore]->sources, source))
            return nv_fail_memory(error);
    return true;
}

bool nv_wire(struct nv_pipeline *pipeline, struct nv_error *error) {
    nv_each (entry, &pipeline->graph->nodes) {
        const struct nv_node *node = *entry;
        if ((!node->is_port && !wire_pe(pipeline, node, error)) ||
            (node->receives && !wire_port(pipeline, node, error)))
            return false;
    }
    return true;
}
