/* The little of ELF that compiled code needs: 64 bits, little-endian, relocatable. */
#pragma once

#include "base/vector.h"

#include <elf.h>

enum {
    NV_ELF_MAX_SECTIONS = 64
};

/* A view of a file's bytes. Every section lies inside them. */
struct nv_elf {
    const char *bytes;
    Elf64_Ehdr header;
    Elf64_Shdr sections[NV_ELF_MAX_SECTIONS];
};

static inline bool nv_within(uint64_t offset, uint64_t size, uint64_t limit) {
    return offset <= limit && size <= limit - offset;
}

/* False if the file is damaged. */
bool nv_elf_open(struct nv_elf *elf, const nv_buffer *file);

/* NULL if there is none. */
const Elf64_Shdr *nv_elf_section(const struct nv_elf *elf, const char *name);

/* Copies one entry out of a table. False past its end. */
bool nv_elf_entry(const struct nv_elf *elf, const Elf64_Shdr *table, uint64_t index, void *entry,
                  size_t size);

/* Whether the string at `offset` in the section of that number is `name`. */
bool nv_elf_name_is(const struct nv_elf *elf, uint32_t strings, uint32_t offset, const char *name);

/* What goes into a file. All zeros is a start; set the first three. */
struct nv_elf_contents {
    uint16_t machine;
    uint32_t alignment; /* of the code, which starts at this offset; 64 or more */
    nv_buffer code;
    nv_buffer notes; /* for the section NV_ELF_NOTES, which follows the code at once */
    nv_buffer symbols, names;
};

#define NV_ELF_CODE ".text"
#define NV_ELF_NOTES ".netvm"

void nv_elf_add_function(struct nv_elf_contents *contents, const char *name, uint32_t offset,
                         uint32_t size);

/* Fills an empty buffer, and frees the contents. */
void nv_elf_write(struct nv_elf_contents *contents, nv_buffer *file);

/* Appends zeros up to a multiple of `unit`. */
void nv_pad(nv_buffer *buffer, uint32_t unit);
