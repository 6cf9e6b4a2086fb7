/* `netvm traffic --search`: a search for each size, then the table, the JSON and the plot. */
#include "base/log.h"
#include "base/plot.h"
#include "traffic.h"

#include <math.h>
#include <stdlib.h>

#define SHORTEST_WAIT_SECONDS 0.1

enum {
    DEFAULT_TRIAL_SECONDS = 2,
    LONGEST_REST_SECONDS = 5,
};

static const char *const limit_names[] = {[NV_LIMIT_LOSS] = "loss",
                                          [NV_LIMIT_RATE] = "rate",
                                          [NV_LIMIT_PORT] = "port",
                                          [NV_LIMIT_TESTER] = "tester"};

struct row {
    json_t *size;
    char name[16];
    struct nv_search search;
};

typedef NV_VECTOR(struct row) row_list;
typedef NV_VECTOR(struct nv_plot_point) point_list;

static void name_row(struct row *row) {
    if (json_is_number(row->size))
        snprintf(row->name, sizeof row->name, "%.0f", json_number_value(row->size));
    else
        snprintf(row->name, sizeof row->name, "%s",
                 json_is_string(row->size)  ? "imix"
                 : json_is_array(row->size) ? "mix"
                                            : "replay");
}

static void print_progress(const struct row *row, const struct nv_search_trial *trial) {
    const struct nv_trial *result = &trial->result;
    char offered[32] = "flat out";
    if (isfinite(trial->offered))
        snprintf(offered, sizeof offered, "%.0f pps", trial->offered);
    nv_log("size %s at %s: sent %.0f pps, lost %.4g%%", row->name, offered,
           nv_trial_rate(result, result->sent), 100 * nv_trial_loss(result));
}

/* Leaves the search unfinished if it is told to stop. */
static bool run_search(struct traffic *traffic, struct row *row, struct nv_error *error) {
    struct nv_tester *tester = traffic->tester;
    double seconds = traffic->run.options.duration;
    seconds = seconds > 0 ? seconds : DEFAULT_TRIAL_SECONDS;
    if (!json_is_null(row->size) && !nv_profile_set_sizes(&traffic->spec, row->size, error))
        return false;
    for (double rate; (rate = nv_search_next(&row->search)) > 0;) {
        nv_tester_begin(tester, rate);
        if (!nv_tester_run(tester, seconds))
            break;
        nv_tester_end(tester, fmin(fmax(seconds / 2, SHORTEST_WAIT_SECONDS), LONGEST_WAIT_SECONDS));
        /* A rest, so that each trial finds the function as the first did. */
        nv_tester_run(tester, fmin(seconds / 4, LONGEST_REST_SECONDS));
        struct nv_trial result = nv_tester_trial(tester);
        const struct nv_search_trial *trial = nv_search_add(&row->search, rate, &result);
        if (!trial)
            return nv_fail_memory(error);
        print_progress(row, trial);
    }
    return true;
}

static void print_table(const row_list *rows) {
    nv_log("%s", "");
    nv_log("%6s %14s %12s %10s %10s %10s  %s", "size", "no-drop pps", "line Mbit/s", "50% us",
           "99% us", "max us", "limited by");
    nv_each (row, rows) {
        const struct nv_search_trial *best = nv_search_best(&row->search);
        const struct nv_trial result = best ? best->result : (struct nv_trial){0};
        const struct nv_latency *latency = &result.forward.latency;
        char latencies[64];
        snprintf(latencies, sizeof latencies, "%10s %10s %10s", "-", "-", "-");
        if (result.forward.has_stamps)
            snprintf(latencies, sizeof latencies, "%10.1f %10.1f %10.1f", latency->p50,
                     latency->p99, latency->max);
        nv_log("%6s %14.0f %12.1f %s  %s", row->name, nv_trial_rate(&result, result.sent),
               nv_trial_line_mbps(&result), latencies, limit_names[nv_search_limit(&row->search)]);
    }
}

static json_t *trial_to_json(const struct nv_search_trial *trial) {
    json_t *object = json_pack("{so sb}", "offered",
                               isfinite(trial->offered) ? json_real(trial->offered) : json_null(),
                               "passed", trial->passed);
    if (json_object_update_new(object, nv_trial_to_json(&trial->result)) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *rows_to_json(const struct traffic *traffic, const row_list *rows) {
    json_t *searches = json_array();
    bool failed = false;
    nv_each (row, rows) {
        const struct nv_search_trial *best = nv_search_best(&row->search);
        json_t *trials = json_array();
        nv_each (trial, &row->search.trials)
            failed |= json_array_append_new(trials, trial_to_json(trial)) != 0;
        json_t *search = json_pack("{sO sf ss so so}", "size", row->size, "rate",
                                   best ? nv_trial_rate(&best->result, best->result.sent) : 0.0,
                                   "limited_by", limit_names[nv_search_limit(&row->search)], "best",
                                   best ? trial_to_json(best) : json_null(), "trials", trials);
        failed |= json_array_append_new(searches, search) != 0;
    }
    if (failed)
        json_decref(searches);
    return json_pack("{sf so}", "tolerance_percent", 100 * traffic->tolerance, "searches",
                     failed ? NULL : searches);
}

static int by_x(const void *first, const void *second) {
    const struct nv_plot_point *a = first;
    const struct nv_plot_point *b = second;
    return (a->x > b->x) - (a->x < b->x);
}

/* The graph that the RFC asks for. A mix is drawn at its mean size. */
static bool plot_sizes(const row_list *rows, const char *path, struct nv_error *error) {
    point_list points = {0};
    nv_each (row, rows) {
        const struct nv_search_trial *best = nv_search_best(&row->search);
        const struct nv_trial *result = best ? &best->result : &row->search.trials.items->result;
        nv_push(&points,
                (struct nv_plot_point){(double)result->bytes / (double)NV_MAX(result->sent, 1),
                                       best ? nv_trial_rate(result, result->sent) / 1e6 : 0});
    }
    if (points.count)
        qsort(points.items, points.count, sizeof *points.items, by_x);
    const struct nv_plot_series series = {NULL, NV_PLOT_LINE, points.items, points.count};
    const struct nv_plot plot = {
        "No-drop rate", "frame size in bytes, without the FCS", "Mpps", &series, 1, false};
    bool written = points.failed ? nv_fail_memory(error) : nv_plot_write(&plot, path, error);
    free(points.items);
    return written;
}

static bool plot_trials(const struct row *row, const char *path, struct nv_error *error) {
    point_list passed = {0};
    point_list failed = {0};
    double most = 0;
    nv_each (trial, &row->search.trials) {
        const struct nv_trial *result = &trial->result;
        const struct nv_plot_point point = {nv_trial_rate(result, result->sent + result->refused) /
                                                1e6,
                                            nv_trial_rate(result, result->forward.received) / 1e6};
        point_list *list = trial->passed ? &passed : &failed;
        if (isfinite(trial->offered) && nv_push(list, point))
            most = fmax(most, point.y);
    }
    const struct nv_plot_point diagonal[] = {{0, 0}, {most, most}};
    const struct nv_plot_series series[] = {
        {"without loss", NV_PLOT_GUIDE, diagonal, NV_COUNT(diagonal)},
        {"passed", NV_PLOT_SCATTER, passed.items, passed.count},
        {"failed", NV_PLOT_SCATTER, failed.items, failed.count}};
    char title[64];
    snprintf(title, sizeof title, "No-drop search, size %s", row->name);
    const struct nv_plot plot = {title,  "offered Mpps",   "received Mpps",
                                 series, NV_COUNT(series), false};
    bool written =
        passed.failed || failed.failed ? nv_fail_memory(error) : nv_plot_write(&plot, path, error);
    free(passed.items);
    free(failed.items);
    return written;
}

static bool report(const struct traffic *traffic, const row_list *rows, struct nv_error *error) {
    const char *path = traffic->plot_path;
    print_table(rows);
    return traffic_write_stats(traffic, rows_to_json(traffic, rows), error) &&
           (!path || (rows->count == 1 ? plot_trials(rows->items, path, error)
                                       : plot_sizes(rows, path, error)));
}

bool traffic_search(struct traffic *traffic, struct nv_error *error) {
    row_list rows = {0};
    bool going = nv_reserve(&rows, json_array_size(traffic->sizes)) || nv_fail_memory(error);
    nv_log("netvm: running; Ctrl-C stops it");
    for (size_t i = 0; going && i < json_array_size(traffic->sizes); i++) {
        struct row row = {
            .size = json_array_get(traffic->sizes, i),
            .search = {.highest_rate = traffic->spec.rate > 0 ? traffic->spec.rate : INFINITY,
                       .tolerance = traffic->tolerance}};
        name_row(&row);
        going = run_search(traffic, &row, error);
        if (!going || nv_search_next(&row.search) > 0) {
            nv_warn("the search for size %s was cut short, and is left out", row.name);
            free(row.search.trials.items);
            break;
        }
        nv_push(&rows, row);
        if (!i && !row.search.trials.items->result.forward.received)
            going =
                nv_fail(error, "none of the packets arrived; check the links, and that dst_mac, "
                               "src and dst suit the function");
    }
    going = going && (!rows.count || report(traffic, &rows, error));
    nv_each (row, &rows)
        free(row->search.trials.items);
    free(rows.items);
    return going;
}
