#include "cli.h"
#include "lang/load.h"

#include <stdlib.h>
#include <string.h>

enum {
    OPTION_EVENTS = OPTION_OWN,
    OPTION_MAPPING_FUNCTION,
    OPTION_MAPS,
    OPTION_METRICS,
};

int split_eal_arguments(int argc, char **argv, struct nv_run_options *options) {
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--") == 0) {
            options->eal_arguments = argv + i + 1;
            options->eal_argument_count = argc - i - 1;
            return i;
        }
    }
    return argc;
}

static void take_metrics_address(const struct command *command, struct run *run) {
    if (!nv_parse_listen_address(optarg, &run->metrics))
        usage_error(command,
                    "--metrics takes a port, as in 9464, 0.0.0.0:9464 or [::]:9464, not '%s'",
                    optarg);
}

static int run_main(const struct command *command, int argc, char **argv) {
    struct run run;
    run_init(&run);
    run.summarise = print_summary;
    argc = split_eal_arguments(argc, argv, &run.options);
    const char *input = NULL;
    const char *output = NULL;
    struct nv_load_options options = {0};
    char *overrides[argc];
    size_t override_count = 0;
    for (int option; (option = next_option(command, argc, argv)) != OPTION_END;) {
        if (option == 'r')
            input = optarg;
        else if (option == 'w')
            output = optarg;
        else if (option == OPTION_NETPDL)
            options.netpdl = optarg;
        else if (option == OPTION_ENTRY)
            options.entry = optarg;
        else if (option == OPTION_SET)
            overrides[override_count++] = option_assignment(command);
        else if (option == OPTION_EVENTS)
            run.options.events = optarg;
        else if (option == OPTION_MAPPING_FUNCTION)
            run.options.map_path = optarg;
        else if (option == OPTION_MAPS)
            run.maps_path = optarg;
        else if (option == OPTION_METRICS)
            take_metrics_address(command, &run);
        else
            run_take_option(command, &run, option);
    }
    const char *path = only_operand(command, argc, argv, "a config or a program");
    struct nv_error error;
    if (is_config(path) && (input || output))
        usage_error(command, "-r and -w go with a program; a config names its own ports");
    check_program_options(command, path, &options);
    if (!input && !output && !nv_is_program(path)) {
        run.config_path = path;
        run.overrides = overrides;
        run.override_count = override_count;
        return run_finish(&run,
                          nv_graph_load_config(&run.graph, path, overrides, override_count, &error),
                          &error);
    }
    if (!input || !output)
        usage_error(command, "a program needs both -r IN and -w OUT");
    if (override_count)
        usage_error(command, "--set goes with a config");
    run.graph.is_implied = true;
    bool built = nv_graph_add_program(&run.graph, "program", path, &options, NULL, &error) &&
                 run_connect(&run, &(struct nv_port_spec){.capture.read_path = strdup(input)},
                             output, &error);
    return run_finish(&run, built, &error);
}

const struct command run_command = {
    .name = "run",
    .summary = "run a pipeline, or one program on a capture",
    .help =
        "usage: netvm run CONFIG.json [OPTION]... [-- EAL options]\n"
        "       netvm run PROGRAM -r IN -w OUT [--netpdl FILE] [OPTION]... [-- EAL options]\n"
        "\n"
        "  -r IN, -w OUT          captures; - is standard input or output\n"
        "  --entry NAME           the function or section to run, of an XDP object\n"
        "  --set json.path=VALUE  change the config before it is checked; repeatable\n"
        "  --name NAME            the instance's name, for nf-top and the "
        "statistics\n" RUN_OPTIONS_HELP
        "  --maps FILE            write what XDP programs' maps hold at the end, as JSON\n"
        "  --metrics [ADDRESS:]PORT\n"
        "                         serve /metrics, /healthz and /readyz; on loopback by default\n"
        "  --events LIST, --mapping-function FILE\n"
        "                         also sample each lcore as nf-top does a black box\n",
    .short_options = ":hr:w:",
    .options = (const struct option[]){{"netpdl", required_argument, NULL, OPTION_NETPDL},
                                       {"entry", required_argument, NULL, OPTION_ENTRY},
                                       {"set", required_argument, NULL, OPTION_SET},
                                       {"name", required_argument, NULL, OPTION_NAME},
                                       {"maps", required_argument, NULL, OPTION_MAPS},
                                       {"metrics", required_argument, NULL, OPTION_METRICS},
                                       {"events", required_argument, NULL, OPTION_EVENTS},
                                       {"mapping-function", required_argument, NULL,
                                        OPTION_MAPPING_FUNCTION},
                                       RUN_OPTIONS,
                                       {0}},
    .main = run_main,
};
