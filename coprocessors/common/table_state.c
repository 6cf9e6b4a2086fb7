#include "common/table_state.h"

#include <rte_malloc.h>
#include <stdlib.h>
#include <string.h>

void nv_table_settings_free(void *settings) {
    free(((struct nv_table_settings *)settings)->entries.items);
    free(settings);
}

struct netvm_state *nv_table_state_create(const void *settings, int socket,
                                          struct netvm_message *error) {
    const struct nv_table_settings *wanted = settings;
    struct nv_table_shape shape = wanted->shape;
    struct nv_table_state *state = nv_dpdk_alloc(sizeof *state, socket, nv_error_of(error));
    if (!state || !nv_table_open(&state->table, shape, socket, nv_error_of(error))) {
        rte_free(state);
        return NULL;
    }
    for (uint32_t at = 0; at < wanted->entries.count; at += shape.key_words + shape.value_words) {
        const uint32_t *key = wanted->entries.items + at;
        nv_table_put(&state->table, key, key + shape.key_words);
    }
    return &state->base;
}

void nv_table_state_destroy(struct netvm_state *state) {
    nv_table_close(&((struct nv_table_state *)state)->table);
    rte_free(state);
}

void nv_table_state_add_counters(const struct netvm_state *state, uint64_t *counters) {
    nv_table_add_counters(&((const struct nv_table_state *)state)->table, counters);
}

enum nv_table_outcome nv_table_state_put(struct nv_table_state *state, const uint32_t *key,
                                         const uint32_t *value) {
    enum nv_table_outcome outcome = nv_table_put(&state->table, key, value);
    state->base.version += outcome != NV_TABLE_FULL;
    return outcome;
}

static bool look_up(void *user, struct netvm_call *call) {
    const struct nv_table *table = &((struct nv_table_state *)user)->table;
    uint32_t *value = call->registers + table->shape.key_words;
    bool hit = nv_table_get(table, call->registers, value);
    if (!hit)
        memset(value, 0, table->shape.value_words * sizeof *value);
    value[table->shape.value_words] = hit;
    return true;
}

static void look_up_bulk(void *user, struct netvm_call *calls, uint32_t count) {
    const struct nv_table *table = &((struct nv_table_state *)user)->table;
    nv_table_get_bulk(table, calls, count, 0, table->shape.key_words);
}

struct netvm_operation nv_table_lookup_operation(const char *name, struct nv_table_shape shape) {
    return (struct netvm_operation){
        .name = name,
        .reads = NETVM_REGISTERS(0, shape.key_words),
        .writes = NETVM_REGISTERS(shape.key_words, shape.value_words + 1),
        .invoke = look_up,
        .bulk = look_up_bulk,
    };
}

static bool clear(void *user, struct netvm_call *call) {
    (void)call;
    struct nv_table_state *state = user;
    state->base.version += state->table.count > 0;
    nv_table_clear(&state->table);
    return true;
}

struct netvm_operation nv_table_clear_operation(void) {
    return (struct netvm_operation){
        .name = "clear", .effects = NETVM_CHANGES_STATE, .invoke = clear};
}
