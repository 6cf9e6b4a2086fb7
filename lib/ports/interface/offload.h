/*
 * The work that Linux leaves to a NIC, done in software: finishing TCP and UDP checksums, and
 * cutting the super-frames of GSO and GRO into the frames a wire would carry. Any bytes are safe.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    NV_VLAN_TAG_SIZE = 4,
    NV_MAX_HEADERS_SIZE = 512,
};

/* What the kernel says is left to do for a frame. All zeros is nothing. */
struct nv_offload {
    uint32_t checksum_start;  /* of the header whose checksum covers only the pseudo-header */
    uint32_t checksum_offset; /* of the field within that header */
    uint32_t segment_size;    /* payload bytes in each frame cut from a super-frame */
};

/* Where an IP packet's parts lie in a frame. */
struct nv_layers {
    uint32_t network, source, destination, transport, payload, end;
    uint8_t protocol;
    bool ipv6;
};

/* Yields the wire frames of one kernel frame. All zeros yields none. */
struct nv_segmenter {
    uint8_t *frame;
    uint32_t length, segment_size;
    uint32_t index, count;
    bool tunnelled;
    struct nv_layers outer, inner;
    uint8_t headers[NV_MAX_HEADERS_SIZE];
};

/* Returns false, and will yield nothing, for a super-frame that it cannot cut. */
bool nv_segmenter_start(struct nv_segmenter *segmenter, uint8_t *frame, uint32_t length,
                        const struct nv_offload *offload);

static inline bool nv_segmenter_done(const struct nv_segmenter *segmenter) {
    return segmenter->index == segmenter->count;
}

/* Builds the next frame in place, over the one before, and returns its length. */
uint32_t nv_segmenter_next(struct nv_segmenter *segmenter, uint8_t **frame);

/*
 * For frames that come with no nv_offload: finishes a checksum whose field holds exactly the
 * pseudo-header's sum. A checksum that is right and happens to equal that sum keeps its value.
 */
void nv_offload_guess_checksum(uint8_t *frame, uint32_t length);

/* The size of the Ethernet header with its VLAN tags, or 0 if the frame ends within it. */
uint32_t nv_ethernet_header_size(const uint8_t *frame, uint32_t length);
