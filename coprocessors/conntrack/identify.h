/* Works out which flow a packet belongs to. */
#pragma once

#include "base/headers.h"

#include <netinet/tcp.h>
#include <string.h>

/* A key is the same in both directions. That of an IPv4 flow is zero past its short part. */
enum {
    NV_KEY_ADDRESSES,                    /* each end's first word, as on the wire */
    NV_KEY_PORTS = NV_KEY_ADDRESSES + 2, /* likewise */
    NV_KEY_KIND,                         /* never zero */
    NV_SHORT_KEY_WORDS,
    NV_FLOW_KEY_WORDS = NV_SHORT_KEY_WORDS + 2 * 3,
};

/* In place of the side of the wire, 0 or 1, that a packet came from. */
#define NV_ANY_SIDE 2U

enum {
    NV_KIND_SIDED = 1 << 16,
};

enum nv_packet_role {
    NV_ROLE_MEMBER,
    NV_ROLE_ERROR, /* an ICMP error; the key is that of the packet it quotes */
    NV_ROLE_STRAY_ERROR,
    NV_ROLE_LATER_FRAGMENT,
    NV_ROLE_INVALID,
    NV_ROLE_NOT_IP,
};

struct nv_identity {
    uint32_t key[NV_FLOW_KEY_WORDS];
    uint32_t network, transport, payload, end;
    uint32_t sequence, acknowledged; /* of TCP; an error has the quoted sequence number */
    uint16_t window;
    uint8_t side; /* which of the key's two ends the packet comes from */
    uint8_t protocol, tcp_flags;
    bool ipv6, icmp, fragment;
    bool discovery; /* IPv6 neighbor or multicast listener discovery, from the same link */
};

static inline bool nv_tcp_flags_valid(uint8_t flags) {
    if (flags & TH_SYN)
        return !(flags & (TH_FIN | TH_RST));
    if (flags & TH_RST)
        return !(flags & TH_FIN);
    return flags & TH_ACK;
}

static NV_ALWAYS_INLINE bool nv_read_tcp(const uint8_t *tcp, struct nv_identity *identity) {
    uint32_t size = 4 * (tcp[12] >> 4);
    identity->payload = identity->transport + size;
    identity->sequence = nv_load_be32(tcp + 4);
    identity->acknowledged = nv_load_be32(tcp + 8);
    identity->tcp_flags = tcp[13];
    identity->window = (uint16_t)nv_load_be16(tcp + 14);
    return size >= NV_TCP_HEADER_SIZE && identity->payload <= identity->end &&
           nv_tcp_flags_valid(identity->tcp_flags);
}

static NV_ALWAYS_INLINE bool nv_read_udp(const uint8_t *udp, struct nv_identity *identity) {
    uint32_t end = identity->transport + nv_load_be16(udp + 4);
    if (end < identity->payload || (end > identity->end && !identity->fragment))
        return false;
    identity->end = NV_MIN(identity->end, end);
    return true;
}

/* The short key of a frame that looks plain, laid out as its words are. */
struct nv_short_key {
    uint64_t addresses;
    uint32_t ports, kind;
};

/* `*turned` becomes the end that the frame comes from. */
static NV_ALWAYS_INLINE struct nv_short_key nv_plain_key(const uint8_t *frame, uint32_t side,
                                                         bool *turned) {
    uint64_t addresses;
    uint32_t ports;
    memcpy(&addresses, frame + NV_PLAIN_TRANSPORT - sizeof addresses, sizeof addresses);
    memcpy(&ports, frame + NV_PLAIN_TRANSPORT, sizeof ports);
    *turned = side;
    if (side == NV_ANY_SIDE) {
        uint32_t words[2];
        uint16_t halves[2];
        memcpy(words, &addresses, sizeof words);
        memcpy(halves, &ports, sizeof halves);
        *turned = ((uint64_t)words[0] << 16 | halves[0]) > ((uint64_t)words[1] << 16 | halves[1]);
    }
    /* Rotations, because a branch on the order of two addresses cannot be predicted. */
    const unsigned bits = *turned * 16;
    return (struct nv_short_key){addresses << 2 * bits | addresses >> (-2 * bits & 63),
                                 ports << bits | ports >> (-bits & 31),
                                 (side == NV_ANY_SIDE ? 0 : NV_KIND_SIDED) | 4 << 8 |
                                     frame[ETHER_HDR_LEN + 9]};
}

/* A short cut to the result of nv_identify() for most traffic. False says nothing. */
static NV_ALWAYS_INLINE bool nv_identify_plain(const struct nv_packet *packet, uint32_t side,
                                               struct nv_identity *identity) {
    if (!nv_looks_plain(packet))
        return false;
    const uint8_t *frame = nv_packet_data(packet);
    const uint8_t *ip = frame + ETHER_HDR_LEN;
    bool tcp = ip[9] == IPPROTO_TCP;
    *identity = (struct nv_identity){
        .network = ETHER_HDR_LEN,
        .transport = NV_PLAIN_TRANSPORT,
        .payload = NV_PLAIN_TRANSPORT + (tcp ? NV_TCP_HEADER_SIZE : NV_UDP_HEADER_SIZE),
        .end = ETHER_HDR_LEN + nv_load_be16(ip + 2),
        .protocol = ip[9],
    };
    if (nv_load_be16(ip + 6) & (IP_MF | IP_OFFMASK) || identity->payload > identity->end ||
        identity->end > packet->segment_length)
        return false;
    bool turned;
    const struct nv_short_key key = nv_plain_key(frame, side, &turned);
    memcpy(identity->key, &key, sizeof key);
    identity->side = turned;
    return tcp ? nv_read_tcp(frame + NV_PLAIN_TRANSPORT, identity)
               : nv_read_udp(frame + NV_PLAIN_TRANSPORT, identity);
}

/*
 * The key and the end are set only for members and errors. Given the `side` of the wire, the key
 * has the end on side 0 first, so a packet that claims an address of the other side joins no flow.
 */
enum nv_packet_role nv_identify(const struct nv_packet *packet, uint32_t side,
                                struct nv_identity *identity);
