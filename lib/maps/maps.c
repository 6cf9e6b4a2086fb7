#include "maps/maps.h"

#include "base/text.h"
#include "lang/ebpf/object.h"
#include "maps/helpers.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PRINTS_SIZE = 1 << 18
};

static_assert(NV_MAX_OWN_MAPS + NV_BUILTIN_MAPS == NV_MAX_MAPS, "the helpers' maps come last");

static void free_map(struct nv_maps *maps, uint32_t number) {
    struct nv_named_map *map = maps->by_number[number];
    if (!map)
        return;
    for (uint32_t replica = 0; replica < maps->replicas; replica++)
        nv_store_release(map->stores[replica]);
    maps->bytes -= nv_shape_bytes(&map->form.shape);
    maps->by_number[number] = NULL;
    json_decref(map->origin);
    free(map->path);
    free(map);
}

static struct nv_named_map *add_map(struct nv_maps *maps, uint32_t number, const char *name,
                                    const struct nv_map_form *form, struct nv_error *error) {
    const uint64_t bytes = nv_shape_bytes(&form->shape);
    if (maps->bytes + bytes > NV_MAP_MEMORY_LIMIT) {
        nv_error_set(error, "its %llu MiB would take the NetPE's maps past the limit of %llu MiB",
                     (unsigned long long)(bytes >> 20), NV_MAP_MEMORY_LIMIT >> 20);
        return NULL;
    }
    nv_error_set(error, "out of memory");
    struct nv_named_map *map = calloc(1, sizeof *map + maps->replicas * sizeof(struct nv_store *));
    if (!map)
        return NULL;
    *map = (struct nv_named_map){.number = number, .form = *form};
    nv_text_escape(map->name, sizeof map->name, name);
    maps->by_number[number] = map;
    maps->bytes += bytes;
    for (uint32_t replica = 0; replica < maps->replicas; replica++) {
        map->stores[replica] = nv_store_create(&form->shape);
        if (!map->stores[replica]) {
            free_map(maps, number);
            return NULL;
        }
        map->stores[replica]->has_locks = form->has_locks;
    }
    return map;
}

static bool add_defined(struct nv_maps *maps, uint32_t number, const json_t *interfaces,
                        struct nv_error *error) {
    const struct ebpf_map *definition = &maps->object->maps.items[number];
    struct nv_map_form form;
    if (!nv_form_of(maps, definition, interfaces, &form, error))
        return false;
    if (definition->is_global_data &&
        (!nv_shape_is_array(&form.shape) || form.shape.max_entries != 1))
        return nv_fail(error, "it is not an array of one value");
    struct nv_named_map *map = add_map(maps, number, definition->name, &form, error);
    if (!map)
        return false;
    for (uint32_t replica = 0; definition->initial_value && replica < maps->replicas; replica++)
        nv_store_put(map->stores[replica], &(uint32_t){0}, definition->initial_value);
    if (!nv_map_holds(map, NV_HOLDS_MAPS))
        return true;
    if (!definition->inner)
        return nv_fail(error, "it has no `values` to say what its inner maps are like");
    if (!nv_form_of(maps, definition->inner, interfaces, &map->inner, error))
        return nv_fail_in(error, "its inner maps");
    enum nv_map_contents contents = nv_shape_contents(&map->inner.shape);
    return (contents != NV_HOLDS_MAPS && contents != NV_HOLDS_PROGRAMS) ||
           nv_fail(error, "an inner map cannot hold maps or programs");
}

static bool calls(const struct ebpf_object *object, int helper) {
    nv_each (insn, &object->code)
        if (insn->code == (BPF_JMP | BPF_CALL) && !insn->src_reg && insn->imm == helper)
            return true;
    return false;
}

/* The object's own maps have the first claim to a name. */
static const char *free_name(const struct nv_maps *maps, const char *dotted) {
    return nv_maps_find(maps, dotted + 1) ? dotted : dotted + 1;
}

static bool add_routes(struct nv_maps *maps, uint32_t which, const json_t *interfaces,
                       struct nv_error *error) {
    const bool is_ipv4 = which == NV_ROUTES4_MAP;
    struct nv_map_form form;
    return nv_form_of_routes(maps, is_ipv4 ? 4 : 16, interfaces, &form, error) &&
           add_map(maps, maps->count - which, free_name(maps, is_ipv4 ? ".fib4" : ".fib6"), &form,
                   error);
}

static bool add_builtin(struct nv_maps *maps, const json_t *interfaces, struct nv_error *error) {
    maps->globals_name = free_name(maps, ".globals");
    if (calls(maps->object, BPF_FUNC_fib_lookup) &&
        !(add_routes(maps, NV_ROUTES4_MAP, interfaces, error) &&
          add_routes(maps, NV_ROUTES6_MAP, interfaces, error)))
        return false;
    if (!calls(maps->object, BPF_FUNC_trace_printk) && !calls(maps->object, BPF_FUNC_trace_vprintk))
        return true;
    const struct nv_map_form form = {.shape = {BPF_MAP_TYPE_RINGBUF, .max_entries = PRINTS_SIZE}};
    struct nv_named_map *prints =
        add_map(maps, maps->count - NV_PRINTS_MAP, "trace_prints", &form, error);
    if (prints)
        prints->is_hidden = true;
    return prints;
}

static bool add_all(struct nv_maps *maps, const json_t *interfaces, struct nv_error *error) {
    const struct ebpf_object *object = maps->object;
    uint32_t count = object->maps.count + NV_BUILTIN_MAPS;
    nv_each (definition, &object->maps)
        count = definition->inner ? NV_MAX_MAPS : count;
    maps->by_number = calloc(count, sizeof(struct nv_named_map *));
    maps->views = calloc((size_t)count * maps->replicas, sizeof *maps->views);
    if (!maps->by_number || !maps->views)
        return nv_fail_memory(error);
    maps->count = count;
    maps->defined = object->maps.count;
    for (uint32_t number = 0; number < object->maps.count; number++)
        if (!add_defined(maps, number, interfaces, error))
            return nv_fail_in(error, "the map '%s'", object->maps.items[number].name);
    return add_builtin(maps, interfaces, error) && nv_find_variables(maps, error);
}

struct nv_maps *nv_maps_create(const struct ebpf_object *object, const json_t *entry,
                               uint32_t replicas, struct nv_error *error) {
    struct nv_maps *maps = malloc(sizeof *maps);
    if (!maps) {
        nv_error_set(error, "out of memory");
        return NULL;
    }
    *maps = (struct nv_maps){object, json_incref((json_t *)entry), .types.btf = object->btf,
                             .replicas = replicas};
    if (add_all(maps, nv_json_get(entry, "interfaces"), error) && nv_maps_initialise(maps, error))
        return maps;
    nv_maps_destroy(maps);
    return NULL;
}

void nv_maps_destroy(struct nv_maps *maps) {
    if (!maps)
        return;
    for (uint32_t number = 0; number < maps->count; number++)
        free_map(maps, number);
    json_decref(maps->entry);
    nv_types_free(&maps->types);
    free(maps->variables.items);
    free(maps->by_number);
    free(maps->views);
    free(maps);
}

struct nv_named_map *nv_maps_find(const struct nv_maps *maps, const char *name) {
    nv_each_map (map, maps)
        if (!map->is_hidden && strcmp(map->name, name) == 0)
            return map;
    return NULL;
}

/* By its key, if that is one short word. */
static void name_inner(const struct nv_named_map *outer, const uint8_t *key, uint32_t number,
                       char *name, size_t size) {
    json_t *shown = nv_type_show(outer->form.key, key);
    if (json_is_integer(shown))
        snprintf(name, size, "%.127s/%lld", outer->name, json_integer_value(shown));
    else if (json_is_string(shown) && json_string_length(shown) < NV_NAME_SIZE)
        snprintf(name, size, "%.127s/%s", outer->name, json_string_value(shown));
    else
        snprintf(name, size, "%.127s/inner%u", outer->name, number);
    json_decref(shown);
}

struct nv_named_map *nv_maps_add_inner(struct nv_maps *maps, const struct nv_named_map *outer,
                                       const uint8_t *key, struct nv_error *error) {
    uint32_t number = maps->defined;
    while (number < maps->count - NV_BUILTIN_MAPS && maps->by_number[number])
        number++;
    if (number == maps->count - NV_BUILTIN_MAPS) {
        nv_error_set(error, "more maps than the limit of %u", number);
        return NULL;
    }
    char name[sizeof outer->name];
    name_inner(outer, key, number, name, sizeof name);
    struct nv_named_map *map = add_map(maps, number, name, &outer->inner, error);
    if (map) {
        map->outer = outer;
        memcpy(map->key, key, outer->form.shape.key_size);
    }
    return map;
}

void nv_maps_mark_orphans(struct nv_maps *maps) {
    nv_each_map (map, maps) {
        map->is_orphan = map->outer != NULL;
        for (uint32_t replica = 0; map->outer && replica < maps->replicas; replica++) {
            const uint32_t *number = nv_store_find(map->outer->stores[replica], map->key);
            map->is_orphan &= !number || *number != map->number;
        }
    }
}

void nv_maps_free_orphans(struct nv_maps *maps) {
    for (uint32_t number = 0; number < maps->count; number++)
        if (maps->by_number[number] && maps->by_number[number]->is_orphan)
            free_map(maps, number);
}

void nv_maps_make_resident(const struct nv_maps *maps) {
    nv_each_map (map, maps)
        for (uint32_t replica = 0; replica < maps->replicas; replica++)
            if (!(map->form.flags & BPF_F_NO_PREALLOC) && map->stores[replica]->users == 1)
                nv_store_make_resident(map->stores[replica]);
}

void nv_maps_publish(struct nv_maps *maps, uint32_t replica) {
    struct nv_map *views = nv_maps_views(maps, replica);
    memset(views, 0, maps->count * sizeof *views);
    nv_each_map (map, maps) {
        views[map->number] = map->stores[replica]->view;
        views[map->number].is_read_only =
            (map->form.flags & BPF_F_RDONLY_PROG) || nv_map_holds(map, NV_HOLDS_DEVICES) ||
            nv_map_holds(map, NV_HOLDS_PROGRAMS) || nv_map_holds(map, NV_HOLDS_MAPS);
    }
}
