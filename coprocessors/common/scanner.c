#include "common/scanner.h"

#include "common/setup.h"

#include <stdlib.h>

bool nv_scanner_open(struct nv_scanner *scanner, uint32_t pattern_count, struct nv_error *error) {
    *scanner = (struct nv_scanner){
        .joined = nv_alloc(NV_MAX_PACKET, 1, error),
        .matches = nv_alloc(NV_MAX_MATCHES + pattern_count, sizeof *scanner->matches, error),
        .last_match = pattern_count ? nv_alloc(pattern_count, sizeof(uint64_t), error) : NULL,
    };
    return scanner->joined && scanner->matches && (scanner->last_match || !pattern_count);
}

void nv_scanner_close(struct nv_scanner *scanner) {
    hs_free_scratch(scanner->scratch);
    free(scanner->joined);
    free(scanner->matches);
    free(scanner->last_match);
}

bool nv_scanner_prepare(struct nv_scanner *scanner, const struct nv_database *database,
                        struct nv_error *error) {
    if (!database || !database->compiled)
        return true;
    hs_error_t status = hs_alloc_scratch(database->compiled, &scanner->scratch);
    return status == HS_SUCCESS ||
           nv_fail(error, "cannot allocate Hyperscan's scratch space: error %d", status);
}

const char *nv_scanner_view(struct nv_scanner *scanner, const struct nv_packet *packet,
                            uint32_t offset, uint32_t size) {
    struct nv_packet_range range = {packet, offset, size};
    uint8_t *piece = scanner->joined;
    if (nv_packet_next_piece(&range, &piece) == size)
        return (const char *)piece;
    if (size > NV_MAX_PACKET)
        return NULL;
    nv_packet_read(packet, offset, scanner->joined, size);
    return (const char *)scanner->joined;
}

void nv_scanner_start(struct nv_scanner *scanner, const struct nv_database *database) {
    scanner->database = database;
    scanner->count = scanner->fetched = scanner->dropped = 0;
    scanner->serial++;
}

static bool comes_after(struct nv_match a, struct nv_match b) {
    return a.end != b.end ? a.end > b.end : a.pattern > b.pattern;
}

int nv_scanner_record(unsigned pattern, unsigned long long start, unsigned long long end,
                      unsigned flags, void *context) {
    (void)start;
    (void)flags;
    struct nv_scanner *scanner = context;
    bool first = scanner->last_match && scanner->last_match[pattern] != scanner->serial;
    if (first) {
        scanner->last_match[pattern] = scanner->serial;
    } else if (scanner->count >= NV_MAX_MATCHES) {
        scanner->dropped++;
        return !scanner->last_match;
    }
    /* Hyperscan's order is nearly this one, but varies with the CPU and with how data is cut. */
    struct nv_match match = {end, pattern};
    uint32_t at = scanner->count++;
    for (; at > 0 && comes_after(scanner->matches[at - 1], match); at--)
        scanner->matches[at] = scanner->matches[at - 1];
    scanner->matches[at] = match;
    return 0;
}

bool nv_scanner_scan(struct nv_scanner *scanner, const struct nv_database *database,
                     const char *bytes, uint32_t size) {
    nv_scanner_start(scanner, database);
    if (!database->compiled)
        return true;
    hs_error_t status =
        hs_scan(database->compiled, bytes, size, 0, scanner->scratch, nv_scanner_record, scanner);
    return status == HS_SUCCESS || status == HS_SCAN_TERMINATED;
}

bool nv_scanner_next(struct nv_scanner *scanner, uint32_t *id, uint32_t *end) {
    *id = *end = 0;
    if (scanner->fetched == scanner->count)
        return false;
    struct nv_match match = scanner->matches[scanner->fetched++];
    *id = scanner->database->patterns.list.items[match.pattern].id;
    *end = (uint32_t)match.end;
    return true;
}
