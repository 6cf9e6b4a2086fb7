/* The routes of the coprocessor `lpm`, as the kernel's trie takes them. */
#pragma once

#include "base/vector.h"

/* Registers, after the address. */
enum {
    XDP_ROUTE_VALUE = 4,
    XDP_ROUTE_FOUND,
};

static inline uint32_t xdp_address_words(bool is_ipv6) {
    return is_ipv6 ? 4 : 1;
}

/* Appends each route's length, address and value, and gives their number. */
uint32_t xdp_list_routes(const void *settings, bool is_ipv6, nv_buffer *rows);
