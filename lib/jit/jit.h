/*
 * Native code for a program.
 *
 * LLVM runs in a process of its own, netvm-jit, since a fatal error in it aborts its process and
 * since it is larger than all the rest. Objects are cached on disk and loaded without LLVM.
 */
#pragma once

#include "jit/image.h"
#include "jit/target.h"

#include <stdatomic.h>

enum nv_jit_output {
    NV_JIT_OBJECT,
    NV_JIT_ASSEMBLY,
};

/* Appends the program's burst loops to `output`. A `target` of NULL is this very CPU. */
bool nv_jit_compile(const struct ir_program *program, const struct nv_target *target,
                    enum nv_jit_output kind, nv_buffer *output, struct nv_error *error);

/*
 * Compiles, or finds in the cache, and links into a zeroed image; free its bytes either way.
 * A signal that sets `stopping`, if given, ends it.
 */
bool nv_jit_build(const struct ir_program *program, const struct nv_target *target,
                  const atomic_bool *stopping, struct nv_image *image, struct nv_error *error);

/* Builds for this CPU, and loads. */
bool nv_jit_load(const struct ir_program *program, const atomic_bool *stopping,
                 struct nv_native_code *code, struct nv_error *error);
