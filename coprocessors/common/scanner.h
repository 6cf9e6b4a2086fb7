/* What one NetPE needs to search packets, all allocated ahead, and its latest matches. */
#pragma once

#include "base/packet.h"
#include "common/patterns.h"

enum {
    NV_MAX_MATCHES = 1600
};

struct nv_match {
    uint64_t end;
    uint32_t pattern; /* a position in the set */
};

struct nv_scanner {
    hs_scratch_t *scratch;
    uint8_t *joined; /* a chained range, made contiguous */
    const struct nv_database *database;
    struct nv_match *matches; /* by end, then by pattern */
    uint32_t count, fetched;
    uint32_t dropped;
    uint64_t serial;
    uint64_t *last_match; /* optional: for each pattern, the serial of the last scan it matched */
};

/*
 * A scan keeps NV_MAX_MATCHES. With a `pattern_count`, it also keeps each pattern's first match,
 * so that a flood of one pattern cannot hide another. Close the scanner even if this fails.
 */
bool nv_scanner_open(struct nv_scanner *scanner, uint32_t pattern_count, struct nv_error *error);
void nv_scanner_close(struct nv_scanner *scanner);

/* Makes the scanner fit for one more database. */
bool nv_scanner_prepare(struct nv_scanner *scanner, const struct nv_database *database,
                        struct nv_error *error);

/* A range inside the packet as contiguous bytes, valid until the next call. NULL if too long. */
const char *nv_scanner_view(struct nv_scanner *scanner, const struct nv_packet *packet,
                            uint32_t offset, uint32_t size);

/* Forgets the matches. Those that follow belong to `database`. */
void nv_scanner_start(struct nv_scanner *scanner, const struct nv_database *database);

/* Hyperscan's callback. The context is the scanner. */
int nv_scanner_record(unsigned pattern, unsigned long long start, unsigned long long end,
                      unsigned flags, void *context);

bool nv_scanner_scan(struct nv_scanner *scanner, const struct nv_database *database,
                     const char *bytes, uint32_t size);

/* Takes the next match. If there is none, yields zeros and false. */
bool nv_scanner_next(struct nv_scanner *scanner, uint32_t *id, uint32_t *end);
