/* The types of keys and values, and how people write them in JSON. */
#pragma once

#include "base/json.h"
#include "base/vector.h"

enum nv_type_kind {
    NV_TYPE_BYTES,
    NV_TYPE_NUMBER, /* an enumeration has its names as fields */
    NV_TYPE_BOOL,
    NV_TYPE_ADDRESS, /* IPv4, MAC or IPv6, by its size */
    NV_TYPE_PREFIX,  /* a length, then an IP address */
    NV_TYPE_TEXT,
    NV_TYPE_ARRAY,
    NV_TYPE_STRUCT, /* or a union */
};

struct nv_type_field {
    const char *name;
    const struct nv_type *type;
    uint32_t bit_offset, bits; /* `bits` is 0 unless it is a bit field */
    uint64_t number;           /* that the name stands for */
};

struct nv_type {
    enum nv_type_kind kind;
    uint32_t size;
    bool is_signed, is_big_endian;
    const struct nv_type *element; /* if it is an array in C, whatever its kind */
    NV_VECTOR(struct nv_type_field) fields;
    uint64_t leaves; /* how many values it shows */
    uint32_t depth;
    uint32_t digest; /* of its layout and names */
};

/* Owns types. Set `btf`, which may be NULL. */
struct nv_types {
    const struct btf *btf;
    const struct nv_type **by_id;
    NV_VECTOR(struct nv_type *) all;
    uint64_t field_count;
};

void nv_types_free(struct nv_types *types);

/* These three return NULL only for lack of memory. The first takes over the model's fields. */
const struct nv_type *nv_type_add(struct nv_types *types, struct nv_type model);
/* Bytes, if the BTF has no such type of this size. */
const struct nv_type *nv_type_by_id(struct nv_types *types, uint32_t id, uint32_t size);
const struct nv_type *nv_type_of_key(struct nv_types *types, uint32_t id, uint32_t size,
                                     bool is_prefix);

/* A name such as "ipv4" or "struct flow". `size` is that of "hex", "text" and "prefix". */
const struct nv_type *nv_type_by_name(struct nv_types *types, const char *name, uint32_t size,
                                      struct nv_error *error);

/* type_show.c: NULL if out of memory. */
json_t *nv_type_show(const struct nv_type *type, const uint8_t *bytes);
json_t *nv_show_hex(const uint8_t *bytes, size_t size);
uint64_t nv_read_number(const struct nv_type *type, const uint8_t *bytes);

/*
 * type_parse.c: writes only the fields that `json` has, and sets their bits in `mask`. An error
 * starts with `name` and the way from there to the field.
 */
bool nv_type_parse(const struct nv_type *type, const json_t *json, const char *name, uint8_t *bytes,
                   uint8_t *mask, struct nv_error *error);
