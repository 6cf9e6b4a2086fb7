/*
 * What a polling thread keeps of its own time, in cycles. It alone writes these, with no system
 * call, and ledger.h makes sense of them from another thread.
 *
 * A thread cannot see that it was preempted, only that something took far longer than it usually
 * does. Such a span is an *overrun*, and is kept apart until the kernel's clock can judge it.
 */
#pragma once

#include "base/macros.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    NV_BURST_SIZES = 7, /* 1, 2 to 3, 4 to 7 and so on, up to 64 */
    /*
     * The same sizes again, just after an overrun. A large burst at any other time may well have
     * the interrupt that made it large inside its own span.
     */
    NV_AFTER_OVERRUN = NV_BURST_SIZES,
    /* A full burst after a full burst: what the input gives at capacity. */
    NV_BACKLOG = 2 * NV_BURST_SIZES,
    NV_BURST_KINDS,
    NV_TERCILE_SCALE = 256,
};

struct nv_tally {
    uint64_t bursts, packets, cycles;
};

struct nv_meter {
    struct nv_tally tally;
    uint64_t usual;   /* a moving average of one span */
    uint64_t tercile; /* the cost per packet that a third of recent bursts beat, scaled */
};

/* One place that bursts come from. */
struct nv_input_meter {
    struct nv_meter kinds[NV_BURST_KINDS];
    struct nv_tally overruns;
    uint64_t most; /* the packets of a full burst */
    bool was_full;
};

/* Work that larger bursts make no cheaper, or that is counted a second time by who did it. */
struct nv_work_meter {
    uint64_t cycles, overrun, usual;
};

/* Every cycle up to `mark` is in just one of these counts, or in an input's. */
struct nv_stopwatch {
    uint64_t mark;
    uint64_t slack; /* a span this short is never an overrun */
    uint64_t idle, idle_overrun;
    bool overran; /* in the last span */
    struct nv_work_meter chores;
};

/* Also moves `usual` towards the span, so that lasting slowness soon counts as usual. */
static NV_ALWAYS_INLINE bool nv_is_overrun(uint64_t *usual, uint64_t span, uint64_t slack) {
    *usual = nv_likely(*usual) ? *usual : span;
    uint64_t limit = 4 * *usual + slack;
    *usual = (7 * *usual + NV_MIN(span, limit)) / 8;
    return span > limit;
}

static NV_ALWAYS_INLINE uint64_t nv_lap(struct nv_stopwatch *watch, uint64_t now) {
    uint64_t span = now - watch->mark;
    watch->mark = now;
    return span;
}

static NV_ALWAYS_INLINE void nv_note_idle(struct nv_stopwatch *watch, uint64_t span) {
    watch->overran = span > watch->slack;
    *(watch->overran ? &watch->idle_overrun : &watch->idle) += span;
}

/* Steps down are twice as long as steps up, so they balance where a third of them go down. */
static NV_ALWAYS_INLINE void nv_track_tercile(uint64_t *tercile, uint64_t span, uint32_t count) {
    uint64_t now = nv_likely(*tercile) ? *tercile : NV_TERCILE_SCALE * span / count;
    *tercile = NV_TERCILE_SCALE * span < now * count ? now - now / 32 : now + now / 64;
}

/* The time since the mark went on bursts of 1 to `most` packets. Only in a backlog are they
 * several. */
static NV_ALWAYS_INLINE void nv_note_bursts(struct nv_stopwatch *watch, uint64_t now,
                                            struct nv_input_meter *input, uint32_t bursts,
                                            uint32_t count, uint32_t most) {
    uint64_t span = nv_lap(watch, now);
    bool is_full = count == bursts * most;
    int size = 31 - __builtin_clz(count) + (watch->overran ? NV_AFTER_OVERRUN : 0);
    struct nv_meter *kind = &input->kinds[count >= most && input->was_full ? NV_BACKLOG : size];
    input->was_full = is_full;
    input->most = most;
    struct nv_tally *tally = &kind->tally;
    watch->overran = nv_is_overrun(&kind->usual, bursts > 1 ? span / bursts : span, watch->slack);
    if (nv_unlikely(watch->overran))
        tally = &input->overruns;
    else
        nv_track_tercile(&kind->tercile, span, count);
    tally->bursts += bursts;
    tally->packets += count;
    tally->cycles += span;
}

static NV_ALWAYS_INLINE void nv_note_burst(struct nv_stopwatch *watch, uint64_t now,
                                           struct nv_input_meter *input, uint32_t count,
                                           uint32_t most) {
    nv_note_bursts(watch, now, input, 1, count, most);
}

/* Whether the input has a backlog of bursts so quick that timing each would slow it. */
static NV_ALWAYS_INLINE bool nv_is_racing(const struct nv_stopwatch *watch,
                                          const struct nv_input_meter *input) {
    return input->was_full && input->kinds[NV_BACKLOG].usual < watch->slack * 3 / 4;
}

/* One span, on `units` packets, that stands for `weight` like it. */
static inline void nv_note_work(struct nv_work_meter *meter, uint64_t span, uint32_t units,
                                uint32_t weight, uint64_t slack) {
    bool is_overrun = nv_is_overrun(&meter->usual, span / units, slack / units);
    *(is_overrun ? &meter->overrun : &meter->cycles) += span * weight;
}

/* The time since the mark went on something other than a burst, such as a timer. */
static inline void nv_note_chore(struct nv_stopwatch *watch, uint64_t now) {
    nv_note_work(&watch->chores, nv_lap(watch, now), 1, 1, watch->slack);
}
