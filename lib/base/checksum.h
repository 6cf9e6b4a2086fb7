/* The Internet checksum (RFC 1071) and the CRC-32 of Ethernet. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The ones' complement sum of big-endian 16-bit words, folded to 16 bits and not inverted. */
uint16_t nv_checksum_sum(const void *bytes, size_t size);

static inline uint16_t nv_checksum_fold(uint64_t sum) {
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)sum;
}

/* Continues `crc`, which starts at 0, over more bytes. */
uint32_t nv_crc32(uint32_t crc, const void *bytes, size_t size);
