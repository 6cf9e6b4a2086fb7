/*
 * Native code for a program.
 *
 * LLVM runs in a process of its own, netvm-jit, since a fatal error in it aborts its process and
 * since it is larger than all the rest. Objects are cached on disk and loaded without LLVM.
 */
#pragma once

#include "interp/machine.h"

#include <stdatomic.h>

/* Followed by a name from ir_handler_names. */
#define NV_JIT_SYMBOL_PREFIX "netvm_"

enum nv_jit_output {
    NV_JIT_OBJECT,
    NV_JIT_ASSEMBLY,
};

struct nv_native_code {
    nv_burst_function *routines[IR_ROUTINE_COUNT]; /* for nv_machine.compiled */
    void *mapping;
    size_t size;
};

/* Appends the program's burst loops, compiled for this CPU, to `output`. */
bool nv_jit_compile(const struct ir_program *program, enum nv_jit_output kind, nv_buffer *output,
                    struct nv_error *error);

/* Compiles, or finds in the cache, and loads. A signal that sets `stopping`, if given, ends it. */
bool nv_jit_load(const struct ir_program *program, const atomic_bool *stopping,
                 struct nv_native_code *code, struct nv_error *error);

/* Maps an object that nv_jit_compile() made. */
bool nv_native_code_load(const nv_buffer *file, struct nv_native_code *code,
                         struct nv_error *error);
void nv_native_code_free(struct nv_native_code *code);
