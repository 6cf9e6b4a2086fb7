/* Links calls to functions, and loads of addresses to maps. */
#include "lang/ebpf/reader.h"

#include <string.h>

enum {
    LOAD_CONSTANT = BPF_LD | BPF_IMM | BPF_DW
};

static bool link_function(struct ebpf_reader *reader, uint32_t pc, const struct ebpf_symbol *symbol,
                          int64_t offset) {
    uint32_t target =
        ebpf_instruction_at(symbol->section, symbol->entry.st_value + (uint64_t)offset);
    reader->object->code.items[pc].imm = (int32_t)(target - pc - 1);
    return target != EBPF_NONE ||
           ebpf_damaged(reader, "a call leads outside '%.128s'", symbol->section->name);
}

static bool link_address(struct ebpf_reader *reader, uint32_t pc,
                         const struct ebpf_symbol *symbol) {
    struct bpf_insn *insn = &reader->object->code.items[pc];
    uint64_t offset = symbol->entry.st_value + (uint64_t)insn->imm;
    if (symbol->section->first != EBPF_NONE) {
        insn->src_reg = BPF_PSEUDO_FUNC;
        return link_function(reader, pc, symbol, insn->imm);
    }
    if (strcmp(symbol->section->name, ".maps") == 0) {
        insn->src_reg = BPF_PSEUDO_MAP_IDX;
        insn->imm = (int32_t)ebpf_map_at(reader, offset);
    } else if (symbol->section->map != EBPF_NONE) {
        insn->src_reg = BPF_PSEUDO_MAP_IDX_VALUE;
        insn->imm = (int32_t)symbol->section->map;
        insn[1].imm = (int32_t)offset;
    } else {
        ebpf_refuse(reader, pc, "'%.128s' lies in the section '%.128s', which programs cannot use",
                    symbol->name, symbol->section->name);
    }
    return true;
}

static bool relocate_code(struct ebpf_reader *reader, const struct ebpf_section *section,
                          const Elf64_Rel *relocation, const struct ebpf_symbol *symbol) {
    uint32_t pc = ebpf_instruction_at(section, relocation->r_offset);
    if (pc == EBPF_NONE)
        return ebpf_damaged(reader, "a relocation lies outside '%.128s'", section->name);
    const struct bpf_insn *insn = &reader->object->code.items[pc];
    uint32_t type = ELF64_R_TYPE(relocation->r_info);
    bool is_call = insn->code == (BPF_JMP | BPF_CALL);
    if (!symbol->section)
        ebpf_refuse(reader, pc,
                    "'%.128s' is not defined in the object, and the kernel's %s are not supported",
                    symbol->name, is_call ? "functions (kfuncs)" : "variables and settings");
    else if (is_call && type == R_BPF_64_32)
        return link_function(reader, pc, symbol, (insn->imm + 1LL) * (int64_t)sizeof *insn);
    else if (insn->code == LOAD_CONSTANT && type == R_BPF_64_64 &&
             pc + 1 < reader->object->notes[pc].end)
        return link_address(reader, pc, symbol);
    else
        ebpf_refuse(reader, pc, "a relocation of type %u to '%.128s' is not supported", type,
                    symbol->name);
    return true;
}

static uint32_t member_named_by(const struct ebpf_reader *reader, const struct ebpf_section *maps,
                                const struct ebpf_symbol *symbol) {
    if (symbol->section == maps)
        return ebpf_map_at(reader, symbol->entry.st_value);
    uint32_t first = ebpf_instruction_at(symbol->section, symbol->entry.st_value);
    for (uint32_t i = 0; i < reader->object->programs.count; i++)
        if (reader->object->programs.items[i].first == first)
            return i;
    return EBPF_NONE;
}

static bool relocate_section(struct ebpf_reader *reader, const struct ebpf_section *table,
                             const struct ebpf_section *section) {
    bool is_maps = strcmp(section->name, ".maps") == 0;
    if (section->first == EBPF_NONE && section->map == EBPF_NONE && !is_maps)
        return true;
    for (size_t i = 0; i < table->header.sh_size / sizeof(Elf64_Rel); i++) {
        Elf64_Rel relocation;
        memcpy(&relocation, table->bytes + i * sizeof relocation, sizeof relocation);
        if (ELF64_R_SYM(relocation.r_info) >= reader->symbols.count)
            return ebpf_damaged(reader, "a relocation in '%.128s' has no symbol", section->name);
        const struct ebpf_symbol *symbol = &reader->symbols.items[ELF64_R_SYM(relocation.r_info)];
        if (section->map != EBPF_NONE)
            return nv_fail(reader->error,
                           "a variable in '%.128s' starts as a pointer to '%.128s'; "
                           "such a relocation is not supported",
                           section->name, symbol->name);
        if (is_maps ? !ebpf_add_initial_slot(reader, relocation.r_offset,
                                             member_named_by(reader, section, symbol))
                    : !relocate_code(reader, section, &relocation, symbol))
            return false;
    }
    return true;
}

bool ebpf_relocate(struct ebpf_reader *reader) {
    nv_each (table, &reader->sections) {
        if (table->header.sh_type == SHT_RELA)
            return nv_fail(reader->error,
                           "relocations with addends, as in '%.128s', are not supported",
                           table->name);
        if (table->header.sh_type != SHT_REL)
            continue;
        if (table->header.sh_info >= reader->sections.count)
            return ebpf_damaged(reader, "'%.128s' relocates no section", table->name);
        if (!relocate_section(reader, table, &reader->sections.items[table->header.sh_info]))
            return false;
    }
    return true;
}
