/* The BTF of an object: what libbpf makes maps from, and the kernel verifies functions by. */
#include "ir/ir.h"
#include "xdp/object.h"

#include <stddef.h>

enum {
    COLUMN_BITS = 10
};

struct extension_header {
    uint16_t magic;
    uint8_t version, flags;
    uint32_t size, functions_offset, functions_size, lines_offset, lines_size;
    uint32_t relocations_offset, relocations_size;
};

static int pointer_to(struct xdp_object *object, int type) {
    return xdp_checked(object, btf__add_ptr(object->btf, type));
}

static int context_type(struct xdp_object *object) {
    static const char *const members[] = {
        "data", "data_end", "data_meta", "ingress_ifindex", "rx_queue_index", "egress_ifindex"};
    int type = xdp_struct_type(object, "xdp_md", sizeof(uint32_t[NV_COUNT(members)]));
    for (uint32_t i = 0; i < NV_COUNT(members); i++)
        xdp_add_member(object, members[i], object->word_type, i * sizeof(uint32_t));
    return type;
}

static int state_type(struct xdp_object *object) {
    int words = xdp_array_type(object, object->word_type, object->state_size / sizeof(uint32_t));
    int type = xdp_struct_type(object, "netvm_state", object->state_size);
    xdp_add_member(object, "words", words, 0);
    return type;
}

static int prototype(struct xdp_object *object, int context, int state) {
    int type = xdp_checked(object, btf__add_func_proto(object->btf, object->int_type));
    xdp_checked(object, btf__add_func_param(object->btf, "context", context));
    if (state) {
        xdp_checked(object, btf__add_func_param(object->btf, "state", state));
        xdp_checked(object, btf__add_func_param(object->btf, "next", object->word_type));
    }
    return type;
}

/* As libbpf's __uint() has it. */
static int number_type(struct xdp_object *object, uint32_t number) {
    return pointer_to(object, xdp_array_type(object, object->int_type, number));
}

static int map_type(struct xdp_object *object, const struct xdp_map *map) {
    static const char *const names[] = {"type", "max_entries", "map_flags", "key", "value"};
    int members[NV_COUNT(names)];
    members[0] = number_type(object, map->kind);
    members[1] = number_type(object, map->capacity);
    members[2] = number_type(object, map->flags);
    members[3] = pointer_to(object, map->key_type);
    members[4] = pointer_to(object, map->value_type);
    int type = xdp_struct_type(object, NULL, XDP_MAP_DEFINITION_SIZE);
    for (uint32_t i = 0; i < NV_COUNT(names); i++)
        xdp_add_member(object, names[i], members[i], i * sizeof(uint64_t));
    return type;
}

static int variable_type(struct xdp_object *object, const struct xdp_symbol *symbol) {
    if (symbol->kind == XDP_MAP)
        return map_type(object, &object->maps.items[symbol->index]);
    const struct xdp_global *global = &object->globals.items[symbol->index];
    return global->type ? global->type : xdp_array_type(object, object->byte_type, global->size);
}

static void declare_symbols(struct xdp_object *object, struct xdp_layout *layout) {
    int context = pointer_to(object, context_type(object));
    int entry = prototype(object, context, 0);
    int inner = prototype(object, context, pointer_to(object, state_type(object)));
    nv_each (symbol, &layout->symbols)
        symbol->type = xdp_checked(
            object, symbol->kind == XDP_FUNCTION
                        ? btf__add_func(object->btf, symbol->name, BTF_FUNC_GLOBAL,
                                        symbol->section == XDP_SECTION_ENTRIES ? entry : inner)
                        : btf__add_var(object->btf, symbol->name, BTF_VAR_GLOBAL_ALLOCATED,
                                       variable_type(object, symbol)));
}

static void list_variables(struct xdp_object *object, const struct xdp_layout *layout,
                           enum xdp_section section) {
    if (!layout->sections[section].size)
        return;
    xdp_checked(object, btf__add_datasec(object->btf, layout->sections[section].name,
                                         layout->sections[section].size));
    nv_each (symbol, &layout->symbols)
        if (symbol->section == section)
            xdp_checked(object, btf__add_datasec_var_info(object->btf, symbol->type, symbol->offset,
                                                          symbol->size));
}

static void list_functions(struct xdp_object *object, const struct xdp_layout *layout,
                           enum xdp_section section, nv_buffer *list) {
    uint32_t heading[2] = {
        xdp_checked(object, btf__add_str(object->btf, layout->sections[section].name))};
    nv_each (symbol, &layout->symbols)
        heading[1] += symbol->section == section;
    nv_buffer_append(list, heading, sizeof heading);
    nv_each (symbol, &layout->symbols)
        if (symbol->section == section)
            nv_buffer_append(list, &(struct bpf_func_info){symbol->offset, symbol->type},
                             sizeof(struct bpf_func_info));
}

static void list_lines(struct xdp_object *object, const struct xdp_layout *layout,
                       enum xdp_section section, nv_buffer *list) {
    uint32_t start = section == XDP_SECTION_TEXT ? 0 : layout->sections[XDP_SECTION_TEXT].size;
    uint32_t size = layout->sections[section].size;
    uint32_t heading[2] = {
        xdp_checked(object, btf__add_str(object->btf, layout->sections[section].name))};
    nv_each (line, &object->lines)
        heading[1] += line->insn * sizeof(struct bpf_insn) - start < size;
    nv_buffer_append(list, heading, sizeof heading);
    nv_each (line, &object->lines) {
        const char *file = ir_file_among(object->source_names, line->line);
        struct bpf_line_info record = {
            .insn_off = line->insn * sizeof(struct bpf_insn) - start,
            .file_name_off = xdp_checked(object, btf__add_str(object->btf, file)),
            .line_col = ir_line_of(line->line) << COLUMN_BITS,
        };
        if (record.insn_off < size)
            nv_buffer_append(list, &record, sizeof record);
    }
}

void xdp_describe_symbols(struct xdp_object *object, struct xdp_layout *layout) {
    declare_symbols(object, layout);
    for (int section = XDP_SECTION_MAPS; section <= XDP_SECTION_RODATA; section++)
        list_variables(object, layout, section);

    nv_buffer list = {0};
    nv_buffer_append(&list, &(uint32_t){sizeof(struct bpf_func_info)}, sizeof(uint32_t));
    list_functions(object, layout, XDP_SECTION_TEXT, &list);
    list_functions(object, layout, XDP_SECTION_ENTRIES, &list);
    uint32_t functions_size = list.count;
    nv_buffer_append(&list, &(uint32_t){sizeof(struct bpf_line_info)}, sizeof(uint32_t));
    list_lines(object, layout, XDP_SECTION_TEXT, &list);
    list_lines(object, layout, XDP_SECTION_ENTRIES, &list);
    struct extension_header header = {
        .magic = BTF_MAGIC,
        .version = BTF_VERSION,
        .size = sizeof header,
        .functions_size = functions_size,
        .lines_offset = functions_size,
        .lines_size = list.count - functions_size,
        .relocations_offset = list.count,
    };
    nv_buffer_append(&layout->sections[XDP_SECTION_BTF_EXT].bytes, &header, sizeof header);
    nv_buffer_append(&layout->sections[XDP_SECTION_BTF_EXT].bytes, list.items, list.count);

    uint32_t size = 0;
    const void *types = btf__raw_data(object->btf, &size);
    object->failed |= list.failed || !types;
    if (types)
        nv_buffer_append(&layout->sections[XDP_SECTION_BTF].bytes, types, size);
    nv_buffer_free(&list);
}
