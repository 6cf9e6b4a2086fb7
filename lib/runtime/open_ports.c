/* Opens a graph's ports, with what each needs to know of the rest. */
#include "ports/socket.h"
#include "runtime/reload.h"

#include <rte_ether.h>

static bool may_make_chains(const struct nv_node *node) {
    if (!node->is_port)
        return node->needs.creates_packets;
    if (node->port.kind == NV_PORT_GENERATOR)
        return node->port.generator.size > NV_SEGMENT_SIZE;
    if (node->port.kind == NV_PORT_VI)
        return node->port.wire.mtu + RTE_ETHER_HDR_LEN > NV_SEGMENT_SIZE;
    /* A virtual device passes on whatever its peer sends. */
    return node->port.kind != NV_PORT_DEVICE || node->port.device.mtu > RTE_ETHER_MTU ||
           strncmp(node->port.device.devargs, "net_", strlen("net_")) == 0;
}

static bool open_port(struct nv_pipeline *pipeline, const struct nv_node *node,
                      struct nv_error *error) {
    const struct nv_worker *worker = pipeline->workers[node->lcores[0]];
    struct nv_port_request request = {.spec = &node->port,
                                      .receives = node->receives,
                                      .socket = worker ? worker->socket : 0,
                                      .pools = pipeline->pools};
    uint64_t senders = 0;
    nv_each (other, &pipeline->graph->nodes) {
        request.may_get_chains |= nv_node_reaches(*other, node) && may_make_chains(*other);
        nv_each (terminal, &(*other)->terminals)
            for (uint32_t i = 0; terminal->target == node && i < (*other)->replicas; i++)
                senders |= 1ULL << (*other)->lcores[i];
    }
    request.tx_queues = (uint16_t)NV_MAX(__builtin_popcountll(senders), 1);
    struct nv_port_slot *slot = &pipeline->ports[node->index];
    if (nv_node_is(node, NV_PORT_VI) && !pipeline->agent)
        return nv_fail(error, "a vi port serves other processes, so it needs `netvm run`");
    if (pipeline->predecessor && !nv_inherit_port(pipeline, node, error))
        return false;
    if (!slot->is_borrowed) {
        bool is_vi = pipeline->agent && nv_node_is(node, NV_PORT_SOCKET);
        slot->port = is_vi ? nv_vi_socket_open(&request, error) : nv_port_open(&request, error);
        slot->can_receive = request.receives || is_vi;
    }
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
        if (worker &&
            !(worker->pool = nv_pools_get(pipeline->pools, worker->socket, NV_SEGMENT_SIZE, error)))
            return false;
    }
    nv_each (node, &pipeline->graph->nodes)
        if ((*node)->is_port && !open_port(pipeline, *node, error))
            return nv_node_fail(pipeline->graph, *node, NULL, error);
    nv_choose_steering(pipeline);
    return true;
}

void nv_read_port_totals(struct nv_port *port, struct nv_port_totals *totals) {
    /* Some drivers add up what the kernel counts, and clears as it is read. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    *totals = (struct nv_port_totals){0};
    pthread_mutex_lock(&lock);
    NV_PEEKING(port->ops->totals(port, totals));
    pthread_mutex_unlock(&lock);
}

void nv_subtract_totals(struct nv_port_totals *totals, const struct nv_port_totals *earlier) {
    uint64_t counts[2][sizeof *totals / sizeof(uint64_t)];
    memcpy(counts[0], totals, sizeof *totals);
    memcpy(counts[1], earlier, sizeof *earlier);
    /* A device may forget its counts, as memif does when its peer leaves. */
    for (size_t i = 0; i < NV_COUNT(counts[0]); i++)
        counts[0][i] -= NV_MIN(counts[0][i], counts[1][i]);
    memcpy(totals, counts[0], sizeof *totals);
}
