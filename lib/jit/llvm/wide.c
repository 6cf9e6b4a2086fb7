/*
 * The code for 64-bit arithmetic, and for what interp/pointers.c does. Chained packets are left to
 * the interpreter, so here an access that fails its check is a fault.
 */
#include "ir/xdp.h"
#include "jit/llvm/codegen.h"

#define MAP_FIELD(gen, map, name, type)                                                            \
    nv_gen_load(gen, NV_REGION_MAPS, (gen)->type,                                                  \
                nv_gen_field(gen, map, offsetof(struct nv_map, name)))

void nv_gen_bail_if_chained(struct nv_codegen *gen, uint32_t pc) {
    LLVMValueRef length =
        nv_gen_load(gen, NV_REGION_HEADER, gen->i32, NV_PACKET_FIELD(gen, length));
    nv_gen_bail_if(gen,
                   LLVMBuildICmp(gen->builder, LLVMIntNE, nv_gen_widen(gen, length, gen->i64),
                                 nv_gen_get(gen, gen->segment_length), ""),
                   pc);
}

static LLVMValueRef combine(struct nv_codegen *gen, LLVMOpcode opcode, LLVMValueRef value,
                            uint64_t constant) {
    return LLVMBuildBinOp(gen->builder, opcode, value, nv_gen_u64(gen, constant), "");
}

static LLVMValueRef divide(struct nv_codegen *gen, LLVMOpcode opcode, LLVMValueRef a,
                           LLVMValueRef b) {
    LLVMBuilderRef builder = gen->builder;
    bool is_signed = opcode == LLVMSDiv || opcode == LLVMSRem;
    LLVMValueRef is_special = LLVMBuildICmp(
        builder, LLVMIntULE, combine(gen, LLVMAdd, b, is_signed), nv_gen_u64(gen, is_signed), "");
    LLVMValueRef divisor = LLVMBuildSelect(builder, is_special, nv_gen_u64(gen, 1), b, "");
    LLVMValueRef special = opcode == LLVMUDiv || opcode == LLVMSDiv
                               ? LLVMBuildMul(builder, a, b, "")
                               : LLVMBuildAnd(builder, a, LLVMBuildNot(builder, b, ""), "");
    return LLVMBuildSelect(builder, is_special, special,
                           LLVMBuildBinOp(builder, opcode, a, divisor, ""), "");
}

static LLVMValueRef compute(struct nv_codegen *gen, const struct ir_insn *insn) {
    static const LLVMOpcode opcodes[IR_OP_COUNT] = {
        [IR_ADD64] = LLVMAdd,   [IR_SUB64] = LLVMSub,  [IR_MUL64] = LLVMMul,
        [IR_DIV64] = LLVMUDiv,  [IR_MOD64] = LLVMURem, [IR_SDIV64] = LLVMSDiv,
        [IR_SMOD64] = LLVMSRem, [IR_AND64] = LLVMAnd,  [IR_OR64] = LLVMOr,
        [IR_XOR64] = LLVMXor,   [IR_SHL64] = LLVMShl,  [IR_SHR64] = LLVMLShr,
        [IR_SAR64] = LLVMAShr,
    };
    LLVMValueRef a = nv_gen_read_word(gen, insn->a);
    LLVMValueRef b = nv_gen_read_word(gen, insn->b);
    switch (insn->op) {
    case IR_MOVE64:
        return a;
    case IR_BSWAP64:
        return nv_gen_intrinsic(gen, "llvm.bswap", &a, 1);
    case IR_DIV64:
    case IR_MOD64:
    case IR_SDIV64:
    case IR_SMOD64:
        return divide(gen, opcodes[insn->op], a, b);
    case IR_SHL64:
    case IR_SHR64:
    case IR_SAR64:
        return LLVMBuildBinOp(gen->builder, opcodes[insn->op], a, combine(gen, LLVMAnd, b, 63), "");
    default:
        return LLVMBuildBinOp(gen->builder, opcodes[insn->op], a, b, "");
    }
}

/* An access in the making. */
struct access {
    struct nv_codegen *gen;
    uint32_t pc;
    LLVMValueRef address;
    uint32_t size;
};

static void require(const struct access *access, LLVMIntPredicate predicate, LLVMValueRef a,
                    LLVMValueRef b) {
    LLVMBuilderRef builder = access->gen->builder;
    nv_gen_fault_if(access->gen,
                    LLVMBuildNot(builder, LLVMBuildICmp(builder, predicate, a, b, ""), ""),
                    access->pc);
}

static LLVMValueRef within_constant(const struct access *access, LLVMValueRef start,
                                    uint32_t available, LLVMValueRef offset) {
    struct nv_codegen *gen = access->gen;
    require(access, LLVMIntULT, offset,
            nv_gen_u64(gen, available < access->size ? 0 : available - access->size + 1));
    return nv_gen_offset(gen, start, offset);
}

/* The first check is usually proved, and keeps the second from wrapping. */
static LLVMValueRef within(const struct access *access, LLVMValueRef start, LLVMValueRef available,
                           LLVMValueRef offset) {
    struct nv_codegen *gen = access->gen;
    require(access, LLVMIntULE, offset, nv_gen_u64(gen, UINT32_MAX));
    require(access, LLVMIntULE,
            LLVMBuildNUWAdd(gen->builder, offset, nv_gen_u64(gen, access->size), ""), available);
    return nv_gen_offset(gen, start, offset);
}

static LLVMValueRef map_at(struct nv_codegen *gen, LLVMValueRef number) {
    LLVMValueRef maps = nv_gen_load(gen, NV_REGION_MAPS, gen->pointer, NV_MACHINE_FIELD(gen, maps));
    return nv_gen_offset(gen, maps, combine(gen, LLVMMul, number, sizeof(struct nv_map)));
}

static LLVMValueRef widened(struct nv_codegen *gen, LLVMValueRef value) {
    return nv_gen_widen(gen, value, gen->i64);
}

static LLVMValueRef slot_in(const struct access *access, LLVMValueRef map, LLVMValueRef slot,
                            const struct ir_map *known) {
    struct nv_codegen *gen = access->gen;
    bool is_array = known && known->array_length;
    require(access, LLVMIntULT, slot,
            is_array ? nv_gen_u64(gen, known->array_length)
                     : widened(gen, MAP_FIELD(gen, map, slot_count, i32)));
    LLVMValueRef stride = is_array ? nv_gen_u64(gen, NV_ROUND_UP((uint64_t)known->value_size, 8))
                                   : widened(gen, MAP_FIELD(gen, map, stride, i32));
    return nv_gen_offset(gen, MAP_FIELD(gen, map, values, pointer),
                         LLVMBuildMul(gen->builder, slot, stride, ""));
}

static LLVMValueRef in_map(const struct access *access, const struct ir_insn *insn) {
    struct nv_codegen *gen = access->gen;
    LLVMValueRef offset = combine(gen, LLVMAnd, access->address, (1U << IR_SLOT_SHIFT) - 1);
    LLVMValueRef slot = combine(gen, LLVMLShr, access->address, IR_SLOT_SHIFT);
    LLVMValueRef zero = nv_gen_u64(gen, 0);
    if (insn->target != IR_ANY_MAP) {
        const struct ir_map *known = &gen->program->maps.items[insn->target];
        require(access, LLVMIntEQ, nv_gen_u64(gen, insn->op == IR_POKE && known->is_read_only),
                zero);
        slot = combine(gen, LLVMSub, slot, ir_value_address(insn->target, 0) >> IR_SLOT_SHIFT);
        LLVMValueRef value =
            slot_in(access, map_at(gen, nv_gen_u64(gen, insn->target)), slot, known);
        return within_constant(access, value, known->value_size, offset);
    }
    LLVMValueRef number =
        combine(gen, LLVMSub, combine(gen, LLVMLShr, access->address, IR_MAP_SHIFT), 1);
    require(
        access, LLVMIntULT, number,
        widened(gen, nv_gen_load(gen, NV_REGION_MAPS, gen->i32, NV_MACHINE_FIELD(gen, map_count))));
    LLVMValueRef map = map_at(gen, number);
    if (insn->op == IR_POKE)
        require(access, LLVMIntEQ, widened(gen, MAP_FIELD(gen, map, is_read_only, i8)), zero);
    LLVMValueRef value =
        slot_in(access, map, combine(gen, LLVMAnd, slot, NV_MAX_MAP_SLOTS - 1), NULL);
    return within(access, value, widened(gen, MAP_FIELD(gen, map, value_size, i32)), offset);
}

#define STATE_FIELD(gen, name)                                                                     \
    nv_gen_field(gen, (gen)->memories[IR_DATA], offsetof(struct ir_xdp_state, name))

static LLVMValueRef in_meta(const struct access *access) {
    struct nv_codegen *gen = access->gen;
    LLVMValueRef size =
        widened(gen, nv_gen_load(gen, IR_DATA, gen->i32, STATE_FIELD(gen, run.meta_size)));
    LLVMValueRef start =
        nv_gen_offset(gen, STATE_FIELD(gen, meta),
                      LLVMBuildSub(gen->builder, nv_gen_u64(gen, IR_HEADROOM), size, ""));
    return within(access, start, size,
                  LLVMBuildAdd(gen->builder,
                               combine(gen, LLVMSub, access->address, IR_PACKET_ADDRESS), size,
                               ""));
}

static LLVMValueRef in_record(const struct access *access) {
    struct nv_codegen *gen = access->gen;
    LLVMValueRef record = combine(
        gen, LLVMLShr, combine(gen, LLVMSub, access->address, IR_RECORD_ADDRESS), IR_RECORD_SHIFT);
    require(access, LLVMIntULT, record, nv_gen_u64(gen, IR_MAX_RECORDS));
    LLVMValueRef size = nv_gen_load(gen, IR_DATA, gen->i32,
                                    nv_gen_offset(gen, STATE_FIELD(gen, run.record_sizes),
                                                  combine(gen, LLVMMul, record, sizeof(uint32_t))));
    LLVMValueRef start = nv_gen_offset(gen, STATE_FIELD(gen, records),
                                       combine(gen, LLVMMul, record, IR_MAX_RECORD_SIZE));
    return within(access, start, widened(gen, size),
                  combine(gen, LLVMAnd, access->address, (1U << IR_RECORD_SHIFT) - 1));
}

/* Checks the bounds, and returns the host's address. */
static LLVMValueRef locate(struct nv_codegen *gen, uint32_t pc, int32_t offset, uint32_t size) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    const struct access access = {
        gen, pc, combine(gen, LLVMAdd, nv_gen_read_word(gen, insn->a), (uint64_t)offset), size};
    switch (insn->area) {
    case IR_AREA_STACK:
        return within_constant(&access, STATE_FIELD(gen, stack), insn->target,
                               combine(gen, LLVMSub, access.address, IR_STACK_ADDRESS));
    case IR_AREA_PACKET:
        return within(&access, nv_gen_get(gen, gen->packet_data),
                      nv_gen_get(gen, gen->segment_length),
                      combine(gen, LLVMSub, access.address, IR_PACKET_ADDRESS));
    case IR_AREA_META:
        return in_meta(&access);
    case IR_AREA_MAP:
        return in_map(&access, insn);
    default:
        return in_record(&access);
    }
}

static int region_of(const struct ir_insn *insn) {
    return insn->area == IR_AREA_PACKET ? IR_PACKET
           : insn->area == IR_AREA_MAP  ? IR_NO_MEMORY
                                        : IR_DATA;
}

static void look_up(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    LLVMBuilderRef builder = gen->builder;
    LLVMValueRef key = locate(gen, pc, 0, gen->program->maps.items[insn->immediate].key_size);
    LLVMValueRef map = map_at(gen, nv_gen_u64(gen, insn->immediate));
    LLVMTypeRef type =
        LLVMFunctionType(gen->i32, (LLVMTypeRef[]){gen->pointer, gen->pointer}, 2, false);
    /* Of all that compiled code touches, a lookup only reads its key. */
    LLVMValueRef slot =
        nv_gen_confine(gen, region_of(insn),
                       LLVMBuildCall2(builder, type, MAP_FIELD(gen, map, lookup, pointer),
                                      (LLVMValueRef[]){map, key}, 2, ""));
    LLVMValueRef address =
        combine(gen, LLVMOr, combine(gen, LLVMShl, widened(gen, slot), IR_SLOT_SHIFT),
                ir_value_address(insn->immediate, 0));
    LLVMValueRef is_found =
        LLVMBuildICmp(builder, LLVMIntULT, slot, nv_gen_u32(gen, NV_MAX_MAP_SLOTS), "");
    nv_gen_write(gen, insn->dst,
                 LLVMBuildSelect(builder, is_found, address, nv_gen_u64(gen, 0), ""));
}

static void transfer(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    LLVMTypeRef type = LLVMIntTypeInContext(gen->context, 8 * insn->width);
    LLVMValueRef bytes = locate(gen, pc, (int32_t)insn->immediate, insn->width);
    if (insn->op == IR_PEEK)
        nv_gen_write(gen, insn->dst, nv_gen_load(gen, region_of(insn), type, bytes));
    else
        nv_gen_store(
            gen, region_of(insn),
            LLVMBuildTruncOrBitCast(gen->builder, nv_gen_read_word(gen, insn->b), type, ""), bytes);
}

void nv_gen_wide(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    if (insn->op == IR_PEEK || insn->op == IR_POKE)
        transfer(gen, pc);
    else if (insn->op == IR_LOOKUP)
        look_up(gen, pc);
    else if (insn->op == IR_HELPER || insn->op == IR_RESIZE)
        nv_gen_step(gen, pc);
    else
        nv_gen_write(gen, insn->dst, compute(gen, insn));
    if (insn->op == IR_RESIZE)
        nv_gen_bail_if_chained(gen, pc + 1);
}
