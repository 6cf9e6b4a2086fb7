/*
 * Both directions of an established connection: a VI's descriptors as numbered datagrams.
 *
 * No data is kept here. A datagram in flight is remembered as a piece of a request or of a result,
 * and is made again from the client's memory if it must be resent. The far end's requests are
 * executed as their numbers come up, and so exactly once.
 */
#pragma once

#include "vi/link.h"
#include "vi/wire/format.h"
#include "vi/wire/window.h"

enum {
    NV_WIRE_OUTSTANDING = 64 /* requests of one end that are begun and not complete */
};

struct nv_wire_piece {
    uint32_t offset;
    uint16_t size;
    uint8_t slot; /* in `requests` or `results` */
    bool is_result : 1, is_last : 1;
};

/* A request of the far end while it arrives, and then while its result is on the way. */
struct nv_wire_job {
    enum nv_wire_kind kind;
    enum netvm_vi_status status;
    uint32_t operation, length;
    uint64_t handle, address, old_value;
};

/* Counts of this end's descriptors, in the order that they pass the stages. */
struct nv_wire_requester {
    uint32_t taken, begun, delivered, completed;
    uint32_t skipped;       /* that failed here, and so have no number on the wire */
    uint32_t offset;        /* cut so far from the one that is being begun */
    uint32_t result_offset; /* received of the oldest one's result */
    uint32_t sends, credit; /* messages begun, and how many may be */
    uint32_t reads, atomics;
};

struct nv_wire_responder {
    struct nv_wire_job job; /* of kind 0 between requests */
    uint32_t offset;
    bool has_receive;
    uint32_t executed, messages;
    uint32_t made, cut, acknowledged; /* results */
    uint32_t result_offset;           /* cut so far from the next */
};

struct nv_wire_stream {
    struct nv_vi *vi;
    uint32_t room; /* for a datagram */
    struct nv_wire_window window;
    struct nv_wire_requester requester;
    struct nv_wire_responder responder;
    uint32_t expected, told_done, told_credit;
    uint8_t echo;
    bool owes_ack, owes_nak, wants_ack;
    bool is_requests_turn;
    bool has_advanced; /* the far end has made progress; for the owner to clear */

    /* Not cleared at the start, so that their pages are touched only as they are needed. */
    struct nv_wire_piece pieces[NV_WIRE_WINDOW];
    struct nv_wire_job results[NV_WIRE_OUTSTANDING];
    struct nv_vi_work requests[NV_WIRE_OUTSTANDING], receive;
};

/* stream.c */
void nv_wire_stream_start(struct nv_wire_stream *stream, struct nv_vi *vi, uint32_t room);
/* For an ACK, a CLOSE, or a datagram with a sequence number. */
enum nv_wire_verdict nv_wire_stream_take(struct nv_wire_stream *stream,
                                         const struct nv_wire_datagram *datagram, uint64_t now);
/* Describes the next datagram, if any, and puts its payload at its place in `bytes`. */
bool nv_wire_stream_next(struct nv_wire_stream *stream, struct nv_wire_datagram *datagram,
                         uint8_t *bytes, uint64_t now);
/* Fills in how far this end has come. Once `vi` is NULL, that is as far as it got. */
void nv_wire_stream_report(struct nv_wire_stream *stream, struct nv_wire_datagram *datagram);
/* Whether it needs to hear from the far end before it can go on. */
bool nv_wire_stream_is_waiting(const struct nv_wire_stream *stream);

/* How much payload fits in a datagram. */
static inline uint32_t nv_wire_capacity(const struct nv_wire_stream *stream,
                                        enum nv_wire_kind kind) {
    return stream->room - nv_wire_header_size(kind) - NV_WIRE_CRC_SIZE;
}

/*
 * requester.c and responder.c. Cutting gives the next new piece, if there is one, and filling makes
 * its datagram. Those that take something from the far end are false if it breaks the protocol.
 */
uint32_t nv_wire_take_descriptors(struct nv_wire_stream *stream);
bool nv_wire_cut_request(struct nv_wire_stream *stream, struct nv_wire_piece *piece);
void nv_wire_fill_request(struct nv_wire_stream *stream, const struct nv_wire_piece *piece,
                          struct nv_wire_datagram *datagram, uint8_t *bytes);
bool nv_wire_take_done(struct nv_wire_stream *stream, uint32_t done);
bool nv_wire_take_result(struct nv_wire_stream *stream, const struct nv_wire_datagram *datagram);

bool nv_wire_take_request(struct nv_wire_stream *stream, const struct nv_wire_datagram *datagram);
bool nv_wire_cut_result(struct nv_wire_stream *stream, struct nv_wire_piece *piece);
void nv_wire_fill_result(struct nv_wire_stream *stream, const struct nv_wire_piece *piece,
                         struct nv_wire_datagram *datagram, uint8_t *bytes);
