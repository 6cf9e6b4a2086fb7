/* The black-box sampler, on the pipeline's own lcores. */
#include "base/clock.h"
#include "base/log.h"
#include "runtime/monitor.h"

#define SHORTEST_INTERVAL 0.1
#define LONGEST_INTERVAL 1.0

static bool open_lcore(struct nv_sampling *sampling, const struct nv_worker *worker,
                       const struct nv_events *events, struct nv_error *error) {
    struct nv_sampled_lcore *lcore = sampling->lcores[worker->number] = calloc(1, sizeof *lcore);
    if (!lcore)
        return nv_fail_memory(error);
    while (!worker->thread_id)
        nv_sleep_microseconds(100);
    struct nv_sampler_request request = {.source = NV_SAMPLER_ANY,
                                         .events = events,
                                         .thread = worker->thread_id,
                                         .cpu = worker->cpu,
                                         .interval = sampling->interval};
    if (worker->pipeline->options.map_path)
        return nv_estimator_open(&lcore->estimator, &sampling->map, &request, error);
    lcore->estimator.events = *events;
    return (lcore->estimator.sampler = nv_sampler_open(&request, error)) != NULL;
}

bool nv_sampling_open(struct nv_sampling *sampling, const struct nv_pipeline *pipeline,
                      struct nv_error *error) {
    const struct nv_run_options *options = &pipeline->options;
    struct nv_events events = {.count = 0};
    if (!options->events && !options->map_path)
        return true;
    if ((options->events && !nv_events_parse(options->events, &events, error)) ||
        (options->map_path && !nv_load_map_read(options->map_path, &sampling->map, error)))
        return false;
    sampling->interval =
        NV_MIN(NV_MAX(sampling->map.interval, SHORTEST_INTERVAL), LONGEST_INTERVAL);
    sampling->last_read = nv_monotonic_seconds();
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        if (pipeline->workers[number] &&
            !open_lcore(sampling, pipeline->workers[number], &events, error))
            return nv_fail_in(error, "cannot sample lcore %u", number);
    return true;
}

static void read_lcore(struct nv_sampled_lcore *lcore, uint32_t number) {
    struct nv_estimator *estimator = &lcore->estimator;
    struct nv_error error;
    double load = 0;
    lcore->known = estimator->map
                       ? nv_estimator_read(estimator, &load, &error)
                       : (estimator->window = nv_sampler_read(estimator->sampler, &error)) != NULL;
    lcore->load_ppm = (uint64_t)(1e4 * load);
    for (uint32_t i = 0; lcore->known && i < estimator->events.count; i++)
        lcore->rates[i] = (uint64_t)estimator->window->rates[i];
    if (!lcore->known && !lcore->warned)
        nv_warn("the sampler has no figure for lcore %u at times: %s", number, error.message);
    lcore->warned |= !lcore->known;
}

void nv_sampling_update(struct nv_sampling *sampling) {
    double now = nv_monotonic_seconds();
    if (now - sampling->last_read < sampling->interval)
        return;
    sampling->last_read = now;
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        if (sampling->lcores[number])
            read_lcore(sampling->lcores[number], number);
}

void nv_sampling_close(struct nv_sampling *sampling) {
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++) {
        if (sampling->lcores[number])
            nv_estimator_close(&sampling->lcores[number]->estimator);
        free(sampling->lcores[number]);
    }
    nv_load_map_free(&sampling->map);
}
