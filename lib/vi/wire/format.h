/* The datagrams that runtimes exchange. docs/vi-remote.md gives their layout and meaning. */
#pragma once

#include "netvm_vi.h"
#include "vi/wire/counters.h"

#include <stdbool.h>

enum {
    NV_WIRE_VERSION = 1,
    NV_WIRE_CRC_SIZE = 4,
};

/* Every count starts here, so that each connection soon shows that it can wrap. */
#define NV_WIRE_FIRST 0xffffff00U

enum nv_wire_kind {
    NV_WIRE_CONNECT = 1,
    NV_WIRE_CHALLENGE,
    NV_WIRE_ACCEPT,
    NV_WIRE_CLOSE,
    NV_WIRE_RESET,
    NV_WIRE_ACK,
    /* Those from here on have sequence numbers. */
    NV_WIRE_SEND,
    NV_WIRE_WRITE,
    NV_WIRE_READ,
    NV_WIRE_FETCH_ADD,
    NV_WIRE_COMPARE_SWAP,
    NV_WIRE_MORE,
    NV_WIRE_RESULT,
};

enum {
    NV_WIRE_LAST = 1,
    NV_WIRE_NAK = 2,
    NV_WIRE_PROBE = 4,
    NV_WIRE_AS_PEER = 8,
    NV_WIRE_BROKEN = 16,
};

struct nv_wire_datagram {
    uint8_t kind, flags, round, echo;
    enum netvm_vi_status status;
    uint16_t to, from; /* the connection's number at each end */
    uint64_t key;      /* the addressee's */
    uint32_t sequence, expected, done, credit;

    /* Each kind has only some of these. */
    uint16_t mtu;
    uint32_t length, operation;
    uint64_t secret, handle, address, operand, compare;

    const uint8_t *payload;
    uint32_t size;
};

/* Checks all that needs no connection. The payload stays in `bytes`. */
enum nv_wire_verdict nv_wire_decode(const uint8_t *bytes, uint32_t size,
                                    struct nv_wire_datagram *datagram);

/* Where the payload starts. */
uint32_t nv_wire_header_size(enum nv_wire_kind kind);

/* Writes the header and CRC around a payload that is in place. Returns the size of the whole. */
uint32_t nv_wire_encode(struct nv_wire_datagram *datagram, uint8_t *bytes);
