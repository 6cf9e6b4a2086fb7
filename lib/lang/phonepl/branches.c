/* if, switch and for. */
#include "ir/arithmetic.h"
#include "lang/phonepl/compiler.h"

enum {
    /* Elements of a constant array for which a loop is written out. */
    LONGEST_UNROLLED = 4
};

static void bind_optional(struct pl_compiler *c, const struct pl_node *variable,
                          struct pl_label *absent) {
    uint32_t mark = c->emitter->next_local;
    const struct pl_type *type = pl_type_of(c, variable->type);
    struct pl_value value = pl_evaluate(c, variable->a);
    if (value.type->kind != PL_IS_OPTIONAL)
        pl_fail(c, "a name in a condition takes an optional value, not %s", value.type->name);
    pl_jump_if_present(c, value, false, absent);
    value.type = value.type->element;
    pl_bind(c, variable->name, pl_convert(c, value, type), &mark);
}

void pl_compile_if(struct pl_compiler *c, const struct pl_node *node) {
    struct pl_frame *frame = c->frame;
    struct pl_symbol *scope = frame->scope;
    struct pl_label otherwise = pl_new_label(c);
    struct pl_label done = pl_new_label(c);
    if (node->a->kind == PL_VARIABLE)
        bind_optional(c, node->a, &otherwise);
    else
        pl_branch(c, node->a, false, &otherwise);
    bool is_choice = c->is_reachable && otherwise.is_used;
    frame->choices += is_choice;
    pl_compile_statement(c, node->b);
    frame->scope = scope;
    if (node->c)
        pl_jump(c, &done);
    pl_place_label(c, &otherwise);
    if (node->c)
        pl_compile_statement(c, node->c);
    pl_place_label(c, &done);
    frame->choices -= is_choice;
}

static uint32_t case_key(struct pl_compiler *c, const struct pl_node *node,
                         const struct pl_type *type) {
    /* As in Java, a member needs no enum in front of it here. */
    pl_visit(c, node->place);
    if (type->kind == PL_IS_ENUM && node->kind == PL_NAME &&
        !pl_find_symbol(c, node->name, PL_VALUE_SYMBOL))
        return pl_find_field(c, type, node->name, NULL);
    return pl_evaluate_constant(c, node, type).words->number;
}

static void jump_to_case(struct pl_compiler *c, const struct pl_node *node, struct pl_value value,
                         struct pl_label *bodies, struct pl_label *done) {
    uint32_t total = 0;
    pl_each (option, node->list)
        total += pl_count(option->list);
    if (total > NETIL_MAX_SWITCH)
        pl_fail(c, "more cases than the limit of %d", NETIL_MAX_SWITCH);
    uint32_t *keys = pl_allocate(c->unit, total, sizeof *keys);
    struct pl_label **targets = pl_allocate(c->unit, total + 1, sizeof(struct pl_label *));
    uint32_t count = 0;
    targets[total] = done;
    pl_each (option, node->list) {
        pl_visit(c, option->place);
        *bodies = pl_new_label(c);
        if (!option->list && targets[total] != done)
            pl_fail(c, "the switch has a default already");
        if (!option->list)
            targets[total] = bodies;
        pl_each (key, option->list) {
            keys[count] = case_key(c, key, value.type);
            for (uint32_t i = 0; i < count; i++)
                if (keys[i] == keys[count])
                    pl_fail(c, "the switch has this case already");
            targets[count++] = bodies;
        }
        bodies++;
    }
    /* With a case for every member, the last serves as the default, so the end is not reached. */
    if (value.type->kind == PL_IS_ENUM && total >= value.type->length && targets[total] == done)
        targets[total] = targets[total - 1];
    pl_switch(c, value.words[0], keys, targets, total);
}

void pl_compile_switch(struct pl_compiler *c, const struct pl_node *node) {
    struct pl_frame *frame = c->frame;
    struct pl_value value = pl_unwrap(c, pl_evaluate(c, node->a));
    if (value.type->kind > PL_IS_ENUM || value.type->words > 1)
        pl_fail(c, "a switch takes an enum or a number of up to 32 bits, not %s", value.type->name);
    struct pl_label *bodies = pl_allocate(c->unit, pl_count(node->list), sizeof *bodies);
    struct pl_label *outer_break = frame->on_break;
    struct pl_label done = pl_new_label(c);
    jump_to_case(c, node, value, bodies, &done);
    frame->on_break = &done;
    frame->choices++;
    pl_each (option, node->list) {
        pl_place_label(c, bodies++);
        pl_compile_statement(c, option->a);
        pl_jump(c, &done);
    }
    frame->choices--;
    frame->on_break = outer_break;
    pl_place_label(c, &done);
}

struct loop {
    const struct pl_node *node;
    const struct pl_type *type;
    struct pl_value array; /* or the first number */
    struct pl_word first, end;
    enum ir_condition past_end;
    struct pl_label done;
};

static void compile_round(struct pl_compiler *c, struct loop *loop, struct pl_word index) {
    struct pl_frame *frame = c->frame;
    struct pl_symbol *scope = frame->scope;
    struct pl_label next = pl_new_label(c);
    uint32_t mark = c->emitter->next_local;
    pl_visit(c, loop->node->place);
    struct pl_value item =
        loop->node->b ? pl_scalar(c, loop->array.type, index) : pl_element(c, loop->array, index);
    pl_bind(c, loop->node->name, (loop->node->b ? pl_cast : pl_convert)(c, item, loop->type), NULL);
    frame->on_continue = &next;
    pl_compile_statement(c, loop->node->c);
    frame->on_continue = NULL;
    frame->scope = scope;
    pl_place_label(c, &next);
    pl_release_locals(c, mark);
}

static void unroll(struct pl_compiler *c, struct loop *loop) {
    bool is_empty = ir_holds(loop->past_end, loop->first.number, loop->end.number);
    if (is_empty)
        pl_jump(c, &loop->done);
    uint32_t index = loop->first.number;
    do
        compile_round(c, loop, pl_number(index++));
    while (c->is_reachable && index != loop->end.number);
}

static void repeat(struct pl_compiler *c, struct loop *loop) {
    struct pl_word end = loop->end.is_local ? pl_snapshot(c, loop->end) : loop->end;
    struct pl_word index = pl_snapshot(c, loop->first);
    struct pl_label again = pl_new_label(c);
    again.is_used = c->is_reachable;
    pl_place_label(c, &again);
    pl_jump_if(c, index, loop->past_end, end, &loop->done);
    c->loops++;
    compile_round(c, loop, index);
    c->loops--;
    pl_set(c, index, pl_plus(index, 1));
    pl_jump(c, &again);
}

void pl_compile_for(struct pl_compiler *c, const struct pl_node *node) {
    struct pl_frame *frame = c->frame;
    struct loop loop = {node, pl_type_of(c, node->type), .past_end = IR_GE,
                        .done = pl_new_label(c)};
    loop.array = pl_unwrap(c, pl_evaluate(c, node->a));
    if (node->b) {
        loop.first = pl_to_word(c, loop.array);
        struct pl_value end = pl_evaluate(c, node->b);
        loop.end = pl_to_word(c, end);
        loop.array.type = loop.array.type->is_signed || end.type->is_signed ? &pl_i32 : &pl_u32;
        loop.past_end = loop.array.type->is_signed ? IR_GE_SIGNED : IR_GE;
    } else if (loop.array.type->kind == PL_IS_ARRAY) {
        loop.end = pl_number(loop.array.type->length);
    } else {
        pl_fail(c, "'for' runs over an array or a range such as 0 .. n, not %s",
                loop.array.type->name);
    }
    bool is_short =
        node->b ? loop.end.number - loop.first.number <= 1
                : loop.array.type->element == &pl_string ||
                      (loop.array.home != PL_IN_DATA && loop.end.number <= LONGEST_UNROLLED);
    struct pl_label *outer_break = frame->on_break;
    struct pl_label *outer_continue = frame->on_continue;
    frame->on_break = &loop.done;
    frame->choices++;
    if (!loop.first.is_local && !loop.end.is_local && (is_short || c->needs_constant))
        unroll(c, &loop);
    else
        repeat(c, &loop);
    frame->choices--;
    frame->on_break = outer_break;
    frame->on_continue = outer_continue;
    pl_place_label(c, &loop.done);
}
