/* The sections, symbols and code of the ELF file. */
#include "lang/ebpf/reader.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool check_header(struct ebpf_reader *reader, const char *bytes, size_t size) {
    Elf64_Ehdr header;
    if (size >= 4 && memcmp(bytes, "BC\xc0\xde", 4) == 0)
        return nv_fail(reader->error, "this is LLVM bitcode; compile without -emit-llvm or -flto");
    if (size < sizeof header || memcmp(bytes, ELFMAG, SELFMAG) != 0)
        return nv_fail(reader->error,
                       "this is not an ELF object; make one with clang -target bpf -c");
    memcpy(&header, bytes, sizeof header);
    if (header.e_ident[EI_DATA] != ELFDATA2LSB)
        return nv_fail(reader->error, "the object is big-endian; compile with -target bpfel");
    if (header.e_machine != EM_BPF || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_type != ET_REL)
        return nv_fail(reader->error,
                       "this is not an eBPF object; make one with clang -target bpf -c");
    return (header.e_shnum && header.e_shoff <= size &&
            header.e_shnum * sizeof(Elf64_Shdr) <= size - header.e_shoff) ||
           ebpf_damaged(reader, "it ends before its table of sections does");
}

static bool list_sections(struct ebpf_reader *reader, const char *bytes, size_t size) {
    size_t count;
    size_t names;
    if (!reader->elf || elf_getshdrnum(reader->elf, &count) ||
        elf_getshdrstrndx(reader->elf, &names))
        return ebpf_damaged(reader, "%s", elf_errmsg(-1));
    for (size_t i = 0; i < count; i++) {
        struct ebpf_section section = {.first = EBPF_NONE, .map = EBPF_NONE};
        const GElf_Shdr *header = gelf_getshdr(elf_getscn(reader->elf, i), &section.header);
        section.name = header ? elf_strptr(reader->elf, names, header->sh_name) : NULL;
        if (!section.name)
            return ebpf_damaged(reader, "section %zu has no name", i);
        if (header->sh_type != SHT_NOBITS) {
            if (header->sh_offset > size || header->sh_size > size - header->sh_offset)
                return ebpf_damaged(reader, "the section '%.128s' goes past its end", section.name);
            section.bytes = (const uint8_t *)bytes + header->sh_offset;
        }
        nv_push(&reader->sections, section);
    }
    return !reader->sections.failed || nv_fail_memory(reader->error);
}

static bool list_symbols(struct ebpf_reader *reader, const struct ebpf_section *table) {
    for (size_t i = 0; i < table->header.sh_size / sizeof(GElf_Sym); i++) {
        struct ebpf_symbol symbol = {0};
        memcpy(&symbol.entry, table->bytes + i * sizeof(GElf_Sym), sizeof(GElf_Sym));
        uint32_t section = symbol.entry.st_shndx;
        symbol.name = elf_strptr(reader->elf, table->header.sh_link, symbol.entry.st_name);
        if (!symbol.name || (section >= reader->sections.count && section < SHN_LORESERVE))
            return ebpf_damaged(reader, "symbol %zu has no name or no section", i);
        if (section && section < reader->sections.count)
            symbol.section = &reader->sections.items[section];
        if (symbol.section && !*symbol.name)
            symbol.name = symbol.section->name;
        nv_push(&reader->symbols, symbol);
    }
    return !reader->symbols.failed || nv_fail_memory(reader->error);
}

static bool gather_code(struct ebpf_reader *reader, size_t size) {
    struct ebpf_object *object = reader->object;
    nv_each (section, &reader->sections) {
        size_t count = section->header.sh_size / sizeof(struct bpf_insn);
        if (section->header.sh_type != SHT_PROGBITS ||
            !(section->header.sh_flags & SHF_EXECINSTR) || !count)
            continue;
        if (section->header.sh_size % sizeof(struct bpf_insn) ||
            object->code.count + count > size / sizeof(struct bpf_insn))
            return ebpf_damaged(reader, "the section '%.128s' has a wrong size", section->name);
        if (!nv_reserve(&object->code, count))
            return nv_fail_memory(reader->error);
        section->first = object->code.count;
        memcpy(object->code.items + section->first, section->bytes, section->header.sh_size);
        object->code.count += (uint32_t)count;
    }
    object->notes = calloc(object->code.count + 1, sizeof *object->notes);
    return object->notes || nv_fail_memory(reader->error);
}

static bool outline_functions(struct ebpf_reader *reader) {
    struct ebpf_note *notes = reader->object->notes;
    nv_each (section, &reader->sections) {
        uint32_t count = section->first == EBPF_NONE
                             ? 0
                             : (uint32_t)(section->header.sh_size / sizeof(struct bpf_insn));
        for (uint32_t i = 0; i < count; i++)
            notes[section->first + i] =
                (struct ebpf_note){i, section->first, section->first + count, 0};
    }
    nv_each (symbol, &reader->symbols) {
        const GElf_Sym *entry = &symbol->entry;
        if (GELF_ST_TYPE(entry->st_info) != STT_FUNC || !symbol->section)
            continue;
        uint32_t first = ebpf_instruction_at(symbol->section, entry->st_value);
        if (first == EBPF_NONE || !entry->st_size || entry->st_size % sizeof(struct bpf_insn) ||
            entry->st_size > symbol->section->header.sh_size - entry->st_value)
            return ebpf_damaged(
                reader, "the function '%.128s' is empty or lies outside its section", symbol->name);
        notes[first].first = first;
        notes[first].end = first + (uint32_t)(entry->st_size / sizeof(struct bpf_insn));
    }
    /* One that begins inside another is taken as part of it. */
    for (uint32_t pc = 0; pc < reader->object->code.count; pc++) {
        if (pc && pc < notes[pc - 1].end) {
            notes[pc].first = notes[pc - 1].first;
            notes[pc].end = notes[pc - 1].end;
        } else {
            notes[pc].first = pc;
        }
    }
    return true;
}

bool ebpf_read_sections(struct ebpf_reader *reader, char *bytes, size_t size) {
    if (!check_header(reader, bytes, size))
        return false;
    elf_version(EV_CURRENT);
    reader->elf = elf_memory(bytes, size);
    if (!list_sections(reader, bytes, size))
        return false;
    nv_each (section, &reader->sections)
        if (section->header.sh_type == SHT_SYMTAB && !reader->symbols.count &&
            !list_symbols(reader, section))
            return false;
    if (!reader->symbols.count)
        return nv_fail(reader->error, "the object has no symbols; strip it only with -g");
    return gather_code(reader, size) && outline_functions(reader);
}

const struct ebpf_section *ebpf_find_section(const struct ebpf_reader *reader, const char *name) {
    nv_each (section, &reader->sections)
        if (strcmp(section->name, name) == 0)
            return section;
    return NULL;
}

uint32_t ebpf_instruction_at(const struct ebpf_section *section, uint64_t offset) {
    return section && section->first != EBPF_NONE && offset < section->header.sh_size &&
                   offset % sizeof(struct bpf_insn) == 0
               ? section->first + (uint32_t)(offset / sizeof(struct bpf_insn))
               : EBPF_NONE;
}

void ebpf_refuse(struct ebpf_reader *reader, uint32_t pc, const char *format, ...) {
    struct ebpf_object *object = reader->object;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (object->notes[pc].refusal)
        return;
    nv_buffer_append(&object->refusals, "", 1);
    object->notes[pc].refusal = object->refusals.count;
    nv_buffer_printf(&object->refusals, "%s", text);
}
