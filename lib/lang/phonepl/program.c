/* Reading a program's files. */
#include "base/file.h"
#include "base/installation.h"
#include "lang/phonepl/compiler.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_FILES = 64
};

struct reading {
    struct pl_program *program;
    const char *main_path;
    const struct pl_file *files[MAX_FILES];
    uint32_t count, own_count;
    nv_buffer *names;
    struct pl_node **end; /* of the declarations */
};

bool pl_is_stream_class(const char *name) {
    const size_t length = strlen("NetStream");
    return strncmp(name, "NetStream", length) == 0 &&
           !name[length + strspn(name + length, "0123456789")];
}

static void add_file(struct reading *reading, struct pl_file file, struct pl_place place) {
    struct pl_unit *unit = &reading->program->unit;
    if (reading->count == MAX_FILES)
        pl_fail_at(unit, place, "more files than the limit of %d", MAX_FILES);
    file.number = file.is_builtin ? 0 : reading->own_count++;
    if (file.number) {
        nv_buffer_append(reading->names, "", 1);
        nv_buffer_printf(reading->names, "%s", file.source.name);
    }
    const struct pl_file *kept = reading->files[reading->count++] =
        memcpy(pl_allocate(unit, 1, sizeof file), &file, sizeof file);
    if (!file.is_builtin && !file.number)
        unit->place = (struct pl_place){kept, 0, 1, 1};
    for (*reading->end = pl_parse(unit, kept); *reading->end;)
        reading->end = &(*reading->end)->next;
}

static void read_file(struct reading *reading, const char *path, bool is_builtin,
                      struct pl_place place) {
    struct pl_unit *unit = &reading->program->unit;
    for (uint32_t i = 0; i < reading->count; i++)
        if (nv_file_same(reading->files[i]->source.name, path))
            return;
    nv_buffer *contents = &reading->program->scratch;
    contents->count = 0;
    if (!nv_file_read_text(path, NV_MAX_SOURCE_BYTES, contents, unit->error))
        pl_escape_at(unit, place);
    char *text = pl_allocate(unit, contents->count + 1, 1);
    if (contents->count)
        memcpy(text, contents->items, contents->count);
    add_file(reading,
             (struct pl_file){{pl_format(unit, "%s", path), text, contents->count},
                              .is_builtin = is_builtin},
             place);
}

/* NULL if there is no such file. */
static const char *find_beside(struct pl_unit *unit, const char *anchor, const char *name) {
    const char *slash = strrchr(anchor, '/');
    const char *path =
        pl_format(unit, "%.*s%s", slash ? (int)(slash - anchor) + 1 : 0, anchor, name);
    return access(path, F_OK) == 0 ? path : NULL;
}

static void import(struct reading *reading, const struct pl_node *node) {
    struct pl_unit *unit = &reading->program->unit;
    const char *name = pl_format(unit, "%s.phonepl", node->name);
    const char *path = find_beside(unit, node->place.file->source.name, name);
    if (!path)
        path = find_beside(unit, reading->main_path, name);
    char shipped[PATH_MAX];
    if (!path && nv_find_shipped(name, shipped, unit->error)) {
        /* The other files change from release to release, which would break the program. */
        if (strcmp(node->name, "common/log") != 0)
            pl_fail_at(unit, node->place,
                       "%s is private to the stock functions; copy its folder beside the program",
                       shipped);
        path = shipped;
    }
    if (path)
        read_file(reading, path, node->place.file->is_builtin, node->place);
    else if (!pl_is_stream_class(node->name))
        pl_fail_at(unit, node->place, "there is no %s beside this file or the main one", name);
}

static void import_all(struct reading *reading, struct pl_node *const *first) {
    pl_each (node, *first)
        if (node->kind == PL_IMPORT)
            import(reading, node);
}

static void find_class(struct pl_program *program, const struct pl_file *main) {
    struct pl_unit *unit = &program->unit;
    pl_each (node, program->declarations) {
        if (node->kind != PL_CLASS && node->kind != PL_CONSTRUCTOR)
            continue;
        const struct pl_node **found =
            node->kind == PL_CLASS ? &program->class : &program->constructor;
        if (*found)
            pl_fail_at(
                unit, node->place,
                "a program has one class with one constructor, and there is another at %s:%u",
                (*found)->place.file->source.name, (*found)->place.line);
        *found = node;
    }
    if (!program->class)
        pl_fail_at(unit, ((struct pl_place){main, 0, 1, 1}), "the program has no class");
    if (!program->constructor)
        pl_fail_at(unit, program->class->place,
                   "the class needs a constructor to name its ports, as in %s(NetStream in > "
                   "handle, NetStream out) {}",
                   program->class->name);
}

void pl_read_program(struct pl_program *program, const struct nv_source_text *source,
                     nv_buffer *names) {
    struct reading reading = {program, source->name, .names = names, .end = &program->declarations};
    char builtin[PATH_MAX];
    if (!nv_find_shipped("builtin/all.phonepl", builtin, program->unit.error))
        pl_escape(&program->unit);
    read_file(&reading, builtin, true, program->unit.place);
    import_all(&reading, &program->declarations);
    struct pl_node **own = reading.end;
    uint32_t main = reading.count;
    add_file(&reading, (struct pl_file){*source, .is_builtin = false}, program->unit.place);
    import_all(&reading, own);
    find_class(program, reading.files[main]);
}
