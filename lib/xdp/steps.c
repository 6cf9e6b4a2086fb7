#include "xdp/steps.h"

#include "ir/arithmetic.h"

#include <stdlib.h>

enum {
    /* A jump back costs a return and a call, so loops are unrolled. */
    BODIES_PER_ROUND = 4,
    MOST_BODIES_WITHOUT_LOOP = 16,
};

void xdp_steps_free(struct xdp_steps *steps) {
    free(steps->list.items);
    free(steps->labels.items);
    free(steps->variables.items);
    free(steps->temporaries.items);
}

bool xdp_steps_failed(const struct xdp_steps *steps) {
    return steps->list.failed || steps->labels.failed || steps->variables.failed ||
           steps->temporaries.failed || xdp_object_failed(steps->object);
}

uint32_t xdp_memory_size(const struct xdp_steps *steps, uint32_t memory) {
    const struct xdp_object *object = steps->object;
    if (memory < XDP_FIRST_GLOBAL)
        return memory == XDP_PACKET ? XDP_LONGEST_PACKET
               : memory == XDP_INFO ? steps->info_size
                                    : XDP_SCRATCH_SIZE;
    return object->globals.failed ? 0 : object->globals.items[memory - XDP_FIRST_GLOBAL].size;
}

void xdp_add(struct xdp_steps *steps, struct xdp_step step) {
    step.line = steps->line;
    nv_push(&steps->list, step);
}

xdp_value xdp_new_variable(struct xdp_steps *steps, struct xdp_variable variable) {
    nv_push(&steps->variables, variable);
    return (xdp_value){steps->variables.count - 1, true};
}

xdp_value xdp_temporary(struct xdp_steps *steps) {
    if (steps->temporaries_taken == steps->temporaries.count &&
        !nv_push(&steps->temporaries, xdp_new_variable(steps, (struct xdp_variable){0})))
        return xdp_number(0);
    return steps->temporaries.items[steps->temporaries_taken++];
}

xdp_place xdp_new_label(struct xdp_steps *steps) {
    nv_push(&steps->labels, 0);
    return steps->labels.count;
}

void xdp_place_label(struct xdp_steps *steps, xdp_place label) {
    if (!steps->labels.failed)
        steps->labels.items[label - 1] = steps->list.count;
}

xdp_value xdp_result_of(struct xdp_steps *steps, struct xdp_step step) {
    step.dst = xdp_temporary(steps);
    xdp_add(steps, step);
    return step.dst;
}

static bool fold(enum ir_op op, xdp_value a, xdp_value b, xdp_value *result) {
    bool ignores_zero = op == IR_MOVE || op == IR_ADD || op == IR_SUB || op == IR_OR ||
                        op == IR_XOR || op == IR_SHL || op == IR_SHR || op == IR_SAR;
    *result = a;
    if (b.is_variable)
        return false;
    if (ignores_zero && !b.number)
        return true;
    return !a.is_variable && ir_compute(op, a.number, b.number, 0, &result->number);
}

xdp_value xdp_compute(struct xdp_steps *steps, enum ir_op op, xdp_value a, xdp_value b) {
    xdp_value folded;
    return fold(op, a, b, &folded)
               ? folded
               : xdp_result_of(steps, (struct xdp_step){XDP_STEP_COMPUTE, op, .a = a, .b = b});
}

void xdp_set(struct xdp_steps *steps, xdp_value dst, xdp_value value) {
    xdp_add(steps, (struct xdp_step){XDP_STEP_COMPUTE, IR_MOVE, .dst = dst, .a = value});
}

void xdp_assign(struct xdp_steps *steps, xdp_value dst, enum ir_op op, xdp_value a, xdp_value b) {
    xdp_value folded;
    if (fold(op, a, b, &folded))
        xdp_set(steps, dst, folded);
    else
        xdp_add(steps, (struct xdp_step){XDP_STEP_COMPUTE, op, .dst = dst, .a = a, .b = b});
}

xdp_value xdp_copy_of(struct xdp_steps *steps, xdp_value value) {
    return xdp_result_of(steps, (struct xdp_step){XDP_STEP_COMPUTE, IR_MOVE, .a = value});
}

void xdp_jump(struct xdp_steps *steps, xdp_place to) {
    xdp_add(steps, (struct xdp_step){XDP_STEP_JUMP, .to = to});
}

void xdp_jump_if(struct xdp_steps *steps, xdp_value a, enum ir_condition condition, xdp_value b,
                 xdp_place to) {
    if (a.is_variable || b.is_variable)
        xdp_add(steps, (struct xdp_step){XDP_STEP_BRANCH, condition, .a = a, .b = b, .to = to});
    else if (ir_holds(condition, a.number, b.number))
        xdp_jump(steps, to);
}

static bool may_fit(const struct xdp_steps *steps, uint32_t memory, xdp_value address,
                    uint32_t offset, uint32_t size) {
    uint32_t first = address.is_variable ? 0 : address.number + offset;
    return (uint64_t)first + size <= xdp_memory_size(steps, memory);
}

void xdp_access(struct xdp_steps *steps, struct xdp_step step) {
    if (may_fit(steps, step.memory, step.a, step.offset, step.size) &&
        (step.kind != XDP_STEP_MOVE || may_fit(steps, step.source, step.b, 0, step.size)))
        xdp_add(steps, step);
    else
        xdp_jump(steps, step.to);
}

xdp_value xdp_load(struct xdp_steps *steps, uint32_t memory, xdp_value address, uint32_t size) {
    xdp_value result = xdp_temporary(steps);
    xdp_access(steps,
               (struct xdp_step){XDP_STEP_LOAD, .dst = result, .a = address, .memory = memory,
                                 .size = size, .is_big_endian = memory == XDP_PACKET,
                                 .to = XDP_CANNOT_FAIL});
    return result;
}

void xdp_store(struct xdp_steps *steps, uint32_t memory, xdp_value address, uint32_t size,
               xdp_value value) {
    xdp_access(steps, (struct xdp_step){XDP_STEP_STORE, .a = address, .b = value, .memory = memory,
                                        .size = size, .is_big_endian = memory == XDP_PACKET,
                                        .to = XDP_CANNOT_FAIL});
}

bool xdp_walk(struct xdp_steps *steps, struct xdp_walk *walk) {
    uint32_t body = walk->bodies++;
    if (!walk->size.is_variable && walk->size.number / walk->stride <= MOST_BODIES_WITHOUT_LOOP) {
        walk->at = xdp_with(steps, IR_ADD, walk->from, body * walk->stride);
        return body < walk->size.number / walk->stride;
    }
    if (body == 0) {
        walk->at = xdp_copy_of(steps, walk->from);
        walk->end = xdp_compute(steps, IR_ADD, walk->from,
                                xdp_with(steps, IR_AND, walk->size, -walk->stride));
        walk->again = xdp_new_label(steps);
        walk->done = xdp_new_label(steps);
        xdp_place_label(steps, walk->again);
    } else {
        xdp_assign(steps, walk->at, IR_ADD, walk->at, xdp_number(walk->stride));
    }
    if (body < BODIES_PER_ROUND) {
        xdp_jump_if(steps, walk->at, IR_EQ, walk->end, walk->done);
        return true;
    }
    xdp_jump_if(steps, walk->at, IR_NE, walk->end, walk->again);
    xdp_place_label(steps, walk->done);
    return false;
}
