/* Global variables, which users know by name whatever section the compiler put them in. */
#include "base/checksum.h"
#include "base/text.h"
#include "lang/ebpf/object.h"
#include "maps/maps.h"

#include <bpf/btf.h>
#include <string.h>

static bool add_variable(struct nv_maps *maps, struct nv_named_map *section,
                         const struct btf_var_secinfo *place) {
    const struct btf_type *btf = btf__type_by_id(maps->types.btf, place->type);
    const char *name = btf ? btf__name_by_offset(maps->types.btf, btf->name_off) : NULL;
    if (!name || !nv_text_is_printable(name) || !place->size ||
        (uint64_t)place->offset + place->size > section->form.shape.value_size)
        return true;
    struct nv_variable variable = {name, section, place->offset,
                                   section->form.flags & BPF_F_RDONLY_PROG,
                                   .type = nv_type_by_id(&maps->types, place->type, place->size)};
    /* A function's own constants are mostly the formats of its trace prints. */
    if (variable.is_constant && strchr(name, '.'))
        return true;
    return variable.type && nv_push(&maps->variables, variable);
}

bool nv_find_variables(struct nv_maps *maps, struct nv_error *error) {
    for (uint32_t number = 0; number < maps->object->maps.count; number++) {
        const struct ebpf_map *definition = &maps->object->maps.items[number];
        struct nv_named_map *section = maps->by_number[number];
        if (!definition->is_global_data || !maps->types.btf)
            continue;
        const struct btf_type *btf = btf__type_by_id(maps->types.btf, definition->value_type);
        bool has_variables = btf && btf_is_datasec(btf);
        section->is_hidden = has_variables || (definition->flags & BPF_F_RDONLY_PROG);
        for (uint32_t i = 0; has_variables && i < btf_vlen(btf); i++)
            if (!add_variable(maps, section, &btf_var_secinfos(btf)[i]))
                return nv_fail_memory(error);
    }
    return true;
}

const struct nv_variable *nv_find_variable(const struct nv_maps *maps, const char *name,
                                           struct nv_error *error) {
    struct nv_suggestion suggestion = {.wanted = name};
    const struct nv_variable *found = NULL;
    nv_each (variable, &maps->variables) {
        if (strcmp(variable->name, name) == 0 || (!found && strcasecmp(variable->name, name) == 0))
            found = variable;
        nv_suggestion_offer(&suggestion, variable->name);
    }
    nv_error_set(error, "%.128s: %s", name,
                 maps->types.btf ? "the object has no such variable"
                                 : "the object names no variables, as it was compiled without -g");
    if (nv_maps_find(maps, name))
        nv_error_append(error, "; a map is filled in \"maps\"");
    else
        nv_suggestion_report(&suggestion, error);
    return found;
}

static bool set_variable(const struct nv_maps *maps, const char *name, const json_t *value,
                         struct nv_error *error) {
    const struct nv_variable *variable = nv_find_variable(maps, name, error);
    struct nv_map_entry entry;
    if (!variable || !nv_entry_create(&entry, variable->type->size, error))
        return false;
    bool is_valid =
        nv_type_parse(variable->type, value, name, entry.value, entry.value_mask, error);
    for (uint32_t replica = 0; is_valid && replica < maps->replicas; replica++)
        nv_entry_apply(&entry, nv_variable_bytes(variable, replica));
    nv_entry_destroy(&entry);
    return is_valid;
}

bool nv_set_variables(struct nv_maps *maps, const json_t *params, struct nv_error *error) {
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)params, name, value)
        if (!set_variable(maps, name, value, error))
            return false;
    nv_each (variable, &maps->variables)
        variable->digest =
            nv_crc32(variable->type->digest, nv_variable_bytes(variable, 0), variable->type->size);
    return true;
}
