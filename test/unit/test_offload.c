/* Seeded properties of software offloads, against frames built here from their description. */
#include "base/macros.h"
#include "base/random.h"
#include "ports/interface/offload.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

enum {
    ROUNDS = 3000,
    DAMAGED_ROUNDS = 100000,
    MAX_PAYLOAD = 6000,
    MAX_FRAME = MAX_PAYLOAD + NV_MAX_HEADERS_SIZE,
    TCP_FIN_PSH = 0x09,
    TCP_ACK = 0x10,
    TCP_CWR = 0x80,
};

struct shape {
    uint32_t tags, option_words;
    bool ipv6, routed, tcp;
};

struct packet {
    struct shape inner, outer;
    bool tunnelled, tunnel_checksum;
    uint16_t id;
    uint32_t sequence;
    uint8_t flags;
    const uint8_t *payload;
    uint32_t payload_size;
};

struct frame {
    uint8_t bytes[MAX_FRAME];
    uint32_t length;
    struct nv_offload offload;
};

enum checksum {
    ABSENT,
    PARTIAL,
    FINISHED,
};

static uint64_t seed;
static uint8_t noise[MAX_PAYLOAD];

static uint32_t below(uint32_t limit) {
    return (uint32_t)(nv_random_next(&seed) % limit);
}

static int reseed(void **state) {
    (void)state;
    seed = 1;
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)below(256);
    return 0;
}

static uint16_t sum_words(uint32_t sum, const uint8_t *bytes, uint32_t size) {
    for (uint32_t i = 0; i < size; i++)
        sum += i % 2 ? bytes[i] : bytes[i] << 8;
    return (uint16_t)((sum - 1) % 0xffff + 1);
}

static void store16(uint8_t *at, uint32_t value) {
    at[0] = (uint8_t)(value >> 8);
    at[1] = (uint8_t)value;
}

/* Frames grow from the payload outwards. Returns the new, zeroed header. */
static uint8_t *prepend(struct frame *frame, uint32_t size) {
    memmove(frame->bytes + size, frame->bytes, frame->length);
    frame->length += size;
    frame->offload.checksum_start += size;
    return memset(frame->bytes, 0, size);
}

/* The source address, then the final destination. */
static uint32_t addresses_size(const struct shape *shape) {
    return shape->ipv6 ? 32 : 8;
}

static uint8_t protocol_of(const struct shape *shape) {
    return shape->tcp ? IPPROTO_TCP : IPPROTO_UDP;
}

static void add_transport(struct frame *frame, const struct packet *packet,
                          const struct shape *shape, uint16_t port, enum checksum checksum) {
    uint8_t *header = prepend(frame, shape->tcp ? 20 + 4 * shape->option_words : 8);
    store16(header + 2, port);
    store16(header + 4, shape->tcp ? packet->sequence >> 16 : frame->length);
    if (shape->tcp) {
        store16(header + 6, packet->sequence);
        header[12] = (uint8_t)((5 + shape->option_words) << 4);
        header[13] = packet->flags;
    }
    uint16_t sum = sum_words(protocol_of(shape) + frame->length, noise, addresses_size(shape));
    uint16_t finished = (uint16_t)~sum_words(sum, header, frame->length);
    if (!finished && !shape->tcp)
        finished = 0xffff;
    if (checksum != ABSENT)
        store16(header + (shape->tcp ? 16 : 6), checksum == PARTIAL ? sum : finished);
}

static void add_ipv4(struct frame *frame, const struct shape *shape, uint16_t id) {
    uint32_t size = 20 + 4 * shape->option_words;
    uint8_t *header = prepend(frame, size);
    header[0] = (uint8_t)(0x40 | size / 4);
    store16(header + 2, frame->length);
    store16(header + 4, id);
    header[9] = protocol_of(shape);
    memcpy(header + 12, noise, addresses_size(shape));
    store16(header + 10, ~sum_words(0, header, size));
}

static void add_ipv6(struct frame *frame, const struct shape *shape) {
    if (shape->routed) {
        uint8_t *routing = prepend(frame, 24);
        memcpy(routing, (uint8_t[]){protocol_of(shape), 2, 4, 1}, 4);
        memcpy(routing + 8, noise + 16, 16);
    }
    uint8_t *header = prepend(frame, 40);
    header[0] = 0x60;
    store16(header + 4, frame->length - 40);
    header[6] = shape->routed ? IPPROTO_ROUTING : protocol_of(shape);
    memcpy(header + 8, noise, shape->routed ? 16 : 32);
}

static void add_ip_and_ethernet(struct frame *frame, const struct shape *shape, uint16_t id) {
    if (shape->ipv6)
        add_ipv6(frame, shape);
    else
        add_ipv4(frame, shape, id);
    store16(prepend(frame, 2), shape->ipv6 ? ETH_P_IPV6 : ETH_P_IP);
    for (uint32_t i = 0; i < shape->tags; i++)
        store16(prepend(frame, NV_VLAN_TAG_SIZE), i ? ETH_P_8021AD : ETH_P_8021Q);
    prepend(frame, 2 * ETH_ALEN);
}

static void build(struct frame *frame, const struct packet *packet, enum checksum checksum) {
    memcpy(frame->bytes, packet->payload, packet->payload_size);
    frame->length = packet->payload_size;
    add_transport(frame, packet, &packet->inner, 80, checksum);
    frame->offload = (struct nv_offload){.checksum_offset = packet->inner.tcp ? 16 : 6};
    add_ip_and_ethernet(frame, &packet->inner, packet->id);
    if (!packet->tunnelled)
        return;
    prepend(frame, 8);
    add_transport(frame, packet, &packet->outer, 4789, packet->tunnel_checksum ? FINISHED : ABSENT);
    add_ip_and_ethernet(frame, &packet->outer, packet->id);
}

static struct shape random_shape(bool tcp) {
    return (struct shape){below(3), below(11), below(2), below(2), tcp};
}

static struct packet random_packet(uint32_t max_payload) {
    struct packet packet = {.inner = random_shape(below(2)), .payload = noise};
    packet.outer = random_shape(false);
    packet.tunnelled = !below(4);
    /* Numbers that are about to wrap. */
    packet.id = (uint16_t)(UINT16_MAX - below(8));
    packet.sequence = UINT32_MAX - below(MAX_PAYLOAD);
    packet.flags = TCP_ACK | TCP_CWR | TCP_FIN_PSH;
    packet.payload_size = below(max_payload);
    return packet;
}

static void assert_is(const uint8_t *bytes, uint32_t length, const struct packet *packet) {
    struct frame expected;
    build(&expected, packet, FINISHED);
    assert_int_equal(length, expected.length);
    assert_memory_equal(bytes, expected.bytes, length);
}

static struct packet segment_of(struct packet packet, uint32_t index, uint32_t size) {
    uint32_t start = index * size;
    if (index)
        packet.flags &= ~TCP_CWR;
    if (start + size < packet.payload_size)
        packet.flags &= ~TCP_FIN_PSH;
    packet.id += index;
    packet.sequence += start;
    packet.payload += start;
    packet.payload_size = NV_MIN(size, packet.payload_size - start);
    return packet;
}

static void super_frames_become_the_frames_a_nic_would_send(void **state) {
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        struct packet packet = random_packet(MAX_PAYLOAD);
        packet.tunnel_checksum = below(2);
        struct frame frame;
        build(&frame, &packet, PARTIAL);
        uint32_t size = frame.offload.segment_size = 1 + below(1500);
        struct nv_segmenter segmenter;
        assert_true(nv_segmenter_start(&segmenter, frame.bytes, frame.length, &frame.offload));
        for (uint32_t i = 0; !i || i * size < packet.payload_size; i++) {
            assert_false(nv_segmenter_done(&segmenter));
            uint8_t *bytes;
            uint32_t length = nv_segmenter_next(&segmenter, &bytes);
            struct packet segment = segment_of(packet, i, size);
            assert_is(bytes, length, &segment);
        }
        assert_true(nv_segmenter_done(&segmenter));
    }
}

static void assert_finished_both_ways(const struct packet *packet) {
    struct frame flagged, unflagged;
    build(&flagged, packet, PARTIAL);
    unflagged = flagged;
    struct nv_segmenter segmenter;
    assert_true(nv_segmenter_start(&segmenter, flagged.bytes, flagged.length, &flagged.offload));
    uint8_t *bytes;
    uint32_t length = nv_segmenter_next(&segmenter, &bytes);
    assert_true(nv_segmenter_done(&segmenter));
    assert_is(bytes, length, packet);

    const uint32_t padding = 5;
    memset(unflagged.bytes + unflagged.length, 0xee, padding);
    nv_offload_guess_checksum(unflagged.bytes, unflagged.length + padding);
    assert_is(unflagged.bytes, unflagged.length, packet);
}

static void partial_checksums_are_finished(void **state) {
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        struct packet packet = random_packet(1500);
        assert_finished_both_ways(&packet);
    }
}

/* One payload gives each checksum, zero included, which UDP must send as 0xffff and TCP not. */
static void every_checksum_value_comes_out_right(void **state) {
    (void)state;
    for (uint32_t value = 0; value < 2 << 16; value++) {
        uint8_t payload[2];
        store16(payload, value);
        struct packet packet = {
            .inner.tcp = value >> 16, .payload = payload, .payload_size = sizeof payload};
        assert_finished_both_ways(&packet);
    }
}

static void other_checksums_are_left_alone(void **state) {
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        struct packet packet = random_packet(1500);
        struct frame frame, before;
        enum checksum checksum = (enum checksum)below(3);
        build(&frame, &packet, checksum);
        if (checksum == PARTIAL)
            frame.bytes[frame.offload.checksum_start + frame.offload.checksum_offset] ^= 1;
        before = frame;
        nv_offload_guess_checksum(frame.bytes, frame.length);
        assert_memory_equal(frame.bytes, before.bytes, frame.length);
    }
}

static void damage(struct frame *frame) {
    static const uint8_t telling[] = {0, 1, 6, 17, 43, 60, 0x40, 0x4f, 0x60, 0x81, 0xff};
    for (uint32_t hits = below(5); hits; hits--)
        frame->bytes[below(frame->length)] =
            below(2) ? telling[below(sizeof telling)] : (uint8_t)below(256);
    if (!below(3))
        frame->length = below(frame->length);
    if (!below(4))
        frame->offload.checksum_start = below(2) ? below(300) : UINT32_MAX - below(20);
    if (below(4))
        frame->offload.segment_size = below(8) ? below(100) : UINT32_MAX - below(600);
}

static void exercise(uint8_t *bytes, const struct frame *frame) {
    nv_offload_guess_checksum(memcpy(bytes, frame->bytes, frame->length), frame->length);
    struct nv_segmenter segmenter;
    if (!nv_segmenter_start(&segmenter, bytes, frame->length, &frame->offload))
        assert_true(nv_segmenter_done(&segmenter));
    while (!nv_segmenter_done(&segmenter)) {
        uint8_t *segment;
        uint32_t length = nv_segmenter_next(&segmenter, &segment);
        assert_true(segment >= bytes && segment + length <= bytes + frame->length);
    }
}

/* Each frame lies against an unreadable page, so an overrun shows without a sanitizer too. */
static void damaged_frames_are_handled_within_their_bounds(void **state) {
    (void)state;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    uint8_t *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(pages + page, page, PROT_READ | PROT_WRITE), 0);
    for (int round = 0; round < DAMAGED_ROUNDS; round++) {
        struct packet packet = random_packet(below(2) ? 2 : 200);
        struct frame frame;
        build(&frame, &packet, PARTIAL);
        damage(&frame);
        exercise(pages + page, &frame);
        exercise(pages + 2 * page - frame.length, &frame);
    }
    munmap(pages, 3 * page);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(super_frames_become_the_frames_a_nic_would_send, reseed),
        cmocka_unit_test_setup(partial_checksums_are_finished, reseed),
        cmocka_unit_test_setup(every_checksum_value_comes_out_right, reseed),
        cmocka_unit_test_setup(other_checksums_are_left_alone, reseed),
        cmocka_unit_test_setup(damaged_frames_are_handled_within_their_bounds, reseed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
