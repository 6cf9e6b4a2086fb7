/* Running a graph in the foreground: signals, progress, statistics and the exit status. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "cli.h"
#include "control/notify.h"
#include "control/server.h"
#include "control/table.h"
#include "graph/shards.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const double progress_interval = 0.2;

static atomic_bool stopping, wants_reload;
static atomic_ullong first_signal; /* its time */

/* A later signal ends a run that cannot drain. `timeout` sends two at once, which count as one. */
static void on_signal(int number) {
    uint64_t now = nv_clock_nanoseconds(CLOCK_MONOTONIC);
    if (!first_signal)
        first_signal = now;
    if (now - first_signal > NV_NANOSECONDS) {
        signal(number, SIG_DFL);
        raise(number);
    }
    stopping = true;
}

static void on_hangup(int number) {
    (void)number;
    wants_reload = true;
}

void run_init(struct run *run) {
    *run = (struct run){.graph.stopping = &stopping,
                        .options = {.name = "default", .stopping = &stopping}};
    const struct sigaction action = {.sa_handler = on_signal};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

void run_take_option(const struct command *command, struct run *run, int option) {
    static const char *const engines[] = {"jit", "interp", NULL};
    char *end;
    switch (option) {
    case OPTION_ENGINE:
        run->options.engine = option_choice(command, "--engine", engines);
        break;
    case OPTION_DURATION:
        run->options.duration = strtod(optarg, &end);
        if (*end || !isfinite(run->options.duration) || run->options.duration <= 0)
            usage_error(command, "--duration takes a number of seconds above 0, not '%s'", optarg);
        break;
    case OPTION_STATS:
        run->stats_path = optarg;
        break;
    case OPTION_NAME:
        run->options.name = option_instance_name(command);
        break;
    default:
        break;
    }
}

bool run_connect(struct run *run, const struct nv_port_spec *input, const char *output_path,
                 struct nv_error *error) {
    struct nv_node *pe = run->graph.nodes.items[0];
    struct nv_node *in = nv_graph_add_port(&run->graph, "in", input, error);
    if (!in)
        return false;
    const struct nv_port_spec output = {.capture.write_path = strdup(output_path)};
    struct nv_node *out = nv_graph_add_port(&run->graph, "out", &output, error);
    if (!out)
        return false;
    struct nv_terminal *first_input = NULL;
    nv_each (terminal, &pe->terminals) {
        if (nv_terminal_is_hidden(pe, terminal))
            continue;
        if (ir_is_input(terminal->kind))
            first_input = first_input ? first_input : terminal;
        else if (!nv_graph_connect(&run->graph, pe, terminal, out, out->terminals.items, error))
            return false;
    }
    if (!first_input)
        return nv_fail(error, "%s: the program has no input", pe->program_path);
    if (ir_is_pull(first_input->kind)) {
        struct nv_node *queue =
            nv_graph_add_queue(&run->graph, "queue", NV_DEFAULT_QUEUE_CAPACITY, error);
        if (!queue || !nv_graph_link(&run->graph, "in -> queue", error))
            return false;
        in = queue;
    }
    return nv_graph_connect(&run->graph, in, &in->terminals.items[in->terminals.count - 1], pe,
                            first_input, error);
}

bool write_stats(const char *path, const json_t *stats, struct nv_error *error) {
    nv_buffer text = {0};
    char *json = json_dumps(stats, NV_STATS_LAYOUT);
    if (json)
        nv_buffer_printf(&text, "%s\n", json);
    bool written =
        text.count ? nv_file_write(path, text.items, text.count, error) : nv_fail_memory(error);
    free(json);
    nv_buffer_free(&text);
    return written;
}

static int report(const struct run *run, const struct nv_pipeline *pipeline) {
    struct nv_error error;
    json_t *stats = nv_pipeline_stats(pipeline);
    if (stats)
        run->summarise(stats);
    bool reported = stats ? !run->stats_path || write_stats(run->stats_path, stats, &error)
                          : nv_fail_memory(&error);
    json_decref(stats);
    return reported ? nv_pipeline_exit_status(pipeline) : report_error(&error);
}

static void reload(struct nv_instance *instance) {
    struct nv_error error;
    json_t *report = nv_instance_reload(instance, NULL, NULL, 0, &error);
    if (!report) {
        nv_error_prefix(&error, "netvm: not reloaded");
        report_error(&error);
    }
    json_decref(report);
}

static void serve(struct nv_observer *observer, const char *name) {
    struct nv_instance *instance = observer->instance;
    struct nv_server *server = nv_server_create(instance, name);
    nv_pipeline_step_aside(instance->pipeline);
    nv_log("netvm: running; Ctrl-C stops it");
    nv_notify_ready();
    for (double left; server && (left = nv_pipeline_time_left(instance->pipeline)) > 0;) {
        nv_server_poll(server, nv_pipeline_wake_fd(instance->pipeline),
                       NV_MIN(left, progress_interval));
        if (atomic_exchange(&wants_reload, false))
            reload(instance);
        nv_observer_look(observer);
    }
    nv_server_destroy(server);
}

static int supervise(const struct run *run, struct nv_observer *observer) {
    struct nv_instance *instance = observer->instance;
    nv_observer_enter(observer, NV_RUNNING);
    nv_offer_telemetry(observer);
    double started = nv_monotonic_seconds();
    if (instance->graph->replays)
        nv_notify_ready();
    else
        serve(observer, run->options.name);
    while (!nv_pipeline_wait(instance->pipeline, progress_interval)) {
        show_progress(instance->graph, nv_monotonic_seconds() - started);
        nv_observer_look(observer);
    }
    nv_observer_enter(observer, NV_STOPPING);
    nv_offer_telemetry(NULL);
    nv_notify_stopping();
    clear_progress();
    struct nv_error error;
    bool succeeded = nv_pipeline_stop(instance->pipeline, &error);
    int status = report(run, instance->pipeline);
    struct nv_error maps_error;
    if (run->maps_path && !nv_write_maps(instance->pipeline, run->maps_path, &maps_error))
        status = report_error(&maps_error);
    return succeeded ? status : report_error(&error);
}

static bool create(struct run *run, struct nv_instance *instance, struct nv_error *error) {
    struct nv_graph *graph = malloc(sizeof *graph);
    if (!graph)
        return nv_fail_memory(error);
    *graph = run->graph;
    run->graph = (struct nv_graph){0};
    run->options.may_reload = run->config_path && !graph->replays;
    run->options.may_serve = true;
    if (run->options.may_reload)
        sigaction(SIGHUP, &(struct sigaction){.sa_handler = on_hangup}, NULL);
    return nv_instance_create(instance, graph, &run->options, error);
}

static bool check_report(const struct run *run, const char *path, struct nv_error *error) {
    return !path || (nv_graph_check_output(&run->graph, NULL, path, error) &&
                     nv_file_check_writable(path, error));
}

static bool check_reports(const struct run *run, struct nv_error *error) {
    if (run->stats_path && run->maps_path &&
        (strcmp(run->stats_path, run->maps_path) == 0 ||
         nv_file_same(run->stats_path, run->maps_path)))
        return nv_fail(error, "%s: --stats and --maps need a file each", run->maps_path);
    return check_report(run, run->stats_path, error) && check_report(run, run->maps_path, error);
}

int run_finish(struct run *run, bool built, struct nv_error *error) {
    struct nv_instance instance = {.lock = PTHREAD_MUTEX_INITIALIZER,
                                   .config_path = run->config_path,
                                   .overrides = run->overrides,
                                   .override_count = run->override_count};
    struct nv_observer observer = {.instance = &instance, .options = &run->options};
    struct MHD_Daemon *http = NULL;
    built =
        built &&
        (!run->metrics.any.sa_family || (http = nv_http_start(&observer, &run->metrics, error))) &&
        check_reports(run, error) && nv_graph_finish(&run->graph, NV_TO_RUN, error) &&
        create(run, &instance, error);
    int status = EXIT_DONE;
    if (first_signal)
        nv_log("netvm: stopped before the run began; no file was changed");
    else if (built && nv_pipeline_start(instance.pipeline, error))
        status = supervise(run, &observer);
    else
        status = report_error(error);
    nv_http_stop(http);
    nv_observer_free(&observer);
    nv_instance_free(&instance);
    nv_graph_free(&run->graph);
    nv_runtime_shutdown();
    return status;
}
