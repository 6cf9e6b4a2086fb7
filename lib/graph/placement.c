/* Which lcore serves what the config did not place, and how a replay stays repeatable. */
#include "graph/finish.h"
#include "graph/shards.h"

static void place_like(struct nv_node *node, const struct nv_node *model) {
    memcpy(node->lcores, model->lcores, sizeof node->lcores);
    node->replicas = node->is_port ? 1 : model->replicas;
}

/* A port or a queue goes with the NetPE that it feeds, or else with one that feeds it. */
static void place_followers(struct nv_graph *graph, bool ports) {
    bool is_placed[NV_MAX_NODES] = {false};
    nv_each (entry, &graph->nodes) {
        struct nv_node *node = *entry;
        const struct nv_terminal *output = nv_port_output(node);
        const struct nv_node *target = output ? output->target : NULL;
        is_placed[node->index] =
            node->lcore_given || (ports ? !node->is_port : !node->queue_capacity);
        if (!is_placed[node->index] && target && (ports || !target->is_port)) {
            place_like(node, target);
            is_placed[node->index] = true;
        }
    }
    nv_each (node, &graph->nodes)
        nv_each (terminal, &(*node)->terminals)
            if (terminal->target && !is_placed[terminal->target->index])
                place_like(terminal->target, *node);
}

/* One lcore merges all the captures. */
static void gather_readers(struct nv_graph *graph) {
    const struct nv_node *first = NULL;
    nv_each (node, &graph->nodes) {
        if ((*node)->receives && first)
            place_like(*node, first);
        else if ((*node)->receives)
            first = *node;
    }
}

static bool continues_chain(const struct nv_node *node, const struct nv_terminal *link) {
    const struct nv_node *to = link->target;
    if (!to || to->replicas == 1 || !nv_same_lcores(node, to))
        return false;
    return ir_is_pull(link->kind) ||
           (!nv_has_own_sharding(node) &&
            nv_steering_key_of(to, link->target_terminal) <= NV_BY_ADDRESSES);
}

/* A chain is steered once, at its head, so the coarser choice of any member holds for all. */
static void find_chains(struct nv_graph *graph) {
    for (bool changed = true; changed;) {
        changed = false;
        nv_each (node, &graph->nodes) {
            nv_each (link, &(*node)->terminals) {
                link->keeps_shard = continues_chain(*node, link);
                if (link->keeps_shard &&
                    (*node)->steers_by_addresses != link->target->steers_by_addresses)
                    changed = (*node)->steers_by_addresses = link->target->steers_by_addresses =
                        true;
            }
        }
    }
}

static bool wants_vi(const struct nv_node *node) {
    return nv_node_is(node, NV_PORT_SOCKET) || nv_node_is(node, NV_PORT_VI);
}

/* The VI NIC goes with the first port that it serves. */
static void place_vi(struct nv_graph *graph) {
    bool is_placed = graph->vi.lcore_given;
    nv_each (node, &graph->nodes) {
        if (!wants_vi(*node))
            continue;
        graph->vi.is_wanted = true;
        if (!is_placed)
            graph->vi.lcore = (*node)->lcores[0];
        is_placed = true;
    }
}

bool nv_graph_place(struct nv_graph *graph, struct nv_error *error) {
    place_followers(graph, false);
    place_followers(graph, true);
    if (graph->replays)
        gather_readers(graph);
    place_vi(graph);
    find_chains(graph);
    nv_each (node, &graph->nodes) {
        nv_each (terminal, &(*node)->terminals) {
            const struct nv_node *target = terminal->target;
            bool is_pulled = ir_is_pull(terminal->kind) && target && !target->is_port;
            graph->pulls |= is_pulled;
            if (!is_pulled || nv_same_lcores(*node, target))
                continue;
            nv_error_set(error,
                         "it pulls from '%s', so both must be on the same lcore; cross lcores "
                         "ahead of a queue",
                         (*node)->name);
            return nv_node_fail(graph, target, NULL, error);
        }
    }
    return true;
}

static bool shares_state(const struct nv_graph *graph) {
    unsigned sharers = 0;
    nv_each (node, &graph->nodes)
        sharers += (*node)->needs.uses_shared;
    nv_each (coprocessor, &graph->coprocessors)
        if ((*coprocessor)->changes && (*coprocessor)->users > 1)
            return true;
    return sharers > 1;
}

/* Bursts and lcores can change a result only where packets meet, or compete for buffers. */
static bool timing_matters(const struct nv_graph *graph) {
    bool is_fed[NV_MAX_NODES] = {false};
    bool allocates = false;
    bool spans_lcores = false;
    nv_each (entry, &graph->nodes) {
        const struct nv_node *node = *entry;
        allocates |= node->needs.sends_several || node->needs.creates_packets || node->needs.exits;
        nv_each (terminal, &node->terminals) {
            if (!terminal->target || nv_first_alike(node, terminal) != terminal)
                continue;
            if (is_fed[terminal->target->index] || node->replicas > 1)
                return true;
            is_fed[terminal->target->index] = true;
            spans_lcores |= !nv_same_lcores(node, terminal->target);
        }
        if (node->replicas > 1 && node->needs.uses_shared)
            return true;
    }
    return shares_state(graph) || (allocates && spans_lcores);
}

void nv_graph_plan_replay(struct nv_graph *graph) {
    if (!graph->replays)
        return;
    nv_each (node, &graph->nodes)
        graph->clocked |= ir_routine_runs(&(*node)->program, IR_ON_TIMER) ||
                          ir_routine_runs(&(*node)->program, IR_ON_PULL);
    graph->lock_step = graph->clocked || timing_matters(graph);
    if (graph->clocked)
        nv_each (node, &graph->nodes)
            memset((*node)->lcores, 0, sizeof(*node)->lcores);
}
