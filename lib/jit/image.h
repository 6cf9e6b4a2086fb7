/*
 * A program's machine code, linked so that it runs from the start of any page. It reaches all else
 * through its nv_machine, so it has no imports and no writable data.
 */
#pragma once

#include "interp/machine.h"

/* Followed by a name from ir_handler_names. */
#define NV_JIT_SYMBOL_PREFIX "netvm_"

enum {
    NV_CODE_ALIGNMENT = 64
};

struct nv_image {
    uint16_t machine; /* as ELF numbers it */
    nv_buffer bytes;
    struct nv_routine {
        uint32_t offset, size; /* the size is 0 for one that is not compiled */
    } routines[IR_ROUTINE_COUNT];
};

/* Links an object from LLVM, for any target, into a zeroed image. Free its bytes either way. */
bool nv_image_link(const nv_buffer *file, struct nv_image *image, struct nv_error *error);

/* Adds the image's code to an ELF file, with functions named PREFIX_ROUTINE and then `suffix`. */
struct nv_elf_contents;
uint32_t nv_image_add_to(const struct nv_image *image, const char *prefix, const char *suffix,
                         struct nv_elf_contents *contents);

struct nv_native_code {
    nv_burst_function *routines[IR_ROUTINE_COUNT]; /* for nv_machine.compiled */
    void *mapping;
    size_t size;
    bool is_precompiled;
};

/* Maps an image for this CPU. Profilers show it under `name`, which may be NULL. */
bool nv_native_code_load(const struct nv_image *image, const char *name,
                         struct nv_native_code *code, struct nv_error *error);
void nv_native_code_free(struct nv_native_code *code);
