#include "literals.h"

enum {
    SEARCH = 1,
    SEARCH_FROM,
    FETCH
};

static void append_group(nv_buffer *block, const struct literal *literals, uint16_t count) {
    nv_buffer_append(block, &count, sizeof count);
    for (const struct literal *literal = literals; literal < literals + count; literal++) {
        nv_buffer_append(block, &literal->size, sizeof literal->size);
        nv_buffer_append(block, &literal->nocase, sizeof literal->nocase);
        nv_buffer_append(block, &literal->id, sizeof literal->id);
        nv_buffer_append(block, literal->bytes, literal->size);
    }
}

/* Group N has the first `step` times N literals. */
static nv_buffer open_groups(struct rig *rig, struct literal *literals, uint16_t step) {
    for (int i = 0; i < 2 * step; i++)
        literals[i] = random_literal();
    nv_buffer block = {0};
    nv_buffer_append(&block, &(uint16_t){3}, sizeof(uint16_t));
    for (int group = 0; group < 3; group++)
        append_group(&block, literals, group * step);
    rig_open(rig, builtin("stringmatching"), "{}");
    assert_null(rig_load(rig, block.items, block.count + 1));
    return block;
}

TEST(agrees_with_a_model) {
    struct rig rig;
    struct literal literals[20];
    nv_buffer block = open_groups(&rig, literals, 10);
    for (int round = 0; round < 2000; round++) {
        char text[100];
        random_text(text, sizeof text);
        rig_set_packet(&rig, text, sizeof text);
        uint32_t group = rig.r[0] = random_below(3);
        uint32_t operation = SEARCH + random_below(2);
        rig.r[1] = random_below(sizeof text + 10);
        rig.r[2] = random_below(sizeof text + 10);
        uint32_t start = operation == SEARCH ? 0 : NV_MIN(rig.r[1], sizeof text);
        literal_matches matches = find_literals(literals, 10 * group, text + start, 0,
                                                NV_MIN(rig.r[2], sizeof text - start));
        rig_run(&rig, operation);
        for (uint32_t i = 0; i < matches.count; i++) {
            assert_int_equal(rig.r[0], matches.count - i);
            rig_run(&rig, FETCH);
            assert_int_equal(rig.r[1], matches.items[i].id);
            assert_int_equal(rig.r[2], matches.items[i].end);
        }
        assert_int_equal(rig.r[0], 0);
        rig_run(&rig, FETCH);
        assert_int_equal(rig.r[0] | rig.r[1] | rig.r[2], 0);
        free(matches.items);
    }
    rig.r[0] = 3;
    assert_false(rig_try(&rig, SEARCH));
    nv_buffer_free(&block);
    rig_close(&rig);
}

TEST(reports_at_most_1600_matches) {
    struct rig rig;
    rig_open(&rig, builtin("stringmatching"), "{}");
    assert_null(rig_load(&rig, (uint16_t[]){1, 1, 1, 0, 0, 0, 0}, 13));
    rig_set_packet(&rig, (char[2000]){0}, rig.r[2] = 2000);
    rig_run(&rig, SEARCH);
    assert_int_equal(rig.r[0], 1600);
    rig_close(&rig);
}

TEST(bad_init_blocks_are_refused) {
    struct rig rig;
    struct literal literals[2];
    nv_buffer block = open_groups(&rig, literals, 1);
    assert_string_equal(rig_load(&rig, block.items, block.count - 1),
                        "group 2: pattern 1: the data ends inside the pattern");
    assert_non_null(rig_load(&rig, (uint16_t[]){1, 1, 0, 0, 0, 0}, 12));
    rig_load_damaged(&rig, &block);
    nv_buffer_free(&block);
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_a_model),
        cmocka_unit_test(reports_at_most_1600_matches),
        cmocka_unit_test(bad_init_blocks_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
