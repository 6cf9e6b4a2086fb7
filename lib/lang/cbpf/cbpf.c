#include "lang/cbpf/cbpf.h"

#include "base/packet.h"

#include <stdlib.h>
#include <string.h>

/* BPF's registers and scratch words are NetIL locals. */
enum {
    LOCAL_A,
    LOCAL_X,
    LOCAL_SCRATCH,
};

enum {
    MAX_EXPRESSION = 65536
};

/* Until the end, a label is the number of a BPF instruction; one past the last rejects. */
struct translation {
    struct netil_handler *handler;
    uint32_t pc, reject;
    uint32_t output, no_match;
    bool x_is_small; /* it only ever holds an IP header's length */
};

static void emit(struct translation *t, const char *mnemonic, uint32_t operand) {
    nv_push(&t->handler->code,
            (struct netil_insn){netil_find_opcode(mnemonic), {operand}, t->pc + 1, 1});
}

static void push_indexed_address(struct translation *t, uint32_t offset) {
    /* NetIL's addition wraps; in BPF such an address is out of range. */
    if (!t->x_is_small || offset > NV_MAX_PACKET) {
        emit(t, "locload", LOCAL_X);
        emit(t, "push", UINT32_MAX - offset);
        emit(t, "jcmp.g", t->reject);
    }
    emit(t, "locload", LOCAL_X);
    emit(t, "push", offset);
    emit(t, "add", 0);
}

static bool translate_load(struct translation *t, const struct bpf_insn *insn) {
    const char *load = BPF_SIZE(insn->code) == BPF_B   ? "upload.8"
                       : BPF_SIZE(insn->code) == BPF_H ? "upload.16"
                                                       : "spload.32";
    switch (BPF_MODE(insn->code)) {
    case BPF_IMM:
        emit(t, "push", insn->k);
        break;
    case BPF_ABS:
    case BPF_MSH:
        emit(t, "push", insn->k);
        emit(t, BPF_MODE(insn->code) == BPF_MSH ? "iplen" : load, 0);
        break;
    case BPF_IND:
        push_indexed_address(t, insn->k);
        emit(t, load, 0);
        break;
    case BPF_MEM:
        if (insn->k >= BPF_MEMWORDS)
            return false;
        emit(t, "locload", LOCAL_SCRATCH + insn->k);
        break;
    case BPF_LEN:
        emit(t, "pkt.wirelen", 0);
        break;
    default:
        return false;
    }
    emit(t, "locstore", BPF_CLASS(insn->code) == BPF_LD ? LOCAL_A : LOCAL_X);
    return true;
}

static void push_second_operand(struct translation *t, const struct bpf_insn *insn) {
    if (BPF_SRC(insn->code) == BPF_X)
        emit(t, "locload", LOCAL_X);
    else
        emit(t, "push", insn->k);
}

static bool translate_arithmetic(struct translation *t, const struct bpf_insn *insn) {
    static const char *const mnemonics[16] = {
        [BPF_ADD >> 4] = "add",  [BPF_SUB >> 4] = "sub", [BPF_MUL >> 4] = "mul",
        [BPF_DIV >> 4] = "div",  [BPF_MOD >> 4] = "mod", [BPF_AND >> 4] = "and",
        [BPF_OR >> 4] = "or",    [BPF_XOR >> 4] = "xor", [BPF_LSH >> 4] = "shl",
        [BPF_RSH >> 4] = "ushr", [BPF_NEG >> 4] = "neg",
    };
    const char *mnemonic = mnemonics[BPF_OP(insn->code) >> 4];
    if (!mnemonic)
        return false;
    emit(t, "locload", LOCAL_A);
    if (BPF_OP(insn->code) != BPF_NEG)
        push_second_operand(t, insn);
    emit(t, mnemonic, 0);
    emit(t, "locstore", LOCAL_A);
    return true;
}

static bool translate_jump(struct translation *t, const struct bpf_insn *insn) {
    static const char *const mnemonics[16][2] = {
        [BPF_JEQ >> 4] = {"jcmp.eq", "jcmp.neq"},
        [BPF_JGT >> 4] = {"jcmp.g", "jcmp.le"},
        [BPF_JGE >> 4] = {"jcmp.ge", "jcmp.l"},
        [BPF_JSET >> 4] = {"j.ne", "j.eq"},
    };
    uint32_t next = t->pc + 1;
    if (BPF_OP(insn->code) == BPF_JA) {
        /* `protochain` loops with a negative distance. */
        emit(t, "jump", next + insn->k);
        return next + insn->k < t->reject;
    }
    const char *const *if_true_and_false = mnemonics[BPF_OP(insn->code) >> 4];
    if (!if_true_and_false[0] || next + NV_MAX(insn->jt, insn->jf) >= t->reject)
        return false;
    emit(t, "locload", LOCAL_A);
    push_second_operand(t, insn);
    if (BPF_OP(insn->code) == BPF_JSET)
        emit(t, "and", 0);
    if (insn->jt)
        emit(t, if_true_and_false[0], next + insn->jt);
    if (insn->jf || !insn->jt)
        emit(t, insn->jt ? "jump" : if_true_and_false[1], next + insn->jf);
    return true;
}

static void translate_return(struct translation *t, const struct bpf_insn *insn) {
    if (BPF_RVAL(insn->code) == BPF_A) {
        emit(t, "locload", LOCAL_A);
        emit(t, "j.eq", t->reject);
    }
    if (BPF_RVAL(insn->code) == BPF_A || insn->k)
        emit(t, "pkt.send", t->output);
    else
        emit(t, "pkt.drop", t->no_match);
}

static void move(struct translation *t, uint32_t from, uint32_t to) {
    emit(t, "locload", from);
    emit(t, "locstore", to);
}

static bool translate_insn(struct translation *t, const struct bpf_insn *insn) {
    switch (BPF_CLASS(insn->code)) {
    case BPF_LD:
    case BPF_LDX:
        return translate_load(t, insn);
    case BPF_ST:
    case BPF_STX:
        move(t, BPF_CLASS(insn->code) == BPF_ST ? LOCAL_A : LOCAL_X, LOCAL_SCRATCH + insn->k);
        return insn->k < BPF_MEMWORDS;
    case BPF_ALU:
        return translate_arithmetic(t, insn);
    case BPF_JMP:
        return translate_jump(t, insn);
    case BPF_RET:
        translate_return(t, insn);
        return true;
    default:
        if (BPF_MISCOP(insn->code) == BPF_TAX)
            move(t, LOCAL_A, LOCAL_X);
        else
            move(t, LOCAL_X, LOCAL_A);
        return true;
    }
}

static bool x_stays_small(const struct bpf_program *filter) {
    for (uint32_t pc = 0; pc < filter->bf_len; pc++) {
        uint16_t code = filter->bf_insns[pc].code;
        if (code == (BPF_MISC | BPF_TAX) ||
            (BPF_CLASS(code) == BPF_LDX && BPF_MODE(code) != BPF_MSH))
            return false;
    }
    return true;
}

static bool translate_all(struct translation *t, const struct bpf_program *filter, uint32_t *starts,
                          struct nv_error *error) {
    emit(t, "pop", 0);
    for (t->pc = 0; t->pc < filter->bf_len; t->pc++) {
        starts[t->pc] = t->handler->code.count;
        if (!translate_insn(t, &filter->bf_insns[t->pc]))
            return nv_fail(error, "BPF instruction %u is invalid", t->pc);
        if (t->handler->code.count >= NETIL_MAX_INSTRUCTIONS)
            return nv_fail(error, "the filter is over the limit of %d NetIL instructions",
                           NETIL_MAX_INSTRUCTIONS);
    }
    starts[t->reject] = t->handler->code.count;
    emit(t, "pkt.drop", t->no_match);
    nv_each (insn, &t->handler->code)
        if (insn->opcode->operand == NETIL_LABEL)
            insn->operands[0] = starts[insn->operands[0]];
    return true;
}

bool cbpf_translate(const struct bpf_program *filter, struct netil_module *module,
                    struct nv_error *error) {
    netil_add_port(module, "in", IR_PUSH_INPUT);
    struct translation t = {
        .handler = &module->handlers[IR_ON_PUSH],
        .reject = filter->bf_len,
        .output = netil_add_port(module, "out", IR_PUSH_OUTPUT),
        .no_match = netil_add_reason(module, "no_match"),
        .x_is_small = x_stays_small(filter),
    };
    /* In BPF a read past the packet or a division by zero is just a miss. */
    module->fault_reason = (struct netil_name){"no_match"};
    t.handler->locals = LOCAL_SCRATCH + BPF_MEMWORDS;
    uint32_t *starts = calloc((size_t)filter->bf_len + 1, sizeof *starts);
    bool translated = starts ? translate_all(&t, filter, starts, error) : nv_fail_memory(error);
    free(starts);
    return translated && (!netil_out_of_memory(module) || nv_fail_memory(error));
}

/* For live traffic libpcap reads some facts from offsets that only Linux's own BPF serves. */
static bool asks_the_kernel(const struct bpf_program *filter) {
    const uint32_t first_ancillary_offset = 0xfffff000;
    for (uint32_t pc = 0; pc < filter->bf_len; pc++) {
        const struct bpf_insn *insn = &filter->bf_insns[pc];
        if (BPF_CLASS(insn->code) == BPF_LD && BPF_MODE(insn->code) == BPF_ABS &&
            insn->k >= first_ancillary_offset)
            return true;
    }
    return false;
}

bool cbpf_compile(const char *expression, pcap_t *source, struct netil_module *module,
                  struct nv_error *error) {
    if (strlen(expression) > MAX_EXPRESSION)
        return nv_fail(error, "the expression is longer than the limit of %d bytes",
                       MAX_EXPRESSION);
    pcap_t *handle = source ? source : pcap_open_dead(DLT_EN10MB, NV_MAX_PACKET);
    if (!handle)
        return nv_fail_memory(error);
    /* As tcpdump does for a file: optimise, and take the netmask to be 0. */
    struct bpf_program filter;
    bool compiled = pcap_compile(handle, &filter, expression, 1, 0) == 0;
    if (compiled) {
        compiled = !source && asks_the_kernel(&filter)
                       ? nv_fail(error, "inbound, outbound and ifindex are not in the packet; test "
                                        "an address instead, as in 'ether src'")
                       : cbpf_translate(&filter, module, error);
        pcap_freecode(&filter);
    } else {
        nv_error_set(error, "%s, in '%.200s'", pcap_geterr(handle), expression);
    }
    if (!source)
        pcap_close(handle);
    return compiled;
}
