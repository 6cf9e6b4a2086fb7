/* The AF_XDP driver: a socket on every receive queue of the interface, polled in turn. */
#include "base/log.h"
#include "ports/interface/offload.h"
#include "ports/interface/xdp_socket.h"

#include <errno.h>
#include <net/ethernet.h>

enum {
    /* Receive buffers are shared out among the queues, within these bounds for each. */
    PORT_RX_BUFFERS = 4096,
    MIN_RX_BUFFERS = 512,
    MAX_RX_BUFFERS = 2048,
    MAX_LINK_HEADER = ETH_HLEN + 2 * NV_VLAN_TAG_SIZE,
};

struct af_xdp {
    struct nv_interface interface;
    uint32_t socket_count;
    atomic_bool link_down[NV_MAX_QUEUES]; /* as each transmit queue last found it */
    alignas(RTE_CACHE_LINE_SIZE) uint32_t next_to_poll;
    uint8_t scratch[NV_XDP_MAX_FRAME];
    struct nv_xdp_socket sockets[];
};

static struct rte_mbuf *copy_in(struct af_xdp *self, uint8_t *frame, uint32_t length) {
    if (length > NV_XDP_MAX_FRAME) {
        self->interface.rx.totals.rx_errors++;
        return NULL;
    }
    if (self->interface.netdev.veth)
        nv_offload_guess_checksum(frame, length);
    return nv_interface_copy_in(&self->interface, frame, length);
}

static uint16_t receive_from(struct af_xdp *self, struct nv_xdp_socket *socket,
                             struct rte_mbuf **packets, uint16_t count) {
    uint16_t received = 0;
    for (uint16_t tries = 0; tries < count; tries++) {
        uint8_t *frame;
        uint32_t length = nv_xdp_socket_take(socket, self->scratch, &frame);
        if (!length)
            break;
        struct rte_mbuf *packet = copy_in(self, frame, length);
        if (packet)
            packets[received++] = packet;
    }
    nv_xdp_socket_release(socket);
    return received;
}

static uint16_t receive(struct nv_port *port, uint16_t queue, struct rte_mbuf **packets,
                        uint16_t count) {
    (void)queue;
    struct af_xdp *self = (struct af_xdp *)port;
    nv_interface_watch(&self->interface);
    uint16_t received = 0;
    for (uint32_t polled = 0; polled < self->socket_count && received < count; polled++) {
        received += receive_from(self, &self->sockets[self->next_to_poll], packets + received,
                                 count - received);
        if (++self->next_to_poll == self->socket_count)
            self->next_to_poll = 0;
    }
    return received;
}

static void flush(struct nv_port *port, uint16_t queue) {
    struct af_xdp *self = (struct af_xdp *)port;
    int cause = nv_xdp_socket_send(&self->sockets[queue], &self->interface.tx[queue].totals);
    /* The flags share a cache line, so they are written only to change them. */
    if (self->link_down[queue] != (cause != 0))
        self->link_down[queue] = cause != 0;
    if (cause == ENXIO && nv_netdev_is_gone(&self->interface.netdev))
        nv_interface_vanished(&self->interface);
}

/* The kernel does not hold AF_XDP senders to the MTU. */
static bool exceeds_mtu(const struct rte_mbuf *packet, uint32_t mtu) {
    if (nv_likely(packet->pkt_len <= mtu + ETH_HLEN))
        return false;
    uint8_t copy[MAX_LINK_HEADER];
    const uint8_t *header = rte_pktmbuf_read(packet, 0, sizeof copy, copy);
    return packet->pkt_len > mtu + nv_ethernet_header_size(header, sizeof copy);
}

/* Queues a packet or counts its drop. Returns false if there is no room. */
static bool take(struct af_xdp *self, uint16_t queue, struct rte_mbuf *packet) {
    struct nv_port_totals *totals = &self->interface.tx[queue].totals;
    if (packet->pkt_len < ETH_HLEN)
        totals->tx_dropped[NV_TX_TOO_SHORT]++;
    else if (exceeds_mtu(packet, self->interface.netdev.mtu))
        totals->tx_dropped[NV_TX_TOO_LONG]++;
    else if (self->link_down[queue])
        totals->tx_dropped[NV_TX_FAILED]++;
    else if (nv_xdp_socket_put(&self->sockets[queue], packet))
        totals->tx_bytes += packet->pkt_len;
    else
        return false;
    return true;
}

static uint16_t transmit(struct nv_port *port, uint16_t queue, struct rte_mbuf **packets,
                         uint16_t count) {
    struct af_xdp *self = (struct af_xdp *)port;
    /* Finds out whether the link is back, and frees the buffers of earlier bursts. */
    flush(port, queue);
    uint16_t taken = 0;
    while (taken < count && take(self, queue, packets[taken]))
        taken++;
    flush(port, queue);
    rte_pktmbuf_free_bulk(packets, taken);
    return taken;
}

static bool start(struct nv_port *port, struct nv_error *error) {
    struct af_xdp *self = (struct af_xdp *)port;
    for (uint32_t queue = 0; port->rx_queues && queue < self->socket_count; queue++)
        if (!nv_xdp_program_redirect(&self->interface.program, &self->interface.netdev, queue,
                                     self->sockets[queue].fd, error))
            return false;
    return nv_interface_start(&self->interface, error);
}

static void read_totals(struct nv_port *port, struct nv_port_totals *totals) {
    struct af_xdp *self = (struct af_xdp *)port;
    nv_interface_totals(&self->interface, totals);
    for (uint32_t queue = 0; queue < self->socket_count; queue++)
        nv_xdp_socket_count_losses(&self->sockets[queue], totals);
    for (uint16_t queue = 0; queue < port->tx_queues; queue++)
        if (self->link_down[queue])
            nv_xdp_socket_count_unsent(&self->sockets[queue], totals);
}

static void close_port(struct nv_port *port) {
    struct af_xdp *self = (struct af_xdp *)port;
    nv_xdp_program_detach(&self->interface.program);
    for (uint32_t queue = 0; queue < self->socket_count; queue++)
        nv_xdp_socket_close(&self->sockets[queue]);
    nv_interface_free(&self->interface);
}

static const struct nv_port_ops operations = {
    .receive = receive,
    .transmit = transmit,
    .flush = flush,
    .start = start,
    .totals = read_totals,
    .close = close_port,
    .link_is_up = nv_interface_link_is_up,
};

static bool check_suitable(const struct nv_netdev *netdev, struct nv_error *error) {
    if (netdev->loopback)
        return nv_fail(error, "%s is a loopback interface, which only the af_packet driver serves",
                       netdev->name);
    if (netdev->mtu > NV_XDP_MAX_MTU)
        return nv_fail(error,
                       "the MTU of %s, %u, is too large for AF_XDP; lower it with `sudo ip link "
                       "set %s mtu %d`",
                       netdev->name, netdev->mtu, netdev->name, NV_XDP_MAX_MTU);
    return true;
}

/* Native XDP on veth makes the peer segment, and we finish its checksums. Elsewhere nobody does. */
static bool check_offloads(const struct af_xdp *self, const struct nv_port_spec *spec,
                           struct nv_error *error) {
    const struct nv_netdev *netdev = &self->interface.netdev;
    if (!netdev->software || (netdev->veth && self->interface.program.native))
        return true;
    nv_error_set(error,
                 "on %s, XDP would get the frames of local senders unsegmented and with "
                 "unfinished checksums",
                 netdev->name);
    if (spec->interface.driver == NV_INTERFACE_AUTO)
        return false;
    nv_warn("%s: %s; run `sudo ethtool -K SENDER tx off` for each, or use the af_packet driver",
            spec->name, error->message);
    return true;
}

static void warn_of_hidden_tags(const struct nv_netdev *netdev, const struct nv_port_spec *spec) {
    if (netdev->strips_tags)
        nv_warn("%s: VLAN offload on %s hides tags from AF_XDP; for tagged traffic run `sudo "
                "ethtool -K %s rxvlan off`%s, or use the af_packet driver",
                spec->name, netdev->name, netdev->name,
                netdev->veth ? " and turn off txvlan at its peer" : "");
}

static uint32_t rx_buffers_for(uint32_t queues) {
    uint32_t share = PORT_RX_BUFFERS / rte_align32pow2(queues);
    return NV_MIN(NV_MAX(share, MIN_RX_BUFFERS), MAX_RX_BUFFERS);
}

static bool open_sockets(struct af_xdp *self, const struct nv_port_request *request,
                         struct nv_error *error) {
    const struct nv_netdev *netdev = &self->interface.netdev;
    struct nv_xdp_socket_plan plan = {.multi_buffer = netdev->mtu > NV_XDP_SINGLE_BUFFER_MTU};
    if (request->receives) {
        self->interface.program = (struct nv_xdp_program){.multi_buffer = plan.multi_buffer,
                                                          .sockets = netdev->rx_queues};
        if (!nv_xdp_program_attach(&self->interface.program, netdev, error) ||
            !check_offloads(self, request->spec, error))
            return false;
        plan.rx_buffers = rx_buffers_for(netdev->rx_queues);
        /* Zero-copy takes over the queue both ways, and only a native program can feed it. */
        plan.try_zero_copy = self->interface.program.native;
    }
    for (; plan.queue < self->socket_count; plan.queue++) {
        plan.sends = plan.queue < self->interface.port.tx_queues;
        if (!nv_xdp_socket_open(&self->sockets[plan.queue], netdev, &plan, error))
            return false;
    }
    if (request->receives)
        warn_of_hidden_tags(netdev, request->spec);
    return true;
}

struct nv_port *nv_af_xdp_open(const struct nv_port_request *request,
                               const struct nv_netdev *netdev, struct nv_error *error) {
    if (!check_suitable(netdev, error))
        return NULL;
    struct af_xdp *self = nv_interface_new(sizeof *self + netdev->rx_queues * sizeof *self->sockets,
                                           &operations, "af_xdp", request, netdev, error);
    if (!self)
        return NULL;
    struct nv_port *port = &self->interface.port;
    uint32_t two_way_queues = NV_MIN(netdev->rx_queues, netdev->tx_queues);
    port->tx_queues = (uint16_t)NV_MIN(port->tx_queues, two_way_queues);
    self->socket_count = request->receives ? netdev->rx_queues : port->tx_queues;
    if (open_sockets(self, request, error))
        return port;
    close_port(port);
    return NULL;
}
