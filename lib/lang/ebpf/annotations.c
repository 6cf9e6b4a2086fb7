/* The section .BTF.ext: source lines, and CO-RE relocations. */
#include "lang/ebpf/reader.h"

#include <bpf/btf.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

struct extent {
    uint32_t offset, size;
};

struct header {
    uint16_t magic;
    uint8_t version, flags;
    uint32_t size;
    struct extent functions, lines, relocations;
};

/* Each kind of record starts with the offset of its instruction. */
union record {
    uint32_t offset;
    struct bpf_line_info line;
    struct bpf_core_relo relocation;
};

typedef void record_visitor(struct ebpf_reader *reader, uint32_t pc, const union record *record);

static const char *text_at(const struct ebpf_reader *reader, uint32_t offset) {
    const char *text = btf__str_by_offset(reader->object->btf, offset);
    return text ? text : "";
}

static bool take(const uint8_t **bytes, const uint8_t *end, void *out, size_t size, size_t step) {
    if ((size_t)(end - *bytes) < step)
        return false;
    memcpy(out, *bytes, size);
    *bytes += step;
    return true;
}

static bool each_record(struct ebpf_reader *reader, const struct ebpf_section *annotations,
                        uint64_t start, uint32_t size, record_visitor *visit) {
    if (!size)
        return true;
    if (start + size > annotations->header.sh_size)
        return false;
    const uint8_t *bytes = annotations->bytes + start;
    const uint8_t *end = bytes + size;
    uint32_t step;
    if (!take(&bytes, end, &step, sizeof step, sizeof step) || step < sizeof(union record))
        return false;
    for (struct { uint32_t name, count; } group;
         take(&bytes, end, &group, sizeof group, sizeof group);) {
        const struct ebpf_section *section = ebpf_find_section(reader, text_at(reader, group.name));
        for (union record record; group.count; group.count--) {
            if (!take(&bytes, end, &record, sizeof record, step))
                return false;
            uint32_t pc = ebpf_instruction_at(section, record.offset);
            if (pc != EBPF_NONE)
                visit(reader, pc, &record);
        }
    }
    return true;
}

/* Past the limit, files count as the last one. */
static uint32_t file_number(nv_buffer *names, const char *name) {
    uint32_t number = 0;
    for (uint32_t at = 0; at < names->count;
         at += (uint32_t)strlen(names->items + at) + 1, number++)
        if (strcmp(names->items + at, name) == 0 || number == UINT32_MAX >> IR_FILE_SHIFT)
            return number;
    nv_buffer_append(names, "", names->count > 0);
    nv_buffer_printf(names, "%s", *name ? name : "?");
    return number;
}

/* The main file is the one where the first program starts. */
static void note_main_file(struct ebpf_reader *reader, uint32_t pc, const union record *record) {
    struct ebpf_object *object = reader->object;
    if (pc != object->programs.items->first || object->has_lines)
        return;
    file_number(&object->source_names, text_at(reader, record->line.file_name_off));
    object->has_lines = true;
    for (uint32_t i = 0; i < object->code.count; i++)
        object->notes[i].line = 0;
}

static void note_line(struct ebpf_reader *reader, uint32_t pc, const union record *record) {
    struct ebpf_object *object = reader->object;
    uint32_t line = BPF_LINE_INFO_LINE_NUM(record->line.line_col);
    if (line && object->has_lines)
        object->notes[pc].line =
            line | file_number(&object->source_names, text_at(reader, record->line.file_name_off))
                       << IR_FILE_SHIFT;
}

/* A name may end in ___ and a word, to tell versions of a type apart. */
static bool is_called(const char *name, const char *wanted) {
    size_t length = strlen(wanted);
    return strncmp(name, wanted, length) == 0 &&
           (!name[length] || strncmp(name + length, "___", 3) == 0);
}

/* Whether it is all of a type that a protocol or the kernel's interface fixes for good. */
static bool is_fixed(const char *name, const struct btf_type *type) {
    static const struct {
        const char *name;
        uint32_t size;
    } fixed[] = {
        {"ethhdr", 14},
        {"vlan_hdr", 4},
        {"vlan_ethhdr", 18},
        {"arphdr", 8},
        {"mpls_label", 4},
        {"iphdr", 20},
        {"ipv6hdr", 40},
        {"in_addr", 4},
        {"in6_addr", 16},
        {"ipv6_opt_hdr", 2},
        {"ipv6_rt_hdr", 4},
        {"ipv6_sr_hdr", 8},
        {"frag_hdr", 8},
        {"ip_auth_hdr", 12},
        {"ip_esp_hdr", 8},
        {"tcphdr", 20},
        {"udphdr", 8},
        {"sctphdr", 12},
        {"icmphdr", 8},
        {"icmp6hdr", 8},
        {"igmphdr", 8},
        {"nd_msg", 24},
        {"gre_base_hdr", 4},
        {"vxlanhdr", 8},
        {"genevehdr", 8},
        {"bpf_fib_lookup", 64},
        {"bpf_devmap_val", 8},
        {"bpf_lpm_trie_key", 4},
        {"bpf_lpm_trie_key_hdr", 4},
        {"bpf_lpm_trie_key_u8", 4},
    };
    for (size_t i = 0; i < NV_COUNT(fixed); i++)
        if (is_called(name, fixed[i].name))
            return type->size == fixed[i].size;
    return false;
}

/* A program may declare just the fields that it uses, in any order. */
static bool move_context_field(struct ebpf_reader *reader, uint32_t pc, const struct btf_type *type,
                               const char *path) {
    static const char *const fields[] = {
        "data", "data_end", "data_meta", "ingress_ifindex", "rx_queue_index", "egress_ifindex"};
    struct bpf_insn *insn = &reader->object->code.items[pc];
    unsigned long member = strncmp(path, "0:", 2) == 0 ? strtoul(path + 2, NULL, 10) : ULONG_MAX;
    for (size_t i = 0; member < btf_vlen(type) && i < NV_COUNT(fields); i++) {
        if (strcmp(text_at(reader, btf_members(type)[member].name_off), fields[i]) != 0)
            continue;
        if (BPF_CLASS(insn->code) == BPF_ALU || BPF_CLASS(insn->code) == BPF_ALU64)
            insn->imm = (int32_t)(i * sizeof(uint32_t));
        else
            insn->off = (int16_t)(i * sizeof(uint32_t));
        return true;
    }
    return false;
}

static void apply_relocation(struct ebpf_reader *reader, uint32_t pc, const union record *record) {
    static const char *const kinds[] = {"a field's offset in",
                                        "a field's size in",
                                        "the existence of a field in",
                                        "a field's sign in",
                                        "a bit field in",
                                        "a bit field in",
                                        "the local ID of",
                                        "the kernel's ID of",
                                        "the existence of",
                                        "the size of",
                                        "the existence of a value of",
                                        "a value of",
                                        "a match with"};
    const struct bpf_core_relo *relocation = &record->relocation;
    uint32_t kind = relocation->kind;
    int id = btf__resolve_type(reader->object->btf, relocation->type_id);
    const struct btf_type *type = btf__type_by_id(reader->object->btf, (uint32_t)NV_MAX(id, 0));
    const char *name = text_at(reader, type->name_off);
    bool is_applied = kind == BPF_CORE_TYPE_ID_LOCAL;
    if (btf_is_struct(type) && is_called(name, "xdp_md"))
        is_applied |=
            kind == BPF_CORE_FIELD_BYTE_OFFSET &&
            move_context_field(reader, pc, type, text_at(reader, relocation->access_str_off));
    else if (btf_is_struct(type) && is_fixed(name, type))
        is_applied |= kind <= BPF_CORE_TYPE_SIZE && kind != BPF_CORE_TYPE_ID_TARGET;
    if (!is_applied)
        ebpf_refuse(
            reader, pc,
            "the CO-RE relocation for %s '%.128s' is not supported, as there is no kernel to ask%s",
            kind < NV_COUNT(kinds) ? kinds[kind] : "a new kind of fact about", name,
            kind == BPF_CORE_FIELD_BYTE_OFFSET
                ? "; with vmlinux.h, define BPF_NO_PRESERVE_ACCESS_INDEX"
                : "");
}

bool ebpf_read_annotations(struct ebpf_reader *reader) {
    struct ebpf_object *object = reader->object;
    const struct ebpf_section *section = ebpf_find_section(reader, ".BTF.ext");
    if (!section || !section->bytes)
        return true;
    struct header header = {0};
    memcpy(&header, section->bytes, NV_MIN(sizeof header, section->header.sh_size));
    uint64_t lines = (uint64_t)header.size + header.lines.offset;
    if (!object->btf || header.magic != BTF_MAGIC ||
        !each_record(reader, section, lines, header.lines.size, note_main_file) ||
        !each_record(reader, section, lines, header.lines.size, note_line) ||
        (header.size >= sizeof header &&
         !each_record(reader, section, (uint64_t)header.size + header.relocations.offset,
                      header.relocations.size, apply_relocation)))
        return ebpf_damaged(reader, "its BTF cannot be read");
    for (uint32_t pc = 0; object->has_lines && pc < object->code.count; pc++)
        if (!object->notes[pc].line && pc != object->notes[pc].first)
            object->notes[pc].line = object->notes[pc - 1].line;
    return true;
}
