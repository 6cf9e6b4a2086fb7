#include "base/macros.h"
#include "base/packet.h"
#include "capture/capture.h"

#include <byteswap.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pcap/pcap.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BUFFER_SIZE = 256 << 10,
    STOP_CHECK_MILLISECONDS = 50,
};

struct nv_capture_reader {
    const char *name;
    int fd;
    bool is_stream, interrupted;
    const atomic_bool *stopping;
    pcap_t *pcap;
    uint32_t magic;
    uint64_t size;
    _Atomic uint64_t bytes_read;
    uint64_t records;
    enum nv_read_result result; /* NV_READ_NOT_YET when nothing is peeked */
    struct nv_record record;
    struct nv_error problem;
    char buffer[BUFFER_SIZE];
};

static bool is_readable(const struct nv_capture_reader *reader, int milliseconds) {
    return poll(&(struct pollfd){.fd = reader->fd, .events = POLLIN}, 1, milliseconds) > 0;
}

/* libpcap reads through this, which notes the format and can stop waiting. */
static ssize_t read_stream(void *cookie, char *bytes, size_t size) {
    struct nv_capture_reader *reader = cookie;
    while (reader->is_stream && !is_readable(reader, STOP_CHECK_MILLISECONDS)) {
        reader->interrupted = *reader->stopping;
        if (reader->interrupted)
            return 0;
    }
    ssize_t count = TEMP_FAILURE_RETRY(read(reader->fd, bytes, size));
    if (count <= 0)
        return count;
    uint64_t before = reader->bytes_read;
    if (before < sizeof reader->magic)
        memcpy((char *)&reader->magic + before, bytes,
               NV_MIN((size_t)count, sizeof reader->magic - before));
    reader->bytes_read += (uint64_t)count;
    return count;
}

/* Only answers ftell(). */
static int seek_stream(void *cookie, off64_t *offset, int whence) {
    if (*offset || whence != SEEK_CUR)
        return -1;
    *offset = (off64_t)((struct nv_capture_reader *)cookie)->bytes_read;
    return 0;
}

static bool open_handle(struct nv_capture_reader *reader, const char *path,
                        struct nv_error *error) {
    reader->fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                        : open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (reader->fd < 0 || fstat(reader->fd, &status) != 0)
        return nv_fail(error, "cannot read: %s", strerror(errno));
    if (S_ISDIR(status.st_mode))
        return nv_fail(error, "cannot read: %s", strerror(EISDIR));
    if (isatty(reader->fd))
        return nv_fail(error, "it is a terminal; pipe a capture in, or name a file");
    reader->is_stream = !S_ISREG(status.st_mode);
    reader->size = reader->is_stream ? 0 : (uint64_t)status.st_size;

    FILE *file =
        fopencookie(reader, "r", (cookie_io_functions_t){.read = read_stream, .seek = seek_stream});
    if (!file)
        return nv_fail_memory(error);
    setvbuf(file, reader->buffer, _IOFBF, sizeof reader->buffer);
    char problem[PCAP_ERRBUF_SIZE];
    reader->pcap =
        pcap_fopen_offline_with_tstamp_precision(file, PCAP_TSTAMP_PRECISION_NANO, problem);
    if (reader->pcap)
        return true;
    fclose(file);
    if (reader->interrupted)
        return nv_fail(error, "stopped before a capture began");
    if (memcmp(&reader->magic, "\x1f\x8b", 2) == 0)
        return nv_fail(error, "it is compressed; pipe it in from zcat");
    return nv_fail(error, "not a usable pcap or pcapng capture: %s",
                   reader->bytes_read ? problem : "it is empty");
}

static enum nv_read_result fail_record(struct nv_capture_reader *reader, const char *cause) {
    bool cut_off = feof(pcap_file(reader->pcap));
    nv_error_set(&reader->problem, "%s: the capture is %s in packet %" PRIu64 " (%s)", reader->name,
                 cut_off ? "cut off" : "damaged", reader->records + 1, cause);
    if (reader->records)
        nv_error_append(&reader->problem, "; the %" PRIu64 " before it were kept", reader->records);
    return NV_READ_FAILED;
}

static enum nv_read_result read_record(struct nv_capture_reader *reader) {
    if (reader->is_stream && (uint64_t)ftell(pcap_file(reader->pcap)) == reader->bytes_read &&
        !is_readable(reader, 0))
        return NV_READ_NOT_YET;
    struct pcap_pkthdr *header;
    const u_char *bytes;
    int status = pcap_next_ex(reader->pcap, &header, &bytes);
    if (status == PCAP_ERROR_BREAK || reader->interrupted)
        return NV_READ_END;
    if (status != 1)
        return fail_record(reader, pcap_geterr(reader->pcap));
    if (header->caplen > NV_MAX_PACKET)
        return fail_record(reader, "it is longer than the limit of 262144 bytes");
    /* In the file the seconds are unsigned. */
    uint64_t seconds = (uint32_t)header->ts.tv_sec;
    reader->record = (struct nv_record){bytes, header->caplen, header->len,
                                        seconds * NV_NANOSECONDS + (uint64_t)header->ts.tv_usec};
    return NV_READ_RECORD;
}

enum nv_read_result nv_reader_peek(struct nv_capture_reader *reader, struct nv_record *record) {
    if (reader->result == NV_READ_NOT_YET)
        reader->result = read_record(reader);
    *record = reader->record;
    return reader->result;
}

void nv_reader_consume(struct nv_capture_reader *reader) {
    reader->records++;
    reader->result = NV_READ_NOT_YET;
}

struct nv_capture_reader *nv_reader_open(const char *path, const atomic_bool *stopping,
                                         struct nv_error *error) {
    struct nv_capture_reader *reader = calloc(1, sizeof *reader);
    if (!reader) {
        nv_error_set(error, "out of memory");
        return NULL;
    }
    reader->name = strcmp(path, "-") == 0 ? "standard input" : path;
    reader->stopping = stopping;
    reader->result = NV_READ_NOT_YET;
    struct nv_record first;
    if (!open_handle(reader, path, error))
        nv_error_prefix(error, "%s", reader->name);
    else if (nv_reader_peek(reader, &first) == NV_READ_FAILED)
        *error = reader->problem;
    else
        return reader;
    nv_reader_close(reader);
    return NULL;
}

void nv_reader_close(struct nv_capture_reader *reader) {
    if (!reader)
        return;
    if (reader->pcap)
        pcap_close(reader->pcap);
    if (reader->fd >= 0)
        close(reader->fd);
    free(reader);
}

struct nv_capture_format nv_reader_format(const struct nv_capture_reader *reader) {
    /* Any later section of a pcapng file may be finer than microseconds. */
    const uint32_t pcapng = 0x0a0d0d0a;
    const uint32_t nanosecond_pcap = 0xa1b23c4d;
    return (struct nv_capture_format){
        .link_type = pcap_datalink(reader->pcap),
        .link_flags = (uint32_t)pcap_datalink_ext(reader->pcap),
        .snap_length = (uint32_t)pcap_snapshot(reader->pcap),
        .nanoseconds = reader->magic == pcapng || reader->magic == nanosecond_pcap ||
                       reader->magic == bswap_32(nanosecond_pcap),
    };
}

struct pcap *nv_reader_handle(struct nv_capture_reader *reader) {
    return reader->pcap;
}

const char *nv_reader_problem(const struct nv_capture_reader *reader) {
    return reader->problem.message;
}

void nv_reader_progress(const struct nv_capture_reader *reader, uint64_t *bytes_read,
                        uint64_t *size) {
    *bytes_read = reader->bytes_read;
    *size = reader->size;
}
