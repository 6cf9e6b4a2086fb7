#include "lpm/tables.h"

#include "common/hash.h"
#include "ports/dpdk_compat.h"

#include <rte_errno.h>
#include <rte_rib.h>

enum {
    FIRST_LEVEL_ENTRIES = 1 << 24,
    GROUP_ENTRIES = 256,
    GROUP_UNIT = 64,     /* rte_fib rounds its number of groups up to this */
    SPARE_GROUPS = 2,    /* and wants some free while it adds a route */
    RIB_ROUTES = 4,      /* see add_ipv4_routes() */
    RIB_BYTES = 1 << 19, /* mostly a mempool's own header */
    IPV6_GROUP_BYTES = GROUP_ENTRIES * 4 + 16,
    IPV6_RULE_WORDS = 5,
};

static uint32_t ipv4_groups(const struct nv_route_family *family) {
    return NV_ROUND_UP(family->group_count + SPARE_GROUPS, GROUP_UNIT);
}

/* An entry holds a hop or a group's number, and one bit to say which. */
static enum rte_fib_dir24_8_nh_sz ipv4_entry_size(const struct nv_route_family *family) {
    uint32_t largest = NV_MAX(family->hop_count - 1, ipv4_groups(family));
    if (largest <= INT8_MAX)
        return RTE_FIB_DIR24_8_1B;
    return largest <= INT16_MAX ? RTE_FIB_DIR24_8_2B : RTE_FIB_DIR24_8_4B;
}

size_t nv_ipv4_table_bytes(const struct nv_route_family *family) {
    size_t entries = FIRST_LEVEL_ENTRIES + (size_t)ipv4_groups(family) * GROUP_ENTRIES;
    return (entries << ipv4_entry_size(family)) + ipv4_groups(family) / 8 + RIB_BYTES;
}

/*
 * rte_fib keeps a tree of all routes, at up to 384 bytes each, to know which entries a change must
 * leave alone. Here no route is added after one that it covers, and none changes later, so the tree
 * can forget them. The latest stays, which tells rte_fib when the next one shares its group.
 */
static int add_ipv4_routes(struct rte_fib *fib, const struct nv_route_family *family) {
    const struct nv_prefix *latest = NULL;
    for (uint32_t i = 0; i < family->count; i++) {
        const struct nv_route *route = &family->routes[i];
        int status = rte_fib_add(fib, route->prefix.words[0], route->prefix.length, route->hop);
        if (status < 0)
            return -status;
        if (latest)
            rte_rib_remove(rte_fib_get_rib(fib), latest->words[0], latest->length);
        latest = &route->prefix;
    }
    return 0;
}

struct rte_fib *nv_ipv4_table_build(const struct nv_route_family *family, int socket,
                                    struct nv_error *error) {
    char name[NV_DPDK_NAME_SIZE];
    nv_dpdk_name(name);
    struct rte_fib_conf options = {
        .type = RTE_FIB_DIR24_8,
        .max_routes = RIB_ROUTES,
        .dir24_8 = {.nh_sz = ipv4_entry_size(family), .num_tbl8 = ipv4_groups(family)},
    };
    rte_errno = 0;
    struct rte_fib *fib = rte_fib_create(name, socket, &options);
    int cause = fib ? add_ipv4_routes(fib, family) : rte_errno;
    if (fib && !cause)
        return fib;
    rte_fib_free(fib);
    nv_dpdk_fail(error, "the IPv4 table", cause);
    return NULL;
}

size_t nv_ipv6_table_bytes(const struct nv_route_family *family) {
    /* rte_lpm6 keeps its rules in a hash table with a fifth and 64 entries to spare. */
    return FIRST_LEVEL_ENTRIES * sizeof(uint32_t) +
           (size_t)(family->group_count + SPARE_GROUPS) * IPV6_GROUP_BYTES +
           nv_hash_bytes(IPV6_RULE_WORDS, family->count + family->count / 5 + 65);
}

static int add_ipv6_routes(struct rte_lpm6 *lpm, const struct nv_route_family *family) {
    for (uint32_t i = 0; i < family->count; i++) {
        const struct nv_route *route = &family->routes[i];
        if (!route->prefix.length)
            continue;
        rte_be32_t address[4];
        nv_ipv6_to_wire(address, route->prefix.words);
        int status = rte_lpm6_add(lpm, NV_DPDK_IPV6(address), route->prefix.length, route->hop);
        if (status < 0)
            return -status;
    }
    return 0;
}

struct rte_lpm6 *nv_ipv6_table_build(const struct nv_route_family *family, int socket,
                                     struct nv_error *error) {
    char name[NV_DPDK_NAME_SIZE];
    nv_dpdk_name(name);
    struct rte_lpm6_config options = {.max_rules = family->count,
                                      .number_tbl8s = family->group_count + SPARE_GROUPS};
    rte_errno = 0;
    struct rte_lpm6 *lpm = rte_lpm6_create(name, socket, &options);
    int cause = lpm ? add_ipv6_routes(lpm, family) : rte_errno;
    if (lpm && !cause)
        return lpm;
    rte_lpm6_free(lpm);
    nv_dpdk_fail(error, "the IPv6 table", cause);
    return NULL;
}
