/*
 * Compiled objects, kept in $XDG_CACHE_HOME/netvm or ~/.cache/netvm. An entry serves only the same
 * request to the same compiler on the same CPU model. Any trouble with the cache is just a miss.
 */
#pragma once

#include "base/vector.h"

bool nv_jit_cache_get(const char *compiler, const nv_buffer *request, nv_buffer *object);
void nv_jit_cache_put(const char *compiler, const nv_buffer *request, const nv_buffer *object);

/* Keeps a file for profilers, in place of the one longest unused. Returns it open, or -1. */
int nv_jit_cache_keep_symbols(const char *name, const nv_buffer *file);
