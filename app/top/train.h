/* What the steps of `nf-top train` share. */
#pragma once

#include "source.h"

#include "sampler/map.h"

#include <signal.h>
#include <stdio.h>

extern const struct command record_command, fit_command;

/* train.c. One line on a terminal, rewritten in place; elsewhere, a line for each tenth. */
void show_training_progress(double done, const char *format, ...) NV_PRINTF(2);
void end_training_progress(void);

/* Set by a signal that asks `record` to stop. */
extern volatile sig_atomic_t training_interrupted;

/* train_generator.c: the traffic generator, a child that talks in lines of JSON. */
struct generator {
    pid_t pid;
    int socket;
    nv_buffer answers;
};

/* Since it started. */
struct traffic_counts {
    double seconds, sent, refused, received;
};

bool generator_start(struct generator *generator, char *const *command, struct nv_error *error);

/* Applies the settings, whose reference it takes, and returns the counts as of then. */
bool generator_set(struct generator *generator, json_t *settings, struct traffic_counts *counts,
                   struct nv_error *error);
void generator_stop(struct generator *generator);

/* train_rig.c: holds the function at a known share of its capacity. */
struct rig {
    struct generator generator;
    struct nv_sampler *sampler; /* needed from the first rig_measure() on */
    double interval;
    bool returns;    /* the function sends the traffic back */
    double capacity; /* packets a second, as last measured */
    bool overloaded; /* in that measurement the function, not the generator, set the pace */
};

struct rig_point {
    double load, capacity;
    bool steady;
    const struct nv_window *window;
};

/* Fails unless the generator can overload the function, which it leaves overloaded. */
bool rig_begin_profile(struct rig *rig, json_t *settings, struct nv_error *error);
bool rig_measure(struct rig *rig, double share, struct rig_point *point, struct nv_error *error);

/* train_recording.c: a line of JSON as a header, then one for each window. */
struct recorded_window {
    uint32_t profile;
    double load; /* the truth, in percent */
    struct nv_window window;
};

struct profile_name {
    char text[NV_NAME_SIZE];
};

/* One or more recordings. */
struct recordings {
    struct nv_load_map map; /* all but its formulas and ranks */
    struct profile_name events[NV_MAX_EVENTS];
    uint32_t event_count;
    NV_VECTOR(struct profile_name) profiles;
    NV_VECTOR(struct recorded_window) windows;
};

json_t *recording_header(const struct nv_code_file *program, const struct nv_sampler *sampler,
                         const struct nv_sampler_request *request);
json_t *recording_line(const char *profile, const struct rig_point *point,
                       const struct nv_sampler *sampler, const struct nv_events *events);
bool recordings_add(struct recordings *recordings, const char *path, struct nv_error *error);
void recordings_free(struct recordings *recordings);

/* train_ranks.c. It learns from the windows for which `use` is true. */
bool learn_ranks(const struct recordings *recordings, const bool *use, struct nv_ranks *ranks,
                 struct nv_error *error);
