#include "control/map_walk.h"

#include "maps/ring.h"

enum {
    SLICE_PLACES = 4096,
    SLICE_BYTES = 32 << 10, /* of the entries that it looks into */
};

/* A walk through one replica's copy. */
struct pass {
    struct nv_map_walk *walk;
    uint32_t replica;
    void (*work)(struct pass *pass);
    struct nv_store *store;
    uint32_t key_size, row_size, place;
    nv_buffer rows; /* each a key and a value */
    bool is_over;
    int status;
};

static void work_if_owner(struct nv_worker *worker, void *context) {
    struct pass *pass = context;
    if (worker->number == pass->walk->node->lcores[pass->replica])
        pass->work(pass);
}

static bool run(struct pass *pass, void (*work)(struct pass *), struct nv_error *error) {
    pass->work = work;
    if (!pass->walk->pipeline->exiting)
        return nv_run_on_workers(pass->walk->pipeline, work_if_owner, pass, error);
    work(pass);
    return true;
}

static bool agrees(const uint8_t *bytes, const uint8_t *wanted, const uint8_t *mask, size_t size) {
    for (size_t i = 0; i < size; i++)
        if ((bytes[i] & mask[i]) != wanted[i])
            return false;
    return true;
}

/* Returns whether the entry matched. */
static bool visit(struct pass *pass, const uint8_t *key, uint8_t *value) {
    struct nv_map_walk *walk = pass->walk;
    const struct nv_map_entry *match = &walk->match;
    value += walk->variable ? walk->variable->offset : 0;
    if (!agrees(value, match->value, match->value_mask, match->value_size))
        return false;
    if (walk->action == NV_LIST_ENTRIES) {
        nv_buffer_append(&pass->rows, key, pass->key_size);
        nv_buffer_append(&pass->rows, value, match->value_size);
    } else if (walk->action == NV_SET_FIELDS) {
        nv_entry_apply(&walk->change, value);
    } else if (walk->variable) {
        memset(value, 0, match->value_size);
    } else {
        nv_store_erase(pass->store, key);
    }
    walk->count++;
    return true;
}

static void visit_key(struct pass *pass) {
    uint8_t *value = nv_store_find(pass->store, pass->walk->match.key);
    if (value)
        visit(pass, pass->walk->match.key, value);
    pass->is_over = true;
}

static void visit_slice(struct pass *pass) {
    const struct nv_map_walk *walk = pass->walk;
    const bool is_array = nv_shape_is_array(&pass->store->shape);
    uint8_t key[NV_MAX_KEY_SIZE];
    for (uint32_t steps = 0, bytes = 0; steps < SLICE_PLACES && bytes < SLICE_BYTES; steps++) {
        pass->is_over = pass->place >= nv_store_places(pass->store) || walk->count > walk->limit;
        if (pass->is_over)
            return;
        uint8_t *value = nv_store_entry_at(pass->store, pass->place, key);
        bytes += value || is_array ? pass->row_size : 0;
        bool matches = value &&
                       agrees(key, walk->match.key, walk->match.key_mask, pass->key_size) &&
                       visit(pass, key, value);
        pass->place += !matches || walk->action != NV_DELETE_ENTRIES;
    }
}

static void publish(struct pass *pass) {
    nv_maps_publish(pass->walk->node->maps, pass->replica);
}

static void put(struct pass *pass) {
    if (nv_map_holds(pass->walk->map, NV_HOLDS_MAPS))
        publish(pass);
    pass->status = nv_store_put(pass->store, pass->walk->change.key, pass->walk->change.value);
}

static bool add(struct pass *pass, struct nv_error *error) {
    struct nv_map_walk *walk = pass->walk;
    if (!run(pass, put, error))
        return false;
    if (!pass->status) {
        walk->count++;
        return true;
    }
    nv_entry_refused(walk->map, pass->status, error);
    if (walk->count)
        nv_error_append(error, " on lcore %u; the lcores before it have the entry",
                        walk->node->lcores[pass->replica]);
    return false;
}

static bool hand_over(const struct pass *pass, json_t *entry, int status, struct nv_error *error) {
    const struct nv_map_walk *walk = pass->walk;
    if (walk->node->replicas > 1)
        status |=
            json_object_set_new(entry, "lcore", json_integer(walk->node->lcores[pass->replica]));
    bool is_taken = entry && !status && walk->take(walk->context, entry);
    json_decref(entry);
    return is_taken || nv_fail_memory(error);
}

/* The order in a hash map differs from run to run. */
static int compare_keys(const void *a, const void *b, void *context) {
    const struct nv_type *type = context;
    if (type->kind == NV_TYPE_NUMBER)
        return (nv_read_number(type, a) > nv_read_number(type, b)) -
               (nv_read_number(type, a) < nv_read_number(type, b));
    const size_t start = type->kind == NV_TYPE_PREFIX ? sizeof(uint32_t) : 0;
    int order = memcmp((const char *)a + start, (const char *)b + start, type->size - start);
    return order ? order : memcmp(a, b, start);
}

static bool show_rows(struct pass *pass, struct nv_error *error) {
    const struct nv_map_walk *walk = pass->walk;
    const struct nv_variable *variable = walk->variable;
    if (pass->rows.count)
        qsort_r(pass->rows.items, pass->rows.count / pass->row_size, pass->row_size, compare_keys,
                (void *)walk->map->form.key);
    for (size_t at = 0; at < pass->rows.count; at += pass->row_size) {
        const uint8_t *key = (uint8_t *)pass->rows.items + at;
        const uint8_t *value = key + pass->key_size;
        json_t *entry = json_pack("{so so}", "key",
                                  variable ? json_string(variable->name)
                                           : nv_type_show(walk->map->form.key, key),
                                  "value",
                                  variable ? nv_type_show(variable->type, value)
                                           : nv_show_value(walk->node->maps, walk->map, value));
        if (!hand_over(pass, entry, 0, error))
            return false;
    }
    return true;
}

/* The reading end is this thread's. A record past the limit is counted, but stays. */
static bool take_records(struct pass *pass, struct nv_error *error) {
    struct nv_map_walk *walk = pass->walk;
    uint32_t size;
    for (const void *record;
         (record = nv_records_peek(pass->store, &size)) && ++walk->count <= walk->limit;) {
        json_t *entry = json_object();
        if (!hand_over(pass, entry, nv_show_record(walk->map, record, size, entry), error))
            return false;
        nv_records_consume(pass->store);
    }
    return true;
}

static bool go_through(struct pass *pass, struct nv_error *error) {
    struct nv_map_walk *walk = pass->walk;
    if (nv_map_holds(walk->map, NV_HOLDS_RECORDS))
        return take_records(pass, error);
    if (walk->action == NV_ADD_ENTRY)
        return add(pass, error);
    bool has_key = true;
    for (uint32_t i = 0; i < pass->key_size && !walk->variable; i++)
        has_key &= walk->match.key_mask[i] == UINT8_MAX;
    bool is_going = true;
    /* The room is made here, so that the worker allocates nothing. */
    while (is_going && !pass->is_over)
        is_going =
            (nv_reserve(&pass->rows, SLICE_BYTES + pass->row_size + 1) || nv_fail_memory(error)) &&
            run(pass, has_key ? visit_key : visit_slice, error);
    is_going = is_going && show_rows(pass, error);
    nv_buffer_free(&pass->rows);
    return is_going;
}

void nv_free_orphan_maps(struct nv_map_walk *walk) {
    struct nv_error ignored;
    nv_maps_mark_orphans(walk->node->maps);
    for (uint32_t replica = 0; replica < walk->node->replicas; replica++)
        if (!run(&(struct pass){walk, .replica = replica}, publish, &ignored))
            return;
    nv_maps_free_orphans(walk->node->maps);
}

bool nv_walk_map(struct nv_map_walk *walk, struct nv_error *error) {
    const uint32_t key_size = walk->map->form.shape.key_size;
    bool is_going = true;
    for (uint32_t replica = 0; replica < walk->node->replicas && is_going; replica++) {
        struct pass pass = {walk, replica, .store = walk->map->stores[replica],
                            .key_size = key_size, .row_size = key_size + walk->match.value_size};
        if (walk->count <= walk->limit &&
            (walk->only_replica == NV_ALL_REPLICAS || walk->only_replica == replica))
            is_going = go_through(&pass, error);
    }
    return is_going;
}
