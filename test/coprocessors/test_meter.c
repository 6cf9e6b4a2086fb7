#include "harness.h"

enum {
    CHECK,
    RESET
};
enum {
    GREEN,
    YELLOW,
    RED
};

TEST(bad_parameters_are_located) {
    expect_refusal("meter", "{'rate': 0}", "rate: ");
    expect_refusal("meter", "{'meters': 1e8}", "meters: ");
    expect_refusal("meter", "{'rate': 1e10, 'burst': 1500}", "burst: expected a whole number from");
}

struct buckets {
    uint32_t committed, excess;
};

TEST(agrees_with_a_model) {
    const struct buckets full = {20, 30};
    struct buckets model[] = {full, full, full};
    uint64_t counts[3] = {0};
    struct rig rig;
    rig_open(&rig, builtin("meter"),
             "{'meters': 3, 'rate': 1000, 'burst': 20, 'excess_burst': 30}");
    for (uint32_t millisecond = 0; millisecond < 50000; millisecond++) {
        for (struct buckets *meter = model; meter < model + 3; meter++) {
            if (meter->committed < full.committed)
                meter->committed++;
            else if (meter->excess < full.excess)
                meter->excess++;
        }
        if (random_below(4))
            continue;
        struct buckets *meter = &model[rig.r[0] = random_below(3)];
        uint32_t amount = rig.r[1] = random_below(25);
        rig.time = millisecond * 1000000ULL + random_below(1000000);
        rig_run(&rig, CHECK);
        uint32_t color = amount <= meter->committed ? GREEN : YELLOW + (amount > meter->excess);
        assert_int_equal(rig.r[2], color);
        meter->committed -= color == GREEN ? amount : 0;
        meter->excess -= color == YELLOW ? amount : 0;
        counts[color]++;
        if (!random_below(100)) {
            rig_run(&rig, RESET);
            *meter = full;
        }
    }
    assert_int_equal(rig_counter(&rig, "yellow"), counts[YELLOW]);
    assert_int_equal(rig_counter(&rig, "red"), counts[RED]);
    rig.r[0] = 3;
    assert_false(rig_try(&rig, CHECK) || rig_try(&rig, RESET));
    rig_close(&rig);
}

TEST(high_rates_are_kept_on_a_clock_that_steps_back) {
    struct rig rig;
    rig_open(&rig, builtin("meter"), "{'rate': 12345678901, 'burst': 1e6}");
    rig.r[1] = 100000;
    for (uint64_t microsecond = 0; microsecond < 100000; microsecond++) {
        rig.time = 1700000000 * NV_NANOSECONDS + 1000 * microsecond - microsecond % 2 * 50000;
        rig_run(&rig, CHECK);
    }
    assert_in_range(rig_counter(&rig, "green"), 12345, 12365);
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_parameters_are_located),
        cmocka_unit_test(agrees_with_a_model),
        cmocka_unit_test(high_rates_are_kept_on_a_clock_that_steps_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
