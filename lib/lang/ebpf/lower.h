/* Turns one program of an object into a NetPE. */
#pragma once

#include "lang/ebpf/object.h"

/* An input and an output that the program knows by an index. */
struct ebpf_interface {
    const char *name;
    uint32_t index;
};

enum {
    EBPF_MAX_INTERFACES = 64
};

/* The ports that every program has. An input and an output follow for each interface. */
enum {
    EBPF_PORT_IN,
    EBPF_PORT_PASS,
    EBPF_PORT_TX,
    EBPF_PORT_REDIRECT,
    EBPF_FIXED_PORTS,
};

extern const char *const ebpf_port_names[EBPF_FIXED_PORTS + 1];

/* By the name of its function or section. With NULL, the object must leave no doubt. */
const struct ebpf_program *ebpf_choose_program(const struct ebpf_object *object, const char *name,
                                               struct nv_error *error);

/* Fills a zeroed program, which the caller frees either way. */
bool ebpf_lower(const struct ebpf_object *object, const struct ebpf_program *entry,
                const struct ebpf_interface *interfaces, uint32_t interface_count,
                struct ir_program *program, struct nv_error *error);
