/* The maps of a pipeline's XDP NetPEs, and the thread that writes out their records and prints. */
#pragma once

#include "maps/maps.h"
#include "runtime/runtime.h"

/* maps.c: takes over what fits from the predecessor, and gives each replica its maps. */
bool nv_attach_maps(struct nv_pipeline *pipeline, struct nv_error *error);
/* Those of the NetPE of this name in the predecessor, or NULL. */
const struct nv_maps *nv_earlier_maps(const struct nv_pipeline *pipeline,
                                      const struct nv_node *node);
/* Adds the counters "MAP_lost" to an object. Returns 0 or -1. */
int nv_count_lost_records(const struct nv_node *node, json_t *counters);

/* scribe.c: a successor's waits for nv_scribe_proceed(), so that the lines stay in order. */
bool nv_scribe_start(struct nv_pipeline *pipeline, struct nv_error *error);
void nv_scribe_proceed(struct nv_pipeline *pipeline);
/* Once the workers have ended: writes what is left. Appends any failure to `error`, if not NULL. */
void nv_scribe_stop(struct nv_pipeline *pipeline, struct nv_error *error);
