#include "jit/cache.h"

#include "base/checksum.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/wire.h"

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
    static const char *const fields[] = {"vendor_id", "cpu family", "model", "flags"};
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

static void store(const struct slot *slot, const nv_buffer *entry) {
    char temporary[64];
    snprintf(temporary, sizeof temporary, "%s.%d", slot->name, (int)gettid());
    int fd = openat(slot->folder, temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    bool written = nv_write_all(fd, entry->items, entry->count) == 0;
    close(fd);
    if (!written || renameat(slot->folder, temporary, slot->folder, slot->name) != 0)
        unlinkat(slot->folder, temporary, 0);
}

void nv_jit_cache_put(const char *compiler, const nv_buffer *request, const nv_buffer *object) {
    struct slot slot;
    nv_buffer entry = {0};
    if (open_slot(compiler, request, &slot)) {
        nv_wire_put_bytes(&entry, slot.key.items, slot.key.count);
        nv_wire_put_bytes(&entry, object->items, object->count);
        nv_wire_put_u32(&entry, nv_crc32(0, object->items, object->count));
        if (!entry.failed && entry.count <= MAX_ENTRY_BYTES)
            store(&slot, &entry);
    }
    nv_buffer_free(&entry);
    close_slot(&slot);
}
