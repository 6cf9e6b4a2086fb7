/* The function around a handler: an nv_burst_function that loops over the packets. */
#include "jit/jit.h"
#include "jit/llvm/codegen.h"

#include <stdlib.h>
#include <string.h>

enum {
    PARAMETER_MACHINE,
    PARAMETER_PACKETS,
    PARAMETER_COUNT,
    PARAMETER_PORT,
};

/* With more lanes than this, their counts would crowd the program out of the CPU's registers. */
enum {
    MAX_LANES_IN_REGISTERS = 4
};

static void declare_function(struct nv_codegen *gen) {
    LLVMTypeRef parameters[] = {gen->pointer, gen->pointer, gen->i32, gen->i32};
    gen->function = LLVMAddFunction(gen->module, NV_JIT_SYMBOL,
                                    LLVMFunctionType(LLVMVoidTypeInContext(gen->context),
                                                     parameters, NV_COUNT(parameters), false));
    unsigned no_unwind = LLVMGetEnumAttributeKindForName("nounwind", strlen("nounwind"));
    LLVMAddAttributeAtIndex(gen->function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                            LLVMCreateEnumAttribute(gen->context, no_unwind, 0));
    /* The object is linked against nothing, so no loop may become a call to memcpy. */
    LLVMAddTargetDependentFunctionAttr(gen->function, "no-builtins", "");
    gen->machine = LLVMGetParam(gen->function, PARAMETER_MACHINE);
}

static LLVMValueRef new_slot(struct nv_codegen *gen, LLVMTypeRef type) {
    LLVMValueRef slot = LLVMBuildAlloca(gen->builder, type, "");
    nv_gen_set(gen, slot, LLVMConstNull(type));
    return slot;
}

static LLVMValueRef load_pointer(struct nv_codegen *gen, LLVMValueRef field) {
    return nv_gen_load(gen, NV_REGION_MACHINE, gen->pointer, field);
}

static void prologue(struct nv_codegen *gen) {
    const struct ir_shape *shape = &gen->program->shape;
    for (ir_register reg = IR_ZERO + 1; reg < shape->variable_count; reg++)
        gen->variables[reg] = new_slot(gen, gen->i32);
    for (uint32_t lane = 0; shape->lane_count <= MAX_LANES_IN_REGISTERS && lane < shape->lane_count;
         lane++)
        gen->lane_counts[lane] = new_slot(gen, gen->i64);
    gen->packet = new_slot(gen, gen->pointer);
    gen->packet_data = new_slot(gen, gen->pointer);
    gen->segment_length = new_slot(gen, gen->i64);
    gen->budget = new_slot(gen, gen->i32);
    gen->resume_pc = new_slot(gen, gen->i32);
    nv_gen_set(gen, gen->variables[IR_CALLING_PORT], LLVMGetParam(gen->function, PARAMETER_PORT));

    gen->registers = load_pointer(gen, NV_MACHINE_FIELD(gen, registers));
    gen->lanes = load_pointer(gen, NV_MACHINE_FIELD(gen, lanes));
    gen->drops = load_pointer(gen, NV_MACHINE_FIELD(gen, drops));
    gen->no_packet = load_pointer(gen, NV_MACHINE_FIELD(gen, no_packet));
    for (int memory = IR_DATA; memory < IR_MEMORY_COUNT; memory++)
        gen->memories[memory] = load_pointer(gen, NV_MACHINE_FIELD(gen, memories[memory]));
}

static bool is_open(const struct nv_codegen *gen) {
    return !LLVMGetBasicBlockTerminator(LLVMGetInsertBlock(gen->builder));
}

static void handler_body(struct nv_codegen *gen, const struct ir_handler *handler,
                         const bool *is_target) {
    nv_gen_set(gen, gen->budget, nv_gen_u32(gen, gen->program->shape.budget));
    if (gen->needs.max_copies)
        nv_gen_store(gen, NV_REGION_MACHINE, nv_gen_u32(gen, 0), NV_MACHINE_FIELD(gen, copies));
    nv_gen_guard(gen, gen->guards.entry, handler->first);
    for (uint32_t pc = handler->first; pc < handler->end; pc++)
        if (is_target[pc])
            gen->blocks[pc] = nv_gen_block(gen);
    for (uint32_t pc = handler->first; pc < handler->end; pc++) {
        if (is_target[pc]) {
            if (is_open(gen))
                LLVMBuildBr(gen->builder, gen->blocks[pc]);
            LLVMMoveBasicBlockAfter(gen->blocks[pc], LLVMGetInsertBlock(gen->builder));
            LLVMPositionBuilderAtEnd(gen->builder, gen->blocks[pc]);
        }
        if (is_open(gen))
            nv_gen_instruction(gen, pc);
    }
}

static void burst_loop(struct nv_codegen *gen, const struct ir_handler *handler,
                       const bool *is_target) {
    LLVMBuilderRef builder = gen->builder;
    LLVMPositionBuilderAtEnd(builder, nv_gen_block(gen));
    prologue(gen);
    LLVMValueRef index_slot = new_slot(gen, gen->i64);
    LLVMValueRef count = nv_gen_widen(gen, LLVMGetParam(gen->function, PARAMETER_COUNT), gen->i64);
    LLVMBasicBlockRef first = nv_gen_block(gen);
    LLVMBasicBlockRef done = nv_gen_block(gen);
    gen->next_packet = nv_gen_block(gen);
    gen->resume = nv_gen_block(gen);
    LLVMBuildCondBr(builder, LLVMBuildIsNull(builder, count, ""), done, first);

    LLVMPositionBuilderAtEnd(builder, first);
    LLVMValueRef index = nv_gen_get(gen, index_slot);
    LLVMValueRef packets = LLVMGetParam(gen->function, PARAMETER_PACKETS);
    nv_gen_take_packet(gen,
                       nv_gen_load(gen, NV_REGION_HEADER, gen->pointer,
                                   LLVMBuildGEP2(builder, gen->pointer, packets, &index, 1, "")));
    handler_body(gen, handler, is_target);
    nv_gen_resume_block(gen);

    LLVMPositionBuilderAtEnd(builder, gen->next_packet);
    index = LLVMBuildNUWAdd(builder, index, nv_gen_u64(gen, 1), "");
    nv_gen_set(gen, index_slot, index);
    LLVMBuildCondBr(builder, LLVMBuildICmp(builder, LLVMIntULT, index, count, ""), first, done);

    LLVMPositionBuilderAtEnd(builder, done);
    nv_gen_save_lane_counts(gen);
    LLVMBuildRetVoid(builder);
}

bool nv_generate(const struct ir_program *program, LLVMModuleRef module) {
    const struct ir_handler *handler = &program->shape.handlers[IR_ON_PUSH];
    struct nv_codegen gen = {
        .program = program,
        .needs = ir_find_needs(program),
        .context = LLVMGetModuleContext(module),
        .module = module,
        .variables = calloc(program->shape.variable_count, sizeof(LLVMValueRef)),
        .blocks = calloc(program->code.count, sizeof(LLVMBasicBlockRef)),
    };
    bool *is_target = ir_find_jump_targets(program);
    bool ready = gen.variables && gen.blocks && is_target &&
                 ir_find_liveness(program, &gen.liveness) &&
                 ir_plan_guards(program, handler, &gen.guards);
    if (ready) {
        gen.builder = LLVMCreateBuilderInContext(gen.context);
        nv_gen_init_types(&gen);
        declare_function(&gen);
        burst_loop(&gen, handler, is_target);
        LLVMDisposeBuilder(gen.builder);
    }
    free(is_target);
    free(gen.variables);
    free(gen.blocks);
    free(gen.liveness.bits);
    free(gen.guards.before);
    return ready;
}
