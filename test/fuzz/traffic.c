#include "traffic.h"

#include "base/checksum.h"
#include "base/headers.h"

enum {
    STEP_HEADER_SIZE = 6,
    IPV4_SOURCE = 12,
    IPV4_CHECKSUM = 10,
    IPV6_SOURCE = 8,
};

#define MACS "\2\0\0\0\0\1\2\0\0\0\0\2"
#define HOSTS "\xc6\x12\0\2\xc6\x13\0\1"
#define HOST6 "\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0"
#define UDP MACS "\x08\0\x45\0\0\x20\0\1\0\0\x40\x11\0\0" HOSTS "\4\0\0\x35\0\x0c\0\0data"
#define TCP "\4\0\0\x50\0\0\0\1\0\0\0\0\x60\2\4\0\0\0\0\0\2\4\5\xb4GET / "

static const char usual[] =
    "\1\0\0\0\0\x2e" UDP "\5\0\0\0\0\x2e" UDP "\5\0\0\0\0\x44" MACS
    "\x81\0\0\5\x08\0\x45\0\0\x32\0\1\x40\0\x40\6\0\0" HOSTS TCP "\5\0\0\x1d\0\x54" MACS
    "\x86\xdd\x60\0\0\0\0\x1e\6\x40" HOST6 "\1" HOST6 "\2" TCP "\3\1\x15\3\0\x2e" UDP
    "\0\0\0\0\0\x0f" MACS "\x08\0\x45"
    "\4\0\0\0\0\0";
const struct span usual_traffic = {usual, sizeof usual - 1};

static bool find_headers(const uint8_t *frame, size_t length, struct nv_headers *headers) {
    const struct nv_packet packet = {
        .buffer = (uint8_t *)frame, .length = (uint32_t)length, .segment_length = (uint16_t)length};
    return nv_headers_parse(&packet, headers) == NV_FRAME_IP;
}

static uint32_t address_size(const struct nv_headers *headers) {
    return headers->version == 4 ? 4 : 16;
}

static uint32_t source_offset(const struct nv_headers *headers) {
    return headers->network + (headers->version == 4 ? IPV4_SOURCE : IPV6_SOURCE);
}

static void copy_swapped(uint8_t *to, const uint8_t *from, size_t size) {
    memcpy(to, from + size, size);
    memcpy(to + size, from, size);
}

static bool has_ports(const struct nv_headers *headers) {
    return nv_protocol_has_ports(headers->protocol) && !headers->later_fragment &&
           headers->transport + 4 <= headers->end;
}

static void address_reply(struct step *step, const struct nv_headers *own, struct span sent) {
    const uint8_t *frame = (const uint8_t *)sent.bytes;
    struct nv_headers other;
    if (!find_headers(frame, sent.size, &other) || other.version != own->version)
        return;
    copy_swapped(step->frame + source_offset(own), frame + source_offset(&other),
                 address_size(own));
    if (has_ports(own) && has_ports(&other))
        copy_swapped(step->frame + own->transport, frame + other.transport, 2);
}

static void put_checksum(uint8_t *header, uint32_t size, uint32_t at, uint32_t pseudo_header) {
    if (at + 2 > size)
        return;
    memset(header + at, 0, 2);
    uint16_t sum = ~nv_checksum_fold(pseudo_header + nv_checksum_sum(header, size));
    header[at] = sum >> 8;
    header[at + 1] = sum & 0xff;
}

static void put_checksums(uint8_t *frame, const struct nv_headers *headers) {
    if (headers->version == 4)
        put_checksum(frame + headers->network, (frame[headers->network] & 15) * 4, IPV4_CHECKSUM,
                     0);
    uint8_t protocol = headers->protocol;
    uint32_t size = headers->end - headers->transport;
    uint32_t pseudo_header =
        nv_checksum_sum(frame + source_offset(headers), 2 * address_size(headers)) + protocol +
        size;
    if (!headers->fragment)
        put_checksum(frame + headers->transport, size,
                     protocol == IPPROTO_TCP   ? 16
                     : protocol == IPPROTO_UDP ? 6
                                               : 2,
                     protocol == IPPROTO_ICMP ? 0 : pseudo_header);
}

bool next_step(struct span *script, struct span sent, struct step *step) {
    if (script->size < STEP_HEADER_SIZE)
        return false;
    const uint8_t *bytes = (const uint8_t *)script->bytes;
    step->flags = bytes[0];
    step->input = bytes[1];
    step->pause = bytes[2] % 35;
    step->segment = bytes[3];
    step->length = NV_MIN(nv_load_be16(bytes + 4) & LONGEST_FRAME, script->size - STEP_HEADER_SIZE);
    memcpy(step->frame, bytes + STEP_HEADER_SIZE, step->length);
    script->bytes += STEP_HEADER_SIZE + step->length;
    script->size -= STEP_HEADER_SIZE + step->length;
    struct nv_headers headers;
    if (!find_headers(step->frame, step->length, &headers))
        return true;
    if (step->flags & STEP_REPLY)
        address_reply(step, &headers, sent);
    if (step->flags & STEP_SUMMED)
        put_checksums(step->frame, &headers);
    return true;
}
