/* What follows from a graph as a whole. */
#include "graph/finish.h"

#include "base/log.h"
#include "graph/coprocessors.h"
#include "graph/precompiled.h"
#include "graph/shards.h"

#include <string.h>

/* Packets end at a port; what it receives is other packets. */
static void mark_reach(struct nv_node *origin, const struct nv_node *node) {
    nv_each (terminal, &node->terminals) {
        const struct nv_node *target = terminal->target;
        if (!target || nv_node_reaches(origin, target))
            continue;
        origin->reaches[target->index / 64] |= 1ULL << target->index % 64;
        if (!target->is_port)
            mark_reach(origin, target);
    }
}

static void trace_packets(struct nv_graph *graph) {
    bool has_inputs = false;
    graph->replays = true;
    nv_each (entry, &graph->nodes) {
        struct nv_node *node = *entry;
        mark_reach(node, node);
        node->needs = ir_find_needs(&node->program);
        const struct nv_terminal *output = node->is_port ? nv_port_output(node) : NULL;
        node->receives = output && (output->target || nv_node_is(node, NV_PORT_CAPTURE));
        has_inputs |= node->receives;
        graph->replays &= !node->receives || nv_node_is(node, NV_PORT_CAPTURE);
    }
    graph->replays &= has_inputs;
}

/* Whether it can run without being pushed a packet. */
static bool acts_alone(const struct nv_node *node) {
    return ir_routine_runs(&node->program, IR_ON_TIMER) ||
           (ir_routine_runs(&node->program, IR_ON_PULL) && !node->queue_capacity);
}

bool nv_same_hardware(const struct nv_port_spec *a, const struct nv_port_spec *b) {
    if (a->interface.name && b->interface.name)
        return strcmp(a->interface.name, b->interface.name) == 0;
    if (!a->device.devargs || !b->device.devargs)
        return false;
    /* One PCI device can stand behind several representor ports. */
    const char *ends = strstr(a->device.devargs, "representor") ? "" : ",";
    size_t length = strcspn(a->device.devargs, ends);
    return length == strcspn(b->device.devargs, ends) &&
           strncmp(a->device.devargs, b->device.devargs, length) == 0;
}

static bool is_linked_both_ways(const struct nv_graph *graph, const struct nv_node *node) {
    nv_each (other, &graph->nodes)
        if (*other != node && nv_node_reaches(*other, node))
            return node->receives;
    return false;
}

static bool check_ports(const struct nv_graph *graph, struct nv_error *error) {
    bool has_input = graph->vi.is_wanted;
    nv_each (node, &graph->nodes) {
        has_input |= (*node)->receives || acts_alone(*node);
        if (nv_node_is(*node, NV_PORT_VI) && !is_linked_both_ways(graph, *node)) {
            nv_error_set(error, "it needs links to and from the wire, as in \"%s <-> PORT\"",
                         (*node)->name);
            return nv_node_fail(graph, *node, NULL, error);
        }
        for (struct nv_node **earlier = graph->nodes.items; earlier < node; earlier++) {
            if (!nv_same_hardware(&(*earlier)->port, &(*node)->port))
                continue;
            nv_error_set(error, "port '%s' uses it already; one port serves both directions",
                         (*earlier)->name);
            return nv_node_fail(graph, *node, (*node)->port.device.devargs ? "device" : "interface",
                                error);
        }
    }
    if (has_input)
        return true;
    nv_error_set(error, "links: no link leads out of a port, so no packet could ever enter");
    return nv_graph_fail(graph, error);
}

static bool size_memories(struct nv_graph *graph, struct nv_error *error) {
    const struct nv_node *first = NULL;
    nv_each (entry, &graph->nodes) {
        const struct nv_node *node = *entry;
        uint32_t size = node->program.shape.shared_size;
        graph->info_size = NV_MAX(graph->info_size, node->needs.info_size);
        if (size && first && size != graph->shared_size) {
            nv_error_set(error, "it has set.share %u, but '%s' has set.share %u; all must agree",
                         size, first->name, graph->shared_size);
            return nv_node_fail(graph, node, "program", error);
        }
        if (size && !first) {
            first = node;
            graph->shared_size = size;
        }
    }
    return true;
}

static void fit_program(const struct nv_graph *graph, struct nv_node *node) {
    struct ir_program *program = &node->program;
    program->shape.shared_size = graph->shared_size;
    program->shape.clock_is_steady = !graph->replays;
    if (node->budget)
        program->shape.budget = node->budget;
    nv_each (source, &graph->nodes)
        program->shape.packets_may_be_cut |=
            nv_node_is(*source, NV_PORT_CAPTURE) && nv_node_reaches(*source, node);
    program->shape.lane_count = IR_DROP_LANE + 1;
    for (uint32_t i = 0; i < program->ports.count; i++) {
        const struct nv_terminal *terminal = &node->terminals.items[i];
        const struct nv_terminal *alike =
            nv_handover_of(node, terminal) ? terminal : nv_first_alike(node, terminal);
        if (terminal->kind == IR_PUSH_OUTPUT)
            program->ports.items[i].lane =
                alike == terminal ? program->shape.lane_count++
                                  : program->ports.items[alike - node->terminals.items].lane;
    }
    ir_warn_of_certain_faults(program);
}

static void warn_of_idle_pes(const struct nv_graph *graph) {
    nv_each (node, &graph->nodes) {
        bool is_fed = (*node)->is_port || acts_alone(*node);
        nv_each (source, &graph->nodes)
            is_fed |= source != node && nv_node_reaches(*source, *node);
        if (!is_fed)
            nv_warn("no link leads to '%s', so it will get no packet", (*node)->name);
    }
}

bool nv_graph_finish(struct nv_graph *graph, enum nv_finish_purpose purpose,
                     struct nv_error *error) {
    nv_each (node, &graph->nodes)
        if (!nv_graph_join_replicas(graph, *node, error) ||
            !nv_node_create_maps(graph, *node, NULL, error))
            return false;
    trace_packets(graph);
    if (!check_ports(graph, error) || !nv_graph_load_object(graph, error) ||
        !size_memories(graph, error) || !nv_graph_check_outputs(graph, purpose, error) ||
        !nv_graph_open_inputs(graph, purpose, error) || !nv_graph_apply_link_types(graph, error))
        return false;
    nv_each (entry, &graph->nodes) {
        if ((*entry)->is_port)
            continue;
        (*entry)->needs = ir_find_needs(&(*entry)->program);
        fit_program(graph, *entry);
        if (!(*entry)->unbatched && !ir_batch(&(*entry)->program, error))
            return nv_node_fail(graph, *entry, NULL, error);
    }
    if (!nv_graph_place(graph, error) || !nv_graph_finish_coprocessors(graph, error))
        return false;
    nv_graph_plan_replay(graph);
    warn_of_idle_pes(graph);
    return true;
}
