/* The steps that call the kernel, or need particular registers. */
#include "xdp/emitter.h"

static void read_clock(struct xdp_object *object) {
    static const uint32_t units[] = {NV_NANOSECONDS, 1000, 1000000};
    xdp_op_helper(object, BPF_FUNC_ktime_get_ns);
    for (uint32_t i = 0; i < NV_COUNT(units); i++) {
        xdp_op(object, BPF_ALU64 | BPF_MOV, BPF_REG_1, BPF_REG_0);
        if (IR_SECONDS + i == IR_MICROSECONDS)
            xdp_op_number(object, BPF_ALU64 | BPF_MOD, BPF_REG_1, NV_NANOSECONDS);
        xdp_op_number(object, BPF_ALU64 | BPF_DIV, BPF_REG_1, units[i]);
        xdp_op_memory(object, BPF_STX, sizeof(uint32_t), XDP_STATE,
                      (int32_t)(XDP_CLOCK + i * sizeof(uint32_t)), BPF_REG_1);
    }
}

static void point_at_scratch(struct xdp_object *object, xdp_register dst, uint32_t address) {
    xdp_op(object, BPF_ALU64 | BPF_MOV, dst, XDP_STATE);
    xdp_op_number(object, BPF_ALU64 | BPF_ADD, dst, address);
}

static void use_map(struct xdp_emitter *emitter, const struct xdp_step *step) {
    struct xdp_object *object = emitter->object;
    xdp_op_address(object, BPF_REG_1, XDP_MAP, step->map);
    point_at_scratch(object, BPF_REG_2, XDP_KEY);
    if (step->kind == XDP_STEP_PUT) {
        point_at_scratch(object, BPF_REG_3, XDP_VALUE);
        xdp_op_number(object, BPF_ALU64 | BPF_MOV, BPF_REG_4, step->a.number);
        xdp_op_helper(object, BPF_FUNC_map_update_elem);
    } else if (step->kind == XDP_STEP_REMOVE) {
        xdp_op_helper(object, BPF_FUNC_map_delete_elem);
    } else {
        xdp_op_helper(object, BPF_FUNC_map_lookup_elem);
        xdp_aim_at(emitter, xdp_op_jump_number(object, BPF_JMP | BPF_JEQ, BPF_REG_0, 0), step->to);
        emitter->registers.taken = 1U << BPF_REG_0;
        xdp_move_bytes(emitter, (struct xdp_pointer){XDP_STATE, XDP_VALUE},
                       (struct xdp_pointer){BPF_REG_0, 0}, step->size);
    }
}

static void take_lock(struct xdp_emitter *emitter, const struct xdp_step *step) {
    struct xdp_object *object = emitter->object;
    xdp_op_address(object, BPF_REG_1, XDP_GLOBAL, step->memory - XDP_FIRST_GLOBAL);
    /* Those who wait only read, so as not to slow the one who has it. */
    xdp_op_memory(object, BPF_LDX, sizeof(uint32_t), BPF_REG_1, 0, BPF_REG_0);
    xdp_aim_at(emitter, xdp_op_jump_number(object, BPF_JMP32 | BPF_JNE, BPF_REG_0, 0), step->to);
    xdp_op_number(object, BPF_ALU | BPF_MOV, BPF_REG_0, 1);
    xdp_op_atomic(object, BPF_XCHG, sizeof(uint32_t), BPF_REG_1, 0, BPF_REG_0);
    xdp_aim_at(emitter, xdp_op_jump_number(object, BPF_JMP32 | BPF_JNE, BPF_REG_0, 0), step->to);
}

static void tally(struct xdp_emitter *emitter, const struct xdp_step *step) {
    xdp_aim_at(emitter, xdp_op_first_value(emitter->object, emitter->frame->packets),
               XDP_CANNOT_FAIL);
    xdp_op_increment(emitter->object, (int32_t)(step->offset * sizeof(uint64_t)));
}

/* A result is in R0. */
void xdp_emit_call(struct xdp_emitter *emitter, const struct xdp_step *step) {
    struct xdp_registers *registers = &emitter->registers;
    xdp_save_for(registers, registers->at);
    if (step->kind == XDP_STEP_HELPER) {
        xdp_op(emitter->object, BPF_ALU | BPF_MOV, BPF_REG_2, xdp_read(registers, step->a));
        xdp_op(emitter->object, BPF_ALU64 | BPF_MOV, BPF_REG_1, XDP_CONTEXT);
        xdp_op_helper(emitter->object, step->op);
        emitter->has_packet = false;
    }
    xdp_forget_registers(registers);
    if (step->kind == XDP_STEP_CLOCK)
        read_clock(emitter->object);
    else if (step->kind == XDP_STEP_LOCK)
        take_lock(emitter, step);
    else if (step->kind == XDP_STEP_TALLY)
        tally(emitter, step);
    else if (step->kind != XDP_STEP_HELPER)
        use_map(emitter, step);
    if (step->dst.is_variable) {
        xdp_op(emitter->object, BPF_ALU | BPF_MOV, BPF_REG_0, BPF_REG_0);
        xdp_define(registers, step->dst, BPF_REG_0);
    }
}
