/* The maps and the global variables of XDP NetPEs, as tables. */
#include "base/file.h"
#include "control/map_walk.h"

enum {
    MAPS_VERSION = 1,
    NAME_SIZE = 3 * NV_NAME_SIZE + 1,
};

static void name_table(const struct nv_node *node, const char *own_name, const char *type,
                       json_t *tables) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s/%s", node->name, own_name);
    json_object_set_new(tables, name, json_pack("{ss ss}", "from", "map", "type", type));
}

void nv_name_map_tables(const struct nv_graph *graph, json_t *tables) {
    nv_each (node, &graph->nodes) {
        const struct nv_maps *maps = (*node)->maps;
        if (!maps)
            continue;
        nv_each_map (map, maps)
            if (!map->is_hidden)
                name_table(*node, map->name, nv_shape_name(&map->form.shape), tables);
        if (maps->variables.count)
            name_table(*node, maps->globals_name, "variables", tables);
    }
}

static const struct nv_node *node_of(const struct nv_graph *graph, const char *table) {
    char name[NV_NAME_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(table, "/"), table);
    return nv_graph_find(graph, name);
}

/* The parts of a request's `match` or `entry`; each may be NULL. */
struct parts {
    const json_t *key, *value;
};

static bool read_lcore(struct nv_map_walk *walk, const json_t *object, struct nv_error *error) {
    uint32_t lcore = NV_MAX_LCORES;
    if (!nv_json_u32(object, "lcore", 0, NV_MAX_LCORES - 1, &lcore, error))
        return false;
    for (uint32_t replica = 0; replica < walk->node->replicas; replica++)
        if (walk->node->lcores[replica] == lcore)
            walk->only_replica = replica;
    return lcore == NV_MAX_LCORES || walk->only_replica != NV_ALL_REPLICAS ||
           nv_fail(error, "lcore: the NetPE does not run on %u", lcore);
}

static bool read_parts(struct nv_map_walk *walk, const json_t *json, struct parts *parts,
                       struct nv_error *error) {
    static const char *const keys[] = {"key", "value", "lcore", NULL};
    *parts = (struct parts){.key = json};
    if (!json_is_object(json))
        return true;
    *parts = (struct parts){nv_json_get(json, "key"), nv_json_get(json, "value")};
    return nv_json_check_keys(json, keys, error) && read_lcore(walk, json, error);
}

static bool parse(struct nv_map_walk *walk, struct parts parts, struct nv_map_entry *entry,
                  struct nv_error *error) {
    const struct nv_variable *variable = walk->variable;
    if (!nv_entry_create(entry, variable ? variable->type->size : walk->map->form.shape.value_size,
                         error))
        return false;
    if (!variable)
        return nv_entry_parse(walk->node->maps, walk->map, parts.key, parts.value, entry, error);
    return !parts.value || nv_type_parse(variable->type, parts.value, "value", entry->value,
                                         entry->value_mask, error);
}

static bool parse_and_walk(struct nv_map_walk *walk, struct parts match, struct parts change,
                           struct nv_error *error) {
    walk->match.value = walk->change.value = NULL;
    bool is_done =
        parse(walk, match, &walk->match, error) && parse(walk, change, &walk->change, error) &&
        (!change.value || nv_entry_check(walk->node->maps, walk->map, walk->change.value, error)) &&
        nv_walk_map(walk, error);
    nv_entry_destroy(&walk->match);
    nv_entry_destroy(&walk->change);
    return is_done;
}

static bool serve_variables(struct nv_map_walk *walk, struct parts match, struct parts change,
                            struct nv_error *error) {
    const struct nv_maps *maps = walk->node->maps;
    const json_t *key = change.key ? change.key : match.key;
    if (key ? !json_is_string(key) : change.value || match.value)
        return nv_fail(error, "key: expected a variable's name");
    const struct nv_variable *only =
        key ? nv_find_variable(maps, json_string_value(key), error) : NULL;
    if (key && !only)
        return false;
    const bool changes = walk->action != NV_LIST_ENTRIES;
    if (only && changes && only->is_constant)
        return nv_fail(error, "'%s' is a constant; set it in \"params\" and reload", only->name);
    walk->action = walk->action == NV_ADD_ENTRY ? NV_SET_FIELDS : walk->action;
    nv_each (variable, &maps->variables) {
        walk->variable = variable;
        walk->map = variable->section;
        if ((only ? variable == only : !changes || !variable->is_constant) &&
            !parse_and_walk(walk, match, change, error))
            return false;
    }
    return true;
}

static bool serve_records(struct nv_map_walk *walk, struct parts match, struct nv_error *error) {
    if (walk->map->path)
        return nv_fail(error, "its records go to %s",
                       strcmp(walk->map->path, "-") ? walk->map->path : "standard output");
    if (walk->action != NV_LIST_ENTRIES || match.key || match.value)
        return nv_fail(error, "its records can only be listed, which takes them out");
    return nv_walk_map(walk, error);
}

static bool serve_map(struct nv_map_walk *walk, struct parts match, struct parts change,
                      struct nv_error *error) {
    const bool holds_references =
        nv_map_holds(walk->map, NV_HOLDS_MAPS) || nv_map_holds(walk->map, NV_HOLDS_PROGRAMS);
    if (holds_references && walk->action != NV_LIST_ENTRIES &&
        walk->only_replica != NV_ALL_REPLICAS)
        return nv_fail(error, "lcore: this map is the same on all lcores");
    if (nv_map_holds(walk->map, NV_HOLDS_MAPS) && walk->action != NV_ADD_ENTRY &&
        (json_is_array(change.value) || json_is_array(match.value)))
        return nv_fail(error, "value: only add can make a new inner map");
    bool is_done = parse_and_walk(walk, match, change, error);
    if (nv_map_holds(walk->map, NV_HOLDS_MAPS) && walk->action != NV_LIST_ENTRIES)
        nv_free_orphan_maps(walk);
    return is_done;
}

static bool serve(struct nv_map_walk *walk, const char *name, const json_t *which,
                  const json_t *entry, struct nv_error *error) {
    walk->node = node_of(walk->pipeline->graph, name);
    walk->map = nv_maps_find(walk->node->maps, strchr(name, '/') + 1);
    walk->only_replica = NV_ALL_REPLICAS;
    struct parts match;
    struct parts change;
    if (!read_parts(walk, which, &match, error) || !read_parts(walk, entry, &change, error))
        return false;
    if (walk->map && nv_map_holds(walk->map, NV_HOLDS_RECORDS))
        return serve_records(walk, match, error);
    if (walk->action == NV_ADD_ENTRY && (!change.key || !change.value))
        return nv_fail(error, "an entry needs a key and a value, as in key=1 value=2");
    if (walk->action == NV_SET_FIELDS && (change.key || !change.value))
        return nv_fail(error, "set changes the value, as in value=2 or value.FIELD=2");
    return (walk->map ? serve_map : serve_variables)(walk, match, change, error);
}

static bool append_entry(void *entries, json_t *entry) {
    return json_array_append(entries, entry) == 0;
}

json_t *nv_serve_map_table(const struct nv_table_request *request, struct nv_error *error) {
    const bool lists = request->action == NV_LIST_ENTRIES;
    json_t *entries = json_array();
    struct nv_map_walk walk = {request->instance->pipeline, .action = request->action,
                               .limit = lists ? request->limit : UINT64_MAX, .take = append_entry,
                               .context = entries};
    /* A bare number, which is a position in a list, is a key here. */
    json_t *number = request->position == NV_NO_POSITION ? NULL : json_integer(request->position);
    bool is_done =
        (!number || (!request->match && request->action != NV_ADD_ENTRY) ||
         nv_fail(error, "its entries have keys, not positions")) &&
        serve(&walk, request->name, number ? number : request->match, request->entry, error) &&
        (lists || walk.count || nv_fail(error, "no entry matches"));
    while (json_array_size(entries) > request->limit)
        json_array_remove(entries, json_array_size(entries) - 1);
    if (!is_done)
        nv_error_prefix(error, "%s", request->name);
    json_t *result = !is_done ? NULL
                     : lists
                         ? json_pack("{sO sb}", "entries", entries, "more", walk.count > walk.limit)
                         : json_pack("{sI}", "changed", (json_int_t)walk.count);
    json_decref(number);
    json_decref(entries);
    return result;
}

/* Appends it on a line of its own, after a comma unless it is the first in its brackets. */
static bool print_item(nv_buffer *text, const char *indent, const json_t *item) {
    char *dumped = json_dumps(item, JSON_ENCODE_ANY);
    bool is_first = text->count && strchr("[{", text->items[text->count - 1]);
    text->failed |= !dumped;
    nv_buffer_printf(text, "%s\n%s%s", is_first ? "" : ",", indent, dumped ? dumped : "");
    free(dumped);
    return !text->failed;
}

static bool print_entry(void *text, json_t *entry) {
    return print_item(text, "    ", entry);
}

static bool has_file(const struct nv_graph *graph, const char *name) {
    const struct nv_named_map *map =
        nv_maps_find(node_of(graph, name)->maps, strchr(name, '/') + 1);
    return map && map->path;
}

bool nv_write_maps(struct nv_pipeline *pipeline, const char *path, struct nv_error *error) {
    json_t *tables = json_object();
    nv_name_map_tables(pipeline->graph, tables);
    nv_buffer text = {0};
    nv_buffer_printf(&text, "{\"version\": %d, \"maps\": {", MAPS_VERSION);
    bool is_going = true;
    const char *name;
    json_t *table;
    json_object_foreach (tables, name, table) {
        if (!is_going || has_file(pipeline->graph, name))
            continue;
        json_t *quoted = json_string(name);
        print_item(&text, "  ", quoted);
        json_decref(quoted);
        nv_buffer_printf(&text, ": [");
        struct nv_map_walk walk = {pipeline, .action = NV_LIST_ENTRIES, .limit = UINT64_MAX,
                                   .take = print_entry, .context = &text};
        is_going = serve(&walk, name, NULL, NULL, error) || nv_fail_in(error, "%s: %s", path, name);
        nv_buffer_printf(&text, "%s]", walk.count ? "\n  " : "");
    }
    nv_buffer_printf(&text, "\n}}\n");
    is_going = is_going && (!text.failed || nv_fail_memory(error)) &&
               nv_file_write(path, text.items, text.count, error);
    nv_buffer_free(&text);
    json_decref(tables);
    return is_going;
}
