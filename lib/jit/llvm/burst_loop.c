/* The function around a handler: an nv_burst_function that loops over the packets. */
#include "ir/loops.h"
#include "ir/xdp.h"
#include "jit/jit.h"
#include "jit/llvm/codegen.h"

#include <stdio.h>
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

enum {
    FEWEST_FOR_PREFETCH = 8,
    PREFETCH_DISTANCE = 6,
};

static void declare_function(struct nv_codegen *gen) {
    LLVMTypeRef parameters[] = {gen->pointer, gen->pointer, gen->i32, gen->i32};
    char name[32];
    snprintf(name, sizeof name, NV_JIT_SYMBOL_PREFIX "%s", ir_handler_names[gen->kind]);
    gen->function = LLVMAddFunction(gen->module, name,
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
    gen->registers = load_pointer(gen, NV_MACHINE_FIELD(gen, registers));
    for (ir_register reg = IR_ZERO + 1; reg < shape->variable_count; reg++)
        gen->variables[reg] = gen->variables_in_memory
                                  ? nv_gen_field(gen, gen->registers, reg * sizeof(uint64_t))
                                  : new_slot(gen, gen->word);
    for (uint32_t lane = 0; shape->lane_count <= MAX_LANES_IN_REGISTERS && lane < shape->lane_count;
         lane++)
        gen->lane_counts[lane] = new_slot(gen, gen->i64);
    gen->packet = new_slot(gen, gen->pointer);
    gen->packet_data = new_slot(gen, gen->pointer);
    gen->segment_length = new_slot(gen, gen->i64);
    gen->budget = new_slot(gen, gen->i32);
    gen->resume_pc = new_slot(gen, gen->i32);
    gen->seconds = new_slot(gen, gen->i32);
    gen->microseconds = new_slot(gen, gen->i32);
    gen->milliseconds = new_slot(gen, gen->i32);
    nv_gen_write(gen, IR_CALLING_PORT, LLVMGetParam(gen->function, PARAMETER_PORT));

    gen->lanes = load_pointer(gen, NV_MACHINE_FIELD(gen, lanes));
    gen->drops = load_pointer(gen, NV_MACHINE_FIELD(gen, drops));
    gen->no_packet = load_pointer(gen, NV_MACHINE_FIELD(gen, no_packet));
    gen->sites = load_pointer(gen, NV_MACHINE_FIELD(gen, sites));
    gen->counters = load_pointer(gen, NV_MACHINE_FIELD(gen, counters));
    if (gen->needs.sends_several)
        nv_gen_store(gen, NV_REGION_MACHINE, nv_gen_u32(gen, 0),
                     NV_MACHINE_FIELD(gen, burst_copies));
    if (nv_gen_has_steady_clock(gen))
        nv_gen_read_clock(gen);
    nv_gen_fetch_carried(gen);
    for (int memory = IR_DATA; memory < IR_MEMORY_COUNT; memory++)
        gen->memories[memory] = load_pointer(gen, NV_MACHINE_FIELD(gen, memories[memory]));
}

static bool is_open(const struct nv_codegen *gen) {
    return !LLVMGetBasicBlockTerminator(LLVMGetInsertBlock(gen->builder));
}

/* No packet is shorter than its first segment, so a guard settles the program's own checks. */
static void assume_length(struct nv_codegen *gen, uint64_t least) {
    LLVMValueRef holds = LLVMBuildICmp(gen->builder, LLVMIntUGE, nv_gen_length(gen, false),
                                       nv_gen_u32(gen, (uint32_t)least), "");
    nv_gen_intrinsic(gen, "llvm.assume", &holds, 1);
}

static void handler_body(struct nv_codegen *gen, const struct ir_handler *handler,
                         const struct ir_loops *loops, const struct ir_loop *loop) {
    nv_gen_set(
        gen, gen->budget,
        nv_gen_u32(gen, gen->kind < IR_FIRST_STAGE ? gen->program->shape.budget : IR_STAGE_BUDGET));
    if (gen->needs.sends_several && gen->kind < IR_FIRST_STAGE)
        nv_gen_store(gen, NV_REGION_MACHINE, nv_gen_u32(gen, 0), NV_MACHINE_FIELD(gen, copies));
    nv_gen_guard(gen, gen->guards.entry, handler->first);
    assume_length(gen, gen->guards.entry.end);
    for (uint32_t pc = handler->first; loops->count > 1 && pc < loops->dispatch; pc++)
        nv_gen_instruction(gen, pc);
    for (uint32_t pc = handler->first; pc < handler->end; pc++)
        gen->blocks[pc] =
            (gen->is_target[pc] || pc == loop->first) && loop->holds[pc] ? nv_gen_block(gen) : NULL;
    LLVMBuildBr(gen->builder, gen->blocks[loop->first]);
    for (uint32_t pc = handler->first; pc < handler->end; pc++) {
        if (gen->blocks[pc]) {
            if (is_open(gen))
                LLVMBuildBr(gen->builder, gen->blocks[pc]);
            LLVMMoveBasicBlockAfter(gen->blocks[pc], LLVMGetInsertBlock(gen->builder));
            LLVMPositionBuilderAtEnd(gen->builder, gen->blocks[pc]);
        }
        if (is_open(gen))
            nv_gen_instruction(gen, pc);
    }
}

/* Goes to `done` if the lanes might not hold what the next packet sends. */
static void stop_if_crowded(struct nv_codegen *gen, LLVMValueRef left, LLVMBasicBlockRef done) {
    LLVMValueRef copies =
        nv_gen_load(gen, NV_REGION_MACHINE, gen->i32, NV_MACHINE_FIELD(gen, burst_copies));
    LLVMBasicBlockRef crowded = nv_gen_block(gen);
    nv_gen_divert(
        gen, LLVMBuildICmp(gen->builder, LLVMIntUGT, copies, nv_gen_u32(gen, NV_BURST_COPIES), ""),
        crowded);
    LLVMBasicBlockRef onward = LLVMGetInsertBlock(gen->builder);
    LLVMPositionBuilderAtEnd(gen->builder, crowded);
    nv_gen_store(gen, NV_REGION_MACHINE, LLVMBuildTrunc(gen->builder, left, gen->i32, ""),
                 NV_MACHINE_FIELD(gen, unhandled));
    LLVMBuildBr(gen->builder, done);
    LLVMPositionBuilderAtEnd(gen->builder, onward);
}

static LLVMValueRef packet_at(struct nv_codegen *gen, LLVMValueRef index) {
    LLVMValueRef packets = LLVMGetParam(gen->function, PARAMETER_PACKETS);
    return nv_gen_load(gen, NV_REGION_HEADER, gen->pointer,
                       LLVMBuildGEP2(gen->builder, gen->pointer, packets, &index, 1, ""));
}

/* Whether this is the first routine to see a burst, and branches a lot on the packets' bytes. */
static bool parses_first(const struct nv_codegen *gen, const struct ir_handler *handler) {
    if (gen->kind != (gen->program->shape.stage_count ? IR_FIRST_STAGE : IR_ON_PUSH))
        return false;
    uint32_t loads = 0;
    uint32_t branches = 0;
    for (uint32_t pc = handler->first; pc < handler->end; pc++) {
        const struct ir_insn *insn = &gen->program->code.items[pc];
        loads += (insn->op == IR_LOAD && insn->memory == IR_PACKET) ||
                 (insn->op == IR_PEEK && insn->area == IR_AREA_PACKET);
        branches += insn->op == IR_BRANCH || insn->op == IR_BRANCH64 || insn->op == IR_SWITCH;
    }
    return NV_MIN(loads, branches) >= FEWEST_FOR_PREFETCH;
}

static void prefetch(struct nv_codegen *gen, LLVMValueRef bytes) {
    /* For reading, into every level of the data cache. */
    nv_gen_intrinsic(
        gen, "llvm.prefetch",
        (LLVMValueRef[]){bytes, nv_gen_u32(gen, 0), nv_gen_u32(gen, 3), nv_gen_u32(gen, 1)}, 4);
}

/*
 * The CPU cannot run ahead to later packets past a branch that it guessed wrong. Their bytes are
 * taken to lie where this packet's do, as seen from the mbuf; a wrong guess does no harm.
 */
static void prefetch_ahead(struct nv_codegen *gen, LLVMValueRef count) {
    LLVMBuilderRef builder = gen->builder;
    LLVMValueRef ahead =
        LLVMBuildNUWAdd(builder, gen->index, nv_gen_u64(gen, PREFETCH_DISTANCE), "");
    ahead = LLVMBuildSelect(builder, LLVMBuildICmp(builder, LLVMIntULT, ahead, count, ""), ahead,
                            gen->index, "");
    LLVMValueRef distance = LLVMBuildPtrDiff2(builder, gen->i8, nv_gen_get(gen, gen->packet_data),
                                              nv_gen_get(gen, gen->packet), "");
    LLVMValueRef packet = packet_at(gen, ahead);
    prefetch(gen, packet);
    prefetch(gen, LLVMBuildGEP2(builder, gen->i8, packet, &distance, 1, ""));
}

/* Goes to the loop for the calling port. `starts` gets the block that each begins with. */
static void choose_loop(struct nv_codegen *gen, const struct ir_loops *loops,
                        LLVMBasicBlockRef *starts) {
    for (uint32_t i = 0; i < loops->count; i++)
        gen->blocks[loops->items[i].first] = starts[i] = nv_gen_block(gen);
    uint32_t onward = loops->items[0].first;
    if (loops->count > 1) {
        struct ir_insn dispatch = gen->program->code.items[loops->dispatch];
        dispatch.a = IR_CALLING_PORT;
        nv_gen_choose(gen, &dispatch, loops->dispatch);
        onward = loops->dispatch + 1;
    }
    LLVMBuildBr(gen->builder, gen->blocks[onward]);
}

static void burst_loops(struct nv_codegen *gen, const struct ir_handler *handler,
                        const struct ir_loops *loops) {
    LLVMBuilderRef builder = gen->builder;
    LLVMPositionBuilderAtEnd(builder, nv_gen_block(gen));
    prologue(gen);
    LLVMValueRef index_slot = new_slot(gen, gen->i64);
    LLVMValueRef count = nv_gen_widen(gen, LLVMGetParam(gen->function, PARAMETER_COUNT), gen->i64);
    LLVMBasicBlockRef done = nv_gen_block(gen);
    LLVMBasicBlockRef starts[IR_MAX_LOOPS];
    LLVMBasicBlockRef has_packets = nv_gen_block(gen);
    LLVMBuildCondBr(builder, LLVMBuildIsNull(builder, count, ""), done, has_packets);
    LLVMPositionBuilderAtEnd(builder, has_packets);
    choose_loop(gen, loops, starts);

    for (uint32_t i = 0; i < loops->count; i++) {
        gen->next_packet = nv_gen_block(gen);
        gen->resume = nv_gen_block(gen);
        LLVMPositionBuilderAtEnd(builder, starts[i]);
        LLVMValueRef index = gen->index = nv_gen_get(gen, index_slot);
        nv_gen_take_packet(gen, packet_at(gen, index));
        if (parses_first(gen, handler))
            prefetch_ahead(gen, count);
        handler_body(gen, handler, loops, &loops->items[i]);
        nv_gen_resume_block(gen);

        LLVMPositionBuilderAtEnd(builder, gen->next_packet);
        index = LLVMBuildNUWAdd(builder, index, nv_gen_u64(gen, 1), "");
        nv_gen_set(gen, index_slot, index);
        if (gen->needs.sends_several && gen->kind == IR_ON_PUSH)
            stop_if_crowded(gen, LLVMBuildSub(builder, count, index, ""), done);
        LLVMBuildCondBr(builder, LLVMBuildICmp(builder, LLVMIntULT, index, count, ""), starts[i],
                        done);
    }

    LLVMPositionBuilderAtEnd(builder, done);
    nv_gen_save_lane_counts(gen);
    nv_gen_save_carried(gen);
    LLVMBuildRetVoid(builder);
}

static bool generate_routine(struct nv_codegen *gen, enum ir_handler_kind kind) {
    struct ir_loops loops = {0};
    gen->kind = kind;
    bool planned = ir_plan_guards(gen->program, kind, &gen->guards) &&
                   ir_plan_loops(gen->program, kind, &loops);
    if (planned) {
        declare_function(gen);
        burst_loops(gen, &gen->program->shape.handlers[kind], &loops);
    }
    ir_loops_free(&loops);
    ir_guard_plan_free(&gen->guards);
    return planned;
}

bool nv_generate(const struct ir_program *program, bool variables_in_memory, LLVMModuleRef module) {
    struct nv_codegen gen = {
        .program = program,
        .variables_in_memory = variables_in_memory,
        .needs = ir_find_needs(program),
        .context = LLVMGetModuleContext(module),
        .module = module,
        .variables = calloc(program->shape.variable_count, sizeof(LLVMValueRef)),
        .blocks = calloc(program->code.count, sizeof(LLVMBasicBlockRef)),
        .is_target = ir_find_jump_targets(program),
    };
    bool ready =
        gen.variables && gen.blocks && gen.is_target && ir_find_liveness(program, &gen.liveness);
    gen.builder = LLVMCreateBuilderInContext(gen.context);
    nv_gen_init_types(&gen);
    for (int kind = IR_ON_PUSH; ready && kind < IR_ROUTINE_COUNT; kind++)
        ready = !ir_routine_runs(program, kind) || generate_routine(&gen, kind);
    LLVMDisposeBuilder(gen.builder);
    free(gen.is_target);
    free(gen.variables);
    free(gen.blocks);
    free(gen.liveness.bits);
    return ready;
}
