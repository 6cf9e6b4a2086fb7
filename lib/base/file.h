/* Whole files. Error messages start with the path. */
#pragma once

#include "base/vector.h"

enum {
    NV_MAX_SOURCE_BYTES = 16 << 20
};

/* Appends what `fd` holds. Returns 0 or an errno value, EFBIG once past `limit` bytes. */
int nv_read_all(int fd, size_t limit, nv_buffer *contents);

/* Returns 0 or an errno value. */
int nv_write_all(int fd, const void *bytes, size_t size);

bool nv_file_read(const char *path, size_t limit, nv_buffer *contents, struct nv_error *error);

/* Also drops a byte order mark and turns UTF-16 into UTF-8. */
bool nv_file_read_text(const char *path, size_t limit, nv_buffer *text, struct nv_error *error);

/* "-" is standard output. A regular file is replaced whole or left as it was. */
bool nv_file_write(const char *path, const void *bytes, size_t size, struct nv_error *error);

/* Checks that `path` could be written, without creating or changing it. */
bool nv_file_check_writable(const char *path, struct nv_error *error);

/* Whether two paths name one regular file or pipe, existing or yet to be created. */
bool nv_file_same(const char *a, const char *b);

/* `path` as seen from the folder that holds the file `anchor`, if not NULL. The caller frees it. */
char *nv_path_beside(const char *anchor, const char *path);

/* Whether `path` ends in `extension`, ignoring case. */
bool nv_path_has_extension(const char *path, const char *extension);
