/* This end's descriptors: cutting them into datagrams, and completing them. */
#include "base/macros.h"
#include "vi/wire/stream.h"

#include <endian.h>
#include <string.h>

static struct nv_vi_work *request_at(struct nv_wire_stream *stream, uint32_t count) {
    return &stream->requests[count % NV_WIRE_OUTSTANDING];
}

static bool carries_data(const struct nv_vi_work *work) {
    return work->op == NETVM_VI_SEND || work->op == NETVM_VI_WRITE;
}

/* 0 for what cannot be asked of another runtime. */
static enum nv_wire_kind kind_of(const struct nv_vi_work *work) {
    static const enum nv_wire_kind kinds[] = {[NETVM_VI_SEND] = NV_WIRE_SEND,
                                              [NETVM_VI_WRITE] = NV_WIRE_WRITE,
                                              [NETVM_VI_READ] = NV_WIRE_READ,
                                              [NETVM_VI_FETCH_ADD] = NV_WIRE_FETCH_ADD,
                                              [NETVM_VI_COMPARE_SWAP] = NV_WIRE_COMPARE_SWAP};
    return work->op < NV_COUNT(kinds) ? kinds[work->op] : 0;
}

uint32_t nv_wire_take_descriptors(struct nv_wire_stream *stream) {
    struct nv_wire_requester *requester = &stream->requester;
    const uint32_t before = requester->taken;
    for (; requester->taken - requester->completed < NV_WIRE_OUTSTANDING; requester->taken++) {
        struct nv_vi_work *work = request_at(stream, requester->taken);
        if (!nv_vi_take_send(stream->vi, work))
            break;
        if (!work->status && !kind_of(work))
            work->status = NETVM_VI_UNSUPPORTED;
    }
    return requester->taken - before;
}

static void complete_oldest(struct nv_wire_stream *stream) {
    struct nv_wire_requester *requester = &stream->requester;
    if (requester->taken - requester->completed == NV_WIRE_OUTSTANDING)
        nv_vi_wake(stream->vi);
    const struct nv_vi_work *work = request_at(stream, requester->completed++);
    nv_vi_complete_send(stream->vi, work->status, work->status ? 0 : work->length);
    stream->has_advanced = true;
}

/*
 * A read's result is made anew for each retransmission, so nothing that changes the far end's
 * memory may follow it closely. Nor is data gathered that an earlier result has yet to fill.
 */
static bool may_begin(const struct nv_wire_requester *requester, const struct nv_vi_work *work) {
    if (work->op == NETVM_VI_SEND && !nv_wire_is_after(requester->credit, requester->sends))
        return false;
    return work->op == NETVM_VI_READ ||
           !(requester->reads || (carries_data(work) && requester->atomics));
}

/* The next request to go on the wire. One that has failed here completes in its turn instead. */
static struct nv_vi_work *next_request(struct nv_wire_stream *stream) {
    struct nv_wire_requester *requester = &stream->requester;
    while (requester->begun != requester->taken) {
        struct nv_vi_work *work = request_at(stream, requester->begun);
        if (!work->status) {
            if (!may_begin(requester, work))
                return NULL;
            /* Its memory may have been deregistered while it waited. */
            work->status = nv_vi_check(stream->vi, work);
            if (!work->status)
                return work;
        }
        if (requester->completed != requester->begun)
            return NULL;
        requester->begun++;
        requester->delivered++;
        requester->skipped++;
        complete_oldest(stream);
    }
    return NULL;
}

bool nv_wire_cut_request(struct nv_wire_stream *stream, struct nv_wire_piece *piece) {
    struct nv_wire_requester *requester = &stream->requester;
    const uint32_t offset = requester->offset;
    const struct nv_vi_work *work =
        offset ? request_at(stream, requester->begun) : next_request(stream);
    if (!work)
        return false;
    const uint32_t left = carries_data(work) ? work->length - offset : 0;
    const uint32_t capacity = nv_wire_capacity(stream, offset ? NV_WIRE_MORE : kind_of(work));
    *piece = (struct nv_wire_piece){.offset = offset,
                                    .size = (uint16_t)NV_MIN(left, capacity),
                                    .slot = requester->begun % NV_WIRE_OUTSTANDING,
                                    .is_last = left <= capacity};
    requester->offset = piece->is_last ? 0 : offset + piece->size;
    requester->begun += piece->is_last;
    requester->sends += !offset && work->op == NETVM_VI_SEND;
    if (!carries_data(work))
        ++*(work->op == NETVM_VI_READ ? &requester->reads : &requester->atomics);
    return true;
}

void nv_wire_fill_request(struct nv_wire_stream *stream, const struct nv_wire_piece *piece,
                          struct nv_wire_datagram *datagram, uint8_t *bytes) {
    struct nv_vi_work *work = &stream->requests[piece->slot];
    datagram->kind = piece->offset ? NV_WIRE_MORE : kind_of(work);
    datagram->length = work->length;
    datagram->handle = work->remote_handle;
    datagram->address = work->remote_address;
    datagram->operand = work->operand;
    datagram->compare = work->compare;
    if (piece->size && !work->status)
        work->status = nv_vi_gather(stream->vi, work, piece->offset,
                                    bytes + nv_wire_header_size(datagram->kind), piece->size);
    datagram->status = work->status ? NETVM_VI_DENIED : NETVM_VI_OK;
    datagram->size = work->status ? 0 : piece->size;
}

bool nv_wire_take_done(struct nv_wire_stream *stream, uint32_t done) {
    struct nv_wire_requester *requester = &stream->requester;
    while (nv_wire_is_after(done + requester->skipped, requester->completed)) {
        if (requester->completed == requester->delivered ||
            !carries_data(request_at(stream, requester->completed)))
            return false;
        complete_oldest(stream);
    }
    return true;
}

/* False if it does not fit the request. */
static bool store_result(struct nv_wire_stream *stream, struct nv_vi_work *work,
                         const struct nv_wire_datagram *datagram) {
    const uint32_t offset = stream->requester.result_offset;
    const uint32_t left = work->length - offset;
    const void *bytes = datagram->payload;
    uint64_t value;
    if (carries_data(work) || datagram->size > left ||
        (datagram->size == left) != ((datagram->flags & NV_WIRE_LAST) != 0))
        return false;
    if (work->op != NETVM_VI_READ) {
        if (datagram->size != sizeof value)
            return false;
        memcpy(&value, bytes, sizeof value);
        value = be64toh(value);
        bytes = &value;
    }
    work->status = nv_vi_scatter(stream->vi, work, offset, bytes, datagram->size);
    stream->requester.result_offset += datagram->size;
    return true;
}

bool nv_wire_take_result(struct nv_wire_stream *stream, const struct nv_wire_datagram *datagram) {
    struct nv_wire_requester *requester = &stream->requester;
    const uint32_t earlier = datagram->operation + requester->skipped - requester->completed;
    if (earlier >= requester->delivered - requester->completed ||
        !nv_wire_take_done(stream, datagram->operation))
        return false;
    struct nv_vi_work *work = request_at(stream, requester->completed);
    if (!work->status)
        work->status = datagram->status;
    if (!work->status && !store_result(stream, work, datagram))
        return false;
    if (!(datagram->flags & NV_WIRE_LAST))
        return true;
    if (!carries_data(work))
        --*(work->op == NETVM_VI_READ ? &requester->reads : &requester->atomics);
    requester->result_offset = 0;
    complete_oldest(stream);
    return true;
}
