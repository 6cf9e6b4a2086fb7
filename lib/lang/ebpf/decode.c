#include "lang/ebpf/decode.h"

#include "ir/xdp.h"

const struct ebpf_helper *ebpf_helper(uint32_t number) {
#define HELPER(name, arguments, traits, sizes)                                                     \
    [BPF_FUNC_##name] = { arguments, EBPF_KNOWN | (traits), sizes }
    static const struct ebpf_helper helpers[] = {
        HELPER(map_lookup_elem, 2, 0, 0),
        HELPER(map_update_elem, 4, 0, 0),
        HELPER(map_delete_elem, 2, 0, 0),
        HELPER(spin_lock, 1, 0, 0),
        HELPER(spin_unlock, 1, 0, 0),
        HELPER(ktime_get_ns, 0, 0, 0),
        HELPER(ktime_get_boot_ns, 0, 0, 0),
        HELPER(ktime_get_coarse_ns, 0, 0, 0),
        HELPER(ktime_get_tai_ns, 0, 0, 0),
        HELPER(get_prandom_u32, 0, 0, 0),
        HELPER(get_smp_processor_id, 0, 0, 0),
        HELPER(trace_printk, 5, 0, 1 << 2),
        HELPER(trace_vprintk, 4, 0, 1 << 2),
        HELPER(tail_call, 3, 0, 0),
        HELPER(loop, 4, 0, 0),
        HELPER(redirect, 2, EBPF_REDIRECTS, 0),
        HELPER(redirect_map, 3, EBPF_REDIRECTS, 0),
        HELPER(fib_lookup, 4, EBPF_WRITES, 0),
        HELPER(csum_diff, 5, 0, 1 << 2 | 1 << 4),
        HELPER(xdp_adjust_head, 2, EBPF_RESIZES, 0),
        HELPER(xdp_adjust_tail, 2, EBPF_RESIZES, 0),
        HELPER(xdp_adjust_meta, 2, EBPF_RESIZES, 0),
        HELPER(xdp_get_buff_len, 1, 0, 0),
        HELPER(xdp_load_bytes, 4, EBPF_WRITES, 1 << 4),
        HELPER(xdp_store_bytes, 4, 0, 1 << 4),
        HELPER(ringbuf_output, 4, 0, 1 << 3),
        HELPER(ringbuf_reserve, 3, EBPF_RESERVES, 1 << 2),
        HELPER(ringbuf_submit, 2, 0, 0),
        HELPER(ringbuf_discard, 2, 0, 0),
        HELPER(ringbuf_query, 2, 0, 0),
        HELPER(perf_event_output, 5, 0, 1 << 5),
    };
    return number < NV_COUNT(helpers) && helpers[number].traits ? &helpers[number] : NULL;
}

uint32_t ebpf_called_helper(const struct bpf_insn *insn) {
    if (insn->code == (BPF_JMP | BPF_CALL | BPF_X))
        return (uint32_t)insn[-1].imm;
    return insn->code == (BPF_JMP | BPF_CALL) && !insn->src_reg ? (uint32_t)insn->imm : 0;
}

static bool has_one_source(const struct bpf_insn *insn) {
    return BPF_SRC(insn->code) == BPF_X ? !insn->imm : !insn->src_reg;
}

static bool is_valid_arithmetic(const struct bpf_insn *insn) {
    bool is_wide = BPF_CLASS(insn->code) == BPF_ALU64;
    bool has_register = BPF_SRC(insn->code) == BPF_X;
    switch (BPF_OP(insn->code)) {
    case BPF_END:
        return !(is_wide && has_register) && !insn->src_reg && !insn->off &&
               (insn->imm == 16 || insn->imm == 32 || insn->imm == 64);
    case BPF_NEG:
        return !has_register && !insn->src_reg && !insn->off && !insn->imm;
    case BPF_MOV:
        return has_one_source(insn) &&
               (!insn->off || (has_register && (insn->off == 8 || insn->off == 16 ||
                                                (is_wide && insn->off == 32))));
    case BPF_DIV:
    case BPF_MOD:
        return has_one_source(insn) && (!insn->off || insn->off == EBPF_SIGNED);
    default:
        return BPF_OP(insn->code) < BPF_END && has_one_source(insn) && !insn->off;
    }
}

static bool is_valid_atomic(const struct bpf_insn *insn) {
    int32_t operation = insn->imm & ~BPF_FETCH;
    return ebpf_width(insn) >= sizeof(uint32_t) &&
           (operation == BPF_ADD || operation == BPF_OR || operation == BPF_AND ||
            operation == BPF_XOR || insn->imm == BPF_XCHG || insn->imm == BPF_CMPXCHG);
}

static bool is_valid_control(const struct bpf_insn *insn) {
    bool is_wide = BPF_CLASS(insn->code) == BPF_JMP;
    bool is_plain = BPF_SRC(insn->code) == BPF_K && !insn->dst_reg;
    switch (BPF_OP(insn->code)) {
    case BPF_JA:
        return is_plain && !insn->src_reg && (is_wide ? !insn->imm : !insn->off);
    case BPF_CALL:
        return is_wide && !insn->off && (is_plain || BPF_SRC(insn->code) == BPF_X) &&
               insn->src_reg <= BPF_PSEUDO_KFUNC_CALL;
    case BPF_EXIT:
        return is_wide && is_plain && !insn->src_reg && !insn->off && !insn->imm;
    default:
        return BPF_OP(insn->code) <= BPF_JSLE && has_one_source(insn);
    }
}

static bool is_valid(const struct bpf_insn *insn, uint32_t left) {
    uint8_t mode = BPF_MODE(insn->code);
    if (insn->dst_reg > BPF_REG_10 || insn->src_reg > BPF_REG_10)
        return false;
    switch (BPF_CLASS(insn->code)) {
    case BPF_ALU:
    case BPF_ALU64:
        return is_valid_arithmetic(insn);
    case BPF_LD:
        return insn->code == (BPF_LD | BPF_IMM | BPF_DW) && !insn->off && left > 1 &&
               !insn[1].code && !insn[1].dst_reg && !insn[1].src_reg && !insn[1].off;
    case BPF_LDX:
        return !insn->imm &&
               (mode == BPF_MEM || (mode == EBPF_SIGN_EXTEND && BPF_SIZE(insn->code) != BPF_DW));
    case BPF_ST:
        return mode == BPF_MEM && !insn->src_reg;
    case BPF_STX:
        return mode == BPF_MEM ? !insn->imm : mode == BPF_ATOMIC && is_valid_atomic(insn);
    default:
        return is_valid_control(insn);
    }
}

/* What Linux has, or once had, beyond the instructions above. */
static const char *extension_name(const struct bpf_insn *insn) {
    enum {
        MAY_GOTO = BPF_JMP | 0xe0,
        ARENA_CAST = 1,
        LOAD_ACQUIRE = 0x100,
        STORE_RELEASE = 0x110,
    };
    uint8_t mode = BPF_MODE(insn->code);
    if (BPF_CLASS(insn->code) == BPF_LD && (mode == BPF_ABS || mode == BPF_IND))
        return "the packet access of socket filters (LD_ABS, LD_IND)";
    if (insn->code == MAY_GOTO)
        return "may_goto (cond_break, can_loop)";
    if (insn->code == (BPF_JMP | BPF_JA | BPF_X))
        return "an indirect jump";
    if (insn->code == (BPF_ALU64 | BPF_MOV | BPF_X) && insn->off == ARENA_CAST)
        return "a pointer into an arena";
    if (BPF_CLASS(insn->code) == BPF_STX && mode == BPF_ATOMIC &&
        (insn->imm == LOAD_ACQUIRE || insn->imm == STORE_RELEASE))
        return "load-acquire or store-release";
    return NULL;
}

static bool writes_frame_pointer(const struct bpf_insn *insn) {
    if (BPF_CLASS(insn->code) == BPF_STX)
        return (insn->imm & BPF_FETCH) && insn->imm != BPF_CMPXCHG && insn->src_reg == BPF_REG_10;
    return BPF_CLASS(insn->code) != BPF_ST && !ebpf_is_control(insn) && insn->dst_reg == BPF_REG_10;
}

static bool check_constant(const struct ebpf_object *object, uint32_t pc, struct nv_error *error) {
    const struct bpf_insn *insn = &object->code.items[pc];
    if (!insn->src_reg)
        return true;
    if (insn->src_reg == BPF_PSEUDO_FUNC)
        return ebpf_target(insn, pc) < object->code.count ||
               nv_fail(error, "the function lies outside the code");
    if (insn->src_reg != BPF_PSEUDO_MAP_IDX && insn->src_reg != BPF_PSEUDO_MAP_IDX_VALUE)
        return nv_fail(error, "a file descriptor or variable of the kernel is not supported");
    if ((uint32_t)insn->imm >= object->maps.count)
        return nv_fail(error, "the map does not exist");
    return ebpf_check_map(&object->maps.items[insn->imm], error);
}

static bool check_call(const struct ebpf_object *object, uint32_t pc, const bool *is_target,
                       struct nv_error *error) {
    const struct bpf_insn *insn = &object->code.items[pc];
    if (BPF_SRC(insn->code) == BPF_X &&
        (pc == object->notes[pc].first || is_target[pc] ||
         insn[-1].code != (BPF_ALU64 | BPF_MOV | BPF_K) || insn[-1].dst_reg != insn->dst_reg))
        return nv_fail(error, "a call through a pointer is not supported; compile with -O2");
    if (ebpf_is_local_call(insn))
        return ebpf_target(insn, pc) < object->code.count ||
               nv_fail(error, "the call leads outside the code");
    if (insn->src_reg)
        return nv_fail(error, "the kernel's functions (kfuncs) are not supported");
    uint32_t helper = ebpf_called_helper(insn);
    if (ebpf_helper(helper))
        return true;
    return helper < IR_HELPER_TAIL_CALL_TARGET && *ir_helper_name(helper)
               ? nv_fail(error, "the helper %s is not supported", ir_helper_name(helper))
               : nv_fail(error, "helper number %u is not supported", helper);
}

bool ebpf_check(const struct ebpf_object *object, uint32_t pc, const bool *is_target,
                struct nv_error *error) {
    const struct bpf_insn *insn = &object->code.items[pc];
    const struct ebpf_note *note = &object->notes[pc];
    if (note->refusal)
        return nv_fail(error, "%s", object->refusals.items + note->refusal);
    if (extension_name(insn))
        return nv_fail(error, "%s is not supported", extension_name(insn));
    if (!is_valid(insn, note->end - pc))
        return nv_fail(error, "the instruction with opcode 0x%02x is not one of RFC 9669",
                       insn->code);
    if (writes_frame_pointer(insn))
        return nv_fail(error, "r10, the frame pointer, cannot be written");
    if (ebpf_is_jump(insn) && ebpf_target(insn, pc) - note->first >= note->end - note->first)
        return nv_fail(error, "the jump leads outside its function");
    bool ends =
        ebpf_is_control(insn) && (BPF_OP(insn->code) == BPF_JA || BPF_OP(insn->code) == BPF_EXIT);
    if (!ends && pc + ebpf_length(insn) >= note->end)
        return nv_fail(error, "the function runs past its end");
    if (BPF_CLASS(insn->code) == BPF_LD)
        return check_constant(object, pc, error);
    return !ebpf_is_control(insn) || BPF_OP(insn->code) != BPF_CALL ||
           check_call(object, pc, is_target, error);
}
