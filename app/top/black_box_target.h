/* What to sample and how, as `nf-top` and `nf-top train record` are told it. */
#pragma once

#include "source.h"

#include "sampler/map.h"

#include <sched.h>

struct polling_thread {
    pid_t pid, id; /* both 0 for a CPU on which nothing runs */
    int cpu;       /* where it last ran */
    bool pinned;
    uint64_t started; /* tells it from a later thread of the same number */
    uint64_t total;   /* nanoseconds on a CPU */
    uint64_t recent;  /* of those, since the scan before */
};

typedef NV_VECTOR(struct polling_thread) polling_threads;

struct target {
    pid_t pid; /* 0 for any process */
    cpu_set_t cores;
    enum nv_sampler_source source;
    struct nv_events events;
    polling_threads scanned;
    uint64_t pid_started;
};

/* A malformed option ends in usage_error(). */
bool target_parse(struct target *target, const struct command *command,
                  const struct black_box_options *options, struct nv_error *error);

/*
 * Replaces `chosen`: with --cores, by one entry for each; otherwise by the process's busy threads.
 * Of several on a CPU, one that `map` (which may be NULL) is meant for comes first. The first call
 * takes a moment, to see which threads run. Fails if the process of --pid has ended.
 */
bool target_find_threads(struct target *target, const struct nv_load_map *map,
                         polling_threads *chosen, struct nv_error *error);

struct nv_sampler_request target_request(const struct target *target,
                                         const struct polling_thread *thread, double interval);

void target_free(struct target *target);
