/* Draws the lines of a JSON file, as test/bench/curves.py writes it. Usage: bench_plot JSON SVG */
#include "base/plot.h"
#include "base/json.h"

#include <stdio.h>

enum {
    MOST_SERIES = 7,
    MOST_POINTS = 32
};

static bool draw(json_t *root, const char *path, struct nv_error *error) {
    struct nv_plot_point points[MOST_SERIES][MOST_POINTS];
    struct nv_plot_series series[MOST_SERIES];
    struct nv_plot plot = {.series = series};
    int logarithmic;
    json_t *lines, *line;
    const char *name;
    if (json_unpack(root, "{ss ss ss sb so}", "title", &plot.title, "x", &plot.x_label, "y",
                    &plot.y_label, "logarithmic", &logarithmic, "lines", &lines) ||
        json_object_size(lines) > MOST_SERIES)
        return nv_fail(error, "this is no plot of up to %d lines", MOST_SERIES);
    plot.logarithmic_x = logarithmic;
    json_object_foreach (lines, name, line) {
        struct nv_plot_point *own = points[plot.series_count];
        size_t count = json_array_size(line);
        for (size_t i = 0; i < count; i++)
            if (i == MOST_POINTS ||
                json_unpack(json_array_get(line, i), "[FF]", &own[i].x, &own[i].y))
                return nv_fail(error, "%s: this is no list of up to %d points", name, MOST_POINTS);
        series[plot.series_count++] = (struct nv_plot_series){name, NV_PLOT_LINE, own, count};
    }
    return nv_plot_write(&plot, path, error);
}

int main(int argc, char **argv) {
    struct nv_error error;
    if (argc != 3)
        return 2;
    json_t *root = nv_json_load(argv[1], &error);
    bool drawn = root && draw(root, argv[2], &error);
    if (!drawn)
        fprintf(stderr, "%s\n", error.message);
    json_decref(root);
    return !drawn;
}
