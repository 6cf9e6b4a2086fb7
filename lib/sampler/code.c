#include "sampler/code.h"

#include "base/checksum.h"
#include "base/text.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_NOTES = 16,
    MAX_CHECKSUM_BYTES = 32 << 20,
};

static const char deleted[] = " (deleted)";
/* lib/jit/loader.c puts a checksum of the code after this, and then the NetPE's name. */
static const char compiled_prefix[] = "netvm-jit-";

static bool read_at(int fd, void *bytes, size_t size, uint64_t offset) {
    return pread(fd, bytes, size, (off_t)offset) == (ssize_t)size;
}

static bool find_build_id(int fd, const Elf64_Phdr *segment, char id[NV_FILE_ID_SIZE]) {
    uint64_t unit = segment->p_align == 8 ? 8 : 4;
    uint64_t at = 0;
    Elf64_Nhdr note;
    for (int n = 0; n < MAX_NOTES && at < segment->p_filesz &&
                    read_at(fd, &note, sizeof note, segment->p_offset + at);
         n++) {
        at = NV_ROUND_UP(at + sizeof note + note.n_namesz, unit);
        uint8_t bytes[20];
        size_t size = NV_MIN(note.n_descsz, sizeof bytes);
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU && size &&
            read_at(fd, bytes, size, segment->p_offset + at)) {
            for (size_t i = 0; i < size; i++)
                snprintf(id + 2 * i, 3, "%02x", bytes[i]);
            return true;
        }
        at = NV_ROUND_UP(at + note.n_descsz, unit);
    }
    return false;
}

static bool read_build_id(int fd, char id[NV_FILE_ID_SIZE]) {
    Elf64_Ehdr header;
    if (!read_at(fd, &header, sizeof header, 0) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    Elf64_Phdr segment;
    for (uint32_t i = 0; i < header.e_phnum &&
                         read_at(fd, &segment, sizeof segment, header.e_phoff + i * sizeof segment);
         i++)
        if (segment.p_type == PT_NOTE && find_build_id(fd, &segment, id))
            return true;
    return false;
}

static bool identify(const char *path, char id[NV_FILE_ID_SIZE]) {
    struct stat status;
    /* Opening a device may do anything. */
    int fd =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    if (!read_build_id(fd, id)) {
        uint32_t crc = 0;
        char block[16384];
        for (ssize_t size, done = 0;
             done < MAX_CHECKSUM_BYTES && (size = read(fd, block, sizeof block)) > 0; done += size)
            crc = nv_crc32(crc, block, (size_t)size);
        snprintf(id, NV_FILE_ID_SIZE, "crc-%08x-%jd", crc, (intmax_t)status.st_size);
    }
    close(fd);
    return true;
}

/* Takes the kernel's mark off the path of a deleted file, and says whether there was one. */
static bool strip_deleted(char *path) {
    size_t length = strlen(path);
    size_t mark = strlen(deleted);
    if (length < mark || strcmp(path + length - mark, deleted) != 0)
        return false;
    path[length - mark] = '\0';
    return true;
}

static void describe(pid_t thread, const struct nv_code_mapping *mapping, char *path,
                     struct nv_code_file *file) {
    bool is_deleted = strip_deleted(path);
    char *compiled = strstr(basename(path), compiled_prefix);
    if (compiled) {
        compiled[strlen(compiled_prefix) + strcspn(compiled + strlen(compiled_prefix), "-")] = '\0';
        strcpy(file->name, "compiled NetPE"); // NOLINT(clang-analyzer-security.insecureAPI.strcpy)
        nv_text_escape(file->id, sizeof file->id, compiled);
        return;
    }
    nv_text_escape(file->name, sizeof file->name, basename(path));
    char place[PATH_MAX + 64];
    snprintf(place, sizeof place, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, thread, mapping->start,
             mapping->end);
    if (identify(place, file->id))
        return;
    snprintf(place, sizeof place, "/proc/%d/root%s", thread, path);
    if (*path != '/' || is_deleted || !identify(place, file->id))
        nv_text_escape(file->id, sizeof file->id, basename(path));
}

int nv_code_files_find(const nv_code_files *files, const char *id) {
    nv_each (file, files)
        if (strcmp(file->id, id) == 0)
            return (int)(file - files->items);
    return -1;
}

static uint32_t find_file(struct nv_code *code, const struct nv_code_mapping *mapping, char *path,
                          struct nv_code_file *wanted) {
    if (!*path)
        return NV_FILE_ANONYMOUS;
    nv_each (file, &code->files)
        if (wanted->inode && file->inode == wanted->inode && file->device == wanted->device)
            return (uint32_t)(file - code->files.items);
    describe(code->thread, mapping, path, wanted);
    int index = nv_code_files_find(&code->files, wanted->id);
    if (index >= 0)
        return (uint32_t)index;
    return nv_push(&code->files, *wanted) ? code->files.count - 1 : NV_FILE_ANONYMOUS;
}

static void add_mapping(struct nv_code *code, char *line) {
    struct nv_code_mapping mapping;
    struct nv_code_file file = {0};
    char access[5];
    unsigned major;
    unsigned minor;
    int length = 0;
    line[strcspn(line, "\n")] = '\0';
    if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n", &mapping.start,
               &mapping.end, access, &mapping.offset, &major, &minor, &file.inode, &length) != 7 ||
        access[2] != 'x')
        return;
    file.device = (uint64_t)major << 32 | minor;
    mapping.file = find_file(code, &mapping, line + length, &file);
    code->files.items[mapping.file].mapped = true;
    nv_push(&code->mappings, mapping);
}

bool nv_code_refresh(struct nv_code *code, struct nv_error *error) {
    static const struct nv_code_file fixed[] = {
        [NV_FILE_KERNEL] = {.name = "[kernel]", .id = "[kernel]"},
        [NV_FILE_ANONYMOUS] = {.name = "[anonymous]", .id = "[anonymous]"},
    };
    while (code->files.count < NV_COUNT(fixed))
        if (!nv_push(&code->files, fixed[code->files.count]))
            return nv_fail_memory(error);
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/maps", code->thread);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return nv_fail(error, "%s: %s", path, strerror(errno));
    code->mappings.count = 0;
    for (uint32_t i = 0; i < code->files.count; i++)
        code->files.items[i].mapped = i < NV_COUNT(fixed);
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, maps) > 0;)
        add_mapping(code, line);
    free(line);
    fclose(maps);
    return !(code->mappings.failed || code->files.failed) || nv_fail_memory(error);
}

static int compare_address(const void *key, const void *item) {
    uint64_t address = *(const uint64_t *)key;
    const struct nv_code_mapping *mapping = item;
    return address < mapping->start ? -1 : address >= mapping->end;
}

bool nv_code_locate(const struct nv_code *code, uint64_t address, uint32_t *file,
                    uint32_t *offset) {
    const struct nv_code_mapping *mapping =
        code->mappings.count ? bsearch(&address, code->mappings.items, code->mappings.count,
                                       sizeof *mapping, compare_address)
                             : NULL;
    *file = mapping ? mapping->file : NV_FILE_ANONYMOUS;
    *offset = *file == NV_FILE_ANONYMOUS
                  ? 0
                  : (uint32_t)(address - mapping->start + mapping->offset) & -NV_REGION_BYTES;
    return mapping != NULL;
}

void nv_code_free(struct nv_code *code) {
    free(code->files.items);
    free(code->mappings.items);
    *code = (struct nv_code){0};
}

bool nv_code_program(pid_t thread, struct nv_code_file *program, struct nv_error *error) {
    char link[32];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/%d/exe", thread);
    *program = (struct nv_code_file){0};
    if (readlink(link, path, sizeof path - 1) < 0 || !identify(link, program->id))
        return nv_fail(error, "%s: %s", link, strerror(errno));
    strip_deleted(path);
    nv_text_escape(program->name, sizeof program->name, basename(path));
    return true;
}
