/* Checks the BTF before anything follows its references, which libbpf 1.1 does unchecked. */
#include "lang/ebpf/reader.h"

#include <bpf/btf.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEEPEST_TYPE = 128,
    BEING_VISITED = UINT8_MAX,
};

struct checker {
    const struct btf *btf;
    uint32_t count;
    uint8_t *heights; /* of each type: 0 until it is visited */
};

static uint32_t part_count(const struct btf_type *type) {
    if (btf_is_composite(type) || btf_is_datasec(type))
        return btf_vlen(type);
    if (btf_is_func_proto(type))
        return btf_vlen(type) + 1U;
    if (btf_is_array(type))
        return 2;
    return btf_is_ptr(type) || btf_is_mod(type) || btf_is_typedef(type) || btf_is_func(type) ||
           btf_is_var(type) || btf_is_decl_tag(type);
}

static uint32_t part_of(const struct btf_type *type, uint32_t index) {
    if (btf_is_composite(type))
        return btf_members(type)[index].type;
    if (btf_is_datasec(type))
        return btf_var_secinfos(type)[index].type;
    if (btf_is_array(type))
        return index ? btf_array(type)->index_type : btf_array(type)->type;
    return btf_is_func_proto(type) && index < btf_vlen(type) ? btf_params(type)[index].type
                                                             : type->type;
}

static bool has_names(const struct btf *btf, const struct btf_type *type) {
    bool has_named_parts =
        btf_is_composite(type) || btf_is_any_enum(type) || btf_is_func_proto(type);
    for (uint32_t i = 0; has_named_parts && i < btf_vlen(type); i++) {
        uint32_t name = btf_is_composite(type) ? btf_members(type)[i].name_off
                        : btf_is_enum(type)    ? btf_enum(type)[i].name_off
                        : btf_is_enum64(type)  ? btf_enum64(type)[i].name_off
                                               : btf_params(type)[i].name_off;
        if (!btf__str_by_offset(btf, name))
            return false;
    }
    return btf__str_by_offset(btf, type->name_off);
}

static bool may_be_part(const struct btf_type *whole, const struct btf_type *part) {
    bool is_declaration = btf_is_var(part) || btf_is_func(part);
    if (btf_is_datasec(whole))
        return is_declaration;
    if (btf_is_func(whole))
        return btf_is_func_proto(part);
    return btf_is_decl_tag(whole) ||
           !(is_declaration || btf_is_datasec(part) || btf_is_decl_tag(part));
}

/* Only a pointer may lead back to a type that holds it. */
static bool is_sound(struct checker *checker, uint32_t id, uint32_t depth) {
    if (checker->heights[id])
        return depth + checker->heights[id] <= DEEPEST_TYPE;
    const struct btf_type *type = btf__type_by_id(checker->btf, id);
    if (depth >= DEEPEST_TYPE || !has_names(checker->btf, type))
        return false;
    uint8_t height = 0;
    checker->heights[id] = BEING_VISITED;
    for (uint32_t i = 0; i < part_count(type); i++) {
        uint32_t part = part_of(type, i);
        if (part >= checker->count || !may_be_part(type, btf__type_by_id(checker->btf, part)))
            return false;
        if (btf_is_ptr(type))
            continue;
        if (!is_sound(checker, part, depth + 1))
            return false;
        height = NV_MAX(height, checker->heights[part]);
    }
    checker->heights[id] = height + 1;
    return true;
}

static bool check_section(struct ebpf_reader *reader, const struct ebpf_section *section) {
    struct btf *btf =
        section->bytes ? btf__new(section->bytes, (uint32_t)section->header.sh_size) : NULL;
    if (!btf)
        return ebpf_damaged(reader, "its BTF cannot be read");
    struct checker checker = {btf, btf__type_cnt(btf), calloc(btf__type_cnt(btf), 1)};
    bool is_valid = checker.heights || nv_fail_memory(reader->error);
    for (uint32_t id = 0; is_valid && id < checker.count; id++)
        is_valid = is_sound(&checker, id, 0) ||
                   ebpf_damaged(reader, "type %u of its BTF refers to nothing, or to itself", id);
    free(checker.heights);
    btf__free(btf);
    return is_valid;
}

bool ebpf_check_types(struct ebpf_reader *reader) {
    const struct ebpf_section *types = ebpf_find_section(reader, ".BTF");
    nv_each (section, &reader->sections)
        if (section != types && strcmp(section->name, ".BTF") == 0)
            return ebpf_damaged(reader, "it has two sections of BTF");
    return !types || check_section(reader, types);
}
