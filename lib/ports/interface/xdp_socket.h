/*
 * One AF_XDP socket with a UMEM of its own. The two directions share no rings or buffers, so
 * one worker may receive while another sends.
 */
#pragma once

#include "ports/interface/driver.h"

#include <xdp/xsk.h>

enum {
    NV_XDP_TX_BUFFERS = 512,
    /* Drivers need several buffers for a frame from a little above this MTU. */
    NV_XDP_SINGLE_BUFFER_MTU = 3000,
    /* Keeps a frame within the few buffers that every multi-buffer driver can chain. */
    NV_XDP_MAX_MTU = 16000,
    NV_XDP_MAX_FRAME = 16384,
};

struct nv_xdp_socket_plan {
    uint32_t queue;
    uint32_t rx_buffers; /* a power of two, or 0 not to receive */
    bool sends;
    bool multi_buffer;
    bool try_zero_copy;
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the directions share no cache line
struct nv_xdp_socket {
    struct xsk_socket *xsk;
    struct xsk_umem *umem;
    uint8_t *area;
    size_t area_size;
    uint32_t buffer_size;
    int fd;

    alignas(RTE_CACHE_LINE_SIZE) struct xsk_ring_cons rx;
    struct xsk_ring_prod fill;
    uint32_t taken; /* receive descriptors not yet released */

    alignas(RTE_CACHE_LINE_SIZE) struct xsk_ring_prod tx;
    struct xsk_ring_cons completion;
    uint32_t free_count;
    uint64_t free_buffers[NV_XDP_TX_BUFFERS];
};

/* The socket starts zeroed, and must be closed even if this fails. */
bool nv_xdp_socket_open(struct nv_xdp_socket *socket, const struct nv_netdev *netdev,
                        const struct nv_xdp_socket_plan *plan, struct nv_error *error);
void nv_xdp_socket_close(struct nv_xdp_socket *socket);

/*
 * Returns the next frame's length, or 0. A frame in several buffers is joined in `scratch`, if
 * it has at most NV_XDP_MAX_FRAME bytes. The frame stays valid until the release.
 */
uint32_t nv_xdp_socket_take(struct nv_xdp_socket *socket, uint8_t *scratch, uint8_t **frame);
void nv_xdp_socket_release(struct nv_xdp_socket *socket);

/* Copies a packet into the transmit ring, if there is room. */
bool nv_xdp_socket_put(struct nv_xdp_socket *socket, struct rte_mbuf *packet);

/* Has the kernel send what was put. Returns 0, or the errno value of a link that cannot send. */
int nv_xdp_socket_send(struct nv_xdp_socket *socket, struct nv_port_totals *totals);

/* Moves what is still in the transmit ring from sent to dropped. */
void nv_xdp_socket_count_unsent(struct nv_xdp_socket *socket, struct nv_port_totals *totals);

void nv_xdp_socket_count_losses(const struct nv_xdp_socket *socket, struct nv_port_totals *totals);
