/* What the subcommands of `netvm` share. Each returns the exit status. */
#pragma once

#include "control/http.h"
#include "options.h"
#include "runtime/pipeline.h"

extern const struct command run_command, filter_command, check_command, compile_command,
    ctl_command, graph_command, traffic_command, doctor_command;

/* Values for options that have no letter. */
enum {
    OPTION_DURATION = OPTION_FIRST_FREE,
    OPTION_EMIT,
    OPTION_ENGINE,
    OPTION_ENTRY,
    OPTION_NAME,
    OPTION_NETPDL,
    OPTION_SET,
    OPTION_STATS,
    OPTION_TARGET,
    OPTION_OWN, /* the first of those that only one command has */
};

/* The current option's value, checked to have the form of --set. */
char *option_assignment(const struct command *command);

bool is_config(const char *path);

/* Refuses --netpdl and --entry with a config. */
void check_program_options(const struct command *command, const char *path,
                           const struct nv_load_options *options);

/* Adds a program to an empty graph, verified and batched as if it were to run. */
const struct nv_node *load_alone(struct nv_graph *graph, const char *path,
                                 const struct nv_load_options *options, struct nv_error *error);

/* One run of a pipeline, from the command line to the exit status. */
struct run {
    struct nv_graph graph;
    struct nv_run_options options;
    const char *stats_path, *maps_path;
    union nv_address metrics; /* all zeros for none */
    const char *config_path;  /* and --set, for a reload */
    char *const *overrides;
    size_t override_count;
    void (*summarise)(const json_t *stats);
};

/* Also takes over SIGINT and SIGTERM. */
void run_init(struct run *run);

/* The options of every command that runs a pipeline. */
// clang-format off
#define RUN_OPTIONS \
    {"duration", required_argument, NULL, OPTION_DURATION}, \
    {"engine", required_argument, NULL, OPTION_ENGINE}, \
    {"stats", required_argument, NULL, OPTION_STATS}, \
    {"help", no_argument, NULL, 'h'}
// clang-format on
#define RUN_OPTIONS_HELP                                                                           \
    "  --duration SECONDS     stop after this long\n"                                              \
    "  --engine jit|interp    compiled code (the default) or the reference interpreter\n"          \
    "  --stats FILE           write the statistics as JSON at the end\n"

void run_take_option(const struct command *command, struct run *run, int option);

/* Adds the ports `in` and `out` around the graph's one NetPE. */
bool run_connect(struct run *run, const struct nv_port_spec *input, const char *output_path,
                 struct nv_error *error);

/* Leaves what follows "--" to the EAL, and returns how many arguments come before it. */
int split_eal_arguments(int argc, char **argv, struct nv_run_options *options);

bool write_stats(const char *path, const json_t *stats, struct nv_error *error);

/* Runs the graph if it was `built`, or else reports the error; frees it either way. */
int run_finish(struct run *run, bool built, struct nv_error *error);

/* progress.c */
void show_progress(const struct nv_graph *graph, double seconds);
void clear_progress(void);

/* summary.c */
void print_summary(const json_t *stats);
void print_filter_summary(const json_t *stats);
void print_losses(const json_t *stats);
