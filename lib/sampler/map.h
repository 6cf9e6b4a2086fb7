/* A mapping function: how to get from a sampler's window to load. See docs/estimator.md. */
#pragma once

#include "sampler/sampler.h"

#include <jansson.h>

enum {
    NV_MAX_INPUTS = 3
};

/* load = constant * the thread's share of a CPU + the sum of weight * input, in percent. */
struct nv_formula {
    struct nv_input {
        char event[NV_NAME_SIZE]; /* its rate a second is the input, */
        uint32_t from_rank;       /* or else the share of time in code of this rank or more */
        double weight;
    } inputs[NV_MAX_INPUTS];
    uint32_t count;
    double constant;
    double error; /* the mean, in points, under cross-validation */
};

/* A region's rank, from 0 to 100, is higher the more its time goes with high load. */
struct nv_ranks {
    nv_region_counts regions; /* sorted, with the rank in place of `samples` */
    uint32_t otherwise;       /* for code that training never saw */
};

/* The share of the window's time in code of each rank or more. Returns the share in unseen code. */
#define NV_RANKS 101
double nv_ranks_apply(const struct nv_ranks *ranks, const struct nv_window *window,
                      double from_rank[NV_RANKS]);

struct nv_load_map {
    char cpu[NV_NAME_SIZE];
    bool is_cpu_clock;
    bool universal;
    double interval; /* the windows that the errors hold for */
    nv_code_files programs;
    nv_code_files files; /* what the ranks' file numbers refer to */
    struct nv_ranks ranks;
    struct nv_formula formulas[NV_MAX_INPUTS];
    uint32_t count;
};

/* Errors start with the path. Free the map even after a failure. */
bool nv_load_map_read(const char *path, struct nv_load_map *map, struct nv_error *error);
bool nv_load_map_write(const char *path, const struct nv_load_map *map, struct nv_error *error);
void nv_load_map_free(struct nv_load_map *map);

/* The formula with the least error; if `events` has any, among those that use no other. */
const struct nv_formula *nv_load_map_choose(const struct nv_load_map *map,
                                            const struct nv_events *events, struct nv_error *error);

/* Whether the map is meant for this program. */
bool nv_load_map_covers(const struct nv_load_map *map, const struct nv_code_file *program);
