/* The start of a run, the order of its instructions, and their jumps. */
#include "xdp/lowering.h"

#include <net/ethernet.h>

enum {
    LONGEST_ROW_OF_CASES = 3
};

xdp_value xdp_value_of(struct xdp_lowering *lowering, ir_register reg) {
    if (ir_is_constant(lowering->program, reg))
        return xdp_number(ir_constant_value(lowering->program, reg));
    if (!lowering->has_value[reg])
        lowering->values[reg] = xdp_new_variable(lowering->steps, (struct xdp_variable){0});
    lowering->has_value[reg] = true;
    return lowering->values[reg];
}

static void choose_case(struct xdp_lowering *lowering, xdp_value key, const struct ir_case *cases,
                        uint32_t count, xdp_place otherwise) {
    struct xdp_steps *steps = lowering->steps;
    if (count > LONGEST_ROW_OF_CASES) {
        xdp_place upper = xdp_new_label(steps);
        xdp_jump_if(steps, key, IR_GE, xdp_number(cases[count / 2].key), upper);
        choose_case(lowering, key, cases, count / 2, otherwise);
        xdp_place_label(steps, upper);
        choose_case(lowering, key, cases + count / 2, count - count / 2, otherwise);
        return;
    }
    for (uint32_t i = 0; i < count; i++)
        xdp_jump_if(steps, key, IR_EQ, xdp_number(cases[i].key),
                    lowering->first_label + cases[i].target);
    xdp_jump(steps, otherwise);
}

static bool lower_control(struct xdp_lowering *lowering, xdp_value budget) {
    const struct ir_insn *insn = lowering->insn;
    struct xdp_steps *steps = lowering->steps;
    xdp_value a = xdp_value_of(lowering, insn->a);
    uint32_t pc = (uint32_t)(insn - lowering->program->code.items);
    switch (insn->op) {
    case IR_JUMP:
        xdp_jump(steps, lowering->first_label + insn->target);
        return true;
    case IR_BRANCH:
        xdp_jump_if(steps, a, insn->condition, xdp_value_of(lowering, insn->b),
                    lowering->first_label + insn->target);
        return true;
    case IR_SWITCH:
        if (insn->immediate)
            choose_case(lowering, a, lowering->program->cases.items + insn->target, insn->immediate,
                        lowering->first_label + pc + 1);
        return true;
    case IR_CHARGE:
        xdp_jump_if(steps, budget, IR_LT, a, xdp_drop(lowering, 0));
        xdp_assign(steps, budget, IR_SUB, budget, a);
        return true;
    default:
        return insn->op == IR_COLD || insn->op == IR_RARE || insn->op == IR_PREFETCH ||
               ir_uses_bookmark(insn);
    }
}

static bool lower_surroundings(struct xdp_lowering *lowering) {
    const struct ir_insn *insn = lowering->insn;
    struct xdp_steps *steps = lowering->steps;
    bool is_clock = insn->op >= IR_SECONDS && insn->op <= IR_MILLISECONDS;
    if (!is_clock && insn->op != IR_RANDOM && insn->op != IR_REPLICA)
        return false;
    xdp_value dst = xdp_value_of(lowering, insn->dst);
    if (xdp_filter_refuses(lowering, is_clock                ? "read the clock"
                                     : insn->op == IR_RANDOM ? "draw a random number"
                                                             : "tell the replica"))
        return true;
    if (insn->op == IR_RANDOM)
        xdp_add(steps, (struct xdp_step){XDP_STEP_HELPER, BPF_FUNC_get_prandom_u32, .dst = dst});
    else if (is_clock)
        xdp_set(steps, dst,
                xdp_load_scratch(steps, XDP_CLOCK + (insn->op - IR_SECONDS) * sizeof(uint32_t)));
    else
        xdp_set(steps, dst, xdp_number(0));
    return true;
}

static bool uses_carried(const struct xdp_lowering *lowering) {
    const struct ir_insn *insn = lowering->insn;
    const ir_register used[] = {insn->dst, insn->a, insn->b, insn->c, insn->d};
    bool uses = false;
    for (size_t i = 0; i < NV_COUNT(used); i++)
        uses |= !ir_is_constant(lowering->program, used[i]) && lowering->is_carried[used[i]];
    if (insn->op != IR_INVOKE)
        return uses;
    const struct ir_site *site = &lowering->program->sites.items[insn->immediate];
    ir_each_register (number, site->reads | site->writes)
        uses |= lowering->is_carried[insn->target + number];
    return uses;
}

static void refuse_operation(struct xdp_lowering *lowering) {
    static const char *const deeds[IR_OP_COUNT] = {
        [IR_SEND_COPY] = "send a copy of a packet",
        [IR_SEND_PART] = "send a packet and keep it too",
        [IR_HOLD] = "hold a packet",
        [IR_TAKE] = "hold a packet",
        [IR_IS_HELD] = "hold a packet",
        [IR_RECEIVE] = "pull a packet",
        [IR_SET_TIMER] = "set a timer",
        [IR_EXIT] = "exit",
    };
    if (deeds[lowering->insn->op])
        xdp_refuse(lowering, "%s", deeds[lowering->insn->op]);
    else
        xdp_refuse(lowering, "run the operation %s", ir_ops[lowering->insn->op].name);
}

static void lower_instruction(struct xdp_lowering *lowering, xdp_value budget) {
    lowering->steps->temporaries_taken = 0;
    lowering->steps->line = lowering->insn->line;
    if (lowering->filter && uses_carried(lowering))
        xdp_refuse(lowering, "keep a coprocessor's register from one packet to the next");
    else if (lowering->insn->op == IR_INVOKE)
        xdp_lower_invoke(lowering);
    else if (!lower_control(lowering, budget) && !xdp_lower_arithmetic(lowering) &&
             !lower_surroundings(lowering) && !xdp_lower_memory(lowering) &&
             !xdp_lower_range(lowering) && !xdp_lower_packet(lowering))
        refuse_operation(lowering);
}

static bool is_entry(const struct xdp_lowering *lowering, uint32_t port) {
    return lowering->filter ? port == lowering->filter->input
                            : lowering->program->ports.items[port].kind == IR_PUSH_INPUT;
}

/* Their labels are the first ones. */
static void add_entries(struct xdp_lowering *lowering) {
    const struct ir_program *program = lowering->program;
    struct xdp_steps *steps = lowering->steps;
    struct xdp_frame *frame = lowering->frame;
    for (uint32_t port = 0; port < program->ports.count; port++)
        if (is_entry(lowering, port) && nv_push(&frame->inputs, program->ports.items[port].name))
            xdp_new_label(steps);
    steps->object->failed |= frame->inputs.failed;
    if (frame->is_serial) {
        frame->lock = xdp_add_global(steps->object, XDP_OWN "lock", NULL, sizeof(uint32_t), false);
        frame->busy = xdp_trouble(lowering, "busy");
    }
    xdp_place begin = xdp_new_label(steps);
    xdp_place entry = 0;
    for (uint32_t port = 0; port < program->ports.count; port++) {
        if (!is_entry(lowering, port))
            continue;
        xdp_place_label(steps, ++entry);
        if (frame->is_serial)
            xdp_add(steps, (struct xdp_step){XDP_STEP_LOCK, .to = entry,
                                             .memory = XDP_FIRST_GLOBAL + frame->lock});
        if (frame->inputs.count == 1) {
            lowering->values[IR_CALLING_PORT] = xdp_number(port);
            lowering->has_value[IR_CALLING_PORT] = true;
        } else {
            xdp_set(steps, xdp_value_of(lowering, IR_CALLING_PORT), xdp_number(port));
        }
        xdp_jump(steps, begin);
    }
    xdp_place_label(steps, begin);
}

/* The port may yet cut a long frame up, and a program sees only the first of several buffers. */
static void hand_over_odd_frames(struct xdp_lowering *lowering) {
    struct xdp_steps *steps = lowering->steps;
    xdp_value length = xdp_result_of(steps, (struct xdp_step){.kind = XDP_STEP_LENGTH});
    xdp_jump_if(steps, xdp_with(steps, IR_SUB, length, ETH_HLEN + 1), IR_GE,
                xdp_number(lowering->filter->longest - ETH_HLEN), xdp_handover(lowering));
    if (lowering->filter->multi_buffer)
        xdp_jump_if(steps, length, IR_NE,
                    xdp_result_of(steps, (struct xdp_step){.kind = XDP_STEP_HELPER,
                                                           .op = BPF_FUNC_xdp_get_buff_len}),
                    xdp_handover(lowering));
}

void xdp_lower(struct xdp_lowering *lowering) {
    const struct ir_program *program = lowering->program;
    const struct ir_handler *push = &program->shape.handlers[IR_ON_PUSH];
    struct xdp_steps *steps = lowering->steps;
    xdp_name_outputs(lowering);
    xdp_add_memories(lowering);
    add_entries(lowering);
    if (lowering->frame->has_fate)
        xdp_store_scratch(steps, XDP_FATE, xdp_number(0));
    xdp_add_stand_ins(lowering);
    if (lowering->filter)
        hand_over_odd_frames(lowering);
    if (lowering->reads_clock)
        xdp_add(steps, (struct xdp_step){.kind = XDP_STEP_CLOCK});
    xdp_add(steps, (struct xdp_step){.kind = XDP_STEP_CLEAR_INFO});
    lowering->padding = xdp_new_variable(steps, (struct xdp_variable){0});
    xdp_set(steps, lowering->padding, xdp_number(0));
    xdp_value budget = xdp_new_variable(steps, (struct xdp_variable){0});
    xdp_set(steps, budget, xdp_number(program->shape.budget));

    lowering->first_label = steps->labels.count + 1 - push->first;
    for (uint32_t pc = push->first; pc < push->end; pc++)
        xdp_new_label(steps);
    for (uint32_t pc = push->first; pc < push->end && steps->list.count <= XDP_MOST_STEPS; pc++) {
        lowering->insn = &program->code.items[pc];
        xdp_place_label(steps, lowering->first_label + pc);
        if (lowering->arrivals[pc])
            lower_instruction(lowering, budget);
    }
}
