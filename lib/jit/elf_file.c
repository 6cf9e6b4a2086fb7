#include "jit/elf_file.h"

#include "base/macros.h"

#include <string.h>

bool nv_elf_open(struct nv_elf *elf, const nv_buffer *file) {
    Elf64_Ehdr *header = &elf->header;
    if (file->count < sizeof *header)
        return false;
    elf->bytes = file->items;
    memcpy(header, file->items, sizeof *header);
    size_t table_size = header->e_shnum * sizeof(Elf64_Shdr);
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_shnum > NV_ELF_MAX_SECTIONS ||
        !nv_within(header->e_shoff, table_size, file->count))
        return false;
    memcpy(elf->sections, file->items + header->e_shoff, table_size);
    for (uint32_t i = 0; i < header->e_shnum; i++)
        if (!nv_within(elf->sections[i].sh_offset, elf->sections[i].sh_size, file->count))
            return false;
    return true;
}

bool nv_elf_name_is(const struct nv_elf *elf, uint32_t strings, uint32_t offset, const char *name) {
    size_t size = strlen(name) + 1;
    return strings < elf->header.e_shnum &&
           nv_within(offset, size, elf->sections[strings].sh_size) &&
           memcmp(elf->bytes + elf->sections[strings].sh_offset + offset, name, size) == 0;
}

const Elf64_Shdr *nv_elf_section(const struct nv_elf *elf, const char *name) {
    for (uint32_t i = 0; i < elf->header.e_shnum; i++)
        if (nv_elf_name_is(elf, elf->header.e_shstrndx, elf->sections[i].sh_name, name))
            return &elf->sections[i];
    return NULL;
}

bool nv_elf_entry(const struct nv_elf *elf, const Elf64_Shdr *table, uint64_t index, void *entry,
                  size_t size) {
    if (index >= table->sh_size / size)
        return false;
    memcpy(entry, elf->bytes + table->sh_offset + index * size, size);
    return true;
}

enum {
    SECTION_CODE = 1,
    SECTION_NOTES,
    SECTION_SYMBOLS,
    SECTION_NAMES,
    SECTION_COUNT,
};

void nv_pad(nv_buffer *buffer, uint32_t unit) {
    static const char zeros[64];
    while (buffer->count % unit && !buffer->failed)
        nv_buffer_append(buffer, zeros, NV_MIN(sizeof zeros, unit - buffer->count % unit));
}

static uint32_t add_name(struct nv_elf_contents *contents, const char *name) {
    if (!contents->names.count) {
        nv_buffer_append(&contents->names, "", 1);
        nv_buffer_append(&contents->symbols, &(Elf64_Sym){0}, sizeof(Elf64_Sym));
    }
    uint32_t offset = contents->names.count;
    nv_buffer_append(&contents->names, name, strlen(name) + 1);
    return offset;
}

void nv_elf_add_function(struct nv_elf_contents *contents, const char *name, uint32_t offset,
                         uint32_t size) {
    const Elf64_Sym symbol = {.st_name = add_name(contents, name),
                              .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                              .st_shndx = SECTION_CODE,
                              .st_value = offset,
                              .st_size = size};
    nv_buffer_append(&contents->symbols, &symbol, sizeof symbol);
}

void nv_elf_write(struct nv_elf_contents *contents, nv_buffer *file) {
    static const char *const names[] = {"", NV_ELF_CODE, NV_ELF_NOTES, ".symtab", ".strtab"};
    nv_buffer *parts[] = {NULL, &contents->code, &contents->notes, &contents->symbols,
                          &contents->names};
    Elf64_Shdr sections[SECTION_COUNT] = {
        [SECTION_CODE] = {.sh_type = SHT_PROGBITS,
                          .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
                          .sh_addralign = contents->alignment},
        [SECTION_NOTES] = {.sh_type = SHT_PROGBITS, .sh_addralign = 1},
        [SECTION_SYMBOLS] = {.sh_type = SHT_SYMTAB,
                             .sh_link = SECTION_NAMES,
                             .sh_info = 1,
                             .sh_addralign = sizeof(uint64_t),
                             .sh_entsize = sizeof(Elf64_Sym)},
        [SECTION_NAMES] = {.sh_type = SHT_STRTAB, .sh_addralign = 1},
    };
    Elf64_Ehdr header = {
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_REL,
        .e_machine = contents->machine,
        .e_version = EV_CURRENT,
        .e_ehsize = sizeof header,
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = SECTION_COUNT,
        .e_shstrndx = SECTION_NAMES,
    };
    nv_buffer_append(file, &header, sizeof header);
    for (int i = SECTION_CODE; i < SECTION_COUNT; i++) {
        sections[i].sh_name = add_name(contents, names[i]);
        nv_pad(file, (uint32_t)sections[i].sh_addralign);
        sections[i].sh_offset = file->count;
        sections[i].sh_size = parts[i]->count;
        nv_buffer_append(file, parts[i]->items, parts[i]->count);
        file->failed |= parts[i]->failed;
        nv_buffer_free(parts[i]);
    }
    nv_pad(file, sizeof(uint64_t));
    header.e_shoff = file->count;
    nv_buffer_append(file, sections, sizeof sections);
    if (!file->failed)
        memcpy(file->items, &header, sizeof header);
}
