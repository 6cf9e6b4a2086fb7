/* The maps that an object defines, and its global data. */
#include "ir/map.h"
#include "lang/ebpf/reader.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_supported(uint32_t type) {
    switch (type) {
    case BPF_MAP_TYPE_ARRAY:
    case BPF_MAP_TYPE_PERCPU_ARRAY:
    case BPF_MAP_TYPE_HASH:
    case BPF_MAP_TYPE_PERCPU_HASH:
    case BPF_MAP_TYPE_LRU_HASH:
    case BPF_MAP_TYPE_LRU_PERCPU_HASH:
    case BPF_MAP_TYPE_LPM_TRIE:
    case BPF_MAP_TYPE_PROG_ARRAY:
    case BPF_MAP_TYPE_DEVMAP:
    case BPF_MAP_TYPE_DEVMAP_HASH:
    case BPF_MAP_TYPE_ARRAY_OF_MAPS:
    case BPF_MAP_TYPE_HASH_OF_MAPS:
    case BPF_MAP_TYPE_RINGBUF:
    case BPF_MAP_TYPE_PERF_EVENT_ARRAY:
        return true;
    default:
        return false;
    }
}

static bool check_size(const char *name, const char *what, uint32_t size, uint32_t limit,
                       struct nv_error *error) {
    return size <= limit || nv_fail(error, "the map '%s' has %u %s, more than the limit of %u",
                                    name, size, what, limit);
}

static bool check_form(const struct ebpf_map *map, const char *name, struct nv_error *error) {
    const char *type = libbpf_bpf_map_type_str(map->type);
    bool has_slots = map->type != BPF_MAP_TYPE_RINGBUF;
    if (!type)
        return nv_fail(error, "the map '%s' is of type %u, which is not supported", name,
                       map->type);
    if (!is_supported(map->type))
        return nv_fail(error, "the map '%s' is of type %s, which is not supported", name, type);
    return check_size(name, "bytes in a key", map->key_size, NV_MAX_KEY_SIZE, error) &&
           check_size(name, "bytes in a value", map->value_size, NV_MAX_VALUE_SIZE, error) &&
           (!has_slots || check_size(name, "entries", map->max_entries, NV_MAX_MAP_ENTRIES, error));
}

bool ebpf_check_map(const struct ebpf_map *map, struct nv_error *error) {
    return check_form(map, map->name, error) &&
           (!map->inner || check_form(map->inner, map->inner->name, error));
}

static struct ebpf_map describe(const struct bpf_map *definition) {
    struct ebpf_map map = {
        .type = bpf_map__type(definition),
        .key_size = bpf_map__key_size(definition),
        .value_size = bpf_map__value_size(definition),
        .max_entries = bpf_map__max_entries(definition),
        .flags = bpf_map__map_flags(definition),
        .key_type = bpf_map__btf_key_type_id(definition),
        .value_type = bpf_map__btf_value_type_id(definition),
    };
    snprintf(map.name, sizeof map.name, "%s", bpf_map__name(definition));
    return map;
}

static bool add_map(struct ebpf_reader *reader, const struct ebpf_map *map) {
    if (reader->object->maps.count == NV_MAX_OWN_MAPS)
        return nv_fail(reader->error, "more maps than the limit of %d", NV_MAX_OWN_MAPS);
    return nv_push(&reader->object->maps, *map) || nv_fail_memory(reader->error);
}

static bool add_definition(struct ebpf_reader *reader, struct bpf_map *definition) {
    const struct ebpf_section *section = ebpf_find_section(reader, ".maps");
    const struct ebpf_symbol *found = NULL;
    nv_each (symbol, &reader->symbols)
        if (section && symbol->section == section &&
            strcmp(symbol->name, bpf_map__name(definition)) == 0)
            found = symbol;
    struct ebpf_map map = describe(definition);
    if (!found)
        return nv_fail(reader->error,
                       "'%s' is not defined in SEC(\".maps\"), so it is not supported", map.name);
    if (!nv_push(&reader->map_offsets, found->entry.st_value))
        return nv_fail_memory(reader->error);
    if (!add_map(reader, &map))
        return false;
    const struct bpf_map *members = bpf_map__inner_map(definition);
    struct ebpf_map *inner = members ? malloc(sizeof *inner) : NULL;
    if (inner)
        *inner = describe(members);
    reader->object->maps.items[reader->object->maps.count - 1].inner = inner;
    return inner || !members || nv_fail_memory(reader->error);
}

static bool is_named(const struct ebpf_section *section, const char *stem) {
    size_t length = strlen(stem);
    return strncmp(section->name, stem, length) == 0 &&
           (!section->name[length] || section->name[length] == '.');
}

static bool add_global_data(struct ebpf_reader *reader, struct ebpf_section *section) {
    struct ebpf_object *object = reader->object;
    if (section->header.sh_size > NV_MAX_VALUE_SIZE)
        return nv_fail(reader->error, "the section '%.128s' is larger than the limit of %d bytes",
                       section->name, NV_MAX_VALUE_SIZE);
    int32_t type =
        object->btf ? btf__find_by_name_kind(object->btf, section->name, BTF_KIND_DATASEC) : 0;
    struct ebpf_map map = {
        .type = BPF_MAP_TYPE_ARRAY,
        .key_size = sizeof(uint32_t),
        .value_size = (uint32_t)section->header.sh_size,
        .max_entries = 1,
        .flags = is_named(section, ".rodata") ? BPF_F_RDONLY_PROG : 0,
        .value_type = (uint32_t)NV_MAX(type, 0),
        .is_global_data = true,
    };
    snprintf(map.name, sizeof map.name, "%s", section->name);
    section->map = object->maps.count;
    if (!add_map(reader, &map))
        return false;
    void *value = section->bytes ? malloc(map.value_size) : NULL;
    if (value)
        object->maps.items[section->map].initial_value =
            memcpy(value, section->bytes, map.value_size);
    return value || !section->bytes || nv_fail_memory(reader->error);
}

bool ebpf_read_maps(struct ebpf_reader *reader) {
    struct bpf_map *definition;
    bpf_object__for_each_map(definition, reader->object->handle) {
        if (!bpf_map__is_internal(definition) && !add_definition(reader, definition))
            return false;
    }
    nv_each (section, &reader->sections)
        if (section->header.sh_size && section->first == EBPF_NONE &&
            (is_named(section, ".data") || is_named(section, ".rodata") ||
             is_named(section, ".bss")) &&
            !add_global_data(reader, section))
            return false;
    return true;
}

uint32_t ebpf_map_at(const struct ebpf_reader *reader, uint64_t offset) {
    for (uint32_t i = 0; i < reader->map_offsets.count; i++)
        if (reader->map_offsets.items[i] == offset)
            return i;
    return EBPF_NONE;
}

/* Where a definition's last member, `values`, starts in it. */
static uint64_t start_of_values(const struct btf *btf, const struct ebpf_map *map) {
    int32_t variable = btf__find_by_name_kind(btf, map->name, BTF_KIND_VAR);
    int32_t id = variable > 0 ? btf__resolve_type(btf, (uint32_t)variable) : -1;
    const struct btf_type *type = id > 0 ? btf__type_by_id(btf, (uint32_t)id) : NULL;
    return type && btf_is_struct(type) && btf_vlen(type)
               ? btf_member_bit_offset(type, btf_vlen(type) - 1U) / 8
               : UINT64_MAX;
}

bool ebpf_add_initial_slot(struct ebpf_reader *reader, uint64_t offset, uint32_t number) {
    const uint64_t *nearest = NULL;
    nv_each (start, &reader->map_offsets)
        if (*start < offset && (!nearest || *start > *nearest))
            nearest = start;
    struct ebpf_map *map =
        nearest ? &reader->object->maps.items[nearest - reader->map_offsets.items] : NULL;
    uint64_t values = map ? start_of_values(reader->object->btf, map) : 0;
    if (!map || offset - *nearest < values || number == EBPF_NONE)
        return ebpf_damaged(reader,
                            "an initial value in .maps belongs to no map, or names nothing");
    return nv_push(&map->initial_slots,
                   (struct ebpf_initial_slot){
                       (uint32_t)((offset - *nearest - values) / sizeof(uint64_t)), number}) ||
           nv_fail_memory(reader->error);
}
