/*
 * A `socket` port whose application is another process, at the end of a VI. The port's lcore and
 * the NIC's may differ, so a ring leads each way, and all else belongs to whoever is in the NIC.
 */
#include "ports/socket.h"
#include "vi/link.h"

#include <rte_ring.h>
#include <stdlib.h>

enum {
    INBOUND_PACKETS = 256,
    /* A long message enters behind fewer packets than this, or a client could empty the pool. */
    INBOUND_CHAINS = 8,
    OUTBOUND_PACKETS = 1024,
};

struct vi_socket {
    struct nv_socket common;
    struct rte_ring *inbound, *outbound;
    uint64_t rx_bytes, overflow;

    _Alignas(128) struct nv_vi_provider provider;
    struct nv_vi_link link;
    struct nv_vi *vi;
    struct rte_mempool *pool;
    char name[NV_NAME_SIZE];
    uint64_t tx_bytes, dropped[NV_TX_DROP_COUNT];
    bool is_pulling; /* for works[first], or for a VI that has gone */
    bool is_orphaned;
    uint32_t first, count; /* the works that are taken and not complete */
    struct nv_vi_work works[NV_BURST];
};

#define SOCKET_OF(member)                                                                          \
    ((struct vi_socket *)((char *)(member)-offsetof(struct vi_socket, member)))

/* Returns the status for the descriptor, and counts the packet as sent or dropped. */
static enum netvm_vi_status store(struct vi_socket *socket, const struct nv_vi_work *work,
                                  const struct rte_mbuf *packet) {
    enum netvm_vi_status status = work->status;
    if (!status && packet->pkt_len > work->length)
        status = NETVM_VI_TOO_LONG;
    uint32_t offset = 0;
    for (const struct rte_mbuf *part = packet; part && !status; part = part->next) {
        status =
            nv_vi_scatter(socket->vi, work, offset, rte_pktmbuf_mtod(part, void *), part->data_len);
        offset += part->data_len;
    }
    if (status)
        socket->dropped[status == NETVM_VI_TOO_LONG ? NV_TX_TOO_LONG : NV_TX_FAILED]++;
    else
        socket->tx_bytes += packet->pkt_len;
    return status;
}

static uint32_t reported_length(enum netvm_vi_status status, const struct rte_mbuf *packet) {
    return !status || status == NETVM_VI_TOO_LONG ? packet->pkt_len : 0;
}

static uint32_t deliver_burst(struct vi_socket *socket) {
    struct rte_mbuf *packets[NV_BURST];
    struct nv_vi_work receives[NV_BURST];
    uint32_t count = rte_ring_sc_dequeue_burst(socket->outbound, (void **)packets, NV_BURST, NULL);
    if (!count)
        return 0;
    uint32_t taken = 0;
    while (socket->vi && taken < count && nv_vi_take_receive(socket->vi, &receives[taken]))
        taken++;
    for (uint32_t i = 0; i < taken; i++)
        receives[i].status = store(socket, &receives[i], packets[i]);
    for (uint32_t i = 0; i < taken; i++)
        nv_vi_complete_receive(socket->vi, receives[i].status,
                               reported_length(receives[i].status, packets[i]));
    socket->dropped[socket->vi ? NV_TX_NO_RECEIVE : NV_TX_NO_APPLICATION] += count - taken;
    rte_pktmbuf_free_bulk(packets, count);
    return count;
}

/* The pull outputs are asked in turn, as nv_socket_read() does. */
static void finish_pull(struct vi_socket *socket) {
    struct nv_socket *common = &socket->common;
    struct rte_mbuf *answer = common->answer;
    if (!answer && !socket->is_orphaned && ++common->turn < common->servers) {
        common->asked = common->turn + 1;
        return;
    }
    if (!answer || socket->is_orphaned)
        common->turn = 0;
    if (socket->is_orphaned) {
        socket->dropped[NV_TX_NO_APPLICATION] += answer != NULL;
    } else {
        struct nv_vi_work *work = &socket->works[socket->first++];
        work->status = nv_vi_check(socket->vi, work);
        enum netvm_vi_status status = answer ? store(socket, work, answer) : NETVM_VI_EMPTY;
        nv_vi_complete_send(socket->vi, status, answer ? reported_length(status, answer) : 0);
    }
    rte_pktmbuf_free(answer);
    socket->is_pulling = socket->is_orphaned = false;
    if (socket->vi)
        nv_vi_wake(socket->vi);
}

static uint32_t poll_socket(struct nv_vi_provider *provider) {
    struct vi_socket *socket = SOCKET_OF(provider);
    uint32_t done = 0;
    for (uint32_t count = NV_BURST; count == NV_BURST && done < OUTBOUND_PACKETS; done += count)
        count = deliver_burst(socket);
    if (socket->is_pulling && !socket->common.asked) {
        finish_pull(socket);
        done++;
    }
    if (socket->first < socket->count && !socket->is_pulling)
        nv_vi_wake(socket->vi);
    return done;
}

/* NULL if the work has failed, or if the pool is empty for now. */
static struct rte_mbuf *fetch(const struct vi_socket *socket, struct nv_vi_work *work) {
    struct rte_mbuf *packet = nv_mbuf_alloc(socket->pool, work->length);
    uint32_t offset = 0;
    for (struct rte_mbuf *part = packet; part && !work->status; part = part->next) {
        work->status =
            nv_vi_gather(socket->vi, work, offset, rte_pktmbuf_mtod(part, void *), part->data_len);
        offset += part->data_len;
    }
    if (!work->status)
        return packet;
    rte_pktmbuf_free(packet);
    return NULL;
}

static bool is_supported(const struct vi_socket *socket, enum netvm_vi_op op) {
    return op == NETVM_VI_SEND ? socket->common.is_received
                               : op == NETVM_VI_PULL && socket->common.servers;
}

/* A whole burst is taken first, so that its bytes are on their way when they are needed. */
static uint32_t progress(struct nv_vi_link *link) {
    struct vi_socket *socket = SOCKET_OF(link);
    if (socket->is_pulling)
        return 0;
    if (socket->first == socket->count) {
        socket->first = socket->count = 0;
        while (socket->count < NV_BURST &&
               nv_vi_take_send(socket->vi, &socket->works[socket->count]))
            socket->count++;
        if (!socket->count)
            return 0;
    }
    struct rte_mbuf *packets[NV_BURST];
    uint32_t made = 0;
    uint32_t end = socket->first;
    for (uint32_t waiting = rte_ring_count(socket->inbound); end < socket->count; end++) {
        struct nv_vi_work *work = &socket->works[end];
        if (!work->status && !is_supported(socket, work->op))
            work->status = NETVM_VI_UNSUPPORTED;
        if (!work->status && work->op == NETVM_VI_PULL) {
            socket->is_pulling = true;
            socket->common.asked = socket->common.turn + 1;
            break;
        }
        uint32_t most = work->length > NV_SEGMENT_SIZE ? INBOUND_CHAINS : INBOUND_PACKETS;
        if (!work->status && waiting + made < most && (packets[made] = fetch(socket, work)))
            made++;
        else if (!work->status)
            break;
    }
    nv_ring_put(socket->inbound, packets, made);
    uint32_t done = end - socket->first + socket->is_pulling;
    for (; socket->first < end; socket->first++) {
        const struct nv_vi_work *work = &socket->works[socket->first];
        nv_vi_complete_send(socket->vi, work->status, work->status ? 0 : work->length);
    }
    return done;
}

static void close_link(struct nv_vi_link *link) {
    struct vi_socket *socket = SOCKET_OF(link);
    socket->vi = NULL;
    socket->first = socket->count = 0;
    socket->is_orphaned = socket->is_pulling;
    if (!socket->is_pulling)
        socket->common.turn = 0;
}

static enum nv_vi_answer dial(struct nv_vi_provider *provider, const struct nv_vi_call *call,
                              struct nv_vi_link **link) {
    struct vi_socket *socket = SOCKET_OF(provider);
    if (!call->host && strcmp(call->name, socket->name) != 0)
        return NV_VI_NOT_MINE;
    if (call->host || socket->vi || call->role != NETVM_VI_CLIENT)
        return NV_VI_REFUSE;
    socket->vi = call->vi;
    *link = &socket->link;
    return NV_VI_ACCEPT;
}

static void withdraw(struct nv_vi_provider *provider) {
    struct vi_socket *socket = SOCKET_OF(provider);
    poll_socket(provider);
    if (socket->vi)
        nv_vi_end(socket->vi, NETVM_VI_DISCONNECTED);
    close_link(&socket->link);
}

static uint16_t receive(struct nv_port *port, uint16_t queue __rte_unused,
                        struct rte_mbuf **packets, uint16_t count) {
    struct vi_socket *socket = (struct vi_socket *)port;
    count = (uint16_t)rte_ring_sc_dequeue_burst(socket->inbound, (void **)packets, count, NULL);
    for (uint16_t i = 0; i < count; i++)
        socket->rx_bytes += packets[i]->pkt_len;
    return count;
}

/* It takes all, since a sender that waited for room might be the NIC's own worker. */
static uint16_t transmit(struct nv_port *port, uint16_t queue __rte_unused,
                         struct rte_mbuf **packets, uint16_t count) {
    struct vi_socket *socket = (struct vi_socket *)port;
    uint32_t taken = rte_ring_sp_enqueue_burst(socket->outbound, (void **)packets, count, NULL);
    if (nv_unlikely(taken < count)) {
        socket->overflow += count - taken;
        rte_pktmbuf_free_bulk(packets + taken, count - taken);
    }
    return count;
}

static void report_totals(struct nv_port *port, struct nv_port_totals *totals) {
    const struct vi_socket *socket = (struct vi_socket *)port;
    totals->rx_bytes = socket->rx_bytes;
    totals->tx_bytes = socket->tx_bytes;
    totals->rx_missed = socket->provider.nic ? 0 : rte_ring_count(socket->inbound);
    memcpy(totals->tx_dropped, socket->dropped, sizeof socket->dropped);
    totals->tx_dropped[NV_TX_FULL] = socket->overflow;
}

static void close_port(struct nv_port *port) {
    struct vi_socket *socket = (struct vi_socket *)port;
    nv_ring_destroy(socket->inbound);
    nv_ring_destroy(socket->outbound);
    free(socket);
}

struct nv_port *nv_vi_socket_open(const struct nv_port_request *request, struct nv_error *error) {
    static const struct nv_port_ops ops = {
        .receive = receive, .transmit = transmit, .totals = report_totals, .close = close_port};
    static const struct nv_vi_provider_ops provider_ops = {dial, poll_socket, withdraw};
    static const struct nv_vi_link_ops link_ops = {progress, close_link};
    const unsigned flags = RING_F_SP_ENQ | RING_F_SC_DEQ;
    struct vi_socket *socket = nv_port_allocate(sizeof *socket, &ops, "socket", error);
    if (!socket)
        return NULL;
    socket->common.port.provider = &socket->provider;
    socket->provider.ops = &provider_ops;
    socket->link.ops = &link_ops;
    memcpy(socket->name, request->spec->name, sizeof socket->name);
    if ((socket->pool = nv_pools_get(request->pools, request->socket, NV_SEGMENT_SIZE, error)) &&
        (socket->inbound = nv_ring_create(INBOUND_PACKETS, socket->pool, flags, error)) &&
        (socket->outbound = nv_ring_create(OUTBOUND_PACKETS, socket->pool, flags, error)))
        return &socket->common.port;
    close_port(&socket->common.port);
    return NULL;
}
