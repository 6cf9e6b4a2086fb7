/* The dialect's `lookupnew`: the key is R0-R4, the value R5-R6 and the hit flag R7. */
#include "builtin.h"
#include "common/table_state.h"

enum {
    KEY_WORDS = 5,
    VALUE_WORDS = 2
};

static bool insert(void *user, struct netvm_call *call) {
    nv_table_state_put(user, call->registers, call->registers + KEY_WORDS);
    return true;
}

static bool read_settings(void *result, const struct nv_parameters *parameters,
                          struct nv_error *error) {
    struct nv_table_shape *shape = &((struct nv_table_settings *)result)->shape;
    *shape = (struct nv_table_shape){.key_words = KEY_WORDS, .value_words = VALUE_WORDS};
    return nv_table_read_capacity(parameters, &shape->capacity, error);
}

static void describe(const void *settings, struct netvm_shape *shape) {
    struct nv_table_shape table = ((const struct nv_table_settings *)settings)->shape;
    shape->register_count = KEY_WORDS + VALUE_WORDS + 1;
    shape->dpdk_bytes = nv_table_bytes(table);
    nv_shape_add(shape, nv_table_clear_operation());
    NV_ADD_OPERATION(shape, "insert", .reads = NETVM_REGISTERS(0, KEY_WORDS + VALUE_WORDS),
                     .effects = NETVM_CHANGES_STATE, .invoke = insert);
    nv_shape_add(shape, nv_table_lookup_operation("search", table));
}

NV_DEFINE_CONFIGURE(configure, .size = sizeof(struct nv_table_settings),
                    .keys = NV_NAMES("capacity"), .read = read_settings, .describe = describe)

const struct netvm_coprocessor nv_lookupnew_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "lookupnew",
    .configure = configure,
    NV_TABLE_CALLBACKS,
};
