/* The program as a whole, and its frames. A function's code stands where it is called. */
#include "lang/ebpf/lowering.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_ITERATIONS = 1 << 23 /* of bpf_loop() */
};

static void lower_frames(struct ebpf_lowering *lowering, struct ebpf_frame *original);

static void set(struct ebpf_lowering *lowering, ir_register variable, uint64_t value) {
    ebpf_compute(lowering, IR_MOVE64, variable, ebpf_constant(lowering, value), IR_ZERO);
}

static void lower_callee(struct ebpf_lowering *lowering, struct ebpf_frame *callee) {
    lower_frames(lowering, callee);
    lowering->frame = callee->caller;
    lowering->pc = callee->call;
}

static void lower_loop(struct ebpf_lowering *lowering, struct ebpf_frame *callback) {
    uint32_t depth = lowering->frame->depth;
    ir_register index = ebpf_level_variable(depth, EBPF_LOOP_INDEX);
    ir_register count = ebpf_level_variable(depth, EBPF_LOOP_COUNT);
    set(lowering, EBPF_R0, (uint64_t)-EINVAL);
    uint32_t has_flags = ebpf_branch(lowering, EBPF_R0 + 4, IR_NE, IR_ZERO);
    set(lowering, EBPF_R0, (uint64_t)-E2BIG);
    ebpf_compute(lowering, IR_MOVE, count, EBPF_R0 + 1, IR_ZERO);
    uint32_t is_too_long =
        ebpf_branch(lowering, count, IR_GT, ebpf_constant(lowering, MOST_ITERATIONS));
    set(lowering, index, 0);
    ebpf_compute(lowering, IR_MOVE64, ebpf_level_variable(depth, EBPF_LOOP_ARGUMENT), EBPF_R0 + 3,
                 IR_ZERO);
    uint32_t head = lowering->program->code.count;
    ebpf_charge(lowering, IR_ZERO);
    uint32_t is_done = ebpf_branch(lowering, index, IR_GE, count);
    ebpf_compute(lowering, IR_MOVE, EBPF_R0 + 1, index, IR_ZERO);
    ebpf_compute(lowering, IR_MOVE64, EBPF_R0 + 2, ebpf_level_variable(depth, EBPF_LOOP_ARGUMENT),
                 IR_ZERO);
    ebpf_compute(lowering, IR_ADD, index, index, ebpf_constant(lowering, 1));
    lower_callee(lowering, callback);
    ebpf_emit(lowering,
              (struct ir_insn){.op = IR_BRANCH, .condition = IR_EQ, .a = EBPF_R0, .target = head});
    ebpf_land_here(lowering, is_done);
    ebpf_compute(lowering, IR_MOVE, EBPF_R0, index, IR_ZERO);
    ebpf_land_here(lowering, has_flags);
    ebpf_land_here(lowering, is_too_long);
}

/* Returns whether the origins go on to the next instruction. */
static bool lower_control(struct ebpf_lowering *lowering, const struct bpf_insn *insn) {
    struct ebpf_frame *frame = lowering->frame;
    struct ebpf_frame *callee = ebpf_point_at(frame, lowering->pc)->callee;
    uint32_t helper = ebpf_called_helper(insn);
    if (ebpf_is_jump(insn)) {
        ebpf_lower_jump(lowering);
        return BPF_OP(insn->code) != BPF_JA;
    }
    if (helper && helper != BPF_FUNC_loop) {
        ebpf_lower_helper(lowering, helper);
        return true;
    }
    if (BPF_OP(insn->code) == BPF_EXIT)
        ebpf_aim(lowering, ebpf_jump(lowering), &frame->original->end_label);
    else if (!callee)
        ebpf_emit(lowering,
                  (struct ir_insn){.op = IR_DROP, .reason = EBPF_FAULTS(lowering, "call_depth")});
    else if (helper)
        lower_loop(lowering, callee);
    else
        lower_callee(lowering, callee);
    return false;
}

static bool lower_instruction(struct ebpf_lowering *lowering) {
    const struct bpf_insn *insn = ebpf_current(lowering);
    if (ebpf_is_control(insn))
        return lower_control(lowering, insn);
    if (BPF_CLASS(insn->code) == BPF_ALU || BPF_CLASS(insn->code) == BPF_ALU64)
        ebpf_lower_arithmetic(lowering);
    else if (BPF_CLASS(insn->code) == BPF_LD)
        ebpf_lower_constant(lowering);
    else
        ebpf_lower_memory(lowering);
    return true;
}

/* No register may show what an earlier packet left in it. */
static void enter(struct ebpf_lowering *lowering, struct ebpf_frame *frame) {
    frame->start_label = lowering->program->code.count;
    if (frame->kind == EBPF_IN_PROGRAM)
        ebpf_charge(lowering, IR_ZERO);
    for (unsigned reg = frame->kind == EBPF_IN_PROGRAM ? BPF_REG_0 : BPF_REG_6; reg < BPF_REG_10;
         reg++)
        set(lowering, ebpf_register(lowering, reg), reg == BPF_REG_1 ? IR_CONTEXT_ADDRESS : 0);
    if (frame->entry != frame->first)
        ebpf_aim(lowering, ebpf_jump(lowering), &ebpf_point_at(frame, frame->entry)->label);
}

static void lower_frame(struct ebpf_lowering *lowering, struct ebpf_frame *frame) {
    struct ebpf_origins origins;
    lowering->frame = frame;
    lowering->pc = frame->entry;
    enter(lowering, frame);
    for (uint32_t pc = frame->first, is_reached = false; pc < frame->end;) {
        struct ebpf_point *point = ebpf_point_at(frame, pc);
        if (point->origins)
            memcpy(&origins, point->origins, ebpf_origins_size(frame->depth));
        if (!point->origins && !is_reached) {
            pc++;
            continue;
        }
        lowering->pc = pc;
        lowering->origins = &origins;
        point->label = lowering->program->code.count;
        if (point->is_loop_head)
            ebpf_charge(lowering, IR_ZERO);
        is_reached = lower_instruction(lowering);
        if (is_reached)
            ebpf_advance(lowering->object, pc, frame->depth, &origins);
        pc += ebpf_length(&lowering->object->code.items[pc]);
    }
    lowering->origins = NULL;
}

static void lower_frames(struct ebpf_lowering *lowering, struct ebpf_frame *original) {
    for (struct ebpf_frame *frame = original; frame; frame = frame->next)
        lower_frame(lowering, frame);
    original->end_label = lowering->program->code.count;
}

static struct ir_map describe(const struct ebpf_map *map) {
    bool is_array = map->type == BPF_MAP_TYPE_ARRAY || map->type == BPF_MAP_TYPE_PERCPU_ARRAY;
    bool holds_references = map->inner || map->type == BPF_MAP_TYPE_PROG_ARRAY ||
                            map->type == BPF_MAP_TYPE_DEVMAP ||
                            map->type == BPF_MAP_TYPE_DEVMAP_HASH;
    return (struct ir_map){map->key_size, map->value_size, is_array ? map->max_entries : 0,
                           holds_references || (map->flags & BPF_F_RDONLY_PROG)};
}

static void lower_program(struct ebpf_lowering *lowering) {
    const struct ebpf_object *object = lowering->object;
    struct ir_program *program = lowering->program;
    struct ebpf_frame *root = lowering->flow->frames.items[0];
    program->shape = (struct ir_shape){
        .variable_count = ebpf_level_variable(lowering->flow->deepest + 1, 0),
        .is_wide = true,
        .lane_count = IR_DROP_LANE + 1,
        .data_size = sizeof(struct ir_xdp_state),
        .budget = IR_DEFAULT_BUDGET,
    };
    nv_buffer_append(&program->source_name, object->source_names.items, object->source_names.count);
    nv_each (map, &object->maps)
        nv_push(&program->maps, describe(map));
    ebpf_declare_ports(lowering);
    for (int kind = 0; kind < IR_HANDLER_COUNT; kind++) {
        uint32_t first = program->code.count;
        lowering->pc = root->entry;
        if (kind == IR_ON_PUSH) {
            ebpf_begin_packet(lowering);
            lower_frames(lowering, root);
            ebpf_lower_verdict(lowering);
        } else {
            ebpf_emit(lowering, (struct ir_insn){
                                    .op = IR_DROP,
                                    .reason = ebpf_reasons(
                                        lowering, false, (const char *const[]){"xdp_drop", NULL})});
        }
        program->shape.handlers[kind] = (struct ir_handler){first, program->code.count};
    }
}

static bool check_maps(const struct ebpf_object *object, struct nv_error *error) {
    nv_each (map, &object->maps)
        if (!ebpf_check_map(map, error))
            return nv_fail_in(error, "%s", object->path);
    return true;
}

static bool finish(struct ebpf_lowering *lowering, struct nv_error *error) {
    struct ir_program *program = lowering->program;
    if (!ir_out_of_memory(program) && !lowering->fixups.failed)
        ebpf_resolve_jumps(lowering);
    if (ir_out_of_memory(program) || lowering->fixups.failed)
        return nv_fail_memory(error);
    if (!ir_verify(program, error))
        return nv_fail_in(error, "%s", lowering->object->path);
    ir_prune(program);
    return true;
}

bool ebpf_lower(const struct ebpf_object *object, const struct ebpf_program *entry,
                const struct ebpf_interface *interfaces, uint32_t interface_count,
                struct ir_program *program, struct nv_error *error) {
    struct ebpf_flow flow = {.object = object, .error = error};
    struct ebpf_lowering lowering = {object, &flow, interfaces, interface_count,
                                     .program = program};
    bool lowered = ebpf_follow(&flow, entry) && check_maps(object, error);
    if (lowered) {
        lower_program(&lowering);
        lowered = finish(&lowering, error);
    }
    free(lowering.fixups.items);
    ebpf_flow_free(&flow);
    return lowered;
}
