#include "xdp/object.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int xdp_checked(struct xdp_object *object, int result) {
    object->failed |= result < 0;
    return NV_MAX(result, 0);
}

bool xdp_object_create(struct xdp_object *object, struct nv_error *error) {
    *object = (struct xdp_object){.btf = btf__new_empty(), .entry_section = "xdp"};
    if (!object->btf)
        return nv_fail_memory(error);
    object->failed = btf__set_pointer_size(object->btf, sizeof(uint64_t)) != 0;
    object->byte_type = xdp_checked(object, btf__add_int(object->btf, "unsigned char", 1, 0));
    object->word_type = xdp_checked(object, btf__add_int(object->btf, "unsigned int", 4, 0));
    object->count_type = xdp_checked(object, btf__add_int(object->btf, "unsigned long long", 8, 0));
    object->int_type = xdp_checked(object, btf__add_int(object->btf, "int", 4, BTF_INT_SIGNED));
    return true;
}

void xdp_object_free(struct xdp_object *object) {
    btf__free(object->btf);
    nv_each (global, &object->globals)
        nv_buffer_free(&global->bytes);
    free(object->code.items);
    free(object->lines.items);
    free(object->functions.items);
    free(object->maps.items);
    free(object->globals.items);
    free(object->references.items);
}

bool xdp_object_failed(const struct xdp_object *object) {
    return object->failed || object->code.failed || object->lines.failed ||
           object->functions.failed || object->maps.failed || object->globals.failed ||
           object->references.failed;
}

static struct xdp_name identifier(const char *text) {
    struct xdp_name name;
    snprintf(name.text, sizeof name.text, "%s%.80s", isalpha((unsigned char)*text) ? "" : "_",
             text);
    for (char *letter = name.text; *letter; letter++)
        if (!isalnum((unsigned char)*letter))
            *letter = '_';
    return name;
}

static bool is_taken(const struct xdp_object *object, const char *name) {
    bool taken = false;
    nv_each (global, &object->globals)
        taken |= strcmp(global->name.text, name) == 0;
    nv_each (map, &object->maps)
        taken |= strcmp(map->name.text, name) == 0;
    nv_each (function, &object->functions)
        taken |= strcmp(function->name.text, name) == 0;
    return taken;
}

static struct xdp_name numbered(const char *wanted, uint32_t number) {
    struct xdp_name name = identifier(wanted);
    size_t length = strlen(name.text);
    if (number > 1)
        snprintf(name.text + length, sizeof name.text - length, "_%u", number);
    return name;
}

static struct xdp_name unused_name(const struct xdp_object *object, const char *wanted) {
    uint32_t number = 1;
    while (is_taken(object, numbered(wanted, number).text))
        number++;
    return numbered(wanted, number);
}

static bool is_zero(const char *bytes, uint32_t size) {
    return !bytes || !size || (!bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0);
}

uint32_t xdp_add_global(struct xdp_object *object, const char *name, const void *bytes,
                        uint32_t size, bool is_constant) {
    struct xdp_global global = {unused_name(object, name), .size = size,
                                .is_constant = is_constant};
    if (size <= XDP_LARGEST_GLOBAL && !is_zero(bytes, size))
        nv_buffer_append(&global.bytes, bytes, size);
    object->failed |= global.bytes.failed;
    if (!nv_push(&object->globals, global))
        nv_buffer_free(&global.bytes);
    return object->globals.count - 1;
}

uint32_t xdp_add_map(struct xdp_object *object, const char *name, struct xdp_map map) {
    map.name = unused_name(object, name);
    nv_push(&object->maps, map);
    return object->maps.count - 1;
}

void xdp_note_line(struct xdp_object *object, uint32_t line) {
    if (object->lines.failed)
        return;
    struct xdp_line *last = &object->lines.items[object->lines.count - 1];
    if (last->insn == object->code.count)
        last->line = line;
    else if (last->line != line)
        nv_push(&object->lines, (struct xdp_line){object->code.count, line});
}

uint32_t xdp_begin_function(struct xdp_object *object, const char *name, bool is_entry) {
    struct xdp_function function = {unused_name(object, name), object->code.count, is_entry};
    nv_push(&object->functions, function);
    nv_push(&object->lines, (struct xdp_line){object->code.count, 0});
    return object->functions.count - 1;
}

int xdp_array_type(struct xdp_object *object, int element, uint32_t count) {
    return xdp_checked(object, btf__add_array(object->btf, object->word_type, element, count));
}

int xdp_struct_type(struct xdp_object *object, const char *name, uint32_t size) {
    return xdp_checked(object, btf__add_struct(object->btf, name, size));
}

static bool has_member(struct btf *btf, const struct btf_type *structure, const char *name) {
    int wanted = btf__find_str(btf, name);
    for (uint32_t i = 0; wanted > 0 && i < btf_vlen(structure); i++)
        if (btf_members(structure)[i].name_off == (uint32_t)wanted)
            return true;
    return false;
}

void xdp_add_member(struct xdp_object *object, const char *name, int type, uint32_t offset) {
    if (object->failed)
        return;
    const struct btf_type *structure = btf__type_by_id(object->btf, btf__type_cnt(object->btf) - 1);
    struct xdp_name unused = identifier(name);
    /* Numbered by its place, so that many of one name take no search. */
    for (uint32_t place = btf_vlen(structure) + 1; has_member(object->btf, structure, unused.text);)
        unused = numbered(name, place++);
    xdp_checked(object, btf__add_field(object->btf, unused.text, type, offset * CHAR_BIT, 0));
}
