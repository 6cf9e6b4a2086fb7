/* What a config says about a `vi` port. Addresses are IPv4, in the host's byte order. */
#pragma once

#include <net/ethernet.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    NV_WIRE_MAX_PEERS = 256,
    NV_WIRE_LEAST_MTU = 576,
    NV_WIRE_MOST_MTU = 9000,
};

struct nv_wire_settings {
    uint32_t address, mask, gateway; /* a gateway of 0 is none */
    uint8_t mac[ETHER_ADDR_LEN];
    uint32_t udp_port, mtu;
    uint64_t timeout; /* nanoseconds of silence that break a link */
    uint32_t peer_count, peers[NV_WIRE_MAX_PEERS];
};

/* The position of an address among the peers, or -1. */
static inline int nv_wire_find_peer(const struct nv_wire_settings *settings, uint32_t address) {
    for (uint32_t i = 0; i < settings->peer_count; i++)
        if (settings->peers[i] == address)
            return (int)i;
    return -1;
}

static inline bool nv_wire_is_on_link(const struct nv_wire_settings *settings, uint32_t address) {
    return !((address ^ settings->address) & settings->mask);
}
