/* Reads types from BTF, which may be damaged: what makes no sense is shown as bytes. */
#include "maps/type.h"

#include "base/checksum.h"
#include "base/macros.h"
#include "base/text.h"
#include "ir/map.h"

#include <bpf/btf.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEEPEST = 32,
    /* Unions within unions could otherwise make a few bytes take for ever to show. */
    MOST_LEAVES_PER_BYTE = 64,
    MOST_LEAVES = 1 << 22,
    MOST_FIELDS = 1 << 20, /* of all structs together */
};

void nv_types_free(struct nv_types *types) {
    nv_each (type, &types->all) {
        free((*type)->fields.items);
        free(*type);
    }
    free(types->all.items);
    free(types->by_id);
}

static void include(struct nv_type *type, const struct nv_type *part, uint32_t times) {
    type->leaves += part->leaves * times;
    type->depth = NV_MAX(type->depth, part->depth + 1);
    type->digest = nv_crc32(type->digest, &part->digest, sizeof part->digest);
}

const struct nv_type *nv_type_add(struct nv_types *types, struct nv_type model) {
    model.digest = nv_crc32(model.size, &model.is_big_endian, sizeof model.is_big_endian);
    model.leaves = model.kind < NV_TYPE_ARRAY;
    if (model.element)
        include(&model, model.element,
                model.kind == NV_TYPE_ARRAY ? model.size / model.element->size : 0);
    nv_each (field, &model.fields) {
        if (!field->type)
            continue;
        include(&model, field->type, 1);
        model.digest = nv_crc32(model.digest ^ field->bit_offset ^ field->bits << 24, field->name,
                                strlen(field->name));
    }
    struct nv_type *type = model.fields.failed ? NULL : malloc(sizeof *type);
    if (!type || !nv_push(&types->all, type)) {
        free(model.fields.items);
        free(type);
        return NULL;
    }
    *type = model;
    if (type->leaves > NV_MIN((uint64_t)MOST_LEAVES_PER_BYTE * type->size, MOST_LEAVES) ||
        type->depth > DEEPEST) {
        free(type->fields.items);
        *type = (struct nv_type){.size = model.size, .leaves = 1, .digest = model.digest};
    }
    return type;
}

static const char *name_at(const struct nv_types *types, uint32_t offset) {
    const char *name = btf__name_by_offset(types->btf, offset);
    return name && nv_text_is_printable(name) ? name : "?";
}

static bool is_number_size(uint32_t size) {
    return size == 1 || size == 2 || size == 4 || size == 8;
}

static struct nv_type read_number(const struct nv_types *types, const struct btf_type *btf) {
    struct nv_type type = {.kind = NV_TYPE_NUMBER, .size = btf->size};
    if (!is_number_size(btf->size))
        return (struct nv_type){.size = btf->size};
    if (btf_is_int(btf)) {
        type.is_signed = btf_int_encoding(btf) & BTF_INT_SIGNED;
        type.kind = btf_int_encoding(btf) & BTF_INT_BOOL ? NV_TYPE_BOOL : NV_TYPE_NUMBER;
        return type;
    }
    for (uint32_t i = 0; i < btf_vlen(btf); i++) {
        bool is_wide = btf_is_enum64(btf);
        uint32_t name = is_wide ? btf_enum64(btf)[i].name_off : btf_enum(btf)[i].name_off;
        uint64_t number =
            is_wide ? btf_enum64_value(&btf_enum64(btf)[i]) : (uint64_t)btf_enum(btf)[i].val;
        nv_push(&type.fields, (struct nv_type_field){name_at(types, name), .number = number});
    }
    type.is_signed = btf_kflag(btf);
    return type;
}

static const struct nv_type *convert(struct nv_types *types, uint32_t id, uint32_t depth);

static bool is_char(const struct nv_types *types, uint32_t id) {
    const struct btf_type *btf = btf__type_by_id(types->btf, btf__resolve_type(types->btf, id));
    return btf && btf_is_int(btf) && strcmp(name_at(types, btf->name_off), "char") == 0;
}

// NOLINTBEGIN(misc-no-recursion): to the depth DEEPEST
static struct nv_type read_array(struct nv_types *types, const struct btf_array *array,
                                 uint32_t depth) {
    const struct nv_type *element = convert(types, array->type, depth);
    if (!element || (uint64_t)element->size * array->nelems > NV_MAX_VALUE_SIZE)
        return (struct nv_type){0};
    struct nv_type type = {NV_TYPE_ARRAY, .size = element->size * array->nelems,
                           .element = element};
    if (element->size == 1 && element->kind == NV_TYPE_NUMBER && !element->fields.count)
        type.kind = is_char(types, array->type)         ? NV_TYPE_TEXT
                    : type.size == 6 || type.size == 16 ? NV_TYPE_ADDRESS
                                                        : NV_TYPE_BYTES;
    if (element->is_big_endian && element->size == 4 && type.size == 16)
        type.kind = NV_TYPE_ADDRESS;
    return type;
}

static bool ends_with(const char *name, const char *end) {
    return strlen(name) >= strlen(end) && strcmp(name + strlen(name) - strlen(end), end) == 0;
}

/* Many programs keep addresses in plain integers. This changes only how they are shown. */
static const struct nv_type *guess_address(struct nv_types *types, const char *name,
                                           const struct nv_type *type) {
    bool is_address = type->kind == NV_TYPE_NUMBER && type->size == 4 && !type->fields.count &&
                      (ends_with(name, "addr") || ends_with(name, "_ip") || !strcmp(name, "ip"));
    return is_address ? nv_type_add(types, (struct nv_type){NV_TYPE_ADDRESS, .size = 4}) : type;
}

static void add_member(struct nv_types *types, struct nv_type *whole, struct nv_type_field member) {
    const struct nv_type *type = member.type;
    uint64_t bits = member.bits ? member.bits : 8ULL * type->size;
    bool fits = member.bit_offset + bits <= 8ULL * whole->size &&
                (member.bits ? is_number_size(type->size) && bits <= 8ULL * type->size
                             : member.bit_offset % 8 == 0);
    types->field_count += *member.name ? 1 : type->fields.count;
    if (!fits || types->field_count > MOST_FIELDS)
        return;
    if (*member.name) {
        member.type = member.bits ? type : guess_address(types, member.name, type);
        whole->fields.failed |= !member.type;
        nv_push(&whole->fields, member);
    } else if (type->kind == NV_TYPE_STRUCT && !member.bits) {
        nv_each (field, &type->fields)
            nv_push(&whole->fields,
                    (struct nv_type_field){field->name, field->type,
                                           member.bit_offset + field->bit_offset, field->bits, 0});
    }
}

static struct nv_type read_struct(struct nv_types *types, const struct btf_type *btf,
                                  uint32_t depth) {
    const char *name = name_at(types, btf->name_off);
    if ((btf->size == 4 && strcmp(name, "in_addr") == 0) ||
        (btf->size == 16 && strcmp(name, "in6_addr") == 0))
        return (struct nv_type){NV_TYPE_ADDRESS, .size = btf->size, .is_big_endian = true};
    struct nv_type type = {NV_TYPE_STRUCT, .size = btf->size};
    for (uint32_t i = 0; i < btf_vlen(btf); i++) {
        const struct btf_member *member = &btf_members(btf)[i];
        const struct nv_type *part = convert(types, member->type, depth);
        if (part)
            add_member(types, &type,
                       (struct nv_type_field){name_at(types, member->name_off), part,
                                              btf_member_bit_offset(btf, i),
                                              btf_member_bitfield_size(btf, i), 0});
    }
    type.kind = type.fields.count ? NV_TYPE_STRUCT : NV_TYPE_BYTES;
    return type;
}

static const struct nv_type *read_alias(struct nv_types *types, const struct btf_type *btf,
                                        uint32_t depth) {
    const struct nv_type *type = convert(types, btf->type, depth);
    const char *name = name_at(types, btf->name_off);
    name += strspn(name, "_");
    if (!type || type->kind != NV_TYPE_NUMBER ||
        nv_find_keyword((const char *[]){"be16", "be32", "be64", "in_addr_t", "in_port_t", NULL},
                        name) < 0)
        return type;
    return nv_type_add(types, (struct nv_type){type->size == 4 ? NV_TYPE_ADDRESS : NV_TYPE_NUMBER,
                                               type->size, .is_big_endian = true});
}

static const struct nv_type *read_type(struct nv_types *types, const struct btf_type *btf,
                                       uint32_t depth) {
    if (btf_is_typedef(btf) || btf_is_mod(btf) || btf_is_var(btf))
        return read_alias(types, btf, depth);
    struct nv_type type = {.size = btf_is_ptr(btf) ? 8 : btf_is_float(btf) ? btf->size : 0};
    if (btf_is_int(btf) || btf_is_any_enum(btf))
        type = read_number(types, btf);
    else if (btf_is_array(btf))
        type = read_array(types, btf_array(btf), depth);
    else if (btf_is_composite(btf))
        type = read_struct(types, btf, depth);
    if (type.size && type.size <= NV_MAX_VALUE_SIZE)
        return nv_type_add(types, type);
    free(type.fields.items);
    return NULL;
}

/* NULL for a type of no size. Each is read once, so one that contains itself has none either. */
static const struct nv_type *convert(struct nv_types *types, uint32_t id, uint32_t depth) {
    static const struct nv_type none;
    if (!types->btf || !id || id >= btf__type_cnt(types->btf) || depth > 4 * DEEPEST)
        return NULL;
    if (!types->by_id)
        types->by_id = calloc(btf__type_cnt(types->btf), sizeof(struct nv_type *));
    if (!types->by_id)
        return NULL;
    if (!types->by_id[id]) {
        types->by_id[id] = &none;
        const struct nv_type *type = read_type(types, btf__type_by_id(types->btf, id), depth + 1);
        types->by_id[id] = type ? type : &none;
    }
    return types->by_id[id] == &none ? NULL : types->by_id[id];
}
// NOLINTEND(misc-no-recursion)

const struct nv_type *nv_type_by_id(struct nv_types *types, uint32_t id, uint32_t size) {
    const struct nv_type *type = convert(types, id, 0);
    return type && type->size == size ? type : nv_type_add(types, (struct nv_type){.size = size});
}

static bool is_prefix_size(uint32_t size) {
    return size == 4 + 4 || size == 4 + 16;
}

const struct nv_type *nv_type_of_key(struct nv_types *types, uint32_t id, uint32_t size,
                                     bool is_prefix) {
    const struct nv_type *type = nv_type_by_id(types, id, size);
    return type && is_prefix && is_prefix_size(size) && type->fields.count <= 2
               ? nv_type_add(types, (struct nv_type){NV_TYPE_PREFIX, .size = size})
               : type;
}

static const struct nv_type *find_in_btf(struct nv_types *types, const char *name) {
    static const char *const tags[] = {"struct ", "union ", "enum "};
    for (size_t i = 0; i < NV_COUNT(tags); i++)
        if (strncmp(name, tags[i], strlen(tags[i])) == 0)
            name += strlen(tags[i]);
    for (uint32_t id = 1; *name && types->btf && id < btf__type_cnt(types->btf); id++) {
        const struct btf_type *btf = btf__type_by_id(types->btf, id);
        if (!btf_is_var(btf) && strcmp(name_at(types, btf->name_off), name) == 0 &&
            convert(types, id, 0))
            return convert(types, id, 0);
    }
    return NULL;
}

const struct nv_type *nv_type_by_name(struct nv_types *types, const char *name, uint32_t size,
                                      struct nv_error *error) {
    static const char *const names[] = {"hex", "text", "prefix", "ipv4", "ipv6", "mac",  "u8",
                                        "u16", "u32",  "u64",    "be16", "be32", "be64", NULL};
    const struct nv_type models[] = {
        {NV_TYPE_BYTES, .size = size},
        {NV_TYPE_TEXT, .size = size},
        {NV_TYPE_PREFIX, .size = is_prefix_size(size) ? size : 8},
        {NV_TYPE_ADDRESS, .size = 4, .is_big_endian = true},
        {NV_TYPE_ADDRESS, .size = 16},
        {NV_TYPE_ADDRESS, .size = 6},
        {NV_TYPE_NUMBER, .size = 1},
        {NV_TYPE_NUMBER, .size = 2},
        {NV_TYPE_NUMBER, .size = 4},
        {NV_TYPE_NUMBER, .size = 8},
        {NV_TYPE_NUMBER, .size = 2, .is_big_endian = true},
        {NV_TYPE_NUMBER, .size = 4, .is_big_endian = true},
        {NV_TYPE_NUMBER, .size = 8, .is_big_endian = true},
    };
    int found = nv_find_keyword(names, name);
    const struct nv_type *type =
        found >= 0 ? nv_type_add(types, models[found]) : find_in_btf(types, name);
    if (type)
        return type;
    nv_error_set(error, "the object has no type '%.100s'", name);
    if (!strchr(name, ' '))
        nv_suggest_from(error, name, names);
    else
        nv_error_append(error, types->btf
                                   ? "; clang describes only those of maps and global variables"
                                   : ", as it was compiled without -g");
    return NULL;
}
