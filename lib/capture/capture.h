/* Capture files and streams, through libpcap. "-" names standard input or output. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>
#include <stdint.h>

/* What a capture's packets look like, and so what a capture written from them must say. */
struct nv_capture_format {
    int link_type;       /* a DLT_ value */
    uint32_t link_flags; /* stored with it: the length of a trailing FCS */
    uint32_t snap_length;
    bool nanoseconds;
};

struct nv_record {
    const uint8_t *bytes;
    uint32_t length, wire_length;
    uint64_t timestamp; /* nanoseconds since 1970 */
};

enum nv_read_result {
    NV_READ_RECORD,
    NV_READ_NOT_YET, /* a pipe has nothing at the moment */
    NV_READ_END,
    NV_READ_FAILED,
};

struct nv_capture_reader;
struct nv_capture_writer;
struct pcap;

/* Reads pcap or pcapng. Waiting on a pipe ends, as at its end, once `stopping` is set. */
struct nv_capture_reader *nv_reader_open(const char *path, const atomic_bool *stopping,
                                         struct nv_error *error);
void nv_reader_close(struct nv_capture_reader *reader);

struct nv_capture_format nv_reader_format(const struct nv_capture_reader *reader);

/* For compiling filters, which can depend on the file's byte order. */
struct pcap *nv_reader_handle(struct nv_capture_reader *reader);

/* Gives the same result until nv_reader_consume(). The bytes last until the peek after that. */
enum nv_read_result nv_reader_peek(struct nv_capture_reader *reader, struct nv_record *record);
void nv_reader_consume(struct nv_capture_reader *reader);

/* Why NV_READ_FAILED was returned. */
const char *nv_reader_problem(const struct nv_capture_reader *reader);

/* For any thread. The size of a pipe is 0. */
void nv_reader_progress(const struct nv_capture_reader *reader, uint64_t *bytes_read,
                        uint64_t *size);

/* Opening changes nothing that closing does not undo; starting empties the file. */
struct nv_capture_writer *nv_writer_open(const char *path, struct nv_error *error);
bool nv_writer_start(struct nv_capture_writer *writer, const struct nv_capture_format *format,
                     struct nv_error *error);
void nv_writer_close(struct nv_capture_writer *writer);

/* Buffers a record, and returns whether it is time to flush. Only flushing can fail. */
bool nv_writer_add(struct nv_capture_writer *writer, const struct nv_record *record);

/* After a failure a regular file ends with the last record that was flushed. */
bool nv_writer_flush(struct nv_capture_writer *writer, struct nv_error *error);
