/* The syntax tree. */
#pragma once

#include "lang/phonepl/lexer.h"

enum pl_node_kind {
    /* Types are PL_NAME, with any type arguments in `list`, and these. */
    PL_ARRAY_OF,    /* a[b]; b may be missing */
    PL_OPTIONAL_OF, /* a? */

    PL_LITERAL,
    PL_NAME,
    PL_MEMBER,   /* a.name */
    PL_INDEX,    /* a[b] */
    PL_CALL,     /* name(list), or a.name(list) */
    PL_NEW,      /* new type(list) */
    PL_LABELLED, /* the argument a: b */
    PL_CAST,     /* (type) a */
    PL_UNARY,    /* name a */
    PL_BINARY,   /* a name b */
    PL_CHOICE,   /* a ? b : c */
    PL_LIST,     /* {list} */

    PL_BLOCK,    /* {list} */
    PL_VARIABLE, /* type name = a, or type name > b; also a parameter or a field */
    PL_ASSIGN,   /* a name= b, where the name is an operator or empty */
    PL_EVALUATE, /* a; */
    PL_IF,       /* if (a) b else c; a may be a PL_VARIABLE */
    PL_SWITCH,   /* switch (a) {list} */
    PL_CASE,     /* case list: a; the default has no list */
    PL_FOR,      /* for (type name : a .. b) c; b may be missing */
    PL_BREAK,
    PL_CONTINUE,
    PL_RETURN, /* return a; */
    PL_DROP,   /* drop(name); */
    PL_DISCARD,

    PL_IMPORT,
    PL_CLASS,
    PL_CONSTANT,    /* as PL_VARIABLE; or, with no name, const {a} */
    PL_PARAMETER,   /* the same */
    PL_ENUM,        /* enum name {list} */
    PL_RECORD,      /* record name {list} */
    PL_FUNCTION,    /* type name(list) a; b lists the names that it assigns to */
    PL_CONSTRUCTOR, /* the same, with no type */
    PL_COPROCESSOR, /* coprocessor name<a>(b) {list} */
};

struct pl_node {
    enum pl_node_kind kind;
    uint16_t height;
    bool is_cold;
    struct pl_place place;
    const char *name;
    const struct pl_literal *literal;
    struct pl_node *type, *a, *b, *c, *list;
    struct pl_node *next;
};

#define pl_each(item, first)                                                                       \
    for (const struct pl_node *(item) = (first); (item); (item) = (item)->next)

static inline uint32_t pl_count(const struct pl_node *list) {
    uint32_t count = 0;
    pl_each (item, list)
        count++;
    return count;
}

/* Returns the file's declarations. A class's members follow it in the list. */
struct pl_node *pl_parse(struct pl_unit *unit, const struct pl_file *file);
