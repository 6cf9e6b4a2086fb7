/*
 * An object compiled ahead of time; docs/ahead-of-time.md gives the format. It holds images, each
 * for exactly one IR program, and perhaps a portable program from which that IR can be made.
 */
#pragma once

#include "jit/image.h"
#include "jit/target.h"

/* What an object's portable program is. Objects store these numbers. */
enum nv_portable_form {
    NV_NO_PROGRAM, /* it was made from a config */
    NV_BYTECODE,
    NV_EBPF,
};

struct nv_object_entry {
    char name[NV_NAME_SIZE]; /* for its symbols */
    uint64_t digest;         /* of the IR */
    struct nv_image image;
};

struct nv_object {
    char *path;
    char target[NV_NAME_SIZE];
    char release[NV_NAME_SIZE], interface[NV_NAME_SIZE]; /* of the netvm that made it */
    enum nv_portable_form form;
    nv_buffer program;
    NV_VECTOR(struct nv_object_entry) entries; /* none if the interface is another */
};

/* Whether the file is ELF for a CPU, as opposed to eBPF or anything else. */
bool nv_is_native_object(const char *path);

/* NULL on failure. */
struct nv_object *nv_object_create(const struct nv_target *target, struct nv_error *error);
struct nv_object *nv_object_read(const char *path, struct nv_error *error);
void nv_object_free(struct nv_object *object);

/* Adds an entry with a zeroed image for the caller to fill, or returns NULL. */
struct nv_image *nv_object_add(struct nv_object *object, const char *name,
                               const struct ir_program *program, struct nv_error *error);

/* Fills an empty buffer. */
void nv_object_write(const struct nv_object *object, nv_buffer *file);

/* NULL if the object has no image for this very program. */
const struct nv_image *nv_object_find(const struct nv_object *object,
                                      const struct ir_program *program);

/* Whether its images suit this CPU and this netvm. */
bool nv_object_runs_here(const struct nv_object *object, struct nv_error *error);
