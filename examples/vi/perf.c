/*
 * Measures latency and bandwidth between two VIs, on one runtime or on two.
 *
 *     cc -O2 perf.c -o vi-perf $(pkg-config --cflags --libs netvm-vi)
 *     ./vi-perf serve 'perf@*' &
 *     ./vi-perf ping perf
 *
 * The client says what it will do, and the server answers with the address and handle of its
 * buffer. The side that the data goes to checks at the end that its buffer holds it.
 */
#include <netvm_vi.h>

#include <endian.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    DEPTH = 64,
    TAG = 1,
    CONNECT_MILLISECONDS = 10000,
    MOST_COUNT = 100000000,
};

enum test {
    PING,
    ECHO,
    ADD,
    SEND,
    WRITE,
    READ,
    SERVE,
};

static const char *const test_names[] = {"ping", "echo", "add", "send", "write", "read", "serve"};

/* What the two ends tell each other. Big-endian on the way. */
struct note {
    uint64_t test, size, count, address, handle;
};

struct region {
    void *bytes;
    uint64_t handle;
};

static struct netvm_vi_nic *nic;
static struct netvm_vi_cq *send_cq, *receive_cq;
static struct netvm_vi *vi;
static struct region notes;  /* the one to send, and the one received */
static struct region source; /* holds a pattern */
static struct region sink;   /* should come to hold it */
static struct note plan = {.count = 10000};
static bool blocks;

static void require(bool holds, const char *problem) {
    if (!holds) {
        fprintf(stderr, "vi-perf: %s\n", problem ? problem : netvm_vi_error());
        exit(1);
    }
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static struct region make_region(size_t size, unsigned rights) {
    struct region region = {netvm_vi_alloc(nic, size), 0};
    require(region.bytes &&
                !netvm_vi_register(nic, region.bytes, size, TAG, rights, &region.handle),
            NULL);
    return region;
}

static void make_buffers(unsigned source_rights, unsigned sink_rights) {
    source = make_region(plan.size, source_rights);
    sink = make_region(plan.size, NETVM_VI_LOCAL_WRITE | sink_rights);
    for (size_t i = 0; i < plan.size; i++)
        ((uint8_t *)source.bytes)[i] = (uint8_t)(i % 251 + 1);
}

static void post(enum netvm_vi_op op, struct region region, uint64_t size) {
    struct netvm_vi_segment segment = {region.bytes, region.handle, (uint32_t)size};
    struct netvm_vi_descriptor descriptor = {.op = op,
                                             .segment_count = 1,
                                             .segments = &segment,
                                             .remote_address = plan.address,
                                             .remote_handle = plan.handle,
                                             .operand = 1};
    require(netvm_vi_post(vi, &descriptor, 1) == 1, NULL);
}

/* Takes between one and `most` completions, which must all be successes. */
static uint64_t await(struct netvm_vi_cq *cq, uint64_t most) {
    struct netvm_vi_completion done[DEPTH];
    int count = 0;
    for (unsigned polls = 1; !count; polls++)
        /* Only waiting notices that the runtime has gone. */
        count = blocks || polls % (1 << 24) == 0 ? netvm_vi_wait(cq, done, (int)most, -1)
                                                 : netvm_vi_poll(cq, done, (int)most);
    require(count > 0, NULL);
    for (int i = 0; i < count; i++)
        require(done[i].status == NETVM_VI_OK, netvm_vi_status_name(done[i].status));
    return (uint64_t)count;
}

static void expect_note(void) {
    post(NETVM_VI_RECEIVE, (struct region){(struct note *)notes.bytes + 1, notes.handle},
         sizeof plan);
}

static struct note swap_bytes(struct note note) {
    return (struct note){htobe64(note.test), htobe64(note.size), htobe64(note.count),
                         htobe64(note.address), htobe64(note.handle)};
}

static void send_note(void) {
    *(struct note *)notes.bytes = swap_bytes(plan);
    post(NETVM_VI_SEND, notes, sizeof plan);
    await(send_cq, 1);
}

static struct note receive_note(void) {
    await(receive_cq, 1);
    return swap_bytes(((struct note *)notes.bytes)[1]);
}

/* Keeps the queue full until the plan's count is done. */
static void stream(enum netvm_vi_op op, struct region region) {
    struct netvm_vi_cq *cq = op == NETVM_VI_RECEIVE ? receive_cq : send_cq;
    for (uint64_t posted = 0, done = 0; done < plan.count; done += await(cq, posted - done))
        for (; posted < plan.count && posted - done < DEPTH; posted++)
            post(op, region, plan.size);
}

static void check_sink(void) {
    require(memcmp(sink.bytes, source.bytes, plan.size) == 0, "the data arrived damaged");
}

static void serve(void) {
    expect_note();
    plan = receive_note();
    require(plan.test < SERVE && plan.size >= sizeof(uint64_t) && plan.size <= NETVM_VI_MAX_MESSAGE,
            "the client is not vi-perf");
    make_buffers(NETVM_VI_REMOTE_READ, NETVM_VI_REMOTE_WRITE | NETVM_VI_REMOTE_ATOMIC);
    plan.address = (uintptr_t)(plan.test == READ ? source : sink).bytes;
    plan.handle = (plan.test == READ ? source : sink).handle;
    /* A receive is always posted ahead, so that no ping has to wait for one. */
    if (plan.test == PING)
        post(NETVM_VI_RECEIVE, sink, plan.size);
    send_note();
    for (uint64_t i = 0; plan.test == PING && i < plan.count; i++) {
        if (i + 1 < plan.count)
            post(NETVM_VI_RECEIVE, sink, plan.size);
        await(receive_cq, 1);
        post(NETVM_VI_SEND, sink, plan.size);
        await(send_cq, 1);
    }
    if (plan.test == SEND)
        stream(NETVM_VI_RECEIVE, sink);
    blocks = true;
    expect_note();
    receive_note();
    if (plan.test == SEND || plan.test == WRITE)
        check_sink();
    send_note();
}

static int compare(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static void time_round_trips(char *report, size_t room) {
    float *times = calloc(plan.count, sizeof *times);
    require(times != NULL, "out of memory");
    if (plan.test != ADD)
        post(NETVM_VI_RECEIVE, sink, plan.size);
    for (uint64_t i = 0; i < plan.count; i++) {
        if (plan.test != ADD && i + 1 < plan.count)
            post(NETVM_VI_RECEIVE, sink, plan.size);
        const double start = seconds();
        if (plan.test == ADD) {
            post(NETVM_VI_FETCH_ADD, sink, plan.size);
        } else {
            post(NETVM_VI_SEND, source, plan.size);
            await(receive_cq, 1);
        }
        await(send_cq, 1);
        times[i] = (float)(1e6 * (seconds() - start));
        require(plan.test != ADD || *(uint64_t *)sink.bytes == i, "an addition went wrong");
    }
    qsort(times, plan.count, sizeof *times, compare);
    snprintf(report, room, "round trip in microseconds: least %.2f, median %.2f, 99%% %.2f",
             times[0], times[plan.count / 2], times[plan.count * 99 / 100]);
    free(times);
}

static void time_stream(char *report, size_t room) {
    const double start = seconds();
    if (plan.test == READ)
        stream(NETVM_VI_READ, sink);
    else
        stream(plan.test == SEND ? NETVM_VI_SEND : NETVM_VI_WRITE, source);
    const double rate = (double)plan.count / (seconds() - start);
    snprintf(report, room, "%.3f Gbit/s, %.0f messages a second",
             rate * (double)plan.size * 8 / 1e9, rate);
}

static void exchange_notes(void) {
    if (plan.test == ECHO)
        return;
    expect_note();
    send_note();
    const struct note answer = receive_note();
    plan.address = answer.address;
    plan.handle = answer.handle;
}

static void measure(void) {
    char report[200];
    make_buffers(0, 0);
    exchange_notes();
    (plan.test <= ADD ? time_round_trips : time_stream)(report, sizeof report);
    exchange_notes();
    if (plan.test == PING || plan.test == ECHO || plan.test == READ)
        check_sink();
    printf("%s, %llu of %llu bytes: %s\n", test_names[plan.test], (unsigned long long)plan.count,
           (unsigned long long)plan.size, report);
}

static void connect_to(const char *runtime, const char *address) {
    nic = netvm_vi_open(runtime);
    require(nic != NULL, NULL);
    send_cq = netvm_vi_cq_create(nic, DEPTH);
    receive_cq = netvm_vi_cq_create(nic, DEPTH + 2);
    require(send_cq && receive_cq, NULL);
    vi =
        netvm_vi_create(nic, &(struct netvm_vi_options){send_cq, receive_cq, DEPTH, DEPTH, TAG, 0});
    require(vi != NULL, NULL);
    notes = make_region(2 * sizeof plan, NETVM_VI_LOCAL_WRITE);
    require(plan.test == SERVE
                ? !netvm_vi_connect(vi, address, NETVM_VI_SERVER, -1)
                : !netvm_vi_connect(vi, address, NETVM_VI_CLIENT, CONNECT_MILLISECONDS),
            NULL);
}

static int usage(void) {
    fputs("usage: vi-perf [-r RUNTIME] [-b] serve NAME[@HOST|@*]\n"
          "       vi-perf [-r RUNTIME] [-b] [-s BYTES] [-n COUNT] TEST NAME[@HOST]\n"
          "Latency:   ping, add (fetch-and-add), or echo (NAME is a socket port that echoes)\n"
          "Bandwidth: send, write or read\n"
          "BYTES is 8 to 262144. With -b it blocks instead of polling.\n",
          stderr);
    return 2;
}

static bool parse(const char *text, uint64_t least, uint64_t most, uint64_t *number) {
    *number = strtoull(text, NULL, 10);
    return !text[strspn(text, "0123456789")] && *number >= least && *number <= most;
}

int main(int argc, char **argv) {
    const char *runtime = NULL;
    for (int option; (option = getopt(argc, argv, "r:bs:n:")) != -1;) {
        if (option == 'r')
            runtime = optarg;
        else if (option == 'b')
            blocks = true;
        else if (!(option == 's' && parse(optarg, 8, NETVM_VI_MAX_MESSAGE, &plan.size)) &&
                 !(option == 'n' && parse(optarg, 1, MOST_COUNT, &plan.count)))
            return usage();
    }
    if (argc - optind != 2)
        return usage();
    while (strcmp(argv[optind], test_names[plan.test]) != 0)
        if (++plan.test > SERVE)
            return usage();
    if (plan.test == ADD)
        plan.size = sizeof(uint64_t);
    else if (!plan.size)
        plan.size = plan.test < ADD ? 64 : 65536;
    connect_to(runtime, argv[optind + 1]);
    (plan.test == SERVE ? serve : measure)();
    netvm_vi_close(nic);
    return 0;
}
