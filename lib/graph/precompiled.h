/* Objects compiled ahead of time: as NetPEs' programs, and as a config's "runtime.code". */
#pragma once

#include "graph/graph.h"
#include "jit/object.h"

/* Reads the object at the node's path, and from it the node's program. */
bool nv_node_load_object(struct nv_node *node, const struct nv_load_options *options,
                         struct nv_error *error);

/* Puts the program of a node that was loaded with `options` into a new object. */
bool nv_node_store_program(const struct nv_node *node, const struct nv_load_options *options,
                           struct nv_object *object, struct nv_error *error);

/* Reads the config's object, if it names one. */
bool nv_graph_load_object(struct nv_graph *graph, struct nv_error *error);

/* Whether the node is a NetPE that has code to compile. */
static inline bool nv_node_has_code(const struct nv_node *node) {
    return !node->is_port && !node->queue_capacity && !node->native.handle;
}

/*
 * The code that an object has for a NetPE of a finished graph. If NULL, `cause` says why, or is
 * empty if there is no object.
 */
const struct nv_image *nv_graph_find_image(const struct nv_graph *graph, const struct nv_node *node,
                                           struct nv_error *cause);

/* Warns of each NetPE for which there is an object, but no code that would run here. */
void nv_graph_check_images(const struct nv_graph *graph);
