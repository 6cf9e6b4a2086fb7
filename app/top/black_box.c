/* Readings of any polling process, from a sampler on each of its busy threads. */
#include "black_box_target.h"

#include "base/clock.h"
#include "sampler/estimator.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

static const double scan_seconds = 1;

struct watcher {
    struct polling_thread thread;
    struct nv_code_file program;
    struct nv_estimator estimator; /* without a map, only its sampler is used */
    struct nv_error problem;       /* why there is no sampler */
};

typedef NV_VECTOR(struct watcher *) watcher_list;

struct black_box {
    struct source source;
    struct target target;
    const char *map_path;
    struct nv_load_map map;
    double interval, scanned_at;
    polling_threads chosen;
    watcher_list watchers;
};

static void start_watching(const struct black_box *box, struct watcher *watcher) {
    struct nv_error *problem = &watcher->problem;
    struct nv_sampler_request request =
        target_request(&box->target, &watcher->thread, box->interval);
    if (request.thread)
        nv_code_program(request.thread, &watcher->program, problem);
    if (!box->map_path) {
        watcher->estimator.sampler = nv_sampler_open(&request, problem);
    } else if (!request.thread) {
        nv_error_set(problem, "no thread %sruns here", box->target.pid ? "of the process " : "");
    } else if (!nv_estimator_open(&watcher->estimator, &box->map, &request, problem)) {
        nv_estimator_close(&watcher->estimator);
    }
}

static void free_watcher(struct watcher *watcher) {
    if (watcher)
        nv_estimator_close(&watcher->estimator);
    free(watcher);
}

static bool is_current(const struct watcher *watcher, const struct polling_thread *thread) {
    const struct polling_thread *old = &watcher->thread;
    if (!watcher->estimator.sampler || old->id != thread->id || old->started != thread->started)
        return false;
    bool follows = old->id && nv_sampler_source(watcher->estimator.sampler) != NV_SAMPLER_MSR;
    return follows || old->cpu == thread->cpu;
}

/* Takes the thread's watcher out of `old`, or makes a new one. */
static struct watcher *watcher_for(watcher_list *old, const struct polling_thread *thread) {
    struct watcher *watcher = NULL;
    nv_each (candidate, old) {
        if (*candidate && is_current(*candidate, thread)) {
            watcher = *candidate;
            *candidate = NULL;
            break;
        }
    }
    watcher = watcher ? watcher : calloc(1, sizeof *watcher);
    if (watcher)
        watcher->thread = *thread;
    return watcher;
}

/* Brings the watchers in line with the threads that run now, so that a restart is followed. */
static bool find_threads(struct black_box *box, struct nv_error *error) {
    if (!target_find_threads(&box->target, box->map_path ? &box->map : NULL, &box->chosen, error))
        return false;
    box->scanned_at = nv_monotonic_seconds();
    /* Without a map to apply, --cores alone counts whatever the CPUs do. */
    nv_each (thread, &box->chosen)
        if (!box->map_path && !box->target.pid)
            *thread = (struct polling_thread){.cpu = thread->cpu};
    watcher_list old = box->watchers;
    box->watchers = (watcher_list){0};
    nv_each (thread, &box->chosen) {
        struct watcher *watcher = nv_reserve(&box->watchers, 1) ? watcher_for(&old, thread) : NULL;
        if (watcher)
            box->watchers.items[box->watchers.count++] = watcher;
    }
    /* The old give up their counters before the new take theirs. */
    nv_each (watcher, &old)
        free_watcher(*watcher);
    free(old.items);
    nv_each (watcher, &box->watchers)
        if (!(*watcher)->estimator.sampler)
            start_watching(box, *watcher);
    return box->watchers.count == box->chosen.count || nv_fail_memory(error);
}

static json_t *tenths(double percent) {
    return json_real(round(10 * percent) / 10);
}

static void add_rates(const struct watcher *watcher, const struct nv_events *events,
                      const struct nv_window *window, json_t *reading) {
    for (uint32_t i = 0; window && i < events->count; i++)
        json_array_append_new(json_object_get(reading, "inputs"),
                              json_pack("{s:i, s:s, s:f}", "cpu", watcher->thread.cpu, "name",
                                        events->items[i].name, "per_second",
                                        round(window->rates[i])));
}

/* Returns whether all went well; if not, the watcher's problem says why. */
static bool measure(const struct black_box *box, struct watcher *watcher, json_t *lcore,
                    json_t *reading) {
    struct nv_estimator *estimator = &watcher->estimator;
    if (!estimator->sampler)
        return false;
    json_object_set_new(
        lcore, "source",
        json_string(nv_sampler_source_names[nv_sampler_source(estimator->sampler)]));
    if (!box->map_path) {
        const struct nv_window *window = nv_sampler_read(estimator->sampler, &watcher->problem);
        add_rates(watcher, &box->target.events, window, reading);
        return window != NULL;
    }
    double load;
    bool known = nv_estimator_read(estimator, &load, &watcher->problem);
    add_rates(watcher, &estimator->events, estimator->window, reading);
    if (known) {
        json_object_set_new(lcore, "load", tenths(load));
        json_object_set_new(lcore, "error", tenths(estimator->formula->error));
    }
    return known;
}

static bool has_ended(const struct polling_thread *thread) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/exe", thread->id);
    return thread->id && access(path, F_OK) != 0 && (errno == ENOENT || errno == ESRCH);
}

static void add_lcore(struct black_box *box, struct watcher *watcher, json_t *reading) {
    const struct polling_thread *thread = &watcher->thread;
    json_t *lcores = json_object_get(reading, "lcores");
    json_t *lcore = json_pack("{s:i, s:i, s:n, s:n, s:s}", "lcore", (int)json_array_size(lcores),
                              "cpu", thread->cpu, "busy", "load", "source", "none");
    if (thread->id)
        json_object_update_new(lcore, json_pack("{s:i, s:i, s:s}", "pid", thread->pid, "thread",
                                                thread->id, "program", watcher->program.name));
    /* The counters of a dead thread stand still, which would pass for no load. */
    if (watcher->estimator.sampler && has_ended(thread)) {
        nv_estimator_close(&watcher->estimator);
        nv_error_set(&watcher->problem, "thread %d has ended", thread->id);
        box->scanned_at = 0;
    }
    if (!measure(box, watcher, lcore, reading))
        json_array_append_new(json_object_get(reading, "notes"),
                              json_sprintf("CPU %d: %s", thread->cpu, watcher->problem.message));
    json_array_append_new(lcores, lcore);
}

static json_t *title(const struct black_box *box) {
    nv_each (watcher, &box->watchers)
        if ((*watcher)->thread.id)
            return json_sprintf("pid %d (%s)", (*watcher)->thread.pid, (*watcher)->program.name);
    return json_string("black box");
}

static json_t *read_black_box(struct source *source, struct nv_error *error) {
    struct black_box *box = (struct black_box *)source;
    json_t *reading =
        json_pack("{s:o, s:[], s:[], s:[]}", "title", title(box), "notes", "lcores", "inputs");
    if (!reading) {
        (void)nv_fail_memory(error);
        return NULL;
    }
    if (!box->map_path)
        json_array_append_new(
            json_object_get(reading, "notes"),
            json_string("load needs a --mapping-function; `nf-top train` makes one"));
    nv_each (watcher, &box->watchers)
        add_lcore(box, *watcher, reading);
    /* After reading, so that a new sampler's first window is a whole one. */
    if (nv_monotonic_seconds() - box->scanned_at < scan_seconds || find_threads(box, error))
        return reading;
    source->ended = box->target.pid != 0;
    json_decref(reading);
    return NULL;
}

static void tend_black_box(struct source *source) {
    nv_each (watcher, &((struct black_box *)source)->watchers)
        if ((*watcher)->estimator.sampler)
            nv_sampler_tend((*watcher)->estimator.sampler);
}

static void close_black_box(struct source *source) {
    struct black_box *box = (struct black_box *)source;
    nv_each (watcher, &box->watchers)
        free_watcher(*watcher);
    free(box->watchers.items);
    free(box->chosen.items);
    nv_load_map_free(&box->map);
    target_free(&box->target);
    free(box);
}

static bool load_map(struct black_box *box, struct nv_error *error) {
    struct nv_sampler_request request = {.source = box->target.source,
                                         .events = &box->target.events};
    return nv_load_map_read(box->map_path, &box->map, error) &&
           (nv_estimator_check(&box->map, &request, error) ||
            nv_fail_in(error, "%s", box->map_path));
}

/* While some CPU gives figures, the others' problems are only notes. */
static bool any_usable(const struct black_box *box, struct nv_error *error) {
    const struct watcher *worst = NULL;
    nv_each (watcher, &box->watchers) {
        if ((*watcher)->estimator.sampler)
            return true;
        worst = worst && worst->thread.id ? worst : *watcher;
    }
    return !worst || nv_fail(error, "CPU %d: %s", worst->thread.cpu, worst->problem.message);
}

struct source *open_black_box(const struct command *command,
                              const struct black_box_options *options, struct nv_error *error) {
    struct target target;
    if (!target_parse(&target, command, options, error))
        return NULL;
    if (!options->mapping_function && !options->events)
        usage_error(command, "load needs a --mapping-function; `nf-top train` makes one");
    struct black_box *box = malloc(sizeof *box);
    if (!box) {
        (void)nv_fail_memory(error);
        return NULL;
    }
    *box = (struct black_box){
        .source = {.read = read_black_box, .tend = tend_black_box, .close = close_black_box},
        .target = target,
        .map_path = options->mapping_function,
        .interval = options->interval};
    if ((!box->map_path || load_map(box, error)) && find_threads(box, error) &&
        any_usable(box, error))
        return &box->source;
    close_black_box(&box->source);
    return NULL;
}
