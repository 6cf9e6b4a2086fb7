/* Little-endian fields for file formats. */
#pragma once

#include "base/vector.h"

void nv_wire_put_u32(nv_buffer *out, uint32_t value);

/* A 32-bit length, then the bytes. */
void nv_wire_put_bytes(nv_buffer *out, const void *bytes, size_t size);
void nv_wire_put_string(nv_buffer *out, const char *text);

/* Reading past the end yields zeros and sets `failed`, so a caller can check once. */
struct nv_wire_reader {
    const char *bytes;
    size_t size, offset;
    bool failed;
};

uint32_t nv_wire_get_u32(struct nv_wire_reader *in);

/* Fails, and yields 0, if the value is over `limit`. */
uint32_t nv_wire_get_at_most(struct nv_wire_reader *in, uint32_t limit);

/* Points into the input. */
const char *nv_wire_get_bytes(struct nv_wire_reader *in, uint32_t *size);

/* Fails if the string and its terminator do not fit `size`. */
void nv_wire_get_string(struct nv_wire_reader *in, char *text, size_t size);
