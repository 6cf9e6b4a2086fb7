#include "backends/states.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "common/fields.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    FIELD_ADDRESS,
    FIELD_STATE,
    FIELD_PORT,
};

enum {
    WATCH_NANOSECONDS = 100000000
};

void nv_states_report(struct nv_states *states, uint32_t backend, bool passed) {
    struct nv_backend_status *status = &states->backends[backend];
    bool is_failing = atomic_load_explicit(&status->is_failing, memory_order_relaxed);
    status->streak = passed == is_failing ? status->streak + 1 : 0;
    if (status->streak < (is_failing ? states->all->check.rise : states->all->check.fall))
        return;
    status->streak = 0;
    atomic_store_explicit(&status->is_failing, !is_failing, memory_order_relaxed);
    states->changes++;
}

struct orders {
    const struct nv_services *all;
    uint8_t states[NV_MAX_BACKENDS];
};

static bool add_order(void *context, const struct nv_record *record, struct nv_error *error) {
    struct orders *orders = context;
    struct nv_address address;
    uint32_t port = 0;
    if (!nv_address_parse(record->fields[FIELD_ADDRESS], &address, error))
        return nv_fail_in(error, "address");
    int state = nv_find_keyword(nv_backend_state_names, record->fields[FIELD_STATE]);
    if (state < 0)
        return nv_record_expected(record, FIELD_STATE, "up, draining or down", error);
    if (!nv_field_number(record, FIELD_PORT, &port, error))
        return false;
    bool found = false;
    nv_each (backend, &orders->all->backends) {
        if (!nv_address_equal(&backend->address, &address) ||
            (record->fields[FIELD_PORT] && port != backend->port))
            continue;
        orders->states[backend - orders->all->backends.items] = (uint8_t)state;
        found = true;
    }
    return found ||
           nv_fail(error, "address: no backend has the address %s%s", record->fields[FIELD_ADDRESS],
                   record->fields[FIELD_PORT] ? " and that port" : "");
}

/* A file with a bad line changes nothing. */
static bool obey_file(struct nv_states *states, struct nv_error *error) {
    const struct nv_record_format format = {
        .list = "states",
        .names = NV_NAMES("address", "state", "port"),
        .required = 1 << FIELD_ADDRESS | 1 << FIELD_STATE,
        .may_be_empty = true,
        .limit = 2 * NV_MAX_BACKENDS,
        .add = add_order,
    };
    const struct nv_services *all = states->all;
    struct orders orders = {.all = all};
    for (uint32_t i = 0; i < all->backends.count; i++)
        orders.states[i] = (uint8_t)all->backends.items[i].state;
    json_t *object =
        states->path ? json_pack("{so}", "file", json_string_nocheck(states->path)) : json_object();
    bool valid =
        object ? nv_records_read(&format, &(struct nv_parameters){object, NULL}, &orders, error)
               : nv_fail(error, "file: out of memory");
    json_decref(object);
    if (!valid)
        return false;
    for (uint32_t i = 0; i < all->backends.count; i++)
        atomic_store_explicit(&states->backends[i].ordered, orders.states[i], memory_order_relaxed);
    states->changes++;
    return true;
}

bool nv_states_read(struct nv_states *states, const struct nv_services *all,
                    const struct nv_parameters *parameters, struct nv_error *error) {
    const char *name = NULL;
    states->all = all;
    states->backends = nv_alloc(all->backends.count, sizeof *states->backends, error);
    if (!states->backends || !nv_json_string(parameters->object, "file", &name, error))
        return false;
    if (name && !(states->path = nv_path_beside(parameters->anchor, name)))
        return nv_fail(error, "file: out of memory");
    return obey_file(states, error);
}

void nv_states_free(struct nv_states *states) {
    free(states->backends);
    free(states->path);
}

static void log_changes(struct nv_states *states) {
    for (uint32_t i = 0; i < states->all->backends.count; i++) {
        struct nv_backend_status *status = &states->backends[i];
        enum nv_backend_state state = nv_state_of(states, i);
        if (state == status->logged)
            continue;
        status->logged = (uint8_t)state;
        const struct nv_backend *backend = &states->all->backends.items[i];
        const struct nv_service *service = &states->all->services.items[backend->service];
        char names[2][NV_ENDPOINT_TEXT_SIZE];
        nv_endpoint_spell(&backend->address, backend->port, names[0]);
        nv_endpoint_spell(&service->address, service->port, names[1]);
        nv_log("backend %s of %s %s is %s%s", names[0],
               service->protocol == IPPROTO_TCP ? "tcp" : "udp", names[1],
               nv_backend_state_names[state],
               state == status->ordered ? "" : ": it fails its health check");
    }
}

/* Changes when the file is written, replaced or removed, and is never 0. */
static uint64_t stamp_of(const char *path) {
    struct stat file;
    if (!path || stat(path, &file) != 0)
        return 1;
    uint64_t changed = (uint64_t)file.st_ctim.tv_sec * NV_NANOSECONDS + file.st_ctim.tv_nsec;
    return (changed + file.st_ino * 0x9e3779b97f4a7c15ULL + (uint64_t)file.st_size) << 1 | 1;
}

static bool sleep_or_stop(struct nv_states *states) {
    uint64_t end = nv_clock_nanoseconds(CLOCK_MONOTONIC) + WATCH_NANOSECONDS;
    struct timespec until = {(time_t)(end / NV_NANOSECONDS), (long)(end % NV_NANOSECONDS)};
    return sem_clockwait(&states->stop, CLOCK_MONOTONIC, &until) != 0;
}

static void *watch(void *argument) {
    struct nv_states *states = argument;
    uint64_t obeyed = 0;
    uint64_t seen = 0;
    do {
        /* A file that is being rewritten is briefly empty, so it must first hold still. */
        uint64_t stamp = stamp_of(states->path);
        if (stamp == seen && stamp != obeyed) {
            struct nv_error error;
            obeyed = stamp;
            if (!obey_file(states, &error))
                nv_warn("%s; the backends keep their states", error.message);
        }
        seen = stamp;
        log_changes(states);
    } while (sleep_or_stop(states));
    log_changes(states);
    return NULL;
}

static bool needs_thread(const struct nv_states *states) {
    return states->path || states->all->check.microseconds;
}

bool nv_states_start(struct nv_states *states, struct nv_error *error) {
    if (!states->users && needs_thread(states)) {
        pthread_attr_t attributes;
        sigset_t blocked;
        sigfillset(&blocked);
        sem_init(&states->stop, 0, 0);
        pthread_attr_init(&attributes);
        pthread_attr_setsigmask_np(&attributes, &blocked);
        int cause = pthread_create(&states->thread, &attributes, watch, states);
        pthread_attr_destroy(&attributes);
        if (cause)
            return nv_fail(error, "cannot start a thread: %s", strerror(cause));
    }
    states->users++;
    return true;
}

void nv_states_stop(struct nv_states *states) {
    if (--states->users || !needs_thread(states))
        return;
    sem_post(&states->stop);
    pthread_join(states->thread, NULL);
    sem_destroy(&states->stop);
}
