/*
 * What stands around the parts. The verifier checks a global function once, however often it is
 * called, so a few nested loops of few rounds allow many rounds for little of its work.
 */
#include "xdp/emit.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    /* With an entry, a choice of part and a part, that is 7 of the 8 frames that a stack has. */
    NESTED_LOOPS = 4,
    ROUNDS_PER_LOOP = 64,

    NEXT = BPF_REG_0,
    OUTCOME = BPF_REG_8,
    POSITION = BPF_REG_9,
};

struct builder {
    struct xdp_object *object;
    const struct xdp_flow *flow;
    const struct xdp_frame *frame;
    uint32_t state; /* a global, or a map with one for each CPU */
    uint32_t outermost_loop;
};

static void choose_part(const struct builder *builder, uint32_t first, uint32_t end) {
    struct xdp_object *object = builder->object;
    if (end - first == 1) {
        xdp_op_call(object, first);
        xdp_op_exit(object);
        return;
    }
    uint32_t middle = first + (end - first) / 2;
    uint32_t above = xdp_op_jump_number(object, BPF_JMP32 | BPF_JGE, BPF_REG_3,
                                        builder->flow->parts.items[middle].first_gate);
    choose_part(builder, first, middle);
    xdp_aim_here(object, above);
    choose_part(builder, middle, end);
}

static void call_with_next(struct xdp_object *object, uint32_t function) {
    xdp_op(object, BPF_ALU64 | BPF_MOV, BPF_REG_1, XDP_CONTEXT);
    xdp_op(object, BPF_ALU64 | BPF_MOV, BPF_REG_2, XDP_STATE);
    xdp_op(object, BPF_ALU | BPF_MOV, BPF_REG_3, NEXT);
    xdp_op_call(object, function);
}

static uint32_t jump_if_ended(struct xdp_object *object, xdp_register next) {
    return xdp_op_jump_number(object, BPF_JMP32 | BPF_JGE, next, XDP_FIRST_OUTCOME);
}

static uint32_t add_loop(struct xdp_object *object, uint32_t body) {
    const xdp_register round = BPF_REG_8;
    uint32_t function = xdp_begin_function(object, XDP_OWN "loop", false);
    xdp_op(object, BPF_ALU64 | BPF_MOV, XDP_CONTEXT, BPF_REG_1);
    xdp_op(object, BPF_ALU64 | BPF_MOV, XDP_STATE, BPF_REG_2);
    xdp_op(object, BPF_ALU | BPF_MOV, NEXT, BPF_REG_3);
    xdp_op_number(object, BPF_ALU64 | BPF_MOV, round, 0);
    uint32_t top = object->code.count;
    call_with_next(object, body);
    uint32_t ended = jump_if_ended(object, NEXT);
    xdp_op_number(object, BPF_ALU64 | BPF_ADD, round, 1);
    xdp_aim(object, xdp_op_jump_number(object, BPF_JMP | BPF_JLT, round, ROUNDS_PER_LOOP), top);
    xdp_aim_here(object, ended);
    xdp_op_exit(object);
    return function;
}

static void add_loops(struct builder *builder) {
    uint32_t body = 0;
    if (builder->flow->parts.count > 1) {
        body = xdp_begin_function(builder->object, XDP_OWN "choose", false);
        choose_part(builder, 0, builder->flow->parts.count);
    }
    for (int level = 0; level < NESTED_LOOPS; level++)
        body = add_loop(builder->object, body);
    builder->outermost_loop = body;
}

static uint32_t add_state(const struct xdp_steps *steps, bool is_serial) {
    struct xdp_object *object = steps->object;
    uint32_t words = (object->state_size = xdp_state_size(steps)) / sizeof(uint32_t);
    if (!is_serial)
        return xdp_add_map(
            object, XDP_OWN "state",
            (struct xdp_map){.kind = BPF_MAP_TYPE_PERCPU_ARRAY,
                             .capacity = 1,
                             .key_type = object->word_type,
                             .value_type = xdp_array_type(object, object->word_type, words)});
    uint32_t *initial = calloc(words, sizeof *initial);
    object->failed |= !initial;
    for (uint32_t i = 0; initial && i < steps->variables.count; i++)
        initial[xdp_variable_offset(steps, i) / sizeof *initial] =
            steps->variables.items[i].initial;
    uint32_t global = xdp_add_global(object, XDP_OWN "state", initial, object->state_size, false);
    free(initial);
    return global;
}

static void find_state(const struct builder *builder) {
    struct xdp_object *object = builder->object;
    if (builder->frame->is_serial) {
        xdp_op_address(object, XDP_STATE, XDP_GLOBAL, builder->state);
        return;
    }
    uint32_t missing = xdp_op_first_value(object, builder->state);
    xdp_op(object, BPF_ALU64 | BPF_MOV, XDP_STATE, BPF_REG_0);
    uint32_t found = xdp_op_goto(object);
    xdp_aim_here(object, missing);
    xdp_op_return(object, XDP_ABORTED);
    xdp_aim_here(object, found);
}

static void run(const struct builder *builder, uint32_t gate) {
    struct xdp_object *object = builder->object;
    const struct xdp_flow *flow = builder->flow;
    xdp_op_number(object, BPF_ALU | BPF_MOV, NEXT, gate);
    call_with_next(object, flow->points[flow->gates.items[gate]].part);
    if (builder->flow->repeats) {
        uint32_t ended = jump_if_ended(object, NEXT);
        call_with_next(object, builder->outermost_loop);
        xdp_aim_here(object, ended);
    }
    xdp_op(object, BPF_ALU | BPF_MOV, OUTCOME, NEXT);
}

static void settle_outcome(const struct builder *builder) {
    struct xdp_object *object = builder->object;
    if (builder->flow->repeats) {
        uint32_t ended = jump_if_ended(object, OUTCOME);
        xdp_op_number(object, BPF_ALU | BPF_MOV, OUTCOME, builder->frame->overrun);
        xdp_aim_here(object, ended);
    }
    if (builder->frame->has_fate) {
        xdp_op_memory(object, BPF_LDX, sizeof(uint32_t), XDP_STATE, XDP_FATE, BPF_REG_1);
        uint32_t none = xdp_op_jump_number(object, BPF_JMP32 | BPF_JEQ, BPF_REG_1, 0);
        xdp_op(object, BPF_ALU | BPF_MOV, OUTCOME, BPF_REG_1);
        xdp_aim_here(object, none);
    }
}

/* A run that is still at its first gate never got the lock. */
static void settle_and_unlock(const struct builder *builder, uint32_t gate) {
    struct xdp_object *object = builder->object;
    uint32_t began = xdp_op_jump_number(object, BPF_JMP32 | BPF_JNE, OUTCOME, gate);
    xdp_op_number(object, BPF_ALU | BPF_MOV, OUTCOME, builder->frame->busy);
    uint32_t done = xdp_op_goto(object);
    xdp_aim_here(object, began);
    settle_outcome(builder);
    xdp_op_address(object, BPF_REG_1, XDP_GLOBAL, builder->frame->lock);
    xdp_op_number(object, BPF_ALU | BPF_MOV, BPF_REG_0, 0);
    xdp_op_atomic(object, BPF_XCHG, sizeof(uint32_t), BPF_REG_1, 0, BPF_REG_0);
    xdp_aim_here(object, done);
}

static void count_outcome(const struct builder *builder) {
    struct xdp_object *object = builder->object;
    xdp_op(object, BPF_ALU | BPF_MOV, POSITION, OUTCOME);
    xdp_op_number(object, BPF_ALU | BPF_AND, POSITION, XDP_UNCOUNTED);
    uint32_t uncounted =
        xdp_op_jump_number(object, BPF_JMP | BPF_JGE, POSITION, builder->frame->count_total);
    uint32_t missing = xdp_op_first_value(object, builder->frame->packets);
    xdp_op(object, BPF_ALU64 | BPF_MOV, BPF_REG_1, POSITION);
    xdp_op_number(object, BPF_ALU64 | BPF_LSH, BPF_REG_1, __builtin_ctz(sizeof(uint64_t)));
    xdp_op(object, BPF_ALU64 | BPF_ADD, BPF_REG_0, BPF_REG_1);
    xdp_op_increment(object, 0);
    xdp_aim_here(object, uncounted);
    xdp_aim_here(object, missing);
}

static void give_verdict(const struct builder *builder) {
    struct xdp_object *object = builder->object;
    xdp_op(object, BPF_ALU | BPF_MOV, BPF_REG_0, OUTCOME);
    xdp_op_number(object, BPF_ALU | BPF_RSH, BPF_REG_0, XDP_ACTION_SHIFT);
    xdp_op_number(object, BPF_ALU | BPF_SUB, BPF_REG_0, 1);
    if (builder->frame->has_redirects) {
        uint32_t other = xdp_op_jump_number(object, BPF_JMP32 | BPF_JNE, BPF_REG_0, XDP_REDIRECT);
        xdp_op_address(object, BPF_REG_1, XDP_MAP, builder->frame->redirects);
        if (builder->frame->redirects_by_queue)
            xdp_op_memory(object, BPF_LDX, sizeof(uint32_t), XDP_CONTEXT,
                          offsetof(struct xdp_md, rx_queue_index), BPF_REG_2);
        else
            xdp_op(object, BPF_ALU | BPF_MOV, BPF_REG_2, POSITION);
        xdp_op_number(object, BPF_ALU64 | BPF_MOV, BPF_REG_3, XDP_PASS);
        xdp_op_helper(object, BPF_FUNC_redirect_map);
        xdp_aim_here(object, other);
    }
    xdp_op_exit(object);
}

static void add_entry(const struct builder *builder, uint32_t gate) {
    char name[2 * NV_NAME_SIZE];
    snprintf(name, sizeof name, "netvm_%s", builder->frame->inputs.items[gate]);
    xdp_begin_function(builder->object, name, true);
    xdp_op(builder->object, BPF_ALU64 | BPF_MOV, XDP_CONTEXT, BPF_REG_1);
    find_state(builder);
    run(builder, gate);
    if (builder->frame->is_serial)
        settle_and_unlock(builder, gate);
    else
        settle_outcome(builder);
    count_outcome(builder);
    give_verdict(builder);
}

void xdp_emit_frame(const struct xdp_steps *steps, const struct xdp_flow *flow,
                    const struct xdp_frame *frame) {
    struct builder builder = {steps->object, flow, frame,
                              .state = add_state(steps, frame->is_serial)};
    if (flow->repeats)
        add_loops(&builder);
    for (uint32_t gate = 0; gate < frame->inputs.count; gate++)
        add_entry(&builder, gate);
}
