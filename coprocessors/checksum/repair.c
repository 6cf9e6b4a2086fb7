#include "checksum/repair.h"

#include "base/checksum.h"
#include "base/headers.h"

/* Where each header keeps its checksum. */
enum {
    IPV4_FIELD = 10,
    TCP_FIELD = 16,
    UDP_FIELD = 6,
    ICMP_FIELD = 2,
};

static void store(struct nv_packet *packet, uint32_t offset, uint16_t checksum) {
    uint16_t field = htons(checksum);
    nv_packet_write(packet, offset, &field, sizeof field);
}

/* Sets the checksum of `size` bytes from `start`, and returns it. */
static uint16_t seal(struct nv_packet *packet, uint32_t start, uint32_t size, uint32_t field,
                     uint64_t pseudo_header) {
    store(packet, start + field, 0);
    uint16_t checksum = ~nv_checksum_fold(pseudo_header + nv_packet_sum(packet, start, size));
    store(packet, start + field, checksum);
    return checksum;
}

static uint64_t pseudo_header_sum(const struct nv_packet *packet, const struct nv_headers *headers,
                                  uint32_t size) {
    uint32_t address_size = headers->version == 4 ? 4 : 16;
    return (uint64_t)nv_checksum_sum(headers->addresses[0], address_size) +
           nv_packet_sum(packet, headers->final_destination, address_size) + headers->protocol +
           size;
}

static bool repair_udp(struct nv_packet *packet, const struct nv_headers *headers) {
    uint32_t start = headers->transport;
    uint8_t spare[NV_UDP_HEADER_SIZE];
    const uint8_t *udp = nv_packet_peek(packet, start, sizeof spare, headers->end, spare);
    if (!udp)
        return false;
    /* RFC 768: zero means "no checksum", so it is kept, and a computed zero is sent as ones. */
    uint32_t size = nv_load_be16(udp + 4);
    bool unused = headers->version == 4 && nv_load_be16(udp + UDP_FIELD) == 0;
    if (unused || size < NV_UDP_HEADER_SIZE || start + size > headers->end)
        return false;
    if (seal(packet, start, size, UDP_FIELD, pseudo_header_sum(packet, headers, size)) == 0)
        store(packet, start + UDP_FIELD, 0xffff);
    return true;
}

static bool repair_transport(struct nv_packet *packet, const struct nv_headers *headers) {
    if (headers->protocol == IPPROTO_UDP)
        return repair_udp(packet, headers);
    uint32_t size = headers->end - headers->transport;
    bool tcp = headers->protocol == IPPROTO_TCP && size >= NV_TCP_HEADER_SIZE;
    bool icmp = nv_headers_icmp(headers) && size >= NV_ICMP_HEADER_SIZE;
    if (!tcp && !icmp)
        return false;
    seal(packet, headers->transport, size, tcp ? TCP_FIELD : ICMP_FIELD,
         headers->protocol == IPPROTO_ICMP ? 0 : pseudo_header_sum(packet, headers, size));
    return true;
}

uint32_t nv_repair_checksums(struct nv_packet *packet) {
    struct nv_headers headers;
    if (nv_headers_parse(packet, &headers) != NV_FRAME_IP)
        return 0;
    uint32_t repaired = 0;
    if (headers.version == 4) {
        seal(packet, headers.network, headers.transport - headers.network, IPV4_FIELD, 0);
        repaired |= NV_REPAIRED_IPV4;
    }
    if (!headers.fragment && repair_transport(packet, &headers))
        repaired |= NV_REPAIRED_TRANSPORT;
    return repaired;
}
