#include "sampler/estimator.h"

#include "sampler/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Beyond this share of its time in code that training never saw, the estimate is a guess. */
static const double most_unseen = 0.3;
/* Noise and overload take an estimate a little past 0 or 100; further, the map does not fit. */
static const double most_out_of_range = 50;

bool nv_estimator_check(const struct nv_load_map *map, const struct nv_sampler_request *request,
                        struct nv_error *error) {
    char cpu[NV_NAME_SIZE];
    nv_processor_model(&nv_this_processor, cpu);
    if (strcmp(cpu, map->cpu) != 0)
        return nv_fail(error, "the map is for another CPU: %s, and this is %s; train again here",
                       map->cpu, cpu);
    if (request->source != NV_SAMPLER_ANY &&
        map->is_cpu_clock != (request->source == NV_SAMPLER_CPU_CLOCK))
        return nv_fail(error, "the map was trained on %s, which %s does not give",
                       map->is_cpu_clock ? "cpu-clock samples" : "hardware events",
                       nv_sampler_source_names[request->source]);
    return nv_load_map_choose(map, request->events, error) != NULL;
}

static bool check_program(const struct nv_load_map *map, pid_t thread, struct nv_error *error) {
    struct nv_code_file program;
    if (!nv_code_program(thread, &program, error))
        return false;
    const struct nv_code_file *trained = map->programs.items;
    return nv_load_map_covers(map, &program) ||
           nv_fail(error, "the map is for another binary: %s (%.12s), and this is %s (%.12s)",
                   trained->name, trained->id, program.name, program.id);
}

/* A map lists every file that has the name of one whose code it ranks. */
static bool check_files(const struct nv_estimator *estimator, struct nv_error *error) {
    const nv_code_files *trained = &estimator->map->files;
    nv_each (file, nv_sampler_files(estimator->sampler)) {
        if (!file->mapped || nv_code_files_find(trained, file->id) >= 0)
            continue;
        nv_each (other, trained)
            if (strcmp(other->name, file->name) == 0)
                return nv_fail(error,
                               "the map is for another binary: this %s (%.18s) is not the "
                               "one that it was trained on",
                               file->name, file->id);
    }
    return true;
}

static bool find_events(struct nv_estimator *estimator, struct nv_error *error) {
    struct nv_events *events = &estimator->events;
    for (uint32_t i = 0; i < estimator->formula->count; i++) {
        struct nv_event event;
        if (!nv_event_parse(estimator->formula->inputs[i].event, &event, error))
            return false;
        /* If any were requested, the formula was chosen to need no more. */
        if (nv_events_find(events, &event) < 0)
            events->items[events->count++] = event;
        estimator->event_of_input[i] = nv_events_find(events, &event);
    }
    return true;
}

bool nv_estimator_open(struct nv_estimator *estimator, const struct nv_load_map *map,
                       const struct nv_sampler_request *request, struct nv_error *error) {
    *estimator = (struct nv_estimator){.map = map};
    if (!nv_estimator_check(map, request, error) || !check_program(map, request->thread, error))
        return false;
    estimator->formula = nv_load_map_choose(map, request->events, error);
    if (request->events)
        estimator->events = *request->events;
    if (!map->is_cpu_clock && !find_events(estimator, error))
        return false;
    struct nv_sampler_request needed = *request;
    needed.events = &estimator->events;
    estimator->sampler = nv_sampler_open(&needed, error);
    return estimator->sampler && (!map->is_cpu_clock || check_files(estimator, error));
}

static bool rank_window(struct nv_estimator *estimator, double from_rank[NV_RANKS],
                        struct nv_error *error) {
    const nv_code_files *files = nv_sampler_files(estimator->sampler);
    estimator->regions.count = 0;
    nv_each (region, &estimator->window->regions) {
        int file = nv_code_files_find(&estimator->map->files, files->items[region->file].id);
        if (!nv_push(&estimator->regions,
                     (struct nv_region_count){(uint32_t)file, region->offset, region->samples}))
            return nv_fail_memory(error);
    }
    struct nv_window window = {.running = estimator->window->running,
                               .regions = estimator->regions};
    double unseen = nv_ranks_apply(&estimator->map->ranks, &window, from_rank);
    return unseen <= most_unseen ||
           nv_fail(error,
                   "%.0f%% of the time went to code that training never saw; train with "
                   "traffic like this",
                   100 * unseen);
}

bool nv_estimator_read(struct nv_estimator *estimator, double *load, struct nv_error *error) {
    const struct nv_formula *formula = estimator->formula;
    const struct nv_window *window = estimator->window = nv_sampler_read(estimator->sampler, error);
    bool is_cpu_clock = estimator->map->is_cpu_clock;
    double from_rank[NV_RANKS];
    if (!window || (is_cpu_clock &&
                    !(check_files(estimator, error) && rank_window(estimator, from_rank, error))))
        return false;
    double sum = formula->constant * window->running;
    for (uint32_t i = 0; i < formula->count; i++)
        sum += formula->inputs[i].weight * (is_cpu_clock
                                                ? from_rank[formula->inputs[i].from_rank]
                                                : window->rates[estimator->event_of_input[i]]);
    *load = fmin(fmax(sum, 0), 100);
    return fabs(sum - *load) <= most_out_of_range ||
           nv_fail(error, "the inputs are far from any in training; train with traffic like this");
}

void nv_estimator_close(struct nv_estimator *estimator) {
    nv_sampler_close(estimator->sampler);
    free(estimator->regions.items);
    *estimator = (struct nv_estimator){0};
}
