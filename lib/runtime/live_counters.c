/* What a pipeline publishes while it runs. app/top/rates.c reads it by these names. */
#include "ports/device_lookup.h"
#include "runtime/kernel_filters.h"
#include "runtime/monitor.h"

#include <rte_ring.h>
#include <unistd.h>

enum {
    /* Each counter that is read takes its cache line away from a worker. */
    MOST_OF_AN_ARRAY = 1024,
    KEY_SIZE = 2 * NV_NAME_SIZE + 8,
};

static void add_facts(struct nv_bulletin_writer *bulletin, const char *group, const char *key,
                      json_t *facts) {
    bulletin->failed |=
        json_object_set_new(json_object_get(bulletin->facts, group), key, facts) != 0;
}

static void list_drop(void *bulletin, const char *key, const uint64_t *count) {
    char node[NV_NAME_SIZE];
    int length = (int)strcspn(key, "/");
    snprintf(node, sizeof node, "%.*s", length, key);
    NV_BULLETIN_ADD(bulletin, count, "drops", node, key + length + 1);
}

static void list_sampler(struct nv_bulletin_writer *bulletin, const char *key, json_t *facts,
                         const struct nv_sampled_lcore *lcore) {
    const struct nv_estimator *estimator = &lcore->estimator;
    const char *source = nv_sampler_source_names[nv_sampler_source(estimator->sampler)];
    json_object_set_new(facts, "sampler", json_pack("{ss}", "sampled_source", source));
    NV_BULLETIN_ADD(bulletin, &lcore->known, "lcores", key, "sampler", "known");
    if (estimator->map)
        NV_BULLETIN_ADD(bulletin, &lcore->load_ppm, "lcores", key, "sampler", "load_ppm");
    for (uint32_t i = 0; i < estimator->events.count; i++)
        if (nv_events_find(&estimator->events, &estimator->events.items[i]) == (int)i)
            NV_BULLETIN_ADD(bulletin, &lcore->rates[i], "lcores", key, "events",
                            estimator->events.items[i].name);
}

static void list_worker(struct nv_monitor *monitor, const struct nv_worker *worker) {
    struct nv_bulletin_writer *bulletin = &monitor->bulletin;
    const struct nv_ledger *ledger = &worker->ledger;
    char key[16];
    snprintf(key, sizeof key, "%u", worker->number);
    json_t *facts = json_pack("{si si sb}", "lcore", (int)worker->number, "cpu", worker->cpu,
                              "shares_cpu", worker->yields);
    if (monitor->sampling.lcores[worker->number])
        list_sampler(bulletin, key, facts, monitor->sampling.lcores[worker->number]);
    add_facts(bulletin, "lcores", key, facts);
    NV_BULLETIN_ADD(bulletin, &ledger->busy, "lcores", key, "busy");
    NV_BULLETIN_ADD(bulletin, &ledger->idle, "lcores", key, "idle");
    NV_BULLETIN_ADD(bulletin, &ledger->stolen, "lcores", key, "stolen");
    NV_BULLETIN_ADD(bulletin, &ledger->needed, "lcores", key, "needed");
    NV_BULLETIN_ADD(bulletin, &ledger->bursts, "lcores", key, "bursts");
    NV_BULLETIN_ADD(bulletin, &ledger->packets, "lcores", key, "packets");
    NV_BULLETIN_ADD(bulletin, &ledger->room, "lcores", key, "room");
    nv_each (source, &worker->sources)
        NV_BULLETIN_ADD(bulletin, &source->received, "ports", source->node->name, "rx_packets");
}

struct listed_port {
    struct nv_bulletin_writer *bulletin;
    const char *name;
};

static void list_kernel_drop(void *context, const char *key, const uint64_t *count) {
    const struct listed_port *port = context;
    NV_BULLETIN_ADD(port->bulletin, count, "ports", port->name, "rx_packets");
    list_drop(port->bulletin, key, count);
}

static void list_port(struct nv_monitor *monitor, const struct nv_node *node) {
    static const uint64_t none;
    struct nv_bulletin_writer *bulletin = &monitor->bulletin;
    struct nv_live_node *live = &monitor->nodes[node->index];
    /* A NIC can take so long to give its counters that a waiting worker would lose packets. */
    live->is_spared = monitor->intrudes && nv_node_is(node, NV_PORT_DEVICE) &&
                      nv_device_is_pci(node->port.device.devargs);
    add_facts(bulletin, "ports", node->name,
              json_pack("{ss sb}", "driver", monitor->pipeline->ports[node->index].driver, "spared",
                        live->is_spared));
    NV_BULLETIN_ADD(bulletin, &none, "ports", node->name, "rx_packets");
    NV_BULLETIN_ADD(bulletin, &live->sent, "ports", node->name, "tx_packets");
    if (live->is_spared)
        return;
    NV_BULLETIN_ADD(bulletin, &live->totals.rx_bytes, "ports", node->name, "rx_bytes");
    NV_BULLETIN_ADD(bulletin, &live->totals.tx_bytes, "ports", node->name, "tx_bytes");
    NV_BULLETIN_ADD(bulletin, &live->totals.rx_missed, "ports", node->name, "rx_missed");
    NV_BULLETIN_ADD(bulletin, &live->totals.rx_errors, "ports", node->name, "rx_errors");
    nv_visit_port_drops(node, &live->totals, list_drop, bulletin);
    nv_visit_kernel_drops(&monitor->pipeline->ports[node->index], list_kernel_drop,
                          &(struct listed_port){bulletin, node->name});
}

static void list_program_counters(struct nv_bulletin_writer *bulletin, const struct nv_pe *pe) {
    nv_each (counter, &pe->node->program.counters) {
        const uint64_t *values = pe->machine.counters + counter->first;
        if (!counter->length)
            NV_BULLETIN_ADD(bulletin, values, "counters", pe->node->name, counter->name);
        for (uint32_t i = 0; i < NV_MIN(counter->length, MOST_OF_AN_ARRAY); i++) {
            char key[KEY_SIZE];
            snprintf(key, sizeof key, "%s[%u]", counter->name, i);
            NV_BULLETIN_ADD(bulletin, values + i, "counters", pe->node->name, key);
        }
    }
}

static void list_pe(struct nv_monitor *monitor, const struct nv_node *node) {
    struct nv_bulletin_writer *bulletin = &monitor->bulletin;
    const char *name = node->name;
    add_facts(bulletin, "pes", name,
              json_pack("{si si}", "lcore", (int)node->lcores[0], "replicas", (int)node->replicas));
    nv_each_replica (pe, monitor->pipeline, node) {
        NV_BULLETIN_ADD(bulletin, &pe->packets_in, "pes", name, "packets_in");
        NV_BULLETIN_ADD(bulletin, &pe->packets_out, "pes", name, "packets_out");
        NV_BULLETIN_ADD(bulletin, &nv_ledger_part(&pe->worker->ledger, &pe->cost)->cycles, "pes",
                        name, "cycles");
        nv_visit_pe_drops(pe, list_drop, bulletin);
        list_program_counters(bulletin, pe);
        if (node->queue_capacity)
            NV_BULLETIN_ADD(bulletin, &pe->queue.peak, "rings", name, "peak");
    }
    if (!node->queue_capacity)
        return;
    add_facts(bulletin, "rings", name,
              json_pack("{ss si sI}", "name", name, "lcore", (int)node->lcores[0], "size",
                        (json_int_t)node->queue_capacity * node->replicas));
    NV_BULLETIN_ADD(bulletin, &monitor->nodes[node->index].queued, "rings", name, "depth");
}

static void list_ring(struct nv_monitor *monitor, uint32_t number) {
    struct nv_bulletin_writer *bulletin = &monitor->bulletin;
    const struct nv_ring *ring = monitor->pipeline->rings.items[number];
    char key[16];
    snprintf(key, sizeof key, "/%u", number); /* unlike any queue's name */
    add_facts(bulletin, "rings", key,
              json_pack("{ss++ si si}", "name", ring->from->name, " -> ", ring->to->name, "lcore",
                        (int)ring->onward->worker->number, "size",
                        (int)rte_ring_get_capacity(ring->ring)));
    NV_BULLETIN_ADD(bulletin, &monitor->ring_depths[number], "rings", key, "depth");
    NV_BULLETIN_ADD(bulletin, &ring->peak, "rings", key, "peak");
}

void nv_list_live_counters(struct nv_monitor *monitor) {
    const struct nv_pipeline *pipeline = monitor->pipeline;
    struct nv_bulletin_writer *bulletin = &monitor->bulletin;
    bulletin->facts = json_pack("{ss si ss s{} s{} s{} s{}}", "name", pipeline->options.name, "pid",
                                (int)getpid(), "engine",
                                pipeline->options.engine == NV_ENGINE_JIT ? "jit" : "interp",
                                "lcores", "ports", "pes", "rings");
    NV_BULLETIN_ADD(bulletin, &monitor->nanoseconds, "nanoseconds");
    NV_BULLETIN_ADD(bulletin, &monitor->cycles, "cycles");
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        if (pipeline->workers[number])
            list_worker(monitor, pipeline->workers[number]);
    nv_each (node, &pipeline->graph->nodes)
        ((*node)->is_port ? list_port : list_pe)(monitor, *node);
    for (uint32_t number = 0; number < pipeline->rings.count; number++)
        list_ring(monitor, number);
    nv_visit_link_drops(pipeline, list_drop, bulletin);
}

static void refresh_port(const struct nv_pipeline *pipeline, const struct nv_node *node,
                         struct nv_live_node *live) {
    struct nv_port *port = pipeline->ports[node->index].port;
    int64_t sent = 0;
    nv_each (edge, &pipeline->edges)
        sent += (*edge)->to == node ? (int64_t)nv_peek(&(*edge)->passed) : 0;
    nv_read_kernel_drops(&pipeline->ports[node->index]);
    if (!live->is_spared) {
        nv_read_port_totals(port, &live->totals);
        nv_subtract_totals(&live->totals, &pipeline->ports[node->index].inherited);
    }
    for (int reason = 0; reason < NV_TX_DROP_COUNT; reason++)
        sent -= (int64_t)live->totals.tx_dropped[reason];
    /* The two were read at different moments. */
    live->sent = (uint64_t)NV_MAX(sent, (int64_t)live->sent);
}

void nv_refresh_live_counters(struct nv_monitor *monitor) {
    const struct nv_pipeline *pipeline = monitor->pipeline;
    nv_each (node, &pipeline->graph->nodes) {
        struct nv_live_node *live = &monitor->nodes[(*node)->index];
        if (pipeline->ports[(*node)->index].port)
            refresh_port(pipeline, *node, live);
        live->queued = 0;
        nv_each_replica (pe, pipeline, *node)
            live->queued += pe->queue.count;
    }
    for (uint32_t i = 0; i < pipeline->rings.count; i++)
        NV_PEEKING(monitor->ring_depths[i] = rte_ring_count(pipeline->rings.items[i]->ring));
}
