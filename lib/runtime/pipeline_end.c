/* When a run ends, how it drains, and what is freed. */
#include "base/clock.h"
#include "base/memory.h"
#include "runtime/kernel_filters.h"
#include "runtime/maps.h"
#include "runtime/reload.h"

#include <math.h>
#include <poll.h>
#include <rte_ring.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    DRAIN_POLL_MICROSECONDS = 200,
    /* For a device, or a peer on shared memory, to take the last packets. */
    DEVICE_LINGER_MICROSECONDS = 100000,
    /* For answers to arrive on live ports after the captures have ended. */
    ANSWER_WAIT_SECONDS = 1,
};

/* How long a queue may stay as it is at the end; longer if a timer may be what empties it. */
#define QUEUE_PATIENCE_SECONDS 0.2
#define TIMER_PATIENCE_SECONDS 1.2

static bool a_port_failed(const struct nv_pipeline *pipeline) {
    for (uint32_t i = 0; i < pipeline->graph->nodes.count; i++)
        if (pipeline->ports[i].port && pipeline->ports[i].port->failed)
            return true;
    return false;
}

/* A packet is counted as begun on the next ring before it is counted as ended on the last. */
bool nv_rings_are_still(const struct nv_pipeline *pipeline) {
    uint64_t ended = 0;
    uint64_t begun = 0;
    nv_each (ring, &pipeline->rings)
        ended += (*ring)->ended;
    nv_each (ring, &pipeline->rings)
        begun += (*ring)->begun;
    return ended == begun;
}

/* When the run ends of itself, as far as is known now. */
static double end_time(struct nv_pipeline *pipeline, double now) {
    if (*pipeline->options.stopping || a_port_failed(pipeline))
        return now;
    bool drained = pipeline->has_ending_source && !pipeline->ending_sources;
    if (drained && !pipeline->has_endless_source)
        return nv_rings_are_still(pipeline) ? now : now + DRAIN_POLL_MICROSECONDS / 1e6;
    if (pipeline->options.duration > 0)
        return pipeline->started + pipeline->options.duration;
    if (drained && pipeline->drained == 0)
        pipeline->drained = now;
    return drained ? pipeline->drained + ANSWER_WAIT_SECONDS : INFINITY;
}

double nv_pipeline_time_left(struct nv_pipeline *pipeline) {
    eventfd_t ignored;
    eventfd_read(pipeline->wake_fd, &ignored);
    double now = nv_monotonic_seconds();
    return end_time(pipeline, now) - now;
}

int nv_pipeline_wake_fd(const struct nv_pipeline *pipeline) {
    return pipeline->wake_fd;
}

bool nv_pipeline_wait(struct nv_pipeline *pipeline, double seconds) {
    double left = nv_pipeline_time_left(pipeline);
    if (left <= 0)
        return true;
    poll(&(struct pollfd){.fd = pipeline->wake_fd, .events = POLLIN}, 1,
         (int)(1000 * NV_MIN(left, seconds)) + 1);
    return nv_pipeline_time_left(pipeline) <= 0;
}

static void wait_until_still(const struct nv_pipeline *pipeline) {
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++) {
        const struct nv_worker *worker = pipeline->workers[number];
        while (worker && !(pipeline->halting ? worker->halted : worker->quiet))
            nv_sleep_microseconds(DRAIN_POLL_MICROSECONDS);
    }
    while (!nv_rings_are_still(pipeline))
        nv_sleep_microseconds(DRAIN_POLL_MICROSECONDS);
}

static uint64_t queued(const struct nv_pipeline *pipeline) {
    uint64_t count = 0;
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        count += pipeline->workers[number] ? nv_worker_queued(pipeline->workers[number]) : 0;
    return count;
}

/* Queues may go on emptying for as long as they keep getting shorter. */
static void wait_for_queues(const struct nv_pipeline *pipeline) {
    double patience = QUEUE_PATIENCE_SECONDS;
    nv_each (node, &pipeline->graph->nodes)
        if ((*node)->program.shape.timer_count)
            patience = TIMER_PATIENCE_SECONDS;
    uint64_t least = UINT64_MAX;
    double deadline = INFINITY;
    for (uint64_t count; (count = queued(pipeline)) && nv_monotonic_seconds() < deadline;) {
        if (count < least)
            deadline = nv_monotonic_seconds() + patience;
        least = NV_MIN(least, count);
        nv_sleep_microseconds(DRAIN_POLL_MICROSECONDS);
    }
}

/* The packets for which the successor had no place. */
static void drop_left_behind(struct nv_pipeline *pipeline) {
    nv_each (node, &pipeline->graph->nodes) {
        nv_each_replica (pe, pipeline, *node) {
            pe->after_reload += nv_machine_release_held(&pe->machine);
            for (struct rte_mbuf *packet; (packet = nv_queue_take(pe));)
                nv_drop_packets(&packet, 1, &pe->after_reload);
        }
    }
}

static void end_workers(struct nv_pipeline *pipeline) {
    if (pipeline->open && !pipeline->exiting && !pipeline->is_retired) {
        *pipeline->options.stopping = true;
        wait_until_still(pipeline);
        if (!pipeline->graph->replays)
            wait_for_queues(pipeline);
        pipeline->halting = true;
        wait_until_still(pipeline);
        pipeline->stopped = nv_monotonic_seconds();
    }
    nv_monitor_destroy(pipeline);
    pipeline->exiting = true;
    nv_post_gates(pipeline);
    if (pipeline->is_retired)
        drop_left_behind(pipeline);
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++) {
        struct nv_worker *worker = pipeline->workers[number];
        if (!worker || !worker->launched)
            continue;
        pthread_join(worker->thread, NULL);
        worker->launched = false;
        pipeline->held += nv_worker_release_held(worker);
    }
    nv_each (node, &pipeline->graph->nodes)
        nv_each_replica (pe, pipeline, *node)
            pipeline->held += nv_machine_release_held(&pe->machine);
    nv_applications_stop(pipeline);
}

static void note_failure(const struct nv_graph *graph, const struct nv_node *node,
                         struct nv_error *cause, struct nv_error *all) {
    nv_node_fail(graph, node, NULL, cause);
    nv_error_append(all, "%s%s", all->message[0] ? "; " : "", cause->message);
}

static void close_ports(struct nv_pipeline *pipeline) {
    for (uint32_t i = 0; i < NV_MAX_NODES; i++) {
        struct nv_port_slot *slot = &pipeline->ports[i];
        if (slot->port && !slot->is_borrowed)
            slot->port->ops->close(slot->port);
        if (slot->origin)
            nv_node_free(slot->origin);
        slot->port = NULL;
        slot->origin = NULL;
    }
}

bool nv_pipeline_wind_up(struct nv_pipeline *pipeline, struct nv_error *error) {
    end_workers(pipeline);
    *error = (struct nv_error){0};
    bool lingers = false;
    nv_each (node, &pipeline->graph->nodes) {
        struct nv_port_slot *slot = &pipeline->ports[(*node)->index];
        if (!slot->port || slot->is_borrowed)
            continue;
        if (!lingers && nv_node_is(*node, NV_PORT_DEVICE) && slot->queues_taken) {
            lingers = true;
            nv_sleep_microseconds(DEVICE_LINGER_MICROSECONDS);
        }
        /* Removing a rule brings its count up to date. */
        if (slot->port->ops->offload)
            slot->port->ops->offload(slot->port, &(nv_flow_matches){0}, false);
        nv_read_port_totals(slot->port, &slot->totals);
        if (slot->port->ops->measurement)
            slot->measurement = slot->port->ops->measurement(slot->port);
        if (slot->port->input_failed)
            note_failure(pipeline->graph, *node, &slot->port->input_error, error);
        if (slot->port->failed)
            note_failure(pipeline->graph, *node, &slot->port->error, error);
    }
    close_ports(pipeline);
    nv_coprocessors_stop(pipeline, error);
    nv_scribe_stop(pipeline, error);
    return !error->message[0];
}

bool nv_pipeline_stop(struct nv_pipeline *pipeline, struct nv_error *error) {
    bool succeeded = nv_pipeline_wind_up(pipeline, error);
    pipeline->mbufs_leaked = nv_pools_in_use(pipeline->pools);
    return succeeded;
}

int nv_pipeline_exit_status(const struct nv_pipeline *pipeline) {
    nv_each (node, &pipeline->graph->nodes)
        nv_each_replica (pe, pipeline, *node)
            if (pe->machine.exited)
                return pe->machine.exit_status;
    return 0;
}

static void destroy_worker(struct nv_worker *worker) {
    if (!worker)
        return;
    sem_destroy(&worker->gate);
    sem_destroy(&worker->alarm);
    free(worker->sources.items);
    free(worker->rings.items);
    free(worker->outputs.items);
    free(worker->timers.items);
    free(worker->pullers.items);
    free(worker->queues.items);
    free(worker->ledger.inputs.items);
    free(worker->ledger.parts.items);
    free(worker);
}

void nv_pipeline_destroy(struct nv_pipeline *pipeline) {
    if (!pipeline)
        return;
    end_workers(pipeline);
    close_ports(pipeline);
    nv_applications_destroy(pipeline);
    nv_scribe_stop(pipeline, NULL);
    nv_free_kernel_filters(pipeline);
    nv_coprocessors_destroy(pipeline);
    nv_each (node, &pipeline->graph->nodes)
        nv_pes_destroy(pipeline, *node);
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        destroy_worker(pipeline->workers[number]);
    nv_each (ring, &pipeline->rings) {
        rte_ring_free((*ring)->ring);
        free(*ring);
    }
    nv_each (edge, &pipeline->edges) {
        free((*edge)->replicas);
        free(*edge);
    }
    for (uint32_t i = 0; i < NV_MAX_NODES; i++)
        json_decref(pipeline->ports[i].measurement);
    free(pipeline->rings.items);
    free(pipeline->edges.items);
    if (pipeline->pools && !pipeline->predecessor && !pipeline->is_retired) {
        nv_pools_free(pipeline->pools);
        free(pipeline->pools);
    }
    json_decref(pipeline->earlier_stats);
    nv_free_pages(pipeline->shared, pipeline->graph->shared_size);
    if (pipeline->wake_fd >= 0)
        close(pipeline->wake_fd);
    free(pipeline);
}
