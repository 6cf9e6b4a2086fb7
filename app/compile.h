/* What the parts of `netvm compile` share. */
#pragma once

#include "cli.h"

enum form {
    FORM_NETIL,
    FORM_BYTECODE,
    FORM_IR,
    FORM_ASSEMBLY,
    FORM_OBJECT,
};

struct compile_request {
    const char *path; /* of a program or a config */
    struct nv_load_options options;
    char **overrides;
    size_t override_count;
    enum form form;
    const char *target; /* NULL for this host */
    const char *output_path;
};

/* Appends assembly or an object for a CPU to `output`. */
bool compile_for_cpu(const struct compile_request *request, nv_buffer *output,
                     struct nv_error *error);

/* Fills `output` with an object for the kernel. */
bool compile_for_xdp(const struct compile_request *request, nv_buffer *output,
                     struct nv_error *error);
