#include "vi/wire/format.h"

#include "base/headers.h"
#include "vi/wire/crc32c.h"

/* By their numbers on the wire. */
static const enum netvm_vi_status statuses[] = {NETVM_VI_OK, NETVM_VI_DENIED, NETVM_VI_TOO_LONG,
                                                NETVM_VI_NOT_RECEIVED, NETVM_VI_INVALID};

/* Reads if it has `from`, writes if it has `to`, and else only measures. */
struct cursor {
    const uint8_t *from;
    uint8_t *to;
    uint32_t offset;
};

static NV_ALWAYS_INLINE uint64_t pass(struct cursor *cursor, uint64_t value, uint32_t size) {
    const uint32_t unused_bits = 8 * ((uint32_t)sizeof value - size);
    uint64_t wire = htobe64(value << unused_bits);
    if (cursor->to)
        memcpy(cursor->to + cursor->offset, &wire, size);
    if (cursor->from)
        memcpy(&wire, cursor->from + cursor->offset, size);
    cursor->offset += size;
    return be64toh(wire) >> unused_bits;
}

#define FIELD(name) ((name) = (__typeof__(name))pass(cursor, name, sizeof(name)))

/* The one description of the layout. */
static NV_ALWAYS_INLINE void walk(struct cursor *cursor, struct nv_wire_datagram *datagram,
                                  uint8_t *status) {
    pass(cursor, NV_WIRE_VERSION, 1);
    FIELD(datagram->kind);
    FIELD(datagram->flags);
    FIELD(*status);
    FIELD(datagram->to);
    FIELD(datagram->from);
    FIELD(datagram->key);
    FIELD(datagram->sequence);
    FIELD(datagram->expected);
    FIELD(datagram->done);
    FIELD(datagram->credit);
    FIELD(datagram->round);
    FIELD(datagram->echo);
    const uint8_t kind = datagram->kind;
    if (kind <= NV_WIRE_ACCEPT) {
        FIELD(datagram->secret);
        FIELD(datagram->mtu);
    }
    if (kind >= NV_WIRE_SEND && kind <= NV_WIRE_READ)
        FIELD(datagram->length);
    if (kind >= NV_WIRE_WRITE && kind <= NV_WIRE_COMPARE_SWAP) {
        FIELD(datagram->handle);
        FIELD(datagram->address);
    }
    if (kind == NV_WIRE_FETCH_ADD || kind == NV_WIRE_COMPARE_SWAP) {
        FIELD(datagram->operand);
        FIELD(datagram->compare);
    }
    if (kind == NV_WIRE_RESULT)
        FIELD(datagram->operation);
}

uint32_t nv_wire_header_size(enum nv_wire_kind kind) {
    struct cursor cursor = {0};
    walk(&cursor, &(struct nv_wire_datagram){.kind = (uint8_t)kind}, &(uint8_t){0});
    return cursor.offset;
}

static bool has_fitting_payload(const struct nv_wire_datagram *datagram) {
    switch (datagram->kind) {
    case NV_WIRE_CONNECT:
        return datagram->size <= NETVM_VI_MAX_ADDRESS &&
               !memchr(datagram->payload, 0, datagram->size);
    case NV_WIRE_SEND:
    case NV_WIRE_WRITE:
    case NV_WIRE_MORE:
    case NV_WIRE_RESULT:
        return true;
    default:
        return !datagram->size;
    }
}

enum nv_wire_verdict nv_wire_decode(const uint8_t *bytes, uint32_t size,
                                    struct nv_wire_datagram *datagram) {
    if (size && bytes[0] != NV_WIRE_VERSION)
        return NV_WIRE_WRONG_VERSION;
    if (size < nv_wire_header_size(NV_WIRE_ACK) + NV_WIRE_CRC_SIZE)
        return NV_WIRE_MALFORMED;
    size -= NV_WIRE_CRC_SIZE;
    if (nv_crc32c(bytes, size) != nv_load_be32(bytes + size))
        return NV_WIRE_BAD_CHECKSUM;
    const uint8_t kind = bytes[1];
    if (kind < NV_WIRE_CONNECT || kind > NV_WIRE_RESULT || size < nv_wire_header_size(kind))
        return NV_WIRE_MALFORMED;
    struct cursor cursor = {.from = bytes};
    uint8_t status = 0;
    *datagram = (struct nv_wire_datagram){0};
    walk(&cursor, datagram, &status);
    datagram->payload = bytes + cursor.offset;
    datagram->size = size - cursor.offset;
    if (status >= NV_COUNT(statuses) || datagram->length > NETVM_VI_MAX_MESSAGE ||
        !has_fitting_payload(datagram))
        return NV_WIRE_MALFORMED;
    datagram->status = statuses[status];
    return NV_WIRE_TAKEN;
}

uint32_t nv_wire_encode(struct nv_wire_datagram *datagram, uint8_t *bytes) {
    uint8_t status = 0;
    while (status + 1U < NV_COUNT(statuses) && statuses[status] != datagram->status)
        status++;
    struct cursor cursor = {.to = bytes};
    walk(&cursor, datagram, &status);
    const uint32_t size = cursor.offset + datagram->size;
    nv_store_be32(bytes + size, nv_crc32c(bytes, size));
    return size + NV_WIRE_CRC_SIZE;
}
