/*
 * Reading JSON that users wrote. Keys match in any letter case. An error starts with the key it
 * is about; each caller adds its own part of the path with nv_json_fail_in().
 */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdint.h>

/* Parses a file, or returns NULL with `path:line:column: cause`. */
json_t *nv_json_load(const char *path, struct nv_error *error);

/* Extends the path at the start of the message: "mtu: ..." becomes "ports.a.mtu: ...". */
void nv_json_error_in(struct nv_error *error, const char *format, ...) NV_PRINTF(2);
#define nv_json_fail_in(error, ...) (nv_json_error_in(error, __VA_ARGS__), nv_false())

/* "a string", "an object" and so on. */
const char *nv_json_type_name(const json_t *value);

/* NULL if absent. */
json_t *nv_json_get(const json_t *object, const char *key);

/* Refuses a key that is repeated or not among the NULL-terminated `keys`. */
bool nv_json_check_keys(const json_t *object, const char *const *keys, struct nv_error *error);

/* Each of these leaves its result alone when the key is absent. */
bool nv_json_member(const json_t *object, const char *key, json_type type, json_t **value,
                    struct nv_error *error);
bool nv_json_string(const json_t *object, const char *key, const char **value,
                    struct nv_error *error);
bool nv_json_bool(const json_t *object, const char *key, bool *value, struct nv_error *error);
bool nv_json_number(const json_t *object, const char *key, double least, double most, double *value,
                    struct nv_error *error);
bool nv_json_u64(const json_t *object, const char *key, uint64_t least, uint64_t most,
                 uint64_t *value, struct nv_error *error);
bool nv_json_u32(const json_t *object, const char *key, uint32_t least, uint32_t most,
                 uint32_t *value, struct nv_error *error);
/* The position of a string among the NULL-terminated `choices`. */
bool nv_json_choice(const json_t *object, const char *key, const char *const *choices, int *value,
                    struct nv_error *error);
