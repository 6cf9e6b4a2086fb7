#include "jit/object.h"

#include "base/checksum.h"
#include "base/file.h"
#include "engine_digest.h"
#include "ir/serialize.h"
#include "jit/elf_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    VERSION = 1,
    CHECKSUM_OFFSET = sizeof(uint32_t), /* in the notes */
    MAX_OBJECT_BYTES = 256 << 20,
    MAX_ENTRIES = 4096,
};

/* FNV-1a; 0 if out of memory. */
static uint64_t digest_of(const struct ir_program *program) {
    nv_buffer bytes = {0};
    ir_serialize(program, &bytes);
    uint64_t digest = 0xcbf29ce484222325;
    nv_each (byte, &bytes)
        digest = (digest ^ (uint8_t)*byte) * 0x100000001b3;
    digest = bytes.failed ? 0 : digest | 1;
    nv_buffer_free(&bytes);
    return digest;
}

/* Of the whole file but the word at `offset`, which holds it. */
static uint32_t checksum_of(const nv_buffer *file, size_t offset) {
    size_t after = offset + sizeof(uint32_t);
    return nv_crc32(nv_crc32(0, file->items, offset), file->items + after, file->count - after);
}

struct nv_object *nv_object_create(const struct nv_target *target, struct nv_error *error) {
    struct nv_object *object = malloc(sizeof *object);
    if (!object) {
        nv_error_set(error, "out of memory");
        return NULL;
    }
    *object = (struct nv_object){.release = NETVM_VERSION, .interface = NV_ENGINE_DIGEST};
    snprintf(object->target, sizeof object->target, "%s", target ? target->name : "");
    return object;
}

void nv_object_free(struct nv_object *object) {
    if (!object)
        return;
    nv_each (entry, &object->entries)
        nv_buffer_free(&entry->image.bytes);
    free(object->entries.items);
    nv_buffer_free(&object->program);
    free(object->path);
    free(object);
}

struct nv_image *nv_object_add(struct nv_object *object, const char *name,
                               const struct ir_program *program, struct nv_error *error) {
    struct nv_object_entry entry = {.digest = digest_of(program)};
    snprintf(entry.name, sizeof entry.name, "%s", name);
    if (entry.digest && nv_push(&object->entries, entry))
        return &object->entries.items[object->entries.count - 1].image;
    nv_error_set(error, "out of memory");
    return NULL;
}

const struct nv_image *nv_object_find(const struct nv_object *object,
                                      const struct ir_program *program) {
    uint64_t digest = digest_of(program);
    nv_each (entry, &object->entries)
        if (digest && entry->digest == digest)
            return &entry->image;
    return NULL;
}

bool nv_object_runs_here(const struct nv_object *object, struct nv_error *error) {
    const struct nv_target *target = nv_target_named(object->target);
    struct nv_error cause;
    if (target && !nv_target_runs_here(target, &cause))
        return nv_fail(error, "%s: its code is %s", object->path, cause.message);
    if (!target || strcmp(object->interface, NV_ENGINE_DIGEST) != 0)
        return nv_fail(error, "%s: its code is for another build of netvm (%s); compile it again",
                       object->path, object->release);
    return true;
}

static bool same_code(const struct nv_image *a, const struct nv_image *b) {
    return a->bytes.count == b->bytes.count &&
           memcmp(a->bytes.items, b->bytes.items, a->bytes.count) == 0;
}

/* Returns where the entry's code starts. Entries with the same code share it. */
static uint32_t place_code(const struct nv_object *object, uint32_t index, const uint32_t *starts,
                           struct nv_elf_contents *contents) {
    const struct nv_object_entry *entries = object->entries.items;
    char suffix[16] = "";
    for (uint32_t earlier = 0; earlier < index; earlier++) {
        if (same_code(&entries[earlier].image, &entries[index].image))
            return starts[earlier];
        if (strcmp(entries[earlier].name, entries[index].name) == 0)
            snprintf(suffix, sizeof suffix, ".%u", index);
    }
    return nv_image_add_to(&entries[index].image, entries[index].name, suffix, contents);
}

static void put_entries(const struct nv_object *object, struct nv_elf_contents *contents) {
    nv_buffer *out = &contents->notes;
    uint32_t starts[object->entries.count + 1];
    nv_wire_put_u32(out, object->entries.count);
    for (uint32_t i = 0; i < object->entries.count; i++) {
        const struct nv_object_entry *entry = &object->entries.items[i];
        starts[i] = place_code(object, i, starts, contents);
        nv_wire_put_u32(out, (uint32_t)entry->digest);
        nv_wire_put_u32(out, (uint32_t)(entry->digest >> 32));
        nv_wire_put_u32(out, starts[i]);
        nv_wire_put_u32(out, entry->image.bytes.count);
        for (int kind = 0; kind < IR_ROUTINE_COUNT; kind++) {
            nv_wire_put_u32(out, entry->image.routines[kind].offset);
            nv_wire_put_u32(out, entry->image.routines[kind].size);
        }
    }
}

void nv_object_write(const struct nv_object *object, nv_buffer *file) {
    struct nv_elf_contents contents = {.machine = nv_target_named(object->target)->machine,
                                       .alignment = NV_CODE_ALIGNMENT};
    nv_buffer *out = &contents.notes;
    nv_wire_put_u32(out, VERSION);
    nv_wire_put_u32(out, 0);
    nv_wire_put_string(out, object->target);
    nv_wire_put_string(out, object->release);
    nv_wire_put_string(out, object->interface);
    nv_wire_put_u32(out, object->form);
    nv_wire_put_bytes(out, object->program.items, object->program.count);
    put_entries(object, &contents);
    size_t offset = contents.alignment + contents.code.count + CHECKSUM_OFFSET;
    nv_elf_write(&contents, file);
    file->failed |= object->program.failed;
    if (file->failed)
        return;
    uint32_t checksum = htole32(checksum_of(file, offset));
    memcpy(file->items + offset, &checksum, sizeof checksum);
}

static void get_entry(struct nv_wire_reader *in, const struct nv_elf *elf, const Elf64_Shdr *code,
                      struct nv_object *object) {
    struct nv_object_entry entry = {.digest = nv_wire_get_u32(in)};
    struct nv_image *image = &entry.image;
    entry.digest |= (uint64_t)nv_wire_get_u32(in) << 32;
    uint32_t start = nv_wire_get_at_most(in, (uint32_t)code->sh_size);
    uint32_t size = nv_wire_get_at_most(in, (uint32_t)code->sh_size - start);
    for (int kind = 0; kind < IR_ROUTINE_COUNT; kind++) {
        image->routines[kind].offset = nv_wire_get_at_most(in, size);
        image->routines[kind].size = nv_wire_get_at_most(in, size - image->routines[kind].offset);
    }
    in->failed |= !image->routines[IR_ON_PUSH].size;
    if (in->failed)
        return;
    image->machine = elf->header.e_machine;
    nv_buffer_append(&image->bytes, elf->bytes + code->sh_offset + start, size);
    object->entries.failed |= image->bytes.failed;
    if (!nv_push(&object->entries, entry))
        nv_buffer_free(&image->bytes);
}

static bool get_body(struct nv_wire_reader *in, const struct nv_elf *elf, struct nv_object *object,
                     struct nv_error *error) {
    nv_wire_get_string(in, object->target, sizeof object->target);
    nv_wire_get_string(in, object->release, sizeof object->release);
    nv_wire_get_string(in, object->interface, sizeof object->interface);
    object->form = nv_wire_get_at_most(in, NV_EBPF);
    uint32_t size;
    const char *program = nv_wire_get_bytes(in, &size);
    nv_buffer_append(&object->program, program, size);
    const Elf64_Shdr *code = nv_elf_section(elf, NV_ELF_CODE);
    /* What follows is private to one interface. */
    if (code && strcmp(object->interface, NV_ENGINE_DIGEST) == 0)
        for (uint32_t left = nv_wire_get_at_most(in, MAX_ENTRIES); left; left--)
            get_entry(in, elf, code, object);
    if (in->failed || !code)
        return nv_fail(error, "the object is damaged");
    return !(object->program.failed || object->entries.failed) || nv_fail_memory(error);
}

static bool get_file(const nv_buffer *file, struct nv_object *object, struct nv_error *error) {
    struct nv_elf elf;
    if (!nv_elf_open(&elf, file))
        return nv_fail(error, "the object is damaged or cut short, or is not from `netvm compile`");
    const Elf64_Shdr *notes = nv_elf_section(&elf, NV_ELF_NOTES);
    if (!notes && elf.header.e_machine == EM_BPF)
        return nv_fail(error, "this is an XDP object, so name it as a NetPE's program");
    if (!notes)
        return nv_fail(error, "this object is damaged, or is not from `netvm compile`; "
                              "an XDP program needs clang -target bpf");
    struct nv_wire_reader in = {.bytes = file->items + notes->sh_offset, .size = notes->sh_size};
    uint32_t version = nv_wire_get_u32(&in);
    uint32_t checksum = nv_wire_get_u32(&in);
    if (in.failed || checksum != checksum_of(file, notes->sh_offset + CHECKSUM_OFFSET))
        return nv_fail(error, "the object is damaged: its checksum is wrong");
    if (version != VERSION)
        return nv_fail(error, "the object has version %u; this netvm reads version %d", version,
                       VERSION);
    return get_body(&in, &elf, object, error);
}

struct nv_object *nv_object_read(const char *path, struct nv_error *error) {
    struct nv_object *object = nv_object_create(NULL, error);
    nv_buffer file = {0};
    bool is_read = object && ((object->path = strdup(path)) || nv_fail_memory(error)) &&
                   nv_file_read(path, MAX_OBJECT_BYTES, &file, error) &&
                   (get_file(&file, object, error) || nv_fail_in(error, "%s", path));
    nv_buffer_free(&file);
    if (is_read)
        return object;
    nv_object_free(object);
    return NULL;
}

bool nv_is_native_object(const char *path) {
    Elf64_Ehdr header = {0};
    int fd = nv_path_has_extension(path, ".o") ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (fd < 0)
        return false;
    bool is_elf =
        pread(fd, &header, sizeof header, 0) > 0 && memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
    close(fd);
    return is_elf && (header.e_machine == EM_X86_64 || header.e_machine == EM_AARCH64);
}
