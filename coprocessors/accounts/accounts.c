/* Packets and bytes of one-way flows, written as a line of JSON when a flow or the run ends. */
#include "builtin.h"
#include "common/hash.h"
#include "log/writer.h"

#include <rte_malloc.h>
#include <rte_prefetch.h>
#include <stdlib.h>

/* The key is the source, the destination, both ports, and then the VLAN and the protocol. */
enum {
    PORTS = 8,
    VLAN_AND_PROTOCOL,
    KEY_WORDS,
    BYTES = KEY_WORDS,
    FLAGS,
    REGISTER_COUNT,
};

enum {
    LARGEST_RING = 65535,
    LONGEST_TIMEOUT = 86400,
    /* The program calls `sweep` ten times a second, so each flow is looked at once in one. */
    SWEEPS_PER_ROUND = 10,
};

#define FIELDS                                                                                     \
    "src:ip dst:ip proto:proto sport:u32 dport:u32 vlan:u32 packets:u64 bytes:u64 "                \
    "tcp_flags:u32 first:time last:time reason:idle|active|stop"

enum reason {
    IDLE,
    ACTIVE,
    STOP,
};

struct settings {
    char *path;
    struct nv_event_format format;
    uint32_t capacity, idle_seconds, active_seconds;
};

struct account {
    uint64_t packets; /* 0 if the place is vacant */
    uint64_t bytes, first, last;
    uint32_t key[KEY_WORDS];
    uint32_t flags;
};

struct accounts {
    struct netvm_state base;
    const struct settings *settings;
    struct rte_hash *places;
    struct nv_log_writer writer;
    uint64_t now, uncounted;
    uint32_t open, cursor;
    struct account accounts[];
};

static uint32_t *put_u64(uint32_t *words, uint64_t value) {
    words[0] = (uint32_t)(value >> 32);
    words[1] = (uint32_t)value;
    return words + 2;
}

static void close_account(struct accounts *state, struct account *account, enum reason reason) {
    struct nv_event event = {.time = state->now};
    memcpy(event.words, account->key, PORTS * sizeof *event.words);
    uint32_t *word = event.words + PORTS;
    *word++ = account->key[VLAN_AND_PROTOCOL] & UINT16_MAX;
    *word++ = account->key[PORTS] >> 16;
    *word++ = account->key[PORTS] & UINT16_MAX;
    *word++ = account->key[VLAN_AND_PROTOCOL] >> 16;
    word = put_u64(put_u64(word, account->packets), account->bytes);
    *word++ = account->flags;
    word = put_u64(put_u64(word, account->first / 1000), account->last / 1000);
    *word = reason;
    if (state->writer.path)
        nv_log_writer_put(&state->writer, &event);
    rte_hash_del_key(state->places, account->key);
    account->packets = 0;
    state->open--;
}

static void close_if_due(struct accounts *state, struct account *account) {
    if (state->now - account->last >= state->settings->idle_seconds * NV_NANOSECONDS)
        close_account(state, account, IDLE);
    else if (state->now - account->first >= state->settings->active_seconds * NV_NANOSECONDS)
        close_account(state, account, ACTIVE);
}

static struct account *find_account(struct accounts *state, const struct netvm_call *call) {
    if (call->hint && call->hint <= state->settings->capacity) {
        struct account *hinted = &state->accounts[call->hint - 1];
        if (hinted->packets && !nv_words_differ(hinted->key, call->registers, KEY_WORDS))
            return hinted;
    }
    int place = rte_hash_lookup(state->places, call->registers);
    return place < 0 ? NULL : &state->accounts[place];
}

static struct account *open_account(struct accounts *state, const uint32_t *key) {
    int place = state->open < state->settings->capacity ? rte_hash_add_key(state->places, key) : -1;
    if (place < 0)
        return NULL;
    struct account *account = &state->accounts[place];
    *account = (struct account){.first = state->now};
    memcpy(account->key, key, sizeof account->key);
    state->open++;
    return account;
}

static bool count_packet(void *user, struct netvm_call *call) {
    struct accounts *state = user;
    state->now = NV_MAX(state->now, call->time);
    struct account *account = find_account(state, call);
    if (account)
        close_if_due(state, account);
    if (!account || !account->packets)
        account = open_account(state, call->registers);
    if (!account) {
        state->uncounted++;
        return true;
    }
    account->packets++;
    account->bytes += call->registers[BYTES];
    account->flags |= call->registers[FLAGS];
    account->last = state->now;
    return true;
}

static void advise(void *user, struct netvm_call *calls, uint32_t count) {
    const struct accounts *state = user;
    for (uint32_t first = 0; first < count; first += NV_HASH_BULK) {
        const void *keys[NV_HASH_BULK];
        int32_t places[NV_HASH_BULK];
        uint32_t size = NV_MIN(count - first, NV_HASH_BULK);
        for (uint32_t i = 0; i < size; i++)
            keys[i] = calls[first + i].registers;
        rte_hash_lookup_bulk(state->places, keys, size, places);
        for (uint32_t i = 0; i < size; i++) {
            calls[first + i].hint = places[i] < 0 ? 0 : (uint64_t)places[i] + 1;
            const struct account *account = &state->accounts[NV_MAX(places[i], 0)];
            rte_prefetch0(account);
            rte_prefetch0(&account->flags);
        }
    }
}

static bool sweep(void *user, struct netvm_call *call) {
    struct accounts *state = user;
    uint32_t capacity = state->settings->capacity;
    state->now = NV_MAX(state->now, call->time);
    for (uint32_t i = 0; state->open && i <= capacity / SWEEPS_PER_ROUND; i++) {
        if (state->accounts[state->cursor].packets)
            close_if_due(state, &state->accounts[state->cursor]);
        state->cursor = state->cursor + 1 == capacity ? 0 : state->cursor + 1;
    }
    return true;
}

static bool read_settings(void *result, const struct nv_parameters *parameters,
                          struct nv_error *error) {
    struct settings *settings = result;
    const json_t *object = parameters->object;
    const char *path = NULL;
    *settings = (struct settings){
        .capacity = NV_DEFAULT_CAPACITY, .idle_seconds = 15, .active_seconds = 300};
    if (!nv_json_string(object, "path", &path, error) ||
        !nv_json_u32(object, "capacity", NV_MIN_HASH_CAPACITY, NV_MAX_HASH_CAPACITY,
                     &settings->capacity, error) ||
        !nv_json_u32(object, "idle_timeout", 1, LONGEST_TIMEOUT, &settings->idle_seconds, error) ||
        !nv_json_u32(object, "active_timeout", 1, LONGEST_TIMEOUT, &settings->active_seconds,
                     error) ||
        !nv_event_format_parse(&settings->format, FIELDS, error))
        return false;
    return nv_log_resolve_path(parameters->anchor, path, &settings->path, error);
}

static void free_settings(void *context) {
    struct settings *settings = context;
    free(settings->path);
    free(settings->format.text);
    free(settings);
}

static size_t state_size(const struct settings *settings) {
    return sizeof(struct accounts) + settings->capacity * sizeof(struct account);
}

static void describe(const void *context, struct netvm_shape *shape) {
    const struct settings *settings = context;
    const uint32_t effects = NETVM_CHANGES_STATE | NETVM_READS_TIME;
    shape->register_count = REGISTER_COUNT;
    shape->dpdk_bytes = state_size(settings) + nv_hash_bytes(KEY_WORDS, settings->capacity);
    shape->output_path = settings->path;
    NV_ADD_OPERATION(shape, "count", .reads = NETVM_REGISTERS(0, REGISTER_COUNT),
                     .effects = effects, .invoke = count_packet, .advise = advise);
    NV_ADD_OPERATION(shape, "sweep", .effects = effects, .invoke = sweep);
}

NV_DEFINE_CONFIGURE(configure, .size = sizeof(struct settings),
                    .keys = NV_NAMES("path", "capacity", "idle_timeout", "active_timeout"),
                    .read = read_settings, .describe = describe, .release = free_settings)

static void destroy(struct netvm_state *base) {
    struct accounts *state = (struct accounts *)base;
    if (state->writer.path)
        nv_log_writer_close(&state->writer);
    rte_hash_free(state->places);
    rte_free(state);
}

static struct netvm_state *create(const void *context, int socket, struct netvm_message *message) {
    const struct settings *settings = context;
    struct nv_error *error = nv_error_of(message);
    struct accounts *state = nv_dpdk_alloc(state_size(settings), socket, error);
    if (!state)
        return NULL;
    state->settings = settings;
    state->places = nv_hash_create(KEY_WORDS, settings->capacity, socket, error);
    if (state->places &&
        (!settings->path || nv_log_writer_open(&state->writer, &settings->format, settings->path,
                                               NV_MIN(settings->capacity, LARGEST_RING), error)))
        return &state->base;
    destroy(&state->base);
    return NULL;
}

static bool start(struct netvm_state *base, bool replays, struct netvm_message *error) {
    struct nv_log_writer *writer = &((struct accounts *)base)->writer;
    return !writer->path || nv_log_writer_start(writer, replays, nv_error_of(error));
}

static bool stop(struct netvm_state *base, struct netvm_message *error) {
    struct accounts *state = (struct accounts *)base;
    state->writer.waits = true;
    for (uint32_t i = 0; state->open; i++)
        if (state->accounts[i].packets)
            close_account(state, &state->accounts[i], STOP);
    return !state->writer.path || nv_log_writer_stop(&state->writer, nv_error_of(error));
}

static void add_counters(const struct netvm_state *base, uint64_t *counters) {
    const struct accounts *state = (const struct accounts *)base;
    counters[0] += state->open;
    counters[1] += state->uncounted;
    counters[2] += state->writer.written;
    counters[3] += state->writer.overflow;
    counters[4] += state->writer.unwritten;
}

const struct netvm_coprocessor nv_accounts_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "accounts",
    .configure = configure,
    .unconfigure = free_settings,
    .create = create,
    .destroy = destroy,
    .counter_names = NV_NAMES("flows", "uncounted", "written", "overflow", "unwritten"),
    .add_counters = add_counters,
    .start = start,
    .stop = stop,
};
