/* `netvm compile` for a CPU. */
#include "compile.h"
#include "graph/precompiled.h"
#include "graph/shards.h"
#include "ir/serialize.h"
#include "jit/jit.h"

#include <stdlib.h>

/* Where a lone program may find itself. Anything else needs its config compiled. */
static const struct setting {
    bool replays; /* all inputs are captures, or else none is */
    bool merges;  /* all outputs lead to one place, or else each to its own */
} settings[] = {{false, false}, {false, true}, {true, false}, {true, true}};

static bool add_code(struct nv_object *object, const char *name, const struct ir_program *program,
                     struct nv_error *error) {
    if (nv_object_find(object, program))
        return true;
    struct nv_image *image = nv_object_add(object, name, program, error);
    return image && nv_jit_build(program, nv_target_named(object->target), NULL, image, error);
}

/* As nv_graph_finish() would. */
static void fit(struct ir_program *program, const struct nv_node *node, struct setting setting) {
    program->shape.clock_is_steady = !setting.replays;
    program->shape.packets_may_be_cut = setting.replays;
    program->shape.lane_count = IR_DROP_LANE + 1;
    uint32_t merged = 0;
    for (uint32_t i = 0; i < program->ports.count; i++) {
        struct ir_port *port = &program->ports.items[i];
        bool merges = setting.merges && !nv_handover_of(node, &node->terminals.items[i]);
        if (port->kind != IR_PUSH_OUTPUT)
            continue;
        port->lane = merges && merged ? merged : program->shape.lane_count++;
        merged = merges ? port->lane : merged;
    }
}

static bool add_setting(struct nv_object *object, const struct nv_node *node,
                        struct setting setting, struct nv_error *error) {
    nv_buffer bytes = {0};
    struct ir_program copy = {0};
    ir_serialize(&node->program, &bytes);
    bool added = ir_deserialize(&(struct nv_wire_reader){.bytes = bytes.items, .size = bytes.count},
                                &copy, error);
    if (added)
        fit(&copy, node, setting);
    added = added && ir_batch(&copy, error) && add_code(object, "netvm", &copy, error);
    ir_program_free(&copy);
    nv_buffer_free(&bytes);
    return added;
}

static bool add_program(const struct compile_request *request, struct nv_graph *graph,
                        struct nv_object *object, struct nv_error *error) {
    graph->is_implied = true;
    const struct nv_node *node =
        nv_graph_add_program(graph, "program", request->path, &request->options, NULL, error);
    if (!node)
        return false;
    ir_warn_of_certain_faults(&node->program);
    if (!nv_node_store_program(node, &request->options, object, error))
        return false;
    for (size_t i = 0; i < NV_COUNT(settings); i++)
        if (!add_setting(object, node, settings[i], error))
            return false;
    return true;
}

static bool add_config(const struct compile_request *request, struct nv_graph *graph,
                       struct nv_object *object, struct nv_error *error) {
    if (!nv_graph_load_config(graph, request->path, request->overrides, request->override_count,
                              error))
        return false;
    /* That is the file being made. */
    free(graph->object_path);
    graph->object_path = NULL;
    if (!nv_graph_finish(graph, NV_TO_CHECK, error))
        return false;
    nv_each (node, &graph->nodes)
        if (nv_node_has_code(*node) && !add_code(object, (*node)->name, &(*node)->program, error))
            return nv_node_fail(graph, *node, NULL, error);
    return true;
}

static bool make_object(const struct compile_request *request, const struct nv_target *target,
                        struct nv_graph *graph, nv_buffer *output, struct nv_error *error) {
    if (!target && !(target = nv_host_target()))
        return nv_fail(error, "no target suits this CPU; give --target");
    struct nv_object *object = nv_object_create(target, error);
    bool made =
        object &&
        (is_config(request->path) ? add_config : add_program)(request, graph, object, error) &&
        nv_graph_check_output(graph, NULL, request->output_path, error);
    if (made)
        nv_object_write(object, output);
    nv_object_free(object);
    return made;
}

static bool make_assembly(const struct compile_request *request, const struct nv_target *target,
                          struct nv_graph *graph, nv_buffer *output, struct nv_error *error) {
    const struct nv_node *node = load_alone(graph, request->path, &request->options, error);
    return node && nv_jit_compile(&node->program, target, NV_JIT_ASSEMBLY, output, error);
}

bool compile_for_cpu(const struct compile_request *request, nv_buffer *output,
                     struct nv_error *error) {
    static const atomic_bool never;
    struct nv_graph graph = {.stopping = &never};
    const struct nv_target *target = request->target ? nv_target_named(request->target) : NULL;
    bool compiled = (request->form == FORM_OBJECT ? make_object : make_assembly)(
        request, target, &graph, output, error);
    nv_graph_free(&graph);
    return compiled;
}
