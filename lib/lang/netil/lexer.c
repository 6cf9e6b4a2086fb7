#include "lang/netil/lexer.h"

#include <ctype.h>
#include <string.h>

void netil_lexer_init(struct netil_lexer *lexer, const char *text, size_t size) {
    *lexer = (struct netil_lexer){.at = text, .end = text + size, .line_start = text, .line = 1};
}

static bool is_line_break(char c) {
    return c == '\n' || c == '\r';
}

static bool is_word_character(char c) {
    return isalnum((unsigned char)c) || c == '_' || c == '.';
}

/* The value of a digit, or 16 for anything else. */
static unsigned digit_value(char c) {
    if (isdigit((unsigned char)c))
        return (unsigned)(c - '0');
    return isxdigit((unsigned char)c) ? (unsigned)(tolower((unsigned char)c) - 'a' + 10) : 16;
}

static bool is_hex_pair(const char *at) {
    return digit_value(at[0]) < 16 && digit_value(at[1]) < 16;
}

static uint8_t hex_pair(const char *at) {
    return (uint8_t)(digit_value(at[0]) << 4 | digit_value(at[1]));
}

static void skip_blanks(struct netil_lexer *lexer) {
    static const char no_break_space[] = "\xc2\xa0";
    for (bool in_comment = false; lexer->at < lexer->end; lexer->at++) {
        char c = *lexer->at;
        if (is_line_break(c)) {
            lexer->line += !(c == '\r' && lexer->at[1] == '\n');
            lexer->line_start = lexer->at + 1;
            in_comment = false;
        } else if (c == ';') {
            in_comment = true;
        } else if (c == no_break_space[0] && lexer->at[1] == no_break_space[1]) {
            lexer->at++;
        } else if (!in_comment && !isspace((unsigned char)c)) {
            return;
        }
    }
}

static bool scan_hex_quad(struct netil_token *token) {
    const size_t length = sizeof "de:ad:00:01" - 1;
    uint32_t value = 0;
    for (size_t i = 0; i < length; i += 3) {
        const char *pair = token->start + i;
        if (!is_hex_pair(pair) || (i + 2 < length ? pair[2] != ':' : is_word_character(pair[2])))
            return false;
        value = value << 8 | hex_pair(pair);
    }
    token->kind = NETIL_TOKEN_NUMBER;
    token->length = length;
    token->value = value;
    return true;
}

/* Reads one or more digits; a value past 32 bits sticks there. */
static bool scan_digits(const char **at, unsigned base, uint64_t *value) {
    const char *first = *at;
    for (*value = 0; digit_value(**at) < base; ++*at)
        *value = NV_MIN(*value * base + digit_value(**at), 1ULL << 32);
    return *at > first;
}

static const char *evaluate_number(struct netil_token *token) {
    const char *at = token->start;
    bool hex = at[0] == '0' && tolower((unsigned char)at[1]) == 'x';
    at += hex ? 2 : 0;
    uint64_t value;
    if (!scan_digits(&at, hex ? 16 : 10, &value))
        return "is not a number";
    for (int group = 1; group < 4 && !hex && (group > 1 || *at == '.'); group++) {
        uint64_t next;
        if (*at++ != '.' || !scan_digits(&at, 10, &next) || next > 255 ||
            (group == 1 && value > 255))
            return "is not a dotted quad of four numbers up to 255";
        value = value << 8 | next;
    }
    if (at != token->start + token->length)
        return "is not a number";
    token->value = (uint32_t)value;
    return value > UINT32_MAX ? "does not fit in 32 bits" : NULL;
}

static void scan_word(struct netil_token *token) {
    while (is_word_character(token->start[token->length]))
        token->length++;
    token->kind = isdigit((unsigned char)*token->start) ? NETIL_TOKEN_NUMBER : NETIL_TOKEN_WORD;
    if (token->kind == NETIL_TOKEN_NUMBER)
        token->problem = evaluate_number(token);
    else if (token->length >= NV_NAME_SIZE)
        token->problem = "is longer than the limit of 127 characters";
}

static void scan_string(const struct netil_lexer *lexer, struct netil_token *token) {
    const char *at = token->start + 1;
    while (at < lexer->end && *at != '"' && !is_line_break(*at))
        at++;
    token->kind = NETIL_TOKEN_STRING;
    token->length = (size_t)(at - token->start) + (*at == '"');
    if (*at != '"')
        token->problem = "has no closing quote";
}

static void scan_mark(struct netil_token *token) {
    token->kind = NETIL_TOKEN_MARK;
    token->length = 1;
    while ((token->start[token->length] & 0xc0) == 0x80)
        token->length++;
    if (!*token->start)
        token->problem = "is a zero byte; is this a text file?";
    else if (token->length > 1 || !strchr("+-*/(),:", *token->start))
        token->problem = "is not a character of NetIL";
}

void netil_lexer_next(struct netil_lexer *lexer, struct netil_token *token) {
    skip_blanks(lexer);
    *token = (struct netil_token){.start = lexer->at,
                                  .line = lexer->line,
                                  .column = (uint32_t)(lexer->at - lexer->line_start) + 1};
    if (lexer->at == lexer->end)
        return;
    if (*lexer->at == '"')
        scan_string(lexer, token);
    else if (!is_word_character(*lexer->at))
        scan_mark(token);
    else if (!scan_hex_quad(token))
        scan_word(token);
    if (token->problem)
        token->kind = NETIL_TOKEN_INVALID;
    memcpy(token->text, token->start, NV_MIN(token->length, sizeof token->text - 1));
    lexer->at += token->length;
}

uint8_t netil_string_byte(const char **at) {
    const char *first = *at;
    if (first[0] == '\\' && first[1] == 'x' && is_hex_pair(first + 2)) {
        *at += 4;
        return hex_pair(first + 2);
    }
    *at += first[0] == '\\' && first[1] == '\\' ? 2 : 1;
    return (uint8_t)first[0];
}
