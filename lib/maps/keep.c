/* What a NetPE's maps take over in a reload. */
#include "lang/ebpf/object.h"
#include "maps/maps.h"
#include "maps/ring.h"

#include <string.h>

static bool is_same_form(const struct nv_map_form *a, const struct nv_map_form *b) {
    return memcmp(&a->shape, &b->shape, sizeof a->shape) == 0 && a->digest == b->digest;
}

static void share(const struct nv_maps *maps, struct nv_named_map *map,
                  const struct nv_named_map *old) {
    for (uint32_t replica = 0; replica < maps->replicas; replica++) {
        nv_store_release(map->stores[replica]);
        map->stores[replica] = old->stores[replica];
        map->stores[replica]->users++;
    }
}

#define GONE UINT32_MAX

/* What a program or a map of the object is numbered now. */
static uint32_t renumber(const struct nv_maps *maps, const struct nv_named_map *map,
                         const struct nv_maps *earlier, uint32_t number) {
    if (nv_map_holds(map, NV_HOLDS_MAPS)) {
        const struct nv_named_map *inner = nv_maps_find(maps, earlier->by_number[number]->name);
        return inner ? inner->number : GONE;
    }
    for (uint32_t i = 0; i < maps->object->programs.count; i++)
        if (strcmp(maps->object->programs.items[i].name,
                   earlier->object->programs.items[number].name) == 0)
            return i;
    return GONE;
}

static void empty(struct nv_maps *maps, struct nv_named_map *map) {
    uint8_t key[NV_MAX_KEY_SIZE];
    for (uint32_t replica = 0; replica < maps->replicas; replica++)
        for (uint32_t place = 0; place < nv_store_places(map->stores[replica]); place++)
            while (nv_store_entry_at(map->stores[replica], place, key))
                nv_store_erase(map->stores[replica], key);
    nv_maps_mark_orphans(maps);
    nv_maps_free_orphans(maps);
}

/* Numbers change with the object, so these entries are copied. All replicas have the same. */
static bool copy_references(struct nv_maps *maps, struct nv_named_map *map,
                            const struct nv_maps *earlier, const struct nv_named_map *old,
                            struct nv_error *error) {
    uint8_t key[NV_MAX_KEY_SIZE];
    empty(maps, map);
    for (uint32_t place = 0; place < nv_store_places(old->stores[0]); place++) {
        const uint32_t *value = nv_store_entry_at(old->stores[0], place, key);
        if (!value)
            continue;
        uint32_t number;
        if (nv_map_holds(map, NV_HOLDS_MAPS) && earlier->by_number[*value]->outer) {
            struct nv_named_map *inner = nv_maps_add_inner(maps, map, key, error);
            if (!inner)
                return nv_fail_in(error, "%s", earlier->by_number[*value]->name);
            share(maps, inner, earlier->by_number[*value]);
            number = inner->number;
        } else {
            number = renumber(maps, map, earlier, *value);
        }
        if (!nv_entry_check(maps, map, (uint8_t *)&number, error))
            continue;
        for (uint32_t replica = 0; replica < maps->replicas; replica++)
            nv_store_put(map->stores[replica], key, &number);
    }
    return true;
}

bool nv_maps_inherit(struct nv_maps *maps, const struct nv_maps *earlier, struct nv_error *error) {
    nv_each_map (map, maps) {
        const struct nv_named_map *old =
            map->is_hidden || map->outer ? NULL : nv_maps_find(earlier, map->name);
        /* The records that an old ring holds still go to its own file. */
        if (!old || map->path || old->path)
            continue;
        bool fits = maps->replicas == earlier->replicas && is_same_form(&map->form, &old->form) &&
                    is_same_form(&map->inner, &old->inner) && json_equal(map->origin, old->origin);
        map->fate = fits ? NV_MAP_IS_KEPT : NV_MAP_IS_RESET;
        if (fits && !nv_map_holds(map, NV_HOLDS_PROGRAMS) && !nv_map_holds(map, NV_HOLDS_MAPS))
            share(maps, map, old);
        else if (fits && !copy_references(maps, map, earlier, old, error))
            return false;
    }
    return true;
}

const struct nv_variable *nv_earlier_global(const struct nv_maps *maps,
                                            const struct nv_maps *earlier,
                                            const struct nv_variable *variable) {
    if (maps->replicas != earlier->replicas || variable->is_constant)
        return NULL;
    nv_each (old, &earlier->variables)
        if (strcmp(old->name, variable->name) == 0 && old->digest == variable->digest &&
            old->type->size == variable->type->size)
            return old;
    return NULL;
}

void nv_maps_carry(struct nv_maps *maps, const struct nv_maps *earlier) {
    nv_each (variable, &maps->variables) {
        const struct nv_variable *old = nv_earlier_global(maps, earlier, variable);
        for (uint32_t replica = 0; old && replica < maps->replicas; replica++)
            memcpy(nv_variable_bytes(variable, replica), nv_variable_bytes(old, replica),
                   variable->type->size);
    }
    nv_each_map (map, maps)
        if (nv_map_holds(map, NV_HOLDS_RECORDS))
            for (uint32_t replica = 0; replica < maps->replicas; replica++)
                map->lost_before += nv_records_lost(map->stores[replica]);
}
