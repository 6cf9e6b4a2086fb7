/* The dialect's `lookup_ex`: several tables, which the program itself makes and shapes. */
#include "builtin.h"
#include "common/table.h"

#include <rte_malloc.h>
#include <stdlib.h>
#include <string.h>

enum {
    TABLE = 0,
    OPERAND = 1,
    KEY_BYTES = 2,
    VALUE_WORDS = 3,
    APPENDED_BYTES = 5,
    DATA = 6,
    HIT = 7,
    REGISTER_COUNT,
};

enum {
    MAX_TABLES = 64,
    MAX_KEY_WORDS = 16,
    MAX_VALUE_WORDS = 16,
};

struct settings {
    uint32_t capacity, max_tables;
};

struct tables {
    struct netvm_state base;
    struct settings settings;
    int socket;
    uint32_t count;
    uint32_t key_bytes[MAX_TABLES];
    struct nv_table tables[MAX_TABLES];
};

/* One NetPE's work on one table. It selects by key, since another NetPE may delete the entry. */
struct cursor {
    uint32_t pending_key[MAX_KEY_WORDS], selected_key[MAX_KEY_WORDS];
    uint32_t key_bytes, value_words; /* appended so far */
    bool selected;
};

struct user {
    struct tables *state;
    struct cursor cursors[];
};

/* What an operation works on. */
struct target {
    struct nv_table *table;
    struct cursor *cursor;
    uint32_t key_bytes;
    uint32_t *registers;
};

static void close_tables(struct tables *state) {
    for (uint32_t i = 0; i < state->count; i++)
        nv_table_close(&state->tables[i]);
}

static bool create_tables(void *context, struct netvm_call *call) {
    struct tables *state = ((struct user *)context)->state;
    if (call->registers[TABLE] > state->settings.max_tables)
        return false;
    close_tables(state);
    state->count = call->registers[TABLE];
    return true;
}

static bool shape_table(void *context, struct netvm_call *call) {
    struct user *user = context;
    struct tables *state = user->state;
    uint32_t number = call->registers[TABLE];
    uint32_t key_bytes = call->registers[KEY_BYTES];
    struct nv_table_shape shape = {(key_bytes + 3) / 4, call->registers[VALUE_WORDS],
                                   state->settings.capacity};
    if (number >= state->count || !key_bytes || key_bytes > MAX_KEY_WORDS * sizeof(uint32_t) ||
        shape.value_words > MAX_VALUE_WORDS)
        return false;
    nv_table_close(&state->tables[number]);
    state->key_bytes[number] = key_bytes;
    user->cursors[number] = (struct cursor){0};
    struct nv_error unseen;
    return nv_table_open(&state->tables[number], shape, state->socket, &unseen);
}

static bool append_key(const struct target *target) {
    struct cursor *cursor = target->cursor;
    uint32_t size = target->registers[APPENDED_BYTES];
    if ((size != 2 && size != 4) || cursor->key_bytes + size > target->key_bytes)
        return false;
    uint8_t *key = (uint8_t *)cursor->pending_key;
    while (size--)
        key[cursor->key_bytes++] = (uint8_t)(target->registers[OPERAND] >> 8 * size);
    return true;
}

static void select_pending(struct cursor *cursor, bool present) {
    memcpy(cursor->selected_key, cursor->pending_key, sizeof cursor->selected_key);
    cursor->selected = present;
}

static bool get_selected(const struct target *target, uint32_t *value) {
    return target->cursor->selected &&
           nv_table_get(target->table, target->cursor->selected_key, value);
}

static bool set_word(const struct target *target, uint32_t index, uint32_t word) {
    if (index >= target->table->shape.value_words)
        return false;
    uint32_t value[MAX_VALUE_WORDS];
    if (get_selected(target, value)) {
        value[index] = word;
        nv_table_put(target->table, target->cursor->selected_key, value);
    }
    return true;
}

static bool append_value(const struct target *target) {
    struct cursor *cursor = target->cursor;
    uint32_t value[MAX_VALUE_WORDS] = {target->registers[OPERAND]};
    if (cursor->value_words == 0)
        select_pending(cursor,
                       nv_table_put(target->table, cursor->pending_key, value) != NV_TABLE_FULL);
    else if (!set_word(target, cursor->value_words, value[0]))
        return false;
    cursor->value_words++;
    return true;
}

static bool select_entry(const struct target *target) {
    uint32_t value[MAX_VALUE_WORDS];
    select_pending(target->cursor, nv_table_get(target->table, target->cursor->pending_key, value));
    target->registers[HIT] = target->cursor->selected;
    return true;
}

static bool read_word(const struct target *target) {
    uint32_t index = target->registers[OPERAND];
    if (index >= target->table->shape.value_words)
        return false;
    uint32_t value[MAX_VALUE_WORDS];
    target->registers[DATA] = get_selected(target, value) ? value[index] : 0;
    return true;
}

static bool write_word(const struct target *target) {
    return set_word(target, target->registers[OPERAND], target->registers[DATA]);
}

static bool delete_entry(const struct target *target) {
    if (target->cursor->selected)
        nv_table_delete(target->table, target->cursor->selected_key);
    target->cursor->selected = false;
    return true;
}

static bool reset(const struct target *target) {
    *target->cursor = (struct cursor){0};
    return true;
}

static bool on_table(struct user *user, struct netvm_call *call,
                     bool (*operation)(const struct target *)) {
    struct tables *state = user->state;
    uint32_t number = call->registers[TABLE];
    return number < state->count && state->tables[number].hash &&
           operation(&(struct target){&state->tables[number], &user->cursors[number],
                                      state->key_bytes[number], call->registers});
}

#define DEFINE_INVOKE(operation)                                                                   \
    static bool invoke_##operation(void *user, struct netvm_call *call) {                          \
        return on_table(user, call, operation);                                                    \
    }
DEFINE_INVOKE(append_key)
DEFINE_INVOKE(append_value)
DEFINE_INVOKE(select_entry)
DEFINE_INVOKE(read_word)
DEFINE_INVOKE(write_word)
DEFINE_INVOKE(delete_entry)
DEFINE_INVOKE(reset)

static bool read_settings(void *result, const struct nv_parameters *parameters,
                          struct nv_error *error) {
    struct settings *settings = result;
    settings->max_tables = 8;
    return nv_table_read_capacity(parameters, &settings->capacity, error) &&
           nv_json_u32(parameters->object, "tables", 1, MAX_TABLES, &settings->max_tables, error);
}

static void describe(const void *context, struct netvm_shape *shape) {
    const struct settings *settings = context;
    const struct nv_table_shape largest = {MAX_KEY_WORDS, MAX_VALUE_WORDS, settings->capacity};
    const uint32_t table = NV_REGISTER(TABLE);
    const uint32_t operand = table | NV_REGISTER(OPERAND);
    shape->register_count = REGISTER_COUNT;
    shape->dpdk_bytes = settings->max_tables * nv_table_bytes(largest);
    NV_ADD_OPERATION(shape, "create", .reads = table, .effects = NETVM_CHANGES_STATE,
                     .invoke = create_tables);
    NV_ADD_OPERATION(shape, "shape",
                     .reads = table | NV_REGISTER(KEY_BYTES) | NV_REGISTER(VALUE_WORDS),
                     .effects = NETVM_CHANGES_STATE, .invoke = shape_table);
    NV_ADD_OPERATION(shape, "append_key", .reads = operand | NV_REGISTER(APPENDED_BYTES),
                     .invoke = invoke_append_key);
    NV_ADD_OPERATION(shape, "append_value", .reads = operand, .effects = NETVM_CHANGES_STATE,
                     .invoke = invoke_append_value);
    NV_ADD_OPERATION(shape, "select", .reads = table, .writes = NV_REGISTER(HIT),
                     .invoke = invoke_select_entry);
    NV_ADD_OPERATION(shape, "read", .reads = operand, .writes = NV_REGISTER(DATA),
                     .invoke = invoke_read_word);
    NV_ADD_OPERATION(shape, "write", .reads = operand | NV_REGISTER(DATA),
                     .effects = NETVM_CHANGES_STATE, .invoke = invoke_write_word);
    NV_ADD_OPERATION(shape, "delete", .reads = table, .effects = NETVM_CHANGES_STATE,
                     .invoke = invoke_delete_entry);
    NV_ADD_OPERATION(shape, "reset", .reads = table, .invoke = invoke_reset);
}

NV_DEFINE_CONFIGURE(configure, .size = sizeof(struct settings),
                    .keys = NV_NAMES("capacity", "tables"), .read = read_settings,
                    .describe = describe)

static struct netvm_state *create(const void *settings, int socket, struct netvm_message *error) {
    struct tables *state = nv_dpdk_alloc(sizeof *state, socket, nv_error_of(error));
    if (!state)
        return NULL;
    state->settings = *(const struct settings *)settings;
    state->socket = socket;
    return &state->base;
}

static void destroy(struct netvm_state *state) {
    close_tables((struct tables *)state);
    rte_free(state);
}

static void *attach(struct netvm_state *base, struct netvm_message *error) {
    struct tables *state = (struct tables *)base;
    size_t cursors_size = state->settings.max_tables * sizeof(struct cursor);
    struct user *user = nv_alloc(1, sizeof *user + cursors_size, nv_error_of(error));
    if (user)
        user->state = state;
    return user;
}

static void add_counters(const struct netvm_state *base, uint64_t *counters) {
    const struct tables *state = (const struct tables *)base;
    for (uint32_t i = 0; i < state->count; i++)
        nv_table_add_counters(&state->tables[i], counters);
}

const struct netvm_coprocessor nv_lookup_ex_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "lookup_ex",
    .configure = configure,
    .unconfigure = free,
    .create = create,
    .destroy = destroy,
    .attach = attach,
    .detach = free,
    .counter_names = nv_table_counter_names,
    .add_counters = add_counters,
};
