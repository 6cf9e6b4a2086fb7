/* Code that touches packets, the other memories and the lanes. */
#include "jit/llvm/codegen.h"

#include <endian.h>

static LLVMValueRef load_header_u16(struct nv_codegen *gen, LLVMValueRef address) {
    LLVMTypeRef i16 = LLVMInt16TypeInContext(gen->context);
    return nv_gen_widen(gen, nv_gen_load(gen, NV_REGION_HEADER, i16, address), gen->i64);
}

void nv_gen_take_packet(struct nv_codegen *gen, LLVMValueRef packet) {
    nv_gen_set(gen, gen->packet, packet);
    LLVMValueRef buffer =
        nv_gen_load(gen, NV_REGION_HEADER, gen->pointer, NV_PACKET_FIELD(gen, buffer));
    nv_gen_set(gen, gen->packet_data,
               nv_gen_offset(gen, buffer, load_header_u16(gen, NV_PACKET_FIELD(gen, data_offset))));
    nv_gen_set(gen, gen->segment_length,
               load_header_u16(gen, NV_PACKET_FIELD(gen, segment_length)));
}

LLVMValueRef nv_gen_length(struct nv_codegen *gen, bool on_the_wire) {
    /* It has one segment, and saying so lets the program's own checks stand for ours. */
    if (gen->program->shape.is_wide && !on_the_wire)
        return LLVMBuildTrunc(gen->builder, nv_gen_get(gen, gen->segment_length), gen->i32, "");
    LLVMValueRef length =
        nv_gen_load(gen, NV_REGION_HEADER, gen->i32, NV_PACKET_FIELD(gen, length));
    if (!on_the_wire || !gen->program->shape.packets_may_be_cut)
        return length;
    return LLVMBuildAdd(
        gen->builder, length,
        nv_gen_load(gen, NV_REGION_HEADER, gen->i32, NV_PACKET_FIELD(gen, meta.cut_bytes)), "");
}

/* In 64 bits, so it cannot wrap. A sum that the program means to wrap fails its check. */
static LLVMValueRef position(struct nv_codegen *gen, ir_register base, uint64_t offset) {
    return LLVMBuildNUWAdd(gen->builder, nv_gen_widen(gen, nv_gen_read(gen, base), gen->i64),
                           nv_gen_u64(gen, offset), "");
}

void nv_gen_guard(struct nv_codegen *gen, struct ir_guard guard, uint32_t pc) {
    if (guard.end)
        nv_gen_bail_if(gen,
                       LLVMBuildICmp(gen->builder, LLVMIntUGT, position(gen, guard.base, guard.end),
                                     nv_gen_get(gen, gen->segment_length), ""),
                       pc);
}

/* Checks the bounds, unless a guard has, and returns the address. */
static LLVMValueRef locate(struct nv_codegen *gen, uint32_t pc, enum ir_memory memory,
                           ir_register base, uint32_t offset, uint32_t size) {
    if (ir_is_constant(gen->program, base)) {
        offset += ir_constant_value(gen->program, base);
        base = IR_ZERO;
    }
    if (memory == IR_PACKET)
        return nv_gen_offset(gen, nv_gen_get(gen, gen->packet_data), position(gen, base, offset));
    nv_gen_bail_if(gen,
                   LLVMBuildICmp(gen->builder, LLVMIntUGT,
                                 position(gen, base, (uint64_t)offset + size),
                                 nv_gen_u64(gen, ir_memory_size(gen->program, memory)), ""),
                   pc);
    if (memory == IR_INFO)
        nv_gen_bail_without_packet(gen, pc);
    LLVMValueRef start = memory == IR_INFO ? NV_PACKET_FIELD(gen, info) : gen->memories[memory];
    return nv_gen_offset(gen, start, position(gen, base, offset));
}

static LLVMValueRef in_memory_order(struct nv_codegen *gen, const struct ir_insn *insn,
                                    LLVMValueRef value) {
    bool swaps = insn->memory == IR_PACKET && insn->width > 1 && BYTE_ORDER == LITTLE_ENDIAN;
    return swaps ? nv_gen_intrinsic(gen, "llvm.bswap", &value, 1) : value;
}

LLVMValueRef nv_gen_memory_load(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    LLVMValueRef address = locate(gen, pc, insn->memory, insn->a, insn->immediate, insn->width);
    LLVMValueRef value = nv_gen_load(gen, insn->memory,
                                     LLVMIntTypeInContext(gen->context, 8 * insn->width), address);
    return nv_gen_widen(gen, in_memory_order(gen, insn, value), gen->i32);
}

void nv_gen_memory_store(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    LLVMValueRef address = locate(gen, pc, insn->memory, insn->a, insn->immediate, insn->width);
    LLVMValueRef value =
        LLVMBuildTruncOrBitCast(gen->builder, nv_gen_read(gen, insn->b),
                                LLVMIntTypeInContext(gen->context, 8 * insn->width), "");
    nv_gen_store(gen, insn->memory, in_memory_order(gen, insn, value), address);
}

LLVMValueRef nv_gen_atomic_add(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    LLVMValueRef address = locate(gen, pc, IR_SHARED, insn->a, 0, sizeof(uint32_t));
    LLVMValueRef excess = LLVMBuildURem(gen->builder, nv_gen_read(gen, insn->a),
                                        nv_gen_u32(gen, sizeof(uint32_t)), "");
    nv_gen_bail_if(gen, LLVMBuildIsNotNull(gen->builder, excess, ""), pc);
    return LLVMBuildAtomicRMW(gen->builder, LLVMAtomicRMWBinOpAdd, address,
                              nv_gen_read(gen, insn->b), LLVMAtomicOrderingSequentiallyConsistent,
                              false);
}

/* All is loaded before any is stored, so the two ranges may overlap. */
static void move_bytes(struct nv_codegen *gen, enum ir_memory source, LLVMValueRef from,
                       enum ir_memory target, LLVMValueRef to, uint32_t size) {
    LLVMValueRef pieces[IR_LONGEST_SHORT_COPY];
    for (int storing = 0; storing < 2; storing++) {
        for (uint32_t done = 0, piece = 16; done < size; done += piece) {
            while (piece > size - done)
                piece /= 2;
            LLVMTypeRef type = piece > 8 ? LLVMVectorType(gen->i8, piece)
                                         : LLVMIntTypeInContext(gen->context, 8 * piece);
            if (storing)
                nv_gen_store(gen, target, pieces[done], nv_gen_field(gen, to, done));
            else
                pieces[done] = nv_gen_load(gen, source, type, nv_gen_field(gen, from, done));
        }
    }
}

void nv_gen_short_copy(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    uint32_t size = ir_constant_value(gen->program, insn->c);
    LLVMValueRef from = locate(gen, pc, insn->source, insn->a, 0, size);
    LLVMValueRef to = locate(gen, pc, insn->memory, insn->b, 0, size);
    move_bytes(gen, insn->source, from, insn->memory, to, size);
}

/* A number plus its rotation by half has the sum of its halves, with carry, in the upper one. */
static LLVMValueRef add_halves(struct nv_codegen *gen, LLVMValueRef value) {
    unsigned half = LLVMGetIntTypeWidth(LLVMTypeOf(value)) / 2;
    LLVMValueRef shift = LLVMConstInt(LLVMTypeOf(value), half, false);
    LLVMValueRef rotated =
        nv_gen_intrinsic(gen, "llvm.fshl", (LLVMValueRef[]){value, value, shift}, 3);
    LLVMValueRef sum = LLVMBuildAdd(gen->builder, value, rotated, "");
    return LLVMBuildTrunc(gen->builder, LLVMBuildLShr(gen->builder, sum, shift, ""),
                          LLVMIntTypeInContext(gen->context, half), "");
}

/* The sum is the same in either byte order, so words are added as they lie in memory. */
void nv_gen_short_sum(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    uint32_t size = ir_constant_value(gen->program, insn->b);
    LLVMValueRef bytes = locate(gen, pc, IR_PACKET, insn->a, 0, size);
    LLVMValueRef sum = nv_gen_u64(gen, 0);
    for (uint32_t done = 0; done < size; done += sizeof(uint32_t)) {
        LLVMValueRef word =
            nv_gen_load(gen, insn->memory, gen->i32, nv_gen_field(gen, bytes, done));
        sum = LLVMBuildAdd(gen->builder, sum, nv_gen_widen(gen, word, gen->i64), "");
    }
    sum = add_halves(gen, add_halves(gen, sum));
    if (BYTE_ORDER == LITTLE_ENDIAN)
        sum = nv_gen_intrinsic(gen, "llvm.bswap", &sum, 1);
    nv_gen_write(gen, insn->dst, sum);
}

static void store_header_u16(struct nv_codegen *gen, LLVMValueRef value, LLVMValueRef address) {
    LLVMTypeRef i16 = LLVMInt16TypeInContext(gen->context);
    nv_gen_store(gen, NV_REGION_HEADER, LLVMBuildTrunc(gen->builder, value, i16, ""), address);
}

/* Handles a packet of one segment that has the headroom; the interpreter does the others. */
void nv_gen_short_splice(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    LLVMBuilderRef builder = gen->builder;
    uint32_t size = ir_constant_value(gen->program, insn->b);
    LLVMValueRef from = locate(gen, pc, IR_DATA, insn->a, 0, size);
    LLVMValueRef old_length = nv_gen_get(gen, gen->segment_length);
    LLVMValueRef offset = position(gen, insn->c, 0);
    LLVMValueRef end = LLVMBuildAdd(builder, offset, position(gen, insn->d, 0), "");
    LLVMValueRef whole = nv_gen_widen(gen, nv_gen_length(gen, false), gen->i64);
    nv_gen_bail_if(gen, LLVMBuildICmp(builder, LLVMIntNE, whole, old_length, ""), pc);
    nv_gen_bail_if(gen, LLVMBuildICmp(builder, LLVMIntUGE, offset, old_length, ""), pc);
    /* Cutting the end off a captured packet changes its wire length too. */
    LLVMIntPredicate misses_end = gen->program->shape.packets_may_be_cut ? LLVMIntNE : LLVMIntUGT;
    nv_gen_bail_if(gen, LLVMBuildICmp(builder, misses_end, end, old_length, ""), pc);
    LLVMValueRef shift = LLVMBuildSub(builder, offset, nv_gen_u64(gen, size), "");
    LLVMValueRef start =
        LLVMBuildAdd(builder, load_header_u16(gen, NV_PACKET_FIELD(gen, data_offset)), shift, "");
    nv_gen_bail_if(gen, LLVMBuildICmp(builder, LLVMIntSLT, start, nv_gen_u64(gen, 0), ""), pc);

    LLVMValueRef length = position(gen, insn->d, size);
    LLVMValueRef data = nv_gen_offset(gen, nv_gen_get(gen, gen->packet_data), shift);
    store_header_u16(gen, start, NV_PACKET_FIELD(gen, data_offset));
    store_header_u16(gen, length, NV_PACKET_FIELD(gen, segment_length));
    nv_gen_store(gen, NV_REGION_HEADER, LLVMBuildTrunc(builder, length, gen->i32, ""),
                 NV_PACKET_FIELD(gen, length));
    nv_gen_set(gen, gen->packet_data, data);
    nv_gen_set(gen, gen->segment_length, length);
    move_bytes(gen, IR_DATA, from, IR_PACKET, data, size);
}

#define LANE_FIELD(gen, lane, name)                                                                \
    nv_gen_field(gen, (gen)->lanes,                                                                \
                 (lane) * sizeof(struct nv_lane) + offsetof(struct nv_lane, name))

void nv_gen_append(struct nv_codegen *gen, uint32_t lane) {
    LLVMValueRef slot = gen->lane_counts[lane];
    LLVMValueRef count =
        slot ? nv_gen_get(gen, slot)
             : nv_gen_load(gen, NV_REGION_MACHINE, gen->i64, LANE_FIELD(gen, lane, count));
    nv_gen_store(
        gen, NV_REGION_LANES, nv_gen_get(gen, gen->packet),
        LLVMBuildGEP2(gen->builder, gen->pointer, LANE_FIELD(gen, lane, packets), &count, 1, ""));
    count = LLVMBuildNUWAdd(gen->builder, count, nv_gen_u64(gen, 1), "");
    if (slot)
        nv_gen_set(gen, slot, count);
    else
        nv_gen_store(gen, NV_REGION_MACHINE, count, LANE_FIELD(gen, lane, count));
}

void nv_gen_save_lane_counts(struct nv_codegen *gen) {
    for (uint32_t lane = 0; lane < gen->program->shape.lane_count; lane++)
        if (gen->lane_counts[lane])
            nv_gen_store(gen, NV_REGION_MACHINE, nv_gen_get(gen, gen->lane_counts[lane]),
                         LANE_FIELD(gen, lane, count));
}

void nv_gen_fetch_lane_counts(struct nv_codegen *gen) {
    for (uint32_t lane = 0; lane < gen->program->shape.lane_count; lane++)
        if (gen->lane_counts[lane])
            nv_gen_set(gen, gen->lane_counts[lane],
                       nv_gen_load(gen, NV_REGION_MACHINE, gen->i64, LANE_FIELD(gen, lane, count)));
}
