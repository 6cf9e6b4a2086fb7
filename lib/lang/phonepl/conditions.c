/* Comparisons, the logical operators, and expressions that choose. */
#include "lang/phonepl/compiler.h"

#include <string.h>

/* In the order of enum ir_condition. */
static const char *const comparisons[] = {"==", "!=", "<", "<=", ">", ">=", NULL};

static bool is_marked(const struct pl_node *node, const char *mark) {
    return (node->kind == PL_BINARY || node->kind == PL_UNARY) && strcmp(node->name, mark) == 0;
}

bool pl_is_condition(const struct pl_node *node) {
    return is_marked(node, "!") || is_marked(node, "&&") || is_marked(node, "||") ||
           (node->kind == PL_BINARY && nv_find_keyword(comparisons, node->name) >= 0);
}

static void compare_numbers(struct pl_compiler *c, struct pl_value a, enum ir_condition condition,
                            struct pl_value b, struct pl_label *label) {
    if (a.type != &pl_u64 && b.type != &pl_u64) {
        if (condition >= IR_LT && (a.type->is_signed || b.type->is_signed))
            condition += IR_LT_SIGNED - IR_LT;
        pl_jump_if(c, a.words[0], condition, b.words[0], label);
        return;
    }
    a = pl_convert(c, a, &pl_u64);
    b = pl_convert(c, b, &pl_u64);
    struct pl_label otherwise = pl_new_label(c);
    if (condition != IR_EQ)
        pl_jump_if(c, a.words[0],
                   condition == IR_NE   ? IR_NE
                   : condition <= IR_LE ? IR_LT
                                        : IR_GT,
                   b.words[0], label);
    if (condition != IR_NE)
        pl_jump_if(c, a.words[0], IR_NE, b.words[0], &otherwise);
    pl_jump_if(c, a.words[1], condition, b.words[1], label);
    pl_place_label(c, &otherwise);
}

/* A word that is zero if the two are equal. */
static struct pl_word difference(struct pl_compiler *c, struct pl_value a, struct pl_value b) {
    if (a.type == &pl_string && b.type == &pl_string)
        return pl_number(a.number != b.number || memcmp(a.text, b.text, a.number) != 0);
    if (pl_converts(a, &pl_bytes) && pl_converts(b, &pl_bytes))
        return pl_call_builtin_function(c, "_bytes_differ", a, b).words[0];
    if (!a.type->widths || !pl_same_type(a.type, b.type))
        pl_fail(c, "%s cannot be compared with %s", a.type->name, b.type->name);
    struct pl_word bits = pl_number(0);
    for (uint32_t i = 0; i < a.type->words; i++)
        bits = pl_compute(c, IR_OR, bits, pl_compute(c, IR_XOR, a.words[i], b.words[i]));
    return bits;
}

static void compare(struct pl_compiler *c, const struct pl_node *node, bool when,
                    struct pl_label *label) {
    enum ir_condition condition = nv_find_keyword(comparisons, node->name);
    condition = when ? condition : pl_opposite(condition);
    struct pl_value a = pl_evaluate(c, node->a);
    struct pl_value b = pl_evaluate(c, node->b);
    pl_visit(c, node->place);
    struct pl_value optional = a.type == &pl_none ? b : a;
    if (condition <= IR_NE && (a.type == &pl_none || b.type == &pl_none) &&
        optional.type->kind == PL_IS_OPTIONAL) {
        pl_jump_if_present(c, optional, condition == IR_NE, label);
        return;
    }
    a = pl_unwrap(c, a);
    b = pl_unwrap(c, b);
    if ((a.type->kind == PL_IS_INTEGER && b.type->kind == PL_IS_INTEGER) ||
        (a.type->kind == PL_IS_ENUM && a.type == b.type))
        compare_numbers(c, a, condition, b, label);
    else if (condition <= IR_NE)
        pl_jump_if(c, difference(c, a, b), condition, pl_number(0), label);
    else
        pl_fail(c, "'%s' orders numbers, not %s and %s", node->name, a.type->name, b.type->name);
}

static void branch_on_value(struct pl_compiler *c, const struct pl_node *node, bool when,
                            struct pl_label *label) {
    struct pl_value value = pl_evaluate(c, node);
    if (value.type->kind == PL_IS_OPTIONAL)
        pl_jump_if_present(c, value, when, label);
    else if (value.type == &pl_bool)
        pl_jump_if(c, value.words[0], when ? IR_NE : IR_EQ, pl_number(0), label);
    else
        pl_fail(c, "a condition is a bool or an optional value, not %s%s", value.type->name,
                value.type->kind == PL_IS_INTEGER ? "; compare it with 0" : "");
}

void pl_branch(struct pl_compiler *c, const struct pl_node *node, bool when,
               struct pl_label *label) {
    uint32_t mark = c->emitter->next_local;
    pl_descend(c, node);
    if (is_marked(node, "!")) {
        pl_branch(c, node->a, !when, label);
    } else if (is_marked(node, "&&") || is_marked(node, "||")) {
        bool decisive = is_marked(node, "||");
        struct pl_label decided = pl_new_label(c);
        pl_branch(c, node->a, decisive, decisive == when ? label : &decided);
        pl_branch(c, node->b, when, label);
        pl_place_label(c, &decided);
    } else if (pl_is_condition(node)) {
        compare(c, node, when, label);
    } else {
        branch_on_value(c, node, when, label);
    }
    c->nesting--;
    pl_release_locals(c, mark);
}

struct pl_value pl_evaluate_condition(struct pl_compiler *c, const struct pl_node *node) {
    struct pl_label is_false = pl_new_label(c);
    struct pl_label done = pl_new_label(c);
    pl_branch(c, node, false, &is_false);
    if (!c->is_reachable || !is_false.is_used) {
        bool is_true = c->is_reachable;
        pl_place_label(c, &is_false);
        return pl_scalar(c, &pl_bool, pl_number(is_true));
    }
    struct pl_word result = pl_snapshot(c, pl_number(1));
    pl_jump(c, &done);
    pl_place_label(c, &is_false);
    pl_set(c, result, pl_number(0));
    pl_place_label(c, &done);
    return pl_scalar(c, &pl_bool, result);
}

/* The first side, for `a ? b : c` and for `a ?? b`. */
static struct pl_value first_choice(struct pl_compiler *c, const struct pl_node *node,
                                    struct pl_label *otherwise) {
    if (node->kind == PL_CHOICE) {
        pl_branch(c, node->a, false, otherwise);
        return pl_evaluate(c, node->b);
    }
    struct pl_value value = pl_evaluate(c, node->a);
    if (value.type->kind != PL_IS_OPTIONAL)
        pl_fail(c, "'?\?' needs an optional value on its left, not %s", value.type->name);
    pl_jump_if_present(c, value, false, otherwise);
    value.type = value.type->element;
    return value;
}

/* The type depends on both sides, so the first is converted after the second is compiled. */
struct pl_value pl_evaluate_choice(struct pl_compiler *c, const struct pl_node *node) {
    struct pl_label otherwise = pl_new_label(c);
    struct pl_label take_first = pl_new_label(c);
    struct pl_label done = pl_new_label(c);
    struct pl_value first = first_choice(c, node, &otherwise);
    if (otherwise.is_used || !c->is_reachable)
        pl_jump(c, &take_first);
    bool is_only_first = c->is_reachable;
    c->is_reachable = false;
    pl_place_label(c, &otherwise);
    struct pl_value second = pl_evaluate(c, node->kind == PL_CHOICE ? node->c : node->b);
    pl_visit(c, node->place);
    const struct pl_type *type = pl_common_type(c, first, second);
    c->is_reachable |= is_only_first;
    /* In code that cannot run, constants give a constant, as they might if it could. */
    if (!take_first.is_used && (c->is_reachable || !pl_is_assignable(type) ||
                                (pl_is_constant(first) && pl_is_constant(second))))
        return pl_convert(c, is_only_first ? first : second, type);
    bool was_reachable = c->is_reachable;
    c->is_reachable |= take_first.is_used;
    struct pl_value result = pl_new_variable(c, type == &pl_string ? &pl_bytes : type);
    c->is_reachable = was_reachable;
    pl_store(c, result, second);
    pl_jump(c, &done);
    pl_place_label(c, &take_first);
    pl_store(c, result, first);
    pl_place_label(c, &done);
    result.is_outer =
        (first.is_outer || first.type == &pl_none) && (second.is_outer || second.type == &pl_none);
    return pl_load(c, result);
}
