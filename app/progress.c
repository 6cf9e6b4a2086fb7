/* One line on a terminal, rewritten in place, while captures are read. */
#include "cli.h"

#include <stdio.h>
#include <unistd.h>

static const double quiet_seconds = 0.5;
static const char erase_line[] = "\r\033[K";

static bool shown;

void show_progress(const struct nv_graph *graph, double seconds) {
    if (seconds < quiet_seconds || !isatty(STDERR_FILENO))
        return;
    double megabytes = 0;
    double total = 0;
    bool total_known = true;
    nv_each (node, &graph->nodes) {
        uint64_t bytes_read;
        uint64_t size;
        if (!(*node)->port.capture.reader)
            continue;
        nv_reader_progress((*node)->port.capture.reader, &bytes_read, &size);
        megabytes += (double)bytes_read / 1e6;
        total += (double)size / 1e6;
        total_known &= size > 0;
    }
    if (megabytes == 0)
        return;
    fprintf(stderr, "%sread %.0f MB, %.0f MB/s", erase_line, megabytes, megabytes / seconds);
    if (total_known && megabytes <= total)
        fprintf(stderr, ": %.0f%%, about %.0f s left", 100 * megabytes / total,
                seconds * (total - megabytes) / megabytes);
    shown = true;
}

void clear_progress(void) {
    if (shown)
        fputs(erase_line, stderr);
    shown = false;
}
