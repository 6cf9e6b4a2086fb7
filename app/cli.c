#include "cli.h"

#include "base/file.h"

#include <string.h>

char *option_assignment(const struct command *command) {
    if (!strchr(optarg, '='))
        usage_error(command, "--set takes json.path=VALUE, not '%s'", optarg);
    return optarg;
}

bool is_config(const char *path) {
    return nv_path_has_extension(path, ".json");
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
