/*
 * One pattern of `regexp`. PCRE2 decides what matches and where. Hyperscan cannot do that for all
 * of PCRE, but it turns most packets away first, in linear time.
 */
#pragma once

#include "common/dialect_search.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct nv_expression {
    pcre2_code *code;
    struct nv_database *prefilter; /* may be NULL */
};

/* Takes one pattern and its flags off an init block. */
bool nv_expression_read(struct nv_expression *expression, struct nv_init_block *block,
                        struct nv_error *error);
void nv_expression_free(struct nv_expression *expression);
