#include "ports/socket.h"

#include "base/clock.h"

#include <pthread.h>
#include <rte_ring.h>
#include <stdlib.h>

enum {
    INJECTED_PACKETS = 1024,
    YIELDS_BEFORE_SLEEP = 200,
    SLEEP_MICROSECONDS = 50,
};

struct socket {
    struct nv_socket common;
    struct rte_mempool *pool;
    struct rte_ring *injected;
    /* Users of a ring or pool spin for each other, which stalls them all if one is preempted. */
    pthread_mutex_t injecting;
    uint64_t rx_bytes;

    netvm_callback *callback;
    void *user;
    uint64_t pushed_bytes, unclaimed;

    pthread_mutex_t reading; /* among the application's threads only */
    uint64_t read_bytes;

    uint8_t flat[NV_MAX_PACKET];
};

void nv_socket_set_callback(struct nv_port *port, netvm_callback *callback, void *user) {
    ((struct socket *)port)->callback = callback;
    ((struct socket *)port)->user = user;
}

void nv_socket_set_links(struct nv_port *port, bool is_received, uint32_t servers) {
    struct nv_socket *socket = (struct nv_socket *)port;
    socket->is_received = is_received;
    if (socket->servers == servers)
        return;
    socket->servers = servers;
    socket->turn = 0;
    if (socket->asked) {
        socket->answer = NULL;
        socket->asked = servers > 0;
    }
}

bool nv_socket_has_server(const struct nv_port *port) {
    return ((const struct nv_socket *)port)->servers > 0;
}

bool nv_socket_inject(struct nv_port *port, const void *bytes, uint32_t size) {
    struct socket *socket = (struct socket *)port;
    pthread_mutex_lock(&socket->injecting);
    struct rte_mbuf *mbuf =
        rte_ring_full(socket->injected) ? NULL : nv_mbuf_from_bytes(socket->pool, bytes, size);
    if (mbuf)
        rte_ring_sp_enqueue(socket->injected, mbuf);
    pthread_mutex_unlock(&socket->injecting);
    return mbuf != NULL;
}

static struct rte_mbuf *ask(struct socket *socket) {
    socket->common.asked = socket->common.turn + 1;
    for (unsigned round = 0; socket->common.asked; round++) {
        if (round < YIELDS_BEFORE_SLEEP)
            sched_yield();
        else
            nv_sleep_microseconds(SLEEP_MICROSECONDS);
    }
    return socket->common.answer;
}

struct rte_mbuf *nv_socket_read(struct nv_port *port) {
    struct socket *socket = (struct socket *)port;
    pthread_mutex_lock(&socket->reading);
    struct rte_mbuf *answer;
    while (!(answer = ask(socket)) && ++socket->common.turn < socket->common.servers)
        continue;
    if (answer)
        socket->read_bytes += answer->pkt_len;
    else
        socket->common.turn = 0;
    pthread_mutex_unlock(&socket->reading);
    return answer;
}

bool nv_socket_is_asking(const struct nv_port *port, uint32_t turn) {
    return ((const struct nv_socket *)port)->asked == turn + 1;
}

void nv_socket_answer(struct nv_port *port, struct rte_mbuf *answer) {
    ((struct nv_socket *)port)->answer = answer;
    ((struct nv_socket *)port)->asked = 0;
}

static uint16_t receive(struct nv_port *port, uint16_t queue __rte_unused,
                        struct rte_mbuf **packets, uint16_t count) {
    struct socket *socket = (struct socket *)port;
    count = (uint16_t)rte_ring_sc_dequeue_burst(socket->injected, (void **)packets, count, NULL);
    for (uint16_t i = 0; i < count; i++)
        socket->rx_bytes += packets[i]->pkt_len;
    return count;
}

static uint16_t transmit(struct nv_port *port, uint16_t queue __rte_unused,
                         struct rte_mbuf **packets, uint16_t count) {
    struct socket *socket = (struct socket *)port;
    uint64_t now = 0;
    for (uint16_t i = 0; socket->callback && i < count; i++) {
        struct nv_record record = nv_record_of(packets[i], socket->flat, &now);
        struct netvm_header header = {{(time_t)(record.timestamp / NV_NANOSECONDS),
                                       (suseconds_t)(record.timestamp % NV_NANOSECONDS / 1000)},
                                      record.length,
                                      record.wire_length};
        socket->pushed_bytes += record.length;
        socket->callback(socket->user, &header, record.bytes);
    }
    socket->unclaimed += socket->callback ? 0 : count;
    rte_pktmbuf_free_bulk(packets, count);
    return count;
}

static void report_totals(struct nv_port *port, struct nv_port_totals *totals) {
    const struct socket *socket = (struct socket *)port;
    totals->rx_bytes = socket->rx_bytes;
    totals->tx_bytes = socket->pushed_bytes + socket->read_bytes;
    totals->rx_missed = rte_ring_count(socket->injected);
    totals->tx_dropped[NV_TX_NO_APPLICATION] = socket->unclaimed;
}

static void close_port(struct nv_port *port) {
    struct socket *socket = (struct socket *)port;
    nv_ring_destroy(socket->injected);
    pthread_mutex_destroy(&socket->injecting);
    pthread_mutex_destroy(&socket->reading);
    free(socket);
}

struct nv_port *nv_socket_open(const struct nv_port_request *request, struct nv_error *error) {
    static const struct nv_port_ops ops = {
        .receive = receive, .transmit = transmit, .totals = report_totals, .close = close_port};
    struct socket *socket = nv_port_allocate(sizeof *socket, &ops, "socket", error);
    if (!socket)
        return NULL;
    socket->pool = nv_pools_get(request->pools, request->socket, NV_SEGMENT_SIZE, error);
    if (socket->pool)
        socket->injected = nv_ring_create(INJECTED_PACKETS, socket->pool, RING_F_SC_DEQ, error);
    if (!socket->injected) {
        free(socket);
        return NULL;
    }
    pthread_mutex_init(&socket->injecting, NULL);
    pthread_mutex_init(&socket->reading, NULL);
    return &socket->common.port;
}
