#include "common/hash.h"
#include "harness.h"

enum {
    LOOKUP,
    INSERT,
    DELETE,
    CLEAR,
};

enum {
    KEYS = 400
};

TEST(bad_parameters_are_located) {
    expect_refusal("exact", "{'capacity': 0}", "capacity: expected a whole number from 1");
    expect_refusal("exact", "{'capacity': 1e9}", "capacity: ");
    expect_refusal("exact", "{'key_words': 17}", "key_words: ");
    expect_refusal("exact", "{'entries': {}}", "entries: expected a list");
    expect_refusal("exact", "{'entries': [7]}", "entries[0]: expected an object");
    expect_refusal("exact", "{'entries': [{'key': '::1'}]}", "entries[0].value: missing");
    expect_refusal("exact", "{'entries': [{'kye': 1}]}", "entries[0].kye: unknown key");
    expect_refusal("exact", "{'entries': [{'key': [1, 2], 'value': [1, 2]}]}",
                   "entries[0].key: expected 4 words, found 2");
    expect_refusal("exact", "{'entries': [{'key': '::', 'value': [1, -2]}]}",
                   "entries[0].value: expected 32-bit");
    expect_refusal("exact", "{'entries': [{'key': [[1]], 'value': 1}]}", "entries[0].key: ");
    expect_refusal("exact", "{'capacity': 1, 'entries': [{}, {}]}", "entries: more entries than");
}

TEST(bad_files_are_located) {
    expect_refusal("exact", "{'file': 'absent.txt'}", "absent.txt: cannot read");
    expect_refusal("exact", "{'file': ''}", "file: the path is empty");
    expect_file_refusal("exact", "# one\r\n\r\n::1 1,2\r\n::2 1,\r\n", "data.txt:4: value: ");
    expect_file_refusal("exact", "# one\r::1\r", "data.txt:2: value: missing");
    expect_file_refusal("exact", "::1 1,4294967296", "data.txt:1: value: ");
    expect_file_refusal("exact", "::1 1,2 3", "data.txt:1: unexpected '3'");
    expect_file_refusal("exact", "::1 key=::2", "data.txt:1: key: the field is given twice");
    expect_file_refusal("exact", "vaule=1", "data.txt:1: vaule: unknown field; did you mean");
    expect_file_refusal("exact", "\"::1\\\"", "data.txt:1: key: the closing quote is missing");
    write_data_file("::1 1,2\n::2 1,2\n");
    expect_refusal("exact", "{'capacity': 1, 'file': 'data.txt'}", "data.txt:2: more entries");
}

static void expect_entry(struct rig *rig, uint32_t first, uint32_t second, uint32_t value) {
    rig->r[0] = first;
    rig->r[1] = second;
    rig_run(rig, LOOKUP);
    assert_int_equal(rig->r[2], value);
    assert_int_equal(rig->r[3], 1);
}

TEST(entries_come_from_parameters_and_files) {
    write_data_file("\xef\xbb\xbf# hosts\r\n\r\n 10.0.0.2,0XfF\t8 # web\r\nVALUE=9 Key=\"1,2\"");
    struct rig rig;
    rig_open(&rig, builtin("exact"),
             "{'key_words': 2, 'value_words': 1, 'file': 'data.txt', 'entries': ["
             "{'key': ['10.0.0.1', 80], 'value': 4294967295}, {'key': '1,2', 'value': 3}]}");
    expect_entry(&rig, 0x0a000001, 80, UINT32_MAX);
    expect_entry(&rig, 0x0a000002, 255, 8);
    expect_entry(&rig, 1, 2, 9);
    assert_int_equal(rig_counter(&rig, "entries"), 3);
    rig_close(&rig);
}

struct model {
    struct rig rig;
    uint32_t key_words, value_words, capacity, count, refused;
    bool present[KEYS];
    uint32_t values[KEYS][16];
};

/* Keys differ in one word only. Key 0 is all zeros. */
static uint32_t pick_key(struct model *model) {
    uint32_t key = random_below(KEYS);
    memset(model->rig.r, 0, model->key_words * sizeof(uint32_t));
    model->rig.r[key % model->key_words] = key;
    return key;
}

static void step(struct model *model) {
    struct rig *rig = &model->rig;
    uint32_t key = pick_key(model);
    uint32_t *value = rig->r + model->key_words;
    size_t value_size = model->value_words * sizeof *value;
    uint32_t expected = model->present[key];
    uint32_t operation = random_below(3);
    uint64_t version = rig->state->version;
    random_bytes(value, value_size);
    rig_run(rig, operation);
    if (operation == LOOKUP) {
        assert_memory_equal(value, model->values[key], value_size);
    } else if (operation == DELETE) {
        assert_true(!expected || rig->state->version != version);
        model->count -= model->present[key];
        model->present[key] = false;
        memset(model->values[key], 0, value_size);
    } else if (model->present[key] || model->count < model->capacity) {
        assert_true(rig->state->version != version);
        expected = model->present[key] ? 1 : 2;
        model->count += !model->present[key];
        model->present[key] = true;
        memcpy(model->values[key], value, value_size);
    } else {
        model->refused++;
    }
    assert_int_equal(value[model->value_words], expected);
}

static void compare_with_model(uint32_t key_words, uint32_t value_words, uint32_t capacity) {
    struct model model = {.key_words = key_words, .value_words = value_words, .capacity = capacity};
    rig_open(&model.rig, builtin("exact"), "{'key_words': %u, 'value_words': %u, 'capacity': %u}",
             key_words, value_words, capacity);
    for (uint32_t round = 1; round <= 2 * NETVM_MAX_BULK; round++) {
        for (int i = 0; i < 100; i++)
            step(&model);
        struct netvm_call calls[NETVM_MAX_BULK];
        for (uint32_t i = 0; i < NETVM_MAX_BULK; i++) {
            pick_key(&model);
            calls[i] = rig_call(&model.rig, LOOKUP);
        }
        rig_check_bulk(&model.rig, LOOKUP, calls, round % (NETVM_MAX_BULK + 1));
        assert_int_equal(rig_counter(&model.rig, "entries"), model.count);
        assert_int_equal(rig_counter(&model.rig, "full"), model.refused);
        if (round % 50 == 0) {
            rig_run(&model.rig, CLEAR);
            model.count = 0;
            memset(model.present, 0, sizeof model.present);
            memset(model.values, 0, sizeof model.values);
        }
    }
    rig_close(&model.rig);
}

TEST(agrees_with_a_model) {
    compare_with_model(1, 0, 1);
    compare_with_model(1, 1, 128);
    compare_with_model(2, 2, 1000);
    compare_with_model(3, 3, 5);
    compare_with_model(4, 4, 64);
    compare_with_model(16, 15, 150);
}

TEST(holds_exactly_its_capacity) {
    struct rig rig;
    rig_open(&rig, builtin("exact"), "{}");
    for (rig.r[3] = 0; rig.r[3] <= 65536; rig.r[3]++) {
        rig_run(&rig, INSERT);
        assert_int_equal(rig.r[6], rig.r[3] < 65536 ? 2 : 0);
    }
    rig_close(&rig);
}

/* Keys are picked with the secret so that most must go to rte_hash's extra buckets. */
TEST(a_full_bulk_finds_keys_that_overflowed) {
    struct rig rig;
    rig_open(&rig, builtin("exact"), "{'key_words': 1, 'value_words': 1, 'capacity': 128}");
    struct netvm_call calls[128];
    for (uint32_t count = 0; count < NV_COUNT(calls); rig.r[0]++) {
        if (nv_hash_words(rig.r, 1) & 0xf000f)
            continue;
        rig_run(&rig, INSERT);
        assert_int_equal(rig.r[2], 2);
        calls[count++] = rig_call(&rig, LOOKUP);
    }
    rig_check_bulk(&rig, LOOKUP, calls + NV_COUNT(calls) - NETVM_MAX_BULK, NETVM_MAX_BULK);
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_parameters_are_located),
        cmocka_unit_test(bad_files_are_located),
        cmocka_unit_test(entries_come_from_parameters_and_files),
        cmocka_unit_test(agrees_with_a_model),
        cmocka_unit_test(holds_exactly_its_capacity),
        cmocka_unit_test(a_full_bulk_finds_keys_that_overflowed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
