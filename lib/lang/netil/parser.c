/* Tokens, symbols and constant expressions. */
#include "lang/netil/parser.h"

#include "base/text.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_NESTING = 64,
    MAX_SYMBOLS = 262144
};

void netil_advance(struct netil_parser *parser) {
    parser->token = parser->lookahead;
    netil_lexer_next(&parser->lexer, &parser->lookahead);
}

bool netil_token_is(const struct netil_token *token, const char *text) {
    return token->kind != NETIL_TOKEN_INVALID && strcasecmp(token->text, text) == 0;
}

bool netil_accept(struct netil_parser *parser, const char *text) {
    bool found = netil_token_is(&parser->token, text);
    if (found)
        netil_advance(parser);
    return found;
}

bool netil_unexpected(struct netil_parser *parser, const char *wanted) {
    const struct netil_token *token = &parser->token;
    if (token->kind == NETIL_TOKEN_INVALID)
        return netil_parse_error(parser, token, "'%.40s' %s", token->text, token->problem);
    if (token->kind == NETIL_TOKEN_END)
        return netil_parse_error(parser, token, "expected %s, found the end of the file", wanted);
    return netil_parse_error(parser, token, "expected %s, found '%.40s'", wanted, token->text);
}

bool netil_expect(struct netil_parser *parser, const char *text) {
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", text);
    return netil_accept(parser, text) || netil_unexpected(parser, quoted);
}

bool netil_expect_name(struct netil_parser *parser, const char *wanted, struct netil_token *name) {
    *name = parser->token;
    if (name->kind != NETIL_TOKEN_WORD || !netil_is_name(name->text))
        return netil_unexpected(parser, wanted);
    netil_advance(parser);
    return true;
}

bool netil_expect_number(struct netil_parser *parser, const char *wanted, uint32_t limit,
                         uint32_t *value) {
    *value = parser->token.value;
    if (parser->token.kind != NETIL_TOKEN_NUMBER)
        return netil_unexpected(parser, wanted);
    if (*value > limit)
        return netil_parse_error(parser, &parser->token, "%s of %u is over the limit of %u", wanted,
                                 *value, limit);
    netil_advance(parser);
    return true;
}

static int compare_symbols(const void *left, const void *right) {
    const struct netil_symbol *a = left;
    const struct netil_symbol *b = right;
    return a->kind != b->kind ? (int)a->kind - (int)b->kind : strcmp(a->name, b->name);
}

struct netil_symbol *netil_find_symbol(struct netil_parser *parser, enum netil_symbol_kind kind,
                                       const char *name) {
    struct netil_symbol key = {.kind = kind};
    snprintf(key.name, sizeof key.name, "%s", name);
    struct netil_symbol **found = tfind(&key, &parser->symbol_tree, compare_symbols);
    return found ? *found : NULL;
}

static struct netil_symbol *add_symbol(struct netil_parser *parser, enum netil_symbol_kind kind,
                                       const char *name) {
    struct netil_symbol *symbol = calloc(1, sizeof *symbol);
    if (!symbol || !nv_push(&parser->symbols, symbol)) {
        free(symbol);
        return NULL;
    }
    symbol->kind = kind;
    snprintf(symbol->name, sizeof symbol->name, "%s", name);
    return tsearch(symbol, &parser->symbol_tree, compare_symbols) ? symbol : NULL;
}

bool netil_define(struct netil_parser *parser, enum netil_symbol_kind kind,
                  const struct netil_token *name, uint32_t value) {
    struct netil_symbol *symbol = netil_find_symbol(parser, kind, name->text);
    if (symbol && symbol->pass == parser->pass)
        return netil_parse_error(parser, name, "'%s' is already defined on line %u", name->text,
                                 symbol->line);
    if (!symbol && parser->symbols.count == MAX_SYMBOLS)
        return netil_parse_error(parser, name, "more names than the limit of %d", MAX_SYMBOLS);
    if (!symbol)
        symbol = add_symbol(parser, kind, name->text);
    if (!symbol)
        return nv_fail_memory(parser->error);
    symbol->value = value;
    symbol->line = name->line;
    symbol->pass = parser->pass;
    symbol->handler = parser->handler;
    return true;
}

bool netil_unknown_symbol(struct netil_parser *parser, enum netil_symbol_kind kind,
                          const char *what, const struct netil_token *name) {
    struct nv_suggestion suggestion = {.wanted = name->text};
    nv_each (symbol, &parser->symbols)
        if ((*symbol)->kind == kind)
            nv_suggestion_offer(&suggestion, (*symbol)->name);
    netil_parse_error(parser, name, "unknown %s '%s'", what, name->text);
    nv_suggestion_report(&suggestion, parser->error);
    return false;
}

static void keep_symbol(void *symbol) {
    (void)symbol;
}

void netil_free_symbols(struct netil_parser *parser) {
    tdestroy(parser->symbol_tree, keep_symbol);
    nv_each (symbol, &parser->symbols)
        free(*symbol);
    free(parser->symbols.items);
}

static bool parse_named_value(struct netil_parser *parser, uint32_t *value) {
    struct netil_token name;
    if (!netil_expect_name(parser, "a number", &name))
        return false;
    const struct netil_symbol *symbol = netil_find_symbol(parser, NETIL_SYMBOL_CONSTANT, name.text);
    if (symbol && symbol->pass != parser->pass)
        return netil_parse_error(parser, &name, "'%s' is used before its definition on line %u",
                                 name.text, symbol->line);
    if (!symbol)
        symbol = netil_find_symbol(parser, NETIL_SYMBOL_DATA, name.text);
    *value = symbol ? symbol->value : 0;
    if (symbol)
        return true;
    /* A forgotten operand swallows the next word; say so before that causes other errors. */
    if (netil_find_opcode(name.text) && netil_last_pass(parser))
        return netil_parse_error(parser, &name, "expected a number, found '%s'", name.text);
    return !netil_last_pass(parser) ||
           netil_unknown_symbol(parser, NETIL_SYMBOL_CONSTANT, "constant", &name);
}

static bool parse_factor(struct netil_parser *parser, uint32_t *value) {
    if (parser->token.kind == NETIL_TOKEN_NUMBER)
        return netil_expect_number(parser, "a number", UINT32_MAX, value);
    if (parser->token.kind != NETIL_TOKEN_MARK)
        return parse_named_value(parser, value);
    if (++parser->nesting > MAX_NESTING)
        return netil_parse_error(parser, &parser->token,
                                 "the expression nests deeper than the limit of %d", MAX_NESTING);
    if (netil_accept(parser, "-")) {
        if (!parse_factor(parser, value))
            return false;
        *value = -*value;
    } else if (!netil_accept(parser, "(")) {
        return netil_unexpected(parser, "a number");
    } else if (!netil_parse_expression(parser, value) || !netil_expect(parser, ")")) {
        return false;
    }
    parser->nesting--;
    return true;
}

static bool parse_product(struct netil_parser *parser, uint32_t *value) {
    if (!parse_factor(parser, value))
        return false;
    for (;;) {
        struct netil_token sign = parser->token;
        uint32_t right = 0;
        if (!netil_accept(parser, "*") && !netil_accept(parser, "/"))
            return true;
        if (!parse_factor(parser, &right))
            return false;
        if (sign.text[0] == '*')
            *value *= right;
        else if (right)
            *value /= right;
        else if (netil_last_pass(parser))
            return netil_parse_error(parser, &sign, "division by zero");
    }
}

bool netil_parse_expression(struct netil_parser *parser, uint32_t *value) {
    if (!parse_product(parser, value))
        return false;
    for (;;) {
        bool adds = netil_accept(parser, "+");
        uint32_t right = 0;
        if (!adds && !netil_accept(parser, "-"))
            return true;
        if (!parse_product(parser, &right))
            return false;
        *value += adds ? right : -right;
    }
}

bool netil_at_constant(const struct netil_parser *parser) {
    return parser->token.kind == NETIL_TOKEN_WORD && netil_token_is(&parser->lookahead, "equ");
}

bool netil_parse_constant(struct netil_parser *parser) {
    struct netil_token name;
    uint32_t value = 0;
    return netil_expect_name(parser, "a name", &name) && netil_expect(parser, "equ") &&
           netil_parse_expression(parser, &value) &&
           netil_define(parser, NETIL_SYMBOL_CONSTANT, &name, value);
}
