#include "traffic/tester.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "ports/generator/answer.h"
#include "ports/generator/feed.h"
#include "runtime/runtime.h"
#include "traffic/neighbors.h"

#include <math.h>
#include <rte_cycles.h>
#include <rte_lcore.h>

enum {
    SENT_AT_ONCE = 32,
    /* Half of the usual queue, so that making up for a stall does not overflow one by itself. */
    LARGEST_BACKLOG = NV_DEFAULT_DESCRIPTORS / 2,
    FLUSHES_PER_SECOND = 1000,
    LINK_POLL_MICROSECONDS = 2000,
    LINK_NOTICE_SECONDS = 1,
    LINK_WAIT_SECONDS = 60,
};

struct side {
    struct nv_port *port;
    struct nv_port_totals before;
    struct nv_sink sink;
};

struct nv_tester {
    struct nv_pipeline *pipeline;
    bool registered, sending, port_was_full;
    uint32_t side_count;
    struct side sides[2]; /* the first sends, and the last measures */
    struct nv_feed feed;
    /* Packets that the port had no room for wait here, so that no flow gets a gap. */
    struct rte_mbuf *held[SENT_AT_ONCE];
    uint16_t held_first, held_end;
    uint64_t sent, refused, answers_sent, discarded_bytes;
    double began, ended; /* sending; by the system's clock, as the TSC's rate is known roughly */
    uint64_t next_flush;
};

static bool wait_for_link(const struct nv_tester *tester, struct nv_port *port, const char *name,
                          struct nv_error *error) {
    double began = nv_monotonic_seconds();
    bool told = false;
    while (port->ops->link_is_up && !port->ops->link_is_up(port)) {
        double waited = nv_monotonic_seconds() - began;
        if (waited > LINK_WAIT_SECONDS || nv_tester_is_stopping(tester))
            return nv_fail(error, "%s: the link did not come up; is the other end running?", name);
        if (waited > LINK_NOTICE_SECONDS && !told) {
            nv_log("netvm: waiting for the link of %s", name);
            told = true;
        }
        nv_sleep_microseconds(LINK_POLL_MICROSECONDS);
    }
    return true;
}

static const char *name_of(const struct nv_node *node) {
    return node->port.device.devargs ? node->port.device.devargs : node->port.interface.name;
}

static bool start_ports(struct nv_tester *tester, const struct nv_graph *graph,
                        struct nv_error *error) {
    nv_each (node, &graph->nodes) {
        struct nv_port *port = nv_pipeline_port(tester->pipeline, *node);
        tester->sides[tester->side_count++].port = port;
        if (port->ops->start && !port->ops->start(port, error))
            return nv_fail_in(error, "%s", name_of(*node));
    }
    nv_each (node, &graph->nodes)
        if (!wait_for_link(tester, tester->sides[(*node)->index].port, name_of(*node), error))
            return false;
    return true;
}

static void pin_to(int cpu) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

/* Pipelines take CPUs from the first on. */
static void pin_to_last_cpu(void) {
    cpu_set_t allowed;
    int cpu = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_SETSIZE - 1 : -1;
    while (cpu >= 0 && !CPU_ISSET(cpu, &allowed))
        cpu--;
    if (cpu >= 0)
        pin_to(cpu);
}

struct nv_tester *nv_tester_open(const struct nv_graph *graph, const struct nv_run_options *options,
                                 struct nv_error *error) {
    struct nv_tester *tester = nv_alloc_lines(1, sizeof *tester);
    if (!tester) {
        nv_error_set(error, "out of memory");
        return NULL;
    }
    pin_to_last_cpu();
    /* The pipeline sets up DPDK, the pools and the ports. Its worker never runs. */
    tester->pipeline = nv_pipeline_create(graph, options, error);
    if (!tester->pipeline || !start_ports(tester, graph, error)) {
        nv_tester_close(tester);
        return NULL;
    }
    const struct nv_worker *worker = tester->pipeline->workers[0];
    pin_to(worker->cpu);
    tester->registered = rte_lcore_id() == LCORE_ID_ANY && rte_thread_register() == 0;
    tester->feed.pool = worker->pool;
    tester->feed.backlog = LARGEST_BACKLOG;
    return tester;
}

static void discard_held(struct nv_tester *tester) {
    for (; tester->held_first < tester->held_end; tester->held_first++) {
        tester->refused++;
        tester->discarded_bytes += tester->held[tester->held_first]->pkt_len;
        rte_pktmbuf_free(tester->held[tester->held_first]);
    }
}

void nv_tester_close(struct nv_tester *tester) {
    if (!tester)
        return;
    discard_held(tester);
    nv_feed_release(&tester->feed);
    if (tester->registered)
        rte_thread_unregister();
    nv_pipeline_destroy(tester->pipeline);
    free(tester);
}

bool nv_tester_load(struct nv_tester *tester, const struct nv_generator_spec *spec,
                    struct nv_error *error) {
    return nv_feed_load(&tester->feed, spec, error);
}

void nv_tester_set_rate(struct nv_tester *tester, double rate) {
    tester->sending = rate > 0;
    nv_feed_set_rate(&tester->feed, isinf(rate) ? 0 : rate);
}

static void send_due(struct nv_tester *tester) {
    struct nv_port *port = tester->sides[0].port;
    bool was_full = tester->held_first < tester->held_end;
    if (!was_full) {
        tester->held_first = 0;
        tester->held_end =
            tester->sending ? nv_feed_take(&tester->feed, tester->held, SENT_AT_ONCE) : 0;
        if (!tester->held_end)
            return;
    }
    uint16_t taken = port->ops->transmit(port, 0, tester->held + tester->held_first,
                                         tester->held_end - tester->held_first);
    tester->held_first += taken;
    tester->sent += taken;
    if (!was_full || taken)
        return;
    tester->port_was_full = true;
    if (tester->sending && !nv_feed_is_finished(&tester->feed))
        tester->refused += nv_feed_forgo(&tester->feed);
}

static void send_or_free(struct nv_port *port, struct rte_mbuf **packets, uint16_t count) {
    uint16_t taken = count ? port->ops->transmit(port, 0, packets, count) : 0;
    rte_pktmbuf_free_bulk(packets + taken, count - taken);
}

static void receive_burst(struct nv_tester *tester, struct side *side, uint16_t queue) {
    struct rte_mbuf *packets[NV_BURST];
    uint16_t count = side->port->ops->receive(side->port, queue, packets, NV_BURST);
    if (!count)
        return;
    const struct nv_generator_spec *spec = tester->feed.spec;
    const bool is_near = side == tester->sides;
    const bool is_far = side == &tester->sides[tester->side_count - 1];
    const bool answers = !is_near && (spec->tcp || spec->echo);
    const uint64_t now = rte_rdtsc();
    struct rte_mbuf *replies[NV_BURST];
    uint16_t reply_count = 0;
    uint16_t done_count = 0;
    for (uint16_t i = 0; i < count; i++) {
        struct rte_mbuf *packet = packets[i];
        bool stamped = spec->measure &&
                       nv_sink_take(&side->sink, nv_packet_of(packet), now, tester->feed.made);
        if (!stamped && ((is_near && nv_answer_neighbor(packet, spec, NV_SOURCE)) ||
                         (is_far && nv_answer_neighbor(packet, spec, NV_DESTINATION)))) {
            replies[reply_count++] = packet;
            continue;
        }
        side->sink.received += !spec->measure;
        if (answers && stamped == spec->measure && nv_answer(packet, spec->echo, stamped)) {
            replies[reply_count++] = packet;
            tester->answers_sent++;
        } else {
            packets[done_count++] = packet;
        }
    }
    rte_pktmbuf_free_bulk(packets, done_count);
    send_or_free(side->port, replies, reply_count);
}

/* Returns the time. */
static uint64_t poll_once(struct nv_tester *tester) {
    send_due(tester);
    uint64_t now = rte_rdtsc();
    bool flushes = now >= tester->next_flush;
    if (flushes)
        tester->next_flush = now + rte_get_tsc_hz() / FLUSHES_PER_SECOND;
    for (struct side *side = tester->sides; side < tester->sides + tester->side_count; side++) {
        for (uint16_t queue = 0; queue < side->port->rx_queues; queue++)
            receive_burst(tester, side, queue);
        if (flushes && side->port->ops->flush)
            side->port->ops->flush(side->port, 0);
    }
    return now;
}

bool nv_tester_is_stopping(const struct nv_tester *tester) {
    for (uint32_t i = 0; i < tester->side_count; i++)
        if (tester->sides[i].port->failed)
            return true;
    return *tester->pipeline->options.stopping;
}

bool nv_tester_check(const struct nv_tester *tester, struct nv_error *error) {
    for (uint32_t i = 0; i < tester->side_count; i++)
        if (tester->sides[i].port->failed)
            return nv_fail(error, "%s", tester->sides[i].port->error.message);
    return true;
}

static uint64_t cycles_in(double seconds) {
    return (uint64_t)fmin(seconds * (double)rte_get_tsc_hz(), 0x1p62);
}

bool nv_tester_run(struct nv_tester *tester, double seconds) {
    uint64_t end = rte_rdtsc() + cycles_in(seconds);
    while (poll_once(tester) < end)
        if (nv_tester_is_stopping(tester) || nv_feed_is_finished(&tester->feed))
            return false;
    return true;
}

static struct nv_port_totals totals_of(const struct side *side) {
    struct nv_port_totals totals = {0};
    side->port->ops->totals(side->port, &totals);
    return totals;
}

void nv_tester_begin(struct nv_tester *tester, double rate) {
    struct nv_feed *feed = &tester->feed;
    discard_held(tester);
    tester->sent = tester->refused = tester->answers_sent = tester->discarded_bytes = 0;
    feed->made = feed->bytes = feed->late = 0;
    feed->trial++;
    tester->port_was_full = false;
    for (struct side *side = tester->sides; side < tester->sides + tester->side_count; side++) {
        memset(&side->sink, 0, sizeof side->sink);
        side->sink.trial = feed->trial;
        side->before = totals_of(side);
    }
    nv_tester_set_rate(tester, rate);
    tester->began = nv_monotonic_seconds();
    tester->ended = 0;
}

static uint64_t outstanding(const struct nv_tester *tester) {
    uint64_t made = tester->feed.made;
    uint64_t forward = tester->sides[tester->side_count - 1].sink.received;
    uint64_t answers = tester->sides[0].sink.received;
    return made - NV_MIN(made, forward) + tester->answers_sent -
           NV_MIN(tester->answers_sent, answers);
}

void nv_tester_end(struct nv_tester *tester, double seconds) {
    tester->sending = false;
    tester->ended = nv_monotonic_seconds();
    uint64_t patience = cycles_in(seconds);
    uint64_t least = UINT64_MAX;
    uint64_t end = 0;
    for (uint64_t now = rte_rdtsc(), count; (count = outstanding(tester));) {
        if (count < least)
            end = now + patience;
        else if (now > end)
            break;
        least = NV_MIN(least, count);
        /* The time from before the poll, so that a stall of our own cannot end the wait. */
        now = rte_rdtsc();
        poll_once(tester);
    }
    discard_held(tester);
}

static struct nv_measurement measure(const struct nv_tester *tester, const struct side *side,
                                     uint64_t expected) {
    uint64_t received = side->sink.received;
    if (tester->feed.spec->measure)
        return nv_sink_measure(&side->sink, expected, rte_get_tsc_hz());
    return (struct nv_measurement){.received = received,
                                   .lost = expected - NV_MIN(expected, received)};
}

struct nv_trial nv_tester_trial(struct nv_tester *tester) {
    struct nv_trial trial = {
        .seconds = (tester->ended > 0 ? tester->ended : nv_monotonic_seconds()) - tester->began,
        .sent = tester->sent,
        .bytes = tester->feed.bytes - tester->discarded_bytes,
        .refused = tester->refused,
        .late = tester->feed.late,
        .port_was_full = tester->port_was_full,
        .echoes = tester->feed.spec->echo && tester->side_count > 1,
        .answers_sent = tester->answers_sent};
    for (struct side *side = tester->sides; side < tester->sides + tester->side_count; side++) {
        struct nv_port_totals totals = totals_of(side);
        trial.missed += totals.rx_missed - side->before.rx_missed + totals.rx_no_buffer -
                        side->before.rx_no_buffer + totals.rx_errors - side->before.rx_errors;
        for (int reason = 0; side == tester->sides && reason < NV_TX_DROP_COUNT; reason++) {
            uint64_t dropped = totals.tx_dropped[reason] - side->before.tx_dropped[reason];
            dropped = NV_MIN(dropped, trial.sent);
            trial.sent -= dropped;
            trial.refused += dropped;
        }
    }
    if (trial.sent < tester->sent)
        trial.bytes = (uint64_t)((double)trial.bytes * (double)trial.sent / (double)tester->sent);
    trial.forward = measure(tester, &tester->sides[tester->side_count - 1], trial.sent);
    if (trial.answers_sent)
        trial.answers = measure(tester, tester->sides, trial.answers_sent);
    return trial;
}
