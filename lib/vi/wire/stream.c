/* Sequence numbers, acknowledgements and credit. */
#include "vi/wire/stream.h"

#include <string.h>

void nv_wire_stream_start(struct nv_wire_stream *stream, struct nv_vi *vi, uint32_t room) {
    const uint32_t first = NV_WIRE_FIRST;
    memset(stream, 0, offsetof(struct nv_wire_stream, pieces));
    stream->vi = vi;
    stream->room = room;
    stream->expected = stream->told_done = stream->told_credit = first;
    nv_wire_window_start(&stream->window, first);
    struct nv_wire_requester *requester = &stream->requester;
    requester->taken = requester->begun = requester->delivered = requester->completed = first;
    requester->sends = requester->credit = first;
    stream->responder.executed = stream->responder.messages = first;
}

static void release(struct nv_wire_stream *stream, const struct nv_wire_piece *piece) {
    if (!piece->is_last)
        return;
    if (!piece->is_result) {
        stream->requester.delivered++;
        return;
    }
    stream->responder.acknowledged++;
    /* A result also completes all that came before. */
    stream->told_done = stream->results[piece->slot].operation + 1;
}

static bool take_report(struct nv_wire_stream *stream, const struct nv_wire_datagram *datagram,
                        uint64_t now) {
    struct nv_wire_window *window = &stream->window;
    if (nv_wire_is_after(datagram->expected, window->oldest)) {
        if (datagram->expected - window->oldest > window->fresh - window->oldest)
            return false;
        for (uint32_t number = window->oldest; number != datagram->expected; number++)
            release(stream, &stream->pieces[number % NV_WIRE_WINDOW]);
        nv_wire_window_acknowledge(window, datagram->expected, datagram->echo, now);
        stream->has_advanced = true;
    }
    if (datagram->flags & NV_WIRE_NAK && datagram->expected == window->oldest)
        nv_wire_window_nak(window, datagram->echo);
    if (nv_wire_is_after(datagram->credit, stream->requester.credit))
        stream->requester.credit = datagram->credit;
    stream->owes_ack |= (datagram->flags & NV_WIRE_PROBE) != 0;
    return nv_wire_take_done(stream, datagram->done);
}

enum nv_wire_verdict nv_wire_stream_take(struct nv_wire_stream *stream,
                                         const struct nv_wire_datagram *datagram, uint64_t now) {
    if (!take_report(stream, datagram, now))
        return NV_WIRE_PROTOCOL_ERROR;
    if (datagram->kind < NV_WIRE_SEND)
        return NV_WIRE_TAKEN;
    stream->owes_ack = true;
    stream->echo = datagram->round;
    stream->owes_nak = nv_wire_is_after(datagram->sequence, stream->expected);
    if (datagram->sequence != stream->expected)
        return stream->owes_nak ? NV_WIRE_OUT_OF_ORDER : NV_WIRE_DUPLICATE;
    if (!(datagram->kind == NV_WIRE_RESULT ? nv_wire_take_result(stream, datagram)
                                           : nv_wire_take_request(stream, datagram)))
        return NV_WIRE_PROTOCOL_ERROR;
    stream->expected++;
    return NV_WIRE_TAKEN;
}

/* It stops at a result that may not have arrived, as all that it passes counts as a success. */
static uint32_t done_count(const struct nv_wire_stream *stream) {
    const struct nv_wire_responder *responder = &stream->responder;
    return responder->acknowledged == responder->made
               ? responder->executed
               : stream->results[responder->acknowledged % NV_WIRE_OUTSTANDING].operation;
}

void nv_wire_stream_report(struct nv_wire_stream *stream, struct nv_wire_datagram *datagram) {
    if (stream->vi)
        stream->told_credit = stream->responder.messages + nv_vi_receives_posted(stream->vi);
    datagram->credit = stream->told_credit;
    datagram->done = stream->told_done = done_count(stream);
    datagram->expected = stream->expected;
    datagram->echo = stream->echo;
    datagram->flags |=
        (stream->owes_nak ? NV_WIRE_NAK : 0) | (stream->wants_ack ? NV_WIRE_PROBE : 0);
    stream->owes_ack = stream->owes_nak = stream->wants_ack = false;
}

/* New receives are worth a datagram of their own once the far end knows of fewer than half. */
static bool has_news(const struct nv_wire_stream *stream) {
    const int64_t known = (int32_t)(stream->told_credit - stream->responder.messages);
    return stream->owes_ack || stream->wants_ack || stream->told_done != done_count(stream) ||
           nv_vi_receives_posted(stream->vi) > 2 * known;
}

/* Requests and results take turns, or a stream of the one would hold up the other for ever. */
static bool cut(struct nv_wire_stream *stream, struct nv_wire_piece *piece) {
    if (!(stream->is_requests_turn
              ? nv_wire_cut_request(stream, piece) || nv_wire_cut_result(stream, piece)
              : nv_wire_cut_result(stream, piece) || nv_wire_cut_request(stream, piece)))
        return false;
    stream->is_requests_turn = piece->is_result;
    return true;
}

static const struct nv_wire_piece *next_piece(struct nv_wire_stream *stream) {
    const struct nv_wire_window *window = &stream->window;
    struct nv_wire_piece *piece = &stream->pieces[window->next % NV_WIRE_WINDOW];
    return nv_wire_window_is_open(window) && (window->next != window->fresh || cut(stream, piece))
               ? piece
               : NULL;
}

bool nv_wire_stream_next(struct nv_wire_stream *stream, struct nv_wire_datagram *datagram,
                         uint8_t *bytes, uint64_t now) {
    const struct nv_wire_piece *piece = next_piece(stream);
    if (piece) {
        (piece->is_result ? nv_wire_fill_result : nv_wire_fill_request)(stream, piece, datagram,
                                                                        bytes);
        datagram->flags = piece->is_last ? NV_WIRE_LAST : 0;
        datagram->round = stream->window.round;
        datagram->sequence = nv_wire_window_take(&stream->window, now);
    } else if (has_news(stream)) {
        datagram->kind = NV_WIRE_ACK;
    } else {
        return false;
    }
    nv_wire_stream_report(stream, datagram);
    return true;
}

bool nv_wire_stream_is_waiting(const struct nv_wire_stream *stream) {
    return stream->window.oldest != stream->window.fresh ||
           stream->requester.completed != stream->requester.taken;
}
