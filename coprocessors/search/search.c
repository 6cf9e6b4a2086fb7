/* Literals and regular expressions, in one packet or across the packets of a numbered stream. */
#include "builtin.h"
#include "common/scanner.h"
#include "search/settings.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    OFFSET,
    LENGTH,
    STREAM,
    COUNT,
    ID,
    END,
    REGISTER_COUNT,
};

struct searcher {
    struct netvm_state base;
    const struct nv_search_settings *settings;
    atomic_uint_fast64_t dropped; /* several lcores may scan at once */
    hs_stream_t *streams[];       /* NULL if there are no patterns */
};

struct user {
    struct searcher *state;
    struct nv_scanner scanner;
};

static bool report(struct user *user, struct netvm_call *call) {
    if (user->scanner.dropped)
        atomic_fetch_add(&user->state->dropped, user->scanner.dropped);
    call->registers[COUNT] = user->scanner.count;
    return true;
}

static bool range_is_valid(const struct netvm_call *call) {
    return nv_packet_holds(nv_call_packet(call), call->registers[OFFSET], call->registers[LENGTH]);
}

static bool scan(void *context, struct netvm_call *call) {
    struct user *user = context;
    if (!range_is_valid(call))
        return false;
    uint32_t size = call->registers[LENGTH];
    const char *bytes =
        nv_scanner_view(&user->scanner, nv_call_packet(call), call->registers[OFFSET], size);
    return bytes && nv_scanner_scan(&user->scanner, user->state->settings->block, bytes, size) &&
           report(user, call);
}

static bool next_match(void *context, struct netvm_call *call) {
    struct nv_scanner *scanner = &((struct user *)context)->scanner;
    nv_scanner_next(scanner, &call->registers[ID], &call->registers[END]);
    call->registers[COUNT] = scanner->count - scanner->fetched;
    return true;
}

static bool get_stream(const struct searcher *state, const struct netvm_call *call,
                       hs_stream_t **stream) {
    if (call->registers[STREAM] >= state->settings->stream_count)
        return false;
    *stream = state->streams[call->registers[STREAM]];
    return true;
}

static bool scan_stream(void *context, struct netvm_call *call) {
    struct user *user = context;
    struct nv_scanner *scanner = &user->scanner;
    hs_stream_t *stream;
    if (!range_is_valid(call) || !get_stream(user->state, call, &stream))
        return false;
    nv_scanner_start(scanner, user->state->settings->stream);
    struct nv_packet_range range = {nv_call_packet(call), call->registers[OFFSET],
                                    call->registers[LENGTH]};
    uint8_t *piece;
    for (uint32_t size; stream && (size = nv_packet_next_piece(&range, &piece));)
        if (hs_scan_stream(stream, (const char *)piece, size, 0, scanner->scratch,
                           nv_scanner_record, scanner) != HS_SUCCESS)
            return false;
    return report(user, call);
}

static void advise_stream(void *context, struct netvm_call *calls, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        calls[i].hint = 0;
        hs_stream_t *stream;
        if (get_stream(((struct user *)context)->state, &calls[i], &stream))
            __builtin_prefetch(stream);
    }
}

static bool close_stream(void *context, struct netvm_call *call) {
    struct user *user = context;
    struct nv_scanner *scanner = &user->scanner;
    hs_stream_t *stream;
    if (!get_stream(user->state, call, &stream))
        return false;
    nv_scanner_start(scanner, user->state->settings->stream);
    if (stream &&
        hs_reset_stream(stream, 0, scanner->scratch, nv_scanner_record, scanner) != HS_SUCCESS)
        return false;
    return report(user, call);
}

static bool reset_stream(void *context, struct netvm_call *call) {
    hs_stream_t *stream;
    return get_stream(((struct user *)context)->state, call, &stream) &&
           (!stream || hs_reset_stream(stream, 0, NULL, NULL, NULL) == HS_SUCCESS);
}

static void describe(const void *settings, struct netvm_shape *shape) {
    const uint32_t range = NV_REGISTER(OFFSET) | NV_REGISTER(LENGTH);
    shape->register_count = REGISTER_COUNT;
    NV_ADD_OPERATION(shape, "scan", .reads = range, .writes = NV_REGISTER(COUNT),
                     .effects = NETVM_READS_PACKET, .invoke = scan);
    NV_ADD_OPERATION(shape, "next", .writes = NETVM_REGISTERS(COUNT, 3), .invoke = next_match);
    if (!((const struct nv_search_settings *)settings)->stream_count)
        return;
    NV_ADD_OPERATION(shape, "scan_stream", .reads = range | NV_REGISTER(STREAM),
                     .writes = NV_REGISTER(COUNT),
                     .effects = NETVM_CHANGES_STATE | NETVM_READS_PACKET, .invoke = scan_stream,
                     .advise = advise_stream);
    NV_ADD_OPERATION(shape, "close_stream", .reads = NV_REGISTER(STREAM),
                     .writes = NV_REGISTER(COUNT), .effects = NETVM_CHANGES_STATE,
                     .invoke = close_stream);
    NV_ADD_OPERATION(shape, "reset_stream", .reads = NV_REGISTER(STREAM),
                     .effects = NETVM_CHANGES_STATE, .invoke = reset_stream);
}

NV_DEFINE_CONFIGURE(configure, .size = sizeof(struct nv_search_settings),
                    .keys = NV_NAMES("patterns", "file", "streams"),
                    .read = nv_search_settings_read, .describe = describe,
                    .release = nv_search_settings_free)

static void destroy(struct netvm_state *base) {
    struct searcher *state = (struct searcher *)base;
    for (uint32_t i = 0; i < state->settings->stream_count && state->streams[i]; i++)
        hs_close_stream(state->streams[i], NULL, NULL, NULL);
    free(state);
}

static struct netvm_state *create(const void *context, int socket, struct netvm_message *error) {
    (void)socket;
    const struct nv_search_settings *settings = context;
    struct searcher *state = nv_alloc(
        1, sizeof *state + settings->stream_count * sizeof(hs_stream_t *), nv_error_of(error));
    if (!state)
        return NULL;
    state->settings = settings;
    /* Opening a stream allocates, so all are opened now and only reset later. */
    for (uint32_t i = 0; i < settings->stream_count && settings->stream->compiled; i++) {
        if (hs_open_stream(settings->stream->compiled, 0, &state->streams[i]) != HS_SUCCESS) {
            nv_error_set(nv_error_of(error), "out of memory after %u streams", i);
            destroy(&state->base);
            return NULL;
        }
    }
    return &state->base;
}

static void detach(void *user) {
    nv_scanner_close(&((struct user *)user)->scanner);
    free(user);
}

static void *attach(struct netvm_state *state, struct netvm_message *message) {
    struct nv_error *error = nv_error_of(message);
    struct user *user = nv_alloc(1, sizeof *user, error);
    if (!user)
        return NULL;
    user->state = (struct searcher *)state;
    const struct nv_search_settings *settings = user->state->settings;
    if (nv_scanner_open(&user->scanner, settings->block->patterns.list.count, error) &&
        nv_scanner_prepare(&user->scanner, settings->block, error) &&
        nv_scanner_prepare(&user->scanner, settings->stream, error))
        return user;
    detach(user);
    return NULL;
}

static void add_counters(const struct netvm_state *state, uint64_t *counters) {
    counters[0] += ((const struct searcher *)state)->dropped;
}

const struct netvm_coprocessor nv_search_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "search",
    .configure = configure,
    .unconfigure = nv_search_settings_free,
    .create = create,
    .destroy = destroy,
    .attach = attach,
    .detach = detach,
    .counter_names = NV_NAMES("matches_dropped"),
    .add_counters = add_counters,
};
