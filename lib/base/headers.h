/* Finds the IP and transport headers of an Ethernet frame, which may be chained or hostile. */
#pragma once

#include "base/macros.h"
#include "base/packet.h"

#include <endian.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <string.h>

enum {
    NV_TCP_HEADER_SIZE = 20,
    NV_UDP_HEADER_SIZE = 8,
    NV_ICMP_HEADER_SIZE = 8,
    NV_PLAIN_TRANSPORT = ETHER_HDR_LEN + sizeof(struct iphdr),
};

enum nv_frame_kind {
    NV_FRAME_IP,
    NV_FRAME_OTHER,
    NV_FRAME_MALFORMED,
};

struct nv_headers {
    uint32_t addresses[2][4];         /* source and destination, as on the wire; IPv4 is padded */
    uint32_t network, transport, end; /* offsets; link padding lies past `end` */
    uint32_t final_destination;       /* the offset of the address that checksums cover */
    uint32_t fragment_header;         /* of an IPv6 fragment: its offset */
    uint8_t version, protocol, hop_limit;
    bool fragment;
    bool later_fragment; /* so `transport` is not a header */
};

enum nv_frame_kind nv_headers_parse(const struct nv_packet *packet, struct nv_headers *headers);

/* Parses the start of a packet that an ICMP error quotes. */
bool nv_headers_parse_quoted(const struct nv_packet *packet, const struct nv_headers *outer,
                             struct nv_headers *quoted);

static inline bool nv_headers_icmp(const struct nv_headers *headers) {
    return headers->protocol == (headers->version == 4 ? IPPROTO_ICMP : IPPROTO_ICMPV6);
}

static inline bool nv_protocol_has_ports(uint8_t protocol) {
    return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_SCTP;
}

/* The source and destination ports. False if the packet shows none. */
bool nv_headers_read_ports(const struct nv_packet *packet, const struct nv_headers *headers,
                           uint16_t ports[2]);

/* Whether an ICMP message of this type quotes the packet that caused it. */
bool nv_icmp_is_error(const struct nv_headers *headers, uint8_t type);

static inline uint32_t nv_load_be16(const uint8_t *bytes) {
    uint16_t wire;
    memcpy(&wire, bytes, sizeof wire);
    return ntohs(wire);
}

static inline uint32_t nv_load_be32(const uint8_t *bytes) {
    uint32_t wire;
    memcpy(&wire, bytes, sizeof wire);
    return be32toh(wire);
}

static inline void nv_store_be16(uint8_t *at, uint32_t value) {
    uint16_t word = htobe16((uint16_t)value);
    memcpy(at, &word, sizeof word);
}

static inline void nv_store_be32(uint8_t *at, uint32_t value) {
    uint32_t word = htobe32(value);
    memcpy(at, &word, sizeof word);
}

/*
 * `size` contiguous bytes, copied to `spare` if they lie past the first segment, or NULL if they
 * pass `end`, which must be inside the packet.
 */
static inline const uint8_t *nv_packet_peek(const struct nv_packet *packet, uint32_t offset,
                                            uint32_t size, uint32_t end, uint8_t *spare) {
    if (offset + size > end)
        return NULL;
    if (nv_likely(offset + size <= packet->segment_length))
        return nv_packet_data(packet) + offset;
    nv_packet_read(packet, offset, spare, size);
    return spare;
}

/* Whether a frame starts like TCP or UDP in plain IPv4, untagged, with its ports in reach. */
static NV_ALWAYS_INLINE bool nv_looks_plain(const struct nv_packet *packet) {
    const uint8_t *ip = nv_packet_data(packet) + ETHER_HDR_LEN;
    return packet->segment_length >= NV_PLAIN_TRANSPORT + NV_UDP_HEADER_SIZE &&
           (htonl(nv_load_be32(ip - ETHER_TYPE_LEN)) & htonl(~0xffU)) ==
               htonl(ETHERTYPE_IP << 16 | 0x4500) &&
           (ip[9] == IPPROTO_UDP || ip[9] == IPPROTO_TCP);
}
