/* The settings, state and operations of the coprocessors that are one table. */
#pragma once

#include "base/vector.h"
#include "common/table.h"

struct nv_table_settings {
    struct nv_table_shape shape;
    NV_VECTOR(uint32_t) entries; /* a key's words, then its value's, and so on */
};

struct nv_table_state {
    struct netvm_state base;
    struct nv_table table;
};

void nv_table_settings_free(void *settings);
struct netvm_state *nv_table_state_create(const void *settings, int socket,
                                          struct netvm_message *error);
void nv_table_state_destroy(struct netvm_state *state);
void nv_table_state_add_counters(const struct netvm_state *state, uint64_t *counters);

/* The descriptor's members for all that follows `configure`. */
#define NV_TABLE_CALLBACKS                                                                         \
    .unconfigure = nv_table_settings_free, .create = nv_table_state_create,                        \
    .destroy = nv_table_state_destroy, .counter_names = nv_table_counter_names,                    \
    .add_counters = nv_table_state_add_counters

enum nv_table_outcome nv_table_state_put(struct nv_table_state *state, const uint32_t *key,
                                         const uint32_t *value);

/* For registers that hold the key from R0 on, then the value, then a status. */
struct netvm_operation nv_table_lookup_operation(const char *name, struct nv_table_shape shape);

struct netvm_operation nv_table_clear_operation(void);
