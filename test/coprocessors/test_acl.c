#include "harness.h"

enum {
    PROTOCOL = 8,
    PORTS,
    VALUE = 11,
    RULE
};

struct rule {
    bool ipv6;
    struct {
        bool any;
        uint32_t words[4], length, first_port, last_port;
    } ends[2];
    uint32_t protocol; /* 0 for any */
};

TEST(bad_rules_are_located) {
    expect_refusal("acl", "{'rules': [{}, {'dport': '90-80'}]}", "rules[1].dport: expected a port");
    expect_refusal("acl", "{'rules': [{'sport': 65536}]}", "rules[0].sport: ");
    expect_refusal("acl", "{'rules': [{'sport': [1, 2]}]}", "rules[0].sport: expected a string");
    expect_refusal("acl", "{'rules': [{'src': '::/0', 'dst': '10.0.0.0/8'}]}",
                   "rules[0].dst: one prefix is IPv4");
    expect_file_refusal("acl", "proto=TCP\nproto=tpc", "data.txt:2: proto: expected a name");
    expect_file_refusal("acl", "any 1.2.3.4/8", "data.txt:1: dst: ");
    nv_buffer text = {0};
    for (int i = 0; i <= 16384; i++)
        nv_buffer_printf(&text, "any\n");
    expect_file_refusal("acl", text.items, "data.txt:16385: more rules than the limit of 16384");
    nv_buffer_free(&text);
}

static void make_rule(struct rule *rule, uint32_t least_length, uint32_t value, nv_buffer *text) {
    *rule = (struct rule){.ipv6 = random_below(2), .protocol = random_below(3) * 6};
    for (__auto_type end = rule->ends; end < rule->ends + 2; end++) {
        end->any = !least_length && !random_below(4);
        random_bytes(end->words, sizeof end->words);
        if (end->any) {
            nv_buffer_printf(text, "Any");
        } else {
            end->length = least_length + random_below((rule->ipv6 ? 129 : 33) - least_length);
            append_prefix(text, end->words, end->length, rule->ipv6);
        }
        nv_buffer_printf(text, " ");
        end->first_port = random_below(2) ? 0 : random_below(65536);
        end->last_port = 65535 - random_below(2) * random_below(65536 - end->first_port);
    }
    if (rule->protocol)
        nv_buffer_printf(text, "%s ", rule->protocol == 6 ? "tcp" : "12");
    nv_buffer_printf(text, "sport=%u-%u %u-%u %u\n", rule->ends[0].first_port,
                     rule->ends[0].last_port, rule->ends[1].first_port, rule->ends[1].last_port,
                     value);
}

static bool matches(const struct rule *rule, const uint32_t *r, bool ipv6) {
    for (int i = 0; i < 2; i++) {
        __auto_type end = &rule->ends[i];
        if (r[PORTS + i] < end->first_port || r[PORTS + i] > end->last_port ||
            (!end->any &&
             (rule->ipv6 != ipv6 || !prefix_covers(end->words, end->length, r + 4 * i))))
            return false;
    }
    return !rule->protocol || rule->protocol == r[PROTOCOL];
}

/* On the edges of a rule, inside or outside. */
static void pick_tuple(uint32_t *r, const struct rule *rule) {
    for (int i = 0; i < 2; i++) {
        __auto_type end = &rule->ends[i];
        memcpy(r + 4 * i, end->words, sizeof end->words);
        uint32_t bit = (end->length + 127 + random_below(4)) % 128;
        r[4 * i + bit / 32] ^= 0x80000000U >> bit % 32;
        uint32_t outside = !random_below(4);
        r[PORTS + i] =
            (uint16_t)(random_below(2) ? end->first_port - outside : end->last_port + outside);
    }
    r[PROTOCOL] = random_below(4) ? rule->protocol : random_below(256);
}

static void compare_with_model(uint32_t count, uint32_t least_length) {
    static struct rule rules[4500];
    nv_buffer text = {0};
    for (uint32_t i = 0; i < count; i++)
        make_rule(&rules[i], least_length, 7 * (i + 1), &text);
    write_data_file(text.items);
    nv_buffer_free(&text);
    struct rig rig;
    rig_open(&rig, builtin("acl"), "{'file': 'data.txt'}");
    for (uint32_t size = 1; size <= NETVM_MAX_BULK; size++) {
        bool ipv6 = random_below(2);
        struct netvm_call calls[NETVM_MAX_BULK];
        for (uint32_t i = 0; i < size; i++) {
            pick_tuple(rig.r, &rules[random_below(count)]);
            uint32_t first = 0;
            while (first < count && !matches(&rules[first], rig.r, ipv6))
                first++;
            rig_run(&rig, ipv6);
            assert_int_equal(rig.r[RULE], first < count ? first + 1 : 0);
            assert_int_equal(rig.r[VALUE], 7 * rig.r[RULE]);
            calls[i] = rig_call(&rig, ipv6);
        }
        rig_check_bulk(&rig, ipv6, calls, size);
    }
    rig_close(&rig);
}

TEST(overlapping_rules_agree_with_a_model) {
    for (uint32_t count = 1; count < 300; count = 2 * count + 1)
        compare_with_model(count, 0);
}

TEST(the_most_intricate_rule_fits_its_allowance) {
    write_data_file("1:2:3:4:5:6:7:8/127 9:8:7:6:5:4:3:2/127 tcp 257-65000 257-65000");
    struct rig rig;
    rig_open(&rig, builtin("acl"), "{'file': 'data.txt'}");
    rig_close(&rig);
}

TEST(rules_split_into_runs_agree_with_a_model) {
    compare_with_model(4500, 24);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_rules_are_located),
        cmocka_unit_test(overlapping_rules_agree_with_a_model),
        cmocka_unit_test(the_most_intricate_rule_fits_its_allowance),
        cmocka_unit_test(rules_split_into_runs_agree_with_a_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
