#include "base/checksum.h"

#include <endian.h>
#include <string.h>
#include <zlib.h>

uint16_t nv_checksum_sum(const void *bytes, size_t size) {
    /* The sum is the same in either byte order, so words are added as they lie in memory. */
    const uint8_t *at = bytes;
    uint64_t sum = 0;
    for (; size >= sizeof(uint32_t); at += sizeof(uint32_t), size -= sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, at, sizeof word);
        sum += word;
    }
    uint32_t tail = 0;
    memcpy(&tail, at, size);
    return be16toh(nv_checksum_fold(sum + tail));
}

uint32_t nv_crc32(uint32_t crc, const void *bytes, size_t size) {
    return size ? (uint32_t)crc32_z(crc, bytes, size) : crc;
}
