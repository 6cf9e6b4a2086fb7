#include "runtime/reload.h"

#include "base/clock.h"
#include "base/log.h"
#include "runtime/maps.h"

struct handover {
    struct nv_errand errand;
    struct nv_pipeline *successor;
    uint32_t workers;
    atomic_uint quiet, finished;
    _Atomic uint64_t began; /* nanoseconds */
    uint64_t ended;
};

/* Returns false if another worker never came. */
static bool run_rings_empty(struct nv_worker *worker, struct handover *handover) {
    handover->quiet++;
    while (handover->quiet < handover->workers || !nv_rings_are_still(worker->pipeline)) {
        if (handover->errand.is_withdrawn)
            return false;
        if (!nv_poll_rings(worker, 0))
            nv_worker_relax(worker);
    }
    return true;
}

static void hand_over(struct nv_worker *worker, void *context) {
    struct handover *handover = context;
    atomic_compare_exchange_strong(&handover->began, &(uint64_t){0},
                                   nv_clock_nanoseconds(CLOCK_MONOTONIC));
    if (!run_rings_empty(worker, handover))
        return;
    nv_flush_outputs(worker);
    worker->is_relieved = true;
    if (++handover->finished < handover->workers)
        return;
    nv_carry_state(handover->successor);
    nv_applications_adopt(handover->successor);
    nv_release_workers(handover->successor);
    handover->ended = nv_clock_nanoseconds(CLOCK_MONOTONIC);
}

bool nv_check_reloadable(const struct nv_graph *graph, struct nv_error *error) {
    nv_each (node, &graph->nodes) {
        if (!(*node)->port.capture.read_path)
            continue;
        nv_error_set(error, "a pipeline with a capture for an input cannot be reloaded");
        return nv_node_fail(graph, *node, NULL, error);
    }
    return true;
}

/* A driver goes on using the node that it was opened for, so that node outlives its graph. */
static void take_over_ports(struct nv_pipeline *pipeline, struct nv_pipeline *earlier) {
    nv_each (node, &pipeline->graph->nodes) {
        struct nv_port_slot *slot = &pipeline->ports[(*node)->index];
        if (!slot->is_borrowed)
            continue;
        struct nv_node *old = nv_graph_find(earlier->graph, (*node)->name);
        struct nv_port_slot *old_slot = &earlier->ports[old->index];
        slot->origin = old_slot->origin ? old_slot->origin : old;
        slot->origin->outlives_graph = true;
        slot->is_borrowed = false;
        old_slot->origin = NULL;
        old_slot->is_borrowed = true;
        nv_read_port_totals(slot->port, &slot->inherited);
        old_slot->totals = slot->inherited;
    }
}

/* A state goes on using its settings, so the successor's own, unused ones are freed instead. */
static void take_over_coprocessors(struct nv_pipeline *pipeline, struct nv_pipeline *earlier) {
    nv_each (entry, &pipeline->graph->coprocessors) {
        struct nv_coprocessor *coprocessor = *entry;
        if (!pipeline->states[coprocessor->index].is_borrowed)
            continue;
        struct nv_coprocessor *old =
            earlier->graph->coprocessors
                .items[nv_earlier_coprocessor(pipeline, coprocessor)->index];
        void *unused = coprocessor->settings;
        coprocessor->settings = old->settings;
        coprocessor->shape.output_path = old->shape.output_path;
        old->settings = unused;
        pipeline->states[coprocessor->index].is_borrowed = false;
        earlier->states[old->index].is_borrowed = true;
    }
}

static void retire(struct nv_pipeline *earlier, struct nv_pipeline *pipeline) {
    struct nv_error error;
    take_over_ports(pipeline, earlier);
    take_over_coprocessors(pipeline, earlier);
    pipeline->predecessor = NULL;
    earlier->is_retired = true;
    nv_monitor_start(pipeline);
    if (!nv_pipeline_wind_up(earlier, &error))
        nv_warn("%s", error.message);
    nv_scribe_proceed(pipeline);
    pipeline->earlier_stats = nv_pipeline_stats(earlier);
}

struct nv_pipeline *nv_pipeline_prepare_reload(struct nv_pipeline *running,
                                               const struct nv_graph *graph,
                                               struct nv_error *error) {
    struct nv_pipeline *pipeline = nv_pipeline_build(graph, &running->options, running, error);
    if (!pipeline)
        return NULL;
    pipeline->started = running->started;
    pipeline->reloads = running->reloads + 1;
    if (nv_pipeline_prepare(pipeline, error))
        return pipeline;
    nv_pipeline_destroy(pipeline);
    return NULL;
}

json_t *nv_pipeline_switch(struct nv_pipeline *pipeline, struct nv_error *error) {
    struct nv_pipeline *running = pipeline->predecessor;
    struct handover handover = {{.run = hand_over, .context = &handover}, .successor = pipeline};
    json_t *report = nv_describe_inheritance(pipeline);
    if (!report) {
        nv_error_set(error, "out of memory");
        return NULL;
    }
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        handover.workers += running->workers[number] != NULL;
    /* Meanwhile the devices keep only the rules that are right for both pipelines. */
    nv_offload_rules(pipeline, false);
    nv_post_errand(running, &handover.errand);
    if (!nv_await_errand(running, &handover.errand, error)) {
        nv_offload_rules(running, true);
        json_decref(report);
        return NULL;
    }
    retire(running, pipeline);
    nv_offload_rules(pipeline, true);
    json_object_set_new(report, "pause_microseconds",
                        json_integer((json_int_t)(handover.ended - handover.began) / 1000));
    return report;
}
