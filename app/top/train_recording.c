#include "train.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "sampler/cpu.h"
#include "sampler/stored.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_RECORDING_BYTES = 256 << 20,
    MAX_WINDOWS = 100000,
    MAX_PROFILES = 1000,
};

static const char format[] = "nf-top recording";

json_t *recording_header(const struct nv_code_file *program, const struct nv_sampler *sampler,
                         const struct nv_sampler_request *request) {
    char cpu[NV_NAME_SIZE];
    nv_processor_model(&nv_this_processor, cpu);
    json_t *header = nv_stored_header(format);
    json_object_update_new(header, json_pack("{s:s, s:o, s:s, s:f}", "cpu", cpu, "programs",
                                             nv_stored_files(program, 1), "source",
                                             nv_sampler_source_names[nv_sampler_source(sampler)],
                                             "interval", request->interval));
    const nv_code_files *files = nv_sampler_files(sampler);
    if (files) {
        json_object_set_new(header, "files", nv_stored_files(files->items, files->count));
        return header;
    }
    json_t *events = json_array();
    for (uint32_t i = 0; i < request->events->count; i++)
        json_array_append_new(events, json_string(request->events->items[i].name));
    json_object_set_new(header, "events", events);
    return header;
}

json_t *recording_line(const char *profile, const struct rig_point *point,
                       const struct nv_sampler *sampler, const struct nv_events *events) {
    const struct nv_window *window = point->window;
    json_t *line = json_pack("{s:s, s:f, s:f, s:f}", "profile", profile, "load", point->load,
                             "capacity", point->capacity, "running", window->running);
    if (nv_sampler_files(sampler)) {
        json_object_set_new(line, "samples",
                            nv_stored_regions(&window->regions, nv_sampler_files(sampler)));
        return line;
    }
    json_t *rates = json_array();
    for (uint32_t i = 0; i < events->count; i++)
        json_array_append_new(rates, json_real(window->rates[i]));
    json_object_set_new(line, "rates", rates);
    return line;
}

static bool read_events(struct recordings *all, const json_t *header, bool first,
                        struct nv_error *error) {
    json_t *events = NULL;
    if (!nv_json_member(header, "events", JSON_ARRAY, &events, error))
        return false;
    size_t count = json_array_size(events);
    if (!count || count > NV_MAX_EVENTS)
        return nv_fail(error, "events: must name 1 to %d", NV_MAX_EVENTS);
    bool same = count == all->event_count;
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(events, i));
        if (!name || strlen(name) >= NV_NAME_SIZE || !nv_text_is_printable(name))
            return nv_fail(error, "events[%zu]: must be an event's name", i);
        same &= strcasecmp(all->events[i].text, name) == 0;
        snprintf(all->events[i].text, NV_NAME_SIZE, "%s", name);
    }
    all->event_count = (uint32_t)count;
    return first || same || nv_fail(error, "events: not those of the recording before it");
}

static bool read_header(struct recordings *all, const json_t *header, struct nv_error *error) {
    static const char *const required[] = {"cpu", "programs", "source", "interval", NULL};
    struct nv_load_map *map = &all->map;
    bool first = !map->programs.count;
    char cpu[NV_NAME_SIZE];
    int source = 0;
    double interval = 0;
    if (!nv_stored_check_header(header, format, error) ||
        !nv_stored_require(header, required, error) ||
        !nv_stored_text(header, "cpu", cpu, sizeof cpu, error) ||
        !nv_json_choice(header, "source", nv_sampler_source_names, &source, error) ||
        !nv_json_number(header, "interval", 0, 3600, &interval, error) ||
        !nv_stored_read_files(header, "programs", &map->programs, error) ||
        !nv_stored_read_files(header, "files", &map->files, error))
        return false;
    if (!map->programs.count)
        return nv_fail(error, "programs: must name one");
    if (!first && strcmp(cpu, map->cpu) != 0)
        return nv_fail(error, "recorded on %s, but the recording before it on %s", cpu, map->cpu);
    if (!first && map->is_cpu_clock != (source == NV_SAMPLER_CPU_CLOCK))
        return nv_fail(error, "cpu-clock samples and hardware events cannot be fitted together");
    memcpy(map->cpu, cpu, sizeof cpu);
    map->is_cpu_clock = source == NV_SAMPLER_CPU_CLOCK;
    map->interval = NV_MAX(map->interval, interval);
    return map->is_cpu_clock || read_events(all, header, first, error);
}

static bool read_rates(const json_t *line, uint32_t count, double *rates, struct nv_error *error) {
    const json_t *list = nv_json_get(line, "rates");
    bool valid = json_array_size(list) == count;
    for (uint32_t i = 0; i < count; i++) {
        rates[i] = json_number_value(json_array_get(list, i));
        valid &= json_is_number(json_array_get(list, i)) && rates[i] >= 0 && rates[i] < 1e15;
    }
    return valid || nv_fail(error, "rates: must have a count a second for each event");
}

/* Profiles of the same name in two recordings are two profiles. */
static bool read_window(struct recordings *all, uint32_t first_profile, const json_t *line,
                        struct nv_error *error) {
    const char *const required[] = {"profile", "load", "running",
                                    all->map.is_cpu_clock ? "samples" : "rates", NULL};
    if (all->windows.count == MAX_WINDOWS)
        return nv_fail(error, "more windows than the limit of %d", MAX_WINDOWS);
    if (!nv_push(&all->windows, (struct recorded_window){.profile = first_profile}))
        return nv_fail_memory(error);
    struct recorded_window *entry = &all->windows.items[all->windows.count - 1];
    struct profile_name name;
    if (!nv_stored_require(line, required, error) ||
        !nv_stored_text(line, "profile", name.text, sizeof name.text, error) ||
        !nv_json_number(line, "load", 0, 100, &entry->load, error) ||
        !nv_json_number(line, "running", 0, 1, &entry->window.running, error))
        return false;
    while (entry->profile < all->profiles.count &&
           strcmp(all->profiles.items[entry->profile].text, name.text) != 0)
        entry->profile++;
    if (entry->profile == MAX_PROFILES)
        return nv_fail(error, "more profiles than the limit of %d", MAX_PROFILES);
    if (entry->profile == all->profiles.count && !nv_push(&all->profiles, name))
        return nv_fail_memory(error);
    if (!all->map.is_cpu_clock)
        return read_rates(line, all->event_count, entry->window.rates, error);
    return nv_stored_read_regions(line, "samples", UINT32_MAX, &all->map.files,
                                  &entry->window.regions, error);
}

/* A map is one object over many lines, and is the likeliest wrong file. */
static bool is_other_format(const nv_buffer *text, struct nv_error *error) {
    json_t *whole = json_loadb(text->items, text->count, 0, NULL);
    bool other = whole && !nv_stored_check_header(whole, format, error);
    json_decref(whole);
    return other;
}

static bool read_lines(struct recordings *all, const char *path, const nv_buffer *text,
                       struct nv_error *error) {
    uint32_t first_profile = all->profiles.count;
    bool has_header = false;
    int number = 1;
    const char *end = text->items + text->count;
    for (const char *start = text->items, *stop; start < end; start = stop + 1, number++) {
        stop = memchr(start, '\n', (size_t)(end - start));
        stop = stop ? stop : end;
        if (start + strspn(start, " \t\r") >= stop)
            continue;
        json_error_t problem;
        json_t *line = json_loadb(start, (size_t)(stop - start), JSON_REJECT_DUPLICATES, &problem);
        if (!line && !has_header && is_other_format(text, error))
            return nv_fail_in(error, "%s", path);
        if (!line && has_header && stop == end) {
            nv_warn("%s:%d: the last line is cut short, and is left out", path, number);
            break;
        }
        if (!line)
            return nv_fail(error, "%s:%d:%d: %s", path, number, problem.column, problem.text);
        bool valid = has_header ? read_window(all, first_profile, line, error)
                                : read_header(all, line, error);
        json_decref(line);
        if (!valid)
            return nv_fail_in(error, "%s:%d", path, number);
        has_header = true;
    }
    return all->profiles.count > first_profile || nv_fail(error, "%s: holds no windows", path);
}

bool recordings_add(struct recordings *recordings, const char *path, struct nv_error *error) {
    nv_buffer text = {0};
    bool added = nv_file_read_text(path, MAX_RECORDING_BYTES, &text, error) &&
                 read_lines(recordings, path, &text, error);
    nv_buffer_free(&text);
    return added;
}

void recordings_free(struct recordings *recordings) {
    nv_each (entry, &recordings->windows)
        free(entry->window.regions.items);
    free(recordings->windows.items);
    free(recordings->profiles.items);
    nv_load_map_free(&recordings->map);
}
