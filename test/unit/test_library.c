/* libnetvm, through its public header alone. */
#include <netvm.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define SOCKET "{\"socket\": {}}"
#define SUCCEEDS(call)                                                                             \
    do {                                                                                           \
        if ((call) < 0)                                                                            \
            fail_msg("%s", netvm_error());                                                         \
    } while (0)
#define FAILS(call, text)                                                                          \
    do {                                                                                           \
        assert_int_equal(call, NETVM_FAILED);                                                      \
        assert_non_null(strstr(netvm_error(), text));                                              \
    } while (0)

enum {
    LONG_WAIT = 20000,
    THREADS = 3,
    EACH_INJECTS = 20000,
};

static void add_program(struct netvm *vm, const char *name, const char *source, const char *more) {
    char path[] = "/tmp/netvm-test-XXXXXX.netil";
    FILE *file = fdopen(mkstemps(path, strlen(".netil")), "w");
    fputs(source, file);
    fclose(file);
    char json[256];
    snprintf(json, sizeof json, "{\"program\": \"%s\"%s}", path, more);
    int result = netvm_add_pe(vm, name, json);
    unlink(path);
    SUCCEEDS(result);
}

static struct netvm *with_socket(void) {
    struct netvm *vm = netvm_create();
    SUCCEEDS(netvm_add_port(vm, "app", SOCKET));
    return vm;
}

static void finish(struct netvm *vm, const char *expected_in_stats) {
    SUCCEEDS(netvm_stop(vm));
    assert_non_null(strstr(netvm_stats(vm), "\"mbufs_leaked\": 0"));
    assert_non_null(strstr(netvm_stats(vm), expected_in_stats));
    netvm_destroy(vm);
}

static void test_any_data_comes_back_through_a_queue(void **flags) {
    static char sent[100000];
    static char received[sizeof sent];
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (char)(i % 251);
    struct netvm *vm = with_socket();
    SUCCEEDS(netvm_add_pe(vm, "queue", "{\"queue\": {}, \"lcore\": 1}"));
    SUCCEEDS(netvm_link(vm, "app <-> queue"));
    SUCCEEDS(netvm_start(vm, **(unsigned **)flags, NULL));
    assert_int_equal(netvm_read(vm, "app", received, sizeof received, 0), NETVM_AGAIN);
    assert_int_equal(netvm_read(vm, "app", received, sizeof received, 20), NETVM_AGAIN);
    const int sizes[] = {0, 1, 2049, sizeof sent};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        SUCCEEDS(netvm_inject(vm, "app", sent, (size_t)sizes[i]));
        assert_int_equal(netvm_read(vm, "app", received, sizeof received, LONG_WAIT), sizes[i]);
        assert_memory_equal(received, sent, (size_t)sizes[i]);
    }
    char small[4];
    SUCCEEDS(netvm_inject(vm, "app", "too long", 8));
    assert_int_equal(netvm_read(vm, "app", small, sizeof small, -1), 8);
    SUCCEEDS(netvm_inject(vm, "app", "never read", 10));
    finish(vm, "\"held\": 1");
}

/* What it does before waiting must happen once, and its stack must last. */
static const char waiter[] =
    "segment .ports pull_input in pull_output out ends segment .metadata .datamem_size 1 ends "
    "segment .pull push 0 umload.8 inc1 dup push 0 mstore.8 pkt.wait in push 0 pstore.8 ret ends";

static void test_a_pull_handler_waits(void **flags) {
    struct netvm *vm = with_socket();
    SUCCEEDS(netvm_add_pe(vm, "queue", "{\"queue\": {}}"));
    add_program(vm, "waiter", waiter, "");
    SUCCEEDS(netvm_link(vm, "app -> queue -> waiter -> app"));
    SUCCEEDS(netvm_start(vm, **(unsigned **)flags, NULL));
    for (int round = 1; round <= 3; round++) {
        char bytes[2];
        assert_int_equal(netvm_read(vm, "app", bytes, sizeof bytes, 5), NETVM_AGAIN);
        SUCCEEDS(netvm_inject(vm, "app", "ab", 2));
        assert_int_equal(netvm_read(vm, "app", bytes, sizeof bytes, LONG_WAIT), 2);
        assert_memory_equal(bytes, ((char[]){(char)round, 'b'}), 2);
    }
    finish(vm, "\"sent\": 3");
}

static void test_reads_visit_every_replica(void **flags) {
    struct netvm *vm = with_socket();
    add_program(vm, "twice",
                "segment .ports pull_output out ends segment .metadata .datamem_size 1 ends "
                "segment .pull push 0 umload.8 inc1 dup push 3 mod push 0 mstore.8 "
                "dup push 3 jcmp.eq none exbuf.create none: ret ends",
                ", \"lcores\": [0, 1]");
    SUCCEEDS(netvm_link(vm, "twice -> app"));
    SUCCEEDS(netvm_start(vm, **(unsigned **)flags, NULL));
    const int lengths[] = {1, 2, 1, 2, NETVM_AGAIN, 1};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        assert_int_equal(netvm_read(vm, "app", NULL, 0, 0), lengths[i]);
    finish(vm, "\"created\": 5");
}

struct tally {
    struct netvm *vm;
    atomic_uint threads;
    uint32_t next[THREADS];
    unsigned disorder;
};

static void *inject_sequence(void *argument) {
    struct tally *tally = argument;
    for (uint32_t message[] = {tally->threads++, 0}; message[1] < EACH_INJECTS;)
        message[1] += netvm_inject(tally->vm, "app", message, sizeof message) != NETVM_AGAIN;
    return NULL;
}

static void check_sequence(void *user, const struct netvm_header *header, const uint8_t *bytes) {
    struct tally *tally = user;
    uint32_t message[2];
    memcpy(message, bytes, sizeof message);
    tally->disorder += header->caplen != sizeof message || !header->ts.tv_sec ||
                       message[1] != tally->next[message[0]]++;
}

static int by_input(void *user, struct netvm_packet *packet, unsigned input) {
    (void)user;
    (void)packet;
    return (int)input;
}

static void test_threads_inject_and_nothing_accepted_is_lost(void **flags) {
    struct tally tally = {.vm = with_socket()};
    const char *const sides[] = {"left", "right", NULL};
    SUCCEEDS(
        netvm_add_native(tally.vm, "pe", &(struct netvm_native){sides, sides, by_input, NULL}, 0));
    SUCCEEDS(netvm_link(tally.vm, "app <-> pe.right"));
    SUCCEEDS(netvm_on_packet(tally.vm, "app", check_sequence, &tally));
    SUCCEEDS(netvm_start(tally.vm, **(unsigned **)flags, NULL));
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, inject_sequence, &tally);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(netvm_wait(tally.vm, 1), 0);
    finish(tally.vm, "\"sent\": 60000");
    assert_int_equal(tally.disorder, 0);
}

static void *read_for_ever(void *vm) {
    return netvm_read(vm, "app", NULL, 0, -1) == NETVM_FAILED ? vm : NULL;
}

static void test_stopping_ends_a_read(void **flags) {
    struct netvm *vm = with_socket();
    SUCCEEDS(netvm_add_pe(vm, "queue", "{\"queue\": {}}"));
    SUCCEEDS(netvm_link(vm, "app <-> queue"));
    SUCCEEDS(netvm_start(vm, **(unsigned **)flags, NULL));
    pthread_t reader;
    void *result;
    pthread_create(&reader, NULL, read_for_ever, vm);
    usleep(20000);
    SUCCEEDS(netvm_stop(vm));
    pthread_join(reader, &result);
    assert_ptr_equal(result, vm);
    netvm_destroy(vm);
}

static void test_mistakes_are_errors(void **flags) {
    FAILS(netvm_link(NULL, "a -> b"), "NULL");
    struct netvm *vm = with_socket();
    FAILS(netvm_inject(vm, "app", "x", 1), "not been started");
    FAILS(netvm_on_packet(vm, "ap", NULL, NULL), "no socket port named 'ap'");
    FAILS(netvm_add_pe(vm, "pe", "{\"filtre\": \"\"}"), "pes.pe.filtre: unknown key");
    FAILS(netvm_start(vm, 0, NULL), "can only be destroyed");
    netvm_destroy(vm);

    vm = netvm_create();
    SUCCEEDS(netvm_add_port(vm, "nic", "{\"device\": \"net_nosuch0\"}"));
    SUCCEEDS(netvm_link(vm, "nic -> nic"));
    FAILS(netvm_start(vm, 0, NULL), "ports.nic: DPDK made no port");
    netvm_destroy(vm);

    vm = with_socket();
    SUCCEEDS(netvm_link(vm, "app -> app"));
    SUCCEEDS(netvm_start(vm, **(unsigned **)flags, NULL));
    assert_null(netvm_stats(vm));
    FAILS(netvm_read(vm, "app", NULL, 0, 0), "no pull output leads to 'app'");
    FAILS(netvm_inject(vm, "app", "x", 1 << 20), "limit");
    FAILS(netvm_link(vm, "app -> app"), "is running");
    SUCCEEDS(netvm_inject(vm, "app", "x", 1));
    finish(vm, "\"app/no_application\": 1");
}

int main(void) {
    int failures = 0;
    for (unsigned flags = 0; flags <= NETVM_INTERPRET; flags++) {
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(test_any_data_comes_back_through_a_queue, &flags),
            cmocka_unit_test_prestate(test_a_pull_handler_waits, &flags),
            cmocka_unit_test_prestate(test_reads_visit_every_replica, &flags),
            cmocka_unit_test_prestate(test_threads_inject_and_nothing_accepted_is_lost, &flags),
            cmocka_unit_test_prestate(test_stopping_ends_a_read, &flags),
            cmocka_unit_test_prestate(test_mistakes_are_errors, &flags),
        };
        failures += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return failures;
}
