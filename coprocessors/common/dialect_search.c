#include "common/dialect_search.h"

#include <stdlib.h>
#include <string.h>

enum {
    SELECTION,
    OFFSET,
    LENGTH,
    REGISTER_COUNT = 4,
};

bool nv_init_block_bytes(struct nv_init_block *block, const uint8_t **bytes, size_t size,
                         const char *what, struct nv_error *error) {
    if (size > block->size)
        return nv_fail(error, "the data ends inside %s", what);
    *bytes = block->bytes;
    block->bytes += size;
    block->size -= size;
    return true;
}

bool nv_init_block_number(struct nv_init_block *block, void *number, size_t size, const char *what,
                          struct nv_error *error) {
    const uint8_t *bytes;
    if (!nv_init_block_bytes(block, &bytes, size, what, error))
        return false;
    memcpy(number, bytes, size);
    return true;
}

void *nv_dialect_searcher_new(size_t size,
                              bool (*search)(void *, uint32_t *, const char *, uint32_t),
                              struct nv_error *error) {
    struct nv_dialect_searcher *searcher = nv_alloc(1, size, error);
    if (!searcher)
        return NULL;
    searcher->search = search;
    if (nv_scanner_open(&searcher->scanner, 0, error))
        return searcher;
    nv_dialect_searcher_free(searcher);
    return NULL;
}

void nv_dialect_searcher_free(struct nv_dialect_searcher *searcher) {
    nv_scanner_close(&searcher->scanner);
    free(searcher);
}

/* The dialect sets no bounds on the window, so it is cut to the packet. */
static bool search_from(struct nv_dialect_searcher *searcher, struct netvm_call *call,
                        uint32_t offset) {
    const struct nv_packet *packet = nv_call_packet(call);
    offset = NV_MIN(offset, packet->length);
    uint32_t size = NV_MIN(call->registers[LENGTH], packet->length - offset);
    const char *bytes = nv_scanner_view(&searcher->scanner, packet, offset, size);
    return bytes && searcher->search(searcher, &call->registers[SELECTION], bytes, size);
}

static bool search_start(void *user, struct netvm_call *call) {
    return search_from(user, call, 0);
}

static bool search_window(void *user, struct netvm_call *call) {
    return search_from(user, call, call->registers[OFFSET]);
}

void nv_dialect_search_describe(struct netvm_shape *shape,
                                bool (*fetch)(void *, struct netvm_call *), uint32_t fetched) {
    const uint32_t selection = NV_REGISTER(SELECTION);
    shape->register_count = REGISTER_COUNT;
    NV_ADD_OPERATION(shape, "nothing", .netil = "ret\n");
    NV_ADD_OPERATION(shape, "search", .reads = selection | NV_REGISTER(LENGTH), .writes = selection,
                     .effects = NETVM_READS_PACKET, .invoke = search_start);
    NV_ADD_OPERATION(shape, "search_from",
                     .reads = selection | NV_REGISTER(OFFSET) | NV_REGISTER(LENGTH),
                     .writes = selection, .effects = NETVM_READS_PACKET, .invoke = search_window);
    NV_ADD_OPERATION(shape, "fetch", .reads = selection, .writes = NETVM_REGISTERS(0, fetched),
                     .invoke = fetch);
}
