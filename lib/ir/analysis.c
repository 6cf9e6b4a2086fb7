#include "ir/analysis.h"

#include "base/packet.h"

#include <stdlib.h>

static uint32_t info_reach(const struct ir_program *program, const struct ir_insn *insn) {
    if (insn->memory != IR_INFO && insn->source != IR_INFO)
        return 0;
    if (insn->op == IR_COPY || !ir_is_constant(program, insn->a))
        return NV_INFO_SIZE;
    uint32_t address = ir_constant_value(program, insn->a) + insn->immediate;
    return address <= (uint32_t)NV_INFO_SIZE - insn->width ? address + insn->width : 0;
}

struct ir_needs ir_find_needs(const struct ir_program *program) {
    struct ir_needs needs = {0};
    nv_each (insn, &program->code) {
        needs.info_size = NV_MAX(needs.info_size, info_reach(program, insn));
        needs.sends_several |=
            insn->op == IR_SEND_COPY || insn->op == IR_PUT || insn->op == IR_SEND_PART;
        needs.creates_packets |= insn->op == IR_CREATE;
        needs.splices |= insn->op == IR_SPLICE || insn->op == IR_SEND_PART || insn->op == IR_RESIZE;
        needs.reads_clock |= insn->op >= IR_SECONDS && insn->op <= IR_MILLISECONDS;
        needs.waits |= insn->op == IR_WAIT;
        needs.uses_shared |= insn->memory == IR_SHARED || insn->source == IR_SHARED;
        needs.exits |= insn->op == IR_EXIT;
    }
    return needs;
}

bool ir_routine_runs(const struct ir_program *program, enum ir_handler_kind kind) {
    if (kind == IR_ON_TIMER)
        return program->shape.timer_count > 0;
    bool runs = kind != IR_ON_PULL && kind < ir_routine_count(program);
    nv_each (port, &program->ports)
        runs |= kind == IR_ON_PULL && port->kind == IR_PULL_OUTPUT;
    return runs;
}

bool ir_reach_compiled_code(const struct ir_program *program, uint32_t pc, bool *is_reached) {
    uint32_t *pending = calloc(program->code.count, sizeof *pending);
    if (!pending)
        return false;
    is_reached[pending[0] = pc] = true;
    for (uint32_t count = 1; count;) {
        pc = pending[--count];
        for (uint32_t i = 0;
             program->code.items[pc].op != IR_COLD && i < ir_successor_count(program, pc); i++) {
            uint32_t next = ir_successor(program, pc, i);
            if (!is_reached[next])
                is_reached[pending[count++] = next] = true;
        }
    }
    free(pending);
    return true;
}

bool *ir_find_compiled_code(const struct ir_program *program) {
    bool *is_compiled = calloc(program->code.count, sizeof *is_compiled);
    for (uint32_t kind = IR_ON_PUSH; is_compiled && kind < IR_ROUTINE_COUNT; kind++) {
        if (ir_routine_runs(program, kind) &&
            !ir_reach_compiled_code(program, program->shape.handlers[kind].first, is_compiled)) {
            free(is_compiled);
            return NULL;
        }
    }
    return is_compiled;
}

uint32_t ir_find_port_dispatch(const struct ir_program *program, enum ir_handler_kind kind) {
    ir_register copy = IR_CALLING_PORT;
    uint32_t pc = program->shape.handlers[kind].first;
    const struct ir_insn *insn = &program->code.items[pc];
    for (; insn->op == IR_MOVE; insn++, pc++)
        copy = insn->a == IR_CALLING_PORT ? insn->dst : insn->dst == copy ? IR_CALLING_PORT : copy;
    bool chooses =
        insn->op == IR_SWITCH || (insn->op == IR_BRANCH && ir_is_constant(program, insn->b));
    return chooses && (insn->a == copy || insn->a == IR_CALLING_PORT) ? pc : IR_NOWHERE;
}

bool *ir_find_jump_targets(const struct ir_program *program) {
    bool *is_target = calloc(program->code.count + 1, sizeof *is_target);
    if (!is_target)
        return NULL;
    nv_each (insn, &program->code)
        if (ir_ops[insn->op].traits & IR_JUMPS)
            is_target[insn->target] = true;
    nv_each (option, &program->cases)
        is_target[option->target] = true;
    return is_target;
}

/* The bit of `reg` if it falls in word number `word`. */
static uint64_t bit_in_word(const struct ir_program *program, ir_register reg, uint32_t word) {
    return !ir_is_constant(program, reg) && reg / 64 == word ? 1ULL << reg % 64 : 0;
}

static uint64_t live_before_site(const struct ir_program *program, const struct ir_insn *insn,
                                 uint32_t word, uint64_t live) {
    const struct ir_site *site = &program->sites.items[insn->immediate];
    ir_each_register (number, site->writes)
        live &= ~bit_in_word(program, insn->target + number, word);
    ir_each_register (number, insn->op == IR_ASSUME ? 0 : site->reads)
        live |= bit_in_word(program, insn->target + number, word);
    return live;
}

bool ir_update_liveness(const struct ir_program *program, struct ir_liveness *liveness, uint32_t pc,
                        bool as_if_removed) {
    static const struct ir_insn nothing = {.op = IR_MOVE};
    const struct ir_insn *insn = as_if_removed ? &nothing : &program->code.items[pc];
    uint32_t successors = ir_successor_count(program, pc);
    bool changed = false;
    for (uint32_t word = 0; word < liveness->words; word++) {
        uint64_t live = 0;
        for (uint32_t i = 0; i < successors; i++)
            live |= liveness->bits[(size_t)ir_successor(program, pc, i) * liveness->words + word];
        if (ir_ops[insn->op].traits & IR_WRITES)
            live &= ~bit_in_word(program, insn->dst, word);
        if (ir_ops[insn->op].traits & IR_HAS_SITE)
            live = live_before_site(program, insn, word, live);
        live |= bit_in_word(program, insn->a, word) | bit_in_word(program, insn->b, word) |
                bit_in_word(program, insn->c, word) | bit_in_word(program, insn->d, word);
        if (insn->op == IR_HELPER)
            live |= bit_in_word(program, insn->target, word);
        uint64_t *stored = &liveness->bits[(size_t)pc * liveness->words + word];
        changed |= *stored != live;
        *stored = live;
    }
    return changed;
}

/* The row after the last instruction's gathers what is live wherever a run can begin or resume. */
static void note_entry(const struct ir_program *program, struct ir_liveness *liveness,
                       uint32_t pc) {
    for (uint32_t word = 0; word < liveness->words; word++)
        liveness->bits[(size_t)program->code.count * liveness->words + word] |=
            liveness->bits[(size_t)pc * liveness->words + word];
}

bool ir_find_liveness(const struct ir_program *program, struct ir_liveness *liveness) {
    liveness->words = (program->shape.variable_count + 63) / 64;
    liveness->bits = calloc(((size_t)program->code.count + 1) * liveness->words, sizeof(uint64_t));
    if (!liveness->bits)
        return false;
    for (bool changed = true; changed;) {
        changed = false;
        for (uint32_t pc = program->code.count; pc-- > 0;)
            changed |= ir_update_liveness(program, liveness, pc, false);
    }
    for (uint32_t kind = 0; kind < ir_routine_count(program); kind++)
        note_entry(program, liveness, program->shape.handlers[kind].first);
    for (uint32_t pc = 0; pc < program->code.count; pc++)
        if (program->code.items[pc].op == IR_WAIT)
            note_entry(program, liveness, pc);
    return true;
}

bool ir_is_carried(const struct ir_program *program, const struct ir_liveness *liveness,
                   ir_register reg) {
    return reg - program->shape.first_persistent < program->shape.persistent_count &&
           ir_is_live(liveness, program->code.count, reg);
}
