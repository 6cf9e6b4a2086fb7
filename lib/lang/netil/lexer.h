#pragma once

#include "base/error.h"
#include "base/macros.h"

#include <stddef.h>
#include <stdint.h>

enum netil_token_kind {
    NETIL_TOKEN_END,
    NETIL_TOKEN_WORD, /* a name, mnemonic or directive */
    NETIL_TOKEN_NUMBER,
    NETIL_TOKEN_STRING,
    NETIL_TOKEN_MARK,    /* one punctuation character */
    NETIL_TOKEN_INVALID, /* `problem` says why */
};

struct netil_token {
    enum netil_token_kind kind;
    char text[NV_NAME_SIZE]; /* as written, cut to fit */
    const char *start;
    size_t length;
    uint32_t value;
    const char *problem;
    uint32_t line, column;
};

struct netil_lexer {
    const char *at, *end;
    const char *line_start;
    uint32_t line;
};

/* A zero byte must follow the text. */
void netil_lexer_init(struct netil_lexer *lexer, const char *text, size_t size);
void netil_lexer_next(struct netil_lexer *lexer, struct netil_token *token);

/* Decodes the byte or escape at *at inside a string token, and moves past it. */
uint8_t netil_string_byte(const char **at);
