#include "jit/cache.h"

#include "base/checksum.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/wire.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A key's hash picks its slot and a newer entry takes the slot over, which bounds the cache. */
enum {
    SLOTS = 1024,
    MAX_ENTRY_BYTES = 4 << 20,
    MAX_SYMBOL_FILES = 1024,
};

struct slot {
    int folder;
    char name[16];
    nv_buffer key;
};

/* The cache holds machine code, so nobody else may be able to write there. */
static int open_private_folder(void) {
    const char *base = getenv("XDG_CACHE_HOME");
    const char *below = "";
    if (!base || *base != '/') {
        base = getenv("HOME");
        below = "/.cache";
    }
    if (!base || *base != '/')
        return -1;
    char path[PATH_MAX];
    struct stat status;
    /* Under sudo, HOME may be another user's; leave nothing of root's in it. */
    if (stat(base, &status) == 0 && status.st_uid != geteuid())
        return -1;
    snprintf(path, sizeof path, "%s%s", base, below);
    mkdir(path, 0700);
    snprintf(path, sizeof path, "%s%s/netvm", base, below);
    mkdir(path, 0700);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || (fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
                       !(status.st_mode & (S_IWGRP | S_IWOTH))))
        return folder;
    close(folder);
    return -1;
}

static bool append_cpu_identity(nv_buffer *key) {
    static const char *const fields[] = {"vendor_id", "cpu family",      "model",   "flags",
                                         "Features",  "CPU implementer", "CPU part"};
    FILE *info = fopen("/proc/cpuinfo", "re");
    if (!info)
        return false;
    uint32_t before = key->count;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, info) > 1)
        for (size_t i = 0; i < NV_COUNT(fields); i++)
            if (strncmp(line, fields[i], strlen(fields[i])) == 0)
                nv_buffer_printf(key, "%s", line);
    free(line);
    fclose(info);
    return key->count > before;
}

static bool open_slot(const char *compiler, const nv_buffer *request, struct slot *slot) {
    *slot = (struct slot){.folder = open_private_folder()};
    struct stat status;
    if (slot->folder < 0 || stat(compiler, &status) != 0 || !append_cpu_identity(&slot->key))
        return false;
    nv_buffer_printf(&slot->key, "%s %lld %lld.%ld\n", compiler, (long long)status.st_size,
                     (long long)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    nv_buffer_append(&slot->key, request->items, request->count);
    snprintf(slot->name, sizeof slot->name, "%04u",
             nv_crc32(0, slot->key.items, slot->key.count) % SLOTS);
    return !slot->key.failed;
}

static void close_slot(struct slot *slot) {
    if (slot->folder >= 0)
        close(slot->folder);
    nv_buffer_free(&slot->key);
}

static bool unpack(const nv_buffer *entry, const nv_buffer *key, nv_buffer *object) {
    struct nv_wire_reader in = {.bytes = entry->items, .size = entry->count};
    uint32_t key_size;
    uint32_t object_size;
    const char *stored_key = nv_wire_get_bytes(&in, &key_size);
    const char *stored_object = nv_wire_get_bytes(&in, &object_size);
    uint32_t crc = nv_wire_get_u32(&in);
    if (in.failed || key_size != key->count || memcmp(stored_key, key->items, key_size) != 0 ||
        crc != nv_crc32(0, stored_object, object_size))
        return false;
    nv_buffer_append(object, stored_object, object_size);
    return !object->failed;
}

bool nv_jit_cache_get(const char *compiler, const nv_buffer *request, nv_buffer *object) {
    struct slot slot;
    nv_buffer entry = {0};
    int fd = open_slot(compiler, request, &slot)
                 ? openat(slot.folder, slot.name, O_RDONLY | O_CLOEXEC)
                 : -1;
    bool found = fd >= 0 && nv_read_all(fd, MAX_ENTRY_BYTES, &entry) == 0 &&
                 unpack(&entry, &slot.key, object);
    if (fd >= 0)
        close(fd);
    nv_buffer_free(&entry);
    close_slot(&slot);
    return found;
}

static void store(int folder, const char *name, const nv_buffer *entry) {
    char temporary[NAME_MAX + 1];
    snprintf(temporary, sizeof temporary, "%s.%d", name, (int)gettid());
    int fd = openat(folder, temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    bool written = nv_write_all(fd, entry->items, entry->count) == 0;
    close(fd);
    if (!written || renameat(folder, temporary, folder, name) != 0)
        unlinkat(folder, temporary, 0);
}

void nv_jit_cache_put(const char *compiler, const nv_buffer *request, const nv_buffer *object) {
    struct slot slot;
    nv_buffer entry = {0};
    if (open_slot(compiler, request, &slot)) {
        nv_wire_put_bytes(&entry, slot.key.items, slot.key.count);
        nv_wire_put_bytes(&entry, object->items, object->count);
        nv_wire_put_u32(&entry, nv_crc32(0, object->items, object->count));
        if (!entry.failed && entry.count <= MAX_ENTRY_BYTES)
            store(slot.folder, slot.name, &entry);
    }
    nv_buffer_free(&entry);
    close_slot(&slot);
}

static void drop_oldest_if_full(DIR *folder) {
    char oldest[NAME_MAX + 1] = "";
    time_t earliest = 0;
    uint32_t count = 0;
    struct stat status;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (fstatat(dirfd(folder), entry->d_name, &status, 0) != 0 || !S_ISREG(status.st_mode))
            continue;
        if (count++ && status.st_mtime >= earliest)
            continue;
        earliest = status.st_mtime;
        snprintf(oldest, sizeof oldest, "%s", entry->d_name);
    }
    if (count >= MAX_SYMBOL_FILES)
        unlinkat(dirfd(folder), oldest, 0);
}

static int open_if_same(int folder, const char *name, const nv_buffer *file) {
    nv_buffer found = {0};
    int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && (nv_read_all(fd, file->count, &found) != 0 || found.count != file->count ||
                    memcmp(found.items, file->items, file->count) != 0)) {
        close(fd);
        fd = -1;
    }
    nv_buffer_free(&found);
    return fd;
}

static DIR *open_symbol_folder(void) {
    int cache = open_private_folder();
    if (cache < 0)
        return NULL;
    mkdirat(cache, "symbols", 0700);
    int fd = openat(cache, "symbols", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    close(cache);
    DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
    if (!folder && fd >= 0)
        close(fd);
    return folder;
}

int nv_jit_cache_keep_symbols(const char *name, const nv_buffer *file) {
    DIR *folder = file->count <= MAX_ENTRY_BYTES ? open_symbol_folder() : NULL;
    if (!folder)
        return -1;
    int fd = open_if_same(dirfd(folder), name, file);
    if (fd < 0) {
        drop_oldest_if_full(folder);
        store(dirfd(folder), name, file);
        fd = open_if_same(dirfd(folder), name, file);
    }
    if (fd >= 0)
        futimens(fd, NULL);
    closedir(folder);
    return fd;
}
