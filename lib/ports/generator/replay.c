#include "ports/generator/replay.h"

#include "base/macros.h"
#include "capture/capture.h"

#include <net/ethernet.h>
#include <pcap/dlt.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    LARGEST_CAPTURE = 1 << 30
};

static bool read_frames(struct nv_replay *replay, struct nv_capture_reader *reader,
                        const char *path, struct nv_error *error) {
    if (nv_reader_format(reader).link_type != DLT_EN10MB)
        return nv_fail(error, "%s: only Ethernet captures can be replayed", path);
    uint64_t first = 0;
    uint64_t latest = 0;
    struct nv_record record;
    enum nv_read_result result;
    for (; (result = nv_reader_peek(reader, &record)) == NV_READ_RECORD;
         nv_reader_consume(reader)) {
        if (record.length < ETHER_HDR_LEN)
            return nv_fail(error, "%s: packet %u is shorter than an Ethernet header", path,
                           replay->frames.count + 1);
        first = replay->frames.count ? first : record.timestamp;
        latest = NV_MAX(latest, record.timestamp);
        struct nv_replay_frame frame = {replay->bytes.count, record.length, latest - first};
        nv_buffer_append(&replay->bytes, record.bytes, record.length);
        if (!nv_push(&replay->frames, frame) || replay->bytes.failed)
            return nv_fail_memory(error);
        replay->largest = NV_MAX(replay->largest, record.length);
    }
    if (result != NV_READ_END)
        return nv_fail(error, "%s", nv_reader_problem(reader));
    if (!replay->frames.count)
        return nv_fail(error, "%s: the capture has no packets", path);
    uint64_t mean_gap = (latest - first) / NV_MAX(replay->frames.count - 1, 1);
    replay->period = latest - first + mean_gap;
    return true;
}

bool nv_replay_load(struct nv_replay *replay, const char *path, struct nv_error *error) {
    struct stat status = {0};
    if (stat(path, &status) == 0 ? !S_ISREG(status.st_mode) : path[0] == '-' && !path[1])
        return nv_fail(error, "%s: only a regular file can be replayed", path);
    if (status.st_size > LARGEST_CAPTURE)
        return nv_fail(error, "%s: the file is larger than the limit of 1 GiB", path);
    static const atomic_bool never;
    struct nv_capture_reader *reader = nv_reader_open(path, &never, error);
    bool loaded = reader && read_frames(replay, reader, path, error);
    nv_reader_close(reader);
    return loaded;
}

void nv_replay_free(const struct nv_replay *replay) {
    free(replay->bytes.items);
    free(replay->frames.items);
}
