/* The operations written in C. Those written in NetIL need an engine to run. */
#include "frames.h"

enum {
    CRC32 = 3,
    FIX
};

static uint32_t naive_crc32(const uint8_t *bytes, uint32_t size) {
    uint32_t crc = UINT32_MAX;
    for (uint32_t bit = 0; bit < 8 * size; bit++)
        crc = crc >> 1 ^ ((crc ^ bytes[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
    return ~crc;
}

TEST(crc32_agrees_with_a_model) {
    struct rig rig;
    rig_open(&rig, builtin("checksum"), "{}");
    for (int round = 0; round < 1000; round++) {
        uint8_t bytes[200];
        random_bytes(bytes, sizeof bytes);
        rig_set_packet(&rig, bytes, sizeof bytes);
        rig.r[1] = random_below(sizeof bytes + 1);
        rig.r[2] = round % 100 ? random_below(sizeof bytes) : UINT32_MAX;
        bool inside = rig.r[2] <= sizeof bytes - rig.r[1];
        assert_int_equal(rig_try(&rig, CRC32), inside);
        if (inside)
            assert_int_equal(rig.r[0], naive_crc32(bytes + rig.r[1], rig.r[2]));
    }
    rig_close(&rig);
}

static uint32_t naive_sum(const nv_buffer *bytes, uint32_t start, uint32_t end) {
    uint32_t sum = 0;
    for (uint32_t i = start; i < end; i++)
        sum += (uint8_t)bytes->items[i] << ((i - start) % 2 ? 0 : 8);
    return sum;
}

static uint32_t fix(struct rig *rig, nv_buffer *bytes) {
    rig_set_packet(rig, bytes->items, bytes->count);
    rig_run(rig, FIX);
    nv_packet_read(rig->packet, 0, bytes->items, bytes->count);
    return rig->r[0];
}

static uint32_t transport_sum(const struct frame *frame, const struct built_frame *built) {
    uint32_t sum = naive_sum(&built->bytes, built->transport, built->end);
    if (frame->protocol == IPPROTO_ICMP)
        return sum;
    uint32_t addresses = built->network + (frame->ipv6 ? 8 : 12);
    return sum + naive_sum(&built->bytes, addresses, addresses + (frame->ipv6 ? 32 : 8)) +
           frame->protocol + built->end - built->transport;
}

TEST(fix_makes_checksums_valid_and_changes_nothing_else) {
    struct rig rig;
    rig_open(&rig, builtin("checksum"), "{}");
    for (int round = 0; round < 3000; round++) {
        struct frame frame = {.ipv6 = round % 2, .more_fragments = !random_below(8)};
        uint32_t kind = random_below(3);
        frame.protocol = (uint8_t[]){IPPROTO_TCP, IPPROTO_UDP, frame.ipv6 ? 58 : 1}[kind];
        frame_vary(&frame);
        struct built_frame built = frame_build(&frame);
        nv_buffer expected = {0};
        nv_buffer_append(&expected, built.bytes.items, built.bytes.count);
        assert_int_equal(fix(&rig, &built.bytes), !frame.ipv6 + 2 * !frame.more_fragments);
        if (!frame.ipv6) {
            assert_int_equal(naive_sum(&built.bytes, built.network, built.transport) % 0xffff, 0);
            memcpy(expected.items + built.network + 10, built.bytes.items + built.network + 10, 2);
        }
        if (!frame.more_fragments) {
            assert_int_equal(transport_sum(&frame, &built) % 0xffff, 0);
            uint32_t field = built.transport + (uint32_t[]){16, 6, 2}[kind];
            memcpy(expected.items + field, built.bytes.items + field, 2);
        }
        assert_memory_equal(built.bytes.items, expected.items, expected.count);
        nv_buffer_free(&expected);
        nv_buffer_free(&built.bytes);
    }
    rig_close(&rig);
}

TEST(udp_zero_stays_zero_and_a_computed_zero_is_ones) {
    struct rig rig;
    rig_open(&rig, builtin("checksum"), "{}");
    struct built_frame built = frame_build(&(struct frame){.protocol = IPPROTO_UDP});
    char *udp = built.bytes.items + built.transport;
    fix(&rig, &built.bytes);
    memcpy(udp, udp + 6, 2);
    fix(&rig, &built.bytes);
    assert_memory_equal(udp + 6, "\xff\xff", 2);
    memset(udp + 6, 0, 2);
    assert_int_equal(fix(&rig, &built.bytes), 1);
    assert_memory_equal(udp + 6, "\0", 2);
    nv_buffer_free(&built.bytes);
    rig_close(&rig);
}

TEST(a_routed_packet_is_summed_with_its_last_address) {
    struct rig rig;
    rig_open(&rig, builtin("checksum"), "{}");
    struct frame frame = {.ipv6 = true, .protocol = IPPROTO_TCP, .options = 3};
    for (char type = 0; type <= 4; type += 2) {
        struct built_frame built = frame_build(&frame);
        char *routing = built.bytes.items + built.transport - 24;
        routing[2] = type;
        routing[3] = 1;
        fix(&rig, &built.bytes);
        memcpy(built.bytes.items + built.network + 24, routing + 8, 16);
        assert_int_equal(transport_sum(&frame, &built) % 0xffff, 0);
        nv_buffer_free(&built.bytes);
    }
    rig_close(&rig);
}

TEST(fix_survives_damaged_frames) {
    struct rig rig;
    rig_open(&rig, builtin("checksum"), "{}");
    for (int round = 0; round < 10000; round++) {
        rig_set_damaged_frame(&rig);
        rig_run(&rig, FIX);
    }
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crc32_agrees_with_a_model),
        cmocka_unit_test(fix_makes_checksums_valid_and_changes_nothing_else),
        cmocka_unit_test(udp_zero_stays_zero_and_a_computed_zero_is_ones),
        cmocka_unit_test(a_routed_packet_is_summed_with_its_last_address),
        cmocka_unit_test(fix_survives_damaged_frames),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
