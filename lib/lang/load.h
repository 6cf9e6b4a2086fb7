/* Reads a program in the language that its extension names. */
#pragma once

#include "lang/netil/module.h"

#include <jansson.h>

struct ebpf_interface;
struct ebpf_object;

/* What a NetPE's entry in a config says about its program. All zeros is none. */
struct nv_load_options {
    const json_t *params;
    const char *params_place; /* what errors in them start with */
    const char *netpdl;       /* the path of a protocol database */
    uint32_t replicas;
    const char *entry; /* which of an XDP object's programs */
    const struct ebpf_interface *interfaces;
    uint32_t interface_count;
};

/* Whether the extension names a language. */
bool nv_is_program(const char *path);

/* Initialises and fills `module`, which the caller frees either way. `options` may be NULL. */
bool nv_load_module(const char *path, const struct nv_load_options *options,
                    struct netil_module *module, struct nv_error *error);

/* The same, but a NetPFL program also sets `rules`, which the caller frees either way. */
struct netpfl_rules;
bool nv_load_program(const char *path, const struct nv_load_options *options,
                     struct netil_module *module, struct netpfl_rules **rules,
                     struct nv_error *error);
