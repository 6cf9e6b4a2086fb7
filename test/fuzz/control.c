/* Requests over the control socket of a running pipeline, which starts anew if they change it. */
#include "base/rendezvous.h"
#include "control/server.h"
#include "fuzz.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PATIENCE = 3, /* rounds of the server with nothing said */
    MOST_HEARD = 1 << 20,
};

static const char program[] =
    "segment .metadata .use_coprocessor conntrack: conntrack, capacity: 16\n"
    ".use_coprocessor rules: exact\n"
    ".use_coprocessor cache: cache, capacity: 16 ends\n"
    "segment .push pop copro.invoke conntrack, 1 push 34 spload.32 dup copro.out cache, 0\n"
    "copro.out rules, 0 copro.invoke cache, 4 copro.invoke rules, 0 pkt.send out ends\n";

static const char config[] =
    "{\"ports\": {\"source\": {\"generate\": {\"rate\": 1000, \"flows\": 4}},"
    "             \"sink\": {\"generate\": {}}},"
    " \"pes\": {\"pe\": {\"program\": \"pe.netil\", \"coprocessors\": {\"rules\": {"
    "     \"key_words\": 1, \"value_words\": 1, \"capacity\": 16,"
    "     \"entries\": [{\"key\": [1], \"value\": [2]}, {\"key\": [3], \"value\": [4]}]}}}},"
    " \"links\": [\"source -> pe -> sink\"], \"runtime\": {\"idle_sleep_us\": 1000}}";

static struct nv_instance instance;
static struct nv_server *server;
static atomic_bool stopping;

static void start(void) {
    need_dpdk();
    stopping = false;
    instance = (struct nv_instance){.lock = PTHREAD_MUTEX_INITIALIZER};
    const struct nv_run_options options = {
        .engine = NV_ENGINE_INTERP, .name = "fuzz", .may_reload = true, .stopping = &stopping};
    struct nv_graph *graph = calloc(1, sizeof *graph);
    require(graph, "out of memory");
    graph->stopping = &stopping;
    struct nv_error error;
    require(nv_graph_load_config(graph, "config.json", NULL, 0, &error) &&
                nv_graph_finish(graph, NV_TO_RUN, &error) &&
                nv_instance_create(&instance, graph, &options, &error) &&
                nv_pipeline_start(instance.pipeline, &error),
            "%s", error.message);
    server = nv_server_create(&instance, options.name);
}

static void stop(void) {
    if (!server)
        return;
    nv_server_destroy(server);
    server = NULL;
    struct nv_error ignored;
    nv_pipeline_stop(instance.pipeline, &ignored);
    json_t *stats = nv_pipeline_stats(instance.pipeline);
    json_int_t received, created, sent, dropped, held, leaked;
    require(json_unpack(stats, "{s{sI sI sI sI sI} sI}", "totals", "received", &received, "created",
                        &created, "sent", &sent, "dropped", &dropped, "held", &held, "mbufs_leaked",
                        &leaked) == 0 &&
                received + created == sent + dropped + held && !leaked,
            "packets are missing: %s", json_dumps(stats, 0));
    json_decref(stats);
    nv_instance_free(&instance);
}

static void converse(struct span requests, nv_buffer *answers) {
    struct nv_error error;
    int fd = nv_connect(NV_FOR_CONTROL, "fuzz", &error);
    require(fd >= 0, "%s", error.message);
    require(send(fd, requests.bytes, requests.size, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0,
            "send failed");
    shutdown(fd, SHUT_WR);
    for (int silent = 0; silent < PATIENCE && answers->count < MOST_HEARD;) {
        char bytes[1 << 14];
        nv_server_poll(server, -1, 0);
        ssize_t size = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT);
        if (size == 0 || (size < 0 && errno != EAGAIN))
            break;
        nv_buffer_append(answers, bytes, (size_t)NV_MAX(size, 0));
        silent += size < 0 || memmem(answers->items, answers->count, "{\"result\":{}}", 13);
    }
    close(fd);
}

/* What follows an empty result is a stream. */
static void check_answers(const nv_buffer *answers) {
    bool streams = false;
    for (const char *line = answers->items, *end; line && !streams && (end = strchr(line, '\n'));
         line = end + 1) {
        json_t *answer = json_of((struct span){line, (size_t)(end - line)});
        const json_t *result = json_object_get(answer, "result");
        require(result || json_string_length(json_object_get(answer, "error")),
                "the answer is %.*s", (int)(end - line), line);
        streams = json_is_object(result) && !json_object_size(result);
        json_decref(answer);
    }
}

void fuzz_control(struct span input) {
    static bool stops_at_exit;
    put_file("pe.netil", (struct span){program, strlen(program)});
    put_file("config.json", (struct span){config, strlen(config)});
    if (!server)
        start();
    if (!stops_at_exit)
        stops_at_exit = atexit(stop) == 0;
    const json_t *before = json_incref(instance.graph->config);
    nv_buffer answers = {0};
    converse(input, &answers);
    check_answers(&answers);
    nv_buffer_free(&answers);
    if (instance.graph->config != before || stopping)
        stop();
    json_decref((json_t *)before);
}
