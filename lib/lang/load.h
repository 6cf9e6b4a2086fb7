/* Reads a program in the language that its extension names. */
#pragma once

#include "lang/netil/module.h"

/* Whether the extension names a language. */
bool nv_is_program(const char *path);

/* Initialises and fills `module`, which the caller frees either way. */
bool nv_load_module(const char *path, struct netil_module *module, struct nv_error *error);
