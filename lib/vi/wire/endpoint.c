/* Which connection a datagram is for, whose turn it is to send, and the timers. */
#include "base/macros.h"
#include "base/memory.h"
#include "vi/wire/connection.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

enum {
    LEAST_TICK = 250000, /* nanoseconds, as each tick looks at every connection */
    /* The timeout is divided by these. */
    QUIET_SHARE = 4,
    PROBE_SHARE = 32,
    PATIENCE_SHARE = 8,
    MOST_DOUBLINGS = 16,
};

struct nv_wire_endpoint *nv_wire_create(const struct nv_wire_settings *settings,
                                        const struct nv_vi_provider *provider,
                                        struct nv_error *error) {
    struct nv_wire_endpoint *endpoint = nv_alloc_pages(sizeof *endpoint);
    if (!endpoint) {
        nv_error_set(error, "out of memory");
        return NULL;
    }
    for (uint32_t i = 0; i < settings->peer_count; i++) {
        if (getrandom(&endpoint->tokens[i], sizeof(uint64_t), 0) != sizeof(uint64_t)) {
            nv_error_set(error, "cannot get random keys: %s", strerror(errno));
            nv_wire_destroy(endpoint);
            return NULL;
        }
    }
    endpoint->settings = *settings;
    endpoint->provider = provider;
    STAILQ_INIT(&endpoint->line);
    STAILQ_INIT(&endpoint->closed);
    for (uint32_t i = 0; i < NV_WIRE_CHAINS; i++)
        TAILQ_INIT(&endpoint->chains[i]);
    nv_wire_station_start(&endpoint->station, &endpoint->settings);
    return endpoint;
}

void nv_wire_destroy(struct nv_wire_endpoint *endpoint) {
    nv_free_pages(endpoint, sizeof *endpoint);
}

const struct nv_wire_counters *nv_wire_counters(const struct nv_wire_endpoint *endpoint) {
    return &endpoint->counters;
}

void nv_wire_line_up(struct nv_wire_connection *connection) {
    if (!connection->is_in_line)
        STAILQ_INSERT_TAIL(&connection->endpoint->line, connection, in_line);
    connection->is_in_line = true;
}

void nv_wire_set_due(struct nv_wire_connection *connection, uint64_t time) {
    struct nv_wire_endpoint *endpoint = connection->endpoint;
    endpoint->due[connection->number] = time;
    endpoint->next_tick = NV_MIN(endpoint->next_tick, time);
}

static uint32_t progress(struct nv_vi_link *link) {
    struct nv_wire_connection *connection = (struct nv_wire_connection *)link;
    nv_wire_line_up(connection);
    return nv_wire_take_descriptors(&connection->stream);
}

static void hang_up(struct nv_wire_connection *connection, enum netvm_vi_status status) {
    nv_wire_close(connection, status);
    if (connection->far_key)
        nv_wire_owe_word(connection);
}

static void close_link(struct nv_vi_link *link) {
    hang_up((struct nv_wire_connection *)link, NETVM_VI_OK);
}

const struct nv_vi_link_ops nv_wire_link_ops = {.progress = progress, .close = close_link};

bool nv_wire_reply(struct nv_wire_endpoint *endpoint, uint32_t peer, enum nv_wire_kind kind,
                   const struct nv_wire_datagram *cause) {
    if (endpoint->reply_count == NV_WIRE_REPLIES)
        return false;
    endpoint->replies[endpoint->reply_count].peer = peer;
    endpoint->replies[endpoint->reply_count++].datagram =
        (struct nv_wire_datagram){.kind = (uint8_t)kind,
                                  .to = cause->from,
                                  .key = kind == NV_WIRE_RESET ? cause->key : cause->secret,
                                  .secret = endpoint->tokens[peer]};
    return true;
}

static enum nv_wire_verdict take_established(struct nv_wire_connection *connection,
                                             const struct nv_wire_datagram *datagram,
                                             uint64_t now) {
    if (datagram->kind <= NV_WIRE_ACCEPT)
        return NV_WIRE_DUPLICATE;
    connection->heard_at = now;
    connection->is_confirmed = true;
    enum nv_wire_verdict verdict = nv_wire_stream_take(&connection->stream, datagram, now);
    if (datagram->kind == NV_WIRE_CLOSE)
        nv_wire_close(connection, datagram->flags & NV_WIRE_BROKEN ? NETVM_VI_LINK_BROKEN
                                                                   : NETVM_VI_DISCONNECTED);
    else if (verdict == NV_WIRE_PROTOCOL_ERROR)
        hang_up(connection, NETVM_VI_LINK_BROKEN);
    else
        nv_wire_line_up(connection);
    return verdict;
}

static enum nv_wire_verdict take_datagram(struct nv_wire_endpoint *endpoint, uint32_t peer,
                                          const struct nv_wire_datagram *datagram, uint64_t now) {
    if (datagram->kind == NV_WIRE_CONNECT)
        return nv_wire_take_connect(endpoint, peer, datagram, now);
    struct nv_wire_connection *connection =
        datagram->to < endpoint->high_water ? &endpoint->connections[datagram->to] : NULL;
    const bool is_reset = datagram->kind == NV_WIRE_RESET;
    if (!connection || connection->peer != peer || !datagram->key ||
        datagram->key != (is_reset ? connection->far_key : connection->key)) {
        /* This is how a peer learns that this runtime has restarted. */
        if (datagram->kind >= NV_WIRE_ACK || datagram->kind == NV_WIRE_ACCEPT)
            nv_wire_reply(endpoint, peer, NV_WIRE_RESET, datagram);
        return NV_WIRE_WRONG_KEY;
    }
    if (connection->state != NV_WIRE_ESTABLISHED)
        return is_reset ? NV_WIRE_CLOSED_CONNECTION
                        : nv_wire_take_answer(connection, datagram, now);
    if (!is_reset)
        return take_established(connection, datagram, now);
    nv_wire_close(connection, NETVM_VI_LINK_BROKEN);
    return NV_WIRE_TAKEN;
}

enum nv_wire_verdict nv_wire_take(struct nv_wire_endpoint *endpoint, const uint8_t *frame,
                                  uint32_t size, uint64_t now) {
    struct nv_wire_payload payload;
    struct nv_wire_datagram datagram;
    enum nv_wire_verdict verdict = nv_wire_unwrap(&endpoint->station, frame, size, now, &payload);
    if (payload.bytes)
        verdict = nv_wire_decode(payload.bytes, payload.size, &datagram);
    if (payload.bytes && verdict == NV_WIRE_TAKEN)
        verdict = take_datagram(endpoint, payload.peer, &datagram, now);
    endpoint->counters.frames[verdict]++;
    return verdict;
}

static void set_timers(struct nv_wire_connection *connection, uint64_t now) {
    struct nv_wire_stream *stream = &connection->stream;
    const uint64_t timeout = connection->endpoint->settings.timeout;
    const bool is_in_flight = stream->window.oldest != stream->window.fresh;
    if (stream->has_advanced) {
        connection->retry_at = connection->unacknowledged_since = connection->attempts = 0;
        stream->has_advanced = false;
    }
    if (is_in_flight && !connection->unacknowledged_since) {
        connection->unacknowledged_since = now;
        connection->retry_at = connection->attempts = 0;
    }
    if (!connection->retry_at && nv_wire_stream_is_waiting(stream)) {
        const uint64_t most = timeout / PATIENCE_SHARE;
        const uint64_t patience = NV_MIN(nv_wire_window_patience(&stream->window), most);
        connection->retry_at = now + NV_MIN(patience << connection->attempts, most);
    }
    connection->probe_at =
        NV_MAX(connection->probe_at, connection->heard_at + timeout / QUIET_SHARE);
    nv_wire_set_due(connection, connection->retry_at
                                    ? NV_MIN(connection->retry_at, connection->probe_at)
                                    : connection->probe_at);
}

static void run_timers(struct nv_wire_connection *connection, uint64_t now) {
    struct nv_wire_endpoint *endpoint = connection->endpoint;
    struct nv_wire_stream *stream = &connection->stream;
    const uint64_t timeout = endpoint->settings.timeout;
    set_timers(connection, now);
    /* The second shows a path that passes only small datagrams. */
    if (now - connection->heard_at >= timeout ||
        (connection->unacknowledged_since && now - connection->unacknowledged_since >= timeout)) {
        hang_up(connection, NETVM_VI_LINK_BROKEN);
        return;
    }
    if (now >= connection->probe_at) {
        if (connection->probe_at > connection->heard_at + timeout / QUIET_SHARE)
            nv_wire_doubt(&endpoint->station, connection->peer);
        connection->probe_at = now + timeout / PROBE_SHARE;
        connection->owes_word |= !connection->is_confirmed;
        stream->wants_ack = true;
    }
    if (connection->retry_at && now >= connection->retry_at) {
        connection->retry_at = 0;
        if (connection->unacknowledged_since) {
            nv_wire_window_time_out(&stream->window);
            endpoint->counters.events[NV_WIRE_TIMEOUTS]++;
        } else { /* the credit or completion that it waits for may have been lost */
            connection->attempts += connection->attempts < MOST_DOUBLINGS;
            stream->wants_ack = true;
        }
    }
    nv_wire_line_up(connection);
}

bool nv_wire_tick(struct nv_wire_endpoint *endpoint, uint64_t now) {
    endpoint->last_tick = now;
    if (now >= endpoint->next_tick) {
        uint64_t earliest = NV_WIRE_NEVER;
        for (uint32_t i = 0; i < endpoint->high_water; i++) {
            if (nv_unlikely(endpoint->due[i] <= now)) {
                struct nv_wire_connection *connection = &endpoint->connections[i];
                endpoint->due[i] = NV_WIRE_NEVER;
                if (connection->state == NV_WIRE_ESTABLISHED)
                    run_timers(connection, now);
                else
                    nv_wire_owe_word(connection);
            }
            earliest = NV_MIN(earliest, endpoint->due[i]);
        }
        endpoint->next_tick = NV_MAX(earliest, now + LEAST_TICK);
    }
    return !STAILQ_EMPTY(&endpoint->line) || endpoint->reply_count ||
           nv_wire_has_arp(&endpoint->station);
}

static bool next_of(struct nv_wire_connection *connection, struct nv_wire_datagram *datagram,
                    uint8_t *bytes, uint64_t now) {
    *datagram = (struct nv_wire_datagram){
        .to = connection->far_number, .from = connection->number, .key = connection->far_key};
    if (connection->owes_word) {
        nv_wire_say_word(connection, datagram, bytes, now);
        return true;
    }
    if (connection->state != NV_WIRE_ESTABLISHED)
        return false;
    const struct nv_wire_window *window = &connection->stream.window;
    const bool is_behind = window->next != window->fresh;
    const bool has_one = nv_wire_stream_next(&connection->stream, datagram, bytes, now);
    connection->endpoint->counters.events[NV_WIRE_RETRANSMITTED] +=
        is_behind && datagram->kind >= NV_WIRE_SEND;
    set_timers(connection, now);
    return has_one;
}

/* Connections take turns, a datagram each. */
static bool next_datagram(struct nv_wire_endpoint *endpoint, struct nv_wire_datagram *datagram,
                          uint32_t *peer, uint8_t *bytes, uint64_t now) {
    if (endpoint->reply_count) {
        *datagram = endpoint->replies[--endpoint->reply_count].datagram;
        *peer = endpoint->replies[endpoint->reply_count].peer;
        return true;
    }
    for (struct nv_wire_connection *connection; (connection = STAILQ_FIRST(&endpoint->line));) {
        STAILQ_REMOVE_HEAD(&endpoint->line, in_line);
        connection->is_in_line = false;
        if (next_of(connection, datagram, bytes, now)) {
            nv_wire_line_up(connection);
            *peer = connection->peer;
            return true;
        }
    }
    return false;
}

uint32_t nv_wire_emit(struct nv_wire_endpoint *endpoint, uint8_t *frame, uint64_t now) {
    uint8_t *bytes = frame + NV_WIRE_WRAPPING;
    struct nv_wire_datagram datagram;
    uint32_t peer;
    while (!nv_wire_has_arp(&endpoint->station)) {
        if (!next_datagram(endpoint, &datagram, &peer, bytes, now))
            return 0;
        uint32_t size =
            nv_wire_wrap(&endpoint->station, peer, frame, nv_wire_encode(&datagram, bytes), now);
        if (size)
            return size;
        endpoint->counters.events[NV_WIRE_UNRESOLVED]++;
    }
    return nv_wire_emit_arp(&endpoint->station, frame);
}
