/* `nf-top train fit`: tries every choice of 1, 2 and 3 inputs, and keeps the best of each size. */
#include "train.h"

#include "base/file.h"
#include "base/log.h"
#include "base/plot.h"
#include "sampler/regression.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPTION_PLOT = OPTION_FIRST_FREE,
    OPTION_UNIVERSAL,
};

enum {
    FOLDS = 3,
    WHOLE = FOLDS, /* the view that holds nothing back, from which the map is made */
    LEAST_WINDOWS = 9,
    RANK_STEP = 2,
};

static const double least_load_range = 50;
static const double poor_error = 10;
/* Bounds on the load that a formula would give if all the time went to one band of ranks. */
static const double least_band_load = -20, most_band_load = 170;

/* Column 0 is the thread's share of a CPU, which every formula has. The rest are the candidates. */
typedef double row[NV_MAX_COLUMNS];

/* Ranks are learnt too, so each fold has rows of its own, made without its windows' loads. */
struct view {
    row *rows;
    struct nv_regression sums;
};

struct choice {
    uint32_t columns[NV_MAX_TERMS];
    uint32_t count;
    double error;
};

struct fitter {
    struct recordings data;
    uint32_t columns;
    struct view views[FOLDS + 1];
    struct choice best[NV_MAX_INPUTS];
};

/* With enough profiles, each is predicted from others only, as traffic will be in use. */
static bool folds_by_profile(const struct fitter *fitter) {
    return fitter->data.profiles.count >= FOLDS;
}

static uint32_t fold_of(const struct fitter *fitter, uint32_t window) {
    return (folds_by_profile(fitter) ? fitter->data.windows.items[window].profile : window) % FOLDS;
}

static void fill_row(const struct fitter *fitter, const struct nv_window *window, double *values) {
    double from_rank[NV_RANKS];
    bool is_cpu_clock = fitter->data.map.is_cpu_clock;
    if (is_cpu_clock)
        nv_ranks_apply(&fitter->data.map.ranks, window, from_rank);
    values[0] = window->running;
    for (uint32_t column = 1; column < fitter->columns; column++)
        values[column] = is_cpu_clock ? from_rank[column * RANK_STEP] : window->rates[column - 1];
}

static bool prepare_view(struct fitter *fitter, uint32_t fold, struct nv_error *error) {
    struct recordings *data = &fitter->data;
    struct view *view = &fitter->views[fold];
    uint32_t count = data->windows.count;
    view->rows = calloc(count, sizeof *view->rows);
    bool *trains = calloc(count, sizeof *trains);
    bool ready = (view->rows && trains) || nv_fail_memory(error);
    for (uint32_t i = 0; ready && i < count; i++)
        trains[i] = fold_of(fitter, i) != fold;
    ready =
        ready && (!data->map.is_cpu_clock || learn_ranks(data, trains, &data->map.ranks, error));
    for (uint32_t i = 0; ready && i < count; i++) {
        fill_row(fitter, &data->windows.items[i].window, view->rows[i]);
        if (trains[i])
            nv_regression_add(&view->sums, view->rows[i], fitter->columns,
                              data->windows.items[i].load);
    }
    free(trains);
    return ready;
}

/* The mean error on held-back windows, whose estimates go to `points` if given; or infinity. */
static double cross_validate(const struct fitter *fitter, const struct choice *choice,
                             struct nv_plot_point *points) {
    double weights[FOLDS + 1][NV_MAX_TERMS];
    for (int fold = 0; fold <= WHOLE; fold++)
        if (!nv_regression_solve(&fitter->views[fold].sums, choice->columns, choice->count,
                                 weights[fold]))
            return INFINITY;
    double sum = 0;
    for (uint32_t i = 0; i < fitter->data.windows.count; i++) {
        uint32_t fold = fold_of(fitter, i);
        double estimate = 0;
        for (uint32_t term = 0; term < choice->count; term++)
            estimate += weights[fold][term] * fitter->views[fold].rows[i][choice->columns[term]];
        estimate = NV_MIN(NV_MAX(estimate, 0), 100);
        double truth = fitter->data.windows.items[i].load;
        sum += fabs(estimate - truth);
        if (points)
            points[i] = (struct nv_plot_point){truth, estimate};
    }
    return sum / fitter->data.windows.count;
}

/* Large weights of opposite sign fit the noise in a sliver of code, and fail on other traffic. */
static bool is_plausible(const struct fitter *fitter, const struct choice *choice) {
    if (!fitter->data.map.is_cpu_clock || choice->count == 2)
        return true;
    double weights[NV_MAX_TERMS];
    nv_regression_solve(&fitter->views[WHOLE].sums, choice->columns, choice->count, weights);
    double band = 0;
    for (uint32_t i = 0; i < choice->count; i++) {
        band += weights[i];
        if (band < least_band_load || band > most_band_load)
            return false;
    }
    return true;
}

/* Tries `choice` with each later column added, and so on from there. */
static void extend(struct fitter *fitter, struct choice choice) {
    struct choice *best = &fitter->best[choice.count - 1];
    uint32_t *added = &choice.columns[choice.count++];
    for (*added = added[-1] + 1; *added < fitter->columns; ++*added) {
        if (choice.count == 2)
            show_training_progress(1 - pow(1 - (*added - 1.0) / fitter->columns, NV_MAX_INPUTS),
                                   "trying %u inputs", fitter->columns - 1);
        choice.error = cross_validate(fitter, &choice, NULL);
        if (isinf(choice.error))
            continue;
        if ((!best->count || choice.error < best->error) && is_plausible(fitter, &choice))
            *best = choice;
        if (choice.count < NV_MAX_TERMS)
            extend(fitter, choice);
    }
}

static void add_formula(struct fitter *fitter, const struct choice *choice) {
    struct nv_load_map *map = &fitter->data.map;
    double weights[NV_MAX_TERMS];
    nv_regression_solve(&fitter->views[WHOLE].sums, choice->columns, choice->count, weights);
    struct nv_formula *formula = &map->formulas[map->count++];
    *formula = (struct nv_formula){.count = choice->count - 1,
                                   .constant = weights[0],
                                   .error = round(100 * choice->error) / 100};
    for (uint32_t i = 0; i < formula->count; i++) {
        struct nv_input *input = &formula->inputs[i];
        uint32_t column = choice->columns[i + 1];
        input->weight = weights[i + 1];
        input->from_rank = column * RANK_STEP;
        memcpy(input->event, fitter->data.events[column - 1].text, sizeof input->event);
    }
}

/* Updating a library that the polling thread never runs should not void the map. */
static void drop_idle_files(struct nv_load_map *map) {
    nv_each (region, &map->ranks.regions)
        map->files.items[region->file].mapped = true;
    nv_each (file, &map->files)
        nv_each (other, &map->files)
            file->mapped |= other->mapped && strcmp(file->name, other->name) == 0;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < map->files.count; i++) {
        nv_each (region, &map->ranks.regions)
            region->file = region->file == i ? kept : region->file;
        if (map->files.items[i].mapped)
            map->files.items[kept++] = map->files.items[i];
    }
    map->files.count = kept;
}

static bool check_data(const struct recordings *data, struct nv_error *error) {
    if (data->map.programs.count > 1 && !data->map.universal)
        return nv_fail(error,
                       "the recordings are of different binaries (%s and %s); --universal "
                       "fits one map to all",
                       data->map.programs.items[0].name, data->map.programs.items[1].name);
    double least = 100;
    double most = 0;
    nv_each (entry, &data->windows) {
        least = fmin(least, entry->load);
        most = fmax(most, entry->load);
    }
    if (data->windows.count < LEAST_WINDOWS || most - least < least_load_range)
        return nv_fail(error,
                       "%u windows from %.0f%% to %.0f%% load are too few; record a whole "
                       "sweep",
                       data->windows.count, least, most);
    return true;
}

static bool fit(struct fitter *fitter, struct nv_error *error) {
    struct recordings *data = &fitter->data;
    fitter->columns = 1 + (data->map.is_cpu_clock ? (NV_RANKS - 1) / RANK_STEP : data->event_count);
    for (uint32_t fold = 0; fold <= WHOLE; fold++)
        if (!prepare_view(fitter, fold, error))
            return false;
    extend(fitter, (struct choice){.count = 1});
    end_training_progress();
    for (int i = 0; i < NV_MAX_INPUTS && fitter->best[i].count; i++)
        add_formula(fitter, &fitter->best[i]);
    drop_idle_files(&data->map);
    return data->map.count || nv_fail(error, "nothing in the recording changes with the load");
}

static bool plot(const struct fitter *fitter, const char *path, struct nv_error *error) {
    static const struct nv_plot_point diagonal[] = {{0, 0}, {100, 100}};
    const struct nv_load_map *map = &fitter->data.map;
    size_t count = fitter->data.windows.count;
    struct nv_plot_point *points = calloc(count * NV_MAX_INPUTS, sizeof *points);
    if (!points)
        return nv_fail_memory(error);
    struct nv_plot_series series[1 + NV_MAX_INPUTS] = {{NULL, NV_PLOT_GUIDE, diagonal, 2}};
    char names[NV_MAX_INPUTS][48];
    for (uint32_t i = 0; i < map->count; i++) {
        snprintf(names[i], sizeof names[i], "%u input%s, error %.1f", i + 1, i ? "s" : "",
                 cross_validate(fitter, &fitter->best[i], points + i * count));
        series[1 + i] =
            (struct nv_plot_series){names[i], NV_PLOT_SCATTER, points + i * count, count};
    }
    char title[2 * NV_NAME_SIZE];
    snprintf(title, sizeof title, "%s: estimates of held-back windows",
             map->universal ? "Universal" : map->programs.items[0].name);
    bool written = nv_plot_write(&(struct nv_plot){.title = title,
                                                   .x_label = "true load (%)",
                                                   .y_label = "estimated load (%)",
                                                   .series = series,
                                                   .series_count = 1 + map->count},
                                 path, error);
    free(points);
    return written;
}

static void print_results(const struct fitter *fitter) {
    const struct nv_load_map *map = &fitter->data.map;
    printf("%u windows of %g s; the error is the mean in points on %s held back in turn\n",
           fitter->data.windows.count, map->interval,
           folds_by_profile(fitter) ? "profiles" : "windows");
    printf("inputs  error\n");
    double least = INFINITY;
    for (const struct nv_formula *formula = map->formulas; formula < map->formulas + map->count;
         formula++) {
        printf("%6u %6.1f  %s", formula->count, formula->error,
               map->is_cpu_clock ? "time in code from rank " : "");
        for (uint32_t i = 0; i < formula->count; i++)
            if (map->is_cpu_clock)
                printf("%s%u", i ? ", " : "", formula->inputs[i].from_rank);
            else
                printf("%s%s", i ? "," : "", formula->inputs[i].event);
        putchar('\n');
        least = fmin(least, formula->error);
    }
    fflush(stdout);
    if (least > poor_error)
        nv_warn(
            "the error is high; record on a quiet machine, with longer windows or other events");
}

static bool check_output(const char *path, char *const *inputs, struct nv_error *error) {
    for (; *inputs; inputs++)
        if (nv_file_same(path, *inputs))
            return nv_fail(error, "%s: this would overwrite a recording", path);
    return nv_file_check_writable(path, error);
}

static int fit_main(const struct command *command, int argc, char **argv) {
    static struct fitter fitter;
    const char *map_path = NULL;
    const char *plot_path = NULL;
    for (int option; (option = next_option(command, argc, argv)) != OPTION_END;) {
        if (option == OPTION_UNIVERSAL)
            fitter.data.map.universal = true;
        else
            *(option == OPTION_PLOT ? &plot_path : &map_path) = optarg;
    }
    if (optind == argc || !map_path)
        usage_error(command, "%s is missing", map_path ? "the recording" : "-o MAP");
    if (plot_path && nv_file_same(plot_path, map_path))
        usage_error(command, "--plot and -o name the same file");
    struct nv_error error;
    bool done = check_output(map_path, argv + optind, &error) &&
                (!plot_path || check_output(plot_path, argv + optind, &error));
    for (int i = optind; done && i < argc; i++)
        done = recordings_add(&fitter.data, argv[i], &error);
    done = done && check_data(&fitter.data, &error) && fit(&fitter, &error) &&
           nv_load_map_write(map_path, &fitter.data.map, &error) &&
           (!plot_path || plot(&fitter, plot_path, &error));
    if (done && strcmp(map_path, "-") != 0 && (!plot_path || strcmp(plot_path, "-") != 0))
        print_results(&fitter);
    for (int fold = 0; fold <= WHOLE; fold++)
        free(fitter.views[fold].rows);
    recordings_free(&fitter.data);
    return done ? EXIT_DONE : report_error(&error);
}

const struct command fit_command = {
    .program = "nf-top",
    .name = "train fit",
    .help = "usage: nf-top train fit RECORDING... -o MAP [OPTION]...\n"
            "\n"
            "Finds the best linear estimators with 1, 2 and 3 inputs, by 3-fold cross-validation.\n"
            "\n"
            "  --plot FILE   draw the estimates against the truth, as SVG\n"
            "  --universal   fit recordings of several binaries; with hardware events, the map\n"
            "                then serves for any binary\n",
    .short_options = ":ho:",
    .options = (const struct option[]){{"help", no_argument, NULL, 'h'},
                                       {"plot", required_argument, NULL, OPTION_PLOT},
                                       {"universal", no_argument, NULL, OPTION_UNIVERSAL},
                                       {0}},
    .main = fit_main,
};
