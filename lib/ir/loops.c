#include "ir/loops.h"

#include <stdlib.h>

enum {
    /* Code that several ports share is compiled for each. This much of it is affordable. */
    MOST_REPEATED = 64,
    CASES_PER_INSTRUCTION = 4,
};

static bool add_loop(const struct ir_program *program, struct ir_loops *loops, uint32_t first) {
    for (uint32_t i = 0; i < loops->count; i++)
        if (loops->items[i].first == first)
            return true;
    if (loops->count == IR_MAX_LOOPS)
        return false;
    struct ir_loop *loop = &loops->items[loops->count++];
    *loop = (struct ir_loop){first, calloc(program->code.count, sizeof *loop->holds)};
    return loop->holds && ir_reach_compiled_code(program, first, loop->holds);
}

/* Instructions and cases. */
static uint32_t count_repeated(const struct ir_program *program, const struct ir_handler *routine,
                               const struct ir_loops *loops) {
    uint32_t repeated = 0;
    for (uint32_t pc = routine->first; pc < routine->end; pc++) {
        uint32_t copies = 0;
        for (uint32_t i = 0; i < loops->count; i++)
            copies += loops->items[i].holds[pc];
        const struct ir_insn *insn = &program->code.items[pc];
        uint32_t size = 1 + (insn->op == IR_SWITCH ? insn->immediate / CASES_PER_INSTRUCTION : 0);
        repeated += copies ? (copies - 1) * size : 0;
    }
    return repeated;
}

bool ir_plan_loops(const struct ir_program *program, enum ir_handler_kind kind,
                   struct ir_loops *loops) {
    const struct ir_handler *routine = &program->shape.handlers[kind];
    *loops = (struct ir_loops){.dispatch = ir_find_port_dispatch(program, kind)};
    bool splits = loops->dispatch != IR_NOWHERE && !program->shape.is_wide;
    for (uint32_t i = 0; splits && i < ir_successor_count(program, loops->dispatch); i++)
        splits = add_loop(program, loops, ir_successor(program, loops->dispatch, i));
    if (splits && loops->count > 1 && count_repeated(program, routine, loops) <= MOST_REPEATED)
        return true;
    ir_loops_free(loops);
    return add_loop(program, loops, routine->first);
}

void ir_loops_free(struct ir_loops *loops) {
    while (loops->count)
        free(loops->items[--loops->count].holds);
}
