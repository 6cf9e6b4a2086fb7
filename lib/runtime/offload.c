/*
 * Which NetPFL rules a device is offered, and which filter an interface runs in the kernel. The
 * NetPE still classifies all that arrives, so the result is the same whichever of them are taken,
 * and while they are being changed.
 */
#include "ports/interface/offload.h"
#include "base/log.h"
#include "graph/flow_matches.h"
#include "ports/interface/driver.h"
#include "runtime/kernel_filters.h"
#include "xdp/kernel_filter.h"

#include <net/ethernet.h>

static const struct nv_node *target_of(const struct nv_node *node, const struct netpfl_rule *rule) {
    char name[NV_NAME_SIZE];
    snprintf(name, sizeof name, "out%u", rule->port);
    nv_each (terminal, &node->terminals)
        if (strcmp(terminal->name, name) == 0)
            return terminal->target;
    return NULL;
}

/* Any replica may classify any packet, unless a chain relies on the replica that RSS chose. */
static bool may_steer(const struct nv_pipeline *pipeline, const struct nv_node *port,
                      const struct nv_node *node) {
    nv_each (terminal, &node->terminals)
        if (terminal->keeps_shard)
            return false;
    return pipeline->ports[port->index].spreads;
}

static void choose(nv_flow_matches *matches, const struct nv_pipeline *pipeline,
                   const struct nv_node *port, const struct nv_node *node) {
    bool steers = may_steer(pipeline, port, node);
    bool all_dropped = true;
    nv_each (rule, &node->rules->rules) {
        const struct nv_node *target = target_of(node, rule);
        all_dropped &= !target;
        if (all_dropped)
            nv_add_flow_matches(matches, node->rules, rule->filter, NV_FLOW_DROP);
        if (!steers || !target || target->is_port || target->replicas > 1)
            continue;
        for (uint32_t replica = 0; replica < node->replicas; replica++)
            if (node->lcores[replica] == target->lcores[0])
                nv_add_flow_matches(matches, node->rules, rule->filter, (uint8_t)replica);
    }
}

static bool load_filter(struct nv_pipeline *pipeline, const struct nv_node *port,
                        struct nv_error *error) {
    struct nv_port_slot *slot = &pipeline->ports[port->index];
    const struct nv_interface *interface = (struct nv_interface *)slot->port;
    const struct nv_terminal *link = nv_port_output(port);
    struct nv_kernel_filter *filter = calloc(1, sizeof *filter);
    if (!filter)
        return nv_fail_memory(error);
    filter->settings = (struct nv_xdp_filter){
        .longest = interface->netdev.mtu + ETH_HLEN + 2 * NV_VLAN_TAG_SIZE,
        .sockets = interface->program.sockets,
        .multi_buffer = interface->program.multi_buffer,
    };
    if (link && link->target)
        nv_each_replica (pe, pipeline, link->target)
            filter->settings.machines[filter->settings.machine_count++] = &pe->machine;
    filter->sockets_fd = interface->program.map_fd;
    filter->node = nv_compile_port_filter(port, &filter->settings, &filter->compiled);
    if (!filter->node) {
        nv_kernel_filter_free(filter);
        return true;
    }
    filter->is_stale = pipeline->predecessor && filter->compiled.reads_data;
    slot->filter = filter;
    return nv_kernel_filter_load(filter, error);
}

bool nv_load_kernel_filters(struct nv_pipeline *pipeline, struct nv_error *error) {
    nv_each (node, &pipeline->graph->nodes)
        if ((*node)->port.interface.offload && !load_filter(pipeline, *node, error))
            return nv_node_fail(pipeline->graph, *node, "offload", error);
    return true;
}

void nv_free_kernel_filters(struct nv_pipeline *pipeline) {
    for (uint32_t i = 0; i < NV_MAX_NODES; i++)
        nv_kernel_filter_free(pipeline->ports[i].filter);
}

void nv_read_kernel_drops(const struct nv_port_slot *slot) {
    if (slot->filter)
        nv_kernel_filter_read(slot->filter);
}

void nv_visit_kernel_drops(const struct nv_port_slot *slot, nv_drop_visitor *visit, void *context) {
    const struct nv_kernel_filter *filter = slot->filter;
    for (uint32_t i = 0; filter && i < filter->compiled.counts.count; i++) {
        char key[3 * NV_NAME_SIZE];
        snprintf(key, sizeof key, "%s/%s", filter->node->name,
                 filter->compiled.counts.items[i].text);
        visit(context, key, &filter->drops[i]);
    }
}

static void attach_filter(const struct nv_port_slot *slot, const char *name, bool has_switched) {
    const struct nv_interface *interface = (struct nv_interface *)slot->port;
    struct nv_kernel_filter *filter = slot->filter;
    struct nv_error error;
    if (filter && filter->is_stale && has_switched &&
        (filter->is_stale = !nv_kernel_filter_renew(filter, &error)))
        nv_warn("%s: nothing is offloaded: %s", name, error.message);
    int program = filter && !filter->is_stale ? nv_kernel_filter_program(filter) : -1;
    if (interface->program.attached &&
        !nv_xdp_program_replace(&interface->program, &interface->netdev, program, &error))
        nv_warn("%s: %s", name, error.message);
}

void nv_offload_rules(const struct nv_pipeline *pipeline, bool may_add) {
    nv_each (node, &pipeline->graph->nodes) {
        struct nv_port *port = pipeline->ports[(*node)->index].port;
        if (port && (*node)->port.interface.offload)
            attach_filter(&pipeline->ports[(*node)->index], (*node)->name, may_add);
        if (!port || !(*node)->port.device.offload)
            continue;
        const struct nv_terminal *link = nv_port_output(*node);
        nv_flow_matches matches = {0};
        if (link && link->target && link->target->rules)
            choose(&matches, pipeline, *node, link->target);
        port->ops->offload(port, &matches, may_add);
        free(matches.items);
    }
}
