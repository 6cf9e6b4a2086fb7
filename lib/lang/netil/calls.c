/*
 * `call` runs the code at its label until `ret`. Copying that code to each call leaves the
 * verifier and the engines with plain jumps, and no return address for a program to corrupt.
 */
#include "lang/netil/verify.h"

#include <stdlib.h>

struct expansion {
    const struct netil_module *module;
    const struct netil_handler *source;
    struct netil_handler *result;
    uint32_t active[NETIL_MAX_CALL_DEPTH]; /* the entries of the calls being expanded */
    uint32_t depth;
    struct nv_error *error;
};

/* One instruction of the source, and where its copy stands. */
struct placement {
    uint32_t pc, copy;
};

/* One copy of the code that can be reached from an entry. */
struct routine {
    NV_VECTOR(struct placement) placements; /* sorted by `pc` */
    NV_VECTOR(uint32_t) jumps;              /* copies whose labels still name the source */
    NV_VECTOR(uint32_t) returns;            /* copies that must jump past the routine */
};

/* Running off the end of a segment is a `ret`. */
static struct netil_insn source_insn(const struct netil_handler *source, uint32_t pc) {
    if (pc < source->code.count)
        return source->code.items[pc];
    struct netil_insn last = pc ? source->code.items[pc - 1] : (struct netil_insn){.line = 1};
    return (struct netil_insn){netil_find_opcode("ret"), {0}, last.line, last.column};
}

static int compare_placements(const void *left, const void *right) {
    return (int)((const struct placement *)left)->pc - (int)((const struct placement *)right)->pc;
}

static void discover(struct routine *routine, uint8_t *seen, uint32_t pc) {
    if (!(seen[pc / 8] >> pc % 8 & 1))
        nv_push(&routine->placements, (struct placement){.pc = pc});
    seen[pc / 8] |= 1U << pc % 8;
}

static void find_reachable(const struct netil_handler *source, uint32_t entry,
                           struct routine *routine) {
    uint8_t seen[NETIL_MAX_INSTRUCTIONS / 8 + 1] = {0};
    discover(routine, seen, entry);
    for (uint32_t next = 0; next < routine->placements.count; next++) {
        uint32_t pc = routine->placements.items[next].pc;
        struct netil_insn insn = source_insn(source, pc);
        for (uint32_t i = 0; insn.opcode->family != NETIL_CALL && i < netil_label_count(&insn); i++)
            discover(routine, seen, *netil_label(source, &insn, i));
        if (!netil_ends(&insn))
            discover(routine, seen, pc + 1);
    }
    if (routine->placements.count)
        qsort(routine->placements.items, routine->placements.count, sizeof(struct placement),
              compare_placements);
}

static bool append(struct expansion *expansion, struct routine *routine, struct netil_insn insn) {
    struct netil_handler *result = expansion->result;
    if (insn.opcode->operand == NETIL_CASES) {
        uint32_t first = insn.operands[NETIL_FIRST_CASE];
        insn.operands[NETIL_FIRST_CASE] = result->cases.count;
        for (uint32_t i = 0; i < insn.operands[NETIL_CASE_COUNT]; i++)
            nv_push(&result->cases, expansion->source->cases.items[first + i]);
    }
    if (result->code.count > NETIL_MAX_INSTRUCTIONS || result->cases.count > NETIL_MAX_CASES)
        return netil_insn_error(expansion->module, &insn, expansion->error,
                                "with its calls expanded, the segment is over the limit of %d "
                                "instructions or cases",
                                NETIL_MAX_INSTRUCTIONS);
    if (insn.opcode->family == NETIL_RETURN && expansion->depth) {
        insn.opcode = netil_find_opcode("jump");
        nv_push(&routine->returns, result->code.count);
    } else if (netil_label_count(&insn)) {
        nv_push(&routine->jumps, result->code.count);
    }
    return nv_push(&result->code, insn) || nv_fail_memory(expansion->error);
}

static bool expand_routine(struct expansion *expansion, uint32_t entry);

static bool expand_call(struct expansion *expansion, const struct netil_insn *call) {
    for (uint32_t i = 0; i < expansion->depth; i++)
        if (expansion->active[i] == call->operands[0])
            return netil_insn_error(expansion->module, call, expansion->error,
                                    "this call is recursive; write a loop instead");
    if (expansion->depth == NETIL_MAX_CALL_DEPTH)
        return netil_insn_error(expansion->module, call, expansion->error,
                                "calls nest deeper than the limit of %d", NETIL_MAX_CALL_DEPTH);
    expansion->active[expansion->depth++] = call->operands[0];
    bool expanded = expand_routine(expansion, call->operands[0]);
    expansion->depth--;
    return expanded;
}

static void resolve_labels(struct netil_handler *result, const struct routine *routine) {
    nv_each (copy, &routine->jumps) {
        struct netil_insn *insn = &result->code.items[*copy];
        for (uint32_t i = 0; i < netil_label_count(insn); i++) {
            uint32_t *label = netil_label(result, insn, i);
            const struct placement *target =
                bsearch(&(struct placement){.pc = *label}, routine->placements.items,
                        routine->placements.count, sizeof *target, compare_placements);
            *label = target->copy;
        }
    }
    nv_each (copy, &routine->returns)
        result->code.items[*copy].operands[0] = result->code.count;
}

static bool copy_routine(struct expansion *expansion, uint32_t entry, struct routine *routine) {
    find_reachable(expansion->source, entry, routine);
    if (routine->placements.failed || !routine->placements.items)
        return nv_fail_memory(expansion->error);
    if (routine->placements.items[0].pc != entry) {
        struct netil_insn jump = source_insn(expansion->source, entry);
        jump.opcode = netil_find_opcode("jump");
        jump.operands[0] = entry;
        if (!append(expansion, routine, jump))
            return false;
    }
    nv_each (placement, &routine->placements) {
        struct netil_insn insn = source_insn(expansion->source, placement->pc);
        placement->copy = expansion->result->code.count;
        if (!(insn.opcode->family == NETIL_CALL ? expand_call(expansion, &insn)
                                                : append(expansion, routine, insn)))
            return false;
    }
    if (routine->jumps.failed || routine->returns.failed || expansion->result->cases.failed)
        return nv_fail_memory(expansion->error);
    resolve_labels(expansion->result, routine);
    return true;
}

static bool expand_routine(struct expansion *expansion, uint32_t entry) {
    struct routine routine = {0};
    bool copied = copy_routine(expansion, entry, &routine);
    free(routine.placements.items);
    free(routine.jumps.items);
    free(routine.returns.items);
    return copied;
}

bool netil_expand_calls(const struct netil_module *module, const struct netil_handler *handler,
                        struct netil_handler *expanded, struct nv_error *error) {
    struct expansion expansion = {
        .module = module, .source = handler, .result = expanded, .error = error};
    expanded->locals = handler->locals;
    expanded->max_stack = handler->max_stack;
    return expand_routine(&expansion, 0);
}
