#include "jit/llvm/backend.h"

#include "jit/llvm/codegen.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <stdlib.h>

/* Parts of LLVM take quadratic time, so the heavier a program is, the fewer of them it gets. */
struct effort {
    uint64_t most_weight;
    const char *passes;
    LLVMCodeGenOptLevel level;
};

static const struct effort efforts[] = {
    {10000, "default<O2>", LLVMCodeGenLevelDefault},
    {20000, "function(sroa,early-cse,simplifycfg)", LLVMCodeGenLevelLess},
    {UINT64_MAX, "function(verify)", LLVMCodeGenLevelNone},
};

/* Instructions and cases, and the stores with which each check would save the live variables. */
static uint64_t weigh_routine(const struct ir_program *program, const struct ir_handler *routine,
                              const struct ir_liveness *liveness, const bool *is_compiled) {
    uint64_t quarters = 0;
    for (uint32_t pc = routine->first; pc < routine->end; pc++) {
        const struct ir_insn *insn = &program->code.items[pc];
        if (!is_compiled[pc])
            continue;
        quarters += 4 + (insn->op == IR_SWITCH ? insn->immediate : 0);
        for (uint32_t word = 0; ir_ops[insn->op].reasons && word < liveness->words; word++)
            quarters +=
                (uint64_t)__builtin_popcountll(liveness->bits[(size_t)pc * liveness->words + word]);
    }
    return quarters / 4;
}

/* Each handler and stage is a function of its own, so the heaviest decides. */
static uint64_t weigh(const struct ir_program *program) {
    struct ir_liveness liveness;
    bool *is_compiled = ir_find_compiled_code(program);
    bool is_known = ir_find_liveness(program, &liveness) && is_compiled;
    uint64_t weight = is_known ? 0 : UINT64_MAX;
    for (int kind = IR_ON_PUSH; is_known && kind < IR_ROUTINE_COUNT; kind++) {
        uint64_t own =
            weigh_routine(program, &program->shape.handlers[kind], &liveness, is_compiled);
        weight = NV_MAX(weight, own);
    }
    free(liveness.bits);
    free(is_compiled);
    return weight;
}

static bool llvm_failed(char *message, struct nv_error *error) {
    nv_error_set(error, "%s", message ? message : "LLVM gave no reason");
    LLVMDisposeMessage(message);
    return false;
}

static LLVMTargetMachineRef create_machine(const struct nv_target *wanted,
                                           LLVMCodeGenOptLevel level, struct nv_error *error) {
    static const char *const options[] = {
        "",
        /* On mixed traffic, a few comparisons are predicted far better than one indirect jump. */
        "-min-jump-table-entries=12",
        /* Else entering a loop pays for a division that only a spent budget would need. */
        "-replexitval=never",
    };
    LLVMParseCommandLineOptions(NV_COUNT(options), options, NULL);
    char *message = NULL;
    LLVMTargetRef target;
    LLVMTargetMachineRef machine = NULL;
    if (LLVMGetTargetFromTriple(wanted->triple, &target, &message) == 0)
        machine = LLVMCreateTargetMachine(target, wanted->triple, wanted->cpu, wanted->features,
                                          level, LLVMRelocPIC, LLVMCodeModelSmall);
    if (!machine)
        llvm_failed(message, error);
    return machine;
}

static LLVMTargetMachineRef host_machine(LLVMCodeGenOptLevel level, struct nv_error *error) {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    char *triple = LLVMGetDefaultTargetTriple();
    char *cpu = LLVMGetHostCPUName();
    char *features = LLVMGetHostCPUFeatures();
    LLVMTargetMachineRef machine = create_machine(
        &(struct nv_target){.triple = triple, .cpu = cpu, .features = features}, level, error);
    LLVMDisposeMessage(triple);
    LLVMDisposeMessage(cpu);
    LLVMDisposeMessage(features);
    return machine;
}

static LLVMTargetMachineRef any_machine(const struct nv_target *target, LLVMCodeGenOptLevel level,
                                        struct nv_error *error) {
    LLVMInitializeAllTargetInfos();
    LLVMInitializeAllTargets();
    LLVMInitializeAllTargetMCs();
    LLVMInitializeAllAsmPrinters();
    return create_machine(target, level, error);
}

static bool generate(const struct ir_program *program, const struct effort *effort,
                     LLVMTargetMachineRef machine, LLVMModuleRef module, struct nv_error *error) {
    char *triple = LLVMGetTargetMachineTriple(machine);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
    LLVMSetTarget(module, triple);
    LLVMSetModuleDataLayout(module, layout);
    LLVMDisposeMessage(triple);
    LLVMDisposeTargetData(layout);
    if (!nv_generate(program, effort->level == LLVMCodeGenLevelNone, module))
        return nv_fail_memory(error);
    char *message = NULL;
    if (LLVMVerifyModule(module, LLVMReturnStatusAction, &message))
        return llvm_failed(message, error);
    LLVMDisposeMessage(message);
    return true;
}

static bool optimise(LLVMModuleRef module, const char *passes, LLVMTargetMachineRef machine,
                     struct nv_error *error) {
    /* Sums of a few words, as in checksums, take longer in vectors. */
    LLVMParseCommandLineOptions(2, (const char *const[]){"netvm", "-slp-vectorize-hor=false"},
                                NULL);
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMPassBuilderOptionsSetLoopUnrolling(options, false);
    LLVMPassBuilderOptionsSetSLPVectorization(options, true);
    LLVMErrorRef failure = LLVMRunPasses(module, passes, machine, options);
    LLVMDisposePassBuilderOptions(options);
    if (!failure)
        return true;
    char *message = LLVMGetErrorMessage(failure);
    nv_error_set(error, "%s", message);
    LLVMDisposeErrorMessage(message);
    return false;
}

static bool emit(LLVMModuleRef module, LLVMTargetMachineRef machine, enum nv_jit_output kind,
                 nv_buffer *output, struct nv_error *error) {
    char *message = NULL;
    LLVMMemoryBufferRef bytes;
    if (LLVMTargetMachineEmitToMemoryBuffer(
            machine, module, kind == NV_JIT_OBJECT ? LLVMObjectFile : LLVMAssemblyFile, &message,
            &bytes))
        return llvm_failed(message, error);
    nv_buffer_append(output, LLVMGetBufferStart(bytes), LLVMGetBufferSize(bytes));
    LLVMDisposeMemoryBuffer(bytes);
    return !output->failed || nv_fail_memory(error);
}

bool nv_llvm_compile(const struct ir_program *program, const struct nv_target *target,
                     enum nv_jit_output kind, nv_buffer *output, struct nv_error *error) {
    const struct effort *effort = efforts;
    for (uint64_t weight = weigh(program); weight > effort->most_weight;)
        effort++;
    LLVMTargetMachineRef machine =
        target ? any_machine(target, effort->level, error) : host_machine(effort->level, error);
    if (!machine)
        return false;
    LLVMContextRef context = LLVMContextCreate();
    LLVMModuleRef module = LLVMModuleCreateWithNameInContext("netpe", context);
    bool compiled = generate(program, effort, machine, module, error) &&
                    optimise(module, effort->passes, machine, error) &&
                    emit(module, machine, kind, output, error);
    LLVMDisposeModule(module);
    LLVMContextDispose(context);
    LLVMDisposeTargetMachine(machine);
    return compiled;
}
