/* Gathers the workers' counters into the document that docs/statistics.md describes. */
#include "base/clock.h"
#include "runtime/engine.h"
#include "runtime/kernel_filters.h"
#include "runtime/maps.h"
#include "vi/agent.h"

#include <math.h>
#include <rte_ring.h>

enum {
    STATS_VERSION = 1
};

struct report {
    const struct nv_pipeline *pipeline;
    json_t *ports, *pes, *coprocessors, *lcores, *drops;
    uint64_t received, created, sent, dropped, held;
    bool failed;
};

static json_int_t number(uint64_t value) {
    return (json_int_t)value;
}

static void put(struct report *report, json_t *object, const char *key, json_t *value) {
    report->failed |= json_object_set_new(object, key, value) != 0;
}

static void add_to(struct report *report, json_t *object, const char *key, uint64_t count) {
    if (count)
        put(report, object, key,
            json_integer(json_integer_value(json_object_get(object, key)) + number(count)));
}

static void add_drops(void *context, const char *key, const uint64_t *count) {
    struct report *report = context;
    uint64_t seen = nv_peek(count);
    add_to(report, report->drops, key, seen);
    report->dropped += seen;
}

static uint64_t report_kernel_drops(struct report *report, const struct nv_port_slot *slot) {
    uint64_t before = report->dropped;
    nv_read_kernel_drops(slot);
    nv_visit_kernel_drops(slot, add_drops, report);
    return report->dropped - before;
}

static void report_port(struct report *report, const struct nv_node *node) {
    const struct nv_pipeline *pipeline = report->pipeline;
    const struct nv_port_slot *slot = &pipeline->ports[node->index];
    struct nv_port_totals own = slot->totals;
    const struct nv_port_totals *totals = &own;
    if (slot->port)
        nv_read_port_totals(slot->port, &own);
    nv_subtract_totals(&own, &slot->inherited);
    uint64_t received = 0;
    uint64_t sent = 0;
    uint32_t queues = 0;
    for (uint32_t lcore = 0; lcore < NV_MAX_LCORES; lcore++) {
        if (!pipeline->workers[lcore])
            continue;
        nv_each (source, &pipeline->workers[lcore]->sources) {
            received += source->node == node ? nv_peek(&source->received) : 0;
            queues += source->node == node;
        }
    }
    nv_each (edge, &pipeline->edges)
        sent += (*edge)->to == node ? nv_peek(&(*edge)->passed) : 0;
    for (int reason = 0; reason < NV_TX_DROP_COUNT; reason++)
        sent -= totals->tx_dropped[reason];
    nv_visit_port_drops(node, totals, add_drops, report);
    uint64_t filtered = report_kernel_drops(report, slot);
    received += filtered;
    report->received += received;
    report->sent += sent;
    put(report, report->ports, node->name,
        json_pack("{ss sI sI sI sI sI sI sI sI sI}", "driver", slot->driver, "rx_queues",
                  number(queues), "rx_packets", number(received), "tx_packets", number(sent),
                  "rx_bytes", number(totals->rx_bytes), "tx_bytes", number(totals->tx_bytes),
                  "rx_missed", number(totals->rx_missed), "rx_no_buffer",
                  number(totals->rx_no_buffer), "rx_errors", number(totals->rx_errors), "tx_errors",
                  number(totals->tx_errors)));
    if (node->port.device.offload || node->port.interface.offload)
        put(report, json_object_get(report->ports, node->name), "rx_filtered",
            json_integer(number(totals->rx_filtered + filtered)));
    for (int event = 0; nv_node_is(node, NV_PORT_VI) && event < NV_WIRE_EVENTS; event++)
        put(report, json_object_get(report->ports, node->name), nv_wire_event_names[event],
            json_integer(number(totals->wire_events[event])));
    if (slot->measurement)
        put(report, json_object_get(report->ports, node->name), "measured",
            json_incref(slot->measurement));
}

static void report_faults(struct report *report, const struct nv_machine *machine, json_t *faults) {
    for (uint32_t i = 0; i < machine->program->reasons.count; i++) {
        const struct ir_reason *reason = &machine->program->reasons.items[i];
        char name[2 * NV_NAME_SIZE];
        ir_name_reason(machine->program, reason, name);
        if (reason->is_fault)
            add_to(report, faults, name,
                   nv_peek(&machine->drops[i]) + nv_peek(&machine->empty_faults[i]));
    }
}

static uint64_t counter_total(const struct report *report, const struct nv_node *node,
                              uint32_t position) {
    uint64_t total = 0;
    nv_each_replica (pe, report->pipeline, node)
        total += nv_peek(&pe->machine.counters[position]);
    return total;
}

/* An array may be long and mostly unused, so it shows only the counters that have moved. */
static json_t *program_counters(struct report *report, const struct nv_node *node) {
    json_t *counters = json_object();
    nv_each (counter, &node->program.counters) {
        json_t *value = counter->length
                            ? json_object()
                            : json_integer(number(counter_total(report, node, counter->first)));
        for (uint32_t i = 0; i < counter->length; i++) {
            char key[16];
            snprintf(key, sizeof key, "%u", i);
            add_to(report, value, key, counter_total(report, node, counter->first + i));
        }
        put(report, counters, counter->name, value);
    }
    report->failed |= nv_count_lost_records(node, counters) != 0;
    return counters;
}

static void report_pe(struct report *report, const struct nv_node *node) {
    uint64_t dropped_before = report->dropped;
    uint64_t in = 0;
    uint64_t out = 0;
    uint64_t created = 0;
    uint64_t cycles = 0;
    uint64_t prepared = 0;
    uint64_t unprepared = 0;
    json_t *faults = json_object();
    json_t *replicas = json_array();
    nv_each_replica (pe, report->pipeline, node) {
        nv_visit_pe_drops(pe, add_drops, report);
        report_faults(report, &pe->machine, faults);
        cycles += nv_peek(&nv_ledger_part(&pe->worker->ledger, &pe->cost)->cycles);
        NV_PEEKING(report->held += pe->machine.held + pe->queue.count);
        in += nv_peek(&pe->packets_in);
        out += nv_peek(&pe->packets_out);
        created += nv_peek(&pe->machine.created);
        for (uint32_t i = 0; i < node->program.sites.count; i++) {
            prepared += nv_peek(&pe->machine.sites[i].prepared);
            unprepared += nv_peek(&pe->machine.sites[i].unprepared);
        }
        report->failed |=
            json_array_append_new(replicas,
                                  json_pack("{si sI}", "lcore", (int)pe->worker->number,
                                            "packets_in", number(nv_peek(&pe->packets_in)))) != 0;
    }
    report->created += created;
    put(report, report->pes, node->name,
        json_pack("{si sI sI sI sI sI so so sI sI so}", "lcore", (int)node->lcores[0], "packets_in",
                  number(in), "packets_out", number(out), "created", number(created), "dropped",
                  number(report->dropped - dropped_before), "cycles", number(cycles), "faults",
                  faults, "counters", program_counters(report, node), "lookups_ahead",
                  number(prepared), "lookups_single", number(unprepared), "replicas", replicas));
    put(report, json_object_get(report->pes, node->name), "engine",
        json_string(nv_engine_name(report->pipeline->pes[node->index][0])));
}

static void report_coprocessor(struct report *report, const struct nv_coprocessor *coprocessor) {
    const struct netvm_coprocessor *descriptor = coprocessor->descriptor;
    uint64_t values[NETVM_MAX_COUNTERS] = {0};
    for (uint32_t shard = 0; descriptor->add_counters && shard < nv_shard_count(coprocessor);
         shard++)
        NV_PEEKING(descriptor->add_counters(
            report->pipeline->states[coprocessor->index].states[shard], values));
    json_t *counters = json_object();
    for (int i = 0;
         descriptor->counter_names && i < NETVM_MAX_COUNTERS && descriptor->counter_names[i]; i++)
        put(report, counters, descriptor->counter_names[i], json_integer(number(values[i])));
    char key[2 * NV_NAME_SIZE];
    snprintf(key, sizeof key, "%s%s%s", coprocessor->owner ? coprocessor->owner->name : "",
             coprocessor->owner ? "/" : "", coprocessor->name);
    put(report, report->coprocessors, key,
        json_pack("{ss si so}", "type", descriptor->name, "shards",
                  (int)nv_shard_count(coprocessor), "counters", counters));
}

static void report_worker(struct report *report, const struct nv_worker *worker) {
    const struct nv_ledger *ledger = &worker->ledger;
    double had = (double)(nv_peek(&ledger->busy) + nv_peek(&ledger->idle));
    json_t *load = had > 0 ? json_real(round(1e4 * (double)nv_peek(&ledger->needed) / had) / 100)
                           : json_null();
    json_t *lcore =
        json_pack("{si si sI sI sI so sI sI}", "lcore", (int)worker->number, "cpu", worker->cpu,
                  "busy_cycles", number(nv_peek(&ledger->busy)), "idle_cycles",
                  number(nv_peek(&ledger->idle)), "stolen_cycles", number(nv_peek(&ledger->stolen)),
                  "load", load, "bursts", number(nv_peek(&ledger->bursts)), "packets",
                  number(nv_peek(&ledger->packets)));
    report->failed |= json_array_append_new(report->lcores, lcore) != 0;
}

json_t *nv_pipeline_stats(const struct nv_pipeline *pipeline) {
    struct report report = {.pipeline = pipeline,
                            .ports = json_object(),
                            .pes = json_object(),
                            .coprocessors = json_object(),
                            .held = pipeline->held,
                            .lcores = json_array(),
                            .drops = json_object()};
    nv_each (node, &pipeline->graph->nodes) {
        if ((*node)->is_port)
            report_port(&report, *node);
        else
            report_pe(&report, *node);
    }
    nv_each (coprocessor, &pipeline->graph->coprocessors)
        report_coprocessor(&report, *coprocessor);
    nv_visit_link_drops(pipeline, add_drops, &report);
    nv_each (ring, &pipeline->rings)
        NV_PEEKING(report.held += rte_ring_count((*ring)->ring));
    for (uint32_t lcore = 0; lcore < NV_MAX_LCORES; lcore++)
        if (pipeline->workers[lcore])
            report_worker(&report, pipeline->workers[lcore]);

    json_t *totals = json_pack("{sI sI sI sI sI}", "received", number(report.received), "created",
                               number(report.created), "sent", number(report.sent), "dropped",
                               number(report.dropped), "held", number(report.held));
    json_t *stats = json_pack(
        "{si ss ss sf si so so so so so so sI}", "version", STATS_VERSION, "name",
        pipeline->options.name, "engine",
        pipeline->options.engine == NV_ENGINE_JIT ? "jit" : "interp", "seconds",
        (pipeline->stopped > 0 ? pipeline->stopped : nv_monotonic_seconds()) - pipeline->started,
        "reloads", (int)pipeline->reloads, "ports", report.ports, "pes", report.pes, "coprocessors",
        report.coprocessors, "lcores", report.lcores, "drops", report.drops, "totals", totals,
        "mbufs_leaked", number(pipeline->mbufs_leaked));
    if (pipeline->agent)
        NV_PEEKING(put(&report, stats, "vi", nv_vi_agent_stats(pipeline->agent)));
    if (!report.failed &&
        (!pipeline->earlier_stats || nv_add_earlier_stats(stats, pipeline->earlier_stats)))
        return stats;
    json_decref(stats);
    return NULL;
}

static uint64_t count_link(const void *context, const struct nv_node *node,
                           const struct nv_terminal *output) {
    const struct nv_pipeline *pipeline = context;
    const struct ir_program *program = &node->program;
    uint32_t port = (uint32_t)(output - node->terminals.items);
    uint64_t count = 0;
    nv_each_replica (pe, pipeline, node)
        count += nv_peek(&pe->carried[ir_is_pull(output->kind) ? program->shape.lane_count + port
                                                               : program->ports.items[port].lane]);
    for (uint32_t lcore = 0; lcore < NV_MAX_LCORES; lcore++)
        if (pipeline->workers[lcore])
            nv_each (source, &pipeline->workers[lcore]->sources)
                count += source->node == node ? nv_peek(&source->received) : 0;
    return count;
}

json_t *nv_pipeline_describe(const struct nv_pipeline *pipeline) {
    json_t *stats = nv_pipeline_stats(pipeline);
    json_t *graph = nv_graph_describe(pipeline->graph, count_link, pipeline);
    size_t index;
    json_t *node;
    json_array_foreach (json_object_get(graph, "nodes"), index, node)
        json_object_set(node, "dropped",
                        json_object_get(json_object_get(json_object_get(stats, "pes"),
                                                        pipeline->graph->nodes.items[index]->name),
                                        "dropped"));
    json_object_set(graph, "seconds", json_object_get(stats, "seconds"));
    json_object_set(graph, "reloads", json_object_get(stats, "reloads"));
    json_decref(stats);
    return graph;
}
