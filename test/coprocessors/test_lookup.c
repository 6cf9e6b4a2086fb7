/* The dialect's three tables. */
#include "harness.h"

enum {
    KEYS = 40,
    CAPACITY = 10,
    ROUNDS = 5000,
};

struct model {
    bool present[KEYS];
    uint32_t values[KEYS][2];
    uint32_t count;
};

static void model_remove(struct model *model, uint32_t key) {
    model->count -= model->present[key];
    model->present[key] = false;
    model->values[key][0] = model->values[key][1] = 0;
}

static void model_put(struct model *model, uint32_t key, uint32_t first, uint32_t second) {
    model_remove(model, key);
    if (model->count == CAPACITY)
        return;
    model->count++;
    model->present[key] = true;
    model->values[key][0] = first;
    model->values[key][1] = second;
}

/* Knows just the instructions that `lookup` uses, so that these tests need no assembler. */
static void run_netil(struct rig *rig, uint32_t operation) {
    const struct netvm_operation *declared = &rig->shape.operations[operation];
    struct netvm_call call = rig_call(rig, operation);
    uint32_t stack[8] = {0};
    uint32_t *top = stack + 1;
    for (char *at = (char *)declared->netil; *(at += strspn(at, " \n"));) {
        const char *word = at;
        at += strcspn(at, " \n");
        uint32_t operand = strtoul(at, &at, 10);
        if (!strncmp(word, "locload", 7)) {
            *++top = call.registers[operand];
        } else if (!strncmp(word, "locstore", 8)) {
            assert_true(declared->writes >> operand & 1);
            rig->r[operand] = call.registers[operand] = *top--;
        } else if (!strncmp(word, "push", 4) || !strncmp(word, "dup", 3)) {
            top[1] = *word == 'p' ? operand : *top;
            top++;
        } else {
            top--;
            *top =
                *word == 'a' ? top[0] + top[1] : (uint32_t)((top[1] > top[0]) - (top[1] < top[0]));
        }
    }
}

/* Some keys differ only in their length, others only in their first word. */
static void spell_lookup_key(struct rig *rig, uint32_t key) {
    run_netil(rig, 4);
    for (uint32_t i = 0; i < (key ? (key - 1) % 16 + 1 : 0); i++) {
        rig->r[0] = i ? 0 : (key - 1) / 16;
        run_netil(rig, 1);
    }
}

TEST(lookup_agrees_with_a_model) {
    struct rig rig;
    struct model model = {0};
    struct netvm_call calls[NETVM_MAX_BULK] = {0};
    rig_open(&rig, builtin("lookup"), "{'capacity': %d}", CAPACITY);
    for (int round = 0; round < ROUNDS; round++) {
        uint32_t key = random_below(KEYS);
        spell_lookup_key(&rig, key);
        if (random_below(2)) {
            model_put(&model, key, rig.r[0] = random_word(), 0);
            rig_run(&rig, 2);
        }
        uint32_t before = rig.r[0] = random_word();
        calls[round % NETVM_MAX_BULK] = rig_call(&rig, 3);
        rig_run(&rig, 3);
        assert_int_equal(rig.r[0], model.present[key] ? model.values[key][0] : before);
        assert_int_equal(rig.r[1], model.present[key]);
        if (round % 100 == 99) {
            rig_check_bulk(&rig, 3, calls, NETVM_MAX_BULK);
            rig_run(&rig, 0);
            model = (struct model){0};
        }
    }
    assert_true(rig_counter(&rig, "full") > 0);
    rig_close(&rig);
}

TEST(lookup_never_cuts_a_long_key_short) {
    struct rig rig;
    rig_open(&rig, builtin("lookup"), "{}");
    for (int words = 1; words < 40; words++) {
        run_netil(&rig, 1);
        assert_int_equal(rig_try(&rig, 2), words <= 16);
        rig_run(&rig, 3);
        assert_int_equal(rig.r[1], words <= 16);
    }
    rig_close(&rig);
}

TEST(lookupnew_agrees_with_a_model) {
    struct rig rig;
    struct model model = {0};
    rig_open(&rig, builtin("lookupnew"), "{'capacity': %d}", CAPACITY);
    for (int round = 0; round < ROUNDS; round++) {
        uint32_t key = random_below(KEYS);
        for (uint32_t i = 0; i < 7; i++)
            rig.r[i] = i < 5 ? key * (key % 5 == i) : random_word();
        uint32_t operation = random_below(100) ? 1 + random_below(2) : 0;
        rig_run(&rig, operation);
        if (operation == 0) {
            model = (struct model){0};
        } else if (operation == 1) {
            model_put(&model, key, rig.r[5], rig.r[6]);
        } else {
            assert_memory_equal(rig.r + 5, model.values[key], sizeof model.values[key]);
            assert_int_equal(rig.r[7], model.present[key]);
        }
    }
    rig_close(&rig);
}

static bool try_with(struct rig *rig, uint32_t operation, uint32_t table, uint32_t operand) {
    rig->r[0] = table;
    rig->r[1] = operand;
    return rig_try(rig, operation);
}

static void open_two_tables(struct rig *rig) {
    rig_open(rig, builtin("lookup_ex"), "{'capacity': %d}", CAPACITY);
    assert_true(try_with(rig, 0, 3, 0));
    rig->r[2] = 6;
    rig->r[3] = 2;
    for (uint32_t table = 0; table < 2; table++)
        assert_true(try_with(rig, 1, table, 1000));
}

static void spell_lookup_ex_key(struct rig *rig, uint32_t table, uint32_t key) {
    assert_true(try_with(rig, 8, table, 0));
    rig->r[5] = 2;
    assert_true(try_with(rig, 2, table, random_word() << 16 | key % 4));
    rig->r[5] = 4;
    assert_true(try_with(rig, 2, table, key / 4 << 24));
}

TEST(lookup_ex_agrees_with_a_model) {
    struct rig rig;
    struct model models[2] = {0};
    open_two_tables(&rig);
    for (int round = 0; round < ROUNDS; round++) {
        uint32_t table = random_below(2);
        uint32_t key = random_below(KEYS);
        uint32_t word = random_below(2);
        struct model *model = &models[table];
        spell_lookup_ex_key(&rig, table, key);
        if (random_below(3)) {
            rig_run(&rig, 4);
            assert_int_equal(rig.r[7], model->present[key]);
        } else {
            model_put(model, key, round, ~round);
            assert_true(try_with(&rig, 3, table, round) && try_with(&rig, 3, table, ~round));
        }
        assert_true(try_with(&rig, 5, table, word));
        assert_int_equal(rig.r[6], model->values[key][word]);
        if (random_below(4)) {
            rig.r[6] = random_word();
            rig_run(&rig, 6);
            model->values[key][word] = model->present[key] ? rig.r[6] : 0;
        } else {
            rig_run(&rig, 7);
            model_remove(model, key);
        }
    }
    assert_int_equal(rig_counter(&rig, "entries"), models[0].count + models[1].count);
    assert_true(rig_counter(&rig, "full") > 0);
    rig_close(&rig);
}

TEST(lookup_ex_faults_outside_its_shapes) {
    struct rig rig;
    open_two_tables(&rig);
    assert_false(try_with(&rig, 0, 9, 0));
    assert_false(try_with(&rig, 4, 2, 0));
    assert_false(try_with(&rig, 1, 3, 0));
    assert_false(try_with(&rig, 5, 0, 2));
    assert_false(try_with(&rig, 6, 0, 2));
    spell_lookup_ex_key(&rig, 0, 0);
    assert_false(rig_try(&rig, 2));
    for (int words = 1; words <= 3; words++)
        assert_int_equal(rig_try(&rig, 3), words <= 2);
    rig.r[2] = 65;
    assert_false(rig_try(&rig, 1));
    rig_close(&rig);
}

TEST(lookup_ex_declares_enough_memory) {
    struct rig rig;
    rig_open(&rig, builtin("lookup_ex"), "{'tables': 2}");
    assert_true(try_with(&rig, 0, 2, 0));
    rig.r[2] = 64;
    rig.r[3] = 16;
    for (uint32_t i = 0; i < 4; i++)
        assert_true(try_with(&rig, 1, i % 2, 0));
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lookup_agrees_with_a_model),
        cmocka_unit_test(lookup_never_cuts_a_long_key_short),
        cmocka_unit_test(lookupnew_agrees_with_a_model),
        cmocka_unit_test(lookup_ex_agrees_with_a_model),
        cmocka_unit_test(lookup_ex_faults_outside_its_shapes),
        cmocka_unit_test(lookup_ex_declares_enough_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
