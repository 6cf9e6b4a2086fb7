/* Coprocessor calls: what interp/sites.c does, with the registers known at compile time. */
#include "jit/llvm/codegen.h"

struct site {
    const struct ir_site *plan;
    LLVMValueRef address;
    ir_register first; /* the variable that is R0 */
};

#define SITE_FIELD(gen, site, name)                                                                \
    nv_gen_field(gen, (site)->address, offsetof(struct nv_site, name))

static LLVMValueRef load_field(struct nv_codegen *gen, LLVMTypeRef type, LLVMValueRef field) {
    return nv_gen_load(gen, NV_REGION_SITES, type, field);
}

static LLVMValueRef element(struct nv_codegen *gen, LLVMValueRef array_field, LLVMValueRef position,
                            size_t size) {
    return nv_gen_offset(gen, load_field(gen, gen->pointer, array_field),
                         LLVMBuildMul(gen->builder, position, nv_gen_u64(gen, size), ""));
}

static LLVMValueRef guess_at(struct nv_codegen *gen, const struct site *site,
                             LLVMValueRef position) {
    return element(gen, SITE_FIELD(gen, site, guesses), position, sizeof(struct netvm_call));
}

static LLVMValueRef asked_at(struct nv_codegen *gen, const struct site *site,
                             LLVMValueRef position) {
    return element(gen, SITE_FIELD(gen, site, asked), position,
                   NETVM_MAX_REGISTERS * sizeof(uint32_t));
}

/* A netvm_call starts with its registers. */
static LLVMValueRef word(struct nv_codegen *gen, LLVMValueRef registers, uint32_t number) {
    return nv_gen_field(gen, registers, number * sizeof(uint32_t));
}

static void put_registers(struct nv_codegen *gen, const struct site *site, LLVMValueRef to,
                          uint32_t mask) {
    ir_each_register (number, mask)
        nv_gen_store(gen, NV_REGION_GUESSES, nv_gen_read(gen, site->first + number),
                     word(gen, to, number));
}

static void take_results(struct nv_codegen *gen, const struct site *site, LLVMValueRef call) {
    ir_each_register (number, site->plan->writes)
        nv_gen_set(gen, gen->variables[site->first + number],
                   nv_gen_load(gen, NV_REGION_GUESSES, gen->i32, word(gen, call, number)));
}

static LLVMValueRef guess_of_packet(struct nv_codegen *gen, const struct site *site) {
    return nv_gen_offset(gen, SITE_FIELD(gen, site, guess_of), gen->index);
}

static void ask(struct nv_codegen *gen, const struct site *site) {
    LLVMValueRef count = load_field(gen, gen->i64, SITE_FIELD(gen, site, guess_count));
    LLVMValueRef guess = guess_at(gen, site, count);
    put_registers(gen, site, guess, site->plan->reads);
    put_registers(gen, site, asked_at(gen, site, count), site->plan->reads & site->plan->writes);
    if (site->plan->batching == IR_ADVISE)
        nv_gen_store(gen, NV_REGION_GUESSES, nv_gen_get(gen, gen->packet),
                     nv_gen_field(gen, guess, offsetof(struct netvm_call, packet)));
    count = LLVMBuildAdd(gen->builder, count, nv_gen_u64(gen, 1), "");
    nv_gen_store(gen, NV_REGION_SITES, count, SITE_FIELD(gen, site, guess_count));
    nv_gen_store(gen, NV_REGION_COUNTERS, LLVMBuildTrunc(gen->builder, count, gen->i8, ""),
                 guess_of_packet(gen, site));
    LLVMBuildBr(gen->builder, gen->next_packet);
}

/* Takes the packet's guess and goes to `done`, or goes to `otherwise`. */
static void try_guess(struct nv_codegen *gen, const struct site *site, bool must_hold,
                      LLVMBasicBlockRef done, LLVMBasicBlockRef otherwise) {
    LLVMBuilderRef builder = gen->builder;
    LLVMValueRef position = nv_gen_widen(
        gen, nv_gen_load(gen, NV_REGION_COUNTERS, gen->i8, guess_of_packet(gen, site)), gen->i64);
    nv_gen_divert(gen, LLVMBuildIsNull(builder, position, ""), otherwise);
    position = LLVMBuildSub(builder, position, nv_gen_u64(gen, 1), "");
    LLVMValueRef guess = guess_at(gen, site, position);
    if (must_hold) {
        LLVMValueRef version = load_field(
            gen, gen->i64, load_field(gen, gen->pointer, SITE_FIELD(gen, site, version)));
        LLVMValueRef guessed = load_field(gen, gen->i64, SITE_FIELD(gen, site, guessed_version));
        nv_gen_divert(gen, LLVMBuildICmp(builder, LLVMIntNE, version, guessed, ""), otherwise);
    }
    ir_each_register (number, must_hold ? site->plan->reads : 0) {
        LLVMValueRef inputs =
            site->plan->writes >> number & 1 ? asked_at(gen, site, position) : guess;
        LLVMValueRef asked =
            nv_gen_load(gen, NV_REGION_GUESSES, gen->i32, word(gen, inputs, number));
        nv_gen_divert(
            gen,
            LLVMBuildICmp(builder, LLVMIntNE, asked, nv_gen_read(gen, site->first + number), ""),
            otherwise);
    }
    take_results(gen, site, guess);
    LLVMBuildBr(builder, done);
}

/* A stack slot that is false at the start of each burst. */
static LLVMValueRef new_flag(struct nv_codegen *gen) {
    LLVMBasicBlockRef here = LLVMGetInsertBlock(gen->builder);
    LLVMPositionBuilderBefore(gen->builder,
                              LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(gen->function)));
    LLVMValueRef flag = LLVMBuildAlloca(gen->builder, gen->i8, "");
    nv_gen_set(gen, flag, LLVMConstNull(gen->i8));
    LLVMPositionBuilderAtEnd(gen->builder, here);
    return flag;
}

static void pass_hint(struct nv_codegen *gen, const struct site *site,
                      LLVMBasicBlockRef otherwise) {
    LLVMValueRef position = nv_gen_widen(
        gen, nv_gen_load(gen, NV_REGION_COUNTERS, gen->i8, guess_of_packet(gen, site)), gen->i64);
    nv_gen_divert(gen, LLVMBuildIsNull(gen->builder, position, ""), otherwise);
    LLVMValueRef guess =
        guess_at(gen, site, LLVMBuildSub(gen->builder, position, nv_gen_u64(gen, 1), ""));
    LLVMValueRef hint = nv_gen_field(gen, guess, offsetof(struct netvm_call, hint));
    nv_gen_store(gen, NV_REGION_GUESSES, nv_gen_load(gen, NV_REGION_GUESSES, gen->i64, hint),
                 SITE_FIELD(gen, site, call.hint));
}

static void drop_unless(struct nv_codegen *gen, LLVMValueRef succeeded, uint32_t reason) {
    LLVMBasicBlockRef failed = nv_gen_block(gen);
    nv_gen_divert(gen, LLVMBuildIsNull(gen->builder, succeeded, ""), failed);
    LLVMBasicBlockRef onward = LLVMGetInsertBlock(gen->builder);
    LLVMPositionBuilderAtEnd(gen->builder, failed);
    LLVMValueRef counter = nv_gen_field(gen, gen->drops, reason * sizeof(uint64_t));
    LLVMValueRef count = nv_gen_load(gen, NV_REGION_COUNTERS, gen->i64, counter);
    nv_gen_store(gen, NV_REGION_COUNTERS, LLVMBuildAdd(gen->builder, count, nv_gen_u64(gen, 1), ""),
                 counter);
    nv_gen_append(gen, IR_DROP_LANE);
    LLVMBuildBr(gen->builder, gen->next_packet);
    LLVMPositionBuilderAtEnd(gen->builder, onward);
}

static bool can_call_directly(const struct nv_codegen *gen, const struct ir_site *plan) {
    return plan->stage && plan->batching == IR_ADVISE && !(plan->effects & NETVM_WRITES_PACKET) &&
           (gen->program->shape.clock_is_steady || !(plan->effects & NETVM_READS_TIME));
}

/*
 * An advised operation runs for every packet, so it skips the interpreter's bookkeeping. A burst's
 * first call still goes that way, and leaves the time in place for the others.
 */
static void try_direct_call(struct nv_codegen *gen, const struct site *site, uint32_t pc,
                            LLVMBasicBlockRef called) {
    LLVMBuilderRef builder = gen->builder;
    LLVMValueRef has_time = new_flag(gen);
    LLVMValueRef packet = nv_gen_get(gen, gen->packet);
    LLVMBasicBlockRef otherwise = nv_gen_block(gen);
    nv_gen_divert(gen, LLVMBuildIsNull(builder, nv_gen_get(gen, has_time), ""), otherwise);
    if (gen->guards.varied[pc])
        nv_gen_divert(gen, LLVMBuildICmp(builder, LLVMIntEQ, packet, gen->no_packet, ""),
                      otherwise);
    pass_hint(gen, site, otherwise);
    nv_gen_store(gen, NV_REGION_GUESSES, packet, SITE_FIELD(gen, site, call.packet));
    LLVMValueRef operation = load_field(gen, gen->pointer, SITE_FIELD(gen, site, operation));
    LLVMTypeRef parameters[] = {gen->pointer, gen->pointer};
    LLVMValueRef arguments[] = {load_field(gen, gen->pointer, SITE_FIELD(gen, site, user)),
                                SITE_FIELD(gen, site, call)};
    LLVMValueRef succeeded = LLVMBuildCall2(
        builder, LLVMFunctionType(gen->i8, parameters, NV_COUNT(parameters), false),
        load_field(gen, gen->pointer,
                   nv_gen_field(gen, operation, offsetof(struct netvm_operation, invoke))),
        arguments, NV_COUNT(arguments), "");
    drop_unless(gen, succeeded, gen->program->code.items[pc].reason);
    LLVMBuildBr(builder, called);
    LLVMPositionBuilderAtEnd(builder, otherwise);
    /* A call without a packet fails before it reads the clock. */
    nv_gen_set(
        gen, has_time,
        nv_gen_widen(gen, LLVMBuildICmp(builder, LLVMIntNE, packet, gen->no_packet, ""), gen->i8));
}

void nv_gen_site(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    const struct site site = {
        &gen->program->sites.items[insn->immediate],
        nv_gen_field(gen, gen->sites, insn->immediate * sizeof(struct nv_site)), insn->target};
    if (insn->op == IR_ASK) {
        ask(gen, &site);
        return;
    }
    LLVMBasicBlockRef done = nv_gen_block(gen);
    if (site.plan->stage && site.plan->batching == IR_BULK) {
        LLVMBasicBlockRef singly = nv_gen_block(gen);
        try_guess(gen, &site, insn->op == IR_INVOKE, done, singly);
        LLVMPositionBuilderAtEnd(gen->builder, singly);
    }
    if (insn->op == IR_INVOKE) {
        put_registers(gen, &site, SITE_FIELD(gen, &site, call), site.plan->reads);
        LLVMBasicBlockRef called = nv_gen_block(gen);
        if (can_call_directly(gen, site.plan))
            try_direct_call(gen, &site, pc, called);
        nv_gen_call_step(gen, NV_MACHINE_FIELD(gen, invoke), pc);
        LLVMBuildBr(gen->builder, called);
        LLVMPositionBuilderAtEnd(gen->builder, called);
    }
    take_results(gen, &site, SITE_FIELD(gen, &site, call));
    LLVMBuildBr(gen->builder, done);
    LLVMPositionBuilderAtEnd(gen->builder, done);
}
