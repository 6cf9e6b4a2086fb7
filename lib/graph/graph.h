/*
 * A pipeline's description: ports and NetPEs joined by links. Building and checking one needs no
 * DPDK, device or privilege. Add the nodes, link them, then call nv_graph_finish().
 */
#pragma once

#include "ir/analysis.h"
#include "ports/spec.h"

enum {
    NV_MAX_NODES = 512,
    NV_MAX_LCORES = 64,
    NV_MOST_MBUFS = 1 << 22,
};

/* An input or output of a node. A NetPE's are its program's ports, in the same order. */
struct nv_terminal {
    char name[NV_NAME_SIZE];
    enum ir_port_kind kind;
    /* Of an output: where it leads, if anywhere. */
    struct nv_node *target;
    uint32_t target_terminal;
};

struct nv_node {
    char name[NV_NAME_SIZE];
    uint32_t index;
    uint32_t lcore;
    bool lcore_given;
    NV_VECTOR(struct nv_terminal) terminals;

    bool is_port;
    struct nv_port_spec port;

    char *program_path, *filter; /* a NetPE has one of them */
    uint32_t budget;             /* 0 for the default */
    struct ir_program program;

    /* Set by nv_graph_finish(). */
    struct ir_needs needs;
    bool receives;                       /* a port whose packets enter the pipeline */
    uint64_t reaches[NV_MAX_NODES / 64]; /* the nodes that its packets can get to */
};

struct nv_graph {
    const char *config_path; /* for messages; NULL if there is no config */
    const atomic_bool *stopping;
    NV_VECTOR(struct nv_node *) nodes;
    uint32_t mbufs, ring_size; /* 0 leaves the choice to the runtime */

    /* Set by nv_graph_finish(). */
    uint32_t shared_size, info_size;
    bool replays;   /* all inputs are captures: nothing is dropped for lack of room */
    bool lock_step; /* a replay that must move one packet at a time to be repeatable */
};

void nv_graph_free(struct nv_graph *graph);

/* These return NULL on failure. The graph takes over the strings of `spec` either way. */
struct nv_node *nv_graph_add_port(struct nv_graph *graph, const char *name,
                                  const struct nv_port_spec *spec, struct nv_error *error);
struct nv_node *nv_graph_add_program(struct nv_graph *graph, const char *name, const char *path,
                                     struct nv_error *error);
struct nv_node *nv_graph_add_filter(struct nv_graph *graph, const char *name,
                                    const char *expression, struct nv_error *error);

struct nv_node *nv_graph_find(const struct nv_graph *graph, const char *name);

/* Adds the links of a text such as "a -> b.in -> c" or "a <-> b". */
bool nv_graph_link(struct nv_graph *graph, const char *text, struct nv_error *error);

/* Fills an empty graph from a JSON file, after applying each "json.path=VALUE" to it. */
bool nv_graph_load_config(struct nv_graph *graph, const char *path, char *const *overrides,
                          size_t override_count, struct nv_error *error);

enum nv_finish_purpose {
    NV_TO_RUN,
    NV_TO_CHECK, /* captures need not exist or be writable, and pipes are left unread */
};

/* Opens the input captures, compiles the filters and checks the whole. Changes no file. */
bool nv_graph_finish(struct nv_graph *graph, enum nv_finish_purpose purpose,
                     struct nv_error *error);

/* Checks that writing `path` would harm no file that the graph reads or writes. */
bool nv_graph_check_output(const struct nv_graph *graph, const struct nv_node *writer,
                           const char *path, struct nv_error *error);

static inline bool nv_node_reaches(const struct nv_node *from, const struct nv_node *to) {
    return from->reaches[to->index / 64] >> to->index % 64 & 1;
}

static inline bool nv_node_is(const struct nv_node *node, enum nv_port_kind kind) {
    return node->is_port && node->port.kind == kind;
}

/* A port's output, or NULL if it has none. */
const struct nv_terminal *nv_port_output(const struct nv_node *port);

/* Puts the node's place in the config before the error, with `key` if not NULL. Returns false. */
bool nv_node_fail(const struct nv_graph *graph, const struct nv_node *node, const char *key,
                  struct nv_error *error);
