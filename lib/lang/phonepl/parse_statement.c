#include "lang/phonepl/parser.h"

#include <string.h>

static struct pl_node *parse_statement(struct pl_parser *parser);

struct pl_node *pl_parse_variable(struct pl_parser *parser) {
    struct pl_node variable = {PL_VARIABLE, .type = pl_parse_type(parser)};
    const struct pl_token *name = pl_expect_name(parser, "a name");
    variable.name = name->text;
    if (pl_token_is(parser->token, "["))
        pl_fail_at(parser->unit, parser->token->place,
                   "an array's length follows its type, as in u32[16] %s", name->text);
    if (pl_accept(parser, "=")) {
        variable.a = pl_parse_expression(parser);
    } else if (pl_accept(parser, ">")) {
        const struct pl_token *handler = pl_expect_name(parser, "a handler's name");
        variable.b =
            pl_make_node(parser, handler, (struct pl_node){PL_NAME, .name = handler->text});
    }
    return pl_make_node(parser, name, variable);
}

static bool ends_case(const struct pl_token *token) {
    return pl_token_is(token, "case") ||
           (pl_token_is(token, "default") && pl_token_is(token + 1, ":"));
}

static struct pl_node *parse_statements(struct pl_parser *parser) {
    const struct pl_token *start = parser->token;
    struct pl_chain statements = {0};
    while (!pl_token_is(parser->token, "}") && !ends_case(parser->token) &&
           parser->token->kind != PL_TOKEN_END)
        pl_chain_add(&statements, parse_statement(parser));
    return pl_make_node(parser, start, (struct pl_node){PL_BLOCK, .list = statements.first});
}

struct pl_node *pl_parse_block(struct pl_parser *parser) {
    pl_expect(parser, "{");
    struct pl_node *block = parse_statements(parser);
    pl_expect(parser, "}");
    return block;
}

static struct pl_node parse_if(struct pl_parser *parser) {
    pl_expect(parser, "(");
    const struct pl_token *name = pl_declared_name(parser);
    struct pl_node node = {PL_IF, .a = name && pl_token_is(name + 1, "=")
                                           ? pl_parse_variable(parser)
                                           : pl_parse_expression(parser)};
    pl_expect(parser, ")");
    node.b = parse_statement(parser);
    node.c = pl_accept(parser, "else") ? parse_statement(parser) : NULL;
    return node;
}

static struct pl_node *parse_case(struct pl_parser *parser) {
    if (!ends_case(parser->token))
        pl_unexpected(parser, "'case', 'default' or '}'");
    const struct pl_token *start = parser->token++;
    struct pl_node option = {PL_CASE, .list = pl_parse_list(parser, pl_parse_expression, ":")};
    if (!option.list != pl_token_is(start, "default"))
        pl_fail_at(parser->unit, start->place, "the case has no value");
    if (ends_case(parser->token))
        pl_fail_at(
            parser->unit, start->place,
            "cases do not fall through; write `case 1, 2:`, or `{}` for one that does nothing");
    option.a = parse_statements(parser);
    return pl_make_node(parser, start, option);
}

static struct pl_node parse_switch(struct pl_parser *parser) {
    pl_expect(parser, "(");
    struct pl_node node = {PL_SWITCH, .a = pl_parse_expression(parser)};
    pl_expect(parser, ")");
    pl_expect(parser, "{");
    struct pl_chain cases = {0};
    while (!pl_accept(parser, "}"))
        pl_chain_add(&cases, parse_case(parser));
    node.list = cases.first;
    return node;
}

static _Noreturn void unbounded_loop(struct pl_parser *parser, const struct pl_token *start) {
    pl_fail_at(parser->unit, start->place,
               "every loop has a bound: write `for (var i : 0 .. n)` or `for (var x : array)`");
}

static struct pl_node parse_for(struct pl_parser *parser, const struct pl_token *start) {
    pl_expect(parser, "(");
    const struct pl_token *name = pl_declared_name(parser);
    if (!name || !pl_token_is(name + 1, ":"))
        unbounded_loop(parser, start);
    struct pl_node node = {PL_FOR, .type = pl_parse_type(parser), .name = name->text};
    parser->token = name + 2;
    node.a = pl_parse_expression(parser);
    node.b = pl_accept(parser, "..") ? pl_parse_expression(parser) : NULL;
    pl_expect(parser, ")");
    node.c = parse_statement(parser);
    return node;
}

static void note_assignment(struct pl_parser *parser, const struct pl_node *target) {
    while (target->kind == PL_MEMBER || target->kind == PL_INDEX)
        target = target->a;
    if (target->kind != PL_NAME)
        return;
    pl_each (known, parser->assigned)
        if (strcmp(known->name, target->name) == 0)
            return;
    parser->assigned =
        pl_make_node(parser, parser->token,
                     (struct pl_node){PL_NAME, .name = target->name, .next = parser->assigned});
}

static struct pl_node parse_assignment(struct pl_parser *parser) {
    static const char *const marks[] = {"=",  "+=",  "-=",  "*=",   "/=", "%=", "&=", "|=",
                                        "^=", "<<=", ">>=", ">>>=", "++", "--", NULL};
    static const struct pl_literal one = {.words = {0, 1}};
    const struct pl_token *mark = parser->token;
    bool is_prefix = pl_accept(parser, "++") || pl_accept(parser, "--");
    struct pl_node *target = pl_parse_expression(parser);
    if (!is_prefix) {
        mark = parser->token;
        if (nv_find_keyword(marks, mark->text) < 0)
            return (struct pl_node){PL_EVALUATE, .a = target};
        parser->token++;
    }
    note_assignment(parser, target);
    int length = (int)strlen(mark->text) - 1;
    return (struct pl_node){
        PL_ASSIGN, .name = pl_format(parser->unit, "%.*s", length, mark->text), .a = target,
        .b = mark->text[length] == '='
                 ? pl_parse_expression(parser)
                 : pl_make_node(parser, mark, (struct pl_node){PL_LITERAL, .literal = &one})};
}

/* One that ends with a semicolon. */
static struct pl_node parse_simple(struct pl_parser *parser) {
    const struct pl_token *start = parser->token;
    if (pl_accept(parser, "break") || pl_accept(parser, "continue"))
        return (struct pl_node){.kind = pl_token_is(start, "break") ? PL_BREAK : PL_CONTINUE};
    if (pl_accept(parser, "return"))
        return (struct pl_node){
            PL_RETURN, .a = pl_token_is(parser->token, ";") ? NULL : pl_parse_expression(parser)};
    if ((pl_token_is(start, "drop") || pl_token_is(start, "discard")) &&
        pl_token_is(start + 1, "(")) {
        parser->token += 2;
        const char *reason =
            pl_expect_name(parser, "a name for the reason, such as too_short")->text;
        pl_expect(parser, ")");
        return (struct pl_node){pl_token_is(start, "drop") ? PL_DROP : PL_DISCARD, .name = reason};
    }
    return pl_token_is(start, ";") ? (struct pl_node){.kind = PL_BLOCK} : parse_assignment(parser);
}

static struct pl_node *parse_statement(struct pl_parser *parser) {
    const struct pl_token *start = parser->token;
    pl_enter(parser);
    if (pl_token_is(start, "{"))
        return pl_leave(parser, pl_parse_block(parser));
    if (pl_accept(parser, "if"))
        return pl_leave(parser, pl_make_node(parser, start, parse_if(parser)));
    if (pl_accept(parser, "switch"))
        return pl_leave(parser, pl_make_node(parser, start, parse_switch(parser)));
    if (pl_accept(parser, "for"))
        return pl_leave(parser, pl_make_node(parser, start, parse_for(parser, start)));
    if (pl_token_is(start, "while") || (pl_token_is(start, "do") && pl_token_is(start + 1, "{")))
        unbounded_loop(parser, start);
    if (pl_token_is(start, "final") && pl_is_name(start + 1))
        parser->token++;
    bool is_constant = pl_accept(parser, "const");
    if (is_constant && pl_token_is(parser->token, "{"))
        return pl_leave(parser,
                        pl_make_node(parser, start,
                                     (struct pl_node){PL_CONSTANT, .a = pl_parse_block(parser)}));
    struct pl_node *statement = is_constant || pl_declared_name(parser)
                                    ? pl_parse_variable(parser)
                                    : pl_make_node(parser, start, parse_simple(parser));
    if (is_constant)
        statement->kind = PL_CONSTANT;
    pl_expect(parser, ";");
    return pl_leave(parser, statement);
}
