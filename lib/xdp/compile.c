/* The order of the work, and what is refused. */
#include "xdp/lowering.h"

#include <assert.h>
#include <stdlib.h>

enum {
    MOST_VARIABLES = 7000,
    MOST_PARTS = 200,            /* a program has 256 functions at most */
    MOST_INSTRUCTIONS = 1000000, /* that the kernel loads */
};

static_assert(XDP_SCRATCH_SIZE + NV_INFO_SIZE + MOST_VARIABLES * sizeof(uint32_t) <= 1 << 15,
              "a map has 32 KiB for each CPU at most");

static bool fail_at(const struct ir_program *program, uint32_t line, struct nv_error *error) {
    return nv_fail_in(error, "%s:%u", ir_file_of(program, line), ir_line_of(line));
}

static bool refuse_handler(const struct ir_program *program, enum ir_handler_kind kind,
                           struct nv_error *error) {
    nv_error_set(error, "XDP cannot run a %s handler: only a packet that arrives starts a program",
                 ir_handler_names[kind]);
    return fail_at(program, program->code.items[program->shape.handlers[kind].first].line, error);
}

static bool check_program(const struct nv_node *node, struct nv_error *error) {
    const struct ir_program *program = &node->program;
    const char *source = program->source_name.items;
    bool has_input = false;
    if (ir_routine_runs(program, IR_ON_TIMER))
        return refuse_handler(program, IR_ON_TIMER, error);
    if (ir_routine_runs(program, IR_ON_PULL))
        return refuse_handler(program, IR_ON_PULL, error);
    nv_each (port, &program->ports)
        has_input |= port->kind == IR_PUSH_INPUT;
    if (!has_input)
        return nv_fail(error, "%s: XDP needs a push input", source);
    nv_each (handover, &node->module.handovers)
        return nv_fail(error, "%s: XDP cannot hand a packet to a replica, as the output '%s' does",
                       source, program->ports.items[handover->output].name);
    return true;
}

static bool fail_too_large(const struct xdp_lowering *lowering, const char *what, uint32_t limit,
                           struct nv_error *error) {
    return nv_fail(error, "%s: too large for XDP: it needs more than %u %s",
                   lowering->program->source_name.items, limit, what);
}

static bool check_sizes(const struct xdp_lowering *lowering, struct nv_error *error) {
    if (xdp_steps_failed(lowering->steps))
        return nv_fail_memory(error);
    if (lowering->steps->list.count > XDP_MOST_STEPS)
        return fail_too_large(lowering, "operations", XDP_MOST_STEPS, error);
    return lowering->steps->variables.count <= MOST_VARIABLES ||
           fail_too_large(lowering, "variables", MOST_VARIABLES, error);
}

static bool check_object(const struct xdp_lowering *lowering, struct nv_error *error) {
    const struct xdp_object *object = lowering->steps->object;
    nv_each (global, &object->globals)
        if (global->is_used && global->size > XDP_LARGEST_GLOBAL)
            return fail_too_large(lowering, "MiB in one memory, or for one table's first entries",
                                  XDP_LARGEST_GLOBAL >> 20, error);
    return object->code.count <= MOST_INSTRUCTIONS ||
           fail_too_large(lowering, "eBPF instructions", MOST_INSTRUCTIONS, error);
}

static bool check_refusals(const struct xdp_lowering *lowering, struct nv_error *error) {
    const struct xdp_refusal *first = NULL;
    bool drops = false;
    nv_each (step, &lowering->steps->list) {
        if (step->refusal && !first)
            first = &lowering->refusals.items[step->refusal - 1];
        drops |= xdp_action_of(step->to) == XDP_DROP;
    }
    struct nv_error *note = &lowering->result->handover;
    if (first) {
        nv_error_set(note, "%s cannot %s", lowering->filter ? "a filter in the kernel" : "XDP",
                     first->deed);
        fail_at(lowering->program, first->line, note);
    }
    if (!lowering->filter)
        return !first || nv_fail(error, "%s", note->message);
    return drops || nv_fail(error, "the kernel would drop no packet for '%s'%s%s",
                            lowering->node->name, first ? ": " : "", note->message);
}

static bool generate(struct xdp_lowering *lowering, struct xdp_flow *flow, struct nv_error *error) {
    struct xdp_steps *steps = lowering->steps;
    if (!lowering->count_positions || !xdp_survey(lowering))
        return nv_fail_memory(error);
    xdp_lower(lowering);
    if (!check_sizes(lowering, error))
        return false;
    if (!xdp_find_flow(steps, lowering->frame->inputs.count, flow))
        return nv_fail_memory(error);
    if (!check_refusals(lowering, error))
        return false;
    if (flow->parts.count > MOST_PARTS)
        return fail_too_large(lowering, "functions", MOST_PARTS, error);
    if (flow->repeats)
        lowering->frame->overrun = xdp_trouble(lowering, "budget");
    xdp_add_packet_counts(lowering);
    xdp_emit_parts(steps, flow, lowering->frame);
    xdp_emit_frame(steps, flow, lowering->frame);
    nv_each (step, &steps->list)
        lowering->result->reads_data |= step->memory == lowering->memories[IR_DATA] ||
                                        step->source == lowering->memories[IR_DATA];
    return check_object(lowering, error) &&
           xdp_write_object(steps->object, &lowering->result->object, error);
}

static bool compile_from(const struct nv_node *node, const struct nv_xdp_filter *filter,
                         const struct xdp_start *start, struct nv_xdp_result *result,
                         struct nv_error *error) {
    struct xdp_object object;
    if (!xdp_object_create(&object, error))
        return false;
    object.source_names = &node->program.source_name;
    if (filter && filter->multi_buffer)
        object.entry_section = "xdp.frags";
    struct xdp_steps steps = {.object = &object};
    struct xdp_frame frame = {0};
    struct xdp_flow flow = {0};
    struct xdp_lowering lowering = {
        node,   &node->program, filter, start,
        &steps, &frame,         result, .count_positions = json_object()};
    bool compiled = generate(&lowering, &flow, error);
    json_decref(lowering.count_positions);
    free(lowering.refusals.items);
    free(lowering.arrivals);
    free(lowering.is_carried);
    free(lowering.has_value);
    free(lowering.values);
    free(frame.inputs.items);
    xdp_flow_free(&flow);
    xdp_steps_free(&steps);
    xdp_object_free(&object);
    return compiled;
}

bool nv_xdp_compile(const struct nv_node *node, const struct nv_xdp_filter *filter,
                    struct nv_xdp_result *result, struct nv_error *error) {
    if (node->program.shape.is_wide)
        return nv_fail(error, "%s: it is an eBPF object already", node->program_path);
    struct xdp_start start = {.machine = filter ? filter->machines[0] : NULL};
    bool compiled = (filter || check_program(node, error)) &&
                    (start.machine || xdp_start_anew(&start, node, !filter, error)) &&
                    compile_from(node, filter, &start, result, error);
    xdp_start_free(&start);
    return compiled;
}

void nv_xdp_result_free(struct nv_xdp_result *result) {
    nv_buffer_free(&result->object);
    free(result->counts.items);
    *result = (struct nv_xdp_result){0};
}
