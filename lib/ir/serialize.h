/*
 * The parts of a program that code generation needs, as bytes. The form is private to one build:
 * it goes to the compiler's process and keys the cache of compiled code.
 */
#pragma once

#include "base/wire.h"
#include "ir/ir.h"

void ir_serialize(const struct ir_program *program, nv_buffer *out);

/* Fills a zeroed program, which the caller frees either way, and verifies it. */
bool ir_deserialize(struct nv_wire_reader *in, struct ir_program *program, struct nv_error *error);
