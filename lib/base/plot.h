/* Line and scatter plots as SVG. */
#pragma once

#include "base/vector.h"

struct nv_plot_point {
    double x, y;
};

enum nv_plot_style {
    NV_PLOT_LINE, /* marked points, joined in the order given */
    NV_PLOT_SCATTER,
    NV_PLOT_GUIDE, /* a dashed grey line to compare with */
};

struct nv_plot_series {
    const char *name; /* NULL keeps it out of the legend */
    enum nv_plot_style style;
    const struct nv_plot_point *points; /* those that are not finite are left out */
    size_t count;
};

/* The axes span all the points, and zero if they are linear. Any text may be a user's, or NULL. */
struct nv_plot {
    const char *title, *x_label, *y_label;
    const struct nv_plot_series *series;
    size_t series_count;
    bool logarithmic_x; /* for values from 1 up */
};

/* As nv_file_write(). */
bool nv_plot_write(const struct nv_plot *plot, const char *path, struct nv_error *error);
