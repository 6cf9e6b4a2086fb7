/* A `vi` port as a host on Ethernet: ARP, IPv4 and UDP around its datagrams. */
#pragma once

#include "vi/wire/counters.h"
#include "vi/wire/settings.h"

enum {
    NV_WIRE_IP_AND_UDP = 28,
    NV_WIRE_WRAPPING = ETHER_HDR_LEN + NV_WIRE_IP_AND_UDP, /* the bytes before a datagram */
    NV_WIRE_MOST_FRAME = ETHER_HDR_LEN + NV_WIRE_MOST_MTU,
    NV_WIRE_ARP_REPLIES = 64,
};

struct nv_wire_neighbor {
    uint32_t address;
    uint8_t mac[ETHER_ADDR_LEN];
    bool is_known, is_wanted;
    uint64_t trusted_until, quiet_until;
};

struct nv_wire_station {
    const struct nv_wire_settings *settings;
    struct nv_wire_neighbor neighbors[NV_WIRE_MAX_PEERS + 1]; /* by peer, and then the gateway */
    uint32_t wanted_count, reply_count;
    struct {
        uint32_t address;
        uint8_t mac[ETHER_ADDR_LEN];
    } replies[NV_WIRE_ARP_REPLIES];
};

struct nv_wire_payload {
    const uint8_t *bytes; /* NULL if the frame was ARP */
    uint32_t size, peer;
};

void nv_wire_station_start(struct nv_wire_station *station,
                           const struct nv_wire_settings *settings);

enum nv_wire_verdict nv_wire_unwrap(struct nv_wire_station *station, const uint8_t *frame,
                                    uint32_t size, uint64_t now, struct nv_wire_payload *payload);

/* Writes the headers before a datagram and returns the frame's size: 0 until ARP has an answer. */
uint32_t nv_wire_wrap(struct nv_wire_station *station, uint32_t peer, uint8_t *frame, uint32_t size,
                      uint64_t now);

/* The peer is silent, so its next hop may have a new MAC address. */
void nv_wire_doubt(struct nv_wire_station *station, uint32_t peer);

static inline bool nv_wire_has_arp(const struct nv_wire_station *station) {
    return station->wanted_count || station->reply_count;
}

/* Writes the next ARP frame, of which there must be one, and returns its size. */
uint32_t nv_wire_emit_arp(struct nv_wire_station *station, uint8_t *frame);
