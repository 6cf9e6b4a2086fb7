#include "sampler/map.h"

#include "base/file.h"
#include "sampler/stored.h"

#include <stdlib.h>
#include <string.h>

static const char format[] = "nf-top map";
static const char *const input_kinds[] = {"events", "cpu-clock", NULL};
static const double largest_weight = 1e15;

double nv_ranks_apply(const struct nv_ranks *ranks, const struct nv_window *window,
                      double from_rank[NV_RANKS]) {
    memset(from_rank, 0, NV_RANKS * sizeof *from_rank);
    double samples = 0;
    double unseen = 0;
    nv_each (region, &window->regions) {
        const struct nv_region_count *ranked =
            ranks->regions.count ? bsearch(region, ranks->regions.items, ranks->regions.count,
                                           sizeof *region, nv_region_compare)
                                 : NULL;
        from_rank[ranked ? ranked->samples : ranks->otherwise] += region->samples;
        unseen += ranked ? 0 : region->samples;
        samples += region->samples;
    }
    double share = samples > 0 ? window->running / samples : 0;
    double sum = 0;
    for (int rank = NV_RANKS - 1; rank >= 0; rank--) {
        sum += from_rank[rank];
        from_rank[rank] = sum * share;
    }
    return unseen * share;
}

static bool read_input(const struct nv_load_map *map, const json_t *object, struct nv_input *input,
                       struct nv_error *error) {
    const char *const keys[] = {map->is_cpu_clock ? "from_rank" : "event", "weight", NULL};
    return nv_stored_require(object, keys, error) && nv_json_check_keys(object, keys, error) &&
           nv_stored_text(object, "event", input->event, sizeof input->event, error) &&
           nv_json_u32(object, "from_rank", 0, NV_RANKS - 1, &input->from_rank, error) &&
           nv_json_number(object, "weight", -largest_weight, largest_weight, &input->weight, error);
}

static bool read_short_list(const json_t *object, const char *key, json_t **list, uint32_t *count,
                            struct nv_error *error) {
    if (!nv_json_member(object, key, JSON_ARRAY, list, error))
        return false;
    size_t size = json_array_size(*list);
    if (size < 1 || size > NV_MAX_INPUTS)
        return nv_fail(error, "%s: must have 1 to %d entries", key, NV_MAX_INPUTS);
    *count = (uint32_t)size;
    return true;
}

static bool read_formula(const struct nv_load_map *map, const json_t *object,
                         struct nv_formula *formula, struct nv_error *error) {
    static const char *const keys[] = {"inputs", "constant", "error", NULL};
    json_t *inputs = NULL;
    if (!nv_stored_require(object, keys, error) || !nv_json_check_keys(object, keys, error) ||
        !nv_json_number(object, "constant", -largest_weight, largest_weight, &formula->constant,
                        error) ||
        !nv_json_number(object, "error", 0, 100, &formula->error, error) ||
        !read_short_list(object, "inputs", &inputs, &formula->count, error))
        return false;
    for (uint32_t i = 0; i < formula->count; i++)
        if (!read_input(map, json_array_get(inputs, i), &formula->inputs[i], error))
            return nv_json_fail_in(error, "inputs[%u]", i);
    return true;
}

static bool read_ranks(const json_t *root, struct nv_load_map *map, struct nv_error *error) {
    static const char *const required[] = {"files", "ranks", "unseen_rank", NULL};
    return nv_stored_require(root, required, error) &&
           nv_stored_read_files(root, "files", &map->files, error) &&
           nv_stored_read_regions(root, "ranks", NV_RANKS - 1, &map->files, &map->ranks.regions,
                                  error) &&
           nv_json_u32(root, "unseen_rank", 0, NV_RANKS - 1, &map->ranks.otherwise, error);
}

static bool read_map(const json_t *root, struct nv_load_map *map, struct nv_error *error) {
    static const char *const keys[] = {"format",    "version", "cpu",         "programs",
                                       "universal", "inputs",  "interval",    "estimators",
                                       "files",     "ranks",   "unseen_rank", NULL};
    static const char *const required[] = {"cpu", "programs", "inputs", "estimators", NULL};
    int kind = 0;
    json_t *formulas = NULL;
    if (!nv_stored_check_header(root, format, error) || !nv_json_check_keys(root, keys, error) ||
        !nv_stored_require(root, required, error) ||
        !nv_stored_text(root, "cpu", map->cpu, sizeof map->cpu, error) ||
        !nv_stored_read_files(root, "programs", &map->programs, error) ||
        !nv_json_bool(root, "universal", &map->universal, error) ||
        !nv_json_number(root, "interval", 0, 3600, &map->interval, error) ||
        !nv_json_choice(root, "inputs", input_kinds, &kind, error) ||
        !read_short_list(root, "estimators", &formulas, &map->count, error))
        return false;
    if (!map->programs.count)
        return nv_fail(error, "programs: must name at least one");
    map->is_cpu_clock = kind;
    for (uint32_t i = 0; i < map->count; i++)
        if (!read_formula(map, json_array_get(formulas, i), &map->formulas[i], error))
            return nv_json_fail_in(error, "estimators[%u]", i);
    return !map->is_cpu_clock || read_ranks(root, map, error);
}

bool nv_load_map_read(const char *path, struct nv_load_map *map, struct nv_error *error) {
    *map = (struct nv_load_map){0};
    json_t *root = nv_json_load(path, error);
    bool loaded = root && (read_map(root, map, error) || nv_fail_in(error, "%s", path));
    json_decref(root);
    return loaded;
}

static json_t *formula_json(const struct nv_load_map *map, const struct nv_formula *formula) {
    json_t *inputs = json_array();
    for (const struct nv_input *in = formula->inputs; in < formula->inputs + formula->count; in++)
        json_array_append_new(
            inputs, map->is_cpu_clock
                        ? json_pack("{s:i, s:f}", "from_rank", in->from_rank, "weight", in->weight)
                        : json_pack("{s:s, s:f}", "event", in->event, "weight", in->weight));
    return json_pack("{s:f, s:f, s:o}", "error", formula->error, "constant", formula->constant,
                     "inputs", inputs);
}

static json_t *map_json(const struct nv_load_map *map) {
    json_t *formulas = json_array();
    for (uint32_t i = 0; i < map->count; i++)
        json_array_append_new(formulas, formula_json(map, &map->formulas[i]));
    json_t *root = nv_stored_header(format);
    int failed = json_object_update_new(
        root, json_pack("{s:s, s:o, s:b, s:s, s:f, s:o}", "cpu", map->cpu, "programs",
                        nv_stored_files(map->programs.items, map->programs.count), "universal",
                        map->universal, "inputs", input_kinds[map->is_cpu_clock], "interval",
                        map->interval, "estimators", formulas));
    if (map->is_cpu_clock)
        failed |= json_object_update_new(
            root, json_pack("{s:o, s:i, s:o}", "files",
                            nv_stored_files(map->files.items, map->files.count), "unseen_rank",
                            map->ranks.otherwise, "ranks",
                            nv_stored_regions(&map->ranks.regions, &map->files)));
    if (!failed)
        return root;
    json_decref(root);
    return NULL;
}

/* A line for each key keeps the long list of ranks out of a reader's way. */
bool nv_load_map_write(const char *path, const struct nv_load_map *map, struct nv_error *error) {
    json_t *root = map_json(map);
    nv_buffer text = {.failed = !root};
    const char *key;
    json_t *value;
    json_object_foreach (root, key, value) {
        char *line = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(10));
        text.failed |= !line;
        nv_buffer_printf(&text, "%s\n  \"%s\": %s", text.count ? "," : "{", key, line ? line : "");
        free(line);
    }
    nv_buffer_printf(&text, "\n}\n");
    bool saved =
        text.failed ? nv_fail_memory(error) : nv_file_write(path, text.items, text.count, error);
    nv_buffer_free(&text);
    json_decref(root);
    return saved;
}

void nv_load_map_free(struct nv_load_map *map) {
    free(map->programs.items);
    free(map->files.items);
    free(map->ranks.regions.items);
    *map = (struct nv_load_map){0};
}

static bool uses_only(const struct nv_formula *formula, const struct nv_events *events) {
    for (uint32_t i = 0; i < formula->count; i++) {
        struct nv_event event;
        struct nv_error ignored;
        if (!nv_event_parse(formula->inputs[i].event, &event, &ignored) ||
            nv_events_find(events, &event) < 0)
            return false;
    }
    return true;
}

const struct nv_formula *nv_load_map_choose(const struct nv_load_map *map,
                                            const struct nv_events *events,
                                            struct nv_error *error) {
    bool restricted = events && events->count;
    if (restricted && map->is_cpu_clock) {
        nv_error_set(error, "the map was trained on cpu-clock samples, and uses no events");
        return NULL;
    }
    const struct nv_formula *best = NULL;
    const struct nv_formula *end = map->formulas + map->count;
    for (const struct nv_formula *formula = map->formulas; formula < end; formula++)
        if ((!restricted || uses_only(formula, events)) && (!best || formula->error < best->error))
            best = formula;
    if (best)
        return best;
    nv_error_set(error, "the map has no estimator for these events; it has one for");
    for (const struct nv_formula *formula = map->formulas; formula < end; formula++)
        for (uint32_t i = 0; i < formula->count; i++)
            nv_error_append(error, "%s%s",
                            i                          ? ","
                            : formula == map->formulas ? " "
                                                       : " and for ",
                            formula->inputs[i].event);
    return NULL;
}

bool nv_load_map_covers(const struct nv_load_map *map, const struct nv_code_file *program) {
    /* Ranks mean nothing for other code, even if the map was fitted to several functions. */
    return (map->universal && !map->is_cpu_clock) ||
           nv_code_files_find(&map->programs, program->id) >= 0;
}
