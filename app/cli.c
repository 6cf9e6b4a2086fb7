#include "cli.h"

#include "base/file.h"
#include "lang/load.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

char *option_assignment(const struct command *command) {
    if (!strchr(optarg, '='))
        usage_error(command, "--set takes json.path=VALUE, not '%s'", optarg);
    return optarg;
}

/* Passes over blanks, a byte order mark and the zeros of UTF-16. */
static bool starts_with_brace(const char *path) {
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    int first = getc(file);
    while (first != EOF && (first <= ' ' || first > '~'))
        first = getc(file);
    fclose(file);
    return first == '{';
}

bool is_config(const char *path) {
    struct stat status;
    if (nv_path_has_extension(path, ".json"))
        return true;
    /* Such as nat.conf, or a pipe, which can be read only once. */
    return !nv_is_program(path) && stat(path, &status) == 0 &&
           (S_ISFIFO(status.st_mode) || (S_ISREG(status.st_mode) && starts_with_brace(path)));
}

void check_program_options(const struct command *command, const char *path,
                           const struct nv_load_options *options) {
    const char *name = options->netpdl ? "netpdl" : options->entry ? "entry" : NULL;
    if (name && is_config(path))
        usage_error(command, "--%s goes with a program; a config has the key \"%s\"", name, name);
}

const struct nv_node *load_alone(struct nv_graph *graph, const char *path,
                                 const struct nv_load_options *options, struct nv_error *error) {
    graph->is_implied = true;
    struct nv_node *node = nv_graph_add_program(graph, "program", path, options, NULL, error);
    if (!node || !ir_batch(&node->program, error))
        return NULL;
    ir_warn_of_certain_faults(&node->program);
    return node;
}
