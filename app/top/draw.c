/* Drawing the screen: a title, gauges for each core, the tables, and the keys. */
#include "base/macros.h"
#include "view.h"

#include <curses.h>
#include <langinfo.h>
#include <math.h>
#include <string.h>

enum style {
    PLAIN,
    CALM,
    HIGH,
    CRITICAL,
    BUSY,
    LABEL,
    HEADING,
    CHOSEN,
    SORTED,
    STYLE_COUNT,
};

enum {
    HIGH_PERCENT = 70,
    CRITICAL_PERCENT = 90,
    LABEL_WIDTH = 18,
    WIDEST_BAR = 52,
    NARROWEST_BAR = 9,
    MOST_NOTE_LINES = 5,
};

const char *const gauge_keys[GAUGE_COUNT] = {"load", "busy"};

static attr_t styles[STYLE_COUNT];

static const char *const help[] = {
    "load    Traffic as a share of what the core can carry. Past 100%, it drops.",
    "busy    The share of time spent on packets. It reaches 100% long before load",
    "        does, since bursts grow with the traffic and make each packet cheaper.",
    "stolen  The share of time that the core gave to other processes.",
    "source  Where the figures come from. A dash is a figure that is not known.",
    "BURST, FILL%  Packets in a burst, and how full that makes it.",
    "CYC/PKT       Cycles of the time-stamp counter for each packet.",
    "MISSED/S      Packets lost before netvm could receive them.",
    "Beside each bar is its history, with the latest reading on the right.",
    "",
    "Tab, Shift-Tab         choose a table",
    "Left, Right, <, >, F6  sort it by another column",
    "r                      reverse its order",
    "Up, Down, PgUp, PgDn, Home, End   scroll",
    "p, Space               pause",
    "h, ?, F1               this help",
    "q, F10                 quit",
    "",
    "Press any key to go back.",
};

void prepare_styles(void) {
    static const struct {
        short text, ground;
        attr_t without_colour;
    } looks[STYLE_COUNT] = {
        [CALM] = {COLOR_GREEN, -1, A_NORMAL},
        [HIGH] = {COLOR_YELLOW, -1, A_BOLD},
        [CRITICAL] = {COLOR_RED, -1, A_BOLD},
        [BUSY] = {COLOR_BLUE, -1, A_NORMAL},
        [LABEL] = {COLOR_CYAN, -1, A_NORMAL},
        [HEADING] = {COLOR_BLACK, COLOR_WHITE, A_UNDERLINE},
        [CHOSEN] = {COLOR_BLACK, COLOR_GREEN, A_REVERSE},
        [SORTED] = {COLOR_BLACK, COLOR_CYAN, A_BOLD | A_UNDERLINE},
    };
    const char *unwanted = getenv("NO_COLOR");
    bool coloured = !(unwanted && *unwanted) && has_colors() && start_color() == OK &&
                    use_default_colors() == OK;
    for (int style = CALM; style < STYLE_COUNT; style++) {
        if (coloured)
            init_pair((short)style, looks[style].text, looks[style].ground);
        styles[style] = coloured ? COLOR_PAIR(style) : looks[style].without_colour;
    }
}

/* Writes from column `x` of line `y`, never past its end, and returns the next column. */
static int put(int y, int x, enum style style, const char *text) {
    nv_buffer fitted = {0};
    int width = append_fitted(&fitted, text, COLS - x);
    attrset(styles[style]);
    if (fitted.count)
        mvaddstr(y, x, fitted.items);
    nv_buffer_free(&fitted);
    return x + width;
}

static bool speaks_unicode(void) {
    return strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
}

static void fill(int y, int x, enum style style) {
    attrset(styles[style]);
    mvhline(y, x, ' ' | styles[style], COLS - x);
}

static void draw_title(const struct view *view) {
    const json_t *first = json_array_get(json_object_get(view->reading, "lcores"), 0);
    const char *source = json_string_value(json_object_get(first, "source"));
    const char *title = json_string_value(json_object_get(view->reading, "title"));
    int x = put(0, 0, LABEL, "nf-top  ");
    put(0, x, PLAIN, !view->reading ? "waiting for the first reading" : title ? title : "");
    char right[NV_NAME_SIZE];
    int length = snprintf(right, sizeof right, "%s  source: %.64s", view->paused ? "  PAUSED" : "",
                          source ? source : "none");
    if (view->reading)
        put(0, NV_MAX(COLS - length, 0), view->paused ? HIGH : LABEL, right);
}

static enum style style_of(enum gauge gauge, double percent) {
    if (gauge == GAUGE_BUSY)
        return BUSY;
    return percent >= CRITICAL_PERCENT ? CRITICAL : percent >= HIGH_PERCENT ? HIGH : CALM;
}

static int draw_bar(int y, int x, int width, enum gauge gauge, double percent) {
    char figure[16] = "-";
    if (!isnan(percent))
        snprintf(figure, sizeof figure, "%.1f%%", percent);
    int room = width - (int)strlen("[] 100.0%");
    x = put(y, x, PLAIN, "[");
    for (int i = 0; i < room && 100 * (i + 0.5) / room <= percent; i++)
        put(y, x + i, style_of(gauge, 100 * (i + 0.5) / room), "|");
    x = put(y, x + room, PLAIN, "]") + (int)strlen(" 100.0%");
    return put(y, x - (int)strlen(figure), PLAIN, figure);
}

static void draw_history(const struct view *view, int y, int x, enum gauge gauge,
                         const float *history) {
    static const char *const blocks[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const marks[] = {"_", ".", ",", "-", "=", "+", "*", "#"};
    const char *const *levels = speaks_unicode() ? blocks : marks;
    int shown = (int)NV_MIN(view->readings, (uint64_t)HISTORY_LENGTH);
    for (int age = 0; age < NV_MIN(shown, COLS - x); age++) {
        double percent = history[(view->readings - 1 - (uint64_t)age) % HISTORY_LENGTH];
        if (!isnan(percent))
            put(y, COLS - 1 - age, style_of(gauge, percent),
                levels[(int)fmin(fmax(percent * 8 / 100, 0), 7)]);
    }
}

static void draw_gauge(const struct view *view, int y, size_t position, enum gauge gauge) {
    const json_t *lcore = json_array_get(json_object_get(view->reading, "lcores"), position);
    char label[64];
    snprintf(label, sizeof label, "%2lld  CPU %lld",
             json_integer_value(json_object_get(lcore, "lcore")),
             json_integer_value(json_object_get(lcore, "cpu")));
    if (!json_is_integer(json_object_get(lcore, "cpu")))
        *strstr(label, "CPU") = '\0';
    if (gauge == GAUGE_LOAD)
        put(y, 0, LABEL, label);
    put(y, LABEL_WIDTH - (int)strlen("load "), PLAIN, gauge_keys[gauge]);
    const float *history = view->history[position][gauge];
    int width = NV_MIN(NV_MAX((COLS - LABEL_WIDTH) * 3 / 5, NARROWEST_BAR), WIDEST_BAR);
    int x = draw_bar(y, LABEL_WIDTH, width, gauge, history[(view->readings - 1) % HISTORY_LENGTH]);
    draw_history(view, y, x + 2, gauge, history);
}

/* They get up to half of the screen; the first table has every core. Returns the next line. */
static int draw_gauges(const struct view *view, int y) {
    const json_t *lcores = json_object_get(view->reading, "lcores");
    int count = (int)NV_MIN(json_array_size(lcores), MAX_GAUGED_LCORES);
    int room = NV_MAX(LINES / 2 - 1, 1);
    bool with_busy = 2 * count <= room;
    for (int i = 0; i < NV_MIN(count, room); i++) {
        draw_gauge(view, y++, (size_t)i, GAUGE_LOAD);
        if (with_busy)
            draw_gauge(view, y++, (size_t)i, GAUGE_BUSY);
    }
    return y;
}

/* The bytes of the words that fit on a line. */
static size_t first_line(const char *text) {
    size_t length = strnlen(text, (size_t)COLS);
    const char *space = text[length] ? memrchr(text, ' ', length + 1) : NULL;
    return space ? (size_t)(space - text) : length;
}

/* They stand at the bottom, so the tables keep still as they come and go. Returns their top. */
static int draw_notes(const struct view *view, int bottom, int room) {
    const json_t *notes = json_object_get(view->reading, "notes");
    char *lines[MOST_NOTE_LINES];
    int count = 0;
    for (size_t i = 0; i < json_array_size(notes); i++) {
        const char *rest = json_string_value(json_array_get(notes, i));
        for (; rest && *rest && count < NV_MIN(room, MOST_NOTE_LINES); rest += *rest == ' ') {
            lines[count++] = strndup(rest, first_line(rest));
            rest += first_line(rest);
        }
    }
    for (int i = 0; i < count; i++) {
        put(bottom - count + i, 0, HIGH, lines[i] ? lines[i] : "");
        free(lines[i]);
    }
    return bottom - count;
}

static void draw_sort_mark(int y, int x, enum style style, bool downwards) {
    static const char *const marks[2][2] = {{"^", "v"}, {"▴", "▾"}};
    put(y, x, style, marks[speaks_unicode()][downwards]);
}

static void draw_row(const struct view *view, int y, const struct sheet *sheet, const json_t *row) {
    uint32_t number = (uint32_t)(sheet->table - tables);
    enum style style = row ? PLAIN : number == view->chosen ? CHOSEN : HEADING;
    int x = 0;
    for (uint32_t column = 0; column < MAX_COLUMNS; column++) {
        nv_buffer cell = {0};
        append_cell(&cell, sheet, column, row);
        const struct order *order = &view->orders[number];
        bool is_sorted = !row && column == order->column && cell.count;
        enum style look = is_sorted && style == CHOSEN ? SORTED : style;
        int mark_x = x + sheet->widths[column];
        x = put(y, x, look, cell.count ? cell.items : "");
        if (is_sorted)
            draw_sort_mark(y, mark_x, look, sorts_downwards(sheet->table, *order));
        nv_buffer_free(&cell);
    }
    fill(y, x, style);
}

/* Returns whether there are more lines below. */
static bool draw_tables(struct view *view, int top, int bottom) {
    struct sheet sheets[TABLE_COUNT];
    int lines = 0;
    for (uint32_t i = 0; i < TABLE_COUNT; i++) {
        sheets[i] = lay_out(&tables[i], view->reading, view->orders[i], COLS);
        int end = lines + (sheets[i].rows.count ? (int)sheets[i].rows.count + 1 : 0);
        if (view->reveals_chosen && i == view->chosen)
            view->scroll = NV_MIN(NV_MAX(view->scroll, end - (bottom - top)), lines);
        lines = end + (end > lines);
    }
    view->reveals_chosen = false;
    int furthest = NV_MAX(lines - 1 - (bottom - top), 0);
    view->scroll = NV_MIN(NV_MAX(view->scroll, 0), furthest);
    int y = top - view->scroll;
    for (const struct sheet *sheet = sheets; sheet < sheets + TABLE_COUNT; sheet++) {
        for (uint32_t line = 0; sheet->rows.count && line <= sheet->rows.count; line++, y++)
            /* A table that is partly scrolled away keeps its titles. */
            if (y >= top && y < bottom)
                draw_row(view, y, sheet, line && y > top ? sheet->rows.items[line - 1] : NULL);
        y += sheet->rows.count > 0;
        free(sheet->rows.items);
    }
    return view->scroll < furthest;
}

static void draw_keys(bool more_below) {
    static const char *const keys[][2] = {{"h", "Help"},   {"q", "Quit"},    {"Tab", "Table"},
                                          {"< >", "Sort"}, {"r", "Reverse"}, {"p", "Pause"},
                                          {"Down", "More"}};
    int x = 0;
    for (size_t i = 0; i < NV_COUNT(keys) - !more_below; i++) {
        char key[16];
        char meaning[16];
        snprintf(key, sizeof key, " %s ", keys[i][0]);
        snprintf(meaning, sizeof meaning, "%-7s", keys[i][1]);
        x = put(LINES - 1, put(LINES - 1, x, PLAIN, key), SORTED, meaning);
    }
}

void draw(struct view *view) {
    attrset(A_NORMAL);
    erase();
    draw_title(view);
    if (view->helping) {
        for (size_t i = 0; i < NV_COUNT(help); i++)
            put((int)i + 2, 0, PLAIN, help[i]);
    } else {
        int top = draw_gauges(view, 1) + 1;
        bool more_below = draw_tables(view, top, draw_notes(view, LINES - 1, LINES - 1 - top));
        if (LINES > 2)
            draw_keys(more_below);
    }
    refresh();
}
