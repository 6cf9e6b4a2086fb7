/* How connections begin and end. */
#include "base/macros.h"
#include "vi/wire/connection.h"
#include "vi/wire/crc32c.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

enum {
    FIRST_PAUSE = 2000000, /* nanoseconds between attempts; it doubles */
    MOST_DOUBLINGS = 6,
    CLOSE_ATTEMPTS = 4,
};

void nv_wire_owe_word(struct nv_wire_connection *connection) {
    connection->owes_word = true;
    nv_wire_line_up(connection);
}

/* Takes it out of any other chain. */
static void link_into(struct nv_wire_chain *chain, struct nv_wire_connection *connection) {
    if (connection->chain)
        TAILQ_REMOVE(connection->chain, connection, in_chain);
    connection->chain = chain;
    if (chain)
        TAILQ_INSERT_TAIL(chain, connection, in_chain);
}

static struct nv_wire_chain *chain_of_key(struct nv_wire_endpoint *endpoint, uint64_t far_key) {
    return &endpoint->chains[far_key % NV_WIRE_CHAINS];
}

static struct nv_wire_chain *chain_of_name(struct nv_wire_endpoint *endpoint, uint32_t peer,
                                           const char *name) {
    return chain_of_key(endpoint, nv_crc32c(name, strlen(name)) + peer);
}

/* A closed connection is remembered for as long as its far end may still ask, if there is room. */
static struct nv_wire_connection *find_place(struct nv_wire_endpoint *endpoint) {
    struct nv_wire_connection *oldest = STAILQ_FIRST(&endpoint->closed);
    const bool is_full = endpoint->high_water == NV_WIRE_MAX_CONNECTIONS;
    if (oldest &&
        (is_full || endpoint->last_tick - oldest->closed_at > 2 * endpoint->settings.timeout)) {
        STAILQ_REMOVE_HEAD(&endpoint->closed, in_closed);
        return oldest;
    }
    return is_full ? NULL : &endpoint->connections[endpoint->high_water++];
}

static struct nv_wire_connection *allocate(struct nv_wire_endpoint *endpoint, uint32_t peer) {
    uint64_t key;
    struct nv_wire_connection *connection =
        getrandom(&key, sizeof key, GRND_NONBLOCK) == sizeof key ? find_place(endpoint) : NULL;
    if (!connection)
        return NULL;
    link_into(NULL, connection);
    memset((char *)connection + offsetof(struct nv_wire_connection, state), 0,
           offsetof(struct nv_wire_connection, stream) -
               offsetof(struct nv_wire_connection, state));
    connection->link.ops = &nv_wire_link_ops;
    connection->endpoint = endpoint;
    connection->number = (uint16_t)(connection - endpoint->connections);
    connection->peer = peer;
    connection->key = key;
    endpoint->due[connection->number] = NV_WIRE_NEVER;
    return connection;
}

enum nv_vi_answer nv_wire_dial(struct nv_wire_endpoint *endpoint, const struct nv_vi_call *call,
                               struct nv_vi_link **link) {
    struct in_addr host;
    if (!call->host)
        return NV_VI_NOT_MINE;
    const int peer = inet_pton(AF_INET, call->host, &host) == 1
                         ? nv_wire_find_peer(&endpoint->settings, ntohl(host.s_addr))
                         : -1;
    if (peer < 0)
        return NV_VI_REFUSE;
    if (call->role == NETVM_VI_SERVER)
        return NV_VI_NOT_MINE;
    struct nv_wire_connection *connection = allocate(endpoint, (uint32_t)peer);
    if (!connection)
        return NV_VI_REFUSE;
    snprintf(connection->name, sizeof connection->name, "%s", call->name);
    nv_wire_stream_start(&connection->stream, call->vi, 0);
    *link = &connection->link;
    /* Of two peers only the lower address calls, so that calls cannot cross. */
    if (call->role == NETVM_VI_PEER && endpoint->settings.address > ntohl(host.s_addr)) {
        connection->state = NV_WIRE_AWAITING;
        link_into(chain_of_name(endpoint, connection->peer, connection->name), connection);
    } else {
        connection->state = NV_WIRE_CALLING;
        connection->word_flags = call->role == NETVM_VI_PEER ? NV_WIRE_AS_PEER : 0;
        nv_wire_owe_word(connection);
    }
    return NV_VI_DIALLING;
}

static void meet(struct nv_wire_connection *connection, const struct nv_wire_datagram *datagram) {
    connection->far_number = datagram->from;
    connection->far_key = datagram->secret;
    link_into(chain_of_key(connection->endpoint, datagram->secret), connection);
}

static void establish(struct nv_wire_connection *connection, struct nv_vi *vi,
                      const struct nv_wire_datagram *datagram, uint64_t now) {
    struct nv_wire_endpoint *endpoint = connection->endpoint;
    meet(connection, datagram);
    connection->state = NV_WIRE_ESTABLISHED;
    connection->heard_at = now;
    connection->is_confirmed = datagram->kind == NV_WIRE_ACCEPT;
    connection->owes_word = !connection->is_confirmed;
    connection->word_flags = connection->attempts = 0;
    endpoint->counters.events[NV_WIRE_CONNECTIONS]++;
    nv_wire_stream_start(&connection->stream, vi,
                         NV_MIN(datagram->mtu, endpoint->settings.mtu) - NV_WIRE_IP_AND_UDP);
    connection->stream.owes_ack = true;
    nv_wire_line_up(connection);
    nv_vi_establish(vi, &connection->link);
}

/* The connection that an earlier copy of the CONNECT made, or else the peer that awaits it. */
static struct nv_wire_connection *find(struct nv_wire_endpoint *endpoint, uint32_t peer,
                                       const struct nv_wire_datagram *datagram, const char *name) {
    struct nv_wire_connection *connection;
    TAILQ_FOREACH(connection, chain_of_key(endpoint, datagram->secret), in_chain) {
        if (connection->peer == peer && connection->far_key == datagram->secret)
            return connection;
    }
    if (!(datagram->flags & NV_WIRE_AS_PEER))
        return NULL;
    TAILQ_FOREACH(connection, chain_of_name(endpoint, peer, name), in_chain) {
        if (connection->peer == peer && connection->state == NV_WIRE_AWAITING &&
            strcmp(connection->name, name) == 0)
            return connection;
    }
    return NULL;
}

static bool is_sound_offer(const struct nv_wire_datagram *datagram) {
    return datagram->secret && datagram->mtu >= NV_WIRE_LEAST_MTU;
}

static enum nv_wire_verdict serve(struct nv_wire_endpoint *endpoint, uint32_t peer,
                                  const struct nv_wire_datagram *datagram, const char *name,
                                  uint64_t now) {
    char host[INET_ADDRSTRLEN];
    inet_ntop(AF_INET, &(struct in_addr){htonl(endpoint->settings.peers[peer])}, host, sizeof host);
    struct nv_vi *vi = nv_vi_find_server(endpoint->provider->nic, name, host);
    if (!vi)
        return NV_WIRE_NO_LISTENER;
    struct nv_wire_connection *connection = allocate(endpoint, peer);
    if (!connection)
        return NV_WIRE_TOO_MANY_REQUESTS;
    establish(connection, vi, datagram, now);
    return NV_WIRE_TAKEN;
}

enum nv_wire_verdict nv_wire_take_connect(struct nv_wire_endpoint *endpoint, uint32_t peer,
                                          const struct nv_wire_datagram *datagram, uint64_t now) {
    if (!is_sound_offer(datagram))
        return NV_WIRE_MALFORMED;
    /* Only a caller that receives what is sent to its address can learn the token. */
    if (datagram->key != endpoint->tokens[peer])
        return nv_wire_reply(endpoint, peer, NV_WIRE_CHALLENGE, datagram)
                   ? NV_WIRE_TAKEN
                   : NV_WIRE_TOO_MANY_REQUESTS;
    char name[NETVM_VI_MAX_ADDRESS + 1] = "";
    memcpy(name, datagram->payload, datagram->size);
    struct nv_wire_connection *connection = find(endpoint, peer, datagram, name);
    if (!connection)
        return datagram->flags & NV_WIRE_AS_PEER ? NV_WIRE_NO_LISTENER
                                                 : serve(endpoint, peer, datagram, name, now);
    if (connection->state != NV_WIRE_AWAITING) {
        nv_wire_owe_word(connection);
        return NV_WIRE_DUPLICATE;
    }
    establish(connection, connection->stream.vi, datagram, now);
    return NV_WIRE_TAKEN;
}

enum nv_wire_verdict nv_wire_take_answer(struct nv_wire_connection *connection,
                                         const struct nv_wire_datagram *datagram, uint64_t now) {
    uint64_t *token = &connection->endpoint->far_tokens[connection->peer];
    if (datagram->kind == NV_WIRE_ACCEPT && !is_sound_offer(datagram))
        return NV_WIRE_MALFORMED;
    if (connection->state == NV_WIRE_CLOSED) {
        if (datagram->kind == NV_WIRE_CLOSE) /* it is said several times */
            return NV_WIRE_TAKEN;
        if (datagram->kind == NV_WIRE_ACCEPT)
            meet(connection, datagram);
        if (connection->far_key)
            nv_wire_owe_word(connection);
        return NV_WIRE_CLOSED_CONNECTION;
    }
    switch (datagram->kind) {
    case NV_WIRE_CHALLENGE:
        if (*token != datagram->secret)
            nv_wire_owe_word(connection);
        *token = datagram->secret;
        return NV_WIRE_TAKEN;
    case NV_WIRE_ACCEPT:
        establish(connection, connection->stream.vi, datagram, now);
        return NV_WIRE_TAKEN;
    case NV_WIRE_CLOSE:
        nv_wire_close(connection, NETVM_VI_DISCONNECTED);
        return NV_WIRE_TAKEN;
    default: /* it has overtaken the ACCEPT */
        return NV_WIRE_OUT_OF_ORDER;
    }
}

static void repeat_later(struct nv_wire_connection *connection, uint64_t now) {
    nv_wire_set_due(connection, now + ((uint64_t)FIRST_PAUSE << connection->attempts));
    connection->attempts += connection->attempts < MOST_DOUBLINGS;
}

void nv_wire_say_word(struct nv_wire_connection *connection, struct nv_wire_datagram *datagram,
                      uint8_t *bytes, uint64_t now) {
    struct nv_wire_endpoint *endpoint = connection->endpoint;
    connection->owes_word = false;
    datagram->flags = connection->word_flags;
    datagram->secret = connection->key;
    datagram->mtu = (uint16_t)endpoint->settings.mtu;
    if (connection->state == NV_WIRE_CALLING) {
        datagram->kind = NV_WIRE_CONNECT;
        datagram->key = endpoint->far_tokens[connection->peer];
        datagram->size = (uint32_t)strlen(connection->name);
        memcpy(bytes + nv_wire_header_size(NV_WIRE_CONNECT), connection->name, datagram->size);
        if (connection->attempts == MOST_DOUBLINGS)
            nv_wire_doubt(&endpoint->station, connection->peer);
        repeat_later(connection, now);
    } else if (connection->state == NV_WIRE_CLOSED) {
        datagram->kind = NV_WIRE_CLOSE;
        nv_wire_stream_report(&connection->stream, datagram);
        if (connection->attempts + 1 < CLOSE_ATTEMPTS)
            repeat_later(connection, now);
    } else {
        datagram->kind = NV_WIRE_ACCEPT;
        /* Credit that came before the ACCEPT was of no use to the caller. */
        connection->stream.owes_ack = true;
    }
}

void nv_wire_close(struct nv_wire_connection *connection, enum netvm_vi_status status) {
    struct nv_wire_endpoint *endpoint = connection->endpoint;
    struct nv_vi *vi = connection->stream.vi;
    endpoint->counters.events[NV_WIRE_BROKEN_LINKS] += status == NETVM_VI_LINK_BROKEN;
    endpoint->due[connection->number] = NV_WIRE_NEVER;
    if (connection->state == NV_WIRE_AWAITING)
        link_into(NULL, connection);
    STAILQ_INSERT_TAIL(&endpoint->closed, connection, in_closed);
    connection->closed_at = endpoint->last_tick;
    connection->state = NV_WIRE_CLOSED;
    connection->stream.vi = NULL;
    connection->word_flags = status == NETVM_VI_LINK_BROKEN ? NV_WIRE_BROKEN : 0;
    connection->attempts = 0;
    connection->owes_word = false;
    if (status)
        nv_vi_end(vi, status);
}

void nv_wire_withdraw(struct nv_wire_endpoint *endpoint) {
    for (uint32_t i = 0; i < endpoint->high_water; i++)
        if (endpoint->connections[i].stream.vi)
            nv_wire_close(&endpoint->connections[i], NETVM_VI_DISCONNECTED);
}
