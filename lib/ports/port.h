/*
 * The one interface behind which every kind of port stands. A driver's state starts with a
 * struct nv_port. Each queue is used by one worker at a time; the rest is for the control thread.
 */
#pragma once

#include "base/error.h"
#include "ports/flow_match.h"
#include "ports/mbuf.h"
#include "ports/spec.h"
#include "vi/wire/counters.h"

#include <stdatomic.h>

enum {
    NV_MAX_QUEUES = 64,
    NV_DEFAULT_DESCRIPTORS = 1024,
};

/* Why a packet given to a port was not sent. */
enum nv_tx_drop {
    NV_TX_FULL,
    NV_TX_TOO_LONG,
    NV_TX_TOO_SHORT,
    NV_TX_FAILED,
    NV_TX_NO_APPLICATION,
    NV_TX_NO_RECEIVE,
    NV_TX_WIRE, /* the first of a `vi` port's, in the order of nv_wire_verdict */
    NV_TX_DROP_COUNT = NV_TX_WIRE + NV_WIRE_TAKEN,
};

/* Totals that only the driver knows. */
struct nv_port_totals {
    uint64_t rx_bytes, tx_bytes;
    uint64_t rx_missed;    /* lost before netvm: a full kernel or device queue */
    uint64_t rx_no_buffer; /* lost before netvm, or put off, because the pool was empty */
    uint64_t rx_errors;    /* lost before netvm: damaged or too long */
    uint64_t rx_filtered;  /* dropped before netvm, by an offloaded rule */
    uint64_t tx_errors;    /* taken by the device, which then reported a failure */
    uint64_t tx_dropped[NV_TX_DROP_COUNT]; /* taken by transmit() and then not sent */
    uint64_t wire_events[NV_WIRE_EVENTS];
};

struct nv_port;

struct nv_port_ops {
    /* Returns up to `count` packets. May be NULL. */
    uint16_t (*receive)(struct nv_port *port, uint16_t queue, struct rte_mbuf **packets,
                        uint16_t count);
    /*
     * Takes over a leading part of `packets` and returns its size; the rest found no room and
     * stays the caller's. A packet that can never be sent is taken, freed and counted in
     * `tx_dropped`. May be NULL.
     */
    uint16_t (*transmit)(struct nv_port *port, uint16_t queue, struct rte_mbuf **packets,
                         uint16_t count);
    /* Pushes out what transmit() buffered. Called now and then, and last. May be NULL. */
    void (*flush)(struct nv_port *port, uint16_t queue);
    /* The first step that others can see, taken once all ports are open. May be NULL. */
    bool (*start)(struct nv_port *port, struct nv_error *error);
    /* Fills the zeroed `totals`. The monitor also calls it, often, while the workers run. */
    void (*totals)(struct nv_port *port, struct nv_port_totals *totals);
    /* Returns every mbuf that the port holds to its pool, and frees the port. */
    void (*close)(struct nv_port *port);
    /* Whether a packet sent now could reach the other end. NULL means always. */
    bool (*link_is_up)(struct nv_port *port);
    /* Of a device: removes its flow rules that are not `wanted`, and may add those that are. */
    void (*offload)(struct nv_port *port, const nv_flow_matches *wanted, bool may_add);
    /* What it measured of the packets it was sent, or NULL. For after the run. May be NULL. */
    json_t *(*measurement)(struct nv_port *port);
};

struct nv_port {
    const struct nv_port_ops *ops;
    const char *driver;
    struct nv_vi_provider *provider; /* if applications can connect to it or through it */
    uint16_t rx_queues, tx_queues;
    /* The most queues over which it can spread flows, both directions alike; else 0. */
    uint16_t steerable_queues;
    /* Before start(), the runtime may choose one of these and set `rx_queues`. */
    enum {
        NV_STEER_NONE,
        NV_STEER_FLOWS,
        NV_STEER_ADDRESSES
    } steering;
    bool drained;       /* receive() has returned its last packet */
    bool input_failed;  /* it ended early; the other inputs go on, and the run then reports it */
    atomic_bool failed; /* ends the run */
    struct nv_error input_error, error;
};

/* What the pipeline needs of a port. */
struct nv_port_request {
    const struct nv_port_spec *spec;
    bool receives;      /* whether anything will call receive() */
    uint16_t tx_queues; /* one for each lcore that sends; a driver may give fewer, but one */
    int socket;         /* NUMA node of the lcore that serves the port */
    struct nv_pools *pools;
    bool may_get_chains; /* whether packets of several segments are to be expected */
};

/* Returns NULL with the cause, and the cure where there is one. */
struct nv_port *nv_port_open(const struct nv_port_request *request, struct nv_error *error);

#define nv_port_fail(port, ...)                                                                    \
    (nv_error_set(&(port)->error, __VA_ARGS__), atomic_store(&(port)->failed, true))

#define nv_port_fail_input(port, ...)                                                              \
    (nv_error_set(&(port)->input_error, __VA_ARGS__), (port)->drained = (port)->input_failed = true)

/* Zeroed state of `size` bytes for a driver, with one queue each way. Release it with free(). */
void *nv_port_allocate(size_t size, const struct nv_port_ops *ops, const char *driver,
                       struct nv_error *error);

/* A packet as a capture has it. `flat` has room for any packet; `*now` is 0 or the time. */
struct nv_record nv_record_of(struct rte_mbuf *mbuf, uint8_t *flat, uint64_t *now);

struct nv_port *nv_capture_port_open(const struct nv_port_request *request, struct nv_error *error);
struct nv_port *nv_device_open(const struct nv_port_request *request, struct nv_error *error);
struct nv_port *nv_generator_open(const struct nv_port_request *request, struct nv_error *error);
struct nv_port *nv_socket_open(const struct nv_port_request *request, struct nv_error *error);
struct nv_port *nv_vi_port_open(const struct nv_port_request *request, struct nv_error *error);
struct nv_port *nv_interface_open(const struct nv_port_request *request, struct nv_error *error);
