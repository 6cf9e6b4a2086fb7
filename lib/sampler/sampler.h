/* What one polling thread or CPU did in a window of time. One thread at a time may use it. */
#pragma once

#include "sampler/events.h"
#include "sampler/profiler.h"

enum nv_sampler_source {
    NV_SAMPLER_PERF,
    NV_SAMPLER_MSR,
    NV_SAMPLER_CPU_CLOCK,
    NV_SAMPLER_ANY, /* with events, perf or else the MSRs; without, cpu-clock */
};

/* NULL-terminated; NV_SAMPLER_ANY has none. */
extern const char *const nv_sampler_source_names[];

struct nv_sampler_request {
    enum nv_sampler_source source;
    const struct nv_events *events; /* none for cpu-clock */
    pid_t thread;                   /* 0 to count events on all of `cpu` */
    int cpu;                        /* where the thread is pinned, or -1; the MSRs need it */
    double interval;                /* the expected seconds between readings */
};

struct nv_window {
    double seconds;
    double running;              /* the share of that time for which the thread had a CPU */
    double rates[NV_MAX_EVENTS]; /* a second, in the order of the request's events */
    nv_region_counts regions;    /* for cpu-clock */
};

struct nv_sampler;

struct nv_sampler *nv_sampler_open(const struct nv_sampler_request *request,
                                   struct nv_error *error);

/* The one in use, never NV_SAMPLER_ANY. */
enum nv_sampler_source nv_sampler_source(const struct nv_sampler *sampler);

/* What the regions' file numbers refer to; NULL unless the source is cpu-clock. */
const nv_code_files *nv_sampler_files(const struct nv_sampler *sampler);

/* Call this at least once a second if readings are rarer. */
void nv_sampler_tend(struct nv_sampler *sampler);

/* The window since the last reading, valid until the next. After NULL, a later call may succeed. */
const struct nv_window *nv_sampler_read(struct nv_sampler *sampler, struct nv_error *error);

void nv_sampler_close(struct nv_sampler *sampler);
