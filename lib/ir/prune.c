/* Removes instructions whose results nothing uses, of which compilers leave many. */
#include "ir/analysis.h"

#include <stdlib.h>

enum {
    /* Each round sees one step further along a chain of unused values, between jumps to its end. */
    MAX_ROUNDS = 4,
    LONGEST_PRUNED = 1 << 16,
};

static bool is_dispensable(const struct ir_program *program, uint32_t pc) {
    const struct ir_insn *insn = &program->code.items[pc];
    const struct ir_shape *shape = &program->shape;
    /* A stage need not fault where the handler would, unless the handler skips that code. */
    uint32_t last_exact = shape->has_bookmarks ? IR_FIRST_STAGE : IR_HANDLER_COUNT - 1;
    bool only_guesses = pc >= shape->handlers[last_exact].end;
    bool is_inside =
        insn->op == IR_LOAD && insn->memory >= IR_DATA && ir_is_constant(program, insn->a) &&
        (uint64_t)(ir_constant_value(program, insn->a) + insn->immediate) + insn->width <=
            ir_memory_size(program, insn->memory);
    return (ir_ops[insn->op].traits & IR_WRITES) &&
           (!ir_ops[insn->op].reasons || only_guesses || is_inside) && insn->op != IR_RANDOM &&
           insn->op != IR_INIT_COPROCESSOR &&
           insn->dst - shape->first_persistent >= shape->persistent_count;
}

/* Going backwards, so that a removed instruction's operands are found unused in turn. */
static bool mark_unused(const struct ir_program *program, struct ir_liveness *liveness,
                        bool *is_unused) {
    bool found = false;
    for (uint32_t pc = program->code.count; pc-- > 0;) {
        is_unused[pc] = is_dispensable(program, pc) &&
                        !ir_is_live(liveness, pc + 1, program->code.items[pc].dst);
        found |= is_unused[pc];
        ir_update_liveness(program, liveness, pc, is_unused[pc]);
    }
    return found;
}

static void remove_marked(struct ir_program *program, const bool *is_unused, uint32_t *moved) {
    uint32_t kept = 0;
    for (uint32_t pc = 0; pc < program->code.count; pc++) {
        moved[pc] = kept;
        if (!is_unused[pc])
            program->code.items[kept++] = program->code.items[pc];
    }
    moved[program->code.count] = kept;
    program->code.count = kept;
    ir_relocate(program, moved);
}

void ir_prune(struct ir_program *program) {
    bool *is_unused = calloc(program->code.count, sizeof *is_unused);
    uint32_t *moved = calloc(program->code.count + 1, sizeof *moved);
    bool goes_on = is_unused && moved && program->code.count <= LONGEST_PRUNED;
    for (int round = 0; goes_on && round < MAX_ROUNDS; round++) {
        struct ir_liveness liveness;
        goes_on =
            ir_find_liveness(program, &liveness) && mark_unused(program, &liveness, is_unused);
        if (goes_on)
            remove_marked(program, is_unused, moved);
        free(liveness.bits);
    }
    free(is_unused);
    free(moved);
}
