/* Every counter of dropped packets, by name. */
#include "runtime/runtime.h"

static void visit_at(const struct nv_node *node, const char *reason, const uint64_t *count,
                     nv_drop_visitor *visit, void *context) {
    char key[3 * NV_NAME_SIZE];
    snprintf(key, sizeof key, "%s/%s", node->name, reason);
    visit(context, key, count);
}

void nv_visit_port_drops(const struct nv_node *node, const struct nv_port_totals *totals,
                         nv_drop_visitor *visit, void *context) {
    static const char *const names[NV_TX_WIRE] = {"tx_full",   "tx_too_long",    "tx_too_short",
                                                  "tx_failed", "no_application", "no_receive"};
    for (int reason = 0; reason < NV_TX_WIRE; reason++)
        visit_at(node, names[reason], &totals->tx_dropped[reason], visit, context);
    for (int reason = 0; nv_node_is(node, NV_PORT_VI) && reason < NV_WIRE_TAKEN; reason++)
        visit_at(node, nv_wire_drop_names[reason], &totals->tx_dropped[NV_TX_WIRE + reason], visit,
                 context);
}

void nv_visit_pe_drops(const struct nv_pe *pe, nv_drop_visitor *visit, void *context) {
    const struct nv_machine *machine = &pe->machine;
    for (uint32_t i = 0; i < machine->program->reasons.count; i++) {
        const struct ir_reason *reason = &machine->program->reasons.items[i];
        char name[2 * NV_NAME_SIZE];
        ir_name_reason(machine->program, reason, name);
        visit_at(pe->node, name, &machine->drops[i], visit, context);
    }
    visit_at(pe->node, "no_buffer", &machine->starved, visit, context);
    visit_at(pe->node, "loop_limit", &pe->looping, visit, context);
    visit_at(pe->node, "exit", &pe->after_exit, visit, context);
    visit_at(pe->node, "reload", &pe->after_reload, visit, context);
    visit_at(pe->node, "queue_full", &pe->queue.overflow, visit, context);
}

void nv_visit_link_drops(const struct nv_pipeline *pipeline, nv_drop_visitor *visit,
                         void *context) {
    nv_each (edge, &pipeline->edges)
        if (*(*edge)->drop_name)
            visit(context, (*edge)->drop_name, &(*edge)->dropped);
    nv_each (ring, &pipeline->rings)
        visit_at((*ring)->to, "loop_limit", &(*ring)->looping, visit, context);
}
