/* The instructions that make, reshape, send and end packets. All share the kernel's one buffer. */
#include "xdp/lowering.h"

#include <limits.h>
#include <net/ethernet.h>

/* New bytes in data memory, and the range of the packet that follows them. */
struct splice {
    xdp_value from, size, offset, length;
};

static xdp_value adjust(struct xdp_steps *steps, enum bpf_func_id helper, xdp_value change) {
    return xdp_result_of(steps, (struct xdp_step){XDP_STEP_HELPER, helper, .a = change});
}

static xdp_value buffer_length(struct xdp_steps *steps) {
    return xdp_result_of(steps, (struct xdp_step){.kind = XDP_STEP_LENGTH});
}

static void resize(struct xdp_steps *steps, xdp_value length, xdp_place no_buffer) {
    xdp_place done = xdp_new_label(steps);
    xdp_value change = xdp_compute(steps, IR_SUB, length, buffer_length(steps));
    xdp_jump_if(steps, change, IR_EQ, xdp_number(0), done);
    xdp_jump_if(steps, adjust(steps, BPF_FUNC_xdp_adjust_tail, change), IR_NE, xdp_number(0),
                no_buffer);
    xdp_place_label(steps, done);
}

/* Sets the padding that a packet of this length needs, and gives the sum of both. */
static xdp_value pad(struct xdp_lowering *lowering, xdp_value length) {
    struct xdp_steps *steps = lowering->steps;
    xdp_value missing = xdp_compute(steps, IR_SUB, xdp_number(ETH_HLEN), length);
    xdp_value is_short = xdp_with(steps, IR_SHR, xdp_with(steps, IR_SUB, length, ETH_HLEN), 31);
    xdp_value padding = xdp_compute(steps, IR_MUL, missing, is_short);
    xdp_set(steps, lowering->padding, padding);
    return xdp_compute(steps, IR_ADD, length, padding);
}

static void check_sendable(struct xdp_lowering *lowering) {
    if ((xdp_arrival(lowering) & XDP_MAYBE_RESHAPED) && !lowering->filter)
        xdp_jump_if(lowering->steps, lowering->padding, IR_NE, xdp_number(0),
                    xdp_trouble(lowering, "too_short"));
}

/* Puts the kept range in its place, by moving the packet's start, or failing that its bytes. */
static void move_kept_range(struct xdp_steps *steps, const struct splice *splice, xdp_value total,
                            xdp_place no_buffer) {
    xdp_place done = xdp_new_label(steps);
    xdp_place has_room = xdp_new_label(steps);
    xdp_value change = xdp_compute(steps, IR_SUB, splice->offset, splice->size);
    xdp_jump_if(steps, splice->length, IR_EQ, xdp_number(0), done);
    xdp_jump_if(steps, change, IR_EQ, xdp_number(0), done);
    xdp_jump_if(steps, adjust(steps, BPF_FUNC_xdp_adjust_head, change), IR_EQ, xdp_number(0), done);
    xdp_jump_if(steps, buffer_length(steps), IR_GE, total, has_room);
    resize(steps, total, no_buffer);
    xdp_place_label(steps, has_room);
    xdp_move(steps, XDP_PACKET, splice->size, XDP_PACKET, splice->offset, splice->length);
    xdp_place_label(steps, done);
}

static void jump_if_gone(struct xdp_lowering *lowering, xdp_place to) {
    if (xdp_may_lack_packet(lowering))
        xdp_jump_if(lowering->steps, xdp_load_scratch(lowering->steps, XDP_FATE), IR_NE,
                    xdp_number(0), to);
}

/* Whatever was deleted, there is a packet again. */
static void revive(struct xdp_lowering *lowering) {
    struct xdp_steps *steps = lowering->steps;
    if (!xdp_may_lack_packet(lowering))
        return;
    xdp_place done = xdp_new_label(steps);
    xdp_jump_if(steps, xdp_load_scratch(steps, XDP_FATE), IR_EQ, xdp_number(0), done);
    xdp_store_scratch(steps, XDP_FATE, xdp_number(0));
    xdp_add(steps, (struct xdp_step){.kind = XDP_STEP_CLEAR_INFO});
    xdp_place_label(steps, done);
}

static void splice_packet(struct xdp_lowering *lowering, const struct splice *splice) {
    struct xdp_steps *steps = lowering->steps;
    xdp_place no_buffer = xdp_drop(lowering, IR_SPLICE_NO_BUFFER);
    xdp_check_range(lowering, IR_DATA, splice->from, splice->size,
                    xdp_drop(lowering, IR_SPLICE_DATA_BOUNDS));
    xdp_check_range(lowering, IR_PACKET, splice->offset, splice->length,
                    xdp_drop(lowering, IR_SPLICE_PACKET_BOUNDS));
    xdp_value total = xdp_compute(steps, IR_ADD, splice->length, splice->size);
    xdp_jump_if(steps, total, IR_GT, xdp_number(NV_MAX_PACKET),
                xdp_drop(lowering, IR_SPLICE_TOO_LONG));
    total = pad(lowering, total);
    move_kept_range(steps, splice, total, no_buffer);
    resize(steps, total, no_buffer);
    xdp_move(steps, XDP_PACKET, xdp_number(0), lowering->memories[IR_DATA], splice->from,
             splice->size);
    revive(lowering);
}

static xdp_value load_part(struct xdp_lowering *lowering, const struct splice *splice,
                           xdp_value address) {
    struct xdp_steps *steps = lowering->steps;
    xdp_value result = xdp_copy_of(steps, xdp_number(0));
    xdp_value byte = xdp_temporary(steps);
    for (uint32_t i = 0; i < lowering->insn->width; i++) {
        xdp_place in_packet = xdp_new_label(steps);
        xdp_place done = xdp_new_label(steps);
        xdp_place outside = xdp_drop(lowering, IR_SPLICE_DATA_BOUNDS);
        xdp_value at = xdp_with(steps, IR_ADD, address, i);
        xdp_jump_if(steps, at, IR_GE, splice->size, in_packet);
        xdp_value place = xdp_compute(steps, IR_ADD, at, splice->from);
        xdp_jump_if(steps, place, IR_LT, at, outside);
        xdp_access(steps, (struct xdp_step){XDP_STEP_LOAD, .dst = byte, .a = place, .size = 1,
                                            .memory = lowering->memories[IR_DATA], .to = outside});
        xdp_jump(steps, done);

        xdp_place_label(steps, in_packet);
        outside = xdp_drop(lowering, IR_SPLICE_PACKET_BOUNDS);
        place = xdp_compute(steps, IR_ADD, xdp_compute(steps, IR_SUB, at, splice->size),
                            splice->offset);
        xdp_jump_if(steps, place, IR_LT, splice->offset, outside);
        xdp_jump_if(steps, place, IR_GE, xdp_length(lowering), outside);
        xdp_access(steps, (struct xdp_step){XDP_STEP_LOAD, .dst = byte, .a = place, .size = 1,
                                            .memory = XDP_PACKET, .to = outside});
        xdp_place_label(steps, done);
        xdp_assign(steps, result, IR_OR, xdp_with(steps, IR_SHL, result, CHAR_BIT), byte);
    }
    return result;
}

static void delete_packet(struct xdp_lowering *lowering, uint32_t which, bool is_replaced) {
    struct xdp_steps *steps = lowering->steps;
    xdp_place done = xdp_new_label(steps);
    jump_if_gone(lowering, done);
    xdp_add(steps,
            (struct xdp_step){XDP_STEP_TALLY, .offset = xdp_drop(lowering, which) & XDP_UNCOUNTED});
    if (!is_replaced)
        xdp_store_scratch(steps, XDP_FATE, xdp_number(xdp_outcome(XDP_DROP, XDP_UNCOUNTED)));
    xdp_place_label(steps, done);
}

static void create_packet(struct xdp_lowering *lowering, xdp_value length) {
    struct xdp_steps *steps = lowering->steps;
    xdp_jump_if(steps, length, IR_GT, xdp_number(NV_MAX_PACKET),
                xdp_drop(lowering, IR_CREATE_TOO_LONG));
    length = pad(lowering, length);
    resize(steps, length, xdp_drop(lowering, IR_CREATE_NO_BUFFER));
    delete_packet(lowering, IR_CREATE_REPLACED, true);
    for (struct xdp_walk walk = {.size = length, .stride = XDP_WIDEST_ACCESS};
         xdp_walk(steps, &walk);)
        xdp_access(steps, (struct xdp_step){XDP_STEP_STORE, .a = walk.at, .memory = XDP_PACKET,
                                            .size = XDP_WIDEST_ACCESS, .to = XDP_CANNOT_FAIL});
    xdp_access(steps, (struct xdp_step){
                          XDP_STEP_STORE, .a = xdp_with(steps, IR_SUB, length, XDP_WIDEST_ACCESS),
                          .memory = XDP_PACKET, .size = XDP_WIDEST_ACCESS, .to = XDP_CANNOT_FAIL});
    xdp_store_scratch(steps, XDP_FATE, xdp_number(0));
    xdp_add(steps, (struct xdp_step){.kind = XDP_STEP_CLEAR_INFO});
}

static bool may_make_packet(struct xdp_lowering *lowering) {
    if (!(xdp_arrival(lowering) & XDP_MAYBE_SENT))
        return !xdp_filter_refuses(lowering, "change the packet");
    xdp_refuse(lowering, "make a packet after sending one");
    return false;
}

/* Once the packet is gone, its fate counts, whatever outcome the handler ends with. */
bool xdp_lower_packet(struct xdp_lowering *lowering) {
    const struct ir_insn *insn = lowering->insn;
    const struct splice splice = {xdp_value_of(lowering, insn->a), xdp_value_of(lowering, insn->b),
                                  xdp_value_of(lowering, insn->c), xdp_value_of(lowering, insn->d)};
    switch (insn->op) {
    case IR_SEND:
        check_sendable(lowering);
        xdp_jump(lowering->steps, lowering->outputs[insn->immediate]);
        return true;
    case IR_DROP:
    case IR_RETIRE:
        xdp_jump(lowering->steps, xdp_drop(lowering, 0));
        return true;
    case IR_PUT:
        if (xdp_filter_refuses(lowering, "go on after sending a packet"))
            return true;
        jump_if_gone(lowering, XDP_CANNOT_FAIL);
        check_sendable(lowering);
        xdp_store_scratch(lowering->steps, XDP_FATE,
                          xdp_number(lowering->outputs[insn->immediate]));
        return true;
    case IR_DELETE:
        if (!xdp_filter_refuses(lowering, "go on after deleting a packet"))
            delete_packet(lowering, 0, false);
        return true;
    case IR_CREATE:
        if (may_make_packet(lowering))
            create_packet(lowering, splice.from);
        return true;
    case IR_SPLICE:
        if (may_make_packet(lowering))
            splice_packet(lowering, &splice);
        return true;
    case IR_LOAD_PART:
        if (!xdp_filter_refuses(lowering, "change the packet"))
            xdp_set(lowering->steps, xdp_value_of(lowering, insn->dst),
                    load_part(lowering, &splice, splice.length));
        return true;
    default:
        return false;
    }
}
