#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

int nv_read_all(int fd, size_t limit, nv_buffer *contents) {
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && (uint64_t)status.st_size > limit)
        return EFBIG;
    for (;;) {
        char chunk[65536];
        ssize_t size = read(fd, chunk, sizeof chunk);
        if (size < 0 && errno == EINTR)
            continue;
        if (size < 0)
            return errno;
        if (contents->count + (size_t)size > limit)
            return EFBIG;
        nv_buffer_append(contents, chunk, (size_t)size);
        if (contents->failed)
            return ENOMEM;
        if (size == 0)
            return 0;
    }
}

int nv_write_all(int fd, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)bytes + done, size - done);
        if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (written < 0 && errno != EINTR)
            return errno;
        if (written > 0)
            done += (size_t)written;
    }
    return 0;
}

bool nv_file_read(const char *path, size_t limit, nv_buffer *contents, struct nv_error *error) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int cause = fd < 0 ? errno : nv_read_all(fd, limit, contents);
    if (fd >= 0)
        close(fd);
    if (!cause)
        return true;
    nv_buffer_free(contents);
    if (cause == EFBIG)
        return nv_fail(error, "%s: the file is larger than the limit of %zu MiB", path,
                       limit >> 20);
    return nv_fail(error, "%s: cannot read: %s", path, strerror(cause));
}

static bool convert_utf16(nv_buffer *text) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return false;
    nv_buffer utf8 = {0};
    size_t in_left = text->count;
    size_t out_left = 2 * in_left;
    bool converted = nv_reserve(&utf8, out_left + 1);
    if (converted) {
        char *in = text->items;
        char *out = utf8.items;
        converted = iconv(converter, &in, &in_left, &out, &out_left) != (size_t)-1;
        *out = '\0';
        utf8.count = (uint32_t)(out - utf8.items);
    }
    iconv_close(converter);
    nv_buffer_free(text);
    *text = utf8;
    return converted;
}

bool nv_file_read_text(const char *path, size_t limit, nv_buffer *text, struct nv_error *error) {
    if (!nv_file_read(path, limit, text, error))
        return false;
    if (strncmp(text->items, "\xef\xbb\xbf", 3) == 0) {
        text->count -= 3;
        memmove(text->items, text->items + 3, text->count + 1);
    } else if (strncmp(text->items, "\xff\xfe", 2) == 0 ||
               strncmp(text->items, "\xfe\xff", 2) == 0) {
        if (!convert_utf16(text)) {
            nv_buffer_free(text);
            return nv_fail(error, "%s: the file starts as UTF-16 but is not valid UTF-16", path);
        }
    }
    return true;
}

static int write_and_close(int fd, const void *bytes, size_t size) {
    int cause = nv_write_all(fd, bytes, size);
    return close(fd) != 0 && !cause ? errno : cause;
}

static int write_in_place(const char *path, const void *bytes, size_t size) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return fd < 0 ? errno : write_and_close(fd, bytes, size);
}

static int write_or_replace(const char *path, const void *bytes, size_t size) {
    struct stat status;
    bool exists = lstat(path, &status) == 0;
    if (exists && (!S_ISREG(status.st_mode) || access(path, W_OK) != 0))
        return write_in_place(path, bytes, size);
    char temporary[PATH_MAX + 32];
    snprintf(temporary, sizeof temporary, "%s.%d.part", path, (int)gettid());
    int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                  exists ? status.st_mode & 0777 : 0666);
    /* A writable file may stand in a folder that is not. */
    if (fd < 0)
        return errno == ENOSPC ? ENOSPC : write_in_place(path, bytes, size);
    int cause = write_and_close(fd, bytes, size);
    if (!cause && rename(temporary, path) != 0)
        cause = errno;
    if (cause)
        unlink(temporary);
    /* A file that is a mount point, as in a container, cannot be renamed over. */
    return cause == EBUSY ? write_in_place(path, bytes, size) : cause;
}

bool nv_file_write(const char *path, const void *bytes, size_t size, struct nv_error *error) {
    int cause = strcmp(path, "-") == 0 ? nv_write_all(STDOUT_FILENO, bytes, size)
                                       : write_or_replace(path, bytes, size);
    return !cause || nv_fail(error, "%s: cannot write: %s", path, strerror(cause));
}

static const char *last_component(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static void folder_of(const char *path, char folder[PATH_MAX]) {
    snprintf(folder, PATH_MAX, "%.*s.", (int)(last_component(path) - path), path);
}

bool nv_file_check_writable(const char *path, struct nv_error *error) {
    if (strcmp(path, "-") == 0)
        return true;
    char folder[PATH_MAX];
    folder_of(path, folder);
    struct stat status;
    if (stat(path, &status) != 0) {
        if (errno == ENOENT && *path && access(folder, W_OK | X_OK) == 0)
            return true;
    } else if (S_ISDIR(status.st_mode)) {
        errno = EISDIR;
    } else if (access(path, W_OK) == 0) {
        return true;
    }
    return nv_fail(error, "%s: cannot write: %s", path, strerror(errno));
}

static bool same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool nv_file_same(const char *a, const char *b) {
    struct stat a_status;
    struct stat b_status;
    bool a_exists = stat(a, &a_status) == 0;
    bool b_exists = stat(b, &b_status) == 0;
    if (a_exists || b_exists)
        return a_exists && b_exists && (S_ISREG(a_status.st_mode) || S_ISFIFO(a_status.st_mode)) &&
               same_inode(&a_status, &b_status);
    char a_folder[PATH_MAX];
    char b_folder[PATH_MAX];
    folder_of(a, a_folder);
    folder_of(b, b_folder);
    return strcmp(last_component(a), last_component(b)) == 0 && stat(a_folder, &a_status) == 0 &&
           stat(b_folder, &b_status) == 0 && same_inode(&a_status, &b_status);
}

char *nv_path_beside(const char *anchor, const char *path) {
    int folder_length = path[0] == '/' || !anchor ? 0 : (int)(last_component(anchor) - anchor);
    char *joined = NULL;
    return asprintf(&joined, "%.*s%s", folder_length, anchor ? anchor : "", path) < 0 ? NULL
                                                                                      : joined;
}

bool nv_path_has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(last_component(path), '.');
    return dot && strcasecmp(dot, extension) == 0;
}
