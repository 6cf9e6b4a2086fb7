/*
 * Maps an image. The pages are private copies, but of a file, whose name /proc/PID/maps shows. By
 * that name a profiler knows the same code after a restart, and in that file it finds the symbols.
 */
#include "base/checksum.h"
#include "jit/cache.h"
#include "jit/elf_file.h"
#include "jit/image.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Closes `fd`, which is -1 for anonymous memory. Returns NULL with errno set on failure. */
static char *map_executable(const struct nv_image *image, int fd, off_t offset) {
    size_t size = image->bytes.count;
    char *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, offset);
    if (fd >= 0)
        close(fd);
    if (mapping == MAP_FAILED)
        return NULL;
    memcpy(mapping, image->bytes.items, size);
    /* Arm's instruction cache does not see what was written as data. */
    __builtin___clear_cache(mapping, mapping + size);
    if (mprotect(mapping, size, PROT_READ | PROT_EXEC) == 0)
        return mapping;
    munmap(mapping, size);
    return NULL;
}

static bool may_write(size_t size) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur;
}

static char *map_with_symbols(const struct nv_image *image, const char *name, const char *label) {
    uint32_t page = (uint32_t)getpagesize();
    struct nv_elf_contents contents = {.machine = image->machine, .alignment = page};
    nv_buffer file = {0};
    nv_image_add_to(image, name, "", &contents);
    nv_elf_write(&contents, &file);
    int fd = !file.failed && may_write(file.count) ? nv_jit_cache_keep_symbols(label, &file) : -1;
    nv_buffer_free(&file);
    return fd >= 0 ? map_executable(image, fd, page) : NULL;
}

static char *map_with_label(const struct nv_image *image, const char *label) {
    int fd = may_write(image->bytes.count) ? memfd_create(label, MFD_CLOEXEC) : -1;
    if (fd >= 0 && ftruncate(fd, image->bytes.count) != 0) {
        close(fd);
        fd = -1;
    }
    return map_executable(image, fd, 0);
}

bool nv_native_code_load(const struct nv_image *image, const char *name,
                         struct nv_native_code *code, struct nv_error *error) {
    char label[32 + NV_NAME_SIZE];
    snprintf(label, sizeof label, "netvm-jit-%08x%s%s",
             nv_crc32(0, image->bytes.items, image->bytes.count), name ? "-" : "",
             name ? name : "");
    char *mapping = name ? map_with_symbols(image, name, label) : NULL;
    if (!mapping)
        mapping = map_with_label(image, label);
    if (!mapping)
        return nv_fail(error, "cannot make compiled code executable: %s; use --engine interp",
                       strerror(errno));
    *code = (struct nv_native_code){.mapping = mapping, .size = image->bytes.count};
    for (int kind = 0; kind < IR_ROUTINE_COUNT; kind++)
        if (image->routines[kind].size)
            code->routines[kind] = (nv_burst_function *)(mapping + image->routines[kind].offset);
    return true;
}

void nv_native_code_free(struct nv_native_code *code) {
    if (code->mapping)
        munmap(code->mapping, code->size);
    *code = (struct nv_native_code){0};
}
