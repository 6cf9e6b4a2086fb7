/* Builds DPDK's tables, each as small as its routes allow. They map addresses to hops. */
#pragma once

#include "lpm/routes.h"

#include <rte_byteorder.h>
#include <rte_fib.h>
#include <rte_lpm6.h>

size_t nv_ipv4_table_bytes(const struct nv_route_family *family);
struct rte_fib *nv_ipv4_table_build(const struct nv_route_family *family, int socket,
                                    struct nv_error *error);

size_t nv_ipv6_table_bytes(const struct nv_route_family *family);
/* rte_lpm6 cannot hold ::/0, so that route is left out. */
struct rte_lpm6 *nv_ipv6_table_build(const struct nv_route_family *family, int socket,
                                     struct nv_error *error);

static inline void nv_ipv6_to_wire(rte_be32_t wire[4], const uint32_t words[4]) {
    for (int i = 0; i < 4; i++)
        wire[i] = rte_cpu_to_be_32(words[i]);
}
