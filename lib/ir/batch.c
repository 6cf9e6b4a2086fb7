/*
 * Automatic batching of coprocessor calls.
 *
 * Ahead of the push handler run stages: copies of its beginning with every
 * effect removed, which stop at a call and only ask for it. What a stage asked of the whole burst
 * is then looked up in bulk. A call that follows another one belongs to the next stage, which
 * assumes the earlier results.
 *
 * All this only guesses. The handler takes a guess if its own call has the same inputs and the
 * table has not changed since; otherwise it makes the call. So results are those of one packet at a
 * time whatever a stage gets wrong, such as a key that an earlier packet of the burst inserted.
 */
#include "ir/bookmarks.h"

#include <stdlib.h>

enum {
    MAX_BATCHED_SITES = 64
};

/* About one instruction of the push handler. */
struct note {
    uint32_t stages_before; /* the most batched calls on a path to it */
    bool is_foreseen;       /* a stage can get there */
    bool leads_to_ask;      /* in the stage being built */
    uint32_t copy;
};

struct batcher {
    struct ir_program *program;
    struct ir_handler push;
    struct ir_liveness liveness;
    struct note *notes; /* by pc */
    struct ir_bookmarks bookmarks;
    uint32_t stage;
};

static struct ir_site *site_at(const struct batcher *batcher, uint32_t pc) {
    const struct ir_insn *insn = &batcher->program->code.items[pc];
    return insn->op == IR_INVOKE ? &batcher->program->sites.items[insn->immediate] : NULL;
}

static bool ends_guessing(const struct batcher *batcher, uint32_t pc) {
    enum ir_op op = batcher->program->code.items[pc].op;
    return (ir_ops[op].traits & IR_NEW_PACKET) || op == IR_COLD;
}

static bool prefetches_first(const struct batcher *batcher, uint32_t pc) {
    const struct note *note = &batcher->notes[pc];
    return batcher->program->code.items[pc].op == IR_PREFETCH && note->is_foreseen &&
           !note->stages_before;
}

/* A call in a loop is guessed for its first round, so backward jumps do not count. */
static void assign_stages(struct batcher *batcher) {
    struct ir_shape *shape = &batcher->program->shape;
    uint32_t batched = 0;
    batcher->notes[batcher->push.first].is_foreseen = true;
    for (uint32_t pc = batcher->push.first; pc < batcher->push.end; pc++) {
        uint32_t stages = batcher->notes[pc].stages_before;
        struct ir_site *site = site_at(batcher, pc);
        if (!batcher->notes[pc].is_foreseen || ends_guessing(batcher, pc))
            continue;
        shape->prefetches |= prefetches_first(batcher, pc);
        shape->stage_count = NV_MAX(shape->stage_count, shape->prefetches);
        if (site && site->batching && stages < IR_MAX_STAGES && batched++ < MAX_BATCHED_SITES) {
            site->stage = ++stages;
            shape->stage_count = NV_MAX(shape->stage_count, stages);
        }
        for (uint32_t i = 0; i < ir_successor_count(batcher->program, pc); i++) {
            struct note *next = &batcher->notes[ir_successor(batcher->program, pc, i)];
            next->is_foreseen = true;
            next->stages_before = NV_MAX(next->stages_before, stages);
        }
    }
}

static bool leads_to_ask(const struct batcher *batcher, uint32_t pc) {
    const struct ir_site *site = site_at(batcher, pc);
    if (site && site->stage >= batcher->stage)
        return site->stage == batcher->stage;
    if (batcher->stage == 1 && prefetches_first(batcher, pc))
        return true;
    if (ends_guessing(batcher, pc))
        return false;
    for (uint32_t i = 0; i < ir_successor_count(batcher->program, pc); i++)
        if (batcher->notes[ir_successor(batcher->program, pc, i)].leads_to_ask)
            return true;
    return false;
}

static void find_useful_code(struct batcher *batcher) {
    /* Each pass sees through one more backward jump. A stage may stop early, so few will do. */
    const int passes = 8;
    for (uint32_t pc = batcher->push.first; pc < batcher->push.end; pc++)
        batcher->notes[pc].leads_to_ask = false;
    for (int pass = 0; pass < passes; pass++)
        for (uint32_t pc = batcher->push.end; pc-- > batcher->push.first;)
            batcher->notes[pc].leads_to_ask = leads_to_ask(batcher, pc);
}

/* A stage works on spare copies of the coprocessors' registers. */
static ir_register spare(const struct ir_shape *shape, ir_register reg) {
    return reg - shape->first_persistent < shape->persistent_count ? reg + shape->persistent_count
                                                                   : reg;
}

/* Turns an instruction into its form in a stage. Returns false if it has none. */
static bool without_effects(const struct batcher *batcher, uint32_t pc, struct ir_insn *insn) {
    const struct ir_shape *shape = &batcher->program->shape;
    insn->dst = spare(shape, insn->dst);
    insn->a = spare(shape, insn->a);
    insn->b = spare(shape, insn->b);
    insn->c = spare(shape, insn->c);
    insn->d = spare(shape, insn->d);
    switch (insn->op) {
    case IR_INVOKE:
        insn->op = site_at(batcher, pc)->stage == batcher->stage ? IR_ASK : IR_ASSUME;
        insn->target = spare(shape, insn->target);
        return true;
    case IR_RANDOM:
    case IR_ATOMIC_ADD:
        *insn = (struct ir_insn){.op = IR_MOVE, .dst = insn->dst, .line = insn->line};
        return true;
    case IR_STORE:
    case IR_COPY:
    case IR_CLEAR_INFO:
    case IR_SEND_COPY:
    case IR_SEND_PART:
    case IR_COUNT:
    case IR_SET_TIMER:
        return false;
    default:
        return true;
    }
}

/* Just before the first stage is done with a packet. */
static void leave_bookmark(struct batcher *batcher, uint32_t pc) {
    struct ir_program *program = batcher->program;
    const struct ir_site *site = site_at(batcher, pc);
    bool is_last = site ? site->stage == 1
                        : prefetches_first(batcher, pc) && !batcher->notes[pc + 1].leads_to_ask;
    const struct ir_bookmark *mark =
        batcher->stage == 1 && is_last ? ir_bookmarks_add(&batcher->bookmarks, pc) : NULL;
    if (!mark)
        return;
    uint32_t line = program->code.items[pc].line;
    for (uint32_t i = 0; i < mark->kept_count; i++)
        nv_push(&program->code, (struct ir_insn){.op = IR_NOTE,
                                                 .a = spare(&program->shape, mark->kept[i]),
                                                 .immediate = i,
                                                 .line = line});
    nv_push(
        &program->code,
        (struct ir_insn){.op = IR_MARK, .immediate = batcher->bookmarks.count - 1, .line = line});
}

static void copy_instruction(struct batcher *batcher, uint32_t pc) {
    struct ir_program *program = batcher->program;
    struct ir_insn insn = program->code.items[pc];
    batcher->notes[pc].copy = program->code.count;
    leave_bookmark(batcher, pc);
    if (insn.op == IR_SWITCH) {
        uint32_t first = insn.target;
        insn.target = program->cases.count;
        for (uint32_t i = 0; i < insn.immediate; i++)
            nv_push(&program->cases, program->cases.items[first + i]);
    }
    if (without_effects(batcher, pc, &insn))
        nv_push(&program->code, insn);
    if (!(ir_ops[insn.op].traits & IR_ENDS) && !batcher->notes[pc + 1].leads_to_ask)
        nv_push(&program->code, (struct ir_insn){.op = IR_STOP, .line = insn.line});
}

static void retarget(const struct batcher *batcher, uint32_t *target, uint32_t stop) {
    *target = batcher->notes[*target].leads_to_ask ? batcher->notes[*target].copy : stop;
}

static void build_stage(struct batcher *batcher) {
    struct ir_program *program = batcher->program;
    struct ir_shape *shape = &program->shape;
    uint32_t first = program->code.count;
    uint32_t first_case = program->cases.count;
    uint32_t line = program->code.items[batcher->push.first].line;
    find_useful_code(batcher);
    for (ir_register reg = 0; reg < shape->variable_count; reg++)
        if (spare(shape, reg) != reg && ir_is_live(&batcher->liveness, batcher->push.first, reg))
            nv_push(
                &program->code,
                (struct ir_insn){.op = IR_MOVE, .dst = spare(shape, reg), .a = reg, .line = line});
    for (uint32_t pc = batcher->push.first; pc < batcher->push.end; pc++)
        if (batcher->notes[pc].leads_to_ask && batcher->notes[batcher->push.first].leads_to_ask)
            copy_instruction(batcher, pc);
    uint32_t stop = program->code.count;
    nv_push(&program->code, (struct ir_insn){.op = IR_STOP, .line = line});
    for (uint32_t pc = first; pc < stop; pc++)
        if (ir_ops[program->code.items[pc].op].traits & IR_JUMPS)
            retarget(batcher, &program->code.items[pc].target, stop);
    for (uint32_t i = first_case; i < program->cases.count; i++)
        retarget(batcher, &program->cases.items[i].target, stop);
    shape->handlers[IR_FIRST_STAGE + batcher->stage - 1] =
        (struct ir_handler){first, program->code.count};
}

bool ir_batch(struct ir_program *program, struct nv_error *error) {
    bool may_gain = program->sites.count > 0;
    nv_each (insn, &program->code)
        may_gain |= insn->op == IR_PREFETCH;
    if (!may_gain)
        return true;
    struct batcher batcher = {.program = program,
                              .push = program->shape.handlers[IR_ON_PUSH],
                              .notes = calloc(program->code.count, sizeof *batcher.notes)};
    bool ready = batcher.notes && ir_find_liveness(program, &batcher.liveness) &&
                 ir_bookmarks_start(&batcher.bookmarks, program, &batcher.liveness);
    if (ready) {
        assign_stages(&batcher);
        for (batcher.stage = 1; batcher.stage <= program->shape.stage_count; batcher.stage++)
            build_stage(&batcher);
        ready = !ir_out_of_memory(program) && ir_bookmarks_apply(&batcher.bookmarks);
    }
    ir_bookmarks_free(&batcher.bookmarks);
    free(batcher.notes);
    free(batcher.liveness.bits);
    if (!ready || ir_out_of_memory(program))
        return nv_fail_memory(error);
    if (!ir_verify(program, error))
        return false;
    ir_prune(program);
    return true;
}
