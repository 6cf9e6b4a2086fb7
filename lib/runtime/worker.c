/* The polling loop. */
#include "base/clock.h"
#include "runtime/runtime.h"

#include <rte_lcore.h>
#include <rte_pause.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    HOUSEKEEPING_PER_SECOND = 1000,
    /* A replay that has been idle this long is waiting on a pipe, and may as well sleep. */
    IDLE_MILLISECONDS_BEFORE_SLEEP = 5,
    SLEEP_MICROSECONDS = 500,
    RING_BACKOFF_PAUSES = 16,
    WAITS_PER_NAP = 256,
    /* Above the ordinary spread of a burst's time, and below most interrupts. */
    SLACK_MICROSECONDS = 5,
    /*
     * Timing each NetPE would take several percent of a quick round, so where busy rounds follow
     * more closely than this, one in so many is timed. A prime keeps out of step with the traffic.
     */
    QUICK_ROUND_MICROSECONDS = 20,
    TIMED_ONE_IN = 61,
    /* Taken in a row from one input, and timed together. They fit in a quick round. */
    RACING_BURSTS = 4,
};

void nv_wake_control(const struct nv_pipeline *pipeline) {
    eventfd_write(pipeline->wake_fd, 1);
}

static void relax(struct nv_worker *worker) {
    /*
     * A replay may well run beside other work. A yield would give that a whole time slice, where a
     * sleeper is woken ahead of it.
     */
    if (worker->yields)
        sched_yield();
    else if (worker->pipeline->graph->replays && ++worker->waits % WAITS_PER_NAP == 0)
        nv_sleep_microseconds(1);
    /* Each look at an empty ring takes the cache line that its producer is about to write. */
    for (int i = 0; worker->rings.count && i < RING_BACKOFF_PAUSES; i++)
        rte_pause();
}

void nv_worker_relax(struct nv_worker *worker) {
    uint64_t before = rte_rdtsc();
    relax(worker);
    uint64_t span = rte_rdtsc() - before;
    worker->watch.mark += span;
    nv_note_idle(&worker->watch, span);
}

/* DPDK knows the TSC's rate only roughly, so the clock is set anew every millisecond. */
static void anchor_clock(struct nv_worker *worker) {
    worker->anchor_time = nv_clock_nanoseconds(CLOCK_MONOTONIC) + worker->pipeline->wall_offset;
    worker->anchor_cycles = rte_rdtsc();
}

uint64_t nv_worker_time(struct nv_worker *worker) {
    if (!worker->anchor_time)
        anchor_clock(worker);
    int64_t cycles = (int64_t)(worker->round_cycles - worker->anchor_cycles);
    uint64_t time = worker->anchor_time +
                    (uint64_t)((double)NV_MAX(cycles, 0) * worker->pipeline->nanoseconds_per_cycle);
    worker->last_time = NV_MAX(worker->last_time, time);
    return worker->last_time;
}

void nv_flush_outputs(struct nv_worker *worker) {
    nv_each (output, &worker->outputs) {
        struct nv_port *port = (*output)->port;
        if (port->ops->flush)
            port->ops->flush(port, (uint16_t)(*output)->number);
    }
}

static void note_end(struct nv_worker *worker, struct nv_source *source) {
    source->ended = true;
    if (worker->pipeline->graph->clocked && worker->pipeline->ending_sources == 1)
        nv_run_out_queues(worker);
    worker->pipeline->ending_sources -= source->ends;
    nv_wake_control(worker->pipeline);
}

static __rte_noinline void clear_metadata(const struct nv_source *source, struct rte_mbuf **packets,
                                          uint32_t count) {
    const bool has_info = source->meta_end > sizeof(struct nv_packet_meta);
    for (uint32_t i = 0; i < count; i++) {
        struct nv_packet_meta *meta = &nv_packet_of(packets[i])->meta;
        /* Mostly it is blank already, and a write would take its cache line from other lcores. */
        if (has_info || nv_unlikely(meta->timestamp | meta->cut_bytes | meta->ring_hops |
                                    *(const uint8_t *)&meta->stamped))
            memset((char *)meta + source->meta_start, 0, source->meta_end - source->meta_start);
    }
}

static NV_ALWAYS_INLINE uint32_t poll_source(struct nv_worker *worker, struct nv_source *source,
                                             uint16_t most, uint32_t most_bursts) {
    struct rte_mbuf *packets[NV_BURST];
    struct nv_port *port = source->port;
    uint32_t total = 0;
    uint32_t bursts = 0;
    for (uint32_t count = most; count == most && bursts < most_bursts && !port->drained;
         bursts++, total += count) {
        count = port->ops->receive(port, source->queue, packets, most);
        if (!count)
            break;
        if (source->meta_end)
            clear_metadata(source, packets, count);
        source->received += count;
        *worker->reentries = 0;
        source->edge->deliver(source->edge, packets, count);
    }
    if (total)
        nv_note_bursts(&worker->watch, rte_rdtsc(), &source->meter, bursts, total, most);
    if (nv_unlikely(port->drained))
        note_end(worker, source);
    return total;
}

static uint32_t poll_live(struct nv_worker *worker) {
    /* Another input may carry the answers to this one, or its packets, and must keep up with it. */
    bool may_race = worker->sources.count == 1 && !worker->rings.count && !worker->pullers.count;
    uint32_t count = 0;
    nv_each (source, &worker->sources) {
        bool races = may_race && nv_is_racing(&worker->watch, &source->meter);
        if (!source->ended)
            count += poll_source(worker, source, source->burst, races ? RACING_BURSTS : 1);
    }
    return count;
}

/* The capture whose next packet is the oldest, or that is at its end; NULL if one must wait. */
static struct nv_source *next_in_time(struct nv_worker *worker, uint64_t *oldest_time) {
    struct nv_source *oldest = NULL;
    nv_each (source, &worker->sources) {
        if (source->ended)
            continue;
        struct nv_record record;
        enum nv_read_result result = nv_reader_peek(source->node->port.capture.reader, &record);
        if (result != NV_READ_RECORD) {
            *oldest_time = UINT64_MAX; /* the end of a capture has no time */
            return result == NV_READ_NOT_YET ? NULL : source;
        }
        if (!oldest || record.timestamp < *oldest_time) {
            oldest = source;
            *oldest_time = record.timestamp;
        }
    }
    return oldest;
}

static uint32_t poll_replay(struct nv_worker *worker) {
    const struct nv_graph *graph = worker->pipeline->graph;
    uint64_t time = 0;
    struct nv_source *source = next_in_time(worker, &time);
    if (!source)
        return 0;
    if (graph->clocked && time != UINT64_MAX)
        nv_advance_clock(worker, time);
    uint32_t count = poll_source(worker, source,
                                 worker->sources.count > 1 || graph->lock_step ? 1 : NV_BURST, 1);
    if (graph->clocked && count)
        nv_pull_all(worker);
    return count;
}

/* What an application has injected was accepted, so it is still taken in. */
static uint32_t wind_down(struct nv_worker *worker, bool replays) {
    uint32_t count = 0;
    nv_each (source, &worker->sources)
        if (!worker->quiet && nv_node_is(source->node, NV_PORT_SOCKET))
            count += poll_source(worker, source, NV_BURST, 1);
    worker->quiet = !count;
    if (worker->pipeline->halting)
        worker->halted = true;
    else if (!replays && nv_worker_queued(worker))
        count += nv_poll_events(worker);
    return count + nv_serve_sockets(worker);
}

static uint32_t poll_inputs(struct nv_worker *worker, const atomic_bool *stopping, bool replays,
                            bool has_events) {
    uint32_t count = worker->rings.count ? nv_poll_rings(worker, 0) : 0;
    if (nv_unlikely(atomic_load_explicit(stopping, memory_order_relaxed)))
        return count + wind_down(worker, replays);
    count += replays ? poll_replay(worker) : poll_live(worker);
    if (has_events)
        count += nv_serve_sockets(worker) + (replays ? 0 : nv_poll_events(worker));
    return count;
}

static void run(struct nv_worker *worker) {
    const struct nv_pipeline *pipeline = worker->pipeline;
    const atomic_bool *stopping = pipeline->options.stopping;
    const bool replays = pipeline->graph->replays;
    const bool sleeps = !replays && pipeline->graph->idle_sleep_us;
    const bool has_events = worker->timers.count || worker->pullers.count || worker->nic;
    const uint64_t period = rte_get_tsc_hz() / HOUSEKEEPING_PER_SECOND;
    const uint64_t quick_round = QUICK_ROUND_MICROSECONDS * rte_get_tsc_hz() / 1000000;
    struct nv_stopwatch *watch = &worker->watch;
    uint64_t last_busy = watch->mark;
    uint64_t next_housekeeping = watch->mark + period;
    for (uint32_t untimed = 0;;) {
        worker->round_cycles = watch->mark;
        if (nv_unlikely(atomic_load_explicit(&worker->errand, memory_order_relaxed))) {
            nv_do_errand(worker);
            nv_note_idle(watch, nv_lap(watch, rte_rdtsc()));
            if (worker->is_relieved)
                return;
        }
        if (poll_inputs(worker, stopping, replays, has_events)) {
            if (nv_unlikely(watch->mark - last_busy > quick_round)) {
                worker->timing = 1;
            } else {
                untimed = untimed ? untimed - 1 : TIMED_ONE_IN - 1;
                worker->timing = untimed ? 0 : TIMED_ONE_IN;
            }
            last_busy = watch->mark;
        } else {
            if (pipeline->exiting) {
                nv_flush_outputs(worker);
                return;
            }
            if (replays && watch->mark - last_busy > IDLE_MILLISECONDS_BEFORE_SLEEP * period)
                nv_sleep_microseconds(SLEEP_MICROSECONDS);
            else if (!sleeps || *stopping || !nv_sleep_if_idle(worker, last_busy))
                relax(worker);
            nv_note_idle(watch, nv_lap(watch, rte_rdtsc()));
        }
        if (nv_unlikely(watch->mark >= next_housekeeping)) {
            nv_flush_outputs(worker);
            worker->anchor_time = 0;
            next_housekeeping = watch->mark + period;
        }
    }
}

static void start_stopwatch(struct nv_worker *worker) {
    worker->timing = 1;
    worker->watch.slack = SLACK_MICROSECONDS * rte_get_tsc_hz() / 1000000;
    uint64_t cpu_time = nv_clock_nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    worker->watch.mark = rte_rdtsc();
    worker->first_cpu_time = NV_MAX(cpu_time, 1);
}

static void announce_reload(struct nv_worker *worker) {
    worker->round_cycles = worker->watch.mark;
    nv_each (timer, &worker->timers) {
        const struct netil_module *module = &timer->pe->node->module;
        if (timer->pe->is_reloaded && module->has_reload_timer &&
            timer->number + 1 == module->timer_count) {
            timer->pe->machine.is_reloading = true;
            nv_tick(timer->pe, timer->number);
        }
    }
}

static void wait_at_gate(struct nv_worker *worker) {
    while (sem_wait(&worker->gate) != 0)
        continue;
}

void *nv_worker_main(void *argument) {
    struct nv_worker *worker = argument;
    char name[16];
    snprintf(name, sizeof name, "netvm-lcore%u", worker->number);
    pthread_setname_np(pthread_self(), name);
    worker->thread_id = gettid();
    /* This gives the thread its mbuf caches. Without a free lcore id it runs, only slower. */
    bool registered = rte_thread_register() == 0;
    if (worker->pipeline->graph->idle_sleep_us)
        nv_prepare_sleep();
    wait_at_gate(worker);
    if (worker->pipeline->open) {
        start_stopwatch(worker);
        announce_reload(worker);
        run(worker);
    }
    /* A successor's threads have other caches. */
    if (registered)
        rte_mempool_cache_flush(NULL, worker->pool);
    /* The monitor still reads this thread's clock. */
    if (worker->is_relieved)
        wait_at_gate(worker);
    if (registered)
        rte_thread_unregister();
    return NULL;
}
