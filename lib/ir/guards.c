#include "ir/guards.h"

#include "ir/analysis.h"

#include <stdlib.h>

enum {
    /* ARP, or an empty UDP datagram. Checks up to here nearly always pass, so they are hoisted. */
    SHORTEST_COMMON_FRAME = 42,
    /* How far ahead a guard looks for accesses to cover; it bounds the planning time. */
    MERGE_WINDOW = 256,
};

bool ir_is_short_copy(const struct ir_program *program, const struct ir_insn *insn) {
    return insn->op == IR_COPY && ir_is_constant(program, insn->c) &&
           ir_constant_value(program, insn->c) - 1 < IR_LONGEST_SHORT_COPY;
}

bool ir_is_short_sum(const struct ir_program *program, const struct ir_insn *insn) {
    if (insn->op != IR_SUM || insn->memory != IR_PACKET || !ir_is_constant(program, insn->b))
        return false;
    uint32_t size = ir_constant_value(program, insn->b);
    return size % sizeof(uint32_t) == 0 && size - 1 < IR_LONGEST_SHORT_COPY;
}

bool ir_is_short_splice(const struct ir_program *program, const struct ir_insn *insn) {
    return insn->op == IR_SPLICE && ir_is_constant(program, insn->b) &&
           ir_constant_value(program, insn->b) <= IR_LONGEST_SHORT_COPY;
}

static struct ir_guard reach(const struct ir_program *program, ir_register base, uint32_t offset,
                             uint32_t size) {
    if (ir_is_constant(program, base))
        return (struct ir_guard){IR_ZERO,
                                 (uint64_t)(ir_constant_value(program, base) + offset) + size};
    return (struct ir_guard){base, (uint64_t)offset + size};
}

/* The guard that one instruction would need by itself. */
static struct ir_guard guard_needed(const struct ir_program *program, const struct ir_insn *insn) {
    if ((insn->op == IR_LOAD || insn->op == IR_STORE) && insn->memory == IR_PACKET)
        return reach(program, insn->a, insn->immediate, insn->width);
    if (ir_is_short_copy(program, insn) && (insn->source == IR_PACKET || insn->memory == IR_PACKET))
        return reach(program, insn->source == IR_PACKET ? insn->a : insn->b, 0,
                     ir_constant_value(program, insn->c));
    if (ir_is_short_sum(program, insn))
        return reach(program, insn->a, 0, ir_constant_value(program, insn->b));
    return (struct ir_guard){0};
}

/* Whether a guard on `base` still holds at the instruction after this one. */
static bool keeps_guard(const struct ir_insn *insn, ir_register base) {
    unsigned traits = ir_ops[insn->op].traits;
    /* Sharing a payload shortens the first segment. */
    return insn->op != IR_SEND_PART && !(traits & (IR_NEW_PACKET | IR_ENDS)) &&
           !((traits & IR_HAS_SITE) && base != IR_ZERO) &&
           !((traits & IR_WRITES) && insn->dst == base);
}

/* Widens the guard at `first` over the straight code that follows, and drops those it covers. */
static void merge_following(const struct ir_program *program, const bool *is_target,
                            struct ir_guard *guards, uint32_t first) {
    struct ir_guard *guard = &guards[first];
    bool straight = true;
    for (uint32_t pc = first + 1; pc < first + MERGE_WINDOW; pc++) {
        if (!keeps_guard(&program->code.items[pc - 1], guard->base) || is_target[pc])
            return;
        straight &= ir_successor_count(program, pc - 1) == 1;
        if (!guards[pc].end || guards[pc].base != guard->base)
            continue;
        if (straight)
            guard->end = NV_MAX(guard->end, guards[pc].end);
        if (guards[pc].end <= guard->end)
            guards[pc].end = 0;
    }
}

static bool changes_packet(const struct ir_insn *insn) {
    return (ir_ops[insn->op].traits & IR_NEW_PACKET) || insn->op == IR_SEND_PART;
}

static bool find_varied(const struct ir_program *program, enum ir_handler_kind kind, bool *varied) {
    const struct ir_handler *handler = &program->shape.handlers[kind];
    /* An instruction is pending once as a cause, and once when it is reached. */
    uint32_t *pending = calloc(2 * (size_t)program->code.count, sizeof *pending);
    if (!pending)
        return false;
    uint32_t count = 0;
    for (uint32_t pc = handler->first; pc < handler->end; pc++) {
        varied[pc] = kind != IR_ON_PUSH && kind < IR_FIRST_STAGE;
        if (changes_packet(&program->code.items[pc]))
            pending[count++] = pc;
    }
    while (count) {
        uint32_t pc = pending[--count];
        for (uint32_t i = 0; i < ir_successor_count(program, pc); i++) {
            uint32_t next = ir_successor(program, pc, i);
            if (!varied[next])
                varied[pending[count++] = next] = true;
        }
    }
    free(pending);
    return true;
}

static void hoist_to_entry(const struct ir_handler *handler, struct ir_guard_plan *plan) {
    for (uint32_t pc = handler->first; pc < handler->end; pc++) {
        struct ir_guard *guard = &plan->before[pc];
        if (!plan->varied[pc] && guard->base == IR_ZERO && guard->end <= SHORTEST_COMMON_FRAME) {
            plan->entry.end = NV_MAX(plan->entry.end, guard->end);
            guard->end = 0;
        }
    }
}

bool ir_plan_guards(const struct ir_program *program, enum ir_handler_kind kind,
                    struct ir_guard_plan *plan) {
    const struct ir_handler *handler = &program->shape.handlers[kind];
    *plan = (struct ir_guard_plan){.before = calloc(program->code.count, sizeof *plan->before),
                                   .varied = calloc(program->code.count, sizeof *plan->varied)};
    bool *is_target = ir_find_jump_targets(program);
    bool planned =
        plan->before && plan->varied && is_target && find_varied(program, kind, plan->varied);
    if (planned) {
        for (uint32_t pc = handler->first; pc < handler->end; pc++)
            plan->before[pc] = guard_needed(program, &program->code.items[pc]);
        hoist_to_entry(handler, plan);
        for (uint32_t pc = handler->first; pc < handler->end; pc++)
            if (plan->before[pc].end)
                merge_following(program, is_target, plan->before, pc);
    }
    free(is_target);
    return planned;
}

void ir_guard_plan_free(struct ir_guard_plan *plan) {
    free(plan->before);
    free(plan->varied);
}
