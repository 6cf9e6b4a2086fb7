/* A pipeline's life, as the control thread leads it. */
#include "base/clock.h"
#include "base/memory.h"
#include "interp/interp.h"
#include "runtime/kernel_filters.h"
#include "runtime/maps.h"
#include "runtime/reload.h"

#include <math.h>
#include <poll.h>
#include <rte_ring.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    /* Deliveries nest, up to the limits on nodes and on re-entries. */
    WORKER_STACK_SIZE = 32 << 20,
    DRAIN_POLL_MICROSECONDS = 200,
    /* For a device, or a peer on shared memory, to take the last packets. */
    DEVICE_LINGER_MICROSECONDS = 100000,
    /* For answers to arrive on live ports after the captures have ended. */
    ANSWER_WAIT_SECONDS = 1,
};

/* How long a queue may stay as it is at the end; longer if a timer may be what empties it. */
#define QUEUE_PATIENCE_SECONDS 0.2
#define TIMER_PATIENCE_SECONDS 1.2

static uint64_t first_timestamp(const struct nv_graph *graph) {
    uint64_t first = UINT64_MAX;
    nv_each (node, &graph->nodes) {
        struct nv_capture_reader *reader = (*node)->port.capture.reader;
        struct nv_record record;
        if (reader && nv_reader_peek(reader, &record) == NV_READ_RECORD)
            first = NV_MIN(first, record.timestamp);
    }
    return first == UINT64_MAX ? 0 : first;
}

static bool create_pes(struct nv_pipeline *pipeline, struct nv_error *error) {
    const struct nv_graph *graph = pipeline->graph;
    pipeline->shared = nv_alloc_pages(graph->shared_size);
    if (!pipeline->shared)
        return nv_fail(error, "out of memory, with %u bytes of shared memory", graph->shared_size);
    pipeline->replay_time = first_timestamp(graph);
    nv_each (node, &graph->nodes)
        if (!(*node)->is_port && !nv_pes_create(pipeline, *node, error))
            return false;
    return nv_attach_maps(pipeline, error);
}

static bool run_init_handlers(struct nv_pipeline *pipeline, struct nv_error *error) {
    pipeline->nanoseconds_per_cycle = (double)NV_NANOSECONDS / (double)rte_get_tsc_hz();
    pipeline->wall_offset = pipeline->predecessor ? pipeline->predecessor->wall_offset
                                                  : nv_clock_nanoseconds(CLOCK_REALTIME) -
                                                        nv_clock_nanoseconds(CLOCK_MONOTONIC);
    nv_each (node, &pipeline->graph->nodes) {
        nv_each_replica (pe, pipeline, *node) {
            if (!nv_interp_init(&pe->machine, error))
                return false;
            if (pe->machine.exited && pipeline->predecessor)
                return nv_fail(error, "%s: the program exits as it starts", (*node)->program_path);
            if (pe->machine.exited)
                *pipeline->options.stopping = true;
        }
    }
    return true;
}

static bool take_resources(struct nv_pipeline *pipeline, struct nv_error *error) {
    const struct nv_pipeline *earlier = pipeline->predecessor;
    pipeline->pools = earlier ? earlier->pools : calloc(1, sizeof *pipeline->pools);
    if (!pipeline->pools)
        return nv_fail_memory(error);
    if (earlier)
        pipeline->allowed_cpus = earlier->allowed_cpus;
    return earlier ? nv_assign_cpus(pipeline, earlier->cpus, earlier->cpu_count, error) &&
                         nv_fit_pools(pipeline, error)
                   : nv_eal_start(pipeline, nv_size_memory(pipeline), error);
}

struct nv_pipeline *nv_pipeline_build(const struct nv_graph *graph,
                                      const struct nv_run_options *options,
                                      struct nv_pipeline *predecessor, struct nv_error *error) {
    struct nv_pipeline *pipeline = nv_alloc_lines(1, sizeof *pipeline);
    if (!pipeline) {
        nv_error_set(error, "out of memory");
        return NULL;
    }
    pipeline->graph = graph;
    pipeline->options = *options;
    pipeline->predecessor = predecessor;
    pipeline->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (pipeline->wake_fd < 0)
        nv_error_set(error, "cannot create an eventfd: %s", strerror(errno));
    else if (nv_create_workers(pipeline, error) && create_pes(pipeline, error) &&
             take_resources(pipeline, error) && nv_coprocessors_create(pipeline, error) &&
             run_init_handlers(pipeline, error) && nv_coprocessors_adopt(pipeline, error) &&
             nv_applications_create(pipeline, error) && nv_open_ports(pipeline, error) &&
             nv_wire(pipeline, error))
        return pipeline;
    nv_pipeline_destroy(pipeline);
    return NULL;
}

struct nv_pipeline *nv_pipeline_create(const struct nv_graph *graph,
                                       const struct nv_run_options *options,
                                       struct nv_error *error) {
    return nv_pipeline_build(graph, options, NULL, error);
}

static bool empties_a_file(const struct nv_node *node) {
    const char *path = node->port.capture.write_path;
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static bool start_ports(struct nv_pipeline *pipeline, bool files, struct nv_error *error) {
    nv_each (node, &pipeline->graph->nodes) {
        struct nv_port *port = pipeline->ports[(*node)->index].port;
        if (port && !pipeline->ports[(*node)->index].is_borrowed && port->ops->start &&
            empties_a_file(*node) == files && !port->ops->start(port, error))
            return nv_node_fail(pipeline->graph, *node, NULL, error);
    }
    return true;
}

static bool launch(struct nv_worker *worker, struct nv_error *error) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(worker->cpu, &cpus);
    /* Signals are for the control thread. */
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof cpus, &cpus);
    pthread_attr_setsigmask_np(&attributes, &blocked);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_SIZE);
    int cause = pthread_create(&worker->thread, &attributes, nv_worker_main, worker);
    pthread_attr_destroy(&attributes);
    worker->launched = !cause;
    return !cause || nv_fail(error, "cannot start lcore %u on CPU %d: %s", worker->number,
                             worker->cpu, strerror(cause));
}

/* Workers wait for this, so that no packet moves in a pipeline that only partly started. */
static void post_gates(struct nv_pipeline *pipeline) {
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        if (pipeline->workers[number])
            sem_post(&pipeline->workers[number]->gate);
}

void nv_release_workers(struct nv_pipeline *pipeline) {
    pipeline->open = true;
    post_gates(pipeline);
}

bool nv_pipeline_prepare(struct nv_pipeline *pipeline, struct nv_error *error) {
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        if (pipeline->workers[number] && !launch(pipeline->workers[number], error))
            return false;
    /* What cannot be undone comes last. */
    return nv_load_kernel_filters(pipeline, error) && nv_monitor_create(pipeline, error) &&
           start_ports(pipeline, false, error) && nv_coprocessors_start(pipeline, error) &&
           nv_scribe_start(pipeline, error) && start_ports(pipeline, true, error);
}

bool nv_pipeline_start(struct nv_pipeline *pipeline, struct nv_error *error) {
    if (!nv_pipeline_prepare(pipeline, error))
        return false;
    nv_offload_rules(pipeline, true);
    nv_applications_adopt(pipeline);
    nv_monitor_start(pipeline);
    pipeline->started = nv_monotonic_seconds();
    nv_release_workers(pipeline);
    return true;
}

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
    post_gates(pipeline);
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

struct nv_port *nv_pipeline_port(const struct nv_pipeline *pipeline, const struct nv_node *node) {
    return pipeline->ports[node->index].port;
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
