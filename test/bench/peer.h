/* What the C peers share. They use netvm's ports, so that only the work in between differs. */
#pragma once

#include "base/clock.h"
#include "ports/heap.h"
#include "ports/port.h"

#include <stdlib.h>

/* A CPU drops prefetches when many are pending. This is the packet whose own to repeat. */
static inline uint16_t ahead_of(uint16_t i, uint16_t count) {
    const int reach = 20;
    return i + reach < count ? i + reach : i;
}

static inline void require(bool condition, const char *cause) {
    if (!condition)
        rte_exit(EXIT_FAILURE, "%s\n", cause);
}

/* As rte_eal_init(), and with the kind of pages that netvm has. */
static inline int start_dpdk(int argc, char **argv) {
    int parsed = rte_eal_init(argc, argv);
    if (parsed >= 0)
        nv_heap_make_private();
    return parsed;
}

static inline struct nv_port *start_port(const struct nv_port_spec *spec) {
    static struct nv_pools pools = {.mbuf_count = 12288, .cache_size = 256};
    struct nv_error error;
    struct nv_port *port = nv_port_open(
        &(struct nv_port_request){.spec = spec, .receives = true, .tx_queues = 1, .pools = &pools},
        &error);
    require(port && (!port->ops->start || port->ops->start(port, &error)), error.message);
    return port;
}
