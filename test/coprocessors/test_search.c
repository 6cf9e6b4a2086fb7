#include "literals.h"
#include "search/settings.h"

enum {
    SCAN,
    NEXT,
    SCAN_STREAM,
    CLOSE_STREAM,
    RESET_STREAM
};
enum {
    OFFSET,
    LENGTH,
    STREAM,
    COUNT,
    ID,
    END
};

enum {
    LITERALS = 30,
    STREAMS = 3,
};

TEST(bad_patterns_are_located) {
    expect_refusal("search", "{'patterns': [{'literal': 'a'}, {'regex': 'a('}]}",
                   "patterns[1].regex: Missing close parenthesis");
    expect_refusal("search", "{'patterns': [{'regex': 'a*'}]}", "patterns[0].regex: ");
    expect_refusal("search", "{'patterns': [{'literal': ''}]}", "patterns[0].literal: expected 1");
    expect_refusal("search", "{'patterns': [{'id': 1}]}", "patterns[0].literal: a pattern has");
    expect_refusal("search", "{'streams': -1}", "streams: ");
    expect_file_refusal("search", "1 a\n\n2 regex=(a)\\1", "data.txt:3: regex: Back-references");
    expect_file_refusal("search", "1 a nocase=maybe", "data.txt:1: nocase: expected true or false");
}

static void set_range(struct rig *rig, const char *text, uint32_t size) {
    nv_buffer bytes = {0};
    rig->r[OFFSET] = random_below(4);
    rig->r[LENGTH] = size;
    nv_buffer_append(&bytes, "aaa", rig->r[OFFSET]);
    nv_buffer_append(&bytes, text, size);
    nv_buffer_append(&bytes, "aaa", random_below(4));
    rig_set_packet(rig, bytes.items, bytes.count);
    nv_buffer_free(&bytes);
}

static void expect_next(struct rig *rig, uint32_t id, uint32_t end, uint32_t left) {
    rig_run(rig, NEXT);
    assert_int_equal(rig->r[ID], id);
    assert_int_equal(rig->r[END], end);
    assert_int_equal(rig->r[COUNT], left);
}

static void expect_matches(struct rig *rig, literal_matches matches) {
    assert_int_equal(rig->r[COUNT], matches.count);
    for (uint32_t i = 0; i < matches.count; i++)
        expect_next(rig, matches.items[i].id, matches.items[i].end, matches.count - 1 - i);
    expect_next(rig, 0, 0, 0);
    free(matches.items);
}

static void write_literals(struct literal *literals) {
    nv_buffer text = {0};
    for (struct literal *literal = literals; literal < literals + LITERALS; literal++) {
        *literal = random_literal();
        nv_buffer_printf(&text, "%u ", literal->id);
        for (uint32_t i = 0; i < literal->size; i++)
            nv_buffer_printf(&text, literal->bytes[i] > ' ' ? "%c" : "\\x%02x",
                             (uint8_t)literal->bytes[i]);
        nv_buffer_printf(&text, "%s\n", literal->nocase ? " nocase=true" : "");
    }
    write_data_file(text.items);
    nv_buffer_free(&text);
}

TEST(blocks_and_streams_agree_with_a_model) {
    struct literal literals[LITERALS];
    write_literals(literals);
    struct rig rig;
    rig_open(&rig, builtin("search"), "{'file': 'data.txt', 'streams': %d}", STREAMS);
    char texts[STREAMS][400];
    uint32_t sizes[STREAMS] = {0};
    for (int round = 0; round < 2000; round++) {
        uint32_t stream = rig.r[STREAM] = random_below(STREAMS);
        uint32_t start = sizes[stream];
        uint32_t size = random_below(100);
        char *text = texts[stream];
        random_text(text + start, size);
        set_range(&rig, text + start, size);
        rig_run(&rig, SCAN);
        expect_matches(&rig, find_literals(literals, LITERALS, text + start, 0, size));
        rig_run(&rig, SCAN_STREAM);
        expect_matches(&rig, find_literals(literals, LITERALS, text, start, start + size));
        sizes[stream] += size;
        if (sizes[stream] > 300) {
            rig_run(&rig, random_below(2) ? CLOSE_STREAM : RESET_STREAM);
            sizes[stream] = 0;
        }
    }
    rig.r[STREAM] = STREAMS;
    assert_false(rig_try(&rig, SCAN_STREAM) || rig_try(&rig, CLOSE_STREAM));
    rig.r[OFFSET] = 1;
    rig.r[LENGTH] = UINT32_MAX;
    assert_false(rig_try(&rig, SCAN));
    rig_close(&rig);
}

TEST(a_regex_is_found_wherever_the_stream_is_cut) {
    write_data_file("7 regex=\"user-agent: *\\\"curl/[0-9]+ #\" nocase=TRUE\r\n8 regex=end\\z\r\n"
                    "9 \"\\\\\\\"\\q\"");
    struct rig rig;
    rig_open(&rig, builtin("search"), "{'file': 'data.txt', 'streams': 1}");
    const char text[] = "User-Agent:  \"curl/88 # \\\"\\q end";
    const uint32_t size = sizeof text - 1;
    for (uint32_t cut = 0; cut < 23; cut++) {
        set_range(&rig, text, cut);
        rig_run(&rig, SCAN_STREAM);
        assert_int_equal(rig.r[COUNT], 0);
        set_range(&rig, text + cut, size - cut);
        rig_run(&rig, SCAN_STREAM);
        expect_next(&rig, 7, 23, 1);
        expect_next(&rig, 9, 28, 0);
        rig_run(&rig, CLOSE_STREAM);
        expect_next(&rig, 8, size, 0);
    }
    rig_close(&rig);
}

TEST(a_flood_of_one_pattern_does_not_hide_another) {
    struct rig rig;
    rig_open(&rig, builtin("search"), "{'patterns': [{'literal': 'x'}, {'literal': 'evil'}]}");
    char text[9000];
    memcpy(memset(text, 'x', sizeof text) + 8000, (char[]){'e', 'v', 'i', 'l'}, 4);
    set_range(&rig, text, sizeof text);
    rig_run(&rig, SCAN);
    for (uint32_t i = 1; i <= 1600; i++)
        expect_next(&rig, 1, i, 1601 - i);
    expect_next(&rig, 2, 8004, 0);
    assert_int_equal(rig_counter(&rig, "matches_dropped"), sizeof text - 4 - 1600);
    rig_close(&rig);
}

TEST(equal_sets_share_a_database) {
    struct rig rigs[3];
    const struct nv_database *databases[3];
    for (int i = 0; i < 3; i++) {
        rig_open(&rigs[i], builtin("search"), "{'patterns': [{'literal': 'a%d'}]}", i / 2);
        databases[i] = ((struct nv_search_settings *)rigs[i].settings)->block;
    }
    assert_ptr_equal(databases[0], databases[1]);
    assert_ptr_not_equal(databases[0], databases[2]);
    rig_close(&rigs[2]);
    rig_close(&rigs[1]);
    set_range(&rigs[0], "a0", 2);
    rig_run(&rigs[0], SCAN);
    expect_next(&rigs[0], 1, 2, 0);
    rig_close(&rigs[0]);
}

TEST(streams_work_without_patterns) {
    struct rig rig;
    rig_open(&rig, builtin("search"), "{'streams': 2}");
    set_range(&rig, "text", 4);
    for (uint32_t operation = SCAN; operation <= RESET_STREAM; operation++) {
        rig_run(&rig, operation);
        assert_int_equal(rig.r[COUNT], 0);
    }
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_patterns_are_located),
        cmocka_unit_test(blocks_and_streams_agree_with_a_model),
        cmocka_unit_test(a_regex_is_found_wherever_the_stream_is_cut),
        cmocka_unit_test(a_flood_of_one_pattern_does_not_hide_another),
        cmocka_unit_test(equal_sets_share_a_database),
        cmocka_unit_test(streams_work_without_patterns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
