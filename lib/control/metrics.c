/* The statistics as the families of samples that docs/metrics.md lists. */
#include "control/observer.h"
#include "runtime/runtime.h"

struct metrics {
    json_t *families, *samples; /* of the latest family */
    bool failed;
};

/* A count that the statistics have for each port, or for each NetPE. */
static const struct node_counter {
    const char *section, *label, *key, *name, *help;
} node_counters[] = {
    {"ports", "port", "rx_packets", "netvm_port_received_packets_total", "Packets received."},
    {"ports", "port", "tx_packets", "netvm_port_sent_packets_total", "Packets sent."},
    {"ports", "port", "rx_bytes", "netvm_port_received_bytes_total", "Bytes received."},
    {"ports", "port", "tx_bytes", "netvm_port_sent_bytes_total", "Bytes sent."},
    {"ports", "port", "rx_missed", "netvm_port_missed_packets_total",
     "Packets that found the receive queue full."},
    {"ports", "port", "rx_filtered", "netvm_port_filtered_packets_total",
     "Packets that the device dropped by an offloaded rule."},
    {"ports", "port", "rx_no_buffer", "netvm_port_no_buffer_total",
     "Times that receiving found the pool empty."},
    {"ports", "port", "rx_errors", "netvm_port_receive_errors_total",
     "Packets that arrived damaged or too long."},
    {"ports", "port", "tx_errors", "netvm_port_send_errors_total",
     "Failures that the device reported after taking a packet."},
    {"ports", "port", "broken_links", "netvm_port_broken_links_total",
     "Connections to other runtimes that broke."},
    {"ports", "port", "retransmitted", "netvm_port_retransmitted_packets_total",
     "Datagrams sent again to other runtimes."},
    {"pes", "pe", "packets_in", "netvm_pe_received_packets_total", "Packets that entered a NetPE."},
    {"pes", "pe", "packets_out", "netvm_pe_sent_packets_total", "Packets that left a NetPE."},
    {"pes", "pe", "created", "netvm_pe_created_packets_total", "Packets that a NetPE made."},
};

static void family(struct metrics *metrics, const char *name, const char *type, const char *help) {
    json_t *made = json_pack("{ss ss s[]}", "type", type, "help", help, "samples");
    metrics->failed |= json_object_set_new(metrics->families, name, made) != 0;
    metrics->samples = metrics->failed ? NULL : json_object_get(made, "samples");
}

/* Takes over both. */
static void sample(struct metrics *metrics, json_t *labels, json_t *value) {
    metrics->failed |=
        json_array_append_new(metrics->samples, json_pack("[oo]", labels, value)) != 0;
}

static json_t *member(const json_t *object, const char *key) {
    return json_incref(json_object_get(object, key));
}

static json_t *seconds_of(const json_t *object, const char *key) {
    return json_real(json_number_value(json_object_get(object, key)) / (double)rte_get_tsc_hz());
}

/*
 * Packets sent are the difference of two moving counts, and can be read a burst too high. A step
 * back would pass for a restart, and show as a huge rate.
 */
static void keep_sent_rising(struct nv_observer *observer, json_t *stats) {
    json_t *most_sent = json_object();
    const char *name;
    json_t *port;
    json_object_foreach (json_object_get(stats, "ports"), name, port) {
        json_t *sent = json_object_get(port, "tx_packets");
        json_int_t before = json_integer_value(json_object_get(observer->most_sent, name));
        json_integer_set(sent, NV_MAX(json_integer_value(sent), before));
        json_object_set_new(most_sent, name, json_copy(sent));
    }
    json_decref(observer->most_sent);
    observer->most_sent = most_sent;
}

static double add_shares(struct metrics *metrics, const struct nv_observer *observer,
                         bool is_load) {
    double highest = 0;
    for (uint32_t lcore = 0; lcore < NV_MAX_LCORES; lcore++) {
        if (!observer->instance->pipeline->workers[lcore])
            continue;
        struct nv_cycles cycles = nv_recent_cycles(observer, lcore);
        uint64_t used = NV_MIN(is_load ? cycles.needed : cycles.busy, cycles.had);
        double share = cycles.had ? (double)used / (double)cycles.had : 0;
        sample(metrics, json_pack("{so}", "lcore", json_sprintf("%u", lcore)), json_real(share));
        highest = NV_MAX(highest, share);
    }
    return highest;
}

static void add_present_state(struct metrics *metrics, const struct nv_observer *observer) {
    family(metrics, "netvm_lcore_busy_ratio", "gauge", "Share of recent time spent on work.");
    add_shares(metrics, observer, false);
    family(metrics, "netvm_lcore_load_ratio", "gauge",
           "Recent traffic as a share of what the lcore can carry.");
    double highest = add_shares(metrics, observer, true);
    family(metrics, "netvm_load_ratio", "gauge", "The highest load of any lcore.");
    sample(metrics, json_object(), json_real(highest));
    family(metrics, "netvm_port_link_up", "gauge", "Whether an interface or device has a link.");
    const char *name;
    json_t *is_up;
    json_object_foreach (observer->links, name, is_up)
        sample(metrics, json_pack("{ss}", "port", name), json_integer(json_is_true(is_up)));
}

static void add_times(struct metrics *metrics, json_t *stats) {
    static const char *const states[][2] = {
        {"busy", "busy_cycles"}, {"idle", "idle_cycles"}, {"stolen", "stolen_cycles"}};
    family(metrics, "netvm_lcore_seconds_total", "counter", "Time that an lcore spent, by state.");
    size_t index;
    json_t *entry;
    json_array_foreach (json_object_get(stats, "lcores"), index, entry) {
        json_int_t lcore = json_integer_value(json_object_get(entry, "lcore"));
        for (size_t i = 0; i < NV_COUNT(states); i++)
            sample(
                metrics,
                json_pack("{so ss}", "lcore", json_sprintf("%lld", lcore), "state", states[i][0]),
                seconds_of(entry, states[i][1]));
    }
    family(metrics, "netvm_pe_seconds_total", "counter", "Time spent in a NetPE's handlers.");
    const char *name;
    json_object_foreach (json_object_get(stats, "pes"), name, entry)
        sample(metrics, json_pack("{ss}", "pe", name), seconds_of(entry, "cycles"));
}

static void add_counts(struct metrics *metrics, json_t *stats) {
    family(metrics, "netvm_reloads_total", "counter", "Reloads that succeeded.");
    sample(metrics, json_object(), member(stats, "reloads"));
    family(metrics, "netvm_held_packets", "gauge", "Packets in rings, queues and programs' slots.");
    sample(metrics, json_object(), member(json_object_get(stats, "totals"), "held"));
    const char *name;
    json_t *entry;
    for (size_t i = 0; i < NV_COUNT(node_counters); i++) {
        const struct node_counter *counter = &node_counters[i];
        family(metrics, counter->name, "counter", counter->help);
        json_object_foreach (json_object_get(stats, counter->section), name, entry)
            if (json_object_get(entry, counter->key))
                sample(metrics, json_pack("{ss}", counter->label, name),
                       member(entry, counter->key));
    }
    family(metrics, "netvm_dropped_packets_total", "counter", "Packets dropped, by reason.");
    json_object_foreach (json_object_get(stats, "drops"), name, entry) {
        size_t size = strcspn(name, "/");
        sample(metrics, json_pack("{ss% ss}", "node", name, size, "reason", name + size + 1),
               json_incref(entry));
    }
}

/* Each entry of the section has "counters", which are numbers or objects of numbers. */
static void add_own_counters(struct metrics *metrics, json_t *section, const char *label) {
    const char *owner;
    const char *name;
    const char *index;
    json_t *entry;
    json_t *counter;
    json_t *element;
    json_object_foreach (section, owner, entry) {
        json_object_foreach (json_object_get(entry, "counters"), name, counter) {
            if (json_is_integer(counter))
                sample(metrics, json_pack("{ss ss}", label, owner, "name", name),
                       json_incref(counter));
            json_object_foreach (counter, index, element)
                sample(metrics, json_pack("{ss ss ss}", label, owner, "name", name, "index", index),
                       json_incref(element));
        }
    }
}

static void add_applications(struct metrics *metrics, json_t *vi) {
    family(metrics, "netvm_vi_clients", "gauge", "Applications that are attached.");
    if (vi)
        sample(metrics, json_object(), member(vi, "clients"));
    family(metrics, "netvm_vi_completions_total", "counter",
           "Applications' descriptors, by outcome.");
    const char *status;
    json_t *count;
    json_object_foreach (json_object_get(vi, "completions"), status, count)
        sample(metrics, json_pack("{ss}", "status", status), json_incref(count));
}

static void add_identity(struct metrics *metrics, const struct nv_observer *observer) {
    struct nv_error ignored;
    family(metrics, "netvm_info", "gauge", "The instance's name, engine and version.");
    sample(metrics,
           json_pack("{ss ss ss}", "name", observer->options->name, "engine",
                     observer->options->engine == NV_ENGINE_JIT ? "jit" : "interp", "version",
                     NETVM_VERSION),
           json_integer(1));
    family(metrics, "netvm_ready", "gauge", "Whether packets are polled and all links are up.");
    sample(metrics, json_object(), json_integer(nv_is_ready(observer, &ignored)));
}

json_t *nv_gather_metrics(struct nv_observer *observer) {
    struct metrics metrics = {.families = json_object()};
    json_t *stats = NULL;
    pthread_mutex_lock(&observer->instance->lock);
    add_identity(&metrics, observer);
    if (observer->phase == NV_RUNNING) {
        nv_pipeline_step_aside(observer->instance->pipeline);
        add_present_state(&metrics, observer);
        stats = nv_pipeline_stats(observer->instance->pipeline);
        metrics.failed |= !stats;
        if (stats)
            keep_sent_rising(observer, stats);
    }
    pthread_mutex_unlock(&observer->instance->lock);
    if (stats) {
        add_counts(&metrics, stats);
        add_times(&metrics, stats);
        add_applications(&metrics, json_object_get(stats, "vi"));
        family(&metrics, "netvm_pe_events_total", "counter", "The programs' own counters.");
        add_own_counters(&metrics, json_object_get(stats, "pes"), "pe");
        family(&metrics, "netvm_coprocessor_value", "untyped", "Coprocessors' counts and levels.");
        add_own_counters(&metrics, json_object_get(stats, "coprocessors"), "coprocessor");
    }
    json_decref(stats);
    if (!metrics.failed)
        return metrics.families;
    json_decref(metrics.families);
    return NULL;
}
