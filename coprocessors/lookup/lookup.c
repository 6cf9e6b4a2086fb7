/*
 * The dialect's `lookup`. The pending key lives in hidden registers, so that building it compiles
 * to moves and searching for it is a pure function that can be batched.
 */
#include "builtin.h"
#include "common/table_state.h"

enum {
    DATA,
    HIT,
    KEY, /* the number of words appended, then those words, newest first */
    MAX_APPENDED = 16,
    KEY_WORDS = 1 + MAX_APPENDED,
};

/* The count stops at 17, where `cmp` gives 0, and so marks a key that is too long. */
static const char append[] = "locload 17 locstore 18  locload 16 locstore 17\n"
                             "locload 15 locstore 16  locload 14 locstore 15\n"
                             "locload 13 locstore 14  locload 12 locstore 13\n"
                             "locload 11 locstore 12  locload 10 locstore 11\n"
                             "locload 9 locstore 10  locload 8 locstore 9\n"
                             "locload 7 locstore 8  locload 6 locstore 7\n"
                             "locload 5 locstore 6  locload 4 locstore 5\n"
                             "locload 3 locstore 4  locload 0 locstore 3\n"
                             "locload 2 dup push 17 cmp add locstore 2\n";

static const char clear_key[] = "push 0 locstore 2  push 0 locstore 3  push 0 locstore 4\n"
                                "push 0 locstore 5  push 0 locstore 6  push 0 locstore 7\n"
                                "push 0 locstore 8  push 0 locstore 9  push 0 locstore 10\n"
                                "push 0 locstore 11  push 0 locstore 12  push 0 locstore 13\n"
                                "push 0 locstore 14  push 0 locstore 15  push 0 locstore 16\n"
                                "push 0 locstore 17  push 0 locstore 18\n";

static bool store(void *user, struct netvm_call *call) {
    if (call->registers[KEY] > MAX_APPENDED)
        return false;
    nv_table_state_put(user, &call->registers[KEY], &call->registers[DATA]);
    return true;
}

static bool search(void *user, struct netvm_call *call) {
    const struct nv_table_state *state = user;
    call->registers[HIT] =
        nv_table_get(&state->table, &call->registers[KEY], &call->registers[DATA]);
    return true;
}

static void search_bulk(void *user, struct netvm_call *calls, uint32_t count) {
    const struct nv_table_state *state = user;
    uint32_t kept_on_miss[NETVM_MAX_BULK];
    for (uint32_t i = 0; i < count; i++)
        kept_on_miss[i] = calls[i].registers[DATA];
    nv_table_get_bulk(&state->table, calls, count, KEY, DATA);
    for (uint32_t i = 0; i < count; i++)
        calls[i].registers[DATA] |= kept_on_miss[i] & (calls[i].registers[HIT] - 1);
}

static bool read_settings(void *result, const struct nv_parameters *parameters,
                          struct nv_error *error) {
    struct nv_table_settings *settings = result;
    settings->shape = (struct nv_table_shape){.key_words = KEY_WORDS, .value_words = 1};
    return nv_table_read_capacity(parameters, &settings->shape.capacity, error);
}

static void describe(const void *settings, struct netvm_shape *shape) {
    const uint32_t key = NETVM_REGISTERS(KEY, KEY_WORDS);
    const uint32_t key_and_data = key | NV_REGISTER(DATA);
    shape->register_count = KEY;
    shape->hidden_registers = KEY_WORDS;
    shape->dpdk_bytes = nv_table_bytes(((const struct nv_table_settings *)settings)->shape);
    nv_shape_add(shape, nv_table_clear_operation());
    NV_ADD_OPERATION(shape, "append", .reads = key_and_data & ~NV_REGISTER(KEY + MAX_APPENDED),
                     .writes = key, .netil = append);
    NV_ADD_OPERATION(shape, "store", .reads = key_and_data, .effects = NETVM_CHANGES_STATE,
                     .invoke = store);
    NV_ADD_OPERATION(shape, "search", .reads = key_and_data,
                     .writes = NV_REGISTER(DATA) | NV_REGISTER(HIT), .invoke = search,
                     .bulk = search_bulk);
    NV_ADD_OPERATION(shape, "clear_key", .writes = key, .netil = clear_key);
}

NV_DEFINE_CONFIGURE(configure, .size = sizeof(struct nv_table_settings),
                    .keys = NV_NAMES("capacity"), .read = read_settings, .describe = describe)

const struct netvm_coprocessor nv_lookup_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "lookup",
    .configure = configure,
    NV_TABLE_CALLBACKS,
};
