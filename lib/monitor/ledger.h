/* From one polling thread's meters to its busy time and load. docs/nf-top.md has the reasoning. */
#pragma once

#include "base/peek.h"
#include "base/vector.h"
#include "monitor/meters.h"

struct nv_input_account {
    const struct nv_input_meter *meter;
    struct nv_input_meter seen;
    struct nv_recent_bursts {
        double bursts, packets, cycles;
    } recent[NV_BURST_KINDS];
};

struct nv_work_account {
    const struct nv_work_meter *meter;
    struct nv_work_meter seen;
    double claim;    /* on the busy cycles of the update in progress */
    uint64_t cycles; /* less what was stolen */
};

/* Zero it, set the first four members, and free the vectors' items afterwards. */
struct nv_ledger {
    const struct nv_stopwatch *watch;
    NV_VECTOR(struct nv_input_account) inputs;
    NV_VECTOR(struct nv_work_account) parts; /* of the busy time, such as NetPEs */
    bool yields;                             /* it gives its CPU away when it has nothing to do */

    /* Totals. Busy, idle and stolen cycles add up to the time that has passed. */
    uint64_t busy, idle, stolen;
    uint64_t needed; /* what the same work would take at capacity */
    uint64_t bursts, packets;
    uint64_t room; /* the packets that those bursts could have held */

    struct nv_stopwatch seen;
    double unclaimed; /* busy cycles of the last update that no part had */
    double explained; /* the CPU time that the cycles seen so far have used up */
};

/* The clocks, read just before the meters. */
struct nv_ledger_time {
    double cpu_cycles; /* the thread's CPU time since its stopwatch started */
    double unmetered;  /* at most this much of that is not in the meters yet */
    double seconds;    /* since the last update */
};

/* Any one thread may call this while the polling goes on. */
void nv_ledger_update(struct nv_ledger *ledger, struct nv_ledger_time time);

/* The account of that meter, or else an empty one. */
const struct nv_work_account *nv_ledger_part(const struct nv_ledger *ledger,
                                             const struct nv_work_meter *meter);
