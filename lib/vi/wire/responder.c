/* The far end's requests: executing them, and sending their results. */
#include "base/macros.h"
#include "vi/wire/stream.h"

#include <endian.h>
#include <string.h>

static void begin_message(struct nv_wire_stream *stream, struct nv_wire_job *job) {
    struct nv_wire_responder *responder = &stream->responder;
    struct nv_vi_work *receive = &stream->receive;
    responder->messages++;
    responder->has_receive = nv_vi_take_receive(stream->vi, receive);
    if (!responder->has_receive || receive->status)
        job->status = NETVM_VI_NOT_RECEIVED;
    else if (job->length > receive->length)
        job->status = receive->status = NETVM_VI_TOO_LONG;
}

static enum netvm_vi_status do_atomic(struct nv_wire_stream *stream,
                                      const struct nv_wire_datagram *datagram, uint64_t *old) {
    const struct nv_vi_work work = {
        .op = datagram->kind == NV_WIRE_FETCH_ADD ? NETVM_VI_FETCH_ADD : NETVM_VI_COMPARE_SWAP,
        .length = sizeof *old,
        .remote_address = datagram->address,
        .remote_handle = datagram->handle,
        .operand = datagram->operand,
        .compare = datagram->compare};
    return nv_vi_atomic(stream->vi, &work, old);
}

/* The whole range is checked first, so that one which is partly wrong touches nothing. */
static void begin(struct nv_wire_stream *stream, const struct nv_wire_datagram *datagram) {
    struct nv_wire_job *job = &stream->responder.job;
    *job = (struct nv_wire_job){.kind = datagram->kind,
                                .operation = stream->responder.executed,
                                .length = datagram->length,
                                .handle = datagram->handle,
                                .address = datagram->address};
    stream->responder.offset = 0;
    if (job->kind == NV_WIRE_SEND)
        begin_message(stream, job);
    else if (job->kind != NV_WIRE_WRITE && job->kind != NV_WIRE_READ)
        job->status = do_atomic(stream, datagram, &job->old_value);
    else if (!nv_vi_expose(stream->vi, job->handle, job->address, job->length,
                           job->kind == NV_WIRE_READ ? NETVM_VI_REMOTE_READ
                                                     : NETVM_VI_REMOTE_WRITE))
        job->status = NETVM_VI_DENIED;
}

/* False if it does not fit the request. */
static bool store(struct nv_wire_stream *stream, const struct nv_wire_datagram *datagram) {
    struct nv_wire_job *job = &stream->responder.job;
    const uint32_t offset = stream->responder.offset;
    const uint32_t left = job->length - offset;
    if (datagram->size > left ||
        (datagram->size == left) != ((datagram->flags & NV_WIRE_LAST) != 0))
        return false;
    stream->responder.offset += datagram->size;
    if (job->kind == NV_WIRE_SEND) {
        stream->receive.status =
            nv_vi_scatter(stream->vi, &stream->receive, offset, datagram->payload, datagram->size);
        job->status = stream->receive.status ? NETVM_VI_NOT_RECEIVED : NETVM_VI_OK;
        return true;
    }
    void *memory = nv_vi_expose(stream->vi, job->handle, job->address + offset, datagram->size,
                                NETVM_VI_REMOTE_WRITE);
    if (memory)
        memcpy(memory, datagram->payload, datagram->size);
    job->status = memory ? NETVM_VI_OK : NETVM_VI_DENIED;
    return true;
}

static void finish(struct nv_wire_stream *stream) {
    struct nv_wire_responder *responder = &stream->responder;
    struct nv_wire_job *job = &responder->job;
    if (responder->has_receive) {
        enum netvm_vi_status status = stream->receive.status ? stream->receive.status : job->status;
        nv_vi_complete_receive(stream->vi, status,
                               !status || status == NETVM_VI_TOO_LONG ? job->length : 0);
    }
    if (job->status || job->kind > NV_WIRE_WRITE)
        stream->results[responder->made++ % NV_WIRE_OUTSTANDING] = *job;
    responder->executed++;
    responder->has_receive = false;
    job->kind = 0;
}

bool nv_wire_take_request(struct nv_wire_stream *stream, const struct nv_wire_datagram *datagram) {
    struct nv_wire_responder *responder = &stream->responder;
    struct nv_wire_job *job = &responder->job;
    const bool continues = datagram->kind == NV_WIRE_MORE;
    const bool has_data = continues || datagram->kind <= NV_WIRE_WRITE;
    const bool is_last = datagram->flags & NV_WIRE_LAST;
    if (continues != (job->kind != 0) || !(has_data || is_last) ||
        responder->made - responder->acknowledged == NV_WIRE_OUTSTANDING)
        return false;
    if (!continues)
        begin(stream, datagram);
    if (has_data && !job->status) {
        if (datagram->status)
            job->status = NETVM_VI_DENIED; /* the sender has lost its memory */
        else if (!store(stream, datagram))
            return false;
    }
    if (is_last)
        finish(stream);
    return true;
}

bool nv_wire_cut_result(struct nv_wire_stream *stream, struct nv_wire_piece *piece) {
    struct nv_wire_responder *responder = &stream->responder;
    if (responder->cut == responder->made)
        return false;
    const uint8_t slot = responder->cut % NV_WIRE_OUTSTANDING;
    const struct nv_wire_job *job = &stream->results[slot];
    const uint32_t length = job->kind == NV_WIRE_READ ? job->length : sizeof job->old_value;
    const uint32_t left = job->status ? 0 : length - responder->result_offset;
    const uint32_t capacity = nv_wire_capacity(stream, NV_WIRE_RESULT);
    *piece = (struct nv_wire_piece){.offset = responder->result_offset,
                                    .size = (uint16_t)NV_MIN(left, capacity),
                                    .slot = slot,
                                    .is_result = true,
                                    .is_last = left <= capacity};
    responder->result_offset = piece->is_last ? 0 : piece->offset + piece->size;
    responder->cut += piece->is_last;
    return true;
}

void nv_wire_fill_result(struct nv_wire_stream *stream, const struct nv_wire_piece *piece,
                         struct nv_wire_datagram *datagram, uint8_t *bytes) {
    struct nv_wire_job *job = &stream->results[piece->slot];
    const uint64_t old_value = htobe64(job->old_value);
    const void *source = &old_value;
    if (job->kind == NV_WIRE_READ && !job->status) {
        source = nv_vi_expose(stream->vi, job->handle, job->address + piece->offset, piece->size,
                              NETVM_VI_REMOTE_READ);
        job->status = source ? NETVM_VI_OK : NETVM_VI_DENIED;
    }
    datagram->kind = NV_WIRE_RESULT;
    datagram->operation = job->operation;
    datagram->status = job->status;
    if (!job->status) {
        datagram->size = piece->size;
        memcpy(bytes + nv_wire_header_size(NV_WIRE_RESULT), source, piece->size);
    }
}
