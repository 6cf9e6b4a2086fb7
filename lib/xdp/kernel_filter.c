#include "xdp/kernel_filter.h"

#include "base/log.h"
#include "graph/precompiled.h"
#include "ports/interface/driver.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <net/ethernet.h>
#include <pthread.h>
#include <stdlib.h>

enum {
    LOG_SIZE = 1 << 16
};

/* For `object` and `drops`, of all filters. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const struct nv_node *nv_compile_port_filter(const struct nv_node *port,
                                             struct nv_xdp_filter *settings,
                                             struct nv_xdp_result *result) {
    if (!port->port.interface.offload)
        return NULL;
    const struct nv_terminal *link = nv_port_output(port);
    struct nv_error reason = {"the port does not lead to a program", "", 0};
    if (link && link->target && nv_node_has_code(link->target)) {
        settings->input = link->target_terminal;
        if (nv_xdp_compile(link->target, settings, result, &reason)) {
            nv_log("%s: the kernel filters for '%s'%s%s", port->name, link->target->name,
                   *result->handover.message ? ", in part: " : "", result->handover.message);
            return link->target;
        }
    }
    nv_warn("%s: nothing is offloaded: %s", port->name, reason.message);
    return NULL;
}

/* The verifier ends with a line of statistics, and gives its reason before that. */
static const char *reason_in(char *log) {
    char *end = strstr(log, "\nprocessed ");
    if (!end)
        return NULL;
    *end = '\0';
    return strrchr(log, '\n') ? strrchr(log, '\n') + 1 : log;
}

static void explain(int cause, char *log, struct nv_error *error) {
    const char *reason = cause == EPERM || cause == EACCES ? NULL : reason_in(log);
    nv_error_set(error, "the kernel refuses the filter: %s", reason ? reason : strerror(cause));
    if (cause == EPERM || cause == EACCES) {
        nv_error_append(error, "; ");
        nv_append_privilege_cure(error, NV_OFFLOAD_CAPABILITIES);
    }
}

/* A bare header, which is handed over once the tables are full. */
static int fill_tables(const struct bpf_object *object) {
    static const uint8_t frame[ETH_HLEN];
    struct bpf_test_run_opts run = {
        .sz = sizeof run, .data_in = frame, .data_size_in = sizeof frame};
    return bpf_prog_test_run_opts(bpf_program__fd(bpf_object__next_program(object, NULL)), &run);
}

static struct bpf_object *load(const struct nv_kernel_filter *filter, const nv_buffer *file,
                               struct nv_error *error) {
    char log[LOG_SIZE] = "";
    struct bpf_object_open_opts options = {.sz = sizeof options,
                                           .object_name = "netvm",
                                           .kernel_log_buf = log,
                                           .kernel_log_size = sizeof log};
    libbpf_set_print(NULL);
    struct bpf_object *object = bpf_object__open_mem(file->items, file->count, &options);
    int result = object ? 0 : -errno;
    if (!result && filter->settings.sockets)
        result = bpf_map__reuse_fd(bpf_object__find_map_by_name(object, NV_XDP_SOCKETS),
                                   filter->sockets_fd);
    if (!result)
        result = bpf_object__load(object);
    if (!result)
        result = fill_tables(object);
    if (!result)
        return object;
    bpf_object__close(object);
    explain(-result, log, error);
    return NULL;
}

static size_t cpu_count(void) {
    return NV_MAX(libbpf_num_possible_cpus(), 0);
}

bool nv_kernel_filter_load(struct nv_kernel_filter *filter, struct nv_error *error) {
    filter->drops =
        calloc((cpu_count() + 1) * filter->compiled.counts.count, sizeof *filter->drops);
    if (!filter->drops)
        return nv_fail_memory(error);
    filter->object = load(filter, &filter->compiled.object, error);
    nv_buffer_free(&filter->compiled.object);
    return filter->object != NULL;
}

/* If it still reads data memory, it has the same steps, and its counts keep their places. */
bool nv_kernel_filter_renew(struct nv_kernel_filter *filter, struct nv_error *error) {
    struct nv_xdp_result compiled = {0};
    bool is_compiled =
        nv_xdp_compile(filter->node, &filter->settings, &compiled, error) &&
        (compiled.reads_data ||
         nv_fail(error, "the replicas of '%s' have kept different memories", filter->node->name));
    struct bpf_object *object = is_compiled ? load(filter, &compiled.object, error) : NULL;
    nv_xdp_result_free(&compiled);
    if (!object)
        return false;
    pthread_mutex_lock(&lock);
    bpf_object__close(filter->object);
    filter->object = object;
    pthread_mutex_unlock(&lock);
    return true;
}

int nv_kernel_filter_program(const struct nv_kernel_filter *filter) {
    return bpf_program__fd(bpf_object__next_program(filter->object, NULL));
}

void nv_kernel_filter_read(struct nv_kernel_filter *filter) {
    size_t count = filter->compiled.counts.count;
    size_t cpus = cpu_count();
    pthread_mutex_lock(&lock);
    int map = bpf_object__find_map_fd_by_name(filter->object, NV_XDP_PACKETS);
    if (cpus && bpf_map_lookup_elem(map, &(uint32_t){0}, filter->drops + count) == 0) {
        for (size_t i = 0; i < count; i++) {
            uint64_t sum = 0;
            for (size_t cpu = 1; cpu <= cpus; cpu++)
                sum += filter->drops[cpu * count + i];
            filter->drops[i] = sum;
        }
    }
    pthread_mutex_unlock(&lock);
}

void nv_kernel_filter_free(struct nv_kernel_filter *filter) {
    if (!filter)
        return;
    bpf_object__close(filter->object);
    nv_xdp_result_free(&filter->compiled);
    free(filter->drops);
    free(filter);
}
