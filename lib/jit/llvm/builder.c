/* Shorthand over LLVM's builder. */
#include "jit/llvm/codegen.h"

#include <stdio.h>
#include <string.h>

static LLVMValueRef text_node(const struct nv_codegen *gen, const char *text) {
    return LLVMMDStringInContext(gen->context, text, (unsigned)strlen(text));
}

static void attach(const struct nv_codegen *gen, LLVMValueRef instruction, const char *kind,
                   LLVMValueRef node) {
    LLVMSetMetadata(instruction,
                    LLVMGetMDKindIDInContext(gen->context, kind, (unsigned)strlen(kind)), node);
}

void nv_gen_init_types(struct nv_codegen *gen) {
    gen->i8 = LLVMInt8TypeInContext(gen->context);
    gen->i32 = LLVMInt32TypeInContext(gen->context);
    gen->i64 = LLVMInt64TypeInContext(gen->context);
    gen->word = gen->program->shape.is_wide ? gen->i64 : gen->i32;
    gen->pointer = LLVMPointerTypeInContext(gen->context, 0);
    LLVMValueRef root_name = text_node(gen, "netvm");
    LLVMValueRef root = LLVMMDNodeInContext(gen->context, &root_name, 1);
    for (int region = 0; region < NV_REGION_COUNT; region++) {
        char name[32];
        snprintf(name, sizeof name, "region %d", region);
        LLVMValueRef fields[] = {text_node(gen, name), root, nv_gen_u64(gen, 0)};
        fields[0] = fields[1] = LLVMMDNodeInContext(gen->context, fields, NV_COUNT(fields));
        gen->alias_tags[region] = LLVMMDNodeInContext(gen->context, fields, NV_COUNT(fields));
    }
}

LLVMValueRef nv_gen_u32(const struct nv_codegen *gen, uint32_t value) {
    return LLVMConstInt(gen->i32, value, false);
}

LLVMValueRef nv_gen_u64(const struct nv_codegen *gen, uint64_t value) {
    return LLVMConstInt(gen->i64, value, false);
}

LLVMValueRef nv_gen_widen(struct nv_codegen *gen, LLVMValueRef value, LLVMTypeRef type) {
    return LLVMBuildZExtOrBitCast(gen->builder, value, type, "");
}

LLVMBasicBlockRef nv_gen_block(struct nv_codegen *gen) {
    return LLVMAppendBasicBlockInContext(gen->context, gen->function, "");
}

LLVMValueRef nv_gen_offset(struct nv_codegen *gen, LLVMValueRef base, LLVMValueRef bytes) {
    return LLVMBuildGEP2(gen->builder, gen->i8, base, &bytes, 1, "");
}

LLVMValueRef nv_gen_field(struct nv_codegen *gen, LLVMValueRef base, size_t offset) {
    return nv_gen_offset(gen, base, nv_gen_u64(gen, offset));
}

LLVMValueRef nv_gen_confine(const struct nv_codegen *gen, int region, LLVMValueRef access) {
    attach(gen, access, "tbaa", gen->alias_tags[region]);
    return access;
}

static LLVMValueRef describe_access(const struct nv_codegen *gen, int region, LLVMValueRef access) {
    nv_gen_confine(gen, region, access);
    if (region < IR_MEMORY_COUNT)
        LLVMSetAlignment(access, 1);
    /* Other lcores read and write it. */
    LLVMSetVolatile(access, region == IR_SHARED);
    return access;
}

LLVMValueRef nv_gen_load(struct nv_codegen *gen, int region, LLVMTypeRef type,
                         LLVMValueRef address) {
    return describe_access(gen, region, LLVMBuildLoad2(gen->builder, type, address, ""));
}

void nv_gen_store(struct nv_codegen *gen, int region, LLVMValueRef value, LLVMValueRef address) {
    describe_access(gen, region, LLVMBuildStore(gen->builder, value, address));
}

LLVMValueRef nv_gen_get(struct nv_codegen *gen, LLVMValueRef slot) {
    return LLVMBuildLoad2(gen->builder, LLVMGetAllocatedType(slot), slot, "");
}

void nv_gen_set(struct nv_codegen *gen, LLVMValueRef slot, LLVMValueRef value) {
    LLVMBuildStore(gen->builder, value, slot);
}

LLVMValueRef nv_gen_read_word(struct nv_codegen *gen, ir_register reg) {
    if (ir_is_constant(gen->program, reg))
        return LLVMConstInt(gen->word, ir_wide_value(gen->program, reg), false);
    return LLVMBuildLoad2(gen->builder, gen->word, gen->variables[reg], "");
}

LLVMValueRef nv_gen_read(struct nv_codegen *gen, ir_register reg) {
    return LLVMBuildTruncOrBitCast(gen->builder, nv_gen_read_word(gen, reg), gen->i32, "");
}

void nv_gen_write(struct nv_codegen *gen, ir_register reg, LLVMValueRef value) {
    nv_gen_set(gen, gen->variables[reg], nv_gen_widen(gen, value, gen->word));
}

LLVMValueRef nv_gen_intrinsic(struct nv_codegen *gen, const char *name, LLVMValueRef *arguments,
                              unsigned count) {
    LLVMTypeRef type = LLVMTypeOf(arguments[0]);
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    LLVMValueRef function =
        LLVMGetIntrinsicDeclaration(gen->module, id, &type, LLVMIntrinsicIsOverloaded(id) ? 1 : 0);
    return LLVMBuildCall2(gen->builder, LLVMGlobalGetValueType(function), function, arguments,
                          count, "");
}

void nv_gen_weigh(struct nv_codegen *gen, LLVMValueRef branch, const bool *is_rare,
                  uint32_t count) {
    LLVMValueRef weights[1 + NV_MAX_WEIGHED] = {text_node(gen, "branch_weights")};
    for (uint32_t i = 0; i < count; i++)
        weights[1 + i] = nv_gen_u32(gen, is_rare[i] ? 1 : 2000);
    attach(gen, branch, "prof", LLVMMDNodeInContext(gen->context, weights, 1 + count));
}

void nv_gen_divert(struct nv_codegen *gen, LLVMValueRef condition, LLVMBasicBlockRef unlikely) {
    LLVMBasicBlockRef likely = nv_gen_block(gen);
    nv_gen_weigh(gen, LLVMBuildCondBr(gen->builder, condition, unlikely, likely),
                 (bool[]){true, false}, 2);
    LLVMPositionBuilderAtEnd(gen->builder, likely);
}
