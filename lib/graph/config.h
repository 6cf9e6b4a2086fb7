/* The parts of reading a config. Errors follow the convention of base/json.h. */
#pragma once

#include "base/json.h"
#include "graph/graph.h"

/* Applies one "json.path=VALUE". */
bool nv_config_override(json_t *root, const char *assignment, struct nv_error *error);

/* Fills a zeroed spec, whose strings the caller owns on success. */
bool nv_config_port(const json_t *object, const char *config_path, struct nv_port_spec *spec,
                    struct nv_error *error);

bool nv_config_vi_port(const json_t *object, struct nv_wire_settings *settings,
                       struct nv_error *error);

/* Finds which one of the NULL-terminated `kinds` is a key of `object`, or fails with -1. */
int nv_config_kind(const json_t *object, const char *const *kinds, const char *const *all_keys,
                   struct nv_error *error);
