#include "runtime/monitor.h"

#include "base/clock.h"
#include "base/log.h"

#include <signal.h>

enum {
    PERIOD_MILLISECONDS = 10,
    INTRUDING_PERIOD_MILLISECONDS = 50,
    CLOCK_SKEW_NANOSECONDS = 200000,
};

static bool open_ledger(struct nv_worker *worker) {
    struct nv_ledger *ledger = &worker->ledger;
    ledger->watch = &worker->watch;
    ledger->yields = worker->yields || worker->pipeline->graph->replays ||
                     worker->pipeline->graph->idle_sleep_us;
    nv_each (source, &worker->sources)
        nv_push(&ledger->inputs, (struct nv_input_account){.meter = &source->meter});
    nv_each (ring, &worker->rings)
        nv_push(&ledger->inputs, (struct nv_input_account){.meter = &(*ring)->meter});
    nv_each (puller, &worker->pullers)
        nv_push(&ledger->inputs, (struct nv_input_account){.meter = &puller->meter});
    if (worker->nic)
        nv_push(&ledger->inputs, (struct nv_input_account){.meter = &worker->nic_meter});
    nv_each (node, &worker->pipeline->graph->nodes)
        nv_each_replica (pe, worker->pipeline, *node)
            if (pe->worker == worker)
                nv_push(&ledger->parts, (struct nv_work_account){.meter = &pe->cost});
    return !ledger->inputs.failed && !ledger->parts.failed;
}

static void update_ledger(const struct nv_monitor *monitor, struct nv_worker *worker,
                          double seconds) {
    /* DPDK knows the TSC's rate only roughly, and an error in it would pass for stolen time. */
    double cycles_per_nanosecond = (double)monitor->cycles / (double)monitor->nanoseconds;
    clockid_t clock;
    if (!worker->first_cpu_time || pthread_getcpuclockid(worker->thread, &clock) != 0)
        return;
    uint64_t cpu_time = nv_clock_nanoseconds(clock) - worker->first_cpu_time;
    uint64_t mark = nv_peek(&worker->watch.mark);
    int64_t in_progress = (int64_t)(rte_rdtsc() - mark);
    nv_ledger_update(
        &worker->ledger,
        (struct nv_ledger_time){.cpu_cycles = (double)cpu_time * cycles_per_nanosecond,
                                .unmetered = (double)in_progress +
                                             CLOCK_SKEW_NANOSECONDS * cycles_per_nanosecond,
                                .seconds = seconds});
}

/* Reads both clocks at one moment, which a preemption in between would spoil. */
static void read_clocks(uint64_t *nanoseconds, uint64_t *cycles) {
    for (int tries = 0; tries < 3; tries++) {
        *cycles = rte_rdtsc();
        *nanoseconds = nv_clock_nanoseconds(CLOCK_MONOTONIC_RAW);
        if (rte_rdtsc() - *cycles < rte_get_tsc_hz() / 1000000)
            return;
    }
}

static void update_ledgers(struct nv_monitor *monitor) {
    uint64_t before = monitor->nanoseconds;
    read_clocks(&monitor->nanoseconds, &monitor->cycles);
    monitor->nanoseconds -= monitor->first_nanoseconds;
    monitor->cycles -= monitor->first_cycles;
    double seconds = (double)(monitor->nanoseconds - before) / NV_NANOSECONDS;
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        if (monitor->pipeline->workers[number])
            update_ledger(monitor, monitor->pipeline->workers[number], seconds);
}

/* Returns whether to go on. */
static bool sleep_a_period(struct nv_monitor *monitor) {
    uint64_t time =
        nv_clock_nanoseconds(CLOCK_MONOTONIC) +
        1000000ULL * (monitor->intrudes ? INTRUDING_PERIOD_MILLISECONDS : PERIOD_MILLISECONDS);
    struct timespec deadline = {(time_t)(time / NV_NANOSECONDS), (long)(time % NV_NANOSECONDS)};
    return sem_clockwait(&monitor->stop, CLOCK_MONOTONIC, &deadline) != 0;
}

static void *monitor_main(void *argument) {
    struct nv_monitor *monitor = argument;
    pthread_setname_np(pthread_self(), "netvm-monitor");
    while (sem_wait(&monitor->go) != 0)
        continue;
    while (sleep_a_period(monitor)) {
        update_ledgers(monitor);
        nv_sampling_update(&monitor->sampling);
        nv_refresh_live_counters(monitor);
        nv_bulletin_publish(&monitor->bulletin);
    }
    return NULL;
}

static bool launch(struct nv_monitor *monitor, struct nv_error *error) {
    cpu_set_t spare;
    monitor->intrudes = !nv_spare_cpus(monitor->pipeline, &spare);
    sigset_t blocked;
    sigfillset(&blocked);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &blocked);
    pthread_attr_setaffinity_np(&attributes, sizeof spare,
                                monitor->intrudes ? &monitor->pipeline->allowed_cpus : &spare);
    int cause = pthread_create(&monitor->thread, &attributes, monitor_main, monitor);
    pthread_attr_destroy(&attributes);
    monitor->launched = !cause;
    return !cause || nv_fail(error, "cannot start the monitor's thread: %s", strerror(cause));
}

bool nv_monitor_create(struct nv_pipeline *pipeline, struct nv_error *error) {
    struct nv_monitor *monitor = pipeline->monitor = calloc(1, sizeof *monitor);
    if (!monitor)
        return nv_fail_memory(error);
    monitor->pipeline = pipeline;
    sem_init(&monitor->go, 0, 0);
    sem_init(&monitor->stop, 0, 0);
    monitor->nodes = calloc(pipeline->graph->nodes.count + 1, sizeof *monitor->nodes);
    monitor->ring_depths = calloc(pipeline->rings.count + 1, sizeof *monitor->ring_depths);
    if (!monitor->nodes || !monitor->ring_depths)
        return nv_fail_memory(error);
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        if (pipeline->workers[number] && !open_ledger(pipeline->workers[number]))
            return nv_fail_memory(error);
    return nv_sampling_open(&monitor->sampling, pipeline, error) && launch(monitor, error);
}

void nv_monitor_start(struct nv_pipeline *pipeline) {
    struct nv_monitor *monitor = pipeline->monitor;
    struct nv_error error;
    nv_list_live_counters(monitor);
    nv_refresh_live_counters(monitor);
    if (!nv_bulletin_create(&monitor->bulletin, &error)) {
        nv_warn("nf-top cannot see this run: %s", error.message);
        nv_bulletin_remove(&monitor->bulletin);
    }
    read_clocks(&monitor->first_nanoseconds, &monitor->first_cycles);
    monitor->started = true;
    sem_post(&monitor->go);
}

void nv_monitor_destroy(struct nv_pipeline *pipeline) {
    struct nv_monitor *monitor = pipeline->monitor;
    if (!monitor)
        return;
    sem_post(&monitor->stop);
    sem_post(&monitor->go);
    if (monitor->launched)
        pthread_join(monitor->thread, NULL);
    if (monitor->started)
        update_ledgers(monitor);
    nv_bulletin_remove(&monitor->bulletin);
    nv_sampling_close(&monitor->sampling);
    sem_destroy(&monitor->go);
    sem_destroy(&monitor->stop);
    free(monitor->nodes);
    free(monitor->ring_depths);
    free(monitor);
    pipeline->monitor = NULL;
}
