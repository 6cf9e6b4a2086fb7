/*
 * Each counter has one writer, which uses plain stores, and other threads read it as it moves.
 * These mark such reads, so that ThreadSanitizer reports every other race.
 */
#pragma once

#include <stdint.h>

static inline __attribute__((no_sanitize_thread)) uint64_t nv_peek(const uint64_t *counter) {
    return __atomic_load_n(counter, __ATOMIC_RELAXED);
}

/* For a statement that reads only counters. */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#define NV_PEEKING(statement)                                                                      \
    do {                                                                                           \
        AnnotateIgnoreReadsBegin(__FILE__, __LINE__);                                              \
        statement;                                                                                 \
        AnnotateIgnoreReadsEnd(__FILE__, __LINE__);                                                \
    } while (0)
#else
#define NV_PEEKING(statement) statement
#endif
