/* A NetPE's filter, loaded into the kernel. Any thread may read its counts. */
#pragma once

#include "xdp/xdp.h"

struct nv_kernel_filter {
    const struct nv_node *node;
    struct nv_xdp_filter settings;
    int sockets_fd;
    struct nv_xdp_result compiled;
    struct bpf_object *object;
    uint64_t *drops; /* by `compiled.counts`; as last read, the sums, then each CPU's */
    bool is_stale;   /* its NetPE's memory is yet to be taken over from an earlier one */
};

/*
 * Compiles the filter that an interface port with `offload` asks for. Gives NULL for any other
 * node; and, with a warning, if the kernel could drop nothing.
 */
const struct nv_node *nv_compile_port_filter(const struct nv_node *port,
                                             struct nv_xdp_filter *settings,
                                             struct nv_xdp_result *result);

/* Loads what is compiled, and fills its tables. */
bool nv_kernel_filter_load(struct nv_kernel_filter *filter, struct nv_error *error);

/* Compiles and loads it again, from the NetPE's memory as it is now. It must not have run yet. */
bool nv_kernel_filter_renew(struct nv_kernel_filter *filter, struct nv_error *error);

int nv_kernel_filter_program(const struct nv_kernel_filter *filter);

/* Brings `drops` up to date. */
void nv_kernel_filter_read(struct nv_kernel_filter *filter);

void nv_kernel_filter_free(struct nv_kernel_filter *filter);
