/* Where a NetPE's machine code comes from: an object, the compiler, or nowhere. */
#pragma once

#include "runtime/runtime.h"

/* Fills the first replica's `code`. That stays empty, with a warning, if nothing can make it. */
bool nv_load_code(struct nv_pe *first, struct nv_error *error);

/* As the statistics have it. */
const char *nv_engine_name(const struct nv_pe *first);
