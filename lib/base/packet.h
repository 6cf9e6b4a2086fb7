/*
 * A packet as the engines see it. The layout is that of rte_mbuf and its private area
 * (ports/mbuf.h asserts it), so the engines work on mbufs in place yet build without DPDK.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    NV_BURST = 64,
    NV_MAX_PACKET = 262144, /* libpcap's largest snap length */
    NV_INFO_SIZE = 2048,
};

/* What travels with a packet. It is valid only in pipelines that use it. */
struct nv_packet_meta {
    uint64_t timestamp; /* nanoseconds since 1970, if `stamped` */
    uint32_t cut_bytes; /* wire length less captured length, modulo 2^32 */
    uint16_t ring_hops; /* rings crossed that are part of a cycle */
    bool stamped;
};

struct __attribute__((may_alias)) nv_packet {
    uint8_t *buffer;
    uint8_t opaque_1[8];
    uint16_t data_offset;
    uint8_t opaque_2[18];
    uint32_t length;         /* of the whole chain; valid in the first segment */
    uint16_t segment_length; /* of this segment */
    uint8_t opaque_3[12];
    uint16_t buffer_size;
    uint8_t opaque_4[8];
    struct nv_packet *next;
    uint8_t opaque_5[56];
    struct nv_packet_meta meta;
    uint8_t info[]; /* as much info memory as the pipeline's programs can reach */
};

static inline uint8_t *nv_packet_data(const struct nv_packet *segment) {
    return segment->buffer + segment->data_offset;
}

/* Walks a byte range segment by segment. The range must lie inside the packet. */
struct nv_packet_range {
    const struct nv_packet *segment;
    uint32_t offset, size;
};

/* Takes the next contiguous piece off the range. Returns its size, 0 at the end. */
static inline uint32_t nv_packet_next_piece(struct nv_packet_range *range, uint8_t **bytes) {
    if (!range->size)
        return 0;
    while (range->offset >= range->segment->segment_length) {
        range->offset -= range->segment->segment_length;
        range->segment = range->segment->next;
    }
    uint32_t size = range->segment->segment_length - range->offset;
    if (size > range->size)
        size = range->size;
    *bytes = nv_packet_data(range->segment) + range->offset;
    range->offset += size;
    range->size -= size;
    return size;
}

/* In all of these the range must lie inside the packet. */
void nv_packet_read(const struct nv_packet *packet, uint32_t offset, void *out, uint32_t size);
void nv_packet_write(struct nv_packet *packet, uint32_t offset, const void *in, uint32_t size);
void nv_packet_copy(struct nv_packet *to, uint32_t to_offset, const struct nv_packet *from,
                    uint32_t from_offset, uint32_t size);

/* Orders two ranges as memcmp does; returns -1, 0 or 1. */
int nv_packet_compare(const struct nv_packet *packet, uint32_t first, uint32_t second,
                      uint32_t size);

/* The offset of the first big-endian `value` of `width` bytes from `start` on, or UINT32_MAX. */
uint32_t nv_packet_scan(const struct nv_packet *packet, uint32_t start, uint32_t value,
                        uint32_t width);

/* As nv_checksum_sum() and nv_crc32(). */
uint16_t nv_packet_sum(const struct nv_packet *packet, uint32_t offset, uint32_t size);
uint32_t nv_packet_crc32(const struct nv_packet *packet, uint32_t offset, uint32_t size);
