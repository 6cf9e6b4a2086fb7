/* Deciding what a pipeline takes over from the one that it replaces. This changes neither. */
#include "base/file.h"
#include "base/json.h"
#include "runtime/maps.h"
#include "runtime/reload.h"

#include <strings.h>

static bool is_same_entry(const json_t *a, const json_t *b) {
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)a, key, value)
        if (strcasecmp(key, "lcore") != 0 && !json_equal(value, nv_json_get(b, key)))
            return false;
    return true;
}

static bool is_same_port(const struct nv_node *old, const struct nv_node *node) {
    const char *old_path = old->port.capture.write_path;
    const char *path = node->port.capture.write_path;
    return old->is_port && is_same_entry(old->entry, node->entry) &&
           is_same_entry(node->entry, old->entry) &&
           (!path || nv_file_same(old_path, path) || strcmp(old_path, path) == 0);
}

bool nv_inherit_port(struct nv_pipeline *pipeline, const struct nv_node *node,
                     struct nv_error *error) {
    const struct nv_pipeline *earlier = pipeline->predecessor;
    const struct nv_node *old = nv_graph_find(earlier->graph, node->name);
    if (old && is_same_port(old, node) &&
        (earlier->ports[old->index].can_receive || !node->receives)) {
        struct nv_port_slot *slot = &pipeline->ports[node->index];
        slot->port = earlier->ports[old->index].port;
        slot->can_receive = earlier->ports[old->index].can_receive;
        slot->is_borrowed = true;
        return true;
    }
    nv_each (other, &earlier->graph->nodes) {
        const char *path = (*other)->port.capture.write_path;
        if (nv_same_hardware(&(*other)->port, &node->port) ||
            (path && node->port.capture.write_path &&
             nv_file_same(path, node->port.capture.write_path)))
            return nv_fail(
                error,
                "the running port '%s' has it open, and cannot change its name or settings, or "
                "begin to receive; remove it in one reload and add it in the next",
                (*other)->name);
    }
    return true;
}

const struct nv_node *nv_earlier_pe(const struct nv_pipeline *pipeline,
                                    const struct nv_node *node) {
    const struct nv_node *old =
        pipeline->predecessor ? nv_graph_find(pipeline->predecessor->graph, node->name) : NULL;
    bool fits = old && !old->is_port && !node->is_port && old->replicas == node->replicas &&
                old->module.keep_key == node->module.keep_key &&
                !old->queue_capacity == !node->queue_capacity;
    return fits ? old : NULL;
}

static const struct nv_coprocessor *namesake(const struct nv_graph *graph,
                                             const struct nv_coprocessor *coprocessor) {
    nv_each (old, &graph->coprocessors)
        if (strcmp((*old)->name, coprocessor->name) == 0 && !(*old)->owner == !coprocessor->owner &&
            (!coprocessor->owner || strcmp((*old)->owner->name, coprocessor->owner->name) == 0))
            return *old;
    return NULL;
}

bool nv_init_uses(const struct nv_graph *graph, const struct nv_coprocessor *coprocessor,
                  enum ir_op op) {
    nv_each (node, &graph->nodes) {
        const struct ir_program *program = &(*node)->program;
        for (uint32_t pc = 0; pc < program->shape.handlers[IR_ON_INIT].end; pc++) {
            const struct ir_insn *insn = &program->code.items[pc];
            if (insn->op == op &&
                (*node)->coprocessors[op == IR_INVOKE
                                          ? program->sites.items[insn->immediate].coprocessor
                                          : insn->immediate] == coprocessor)
                return true;
        }
    }
    return false;
}

/* Whether an init handler may have filled it, so the same parameters can mean other contents. */
static bool is_filled_by_code(const struct nv_graph *graph,
                              const struct nv_coprocessor *coprocessor) {
    return nv_init_uses(graph, coprocessor, IR_INVOKE) ||
           nv_init_uses(graph, coprocessor, IR_INIT_COPROCESSOR);
}

const struct nv_coprocessor *nv_earlier_coprocessor(const struct nv_pipeline *pipeline,
                                                    const struct nv_coprocessor *coprocessor) {
    const struct nv_graph *earlier = pipeline->predecessor ? pipeline->predecessor->graph : NULL;
    const struct nv_coprocessor *old = earlier ? namesake(earlier, coprocessor) : NULL;
    if (!old || old->descriptor != coprocessor->descriptor ||
        old->changes != coprocessor->changes ||
        nv_shard_count(old) != nv_shard_count(coprocessor) ||
        old->files_stamp != coprocessor->files_stamp ||
        !json_equal(old->parameters, coprocessor->parameters))
        return NULL;
    if (!coprocessor->changes)
        return is_filled_by_code(earlier, old) || is_filled_by_code(pipeline->graph, coprocessor)
                   ? NULL
                   : old;
    bool is_wanted = !coprocessor->owner || nv_earlier_pe(pipeline, coprocessor->owner);
    return is_wanted && !nv_init_uses(pipeline->graph, coprocessor, IR_INIT_COPROCESSOR) ? old
                                                                                         : NULL;
}

const struct netil_kept *nv_earlier_variable(const struct nv_node *old,
                                             const struct netil_kept *variable) {
    nv_each (other, &old->module.kept)
        if (strcmp(other->name.text, variable->name.text) == 0 && other->size == variable->size &&
            other->shape == variable->shape)
            return other;
    return NULL;
}

bool nv_keeps_all_memory(const struct nv_node *old, const struct nv_node *node) {
    return !node->module.keep_key && !node->module.kept.count && !old->module.kept.count &&
           old->module.data_size == node->module.data_size;
}

static void note(json_t *report, bool is_kept, const struct nv_node *owner, const char *name) {
    json_array_append_new(json_object_get(report, is_kept ? "kept" : "reset"),
                          json_sprintf("%s%s%s", owner ? owner->name : "", owner ? "/" : "", name));
}

static void describe_maps(const struct nv_node *node, const struct nv_maps *earlier,
                          json_t *report) {
    struct nv_error ignored;
    nv_each_map (map, node->maps)
        if (map->fate != NV_MAP_IS_NEW)
            note(report, map->fate == NV_MAP_IS_KEPT, node, map->name);
    nv_each (variable, &node->maps->variables)
        if (!variable->is_constant && nv_find_variable(earlier, variable->name, &ignored))
            note(report, nv_earlier_global(node->maps, earlier, variable), node, variable->name);
}

static void describe_pe(const struct nv_pipeline *pipeline, const struct nv_node *node,
                        json_t *report) {
    const struct nv_node *old = nv_earlier_pe(pipeline, node);
    if (nv_earlier_maps(pipeline, node))
        describe_maps(node, nv_earlier_maps(pipeline, node), report);
    nv_each (variable, &node->module.kept)
        note(report, old && nv_earlier_variable(old, variable), node, variable->name.text);
    if (node->module.data_size && !node->module.keep_key && !node->module.kept.count)
        note(report, old && nv_keeps_all_memory(old, node), node, "data");
}

json_t *nv_describe_inheritance(const struct nv_pipeline *pipeline) {
    json_t *report = json_pack("{s[] s[]}", "kept", "reset");
    const struct nv_graph *earlier = pipeline->predecessor->graph;
    nv_each (coprocessor, &pipeline->graph->coprocessors)
        if ((*coprocessor)->changes && namesake(earlier, *coprocessor))
            note(report, nv_earlier_coprocessor(pipeline, *coprocessor), (*coprocessor)->owner,
                 (*coprocessor)->name);
    nv_each (node, &pipeline->graph->nodes)
        if (nv_graph_find(earlier, (*node)->name))
            describe_pe(pipeline, *node, report);
    return report;
}
