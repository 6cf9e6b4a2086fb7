#include "ir/bookmarks.h"

#include <stdlib.h>

enum {
    /* About what it takes to leave a bookmark and to find it, and each value with it. */
    STEPS_FOR_BOOKMARK = 8,
    STEPS_FOR_NOTE = 2,
    MANY_STEPS = UINT32_MAX,
    /* Each reads the whole handler, which may have thousands of prefetches. */
    MOST_SURVEYS = 64,
};

static const struct ir_handler *push_handler(const struct ir_bookmarks *bookmarks) {
    return &bookmarks->program->shape.handlers[IR_ON_PUSH];
}

/* Whether its value can come from an earlier packet, or be wanted by a later one. */
static bool outlasts_packet(const struct ir_bookmarks *bookmarks, ir_register reg) {
    const struct ir_program *program = bookmarks->program;
    return reg != IR_CALLING_PORT && !ir_is_constant(program, reg) &&
           (ir_is_live(bookmarks->liveness, push_handler(bookmarks)->first, reg) ||
            ir_is_carried(program, bookmarks->liveness, reg));
}

/* Whether it has no effect, and gives the same in the stage as in the handler. */
static bool is_repeatable(const struct ir_bookmarks *bookmarks, const struct ir_insn *insn) {
    const ir_register registers[] = {insn->dst, insn->a, insn->b, insn->c, insn->d};
    for (size_t i = 0; i < NV_COUNT(registers); i++)
        if (outlasts_packet(bookmarks, registers[i]))
            return false;
    switch (insn->op) {
    case IR_LOAD:
        return insn->memory != IR_SHARED;
    case IR_LENGTH:
    case IR_WIRE_LENGTH:
    case IR_CRC_WORD:
    case IR_REPLICA:
    case IR_RARE:
    case IR_PREFETCH:
    case IR_JUMP:
    case IR_BRANCH:
    case IR_SWITCH:
        return true;
    default:
        return insn->op <= IR_SELECT;
    }
}

/* Backward jumps land on an IR_CHARGE, which is not repeatable, so one pass sees all. */
static void count_steps(struct ir_bookmarks *bookmarks) {
    const struct ir_program *program = bookmarks->program;
    const struct ir_handler *push = push_handler(bookmarks);
    uint32_t *steps = bookmarks->steps;
    for (uint32_t pc = push->first; pc < push->end; pc++)
        steps[pc] = pc == push->first ? 1 : MANY_STEPS;
    for (uint32_t pc = push->first; pc < push->end; pc++) {
        /* What no forward jump reaches can still be part of a loop. */
        bool goes_on = steps[pc] && is_repeatable(bookmarks, &program->code.items[pc]);
        uint32_t after = !goes_on ? 0 : steps[pc] + (steps[pc] != MANY_STEPS);
        for (uint32_t i = 0; i < ir_successor_count(program, pc); i++) {
            uint32_t next = ir_successor(program, pc, i);
            steps[next] = NV_MIN(steps[next], after);
        }
    }
}

bool ir_bookmarks_start(struct ir_bookmarks *bookmarks, struct ir_program *program,
                        const struct ir_liveness *liveness) {
    uint32_t dispatch = ir_find_port_dispatch(program, IR_ON_PUSH);
    *bookmarks = (struct ir_bookmarks){
        .program = program,
        .liveness = liveness,
        .entrance =
            dispatch == IR_NOWHERE ? program->shape.handlers[IR_ON_PUSH].first : dispatch + 1,
        .steps = calloc(program->code.count, sizeof *bookmarks->steps)};
    if (bookmarks->steps)
        count_steps(bookmarks);
    return bookmarks->steps;
}

void ir_bookmarks_free(struct ir_bookmarks *bookmarks) {
    for (uint32_t i = 0; i < bookmarks->count; i++)
        free(bookmarks->marks[i].leads_here);
    free(bookmarks->steps);
}

static bool keep(struct ir_bookmark *mark, ir_register reg) {
    for (uint32_t i = 0; i < mark->kept_count; i++)
        if (mark->kept[i] == reg)
            return true;
    if (mark->kept_count == IR_MAX_NOTES)
        return false;
    mark->kept[mark->kept_count++] = reg;
    return true;
}

/* Finds the code that the handler would skip, and keeps what is needed of its results. */
static bool survey(const struct ir_bookmarks *bookmarks, struct ir_bookmark *mark,
                   bool *reads_data) {
    const struct ir_program *program = bookmarks->program;
    mark->leads_here[mark->pc] = true;
    for (uint32_t pc = mark->pc; pc-- > bookmarks->entrance;) {
        const struct ir_insn *insn = &program->code.items[pc];
        for (uint32_t i = 0; i < ir_successor_count(program, pc); i++)
            mark->leads_here[pc] |= mark->leads_here[ir_successor(program, pc, i)];
        if (!mark->leads_here[pc])
            continue;
        *reads_data |= insn->op == IR_LOAD && insn->memory == IR_DATA;
        if ((ir_ops[insn->op].traits & IR_WRITES) &&
            ir_is_live(bookmarks->liveness, mark->pc, insn->dst) && !keep(mark, insn->dst))
            return false;
    }
    return true;
}

static bool writes_data(const struct ir_insn *insn) {
    return (insn->op == IR_STORE || insn->op == IR_COPY) && insn->memory == IR_DATA;
}

/* A write voids the burst's other bookmarks, so there must be a way out that makes none. */
static bool can_send_without_writing(const struct ir_bookmarks *bookmarks, uint32_t from) {
    const struct ir_program *program = bookmarks->program;
    bool *is_reached = calloc(program->code.count, sizeof *is_reached);
    bool sends = false;
    for (uint32_t pc = from; is_reached && !sends && pc < push_handler(bookmarks)->end; pc++) {
        const struct ir_insn *insn = &program->code.items[pc];
        if ((pc != from && !is_reached[pc]) || writes_data(insn) || insn->op == IR_COLD)
            continue;
        sends = insn->op == IR_SEND;
        for (uint32_t i = 0; i < ir_successor_count(program, pc); i++)
            is_reached[ir_successor(program, pc, i)] = true;
    }
    free(is_reached);
    return sends;
}

const struct ir_bookmark *ir_bookmarks_add(struct ir_bookmarks *bookmarks, uint32_t pc) {
    uint32_t steps = bookmarks->steps[pc];
    uint32_t shared_steps = bookmarks->entrance - push_handler(bookmarks)->first;
    if (bookmarks->count == IR_MAX_BOOKMARKS || steps <= shared_steps + STEPS_FOR_BOOKMARK ||
        steps == MANY_STEPS || bookmarks->surveys++ >= MOST_SURVEYS)
        return NULL;
    struct ir_bookmark mark = {.pc = pc,
                               .leads_here = calloc(bookmarks->program->code.count, sizeof(bool))};
    bool reads_data = false;
    if (!mark.leads_here || !survey(bookmarks, &mark, &reads_data) ||
        steps <= shared_steps + STEPS_FOR_BOOKMARK + STEPS_FOR_NOTE * mark.kept_count ||
        (reads_data && !can_send_without_writing(bookmarks, pc))) {
        free(mark.leads_here);
        return NULL;
    }
    bookmarks->read_data |= reads_data;
    bookmarks->marks[bookmarks->count] = mark;
    return &bookmarks->marks[bookmarks->count++];
}

/* Code to go in at the entrance. Its jumps name old positions, and its own after those. */
struct preface {
    NV_VECTOR(struct ir_insn) code;
    uint32_t start, line;
};

static void emit(struct preface *preface, struct ir_insn insn) {
    insn.line = preface->line;
    nv_push(&preface->code, insn);
}

/* Tests for the bookmarks that lie beyond `pc`. Returns where to go in place of `pc`. */
static uint32_t emit_tests(const struct ir_bookmarks *bookmarks, struct preface *preface,
                           uint32_t pc) {
    uint32_t first = preface->code.count;
    for (uint32_t number = 0; number < bookmarks->count; number++)
        if (bookmarks->marks[number].leads_here[pc])
            emit(preface, (struct ir_insn){.op = IR_IF_MARKED, .immediate = number});
    /* The first test is fallen into, so it cannot be left out. */
    if (first && first == preface->code.count)
        return pc;
    emit(preface, (struct ir_insn){.op = IR_JUMP, .target = pc});
    return preface->start + first;
}

/* Inputs that share their code share the tests too. A case that names no port is never taken. */
static void emit_tests_of_cases(const struct ir_bookmarks *bookmarks, struct preface *preface,
                                struct ir_case *cases, uint32_t count) {
    for (uint32_t i = 0; i < count && cases[i].key < bookmarks->program->ports.count; i++) {
        uint32_t pc = cases[i].target;
        if (pc >= preface->start)
            continue;
        uint32_t tests = emit_tests(bookmarks, preface, pc);
        for (uint32_t later = i; later < count; later++)
            if (cases[later].target == pc)
                cases[later].target = tests;
    }
}

static void emit_preface(struct ir_bookmarks *bookmarks, struct preface *preface) {
    struct ir_program *program = bookmarks->program;
    emit_tests(bookmarks, preface, bookmarks->entrance);
    if (bookmarks->entrance != push_handler(bookmarks)->first) {
        struct ir_insn *dispatch = &program->code.items[bookmarks->entrance - 1];
        if (dispatch->op == IR_BRANCH)
            dispatch->target = emit_tests(bookmarks, preface, dispatch->target);
        else if (dispatch->immediate)
            emit_tests_of_cases(bookmarks, preface, &program->cases.items[dispatch->target],
                                dispatch->immediate);
    }
    for (uint32_t number = 0; number < bookmarks->count; number++) {
        const struct ir_bookmark *mark = &bookmarks->marks[number];
        nv_each (insn, &preface->code)
            if (insn->op == IR_IF_MARKED && insn->immediate == number)
                insn->target = preface->start + preface->code.count;
        for (uint32_t i = 0; i < mark->kept_count; i++)
            emit(preface, (struct ir_insn){.op = IR_NOTED, .dst = mark->kept[i], .immediate = i});
        emit(preface, (struct ir_insn){.op = IR_JUMP, .target = mark->pc});
    }
}

/* `moved` gets the new position of each old instruction, of their end, and of the preface's. */
static void insert(struct ir_bookmarks *bookmarks, const struct preface *preface, uint32_t *moved) {
    struct ir_program *program = bookmarks->program;
    const struct ir_handler push = *push_handler(bookmarks);
    __auto_type old = program->code;
    program->code = (__typeof__(old)){0};
    for (uint32_t pc = 0; pc < old.count; pc++) {
        for (uint32_t i = 0; pc == bookmarks->entrance && i < preface->code.count; i++) {
            moved[preface->start + i] = program->code.count;
            nv_push(&program->code, preface->code.items[i]);
        }
        moved[pc] = program->code.count;
        if (bookmarks->read_data && pc >= push.first && pc < push.end &&
            writes_data(&old.items[pc]))
            nv_push(&program->code, (struct ir_insn){.op = IR_UNMARK, .line = old.items[pc].line});
        nv_push(&program->code, old.items[pc]);
    }
    moved[old.count] = program->code.count;
    program->code.failed |= old.failed;
    free(old.items);
    ir_relocate(program, moved);
    /* The handler still begins where the one before it ends, ahead of any preface. */
    program->shape.handlers[IR_ON_PUSH].first = program->shape.handlers[IR_ON_INIT].end =
        push.first;
}

bool ir_bookmarks_apply(struct ir_bookmarks *bookmarks) {
    struct ir_program *program = bookmarks->program;
    if (!bookmarks->count)
        return true;
    struct preface preface = {.start = program->code.count + 1,
                              .line = program->code.items[push_handler(bookmarks)->first].line};
    emit_preface(bookmarks, &preface);
    uint32_t *moved = calloc(preface.start + preface.code.count, sizeof *moved);
    bool has_room = moved && !preface.code.failed;
    if (has_room)
        insert(bookmarks, &preface, moved);
    program->shape.has_bookmarks = true;
    free(moved);
    free(preface.code.items);
    return has_room;
}
