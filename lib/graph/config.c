#include "graph/config.h"

#include "base/file.h"
#include "graph/coprocessors.h"
#include "graph/stock.h"
#include "graph/xdp_objects.h"
#include "lang/netpfl/rules.h"

#include <stdlib.h>

enum {
    CONFIG_VERSION = 1,
    FEWEST_MBUFS = 64,
    LARGEST_RING = 1 << 20,
    LARGEST_QUEUE = 1 << 20,
    MOST_VI_MIB = 1 << 20,
    LONGEST_SLEEP_MICROSECONDS = 100000,
};

int nv_config_kind(const json_t *object, const char *const *kinds, const char *const *all_keys,
                   struct nv_error *error) {
    if (!nv_json_check_keys(object, all_keys, error))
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
    return nv_graph_fail(graph, error);
}

static bool parse_lcores(const json_t *object, struct nv_node *node, struct nv_error *error) {
    json_t *list = NULL;
    if (!nv_json_u32(object, "lcore", 0, NV_MAX_LCORES - 1, &node->lcores[0], error) ||
        !nv_json_member(object, "lcores", JSON_ARRAY, &list, error))
        return false;
    node->lcore_given = nv_json_get(object, "lcore") != NULL;
    if (!list)
        return true;
    if (node->lcore_given)
        return nv_fail(error, "lcores: it cannot be given together with \"lcore\"");
    uint64_t seen = 0;
    size_t index;
    json_t *entry;
    json_array_foreach (list, index, entry) {
        json_int_t lcore = json_is_integer(entry) ? json_integer_value(entry) : -1;
        if (lcore < 0 || lcore >= NV_MAX_LCORES || (seen >> lcore & 1))
            return nv_fail(error, "lcores[%zu]: expected a number from 0 to %d, each once", index,
                           NV_MAX_LCORES - 1);
        seen |= 1ULL << lcore;
        node->lcores[index] = (uint32_t)lcore;
    }
    node->lcore_given = true;
    node->replicas = (uint32_t)json_array_size(list);
    return seen || nv_fail(error, "lcores: the list is empty");
}

static bool add_port(struct nv_graph *graph, const char *name, const json_t *object,
                     struct nv_error *error) {
    struct nv_port_spec spec = {0};
    if (!nv_config_port(object, graph->config_path, &spec, error))
        return fail_in_entry(graph, "ports", name, error);
    struct nv_node *node = nv_graph_add_port(graph, name, &spec, error);
    if (node)
        node->entry = json_incref((json_t *)object);
    return node &&
           (parse_lcores(object, node, error) || fail_in_entry(graph, "ports", name, error));
}

enum pe_kind {
    PE_PROGRAM,
    PE_STOCK,
    PE_FILTER,
    PE_RULES,
    PE_QUEUE
};

/* What must be known before a NetPE's node can be made. */
struct pe_entry {
    int kind;
    const char *text;
    const char *netpdl;
    json_t *coprocessors, *params;
    uint32_t capacity;
    struct nv_load_options options;
    struct ebpf_interface interfaces[EBPF_MAX_INTERFACES];
};

static bool parse_pe_entry(const json_t *object, struct pe_entry *entry, struct nv_error *error) {
    static const char *const kinds[] = {"program", "use", "filter", "netpfl", "queue", NULL};
    static const char *const keys[] = {"program",    "filter", "queue",    "lcore",        "lcores",
                                       "steer_by",   "budget", "batching", "coprocessors", "use",
                                       "params",     "netpdl", "netpfl",   "maps",         "entry",
                                       "interfaces", NULL};
    static const char *const queue_keys[] = {"capacity", NULL};
    *entry = (struct pe_entry){.kind = nv_config_kind(object, kinds, keys, error),
                               .text = "",
                               .capacity = NV_DEFAULT_QUEUE_CAPACITY};
    if (entry->kind < 0 ||
        !nv_json_member(object, "coprocessors", JSON_OBJECT, &entry->coprocessors, error) ||
        !nv_json_member(object, "params", JSON_OBJECT, &entry->params, error) ||
        !nv_json_string(object, "netpdl", &entry->netpdl, error) ||
        !nv_config_xdp(object, entry->interfaces, &entry->options, error))
        return false;
    const char *program = json_string_value(nv_json_get(object, "program"));
    if ((entry->options.entry || entry->options.interface_count) &&
        !(program && nv_path_has_extension(program, ".o")))
        return nv_fail(error, "%s: it is only for an XDP object",
                       entry->options.entry ? "entry" : "interfaces");
    if ((entry->coprocessors || entry->params) && entry->kind > PE_STOCK)
        return nv_fail(error, "%s: only a program has them",
                       entry->params ? "params" : "coprocessors");
    if (entry->netpdl && entry->kind != PE_PROGRAM && entry->kind != PE_RULES)
        return nv_fail(error, "netpdl: only NetPFL or a program of your own reads a database");
    if (entry->kind != PE_QUEUE)
        return nv_json_string(object, kinds[entry->kind], &entry->text, error);
    json_t *queue = NULL;
    return nv_json_member(object, "queue", JSON_OBJECT, &queue, error) &&
           ((nv_json_check_keys(queue, queue_keys, error) &&
             nv_json_u32(queue, "capacity", 1, LARGEST_QUEUE, &entry->capacity, error)) ||
            nv_json_fail_in(error, "queue"));
}

static bool parse_pe_settings(const json_t *object, struct nv_node *node, struct nv_error *error) {
    static const char *const steering[] = {"flow", "addresses", NULL};
    int steer_by = 0;
    bool batching = true;
    bool valid = parse_lcores(object, node, error) &&
                 nv_json_u32(object, "budget", 1, IR_INIT_BUDGET, &node->budget, error) &&
                 nv_json_choice(object, "steer_by", steering, &steer_by, error) &&
                 nv_json_bool(object, "batching", &batching, error);
    node->steers_by_addresses = steer_by;
    node->unbatched = !batching;
    return valid;
}

static struct nv_node *add_program(struct nv_graph *graph, const char *name, const json_t *object,
                                   const struct pe_entry *entry, struct nv_error *error) {
    char stock[PATH_MAX];
    if (entry->kind == PE_STOCK && !nv_find_stock_function(entry->text, stock, error)) {
        nv_error_prefix(error, "use");
        fail_in_entry(graph, "pes", name, error);
        return NULL;
    }
    char *path =
        entry->kind == PE_STOCK ? strdup(stock) : nv_path_beside(graph->config_path, entry->text);
    char *netpdl = entry->netpdl ? nv_path_beside(graph->config_path, entry->netpdl) : NULL;
    struct nv_error place;
    nv_error_set(&place, "pes.%.128s.params", name);
    nv_graph_fail(graph, &place);
    const struct nv_load_options options = {
        .params = entry->params,
        .params_place = place.message,
        .netpdl = netpdl,
        .replicas = (uint32_t)NV_MIN(json_array_size(nv_json_get(object, "lcores")), NV_MAX_LCORES),
        .entry = entry->options.entry,
        .interfaces = entry->interfaces,
        .interface_count = entry->options.interface_count,
    };
    struct nv_node *node =
        (path && (netpdl || !entry->netpdl)) || nv_fail_memory(error)
            ? nv_graph_add_program(graph, name, path, &options, entry->coprocessors, error)
            : NULL;
    free(path);
    free(netpdl);
    return node;
}

static struct nv_node *add_rules(struct nv_graph *graph, const char *name,
                                 const struct pe_entry *entry, struct nv_error *error) {
    char *netpdl = entry->netpdl ? nv_path_beside(graph->config_path, entry->netpdl) : NULL;
    const struct nv_source_text source = {"netpfl", entry->text, strlen(entry->text)};
    struct netpfl_rules *rules = netpdl || !entry->netpdl || nv_fail_memory(error)
                                     ? netpfl_parse(&source, netpdl, error)
                                     : NULL;
    free(netpdl);
    if (rules)
        return nv_graph_add_rules(graph, name, rules, error);
    nv_error_prefix(error, "pes.%.128s", name);
    nv_graph_fail(graph, error);
    return NULL;
}

static bool add_pe(struct nv_graph *graph, const char *name, const json_t *object,
                   struct nv_error *error) {
    struct pe_entry entry;
    if (!parse_pe_entry(object, &entry, error))
        return fail_in_entry(graph, "pes", name, error);
    struct nv_node *node =
        entry.kind == PE_FILTER  ? nv_graph_add_filter(graph, name, entry.text, error)
        : entry.kind == PE_RULES ? add_rules(graph, name, &entry, error)
        : entry.kind == PE_QUEUE ? nv_graph_add_queue(graph, name, entry.capacity, error)
                                 : add_program(graph, name, object, &entry, error);
    return node &&
           (parse_pe_settings(object, node, error) || fail_in_entry(graph, "pes", name, error)) &&
           nv_node_create_maps(graph, node, object, error);
}

bool nv_graph_add_entry(struct nv_graph *graph, const char *section, const char *name,
                        const json_t *entry, struct nv_error *error) {
    if (!json_is_object(entry)) {
        nv_error_set(error, "%s.%.128s: expected an object, found %s", section, name,
                     nv_json_type_name(entry));
        return nv_graph_fail(graph, error);
    }
    if (strcmp(section, "coprocessors") == 0)
        return nv_graph_share_coprocessor(graph, name, entry, error);
    return (strcmp(section, "ports") == 0 ? add_port : add_pe)(graph, name, entry, error);
}

static bool add_section(struct nv_graph *graph, const json_t *root, const char *section,
                        struct nv_error *error) {
    json_t *entries = NULL;
    if (!nv_json_member(root, section, JSON_OBJECT, &entries, error))
        return nv_graph_fail(graph, error);
    const char *name;
    json_t *entry;
    json_object_foreach (entries, name, entry)
        if (!nv_graph_add_entry(graph, section, name, entry, error))
            return false;
    return true;
}

static bool add_links(struct nv_graph *graph, const json_t *root, struct nv_error *error) {
    json_t *links = NULL;
    if (!nv_json_member(root, "links", JSON_ARRAY, &links, error))
        return false;
    if (!links && (!graph->vi.is_wanted || graph->nodes.count))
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

static bool parse_object_path(struct nv_graph *graph, const json_t *runtime,
                              struct nv_error *error) {
    const char *path = NULL;
    return nv_json_string(runtime, "code", &path, error) &&
           (!path || (graph->object_path = nv_path_beside(graph->config_path, path)) ||
            nv_fail_memory(error));
}

static bool parse_vi(const json_t *root, struct nv_vi_settings *vi, struct nv_error *error) {
    static const char *const keys[] = {"lcore", "path", "memory_mib", NULL};
    json_t *object = NULL;
    if (!nv_json_member(root, "vi", JSON_OBJECT, &object, error))
        return false;
    vi->is_wanted = object != NULL;
    vi->lcore_given = nv_json_get(object, "lcore") != NULL;
    return (nv_json_check_keys(object, keys, error) &&
            nv_json_u32(object, "lcore", 0, NV_MAX_LCORES - 1, &vi->lcore, error) &&
            nv_json_u32(object, "memory_mib", 1, MOST_VI_MIB, &vi->memory_mib, error) &&
            nv_json_string(object, "path", &vi->path, error) &&
            (!vi->path || *vi->path || nv_fail(error, "path: the text is empty"))) ||
           nv_json_fail_in(error, "vi");
}

static bool parse_settings(struct nv_graph *graph, const json_t *root, struct nv_error *error) {
    static const char *const keys[] = {
        "ports", "pes", "links", "coprocessors", "runtime", "vi", "version", "$schema", NULL};
    static const char *const runtime_keys[] = {"mbufs", "ring_size", "idle_sleep_us", "code", NULL};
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
    if (!nv_json_check_keys(root, keys, error) || !parse_vi(root, &graph->vi, error) ||
        !nv_json_member(root, "runtime", JSON_OBJECT, &runtime, error))
        return false;
    if (!nv_json_get(root, "ports") && !graph->vi.is_wanted)
        return nv_fail(error, "ports: the key is missing");
    return (nv_json_check_keys(runtime, runtime_keys, error) &&
            parse_object_path(graph, runtime, error) &&
            nv_json_u32(runtime, "mbufs", FEWEST_MBUFS, NV_MOST_MBUFS, &graph->mbufs, error) &&
            nv_json_u32(runtime, "idle_sleep_us", 0, LONGEST_SLEEP_MICROSECONDS,
                        &graph->idle_sleep_us, error) &&
            nv_json_u32(runtime, "ring_size", 1, LARGEST_RING, &graph->ring_size, error)) ||
           nv_json_fail_in(error, "runtime");
}

bool nv_graph_add_config(struct nv_graph *graph, json_t *root, const char *path,
                         struct nv_error *error) {
    graph->config_path = strdup(path);
    if (!graph->config_path)
        return nv_fail_memory(error);
    graph->config = json_incref(root);
    return (parse_settings(graph, root, error) || nv_fail_in(error, "%s", path)) &&
           add_section(graph, root, "ports", error) &&
           add_section(graph, root, "coprocessors", error) &&
           add_section(graph, root, "pes", error) &&
           (add_links(graph, root, error) || nv_fail_in(error, "%s", path));
}

bool nv_graph_load_config(struct nv_graph *graph, const char *path, char *const *overrides,
                          size_t override_count, struct nv_error *error) {
    json_t *root = nv_json_load(path, error);
    if (!root)
        return false;
    bool loaded = true;
    for (size_t i = 0; loaded && i < override_count; i++)
        loaded = nv_config_override(root, overrides[i], error);
    loaded =
        (loaded || nv_fail_in(error, "%s", path)) && nv_graph_add_config(graph, root, path, error);
    json_decref(root);
    return loaded;
}
