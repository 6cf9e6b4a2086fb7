/* Which instructions and helpers there are; see RFC 9669. */
#pragma once

#include "lang/ebpf/object.h"

enum {
    EBPF_SIGN_EXTEND = 0x80, /* a mode of loads */
    EBPF_SIGNED = 1,         /* the offset of a division */
};

enum ebpf_helper_trait {
    EBPF_KNOWN = 1 << 0,
    EBPF_WRITES = 1 << 1, /* through an argument */
    EBPF_RESIZES = 1 << 2,
    EBPF_REDIRECTS = 1 << 3,
    EBPF_RESERVES = 1 << 4,
};

struct ebpf_helper {
    uint8_t arguments, traits;
    uint8_t sizes; /* a mask of the registers that say how much work it is */
};

/* NULL for one that is not supported. */
const struct ebpf_helper *ebpf_helper(uint32_t number);

/* Checks the instruction at `pc`. The functions below take only those that have passed. */
bool ebpf_check(const struct ebpf_object *object, uint32_t pc, const bool *is_target,
                struct nv_error *error);

/* The helper that it calls, or 0. */
uint32_t ebpf_called_helper(const struct bpf_insn *insn);

static inline bool ebpf_is_control(const struct bpf_insn *insn) {
    return BPF_CLASS(insn->code) == BPF_JMP || BPF_CLASS(insn->code) == BPF_JMP32;
}

static inline bool ebpf_is_jump(const struct bpf_insn *insn) {
    return ebpf_is_control(insn) && BPF_OP(insn->code) != BPF_CALL &&
           BPF_OP(insn->code) != BPF_EXIT;
}

static inline bool ebpf_is_local_call(const struct bpf_insn *insn) {
    return insn->code == (BPF_JMP | BPF_CALL) && insn->src_reg == BPF_PSEUDO_CALL;
}

/* Of a jump, a local call or a function's address. Before the check it may be any number. */
static inline uint32_t ebpf_target(const struct bpf_insn *insn, uint32_t pc) {
    bool is_near = ebpf_is_jump(insn) && insn->code != (BPF_JMP32 | BPF_JA);
    return pc + 1 + (uint32_t)(is_near ? insn->off : insn->imm);
}

static inline uint32_t ebpf_length(const struct bpf_insn *insn) {
    return BPF_CLASS(insn->code) == BPF_LD ? 2 : 1;
}

static inline uint16_t ebpf_width(const struct bpf_insn *insn) {
    static const uint8_t widths[] = {4, 2, 1, 8};
    return widths[BPF_SIZE(insn->code) >> 3];
}
