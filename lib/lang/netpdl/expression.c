/* The parser of the expressions in attributes. */
#include "base/macros.h"
#include "base/text.h"
#include "lang/netpdl/model.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct parser {
    struct netpdl_database *database;
    struct netpdl_protocol *protocol;
    const char *text, *at;
    struct netpdl_place place;
    bool is_alias; /* the text is not at `place` */
    uint32_t depth, terms;
    const struct netpdl_expression *problem;
};

typedef const struct netpdl_expression *expression;

static const struct {
    const char *spelling;
    enum netpdl_operator kind;
    int level;
} binary_operators[] = {
    {"and", NETPDL_AND, 0},       {"or", NETPDL_OR, 0},      {"==", NETPDL_EQ, 1},
    {"!=", NETPDL_NE, 1},         {"lt", NETPDL_LT, 1},      {"le", NETPDL_LE, 1},
    {"gt", NETPDL_GT, 1},         {"ge", NETPDL_GE, 1},      {"bitwand", NETPDL_BIT_AND, 2},
    {"bitwor", NETPDL_BIT_OR, 2}, {"+", NETPDL_ADD, 3},      {"-", NETPDL_SUBTRACT, 3},
    {"*", NETPDL_MULTIPLY, 4},    {"div", NETPDL_DIVIDE, 4}, {"mod", NETPDL_REMAINDER, 4},
};

static expression keep(struct netpdl_database *database, struct netpdl_expression made) {
    static const struct netpdl_expression lost = {.kind = NETPDL_NUMBER};
    struct netpdl_expression *kept = netpdl_allocate(database, sizeof *kept);
    if (!kept)
        return &lost;
    *kept = made;
    return kept;
}

expression netpdl_problem(struct netpdl_database *database, struct netpdl_place place,
                          const char *message) {
    return keep(database, (struct netpdl_expression){
                              .kind = NETPDL_PROBLEM,
                              .place = place,
                              .text = netpdl_copy(database, message, strlen(message))});
}

static struct netpdl_place here(struct parser *parser) {
    while (isspace((unsigned char)*parser->at))
        parser->at++;
    struct netpdl_place place = parser->place;
    place.offset += parser->is_alias ? 0 : (size_t)(parser->at - parser->text);
    return place;
}

/* The first problem stands for the whole expression. */
static expression fail(struct parser *parser, struct netpdl_place place, const char *message) {
    if (!parser->problem)
        parser->problem = netpdl_problem(parser->database, place, message);
    parser->at += strlen(parser->at);
    return parser->problem;
}

static bool is_name_character(char character) {
    return isalnum((unsigned char)character) || character == '_';
}

static bool take(struct parser *parser, const char *spelling) {
    here(parser);
    size_t length = strlen(spelling);
    if (strncmp(parser->at, spelling, length) != 0 ||
        (is_name_character(*spelling) && is_name_character(parser->at[length])))
        return false;
    parser->at += length;
    return true;
}

static void expect(struct parser *parser, const char *spelling) {
    char message[32];
    snprintf(message, sizeof message, "expected '%s'", spelling);
    if (!take(parser, spelling))
        fail(parser, here(parser), message);
}

bool netpdl_parse_number(const char *text, size_t size, uint32_t *number) {
    unsigned base = 10;
    if (size > 2 && text[0] == '0' && strchr("xXbB", text[1])) {
        base = tolower(text[1]) == 'x' ? 16 : 2;
        text += 2;
        size -= 2;
    }
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++) {
        int character = tolower((unsigned char)text[i]);
        unsigned digit = (unsigned)(isdigit(character) ? character - '0' : character - 'a' + 10);
        value = value * base + digit;
        if (!isxdigit(character) || digit >= base || value > UINT32_MAX)
            return false;
    }
    *number = (uint32_t)value;
    return size > 0;
}

static expression unescape(struct netpdl_database *database, const char *text, size_t size,
                           struct netpdl_place place) {
    char *bytes = netpdl_allocate(database, size + 1);
    uint32_t count = 0;
    for (size_t i = 0; bytes && i < size; i++) {
        char byte = text[i];
        if (byte == '\\' && i + 3 < size && text[i + 1] == 'x' &&
            isxdigit((unsigned char)text[i + 2]) && isxdigit((unsigned char)text[i + 3])) {
            byte = (char)strtoul((char[]){text[i + 2], text[i + 3], 0}, NULL, 16);
            i += 3;
        } else if (byte == '\\' && i + 1 < size && strchr("\\'", text[i + 1])) {
            byte = text[++i];
        }
        bytes[count++] = byte;
    }
    return keep(database, (struct netpdl_expression){NETPDL_TEXT, place, count, .text = bytes});
}

expression netpdl_read_token(struct netpdl_database *database, const char *text,
                             struct netpdl_place place) {
    return unescape(database, text, strlen(text), place);
}

static expression parse_text(struct parser *parser, struct netpdl_place place) {
    const char *start = parser->at;
    for (; *parser->at != '\''; parser->at += *parser->at == '\\' && parser->at[1] ? 2 : 1)
        if (!*parser->at)
            return fail(parser, place, "the text has no closing quote");
    return unescape(parser->database, start, (size_t)(parser->at++ - start), place);
}

static expression parse_level(struct parser *parser, int level);

static size_t count_names(const struct parser *parser) {
    const struct netpdl_database *database = parser->database;
    return database->protocols.count + database->variables.count + parser->protocol->fields.count;
}

static expression unknown(struct parser *parser, struct netpdl_place place, const char *name) {
    parser->database->steps += strlen(name) * count_names(parser);
    struct nv_error error;
    struct nv_suggestion suggestion = {.wanted = name + (*name == '#')};
    if (*name == '#') {
        nv_error_set(&error, "there is no protocol '%s'", name + 1);
        nv_each (protocol, &parser->database->protocols)
            nv_suggestion_offer(&suggestion, (*protocol)->name);
    } else if (*name == '$' || *name == '%') {
        nv_error_set(&error, "'%s' is not declared", name);
        nv_each (variable, &parser->database->variables)
            nv_suggestion_offer(&suggestion, (*variable)->name);
    } else {
        nv_error_set(&error, "%s has no field '%s'", parser->protocol->name, name);
        nv_each (field, &parser->protocol->fields)
            nv_suggestion_offer(&suggestion, (*field)->name);
    }
    nv_suggestion_report(&suggestion, &error);
    return fail(parser, place, error.message);
}

static expression parse_call(struct parser *parser, struct netpdl_place place, const char *name) {
    static const char *const names[] = {"buf2int", "int2buf", "changebyteorder", "ispresent", NULL};
    int found = nv_find_keyword(names, name);
    if (found < 0) {
        struct nv_error error;
        nv_error_set(&error, "the function '%s' is not supported", name);
        nv_suggest_from(&error, name, names);
        return fail(parser, place, error.message);
    }
    struct netpdl_expression call = {.kind = NETPDL_TO_NUMBER + found, .place = place};
    call.operands[0] = parse_level(parser, 0);
    if (call.kind == NETPDL_TO_BUFFER) {
        expect(parser, ",");
        call.operands[1] = parse_level(parser, 0);
    }
    expect(parser, ")");
    if (call.kind == NETPDL_IS_PRESENT && call.operands[0]->kind != NETPDL_FIELD)
        return fail(parser, place, "ispresent takes a field");
    return keep(parser->database, call);
}

static expression parse_whole(struct parser *parser) {
    expression whole = parse_level(parser, 0);
    struct netpdl_place place = here(parser);
    return *parser->at ? fail(parser, place, "expected an operator") : whole;
}

static expression expand_alias(struct parser *parser, struct netpdl_place place, const char *text) {
    parser->database->steps += text ? strlen(text) : 0;
    struct parser inner = *parser;
    inner.text = inner.at = text ? text : "";
    inner.place = place;
    inner.is_alias = true;
    expression expanded = parse_whole(&inner);
    parser->terms = inner.terms;
    parser->problem = inner.problem;
    return inner.problem ? fail(parser, place, "") : expanded;
}

static expression parse_name(struct parser *parser, struct netpdl_place place) {
    const char *start = parser->at;
    parser->at += *start && strchr("$%#", *start);
    while (is_name_character(*parser->at) || *parser->at == '.')
        parser->at++;
    if (parser->at == start)
        return fail(parser, place, "expected a value");
    char name[NV_NAME_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)(parser->at - start), start);
    struct netpdl_expression made = {.kind = NETPDL_NUMBER, .place = place};
    if (isdigit((unsigned char)*name)) {
        if (!netpdl_parse_number(start, (size_t)(parser->at - start), &made.number))
            return fail(parser, place, "this is not a number of 32 bits");
    } else if (strcmp(name, "true") == 0 || strcmp(name, "false") == 0) {
        made.number = *name == 't';
    } else if (*name == '#') {
        parser->database->steps += parser->database->protocols.count;
        const struct netpdl_protocol *protocol = netpdl_find_protocol(parser->database, name + 1);
        if (!protocol)
            return unknown(parser, place, name);
        made.number = protocol->id;
    } else if (*name == '$' || *name == '%') {
        if (strchr(name, '.'))
            return fail(parser, place, "lookup tables are not supported");
        if (strncmp(name, "$timestamp_", 11) == 0 || strncmp(name, "$token_", 7) == 0)
            return fail(parser, place, "this variable is not supported");
        made.kind = NETPDL_VARIABLE;
        parser->database->steps += parser->database->variables.count;
        made.variable = netpdl_variable_named(parser->database, name);
        if (!made.variable)
            return unknown(parser, place, name);
        if (*name == '%')
            return expand_alias(parser, place, made.variable->initial);
    } else if (take(parser, "(")) {
        return parse_call(parser, place, name);
    } else {
        const char *dot = strrchr(name, '.');
        parser->database->steps += parser->protocol->fields.count;
        struct netpdl_field *field = netpdl_field_named(parser->protocol, dot ? dot + 1 : name);
        if (!field)
            return unknown(parser, place, dot ? dot + 1 : name);
        field->layout.steers = true;
        made.kind = NETPDL_FIELD;
        made.field = field;
    }
    return keep(parser->database, made);
}

static expression parse_operand(struct parser *parser);

static expression parse_nested(struct parser *parser, struct netpdl_place place) {
    struct netpdl_expression made = {.kind = NETPDL_INVERT, .place = place};
    if (take(parser, "not"))
        made.kind = NETPDL_NOT;
    if (made.kind == NETPDL_NOT || take(parser, "bitwnot")) {
        made.operands[0] = parse_operand(parser);
        return keep(parser->database, made);
    }
    if (take(parser, "(")) {
        expression inner = parse_level(parser, 0);
        expect(parser, ")");
        return inner;
    }
    made.operands[0] = take(parser, "'") ? parse_text(parser, place) : parse_name(parser, place);
    if (!take(parser, "["))
        return made.operands[0];
    made.kind = NETPDL_SLICE;
    made.operands[1] = parse_level(parser, 0);
    expect(parser, ":");
    made.operands[2] = parse_level(parser, 0);
    expect(parser, "]");
    return keep(parser->database, made);
}

static expression parse_operand(struct parser *parser) {
    struct netpdl_place place = here(parser);
    if (parser->depth == NETPDL_MAX_DEPTH || ++parser->terms > NETPDL_MAX_TERMS)
        return fail(parser, place, "the expression is over the limit of 512 terms or 64 levels");
    parser->depth++;
    expression operand = parse_nested(parser, place);
    parser->depth--;
    return operand;
}

/* Parses operators of this level and tighter ones. */
static expression parse_level(struct parser *parser, int level) {
    expression left = parse_operand(parser);
    for (size_t i = 0; i < NV_COUNT(binary_operators);) {
        struct netpdl_expression made = {.kind = binary_operators[i].kind, .place = here(parser)};
        if (binary_operators[i].level < level || !take(parser, binary_operators[i].spelling)) {
            i++;
            continue;
        }
        made.operands[0] = left;
        made.operands[1] = parse_level(parser, binary_operators[i].level + 1);
        left = keep(parser->database, made);
        i = 0;
    }
    return left;
}

expression netpdl_read_expression(struct netpdl_database *database,
                                  struct netpdl_protocol *protocol, const char *text,
                                  struct netpdl_place place) {
    struct parser parser = {database, protocol, text, text, .place = place};
    expression whole = parse_whole(&parser);
    return parser.problem ? parser.problem : whole;
}
