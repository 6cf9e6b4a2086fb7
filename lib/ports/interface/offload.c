#include "ports/interface/offload.h"

#include "base/checksum.h"
#include "base/macros.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <string.h>

/* Header sizes, and offsets of fields within their header. */
enum {
    IPV4_SIZE = 20,
    IPV4_LENGTH = 2,
    IPV4_ID = 4,
    IPV4_FRAGMENT = 6,
    IPV4_PROTOCOL = 9,
    IPV4_CHECKSUM = 10,
    IPV4_SOURCE = 12,
    IPV4_DESTINATION = 16,

    IPV6_SIZE = 40,
    IPV6_LENGTH = 4,
    IPV6_NEXT_HEADER = 6,
    IPV6_SOURCE = 8,
    IPV6_DESTINATION = 24,
    EXTENSION_UNIT = 8,
    ROUTING_SEGMENTS_LEFT = 3,
    ROUTING_LAST_ADDRESS = 8,

    TCP_SIZE = 20,
    TCP_SEQUENCE = 4,
    TCP_DATA_OFFSET = 12,
    TCP_FLAGS = 13,
    TCP_CHECKSUM = 16,

    UDP_SIZE = 8,
    UDP_DESTINATION = 2,
    UDP_LENGTH = 4,
    UDP_CHECKSUM = 6,

    VXLAN_SIZE = 8,
};

enum {
    IPV4_MORE_AND_OFFSET = 0x3fff,
    TCP_FIN = 0x01,
    TCP_PSH = 0x08,
    TCP_CWR = 0x80,
    VXLAN_PORT = 4789,
};

static uint16_t get16(const uint8_t *at) {
    return (uint16_t)(at[0] << 8 | at[1]);
}

static void put16(uint8_t *at, uint32_t value) {
    at[0] = (uint8_t)(value >> 8);
    at[1] = (uint8_t)value;
}

static void add32(uint8_t *at, uint32_t amount) {
    uint32_t value = ((uint32_t)get16(at) << 16 | get16(at + 2)) + amount;
    put16(at, value >> 16);
    put16(at + 2, value);
}

uint32_t nv_ethernet_header_size(const uint8_t *frame, uint32_t length) {
    for (uint32_t size = ETH_HLEN; size <= length; size += NV_VLAN_TAG_SIZE) {
        uint16_t type = get16(frame + size - ETHER_TYPE_LEN);
        if (type != ETH_P_8021Q && type != ETH_P_8021AD)
            return size;
    }
    return 0;
}

static bool parse_ipv4(const uint8_t *frame, uint32_t length, struct nv_layers *layers) {
    const uint8_t *header = frame + layers->network;
    uint32_t header_size = (header[0] & 0xf) * 4;
    uint16_t total = get16(header + IPV4_LENGTH);
    layers->source = layers->network + IPV4_SOURCE;
    layers->destination = layers->network + IPV4_DESTINATION;
    layers->transport = layers->network + header_size;
    /* A super-frame too long for the length field has a zero there. */
    layers->end = total ? layers->network + total : length;
    layers->protocol = header[IPV4_PROTOCOL];
    return header_size >= IPV4_SIZE && layers->end <= length &&
           !(get16(header + IPV4_FRAGMENT) & IPV4_MORE_AND_OFFSET);
}

static bool skip_ipv6_extensions(const uint8_t *frame, struct nv_layers *layers) {
    while (layers->protocol == IPPROTO_HOPOPTS || layers->protocol == IPPROTO_DSTOPTS ||
           layers->protocol == IPPROTO_ROUTING) {
        if (layers->transport + EXTENSION_UNIT > layers->end)
            return false;
        const uint8_t *header = frame + layers->transport;
        uint32_t size = (header[1] + 1) * EXTENSION_UNIT;
        /* The pseudo-header names the final destination (RFC 8200, 8.1). */
        if (layers->protocol == IPPROTO_ROUTING && header[ROUTING_SEGMENTS_LEFT] &&
            size >= ROUTING_LAST_ADDRESS + sizeof(struct in6_addr))
            layers->destination = layers->transport + ROUTING_LAST_ADDRESS;
        layers->protocol = header[0];
        layers->transport += size;
    }
    return true;
}

static bool parse_ipv6(const uint8_t *frame, uint32_t length, struct nv_layers *layers) {
    const uint8_t *header = frame + layers->network;
    uint16_t payload_size = get16(header + IPV6_LENGTH);
    layers->ipv6 = true;
    layers->source = layers->network + IPV6_SOURCE;
    layers->destination = layers->network + IPV6_DESTINATION;
    layers->transport = layers->network + IPV6_SIZE;
    layers->end = payload_size ? layers->transport + payload_size : length;
    layers->protocol = header[IPV6_NEXT_HEADER];
    /* A jumbogram's option would be wrong in every frame cut from it. */
    bool jumbogram = !payload_size && layers->protocol == IPPROTO_HOPOPTS;
    return !jumbogram && layers->end <= length && skip_ipv6_extensions(frame, layers);
}

static bool parse_transport(const uint8_t *frame, struct nv_layers *layers) {
    uint32_t size = UDP_SIZE;
    if (layers->protocol == IPPROTO_TCP && layers->transport + TCP_SIZE <= layers->end) {
        size = (frame[layers->transport + TCP_DATA_OFFSET] >> 4) * 4;
        if (size < TCP_SIZE)
            return false;
    } else if (layers->protocol != IPPROTO_UDP) {
        return false;
    }
    layers->payload = layers->transport + size;
    return layers->payload <= layers->end;
}

/* Accepts only whole, unfragmented TCP or UDP, so every offset in `layers` is within `length`. */
static bool parse_ip(const uint8_t *frame, uint32_t length, uint32_t network,
                     struct nv_layers *layers) {
    *layers = (struct nv_layers){.network = network};
    if (network + IPV4_SIZE > length)
        return false;
    int version = frame[network] >> 4;
    return ((version == 4 && parse_ipv4(frame, length, layers)) ||
            (version == 6 && parse_ipv6(frame, length, layers))) &&
           parse_transport(frame, layers);
}

static bool parse_ethernet(const uint8_t *frame, uint32_t length, struct nv_layers *layers) {
    uint32_t network = nv_ethernet_header_size(frame, length);
    uint16_t type = network ? get16(frame + network - ETHER_TYPE_LEN) : 0;
    return (type == ETH_P_IP || type == ETH_P_IPV6) && parse_ip(frame, length, network, layers);
}

/* Looks back from the inner transport header, which works for any tunnel over UDP. */
static bool parse_tunnelled(const uint8_t *frame, const struct nv_layers *outer, uint32_t transport,
                            struct nv_layers *inner) {
    if (outer->protocol != IPPROTO_UDP || transport > NV_MAX_HEADERS_SIZE)
        return false;
    for (uint32_t size = IPV4_SIZE; outer->payload + size <= transport; size += 4)
        if (parse_ip(frame, outer->end, transport - size, inner) && inner->transport == transport &&
            inner->end == outer->end)
            return true;
    return false;
}

static uint32_t checksum_offset(const struct nv_layers *layers) {
    return layers->protocol == IPPROTO_TCP ? TCP_CHECKSUM : UDP_CHECKSUM;
}

static uint16_t pseudo_header_sum(const uint8_t *frame, const struct nv_layers *layers) {
    size_t address_size = layers->ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
    return nv_checksum_fold((uint64_t)nv_checksum_sum(frame + layers->source, address_size) +
                            nv_checksum_sum(frame + layers->destination, address_size) +
                            layers->protocol + (layers->end - layers->transport));
}

/* The field at `offset` holds the pseudo-header's sum. */
static void finish_checksum(uint8_t *transport, uint32_t size, uint32_t offset) {
    uint16_t checksum = (uint16_t)~nv_checksum_sum(transport, size);
    /* To UDP, zero means that there is no checksum. */
    put16(transport + offset, !checksum && offset == UDP_CHECKSUM ? 0xffff : checksum);
}

static void set_checksum(uint8_t *frame, const struct nv_layers *layers) {
    uint8_t *transport = frame + layers->transport;
    put16(transport + checksum_offset(layers), pseudo_header_sum(frame, layers));
    finish_checksum(transport, layers->end - layers->transport, checksum_offset(layers));
}

static void finish_flagged_checksum(uint8_t *frame, uint32_t length,
                                    const struct nv_offload *offload) {
    uint32_t start = offload->checksum_start, offset = offload->checksum_offset;
    /* SCTP is flagged alike but wants a CRC. */
    if ((offset == TCP_CHECKSUM || offset == UDP_CHECKSUM) && start < length &&
        offset + sizeof(uint16_t) <= length - start)
        finish_checksum(frame + start, length - start, offset);
}

static void finish_if_partial(uint8_t *frame, const struct nv_layers *layers) {
    if (get16(frame + layers->transport + checksum_offset(layers)) ==
        pseudo_header_sum(frame, layers))
        set_checksum(frame, layers);
}

static bool is_vxlan(const uint8_t *frame, const struct nv_layers *layers) {
    return layers->protocol == IPPROTO_UDP && layers->payload + VXLAN_SIZE <= layers->end &&
           get16(frame + layers->transport + UDP_DESTINATION) == VXLAN_PORT;
}

void nv_offload_guess_checksum(uint8_t *frame, uint32_t length) {
    struct nv_layers outer, inner;
    if (!parse_ethernet(frame, length, &outer))
        return;
    finish_if_partial(frame, &outer);
    if (!is_vxlan(frame, &outer))
        return;
    /* Linux computes the outer checksum as it will be once the inner one is finished. */
    uint32_t start = outer.payload + VXLAN_SIZE;
    if (parse_ethernet(frame + start, outer.end - start, &inner))
        finish_if_partial(frame + start, &inner);
}

static bool parse_super_frame(struct nv_segmenter *segmenter, uint32_t checksum_start) {
    if (!parse_ethernet(segmenter->frame, segmenter->length, &segmenter->outer))
        return false;
    segmenter->inner = segmenter->outer;
    segmenter->tunnelled = checksum_start && checksum_start != segmenter->outer.transport;
    if (segmenter->tunnelled &&
        !parse_tunnelled(segmenter->frame, &segmenter->outer, checksum_start, &segmenter->inner))
        return false;
    return segmenter->inner.payload <= NV_MAX_HEADERS_SIZE &&
           segmenter->segment_size <= UINT16_MAX - segmenter->inner.payload + ETH_HLEN;
}

bool nv_segmenter_start(struct nv_segmenter *segmenter, uint8_t *frame, uint32_t length,
                        const struct nv_offload *offload) {
    segmenter->frame = frame;
    segmenter->length = length;
    segmenter->segment_size = offload->segment_size;
    segmenter->index = segmenter->count = 0;
    if (!offload->segment_size) {
        finish_flagged_checksum(frame, length, offload);
        segmenter->count = 1;
        return true;
    }
    if (!parse_super_frame(segmenter, offload->checksum_start))
        return false;
    uint32_t payload_size = segmenter->inner.end - segmenter->inner.payload;
    segmenter->count = payload_size ? (payload_size - 1) / offload->segment_size + 1 : 1;
    memcpy(segmenter->headers, frame, segmenter->inner.payload);
    return true;
}

static void rewrite_ip(uint8_t *frame, const struct nv_layers *layers, uint32_t index) {
    uint8_t *header = frame + layers->network;
    if (layers->ipv6) {
        put16(header + IPV6_LENGTH, layers->end - layers->network - IPV6_SIZE);
        return;
    }
    put16(header + IPV4_LENGTH, layers->end - layers->network);
    put16(header + IPV4_ID, get16(header + IPV4_ID) + index);
    put16(header + IPV4_CHECKSUM, 0);
    put16(header + IPV4_CHECKSUM, ~nv_checksum_sum(header, layers->transport - layers->network));
}

static void rewrite_tcp(uint8_t *header, const struct nv_segmenter *segmenter) {
    add32(header + TCP_SEQUENCE, segmenter->index * segmenter->segment_size);
    if (segmenter->index)
        header[TCP_FLAGS] &= ~TCP_CWR;
    if (segmenter->index + 1 < segmenter->count)
        header[TCP_FLAGS] &= ~(TCP_FIN | TCP_PSH);
}

/* Fits a copy of the super-frame's headers to the current frame, of `length` bytes. */
static void rewrite_headers(const struct nv_segmenter *segmenter, struct nv_layers layers,
                            uint8_t *frame, uint32_t length) {
    uint8_t *transport = frame + layers.transport;
    layers.end = length;
    rewrite_ip(frame, &layers, segmenter->index);
    if (layers.protocol == IPPROTO_TCP)
        rewrite_tcp(transport, segmenter);
    else
        put16(transport + UDP_LENGTH, length - layers.transport);
    if (layers.protocol == IPPROTO_TCP || get16(transport + UDP_CHECKSUM))
        set_checksum(frame, &layers);
}

static uint32_t cut_segment(const struct nv_segmenter *segmenter, uint8_t **frame) {
    uint32_t headers_size = segmenter->inner.payload;
    uint32_t start = segmenter->index * segmenter->segment_size;
    uint32_t length = NV_MIN(headers_size + segmenter->segment_size, segmenter->inner.end - start);
    *frame = segmenter->frame + start;
    memcpy(*frame, segmenter->headers, headers_size);
    rewrite_headers(segmenter, segmenter->inner, *frame, length);
    if (segmenter->tunnelled)
        rewrite_headers(segmenter, segmenter->outer, *frame, length);
    return length;
}

uint32_t nv_segmenter_next(struct nv_segmenter *segmenter, uint8_t **frame) {
    *frame = segmenter->frame;
    uint32_t length = segmenter->segment_size ? cut_segment(segmenter, frame) : segmenter->length;
    segmenter->index++;
    return length;
}
