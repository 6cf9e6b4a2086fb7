/* Empties ring buffers into their files, as JSON lines, and trace prints into the log. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "maps/ring.h"
#include "runtime/maps.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

enum {
    RECORD_VERSION = 1,
    BATCH_RECORDS = 256,
    /* Waking this thread would cost an lcore a system call, so it looks for itself. */
    IDLE_MICROSECONDS = 2000,
};

struct source {
    const struct nv_node *node;
    const struct nv_named_map *map;
    int fd;    /* -1 for trace prints */
    int cause; /* of the first failure to write */
};

struct nv_scribe {
    NV_VECTOR(struct source) sources;
    pthread_t thread;
    bool is_launched;
    atomic_bool may_proceed, stopping;
};

static void add_line(const struct source *source, uint32_t replica, const uint8_t *record,
                     uint32_t size, nv_buffer *lines) {
    json_t *line = json_pack("{si ss ss si}", "version", RECORD_VERSION, "pe", source->node->name,
                             "map", source->map->name, "lcore", source->node->lcores[replica]);
    char *text = line && nv_show_record(source->map, record, size, line) == 0
                     ? json_dumps(line, JSON_COMPACT)
                     : NULL;
    lines->failed |= !text;
    nv_buffer_printf(lines, "%s\n", text ? text : "");
    free(text);
    json_decref(line);
}

static bool write_batch(struct source *source, uint32_t replica) {
    struct nv_store *store = source->map->stores[replica];
    nv_buffer lines = {0};
    uint32_t count = 0;
    uint32_t size;
    for (const void *record; count < BATCH_RECORDS && (record = nv_records_peek(store, &size));
         count++) {
        if (source->map->path)
            add_line(source, replica, record, size, &lines);
        else
            nv_log("%s: %.*s", source->node->name, (int)size, (const char *)record);
        nv_records_consume(store);
    }
    int cause = lines.failed  ? ENOMEM
                : lines.count ? nv_write_all(source->fd, lines.items, lines.count)
                              : 0;
    nv_buffer_free(&lines);
    if (cause && !source->cause) {
        source->cause = cause;
        nv_warn("%s: cannot write: %s; records are being lost", source->map->path, strerror(cause));
    }
    return count;
}

static void *write_until_stopped(void *context) {
    struct nv_scribe *scribe = context;
    for (;;) {
        const bool is_last = scribe->stopping;
        bool found = false;
        nv_each (source, &scribe->sources)
            for (uint32_t replica = 0; scribe->may_proceed && replica < source->node->replicas;
                 replica++)
                found |= write_batch(source, replica);
        if (is_last && !found)
            return NULL;
        if (!found)
            nv_sleep_microseconds(IDLE_MICROSECONDS);
    }
}

static bool add_source(struct nv_scribe *scribe, const struct nv_node *node,
                       const struct nv_named_map *map, bool replays, struct nv_error *error) {
    if (!nv_push(&scribe->sources, (struct source){node, map, .fd = -1}))
        return nv_fail_memory(error);
    for (uint32_t replica = 0; replays && replica < node->replicas; replica++)
        nv_records_make_patient(map->stores[replica]);
    if (!map->path)
        return true;
    /* Without O_NONBLOCK, a pipe that nobody reads would hang the start. */
    int fd = strcmp(map->path, "-") == 0
                 ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                 : open(map->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
    scribe->sources.items[scribe->sources.count - 1].fd = fd;
    return fd >= 0 || nv_fail(error, "%s: cannot write: %s", map->path,
                              errno == ENXIO ? "nothing reads it" : strerror(errno));
}

static bool launch(struct nv_scribe *scribe, const cpu_set_t *cpus, struct nv_error *error) {
    sigset_t blocked;
    sigfillset(&blocked);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &blocked);
    pthread_attr_setaffinity_np(&attributes, sizeof *cpus, cpus);
    int cause = pthread_create(&scribe->thread, &attributes, write_until_stopped, scribe);
    pthread_attr_destroy(&attributes);
    if (cause)
        return nv_fail(error, "cannot start a thread: %s", strerror(cause));
    scribe->is_launched = true;
    pthread_setname_np(scribe->thread, "netvm-records");
    return true;
}

bool nv_scribe_start(struct nv_pipeline *pipeline, struct nv_error *error) {
    struct nv_scribe *scribe = pipeline->scribe = calloc(1, sizeof *scribe);
    if (!scribe)
        return nv_fail_memory(error);
    scribe->may_proceed = !pipeline->predecessor;
    nv_each (node, &pipeline->graph->nodes) {
        if (!(*node)->maps)
            continue;
        nv_each_map (map, (*node)->maps)
            if (nv_map_holds(map, NV_HOLDS_RECORDS) && (map->path || map->is_hidden) &&
                !add_source(scribe, *node, map, pipeline->graph->replays, error))
                return nv_node_fail(pipeline->graph, *node, "maps", error);
    }
    cpu_set_t spare;
    return !scribe->sources.count ||
           launch(scribe, nv_spare_cpus(pipeline, &spare) ? &spare : &pipeline->allowed_cpus,
                  error);
}

void nv_scribe_proceed(struct nv_pipeline *pipeline) {
    pipeline->scribe->may_proceed = true;
}

void nv_scribe_stop(struct nv_pipeline *pipeline, struct nv_error *error) {
    struct nv_scribe *scribe = pipeline->scribe;
    if (!scribe)
        return;
    scribe->stopping = true;
    if (scribe->is_launched)
        pthread_join(scribe->thread, NULL);
    nv_each (source, &scribe->sources) {
        if (source->fd >= 0 && close(source->fd) != 0 && !source->cause)
            source->cause = errno;
        if (source->cause && error)
            nv_error_append(error, "%s%s: cannot write: %s", error->message[0] ? "; " : "",
                            source->map->path, strerror(source->cause));
    }
    free(scribe->sources.items);
    free(scribe);
    pipeline->scribe = NULL;
}
