/*
 * A third party's coprocessor: a count-min sketch, which estimates a total for any number of keys
 * in fixed memory. An estimate is never too low. It finds heavy senders, for example.
 *
 *     cc -O2 -shared -fPIC -o sketch.so sketch.c
 *
 * R0 is the key, R1 an amount and R2 the estimate.
 * Operation 0 adds the amount and gives the new estimate; 1 only gives it; 2 starts afresh.
 */
#include <netvm_coprocessor.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    KEY,
    AMOUNT,
    ESTIMATE,
    REGISTER_COUNT,
};

enum {
    ROWS = 4,
    COLUMNS = 1 << 16, /* each row takes 16 bits of one hash */
};

struct sketch {
    struct netvm_state base;
    uint64_t total;
    uint32_t cells[ROWS][COLUMNS];
};

static uint32_t *cell_of(struct sketch *sketch, uint32_t key, int row) {
    uint64_t hash = key * 0x9e3779b97f4a7c15ULL;
    hash = (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9ULL;
    hash ^= hash >> 32;
    return &sketch->cells[row][(hash >> 16 * row) % COLUMNS];
}

static bool estimate(void *user, struct netvm_call *call) {
    uint32_t least = UINT32_MAX;
    for (int row = 0; row < ROWS; row++) {
        uint32_t count = *cell_of(user, call->registers[KEY], row);
        least = count < least ? count : least;
    }
    call->registers[ESTIMATE] = least;
    return true;
}

static bool add(void *user, struct netvm_call *call) {
    struct sketch *sketch = user;
    uint32_t amount = call->registers[AMOUNT];
    for (int row = 0; row < ROWS; row++) {
        uint32_t *cell = cell_of(sketch, call->registers[KEY], row);
        *cell = amount > UINT32_MAX - *cell ? UINT32_MAX : *cell + amount;
    }
    sketch->total += amount;
    return estimate(sketch, call);
}

/* netvm calls this once a burst, so that the cache misses of all its packets overlap. */
static void prefetch(void *user, struct netvm_call *calls, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        for (int row = 0; row < ROWS; row++)
            __builtin_prefetch(cell_of(user, calls[i].registers[KEY], row));
}

static bool clear(void *user, struct netvm_call *call) {
    (void)call;
    struct sketch *sketch = user;
    memset(sketch->cells, 0, sizeof sketch->cells);
    return true;
}

static struct netvm_shape sketch_shape = {
    .register_count = REGISTER_COUNT,
    .operation_count = 3,
    .operations =
        {
            {.name = "add",
             .reads = 1 << KEY | 1 << AMOUNT,
             .writes = 1 << ESTIMATE,
             .effects = NETVM_CHANGES_STATE,
             .invoke = add,
             .advise = prefetch},
            {.name = "estimate",
             .reads = 1 << KEY,
             .writes = 1 << ESTIMATE,
             .invoke = estimate,
             .advise = prefetch},
            {.name = "clear", .effects = NETVM_CHANGES_STATE, .invoke = clear},
        },
};

static void *configure(const char *parameters, const char *anchor, struct netvm_shape *shape,
                       struct netvm_message *error) {
    (void)anchor;
    if (strchr(parameters, '"')) {
        snprintf(error->text, sizeof error->text, "parameters: a sketch takes none");
        return NULL;
    }
    *shape = sketch_shape;
    return &sketch_shape; /* with no settings to keep, anything but NULL will do */
}

static void unconfigure(void *settings) {
    (void)settings;
}

static struct netvm_state *create(const void *settings, int socket, struct netvm_message *error) {
    (void)settings;
    (void)socket;
    struct sketch *sketch = calloc(1, sizeof *sketch);
    if (!sketch)
        snprintf(error->text, sizeof error->text, "out of memory");
    return (struct netvm_state *)sketch;
}

static void destroy(struct netvm_state *state) {
    free(state);
}

static void add_counters(const struct netvm_state *state, uint64_t *counters) {
    counters[0] += ((const struct sketch *)state)->total;
}

const struct netvm_coprocessor netvm_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "sketch",
    .configure = configure,
    .unconfigure = unconfigure,
    .create = create,
    .destroy = destroy,
    .counter_names = (const char *const[]){"total", NULL},
    .add_counters = add_counters,
};
