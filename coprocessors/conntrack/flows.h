/*
 * The flow table and its expiry. Flows with the same timeout form a queue in order of deadline, so
 * the next to expire is always at the head of one, and no call has to search for it.
 */
#pragma once

#include "common/hash.h"
#include "conntrack/identify.h"

enum {
    NV_FLOW_WORDS = 8
};

enum nv_flow_timer {
    NV_TIMER_TCP_OPENING,
    NV_TIMER_TCP_ESTABLISHED,
    NV_TIMER_TCP_CLOSING,
    NV_TIMER_TCP_CLOSED,
    NV_TIMER_UDP,
    NV_TIMER_ICMP,
    NV_TIMER_OTHER,
    NV_TIMER_UNREPLIED,
    NV_TIMER_COUNT,
};

struct __attribute__((aligned(64))) nv_flow {
    const uint32_t *key; /* rte_hash's copy; NULL while the slot is free */
    uint64_t deadline;
    uint32_t words[NV_FLOW_WORDS];
    uint32_t earlier, later; /* neighbours in the timer's circular queue */
    uint8_t timer;
    uint8_t opener;  /* the side that sent the first packet */
    uint8_t seen[2]; /* what each side has sent */
};

struct nv_flows_settings {
    uint32_t capacity;
    uint64_t timeouts[NV_TIMER_COUNT]; /* nanoseconds */
};

struct nv_flows {
    struct rte_hash *hash;
    struct nv_flow *slots; /* by key position; each timer's queue starts at one past these */
    uint64_t now;
    uint64_t quiet_until; /* no flow expires before this */
    struct nv_flows_settings settings;
    uint64_t rounding[NV_TIMER_COUNT]; /* masks of the low bits that deadlines lack */
    uint64_t count, created, expired, refused;
};

size_t nv_flows_bytes(uint32_t capacity);
bool nv_flows_open(struct nv_flows *flows, const struct nv_flows_settings *settings, int socket,
                   struct nv_error *error);
void nv_flows_close(struct nv_flows *flows);

/* Moves the clock, never backwards, and frees a few flows: at least one if any has expired. */
void nv_flows_advance(struct nv_flows *flows, uint64_t time);

/* These two return only live flows. A hint is a flow's number plus one, and may be wrong. */
struct nv_flow *nv_flows_find(struct nv_flows *flows, const uint32_t *key, uint64_t hint);
struct nv_flow *nv_flows_at(const struct nv_flows *flows, uint32_t number);

/* Sets a hint for each of up to NV_HASH_BULK keys, and starts to load its flow. */
void nv_flows_look_ahead(const struct nv_flows *flows, const void **keys, uint64_t *const *hints,
                         uint32_t count);

/* A zeroed flow, which the caller must refresh, or NULL if the table is full. */
struct nv_flow *nv_flows_add(struct nv_flows *flows, const uint32_t *key);
void nv_flows_refresh(struct nv_flows *flows, struct nv_flow *flow, enum nv_flow_timer timer);
void nv_flows_remove(struct nv_flows *flows, struct nv_flow *flow);

static inline uint32_t nv_flow_number(const struct nv_flows *flows, const struct nv_flow *flow) {
    return (uint32_t)(flow - flows->slots);
}
