#include "lang/phonepl/compiler.h"

#include <string.h>

enum {
    MAX_NESTING = 2000, /* with calls expanded */
    MAX_STEPS = 1 << 22,
};

void pl_descend(struct pl_compiler *c, const struct pl_node *node) {
    pl_visit(c, node->place);
    if (++c->nesting > MAX_NESTING)
        pl_fail(c, "with calls expanded, this is nested deeper than the limit of %d", MAX_NESTING);
    if (++c->steps > MAX_STEPS)
        pl_fail(c,
                "with calls and constant loops expanded, the program is over the limit of %d steps",
                MAX_STEPS);
}

static struct pl_value literal_value(struct pl_compiler *c, const struct pl_literal *literal) {
    bool is_short = literal->notation == PL_NUMBER && !literal->words[0];
    const struct pl_type *type = is_short ? &pl_u32 : pl_type_written_as(literal->notation);
    struct pl_word *words = pl_new_words(c, type->words);
    for (uint32_t i = 0; i < type->words; i++)
        words[i] = pl_number(literal->words[i + is_short]);
    return (struct pl_value){type, .words = words, .text = literal->bytes, .number = literal->size};
}

static struct pl_value named(struct pl_compiler *c, const char *name) {
    struct pl_symbol *symbol = pl_find_symbol(c, name, PL_VALUE_SYMBOL);
    if (symbol) {
        pl_note_stream_use(c, symbol);
        return pl_resolve(c, symbol);
    }
    if (strcmp(name, "true") == 0 || strcmp(name, "false") == 0)
        return pl_scalar(c, &pl_bool, pl_number(*name == 't'));
    if (strcmp(name, "none") == 0)
        return (struct pl_value){.type = &pl_none};
    if (strcmp(name, "SHARDS") == 0)
        return pl_scalar(c, &pl_u32, pl_number(NV_MAX(c->program->options->replicas, 1)));
    const struct pl_type *type = pl_find_type(c, name);
    if (type)
        return (struct pl_value){&pl_type_name, .named = type};
    struct nv_suggestion suggestion = {.wanted = name};
    pl_offer_symbols(c, PL_VALUE_SYMBOL, &suggestion);
    pl_offer_symbols(c, PL_TYPE_SYMBOL, &suggestion);
    nv_error_set(c->unit->error, "unknown name '%s'", name);
    pl_fail_suggesting(c, &suggestion);
}

static struct pl_value member(struct pl_compiler *c, const struct pl_node *node) {
    struct pl_value owner = pl_locate(c, node->a);
    pl_visit(c, node->place);
    if (pl_holds_packet(owner.type))
        return pl_header_member(c, pl_load(c, owner), node->name);
    if (owner.type->kind == PL_IS_TYPE && owner.named->kind == PL_IS_ENUM)
        return pl_scalar(c, owner.named,
                         pl_number(pl_find_field(c, owner.named, node->name, NULL)));
    struct pl_value record = pl_unwrap(c, owner);
    if (owner.type->kind == PL_IS_TYPE && owner.named->protocol)
        pl_fail(c, "a field belongs to a packet's header, as in p.%s.%s", owner.named->name,
                node->name);
    if (record.type->kind != PL_IS_RECORD)
        pl_fail(c, "%s has no field '%s'%s", record.type->name, node->name,
                strcmp(node->name, "length") == 0 ? "; did you mean 'length()'?" : "");
    /* A field of an optional variable can be assigned to like any other. */
    owner.type = record.type;
    return pl_record_field(c, owner, node->name);
}

static struct pl_value element(struct pl_compiler *c, const struct pl_node *node) {
    struct pl_value owner = pl_unwrap(c, pl_evaluate(c, node->a));
    struct pl_word index = pl_to_word(c, pl_evaluate(c, node->b));
    if (owner.type == &pl_packet || pl_converts(owner, &pl_bytes))
        return pl_read(c, owner, &pl_u8, index);
    if (owner.type->kind != PL_IS_ARRAY)
        pl_fail(c, "%s has no elements", owner.type->name);
    if (node->b->kind == PL_LITERAL && index.number >= owner.type->length && c->is_reachable &&
        !c->ignores_faults && !owner.parameter)
        pl_fail(c, "%s has no element %u", owner.type->name, index.number);
    return pl_element(c, owner, index);
}

static struct pl_value new_record(struct pl_compiler *c, const struct pl_type *type,
                                  const struct pl_node *list) {
    struct pl_word *words = pl_new_words(c, type->words);
    uint64_t given = 0;
    uint32_t position = 0;
    pl_each (argument, list) {
        pl_visit(c, argument->place);
        bool is_labelled = argument->kind == PL_LABELLED && argument->a->kind == PL_NAME;
        if (!is_labelled && position == type->length)
            pl_fail(c, "%s has only %u fields", type->name, type->length);
        uint32_t first;
        position = pl_find_field(
            c, type, is_labelled ? argument->a->name : type->fields[position].name, &first);
        if (given >> position & 1)
            pl_fail(c, "'%s' is given twice", type->fields[position].name);
        given |= 1ULL << position;
        struct pl_value value = pl_convert(c, pl_evaluate(c, is_labelled ? argument->b : argument),
                                           type->fields[position++].type);
        memcpy(words + first, value.words, value.type->words * sizeof *words);
    }
    for (uint32_t i = 0, first = 0; i < type->length; first += type->fields[i++].type->words)
        if (!(given >> i & 1) && type->fields[i].initial)
            memcpy(words + first, pl_field_default(c, &type->fields[i]).words,
                   type->fields[i].type->words * sizeof *words);
    return (struct pl_value){type, .words = words};
}

static struct pl_value new_value(struct pl_compiler *c, const struct pl_node *node) {
    const struct pl_type *type = pl_type_of(c, node->type);
    if (type->kind == PL_IS_RECORD)
        return new_record(c, type, node->list);
    if (type->kind == PL_IS_HEADER)
        return pl_new_header(c, type, node->list);
    if (type != &pl_packet)
        pl_fail(c,
                type->kind == PL_IS_COPROCESSOR
                    ? "a %s is made where state is declared, outside any function"
                    : "%s is not made with 'new'",
                type->name);
    struct pl_arguments parts = pl_evaluate_arguments(c, NULL, node->list);
    pl_visit(c, node->place);
    return pl_new_packet(c, parts);
}

static struct pl_value operation(struct pl_compiler *c, const struct pl_node *node) {
    if (pl_is_condition(node))
        return pl_evaluate_condition(c, node);
    if (strcmp(node->name, "??") == 0)
        return pl_evaluate_choice(c, node);
    struct pl_value a = pl_evaluate(c, node->a);
    struct pl_value b = node->b ? pl_evaluate(c, node->b) : a;
    pl_visit(c, node->place);
    return node->b ? pl_binary(c, node->name, a, b) : pl_unary(c, node->name, a);
}

static struct pl_value compile(struct pl_compiler *c, const struct pl_node *node) {
    switch (node->kind) {
    case PL_LITERAL:
        return literal_value(c, node->literal);
    case PL_NAME:
        return named(c, node->name);
    case PL_MEMBER:
        return member(c, node);
    case PL_INDEX:
        return element(c, node);
    case PL_CALL:
        return pl_compile_call(c, node, false);
    case PL_NEW:
        return new_value(c, node);
    case PL_CAST: {
        const struct pl_type *type = pl_type_of(c, node->type);
        return pl_cast(c, pl_evaluate(c, node->a), type);
    }
    case PL_UNARY:
    case PL_BINARY:
        return operation(c, node);
    case PL_CHOICE:
        return pl_evaluate_choice(c, node);
    case PL_LABELLED:
        pl_fail(c, "only 'new' and 'with' take named arguments");
    default:
        pl_fail(c, "a list in braces can only initialise an array");
    }
}

struct pl_value pl_locate(struct pl_compiler *c, const struct pl_node *node) {
    pl_descend(c, node);
    struct pl_value value = compile(c, node);
    pl_visit(c, node->place);
    c->nesting--;
    return value;
}

struct pl_value pl_evaluate(struct pl_compiler *c, const struct pl_node *node) {
    return pl_load(c, pl_locate(c, node));
}
