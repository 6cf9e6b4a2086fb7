/* The ledger on a simulated polling loop, whose true load and stolen time are known. */
#include "harness.h"
#include "monitor/ledger.h"

#include <math.h>
#include <stdlib.h>

enum {
    /* In nanoseconds, which here are cycles too. */
    MICROSECOND = 1000,
    MILLISECOND = 1000000,
    EMPTY_POLL = 30,
    TICK_PERIOD = 4 * MILLISECOND,
    TICK = 15 * MICROSECOND,
    SLICE = 3 * MILLISECOND,
    UPDATE_PERIOD = 10 * MILLISECOND,
    BURST = 64,
    INPUTS = 2,
    QUEUE = 1 << 16,
};

struct feed {
    double per_burst, per_packet;
    double miss;    /* a wait for memory, which eight packets of a burst can share */
    double share;   /* of the core's capacity */
    uint32_t least; /* packets that arrive together */
    double waiting;
    struct nv_input_meter meter;
};

struct core {
    struct feed feeds[INPUTS];
    bool has_rival;
    uint64_t sweep;     /* what a timer takes, every 50 ms */
    double clock_error; /* of the CPU clock */
    uint64_t now, cpu, next_tick, next_slice, next_sweep, next_update;
    struct nv_stopwatch watch;
    struct nv_work_meter pe;
    struct nv_ledger ledger;
};

struct figures {
    double busy, load, stolen, pe;
};

static double cost(const struct feed *feed, uint32_t count) {
    return feed->per_burst + feed->per_packet * count + feed->miss * ceil(count / 8.0);
}

static void start(struct core *core) {
    core->watch.slack = 5ULL * MICROSECOND;
    core->ledger.watch = &core->watch;
    for (int i = 0; i < INPUTS; i++)
        nv_push(&core->ledger.inputs, (struct nv_input_account){.meter = &core->feeds[i].meter});
    nv_push(&core->ledger.parts, (struct nv_work_account){.meter = &core->pe});
}

static void finish(struct core *core) {
    free(core->ledger.inputs.items);
    free(core->ledger.parts.items);
}

/* Returns the time that passes, which interrupts and the rival add to. */
static uint64_t spend(struct core *core, uint64_t span) {
    if (core->now + span >= core->next_tick) {
        core->next_tick += TICK_PERIOD;
        span += TICK;
    }
    core->cpu += span;
    if (core->has_rival && core->cpu >= core->next_slice) {
        core->next_slice = NV_MAX(core->next_slice, core->cpu - span) + SLICE;
        span += SLICE;
    }
    core->now += span;
    for (struct feed *feed = core->feeds; feed < core->feeds + INPUTS; feed++)
        if (feed->share > 0)
            feed->waiting =
                fmin(feed->waiting + (double)span * feed->share * BURST / cost(feed, BURST), QUEUE);
    return span;
}

static void poll_once(struct core *core) {
    bool found = false;
    spend(core, EMPTY_POLL);
    for (struct feed *feed = core->feeds; feed < core->feeds + INPUTS; feed++) {
        uint32_t count = (uint32_t)fmin(feed->waiting, BURST);
        if (count < NV_MAX(feed->least, 1))
            continue;
        feed->waiting -= count;
        nv_note_work(&core->pe, spend(core, (uint64_t)cost(feed, count)), count, 1,
                     core->watch.slack);
        nv_note_burst(&core->watch, core->now, &feed->meter, count, BURST);
        found = true;
    }
    if (core->sweep && core->now >= core->next_sweep) {
        core->next_sweep += 50ULL * MILLISECOND;
        spend(core, core->sweep);
        nv_note_chore(&core->watch, core->now);
    } else if (!found) {
        nv_note_idle(&core->watch, nv_lap(&core->watch, core->now));
    }
}

static void update(struct core *core) {
    core->next_update = core->now + UPDATE_PERIOD;
    nv_ledger_update(&core->ledger, (struct nv_ledger_time){.cpu_cycles = (double)core->cpu *
                                                                          (1 + core->clock_error),
                                                            .unmetered = 200.0 * MICROSECOND,
                                                            .seconds = UPDATE_PERIOD / 1e9});
}

static struct figures run_for(struct core *core, uint64_t milliseconds) {
    const struct nv_ledger before = core->ledger;
    const struct nv_ledger *after = &core->ledger;
    uint64_t pe_before = after->parts.items->cycles;
    uint64_t began = core->now;
    while (core->now < began + milliseconds * MILLISECOND) {
        poll_once(core);
        if (core->now >= core->next_update)
            update(core);
    }
    update(core);
    assert_int_equal(after->busy + after->idle + after->stolen, core->now);
    double percent = (double)(core->now - began) / 100;
    uint64_t had = after->busy + after->idle - before.busy - before.idle;
    return (struct figures){.busy = (double)(after->busy - before.busy) / percent,
                            .load = 100.0 * (double)(after->needed - before.needed) / (double)had,
                            .stolen = (double)(after->stolen - before.stolen) / percent,
                            .pe = (double)(after->parts.items->cycles - pe_before) / percent};
}

static struct figures simulate(struct core core) {
    start(&core);
    run_for(&core, 200);
    struct figures figures = run_for(&core, 100);
    finish(&core);
    return figures;
}

static const struct feed router = {.per_burst = 150, .per_packet = 40, .miss = 150};

static struct feed at(struct feed feed, double share) {
    feed.share = share;
    return feed;
}

static void test_load_follows_traffic_where_busy_does_not(void **state) {
    (void)state;
    uint64_t seed = 1;
    double errors = 0;
    for (int round = 0; round < 20; round++) {
        struct feed feed = {.per_burst = 50 + random_below(&seed, 300),
                            .per_packet = 20U << random_below(&seed, 9),
                            .miss = random_below(&seed, 300),
                            .share = 0.02 + 0.05 * round};
        double error = simulate((struct core){.feeds = {feed}}).load - 100 * feed.share;
        /* Where an interrupt holds up only a few packets, there are no large bursts to go by. */
        assert_true(error > -3 && error < 7);
        errors += fabs(error);
    }
    assert_true(errors / 20 < 2.5);
    struct figures half = simulate((struct core){.feeds = {at(router, 0.5)}});
    assert_true(half.busy > 99 && half.load < 52);
    assert_true(simulate((struct core){.feeds = {at(router, 1.5)}}).load > 99.9);
}

static void test_a_rival_is_no_work_but_halves_capacity(void **state) {
    (void)state;
    struct figures idle = simulate((struct core){.has_rival = true});
    assert_true(idle.busy == 0 && idle.load == 0);
    assert_float_equal(idle.stolen, 50, 3);
    for (int per_packet = 40; per_packet <= 40000; per_packet *= 10) {
        struct feed feed = {.per_burst = 150, .per_packet = per_packet, .share = 0.2};
        struct figures shared = simulate((struct core){.feeds = {feed}, .has_rival = true});
        assert_float_equal(shared.load, 40, 3);
        assert_true(per_packet < 4000 || fabs(shared.busy - 20) < 1);
        assert_float_equal(shared.stolen, 50, 3);
        assert_in_range(shared.pe, 0.85 * shared.busy, shared.busy + 0.5);
    }
}

/* The burst that follows a preemption is full, and its time usually includes the preemption. */
static void test_a_preemption_is_taken_out_only_once(void **state) {
    (void)state;
    struct core core = {.feeds = {{.per_packet = 20, .share = 0.05}}, .has_rival = true};
    assert_float_equal(simulate(core).load, 10, 1);
}

static void test_time_given_away_is_idle(void **state) {
    (void)state;
    struct figures figures = simulate((struct core){.has_rival = true, .ledger.yields = true});
    assert_true(figures.stolen == 0 && figures.load == 0);
}

static void test_a_rare_long_timer_is_work_and_not_a_preemption(void **state) {
    (void)state;
    struct core core = {.feeds = {at(router, 0.2)}, .sweep = 5ULL * MILLISECOND};
    assert_float_equal(simulate(core).load, 30, 2);
    assert_true(simulate(core).stolen < 0.1);
}

static void test_one_inputs_cheap_bursts_do_not_hide_anothers_cost(void **state) {
    (void)state;
    struct core core = {.feeds = {{.per_packet = 10, .share = 0.1, .least = BURST},
                                  {.per_burst = 100, .per_packet = 2000, .share = 0.5}}};
    assert_float_equal(simulate(core).load, 60, 5);
}

static void test_a_few_bursts_of_cheap_packets_do_not_set_the_cost(void **state) {
    (void)state;
    enum {
        FEW = 18,
        CHEAP = 700
    };
    struct core core = {.feeds = {{.per_packet = 2000, .share = 0.8, .least = 40}}};
    start(&core);
    struct figures figures;
    for (int spell = 0; spell < 20; spell++) {
        spend(&core, (uint64_t)FEW * CHEAP);
        nv_note_burst(&core.watch, core.now, &core.feeds[0].meter, FEW, BURST);
        figures = run_for(&core, 20);
    }
    assert_float_equal(figures.load, 80, 3);
    finish(&core);
}

static void test_cheap_traffic_is_forgotten(void **state) {
    (void)state;
    struct core core = {.feeds = {at(router, 1.5)}};
    start(&core);
    run_for(&core, 50);
    core.feeds[0].per_packet = 1000;
    core.feeds[0].share = 0.5;
    core.feeds[0].waiting = 0;
    run_for(&core, 800);
    assert_float_equal(run_for(&core, 100).load, 50, 3);
    finish(&core);
}

static void test_drift_of_the_clocks_does_not_hide_a_later_rival(void **state) {
    (void)state;
    struct core core = {.feeds = {at(router, 1.5)}, .clock_error = 0.01};
    start(&core);
    run_for(&core, 3000);
    core.has_rival = true;
    assert_float_equal(run_for(&core, 60).stolen, 50, 5);
    finish(&core);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_load_follows_traffic_where_busy_does_not),
        cmocka_unit_test(test_a_rival_is_no_work_but_halves_capacity),
        cmocka_unit_test(test_a_preemption_is_taken_out_only_once),
        cmocka_unit_test(test_time_given_away_is_idle),
        cmocka_unit_test(test_a_rare_long_timer_is_work_and_not_a_preemption),
        cmocka_unit_test(test_one_inputs_cheap_bursts_do_not_hide_anothers_cost),
        cmocka_unit_test(test_a_few_bursts_of_cheap_packets_do_not_set_the_cost),
        cmocka_unit_test(test_cheap_traffic_is_forgotten),
        cmocka_unit_test(test_drift_of_the_clocks_does_not_hide_a_later_rival),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
