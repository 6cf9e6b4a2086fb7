/* What every coprocessor does to read its parameters and to make its state. */
#pragma once

#include "base/json.h"
#include "base/macros.h"
#include "base/packet.h"
#include "netvm_coprocessor.h"

#define NV_REGISTER(number) NETVM_REGISTERS(number, 1)

enum {
    NV_DPDK_NAME_SIZE = 16,
    /* Covers a state's own struct, and the headers and padding of a few DPDK allocations. */
    NV_DPDK_SLACK = 64 << 10,
};

static inline struct nv_error *nv_error_of(struct netvm_message *message) {
    return (struct nv_error *)message;
}

static inline struct nv_packet *nv_call_packet(const struct netvm_call *call) {
    return (struct nv_packet *)call->packet;
}

static inline bool nv_packet_holds(const struct nv_packet *packet, uint32_t offset, uint32_t size) {
    return (uint64_t)offset + size <= packet->length;
}

struct nv_parameters {
    const json_t *object;
    const char *anchor;
};

struct nv_settings_type {
    size_t size;
    const char *const *keys;
    /* Optional: fills the zeroed settings. */
    bool (*read)(void *settings, const struct nv_parameters *parameters, struct nv_error *error);
    void (*describe)(const void *settings, struct netvm_shape *shape);
    /* Optional, in place of free(). It also gets settings that were read only in part. */
    void (*release)(void *settings);
};

void *nv_configure(const struct nv_settings_type *type, const char *text, const char *anchor,
                   struct netvm_shape *shape, struct netvm_message *error);

/* Defines a descriptor's `configure` from the members of an nv_settings_type. */
#define NV_DEFINE_CONFIGURE(name, ...)                                                             \
    static void *name(const char *text, const char *anchor, struct netvm_shape *shape,             \
                      struct netvm_message *error) {                                               \
        const struct nv_settings_type type = {__VA_ARGS__};                                        \
        return nv_configure(&type, text, anchor, shape, error);                                    \
    }

/* A NULL-terminated list of names. */
#define NV_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define NV_NO_NAMES ((const char *const[]){NULL})

/* Operations are numbered in the order they are added. */
void nv_shape_add(struct netvm_shape *shape, struct netvm_operation operation);

/* Adds an operation from its name and other members. */
#define NV_ADD_OPERATION(shape, ...)                                                               \
    nv_shape_add(shape, (struct netvm_operation){.name = __VA_ARGS__})

/* Zeroed, cache-aligned memory from DPDK's heap, for rte_free(). */
void *nv_dpdk_alloc(size_t size, int socket, struct nv_error *error);

/* Reports that DPDK could not make `what`, and returns false. */
bool nv_dpdk_fail(struct nv_error *error, const char *what, int cause);

/* DPDK wants a name for every table, unique in the process. */
void nv_dpdk_name(char name[NV_DPDK_NAME_SIZE]);

struct netvm_state *nv_empty_state_create(const void *settings, int socket,
                                          struct netvm_message *error);
void nv_empty_state_destroy(struct netvm_state *state);

/* The descriptor's members for a coprocessor that has no settings and an empty state. */
#define NV_STATELESS_CALLBACKS                                                                     \
    .unconfigure = free, .create = nv_empty_state_create, .destroy = nv_empty_state_destroy

/* Zeroed memory for free(), or NULL with the error set. */
void *nv_alloc(size_t count, size_t size, struct nv_error *error);
