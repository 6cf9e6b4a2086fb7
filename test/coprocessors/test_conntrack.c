#include "frames.h"

enum {
    FIND,
    TRACK,
    SET,
    DELETE
};
enum {
    STATUS,
    FLOW,
    DIRECTION,
    STATE,
    PROTOCOL,
    TRANSPORT,
    PAYLOAD,
    PAYLOAD_LENGTH,
    WORDS
};
enum {
    MISSING,
    FOUND,
    CREATED,
    RELATED,
    FULL,
    FRAGMENT,
    INVALID,
    NOT_IP
};
enum {
    UNREPLIED = 1,
    HANDSHAKE,
    ESTABLISHED,
    CLOSING,
    CLOSED
};

enum {
    CAPACITY = 16,
    CONVERSATIONS = 64,
};

static uint32_t send_frame(struct rig *rig, uint32_t operation, const struct frame *frame) {
    struct built_frame built = frame_build(frame);
    rig_set_packet(rig, built.bytes.items, built.bytes.count);
    nv_buffer_free(&built.bytes);
    rig_run(rig, operation);
    if (rig->r[STATUS] < FRAGMENT) {
        assert_int_equal(rig->r[PROTOCOL], frame->protocol);
        assert_int_equal(rig->r[TRANSPORT], built.transport);
        assert_int_equal(rig->r[PAYLOAD], built.payload);
        assert_int_equal(rig->r[PAYLOAD_LENGTH], built.end - built.payload);
    }
    return rig->r[STATUS];
}

/* Conversations differ from each other in as little as possible. */
static struct frame conversation_frame(uint32_t number, bool from_server) {
    bool ipv6 = number & 4;
    uint8_t icmp = ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
    struct frame frame = {
        .ipv6 = ipv6,
        .protocol = (uint8_t[]){IPPROTO_TCP, IPPROTO_UDP, icmp, IPPROTO_GRE}[number % 4],
        .flags = TH_ACK,
    };
    uint32_t variant = number / 8;
    bool by_address = frame.protocol == IPPROTO_GRE;
    frame.hosts[from_server] = by_address ? 2 * variant : 1 + variant % 2;
    frame.hosts[!from_server] = by_address ? 7 : 2 - variant % 2;
    frame.ports[from_server] = 1000 + variant / 2;
    frame.ports[!from_server] = 80;
    if (frame.protocol == icmp) {
        frame.ports[0] = variant / 2;
        frame.flags = ipv6 ? 128 + from_server : 8 * !from_server;
    }
    frame_vary(&frame);
    return frame;
}

static struct frame error_about(const struct frame *quoted) {
    return (struct frame){
        .ipv6 = quoted->ipv6,
        .protocol = quoted->ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP,
        .hosts = {99, quoted->hosts[0]},
        .flags = quoted->ipv6 ? 2 : 11,
        .quoted = quoted,
    };
}

TEST(bad_parameters_are_located) {
    expect_refusal("conntrack", "{'capacity': 7}", "capacity: ");
    expect_refusal("conntrack", "{'timeouts': 5}", "timeouts: expected an object");
    expect_refusal("conntrack", "{'timeouts': {'udp': 0}}", "timeouts.udp: expected a number");
    expect_refusal("conntrack", "{'timeouts': {'upd': 1}}", "timeouts.upd: unknown key");
}

static void expect_tcp(struct rig *rig, bool from_server, uint8_t flags, uint32_t status,
                       uint32_t state) {
    struct frame frame = conversation_frame(0, from_server);
    frame.flags = flags;
    assert_int_equal(send_frame(rig, status == CREATED ? TRACK : FIND, &frame), status);
    assert_int_equal(rig->r[STATE], state);
    assert_int_equal(rig->r[DIRECTION], from_server);
}

TEST(follows_a_tcp_connection) {
    struct rig rig;
    rig_open(&rig, builtin("conntrack"), "{}");
    expect_tcp(&rig, false, TH_SYN, MISSING, 0);
    expect_tcp(&rig, false, TH_SYN, CREATED, UNREPLIED);
    expect_tcp(&rig, true, TH_SYN | TH_ACK, FOUND, HANDSHAKE);
    expect_tcp(&rig, false, TH_ACK, FOUND, ESTABLISHED);
    expect_tcp(&rig, false, TH_SYN | TH_FIN, INVALID, 0);
    expect_tcp(&rig, false, 0, INVALID, 0);
    expect_tcp(&rig, true, TH_RST, FOUND, CLOSED);
    expect_tcp(&rig, false, TH_ACK, FOUND, CLOSED);
    expect_tcp(&rig, true, TH_ACK, FOUND, ESTABLISHED);
    expect_tcp(&rig, false, TH_FIN | TH_ACK, FOUND, CLOSING);
    expect_tcp(&rig, true, TH_FIN | TH_ACK, FOUND, CLOSED);
    expect_tcp(&rig, false, TH_ACK, FOUND, CLOSED);
    expect_tcp(&rig, false, TH_SYN, MISSING, 0);
    expect_tcp(&rig, false, TH_SYN, CREATED, UNREPLIED);
    assert_int_equal(rig_counter(&rig, "flows"), 1);
    assert_int_equal(rig_counter(&rig, "invalid"), 2);
    rig_close(&rig);
}

TEST(a_full_table_keeps_its_flows_and_reuses_expired_ones) {
    struct rig rig;
    rig_open(&rig, builtin("conntrack"), "{'capacity': 64}");
    struct frame frame = conversation_frame(1, false);
    for (uint32_t generation = 0; generation < 3; generation++) {
        for (uint32_t i = 0; i < 2 * 65; i++) {
            frame.ports[0] = 100 * generation + i % 65;
            assert_int_equal(send_frame(&rig, TRACK, &frame),
                             i % 65 == 64 ? FULL : (i < 65 ? CREATED : FOUND));
        }
        rig.time += 32 * NV_NANOSECONDS;
    }
    assert_int_equal(rig_counter(&rig, "full"), 6);
    assert_int_equal(rig_counter(&rig, "expired"), 128);
    rig_close(&rig);
}

TEST(fragments_and_stray_errors_join_no_flow) {
    struct rig rig;
    rig_open(&rig, builtin("conntrack"), "{}");
    for (uint32_t number = 1; number < 8; number += 4) {
        struct frame frame = conversation_frame(number, false);
        struct frame error = error_about(&frame);
        assert_int_equal(send_frame(&rig, TRACK, &error), MISSING);
        frame.more_fragments = true;
        assert_int_equal(send_frame(&rig, TRACK, &frame), CREATED);
        assert_int_equal(send_frame(&rig, TRACK, &error), RELATED);
        error.hosts[1]++;
        assert_int_equal(send_frame(&rig, TRACK, &error), MISSING);
        error.hosts[1]--;
        frame.fragment_offset = 1;
        assert_int_equal(send_frame(&rig, TRACK, &frame), FRAGMENT);
        assert_int_equal(send_frame(&rig, TRACK, &error), MISSING);
    }
    rig_set_packet(&rig, (uint8_t[60]){[12] = 0x08, 0x06}, 60);
    rig_run(&rig, TRACK);
    assert_int_equal(rig.r[STATUS], NOT_IP);
    assert_int_equal(rig_counter(&rig, "created"), 2);
    rig_close(&rig);
}

TEST(a_million_flows_fit_160_megabytes) {
    struct rig rig;
    rig_open(&rig, builtin("conntrack"), "{'capacity': 1048576}");
    assert_in_range(rig.shape.dpdk_bytes, 0, 160000000);
    rig_close(&rig);
}

struct model_flow {
    uint64_t deadline; /* 0 if there is no flow */
    uint32_t number, word;
    bool opened_by_server;
    struct {
        bool sent, acknowledged, finished, reset;
    } client, server;
};

struct model {
    struct rig rig;
    struct rig twin; /* gets no hints, and must give the same flow numbers */
    uint64_t now;
    uint64_t hints[CONVERSATIONS];
    struct model_flow flows[CONVERSATIONS];
};

static uint32_t model_state(const struct model_flow *flow) {
    if (flow->client.reset || flow->server.reset ||
        (flow->client.finished && flow->server.finished))
        return CLOSED;
    if (!flow->client.sent || !flow->server.sent)
        return UNREPLIED;
    if (!flow->client.acknowledged || !flow->server.acknowledged)
        return HANDSHAKE;
    return flow->client.finished || flow->server.finished ? CLOSING : ESTABLISHED;
}

static const char model_parameters[] =
    "{'capacity': 16, 'timeouts': {'tcp_opening': 5, 'tcp_established': 40, 'tcp_closing': 9,"
    "'tcp_closed': 2, 'udp': 12, 'icmp': 4, 'other': 7, 'unreplied': 3}}";

static uint64_t model_deadline(uint64_t now, uint8_t protocol, uint32_t state) {
    uint64_t seconds = 4;
    if (protocol == IPPROTO_TCP)
        seconds = (uint64_t[]){0, 5, 5, 40, 9, 2}[state];
    else if (protocol == IPPROTO_UDP || protocol == IPPROTO_GRE)
        seconds = state == UNREPLIED ? 3 : (protocol == IPPROTO_UDP ? 12 : 7);
    uint64_t unit = 1;
    while (2 * unit <= seconds * NV_NANOSECONDS / 16)
        unit *= 2;
    return NV_ROUND_UP(now + seconds * NV_NANOSECONDS, unit);
}

static uint32_t model_member(struct model *model, struct model_flow *flow, uint32_t operation,
                             const struct frame *frame, bool from_server) {
    uint8_t flags = frame->protocol == IPPROTO_TCP ? frame->flags : TH_ACK;
    __auto_type sender = from_server ? &flow->server : &flow->client;
    bool is_new = flow->deadline <= model->now ||
                  (flags == TH_SYN && (model_state(flow) == CLOSED || sender->finished));
    if (is_new) {
        if (operation == FIND)
            return MISSING;
        *flow = (struct model_flow){.opened_by_server = from_server};
        uint32_t live = 0;
        for (int i = 0; i < CONVERSATIONS; i++)
            live += model->flows[i].deadline > model->now;
        if (live == CAPACITY)
            return FULL;
    }
    sender->sent = true;
    sender->acknowledged |= (flags & TH_ACK) != 0;
    sender->finished |= (flags & TH_FIN) != 0;
    sender->reset = flags & TH_RST;
    flow->deadline = model_deadline(model->now, frame->protocol, model_state(flow));
    return is_new ? CREATED : FOUND;
}

/* The hint is fresh, left over from this or another conversation, or made up. */
static void choose_hint(struct model *model, uint32_t number, const struct frame *frame) {
    struct rig *rig = &model->rig;
    if (random_below(2)) {
        struct built_frame built = frame_build(frame);
        rig_set_packet(rig, built.bytes.items, built.bytes.count);
        nv_buffer_free(&built.bytes);
        struct netvm_call calls[NETVM_MAX_BULK];
        uint32_t count = 1 + random_below(NETVM_MAX_BULK);
        calls[0] = rig_call(rig, TRACK);
        for (uint32_t i = 1; i < count; i++)
            calls[i] = calls[0];
        rig->shape.operations[TRACK].advise(rig->user, calls, count);
        model->hints[number] = calls[count - 1].hint;
        assert_true(model->hints[number] || model->flows[number].deadline <= model->now);
    }
    rig->hint = model->hints[random_below(4) ? number : random_below(CONVERSATIONS)];
    if (!random_below(8))
        rig->hint = (uint64_t)random_below(2 * CAPACITY) << 32 * random_below(2);
}

static void run_on_both(struct model *model, uint32_t operation) {
    memcpy(model->twin.r, model->rig.r, sizeof model->rig.r);
    rig_run(&model->rig, operation);
    rig_run(&model->twin, operation);
}

static void check_and_edit(struct model *model, struct model_flow *flow, bool from_server) {
    uint32_t *r = model->rig.r;
    if (r[STATUS] == CREATED)
        flow->number = r[FLOW];
    assert_in_range(r[FLOW], 0, CAPACITY - 1);
    for (struct model_flow *other = model->flows; other < model->flows + CONVERSATIONS; other++)
        assert_int_equal(other->deadline > model->now && other->number == r[FLOW], other == flow);
    assert_int_equal(r[DIRECTION], from_server != flow->opened_by_server);
    assert_int_equal(r[STATE], model_state(flow));
    assert_int_equal(r[WORDS + 7], flow->word);
    flow->word = r[WORDS + 7] = random_word();
    run_on_both(model, SET);
    assert_int_equal(r[STATUS], FOUND);
    if (!random_below(40)) {
        flow->deadline = 0;
        run_on_both(model, DELETE);
        assert_int_equal(r[STATUS], FOUND);
        run_on_both(model, SET);
        assert_int_equal(r[STATUS], MISSING);
    }
}

static void step(struct model *model) {
    static const uint8_t flags[] = {TH_ACK, TH_ACK, TH_ACK,          TH_ACK,         TH_ACK,
                                    TH_SYN, TH_RST, TH_SYN | TH_ACK, TH_FIN | TH_ACK};
    uint32_t number = random_below(random_below(2) ? 8 : CONVERSATIONS);
    struct model_flow *flow = &model->flows[number];
    bool from_server = random_below(2);
    bool as_error = !random_below(10);
    uint32_t operation = random_below(2);
    struct frame frame = conversation_frame(number, from_server);
    if (frame.protocol == IPPROTO_TCP)
        frame.flags = flags[random_below(NV_COUNT(flags))];
    struct frame sent = as_error ? error_about(&frame) : frame;
    choose_hint(model, number, &sent);

    /* Time mostly creeps forwards, but may leap, or step back. */
    uint64_t time = model->now + random_below(200000000) - 50000000;
    model->rig.time = model->twin.time = time + (random_below(500) ? 0 : 10 * NV_NANOSECONDS);
    model->now = NV_MAX(model->now, model->rig.time);
    uint32_t expected = as_error ? (flow->deadline > model->now ? RELATED : MISSING)
                                 : model_member(model, flow, operation, &frame, from_server);
    assert_int_equal(send_frame(&model->rig, operation, &sent), expected);
    send_frame(&model->twin, operation, &sent);
    assert_memory_equal(model->rig.r, model->twin.r, sizeof model->rig.r);
    if (expected != MISSING && expected != FULL)
        check_and_edit(model, flow, from_server != as_error);
}

TEST(agrees_with_a_model_whatever_the_hints) {
    struct model model = {.now = 1700000000 * NV_NANOSECONDS};
    rig_open(&model.rig, builtin("conntrack"), "%s", model_parameters);
    rig_open(&model.twin, builtin("conntrack"), "%s", model_parameters);
    for (int round = 0; round < 20000; round++)
        step(&model);
    assert_true(rig_counter(&model.rig, "full") > 100);
    assert_true(rig_counter(&model.rig, "expired") > 100);
    rig_close(&model.twin);
    rig_close(&model.rig);
}

TEST(survives_damaged_frames) {
    struct rig rig;
    rig_open(&rig, builtin("conntrack"), "{'capacity': 100}");
    for (int round = 0; round < 20000; round++) {
        rig_set_damaged_frame(&rig);
        rig.time += NV_NANOSECONDS;
        rig_run(&rig, TRACK);
        assert_true(rig.r[PAYLOAD] + (uint64_t)rig.r[PAYLOAD_LENGTH] <= rig.packet->length);
    }
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_parameters_are_located),
        cmocka_unit_test(follows_a_tcp_connection),
        cmocka_unit_test(a_full_table_keeps_its_flows_and_reuses_expired_ones),
        cmocka_unit_test(fragments_and_stray_errors_join_no_flow),
        cmocka_unit_test(a_million_flows_fit_160_megabytes),
        cmocka_unit_test(agrees_with_a_model_whatever_the_hints),
        cmocka_unit_test(survives_damaged_frames),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
