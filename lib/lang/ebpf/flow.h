/*
 * Follows a program from its entry, checking each instruction that it can reach. A function gets a
 * frame for each chain of calls that leads to it, so it is compiled in line with what it is given.
 */
#pragma once

#include "lang/ebpf/origins.h"

enum {
    EBPF_MAX_INSTRUCTIONS = 1 << 18, /* in all frames */
};

/* An instruction in one frame. */
struct ebpf_point {
    void *origins; /* of ebpf_origins_size(), where ways meet and after a call; else NULL */
    struct ebpf_frame *callee;
    bool is_pending, is_loop_head;
    uint32_t label; /* its first instruction in the IR */
};

enum ebpf_frame_kind {
    EBPF_IN_PROGRAM,
    EBPF_IN_FUNCTION,
    EBPF_IN_CALLBACK, /* of bpf_loop() */
};

struct ebpf_frame {
    enum ebpf_frame_kind kind;
    uint32_t entry, first, end, depth;
    struct ebpf_frame *caller;
    uint32_t call;
    /* A tail call replaces a frame, so these all return to one place. */
    struct ebpf_frame *original, *next;
    /* What a tail call from here replaces: `original`, or a caller that only returns its result. */
    struct ebpf_frame *replaced;
    bool has_pending;
    uint32_t start_label, end_label;
    struct ebpf_point points[];
};

struct ebpf_flow {
    const struct ebpf_object *object;
    struct nv_error *error;
    bool *is_target;
    NV_VECTOR(struct ebpf_frame *) frames; /* the entry's is the first */
    uint32_t deepest;
    unsigned helper_traits; /* of all that are called */
    uint64_t instructions, stored_bytes, work;
};

/* Set `object` and `error` first, and free the flow either way. */
bool ebpf_follow(struct ebpf_flow *flow, const struct ebpf_program *program);
void ebpf_flow_free(struct ebpf_flow *flow);

static inline struct ebpf_point *ebpf_point_at(struct ebpf_frame *frame, uint32_t pc) {
    return &frame->points[pc - frame->first];
}

/* The frame in which a tail call from `frame` runs the program, or NULL. */
struct ebpf_frame *ebpf_replacement(const struct ebpf_frame *frame,
                                    const struct ebpf_program *program);
