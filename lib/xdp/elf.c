/* Writes an object as clang would: a relocatable ELF file, in the host's byte order. */
#include "xdp/object.h"

#include <elf.h>
#include <endian.h>
#include <stdlib.h>
#include <string.h>

enum {
    ALIGNMENT = 8
};

static const struct {
    const char *name;
    uint32_t type, flags, entry_size;
    enum xdp_section link, subject;
} kinds[XDP_SECTION_COUNT] = {
    [XDP_SECTION_TEXT] = {".text", .type = SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR},
    [XDP_SECTION_ENTRIES] = {NULL, .type = SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR},
    [XDP_SECTION_MAPS] = {".maps", .type = SHT_PROGBITS, SHF_ALLOC | SHF_WRITE},
    [XDP_SECTION_DATA] = {".data", .type = SHT_PROGBITS, SHF_ALLOC | SHF_WRITE},
    [XDP_SECTION_BSS] = {".bss", .type = SHT_NOBITS, SHF_ALLOC | SHF_WRITE},
    [XDP_SECTION_RODATA] = {".rodata", .type = SHT_PROGBITS, SHF_ALLOC},
    [XDP_SECTION_TEXT_RELOCATIONS] = {".rel.text", SHT_REL, SHF_INFO_LINK, sizeof(Elf64_Rel),
                                      XDP_SECTION_SYMBOLS, XDP_SECTION_TEXT},
    [XDP_SECTION_ENTRY_RELOCATIONS] = {".relxdp", SHT_REL, SHF_INFO_LINK, sizeof(Elf64_Rel),
                                       XDP_SECTION_SYMBOLS, XDP_SECTION_ENTRIES},
    [XDP_SECTION_BTF] = {".BTF", .type = SHT_PROGBITS},
    [XDP_SECTION_BTF_EXT] = {".BTF.ext", .type = SHT_PROGBITS},
    [XDP_SECTION_SYMBOLS] = {".symtab", .type = SHT_SYMTAB, 0, sizeof(Elf64_Sym),
                             XDP_SECTION_STRINGS},
    [XDP_SECTION_STRINGS] = {".strtab", .type = SHT_STRTAB},
};

static void pad_to(nv_buffer *buffer, size_t size) {
    size_t missing = size - NV_MIN(size, buffer->count);
    if (missing && nv_reserve(buffer, missing)) {
        memset(buffer->items + buffer->count, 0, missing);
        buffer->count += missing;
    }
}

/* `bytes` may be NULL, for zeros. */
static void place(struct xdp_layout *layout, struct xdp_symbol symbol, const void *bytes) {
    __auto_type section = &layout->sections[symbol.section];
    symbol.offset = section->size;
    section->size += NV_ROUND_UP(symbol.size, ALIGNMENT);
    if (bytes)
        nv_buffer_append(&section->bytes, bytes, symbol.size);
    if (symbol.section != XDP_SECTION_BSS)
        pad_to(&section->bytes, section->size);
    nv_push(&layout->symbols, symbol);
}

static void place_functions(const struct xdp_object *object, struct xdp_layout *layout) {
    for (uint32_t i = 0; i < object->functions.count; i++) {
        const struct xdp_function *function = &object->functions.items[i];
        uint32_t end = i + 1 < object->functions.count ? function[1].first : object->code.count;
        place(layout,
              (struct xdp_symbol){function->name.text, XDP_FUNCTION, i,
                                  function->is_entry ? XDP_SECTION_ENTRIES : XDP_SECTION_TEXT,
                                  .size = (end - function->first) * sizeof(struct bpf_insn)},
              object->code.items + function->first);
    }
}

static void place_variables(const struct xdp_object *object, struct xdp_layout *layout) {
    for (uint32_t i = 0; i < object->maps.count; i++)
        if (object->maps.items[i].is_used)
            place(layout,
                  (struct xdp_symbol){object->maps.items[i].name.text, XDP_MAP, i, XDP_SECTION_MAPS,
                                      .size = XDP_MAP_DEFINITION_SIZE},
                  NULL);
    for (uint32_t i = 0; i < object->globals.count; i++) {
        const struct xdp_global *global = &object->globals.items[i];
        enum xdp_section section = global->is_constant   ? XDP_SECTION_RODATA
                                   : global->bytes.count ? XDP_SECTION_DATA
                                                         : XDP_SECTION_BSS;
        if (global->is_used)
            place(layout,
                  (struct xdp_symbol){global->name.text, XDP_GLOBAL, i, section,
                                      .size = global->size},
                  global->bytes.items);
    }
}

static uint32_t add_string(struct xdp_layout *layout, const char *text) {
    nv_buffer *strings = &layout->sections[XDP_SECTION_STRINGS].bytes;
    uint32_t offset = strings->count;
    nv_buffer_append(strings, text, strlen(text) + 1);
    return offset;
}

/* Empty sections are left out, as libbpf would refuse some of them. */
static bool is_present(const struct xdp_layout *layout, enum xdp_section section) {
    return section >= XDP_SECTION_SYMBOLS || layout->sections[section].size ||
           layout->sections[section].bytes.count;
}

static uint16_t number_of(const struct xdp_layout *layout, enum xdp_section section) {
    uint16_t number = 0;
    for (enum xdp_section earlier = XDP_SECTION_TEXT; earlier <= section; earlier++)
        number += is_present(layout, earlier);
    return number;
}

static void list_symbols(struct xdp_layout *layout) {
    nv_buffer *table = &layout->sections[XDP_SECTION_SYMBOLS].bytes;
    nv_buffer_append(table, &(Elf64_Sym){.st_name = add_string(layout, "")}, sizeof(Elf64_Sym));
    nv_each (symbol, &layout->symbols) {
        Elf64_Sym entry = {
            .st_name = add_string(layout, symbol->name),
            .st_info =
                ELF64_ST_INFO(STB_GLOBAL, symbol->kind == XDP_FUNCTION ? STT_FUNC : STT_OBJECT),
            .st_shndx = number_of(layout, symbol->section),
            .st_value = symbol->offset,
            .st_size = symbol->size,
        };
        nv_buffer_append(table, &entry, sizeof entry);
    }
}

static void list_relocations(const struct xdp_object *object, struct xdp_layout *layout) {
    uint32_t text_size = layout->sections[XDP_SECTION_TEXT].size;
    nv_each (reference, &object->references) {
        uint64_t number = 0;
        nv_each (symbol, &layout->symbols)
            if (symbol->kind == reference->kind && symbol->index == reference->index)
                number = symbol - layout->symbols.items + 1;
        uint32_t offset = reference->insn * sizeof(struct bpf_insn);
        bool is_in_text = offset < text_size;
        Elf64_Rel entry = {
            is_in_text ? offset : offset - text_size,
            ELF64_R_INFO(number, reference->kind == XDP_FUNCTION ? R_BPF_64_32 : R_BPF_64_64)};
        enum xdp_section list =
            is_in_text ? XDP_SECTION_TEXT_RELOCATIONS : XDP_SECTION_ENTRY_RELOCATIONS;
        nv_buffer_append(&layout->sections[list].bytes, &entry, sizeof entry);
    }
}

static void write_file(struct xdp_layout *layout, nv_buffer *file) {
    Elf64_Shdr headers[XDP_SECTION_COUNT] = {0};
    uint16_t count = 1;
    pad_to(file, sizeof(Elf64_Ehdr));
    for (enum xdp_section section = XDP_SECTION_TEXT; section < XDP_SECTION_COUNT; section++) {
        if (!is_present(layout, section))
            continue;
        const nv_buffer *bytes = &layout->sections[section].bytes;
        uint32_t name = add_string(layout, layout->sections[section].name);
        headers[count++] = (Elf64_Shdr){
            .sh_name = name,
            .sh_type = kinds[section].type,
            .sh_flags = kinds[section].flags,
            .sh_offset = file->count,
            .sh_size = NV_MAX(bytes->count, layout->sections[section].size),
            .sh_link = number_of(layout, kinds[section].link),
            /* Of the symbols: the first that is not local. */
            .sh_info =
                section == XDP_SECTION_SYMBOLS ? 1 : number_of(layout, kinds[section].subject),
            .sh_addralign = ALIGNMENT,
            .sh_entsize = kinds[section].entry_size,
        };
        if (bytes->count)
            nv_buffer_append(file, bytes->items, bytes->count);
        pad_to(file, NV_ROUND_UP(file->count, ALIGNMENT));
    }
    Elf64_Ehdr header = {
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
                    BYTE_ORDER == BIG_ENDIAN ? ELFDATA2MSB : ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_REL,
        .e_machine = EM_BPF,
        .e_version = EV_CURRENT,
        .e_shoff = file->count,
        .e_ehsize = sizeof header,
        .e_shentsize = sizeof *headers,
        .e_shnum = count,
        .e_shstrndx = count - 1,
    };
    nv_buffer_append(file, headers, count * sizeof *headers);
    if (!file->failed)
        memcpy(file->items, &header, sizeof header);
}

bool xdp_write_object(struct xdp_object *object, nv_buffer *output, struct nv_error *error) {
    if (xdp_object_failed(object))
        return nv_fail_memory(error);
    struct xdp_layout layout = {0};
    for (int section = 0; section < XDP_SECTION_COUNT; section++)
        layout.sections[section].name = kinds[section].name;
    layout.sections[XDP_SECTION_ENTRIES].name = object->entry_section;
    place_functions(object, &layout);
    place_variables(object, &layout);
    xdp_describe_symbols(object, &layout);
    list_relocations(object, &layout);
    list_symbols(&layout);
    write_file(&layout, output);

    bool failed = object->failed || output->failed || layout.symbols.failed;
    for (int section = 0; section < XDP_SECTION_COUNT; section++) {
        failed |= layout.sections[section].bytes.failed;
        nv_buffer_free(&layout.sections[section].bytes);
    }
    free(layout.symbols.items);
    return !failed || nv_fail_memory(error);
}
