/* The ways from compiled code into the interpreter. */
#include "jit/llvm/codegen.h"

static LLVMValueRef register_address(struct nv_codegen *gen, ir_register reg) {
    return nv_gen_field(gen, gen->registers, reg * sizeof(uint64_t));
}

static void save_register(struct nv_codegen *gen, ir_register reg) {
    if (!gen->variables_in_memory && !ir_is_constant(gen->program, reg))
        nv_gen_store(gen, NV_REGION_MACHINE, nv_gen_read_word(gen, reg),
                     register_address(gen, reg));
}

static void fetch_register(struct nv_codegen *gen, ir_register reg) {
    if (!gen->variables_in_memory)
        nv_gen_set(gen, gen->variables[reg],
                   nv_gen_load(gen, NV_REGION_MACHINE, gen->word, register_address(gen, reg)));
}

static void each_carried(struct nv_codegen *gen, void (*move)(struct nv_codegen *, ir_register)) {
    for (ir_register reg = 0; reg < gen->program->shape.variable_count; reg++)
        if (ir_is_carried(gen->program, &gen->liveness, reg))
            move(gen, reg);
}

void nv_gen_save_carried(struct nv_codegen *gen) {
    each_carried(gen, save_register);
}

void nv_gen_fetch_carried(struct nv_codegen *gen) {
    each_carried(gen, fetch_register);
}

static void save_live(struct nv_codegen *gen, uint32_t pc) {
    for (ir_register reg = 0; reg < gen->program->shape.variable_count; reg++)
        if (ir_is_live(&gen->liveness, pc, reg))
            save_register(gen, reg);
}

static LLVMValueRef call_interpreter(struct nv_codegen *gen, LLVMValueRef field, LLVMTypeRef result,
                                     LLVMValueRef pc) {
    nv_gen_store(gen, NV_REGION_MACHINE, nv_gen_get(gen, gen->packet),
                 NV_MACHINE_FIELD(gen, packet));
    if (gen->program->shape.stage_count)
        nv_gen_store(gen, NV_REGION_MACHINE, LLVMBuildTrunc(gen->builder, gen->index, gen->i32, ""),
                     NV_MACHINE_FIELD(gen, index));
    nv_gen_save_lane_counts(gen);
    LLVMTypeRef parameters[] = {gen->pointer, gen->i32};
    LLVMValueRef arguments[] = {gen->machine, pc};
    LLVMValueRef call = LLVMBuildCall2(
        gen->builder, LLVMFunctionType(result, parameters, NV_COUNT(parameters), false),
        nv_gen_load(gen, NV_REGION_MACHINE, gen->pointer, field), arguments, NV_COUNT(arguments),
        "");
    nv_gen_fetch_lane_counts(gen);
    return call;
}

void nv_gen_resume_block(struct nv_codegen *gen) {
    LLVMPositionBuilderAtEnd(gen->builder, gen->resume);
    nv_gen_store(gen, NV_REGION_MACHINE, nv_gen_get(gen, gen->budget),
                 NV_MACHINE_FIELD(gen, budget));
    nv_gen_save_carried(gen);
    call_interpreter(gen, NV_MACHINE_FIELD(gen, resume), LLVMVoidTypeInContext(gen->context),
                     nv_gen_get(gen, gen->resume_pc));
    nv_gen_fetch_carried(gen);
    LLVMBuildBr(gen->builder, gen->next_packet);
}

static void resume_at(struct nv_codegen *gen, uint32_t pc) {
    nv_gen_set(gen, gen->resume_pc, nv_gen_u32(gen, pc));
    LLVMBuildBr(gen->builder, gen->resume);
}

void nv_gen_bail(struct nv_codegen *gen, uint32_t pc) {
    save_live(gen, pc);
    resume_at(gen, pc);
}

void nv_gen_fault_if(struct nv_codegen *gen, LLVMValueRef condition, uint32_t pc) {
    LLVMBasicBlockRef fault = nv_gen_block(gen);
    nv_gen_divert(gen, condition, fault);
    LLVMBasicBlockRef onward = LLVMGetInsertBlock(gen->builder);
    LLVMPositionBuilderAtEnd(gen->builder, fault);
    save_register(gen, gen->program->code.items[pc].a);
    resume_at(gen, pc);
    LLVMPositionBuilderAtEnd(gen->builder, onward);
}

void nv_gen_read_clock(struct nv_codegen *gen) {
    LLVMTypeRef type =
        LLVMFunctionType(LLVMVoidTypeInContext(gen->context), &gen->pointer, 1, false);
    LLVMBuildCall2(
        gen->builder, type,
        nv_gen_load(gen, NV_REGION_MACHINE, gen->pointer, NV_MACHINE_FIELD(gen, read_clock)),
        &gen->machine, 1, "");
}

void nv_gen_bail_if(struct nv_codegen *gen, LLVMValueRef condition, uint32_t pc) {
    if (LLVMIsNull(condition))
        return;
    /* A stage owes no exact result, so it just gives up on the packet. */
    if (gen->kind >= IR_FIRST_STAGE) {
        nv_gen_divert(gen, condition, gen->next_packet);
        return;
    }
    LLVMBasicBlockRef bail = nv_gen_block(gen);
    nv_gen_divert(gen, condition, bail);
    LLVMBasicBlockRef onward = LLVMGetInsertBlock(gen->builder);
    LLVMPositionBuilderAtEnd(gen->builder, bail);
    nv_gen_bail(gen, pc);
    LLVMPositionBuilderAtEnd(gen->builder, onward);
}

void nv_gen_bail_without_packet(struct nv_codegen *gen, uint32_t pc) {
    if (gen->guards.varied[pc])
        nv_gen_bail_if(gen,
                       LLVMBuildICmp(gen->builder, LLVMIntEQ, nv_gen_get(gen, gen->packet),
                                     gen->no_packet, ""),
                       pc);
}

void nv_gen_call_step(struct nv_codegen *gen, LLVMValueRef field, uint32_t pc) {
    LLVMValueRef goes_on = call_interpreter(gen, field, gen->i8, nv_gen_u32(gen, pc));
    if (ir_ops[gen->program->code.items[pc].op].traits & IR_ENDS)
        LLVMBuildBr(gen->builder, gen->next_packet);
    else
        nv_gen_divert(gen, LLVMBuildIsNull(gen->builder, goes_on, ""), gen->next_packet);
}

void nv_gen_step(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    save_register(gen, insn->a);
    save_register(gen, insn->b);
    save_register(gen, insn->c);
    save_register(gen, insn->d);
    if (insn->op == IR_HELPER)
        save_register(gen, insn->target);
    if (insn->op == IR_WAIT) {
        save_live(gen, pc);
        nv_gen_store(gen, NV_REGION_MACHINE, nv_gen_get(gen, gen->budget),
                     NV_MACHINE_FIELD(gen, budget));
    }
    nv_gen_call_step(gen, NV_MACHINE_FIELD(gen, step), pc);
    if (ir_ops[insn->op].traits & IR_WRITES)
        fetch_register(gen, insn->dst);
    if ((ir_ops[insn->op].traits & IR_NEW_PACKET) || insn->op == IR_SEND_PART)
        nv_gen_take_packet(
            gen, nv_gen_load(gen, NV_REGION_MACHINE, gen->pointer, NV_MACHINE_FIELD(gen, packet)));
}
