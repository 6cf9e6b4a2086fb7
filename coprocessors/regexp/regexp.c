/* The dialect's `regexp`: PCRE patterns, given by the program's init block, tried one at a time. */
#include "builtin.h"
#include "regexp/expression.h"

#include <stdlib.h>

enum {
    MAX_EXPRESSIONS = 4096,
    MATCH_LIMIT = 1000000,
    BACKTRACKING_BYTES = 1 << 20,
};

struct user {
    struct nv_dialect_searcher searcher;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    pcre2_jit_stack *stack;
    uint32_t match_end, match_length;
    uint32_t count;
    struct nv_expression expressions[MAX_EXPRESSIONS];
};

static bool search(void *context, uint32_t *selection, const char *bytes, uint32_t size) {
    struct user *user = context;
    struct nv_scanner *scanner = &user->searcher.scanner;
    if (*selection >= user->count)
        return false;
    const struct nv_expression *expression = &user->expressions[*selection];
    *selection = user->match_end = user->match_length = 0;
    if (expression->prefilter && nv_scanner_scan(scanner, expression->prefilter, bytes, size) &&
        !scanner->count)
        return true;
    int result =
        pcre2_match(expression->code, (PCRE2_SPTR)bytes, size, 0, 0, user->match, user->limits);
    /* Giving up is a fault, so that a packet made to be slow cannot pass as clean. */
    if (result < 0)
        return result == PCRE2_ERROR_NOMATCH;
    const PCRE2_SIZE *span = pcre2_get_ovector_pointer(user->match);
    user->match_end = (uint32_t)span[1];
    user->match_length = (uint32_t)(span[1] - span[0]);
    *selection = 1;
    return true;
}

static bool fetch(void *context, struct netvm_call *call) {
    const struct user *user = context;
    nv_dialect_count_down(call);
    call->registers[1] = 0;
    call->registers[2] = user->match_end;
    call->registers[3] = user->match_length;
    return true;
}

static bool read_expressions(struct user *user, struct nv_init_block block,
                             struct nv_error *error) {
    uint16_t count;
    if (!nv_init_block_number(&block, &count, sizeof count, "the pattern count", error))
        return false;
    if (count > MAX_EXPRESSIONS)
        return nv_fail(error, "%u patterns are more than the limit of %d", count, MAX_EXPRESSIONS);
    while (user->count < count) {
        struct nv_expression *expression = &user->expressions[user->count];
        if (!nv_expression_read(expression, &block, error))
            return nv_fail_in(error, "pattern %u", user->count);
        user->count++;
        if (!nv_scanner_prepare(&user->searcher.scanner, expression->prefilter, error))
            return false;
    }
    return true;
}

static void unload(struct user *user) {
    while (user->count)
        nv_expression_free(&user->expressions[--user->count]);
}

static bool load(void *user, const uint8_t *bytes, size_t size, struct netvm_message *error) {
    unload(user);
    if (read_expressions(user, (struct nv_init_block){bytes, size}, nv_error_of(error)))
        return true;
    unload(user);
    return false;
}

static void detach(void *context) {
    struct user *user = context;
    unload(user);
    pcre2_match_data_free(user->match);
    pcre2_match_context_free(user->limits);
    pcre2_jit_stack_free(user->stack);
    nv_dialect_searcher_free(&user->searcher);
}

static void *attach(struct netvm_state *state, struct netvm_message *error) {
    (void)state;
    struct user *user = nv_dialect_searcher_new(sizeof *user, search, nv_error_of(error));
    if (!user)
        return NULL;
    user->match = pcre2_match_data_create(1, NULL);
    user->limits = pcre2_match_context_create(NULL);
    if (!user->match || !user->limits) {
        nv_error_set(nv_error_of(error), "out of memory");
        detach(user);
        return NULL;
    }
    user->stack = pcre2_jit_stack_create(BACKTRACKING_BYTES, BACKTRACKING_BYTES, NULL);
    pcre2_jit_stack_assign(user->limits, NULL, user->stack);
    pcre2_set_match_limit(user->limits, MATCH_LIMIT);
    pcre2_set_heap_limit(user->limits, BACKTRACKING_BYTES >> 10);
    return user;
}

static void describe(const void *settings, struct netvm_shape *shape) {
    (void)settings;
    nv_dialect_search_describe(shape, fetch, 4);
}

NV_DEFINE_CONFIGURE(configure, .keys = NV_NO_NAMES, .describe = describe)

const struct netvm_coprocessor nv_regexp_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "regexp",
    .configure = configure,
    NV_STATELESS_CALLBACKS,
    .attach = attach,
    .detach = detach,
    .load = load,
};
