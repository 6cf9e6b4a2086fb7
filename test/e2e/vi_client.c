/* The clients of test_vi.py that must be quick, threaded, or processes of their own. */
#include "client/client.h"

#include <linux/seccomp.h>
#include <poll.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    DEPTH = 32,
    PAGE = 4096,
    ROUNDS = 40,
    OUTCOMES = 500,
    GUARD = 0x5a,
};

static struct netvm_vi_nic *nic;
static struct netvm_vi_cq *cq;
static struct netvm_vi *vi;
static uint8_t
    *pages; /* three, of which all but 8 bytes at each end of the middle one are registered */
static uint64_t *words, handle;

#define require(condition) ((condition) ? (void)0 : fail(#condition))

static void fail(const char *condition) {
    fprintf(stderr, "not so: %s (%s)\n", condition, netvm_vi_error());
    exit(1);
}

static struct netvm_vi *connected(const char *name) {
    struct netvm_vi *made =
        netvm_vi_create(nic, &(struct netvm_vi_options){cq, cq, 2 * DEPTH, DEPTH, 0, 0});
    require(made && netvm_vi_connect(made, name, NETVM_VI_CLIENT, 30000) == 0);
    return made;
}

static void post(enum netvm_vi_op op, uint64_t *word, uint64_t context) {
    const struct netvm_vi_segment segment = {word, handle, sizeof *word};
    const struct netvm_vi_descriptor descriptor = {
        .context = context, .op = op, .segment_count = 1, .segments = &segment};
    require(netvm_vi_post(vi, &descriptor, 1) == 1);
}

static void send_number(uint64_t number) {
    words[number % DEPTH] = number;
    post(NETVM_VI_RECEIVE, &words[DEPTH + number % DEPTH], number);
    post(NETVM_VI_SEND, &words[number % DEPTH], number);
}

/* Checks that the numbers come back in order, and returns whether this was one. */
static bool is_echo(const struct netvm_vi_completion *completion) {
    static uint64_t expected;
    require(completion && completion->status == NETVM_VI_OK && completion->vi == vi);
    if (completion->op != NETVM_VI_RECEIVE)
        return false;
    require(completion->context == expected && words[DEPTH + expected % DEPTH] == expected);
    expected++;
    return true;
}

static bool input_has_ended(void) {
    return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) > 0;
}

static void stream(void) {
    uint64_t sent = 0;
    while (sent < DEPTH)
        send_number(sent++);
    puts("ready");
    fflush(stdout);
    for (uint64_t received = 0; received < sent;) {
        struct netvm_vi_completion completion;
        require(netvm_vi_wait(cq, &completion, 1, 30000) == 1);
        if (is_echo(&completion) && ++received && !input_has_ended())
            send_number(sent++);
    }
    printf("%lu\n", sent);
}

/* The kernel ends a process in this mode at any call but read, write and exit. */
static void silent(void) {
    require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    for (uint64_t number = 0; number < ROUNDS; number++) {
        send_number(number);
        for (struct netvm_vi_completion completion;
             !netvm_vi_poll(cq, &completion, 1) || !is_echo(&completion);)
            continue;
    }
    syscall(SYS_exit, write(STDOUT_FILENO, "done\n", 5) != 5);
}

static void on_completion(void *finished, const struct netvm_vi_completion *completion) {
    if (!is_echo(completion))
        return;
    send_number(completion->context + 1);
    if (completion->context == ROUNDS) {
        netvm_vi_destroy(vi);
        require(netvm_vi_cq_destroy(cq) == -NETVM_VI_INVALID);
        sem_post(finished);
    }
}

static void callbacks(void) {
    sem_t finished;
    sem_init(&finished, 0, 0);
    send_number(0);
    require(netvm_vi_on_completion(cq, on_completion, &finished) == 0);
    sem_wait(&finished);
    require(netvm_vi_cq_destroy(cq) == 0);
    puts("done");
}

/* Flips the posted descriptors between sound and not, while the runtime reads them. */
static void flip_descriptors(uint32_t *seed) {
    for (int queue = 0; queue < 2; queue++) {
        for (uint32_t place = 0; place <= vi->queues[queue].ring.mask; place++) {
            volatile struct nv_vi_slot *slot = &vi->queues[queue].ring.slots[place];
            int choice = rand_r(seed) % 8;
            slot->address = (uintptr_t)words + (choice == 0 ? PAGE - 16 : choice == 1 ? -8 : 0);
            slot->length = choice == 2 ? PAGE : choice == 3 ? UINT32_MAX : 8;
            slot->segment_count = choice == 4 ? 1000000 : 1;
        }
    }
}

static void rewrite(void) {
    uint32_t seed = 1;
    memset(pages, GUARD, 3 * (size_t)PAGE);
    memset(words, 0, PAGE - 16);
    const struct netvm_vi_segment segment = {words, handle, 8};
    for (unsigned outcomes[2] = {0}; outcomes[0] < OUTCOMES || outcomes[1] < OUTCOMES;) {
        for (uint32_t op = NETVM_VI_SEND; op <= NETVM_VI_RECEIVE; op++)
            while (netvm_vi_post(
                vi,
                &(struct netvm_vi_descriptor){.op = op, .segment_count = 1, .segments = &segment},
                1))
                continue;
        flip_descriptors(&seed);
        for (struct netvm_vi_completion completion; netvm_vi_poll(cq, &completion, 1);) {
            require(completion.status || completion.length == 8);
            outcomes[completion.status != NETVM_VI_OK]++;
        }
    }
    require(netvm_vi_disconnect(vi) == 0);
    for (uint8_t *byte = pages; byte < pages + 3 * (size_t)PAGE; byte++)
        require(*byte ==
                (byte < pages + PAGE + 8 || byte >= pages + 2 * (size_t)PAGE - 8 ? GUARD : 0));
    puts("done");
}

int main(int argc, char **argv) {
    require(argc >= 3 && (nic = netvm_vi_open(NULL)));
    require((cq = netvm_vi_cq_create(nic, 8 * DEPTH)) &&
            (pages = netvm_vi_alloc(nic, 3 * (size_t)PAGE)));
    words = (uint64_t *)(pages + PAGE + 8);
    require(netvm_vi_register(nic, words, PAGE - 16, 0, NETVM_VI_LOCAL_WRITE, &handle) == 0);
    for (int i = 2; i < argc; i++)
        vi = connected(argv[i]);
    if (strcmp(argv[1], "stream") == 0) {
        stream();
    } else if (strcmp(argv[1], "silent") == 0) {
        silent();
    } else if (strcmp(argv[1], "callbacks") == 0) {
        callbacks();
    } else if (strcmp(argv[1], "rewrite") == 0) {
        rewrite();
    } else {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    netvm_vi_close(nic);
    return 0;
}
