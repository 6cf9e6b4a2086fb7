#include "base/vector.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *nv_vector_grow(void *items, uint32_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity || needed > UINT32_MAX / 2)
        return items;
    size_t wanted = *capacity ? *capacity : 8;
    while (wanted < needed)
        wanted *= 2;
    void *grown = reallocarray(items, wanted, item_size);
    if (!grown)
        return items;
    *capacity = (uint32_t)wanted;
    return grown;
}

void nv_buffer_append(nv_buffer *buffer, const void *bytes, size_t size) {
    if (!nv_reserve(buffer, size + 1))
        return;
    if (size)
        memcpy(buffer->items + buffer->count, bytes, size);
    buffer->count += (uint32_t)size;
    buffer->items[buffer->count] = '\0';
}

void nv_buffer_printf(nv_buffer *buffer, const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    nv_buffer_append(buffer, text, (size_t)length);
    free(text);
}

void nv_buffer_free(nv_buffer *buffer) {
    free(buffer->items);
    *buffer = (nv_buffer){0};
}
