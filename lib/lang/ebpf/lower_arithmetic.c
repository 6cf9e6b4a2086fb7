/* Arithmetic, constants and jumps. */
#include "lang/ebpf/lowering.h"

static ir_register source(struct ebpf_lowering *lowering, const struct bpf_insn *insn) {
    return BPF_SRC(insn->code) == BPF_X ? ebpf_register(lowering, insn->src_reg)
                                        : ebpf_constant(lowering, (uint64_t)insn->imm);
}

void ebpf_sign_extend(struct ebpf_lowering *lowering, ir_register dst, ir_register value,
                      unsigned bits) {
    ir_register count = ebpf_constant(lowering, 64 - bits);
    ebpf_compute(lowering, IR_SHL64, dst, value, count);
    ebpf_compute(lowering, IR_SAR64, dst, dst, count);
}

static void divide(struct ebpf_lowering *lowering, const struct bpf_insn *insn, ir_register dst) {
    bool is_signed = insn->off == EBPF_SIGNED;
    enum ir_op op = BPF_OP(insn->code) == BPF_DIV ? (is_signed ? IR_SDIV64 : IR_DIV64)
                                                  : (is_signed ? IR_SMOD64 : IR_MOD64);
    ir_register divisor = source(lowering, insn);
    if (BPF_CLASS(insn->code) == BPF_ALU64) {
        ebpf_compute(lowering, op, dst, dst, divisor);
        return;
    }
    if (is_signed) {
        ebpf_sign_extend(lowering, EBPF_OLD, dst, 32);
        ebpf_sign_extend(lowering, EBPF_NEW, divisor, 32);
    } else {
        ebpf_compute(lowering, IR_MOVE, EBPF_OLD, dst, IR_ZERO);
        ebpf_compute(lowering, IR_MOVE, EBPF_NEW, divisor, IR_ZERO);
    }
    ebpf_compute(lowering, op, dst, EBPF_OLD, EBPF_NEW);
    ebpf_compute(lowering, IR_MOVE, dst, dst, IR_ZERO);
}

static void reorder_bytes(struct ebpf_lowering *lowering, const struct bpf_insn *insn,
                          ir_register dst) {
    unsigned unused = 64 - (unsigned)insn->imm;
    if (insn->code == (BPF_ALU | BPF_END | BPF_TO_LE)) {
        ebpf_compute(lowering, IR_AND64, dst, dst, ebpf_constant(lowering, UINT64_MAX >> unused));
        return;
    }
    ebpf_compute(lowering, IR_BSWAP64, dst, dst, IR_ZERO);
    ebpf_compute(lowering, IR_SHR64, dst, dst, ebpf_constant(lowering, unused));
}

/* The IR's narrow shifts do not wrap their count. */
static ir_register narrow_count(struct ebpf_lowering *lowering, const struct bpf_insn *insn) {
    if (BPF_SRC(insn->code) == BPF_K)
        return ebpf_constant(lowering, (uint32_t)insn->imm % 32);
    ebpf_compute(lowering, IR_AND, EBPF_NEW, source(lowering, insn), ebpf_constant(lowering, 31));
    return EBPF_NEW;
}

void ebpf_lower_arithmetic(struct ebpf_lowering *lowering) {
    static const enum ir_op ops[][2] = {
        [BPF_ADD >> 4] = {IR_ADD, IR_ADD64},  [BPF_SUB >> 4] = {IR_SUB, IR_SUB64},
        [BPF_MUL >> 4] = {IR_MUL, IR_MUL64},  [BPF_OR >> 4] = {IR_OR, IR_OR64},
        [BPF_AND >> 4] = {IR_AND, IR_AND64},  [BPF_LSH >> 4] = {IR_SHL, IR_SHL64},
        [BPF_RSH >> 4] = {IR_SHR, IR_SHR64},  [BPF_NEG >> 4] = {IR_SUB, IR_SUB64},
        [BPF_XOR >> 4] = {IR_XOR, IR_XOR64},  [BPF_MOV >> 4] = {IR_MOVE, IR_MOVE64},
        [BPF_ARSH >> 4] = {IR_SAR, IR_SAR64}, [BPF_END >> 4] = {0},
    };
    const struct bpf_insn *insn = ebpf_current(lowering);
    ir_register dst = ebpf_register(lowering, insn->dst_reg);
    enum ir_op op = ops[BPF_OP(insn->code) >> 4][BPF_CLASS(insn->code) == BPF_ALU64];
    switch (BPF_OP(insn->code)) {
    case BPF_DIV:
    case BPF_MOD:
        divide(lowering, insn, dst);
        break;
    case BPF_END:
        reorder_bytes(lowering, insn, dst);
        break;
    case BPF_NEG:
        ebpf_compute(lowering, op, dst, IR_ZERO, dst);
        break;
    case BPF_MOV:
        if (insn->off)
            ebpf_sign_extend(lowering, dst, source(lowering, insn), (unsigned)insn->off);
        ebpf_compute(lowering, op, dst, insn->off ? dst : source(lowering, insn), IR_ZERO);
        break;
    default:
        ebpf_compute(lowering, op, dst, dst,
                     op == IR_SHL || op == IR_SHR || op == IR_SAR ? narrow_count(lowering, insn)
                                                                  : source(lowering, insn));
    }
}

void ebpf_lower_constant(struct ebpf_lowering *lowering) {
    const struct bpf_insn *insn = ebpf_current(lowering);
    uint32_t low = (uint32_t)insn->imm;
    uint64_t value = insn->src_reg == BPF_PSEUDO_MAP_IDX ? (uint64_t)IR_MAP_HANDLES + low
                     : insn->src_reg == BPF_PSEUDO_MAP_IDX_VALUE
                         ? ir_value_address(low, 0) + (uint64_t)insn[1].imm
                     : insn->src_reg == BPF_PSEUDO_FUNC
                         ? (uint64_t)IR_FUNCTION_HANDLES + ebpf_target(insn, lowering->pc)
                         : (uint64_t)insn[1].imm << 32 | low;
    ebpf_compute(lowering, IR_MOVE64, ebpf_register(lowering, insn->dst_reg),
                 ebpf_constant(lowering, value), IR_ZERO);
}

void ebpf_lower_jump(struct ebpf_lowering *lowering) {
    static const enum ir_condition conditions[] = {
        [BPF_JEQ >> 4] = IR_EQ,         [BPF_JGT >> 4] = IR_GT,
        [BPF_JGE >> 4] = IR_GE,         [BPF_JSET >> 4] = IR_NE,
        [BPF_JNE >> 4] = IR_NE,         [BPF_JSGT >> 4] = IR_GT_SIGNED,
        [BPF_JSGE >> 4] = IR_GE_SIGNED, [BPF_JLT >> 4] = IR_LT,
        [BPF_JLE >> 4] = IR_LE,         [BPF_JSLT >> 4] = IR_LT_SIGNED,
        [BPF_JSLE >> 4] = IR_LE_SIGNED,
    };
    const struct bpf_insn *insn = ebpf_current(lowering);
    struct ir_insn jump = {.op = IR_JUMP};
    if (BPF_OP(insn->code) != BPF_JA)
        jump = (struct ir_insn){.op = BPF_CLASS(insn->code) == BPF_JMP ? IR_BRANCH64 : IR_BRANCH,
                                .condition = conditions[BPF_OP(insn->code) >> 4],
                                .a = ebpf_register(lowering, insn->dst_reg)};
    if (BPF_OP(insn->code) == BPF_JSET) {
        ebpf_compute(lowering, IR_AND64, EBPF_NEW, jump.a, source(lowering, insn));
        jump.a = EBPF_NEW;
    } else if (jump.op != IR_JUMP) {
        jump.b = source(lowering, insn);
    }
    ebpf_aim(lowering, ebpf_emit(lowering, jump),
             &ebpf_point_at(lowering->frame, ebpf_target(insn, lowering->pc))->label);
}
