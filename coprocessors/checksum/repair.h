#pragma once

#include "base/packet.h"

/* Programs see these bits. */
enum {
    NV_REPAIRED_IPV4 = 1,
    NV_REPAIRED_TRANSPORT = 2,
};

/* Recomputes a frame's IPv4 header checksum and its TCP, UDP or ICMP one. Returns which it set. */
uint32_t nv_repair_checksums(struct nv_packet *packet);
