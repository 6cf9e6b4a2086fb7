/*
 * A pipeline's description: ports and NetPEs joined by links. Building and checking one needs no
 * DPDK, device or privilege. Add the nodes, link them, then call nv_graph_finish().
 */
#pragma once

#include "ir/analysis.h"
#include "lang/load.h"
#include "netvm.h"
#include "ports/spec.h"

#include <jansson.h>
#include <string.h>

enum {
    NV_MAX_NODES = 512,
    NV_MAX_LCORES = 64,
    NV_DEFAULT_QUEUE_CAPACITY = 1024,
    NV_MOST_MBUFS = 1 << 22,
};

/* An input or output of a node. A NetPE's are its program's ports, in the same order. */
struct nv_terminal {
    char name[NV_NAME_SIZE];
    enum ir_port_kind kind;
    /* Of an output: where it leads, if anywhere. */
    struct nv_node *target;
    uint32_t target_terminal;
    bool keeps_shard; /* the target is replicated over the same lcores */
    uint32_t link;    /* the number, from 1, of its first link; 0 if it has none */
};

/* A coprocessor that is configured but has no state yet. */
struct nv_coprocessor {
    char name[NV_NAME_SIZE];
    const struct nv_node *owner; /* NULL if it is shared by name */
    bool is_in_config;
    json_t *parameters;
    void *library;
    const struct netvm_coprocessor *descriptor;
    void *settings;
    uint32_t files_stamp; /* changes with the files that it is filled from */
    struct netvm_shape shape;

    /* Set by nv_graph_finish(). */
    uint32_t index, users;
    bool changes;                     /* after start-up, so each replica needs its own */
    const struct nv_node *first_user; /* all users of one that changes have the same lcores */
};

struct nv_node {
    char name[NV_NAME_SIZE];
    uint32_t index;
    uint32_t lcores[NV_MAX_LCORES], replicas; /* one lcore for each replica */
    bool lcore_given;
    bool steers_by_addresses;
    NV_VECTOR(struct nv_terminal) terminals;

    bool is_port;
    struct nv_port_spec port;
    json_t *entry;       /* of a port in a config */
    bool outlives_graph; /* a port that a reload has kept; see nv_node_free() */

    /* A NetPE has one of these four, or `rules`. All get a program, if only for its ports and
     * counters. */
    char *program_path, *filter;
    uint32_t queue_capacity;
    struct netvm_native native; /* its `handle` and `user` only */

    struct nv_object *object; /* what its program came in, if that was compiled ahead of time */
    char *netpdl_path;
    struct netpfl_rules *rules; /* what its program was made from, if that was NetPFL */

    struct nv_maps *maps; /* of an XDP object; the pipeline changes them as it runs */

    uint32_t budget; /* 0 for the default */
    bool unbatched;
    struct netil_module module;
    struct ebpf_object *ebpf; /* in place of the module, which is then empty */
    struct ir_program program;
    struct nv_coprocessor *coprocessors[NETIL_MAX_COPROCESSORS];

    /* Set by nv_graph_finish(). */
    struct ir_needs needs;
    bool receives;                       /* a port whose packets enter the pipeline */
    uint64_t reaches[NV_MAX_NODES / 64]; /* the nodes that its packets can get to */
};

/* What a config says about serving other processes. */
struct nv_vi_settings {
    bool is_wanted, lcore_given;
    uint32_t lcore;
    uint32_t memory_mib; /* for each client; 0 for the default */
    const char *path;    /* in the config, or NULL */
};

struct nv_graph {
    const char *config_path; /* for messages; NULL if there is no config */
    json_t *config;          /* with --set applied; if there is one, the graph owns the path too */
    bool is_implied;         /* by a command line, so its names would mean nothing in messages */
    const atomic_bool *stopping;
    NV_VECTOR(struct nv_node *) nodes;
    NV_VECTOR(struct nv_coprocessor *) coprocessors;
    char *object_path; /* of code compiled ahead of time, which nv_graph_finish() reads */
    struct nv_object *object;
    uint32_t link_count;
    uint32_t mbufs, ring_size; /* 0 leaves the choice to the runtime */
    uint32_t idle_sleep_us;    /* the longest that an idle worker sleeps; 0 to poll */
    struct nv_vi_settings vi;

    /* Set by nv_graph_finish(). */
    uint32_t shared_size, info_size;
    bool pulls;     /* some NetPE pulls from another */
    bool replays;   /* all inputs are captures: nothing is dropped for lack of room */
    bool lock_step; /* a replay that must move one packet at a time to be repeatable */
    bool clocked;   /* a replay with timers or pull links, all on one lcore and one clock */
};

void nv_graph_free(struct nv_graph *graph);
void nv_node_free(struct nv_node *node);

/* These return NULL on failure. The graph takes over the strings of `spec` either way. */
struct nv_node *nv_graph_add_port(struct nv_graph *graph, const char *name,
                                  const struct nv_port_spec *spec, struct nv_error *error);
/* `options` and `coprocessors`, the NetPE's object of that name in a config, may be NULL. */
struct nv_node *nv_graph_add_program(struct nv_graph *graph, const char *name, const char *path,
                                     const struct nv_load_options *options,
                                     const json_t *coprocessors, struct nv_error *error);
struct nv_node *nv_graph_add_queue(struct nv_graph *graph, const char *name, uint32_t capacity,
                                   struct nv_error *error);
struct nv_node *nv_graph_add_native(struct nv_graph *graph, const char *name,
                                    const struct netvm_native *native, struct nv_error *error);
struct nv_node *nv_graph_add_filter(struct nv_graph *graph, const char *name,
                                    const char *expression, struct nv_error *error);

/* The graph takes over the rules either way. */
struct nv_node *nv_graph_add_rules(struct nv_graph *graph, const char *name,
                                   struct netpfl_rules *rules, struct nv_error *error);

/* Gives an XDP NetPE its maps, unless it has them. `entry`, its entry in a config, may be NULL. */
bool nv_node_create_maps(const struct nv_graph *graph, struct nv_node *node, const json_t *entry,
                         struct nv_error *error);

struct nv_node *nv_graph_find(const struct nv_graph *graph, const char *name);

/* Adds one entry of a config's "ports", "pes" or "coprocessors". */
bool nv_graph_add_entry(struct nv_graph *graph, const char *section, const char *name,
                        const json_t *entry, struct nv_error *error);

bool nv_graph_connect(struct nv_graph *graph, struct nv_node *from, struct nv_terminal *output,
                      struct nv_node *to, struct nv_terminal *input, struct nv_error *error);

/* Adds the links of a text such as "a -> b.in -> c" or "a <-> b". */
bool nv_graph_link(struct nv_graph *graph, const char *text, struct nv_error *error);

/* Adds a config that has been read from `path`, and keeps a reference to it. */
bool nv_graph_add_config(struct nv_graph *graph, json_t *root, const char *path,
                         struct nv_error *error);

/* Adds the contents of a JSON file, after applying each "json.path=VALUE" to it. */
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

/* Finds the output that "FROM -> TO" or just "FROM" means; either may have a ".PORT". */
bool nv_graph_find_link(const struct nv_graph *graph, const char *text, const struct nv_node **from,
                        const struct nv_terminal **output, struct nv_error *error);

/* The nodes and links, as docs/control.md has them. `count` may be NULL. */
typedef uint64_t nv_link_counter(const void *context, const struct nv_node *node,
                                 const struct nv_terminal *output);
json_t *nv_graph_describe(const struct nv_graph *graph, nv_link_counter *count,
                          const void *context);

/* Whether two ports are one interface or device. */
bool nv_same_hardware(const struct nv_port_spec *a, const struct nv_port_spec *b);

static inline bool nv_node_reaches(const struct nv_node *from, const struct nv_node *to) {
    return from->reaches[to->index / 64] >> to->index % 64 & 1;
}

static inline bool nv_node_is(const struct nv_node *node, enum nv_port_kind kind) {
    return node->is_port && node->port.kind == kind;
}

static inline bool nv_same_lcores(const struct nv_node *a, const struct nv_node *b) {
    return a->replicas == b->replicas &&
           memcmp(a->lcores, b->lcores, a->replicas * sizeof *a->lcores) == 0;
}

/* The first output of the node that leads where `output` does; possibly `output` itself. */
const struct nv_terminal *nv_first_alike(const struct nv_node *node,
                                         const struct nv_terminal *output);

/* The first output of a port or queue, or NULL. */
const struct nv_terminal *nv_port_output(const struct nv_node *port);

/* Puts the node's place in the config before the error, with `key` if not NULL. Returns false. */
bool nv_node_fail(const struct nv_graph *graph, const struct nv_node *node, const char *key,
                  struct nv_error *error);

/* Puts the config's path before the error, if there is a config. Returns false. */
bool nv_graph_fail(const struct nv_graph *graph, struct nv_error *error);
