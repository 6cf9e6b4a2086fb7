/* The thread that keeps the workers' ledgers and publishes the counters for nf-top. */
#pragma once

#include "monitor/bulletin.h"
#include "runtime/runtime.h"
#include "sampler/estimator.h"

#include <semaphore.h>

/* The sampler on one lcore, and its latest window. */
struct nv_sampled_lcore {
    struct nv_estimator estimator; /* without a map, it has only a sampler and events */
    uint64_t known, load_ppm, rates[NV_MAX_EVENTS];
    bool warned;
};

struct nv_sampling {
    struct nv_load_map map;
    double interval, last_read;
    struct nv_sampled_lcore *lcores[NV_MAX_LCORES];
};

/* What has to be worked out before it can be published. */
struct nv_live_node {
    struct nv_port_totals totals;
    uint64_t sent;
    uint64_t queued;
    bool is_spared; /* its driver is not asked for totals */
};

struct nv_monitor {
    struct nv_pipeline *pipeline;
    struct nv_bulletin_writer bulletin;
    struct nv_sampling sampling;
    struct nv_live_node *nodes;
    uint64_t *ring_depths;

    uint64_t first_nanoseconds, first_cycles;
    uint64_t nanoseconds, cycles; /* since then */
    bool intrudes;                /* it has to take a worker's CPU each time */
    pthread_t thread;
    bool launched, started;
    sem_t go, stop;
};

/* live_counters.c */
void nv_list_live_counters(struct nv_monitor *monitor);
void nv_refresh_live_counters(struct nv_monitor *monitor);

/* sampling.c. Close it even after a failure. */
bool nv_sampling_open(struct nv_sampling *sampling, const struct nv_pipeline *pipeline,
                      struct nv_error *error);
void nv_sampling_update(struct nv_sampling *sampling);
void nv_sampling_close(struct nv_sampling *sampling);
