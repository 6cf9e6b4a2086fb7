/* Runs one NetPE with its coprocessors, from blank state, and accounts for every packet. */
#pragma once

#include "fuzz.h"
#include "interp/interp.h"

struct rig {
    const struct nv_node *node;
    uint32_t init_budget;
    bool must_not_fault;
    struct nv_native_code code;
    /* If set, the interpreter takes one packet at a time and calls this for each instruction. */
    nv_observer *observe;
    /* Of coprocessors that the program never changes, if `reuses_states`. */
    bool reuses_states;
    struct netvm_state *lasting[NETIL_MAX_COPROCESSORS];
};

/* Lowers the budgets, since an endless loop is no fault. */
struct rig rig_for(struct nv_node *node);

/* After this, each run is on both engines, which must agree. */
void rig_compile(struct rig *rig);

/* See traffic.h for the script. A program whose memories would be large is not run. */
void rig_run(struct rig *rig, struct span script, bool compares);
