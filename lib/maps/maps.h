/*
 * The maps of one XDP NetPE: their names and types, and each replica's copy. These functions are
 * for the control thread. Once packets move, it may touch a store only through that replica's
 * lcore, except to read a map that programs cannot change.
 */
#pragma once

#include "base/macros.h"
#include "maps/store.h"
#include "maps/type.h"

/* Their header cannot be included beside libpcap's. */
struct ebpf_object;
struct ebpf_map;

#define NV_MAP_MEMORY_LIMIT (4ULL << 30) /* for each replica */

struct nv_map_form {
    struct nv_map_shape shape;
    uint32_t flags;
    bool has_locks;
    const struct nv_type *key, *value;
    uint32_t digest; /* of the types that the program gives them */
};

struct nv_named_map {
    char name[2 * NV_NAME_SIZE];
    uint32_t number;
    struct nv_map_form form, inner;
    bool is_hidden;
    json_t *origin; /* all that it was filled from */
    enum {
        NV_MAP_IS_NEW,
        NV_MAP_IS_RESET,
        NV_MAP_IS_KEPT,
    } fate; /* in the last reload */

    /* Of records. */
    char *path; /* of the file that they go to, if any */
    uint64_t lost_before;

    /* Of an inner map that an entry made. It lasts as long as that entry. */
    const struct nv_named_map *outer;
    uint8_t key[NV_MAX_KEY_SIZE];
    bool is_orphan;

    struct nv_store *stores[]; /* for each replica */
};

struct nv_variable {
    const char *name;
    struct nv_named_map *section;
    uint32_t offset;
    bool is_constant;
    const struct nv_type *type;
    uint32_t digest; /* of its type and its first value */
};

struct nv_maps {
    const struct ebpf_object *object;
    json_t *entry;
    struct nv_types types;
    uint32_t replicas, count;
    uint32_t defined;                /* how many of the first are the object's */
    struct nv_named_map **by_number; /* NULL for a number that is not in use */
    struct nv_map *views;            /* `count` for each replica */
    uint64_t bytes;                  /* for each replica */
    NV_VECTOR(struct nv_variable) variables;
    const char *globals_name; /* of the table that shows them */
};

#define nv_each_map(map, maps)                                                                     \
    for (struct nv_named_map **map##_at = (maps)->by_number, *(map);                               \
         map##_at < (maps)->by_number + (maps)->count; map##_at++)                                 \
        if (((map) = *map##_at) && !(map)->is_orphan)

/* maps.c: `entry` is the NetPE's in a config, or NULL. The object must outlive the result. */
struct nv_maps *nv_maps_create(const struct ebpf_object *object, const json_t *entry,
                               uint32_t replicas, struct nv_error *error);
void nv_maps_destroy(struct nv_maps *maps);
struct nv_named_map *nv_maps_find(const struct nv_maps *maps, const char *name);
struct nv_named_map *nv_maps_add_inner(struct nv_maps *maps, const struct nv_named_map *outer,
                                       const uint8_t *key, struct nv_error *error);
/* Marks the inner maps that no entry leads to. Free them after publishing for every replica. */
void nv_maps_mark_orphans(struct nv_maps *maps);
void nv_maps_free_orphans(struct nv_maps *maps);
/* Takes the memory of those that the kernel would preallocate, so no packet waits for a page. */
void nv_maps_make_resident(const struct nv_maps *maps);
/* On the replica's lcore: brings its views up to date. */
void nv_maps_publish(struct nv_maps *maps, uint32_t replica);

static inline struct nv_map *nv_maps_views(const struct nv_maps *maps, uint32_t replica) {
    return maps->views + (size_t)replica * maps->count;
}

static inline bool nv_map_holds(const struct nv_named_map *map, enum nv_map_contents contents) {
    return nv_shape_contents(&map->form.shape) == contents;
}

/* forms.c */
bool nv_form_of(struct nv_maps *maps, const struct ebpf_map *definition, const json_t *interfaces,
                struct nv_map_form *form, struct nv_error *error);
bool nv_form_of_routes(struct nv_maps *maps, uint32_t address_size, const json_t *interfaces,
                       struct nv_map_form *form, struct nv_error *error);

/* entry.c: what a user wrote about an entry. The masks have the bits that were given. */
struct nv_map_entry {
    uint8_t key[NV_MAX_KEY_SIZE], key_mask[NV_MAX_KEY_SIZE];
    uint8_t *value, *value_mask;
    uint32_t value_size;
};

bool nv_entry_create(struct nv_map_entry *entry, uint32_t value_size, struct nv_error *error);
void nv_entry_destroy(struct nv_map_entry *entry);
/* Either may be NULL. A list, as the value of a map of maps, makes an inner map. */
bool nv_entry_parse(struct nv_maps *maps, const struct nv_named_map *map, const json_t *key,
                    const json_t *value, struct nv_map_entry *entry, struct nv_error *error);
/* Overwrites those bits of a value that were given. */
void nv_entry_apply(const struct nv_map_entry *entry, uint8_t *value);
/* Refuses a reference, as a map's value, that programs could not follow. */
bool nv_entry_check(const struct nv_maps *maps, const struct nv_named_map *map,
                    const uint8_t *value, struct nv_error *error);
/* Explains what nv_store_put() returned, and returns false. */
bool nv_entry_refused(const struct nv_named_map *map, int status, struct nv_error *error);
json_t *nv_show_value(const struct nv_maps *maps, const struct nv_named_map *map,
                      const uint8_t *value);
/* Adds "value" to the object, and "rest" for bytes beyond its type. Returns 0 or -1. */
int nv_show_record(const struct nv_named_map *map, const uint8_t *bytes, uint32_t size,
                   json_t *object);

/* fill.c: for maps that no lcore has yet. */
bool nv_maps_initialise(struct nv_maps *maps, struct nv_error *error);
/* Follows the config at `anchor`. An error starts with a key of the NetPE's entry. */
bool nv_maps_configure(struct nv_maps *maps, const char *anchor, struct nv_error *error);
bool nv_map_fill(struct nv_maps *maps, struct nv_named_map *map, const json_t *entries,
                 const char *name, struct nv_error *error);

/* globals.c */
bool nv_find_variables(struct nv_maps *maps, struct nv_error *error);
bool nv_set_variables(struct nv_maps *maps, const json_t *params, struct nv_error *error);
const struct nv_variable *nv_find_variable(const struct nv_maps *maps, const char *name,
                                           struct nv_error *error);

static inline uint8_t *nv_variable_bytes(const struct nv_variable *variable, uint32_t replica) {
    return variable->section->stores[replica]->view.values + variable->offset;
}

/* keep.c: the first shares what still fits with maps that are in use, and changes none of those. */
bool nv_maps_inherit(struct nv_maps *maps, const struct nv_maps *earlier, struct nv_error *error);
const struct nv_variable *nv_earlier_global(const struct nv_maps *maps,
                                            const struct nv_maps *earlier,
                                            const struct nv_variable *variable);
/* While no lcore uses either. */
void nv_maps_carry(struct nv_maps *maps, const struct nv_maps *earlier);
