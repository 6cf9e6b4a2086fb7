/* Which of an object's programs packets start in. */
#include "base/log.h"
#include "base/text.h"
#include "lang/ebpf/lower.h"

#include <string.h>

static bool is_tail_called(const struct ebpf_object *object, const struct ebpf_program *program) {
    nv_each (map, &object->maps)
        nv_each (slot, &map->initial_slots)
            if (map->type == BPF_MAP_TYPE_PROG_ARRAY &&
                slot->number == program - object->programs.items)
                return true;
    return false;
}

static bool fits(const struct ebpf_object *object, const struct ebpf_program *program,
                 const char *section) {
    if (section)
        return strcmp(program->section, section) == 0;
    return object->programs.count == 1 || (program->is_xdp && !is_tail_called(object, program));
}

static const struct ebpf_program *find(const struct ebpf_object *object, const char *name,
                                       struct nv_error *error) {
    const struct ebpf_program *found = NULL;
    uint32_t count = 0;
    nv_each (program, &object->programs) {
        if (name && strcmp(program->name, name) == 0)
            return program;
        if (fits(object, program, name) && !count++)
            found = program;
    }
    if (count == 1)
        return found;
    if (name && !count)
        nv_error_set(error, "%s: no program or section is named '%.128s'", object->path, name);
    else
        nv_error_set(error, "%s: it has several programs, so name one with \"entry\" or --entry",
                     object->path);
    struct nv_suggestion suggestion = {.wanted = name && !count ? name : ""};
    nv_each (program, &object->programs)
        nv_suggestion_offer(&suggestion, program->name);
    if (!*suggestion.wanted || !nv_suggestion_report(&suggestion, error))
        nv_each (program, &object->programs)
            nv_error_append(error, "%s%s",
                            program == object->programs.items ? "; there are " : ", ",
                            program->name);
    return NULL;
}

const struct ebpf_program *ebpf_choose_program(const struct ebpf_object *object, const char *name,
                                               struct nv_error *error) {
    const struct ebpf_program *program = find(object, name, error);
    if (program && !program->is_xdp)
        nv_warn("%s: the section '%s' is for another kind of program, but '%s' runs as XDP",
                object->path, program->section, program->name);
    return program;
}
