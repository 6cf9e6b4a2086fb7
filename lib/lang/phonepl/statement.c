/* Blocks, declarations and assignments. */
#include "lang/phonepl/compiler.h"

#include <string.h>

static bool is_assigned(const struct pl_compiler *c, const char *name) {
    pl_each (assigned, c->frame->function ? c->frame->function->b : NULL)
        if (strcmp(assigned->name, name) == 0)
            return true;
    return false;
}

struct pl_value pl_move_down(struct pl_compiler *c, struct pl_value value, uint32_t mark) {
    uint32_t count = value.type->words;
    struct pl_word *words = pl_new_words(c, count + 1);
    for (uint32_t i = 0; i <= count; i++) {
        words[i] = i < count ? value.words[i] : value.address;
        if (words[i].is_local)
            pl_push(c, words[i]);
    }
    pl_release_locals(c, mark);
    for (uint32_t i = count + 1; i-- > 0;)
        if (words[i].is_local)
            words[i] = pl_pop(c);
    value.words = words;
    value.address = words[count];
    return value;
}

void pl_bind(struct pl_compiler *c, const char *name, struct pl_value value, const uint32_t *mark) {
    if (is_assigned(c, name) && pl_is_assignable(value.type)) {
        struct pl_value variable = pl_new_variable(c, value.type);
        pl_store(c, variable, value);
        if (mark && !c->needs_constant &&
            c->emitter->next_local - *mark > 2 * value.type->words + PL_SPARE_LOCALS)
            variable = pl_move_down(c, variable, *mark);
        value = variable;
    } else if (mark) {
        value = pl_move_down(c, value, *mark);
        if (pl_holds_packet(value.type))
            value.handle = pl_note(c, PL_AT_COPY, value.handle, pl_new_handle(c)).result;
    }
    pl_add_local(c, name, value);
}

static void declare(struct pl_compiler *c, const struct pl_node *node) {
    uint32_t mark = c->emitter->next_local;
    bool ignored_faults = c->ignores_faults;
    c->ignores_faults |= !c->is_reachable;
    const struct pl_type *type = pl_type_of(c, node->type);
    pl_visit(c, node->place);
    if (node->b || (!node->a && (node->kind == PL_CONSTANT ||
                                 !(type->widths || type == &pl_bytes || type->element))))
        pl_fail(c, "'%s' needs a value: write %s %s = ...", node->name, type->name, node->name);
    struct pl_value value;
    if (node->kind == PL_CONSTANT)
        value = pl_evaluate_constant(c, node->a, type);
    else if (type->kind == PL_IS_ARRAY && (!node->a || node->a->kind == PL_LIST))
        value = pl_local_array(c, type, node->a);
    else
        value = node->a ? pl_convert(c, pl_evaluate(c, node->a), type) : pl_zero(c, type);
    c->ignores_faults = ignored_faults;
    pl_visit(c, node->place);
    if (value.type == &pl_none || value.type == &pl_type_name)
        pl_fail(c, "a variable cannot be just %s; name its type, as in u32? %s", value.type->name,
                node->name);
    for (const struct pl_symbol *other = c->frame->scope; other; other = other->next)
        if (strcmp(other->name, node->name) == 0)
            pl_fail(c, "'%s' is declared already", node->name);
    if (node->kind == PL_CONSTANT)
        pl_add_local(c, node->name, value);
    else
        pl_bind(c, node->name, value, &mark);
}

/* A field of type NetStream stands for whatever the constructor stores in it. */
static bool names_stream(struct pl_compiler *c, const struct pl_node *node) {
    struct pl_symbol *symbol =
        node->a->kind == PL_NAME ? pl_find_symbol(c, node->a->name, PL_VALUE_SYMBOL) : NULL;
    if (!symbol || !symbol->declaration || symbol->declaration->kind != PL_VARIABLE ||
        pl_resolve(c, symbol).type != &pl_stream)
        return false;
    if (!c->is_starting || c->frame->caller->function || c->frame->choices || *node->name)
        pl_fail(c,
                "a stream is stored by the constructor itself, and not under a run-time condition");
    struct pl_value stream = pl_convert(c, pl_evaluate(c, node->b), &pl_stream);
    if (!pl_is_constant(stream))
        pl_fail(c, "which stream this is must be known to the compiler");
    if (c->is_reachable)
        symbol->value = stream;
    return true;
}

static void count(struct pl_compiler *c, struct pl_value counter, const struct pl_node *node) {
    if (strcmp(node->name, "+") != 0)
        pl_fail(c, "a Counter only grows, with ++ or +=");
    pl_apply(c, "count", counter.number, pl_to_word(c, pl_evaluate(c, node->b)), counter.words[0]);
}

static void assign(struct pl_compiler *c, const struct pl_node *node) {
    if (names_stream(c, node))
        return;
    struct pl_value target = pl_locate(c, node->a);
    if (target.type == &pl_counter) {
        count(c, target, node);
        return;
    }
    if (target.home == PL_IN_WORDS || target.home == PL_IN_RODATA)
        pl_fail(c, "this cannot be assigned to: it is a constant, or part of a packet; with() "
                   "derives a changed packet");
    struct pl_value old = *node->name ? pl_load(c, target) : target;
    struct pl_value value = pl_evaluate(c, node->b);
    if (*node->name)
        value = pl_cast(c, pl_binary(c, node->name, old, value), pl_unless_optional(target.type));
    pl_store(c, target, value);
}

static void compile_block(struct pl_compiler *c, const struct pl_node *block) {
    struct pl_symbol *scope = c->frame->scope;
    pl_each (statement, block->list) {
        if (statement->kind == PL_VARIABLE || (statement->kind == PL_CONSTANT && statement->name)) {
            pl_descend(c, statement);
            declare(c, statement);
            c->nesting--;
        } else {
            pl_compile_statement(c, statement);
        }
    }
    c->frame->scope = scope;
}

static void run_now(struct pl_compiler *c, const struct pl_node *block) {
    struct pl_frame frame = {.function = c->frame->function,
                             .scope = c->frame->scope,
                             .depth = c->frame->depth,
                             .caller = c->frame};
    bool needed_constant = c->needs_constant;
    c->frame = &frame;
    c->needs_constant = true;
    compile_block(c, block);
    c->needs_constant = needed_constant;
    c->frame = frame.caller;
}

static void evaluate(struct pl_compiler *c, const struct pl_node *node) {
    if (node->kind != PL_CALL) {
        pl_locate(c, node);
        pl_fail(c, "this computes a value and does nothing with it");
    }
    if (pl_compile_call(c, node, true).type == &pl_packet && (node->a || node->list)) {
        pl_visit(c, node->place);
        pl_fail(c,
                "packets never change, so the one that this gives has to be used, as in p = ...");
    }
}

static void leave_loop(struct pl_compiler *c, const struct pl_node *node) {
    struct pl_label *target = node->kind == PL_BREAK ? c->frame->on_break : c->frame->on_continue;
    if (!target)
        pl_fail(c, "'%s' is outside any loop", node->kind == PL_BREAK ? "break" : "continue");
    pl_jump(c, target);
}

static void compile(struct pl_compiler *c, const struct pl_node *node) {
    switch (node->kind) {
    case PL_BLOCK:
        compile_block(c, node);
        break;
    case PL_ASSIGN:
        assign(c, node);
        break;
    case PL_EVALUATE:
        evaluate(c, node->a);
        break;
    case PL_IF:
        pl_compile_if(c, node);
        break;
    case PL_SWITCH:
        pl_compile_switch(c, node);
        break;
    case PL_FOR:
        pl_compile_for(c, node);
        break;
    case PL_BREAK:
    case PL_CONTINUE:
        leave_loop(c, node);
        break;
    case PL_RETURN:
        pl_compile_return(c, node);
        break;
    case PL_DROP:
        pl_note(c, PL_AT_COPY, PL_BUFFER_HANDLE, PL_NO_HANDLE);
        pl_put(c, "rare", 0);
        pl_end_handler(c, "pkt.drop", node->name);
        break;
    case PL_DISCARD:
        pl_require_last(c, pl_note(c, PL_AT_REPLACE, PL_BUFFER_HANDLE, PL_NO_HANDLE), "discard");
        pl_put(c, "pkt.discard", pl_reason(c, node->name));
        break;
    default:
        if (node->name)
            pl_fail(c, "a declaration here needs braces around it");
        run_now(c, node->a);
    }
}

void pl_compile_statement(struct pl_compiler *c, const struct pl_node *node) {
    if (c->needs_constant && !c->is_reachable && node->kind != PL_BLOCK && node->kind != PL_RETURN)
        return;
    uint32_t mark = c->emitter->next_local;
    pl_descend(c, node);
    compile(c, node);
    c->nesting--;
    pl_release_locals(c, mark);
}
