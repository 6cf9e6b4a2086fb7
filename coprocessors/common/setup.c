#include "common/setup.h"

#include <assert.h>
#include <errno.h>
#include <rte_errno.h>
#include <rte_malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static_assert(sizeof(struct nv_error) == sizeof(struct netvm_message), "one stands for the other");

static void *read_settings(const struct nv_settings_type *type,
                           const struct nv_parameters *parameters, struct nv_error *error) {
    if (!type->keys[0] && json_object_size(parameters->object)) {
        nv_error_set(error, "%.100s: unknown key; this coprocessor has no parameters",
                     json_object_iter_key(json_object_iter((json_t *)parameters->object)));
        return NULL;
    }
    if (!nv_json_check_keys(parameters->object, type->keys, error))
        return NULL;
    void *settings = nv_alloc(1, NV_MAX(type->size, 1), error);
    if (!settings || !type->read || type->read(settings, parameters, error))
        return settings;
    (type->release ? type->release : free)(settings);
    return NULL;
}

void *nv_configure(const struct nv_settings_type *type, const char *text, const char *anchor,
                   struct netvm_shape *shape, struct netvm_message *error) {
    json_error_t problem;
    json_t *object = json_loads(text, JSON_REJECT_DUPLICATES, &problem);
    void *settings = NULL;
    if (json_is_object(object))
        settings = read_settings(type, &(struct nv_parameters){object, anchor}, nv_error_of(error));
    else
        nv_error_set(nv_error_of(error), "parameters: %s",
                     object ? "expected an object" : problem.text);
    json_decref(object);
    if (settings)
        type->describe(settings, shape);
    return settings;
}

void nv_shape_add(struct netvm_shape *shape, struct netvm_operation operation) {
    shape->operations[shape->operation_count++] = operation;
}

void *nv_dpdk_alloc(size_t size, int socket, struct nv_error *error) {
    void *memory = rte_zmalloc_socket(NULL, size, RTE_CACHE_LINE_SIZE, socket);
    if (!memory)
        nv_error_set(error, "cannot allocate %zu bytes of DPDK's memory", size);
    return memory;
}

bool nv_dpdk_fail(struct nv_error *error, const char *what, int cause) {
    /* Some libraries leave rte_errno unset when their memory runs out. */
    return nv_fail(error, "cannot create %s: %s", what, rte_strerror(cause ? cause : ENOMEM));
}

void nv_dpdk_name(char name[NV_DPDK_NAME_SIZE]) {
    static atomic_uint serial;
    snprintf(name, NV_DPDK_NAME_SIZE, "copro%x", atomic_fetch_add(&serial, 1));
}

struct netvm_state *nv_empty_state_create(const void *settings, int socket,
                                          struct netvm_message *error) {
    (void)settings;
    (void)socket;
    return nv_alloc(1, sizeof(struct netvm_state), nv_error_of(error));
}

void nv_empty_state_destroy(struct netvm_state *state) {
    free(state);
}

void *nv_alloc(size_t count, size_t size, struct nv_error *error) {
    void *memory = calloc(NV_MAX(count, 1), size);
    if (!memory)
        nv_error_set(error, "out of memory");
    return memory;
}
