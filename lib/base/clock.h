#pragma once

#include "base/macros.h"

#include <stdint.h>
#include <time.h>

static inline uint64_t nv_clock_nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NV_NANOSECONDS + (uint64_t)now.tv_nsec;
}

static inline double nv_monotonic_seconds(void) {
    return (double)nv_clock_nanoseconds(CLOCK_MONOTONIC) / NV_NANOSECONDS;
}

static inline void nv_sleep_microseconds(long microseconds) {
    struct timespec span = {microseconds / 1000000, microseconds % 1000000 * 1000};
    nanosleep(&span, NULL);
}
