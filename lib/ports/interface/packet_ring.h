/*
 * The receiving half of AF_PACKET. It is a TPACKET_V2 ring, because V3 holds frames back until a
 * block fills or times out. A frame too long for a slot also waits whole in the socket's queue.
 */
#pragma once

#include "ports/interface/netdev.h"
#include "ports/interface/offload.h"

struct nv_packet_ring {
    int fd;
    bool observe;
    uint8_t *slots; /* NULL until the ring is open */
    uint32_t slot_size, slot_count, position;
    uint8_t *long_frame;
};

struct nv_ring_frame {
    uint8_t *bytes;
    uint32_t length;
    uint64_t timestamp; /* nanoseconds since 1970 */
    struct nv_offload offload;
};

enum nv_ring_result {
    NV_RING_EMPTY,
    NV_RING_FRAME,
    NV_RING_MISSED,   /* the socket's queue had no room for a long frame */
    NV_RING_TOO_LONG, /* for any packet */
};

/* With `observe`, outgoing frames are seen too and no offloads are reported. Starts unbound. */
bool nv_packet_ring_open(struct nv_packet_ring *ring, const struct nv_netdev *netdev, bool observe,
                         struct nv_error *error);
void nv_packet_ring_close(struct nv_packet_ring *ring);

/* Unless the ring is empty, the slot and `frame` are the caller's until it releases them. */
enum nv_ring_result nv_packet_ring_take(struct nv_packet_ring *ring, struct nv_ring_frame *frame);
void nv_packet_ring_release(struct nv_packet_ring *ring);

/* Frames that the kernel has dropped since the last call. */
uint32_t nv_packet_ring_drops(const struct nv_packet_ring *ring);
