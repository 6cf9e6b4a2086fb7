/* Writing headers and their checksums. */
#pragma once

#include "base/headers.h"

#include <endian.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>

/* As nv_checksum_fold(), without a branch: the high half of x + rotate(x) is their carried sum. */
static inline uint16_t nv_fold_sum(uint64_t sum) {
    uint32_t half = (uint32_t)((sum + (sum << 32 | sum >> 32)) >> 32);
    return (uint16_t)((half + (half << 16 | half >> 16)) >> 16);
}

/* What a sum of words counts for when they lie at an odd offset (RFC 1071, section 2). */
static inline uint64_t nv_sum_at(uint64_t sum, uint32_t offset) {
    return sum << (offset % 2 * 8);
}
