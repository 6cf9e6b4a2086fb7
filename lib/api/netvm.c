/* libnetvm; include/netvm.h is its manual. */
#include "base/clock.h"
#include "ports/socket.h"
#include "runtime/pipeline.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    /* Untouched, it costs only address space. */
    SPARE_MEMORY = 512 << 20,
    READ_RETRY_MICROSECONDS = 200,
};

enum phase {
    PHASE_DESCRIBING,
    PHASE_RUNNING,
    PHASE_STOPPED,
    PHASE_BROKEN,
};

struct netvm {
    _Atomic enum phase phase;
    struct nv_graph graph;
    char *config_path, *stats;
    struct {
        netvm_callback *callback;
        void *user;
    } listeners[NV_MAX_NODES];
    struct nv_pipeline *pipeline;
    atomic_bool stopping;
    pthread_rwlock_t sockets; /* held for reading while one is in use, so that none closes */
};

static _Thread_local struct nv_error error;

const char *netvm_error(void) {
    return error.message;
}

static bool is_in(const struct netvm *vm, enum phase phase) {
    static const char *const complaints[] = {
        [PHASE_DESCRIBING] = "the pipeline has not been started",
        [PHASE_RUNNING] = "the pipeline is running",
        [PHASE_STOPPED] = "the pipeline has been stopped",
        [PHASE_BROKEN] = "an earlier call failed, so the pipeline can only be destroyed",
    };
    if (!vm)
        return nv_fail(&error, "the pipeline is NULL");
    return vm->phase == phase || nv_fail(&error, "%s", complaints[vm->phase]);
}

static bool can_describe(const struct netvm *vm, const void *first, const void *second) {
    return is_in(vm, PHASE_DESCRIBING) &&
           ((first && second) || nv_fail(&error, "an argument is NULL"));
}

static int unless_broken(struct netvm *vm, bool succeeded) {
    if (succeeded)
        return 0;
    vm->phase = PHASE_BROKEN;
    return NETVM_FAILED;
}

struct netvm *netvm_create(void) {
    struct netvm *vm = calloc(1, sizeof *vm);
    if (!vm) {
        nv_error_set(&error, "out of memory");
        return NULL;
    }
    vm->graph.stopping = &vm->stopping;
    pthread_rwlock_init(&vm->sockets, NULL);
    return vm;
}

void netvm_destroy(struct netvm *pipeline) {
    if (!pipeline)
        return;
    if (pipeline->phase == PHASE_RUNNING)
        netvm_stop(pipeline);
    nv_pipeline_destroy(pipeline->pipeline);
    nv_graph_free(&pipeline->graph);
    pthread_rwlock_destroy(&pipeline->sockets);
    free(pipeline->config_path);
    free(pipeline->stats);
    free(pipeline);
}

int netvm_load(struct netvm *pipeline, const char *config_path) {
    if (!can_describe(pipeline, config_path, config_path))
        return NETVM_FAILED;
    if (pipeline->config_path)
        return unless_broken(pipeline, nv_fail(&error, "a config is loaded already"));
    pipeline->config_path = strdup(config_path);
    return unless_broken(
        pipeline,
        pipeline->config_path
            ? nv_graph_load_config(&pipeline->graph, pipeline->config_path, NULL, 0, &error)
            : nv_fail_memory(&error));
}

static int add_entry(struct netvm *vm, const char *section, const char *name, const char *json) {
    if (!can_describe(vm, name, json))
        return NETVM_FAILED;
    json_error_t problem;
    json_t *entry = json_loads(json, JSON_REJECT_DUPLICATES, &problem);
    bool added = entry ? nv_graph_add_entry(&vm->graph, section, name, entry, &error)
                       : nv_fail(&error, "%s.%.128s:%d:%d: %s", section, name, problem.line,
                                 problem.column, problem.text);
    json_decref(entry);
    return unless_broken(vm, added);
}

int netvm_add_port(struct netvm *pipeline, const char *name, const char *json) {
    return add_entry(pipeline, "ports", name, json);
}

int netvm_add_pe(struct netvm *pipeline, const char *name, const char *json) {
    return add_entry(pipeline, "pes", name, json);
}

int netvm_add_coprocessor(struct netvm *pipeline, const char *name, const char *json) {
    return add_entry(pipeline, "coprocessors", name, json);
}

int netvm_link(struct netvm *pipeline, const char *link) {
    if (!can_describe(pipeline, link, link))
        return NETVM_FAILED;
    return unless_broken(pipeline, nv_graph_link(&pipeline->graph, link, &error));
}

int netvm_add_native(struct netvm *pipeline, const char *name, const struct netvm_native *native,
                     unsigned lcore) {
    if (!can_describe(pipeline, name, native ? (void *)native->handle : NULL))
        return NETVM_FAILED;
    if (lcore >= NV_MAX_LCORES)
        return unless_broken(pipeline, nv_fail(&error, "lcores go up to %d", NV_MAX_LCORES - 1));
    struct nv_node *node = nv_graph_add_native(&pipeline->graph, name, native, &error);
    if (node)
        node->lcores[0] = lcore;
    return unless_broken(pipeline, node);
}

static const struct nv_node *find_socket(const struct netvm *vm, const char *name) {
    const struct nv_node *node = name ? nv_graph_find(&vm->graph, name) : NULL;
    if (node && nv_node_is(node, NV_PORT_SOCKET))
        return node;
    nv_error_set(&error, "there is no socket port named '%.128s'", name ? name : "");
    return NULL;
}

int netvm_on_packet(struct netvm *pipeline, const char *socket, netvm_callback *callback,
                    void *user) {
    const struct nv_node *node =
        is_in(pipeline, PHASE_DESCRIBING) ? find_socket(pipeline, socket) : NULL;
    if (!node)
        return NETVM_FAILED;
    pipeline->listeners[node->index].callback = callback;
    pipeline->listeners[node->index].user = user;
    return 0;
}

static bool prepare(struct netvm *vm, unsigned flags, const char *const *eal_options) {
    struct nv_run_options options = {.engine =
                                         flags & NETVM_INTERPRET ? NV_ENGINE_INTERP : NV_ENGINE_JIT,
                                     .name = "default",
                                     .eal_arguments = (char *const *)eal_options,
                                     .spare_memory = SPARE_MEMORY,
                                     .stopping = &vm->stopping};
    while (eal_options && eal_options[options.eal_argument_count])
        options.eal_argument_count++;
    if (flags & ~NETVM_INTERPRET)
        return nv_fail(&error, "unknown flags 0x%x", flags);
    if (!nv_graph_finish(&vm->graph, NV_TO_RUN, &error) ||
        !(vm->pipeline = nv_pipeline_create(&vm->graph, &options, &error)))
        return false;
    nv_each (node, &vm->graph.nodes)
        if (nv_node_is(*node, NV_PORT_SOCKET))
            nv_socket_set_callback(nv_pipeline_port(vm->pipeline, *node),
                                   vm->listeners[(*node)->index].callback,
                                   vm->listeners[(*node)->index].user);
    return true;
}

int netvm_start(struct netvm *pipeline, unsigned flags, const char *const *eal_options) {
    if (!is_in(pipeline, PHASE_DESCRIBING))
        return NETVM_FAILED;
    if (!prepare(pipeline, flags, eal_options))
        return unless_broken(pipeline, false);
    /* First, since a callback may inject before this returns. */
    pipeline->phase = PHASE_RUNNING;
    return unless_broken(pipeline, nv_pipeline_start(pipeline->pipeline, &error));
}

/* On success, the caller must unlock `sockets`. */
static const struct nv_node *use_socket(struct netvm *vm, const char *name) {
    const struct nv_node *node = is_in(vm, PHASE_RUNNING) ? find_socket(vm, name) : NULL;
    if (!node)
        return NULL;
    /* Never waits: the caller may be an lcore that netvm_stop() is waiting for. */
    bool locked = pthread_rwlock_tryrdlock(&vm->sockets) == 0;
    if (is_in(vm, PHASE_RUNNING) && (locked || nv_fail(&error, "the pipeline is busy")))
        return node;
    if (locked)
        pthread_rwlock_unlock(&vm->sockets);
    return NULL;
}

static int try_again(const char *reason) {
    nv_error_set(&error, "%s at the moment", reason);
    return NETVM_AGAIN;
}

int netvm_inject(struct netvm *pipeline, const char *socket, const void *bytes, size_t size) {
    const struct nv_node *node = use_socket(pipeline, socket);
    if (!node)
        return NETVM_FAILED;
    int result = NETVM_FAILED;
    if (!node->receives)
        nv_error_set(&error, "no link leads out of '%s'", socket);
    else if (size > NV_MAX_PACKET || (size && !bytes))
        nv_error_set(&error, "the bytes are NULL, or more than the limit of %d", NV_MAX_PACKET);
    else if (pipeline->stopping)
        nv_error_set(&error, "a program has ended the run");
    else if (nv_socket_inject(nv_pipeline_port(pipeline->pipeline, node), bytes, (uint32_t)size))
        result = 0;
    else
        result = try_again("the pipeline has no room");
    pthread_rwlock_unlock(&pipeline->sockets);
    return result;
}

static int read_socket(const struct netvm *vm, struct nv_port *port, void *bytes, size_t size,
                       int milliseconds) {
    double deadline = nv_monotonic_seconds() + milliseconds / 1e3;
    struct rte_mbuf *mbuf;
    while (!(mbuf = nv_socket_read(port))) {
        if (!is_in(vm, PHASE_RUNNING))
            return NETVM_FAILED;
        if (milliseconds >= 0 && nv_monotonic_seconds() >= deadline)
            return try_again("there is nothing to read");
        nv_sleep_microseconds(READ_RETRY_MICROSECONDS);
    }
    uint32_t length = mbuf->pkt_len;
    nv_packet_read(nv_packet_of(mbuf), 0, bytes, bytes ? (uint32_t)NV_MIN(size, length) : 0);
    rte_pktmbuf_free(mbuf);
    return (int)length;
}

int netvm_read(struct netvm *pipeline, const char *socket, void *bytes, size_t size,
               int milliseconds) {
    const struct nv_node *node = use_socket(pipeline, socket);
    if (!node)
        return NETVM_FAILED;
    struct nv_port *port = nv_pipeline_port(pipeline->pipeline, node);
    int result = NETVM_FAILED;
    if (nv_socket_has_server(port))
        result = read_socket(pipeline, port, bytes, size, milliseconds);
    else
        nv_error_set(&error, "no pull output leads to '%s'; link a queue to it", socket);
    pthread_rwlock_unlock(&pipeline->sockets);
    return result;
}

int netvm_wait(struct netvm *pipeline, int milliseconds) {
    if (!is_in(pipeline, PHASE_RUNNING))
        return NETVM_FAILED;
    const double longest_sleep = 0.1;
    double deadline = nv_monotonic_seconds() + milliseconds / 1e3;
    for (;;) {
        double left = milliseconds < 0 ? longest_sleep : deadline - nv_monotonic_seconds();
        if (nv_pipeline_wait(pipeline->pipeline, NV_MAX(NV_MIN(left, longest_sleep), 0)))
            return 1;
        if (left <= 0)
            return 0;
    }
}

int netvm_stop(struct netvm *pipeline) {
    if (!is_in(pipeline, PHASE_RUNNING))
        return NETVM_FAILED;
    pipeline->phase = PHASE_STOPPED;
    pthread_rwlock_wrlock(&pipeline->sockets);
    bool succeeded = nv_pipeline_stop(pipeline->pipeline, &error);
    pthread_rwlock_unlock(&pipeline->sockets);
    return succeeded ? 0 : NETVM_FAILED;
}

const char *netvm_stats(struct netvm *pipeline) {
    if (!is_in(pipeline, PHASE_STOPPED))
        return NULL;
    if (!pipeline->stats) {
        json_t *stats = nv_pipeline_stats(pipeline->pipeline);
        pipeline->stats = json_dumps(stats, NV_STATS_LAYOUT);
        json_decref(stats);
    }
    if (!pipeline->stats)
        nv_error_set(&error, "out of memory");
    return pipeline->stats;
}
