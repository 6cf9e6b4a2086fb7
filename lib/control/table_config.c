/* Lists among the config's parameters. A change to one is a reload of an edited copy. */
#include "control/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum {
    LONGEST_NAME = 512,
    DEEPEST = 6,
};

/* These are tables even while the config leaves them out. */
static const struct {
    const char *function, *list;
} optional_lists[] = {
    {"router", "routes"}, {"firewall", "rules"}, {"dpi", "patterns"}, {"nat44", "forwards"}};

struct search {
    json_t *tables;     /* gets all names; or */
    const char *wanted; /* finds one, with the parameters that it is among */
    json_t *list, *parameters;
};

// NOLINTNEXTLINE(misc-no-recursion): to the depth DEEPEST
static void visit(struct search *search, json_t *parent, const char *path, int depth) {
    char name[LONGEST_NAME];
    const char *key;
    size_t index;
    json_t *child;
    if (depth > DEEPEST)
        return;
    json_array_foreach (parent, index, child)
        if (json_is_object(child) &&
            snprintf(name, sizeof name, "%s/%zu", path, index) < LONGEST_NAME)
            visit(search, child, name, depth + 1);
    json_object_foreach (parent, key, child) {
        if ((!json_is_array(child) && !json_is_object(child)) ||
            snprintf(name, sizeof name, "%s/%s", path, key) >= LONGEST_NAME)
            continue;
        if (json_is_array(child) && search->tables)
            json_object_set_new(search->tables, name,
                                json_pack("{ss sI}", "from", "config", "entries",
                                          (json_int_t)json_array_size(child)));
        if (json_is_array(child) && search->wanted && strcmp(name, search->wanted) == 0) {
            search->list = child;
            search->parameters = parent;
        }
        visit(search, child, name, depth + 1);
    }
}

static void add_optional_list(json_t *pe, const char *name, const char *wanted) {
    const char *function = json_string_value(nv_json_get(pe, "use"));
    for (size_t i = 0; function && i < NV_COUNT(optional_lists); i++) {
        const char *list = optional_lists[i].list;
        char path[LONGEST_NAME];
        snprintf(path, sizeof path, "%s/%s", name, list);
        if (strcasecmp(function, optional_lists[i].function) != 0 ||
            (wanted && strcmp(wanted, path) != 0))
            continue;
        if (!nv_json_get(pe, "params"))
            json_object_set_new(pe, "params", json_object());
        if (!nv_json_get(nv_json_get(pe, "params"), list))
            json_object_set_new(nv_json_get(pe, "params"), list, json_array());
    }
}

/* Returns the copy of the config that it searched. */
static json_t *search_copy(const struct nv_graph *graph, struct search *search) {
    json_t *config = json_deep_copy(graph->config);
    const char *name;
    json_t *entry;
    json_object_foreach (nv_json_get(config, "pes"), name, entry) {
        add_optional_list(entry, name, search->wanted);
        visit(search, nv_json_get(entry, "params"), name, 0);
        visit(search, nv_json_get(entry, "coprocessors"), name, 0);
    }
    json_object_foreach (nv_json_get(config, "coprocessors"), name, entry)
        visit(search, entry, name, 0);
    return config;
}

void nv_name_config_tables(const struct nv_graph *graph, json_t *tables) {
    json_decref(search_copy(graph, &(struct search){.tables = tables}));
}

static bool is_chosen(const struct nv_table_request *request, const json_t *list, size_t index) {
    return (request->position == NV_NO_POSITION || request->position == index) &&
           nv_entry_matches(json_array_get(list, index), request->match);
}

static json_t *list_entries(const struct nv_table_request *request, const struct search *search) {
    json_t *entries = json_array();
    json_t *positions = json_array();
    bool has_more = false;
    for (size_t i = 0; i < json_array_size(search->list) && !has_more; i++) {
        if (!is_chosen(request, search->list, i))
            continue;
        has_more = json_array_size(entries) == request->limit;
        if (!has_more) {
            json_array_append(entries, json_array_get(search->list, i));
            json_array_append_new(positions, json_integer((json_int_t)i));
        }
    }
    return json_pack("{so so sb sO*}", "entries", entries, "positions", positions, "more", has_more,
                     "file", nv_json_get(search->parameters, "file"));
}

static void set_fields(json_t *list, size_t index, json_t *fields) {
    json_t *entry = json_array_get(list, index);
    if (!json_is_object(entry))
        json_array_set_new(list, index, entry = json_pack("{sO}", "address", entry));
    const char *key;
    json_t *value;
    json_object_foreach (fields, key, value) {
        const char *spelling;
        json_t *old;
        void *next;
        json_object_foreach_safe (entry, next, spelling, old)
            if (strcasecmp(spelling, key) == 0 &&
                (json_is_null(value) || strcmp(spelling, key) != 0))
                json_object_del(entry, spelling);
        if (!json_is_null(value))
            json_object_set(entry, key, value);
    }
}

/* Returns how many entries it changed; 0 with an error. */
static size_t edit(const struct nv_table_request *request, const struct search *search,
                   struct nv_error *error) {
    json_t *list = search->list;
    size_t size = json_array_size(list);
    bool has_position = request->position != NV_NO_POSITION;
    if (has_position && request->position >= size + (request->action == NV_ADD_ENTRY))
        return nv_fail(error, "%s: position %u is past the end of its %zu entries", request->name,
                       request->position, size);
    if (request->action == NV_ADD_ENTRY)
        return json_array_insert(list, has_position ? request->position : size, request->entry) ==
                   0 ||
               nv_fail_memory(error);
    size_t count = 0;
    for (size_t i = size; i-- > 0;) {
        if (!is_chosen(request, list, i))
            continue;
        count++;
        if (request->action == NV_DELETE_ENTRIES)
            json_array_remove(list, i);
        else
            set_fields(list, i, request->entry);
    }
    const char *file = json_string_value(nv_json_get(search->parameters, "file"));
    nv_error_set(error, "%s: no entry matches", request->name);
    if (file)
        nv_error_append(error, "; for one in %.200s, edit that file and reload", file);
    return count;
}

json_t *nv_serve_config_table(const struct nv_table_request *request, struct nv_error *error) {
    struct search search = {.wanted = request->name};
    const struct nv_graph *graph = request->instance->graph;
    json_t *config = search_copy(graph, &search);
    json_t *result = NULL;
    if (search.list && request->action == NV_LIST_ENTRIES) {
        result = list_entries(request, &search);
    } else if (search.list) {
        size_t count = edit(request, &search, error);
        result =
            count ? nv_instance_apply(request->instance, config, graph->config_path, error) : NULL;
        json_object_set_new(result, "changed", json_integer((json_int_t)count));
    }
    json_decref(config);
    return result;
}
