/* The first entries: those of the object's initialisers, then those of the config's key "maps". */
#include "base/checksum.h"
#include "base/file.h"
#include "base/text.h"
#include "lang/ebpf/object.h"
#include "maps/maps.h"

#include <string.h>

static bool put(const struct nv_maps *maps, struct nv_named_map *map, const void *key,
                const void *value, struct nv_error *error) {
    if (!nv_entry_check(maps, map, value, error))
        return false;
    for (uint32_t replica = 0; replica < maps->replicas; replica++) {
        int status = nv_store_put(map->stores[replica], key, value);
        if (status)
            return nv_entry_refused(map, status, error);
    }
    return true;
}

// NOLINTBEGIN(misc-no-recursion): an inner map holds no maps
static bool add_entry(struct nv_maps *maps, struct nv_named_map *map, const json_t *json,
                      struct nv_map_entry *entry, struct nv_error *error) {
    static const char *const keys[] = {"key", "value", NULL};
    const json_t *key = nv_json_get(json, "key");
    const json_t *value = nv_json_get(json, "value");
    return nv_json_check_keys(json, keys, error) &&
           ((key && value) || nv_fail(error, "%s: the key is missing", keys[key != NULL])) &&
           nv_entry_parse(maps, map, key, value, entry, error) &&
           put(maps, map, entry->key, entry->value, error);
}

bool nv_map_fill(struct nv_maps *maps, struct nv_named_map *map, const json_t *entries,
                 const char *name, struct nv_error *error) {
    const struct nv_map_shape *shape = &map->form.shape;
    const size_t count = json_array_size(entries);
    if (!count)
        return true;
    if (nv_map_holds(map, NV_HOLDS_RECORDS))
        return nv_fail(error, "%s: only the program can add records", name);
    /* An LRU map would forget some without a word. */
    if (count > shape->max_entries)
        return nv_fail(error, "%s: there are %zu entries, and its max_entries is %u", name, count,
                       shape->max_entries);
    struct nv_map_entry entry;
    bool is_valid = nv_entry_create(&entry, shape->value_size, error);
    for (size_t i = 0; i < count && is_valid; i++) {
        const json_t *json = json_array_get(entries, i);
        is_valid =
            json_is_object(json)
                ? add_entry(maps, map, json, &entry, error) ||
                      nv_json_fail_in(error, "%s[%zu]", name, i)
                : nv_fail(error, "%s[%zu]: expected {\"key\": ..., \"value\": ...}, found %s", name,
                          i, nv_json_type_name(json));
    }
    nv_entry_destroy(&entry);
    return is_valid;
}
// NOLINTEND(misc-no-recursion)

static bool set_type(struct nv_maps *maps, struct nv_named_map *map, const json_t *settings,
                     bool is_key, struct nv_error *error) {
    const char *part = is_key ? "key_type" : "value_type";
    const bool holds_records = nv_map_holds(map, NV_HOLDS_RECORDS);
    const uint32_t size = is_key ? map->form.shape.key_size : map->form.shape.value_size;
    const char *name = NULL;
    if (!nv_json_string(settings, part, &name, error))
        return false;
    if (!name)
        return true;
    if (is_key ? holds_records : !holds_records && !nv_map_holds(map, NV_HOLDS_DATA))
        return nv_fail(error, "%s: this type of map takes none", part);
    const struct nv_type *type =
        nv_type_by_name(&maps->types, name, holds_records ? 1 : size, error);
    if (!type)
        return nv_fail_in(error, "%s", part);
    *(is_key ? &map->form.key : &map->form.value) = type;
    return holds_records || type->size == size ||
           nv_fail(error, "%s: '%s' has %u bytes, and the map's have %u", part, name, type->size,
                   size);
}

static bool set_path(struct nv_named_map *map, const json_t *settings, const char *anchor,
                     struct nv_error *error) {
    const char *path = NULL;
    if (!nv_json_string(settings, "write", &path, error))
        return false;
    if (!path)
        return true;
    if (!nv_map_holds(map, NV_HOLDS_RECORDS))
        return nv_fail(error,
                       "write: only a ring buffer or a perf event array has records to write");
    if (!*path)
        return nv_fail(error, "write: the path is empty");
    free(map->path);
    map->path = nv_path_beside(strcmp(path, "-") ? anchor : NULL, path);
    return map->path || nv_fail(error, "write: out of memory");
}

static bool configure(struct nv_maps *maps, struct nv_named_map *map, json_t *settings,
                      const char *anchor, struct nv_error *error) {
    static const char *const keys[] = {"entries", "key_type", "value_type", "write", NULL};
    json_t *entries = json_is_array(settings) ? settings : NULL;
    if (!entries && !json_is_object(settings))
        return nv_fail(error, "%s: expected a list of entries or an object, found %s", map->name,
                       nv_json_type_name(settings));
    bool is_valid = entries ? nv_map_fill(maps, map, entries, map->name, error)
                            : (nv_json_check_keys(settings, keys, error) &&
                               nv_json_member(settings, "entries", JSON_ARRAY, &entries, error) &&
                               set_type(maps, map, settings, true, error) &&
                               set_type(maps, map, settings, false, error) &&
                               set_path(map, settings, anchor, error) &&
                               nv_map_fill(maps, map, entries, "entries", error)) ||
                                  nv_json_fail_in(error, "%s", map->name);
    /* The types say what the entries' text means. */
    if (json_array_size(entries))
        json_array_append_new(map->origin,
                              json_pack("[OII]", entries, (json_int_t)map->form.key->digest,
                                        (json_int_t)map->form.value->digest));
    return is_valid;
}

static struct nv_named_map *find_configured(const struct nv_maps *maps, const char *name,
                                            struct nv_error *error) {
    struct nv_suggestion suggestion = {.wanted = name};
    struct nv_named_map *found = nv_maps_find(maps, name);
    nv_each_map (map, maps)
        found = !found && !map->is_hidden && strcasecmp(map->name, name) == 0 ? map : found;
    if (found && !found->outer)
        return found;
    bool is_variable = nv_find_variable(maps, name, error);
    nv_error_set(error, "%.128s: %s", name,
                 is_variable ? "it is a variable, so it is set in \"params\""
                             : "the object has no such map");
    nv_each_map (map, maps)
        if (!map->is_hidden && !map->outer)
            nv_suggestion_offer(&suggestion, map->name);
    const char *separator = "; it has ";
    if (is_variable || nv_suggestion_report(&suggestion, error))
        return NULL;
    nv_each_map (map, maps) {
        if (map->is_hidden || map->outer)
            continue;
        nv_error_append(error, "%s%s", separator, map->name);
        separator = ", ";
    }
    return NULL;
}

static bool initialise(struct nv_maps *maps, struct nv_named_map *map,
                       const struct ebpf_map *definition, struct nv_error *error) {
    if (definition->initial_value)
        json_array_append_new(map->origin, json_integer(nv_crc32(0, definition->initial_value,
                                                                 definition->value_size)));
    nv_each (slot, &definition->initial_slots) {
        if (definition->key_size != sizeof slot->key ||
            !(nv_map_holds(map, NV_HOLDS_MAPS) || nv_map_holds(map, NV_HOLDS_PROGRAMS)))
            return nv_fail(error, "it cannot have initial values");
        if (!put(maps, map, &slot->key, &slot->number, error))
            return nv_fail_in(error, "values[%u]", slot->key);
        json_array_append_new(map->origin,
                              json_pack("[Io]", (json_int_t)slot->key,
                                        nv_show_value(maps, map, (uint8_t *)&slot->number)));
    }
    return true;
}

bool nv_maps_initialise(struct nv_maps *maps, struct nv_error *error) {
    const struct ebpf_object *object = maps->object;
    nv_each_map (map, maps) {
        const bool is_own = map->number < object->maps.count;
        map->origin = json_array();
        if (!is_own || nv_map_holds(map, NV_HOLDS_DEVICES))
            json_array_append(map->origin, nv_json_get(maps->entry, "interfaces"));
        if (is_own && !initialise(maps, map, &object->maps.items[map->number], error))
            return nv_fail_in(error, "the map '%s'", map->name);
    }
    return true;
}

bool nv_maps_configure(struct nv_maps *maps, const char *anchor, struct nv_error *error) {
    const json_t *entry = maps->entry;
    json_t *all = NULL;
    if (!nv_json_member(entry, "maps", JSON_OBJECT, &all, error))
        return false;
    const char *name;
    json_t *settings;
    json_object_foreach (all, name, settings) {
        struct nv_named_map *map = find_configured(maps, name, error);
        if (!map || !configure(maps, map, settings, anchor, error))
            return nv_json_fail_in(error, "maps");
    }
    nv_maps_mark_orphans(maps);
    nv_maps_free_orphans(maps);
    return nv_set_variables(maps, nv_json_get(entry, "params"), error) ||
           nv_json_fail_in(error, "params");
}
