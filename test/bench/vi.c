/*
 * An application on a VI, and the same on a UNIX datagram socket to a second process.
 *
 *     bench_vi vi|unix|unix-polling latency|rate SECONDS SERVER_CPU [IDLE_VIS]
 *
 * It prints how many messages took how long. The VI's pipeline has the ports "echo" and "sink".
 */
#include "base/clock.h"
#include "netvm_vi.h"

#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    BATCH = 64,
    DEPTH = 512,
    IDLE_DEPTH = 16,
    ROUNDS_PER_LOOK = 64,
};

struct message {
    uint64_t number, padding[7];
};

static struct netvm_vi_cq *cq;
static struct netvm_vi *vi;
static struct message *messages;
static uint64_t handle, count;
static int unix_socket, unix_flags;

#define require(condition) ((condition) ? (void)0 : fail(#condition))

static void fail(const char *condition) {
    fprintf(stderr, "not so: %s (%s)\n", condition, netvm_vi_error());
    exit(1);
}

static void vi_round_trip(void) {
    const struct netvm_vi_segment segments[] = {{&messages[0], handle, sizeof *messages},
                                                {&messages[1], handle, sizeof *messages}};
    const struct netvm_vi_descriptor descriptors[] = {
        {.op = NETVM_VI_RECEIVE, .segment_count = 1, .segments = &segments[1]},
        {.op = NETVM_VI_SEND, .segment_count = 1, .segments = &segments[0]}};
    struct netvm_vi_completion done[2];
    messages[0] = (struct message){.number = ++count};
    require(netvm_vi_post(vi, descriptors, 2) == 2);
    for (int taken = 0; taken < 2;)
        taken += netvm_vi_poll(cq, done + taken, 2 - taken);
    require(!done[0].status && !done[1].status && messages[1].number == count);
}

static uint64_t completed;

static void vi_await(uint64_t wanted) {
    while (completed < wanted) {
        struct netvm_vi_completion done[BATCH];
        for (int i = 0, taken = netvm_vi_poll(cq, done, BATCH); i < taken; i++, completed++)
            require(!done[i].status);
    }
}

static void vi_send_batch(void) {
    struct netvm_vi_segment segments[BATCH];
    struct netvm_vi_descriptor descriptors[BATCH];
    vi_await(NV_MAX(count + BATCH, DEPTH) - DEPTH);
    for (int i = 0; i < BATCH; i++) {
        struct message *message = &messages[count % DEPTH];
        *message = (struct message){.number = ++count};
        segments[i] = (struct netvm_vi_segment){message, handle, sizeof *message};
        descriptors[i] = (struct netvm_vi_descriptor){
            .op = NETVM_VI_SEND, .segment_count = 1, .segments = &segments[i]};
    }
    require(netvm_vi_post(vi, descriptors, BATCH) == BATCH);
}

/* The idle VIs are connected in pairs, and have a receive posted. */
static struct netvm_vi_nic *open_vi(const char *port, long idle) {
    struct netvm_vi_nic *nic = netvm_vi_open(NULL);
    require(nic && (messages = netvm_vi_alloc(nic, DEPTH * sizeof *messages)));
    require(!netvm_vi_register(nic, messages, DEPTH * sizeof *messages, 0, NETVM_VI_LOCAL_WRITE,
                               &handle));
    require(cq = netvm_vi_cq_create(nic, 2 * DEPTH + 2 + (uint32_t)idle * (2 * IDLE_DEPTH + 2)));
    for (long i = 0; i < idle; i++) {
        require(vi = netvm_vi_create(
                    nic, &(struct netvm_vi_options){cq, cq, IDLE_DEPTH, IDLE_DEPTH, 0, 0}));
        require(netvm_vi_post(vi, &(struct netvm_vi_descriptor){.op = NETVM_VI_RECEIVE}, 1));
        require(!netvm_vi_connect(vi, "idle", NETVM_VI_PEER | NETVM_VI_ASYNC, -1));
    }
    for (struct netvm_vi_completion done; idle; idle--)
        require(netvm_vi_wait(cq, &done, 1, 1000) == 1 && !done.status);
    require(vi = netvm_vi_create(nic, &(struct netvm_vi_options){cq, cq, DEPTH, DEPTH, 0, 0}));
    require(!netvm_vi_connect(vi, port, NETVM_VI_CLIENT, 1000));
    return nic;
}

static void unix_receive(struct message *message) {
    while (recv(unix_socket, message, sizeof *message, unix_flags) < 0)
        continue;
}

static void unix_round_trip(void) {
    struct message message = {.number = ++count};
    require(send(unix_socket, &message, sizeof message, 0) == sizeof message);
    message.number = 0;
    unix_receive(&message);
    require(message.number == count);
}

static struct message batch[BATCH];
static struct mmsghdr headers[BATCH];

static void unix_send_batch(void) {
    for (int i = 0; i < BATCH; i++)
        batch[i] = (struct message){.number = ++count};
    for (int sent = 0; sent < BATCH;) {
        int more = sendmmsg(unix_socket, headers + sent, BATCH - sent, unix_flags);
        sent += NV_MAX(more, 0);
    }
}

/* Both end at a message numbered 0. */
static void unix_echo(void) {
    for (struct message message; unix_receive(&message), message.number;)
        require(send(unix_socket, &message, sizeof message, 0) == sizeof message);
}

static void unix_sink(void) {
    for (;;) {
        int taken = recvmmsg(unix_socket, headers, BATCH, MSG_WAITFORONE | unix_flags, NULL);
        for (int i = 0; i < taken; i++) {
            if (!batch[i].number)
                return;
            require(batch[i].number == ++count);
        }
    }
}

static void start_unix_server(void (*serve)(void), int cpu) {
    static struct iovec vectors[BATCH];
    for (int i = 0; i < BATCH; i++) {
        vectors[i] = (struct iovec){&batch[i], sizeof *batch};
        headers[i].msg_hdr = (struct msghdr){.msg_iov = &vectors[i], .msg_iovlen = 1};
    }
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    pid_t child = fork();
    require(child >= 0);
    unix_socket = ends[!child];
    if (child)
        return;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    require(sched_setaffinity(0, sizeof cpus, &cpus) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    serve();
    exit(0);
}

int main(int argc, char **argv) {
    require(argc >= 5);
    bool is_vi = strcmp(argv[1], "vi") == 0;
    bool is_latency = strcmp(argv[2], "latency") == 0;
    double seconds = strtod(argv[3], NULL);
    struct netvm_vi_nic *nic = NULL;
    unix_flags = strcmp(argv[1], "unix-polling") == 0 ? MSG_DONTWAIT : 0;
    if (is_vi)
        nic = open_vi(is_latency ? "echo" : "sink", argc > 5 ? strtol(argv[5], NULL, 10) : 0);
    else
        start_unix_server(is_latency ? unix_echo : unix_sink, (int)strtol(argv[4], NULL, 10));
    void (*step)(void) = is_vi ? (is_latency ? vi_round_trip : vi_send_batch)
                               : (is_latency ? unix_round_trip : unix_send_batch);

    double start = nv_monotonic_seconds();
    while (nv_monotonic_seconds() < start + seconds)
        for (int i = 0; i < ROUNDS_PER_LOOK; i++)
            step();
    if (is_vi && !is_latency)
        vi_await(count);
    printf("{\"sent\": %lu, \"seconds\": %f}\n", count, nv_monotonic_seconds() - start);
    netvm_vi_close(nic);
    int status = 0;
    require(is_vi ||
            (send(unix_socket, &(struct message){0}, sizeof *batch, 0) > 0 && wait(&status) > 0));
    return status != 0;
}
