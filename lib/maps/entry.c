/* A map's entries and records, to and from JSON. */
#include "base/text.h"
#include "lang/ebpf/object.h"
#include "maps/maps.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool nv_entry_create(struct nv_map_entry *entry, uint32_t value_size, struct nv_error *error) {
    *entry = (struct nv_map_entry){.value = calloc(2, value_size), .value_size = value_size};
    if (!entry->value)
        return nv_fail_memory(error);
    entry->value_mask = entry->value + value_size;
    return true;
}

void nv_entry_destroy(struct nv_map_entry *entry) {
    free(entry->value);
}

static const struct nv_named_map *find_inner(const struct nv_maps *maps, const json_t *value,
                                             struct nv_error *error) {
    struct nv_suggestion suggestion = {.wanted = json_string_value(value)};
    if (!suggestion.wanted) {
        nv_error_set(error, "value: expected a map's name or a list of entries, found %s",
                     nv_json_type_name(value));
        return NULL;
    }
    nv_error_set(error, "value: the object has no map '%.100s'", suggestion.wanted);
    nv_each_map (map, maps)
        nv_suggestion_offer(&suggestion, map->name);
    nv_suggestion_report(&suggestion, error);
    return nv_maps_find(maps, suggestion.wanted);
}

// NOLINTBEGIN(misc-no-recursion): an inner map holds no maps
static bool parse_inner(struct nv_maps *maps, const struct nv_named_map *outer, const json_t *value,
                        struct nv_map_entry *entry, struct nv_error *error) {
    struct nv_named_map *made = NULL;
    if (json_is_array(value)) {
        made = nv_maps_add_inner(maps, outer, entry->key, error);
        if (!made)
            return nv_fail_in(error, "value");
        if (!nv_map_fill(maps, made, value, "value", error))
            return false;
    }
    const struct nv_named_map *inner = made ? made : find_inner(maps, value, error);
    if (!inner)
        return false;
    if (!made && inner->outer)
        return nv_fail(error, "value: '%s' belongs to the entry that made it", inner->name);
    memcpy(entry->value, &inner->number, sizeof inner->number);
    memset(entry->value_mask, UINT8_MAX, sizeof inner->number);
    return true;
}

bool nv_entry_parse(struct nv_maps *maps, const struct nv_named_map *map, const json_t *key,
                    const json_t *value, struct nv_map_entry *entry, struct nv_error *error) {
    const struct nv_map_shape *shape = &map->form.shape;
    memset(entry->key, 0, shape->key_size);
    memset(entry->key_mask, 0, shape->key_size);
    memset(entry->value, 0, 2 * (size_t)entry->value_size);
    if (key && !nv_type_parse(map->form.key, key, "key", entry->key, entry->key_mask, error))
        return false;
    uint32_t index;
    memcpy(&index, entry->key, sizeof index);
    if (nv_shape_is_array(shape) && index >= shape->max_entries)
        return nv_fail(error, "key: the array ends at %u", shape->max_entries - 1);
    return !value || (nv_map_holds(map, NV_HOLDS_MAPS)
                          ? parse_inner(maps, map, value, entry, error)
                          : nv_type_parse(map->form.value, value, "value", entry->value,
                                          entry->value_mask, error));
}
// NOLINTEND(misc-no-recursion)

void nv_entry_apply(const struct nv_map_entry *entry, uint8_t *value) {
    for (uint32_t i = 0; i < entry->value_size; i++)
        value[i] = (value[i] & ~entry->value_mask[i]) | entry->value[i];
}

static bool is_alike(const struct nv_map_form *model, const struct nv_map_form *form) {
    bool has_fixed_length = nv_shape_is_array(&model->shape) && !(model->flags & BPF_F_INNER_MAP);
    return form->shape.type == model->shape.type && form->shape.key_size == model->shape.key_size &&
           form->shape.value_size == model->shape.value_size &&
           !((form->flags ^ model->flags) & BPF_F_RDONLY_PROG) &&
           (!has_fixed_length || form->shape.max_entries == model->shape.max_entries);
}

bool nv_entry_check(const struct nv_maps *maps, const struct nv_named_map *map,
                    const uint8_t *value, struct nv_error *error) {
    if (nv_map_holds(map, NV_HOLDS_DATA))
        return true;
    uint32_t number;
    memcpy(&number, value, sizeof number);
    if (nv_map_holds(map, NV_HOLDS_DEVICES))
        return number || nv_fail(error, "value: no interface has the index 0");
    if (nv_map_holds(map, NV_HOLDS_PROGRAMS))
        return (number < maps->object->programs.count &&
                maps->object->programs.items[number].is_xdp) ||
               nv_fail(error, "value: that is not one of the object's XDP programs");
    const struct nv_named_map *inner = number < maps->count ? maps->by_number[number] : NULL;
    return (inner && is_alike(&map->inner, &inner->form)) ||
           nv_fail(error, "value: '%s' differs in type, size or flags from the inner maps of '%s'",
                   inner ? inner->name : "?", map->name);
}

bool nv_entry_refused(const struct nv_named_map *map, int status, struct nv_error *error) {
    return status == -EINVAL ? nv_fail(error, "key: a prefix has at most %u bits",
                                       8 * (map->form.shape.key_size - 4))
                             : nv_fail(error, "key: the map is full; its max_entries is %u",
                                       map->form.shape.max_entries);
}

json_t *nv_show_value(const struct nv_maps *maps, const struct nv_named_map *map,
                      const uint8_t *value) {
    return nv_map_holds(map, NV_HOLDS_MAPS)
               ? json_string(maps->by_number[nv_read_number(map->form.value, value)]->name)
               : nv_type_show(map->form.value, value);
}

int nv_show_record(const struct nv_named_map *map, const uint8_t *bytes, uint32_t size,
                   json_t *object) {
    struct nv_type type = *map->form.value;
    bool has_any_size = (type.kind == NV_TYPE_BYTES || type.kind == NV_TYPE_TEXT) && type.size == 1;
    if (has_any_size || size < type.size)
        type = (struct nv_type){has_any_size ? type.kind : NV_TYPE_BYTES, .size = size};
    int status = json_object_set_new(object, "value", nv_type_show(&type, bytes));
    return status || size == type.size
               ? status
               : json_object_set_new(object, "rest",
                                     nv_show_hex(bytes + type.size, size - type.size));
}
