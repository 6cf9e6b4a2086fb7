#include "graph/config.h"

#include "base/file.h"

#include <stdlib.h>

enum {
    CONFIG_VERSION = 1,
    FEWEST_MBUFS = 64,
    LARGEST_RING = 1 << 20,
};

/* Refuses, by name, the keys of the interface that this version does not serve. */
static bool check_unserved(const json_t *object, struct nv_error *error) {
    static const char *const unserved[][2] = {
        {"socket", "application sockets"}, {"netpfl", "NetPFL"}, {"use", "stock functions"}};
    for (size_t i = 0; i < NV_COUNT(unserved); i++)
        if (nv_json_get(object, unserved[i][0]))
            return nv_fail(error, "%s: this version has no %s", unserved[i][0], unserved[i][1]);
    return true;
}

int nv_config_kind(const json_t *object, const char *const *kinds, const char *const *all_keys,
                   struct nv_error *error) {
    if (!check_unserved(object, error) || !nv_json_check_keys(object, all_keys, error))
        return -1;
    int found = -1;
    for (int kind = 0; kinds[kind]; kind++) {
        if (!nv_json_get(object, kinds[kind]))
            continue;
        if (found >= 0) {
            nv_error_set(error, "%s: it cannot be given together with \"%s\"", kinds[kind],
                         kinds[found]);
            return -1;
        }
        found = kind;
    }
    if (found < 0) {
        nv_error_set(error, "%s: the key is missing", kinds[0]);
        for (int kind = 1; kinds[kind]; kind++)
            nv_error_append(error, "%s\"%s\"", kind == 1 ? "; give it, or " : " or ", kinds[kind]);
    }
    return found;
}

static bool fail_in_entry(const struct nv_graph *graph, const char *section, const char *name,
                          struct nv_error *error) {
    nv_json_error_in(error, "%s.%.128s", section, name);
    return nv_fail_in(error, "%s", graph->config_path);
}

static bool parse_lcore(const json_t *object, struct nv_node *node, struct nv_error *error) {
    node->lcore_given = nv_json_get(object, "lcore") != NULL;
    return nv_json_u32(object, "lcore", 0, NV_MAX_LCORES - 1, &node->lcore, error);
}

static bool add_port(struct nv_graph *graph, const char *name, const json_t *object,
                     struct nv_error *error) {
    struct nv_port_spec spec = {0};
    if (!nv_config_port(object, graph->config_path, &spec, error))
        return fail_in_entry(graph, "ports", name, error);
    struct nv_node *node = nv_graph_add_port(graph, name, &spec, error);
    return node && (parse_lcore(object, node, error) || fail_in_entry(graph, "ports", name, error));
}

static bool add_pe(struct nv_graph *graph, const char *name, const json_t *object,
                   struct nv_error *error) {
    static const char *const kinds[] = {"program", "filter", NULL};
    static const char *const keys[] = {"program", "filter", "lcore", "budget", NULL};
    const char *text = "";
    int kind = nv_config_kind(object, kinds, keys, error);
    if (kind < 0 || !nv_json_string(object, kinds[kind], &text, error))
        return fail_in_entry(graph, "pes", name, error);
    char *path = nv_path_beside(graph->config_path, text);
    if (!path)
        return nv_fail_memory(error);
    struct nv_node *node = kind == 0 ? nv_graph_add_program(graph, name, path, error)
                                     : nv_graph_add_filter(graph, name, text, error);
    free(path);
    return node && ((parse_lcore(object, node, error) &&
                     nv_json_u32(object, "budget", 1, IR_INIT_BUDGET, &node->budget, error)) ||
                    fail_in_entry(graph, "pes", name, error));
}

typedef bool entry_parser(struct nv_graph *graph, const char *name, const json_t *object,
                          struct nv_error *error);

static bool add_section(struct nv_graph *graph, const json_t *root, const char *section,
                        entry_parser *add, struct nv_error *error) {
    json_t *entries = NULL;
    if (!nv_json_member(root, section, JSON_OBJECT, &entries, error))
        return nv_fail_in(error, "%s", graph->config_path);
    const char *name;
    json_t *entry;
    json_object_foreach (entries, name, entry) {
        if (!json_is_object(entry))
            return nv_fail(error, "%s: %s.%.128s: expected an object, found %s", graph->config_path,
                           section, name, nv_json_type_name(entry));
        if (!add(graph, name, entry, error))
            return false;
    }
    return true;
}

static bool add_links(struct nv_graph *graph, const json_t *root, struct nv_error *error) {
    json_t *links = NULL;
    if (!nv_json_member(root, "links", JSON_ARRAY, &links, error))
        return false;
    if (!links)
        return nv_fail(error, "links: the key is missing; write e.g. \"links\": [\"in -> out\"]");
    size_t index;
    json_t *link;
    json_array_foreach (links, index, link) {
        if (!json_is_string(link))
            return nv_fail(error, "links[%zu]: expected a string, found %s", index,
                           nv_json_type_name(link));
        if (!nv_graph_link(graph, json_string_value(link), error))
            return nv_fail_in(error, "links[%zu]", index);
    }
    return true;
}

static bool parse_settings(struct nv_graph *graph, const json_t *root, struct nv_error *error) {
    static const char *const keys[] = {"ports", "pes", "links", "runtime", "version", NULL};
    static const char *const runtime_keys[] = {"mbufs", "ring_size", NULL};
    uint32_t version = CONFIG_VERSION;
    json_t *runtime = NULL;
    if (!json_is_object(root))
        return nv_fail(error, "expected an object with \"ports\", \"pes\" and \"links\", found %s",
                       nv_json_type_name(root));
    if (!nv_json_u32(root, "version", 1, UINT32_MAX, &version, error))
        return false;
    if (version != CONFIG_VERSION)
        return nv_fail(error, "version: this netvm reads version %d, not %u", CONFIG_VERSION,
                       version);
    if (!nv_json_check_keys(root, keys, error) ||
        !nv_json_member(root, "runtime", JSON_OBJECT, &runtime, error))
        return false;
    if (!nv_json_get(root, "ports"))
        return nv_fail(error, "ports: the key is missing");
    return (nv_json_check_keys(runtime, runtime_keys, error) &&
            nv_json_u32(runtime, "mbufs", FEWEST_MBUFS, NV_MOST_MBUFS, &graph->mbufs, error) &&
            nv_json_u32(runtime, "ring_size", 1, LARGEST_RING, &graph->ring_size, error)) ||
           nv_json_fail_in(error, "runtime");
}

bool nv_graph_load_config(struct nv_graph *graph, const char *path, char *const *overrides,
                          size_t override_count, struct nv_error *error) {
    graph->config_path = path;
    json_t *root = nv_json_load(path, error);
    if (!root)
        return false;
    bool loaded = true;
    for (size_t i = 0; loaded && i < override_count; i++)
        loaded = nv_config_override(root, overrides[i], error);
    loaded = ((loaded && parse_settings(graph, root, error)) || nv_fail_in(error, "%s", path)) &&
             add_section(graph, root, "ports", add_port, error) &&
             add_section(graph, root, "pes", add_pe, error) &&
             (add_links(graph, root, error) || nv_fail_in(error, "%s", path));
    json_decref(root);
    return loaded;
}
