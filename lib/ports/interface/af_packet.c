/* The AF_PACKET driver: receives from a ring, and sends straight from mbufs with sendmmsg(). */
#include "base/log.h"
#include "ports/interface/driver.h"
#include "ports/interface/packet_ring.h"
#include "ports/interface/xdp_socket.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <unistd.h>

enum {
    MAX_PIECES = 512 /* mbuf segments in one sendmmsg() */
};

struct af_packet {
    struct nv_interface interface;
    struct nv_packet_ring ring;
    struct nv_ring_frame frame;    /* its slot is held until the segmenter is done */
    struct nv_segmenter segmenter; /* a super-frame may last several bursts */
    uint64_t missed_at_totals;     /* apart from the count that a worker writes */
    bool warned_of_uncut;
    uint16_t sender_count;
    int senders[NV_MAX_QUEUES];
};

struct batch {
    unsigned count;
    struct mmsghdr messages[NV_BURST];
    struct iovec pieces[MAX_PIECES];
};

static void count_uncut(struct af_packet *self) {
    const char *name = self->interface.netdev.name;
    self->interface.rx.totals.rx_errors++;
    if (!self->warned_of_uncut)
        nv_warn(
            "%s: dropping merged frames that are neither plain TCP or UDP nor a UDP tunnel; "
            "run `sudo ethtool -K %s gro off lro off`, and turn off tso and gso at local senders",
            name, name);
    self->warned_of_uncut = true;
}

/* Hands the next slot's frame to the segmenter, or counts its loss. False if there is none. */
static bool take_slot(struct af_packet *self) {
    struct nv_ring_frame *frame = &self->frame;
    switch (nv_packet_ring_take(&self->ring, frame)) {
    case NV_RING_EMPTY:
        return false;
    case NV_RING_FRAME:
        if (!nv_segmenter_start(&self->segmenter, frame->bytes, frame->length, &frame->offload))
            count_uncut(self);
        break;
    case NV_RING_MISSED:
        self->interface.rx.totals.rx_missed++;
        break;
    case NV_RING_TOO_LONG:
        self->interface.rx.totals.rx_errors++;
        break;
    }
    return true;
}

static struct rte_mbuf *copy_segment(struct af_packet *self) {
    uint8_t *bytes;
    uint32_t length = nv_segmenter_next(&self->segmenter, &bytes);
    struct rte_mbuf *packet = nv_interface_copy_in(&self->interface, bytes, length);
    if (packet)
        nv_packet_of(packet)->meta =
            (struct nv_packet_meta){.timestamp = self->frame.timestamp, .stamped = true};
    return packet;
}

static uint16_t receive(struct nv_port *port, uint16_t queue, struct rte_mbuf **packets,
                        uint16_t count) {
    (void)queue;
    struct af_packet *self = (struct af_packet *)port;
    /* The kernel's count has only 32 bits. */
    if (nv_interface_watch(&self->interface))
        self->interface.rx.totals.rx_missed += nv_packet_ring_drops(&self->ring);
    uint16_t received = 0;
    for (uint16_t tries = 0; tries < count; tries++) {
        if (nv_segmenter_done(&self->segmenter) && !take_slot(self))
            break;
        struct rte_mbuf *packet = nv_segmenter_done(&self->segmenter) ? NULL : copy_segment(self);
        if (packet)
            packets[received++] = packet;
        if (nv_segmenter_done(&self->segmenter))
            nv_packet_ring_release(&self->ring);
    }
    return received;
}

/* Describes as many leading packets as fit, up to one that is too short. */
static void gather(struct batch *batch, struct rte_mbuf **packets, uint16_t count) {
    size_t used = 0;
    for (batch->count = 0; batch->count < NV_MIN(count, NV_BURST); batch->count++) {
        struct rte_mbuf *segment = packets[batch->count];
        if (segment->pkt_len < ETH_HLEN)
            return;
        size_t first = used;
        for (; segment && used < MAX_PIECES; segment = segment->next)
            batch->pieces[used++] =
                (struct iovec){rte_pktmbuf_mtod(segment, void *), segment->data_len};
        if (segment)
            return;
        batch->messages[batch->count].msg_hdr =
            (struct msghdr){.msg_iov = &batch->pieces[first], .msg_iovlen = used - first};
    }
}

static enum nv_tx_drop drop_reason(const struct rte_mbuf *packet, int cause) {
    if (packet->pkt_len < ETH_HLEN)
        return NV_TX_TOO_SHORT;
    return cause == EMSGSIZE ? NV_TX_TOO_LONG : NV_TX_FAILED;
}

/* Sends some leading packets or drops the first. Returns how many, 0 if there is no room. */
static uint16_t send_some(struct af_packet *self, uint16_t queue, struct rte_mbuf **packets,
                          uint16_t count) {
    struct nv_port_totals *totals = &self->interface.tx[queue].totals;
    struct batch batch;
    gather(&batch, packets, count);
    int sent = batch.count ? sendmmsg(self->senders[queue], batch.messages, batch.count, 0) : 0;
    for (int i = 0; i < sent; i++)
        totals->tx_bytes += packets[i]->pkt_len;
    if (sent > 0)
        return (uint16_t)sent;

    /* ENOBUFS is a drop, not a wait: it also stands for a frame that the link will never take. */
    int cause = batch.count ? errno : EMSGSIZE;
    if (cause == EAGAIN)
        return 0;
    if (cause == ENXIO)
        nv_interface_vanished(&self->interface);
    totals->tx_dropped[drop_reason(packets[0], cause)]++;
    return 1;
}

static uint16_t transmit(struct nv_port *port, uint16_t queue, struct rte_mbuf **packets,
                         uint16_t count) {
    uint16_t taken = 0;
    for (uint16_t step = 1; step && taken < count; taken += step)
        step = send_some((struct af_packet *)port, queue, packets + taken, count - taken);
    rte_pktmbuf_free_bulk(packets, taken);
    return taken;
}

static bool start(struct nv_port *port, struct nv_error *error) {
    struct af_packet *self = (struct af_packet *)port;
    return nv_interface_start(&self->interface, error) &&
           (!port->rx_queues ||
            nv_packet_bind(self->ring.fd, &self->interface.netdev, ETH_P_ALL, error));
}

static void read_totals(struct nv_port *port, struct nv_port_totals *totals) {
    struct af_packet *self = (struct af_packet *)port;
    if (port->rx_queues)
        self->missed_at_totals += nv_packet_ring_drops(&self->ring);
    nv_interface_totals(&self->interface, totals);
    totals->rx_missed += self->missed_at_totals;
}

static void close_port(struct nv_port *port) {
    struct af_packet *self = (struct af_packet *)port;
    nv_xdp_program_detach(&self->interface.program);
    nv_packet_ring_close(&self->ring);
    for (uint16_t i = 0; i < self->sender_count; i++)
        close(self->senders[i]);
    nv_interface_free(&self->interface);
}

static const struct nv_port_ops operations = {
    .receive = receive,
    .transmit = transmit,
    .start = start,
    .totals = read_totals,
    .close = close_port,
    .link_is_up = nv_interface_link_is_up,
};

static bool open_senders(struct af_packet *self, struct nv_error *error) {
    const struct nv_netdev *netdev = &self->interface.netdev;
    while (self->sender_count < self->interface.port.tx_queues) {
        int fd = nv_packet_socket(netdev, error);
        if (fd < 0)
            return false;
        self->senders[self->sender_count++] = fd;
        /* A qdisc may drop frames without telling, as it does while there is no carrier. */
        nv_socket_set(fd, SOL_PACKET, PACKET_QDISC_BYPASS, 1);
        if (!nv_packet_bind(fd, netdev, 0, error))
            return false;
    }
    return true;
}

/* Loopback returns whatever is sent, so our frames get a mark that our ring refuses. */
static bool refuse_own_frames(struct af_packet *self, struct nv_error *error) {
    uint32_t mark = (uint32_t)getpid() << 8 | (uint8_t)self->ring.fd;
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_MARK),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, mark, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    struct sock_fprog filter = {NV_COUNT(code), code};
    bool done = !setsockopt(self->ring.fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
    for (uint16_t i = 0; done && i < self->sender_count; i++)
        done = nv_socket_set(self->senders[i], SOL_SOCKET, SO_MARK, (int)mark);
    return done || nv_interface_fail(error, &self->interface.netdev, "mark sent frames", errno,
                                     NV_AF_PACKET_CAPABILITIES ",cap_net_admin");
}

/* Takes the interface's hook, for a filter to come. */
static bool prepare_offload(struct af_packet *self, const struct nv_port_spec *spec,
                            struct nv_error *error) {
    const struct nv_netdev *netdev = &self->interface.netdev;
    self->interface.program.multi_buffer = netdev->mtu > NV_XDP_SINGLE_BUFFER_MTU;
    if (!nv_xdp_program_attach(&self->interface.program, netdev, error))
        return false;
    if (netdev->strips_tags)
        nv_warn(
            "%s: VLAN offload on %s hides tags from the filter in the kernel; for tagged traffic "
            "run `sudo ethtool -K %s rxvlan off`%s",
            spec->name, netdev->name, netdev->name,
            netdev->veth ? " and turn off txvlan at its peer" : "");
    return true;
}

static bool open_sockets(struct af_packet *self, const struct nv_port_request *request,
                         struct nv_error *error) {
    const struct nv_netdev *netdev = &self->interface.netdev;
    if (!open_senders(self, error))
        return false;
    if (!request->receives)
        return true;
    bool observe = request->spec->interface.observe;
    if (!nv_packet_ring_open(&self->ring, netdev, observe, error) ||
        (request->spec->interface.offload && !prepare_offload(self, request->spec, error)))
        return false;
    return !netdev->loopback || observe || refuse_own_frames(self, error);
}

struct nv_port *nv_af_packet_open(const struct nv_port_request *request,
                                  const struct nv_netdev *netdev, struct nv_error *error) {
    struct af_packet *self =
        nv_interface_new(sizeof *self, &operations, "af_packet", request, netdev, error);
    if (!self)
        return NULL;
    struct nv_port *port = &self->interface.port;
    if (open_sockets(self, request, error))
        return port;
    close_port(port);
    return NULL;
}
