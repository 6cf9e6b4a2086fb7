/* Runs a finished graph on DPDK. Only one thread, the control thread, calls these. */
#pragma once

#include "graph/graph.h"

#include <jansson.h>

enum nv_engine {
    NV_ENGINE_JIT,
    NV_ENGINE_INTERP,
};

struct nv_run_options {
    enum nv_engine engine;
    const char *name;
    const char *events, *map_path; /* for the sampler, as nf-top takes them; or NULL */
    double duration;               /* seconds; 0 for no limit */
    char *const *eal_arguments;
    int eal_argument_count;
    bool may_reload;       /* so a fixed heap needs room for two sets of tables */
    bool may_serve;        /* other processes, as their VI NIC */
    size_t spare_memory;   /* for later pipelines of the process, if DPDK's heap cannot grow */
    atomic_bool *stopping; /* set it, from any thread or a signal handler, to end the run */
};

struct nv_pipeline;

/* Does all that can fail short of touching an output. The graph must outlive the pipeline. */
struct nv_pipeline *nv_pipeline_create(const struct nv_graph *graph,
                                       const struct nv_run_options *options,
                                       struct nv_error *error);

bool nv_pipeline_start(struct nv_pipeline *pipeline, struct nv_error *error);

/* Waits for up to `seconds`, and returns whether it is time to stop. */
bool nv_pipeline_wait(struct nv_pipeline *pipeline, double seconds);

/* For a caller that waits on more: the seconds until it is worth asking again, and what to poll. */
double nv_pipeline_time_left(struct nv_pipeline *pipeline);
int nv_pipeline_wake_fd(const struct nv_pipeline *pipeline);

/* Moves the calling thread, and what it starts, off the workers' CPUs if there are others. */
void nv_pipeline_step_aside(const struct nv_pipeline *pipeline);

/*
 * A reload: the first step does all that can fail while `running` goes on. The second switches and
 * tells what was kept; if it returns NULL, nothing has changed. Then destroy the one that lost.
 */
bool nv_check_reloadable(const struct nv_graph *graph, struct nv_error *error);
struct nv_pipeline *nv_pipeline_prepare_reload(struct nv_pipeline *running,
                                               const struct nv_graph *graph,
                                               struct nv_error *error);
json_t *nv_pipeline_switch(struct nv_pipeline *pipeline, struct nv_error *error);

/* Drains the rings and closes the ports. Returns false if any of them had failed. */
bool nv_pipeline_stop(struct nv_pipeline *pipeline, struct nv_error *error);

#define NV_STATS_LAYOUT (JSON_INDENT(2) | JSON_REAL_PRECISION(9))

/* NULL if out of memory. Until nv_pipeline_stop(), the counters are read as they move. */
json_t *nv_pipeline_stats(const struct nv_pipeline *pipeline);

/* nv_graph_describe(), with the packets that each link has carried since the last reload. */
json_t *nv_pipeline_describe(const struct nv_pipeline *pipeline);

/* Until nv_pipeline_stop(). */
struct nv_port *nv_pipeline_port(const struct nv_pipeline *pipeline, const struct nv_node *node);

/* NULL unless it serves other processes. A reload may begin or end that. */
struct nv_vi_agent *nv_pipeline_agent(const struct nv_pipeline *pipeline);

/* What a program gave to `exit`, or 0. */
int nv_pipeline_exit_status(const struct nv_pipeline *pipeline);

void nv_pipeline_destroy(struct nv_pipeline *pipeline);

/* Releases DPDK, which cannot start again in this process. */
void nv_runtime_shutdown(void);
