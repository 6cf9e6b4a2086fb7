#include "harness.h"

enum {
    VALUE = 4,
    FOUND
};

struct route {
    uint32_t words[4], length, value;
};

TEST(bad_routes_are_located) {
    expect_refusal("lpm", "{'routes': [{'prefix': '10.0.0.0/8'}]}", "routes[0].value: missing");
    expect_refusal("lpm", "{'routes': [{'prefix': '10.0.0.1/8', 'value': 1}]}",
                   "routes[0].prefix: '10.0.0.1/8' has bits set past its first 8");
    expect_file_refusal("lpm", "::/0 1\n10.0.0.0/33 1", "data.txt:2: prefix: expected a length");
    expect_file_refusal("lpm", "::/129 1", "data.txt:1: prefix: expected a length from 0 to 128");
    expect_file_refusal("lpm", "10.0.0/8 1", "data.txt:1: prefix: expected a prefix");
    expect_file_refusal("lpm", "10.0.0.0/ 1", "data.txt:1: prefix: ");
    expect_file_refusal("lpm", "10.0.0.0/8 -1", "data.txt:1: value: ");
}

/* Near a known route, so that prefixes nest, or near either end of the address space. */
static void pick_address(uint32_t *words, const struct route *routes, uint32_t count, bool ipv6) {
    if (count && random_below(8))
        memcpy(words, routes[random_below(count)].words, sizeof routes->words);
    else
        memset(words, random_below(2) ? 0xff : 0, sizeof routes->words);
    uint32_t bits = ipv6 ? 128 : 32;
    for (uint32_t bit = random_below(bits + 1); bit < bits; bit++)
        words[bit / 32] ^= random_below(2) << (31 - bit % 32);
}

static void check_lookups(struct rig *rig, const struct route *routes, uint32_t count, bool ipv6) {
    struct netvm_call calls[NETVM_MAX_BULK];
    for (uint32_t round = 0; round < 30 * NETVM_MAX_BULK; round++) {
        pick_address(rig->r, routes, count, ipv6);
        const struct route *best = NULL;
        for (const struct route *route = routes; route < routes + count; route++)
            if ((!best || route->length >= best->length) &&
                prefix_covers(route->words, route->length, rig->r))
                best = route;
        rig_run(rig, ipv6);
        assert_int_equal(rig->r[FOUND], best != NULL);
        assert_int_equal(rig->r[VALUE], best ? best->value : 0);
        calls[round % NETVM_MAX_BULK] = rig_call(rig, ipv6);
        if (round % NETVM_MAX_BULK == NETVM_MAX_BULK - 1)
            rig_check_bulk(rig, ipv6, calls, 1 + random_below(NETVM_MAX_BULK));
    }
}

/* Returns the memory that the table declared. */
static size_t compare_with_model(uint32_t ipv4_count, uint32_t ipv6_count, uint32_t values,
                                 uint32_t shortest) {
    static struct route routes[2][2000];
    const uint32_t counts[2] = {ipv4_count, ipv6_count};
    nv_buffer text = {0};
    nv_buffer_printf(&text, "# routes\n");
    for (int ipv6 = 1; ipv6 >= 0; ipv6--) {
        for (uint32_t i = 0; i < counts[ipv6]; i++) {
            struct route *route = &routes[ipv6][i];
            pick_address(route->words, routes[ipv6], i, ipv6);
            route->length = shortest + (i ? random_below((ipv6 ? 129 : 33) - shortest) : 0);
            route->value = random_below(values) * 0x01010101;
            append_prefix(&text, route->words, route->length, ipv6);
            nv_buffer_printf(&text, " %u\n", route->value);
        }
    }
    write_data_file(text.items);
    nv_buffer_free(&text);
    struct rig rig;
    rig_open(&rig, builtin("lpm"), "{'file': 'data.txt'}");
    for (int ipv6 = 0; ipv6 < 2; ipv6++)
        check_lookups(&rig, routes[ipv6], counts[ipv6], ipv6);
    rig_close(&rig);
    return rig.shape.dpdk_bytes;
}

TEST(few_routes_agree_with_a_model_and_take_no_table) {
    assert_int_equal(compare_with_model(0, 0, 1, 0), 0);
    assert_int_equal(compare_with_model(16, 16, 100, 0), 0);
    assert_int_equal(compare_with_model(5, 5, 100, 4), 0);
}

TEST(tables_agree_with_a_model) {
    assert_in_range(compare_with_model(100, 0, 3, 0), 0, 17 << 20);
    assert_in_range(compare_with_model(2000, 3, 1000, 6), 0, 33 << 20);
    compare_with_model(2000, 2000, 2, 8);
    compare_with_model(0, 100, 1000, 0);
}

TEST(many_values_and_long_prefixes_fit) {
    enum {
        COUNT = 40000
    };
    nv_buffer text = {0};
    for (uint32_t i = 0; i < COUNT; i++)
        nv_buffer_printf(&text, "10.%u.%u.%u %u\n", i / 2 / 256, i / 2 % 256, i % 2 * 7, i);
    write_data_file(text.items);
    nv_buffer_free(&text);
    struct rig rig;
    rig_open(&rig, builtin("lpm"), "{'file': 'data.txt'}");
    for (uint32_t i = 0; i < COUNT; i++) {
        rig.r[0] = 0x0a000000 | i / 2 << 8 | i % 2 * 7;
        rig_run(&rig, 0);
        assert_int_equal(rig.r[VALUE], i);
    }
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_routes_are_located),
        cmocka_unit_test(few_routes_agree_with_a_model_and_take_no_table),
        cmocka_unit_test(tables_agree_with_a_model),
        cmocka_unit_test(many_values_and_long_prefixes_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
