/* An estimator's map, or a recording to fit one to. */
#include "fuzz.h"
#include "top/train.h"

#include <math.h>
#include <stdlib.h>

static void use_map(const struct nv_load_map *map) {
    struct nv_error error;
    require(nv_load_map_choose(map, NULL, &error), "%s", error.message);
    double from_rank[NV_RANKS];
    const struct nv_window window = {.running = 1, .regions = map->ranks.regions};
    require(isfinite(nv_ranks_apply(&map->ranks, &window, from_rank)), "a share is no number");
    struct nv_load_map copy;
    require(nv_load_map_write("copy.map", map, &error) &&
                nv_load_map_read("copy.map", &copy, &error),
            "%s", error.message);
    nv_load_map_free(&copy);
}

static void use_recording(const struct recordings *recordings) {
    bool *use = malloc(recordings->windows.count);
    require(use, "out of memory");
    struct nv_ranks ranks = {0};
    struct nv_error error;
    learn_ranks(recordings, memset(use, true, recordings->windows.count), &ranks, &error);
    nv_each (region, &ranks.regions)
        require(region->samples < NV_RANKS, "a rank is %u", region->samples);
    free(ranks.regions.items);
    free(use);
}

void fuzz_estimator(struct span input) {
    put_file("input", input);
    struct nv_error error = {0};
    struct nv_load_map map;
    if (nv_load_map_read("input", &map, &error))
        use_map(&map);
    else
        check_refusal(&error);
    nv_load_map_free(&map);
    struct recordings recordings = {0};
    if (recordings_add(&recordings, "input", &error))
        use_recording(&recordings);
    else
        check_refusal(&error);
    recordings_free(&recordings);
}
