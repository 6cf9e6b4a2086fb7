/* Names. The program and the built-in files each have one name space for each class of symbol. */
#include "base/checksum.h"
#include "lang/phonepl/compiler.h"

#include <string.h>

enum {
    MAX_OVERLOADS = 256 /* each call tries them in turn */
};

static struct pl_symbol **bucket_of(struct pl_compiler *c, const char *name) {
    return &c->globals[nv_crc32(0, name, strlen(name)) % PL_BUCKETS];
}

static bool is_builtin(const struct pl_symbol *symbol) {
    return symbol->declaration->place.file->is_builtin;
}

static bool matches(const struct pl_symbol *symbol, const char *name, enum pl_symbol_class class) {
    return symbol->class == class && strcmp(symbol->name, name) == 0;
}

struct pl_symbol *pl_add_global(struct pl_compiler *c, const struct pl_node *declaration,
                                enum pl_symbol_class class) {
    struct pl_symbol *symbol = pl_allocate(c->unit, 1, sizeof *symbol);
    *symbol = (struct pl_symbol){declaration->name, class, .declaration = declaration};
    struct pl_symbol **link = bucket_of(c, symbol->name);
    uint32_t overloads = 1;
    for (; *link && is_builtin(*link) <= is_builtin(symbol); link = &(*link)->next) {
        struct pl_place other = (*link)->declaration->place;
        if (!matches(*link, symbol->name, class) || is_builtin(*link) != is_builtin(symbol))
            continue;
        if (class != PL_FUNCTION_SYMBOL)
            pl_fail_at(c->unit, declaration->place, "'%s' is declared already, at %s:%u",
                       symbol->name, other.file->source.name, other.line);
        if (++overloads > MAX_OVERLOADS)
            pl_fail_at(c->unit, declaration->place,
                       "more functions of one name than the limit of %d", MAX_OVERLOADS);
    }
    symbol->next = *link;
    *link = symbol;
    return symbol;
}

void pl_declare_globals(struct pl_compiler *c) {
    pl_each (node, c->program->declarations) {
        if (node->kind == PL_FUNCTION)
            pl_add_global(c, node, PL_FUNCTION_SYMBOL);
        else if (node->kind == PL_ENUM || node->kind == PL_RECORD || node->kind == PL_COPROCESSOR)
            pl_add_global(c, node, PL_TYPE_SYMBOL);
        else if (node->kind == PL_VARIABLE || node->kind == PL_CONSTANT ||
                 node->kind == PL_PARAMETER)
            pl_add_global(c, node, PL_VALUE_SYMBOL);
    }
}

struct pl_symbol *pl_add_local(struct pl_compiler *c, const char *name, struct pl_value value) {
    struct pl_symbol *symbol = pl_allocate(c->unit, 1, sizeof *symbol);
    *symbol = (struct pl_symbol){name, .value = value, .next = c->frame->scope};
    return c->frame->scope = symbol;
}

/* Built-in code keeps names that start with `_` to itself, so that no program can rely on them. */
bool pl_is_visible(const struct pl_compiler *c, const struct pl_node *declaration) {
    if (c->place.file->is_builtin)
        return declaration->place.file->is_builtin;
    return !declaration->place.file->is_builtin || declaration->name[0] != '_';
}

struct pl_symbol *pl_find_global(struct pl_compiler *c, const char *name,
                                 enum pl_symbol_class class, const struct pl_symbol *previous) {
    struct pl_symbol *symbol = previous ? previous->next : *bucket_of(c, name);
    while (symbol && !(matches(symbol, name, class) && pl_is_visible(c, symbol->declaration)))
        symbol = symbol->next;
    return symbol;
}

struct pl_symbol *pl_find_builtin_function(struct pl_compiler *c, const char *name) {
    struct pl_symbol *symbol = *bucket_of(c, name);
    while (symbol && !(matches(symbol, name, PL_FUNCTION_SYMBOL) && is_builtin(symbol)))
        symbol = symbol->next;
    return symbol;
}

struct pl_symbol *pl_find_symbol(struct pl_compiler *c, const char *name,
                                 enum pl_symbol_class class) {
    for (struct pl_symbol *symbol = c->frame->scope; symbol; symbol = symbol->next, c->steps++)
        if (matches(symbol, name, class))
            return symbol;
    return pl_find_global(c, name, class, NULL);
}

void pl_offer_symbols(struct pl_compiler *c, enum pl_symbol_class class,
                      struct nv_suggestion *suggestion) {
    for (int list = -1; list < PL_BUCKETS; list++)
        for (const struct pl_symbol *symbol = list < 0 ? c->frame->scope : c->globals[list]; symbol;
             symbol = symbol->next)
            if (symbol->class == class && (list < 0 || pl_is_visible(c, symbol->declaration)))
                nv_suggestion_offer(suggestion, symbol->name);
}

static const char *advice_on(const char *name) {
    static const char *const java[][2] = {
        {"boolean", "write bool"},
        {"char", "write u8"},
        {"short", "write u16"},
        {"long", "write u64"},
        {"null", "write none"},
        {"equals", "write =="},
        {"this", "a member needs nothing in front of it"},
    };
    for (size_t i = 0; i < NV_COUNT(java); i++)
        if (strcmp(java[i][0], name) == 0)
            return java[i][1];
    return NULL;
}

void pl_fail_suggesting(struct pl_compiler *c, const struct nv_suggestion *suggestion) {
    const char *advice = advice_on(suggestion->wanted);
    if (advice)
        nv_error_append(c->unit->error, "; %s", advice);
    else
        nv_suggestion_report(suggestion, c->unit->error);
    pl_escape_at(c->unit, c->place);
}
