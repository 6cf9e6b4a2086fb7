/* The load of one polling thread, from a sampler and a map. Any one thread at a time may use it. */
#pragma once

#include "sampler/map.h"

struct nv_estimator {
    const struct nv_load_map *map;
    const struct nv_formula *formula;
    struct nv_events events; /* those requested, or else the formula's */
    int event_of_input[NV_MAX_INPUTS];
    struct nv_sampler *sampler;
    const struct nv_window *window; /* the last that was read; NULL if that failed */
    nv_region_counts regions;
};

/* Refuses a map of another CPU model, or one that cannot work with this source and these events. */
bool nv_estimator_check(const struct nv_load_map *map, const struct nv_sampler_request *request,
                        struct nv_error *error);

/*
 * Also refuses a thread that runs another binary. The map must outlive the estimator. Close it even
 * after a failure.
 */
bool nv_estimator_open(struct nv_estimator *estimator, const struct nv_load_map *map,
                       const struct nv_sampler_request *request, struct nv_error *error);

/* The load since the last call, in percent. On failure this window has none; the next may. */
bool nv_estimator_read(struct nv_estimator *estimator, double *load, struct nv_error *error);

void nv_estimator_close(struct nv_estimator *estimator);
