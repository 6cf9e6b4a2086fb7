#include "base/log.h"
#include "base/text.h"
#include "cli.h"
#include "graph/precompiled.h"
#include "xdp/kernel_filter.h"

#include <stdio.h>

static void check_offloads(const struct nv_graph *graph) {
    nv_each (node, &graph->nodes) {
        struct nv_xdp_result result = {0};
        nv_compile_port_filter(*node, &(struct nv_xdp_filter){.longest = UINT16_MAX}, &result);
        nv_xdp_result_free(&result);
    }
}

static bool check_config(const char *path, char *const *overrides, size_t override_count,
                         struct nv_error *error) {
    static const atomic_bool never;
    struct nv_graph graph = {.stopping = &never};
    bool valid = nv_graph_load_config(&graph, path, overrides, override_count, error) &&
                 nv_graph_finish(&graph, NV_TO_CHECK, error);
    if (valid) {
        nv_graph_check_images(&graph);
        check_offloads(&graph);
    }
    nv_graph_free(&graph);
    return valid;
}

static bool check_program(const char *path, const struct nv_load_options *options,
                          struct nv_error *error) {
    struct nv_graph graph = {0};
    const struct nv_node *node = load_alone(&graph, path, options, error);
    bool valid = node && nv_node_create_maps(&graph, *graph.nodes.items, NULL, error);
    if (valid && node->object && !nv_object_runs_here(node->object, error))
        nv_warn("%s", error->message);
    nv_graph_free(&graph);
    return valid;
}

static int check_main(const struct command *command, int argc, char **argv) {
    char *overrides[argc];
    size_t override_count = 0;
    struct nv_load_options options = {0};
    for (int option; (option = next_option(command, argc, argv)) != OPTION_END;) {
        if (option == OPTION_NETPDL)
            options.netpdl = optarg;
        else if (option == OPTION_ENTRY)
            options.entry = optarg;
        else
            overrides[override_count++] = option_assignment(command);
    }
    const char *path = only_operand(command, argc, argv, "a config or a program");
    check_program_options(command, path, &options);
    if (override_count && !is_config(path))
        usage_error(command, "--set goes with a config");
    struct nv_error error;
    if (!(is_config(path) ? check_config(path, overrides, override_count, &error)
                          : check_program(path, &options, &error)))
        return report_error(&error);
    char shown[4096];
    nv_text_escape(shown, sizeof shown, path);
    printf("%s: ok\n", shown);
    return EXIT_DONE;
}

const struct command check_command = {
    .name = "check",
    .summary = "verify a config or a program without running it",
    .help = "usage: netvm check CONFIG.json [--set json.path=VALUE]...\n"
            "       netvm check PROGRAM [--netpdl FILE] [--entry NAME]\n"
            "\n"
            "Needs no port, privilege or hugepages, and changes no file.\n",
    .short_options = ":h",
    .options = (const struct option[]){{"set", required_argument, NULL, OPTION_SET},
                                       {"netpdl", required_argument, NULL, OPTION_NETPDL},
                                       {"entry", required_argument, NULL, OPTION_ENTRY},
                                       {"help", no_argument, NULL, 'h'},
                                       {0}},
    .main = check_main,
};
