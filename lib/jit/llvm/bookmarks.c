/* The instructions of ir/bookmarks.h. */
#include "jit/llvm/codegen.h"

static LLVMValueRef of_packet(struct nv_codegen *gen, LLVMTypeRef type, LLVMValueRef array) {
    return LLVMBuildGEP2(gen->builder, type, array, &gen->index, 1, "");
}

static LLVMValueRef note_address(struct nv_codegen *gen, uint32_t number) {
    return of_packet(gen, gen->i32,
                     nv_gen_field(gen, NV_MACHINE_FIELD(gen, bookmarks.notes),
                                  number * sizeof(uint32_t[NV_BURST])));
}

static LLVMValueRef mark_address(struct nv_codegen *gen) {
    return of_packet(gen, gen->i64, NV_MACHINE_FIELD(gen, bookmarks.marks));
}

static LLVMValueRef edition_plus(struct nv_codegen *gen, uint32_t number) {
    LLVMValueRef edition =
        nv_gen_load(gen, NV_REGION_SITES, gen->i64, NV_MACHINE_FIELD(gen, bookmarks.edition));
    return LLVMBuildAdd(gen->builder, edition, nv_gen_u64(gen, number), "");
}

static void jump_if_marked(struct nv_codegen *gen, const struct ir_insn *insn) {
    LLVMValueRef mark = nv_gen_load(gen, NV_REGION_GUESSES, gen->i64, mark_address(gen));
    LLVMBasicBlockRef unmarked = nv_gen_block(gen);
    nv_gen_divert(
        gen, LLVMBuildICmp(gen->builder, LLVMIntNE, mark, edition_plus(gen, insn->immediate), ""),
        unmarked);
    LLVMBuildBr(gen->builder, gen->blocks[insn->target]);
    LLVMPositionBuilderAtEnd(gen->builder, unmarked);
}

void nv_gen_bookmark(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    if (insn->op == IR_NOTE)
        nv_gen_store(gen, NV_REGION_GUESSES, nv_gen_read(gen, insn->a),
                     note_address(gen, insn->immediate));
    else if (insn->op == IR_NOTED)
        nv_gen_write(
            gen, insn->dst,
            nv_gen_load(gen, NV_REGION_GUESSES, gen->i32, note_address(gen, insn->immediate)));
    else if (insn->op == IR_MARK)
        nv_gen_store(gen, NV_REGION_GUESSES, edition_plus(gen, insn->immediate), mark_address(gen));
    else if (insn->op == IR_UNMARK)
        nv_gen_store(gen, NV_REGION_SITES, edition_plus(gen, IR_MAX_BOOKMARKS),
                     NV_MACHINE_FIELD(gen, bookmarks.edition));
    else
        jump_if_marked(gen, insn);
}
