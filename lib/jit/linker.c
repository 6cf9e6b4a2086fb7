#include "jit/elf_file.h"
#include "jit/image.h"

#include <stdio.h>
#include <string.h>

struct linker {
    struct nv_elf elf;
    uint32_t offsets[NV_ELF_MAX_SECTIONS]; /* in the image */
    const Elf64_Shdr *symbols;
    struct nv_image *image;
};

/* One reference to be filled in. Addresses count from the image's start. */
struct fixup {
    uint32_t type;
    int64_t place, target;
    uint32_t word;
};

static bool is_loaded(const struct linker *linker, uint32_t section) {
    return section < linker->elf.header.e_shnum &&
           (linker->elf.sections[section].sh_flags & SHF_ALLOC);
}

static bool lay_out(struct linker *linker) {
    nv_buffer *bytes = &linker->image->bytes;
    for (uint32_t i = 0; i < linker->elf.header.e_shnum; i++) {
        const Elf64_Shdr *section = &linker->elf.sections[i];
        if (section->sh_type == SHT_SYMTAB)
            linker->symbols = section;
        if (!is_loaded(linker, i) || !section->sh_size)
            continue;
        if (section->sh_addralign > NV_CODE_ALIGNMENT || (section->sh_flags & SHF_WRITE))
            return false;
        linker->offsets[i] = bytes->count;
        nv_buffer_append(bytes, linker->elf.bytes + section->sh_offset, section->sh_size);
        nv_pad(bytes, NV_CODE_ALIGNMENT);
    }
    return linker->symbols;
}

static bool fix_x86_64(struct fixup *fixup) {
    fixup->word = (uint32_t)(fixup->target - fixup->place);
    return fixup->type == R_X86_64_PC32 || fixup->type == R_X86_64_PLT32;
}

static bool fits(int64_t value, int bits) {
    return value >= -(1LL << (bits - 1)) && value < 1LL << (bits - 1);
}

static bool set_field(struct fixup *fixup, int position, int bits, int64_t value) {
    uint32_t mask = ((1U << bits) - 1) << position;
    fixup->word = (fixup->word & ~mask) | ((uint32_t)value << position & mask);
    return true;
}

static bool set_distance(struct fixup *fixup, int position, int bits) {
    int64_t instructions = (fixup->target - fixup->place) / 4;
    return fits(instructions, bits) && set_field(fixup, position, bits, instructions);
}

static bool set_adr(struct fixup *fixup, int64_t value) {
    return fits(value, 21) && set_field(fixup, 29, 2, value) && set_field(fixup, 5, 19, value >> 2);
}

/* Near the end of a page, ADRP trips erratum 843419 of the Cortex-A53. ADR does not. */
static bool set_page(struct fixup *fixup) {
    int64_t page = fixup->target & ~0xfffLL;
    if (fits(page - fixup->place, 21))
        return set_field(fixup, 31, 1, 0) && set_adr(fixup, page - fixup->place);
    return set_adr(fixup, (page >> 12) - (fixup->place >> 12));
}

static bool set_offset_in_page(struct fixup *fixup, int scale) {
    return set_field(fixup, 10, 12, (fixup->target & 0xfff) >> scale);
}

static bool fix_aarch64(struct fixup *fixup) {
    switch (fixup->type) {
    case R_AARCH64_PREL32:
        fixup->word = (uint32_t)(fixup->target - fixup->place);
        return true;
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26:
        return set_distance(fixup, 0, 26);
    case R_AARCH64_ADR_PREL_PG_HI21:
        return set_page(fixup);
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC:
        return set_offset_in_page(fixup, 0);
    case R_AARCH64_LDST16_ABS_LO12_NC:
        return set_offset_in_page(fixup, 1);
    case R_AARCH64_LDST32_ABS_LO12_NC:
        return set_offset_in_page(fixup, 2);
    case R_AARCH64_LDST64_ABS_LO12_NC:
        return set_offset_in_page(fixup, 3);
    case R_AARCH64_LDST128_ABS_LO12_NC:
        return set_offset_in_page(fixup, 4);
    default:
        return false;
    }
}

static bool relocate(const struct linker *linker, uint32_t section, const Elf64_Rela *relocation,
                     struct nv_error *error) {
    const struct nv_elf *elf = &linker->elf;
    struct fixup fixup = {.type = ELF64_R_TYPE(relocation->r_info)};
    Elf64_Sym symbol;
    if (!nv_elf_entry(elf, linker->symbols, ELF64_R_SYM(relocation->r_info), &symbol,
                      sizeof symbol) ||
        !is_loaded(linker, symbol.st_shndx) ||
        !nv_within(relocation->r_offset, sizeof fixup.word, elf->sections[section].sh_size))
        return nv_fail(error, "it refers to something outside itself");
    fixup.place = (int64_t)(linker->offsets[section] + relocation->r_offset);
    fixup.target =
        (int64_t)(linker->offsets[symbol.st_shndx] + symbol.st_value) + relocation->r_addend;
    char *place = linker->image->bytes.items + fixup.place;
    memcpy(&fixup.word, place, sizeof fixup.word);
    uint16_t machine = elf->header.e_machine;
    if (!(machine == EM_X86_64 ? fix_x86_64(&fixup) : machine == EM_AARCH64 && fix_aarch64(&fixup)))
        return nv_fail(error, "it has a relocation of type %u", fixup.type);
    memcpy(place, &fixup.word, sizeof fixup.word);
    return true;
}

static bool relocate_all(const struct linker *linker, struct nv_error *error) {
    for (uint32_t i = 0; i < linker->elf.header.e_shnum; i++) {
        const Elf64_Shdr *table = &linker->elf.sections[i];
        if (table->sh_type != SHT_RELA || !is_loaded(linker, table->sh_info))
            continue;
        Elf64_Rela entry;
        for (uint64_t n = 0; nv_elf_entry(&linker->elf, table, n, &entry, sizeof entry); n++)
            if (!relocate(linker, table->sh_info, &entry, error))
                return false;
    }
    return true;
}

static struct nv_routine find_routine(const struct linker *linker, enum ir_handler_kind kind) {
    char name[32];
    snprintf(name, sizeof name, NV_JIT_SYMBOL_PREFIX "%s", ir_handler_names[kind]);
    Elf64_Sym symbol;
    for (uint64_t n = 0; nv_elf_entry(&linker->elf, linker->symbols, n, &symbol, sizeof symbol);
         n++)
        if (is_loaded(linker, symbol.st_shndx) &&
            nv_elf_name_is(&linker->elf, linker->symbols->sh_link, symbol.st_name, name))
            return (struct nv_routine){linker->offsets[symbol.st_shndx] + (uint32_t)symbol.st_value,
                                       (uint32_t)symbol.st_size};
    return (struct nv_routine){0};
}

bool nv_image_link(const nv_buffer *file, struct nv_image *image, struct nv_error *error) {
    struct linker linker = {.image = image};
    if (!nv_elf_open(&linker.elf, file) || !lay_out(&linker))
        return nv_fail(error, "the compiled object is damaged");
    if (image->bytes.failed)
        return nv_fail_memory(error);
    image->machine = linker.elf.header.e_machine;
    for (int kind = 0; kind < IR_ROUTINE_COUNT; kind++)
        image->routines[kind] = find_routine(&linker, kind);
    if (!image->routines[IR_ON_PUSH].size)
        return nv_fail(error, "the compiled object is damaged");
    return relocate_all(&linker, error) ||
           nv_fail_in(error, "the compiled object cannot be linked, so use --engine interp");
}

uint32_t nv_image_add_to(const struct nv_image *image, const char *prefix, const char *suffix,
                         struct nv_elf_contents *contents) {
    uint32_t start = contents->code.count;
    nv_buffer_append(&contents->code, image->bytes.items, image->bytes.count);
    for (int kind = 0; kind < IR_ROUTINE_COUNT; kind++) {
        char name[2 * NV_NAME_SIZE];
        snprintf(name, sizeof name, "%s_%s%s", prefix, ir_handler_names[kind], suffix);
        if (image->routines[kind].size)
            nv_elf_add_function(contents, name, start + image->routines[kind].offset,
                                image->routines[kind].size);
    }
    return start;
}
