#include "log/writer.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <rte_ring.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BATCH_BYTES = 64 << 10,
    /* Waking the writer would cost an lcore a system call, so it looks for itself. */
    IDLE_MICROSECONDS = 5000,
    FULL_MICROSECONDS = 100,
};

bool nv_log_resolve_path(const char *anchor, const char *path, char **resolved,
                         struct nv_error *error) {
    if (!path)
        return true;
    if (!*path)
        return nv_fail(error, "path: the path is empty");
    *resolved = nv_path_beside(strcmp(path, "-") ? anchor : NULL, path);
    return *resolved || nv_fail(error, "path: out of memory");
}

bool nv_log_writer_open(struct nv_log_writer *writer, const struct nv_event_format *format,
                        const char *path, uint32_t capacity, struct nv_error *error) {
    *writer = (struct nv_log_writer){
        .format = format,
        .path = path,
        .event_size = offsetof(struct nv_event, words) + format->word_count * sizeof(uint32_t),
        .fd = -1,
    };
    ssize_t size = rte_ring_get_memsize_elem(writer->event_size, rte_align32pow2(capacity + 1));
    writer->ring = nv_alloc_lines(1, (size_t)size);
    if (!writer->ring)
        return nv_fail_memory(error);
    /* In this mode no lcore waits for another, which may have lost its CPU during a put. */
    rte_ring_init(writer->ring, "log", capacity,
                  RING_F_MP_RTS_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ);
    rte_ring_set_prod_htd_max(writer->ring, capacity);
    return true;
}

void nv_log_writer_put(struct nv_log_writer *writer, const struct nv_event *event) {
    while (!rte_ring_mp_rts_enqueue_bulk_elem(writer->ring, event, writer->event_size, 1, NULL)) {
        if (!writer->waits) {
            writer->overflow++;
            return;
        }
        nv_sleep_microseconds(FULL_MICROSECONDS);
    }
}

static int append(int fd, const nv_buffer *lines) {
    /* Logs may share a pipe, which does not keep long writes whole. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        return nv_write_all(fd, lines->items, lines->count);
    pthread_mutex_lock(&lock);
    int cause = nv_write_all(fd, lines->items, lines->count);
    pthread_mutex_unlock(&lock);
    return cause;
}

static bool write_batch(struct nv_log_writer *writer) {
    nv_buffer lines = {0};
    uint32_t count = 0;
    struct nv_event event;
    nv_buffer_append(&lines, "\n", writer->line_cut);
    for (; lines.count < BATCH_BYTES && !lines.failed &&
           rte_ring_sc_dequeue_elem(writer->ring, &event, writer->event_size) == 0;
         count++)
        nv_event_print(writer->format, &event, &lines);
    int cause = lines.failed ? ENOMEM : count ? append(writer->fd, &lines) : 0;
    nv_buffer_free(&lines);
    if (!count)
        return false;
    writer->line_cut = cause;
    *(cause ? &writer->unwritten : &writer->written) += count;
    if (cause && !writer->cause) {
        writer->cause = cause;
        nv_warn("%s: cannot write: %s; events are being lost", writer->path, strerror(cause));
    }
    return true;
}

static void *write_until_stopped(void *context) {
    struct nv_log_writer *writer = context;
    for (bool last = false; !last;) {
        last = writer->stopping;
        while (write_batch(writer))
            continue;
        if (!last)
            nv_sleep_microseconds(IDLE_MICROSECONDS);
    }
    return NULL;
}

static int launch(struct nv_log_writer *writer) {
    sigset_t blocked;
    sigfillset(&blocked);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &blocked);
    int cause = pthread_create(&writer->thread, &attributes, write_until_stopped, writer);
    pthread_attr_destroy(&attributes);
    writer->running = !cause;
    if (writer->running)
        pthread_setname_np(writer->thread, "netvm-log");
    return cause;
}

bool nv_log_writer_start(struct nv_log_writer *writer, bool waits, struct nv_error *error) {
    writer->waits = waits;
    /* Without O_NONBLOCK, a pipe that nobody reads would hang the start. */
    writer->fd =
        strcmp(writer->path, "-") == 0
            ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
            : open(writer->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
    int cause = writer->fd < 0 ? errno : launch(writer);
    return !cause || nv_fail(error, "%s: cannot write: %s", writer->path,
                             cause == ENXIO ? "nothing reads it" : strerror(cause));
}

bool nv_log_writer_stop(struct nv_log_writer *writer, struct nv_error *error) {
    writer->stopping = true;
    if (writer->running)
        pthread_join(writer->thread, NULL);
    writer->running = false;
    if (writer->fd >= 0 && close(writer->fd) != 0 && !writer->cause)
        writer->cause = errno;
    writer->fd = -1;
    return !writer->cause ||
           nv_fail(error, "%s: cannot write: %s", writer->path, strerror(writer->cause));
}

void nv_log_writer_close(struct nv_log_writer *writer) {
    struct nv_error ignored;
    nv_log_writer_stop(writer, &ignored);
    free(writer->ring);
}
