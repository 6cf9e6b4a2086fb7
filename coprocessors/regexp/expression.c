#include "regexp/expression.h"

#include <stdlib.h>
#include <string.h>

static bool read_text(struct nv_init_block *block, const uint8_t **bytes, uint16_t *size,
                      const char *what, struct nv_error *error) {
    return nv_init_block_number(block, size, sizeof *size, what, error) &&
           nv_init_block_bytes(block, bytes, *size, what, error);
}

static bool parse_flags(const uint8_t *letters, size_t count, uint32_t *options,
                        struct nv_error *error) {
    static const char known[] = "ismxAEGRUB";
    static const uint32_t meanings[sizeof known] = {
        PCRE2_CASELESS, PCRE2_DOTALL,         PCRE2_MULTILINE, PCRE2_EXTENDED,
        PCRE2_ANCHORED, PCRE2_DOLLAR_ENDONLY, PCRE2_UNGREEDY,
    };
    for (size_t i = 0; i < count; i++) {
        const char *letter = memchr(known, letters[i], sizeof known - 1);
        if (!letter)
            return nv_fail(error, "unknown flag 0x%02x; the flags are %s", letters[i], known);
        *options |= meanings[letter - known];
    }
    return true;
}

/* Hyperscan follows an older PCRE, so it is not trusted where the two may read a pattern apart. */
static bool suits_hyperscan(const char *text, uint32_t options) {
    if (options & PCRE2_EXTENDED || strstr(text, "(*") || strstr(text, "{,"))
        return false;
    for (const char *group = text; (group = strstr(group, "(?")); group++)
        if (!group[2] || !strchr(":=!<", group[2]))
            return false;
    return true;
}

/* Leaving out the other options only lets more packets through. */
static struct nv_database *make_prefilter(const uint8_t *bytes, size_t size, uint32_t options) {
    uint32_t flags = HS_FLAG_PREFILTER | HS_FLAG_SINGLEMATCH |
                     (options & PCRE2_CASELESS ? HS_FLAG_CASELESS : 0) |
                     (options & PCRE2_DOTALL ? HS_FLAG_DOTALL : 0) |
                     (options & PCRE2_MULTILINE ? HS_FLAG_MULTILINE : 0);
    char *text = strndup((const char *)bytes, size);
    struct nv_patterns patterns = {0};
    struct nv_database *prefilter = NULL;
    struct nv_error ignored;
    int culprit;
    if (text && strlen(text) == size && suits_hyperscan(text, options) &&
        nv_patterns_add_regex(&patterns, 0, flags, text, &ignored))
        prefilter = nv_database_acquire(&patterns, HS_MODE_BLOCK, &culprit, &ignored);
    nv_patterns_free(&patterns);
    free(text);
    return prefilter;
}

bool nv_expression_read(struct nv_expression *expression, struct nv_init_block *block,
                        struct nv_error *error) {
    const uint8_t *bytes;
    uint16_t size;
    uint32_t options = PCRE2_NEVER_UTF; /* packets are not text */
    if (!read_text(block, &bytes, &size, "the flags", error) ||
        !parse_flags(bytes, size, &options, error) ||
        !read_text(block, &bytes, &size, "the pattern", error))
        return false;
    int problem;
    size_t place;
    expression->code = pcre2_compile(bytes, size, options, &problem, &place, NULL);
    if (!expression->code) {
        PCRE2_UCHAR reason[256];
        pcre2_get_error_message(problem, reason, sizeof reason);
        return nv_fail(error, "%s at offset %zu", reason, place);
    }
    /* Where this fails, PCRE2 interprets. */
    pcre2_jit_compile(expression->code, PCRE2_JIT_COMPLETE);
    expression->prefilter = make_prefilter(bytes, size, options);
    return true;
}

void nv_expression_free(struct nv_expression *expression) {
    pcre2_code_free(expression->code);
    nv_database_release(expression->prefilter);
}
