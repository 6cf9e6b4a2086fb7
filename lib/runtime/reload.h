/*
 * Replacing a running pipeline.
 *
 * The successor is built beside it, borrowing the ports and coprocessor states that stay, and its
 * threads wait. Then every worker stops receiving and the rings run empty. The last worker to
 * finish moves the NetPEs' state over and wakes the new threads. No old worker runs after that,
 * which is the grace period after which the control thread frees what is left.
 */
#pragma once

#include "runtime/runtime.h"

/* inherit.c: each finds what a part of the successor continues, or NULL. */
const struct nv_node *nv_earlier_pe(const struct nv_pipeline *pipeline, const struct nv_node *node);
const struct nv_coprocessor *nv_earlier_coprocessor(const struct nv_pipeline *pipeline,
                                                    const struct nv_coprocessor *coprocessor);
const struct netil_kept *nv_earlier_variable(const struct nv_node *old,
                                             const struct netil_kept *variable);
/* A program that names no variables keeps its data memory whole. */
bool nv_keeps_all_memory(const struct nv_node *old, const struct nv_node *node);
/* Borrows the port if it stays as it is. Fails if it cannot be opened beside the running ones. */
bool nv_inherit_port(struct nv_pipeline *pipeline, const struct nv_node *node,
                     struct nv_error *error);
bool nv_init_uses(const struct nv_graph *graph, const struct nv_coprocessor *coprocessor,
                  enum ir_op op);
json_t *nv_describe_inheritance(const struct nv_pipeline *pipeline);

/* carry.c: while no worker of either pipeline runs. */
void nv_carry_state(struct nv_pipeline *pipeline);

/* pipeline.c */
struct nv_pipeline *nv_pipeline_build(const struct nv_graph *graph,
                                      const struct nv_run_options *options,
                                      struct nv_pipeline *predecessor, struct nv_error *error);
/* All of starting but letting the workers go. */
bool nv_pipeline_prepare(struct nv_pipeline *pipeline, struct nv_error *error);
void nv_release_workers(struct nv_pipeline *pipeline);
void nv_post_gates(struct nv_pipeline *pipeline);

/* pipeline_end.c */
/* Ends the threads and closes the ports of a pipeline that moves no packet any more. */
bool nv_pipeline_wind_up(struct nv_pipeline *pipeline, struct nv_error *error);
bool nv_rings_are_still(const struct nv_pipeline *pipeline);
