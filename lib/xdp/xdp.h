/*
 * Compiles a NetPE to an eBPF object for the kernel's XDP hook; docs/xdp-target.md is the manual.
 *
 * The IR is lowered to steps (steps.h), which are cut into parts (flow.h) and emitted (emit.h).
 * The code is shaped so that the kernel's verifier need prove nothing about the program:
 * - Variables live in memory whose contents it does not track, so all paths that meet look alike.
 * - Every access carries its own check.
 * - No part has a loop. To jump back, it returns, and counted loops around it call it again.
 */
#pragma once

#include "graph/graph.h"
#include "interp/machine.h"

/*
 * A filter runs in front of its own NetPE, and only drops. It hands a packet over as soon as the
 * program would send it, fault, change anything, or read what can change.
 */
struct nv_xdp_filter {
    uint32_t input; /* the NetPE's port */
    /* Those of its replicas, past their init handlers; none only to check the program. */
    const struct nv_machine *machines[NV_MAX_LCORES];
    uint32_t machine_count;
    uint32_t longest; /* longer frames are handed over, as are bare headers */
    uint32_t sockets; /* the size of the map NV_XDP_SOCKETS; 0 to hand to Linux */
    bool multi_buffer;
};

#define NV_XDP_SOCKETS "sockets"
#define NV_XDP_PACKETS "packets" /* for each CPU, an array of 64-bit counts */

struct nv_xdp_name {
    char text[2 * NV_NAME_SIZE];
};

struct nv_xdp_result {
    nv_buffer object;
    NV_VECTOR(struct nv_xdp_name) counts; /* of NV_XDP_PACKETS, as the statistics name them */
    bool reads_data;
    struct nv_error handover; /* of a filter: the first thing that it leaves out, or empty */
};

/* `filter` may be NULL. The caller frees the zeroed `result` either way. */
bool nv_xdp_compile(const struct nv_node *node, const struct nv_xdp_filter *filter,
                    struct nv_xdp_result *result, struct nv_error *error);
void nv_xdp_result_free(struct nv_xdp_result *result);
