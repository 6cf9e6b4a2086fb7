/* What starts handlers other than an arriving packet: timers, and ports that pull. */
#include "base/log.h"
#include "ports/socket.h"
#include "runtime/runtime.h"

enum {
    /* A live timer that is further behind than this many periods skips them. */
    LARGEST_BACKLOG = 1024,
    /* In a replay: for one gap between packets, and for ticks that leave the queues as long. */
    MAX_TICKS = 1 << 20,
    /* In a replay, after each event and at the end. A pull handler may never run dry. */
    MAX_PULLED = 1 << 12,
    MAX_PULLED_AT_END = 1 << 20,
};

static void tick(struct nv_worker *worker, const struct nv_timer *timer) {
    *worker->reentries = 0;
    nv_tick(timer->pe, timer->number);
}

static bool is_waiting(const struct nv_timer *timer) {
    return nv_machine_timer_waits(&timer->pe->machine, timer->number);
}

/* Returns whether it got further. A timer does not fire while its handler waits. */
static bool retry(struct nv_worker *worker, const struct nv_timer *timer) {
    uint64_t before = timer->pe->packets_in;
    tick(worker, timer);
    return timer->pe->packets_in != before;
}

static uint32_t poll_timer(struct nv_worker *worker, struct nv_timer *timer, uint64_t now) {
    if (!timer->due || is_waiting(timer)) {
        timer->due = now + timer->period;
        return is_waiting(timer) && retry(worker, timer);
    }
    if (!timer->period || now < timer->due)
        return 0;
    timer->due = NV_MAX(timer->due + timer->period, now - LARGEST_BACKLOG * timer->period);
    tick(worker, timer);
    return 1;
}

static uint32_t poll_puller(struct nv_worker *worker, struct nv_puller *puller) {
    uint32_t count = puller->unsent_count;
    *worker->reentries = 0;
    while (count < NV_BURST && (puller->unsent[count] = nv_pull(puller->tap)))
        count++;
    if (!count)
        return 0;
    /* What a port has no room for waits here, so that the backlog stays in the queue. */
    uint32_t taken = count;
    if (puller->edge->port && !worker->pipeline->graph->replays)
        taken = nv_transmit(puller->edge, puller->unsent, count);
    else
        puller->edge->deliver(puller->edge, puller->unsent, count);
    memmove(puller->unsent, puller->unsent + taken, (count - taken) * sizeof(void *));
    atomic_store_explicit(&puller->unsent_count, count - taken, memory_order_relaxed);
    if (taken)
        nv_end_burst(worker, &puller->meter, taken, NV_BURST);
    return taken;
}

static uint32_t poll_pullers(struct nv_worker *worker) {
    uint32_t work = 0;
    nv_each (puller, &worker->pullers)
        work += puller->on_request ? 0 : poll_puller(worker, puller);
    return work;
}

uint32_t nv_poll_events(struct nv_worker *worker) {
    uint32_t work = 0;
    nv_each (timer, &worker->timers)
        work += poll_timer(worker, timer, nv_clock(worker));
    if (work)
        nv_note_chore(&worker->watch, rte_rdtsc());
    return work + poll_pullers(worker);
}

uint32_t nv_serve_sockets(struct nv_worker *worker) {
    uint32_t work = worker->nic ? nv_serve_applications(worker) : 0;
    nv_each (puller, &worker->pullers) {
        if (!puller->on_request || !nv_socket_is_asking(puller->edge->port, puller->turn))
            continue;
        *worker->reentries = 0;
        struct rte_mbuf *answer = nv_pull(puller->tap);
        puller->edge->passed += answer != NULL;
        nv_socket_answer(puller->edge->port, answer);
        nv_note_chore(&worker->watch, rte_rdtsc());
        work++;
    }
    return work;
}

/* Returns whether the pullers ran dry. A pull that yields nothing may still have used a packet. */
static bool pull_up_to(struct nv_worker *worker, uint32_t most) {
    for (uint32_t total = 0; total < most;) {
        uint64_t queued = nv_worker_queued(worker);
        uint32_t work = poll_pullers(worker);
        nv_each (timer, &worker->timers)
            work += is_waiting(timer) ? poll_timer(worker, timer, nv_clock(worker)) : 0;
        if (nv_worker_queued(worker) < queued)
            total++;
        else if (work)
            total += work;
        else
            return true;
    }
    return false;
}

void nv_pull_all(struct nv_worker *worker) {
    pull_up_to(worker, MAX_PULLED);
}

static struct nv_timer *next_due(struct nv_worker *worker) {
    struct nv_timer *next = NULL;
    nv_each (timer, &worker->timers) {
        if (!timer->due)
            timer->due = nv_clock(worker) + timer->period;
        if (timer->period && !is_waiting(timer) && (!next || timer->due < next->due))
            next = timer;
    }
    return next;
}

static void fire_in_replay(struct nv_worker *worker, struct nv_timer *timer) {
    uint64_t *clock = &worker->pipeline->replay_time;
    *clock = NV_MAX(*clock, timer->due);
    timer->due += timer->period;
    tick(worker, timer);
    nv_pull_all(worker);
}

void nv_advance_clock(struct nv_worker *worker, uint64_t time) {
    struct nv_pipeline *pipeline = worker->pipeline;
    /* The first timestamp of a pipe is not known ahead. */
    if (!pipeline->replay_began)
        pipeline->replay_time = time;
    pipeline->replay_began = true;
    struct nv_timer *timer;
    for (uint32_t ticks = 0; (timer = next_due(worker)) && timer->due <= time; ticks++) {
        if (ticks < MAX_TICKS && !*pipeline->options.stopping)
            fire_in_replay(worker, timer);
        else
            timer->due = time + timer->period;
    }
    pipeline->replay_time = NV_MAX(pipeline->replay_time, time);
}

uint64_t nv_worker_queued(const struct nv_worker *worker) {
    uint64_t count = 0;
    nv_each (queue, &worker->queues)
        count += (*queue)->queue.count;
    nv_each (puller, &worker->pullers)
        count += puller->unsent_count;
    return count;
}

void nv_run_out_queues(struct nv_worker *worker) {
    uint64_t least = UINT64_MAX;
    if (!pull_up_to(worker, MAX_PULLED_AT_END))
        nv_warn("a pull output still had packets after the last %d; the replay ends here",
                MAX_PULLED_AT_END);
    for (uint32_t idle_ticks = 0; idle_ticks < MAX_TICKS && !*worker->pipeline->options.stopping;) {
        uint64_t queued = nv_worker_queued(worker);
        struct nv_timer *timer = next_due(worker);
        if (!queued || !timer)
            return;
        idle_ticks = queued < least ? 0 : idle_ticks + 1;
        least = NV_MIN(least, queued);
        fire_in_replay(worker, timer);
    }
}

uint64_t nv_worker_release_held(struct nv_worker *worker) {
    uint64_t held = 0;
    nv_each (queue, &worker->queues)
        for (struct rte_mbuf *packet; (packet = nv_queue_take(*queue));)
            nv_drop_packets(&packet, 1, &held);
    nv_each (puller, &worker->pullers) {
        nv_drop_packets(puller->unsent, puller->unsent_count, &puller->edge->dropped);
        puller->unsent_count = 0;
    }
    return held;
}
