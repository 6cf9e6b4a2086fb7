/* Calls of helpers. The commonest are done in line; interp/helpers.c has the rest. */
#include "lang/ebpf/lowering.h"

enum {
    MOST_TAIL_CALLS = 33,
    BYTES_PER_INSTRUCTION_SHIFT = 5,
};

static void call(struct ebpf_lowering *lowering, struct ir_insn insn) {
    insn.op = IR_HELPER;
    insn.width = (uint16_t)ebpf_stack_size(lowering->frame->depth);
    insn.reason = EBPF_FAULTS(lowering, "helper_argument", "null_pointer", "read_only");
    ebpf_emit(lowering, insn);
}

/* No range is longer than the mask, so what it hides is refused at once. */
static void charge_for_bytes(struct ebpf_lowering *lowering, ir_register size) {
    ebpf_compute(lowering, IR_AND, EBPF_NEW, size,
                 ebpf_constant(lowering, 2 * NV_MAX_VALUE_SIZE - 1));
    ebpf_compute(lowering, IR_SHR, EBPF_NEW, EBPF_NEW,
                 ebpf_constant(lowering, BYTES_PER_INSTRUCTION_SHIFT));
    ebpf_charge(lowering, EBPF_NEW);
}

static void charge_for_value(struct ebpf_lowering *lowering) {
    uint32_t known = ebpf_known_map(ebpf_origin_now(lowering, BPF_REG_1));
    uint32_t size = 0;
    nv_each (map, &lowering->object->maps)
        if (known == IR_ANY_MAP ? !map->is_global_data
                                : map == &lowering->object->maps.items[known])
            size = NV_MAX(size, (map->inner ? map->inner : map)->value_size);
    if (size >> BYTES_PER_INSTRUCTION_SHIFT)
        ebpf_charge(lowering, ebpf_constant(lowering, size >> BYTES_PER_INSTRUCTION_SHIFT));
}

static void call_plainly(struct ebpf_lowering *lowering, uint32_t number) {
    const struct ebpf_helper *helper = ebpf_helper(number);
    ir_register arguments[5] = {IR_ZERO};
    for (unsigned i = 0; i < helper->arguments; i++)
        arguments[i] = EBPF_R0 + 1 + i;
    ir_each_register (reg, helper->sizes)
        charge_for_bytes(lowering, EBPF_R0 + reg);
    call(lowering, (struct ir_insn){.immediate = number,
                                    .dst = EBPF_R0,
                                    .a = arguments[0],
                                    .b = arguments[1],
                                    .c = arguments[2],
                                    .d = arguments[3],
                                    .target = arguments[4]});
}

static void look_up_in_array(struct ebpf_lowering *lowering, uint32_t map) {
    ebpf_access(lowering, BPF_REG_2,
                (struct ir_insn){.op = IR_PEEK, .dst = EBPF_OLD, .width = sizeof(uint32_t)});
    ebpf_compute(lowering, IR_MOVE, EBPF_R0, IR_ZERO, IR_ZERO);
    uint32_t misses =
        ebpf_branch(lowering, EBPF_OLD, IR_GE,
                    ebpf_constant(lowering, lowering->object->maps.items[map].max_entries));
    ebpf_compute(lowering, IR_SHL64, EBPF_R0, EBPF_OLD, ebpf_constant(lowering, IR_SLOT_SHIFT));
    ebpf_compute(lowering, IR_OR64, EBPF_R0, EBPF_R0,
                 ebpf_constant(lowering, ir_value_address(map, 0)));
    ebpf_land_here(lowering, misses);
}

static void look_up(struct ebpf_lowering *lowering) {
    struct ebpf_origin handle = ebpf_origin_now(lowering, BPF_REG_1);
    uint32_t map = handle.kinds == EBPF_MAP ? ebpf_known_map(handle) : IR_ANY_MAP;
    switch (map == IR_ANY_MAP ? BPF_MAP_TYPE_UNSPEC : lowering->object->maps.items[map].type) {
    case BPF_MAP_TYPE_ARRAY:
    case BPF_MAP_TYPE_PERCPU_ARRAY:
        look_up_in_array(lowering, map);
        break;
    case BPF_MAP_TYPE_HASH:
    case BPF_MAP_TYPE_PERCPU_HASH:
    case BPF_MAP_TYPE_LRU_HASH:
    case BPF_MAP_TYPE_LRU_PERCPU_HASH:
    case BPF_MAP_TYPE_LPM_TRIE:
        ebpf_access(lowering, BPF_REG_2,
                    (struct ir_insn){.op = IR_LOOKUP, .dst = EBPF_R0, .immediate = map});
        break;
    default:
        call_plainly(lowering, BPF_FUNC_map_lookup_elem);
    }
}

static void call_tail(struct ebpf_lowering *lowering) {
    struct ir_program *program = lowering->program;
    ir_register one = ebpf_constant(lowering, 1);
    ebpf_compute(lowering, IR_MOVE, EBPF_R0, IR_ZERO, IR_ZERO);
    uint32_t spent =
        ebpf_branch(lowering, EBPF_TAIL_CALLS, IR_GE, ebpf_constant(lowering, MOST_TAIL_CALLS));
    call(lowering, (struct ir_insn){.immediate = IR_HELPER_TAIL_CALL_TARGET,
                                    .dst = EBPF_OLD,
                                    .a = EBPF_R0 + 2,
                                    .b = EBPF_R0 + 3});
    ebpf_compute(lowering, IR_ADD, EBPF_TAIL_CALLS, EBPF_TAIL_CALLS, one);
    uint32_t first = program->cases.count;
    for (uint32_t i = 0; i < lowering->object->programs.count; i++) {
        const struct ebpf_frame *target =
            ebpf_replacement(lowering->frame, &lowering->object->programs.items[i]);
        if (target && nv_push(&program->cases, (struct ir_case){.key = i}))
            nv_push(&lowering->fixups,
                    (struct ebpf_fixup){program->cases.count - 1, true, &target->start_label});
    }
    ebpf_emit(lowering, (struct ir_insn){.op = IR_SWITCH,
                                         .a = EBPF_OLD,
                                         .target = first,
                                         .immediate = program->cases.count - first});
    ebpf_compute(lowering, IR_SUB, EBPF_TAIL_CALLS, EBPF_TAIL_CALLS, one);
    ebpf_land_here(lowering, spent);
}

void ebpf_lower_helper(struct ebpf_lowering *lowering, uint32_t number) {
    switch (number) {
    case BPF_FUNC_map_lookup_elem:
        look_up(lowering);
        break;
    case BPF_FUNC_tail_call:
        call_tail(lowering);
        break;
    case BPF_FUNC_map_update_elem:
        charge_for_value(lowering);
        call_plainly(lowering, number);
        break;
    case BPF_FUNC_spin_lock:
    case BPF_FUNC_spin_unlock:
        ebpf_compute(lowering, IR_MOVE, EBPF_R0, IR_ZERO, IR_ZERO);
        break;
    case BPF_FUNC_get_prandom_u32:
        ebpf_compute(lowering, IR_RANDOM, EBPF_R0, IR_ZERO, IR_ZERO);
        break;
    case BPF_FUNC_get_smp_processor_id:
        ebpf_compute(lowering, IR_REPLICA, EBPF_R0, IR_ZERO, IR_ZERO);
        break;
    case BPF_FUNC_xdp_get_buff_len:
        ebpf_compute(lowering, IR_LENGTH, EBPF_R0, IR_ZERO, IR_ZERO);
        break;
    case BPF_FUNC_xdp_adjust_head:
    case BPF_FUNC_xdp_adjust_tail:
    case BPF_FUNC_xdp_adjust_meta:
        ebpf_compute(lowering, IR_LENGTH, EBPF_OLD, IR_ZERO, IR_ZERO);
        charge_for_bytes(lowering, EBPF_OLD);
        ebpf_emit(lowering, (struct ir_insn){.op = IR_RESIZE,
                                             .immediate = number,
                                             .dst = EBPF_R0,
                                             .a = EBPF_R0 + 2,
                                             .reason = EBPF_FAULTS(lowering, "no_buffer")});
        break;
    default:
        call_plainly(lowering, number);
    }
}
