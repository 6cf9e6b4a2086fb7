#include "lang/ebpf/origins.h"

#include <string.h>

static const struct ebpf_origin number = {.kinds = EBPF_NUMBER};

static struct ebpf_origin join(struct ebpf_origin a, struct ebpf_origin b) {
    return (struct ebpf_origin){
        a.kinds | b.kinds,
        !a.map || !b.map || a.map == b.map ? a.map | b.map : EBPF_SEVERAL_MAPS,
        !a.address || !b.address || a.address == b.address ? a.address | b.address
                                                           : EBPF_SEVERAL_ADDRESSES,
    };
}

/* All of them, as one array. */
static size_t origin_count(uint32_t depth) {
    return ebpf_origins_size(depth) / sizeof(struct ebpf_origin);
}

bool ebpf_merge_origins(void *into, const struct ebpf_origins *from, uint32_t depth) {
    struct ebpf_origin *old = into;
    const struct ebpf_origin *new = (const struct ebpf_origin *)from;
    bool changed = false;
    for (size_t i = 0; i < origin_count(depth); i++) {
        struct ebpf_origin joined = join(old[i], new[i]);
        changed |= memcmp(&joined, &old[i], sizeof joined) != 0;
        old[i] = joined;
    }
    return changed;
}

void ebpf_clear_level(struct ebpf_origins *origins, uint32_t depth) {
    struct ebpf_origin *all = (struct ebpf_origin *)&origins->levels[depth];
    for (size_t i = 0; i < sizeof(struct ebpf_level) / sizeof *all; i++)
        all[i] = number;
}

void ebpf_clear_arguments(struct ebpf_origins *origins, unsigned first) {
    for (unsigned reg = first; reg < BPF_REG_6; reg++)
        origins->arguments[reg] = number;
}

struct ebpf_origin ebpf_origin_of(const struct ebpf_origins *origins, uint32_t depth,
                                  unsigned reg) {
    if (reg == BPF_REG_10)
        return (struct ebpf_origin){EBPF_STACK,
                                    .address = IR_STACK_ADDRESS + ebpf_stack_size(depth)};
    return reg < BPF_REG_6 ? origins->arguments[reg]
                           : origins->levels[depth].saved[reg - BPF_REG_6];
}

/* One instruction in progress. */
struct step {
    const struct ebpf_object *object;
    const struct bpf_insn *insn;
    uint32_t depth;
    struct ebpf_origins *origins;
};

static struct ebpf_origin get(const struct step *step, unsigned reg) {
    return ebpf_origin_of(step->origins, step->depth, reg);
}

static void set(const struct step *step, unsigned reg, struct ebpf_origin origin) {
    if (reg < BPF_REG_6)
        step->origins->arguments[reg] = origin;
    else
        step->origins->levels[step->depth].saved[reg - BPF_REG_6] = origin;
}

/* Small steps only, so that an address never comes to mean another area, or none. */
static struct ebpf_origin moved(struct ebpf_origin origin, bool is_known, int64_t distance) {
    int64_t address = origin.address + distance;
    bool stays = is_known && origin.address != EBPF_SEVERAL_ADDRESSES &&
                 distance > -IR_STACK_SIZE && distance < IR_STACK_SIZE && address > IR_NULL_END &&
                 address < IR_META_ADDRESS;
    if (origin.address)
        origin.address = stays ? (uint32_t)address : EBPF_SEVERAL_ADDRESSES;
    return origin;
}

static struct ebpf_origin compute(const struct step *step) {
    const struct bpf_insn *insn = step->insn;
    bool is_constant = BPF_SRC(insn->code) == BPF_K;
    struct ebpf_origin a = get(step, insn->dst_reg);
    struct ebpf_origin b = is_constant ? number : get(step, insn->src_reg);
    struct ebpf_origin result = join(a, b);
    if (!(a.kinds & b.kinds & EBPF_NUMBER))
        result.kinds &= ~EBPF_NUMBER;
    switch (BPF_OP(insn->code)) {
    case BPF_MOV:
        return insn->off ? number : b;
    case BPF_ADD:
        return moved(result, is_constant, insn->imm);
    case BPF_SUB:
        if (!(b.kinds & EBPF_NUMBER))
            return number;
        return moved(b.kinds == EBPF_NUMBER ? a : join(a, number), is_constant,
                     -(int64_t)insn->imm);
    case BPF_AND:
    case BPF_OR:
    case BPF_XOR:
        return moved(join(result, number), false, 0);
    default:
        return number;
    }
}

/* The slots that an access may touch. */
struct slots {
    uint32_t first, end;
    bool is_exact; /* it is sure to be the whole of one slot */
};

static struct slots slots_at(const struct step *step, struct ebpf_origin pointer, int32_t offset,
                             uint32_t width) {
    uint32_t count = (step->depth + 1) * EBPF_SLOTS;
    uint32_t address = ebpf_known_address(pointer, offset);
    if (!(pointer.kinds & EBPF_STACK))
        return (struct slots){0};
    if (!address)
        return (struct slots){0, count, false};
    uint32_t start = address - IR_STACK_ADDRESS;
    if (start >= count * sizeof(uint64_t))
        return (struct slots){0};
    return (struct slots){start / 8, NV_MIN(count, (start + width + 7) / 8),
                          (pointer.kinds & ~EBPF_NUMBER) == EBPF_STACK && start % 8 == 0 &&
                              width == 8};
}

static struct ebpf_origin *slot_at(const struct step *step, uint32_t slot) {
    return &step->origins->levels[slot / EBPF_SLOTS].slots[slot % EBPF_SLOTS];
}

static void store(const struct step *step, struct slots slots, struct ebpf_origin value) {
    for (uint32_t i = slots.first; i < slots.end; i++)
        *slot_at(step, i) = slots.is_exact ? value : join(*slot_at(step, i), value);
}

static struct ebpf_origin load_from_context(struct ebpf_origin pointer, int32_t offset) {
    uint32_t address = ebpf_known_address(pointer, offset);
    uint32_t field = address - IR_CONTEXT_ADDRESS;
    return (struct ebpf_origin){.kinds = !address ? EBPF_PACKET | EBPF_META | EBPF_NUMBER
                                         : field <= offsetof(struct xdp_md, data_end) ? EBPF_PACKET
                                         : field == offsetof(struct xdp_md, data_meta)
                                             ? EBPF_META
                                             : EBPF_NUMBER};
}

static struct ebpf_origin load(const struct step *step, struct ebpf_origin pointer) {
    const struct bpf_insn *insn = step->insn;
    struct slots slots = slots_at(step, pointer, insn->off, ebpf_width(insn));
    if (slots.is_exact)
        return *slot_at(step, slots.first);
    struct ebpf_origin result =
        pointer.kinds & EBPF_CONTEXT ? load_from_context(pointer, insn->off) : number;
    if (pointer.kinds & EBPF_AREAS)
        result = join(result, number);
    for (uint32_t i = slots.first; ebpf_width(insn) == sizeof(uint64_t) && i < slots.end; i++)
        result = join(result, *slot_at(step, i));
    return result;
}

static void write_memory(const struct step *step) {
    const struct bpf_insn *insn = step->insn;
    struct ebpf_origin pointer = get(step, insn->dst_reg);
    struct slots slots = slots_at(step, pointer, insn->off, ebpf_width(insn));
    struct ebpf_origin value =
        BPF_CLASS(insn->code) == BPF_STX && ebpf_width(insn) == sizeof(uint64_t)
            ? get(step, insn->src_reg)
            : number;
    if (BPF_MODE(insn->code) == BPF_ATOMIC) {
        struct ebpf_origin old = load(step, pointer);
        value = moved(join(join(old, value), number), false, 0);
        if (insn->imm & BPF_FETCH)
            set(step, insn->imm == BPF_CMPXCHG ? BPF_REG_0 : insn->src_reg, old);
    }
    store(step, slots, value);
}

static struct ebpf_origin constant(const struct step *step, uint32_t pc) {
    const struct bpf_insn *insn = step->insn;
    if (insn->src_reg == BPF_PSEUDO_FUNC)
        return (struct ebpf_origin){EBPF_FUNCTION,
                                    .address = IR_FUNCTION_HANDLES + ebpf_target(insn, pc)};
    return insn->src_reg
               ? (struct ebpf_origin){insn->src_reg == BPF_PSEUDO_MAP_IDX ? EBPF_MAP : EBPF_VALUE,
                                      .map = (uint16_t)(insn->imm + 1)}
               : number;
}

static struct ebpf_origin found_in(const struct step *step, struct ebpf_origin handle) {
    uint32_t map = ebpf_known_map(handle);
    uint32_t type = map == IR_ANY_MAP ? 0 : step->object->maps.items[map].type;
    if (!type || type == BPF_MAP_TYPE_ARRAY_OF_MAPS || type == BPF_MAP_TYPE_HASH_OF_MAPS)
        return (struct ebpf_origin){EBPF_NUMBER | EBPF_MAP | (type ? 0 : EBPF_VALUE),
                                    .map = EBPF_SEVERAL_MAPS};
    return (struct ebpf_origin){EBPF_NUMBER | EBPF_VALUE, .map = handle.map};
}

static void call_helper(const struct step *step, uint32_t helper) {
    unsigned traits = ebpf_helper(helper)->traits;
    struct ebpf_origin *all = (struct ebpf_origin *)step->origins;
    for (size_t i = 0; (traits & EBPF_RESIZES) && i < origin_count(step->depth); i++)
        if (all[i].kinds & (EBPF_PACKET | EBPF_META))
            all[i].kinds = (all[i].kinds & ~(EBPF_PACKET | EBPF_META)) | EBPF_STALE;
    if (traits & EBPF_WRITES)
        store(step, (struct slots){0, (step->depth + 1) * EBPF_SLOTS, false}, number);
    set(step, BPF_REG_0,
        helper == BPF_FUNC_map_lookup_elem ? found_in(step, get(step, BPF_REG_1))
        : traits & EBPF_RESERVES ? (struct ebpf_origin){.kinds = EBPF_RECORD | EBPF_NUMBER}
                                 : number);
    ebpf_clear_arguments(step->origins, BPF_REG_1);
}

void ebpf_advance(const struct ebpf_object *object, uint32_t pc, uint32_t depth,
                  struct ebpf_origins *origins) {
    const struct bpf_insn *insn = &object->code.items[pc];
    const struct step step = {object, insn, depth, origins};
    switch (BPF_CLASS(insn->code)) {
    case BPF_ALU:
    case BPF_ALU64:
        set(&step, insn->dst_reg, compute(&step));
        break;
    case BPF_LD:
        set(&step, insn->dst_reg, constant(&step, pc));
        break;
    case BPF_LDX:
        set(&step, insn->dst_reg, load(&step, get(&step, insn->src_reg)));
        break;
    case BPF_ST:
    case BPF_STX:
        write_memory(&step);
        break;
    default:
        if (ebpf_called_helper(insn))
            call_helper(&step, ebpf_called_helper(insn));
    }
}
