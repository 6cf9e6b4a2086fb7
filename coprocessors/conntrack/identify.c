#include "conntrack/identify.h"

#include "base/headers.h"

#include <net/ethernet.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <string.h>

enum {
    KEY_PORTS = 8,
    KEY_KIND = 9,
    KIND_ECHO = 1 << 16,
    QUOTED_BYTES = 8, /* all of a transport header that an ICMP error must quote */
};

static bool has_ports(const struct nv_headers *headers) {
    return headers->protocol == IPPROTO_TCP || headers->protocol == IPPROTO_UDP;
}

static bool source_is_greater(const struct nv_headers *headers, const uint32_t ports[2]) {
    for (int i = 0; i < 4; i++)
        if (headers->addresses[0][i] != headers->addresses[1][i])
            return headers->addresses[0][i] > headers->addresses[1][i];
    return ports[0] > ports[1];
}

/* A key's ends are sorted, except that an echo's requester comes first. */
static void make_key(const struct nv_headers *headers, const uint8_t *transport,
                     struct nv_identity *identity) {
    uint32_t ports[2] = {0};
    if (has_ports(headers)) {
        ports[0] = nv_load_be16(transport);
        ports[1] = nv_load_be16(transport + 2);
    }
    uint32_t kind = (uint32_t)headers->version << 8 | headers->protocol;
    bool side = source_is_greater(headers, ports);
    if (nv_headers_icmp(headers)) {
        bool request = transport[0] == (headers->version == 4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST);
        bool reply = transport[0] == (headers->version == 4 ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY);
        if (request || reply) {
            ports[0] = ports[1] = nv_load_be16(transport + 4);
            kind |= KIND_ECHO;
            side = reply;
        }
    }
    memcpy(identity->key, headers->addresses[side], sizeof headers->addresses[0]);
    memcpy(identity->key + 4, headers->addresses[!side], sizeof headers->addresses[0]);
    identity->key[KEY_PORTS] = ports[side] << 16 | ports[!side];
    identity->key[KEY_KIND] = kind;
    identity->side = side;
}

static enum nv_packet_role identify_error(const struct nv_packet *packet,
                                          const struct nv_headers *outer,
                                          struct nv_identity *identity) {
    struct nv_headers quoted;
    if (!nv_headers_parse_quoted(packet, outer, &quoted))
        return NV_ROLE_INVALID;
    /* Else anyone who knows of one flow could reach every host behind a firewall. */
    bool to_sender = !memcmp(outer->addresses[1], quoted.addresses[0], sizeof quoted.addresses[0]);
    if (!to_sender || quoted.later_fragment)
        return NV_ROLE_STRAY_ERROR;
    uint8_t spare[QUOTED_BYTES];
    uint32_t size = has_ports(&quoted) || nv_headers_icmp(&quoted) ? QUOTED_BYTES : 0;
    const uint8_t *transport = nv_packet_peek(packet, quoted.transport, size, quoted.end, spare);
    if (!transport)
        return NV_ROLE_INVALID;
    make_key(&quoted, transport, identity);
    identity->side = !identity->side;
    return NV_ROLE_ERROR;
}

static bool tcp_flags_valid(uint8_t flags) {
    if (flags & TH_SYN)
        return !(flags & (TH_FIN | TH_RST));
    if (flags & TH_RST)
        return !(flags & TH_FIN);
    return flags & TH_ACK;
}

static inline bool read_tcp(const uint8_t *tcp, struct nv_identity *identity) {
    uint32_t size = 4 * (tcp[12] >> 4);
    identity->payload = identity->transport + size;
    identity->tcp_flags = tcp[13];
    return size >= NV_TCP_HEADER_SIZE && identity->payload <= identity->end &&
           tcp_flags_valid(identity->tcp_flags);
}

static inline bool read_udp(const uint8_t *udp, bool fragment, struct nv_identity *identity) {
    uint32_t end = identity->transport + nv_load_be16(udp + 4);
    if (end < identity->payload || (end > identity->end && !fragment))
        return false;
    identity->end = NV_MIN(identity->end, end);
    return true;
}

static uint32_t least_header_size(const struct nv_headers *headers) {
    if (headers->protocol == IPPROTO_TCP)
        return NV_TCP_HEADER_SIZE;
    if (headers->protocol == IPPROTO_UDP)
        return NV_UDP_HEADER_SIZE;
    return nv_headers_icmp(headers) ? NV_ICMP_HEADER_SIZE : 0;
}

/* Out of line, so that the short cut below does not pay for its stack frame. */
static __attribute__((noinline)) enum nv_packet_role identify_any(const struct nv_packet *packet,
                                                                  struct nv_identity *identity) {
    struct nv_headers headers;
    enum nv_frame_kind kind = nv_headers_parse(packet, &headers);
    if (kind != NV_FRAME_IP)
        return kind == NV_FRAME_OTHER ? NV_ROLE_NOT_IP : NV_ROLE_INVALID;
    identity->protocol = headers.protocol;
    identity->icmp = nv_headers_icmp(&headers);
    identity->tcp_flags = 0;
    identity->transport = identity->payload = headers.transport;
    identity->end = headers.end;
    if (headers.later_fragment)
        return NV_ROLE_LATER_FRAGMENT;

    uint8_t spare[NV_TCP_HEADER_SIZE];
    uint32_t size = least_header_size(&headers);
    const uint8_t *transport = nv_packet_peek(packet, headers.transport, size, headers.end, spare);
    identity->payload += size;
    if (!transport || (headers.protocol == IPPROTO_TCP && !read_tcp(transport, identity)) ||
        (headers.protocol == IPPROTO_UDP && !read_udp(transport, headers.fragment, identity)))
        return NV_ROLE_INVALID;
    if (identity->icmp && nv_icmp_is_error(&headers, transport[0]))
        return identify_error(packet, &headers, identity);
    make_key(&headers, transport, identity);
    return NV_ROLE_MEMBER;
}

/* A short cut to the same result for most traffic: whole TCP or UDP in plain IPv4, untagged. */
static inline bool identify_plain(const struct nv_packet *packet, struct nv_identity *identity) {
    const uint32_t transport = ETHER_HDR_LEN + sizeof(struct iphdr);
    const uint8_t *frame = nv_packet_data(packet);
    if (packet->segment_length < transport)
        return false;
    const uint8_t *ip = frame + ETHER_HDR_LEN;
    uint8_t protocol = ip[9];
    uint32_t end = ETHER_HDR_LEN + nv_load_be16(ip + 2);
    bool tcp = protocol == IPPROTO_TCP;
    uint32_t payload = transport + (tcp ? NV_TCP_HEADER_SIZE : NV_UDP_HEADER_SIZE);
    if (nv_load_be16(ip - ETHER_TYPE_LEN) != ETHERTYPE_IP || ip[0] != 0x45 ||
        nv_load_be16(ip + 6) & (IP_MF | IP_OFFMASK) || !(tcp || protocol == IPPROTO_UDP) ||
        payload > end || end > packet->segment_length)
        return false;

    uint32_t addresses[2];
    memcpy(addresses, ip + 12, sizeof addresses);
    uint64_t source = (uint64_t)addresses[0] << 16 | nv_load_be16(frame + transport);
    uint64_t destination = (uint64_t)addresses[1] << 16 | nv_load_be16(frame + transport + 2);
    uint64_t lesser = NV_MIN(source, destination);
    uint64_t greater = NV_MAX(source, destination);
    *identity = (struct nv_identity){
        .key = {[0] = lesser >> 16,
                [4] = greater >> 16,
                [KEY_PORTS] = (uint32_t)lesser << 16 | (uint16_t)greater,
                [KEY_KIND] = 4 << 8 | protocol},
        .transport = transport,
        .payload = payload,
        .end = end,
        .side = source > destination,
        .protocol = protocol,
    };
    return tcp ? read_tcp(frame + transport, identity)
               : read_udp(frame + transport, false, identity);
}

enum nv_packet_role nv_identify(const struct nv_packet *packet, struct nv_identity *identity) {
    return identify_plain(packet, identity) ? NV_ROLE_MEMBER : identify_any(packet, identity);
}
