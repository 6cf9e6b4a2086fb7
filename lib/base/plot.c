#include "base/plot.h"

#include "base/file.h"
#include "base/macros.h"
#include "base/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    WIDTH = 720,
    LEFT = 80,
    RIGHT = WIDTH - 40,
    TOP = 50,
    BOTTOM = 400,
    LEGEND_TOP = BOTTOM + 68,
    LEGEND_ROW = 20,
    MOST_INTERVALS = 10,
};

struct axis {
    double least, most, step; /* exponents of ten, if logarithmic */
    bool logarithmic, has_fractions;
};

struct canvas {
    nv_buffer svg;
    struct axis x, y;
};

static bool is_finite(const struct nv_plot_point *point) {
    return isfinite(point->x) && isfinite(point->y);
}

static double scaled(const struct axis *axis, double value) {
    return axis->logarithmic ? log10(fmax(value, 1)) : value;
}

static void include(struct axis *axis, double value) {
    axis->has_fractions |= value != floor(value);
    axis->least = fmin(axis->least, scaled(axis, value));
    axis->most = fmax(axis->most, scaled(axis, value));
}

/* Ticks fall on multiples of 1, 2 or 5 times a power of ten, and both ends on a tick. */
static void choose_ticks(struct axis *axis) {
    if (!isnormal(axis->most - axis->least)) {
        axis->least = 0;
        axis->most = axis->logarithmic ? fmax(axis->most, 1) : 1;
    }
    double rough = (axis->most - axis->least) / MOST_INTERVALS;
    if (axis->logarithmic || !axis->has_fractions)
        rough = fmax(rough, 1);
    double power = pow(10, floor(log10(rough)));
    double ratio = rough / power;
    axis->step = power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
    axis->least = floor(axis->least / axis->step) * axis->step;
    axis->most = ceil(axis->most / axis->step) * axis->step;
}

static double place(const struct axis *axis, double value, double start, double end) {
    return start + (value - axis->least) / (axis->most - axis->least) * (end - start);
}

static void draw_text(nv_buffer *svg, double x, double y, const char *attributes,
                      const char *text) {
    char shown[512];
    nv_text_escape(shown, sizeof shown, text ? text : "");
    nv_buffer_printf(svg, "<text x='%.1f' y='%.1f' %s>", x, y, attributes);
    for (const char *at = shown; *at; at++)
        nv_buffer_printf(svg, strchr("<>&", *at) ? "&#%d;" : "%c", *at);
    nv_buffer_printf(svg, "</text>\n");
}

static void draw_ticks(nv_buffer *svg, const struct axis *axis, bool vertical) {
    long last = lround(axis->most / axis->step);
    for (long tick = lround(axis->least / axis->step); tick <= last; tick++) {
        double value = (double)tick * axis->step;
        char label[32];
        snprintf(label, sizeof label, "%.10g", axis->logarithmic ? pow(10, value) : value);
        if (vertical) {
            double y = place(axis, value, BOTTOM, TOP);
            nv_buffer_printf(svg, "<path d='M%d %.1fH%d' stroke='#ddd'/>\n", LEFT, y, RIGHT);
            draw_text(svg, LEFT - 8, y + 4, "text-anchor='end'", label);
        } else {
            double x = place(axis, value, LEFT, RIGHT);
            nv_buffer_printf(svg, "<path d='M%.1f %dV%d' stroke='#ddd'/>\n", x, TOP, BOTTOM);
            draw_text(svg, x, BOTTOM + 18, "text-anchor='middle'", label);
        }
    }
}

static void draw_frame(struct canvas *canvas, const struct nv_plot *plot) {
    nv_buffer *svg = &canvas->svg;
    draw_ticks(svg, &canvas->x, false);
    draw_ticks(svg, &canvas->y, true);
    nv_buffer_printf(svg, "<path d='M%d %dV%dH%d' fill='none' stroke='#333'/>\n", LEFT, TOP, BOTTOM,
                     RIGHT);
    draw_text(svg, WIDTH / 2.0, TOP - 20, "text-anchor='middle' font-size='16'", plot->title);
    draw_text(svg, (LEFT + RIGHT) / 2.0, BOTTOM + 42, "text-anchor='middle'", plot->x_label);
    draw_text(svg, (TOP + BOTTOM) / -2.0, 22, "text-anchor='middle' transform='rotate(-90)'",
              plot->y_label);
}

/* With `placed`, the points are in pixels. */
static void draw_points(struct canvas *canvas, const struct nv_plot_series *series,
                        const char *colour, bool placed) {
    nv_buffer line = {0};
    for (size_t i = 0; i < series->count; i++) {
        struct nv_plot_point point = series->points[i];
        if (!is_finite(&point))
            continue;
        if (!placed)
            point =
                (struct nv_plot_point){place(&canvas->x, scaled(&canvas->x, point.x), LEFT, RIGHT),
                                       place(&canvas->y, point.y, BOTTOM, TOP)};
        nv_buffer_printf(&line, "%.1f,%.1f ", point.x, point.y);
        if (series->style != NV_PLOT_GUIDE)
            nv_buffer_printf(&canvas->svg,
                             "<circle cx='%.1f' cy='%.1f' r='3' fill='%s' opacity='.8'/>\n",
                             point.x, point.y, colour);
    }
    if (line.count && series->style != NV_PLOT_SCATTER)
        nv_buffer_printf(
            &canvas->svg, "<polyline points='%s' fill='none' stroke='%s' stroke-width='1.5'%s/>\n",
            line.items, colour, series->style == NV_PLOT_GUIDE ? " stroke-dasharray='5 4'" : "");
    canvas->svg.failed |= line.failed;
    nv_buffer_free(&line);
}

static void draw_series(struct canvas *canvas, const struct nv_plot *plot) {
    /* Okabe and Ito's colours, which stay distinct with any kind of colour vision. */
    static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                          "#e69f00", "#56b4e9", "#000000"};
    size_t coloured = 0;
    double y = LEGEND_TOP;
    for (size_t i = 0; i < plot->series_count; i++) {
        struct nv_plot_series series = plot->series[i];
        const char *colour =
            series.style == NV_PLOT_GUIDE ? "#888" : colours[coloured++ % NV_COUNT(colours)];
        draw_points(canvas, &series, colour, false);
        if (!series.name)
            continue;
        const struct nv_plot_point sample[] = {{LEFT, y}, {LEFT + 24, y}};
        series.points = sample;
        series.count = NV_COUNT(sample);
        draw_points(canvas, &series, colour, true);
        draw_text(&canvas->svg, LEFT + 36, y + 4, "", series.name);
        y += LEGEND_ROW;
    }
}

bool nv_plot_write(const struct nv_plot *plot, const char *path, struct nv_error *error) {
    struct canvas canvas = {0};
    if (plot->logarithmic_x)
        canvas.x = (struct axis){.least = INFINITY, .logarithmic = true};
    int height = LEGEND_TOP;
    for (size_t i = 0; i < plot->series_count; i++) {
        const struct nv_plot_series *series = &plot->series[i];
        height += series->name ? LEGEND_ROW : 0;
        for (size_t j = 0; j < series->count; j++) {
            if (is_finite(&series->points[j])) {
                include(&canvas.x, series->points[j].x);
                include(&canvas.y, series->points[j].y);
            }
        }
    }
    choose_ticks(&canvas.x);
    choose_ticks(&canvas.y);
    nv_buffer_printf(&canvas.svg,
                     "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' "
                     "viewBox='0 0 %d %d' font-family='sans-serif' font-size='13'>\n"
                     "<rect width='100%%' height='100%%' fill='white'/>\n",
                     WIDTH, height, WIDTH, height);
    draw_frame(&canvas, plot);
    draw_series(&canvas, plot);
    nv_buffer_printf(&canvas.svg, "</svg>\n");
    bool written = canvas.svg.failed
                       ? nv_fail_memory(error)
                       : nv_file_write(path, canvas.svg.items, canvas.svg.count, error);
    nv_buffer_free(&canvas.svg);
    return written;
}
