/* Longest-prefix match for IPv4 and IPv6. */
#include "builtin.h"
#include "lpm/tables.h"
#include "ports/dpdk_compat.h"

#include <stdlib.h>

enum {
    ADDRESS,
    VALUE = ADDRESS + 4,
    FOUND,
    REGISTER_COUNT,
};

enum {
    /* So few routes are compared one by one, since DPDK's tables start at 16 and 64 MiB. */
    MAX_LISTED_ROUTES = 16
};

struct router {
    struct netvm_state base;
    const struct nv_routes *routes;
    struct rte_fib *ipv4; /* NULL for a listed family */
    struct rte_lpm6 *ipv6;
    uint32_t ipv6_default_hop;
};

static bool needs_table(const struct nv_route_family *family) {
    return family->count > MAX_LISTED_ROUTES;
}

static void report(const struct router *router, struct netvm_call *call, uint64_t hop) {
    call->registers[VALUE] = router->routes->values.items[hop];
    call->registers[FOUND] = hop != 0;
}

static NV_ALWAYS_INLINE void search_list(const struct router *router,
                                         const struct nv_route_family *family, uint32_t words,
                                         struct netvm_call *calls, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t *address = calls[i].registers + ADDRESS;
        uint32_t hop = 0;
        for (uint32_t at = 0; at < family->count; at++) {
            const struct nv_route *route = &family->routes[at];
            uint32_t difference = 0;
            for (uint32_t word = 0; word < words; word++)
                difference |= (address[word] ^ route->prefix.words[word]) &
                              nv_prefix_mask(route->prefix.length, word);
            hop = difference ? hop : route->hop;
        }
        report(router, &calls[i], hop);
    }
}

static void look_up_ipv4_bulk(void *user, struct netvm_call *calls, uint32_t count) {
    const struct router *router = user;
    if (!router->ipv4 || !count) {
        search_list(router, &router->routes->ipv4, 1, calls, count);
        return;
    }
    uint32_t addresses[NETVM_MAX_BULK];
    uint64_t hops[NETVM_MAX_BULK];
    for (uint32_t i = 0; i < count; i++)
        addresses[i] = calls[i].registers[ADDRESS];
    rte_fib_lookup_bulk(router->ipv4, addresses, hops, (int)count);
    for (uint32_t i = 0; i < count; i++)
        report(router, &calls[i], hops[i]);
}

static void look_up_ipv6_bulk(void *user, struct netvm_call *calls, uint32_t count) {
    const struct router *router = user;
    if (!router->ipv6 || !count) {
        search_list(router, &router->routes->ipv6, 4, calls, count);
        return;
    }
    rte_be32_t addresses[NETVM_MAX_BULK][4];
    int32_t hops[NETVM_MAX_BULK];
    for (uint32_t i = 0; i < count; i++)
        nv_ipv6_to_wire(addresses[i], calls[i].registers + ADDRESS);
    rte_lpm6_lookup_bulk_func(router->ipv6, NV_DPDK_IPV6_ARRAY(addresses), hops, count);
    for (uint32_t i = 0; i < count; i++)
        report(router, &calls[i], hops[i] < 0 ? router->ipv6_default_hop : (uint32_t)hops[i]);
}

static bool look_up_ipv4(void *user, struct netvm_call *call) {
    look_up_ipv4_bulk(user, call, 1);
    return true;
}

static bool look_up_ipv6(void *user, struct netvm_call *call) {
    look_up_ipv6_bulk(user, call, 1);
    return true;
}

static void describe(const void *settings, struct netvm_shape *shape) {
    const struct nv_routes *routes = settings;
    const uint32_t result = NV_REGISTER(VALUE) | NV_REGISTER(FOUND);
    shape->register_count = REGISTER_COUNT;
    shape->dpdk_bytes = (needs_table(&routes->ipv4) ? nv_ipv4_table_bytes(&routes->ipv4) : 0) +
                        (needs_table(&routes->ipv6) ? nv_ipv6_table_bytes(&routes->ipv6) : 0);
    NV_ADD_OPERATION(shape, "lookup_ipv4", .reads = NV_REGISTER(ADDRESS), .writes = result,
                     .invoke = look_up_ipv4, .bulk = look_up_ipv4_bulk);
    NV_ADD_OPERATION(shape, "lookup_ipv6", .reads = NETVM_REGISTERS(ADDRESS, 4), .writes = result,
                     .invoke = look_up_ipv6, .bulk = look_up_ipv6_bulk);
}

NV_DEFINE_CONFIGURE(configure, .size = sizeof(struct nv_routes), .keys = NV_NAMES("routes", "file"),
                    .read = nv_routes_read, .describe = describe, .release = nv_routes_free)

static bool build_tables(struct router *router, int socket, struct nv_error *error) {
    const struct nv_routes *routes = router->routes;
    if (needs_table(&routes->ipv4)) {
        router->ipv4 = nv_ipv4_table_build(&routes->ipv4, socket, error);
        if (!router->ipv4)
            return false;
    }
    if (!needs_table(&routes->ipv6))
        return true;
    const struct nv_route *first = routes->ipv6.routes;
    router->ipv6_default_hop = first->prefix.length ? 0 : first->hop;
    router->ipv6 = nv_ipv6_table_build(&routes->ipv6, socket, error);
    return router->ipv6 != NULL;
}

static void destroy(struct netvm_state *state) {
    rte_fib_free(((struct router *)state)->ipv4);
    rte_lpm6_free(((struct router *)state)->ipv6);
    free(state);
}

static struct netvm_state *create(const void *settings, int socket, struct netvm_message *error) {
    struct router *router = nv_alloc(1, sizeof *router, nv_error_of(error));
    if (!router)
        return NULL;
    router->routes = settings;
    if (build_tables(router, socket, nv_error_of(error)))
        return &router->base;
    destroy(&router->base);
    return NULL;
}

const struct netvm_coprocessor nv_lpm_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "lpm",
    .configure = configure,
    .unconfigure = nv_routes_free,
    .create = create,
    .destroy = destroy,
};
