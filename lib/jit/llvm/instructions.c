/* The code for each IR instruction. None of it leaves a result for LLVM to define. */
#include "jit/llvm/codegen.h"

#include <string.h>

static LLVMValueRef test(struct nv_codegen *gen, const struct ir_insn *insn) {
    static const LLVMIntPredicate predicates[IR_CONDITION_COUNT] = {
        LLVMIntEQ,  LLVMIntNE,  LLVMIntULT, LLVMIntULE, LLVMIntUGT,
        LLVMIntUGE, LLVMIntSLT, LLVMIntSLE, LLVMIntSGT, LLVMIntSGE,
    };
    __auto_type read = insn->op == IR_BRANCH64 ? nv_gen_read_word : nv_gen_read;
    LLVMValueRef a = read(gen, insn->a);
    return LLVMBuildICmp(gen->builder, predicates[insn->condition], a, read(gen, insn->b), "");
}

static LLVMValueRef shift(struct nv_codegen *gen, LLVMOpcode opcode, LLVMValueRef value,
                          LLVMValueRef count) {
    LLVMBuilderRef builder = gen->builder;
    LLVMValueRef most = nv_gen_u32(gen, 31);
    LLVMValueRef in_range = LLVMBuildICmp(builder, LLVMIntULE, count, most, "");
    LLVMValueRef shifted = LLVMBuildBinOp(builder, opcode, value,
                                          LLVMBuildSelect(builder, in_range, count, most, ""), "");
    return opcode == LLVMAShr ? shifted
                              : LLVMBuildSelect(builder, in_range, shifted, nv_gen_u32(gen, 0), "");
}

/* The value of an instruction that is compiled in line, or NULL. */
static LLVMValueRef compute(struct nv_codegen *gen, uint32_t pc) {
    static const LLVMOpcode opcodes[IR_OP_COUNT] = {
        [IR_ADD] = LLVMAdd,  [IR_SUB] = LLVMSub,  [IR_MUL] = LLVMMul,  [IR_DIV] = LLVMUDiv,
        [IR_MOD] = LLVMURem, [IR_AND] = LLVMAnd,  [IR_OR] = LLVMOr,    [IR_XOR] = LLVMXor,
        [IR_SHL] = LLVMShl,  [IR_SHR] = LLVMLShr, [IR_SAR] = LLVMAShr,
    };
    const struct ir_insn *insn = &gen->program->code.items[pc];
    LLVMBuilderRef builder = gen->builder;
    LLVMValueRef a = nv_gen_read(gen, insn->a);
    LLVMValueRef b = nv_gen_read(gen, insn->b);
    switch (insn->op) {
    case IR_MOVE:
        return a;
    case IR_DIV:
    case IR_MOD:
        nv_gen_bail_if(gen, LLVMBuildIsNull(builder, b, ""), pc);
        return LLVMBuildBinOp(builder, opcodes[insn->op], a, b, "");
    case IR_SHL:
    case IR_SHR:
    case IR_SAR:
        return shift(gen, opcodes[insn->op], a, b);
    case IR_ROL:
        return nv_gen_intrinsic(gen, "llvm.fshl", (LLVMValueRef[]){a, a, b}, 3);
    case IR_CLZ: {
        LLVMValueRef zero_is_undefined = LLVMConstNull(LLVMInt1TypeInContext(gen->context));
        return nv_gen_intrinsic(gen, "llvm.ctlz", (LLVMValueRef[]){a, zero_is_undefined}, 2);
    }
    case IR_BSWAP:
        return nv_gen_intrinsic(gen, "llvm.bswap", &a, 1);
    case IR_TEST:
        return nv_gen_widen(gen, test(gen, insn), gen->i32);
    case IR_SELECT:
        a = LLVMBuildIsNotNull(builder, a, "");
        return LLVMBuildSelect(builder, a, b, nv_gen_read(gen, insn->c), "");
    case IR_LOAD:
        return nv_gen_memory_load(gen, pc);
    case IR_ATOMIC_ADD:
        return nv_gen_atomic_add(gen, pc);
    case IR_SECONDS:
    case IR_MICROSECONDS:
    case IR_MILLISECONDS:
        return nv_gen_has_steady_clock(gen)
                   ? nv_gen_load(gen, NV_REGION_SITES, gen->i32,
                                 nv_gen_field(gen, NV_MACHINE_FIELD(gen, clock),
                                              (insn->op - IR_SECONDS) * sizeof(uint32_t)))
                   : NULL;
    case IR_REPLICA:
        return nv_gen_load(gen, NV_REGION_MACHINE, gen->i32, NV_MACHINE_FIELD(gen, replica));
    case IR_LENGTH:
    case IR_WIRE_LENGTH:
        return nv_gen_length(gen, insn->op == IR_WIRE_LENGTH);
    default:
        return opcodes[insn->op] ? LLVMBuildBinOp(builder, opcodes[insn->op], a, b, "") : NULL;
    }
}

static void charge(struct nv_codegen *gen, uint32_t pc) {
    LLVMValueRef cost = nv_gen_read(gen, gen->program->code.items[pc].a);
    LLVMValueRef budget = nv_gen_get(gen, gen->budget);
    nv_gen_bail_if(gen, LLVMBuildICmp(gen->builder, LLVMIntUGT, cost, budget, ""), pc);
    nv_gen_set(gen, gen->budget, LLVMBuildSub(gen->builder, budget, cost, ""));
}

static bool leads_to_rare(const struct ir_program *program, uint32_t pc) {
    const struct ir_insn *insn = &program->code.items[pc];
    if (insn->op == IR_JUMP)
        insn = &program->code.items[insn->target];
    insn += insn->op == IR_CHARGE;
    return insn->op == IR_RARE || insn->op == IR_COLD;
}

void nv_gen_choose(struct nv_codegen *gen, const struct ir_insn *insn, uint32_t pc) {
    LLVMBasicBlockRef onward = nv_gen_block(gen);
    LLVMValueRef branch;
    bool is_rare[NV_MAX_WEIGHED];
    uint32_t count = 0;
    if (insn->op != IR_SWITCH) {
        branch = LLVMBuildCondBr(gen->builder, test(gen, insn), gen->blocks[insn->target], onward);
        is_rare[count++] = leads_to_rare(gen->program, insn->target);
        is_rare[count++] = leads_to_rare(gen->program, pc + 1);
    } else {
        branch = LLVMBuildSwitch(gen->builder, nv_gen_read(gen, insn->a), onward, insn->immediate);
        is_rare[count++] = leads_to_rare(gen->program, pc + 1);
        for (uint32_t i = 0; i < insn->immediate; i++) {
            const struct ir_case *option = &gen->program->cases.items[insn->target + i];
            LLVMAddCase(branch, nv_gen_u32(gen, option->key), gen->blocks[option->target]);
            if (count < NV_MAX_WEIGHED)
                is_rare[count++] = leads_to_rare(gen->program, option->target);
        }
    }
    if (count == LLVMGetNumSuccessors(branch) && memchr(is_rare, true, count))
        nv_gen_weigh(gen, branch, is_rare, count);
    LLVMPositionBuilderAtEnd(gen->builder, onward);
}

static void add_to(struct nv_codegen *gen, LLVMValueRef counter, LLVMValueRef amount) {
    LLVMValueRef count = nv_gen_load(gen, NV_REGION_COUNTERS, gen->i64, counter);
    nv_gen_store(gen, NV_REGION_COUNTERS, LLVMBuildAdd(gen->builder, count, amount, ""), counter);
}

static void count(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    LLVMValueRef index = nv_gen_widen(gen, nv_gen_read(gen, insn->a), gen->i64);
    nv_gen_bail_if(
        gen, LLVMBuildICmp(gen->builder, LLVMIntUGE, index, nv_gen_u64(gen, insn->target), ""), pc);
    LLVMValueRef first = nv_gen_field(gen, gen->counters, insn->immediate * sizeof(uint64_t));
    add_to(gen, LLVMBuildGEP2(gen->builder, gen->i64, first, &index, 1, ""),
           nv_gen_widen(gen, nv_gen_read(gen, insn->b), gen->i64));
}

static void finish_packet(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    nv_gen_bail_without_packet(gen, pc);
    if (insn->op == IR_DROP)
        add_to(gen, nv_gen_field(gen, gen->drops, insn->reason * sizeof(uint64_t)),
               nv_gen_u64(gen, 1));
    nv_gen_append(gen, insn->op == IR_DROP ? IR_DROP_LANE
                                           : gen->program->ports.items[insn->immediate].lane);
    LLVMBuildBr(gen->builder, gen->next_packet);
}

/* Where the burst keeps what this instruction reads of the clock, or NULL. */
static LLVMValueRef clock_slot(const struct nv_codegen *gen, const struct ir_insn *insn) {
    if (!gen->program->shape.clock_is_steady)
        return NULL;
    return insn->op == IR_SECONDS        ? gen->seconds
           : insn->op == IR_MICROSECONDS ? gen->microseconds
           : insn->op == IR_MILLISECONDS ? gen->milliseconds
                                         : NULL;
}

static void read_clock_once(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    LLVMValueRef slot = clock_slot(gen, insn);
    LLVMBasicBlockRef unknown = nv_gen_block(gen);
    nv_gen_divert(gen, LLVMBuildIsNull(gen->builder, nv_gen_get(gen, slot), ""), unknown);
    LLVMBasicBlockRef known = LLVMGetInsertBlock(gen->builder);
    LLVMPositionBuilderAtEnd(gen->builder, unknown);
    nv_gen_step(gen, pc);
    nv_gen_set(gen, slot, nv_gen_read(gen, insn->dst));
    LLVMBuildBr(gen->builder, known);
    LLVMPositionBuilderAtEnd(gen->builder, known);
    nv_gen_write(gen, insn->dst, nv_gen_get(gen, slot));
}

/* It cannot fault, so any address will do. */
static void prefetch(struct nv_codegen *gen, const struct ir_insn *insn) {
    enum {
        FOR_READING = 0,
        INTO_ALL_CACHES = 3,
        AS_DATA = 1
    };
    if (gen->kind != IR_FIRST_STAGE)
        return;
    LLVMValueRef offset = nv_gen_widen(gen, nv_gen_read(gen, insn->a), gen->i64);
    LLVMValueRef arguments[] = {nv_gen_offset(gen, gen->memories[IR_DATA], offset),
                                nv_gen_u32(gen, FOR_READING), nv_gen_u32(gen, INTO_ALL_CACHES),
                                nv_gen_u32(gen, AS_DATA)};
    nv_gen_intrinsic(gen, "llvm.prefetch", arguments, NV_COUNT(arguments));
}

void nv_gen_instruction(struct nv_codegen *gen, uint32_t pc) {
    const struct ir_insn *insn = &gen->program->code.items[pc];
    if (gen->program->shape.is_wide && pc == gen->program->shape.handlers[gen->kind].first)
        nv_gen_bail_if_chained(gen, pc);
    nv_gen_guard(gen, gen->guards.before[pc], pc);
    LLVMValueRef value = compute(gen, pc);
    if (value)
        nv_gen_write(gen, insn->dst, value);
    else if (insn->op == IR_STORE)
        nv_gen_memory_store(gen, pc);
    else if (ir_is_short_copy(gen->program, insn))
        nv_gen_short_copy(gen, pc);
    else if (ir_is_short_sum(gen->program, insn))
        nv_gen_short_sum(gen, pc);
    else if (ir_is_short_splice(gen->program, insn))
        nv_gen_short_splice(gen, pc);
    else if (insn->op == IR_COUNT)
        count(gen, pc);
    else if (clock_slot(gen, insn))
        read_clock_once(gen, pc);
    else if (insn->op == IR_PREFETCH)
        prefetch(gen, insn);
    else if (insn->op == IR_CHARGE)
        charge(gen, pc);
    else if (ir_ops[insn->op].traits & IR_HAS_SITE)
        nv_gen_site(gen, pc);
    else if (ir_uses_bookmark(insn))
        nv_gen_bookmark(gen, pc);
    else if (insn->op == IR_COLD)
        nv_gen_bail(gen, pc);
    else if (insn->op == IR_STOP)
        LLVMBuildBr(gen->builder, gen->next_packet);
    else if (insn->op == IR_JUMP)
        LLVMBuildBr(gen->builder, gen->blocks[insn->target]);
    else if (insn->op == IR_BRANCH || insn->op == IR_BRANCH64 || insn->op == IR_SWITCH)
        nv_gen_choose(gen, insn, pc);
    else if (insn->op >= IR_MOVE64)
        nv_gen_wide(gen, pc);
    else if (insn->op == IR_SEND || insn->op == IR_DROP)
        finish_packet(gen, pc);
    else if (insn->op != IR_RARE)
        nv_gen_step(gen, pc);
}
