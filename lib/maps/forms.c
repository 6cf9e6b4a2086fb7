/* The shape and the types that a map's definition comes to. */
#include "lang/ebpf/object.h"
#include "maps/helpers.h"
#include "maps/maps.h"

#include <bpf/btf.h>
#include <string.h>

enum {
    MOST_ROUTES = 1 << 20
};

static const struct nv_type *number(struct nv_maps *maps) {
    return nv_type_add(&maps->types, (struct nv_type){NV_TYPE_NUMBER, .size = sizeof(uint32_t)});
}

static const struct nv_type *program_type(struct nv_maps *maps) {
    struct nv_type type = {NV_TYPE_NUMBER, .size = sizeof(uint32_t)};
    nv_each (program, &maps->object->programs)
        nv_push(&type.fields, (struct nv_type_field){program->name, .number = type.fields.count});
    return nv_type_add(&maps->types, type);
}

static const struct nv_type *interface_type(struct nv_maps *maps, const json_t *interfaces) {
    struct nv_type type = {NV_TYPE_NUMBER, .size = sizeof(uint32_t)};
    const char *name;
    json_t *ifindex;
    json_object_foreach ((json_t *)interfaces, name, ifindex)
        nv_push(&type.fields, (struct nv_type_field){name, .number = json_integer_value(ifindex)});
    return nv_type_add(&maps->types, type);
}

static const struct nv_type *value_type(struct nv_maps *maps, const struct ebpf_map *definition,
                                        const struct nv_map_shape *shape,
                                        const json_t *interfaces) {
    switch (nv_shape_contents(shape)) {
    case NV_HOLDS_PROGRAMS:
        return program_type(maps);
    case NV_HOLDS_DEVICES:
        return interface_type(maps, interfaces);
    case NV_HOLDS_MAPS:
        return number(maps);
    case NV_HOLDS_RECORDS:
        return nv_type_by_id(&maps->types, 0, 1);
    default:
        return nv_type_by_id(&maps->types, definition->value_type, shape->value_size);
    }
}

static const struct btf_type *struct_by_id(const struct btf *btf, uint32_t id) {
    int32_t resolved = btf && id ? btf__resolve_type(btf, id) : -1;
    const struct btf_type *type = resolved > 0 ? btf__type_by_id(btf, (uint32_t)resolved) : NULL;
    return type && btf_is_struct(type) ? type : NULL;
}

static bool has_spin_lock(const struct btf *btf, uint32_t id) {
    const struct btf_type *type = struct_by_id(btf, id);
    for (uint32_t i = 0; type && i < btf_vlen(type); i++) {
        const struct btf_type *member = struct_by_id(btf, btf_members(type)[i].type);
        const char *name = member ? btf__name_by_offset(btf, member->name_off) : NULL;
        if (name && strcmp(name, "bpf_spin_lock") == 0)
            return true;
    }
    return false;
}

bool nv_form_of(struct nv_maps *maps, const struct ebpf_map *definition, const json_t *interfaces,
                struct nv_map_form *form, struct nv_error *error) {
    *form =
        (struct nv_map_form){.shape = {definition->type, definition->key_size,
                                       definition->value_size, definition->max_entries},
                             .flags = definition->flags,
                             .has_locks = has_spin_lock(maps->types.btf, definition->value_type)};
    const struct nv_map_shape *shape = &form->shape;
    if (!nv_shape_check(shape, error))
        return false;
    form->key = nv_type_of_key(&maps->types, definition->key_type, shape->key_size,
                               shape->type == BPF_MAP_TYPE_LPM_TRIE);
    bool is_index = nv_shape_is_array(shape) || shape->type == BPF_MAP_TYPE_DEVMAP_HASH;
    if (is_index && form->key && form->key->kind == NV_TYPE_BYTES)
        form->key = number(maps);
    form->value = value_type(maps, definition, shape, interfaces);
    if (!form->key || !form->value)
        return nv_fail_memory(error);
    form->digest = 3 * form->key->digest + form->value->digest;
    return true;
}

bool nv_form_of_routes(struct nv_maps *maps, uint32_t address_size, const json_t *interfaces,
                       struct nv_map_form *form, struct nv_error *error) {
    const struct nv_type *mac =
        nv_type_add(&maps->types, (struct nv_type){NV_TYPE_ADDRESS, .size = 6});
    const struct nv_type_field fields[] = {
        {"ifindex", interface_type(maps, interfaces),
         .bit_offset = 8 * offsetof(struct nv_next_hop, ifindex)},
        {"smac", mac, .bit_offset = 8 * offsetof(struct nv_next_hop, smac)},
        {"dmac", mac, .bit_offset = 8 * offsetof(struct nv_next_hop, dmac)},
        {"mtu", number(maps), .bit_offset = 8 * offsetof(struct nv_next_hop, mtu)},
    };
    struct nv_type hop = {NV_TYPE_STRUCT, .size = sizeof(struct nv_next_hop)};
    for (size_t i = 0; i < NV_COUNT(fields); i++) {
        hop.fields.failed |= !fields[i].type;
        nv_push(&hop.fields, fields[i]);
    }
    const uint32_t key_size = sizeof(uint32_t) + address_size;
    *form = (struct nv_map_form){
        .shape = {BPF_MAP_TYPE_LPM_TRIE, key_size, hop.size, MOST_ROUTES},
        .flags = BPF_F_RDONLY_PROG | BPF_F_NO_PREALLOC,
        .key = nv_type_of_key(&maps->types, 0, key_size, true),
        .value = nv_type_add(&maps->types, hop),
    };
    return (form->key && form->value) || nv_fail_memory(error);
}
