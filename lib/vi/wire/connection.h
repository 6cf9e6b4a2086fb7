/* The inside of an endpoint. */
#pragma once

#include "vi/wire/endpoint.h"
#include "vi/wire/stream.h"

#include <sys/queue.h>

#define NV_WIRE_NEVER UINT64_MAX

enum {
    NV_WIRE_REPLIES = 64,
    NV_WIRE_CHAINS = 4096,
};

enum nv_wire_state {
    NV_WIRE_UNUSED,
    NV_WIRE_CALLING,
    NV_WIRE_AWAITING, /* a peer, for the other to call */
    NV_WIRE_ESTABLISHED,
    NV_WIRE_CLOSED, /* it answers late datagrams until its place is needed */
};

TAILQ_HEAD(nv_wire_chain, nv_wire_connection);

struct nv_wire_connection {
    struct nv_vi_link link;
    struct nv_wire_endpoint *endpoint;
    STAILQ_ENTRY(nv_wire_connection) in_line, in_closed;
    bool is_in_line;
    struct nv_wire_chain *chain; /* or NULL */
    TAILQ_ENTRY(nv_wire_connection) in_chain;
    /* The rest is cleared when the place is used again. */
    enum nv_wire_state state;
    uint16_t number, far_number;
    uint32_t peer;
    uint64_t key, far_key;
    bool owes_word;    /* the CONNECT, ACCEPT or CLOSE of its state */
    bool is_confirmed; /* the far end has the ACCEPT, or sent it */
    uint8_t word_flags;
    uint8_t attempts; /* at that word, or at a probe */
    uint64_t heard_at, probe_at, closed_at;
    uint64_t retry_at, unacknowledged_since; /* 0 if it waits for nothing */
    char name[NETVM_VI_MAX_ADDRESS + 1];
    struct nv_wire_stream stream;
};

struct nv_wire_endpoint {
    struct nv_wire_settings settings;
    const struct nv_vi_provider *provider;
    struct nv_wire_counters counters;
    STAILQ_HEAD(, nv_wire_connection) line;   /* of those that may have something to send */
    STAILQ_HEAD(, nv_wire_connection) closed; /* the oldest first */
    uint64_t last_tick, next_tick;
    uint32_t reply_count;
    struct nv_wire_station station;
    /* Answers that belong to no connection. */
    struct {
        uint32_t peer;
        struct nv_wire_datagram datagram;
    } replies[NV_WIRE_REPLIES];
    /* What a CONNECT from each peer must carry, and what one to it must. */
    uint64_t tokens[NV_WIRE_MAX_PEERS], far_tokens[NV_WIRE_MAX_PEERS];
    /* Where a CONNECT finds its connection: by the far key, or by the name that is awaited. */
    struct nv_wire_chain chains[NV_WIRE_CHAINS];
    uint32_t high_water;
    uint64_t due[NV_WIRE_MAX_CONNECTIONS]; /* apart from the connections, to be quick to search */
    struct nv_wire_connection connections[NV_WIRE_MAX_CONNECTIONS];
};

/* endpoint.c */
extern const struct nv_vi_link_ops nv_wire_link_ops;
void nv_wire_line_up(struct nv_wire_connection *connection);
void nv_wire_set_due(struct nv_wire_connection *connection, uint64_t time);
/* Queues a CHALLENGE or RESET in answer to a datagram, if there is room. */
bool nv_wire_reply(struct nv_wire_endpoint *endpoint, uint32_t peer, enum nv_wire_kind kind,
                   const struct nv_wire_datagram *cause);

/* handshake.c */
enum nv_wire_verdict nv_wire_take_connect(struct nv_wire_endpoint *endpoint, uint32_t peer,
                                          const struct nv_wire_datagram *datagram, uint64_t now);
/* For a datagram with the right key, while the connection is not established. */
enum nv_wire_verdict nv_wire_take_answer(struct nv_wire_connection *connection,
                                         const struct nv_wire_datagram *datagram, uint64_t now);
void nv_wire_say_word(struct nv_wire_connection *connection, struct nv_wire_datagram *datagram,
                      uint8_t *bytes, uint64_t now);
void nv_wire_owe_word(struct nv_wire_connection *connection);
/* Closes it, and tells its VI unless the status is OK. */
void nv_wire_close(struct nv_wire_connection *connection, enum netvm_vi_status status);
