#include "cli.h"

#include <string.h>

/* As with tcpdump, the expression may be several arguments, or none to match everything. */
static bool add_filter(struct run *run, char *const *words, int count, struct nv_error *error) {
    nv_buffer expression = {0};
    nv_buffer_append(&expression, "", 0);
    for (int i = 0; i < count; i++)
        nv_buffer_printf(&expression, "%s%s", i ? " " : "", words[i]);
    bool added = expression.failed
                     ? nv_fail_memory(error)
                     : nv_graph_add_filter(&run->graph, "filter", expression.items, error) != NULL;
    nv_buffer_free(&expression);
    return added;
}

static struct nv_port_spec input_port(const char *capture, const char *interface) {
    if (capture)
        return (struct nv_port_spec){.capture.read_path = strdup(capture)};
    return (struct nv_port_spec){
        .kind = NV_PORT_INTERFACE,
        .interface = {.name = strdup(interface), .promiscuous = true, .observe = true}};
}

static int filter_main(const struct command *command, int argc, char **argv) {
    struct run run;
    run_init(&run);
    run.graph.is_implied = true;
    run.summarise = print_filter_summary;
    const char *capture = NULL;
    const char *interface = NULL;
    const char *output = NULL;
    for (int option; (option = next_option(command, argc, argv)) != OPTION_END;) {
        if (option == 'r')
            capture = optarg;
        else if (option == 'i')
            interface = optarg;
        else if (option == 'w')
            output = optarg;
        else
            run_take_option(command, &run, option);
    }
    if (!capture == !interface)
        usage_error(command, "give either -r IN or -i INTERFACE");
    if (!output)
        usage_error(command, "-w OUT is missing");
    struct nv_error error;
    bool built = add_filter(&run, argv + optind, argc - optind, &error);
    if (built) {
        struct nv_port_spec input = input_port(capture, interface);
        built = run_connect(&run, &input, output, &error);
    }
    return run_finish(&run, built, &error);
}

const struct command filter_command = {
    .name = "filter",
    .summary = "write the packets that match a tcpdump expression",
    .help = "usage: netvm filter (-r IN | -i INTERFACE) -w OUT [OPTION]... EXPRESSION\n"
            "\n"
            "  -r IN, -w OUT          captures; - is standard input or output\n"
            "  -i INTERFACE           watch a kernel interface\n" RUN_OPTIONS_HELP,
    .short_options = ":hr:i:w:",
    .options =
        (const struct option[]){{"netpfl", no_argument, NULL, OPTION_UNSERVED}, RUN_OPTIONS, {0}},
    .main = filter_main,
};
