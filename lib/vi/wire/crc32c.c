#include "vi/wire/crc32c.h"

#include <string.h>

#define POLYNOMIAL 0x82f63b78U

static uint32_t table[UINT8_MAX + 1];

static __attribute__((constructor)) void fill_table(void) {
    for (uint32_t byte = 0; byte <= UINT8_MAX; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
        table[byte] = crc;
    }
}

static uint32_t add_bytes(uint32_t crc, const uint8_t *at, size_t size) {
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ table[(uint8_t)crc ^ at[i]];
    return crc;
}

uint32_t nv_crc32c_by_table(const void *bytes, size_t size) {
    return ~add_bytes(UINT32_MAX, bytes, size);
}

#ifdef __x86_64__
static __attribute__((target("sse4.2"))) uint32_t by_instruction(const uint8_t *at, size_t size) {
    uint64_t crc = UINT32_MAX;
    for (uint64_t word; size >= sizeof word; at += sizeof word, size -= sizeof word) {
        memcpy(&word, at, sizeof word);
        crc = __builtin_ia32_crc32di(crc, word);
    }
    return ~add_bytes((uint32_t)crc, at, size);
}
#endif

uint32_t nv_crc32c(const void *bytes, size_t size) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2"))
        return by_instruction(bytes, size);
#endif
    return nv_crc32c_by_table(bytes, size);
}
