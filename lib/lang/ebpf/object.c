/* libbpf reads the definitions of maps and the types. The code is linked here, as it has no kernel
 * to go to. */
#include "lang/ebpf/reader.h"

#include <bpf/libbpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* libbpf has one logger for the process, with no argument of ours. */
static _Thread_local char complaint[512];
static _Thread_local bool has_warned;

/* Keeps its first warning. Some failures have none, and then its last remark is the cause. */
static int keep_complaint(enum libbpf_print_level level, const char *format, va_list arguments) {
    if (!has_warned)
        vsnprintf(complaint, sizeof complaint, format, arguments);
    has_warned |= level == LIBBPF_WARN;
    return 0;
}

static bool open_with_libbpf(struct ebpf_reader *reader, const char *bytes, size_t size) {
    if (ebpf_find_section(reader, "maps"))
        return nv_fail(reader->error,
                       "maps of the old kind, struct bpf_map_def in SEC(\"maps\"), are not "
                       "supported; define them with __uint and __type in SEC(\".maps\")");
    if (ebpf_find_section(reader, ".maps") && !ebpf_find_section(reader, ".BTF"))
        return nv_fail(reader->error, "its maps are described only by BTF; compile with -g");
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "object");
    *complaint = '\0';
    has_warned = false;
    libbpf_print_fn_t logger = libbpf_set_print(keep_complaint);
    bool has_sound_types = ebpf_check_types(reader);
    if (has_sound_types)
        reader->object->handle = bpf_object__open_mem(bytes, size, &options);
    libbpf_set_print(logger);
    if (!has_sound_types)
        return false;
    if (reader->object->handle) {
        reader->object->btf = bpf_object__btf(reader->object->handle);
        return true;
    }
    complaint[strcspn(complaint, "\n")] = '\0';
    return nv_fail(reader->error, "the object is damaged or not supported: %s", complaint);
}

static void add_program(struct ebpf_reader *reader, const struct ebpf_symbol *symbol) {
    const struct bpf_program *known =
        bpf_object__find_program_by_name(reader->object->handle, symbol->name);
    enum bpf_prog_type type = known ? bpf_program__type(known) : BPF_PROG_TYPE_UNSPEC;
    struct ebpf_program program = {
        .first = ebpf_instruction_at(symbol->section, symbol->entry.st_value),
        .is_xdp = type == BPF_PROG_TYPE_XDP || type == BPF_PROG_TYPE_UNSPEC,
    };
    snprintf(program.name, sizeof program.name, "%s", symbol->name);
    snprintf(program.section, sizeof program.section, "%s", symbol->section->name);
    nv_push(&reader->object->programs, program);
}

/* Global functions in .text count only if there is no other. */
static bool list_programs(struct ebpf_reader *reader) {
    enum {
        MOST_PROGRAMS = 4096
    };
    struct ebpf_object *object = reader->object;
    for (int takes_text = 0; takes_text < 2 && !object->programs.count; takes_text++) {
        nv_each (symbol, &reader->symbols) {
            if (GELF_ST_TYPE(symbol->entry.st_info) != STT_FUNC || !symbol->section ||
                GELF_ST_BIND(symbol->entry.st_info) == STB_LOCAL ||
                (strcmp(symbol->section->name, ".text") == 0) != takes_text)
                continue;
            if (object->programs.count == MOST_PROGRAMS)
                return nv_fail(reader->error, "more programs than the limit of %d", MOST_PROGRAMS);
            add_program(reader, symbol);
        }
    }
    if (object->programs.failed)
        return nv_fail_memory(reader->error);
    return object->programs.count || nv_fail(reader->error, "the object has no program");
}

static bool read_object(struct ebpf_reader *reader, char *bytes, size_t size) {
    struct ebpf_object *object = reader->object;
    if (!ebpf_read_sections(reader, bytes, size) || !open_with_libbpf(reader, bytes, size) ||
        !list_programs(reader) || !ebpf_read_maps(reader) || !ebpf_relocate(reader) ||
        !ebpf_read_annotations(reader))
        return false;
    if (!object->has_lines)
        nv_buffer_printf(&object->source_names, "%s", object->path);
    return !(object->refusals.failed || object->source_names.failed) ||
           nv_fail_memory(reader->error);
}

struct ebpf_object *ebpf_open(const char *path, const void *bytes, size_t size,
                              struct nv_error *error) {
    struct ebpf_object *object = calloc(1, sizeof *object);
    struct ebpf_reader reader = {.object = object, .error = error};
    char *copy = malloc(size + 1); /* libelf wants to be able to write */
    if (object)
        object->path = strdup(path);
    bool is_read = object && object->path && copy
                       ? read_object(&reader, memcpy(copy, bytes, size), size)
                       : nv_fail_memory(error);
    elf_end(reader.elf);
    free(reader.sections.items);
    free(reader.symbols.items);
    free(reader.map_offsets.items);
    free(copy);
    if (is_read)
        return object;
    nv_error_prefix(error, "%s", path);
    ebpf_close(object);
    return NULL;
}

void ebpf_close(struct ebpf_object *object) {
    if (!object)
        return;
    nv_each (map, &object->maps) {
        free(map->initial_value);
        free(map->inner);
        free(map->initial_slots.items);
    }
    bpf_object__close(object->handle);
    free(object->path);
    free(object->maps.items);
    free(object->programs.items);
    free(object->code.items);
    free(object->notes);
    nv_buffer_free(&object->refusals);
    nv_buffer_free(&object->source_names);
    free(object);
}

bool ebpf_fail_at(const struct ebpf_object *object, uint32_t pc, struct nv_error *error) {
    uint32_t line = object->notes[pc].line;
    if (!object->has_lines)
        return nv_fail_in(error, "%s: instruction %u", object->path, line);
    return nv_fail_in(error, "%s: %s:%u", object->path, ir_file_among(&object->source_names, line),
                      ir_line_of(line));
}
