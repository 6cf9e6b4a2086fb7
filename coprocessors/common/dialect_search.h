/* What the dialect's `regexp` and `stringmatching` have in common. */
#pragma once

#include "common/scanner.h"
#include "common/setup.h"

/* A cursor over an init block, whose numbers are in host order. */
struct nv_init_block {
    const uint8_t *bytes;
    size_t size;
};

/* These name `what` they were reading if the block ends early. */
bool nv_init_block_number(struct nv_init_block *block, void *number, size_t size, const char *what,
                          struct nv_error *error);
bool nv_init_block_bytes(struct nv_init_block *block, const uint8_t **bytes, size_t size,
                         const char *what, struct nv_error *error);

/* The first member of each one's `user`. */
struct nv_dialect_searcher {
    struct nv_scanner scanner;
    /* Searches with the pattern or group in `*selection`, and leaves the match count there. */
    bool (*search)(void *user, uint32_t *selection, const char *bytes, uint32_t size);
};

/* Makes a zeroed `user` of `size` bytes, with its searcher set up. */
void *nv_dialect_searcher_new(size_t size,
                              bool (*search)(void *, uint32_t *, const char *, uint32_t),
                              struct nv_error *error);
void nv_dialect_searcher_free(struct nv_dialect_searcher *searcher);

/* Describes all four operations. `fetch` reads R0 and writes `fetched` registers from R0 on. */
void nv_dialect_search_describe(struct netvm_shape *shape,
                                bool (*fetch)(void *, struct netvm_call *), uint32_t fetched);

/* What a fetch does to R0. */
static inline void nv_dialect_count_down(struct netvm_call *call) {
    call->registers[0] -= call->registers[0] > 0;
}
