/* The one function of zlib that the engines use, so that the runner needs only a C library. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint32_t crc32_z(uint32_t crc, const uint8_t *bytes, size_t size) {
    crc = ~crc;
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}
