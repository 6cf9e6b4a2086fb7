/* The command `table`: lists in the config, what coprocessors have learnt, and XDP maps. */
#pragma once

#include "base/json.h"
#include "control/server.h"

enum nv_table_action {
    NV_LIST_ENTRIES,
    NV_ADD_ENTRY,
    NV_DELETE_ENTRIES,
    NV_SET_FIELDS,
};

#define NV_NO_POSITION UINT32_MAX

struct nv_table_request {
    struct nv_instance *instance;
    const char *name; /* in full */
    enum nv_table_action action;
    json_t *entry;       /* to add, or the fields to set */
    const json_t *match; /* NULL for all */
    uint32_t position, limit;
};

/* table_match.c: whether the entry has all that `match` has. 25 and "25" are the same. */
bool nv_entry_matches(const json_t *entry, const json_t *match);

/* table_config.c: the first adds each list's name and length to the object `tables`. */
void nv_name_config_tables(const struct nv_graph *graph, json_t *tables);
json_t *nv_serve_config_table(const struct nv_table_request *request, struct nv_error *error);

/* table_state.c: likewise. */
void nv_name_state_tables(const struct nv_pipeline *pipeline, json_t *tables);
json_t *nv_serve_state_table(const struct nv_table_request *request, struct nv_error *error);

/* table_maps.c: likewise. */
void nv_name_map_tables(const struct nv_graph *graph, json_t *tables);
json_t *nv_serve_map_table(const struct nv_table_request *request, struct nv_error *error);
/* Writes all their entries, once the pipeline has stopped. */
bool nv_write_maps(struct nv_pipeline *pipeline, const char *path, struct nv_error *error);
