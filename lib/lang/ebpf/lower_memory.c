/* Loads, stores and atomic operations. */
#include "lang/ebpf/lowering.h"

static void fault(struct ebpf_lowering *lowering, const char *name) {
    ebpf_emit(lowering, (struct ir_insn){.op = IR_DROP, .reason = EBPF_FAULTS(lowering, name)});
}

static int32_t offset_of(const struct ir_insn *access) {
    return access->op == IR_LOOKUP ? 0 : (int32_t)access->immediate;
}

static void load_field(struct ebpf_lowering *lowering, ir_register dst, uint32_t offset) {
    ir_register start = ebpf_constant(lowering, IR_PACKET_ADDRESS);
    switch (offset) {
    case offsetof(struct xdp_md, data):
        ebpf_compute(lowering, IR_MOVE, dst, start, IR_ZERO);
        break;
    case offsetof(struct xdp_md, data_end):
        ebpf_compute(lowering, IR_LENGTH, dst, IR_ZERO, IR_ZERO);
        ebpf_compute(lowering, IR_ADD64, dst, dst, start);
        break;
    case offsetof(struct xdp_md, data_meta):
        ebpf_load_run(lowering, dst, offsetof(struct ir_xdp_run, meta_size));
        ebpf_compute(lowering, IR_SUB64, dst, start, dst);
        break;
    case offsetof(struct xdp_md, ingress_ifindex):
        ebpf_compute(lowering, IR_MOVE, dst, EBPF_INGRESS, IR_ZERO);
        break;
    default:
        ebpf_compute(lowering,
                     offset == offsetof(struct xdp_md, rx_queue_index) ? IR_REPLICA : IR_MOVE, dst,
                     IR_ZERO, IR_ZERO);
    }
}

/* The context is not in memory: each field is worked out when it is read. */
static void access_context(struct ebpf_lowering *lowering, struct ebpf_origin origin,
                           const struct ir_insn *access) {
    uint32_t jumps[sizeof(struct xdp_md) / sizeof(uint32_t)];
    uint32_t count = 0;
    uint32_t known = ebpf_known_address(origin, offset_of(access));
    bool is_valid = access->op == IR_PEEK && access->width == sizeof(uint32_t);
    uint32_t field = known - IR_CONTEXT_ADDRESS;
    if (is_valid && origin.kinds == EBPF_CONTEXT && field < sizeof(struct xdp_md) &&
        field % sizeof(uint32_t) == 0) {
        load_field(lowering, access->dst, field);
        return;
    }
    for (uint32_t offset = 0; is_valid && offset < sizeof(struct xdp_md);
         offset += sizeof(uint32_t)) {
        if (known && known != IR_CONTEXT_ADDRESS + offset)
            continue;
        uint32_t other = ebpf_branch(lowering, access->a, IR_NE,
                                     ebpf_constant(lowering, (uint64_t)IR_CONTEXT_ADDRESS + offset -
                                                                 (uint64_t)offset_of(access)));
        load_field(lowering, access->dst, offset);
        jumps[count++] = ebpf_jump(lowering);
        ebpf_land_here(lowering, other);
    }
    if (!count && origin.kinds == EBPF_CONTEXT)
        ebpf_warn(lowering,
                  "the context is struct xdp_md, whose fields can only be read, each whole");
    fault(lowering, "context_bounds");
    while (count)
        ebpf_land_here(lowering, jumps[--count]);
}

static void access_area(struct ebpf_lowering *lowering, struct ebpf_origin origin,
                        enum ir_area area, struct ir_insn access) {
    static const char *const names[IR_AREA_COUNT] = {"record_bounds", "stack_bounds", "meta_bounds",
                                                     "packet_bounds", "map_bounds"};
    access.area = area;
    access.target = area == IR_AREA_STACK ? ebpf_stack_size(lowering->frame->depth)
                    : area == IR_AREA_MAP ? ebpf_known_map(origin)
                                          : 0;
    access.reason = EBPF_FAULTS(lowering, names[area], "null_pointer", "read_only");
    uint32_t known =
        origin.kinds == EBPF_STACK ? ebpf_known_address(origin, offset_of(&access)) : 0;
    if (known && known - IR_STACK_ADDRESS > access.target - access.width)
        ebpf_warn(lowering, "the address lies outside the stack");
    ebpf_emit(lowering, access);
}

/* Passes over the access that follows, unless the address is below `end`. */
static uint32_t skip_from(struct ebpf_lowering *lowering, const struct ir_insn *access,
                          uint64_t end) {
    ebpf_compute(lowering, IR_ADD64, EBPF_ADDRESS, access->a,
                 ebpf_constant(lowering, (uint64_t)offset_of(access)));
    return ebpf_branch(lowering, EBPF_ADDRESS, IR_GE, ebpf_constant(lowering, end));
}

void ebpf_access(struct ebpf_lowering *lowering, unsigned pointer, struct ir_insn access) {
    static const struct {
        enum ebpf_kind kind;
        uint64_t end;
    } choices[] = {{EBPF_CONTEXT, IR_RECORD_ADDRESS}, {EBPF_RECORD, IR_STACK_ADDRESS},
                   {EBPF_STACK, IR_META_ADDRESS},     {EBPF_META, IR_PACKET_ADDRESS},
                   {EBPF_PACKET, 1ULL << 32},         {EBPF_VALUE, 0}};
    struct ebpf_origin origin = ebpf_origin_now(lowering, pointer);
    unsigned left = origin.kinds & (EBPF_AREAS | EBPF_CONTEXT);
    access.a = ebpf_register(lowering, pointer);
    if (!left) {
        bool is_stale = origin.kinds & EBPF_STALE;
        ebpf_warn(lowering, is_stale ? "the pointer is from before the packet was resized"
                                     : "the address comes from no pointer");
        fault(lowering, is_stale ? "stale_pointer" : "not_a_pointer");
    }
    uint32_t jumps[NV_COUNT(choices)];
    uint32_t count = 0;
    for (size_t i = 0; left; i++) {
        if (!(left & choices[i].kind))
            continue;
        left &= ~choices[i].kind;
        uint32_t other = left ? skip_from(lowering, &access, choices[i].end) : 0;
        if (choices[i].kind == EBPF_CONTEXT)
            access_context(lowering, origin, &access);
        else
            access_area(lowering, origin, __builtin_ctz(choices[i].kind), access);
        if (left) {
            jumps[count++] = ebpf_jump(lowering);
            ebpf_land_here(lowering, other);
        }
    }
    while (count)
        ebpf_land_here(lowering, jumps[--count]);
}

/* No other lcore uses this replica's memory, so a load and a store are atomic. */
static void lower_atomic(struct ebpf_lowering *lowering, const struct bpf_insn *insn,
                         struct ir_insn store) {
    int32_t operation = insn->imm & ~BPF_FETCH;
    ebpf_access(
        lowering, insn->dst_reg,
        (struct ir_insn){
            .op = IR_PEEK, .dst = EBPF_OLD, .width = store.width, .immediate = store.immediate});
    if (insn->imm == BPF_CMPXCHG) {
        uint32_t differs =
            ebpf_emit(lowering, (struct ir_insn){.op = store.width == sizeof(uint64_t) ? IR_BRANCH64
                                                                                       : IR_BRANCH,
                                                 .condition = IR_NE,
                                                 .a = EBPF_OLD,
                                                 .b = EBPF_R0});
        ebpf_access(lowering, insn->dst_reg, store);
        ebpf_land_here(lowering, differs);
        ebpf_compute(lowering, IR_MOVE64, EBPF_R0, EBPF_OLD, IR_ZERO);
        return;
    }
    if (insn->imm != BPF_XCHG) {
        ebpf_compute(lowering,
                     operation == BPF_ADD   ? IR_ADD64
                     : operation == BPF_OR  ? IR_OR64
                     : operation == BPF_AND ? IR_AND64
                                            : IR_XOR64,
                     EBPF_NEW, EBPF_OLD, store.b);
        store.b = EBPF_NEW;
    }
    ebpf_access(lowering, insn->dst_reg, store);
    if (insn->imm & BPF_FETCH)
        ebpf_compute(lowering, IR_MOVE64, ebpf_register(lowering, insn->src_reg), EBPF_OLD,
                     IR_ZERO);
}

void ebpf_lower_memory(struct ebpf_lowering *lowering) {
    const struct bpf_insn *insn = ebpf_current(lowering);
    struct ir_insn access = {
        .op = IR_POKE, .width = ebpf_width(insn), .immediate = (uint32_t)insn->off};
    if (BPF_CLASS(insn->code) == BPF_LDX) {
        access.op = IR_PEEK;
        access.dst = ebpf_register(lowering, insn->dst_reg);
        ebpf_access(lowering, insn->src_reg, access);
        if (BPF_MODE(insn->code) == EBPF_SIGN_EXTEND)
            ebpf_sign_extend(lowering, access.dst, access.dst, 8U * access.width);
        return;
    }
    access.b = BPF_CLASS(insn->code) == BPF_ST ? ebpf_constant(lowering, (uint64_t)insn->imm)
                                               : ebpf_register(lowering, insn->src_reg);
    if (BPF_MODE(insn->code) == BPF_ATOMIC)
        lower_atomic(lowering, insn, access);
    else
        ebpf_access(lowering, insn->dst_reg, access);
}
