/* The verifier. It trusts nothing, since a module may come from a bytecode file. */
#pragma once

#include "lang/netil/module.h"

/* The depth of an instruction that cannot be reached. */
#define NETIL_UNREACHED UINT32_MAX

/* A handler that passed: its calls are expanded, and control cannot run off its end. */
struct netil_checked {
    struct netil_handler handler;
    uint32_t *depths; /* of the stack, before each instruction */
    uint32_t max_depth;
};

/* Fills a zeroed result, which the caller frees either way. */
bool netil_verify(const struct netil_module *module, enum ir_handler_kind kind,
                  struct netil_checked *checked, struct nv_error *error);
void netil_checked_free(struct netil_checked *checked);

/* Copies a handler whose labels are valid, with each call replaced by the code that it calls. */
bool netil_expand_calls(const struct netil_module *module, const struct netil_handler *handler,
                        struct netil_handler *expanded, struct nv_error *error);

uint32_t netil_pop_count(const struct netil_insn *insn);

#define netil_insn_error(module, insn, error, ...)                                                 \
    (nv_error_set(error, __VA_ARGS__), netil_fail_at(module, (insn)->line, (insn)->column, error), \
     nv_false())
