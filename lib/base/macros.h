#pragma once

#define NV_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define NV_MIN(a, b) ((a) < (b) ? (a) : (b))
#define NV_MAX(a, b) ((a) > (b) ? (a) : (b))
#define NV_ROUND_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))

#define nv_likely(condition) __builtin_expect(!!(condition), 1)
#define nv_unlikely(condition) __builtin_expect(!!(condition), 0)
#define NV_ALWAYS_INLINE inline __attribute__((always_inline))

#define NV_NANOSECONDS 1000000000ULL

/* Room for the name of a port, NetPE, label or drop reason, with its terminator. */
#define NV_NAME_SIZE 128
