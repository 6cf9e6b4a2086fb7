/* Tokens, nodes and types. */
#include "lang/phonepl/parser.h"

#include "base/macros.h"

#include <string.h>

enum {
    MAX_NESTING = 200
};

void pl_chain_add(struct pl_chain *chain, struct pl_node *node) {
    *(chain->last ? &chain->last->next : &chain->first) = node;
    chain->last = node;
}

static _Noreturn void too_deep(struct pl_parser *parser) {
    pl_fail_at(parser->unit, parser->token->place, "this is nested deeper than the limit of %d",
               MAX_NESTING);
}

struct pl_node *pl_make_node(struct pl_parser *parser, const struct pl_token *token,
                             struct pl_node node) {
    const struct pl_node *children[] = {node.type, node.a, node.b, node.c, node.list};
    for (size_t i = 0; i < NV_COUNT(children); i++)
        pl_each (child, children[i])
            node.height = (uint16_t)NV_MAX(node.height, child->height + 1);
    if (node.height > MAX_NESTING)
        too_deep(parser);
    node.place = token->place;
    return memcpy(pl_allocate(parser->unit, 1, sizeof node), &node, sizeof node);
}

void pl_enter(struct pl_parser *parser) {
    if (++parser->nesting > MAX_NESTING)
        too_deep(parser);
}

struct pl_node *pl_leave(struct pl_parser *parser, struct pl_node *result) {
    parser->nesting--;
    return result;
}

bool pl_token_is(const struct pl_token *token, const char *text) {
    return token->kind != PL_TOKEN_LITERAL && strcmp(token->text, text) == 0;
}

bool pl_is_name(const struct pl_token *token) {
    static const char *const keywords[] = {"break",  "case",   "class", "const",  "continue",
                                           "else",   "for",    "if",    "import", "new",
                                           "return", "switch", "while"};
    for (size_t i = 0; i < NV_COUNT(keywords); i++)
        if (pl_token_is(token, keywords[i]))
            return false;
    return token->kind == PL_TOKEN_WORD;
}

bool pl_accept(struct pl_parser *parser, const char *text) {
    bool found = pl_token_is(parser->token, text);
    parser->token += found;
    return found;
}

void pl_unexpected(struct pl_parser *parser, const char *wanted) {
    const struct pl_token *token = parser->token;
    if (token->kind == PL_TOKEN_END)
        pl_fail_at(parser->unit, token->place, "expected %s, found the end of the file", wanted);
    bool assigns = pl_token_is(token, "++") || pl_token_is(token, "--") || pl_token_is(token, "=");
    pl_fail_at(parser->unit, token->place, "expected %s, found '%s'%s", wanted, token->text,
               assigns ? "; an assignment is a statement of its own" : "");
}

void pl_expect(struct pl_parser *parser, const char *text) {
    if (pl_accept(parser, text))
        return;
    /* What is missing belongs on the line before. */
    const struct pl_token *last = parser->token - 1;
    if (strcmp(text, ";") == 0 && last->place.line != parser->token->place.line) {
        struct pl_place end = last->place;
        end.offset += (uint32_t)strlen(last->text);
        pl_fail_at(parser->unit, end, "expected ';' after '%s'", last->text);
    }
    pl_unexpected(parser, pl_format(parser->unit, "'%s'", text));
}

const struct pl_token *pl_expect_name(struct pl_parser *parser, const char *wanted) {
    if (!pl_is_name(parser->token))
        pl_unexpected(parser, wanted);
    return parser->token++;
}

struct pl_node *pl_parse_list(struct pl_parser *parser, struct pl_node *(*item)(struct pl_parser *),
                              const char *closing) {
    struct pl_chain items = {0};
    while (!pl_accept(parser, closing)) {
        pl_chain_add(&items, item(parser));
        if (!pl_accept(parser, ",") && !pl_token_is(parser->token, closing))
            pl_unexpected(parser, pl_format(parser->unit, "',' or '%s'", closing));
    }
    return items.first;
}

/* The token after the bracket that closes this one, or NULL. */
static const struct pl_token *skip_brackets(const struct pl_token *token, const char *closing) {
    const char *opening = token->text;
    uint32_t depth = 0;
    do {
        if (token->kind == PL_TOKEN_END || pl_token_is(token, ";") || pl_token_is(token, "{"))
            return NULL;
        depth += pl_token_is(token, opening) - pl_token_is(token, closing);
        token++;
    } while (depth);
    return token;
}

const struct pl_token *pl_declared_name(const struct pl_parser *parser) {
    const struct pl_token *token = pl_is_name(parser->token) ? parser->token + 1 : NULL;
    if (token && pl_token_is(token, "<"))
        token = skip_brackets(token, ">");
    while (token && (pl_token_is(token, "[") || pl_token_is(token, "?")))
        token = pl_token_is(token, "?") ? token + 1 : skip_brackets(token, "]");
    return token && pl_is_name(token) ? token : NULL;
}

struct pl_node *pl_parse_type(struct pl_parser *parser) {
    pl_enter(parser);
    const struct pl_token *name = pl_expect_name(parser, "a type");
    struct pl_node *arguments =
        pl_accept(parser, "<") ? pl_parse_list(parser, pl_parse_type, ">") : NULL;
    struct pl_node *type = pl_make_node(
        parser, name, (struct pl_node){PL_NAME, .name = name->text, .list = arguments});
    for (;;) {
        struct pl_node outer = {PL_OPTIONAL_OF, .a = type};
        if (pl_accept(parser, "[")) {
            outer.kind = PL_ARRAY_OF;
            outer.b = pl_token_is(parser->token, "]") ? NULL : pl_parse_expression(parser);
            pl_expect(parser, "]");
        } else if (!pl_accept(parser, "?")) {
            return pl_leave(parser, type);
        }
        type = pl_make_node(parser, name, outer);
    }
}
