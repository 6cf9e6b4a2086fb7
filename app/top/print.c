/* Readings on standard output, for pipes. */
#include "output.h"
#include "tables.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

enum {
    READING_VERSION = 1
};

static bool flush(struct nv_error *error) {
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           nv_fail(error, "standard output: %s", strerror(errno));
}

static bool print_json(struct output *output, json_t *reading, struct nv_error *error) {
    (void)output;
    json_t *line = json_pack("{si}", "version", READING_VERSION);
    if (json_object_update(line, reading) != 0) {
        json_decref(line);
        return nv_fail_memory(error);
    }
    json_dumpf(line, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(14));
    json_decref(line);
    putchar('\n');
    return flush(error);
}

struct output *open_json(void) {
    static struct output output = {.show = print_json};
    return &output;
}

static void append_line(nv_buffer *text, const char *prefix, const json_t *line) {
    if (!json_is_string(line))
        return;
    nv_buffer_printf(text, "%s", prefix);
    append_fitted(text, json_string_value(line), INT_MAX);
    nv_buffer_printf(text, "\n");
}

static void append_row(nv_buffer *text, const struct sheet *sheet, const json_t *row) {
    for (uint32_t column = 0; column < MAX_COLUMNS; column++)
        append_cell(text, sheet, column, row);
    while (text->count && text->items[text->count - 1] == ' ')
        text->count--;
    nv_buffer_printf(text, "\n");
}

static bool print_text(struct output *output, json_t *reading, struct nv_error *error) {
    (void)output;
    nv_buffer text = {0};
    append_line(&text, "", json_object_get(reading, "title"));
    const json_t *notes = json_object_get(reading, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++)
        append_line(&text, "note: ", json_array_get(notes, i));
    for (const struct table *table = tables; table < tables + TABLE_COUNT; table++) {
        struct sheet sheet =
            lay_out(table, reading, (struct order){.column = table->first_sorted_by}, INT_MAX);
        if (sheet.rows.count)
            append_row(&text, &sheet, NULL);
        nv_each (row, &sheet.rows)
            append_row(&text, &sheet, *row);
        free(sheet.rows.items);
    }
    nv_buffer_printf(&text, "\n");
    bool complete = !text.failed;
    if (complete)
        fputs(text.items, stdout);
    nv_buffer_free(&text);
    return complete ? flush(error) : nv_fail_memory(error);
}

struct output *open_text(void) {
    static struct output output = {.show = print_text};
    return &output;
}
