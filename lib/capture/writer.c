#include "base/file.h"
#include "base/macros.h"
#include "base/packet.h"
#include "capture/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <pcap/pcap.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FLUSH_SIZE = 256 << 10,
    RECORD_HEADER_SIZE = 16,
};

/* libpcap formats into `buffer`; writing it out here shows exactly which records were lost. */
struct nv_capture_writer {
    const char *path, *name;
    int fd;
    bool created, owns_file, started, nanoseconds;
    pcap_dumper_t *dumper;
    off_t flushed;
    size_t used;
    char buffer[FLUSH_SIZE + RECORD_HEADER_SIZE + NV_MAX_PACKET];
};

static ssize_t append(void *cookie, const char *bytes, size_t size) {
    struct nv_capture_writer *writer = cookie;
    if (size > sizeof writer->buffer - writer->used)
        return 0;
    memcpy(writer->buffer + writer->used, bytes, size);
    writer->used += size;
    return (ssize_t)size;
}

static bool cannot_write(const struct nv_capture_writer *writer, int cause,
                         struct nv_error *error) {
    return nv_fail(error, "%s: cannot write: %s", writer->name, strerror(cause));
}

static bool open_file(struct nv_capture_writer *writer, struct nv_error *error) {
    bool is_stdout = strcmp(writer->path, "-") == 0;
    if (is_stdout) {
        writer->name = "standard output";
        writer->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    } else {
        writer->fd = open(writer->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        writer->created = writer->fd >= 0;
        if (!writer->created && errno == EEXIST)
            writer->fd = open(writer->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    }
    struct stat status;
    if (writer->fd < 0 || fstat(writer->fd, &status) != 0)
        return cannot_write(writer, errno, error);
    writer->owns_file = !is_stdout && S_ISREG(status.st_mode);
    return !isatty(writer->fd) ||
           nv_fail(error, "%s: it is a terminal; pipe the capture on, or name a file",
                   writer->name);
}

struct nv_capture_writer *nv_writer_open(const char *path, struct nv_error *error) {
    struct nv_capture_writer *writer = calloc(1, sizeof *writer);
    if (!writer) {
        nv_error_set(error, "out of memory");
        return NULL;
    }
    writer->path = writer->name = path;
    if (open_file(writer, error))
        return writer;
    nv_writer_close(writer);
    return NULL;
}

static bool write_header(struct nv_capture_writer *writer, const struct nv_capture_format *format,
                         struct nv_error *error) {
    pcap_t *description = pcap_open_dead_with_tstamp_precision(
        format->link_type, (int)format->snap_length,
        format->nanoseconds ? PCAP_TSTAMP_PRECISION_NANO : PCAP_TSTAMP_PRECISION_MICRO);
    if (!description)
        return nv_fail_memory(error);
    FILE *file = fopencookie(writer, "w", (cookie_io_functions_t){.write = append});
    if (file) {
        setvbuf(file, NULL, _IONBF, 0);
        writer->dumper = pcap_dump_fopen(description, file);
    }
    if (!writer->dumper) {
        nv_error_set(error, "%s: %s", writer->name, file ? pcap_geterr(description) : "no memory");
        if (file)
            fclose(file);
    }
    pcap_close(description);
    return writer->dumper != NULL;
}

bool nv_writer_start(struct nv_capture_writer *writer, const struct nv_capture_format *format,
                     struct nv_error *error) {
    writer->nanoseconds = format->nanoseconds;
    if (!write_header(writer, format, error))
        return false;
    /* libpcap has no call to set these. */
    struct pcap_file_header header;
    memcpy(&header, writer->buffer, sizeof header);
    header.linktype |= format->link_flags;
    memcpy(writer->buffer, &header, sizeof header);
    if (writer->owns_file && ftruncate(writer->fd, 0) != 0)
        return cannot_write(writer, errno, error);
    writer->started = nv_writer_flush(writer, error);
    return writer->started;
}

bool nv_writer_add(struct nv_capture_writer *writer, const struct nv_record *record) {
    uint64_t fraction = record->timestamp % NV_NANOSECONDS;
    struct pcap_pkthdr header = {
        .ts = {(time_t)(record->timestamp / NV_NANOSECONDS),
               (suseconds_t)(writer->nanoseconds ? fraction : fraction / 1000)},
        .caplen = record->length,
        .len = record->wire_length,
    };
    pcap_dump((u_char *)writer->dumper, &header, record->bytes);
    return writer->used >= FLUSH_SIZE;
}

bool nv_writer_flush(struct nv_capture_writer *writer, struct nv_error *error) {
    int cause = nv_write_all(writer->fd, writer->buffer, writer->used);
    if (!cause)
        writer->flushed += (off_t)writer->used;
    else if (writer->owns_file && ftruncate(writer->fd, writer->flushed) != 0)
        cause = errno;
    writer->used = 0;
    return !cause || cannot_write(writer, cause, error);
}

void nv_writer_close(struct nv_capture_writer *writer) {
    if (!writer)
        return;
    if (writer->dumper)
        pcap_dump_close(writer->dumper);
    if (writer->fd >= 0)
        close(writer->fd);
    if (writer->created && !writer->started)
        unlink(writer->path);
    free(writer);
}
