/* Hides the differences between the DPDK versions that netvm supports. */
#pragma once

#include <rte_version.h>
#include <stdint.h>

/* What DPDK's calls take an IPv6 address, or an array of them, as. Both are 16 bytes each. */
#if RTE_VERSION >= RTE_VERSION_NUM(24, 11, 0, 0)
#include <rte_ip6.h>
#define NV_DPDK_IPV6(bytes) ((const struct rte_ipv6_addr *)(bytes))
#define NV_DPDK_IPV6_ARRAY(bytes) ((struct rte_ipv6_addr *)(bytes))
#else
#define NV_DPDK_IPV6(bytes) ((const uint8_t *)(bytes))
#define NV_DPDK_IPV6_ARRAY(bytes) ((uint8_t(*)[16])(bytes))
#endif
