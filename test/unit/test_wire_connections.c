/* How connections between runtimes begin, wait and end, on a simulated link and clock. */
#include "vi/wire/format.h"
#include "wire_rig.h"

#include <string.h>

#define NEAR (&rig->sides[0].vis[0])
#define FAR (&rig->sides[1].vis[0])

static int create(void **state) {
    *state = rig_create(1, 1500, 1500);
    return 0;
}

static int destroy(void **state) {
    rig_destroy(*state);
    return 0;
}

static struct entry *post(struct rig *rig, struct nv_vi *vi, enum netvm_vi_op op, uint32_t length) {
    return rig_post(
        rig, vi,
        (struct nv_vi_work){
            .op = op, .length = length, .remote_address = BASE, .remote_handle = HANDLE});
}

static void await_sends(struct rig *rig) {
    RIG_UNTIL(rig, NEAR->sends.completed == NEAR->sends.posted);
}

static void either_end_may_come_first_and_hang_up(void **state) {
    struct rig *rig = *state;
    rig->loses = rig->repeats = rig->reorders = 25;
    for (int round = 0; round < 64; round++) {
        const int first = round % 2;
        const bool as_peers = round & 2;
        const unsigned role = round & 4 ? NETVM_VI_SERVER : NETVM_VI_CLIENT;
        rig_dial(rig, first, 0, "name", as_peers ? NETVM_VI_PEER : role);
        rig_run(rig, random_below(&rig->seed, 300) * MILLISECOND);
        assert_false(NEAR->is_connected || FAR->is_connected);
        rig_dial(rig, !first, 0, "name", as_peers ? NETVM_VI_PEER : role ^ NETVM_VI_SERVER);
        RIG_UNTIL(rig, NEAR->is_connected && FAR->is_connected);
        const struct entry *receive = post(rig, FAR, NETVM_VI_RECEIVE, 10);
        const struct entry *send = post(rig, NEAR, NETVM_VI_SEND, 10);
        /* Hanging up at once must not hide that the message arrived. */
        RIG_UNTIL(rig, FAR->receives.completed == FAR->receives.posted);
        rig_disconnect(FAR);
        RIG_UNTIL(rig, !NEAR->is_connected);
        assert_int_equal(NEAR->ending, NETVM_VI_DISCONNECTED);
        assert_true(send->status == NETVM_VI_OK && receive->status == NETVM_VI_OK);
        assert_memory_equal(send->bytes, receive->bytes, 10);
    }
    assert_int_equal(rig_events(rig, 1, NV_WIRE_CONNECTIONS), 64);
}

static void names_and_roles_must_match(void **state) {
    struct rig *rig = *state;
    rig_dial(rig, 0, 0, "one", NETVM_VI_CLIENT);
    rig_dial(rig, 0, 1, "two", NETVM_VI_PEER);
    rig_dial(rig, 1, 0, "one", NETVM_VI_PEER);
    rig_dial(rig, 1, 1, "two", NETVM_VI_SERVER);
    rig_dial(rig, 1, 2, "three", NETVM_VI_PEER);
    rig_run(rig, 2 * TIMEOUT);
    assert_int_equal(rig_events(rig, 1, NV_WIRE_CONNECTIONS), 0);
    assert_true(rig_frames(rig, 1, NV_WIRE_NO_LISTENER) > 0);
    rig_disconnect(NEAR);
    rig_disconnect(&rig->sides[0].vis[1]);
    const uint64_t frames = rig->frames;
    rig_run(rig, TIMEOUT);
    assert_int_equal(rig->frames, frames);
}

static void a_server_learns_that_its_caller_gave_up(void **state) {
    struct rig *rig = *state;
    rig_dial(rig, 0, 0, "name", NETVM_VI_CLIENT);
    rig_dial(rig, 1, 0, "name", NETVM_VI_SERVER);
    RIG_UNTIL(rig, FAR->is_connected);
    assert_false(NEAR->is_connected);
    rig_disconnect(NEAR);
    rig_run(rig, 10 * MILLISECOND);
    assert_int_equal(FAR->ending, NETVM_VI_DISCONNECTED);
}

static void lose_an_accept(struct rig *rig, struct flight *flight) {
    if (flight->bytes[NV_WIRE_WRAPPING + 1] != NV_WIRE_ACCEPT)
        return;
    flight->size = 1;
    rig->meddle = NULL;
}

/* The caller has waited so long that its calls are further apart than the server's timeout. */
static void accept_in_vain(struct rig *rig) {
    rig->sides[1].settings.timeout = 100 * MILLISECOND;
    rig_restart(rig, 1);
    rig_dial(rig, 0, 0, "name", NETVM_VI_CLIENT);
    rig_run(rig, 500 * MILLISECOND);
    rig->meddle = lose_an_accept;
    rig_dial(rig, 1, 0, "name", NETVM_VI_SERVER);
    RIG_UNTIL(rig, !rig->meddle);
}

static void a_lost_accept_breaks_no_link(void **state) {
    struct rig *rig = *state;
    accept_in_vain(rig);
    rig_run(rig, 500 * MILLISECOND);
    assert_true(NEAR->is_connected && FAR->is_connected);
    assert_int_equal(rig_frames(rig, 0, NV_WIRE_DUPLICATE), 0);
}

static void a_lost_accept_does_not_hide_that_the_caller_gave_up(void **state) {
    struct rig *rig = *state;
    accept_in_vain(rig);
    rig_disconnect(NEAR);
    RIG_UNTIL(rig, !FAR->is_connected);
    assert_int_equal(FAR->ending, NETVM_VI_DISCONNECTED);
}

static void a_server_cannot_wait_for_a_host_that_is_no_peer(void **state) {
    struct rig *rig = *state;
    static const char *const hosts[] = {"192.0.2.3", "192.0.2.1", "192.0.2.02", "second", "::1"};
    for (size_t i = 0; i < NV_COUNT(hosts); i++) {
        const struct nv_vi_call call = {NEAR, "name", hosts[i], NETVM_VI_SERVER};
        assert_int_equal(nv_wire_dial(rig->sides[0].endpoint, &call, &NEAR->link), NV_VI_REFUSE);
    }
}

static void requests_and_results_take_turns(void **state) {
    struct rig *rig = *state;
    rig_connect(rig, 0);
    for (int i = 0; i < 200; i++)
        post(rig, FAR, NETVM_VI_READ, 20000);
    RIG_UNTIL(rig, FAR->sends.completed >= 10);
    post(rig, NEAR, NETVM_VI_WRITE, 8);
    await_sends(rig);
    assert_in_range(FAR->sends.completed, 10, 40);
    for (int i = 0; i < 400; i++)
        post(rig, NEAR, NETVM_VI_WRITE, 20000);
    RIG_UNTIL(rig, FAR->sends.completed == FAR->sends.posted);
    assert_in_range(NEAR->sends.completed, 100, 250);
}

static uint32_t datagrams_on_link(const struct rig *rig, uint32_t to) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < rig->on_link; i++)
        count += rig->link[i].to == to;
    return count;
}

static void descriptors_and_datagrams_on_the_way_are_limited(void **state) {
    struct rig *rig = *state;
    rig_connect(rig, 0);
    rig->delay = 2 * MILLISECOND;
    for (int i = 0; i < 200; i++)
        post(rig, NEAR, NETVM_VI_WRITE, 10000);
    uint32_t descriptors = 0;
    uint32_t datagrams = 0;
    for (int step = 0; step < 10000 && NEAR->sends.completed < NEAR->sends.posted; step++) {
        rig_step(rig);
        descriptors = NV_MAX(descriptors, NEAR->sends.taken - NEAR->sends.completed);
        datagrams = NV_MAX(datagrams, datagrams_on_link(rig, 1));
    }
    assert_int_equal(descriptors, 64);
    assert_int_equal(datagrams, 256);
}

static void a_send_waits_off_the_wire_for_a_receive(void **state) {
    struct rig *rig = *state;
    rig_connect(rig, 0);
    const struct entry *send = post(rig, NEAR, NETVM_VI_SEND, 100000);
    rig_run(rig, 3 * TIMEOUT);
    assert_true(NEAR->is_connected && !NEAR->sends.completed && rig->bytes < 10000);
    /* The news of the receive is lost. */
    rig->loses = 100;
    const struct entry *receive = post(rig, FAR, NETVM_VI_RECEIVE, 100000);
    rig_run(rig, MILLISECOND);
    rig->loses = 0;
    await_sends(rig);
    assert_memory_equal(send->bytes, receive->bytes, 100000);
}

static void an_idle_link_lasts_and_a_cut_one_breaks_in_time(void **state) {
    struct rig *rig = *state;
    rig_connect(rig, 0);
    rig->loses = 20;
    rig_run(rig, 20 * TIMEOUT);
    rig->loses = 0;
    post(rig, NEAR, NETVM_VI_WRITE, 1);
    await_sends(rig);
    rig->loses = 100;
    const struct entry *write = post(rig, NEAR, NETVM_VI_WRITE, 1);
    rig_run(rig, TIMEOUT * 9 / 10);
    assert_true(NEAR->is_connected && FAR->is_connected);
    rig_run(rig, TIMEOUT * 2 / 10);
    assert_true(NEAR->ending == NETVM_VI_LINK_BROKEN && FAR->ending == NETVM_VI_LINK_BROKEN);
    assert_int_equal(write->status, NETVM_VI_LINK_BROKEN);
    assert_int_equal(rig_events(rig, 0, NV_WIRE_BROKEN_LINKS), 1);
}

static void a_path_that_passes_only_small_frames_is_broken(void **state) {
    struct rig *rig = *state;
    rig->largest = 1400;
    rig_connect(rig, 0);
    post(rig, NEAR, NETVM_VI_WRITE, 5000);
    rig_run(rig, TIMEOUT * 12 / 10);
    assert_true(NEAR->ending == NETVM_VI_LINK_BROKEN && FAR->ending == NETVM_VI_LINK_BROKEN);
}

static void a_restarted_peer_is_noticed_before_the_timeout(void **state) {
    struct rig *rig = *state;
    rig_connect(rig, 0);
    rig_restart(rig, 1);
    /* The new connection has the old one's number at the far end. */
    rig_connect(rig, 1);
    post(rig, NEAR, NETVM_VI_WRITE, 8);
    rig_run(rig, 10 * MILLISECOND);
    assert_int_equal(NEAR->ending, NETVM_VI_LINK_BROKEN);
    assert_true(rig->sides[1].vis[1].is_connected);
    assert_memory_equal(rig->sides[1].vis[1].region, &(uint64_t){0}, 8);

    rig->sides[1].settings.mac[1]++;
    rig_restart(rig, 1);
    rig_run(rig, TIMEOUT / 2);
    assert_int_equal(rig->sides[0].vis[1].ending, NETVM_VI_LINK_BROKEN);
}

static void the_wait_before_resending_follows_the_round_trip(void **state) {
    struct rig *rig = *state;
    rig_connect(rig, 0);
    for (rig->delay = 60 * MILLISECOND; rig->delay > MILLISECOND; rig->delay /= 10) {
        uint64_t timeouts = 0;
        for (int i = 0; i < 60; i++) {
            timeouts = i == 10 ? rig_events(rig, 0, NV_WIRE_TIMEOUTS) : timeouts;
            post(rig, NEAR, NETVM_VI_WRITE, 1);
            await_sends(rig);
        }
        assert_int_equal(rig_events(rig, 0, NV_WIRE_TIMEOUTS), timeouts);
        const uint64_t start = rig->now;
        rig->loses = 100;
        post(rig, NEAR, NETVM_VI_WRITE, 1);
        rig_step(rig);
        rig->loses = 0;
        await_sends(rig);
        assert_in_range(rig->now - start, 4 * rig->delay, 5 * rig->delay);
    }
}

static void lose_one(struct rig *rig, struct flight *flight) {
    flight->size = 1;
    rig->meddle = NULL;
}

static void a_nak_repairs_a_loss_without_a_timeout(void **state) {
    struct rig *rig = *state;
    rig_connect(rig, 0);
    rig_run(rig, MILLISECOND);
    rig->meddle = lose_one;
    const struct entry *write = post(rig, NEAR, NETVM_VI_WRITE, 100000);
    await_sends(rig);
    assert_memory_equal(FAR->region, write->bytes, 100000);
    assert_int_equal(rig_events(rig, 0, NV_WIRE_TIMEOUTS), 0);
    assert_in_range(rig_events(rig, 0, NV_WIRE_RETRANSMITTED), 1, 16);
}

/* Posts 200,000 bytes of work, and returns when the first have arrived. */
static struct entry *begin(struct rig *rig, enum netvm_vi_op op) {
    struct entry *entry = post(rig, NEAR, op, 200000);
    const uint64_t bytes = rig->bytes;
    RIG_UNTIL(rig, rig->bytes > bytes + 50000);
    return entry;
}

static void memory_can_be_deregistered_in_mid_message(void **state) {
    struct rig *rig = *state;
    rig_connect(rig, 0);
    const struct entry *receive = post(rig, FAR, NETVM_VI_RECEIVE, 200000);
    struct entry *entry = begin(rig, NETVM_VI_SEND);
    entry->is_deregistered = true;
    await_sends(rig);
    assert_true(entry->status == NETVM_VI_BAD_HANDLE && receive->status == NETVM_VI_DENIED);

    struct entry *lost_receive = post(rig, FAR, NETVM_VI_RECEIVE, 200000);
    entry = begin(rig, NETVM_VI_SEND);
    lost_receive->is_deregistered = true;
    await_sends(rig);
    assert_true(entry->status == NETVM_VI_NOT_RECEIVED &&
                lost_receive->status == NETVM_VI_BAD_HANDLE);

    entry = begin(rig, NETVM_VI_READ);
    entry->is_deregistered = true;
    await_sends(rig);
    assert_int_equal(entry->status, NETVM_VI_BAD_HANDLE);

    for (enum netvm_vi_op op = NETVM_VI_WRITE; op <= NETVM_VI_READ; op++) {
        entry = begin(rig, op);
        FAR->rights &= ~(op == NETVM_VI_READ ? NETVM_VI_REMOTE_READ : NETVM_VI_REMOTE_WRITE);
        await_sends(rig);
        assert_int_equal(entry->status, NETVM_VI_DENIED);
    }

    /* One that loses its memory while it waits uses up no receive. */
    entry = post(rig, NEAR, NETVM_VI_SEND, 10);
    const struct entry *next = post(rig, NEAR, NETVM_VI_SEND, 20);
    rig_run(rig, MILLISECOND);
    entry->is_deregistered = true;
    receive = post(rig, FAR, NETVM_VI_RECEIVE, 20);
    await_sends(rig);
    assert_true(entry->status == NETVM_VI_BAD_HANDLE && next->status == NETVM_VI_OK);
    assert_memory_equal(receive->bytes, next->bytes, 20);
}

static void connections_are_limited_and_their_places_come_back(void **state) {
    struct rig *rig = *state;
    struct nv_wire_endpoint *endpoint = rig->sides[1].endpoint;
    const struct nv_vi_call call = {&rig->sides[1].vis[1], "none", "192.0.2.1", NETVM_VI_PEER};
    struct nv_vi_link *link = NULL;
    for (int i = 0; i < NV_WIRE_MAX_CONNECTIONS; i++)
        assert_int_equal(nv_wire_dial(endpoint, &call, &link), NV_VI_DIALLING);
    assert_int_equal(nv_wire_dial(endpoint, &call, &link), NV_VI_REFUSE);
    link->ops->close(link);
    rig_connect(rig, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, create, destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(either_end_may_come_first_and_hang_up),
        TEST(names_and_roles_must_match),
        TEST(a_server_learns_that_its_caller_gave_up),
        TEST(a_lost_accept_breaks_no_link),
        TEST(a_lost_accept_does_not_hide_that_the_caller_gave_up),
        TEST(a_server_cannot_wait_for_a_host_that_is_no_peer),
        TEST(requests_and_results_take_turns),
        TEST(descriptors_and_datagrams_on_the_way_are_limited),
        TEST(a_send_waits_off_the_wire_for_a_receive),
        TEST(an_idle_link_lasts_and_a_cut_one_breaks_in_time),
        TEST(a_path_that_passes_only_small_frames_is_broken),
        TEST(a_restarted_peer_is_noticed_before_the_timeout),
        TEST(the_wait_before_resending_follows_the_round_trip),
        TEST(a_nak_repairs_a_loss_without_a_timeout),
        TEST(memory_can_be_deregistered_in_mid_message),
        TEST(connections_are_limited_and_their_places_come_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
