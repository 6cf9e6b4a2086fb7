/* Building a pipeline and starting it. */
#include "base/clock.h"
#include "base/memory.h"
#include "interp/interp.h"
#include "runtime/kernel_filters.h"
#include "runtime/maps.h"
#include "runtime/reload.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

enum {
    /* Deliveries nest, up to the limits on nodes and on re-entries. */
    WORKER_STACK_SIZE = 32 << 20,
};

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
void nv_post_gates(struct nv_pipeline *pipeline) {
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        if (pipeline->workers[number])
            sem_post(&pipeline->workers[number]->gate);
}

void nv_release_workers(struct nv_pipeline *pipeline) {
    pipeline->open = true;
    nv_post_gates(pipeline);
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

struct nv_port *nv_pipeline_port(const struct nv_pipeline *pipeline, const struct nv_node *node) {
    return pipeline->ports[node->index].port;
}
