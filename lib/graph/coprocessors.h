/* Finding and configuring the coprocessors that programs name. */
#pragma once

#include "graph/graph.h"

/* Declares one to be shared by name. It is configured when a program first uses it. */
bool nv_graph_share_coprocessor(struct nv_graph *graph, const char *name, const json_t *entry,
                                struct nv_error *error);

/* Serves each `.use_coprocessor` of the node's module; `own` is its config's object, or NULL. */
bool nv_graph_bind_coprocessors(struct nv_graph *graph, struct nv_node *node, const json_t *own,
                                struct nv_error *error);

/* Decides which need shards, and checks that no two lcores would change one. */
bool nv_graph_finish_coprocessors(struct nv_graph *graph, struct nv_error *error);

/* The file that it is filled from, or NULL. The caller frees it. */
char *nv_coprocessor_file(const struct nv_graph *graph, const struct nv_coprocessor *coprocessor);

void nv_graph_free_coprocessors(struct nv_graph *graph);

/* Puts the place that declares it before the error. Returns false. */
bool nv_coprocessor_fail(const struct nv_graph *graph, const struct nv_coprocessor *coprocessor,
                         struct nv_error *error);

/* descriptors.c */
const struct netvm_coprocessor *nv_builtin_descriptor(const char *type, struct nv_error *error);
const struct netvm_coprocessor *nv_load_descriptor(const char *path, void **library,
                                                   struct nv_error *error);
bool nv_check_shape(const struct netvm_shape *shape, struct nv_error *error);
