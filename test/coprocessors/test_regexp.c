#include "literals.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    SEARCH = 1,
    SEARCH_FROM,
    FETCH
};

static nv_buffer make_block(const char *flags, const char *pattern) {
    nv_buffer block = {0};
    nv_buffer_append(&block, &(uint16_t){1}, sizeof(uint16_t));
    for (int i = 0; i < 2; i++) {
        nv_buffer text = {0};
        nv_buffer_printf(&text, "%s", i ? pattern : flags);
        nv_buffer_append(&block, &(uint16_t){text.count}, sizeof(uint16_t));
        nv_buffer_append(&block, text.items, text.count);
        nv_buffer_free(&text);
    }
    return block;
}

static const char *load(struct rig *rig, const char *flags, const char *pattern) {
    nv_buffer block = make_block(flags, pattern);
    const char *error = rig_load(rig, block.items, block.count);
    nv_buffer_free(&block);
    return error;
}

/* The window starts two bytes into the packet. */
static bool try_search(struct rig *rig, const char *text, uint32_t size) {
    char bytes[100] = "ab";
    memcpy(bytes + 2, text, size);
    rig_set_packet(rig, bytes, size + 3);
    rig->r[0] = 0;
    rig->r[1] = 2;
    rig->r[2] = size;
    return rig_try(rig, SEARCH_FROM);
}

static void expect_result(struct rig *rig, bool found, size_t start, size_t end) {
    assert_int_equal(rig->r[0], found);
    rig_run(rig, FETCH);
    assert_int_equal(rig->r[0] | rig->r[1], 0);
    assert_int_equal(rig->r[2], found ? end : 0);
    assert_int_equal(rig->r[3], found ? end - start : 0);
}

TEST(flags_and_all_of_pcre_work) {
    static const struct {
        const char *flags, *pattern, *text;
        uint32_t start, end;
    } cases[] = {
        {"", "b+", "abbbc", 1, 4},     {"G", "b+", "abbbc", 1, 2},
        {"iRUB", "B", "ab", 1, 2},     {"A", "b", "ab", 0, 0},
        {"s", "a.b", "a\nb", 0, 3},    {"", "a.b", "a\nb", 0, 0},
        {"m", "^b", "a\nb", 2, 3},     {"x", "a b #c", "ab", 0, 2},
        {"", "a$", "a\n", 0, 1},       {"E", "a$", "a\n", 0, 0},
        {"", "(.)\\1", "abccd", 2, 4}, {"", "(?<=b)c(?!d)", "cbcdbc", 5, 6},
    };
    struct rig rig;
    rig_open(&rig, builtin("regexp"), "{}");
    for (size_t i = 0; i < NV_COUNT(cases); i++) {
        assert_null(load(&rig, cases[i].flags, cases[i].pattern));
        assert_true(try_search(&rig, cases[i].text, strlen(cases[i].text)));
        expect_result(&rig, cases[i].end > 0, cases[i].start, cases[i].end);
    }
    rig_close(&rig);
}

static void append_random_pattern(nv_buffer *pattern, int depth) {
    static const char *const atoms[] = {"a", "A", "b", ".", "\\n", "[^a]", "\\w", "\\xe9", "\\0"};
    static const char *const marks[] = {"^", "$", "\\b", "|", "(?=a)", "(?<!b)", "(.)\\1"};
    static const char *const repeats[] = {"", "", "", "", "*", "+", "?", "+?", "{2}"};
    for (uint32_t left = 1 + random_below(4); left > 0; left--) {
        if (!random_below(4))
            nv_buffer_printf(pattern, "%s", marks[random_below(NV_COUNT(marks))]);
        if (depth && !random_below(5)) {
            nv_buffer_printf(pattern, "(?:");
            append_random_pattern(pattern, depth - 1);
            nv_buffer_printf(pattern, ")");
        } else {
            nv_buffer_printf(pattern, "%s", atoms[random_below(NV_COUNT(atoms))]);
        }
        nv_buffer_printf(pattern, "%s", repeats[random_below(NV_COUNT(repeats))]);
    }
}

/* The model is PCRE2's interpreter, with no prefilter. */
TEST(agrees_with_a_model) {
    static const char *const flags[] = {"", "i", "s", "m"};
    static const uint32_t options[] = {0, PCRE2_CASELESS, PCRE2_DOTALL, PCRE2_MULTILINE};
    struct rig rig;
    rig_open(&rig, builtin("regexp"), "{}");
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    for (int round = 0; round < 300; round++) {
        nv_buffer pattern = {0};
        append_random_pattern(&pattern, 1);
        assert_null(load(&rig, flags[round % 4], pattern.items));
        pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern.items, pattern.count,
                                         options[round % 4], &(int){0}, &(size_t){0}, NULL);
        for (int i = 0; i < 50; i++) {
            char text[16];
            uint32_t size = random_below(sizeof text);
            random_text(text, size);
            bool found = pcre2_match(code, (PCRE2_SPTR)text, size, 0, 0, match, NULL) >= 0;
            const size_t *span = pcre2_get_ovector_pointer(match);
            assert_true(try_search(&rig, text, size));
            if (rig.r[0] != found)
                fail_msg("/%s/%s", pattern.items, flags[round % 4]);
            expect_result(&rig, found, span[0], span[1]);
        }
        pcre2_code_free(code);
        nv_buffer_free(&pattern);
    }
    pcre2_match_data_free(match);
    rig_close(&rig);
}

TEST(endless_backtracking_is_a_fault) {
    struct rig rig;
    rig_open(&rig, builtin("regexp"), "{}");
    assert_null(load(&rig, "", "(a+)+\\1b"));
    const char text[] = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa aab";
    assert_false(try_search(&rig, text, sizeof text));
    rig_close(&rig);
}

TEST(bad_init_blocks_are_refused) {
    struct rig rig;
    rig_open(&rig, builtin("regexp"), "{}");
    assert_string_equal(load(&rig, "", "a("), "pattern 0: missing closing parenthesis at offset 2");
    assert_non_null(load(&rig, "q", "a"));
    assert_false(try_search(&rig, "a", 1));
    nv_buffer block = make_block("is", "^(GET|PUT) [a-z]+\\1");
    rig_load_damaged(&rig, &block);
    nv_buffer_free(&block);
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_and_all_of_pcre_work),
        cmocka_unit_test(agrees_with_a_model),
        cmocka_unit_test(endless_backtracking_is_a_fault),
        cmocka_unit_test(bad_init_blocks_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
