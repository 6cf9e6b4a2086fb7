/* NetPEs whose program is an eBPF object. */
#pragma once

#include "graph/graph.h"
#include "lang/ebpf/lower.h"

/* Reads "entry" and "interfaces" of a NetPE into the options, which point into both arguments. */
bool nv_config_xdp(const json_t *object, struct ebpf_interface interfaces[EBPF_MAX_INTERFACES],
                   struct nv_load_options *options, struct nv_error *error);

/* Sets the node's `ebpf` and `program`. `options` may be NULL. */
bool nv_node_load_xdp(struct nv_node *node, const struct nv_load_options *options,
                      struct nv_error *error);

/* The same, from the bytes of an object. */
bool nv_node_lower_xdp(struct nv_node *node, const char *bytes, size_t size,
                       const struct nv_load_options *options, struct nv_error *error);
