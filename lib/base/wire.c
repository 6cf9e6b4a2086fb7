#include "base/wire.h"

#include <endian.h>
#include <string.h>

void nv_wire_put_u32(nv_buffer *out, uint32_t value) {
    uint32_t stored = htole32(value);
    nv_buffer_append(out, &stored, sizeof stored);
}

void nv_wire_put_bytes(nv_buffer *out, const void *bytes, size_t size) {
    nv_wire_put_u32(out, (uint32_t)size);
    nv_buffer_append(out, bytes, size);
}

void nv_wire_put_string(nv_buffer *out, const char *text) {
    nv_wire_put_bytes(out, text, strlen(text));
}

static const char *take(struct nv_wire_reader *in, size_t size) {
    in->failed |= size > in->size - in->offset;
    if (in->failed)
        return NULL;
    in->offset += size;
    return in->bytes + in->offset - size;
}

uint32_t nv_wire_get_u32(struct nv_wire_reader *in) {
    uint32_t stored = 0;
    const char *bytes = take(in, sizeof stored);
    if (bytes)
        memcpy(&stored, bytes, sizeof stored);
    return le32toh(stored);
}

uint32_t nv_wire_get_at_most(struct nv_wire_reader *in, uint32_t limit) {
    uint32_t value = nv_wire_get_u32(in);
    in->failed |= value > limit;
    return in->failed ? 0 : value;
}

const char *nv_wire_get_bytes(struct nv_wire_reader *in, uint32_t *size) {
    *size = nv_wire_get_u32(in);
    const char *bytes = take(in, *size);
    if (!bytes)
        *size = 0;
    return bytes ? bytes : "";
}

void nv_wire_get_string(struct nv_wire_reader *in, char *text, size_t size) {
    uint32_t length;
    const char *bytes = nv_wire_get_bytes(in, &length);
    in->failed |= length >= size || memchr(bytes, '\0', length) != NULL;
    if (in->failed)
        length = 0;
    memcpy(text, bytes, length);
    text[length] = '\0';
}
