#include "lang/phonepl/parser.h"

#include <string.h>

enum {
    MAX_PARAMETERS = 1024
};

static struct pl_node *parse_word(struct pl_parser *parser) {
    const struct pl_token *name = pl_expect_name(parser, "a name");
    return pl_make_node(parser, name, (struct pl_node){PL_NAME, .name = name->text});
}

static struct pl_node *parse_field(struct pl_parser *parser, enum pl_node_kind kind) {
    struct pl_node *field = pl_parse_variable(parser);
    field->kind = kind;
    pl_expect(parser, ";");
    return field;
}

static void check_parameters(struct pl_parser *parser, const struct pl_node *list) {
    uint32_t count = 0;
    pl_each (parameter, list) {
        if (++count > MAX_PARAMETERS)
            pl_fail_at(parser->unit, parameter->place, "more parameters than the limit of %d",
                       MAX_PARAMETERS);
        for (const struct pl_node *other = list; other != parameter; other = other->next)
            if (strcmp(other->name, parameter->name) == 0)
                pl_fail_at(parser->unit, parameter->place, "'%s' is declared already",
                           parameter->name);
    }
}

static struct pl_node *parse_function(struct pl_parser *parser, enum pl_node_kind kind) {
    struct pl_node function = {kind, .is_cold = pl_accept(parser, "cold")};
    function.type = kind == PL_FUNCTION ? pl_parse_type(parser) : NULL;
    const struct pl_token *name = pl_expect_name(parser, "a function's name");
    function.name = name->text;
    pl_expect(parser, "(");
    function.list = pl_parse_list(parser, pl_parse_variable, ")");
    check_parameters(parser, function.list);
    parser->assigned = NULL;
    function.a = pl_parse_block(parser);
    function.b = parser->assigned;
    return pl_make_node(parser, name, function);
}

/* An enum, a record or a coprocessor. */
static struct pl_node *parse_new_type(struct pl_parser *parser, enum pl_node_kind kind) {
    const struct pl_token *name = pl_expect_name(parser, "a name for the type");
    struct pl_node type = {kind, .name = name->text};
    if (kind == PL_COPROCESSOR) {
        type.a = pl_accept(parser, "<") ? pl_parse_list(parser, parse_word, ">") : NULL;
        pl_expect(parser, "(");
        type.b = pl_parse_list(parser, pl_parse_argument, ")");
    }
    pl_expect(parser, "{");
    struct pl_chain members = {0};
    while (kind != PL_ENUM && !pl_accept(parser, "}"))
        pl_chain_add(&members, kind == PL_RECORD ? parse_field(parser, PL_VARIABLE)
                                                 : parse_function(parser, PL_FUNCTION));
    type.list = kind == PL_ENUM ? pl_parse_list(parser, parse_word, "}") : members.first;
    return pl_make_node(parser, name, type);
}

static struct pl_node *parse_import(struct pl_parser *parser) {
    const struct pl_token *first =
        pl_expect_name(parser, "a file's name, with no quotes or extension");
    const char *path = first->text;
    for (int depth = 0; depth < 16 && pl_accept(parser, "."); depth++)
        path = pl_format(parser->unit, "%s/%s", path, pl_expect_name(parser, "a name")->text);
    pl_expect(parser, ";");
    return pl_make_node(parser, first, (struct pl_node){PL_IMPORT, .name = path});
}

static void skip_modifiers(struct pl_parser *parser) {
    static const char *const modifiers[] = {"public", "private", "static", "final", ";", NULL};
    while (nv_find_keyword(modifiers, parser->token->text) >= 0)
        parser->token++;
}

static struct pl_node *parse_declaration(struct pl_parser *parser, const char *class_name) {
    if (pl_accept(parser, "import"))
        return parse_import(parser);
    if (pl_accept(parser, "const"))
        return parse_field(parser, PL_CONSTANT);
    if (pl_accept(parser, "param"))
        return parse_field(parser, PL_PARAMETER);
    if (pl_accept(parser, "enum"))
        return parse_new_type(parser, PL_ENUM);
    if (pl_accept(parser, "record"))
        return parse_new_type(parser, PL_RECORD);
    if (pl_accept(parser, "coprocessor"))
        return parse_new_type(parser, PL_COPROCESSOR);
    if (pl_token_is(parser->token, "cold"))
        return parse_function(parser, PL_FUNCTION);
    if (class_name && pl_is_name(parser->token) && pl_token_is(parser->token + 1, "(")) {
        if (!pl_token_is(parser->token, class_name))
            pl_fail_at(parser->unit, parser->token->place,
                       "a function needs a result type, and the constructor is called '%s'",
                       class_name);
        return parse_function(parser, PL_CONSTRUCTOR);
    }
    const struct pl_token *name = pl_declared_name(parser);
    if (!name)
        pl_unexpected(parser,
                      class_name ? "a declaration or '}'" : "a class or another declaration");
    return pl_token_is(name + 1, "(") ? parse_function(parser, PL_FUNCTION)
                                      : parse_field(parser, PL_VARIABLE);
}

struct pl_node *pl_parse(struct pl_unit *unit, const struct pl_file *file) {
    struct pl_parser parser = {.unit = unit, .token = pl_tokenize(unit, file)};
    struct pl_chain declarations = {0};
    const char *class_name = NULL;
    for (skip_modifiers(&parser); class_name || parser.token->kind != PL_TOKEN_END;
         skip_modifiers(&parser)) {
        if (class_name && pl_accept(&parser, "}")) {
            class_name = NULL;
        } else if (!class_name && pl_accept(&parser, "class")) {
            struct pl_node *name = parse_word(&parser);
            name->kind = PL_CLASS;
            class_name = name->name;
            pl_chain_add(&declarations, name);
            pl_expect(&parser, "{");
        } else {
            pl_chain_add(&declarations, parse_declaration(&parser, class_name));
        }
    }
    return declarations.first;
}
