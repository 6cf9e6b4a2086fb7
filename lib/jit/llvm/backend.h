#pragma once

#include "jit/jit.h"

/* Runs LLVM in this process, which it aborts on a fatal error. */
bool nv_llvm_compile(const struct ir_program *program, const struct nv_target *target,
                     enum nv_jit_output kind, nv_buffer *output, struct nv_error *error);
