/* What one client can cost the VI NIC, and the parts of the interface that must never change. */
#include "harness.h"
#include "vi/nic.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PLACE_SIZE = 2048, /* in the arena, for a completion queue or a VI */
    SLEEPERS = 4 * NV_VI_WAKEUPS,
};

static struct nv_vi_nic nic;
static struct nv_vi_client *client;
static int bell[2];

static void ask(struct nv_vi_request request, int fd) {
    assert_string_equal(nv_vi_answer(&nic, &client, &request, fd).message, "");
}

static int attach(void **state __attribute__((unused))) {
    int arena = memfd_create("test", MFD_ALLOW_SEALING);
    assert_true(ftruncate(arena, NV_VI_ARENA_SIZE) == 0 &&
                fcntl(arena, F_ADD_SEALS, F_SEAL_SHRINK) == 0 &&
                socketpair(AF_UNIX, SOCK_STREAM, 0, bell) == 0);
    nv_vi_nic_init(&nic);
    client = NULL;
    ask((struct nv_vi_request){NV_VI_HELLO, .number = NV_VI_VERSION}, arena);
    for (uint32_t i = 0; i < NV_VI_MAX_CQS; i++)
        ask((struct nv_vi_request){NV_VI_CREATE_CQ, i, .offset = (1ULL + i) * PLACE_SIZE}, bell[0]);
    return close(arena);
}

static int detach(void **state __attribute__((unused))) {
    nv_vi_remove_client(client);
    return close(bell[0]) | close(bell[1]);
}

static struct nv_vi *create(uint32_t number) {
    ask((struct nv_vi_request){NV_VI_CREATE, number,
                               .offset = (1ULL + NV_VI_MAX_CQS + number) * PLACE_SIZE,
                               .cqs = {number % NV_VI_MAX_CQS, number % NV_VI_MAX_CQS}},
        -1);
    return client->vis[number];
}

/* The send completes at once, as the VI is not connected. */
static void arm_and_send(uint32_t number) {
    const struct nv_vi_queue *sends = &client->vis[number]->queues[NV_VI_SENDS];
    client->cqs[number].block->is_armed = 1;
    sends->ring.slots[sends->taken & sends->ring.mask].sequence = sends->taken + 1;
    client->doorbells->words[0] |= 1U << number;
    client->doorbells->summary = 1;
}

static void a_round_has_few_wakeups_and_the_queues_take_turns(void **state
                                                              __attribute__((unused))) {
    for (uint32_t i = 0; i < SLEEPERS; i++)
        create(i);
    uint32_t waited[SLEEPERS] = {0};
    for (uint32_t round = 0; round < SLEEPERS; round++) {
        for (uint32_t i = 0; i < SLEEPERS; i++)
            arm_and_send(i);
        assert_true(nv_vi_poll(&nic, true));
        assert_int_equal(nic.counters.wakeups, (round + 1) * NV_VI_WAKEUPS);
        for (uint32_t i = 0; i < SLEEPERS; i++) {
            waited[i] = client->cqs[i].block->is_armed ? waited[i] + 1 : 0;
            assert_in_range(waited[i], 0, SLEEPERS / NV_VI_WAKEUPS);
        }
    }
    /* What is owed is paid while the run stops too, but not to a queue that has gone. */
    ask((struct nv_vi_request){NV_VI_DESTROY, .number = 0}, -1);
    ask((struct nv_vi_request){NV_VI_DESTROY_CQ, .number = 0}, -1);
    while (nv_vi_poll(&nic, false))
        continue;
    for (uint32_t i = 1; i < SLEEPERS; i++)
        assert_false(client->cqs[i].block->is_armed);
}

static struct nv_vi *serve(uint32_t number, const char *address, int64_t milliseconds) {
    struct nv_vi *vi = create(number);
    struct nv_vi_request request = {NV_VI_CONNECT, number, .how = NETVM_VI_SERVER | NETVM_VI_ASYNC,
                                    .milliseconds = milliseconds};
    snprintf(request.name, sizeof request.name, "%s", address);
    ask(request, -1);
    return vi;
}

static void a_search_passes_few_of_the_vis_that_wait(void **state __attribute__((unused))) {
    char name[16];
    for (uint32_t i = 0; i < NV_VI_MAX_VIS; i++) {
        snprintf(name, sizeof name, "%u", i);
        const struct nv_vi *vi = serve(i, name, -1);
        assert_ptr_equal(nv_vi_find_server(&nic, name, NULL), vi);
        uint32_t length = 0;
        for (vi = TAILQ_FIRST(vi->waiting); vi; vi = TAILQ_NEXT(vi, in_waiting))
            length++;
        assert_in_range(length, 1, 20);
    }
}

static void the_server_that_has_waited_longest_is_found(void **state __attribute__((unused))) {
    const struct nv_vi *servers[] = {serve(0, "name", 1000000), serve(1, "name@*", 2000000),
                                     serve(2, "name", -1)};
    for (size_t i = 0; i < NV_COUNT(servers); i++) {
        assert_ptr_equal(nv_vi_find_server(&nic, "name", NULL), servers[i]);
        assert_ptr_equal(nv_vi_find_server(&nic, "name", "192.0.2.1"), i < 2 ? servers[1] : NULL);
        if (i < 2)
            assert_true(nv_vi_expire(&nic, servers[i]->deadline) == servers[i + 1]->deadline);
    }
    assert_true(isinf(servers[2]->deadline));
}

/* Programs that are already built rely on these. */
static void the_public_numbers_and_layouts_stay(void **state __attribute__((unused))) {
    assert_int_equal(NETVM_VI_DENIED, 6);
    assert_int_equal(NETVM_VI_NO_RUNTIME, 16);
    assert_int_equal(NETVM_VI_DISCONNECT, 8);
    assert_int_equal(sizeof(struct netvm_vi_completion), 24);
    assert_int_equal(sizeof(struct netvm_vi_options), 40);
    assert_int_equal(sizeof(struct netvm_vi_segment), 24);
    assert_int_equal(sizeof(struct netvm_vi_descriptor), 56);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, attach, detach)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_round_has_few_wakeups_and_the_queues_take_turns),
        TEST(a_search_passes_few_of_the_vis_that_wait),
        TEST(the_server_that_has_waited_longest_is_found),
        cmocka_unit_test(the_public_numbers_and_layouts_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
