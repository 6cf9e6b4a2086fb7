/*
 * Growable arrays; all zeros is an empty one. When memory runs out the array keeps what it has
 * and sets `failed`, so code that only appends can check once at the end.
 */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

#define NV_VECTOR(type)                                                                            \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        uint32_t count, capacity;                                                                  \
        bool failed;                                                                               \
    }

/* Returns `items`, moved if need be; *capacity stays below `needed` on failure. */
void *nv_vector_grow(void *items, uint32_t *capacity, size_t needed, size_t item_size);

/* Makes room for `extra` more items and yields whether there is. */
#define nv_reserve(vector, extra)                                                                  \
    ((vector)->items =                                                                             \
         nv_vector_grow((vector)->items, &(vector)->capacity, (size_t)(vector)->count + (extra),   \
                        sizeof(__typeof__(*(vector)->items))),                                     \
     (vector)->failed |= (vector)->capacity < (size_t)(vector)->count + (extra),                   \
     !(vector)->failed)

static inline bool nv_pushed(bool pushed) {
    return pushed;
}

/* Appends a value and yields whether it could. */
#define nv_push(vector, ...)                                                                       \
    nv_pushed(nv_reserve(vector, 1) &&                                                             \
              ((vector)->items[(vector)->count] = (__VA_ARGS__), ++(vector)->count))

/* Loops with `item` pointing at each element; the vector must not grow meanwhile. */
// NOLINTBEGIN(bugprone-macro-parentheses): `item` is a declared name
#define nv_each(item, vector)                                                                      \
    for (__auto_type item = (vector)->items; (item) && (item) < (vector)->items + (vector)->count; \
         (item)++)
// NOLINTEND(bugprone-macro-parentheses)

/* Bytes or text. After any append, a zero byte follows the contents. */
typedef NV_VECTOR(char) nv_buffer;

void nv_buffer_append(nv_buffer *buffer, const void *bytes, size_t size);
void nv_buffer_printf(nv_buffer *buffer, const char *format, ...) NV_PRINTF(2);
void nv_buffer_free(nv_buffer *buffer);
