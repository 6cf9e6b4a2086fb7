/* The dialect's `stringmatching`: groups of literals, given by the program's init block. */
#include "builtin.h"
#include "common/dialect_search.h"

#include <stdlib.h>

enum {
    MAX_GROUPS = 1024
};

struct user {
    struct nv_dialect_searcher searcher;
    uint32_t group_count;
    struct nv_database *groups[MAX_GROUPS];
};

static bool search(void *context, uint32_t *selection, const char *bytes, uint32_t size) {
    struct user *user = context;
    struct nv_scanner *scanner = &user->searcher.scanner;
    if (*selection >= user->group_count ||
        !nv_scanner_scan(scanner, user->groups[*selection], bytes, size))
        return false;
    *selection = scanner->count;
    return true;
}

static bool fetch(void *context, struct netvm_call *call) {
    struct user *user = context;
    nv_dialect_count_down(call);
    nv_scanner_next(&user->searcher.scanner, &call->registers[1], &call->registers[2]);
    return true;
}

static bool read_pattern(struct nv_init_block *block, struct nv_patterns *patterns,
                         struct nv_error *error) {
    uint16_t size;
    uint16_t nocase;
    uint32_t tag;
    const uint8_t *bytes;
    return nv_init_block_number(block, &size, sizeof size, "the length", error) &&
           nv_init_block_number(block, &nocase, sizeof nocase, "the case flag", error) &&
           nv_init_block_number(block, &tag, sizeof tag, "the tag", error) &&
           nv_init_block_bytes(block, &bytes, size, "the pattern", error) &&
           nv_patterns_add_literal(patterns, tag, nocase, bytes, size, error);
}

static bool read_patterns(struct nv_init_block *block, struct nv_patterns *patterns,
                          uint32_t *total, struct nv_error *error) {
    uint16_t count;
    if (!nv_init_block_number(block, &count, sizeof count, "the pattern count", error))
        return false;
    *total += count;
    if (*total > NV_MAX_PATTERNS)
        return nv_fail(error, "more patterns than the limit of %d", NV_MAX_PATTERNS);
    for (uint32_t i = 0; i < count; i++)
        if (!read_pattern(block, patterns, error))
            return nv_fail_in(error, "pattern %u", i);
    return true;
}

static bool add_group(struct user *user, const struct nv_patterns *patterns,
                      struct nv_error *error) {
    int culprit;
    struct nv_database *group = nv_database_acquire(patterns, HS_MODE_BLOCK, &culprit, error);
    if (!group)
        return false;
    user->groups[user->group_count++] = group;
    return nv_scanner_prepare(&user->searcher.scanner, group, error);
}

static bool read_groups(struct user *user, struct nv_init_block block, struct nv_error *error) {
    uint16_t count;
    if (!nv_init_block_number(&block, &count, sizeof count, "the group count", error))
        return false;
    if (count > MAX_GROUPS)
        return nv_fail(error, "%u groups are more than the limit of %d", count, MAX_GROUPS);
    uint32_t total = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct nv_patterns patterns = {0};
        bool added =
            read_patterns(&block, &patterns, &total, error) && add_group(user, &patterns, error);
        nv_patterns_free(&patterns);
        if (!added)
            return nv_fail_in(error, "group %u", i);
    }
    return true;
}

static void unload(struct user *user) {
    nv_scanner_start(&user->searcher.scanner, NULL);
    while (user->group_count)
        nv_database_release(user->groups[--user->group_count]);
}

static bool load(void *user, const uint8_t *bytes, size_t size, struct netvm_message *error) {
    unload(user);
    if (read_groups(user, (struct nv_init_block){bytes, size}, nv_error_of(error)))
        return true;
    unload(user);
    return false;
}

static void *attach(struct netvm_state *state, struct netvm_message *error) {
    (void)state;
    return nv_dialect_searcher_new(sizeof(struct user), search, nv_error_of(error));
}

static void detach(void *user) {
    unload(user);
    nv_dialect_searcher_free(user);
}

static void describe(const void *settings, struct netvm_shape *shape) {
    (void)settings;
    nv_dialect_search_describe(shape, fetch, 3);
}

NV_DEFINE_CONFIGURE(configure, .keys = NV_NO_NAMES, .describe = describe)

const struct netvm_coprocessor nv_stringmatching_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "stringmatching",
    .configure = configure,
    NV_STATELESS_CALLBACKS,
    .attach = attach,
    .detach = detach,
    .load = load,
};
