/* Handling of text that users wrote. */
#pragma once

#include "base/error.h"

#include <stddef.h>

/* Copies `text` with control characters and invalid UTF-8 spelled \xNN; cuts it to fit. */
void nv_text_escape(char *out, size_t size, const char *text);

/* Whether nv_text_escape() would leave `text` as it is. */
bool nv_text_is_printable(const char *text);

/* Finds the valid name nearest to a misspelt one. Set `wanted`, offer each name, then report. */
struct nv_suggestion {
    const char *wanted;
    const char *best;
    size_t distance;
};

void nv_suggestion_offer(struct nv_suggestion *suggestion, const char *candidate);

/* Appends "; did you mean ...?" to the error if a name was near enough, and says whether. */
bool nv_suggestion_report(const struct nv_suggestion *suggestion, struct nv_error *error);

/* Appends the nearest of the NULL-terminated `names`, or else the whole list. Returns false. */
bool nv_suggest_from(struct nv_error *error, const char *wanted, const char *const *names);

/* The position of `name` in the NULL-terminated `names`, ignoring case, or -1. */
int nv_find_keyword(const char *const *names, const char *name);
