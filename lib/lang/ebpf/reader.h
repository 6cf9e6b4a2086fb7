/* What the parts that read an object share. */
#pragma once

#include "lang/ebpf/object.h"

#include <gelf.h>

#define EBPF_NONE UINT32_MAX

struct ebpf_section {
    const char *name;
    GElf_Shdr header;
    const uint8_t *bytes; /* `sh_size` of them, or NULL */
    uint32_t first;       /* instruction, or EBPF_NONE */
    uint32_t map;         /* that holds its global data, or EBPF_NONE */
};

struct ebpf_symbol {
    const char *name;
    const struct ebpf_section *section; /* NULL if it is not defined here */
    GElf_Sym entry;
};

struct ebpf_reader {
    struct ebpf_object *object;
    struct nv_error *error;
    Elf *elf;
    NV_VECTOR(struct ebpf_section) sections;
    NV_VECTOR(struct ebpf_symbol) symbols;
    NV_VECTOR(uint64_t) map_offsets; /* in .maps, of the maps that are defined there */
};

#define ebpf_damaged(reader, ...)                                                                  \
    (nv_error_set((reader)->error, __VA_ARGS__),                                                   \
     nv_fail_in((reader)->error, "the object is damaged"))

/* sections.c */
bool ebpf_read_sections(struct ebpf_reader *reader, char *bytes, size_t size);
const struct ebpf_section *ebpf_find_section(const struct ebpf_reader *reader, const char *name);
/* The instruction `offset` bytes into a section, or EBPF_NONE. */
uint32_t ebpf_instruction_at(const struct ebpf_section *section, uint64_t offset);
/* Notes why an instruction cannot run; that matters only if the chosen program can reach it. */
void ebpf_refuse(struct ebpf_reader *reader, uint32_t pc, const char *format, ...) NV_PRINTF(3);

/* types.c */
bool ebpf_check_types(struct ebpf_reader *reader);

/* definitions.c */
bool ebpf_read_maps(struct ebpf_reader *reader);
bool ebpf_add_initial_slot(struct ebpf_reader *reader, uint64_t offset, uint32_t number);
/* The map that starts at this offset in .maps, or EBPF_NONE. */
uint32_t ebpf_map_at(const struct ebpf_reader *reader, uint64_t offset);

/* relocate.c */
bool ebpf_relocate(struct ebpf_reader *reader);

/* annotations.c */
bool ebpf_read_annotations(struct ebpf_reader *reader);
