/* Shorthand for writing IR. */
#include "base/log.h"
#include "lang/ebpf/lowering.h"

#include <stdio.h>
#include <string.h>

static uint32_t current_line(const struct ebpf_lowering *lowering) {
    return lowering->object->notes[lowering->pc].line;
}

uint32_t ebpf_emit(struct ebpf_lowering *lowering, struct ir_insn insn) {
    insn.line = current_line(lowering);
    nv_push(&lowering->program->code, insn);
    return lowering->program->code.count - 1;
}

void ebpf_compute(struct ebpf_lowering *lowering, enum ir_op op, ir_register dst, ir_register a,
                  ir_register b) {
    ebpf_emit(lowering, (struct ir_insn){.op = op, .dst = dst, .a = a, .b = b});
}

ir_register ebpf_constant(struct ebpf_lowering *lowering, uint64_t value) {
    return ir_wide_constant(lowering->program, value);
}

ir_register ebpf_register(struct ebpf_lowering *lowering, unsigned reg) {
    uint32_t depth = lowering->frame->depth;
    if (reg == BPF_REG_10)
        return ebpf_constant(lowering, IR_STACK_ADDRESS + ebpf_stack_size(depth));
    return reg < BPF_REG_6 ? EBPF_R0 + reg : ebpf_level_variable(depth, reg - BPF_REG_6);
}

uint32_t ebpf_branch(struct ebpf_lowering *lowering, ir_register a, enum ir_condition condition,
                     ir_register b) {
    return ebpf_emit(lowering,
                     (struct ir_insn){.op = IR_BRANCH64, .condition = condition, .a = a, .b = b});
}

uint32_t ebpf_jump(struct ebpf_lowering *lowering) {
    return ebpf_emit(lowering, (struct ir_insn){.op = IR_JUMP});
}

void ebpf_land_here(struct ebpf_lowering *lowering, uint32_t jump) {
    if (!lowering->program->code.failed)
        lowering->program->code.items[jump].target = lowering->program->code.count;
}

void ebpf_aim(struct ebpf_lowering *lowering, uint32_t jump, const uint32_t *label) {
    nv_push(&lowering->fixups, (struct ebpf_fixup){jump, false, label});
}

void ebpf_charge(struct ebpf_lowering *lowering, ir_register amount) {
    ebpf_emit(
        lowering,
        (struct ir_insn){.op = IR_CHARGE, .a = amount, .reason = EBPF_FAULTS(lowering, "budget")});
}

void ebpf_resolve_jumps(struct ebpf_lowering *lowering) {
    struct ir_program *program = lowering->program;
    struct ir_insn *code = program->code.items;
    nv_each (fixup, &lowering->fixups)
        *(fixup->is_case ? &program->cases.items[fixup->position].target
                         : &code[fixup->position].target) = *fixup->label;
    /* A loop head gathers its cost in `immediate`. */
    for (uint32_t pc = 0; pc < program->code.count; pc++) {
        for (uint32_t i = 0; i < ir_successor_count(program, pc); i++) {
            uint32_t next = ir_successor(program, pc, i);
            if (next <= pc && code[next].op == IR_CHARGE)
                code[next].immediate = pc - next + 1;
        }
    }
    nv_each (insn, &program->code) {
        if (insn->op == IR_CHARGE && insn->immediate)
            insn->a = ebpf_constant(lowering, insn->immediate);
        if (insn->op == IR_CHARGE)
            insn->immediate = 0;
    }
}

static bool has_reasons(const struct ir_program *program, uint32_t first, uint32_t line,
                        const char *const *names) {
    for (uint32_t i = 0; names[i]; i++)
        if (first + i >= program->reasons.count || program->reasons.items[first + i].line != line ||
            strcmp(program->reasons.items[first + i].name, names[i]) != 0)
            return false;
    return true;
}

uint32_t ebpf_reasons(struct ebpf_lowering *lowering, bool is_fault, const char *const *names) {
    struct ir_program *program = lowering->program;
    uint32_t line = current_line(lowering);
    uint32_t hash = line + (line >> IR_FILE_SHIFT);
    for (const char *letter = *names; *letter; letter++)
        hash = hash * 31 + (uint8_t)*letter;
    uint32_t *first = &lowering->reason_cache[hash % EBPF_CACHED_REASONS];
    if (has_reasons(program, *first, line, names))
        return *first;
    *first = program->reasons.count;
    for (; *names; names++) {
        struct ir_reason reason = {.line = line, .is_fault = is_fault};
        snprintf(reason.name, sizeof reason.name, "%s", *names);
        nv_push(&program->reasons, reason);
    }
    return *first;
}

void ebpf_warn(struct ebpf_lowering *lowering, const char *cause) {
    enum {
        MOST_WARNINGS = 10
    };
    struct nv_error warning;
    nv_error_set(&warning, "%s, so this access always faults", cause);
    ebpf_fail_at(lowering->object, lowering->pc, &warning);
    if (lowering->warnings++ < MOST_WARNINGS)
        nv_warn("%s", warning.message);
}

void ebpf_load_run(struct ebpf_lowering *lowering, ir_register dst, size_t offset) {
    ebpf_emit(lowering,
              (struct ir_insn){.op = IR_LOAD,
                               .memory = IR_DATA,
                               .width = sizeof(uint32_t),
                               .dst = dst,
                               .immediate = (uint32_t)(offsetof(struct ir_xdp_state, run) + offset),
                               .reason = EBPF_FAULTS(lowering, "data_bounds")});
}
