/*
 * Writes the packets that a running pipeline sends to a socket port as a pcap file.
 *
 *     cc -O2 capture.c -o vi-capture $(pkg-config --cflags --libs netvm-vi)
 *     ./vi-capture tap - | tcpdump -nr -
 */
#include <netvm_vi.h>

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    DEPTH = 1024, /* packets that can wait for this program */
    LONGEST = 16384,
    BATCH = 64,
    TAG = 1,
    CONNECT_MILLISECONDS = 2000,
    WAIT_MILLISECONDS = 100,
};

struct capture {
    struct netvm_vi_cq *cq;
    struct netvm_vi *vi;
    char *buffers;
    uint64_t handle;
    FILE *file;
    unsigned long long written, wanted, too_long;
};

static volatile sig_atomic_t is_stopping;

static void stop(int signal_number) {
    is_stopping = signal_number;
}

static void check(bool succeeded) {
    if (!succeeded) {
        fprintf(stderr, "vi-capture: %s\n", netvm_vi_error());
        exit(1);
    }
}

static void check_file(bool succeeded, const char *path) {
    if (!succeeded) {
        fprintf(stderr, "vi-capture: %s: %s\n", path, strerror(errno));
        exit(1);
    }
}

static void post_buffer(struct capture *capture, uint64_t number) {
    struct netvm_vi_segment segment = {capture->buffers + number * LONGEST, capture->handle,
                                       LONGEST};
    struct netvm_vi_descriptor receive = {
        .context = number, .op = NETVM_VI_RECEIVE, .segment_count = 1, .segments = &segment};
    /* If the port has gone, a completion says so. */
    netvm_vi_post(capture->vi, &receive, 1);
}

static void attach(struct capture *capture, struct netvm_vi_nic *nic, const char *port) {
    const size_t size = (size_t)DEPTH * LONGEST;
    capture->buffers = netvm_vi_alloc(nic, size);
    check(capture->buffers != NULL);
    check(!netvm_vi_register(nic, capture->buffers, size, TAG, NETVM_VI_LOCAL_WRITE,
                             &capture->handle));
    capture->cq = netvm_vi_cq_create(nic, DEPTH + 3);
    check(capture->cq != NULL);
    struct netvm_vi_options options = {.send_cq = capture->cq,
                                       .receive_cq = capture->cq,
                                       .send_depth = 1,
                                       .receive_depth = DEPTH,
                                       .tag = TAG};
    capture->vi = netvm_vi_create(nic, &options);
    check(capture->vi != NULL);
    /* Before connecting, so that the first packet finds a buffer. */
    for (uint64_t number = 0; number < DEPTH; number++)
        post_buffer(capture, number);
    check(!netvm_vi_connect(capture->vi, port, NETVM_VI_CLIENT, CONNECT_MILLISECONDS));
}

static void write_file_header(FILE *file) {
    const struct {
        uint32_t magic;
        uint16_t major, minor;
        uint32_t unused[2], longest, link_type;
    } header = {0xa1b2c3d4, 2, 4, {0, 0}, LONGEST, 1 /* Ethernet */};
    fwrite(&header, sizeof header, 1, file);
}

/* Writes the packets that have arrived, and returns whether more may come. */
static bool write_batch(struct capture *capture) {
    struct netvm_vi_completion done[BATCH];
    int count = netvm_vi_wait(capture->cq, done, BATCH, is_stopping ? 0 : WAIT_MILLISECONDS);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    for (int i = 0; i < count && capture->written < capture->wanted; i++) {
        if (done[i].status == NETVM_VI_TOO_LONG) {
            capture->too_long++;
        } else if (done[i].op != NETVM_VI_RECEIVE || done[i].status != NETVM_VI_OK) {
            return false;
        } else {
            const uint32_t header[] = {(uint32_t)now.tv_sec, (uint32_t)(now.tv_nsec / 1000),
                                       done[i].length, done[i].length};
            fwrite(header, sizeof header, 1, capture->file);
            fwrite(capture->buffers + done[i].context * LONGEST, 1, done[i].length, capture->file);
            capture->written++;
        }
        if (!is_stopping)
            post_buffer(capture, done[i].context);
    }
    if (count < BATCH)
        fflush(capture->file);
    return (count > 0 || (count == 0 && !is_stopping)) && capture->written < capture->wanted;
}

static int usage(void) {
    fputs("usage: vi-capture [-r RUNTIME] [-c COUNT] PORT FILE\n"
          "Ends after COUNT packets, at Ctrl-C, or when the port goes. FILE may be -.\n",
          stderr);
    return 2;
}

int main(int argc, char **argv) {
    struct capture capture = {.wanted = -1ULL};
    const char *runtime = NULL;
    for (int option; (option = getopt(argc, argv, "r:c:")) != -1;) {
        if (option == 'r')
            runtime = optarg;
        else if (option != 'c' || optarg[strspn(optarg, "0123456789")] ||
                 !(capture.wanted = strtoull(optarg, NULL, 10)))
            return usage();
    }
    if (argc - optind != 2)
        return usage();
    const char *path = argv[optind + 1];
    struct netvm_vi_nic *nic = netvm_vi_open(runtime);
    check(nic != NULL);
    attach(&capture, nic, argv[optind]);
    capture.file = strcmp(path, "-") == 0 ? stdout : fopen(path, "wb");
    check_file(capture.file != NULL, path);
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    write_file_header(capture.file);
    fputs("vi-capture: connected\n", stderr);
    while (write_batch(&capture) && !ferror(capture.file))
        continue;
    check_file(!ferror(capture.file) && fclose(capture.file) == 0, path);
    netvm_vi_close(nic);
    fprintf(stderr, "vi-capture: %llu packets written, %llu too long\n", capture.written,
            capture.too_long);
    return 0;
}
