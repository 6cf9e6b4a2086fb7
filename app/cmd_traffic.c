#include "base/file.h"
#include "base/log.h"
#include "graph/config.h"
#include "traffic.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPTION_CONTROL = OPTION_OWN,
    OPTION_COUNT,
    OPTION_DEVICE,
    OPTION_FLOWS,
    OPTION_LOSS,
    OPTION_PLOT,
    OPTION_RATE,
    OPTION_SEARCH,
    OPTION_SIZE,
    OPTION_SIZES,
};

struct arguments {
    struct {
        const char *kind, *name;
    } ports[2];
    size_t port_count;
    nv_buffer assignments; /* each ends with a zero byte */
    char *sizes;
    bool searches, obeys, has_search_option;
};

static void add_port(const struct command *command, struct arguments *arguments, const char *kind) {
    if (arguments->port_count == NV_COUNT(arguments->ports))
        usage_error(command, "there are at most two ports: one sends and one receives");
    if (arguments->port_count && strcmp(arguments->ports[0].name, optarg) == 0)
        usage_error(command, "to send and receive on one port, name it once");
    arguments->ports[arguments->port_count].kind = kind;
    arguments->ports[arguments->port_count++].name = optarg;
}

#define ASSIGN(arguments, ...)                                                                     \
    (nv_buffer_printf(&(arguments)->assignments, __VA_ARGS__),                                     \
     nv_buffer_append(&(arguments)->assignments, "", 1))

static double option_amount(const struct command *command, const char *option) {
    char *end;
    double amount = strtod(optarg, &end);
    bool is_number = end != optarg && isfinite(amount);
    double unit = *end == 'k' || *end == 'K' ? 1e3 : *end == 'M' ? 1e6 : 1;
    if (!is_number || end[unit > 1])
        usage_error(command, "%s takes a number such as 500, 20k or 1.5M, not '%s'", option,
                    optarg);
    return amount * unit;
}

static double option_tolerance(const struct command *command) {
    char *end;
    double percent = strtod(optarg, &end);
    if (end == optarg || end[*end == '%'] || !(percent >= 0 && percent < 100))
        usage_error(command, "--loss takes a percentage from 0 to below 100, not '%s'", optarg);
    return percent / 100;
}

static void take_option(const struct command *command, struct traffic *traffic,
                        struct arguments *arguments, int option) {
    arguments->has_search_option |=
        option == OPTION_SIZES || option == OPTION_LOSS || option == OPTION_PLOT;
    switch (option) {
    case 'i':
    case OPTION_DEVICE:
        add_port(command, arguments, option == 'i' ? "interface" : "device");
        break;
    case OPTION_RATE:
        ASSIGN(arguments, "rate=%.15g", option_amount(command, "--rate"));
        break;
    case OPTION_COUNT:
        ASSIGN(arguments, "count=%.15g", option_amount(command, "--count"));
        break;
    case OPTION_FLOWS:
        ASSIGN(arguments, "flows=%.15g", option_amount(command, "--flows"));
        break;
    case OPTION_SIZE:
        ASSIGN(arguments, "size=%s", optarg);
        break;
    case OPTION_SET:
        ASSIGN(arguments, "%s", option_assignment(command));
        break;
    case OPTION_SEARCH:
        arguments->searches = true;
        break;
    case OPTION_CONTROL:
        arguments->obeys = true;
        break;
    case OPTION_SIZES:
        arguments->sizes = optarg;
        break;
    case OPTION_LOSS:
        traffic->tolerance = option_tolerance(command);
        break;
    case OPTION_PLOT:
        traffic->plot_path = optarg;
        break;
    default:
        run_take_option(command, &traffic->run, option);
    }
}

static void parse_arguments(const struct command *command, int argc, char **argv,
                            struct traffic *traffic, struct arguments *arguments) {
    argc = split_eal_arguments(argc, argv, &traffic->run.options);
    for (int option; (option = next_option(command, argc, argv)) != OPTION_END;)
        take_option(command, traffic, arguments, option);
    if (optind < argc)
        traffic->profile_path = only_operand(command, argc, argv, "a profile");
    if (!arguments->port_count)
        usage_error(command, "name the port to send on, with -i INTERFACE or --device DEVARGS");
    if (arguments->has_search_option && !arguments->searches)
        usage_error(command, "--sizes, --loss and --plot go with --search");
    if (arguments->obeys &&
        (arguments->searches || traffic->run.stats_path || traffic->run.options.duration > 0))
        usage_error(command, "--control does not go with --search, --stats or --duration");
}

bool traffic_parse_profile(const struct traffic *traffic, json_t *profile,
                           struct nv_generator_spec *spec, struct nv_error *error) {
    if (nv_json_get(profile, "server"))
        return nv_fail(error, "server: here the second port is the server; leave this out");
    json_t *measured = json_copy(profile);
    bool is_left_open = !nv_json_get(profile, "measure") && !nv_json_get(profile, "replay");
    bool valid = !measured || (is_left_open && json_object_set(measured, "measure", json_true()))
                     ? nv_fail_memory(error)
                     : nv_profile_parse(measured, traffic->profile_path, spec, error);
    json_decref(measured);
    return valid;
}

static bool load_profile(struct traffic *traffic, const nv_buffer *assignments,
                         struct nv_error *error) {
    const char *path = traffic->profile_path;
    traffic->profile = path ? nv_json_load(path, error) : json_object();
    if (!traffic->profile || assignments->failed)
        return path && !traffic->profile ? false : nv_fail_memory(error);
    if (!json_is_object(traffic->profile))
        return nv_fail(error, "%s: expected an object, found a list", path);
    for (uint32_t at = 0; at < assignments->count; at += strlen(assignments->items + at) + 1)
        if (!nv_config_override(traffic->profile, assignments->items + at, error))
            return false;
    return traffic_parse_profile(traffic, traffic->profile, &traffic->spec, error) ||
           nv_fail_in(error, "%s", path ? path : "netvm traffic");
}

/* Also finds the largest frame of any search. */
static bool choose_sizes(struct traffic *traffic, char *list, uint32_t *largest,
                         struct nv_error *error) {
    /* RFC 2544, section 9.1, less the FCS. */
    static const uint32_t standard[] = {60, 124, 252, 508, 1020, 1276, 1514};
    struct nv_generator_spec spec = traffic->spec;
    json_t *given = nv_json_get(traffic->profile, "size");
    if (spec.count || spec.speed > 0)
        return nv_fail(error, "--search sets the pace and the length: it takes no count, loops or "
                              "speed");
    if (spec.replay.frames.count && list)
        return nv_fail(error, "--sizes: a replay sends its packets as they are");
    json_t *sizes = traffic->sizes = json_array();
    for (char *word; (word = strsep(&list, ","));) {
        word += strspn(word, " ");
        json_t *number = json_loads(word, JSON_DECODE_ANY, NULL);
        if (json_array_append_new(sizes, number ? number : json_string(word)) != 0)
            return nv_fail(error, "--sizes: the text is not valid UTF-8");
    }
    if (!json_array_size(sizes) && (given || spec.replay.frames.count))
        json_array_append_new(sizes, !given                 ? json_null()
                                     : spec.size_count == 1 ? json_integer(spec.size)
                                                            : json_incref(given));
    bool is_standard = !json_array_size(sizes);
    for (size_t i = 0; is_standard && i < NV_COUNT(standard); i++)
        json_array_append_new(sizes,
                              json_integer(NV_MAX(standard[i], nv_profile_smallest_size(&spec))));
    for (size_t i = 0; !spec.replay.frames.count && i < json_array_size(sizes); i++) {
        if (!nv_profile_set_sizes(&spec, json_array_get(sizes, i), error))
            return nv_fail_in(error, "--sizes");
        *largest = NV_MAX(*largest, spec.size);
    }
    return json_array_size(sizes) || nv_fail_memory(error);
}

static bool check_output(const struct traffic *traffic, const char *path, struct nv_error *error) {
    const char *inputs[] = {traffic->profile_path, traffic->spec.path};
    for (size_t i = 0; path && i < NV_COUNT(inputs); i++)
        if (inputs[i] && nv_file_same(path, inputs[i]))
            return nv_fail(error, "%s: this output is also an input, and writing would destroy it",
                           path);
    return !path || nv_file_check_writable(path, error);
}

static bool check_outputs(const struct traffic *traffic, struct nv_error *error) {
    const char *stats = traffic->run.stats_path;
    const char *plot = traffic->plot_path;
    if (stats && plot && (strcmp(stats, plot) == 0 || nv_file_same(stats, plot)))
        return nv_fail(error, "%s: --stats and --plot name the same file", plot);
    return check_output(traffic, stats, error) && check_output(traffic, plot, error);
}

static bool build_graph(struct nv_graph *graph, const struct arguments *arguments, uint32_t largest,
                        struct nv_error *error) {
    static const char *const names[] = {"near", "far"};
    graph->is_implied = true;
    for (size_t i = 0; i < arguments->port_count; i++) {
        const char *kind = arguments->ports[i].kind;
        json_t *entry = json_pack("{ss}", kind, arguments->ports[i].name);
        if (!entry)
            return nv_fail(error, "a port's name is not valid UTF-8");
        if (strcmp(kind, "device") == 0 && largest > ETH_FRAME_LEN + sizeof(uint32_t))
            json_object_set_new(entry, "mtu", json_integer(largest - ETHER_HDR_LEN));
        bool added = nv_graph_add_entry(graph, "ports", names[i], entry, error);
        json_decref(entry);
        if (!added)
            return false;
    }
    return nv_graph_link(graph, arguments->port_count > 1 ? "near <-> far" : "near -> near",
                         error) &&
           nv_graph_finish(graph, NV_TO_RUN, error);
}

bool traffic_write_stats(const struct traffic *traffic, json_t *document, struct nv_error *error) {
    json_t *stats = json_pack("{si}", "version", TRAFFIC_VERSION);
    const char *path = traffic->run.stats_path;
    bool written = json_object_update_new(stats, document) == 0
                       ? !path || write_stats(path, stats, error)
                       : nv_fail_memory(error);
    json_decref(stats);
    return written;
}

static bool run_traffic(struct traffic *traffic, const struct arguments *arguments,
                        struct nv_error *error) {
    if (!load_profile(traffic, &arguments->assignments, error))
        return false;
    uint32_t largest = traffic->spec.size;
    if ((arguments->searches && !choose_sizes(traffic, arguments->sizes, &largest, error)) ||
        !check_outputs(traffic, error) ||
        !build_graph(&traffic->run.graph, arguments, largest, error))
        return false;
    traffic->tester = nv_tester_open(&traffic->run.graph, &traffic->run.options, error);
    if (!traffic->tester || !nv_tester_load(traffic->tester, &traffic->spec, error))
        return false;
    bool done = arguments->searches ? traffic_search(traffic, error)
                : arguments->obeys  ? traffic_obey(traffic, error)
                                    : traffic_send(traffic, error);
    return nv_tester_check(traffic->tester, error) && done;
}

static int traffic_main(const struct command *command, int argc, char **argv) {
    struct traffic traffic = {0};
    struct arguments arguments = {0};
    struct nv_error error;
    run_init(&traffic.run);
    parse_arguments(command, argc, argv, &traffic, &arguments);
    int status = run_traffic(&traffic, &arguments, &error) ? EXIT_DONE : report_error(&error);
    nv_tester_close(traffic.tester);
    nv_graph_free(&traffic.run.graph);
    nv_runtime_shutdown();
    nv_profile_free(&traffic.spec);
    json_decref(traffic.profile);
    json_decref(traffic.sizes);
    nv_buffer_free(&arguments.assignments);
    return status;
}

const struct command traffic_command = {
    .name = "traffic",
    .summary = "send test traffic; measure loss, latency and the no-drop rate",
    .help = "usage: netvm traffic PORT [PORT] [PROFILE.json] [OPTION]... [-- EAL options]\n"
            "\n"
            "The first port sends, and the last one measures what arrives.\n"
            "  -i INTERFACE           a port: a kernel interface\n"
            "  --device DEVARGS       a port: any DPDK device\n"
            "\n"
            "  --rate N               packets a second, such as 20k or 1.5M; else flat out\n"
            "  --size BYTES|imix      without the FCS; 64 by default\n"
            "  --flows N              flows at a time\n"
            "  --count N              stop after this many packets\n"
            "  --set KEY=VALUE        any key of a profile, such as proto=tcp; repeatable\n"
            "  --duration SECONDS     10 unless there is a count; 2 for each trial of a search\n"
            "  --stats FILE           write the result as JSON\n"
            "\n"
            "  --search               find the no-drop rate (RFC 2544), up to --rate\n"
            "  --sizes SIZE,...       one search for each; else the RFC's seven\n"
            "  --loss PERCENT         what a trial may lose and still pass; 0 by default\n"
            "  --plot FILE            draw the result as SVG\n"
            "\n"
            "  --control              take rates and profiles as lines of JSON on stdin\n",
    .short_options = ":hi:",
    .options = (const struct option[]){{"device", required_argument, NULL, OPTION_DEVICE},
                                       {"rate", required_argument, NULL, OPTION_RATE},
                                       {"size", required_argument, NULL, OPTION_SIZE},
                                       {"flows", required_argument, NULL, OPTION_FLOWS},
                                       {"count", required_argument, NULL, OPTION_COUNT},
                                       {"set", required_argument, NULL, OPTION_SET},
                                       {"duration", required_argument, NULL, OPTION_DURATION},
                                       {"stats", required_argument, NULL, OPTION_STATS},
                                       {"search", no_argument, NULL, OPTION_SEARCH},
                                       {"sizes", required_argument, NULL, OPTION_SIZES},
                                       {"loss", required_argument, NULL, OPTION_LOSS},
                                       {"plot", required_argument, NULL, OPTION_PLOT},
                                       {"control", no_argument, NULL, OPTION_CONTROL},
                                       {"help", no_argument, NULL, 'h'},
                                       {0}},
    .main = traffic_main,
};
