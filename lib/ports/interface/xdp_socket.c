#include "ports/interface/xdp_socket.h"

#include "base/clock.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

/* Multi-buffer sockets came with Linux 6.6, which may be newer than the headers. */
#ifndef XDP_USE_SG
#define XDP_USE_SG (1 << 4)
#define XDP_PKT_CONTD (1 << 0)
#endif

enum {
    SMALL_BUFFER = 2048,
    SMALL_BUFFER_MTU = 1500,
    LARGE_BUFFER = 4096,
    RETRY_MICROSECONDS = 5000,
};

/*
 * The kernel frees an exited process's queue and locked memory a moment later. The wait for memory
 * is the shorter, because every start under too low a limit sits it out.
 */
static const double QUEUE_WAIT_SECONDS = 1.0, MEMORY_WAIT_SECONDS = 0.15;

static bool pause_before(double deadline) {
    nv_sleep_microseconds(RETRY_MICROSECONDS);
    return nv_monotonic_seconds() < deadline;
}

static bool create_umem(struct nv_xdp_socket *socket, const struct nv_netdev *netdev,
                        const struct nv_xdp_socket_plan *plan, struct nv_error *error) {
    /* The fill ring has spare room, because the kernel is late to say what it has taken. */
    struct xsk_umem_config config = {.fill_size = NV_MAX(2 * plan->rx_buffers, 1),
                                     .comp_size = NV_XDP_TX_BUFFERS,
                                     .frame_size = socket->buffer_size};
    double deadline = nv_monotonic_seconds() + MEMORY_WAIT_SECONDS;
    int result;
    do
        result = xsk_umem__create(&socket->umem, socket->area, socket->area_size, &socket->fill,
                                  &socket->completion, &config);
    while (result == -ENOBUFS && pause_before(deadline));
    if (result == -ENOBUFS) {
        nv_error_set(error,
                     "the locked-memory limit leaves no room for %zu KiB of AF_XDP buffers on %s; "
                     "raise `ulimit -l`, or ",
                     socket->area_size >> 10, netdev->name);
        nv_append_privilege_cure(error, NV_AF_XDP_CAPABILITIES);
        return false;
    }
    return result == 0 || nv_interface_fail(error, netdev, "open an AF_XDP socket", -result,
                                            NV_AF_XDP_CAPABILITIES);
}

static bool bind_queue(struct nv_xdp_socket *socket, const struct nv_netdev *netdev,
                       const struct nv_xdp_socket_plan *plan, struct nv_error *error) {
    /* Given neither mode, the kernel tries zero-copy and then copies. */
    struct xsk_socket_config config = {
        .rx_size = plan->rx_buffers,
        .tx_size = NV_XDP_TX_BUFFERS,
        .libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
        .bind_flags = XDP_USE_NEED_WAKEUP | (plan->try_zero_copy ? 0 : XDP_COPY) |
                      (plan->multi_buffer ? XDP_USE_SG : 0),
    };
    double deadline = nv_monotonic_seconds() + QUEUE_WAIT_SECONDS;
    int result;
    do
        result = xsk_socket__create(&socket->xsk, netdev->name, plan->queue, socket->umem,
                                    plan->rx_buffers ? &socket->rx : NULL,
                                    plan->sends ? &socket->tx : NULL, &config);
    while (result == -EBUSY && pause_before(deadline));
    if (result == -EBUSY)
        return nv_fail(error,
                       "another AF_XDP socket holds queue %u of %s; stop its owner, or use one "
                       "port for both directions",
                       plan->queue, netdev->name);
    if (result == -EINVAL && plan->multi_buffer)
        return nv_fail(error,
                       "the MTU of %s, %u, is too large for AF_XDP before Linux 6.6; lower it with "
                       "`sudo ip link set %s mtu %d`",
                       netdev->name, netdev->mtu, netdev->name, NV_XDP_SINGLE_BUFFER_MTU);
    return result == 0 || nv_interface_fail(error, netdev, "bind an AF_XDP socket", -result,
                                            NV_AF_XDP_CAPABILITIES);
}

/* Receive buffers come first in the UMEM, then transmit buffers. */
static void deal_buffers(struct nv_xdp_socket *socket, uint32_t rx_buffers) {
    uint64_t address = 0;
    uint32_t index = 0;
    xsk_ring_prod__reserve(&socket->fill, rx_buffers, &index);
    for (uint32_t i = 0; i < rx_buffers; i++, address += socket->buffer_size)
        *xsk_ring_prod__fill_addr(&socket->fill, index + i) = address;
    xsk_ring_prod__submit(&socket->fill, rx_buffers);
    for (; address < socket->area_size; address += socket->buffer_size)
        socket->free_buffers[socket->free_count++] = address;
}

bool nv_xdp_socket_open(struct nv_xdp_socket *socket, const struct nv_netdev *netdev,
                        const struct nv_xdp_socket_plan *plan, struct nv_error *error) {
    socket->buffer_size = netdev->mtu <= SMALL_BUFFER_MTU ? SMALL_BUFFER : LARGE_BUFFER;
    socket->area_size =
        (size_t)socket->buffer_size * (plan->rx_buffers + (plan->sends ? NV_XDP_TX_BUFFERS : 0));
    socket->area = nv_alloc_pages(socket->area_size);
    if (!socket->area)
        return nv_fail_memory(error);
    if (!create_umem(socket, netdev, plan, error) || !bind_queue(socket, netdev, plan, error))
        return false;
    socket->fd = xsk_socket__fd(socket->xsk);
    fcntl(socket->fd, F_SETFD, FD_CLOEXEC);
    deal_buffers(socket, plan->rx_buffers);
    return true;
}

void nv_xdp_socket_close(struct nv_xdp_socket *socket) {
    xsk_socket__delete(socket->xsk);
    xsk_umem__delete(socket->umem);
    nv_free_pages(socket->area, socket->area_size);
}

uint32_t nv_xdp_socket_take(struct nv_xdp_socket *socket, uint8_t *scratch, uint8_t **frame) {
    uint32_t length = 0, pieces = 0, index;
    while (xsk_ring_cons__peek(&socket->rx, 1, &index)) {
        const struct xdp_desc *piece = xsk_ring_cons__rx_desc(&socket->rx, index);
        bool last = !(piece->options & XDP_PKT_CONTD);
        pieces++;
        *frame = last && pieces == 1 ? socket->area + piece->addr : scratch;
        if (*frame == scratch && length + piece->len <= NV_XDP_MAX_FRAME)
            memcpy(scratch + length, socket->area + piece->addr, piece->len);
        length += piece->len;
        if (last) {
            socket->taken += pieces;
            return length;
        }
    }
    xsk_ring_cons__cancel(&socket->rx, pieces);
    return 0;
}

void nv_xdp_socket_release(struct nv_xdp_socket *socket) {
    uint32_t count = socket->taken, index;
    if (count && xsk_ring_prod__reserve(&socket->fill, count, &index)) {
        uint32_t first = socket->rx.cached_cons - count;
        for (uint32_t i = 0; i < count; i++)
            *xsk_ring_prod__fill_addr(&socket->fill, index + i) =
                RTE_ALIGN_FLOOR(xsk_ring_cons__rx_desc(&socket->rx, first + i)->addr,
                                (uint64_t)socket->buffer_size);
        xsk_ring_cons__release(&socket->rx, count);
        xsk_ring_prod__submit(&socket->fill, count);
        socket->taken = 0;
    }
    if (xsk_ring_prod__needs_wakeup(&socket->fill))
        recv(socket->fd, NULL, 0, MSG_DONTWAIT);
}

static void reclaim_sent_buffers(struct nv_xdp_socket *socket) {
    uint32_t index = 0;
    uint32_t count = xsk_ring_cons__peek(&socket->completion, NV_XDP_TX_BUFFERS, &index);
    for (uint32_t i = 0; i < count; i++)
        socket->free_buffers[socket->free_count++] =
            *xsk_ring_cons__comp_addr(&socket->completion, index + i);
    xsk_ring_cons__release(&socket->completion, count);
}

bool nv_xdp_socket_put(struct nv_xdp_socket *socket, struct rte_mbuf *packet) {
    uint32_t length = packet->pkt_len, index;
    uint32_t pieces = (length + socket->buffer_size - 1) / socket->buffer_size;
    if (socket->free_count < pieces || !xsk_ring_prod__reserve(&socket->tx, pieces, &index))
        return false;
    for (uint32_t offset = 0; offset < length; offset += socket->buffer_size) {
        uint32_t size = NV_MIN(length - offset, socket->buffer_size);
        uint64_t address = socket->free_buffers[--socket->free_count];
        nv_packet_read(nv_packet_of(packet), offset, socket->area + address, size);
        *xsk_ring_prod__tx_desc(&socket->tx, index++) =
            (struct xdp_desc){address, size, offset + size < length ? XDP_PKT_CONTD : 0};
    }
    xsk_ring_prod__submit(&socket->tx, pieces);
    return true;
}

/* The index of the first transmit descriptor that the kernel has yet to take. */
static uint32_t first_waiting(const struct nv_xdp_socket *socket) {
    return __atomic_load_n(socket->tx.consumer, __ATOMIC_ACQUIRE);
}

/* Moves the frame that ends just before `end` from sent to dropped, and returns where it starts. */
static uint32_t count_dropped(struct nv_xdp_socket *socket, uint32_t first, uint32_t end,
                              struct nv_port_totals *totals) {
    totals->tx_dropped[NV_TX_FAILED]++;
    do
        totals->tx_bytes -= xsk_ring_prod__tx_desc(&socket->tx, --end)->len;
    while (end != first && xsk_ring_prod__tx_desc(&socket->tx, end - 1)->options & XDP_PKT_CONTD);
    return end;
}

int nv_xdp_socket_send(struct nv_xdp_socket *socket, struct nv_port_totals *totals) {
    int cause = 0;
    /* In copy mode a call sends a few dozen frames at most, and ends at one that is dropped. */
    uint32_t first = first_waiting(socket);
    while (first != socket->tx.cached_prod && xsk_ring_prod__needs_wakeup(&socket->tx)) {
        cause = send(socket->fd, NULL, 0, MSG_DONTWAIT) < 0 ? errno : 0;
        uint32_t end = first_waiting(socket);
        if (end == first)
            break;
        if (cause == EBUSY)
            count_dropped(socket, first, end, totals);
        first = end;
    }
    reclaim_sent_buffers(socket);
    return cause == ENETDOWN || cause == ENXIO ? cause : 0;
}

void nv_xdp_socket_count_unsent(struct nv_xdp_socket *socket, struct nv_port_totals *totals) {
    uint32_t first = first_waiting(socket);
    for (uint32_t end = socket->tx.cached_prod; end != first;)
        end = count_dropped(socket, first, end, totals);
}

void nv_xdp_socket_count_losses(const struct nv_xdp_socket *socket, struct nv_port_totals *totals) {
    struct xdp_statistics statistics = {0};
    socklen_t size = sizeof statistics;
    getsockopt(socket->fd, SOL_XDP, XDP_STATISTICS, &statistics, &size);
    totals->rx_missed += statistics.rx_dropped + statistics.rx_ring_full;
    totals->tx_errors += statistics.tx_invalid_descs;
}
