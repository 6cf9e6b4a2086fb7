#include "base/macros.h"
#include "base/text.h"
#include "base/vector.h"
#include "ctl.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    OPTION_AT = OPTION_OWN,
    OPTION_JSON,
    OPTION_LIMIT,
};

enum {
    LIST,
    ADD,
    DELETE,
    SET,
};

static const char *const actions[] = {"list", "add", "delete", "set", NULL};

/* Text that is not JSON is a string, as for --set. So is a fraction, such as the VLAN 100.200. */
static json_t *parse_value(const struct command *command, const char *text) {
    json_error_t problem;
    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &problem);
    if (value && !json_is_real(value))
        return value;
    json_decref(value);
    if (*text == '{')
        usage_error(command, "an entry is not JSON: %s", problem.text);
    value = json_string(text);
    if (!value)
        usage_error(command, "an argument is not valid UTF-8");
    return value;
}

static size_t field_length(const char *word) {
    size_t length = 0;
    const bool has_parts = strncasecmp(word, "key.", 4) == 0 || strncasecmp(word, "value.", 6) == 0;
    while (isalnum((unsigned char)word[length]) || word[length] == '_' ||
           (has_parts && word[length] == '.'))
        length++;
    return word[length] == '=' ? length : 0;
}

/* A map's key or value can be given in parts, as key.port=80. */
static void put_field(const struct command *command, json_t *entry, const char *path,
                      json_t *value) {
    for (const char *part = path;; part += strcspn(part, ".") + 1) {
        const size_t length = strcspn(part, ".");
        json_t *inner = json_object_getn(entry, part, length);
        if (inner && !(part[length] && json_is_object(inner)))
            usage_error(command, "the field '%s' is given twice", path);
        if (!inner)
            json_object_setn_new(entry, part, length, inner = part[length] ? json_object() : value);
        if (!part[length])
            return;
        entry = inner;
    }
}

/* One value, or FIELD=VALUE words. */
static json_t *parse_entry(const struct command *command, char **words, int count) {
    if (count == 1 && !field_length(*words))
        return parse_value(command, *words);
    json_t *entry = json_object();
    for (int i = 0; i < count; i++) {
        size_t length = field_length(words[i]);
        if (!length)
            usage_error(command, "expected FIELD=VALUE, found '%s'", words[i]);
        words[i][length] = '\0';
        put_field(command, entry, words[i], parse_value(command, words[i] + length + 1));
    }
    return entry;
}

static int parse_operands(const struct command *command, json_t *request, char **words, int count) {
    int action = count > 1 ? nv_find_keyword(actions, words[1]) : LIST;
    if (action < 0)
        usage_error(command, "expected list, add, delete or set, found '%s'", words[1]);
    if (action != ADD && json_object_get(request, "position"))
        usage_error(command, "--at is for add");
    if (json_object_set_new(request, "name", json_string(words[0])) != 0)
        usage_error(command, "an argument is not valid UTF-8");
    json_object_set_new(request, "action", json_string(actions[action]));
    count = NV_MAX(count - 2, 0);
    if (count < (action == SET ? 2 : action != LIST))
        usage_error(command, "%s is missing", action == SET && count ? "FIELD=VALUE" : "the entry");
    int choosing = action == ADD ? 0 : action == SET ? 1 : count;
    if (choosing) {
        json_t *which = parse_entry(command, words + 2, choosing);
        json_object_set_new(request, json_is_integer(which) ? "position" : "match", which);
    }
    if (count > choosing)
        json_object_set_new(request, "entry",
                            parse_entry(command, words + 2 + choosing, count - choosing));
    return action;
}

static void print_text(const char *text) {
    size_t size = 4 * strlen(text) + 1;
    char *shown = malloc(size);
    if (shown)
        nv_text_escape(shown, size, text);
    fputs(shown ? shown : "", stdout);
    free(shown);
}

/* Bare where parse_value() would read it back as the same. */
static void print_value(const json_t *value) {
    const char *text = json_string_value(value);
    json_t *misread = text ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    bool is_bare = text && *text && !strpbrk(text, " \"{") && nv_text_is_printable(text) &&
                   (!misread || json_is_number(misread));
    char *dumped = is_bare ? NULL : json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
    print_text(is_bare ? text : dumped ? dumped : "");
    free(dumped);
    json_decref(misread);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as a map's type
static void print_fields(json_t *object, const char *prefix, bool *is_first) {
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        nv_buffer path = {0};
        nv_buffer_printf(&path, "%s%s%s", prefix, *prefix ? "." : "", key);
        const char *name = path.failed ? key : path.items;
        if (json_object_size(value) && (*prefix || !strcmp(key, "key") || !strcmp(key, "value"))) {
            print_fields(value, name, is_first);
        } else {
            fputs(*is_first ? "" : " ", stdout);
            print_text(name);
            putchar('=');
            print_value(value);
            *is_first = false;
        }
        nv_buffer_free(&path);
    }
}

static void print_entries(const json_t *result) {
    size_t index;
    json_t *entry;
    json_array_foreach (json_object_get(result, "entries"), index, entry) {
        json_t *position = json_array_get(json_object_get(result, "positions"), index);
        if (position)
            printf("%lld: ", json_integer_value(position));
        if (!json_is_object(entry))
            print_value(entry);
        print_fields(entry, "", &(bool){true});
        putchar('\n');
    }
    if (json_is_true(json_object_get(result, "more")))
        puts("... and more; pick some by FIELD=VALUE, or raise --limit");
    if (json_object_get(result, "file")) {
        fputs("... and those in the file ", stdout);
        print_value(json_object_get(result, "file"));
        putchar('\n');
    }
}

static void print_tables(json_t *tables) {
    const char *name;
    json_t *table;
    json_object_foreach (tables, name, table) {
        json_t *entries = json_object_get(table, "entries");
        print_text(name);
        printf("%*s", NV_MAX(40 - (int)strlen(name), 1), "");
        const char *type = json_string_value(json_object_get(table, "type"));
        if (entries)
            printf("%lld in the config\n", json_integer_value(entries));
        else
            puts(type ? type : "state");
    }
}

static void print_change(const json_t *result, int action) {
    static const char *const done[] = {[ADD] = "added", [DELETE] = "deleted", [SET] = "changed"};
    printf("%s %lld\n", done[action], json_integer_value(json_object_get(result, "changed")));
    print_names("reset: ", json_object_get(result, "reset"));
}

static int table_main(const struct command *command, int argc, char **argv) {
    json_t *request = json_pack("{ss}", "command", "table");
    bool wants_json = false;
    for (int option; (option = next_option(command, argc, argv)) != OPTION_END;) {
        wants_json |= option == OPTION_JSON;
        if (option != OPTION_JSON)
            json_object_set_new(request, option == OPTION_AT ? "position" : "limit",
                                parse_value(command, optarg));
    }
    bool has_name = optind < argc;
    int action = has_name ? parse_operands(command, request, argv + optind, argc - optind) : LIST;
    struct nv_error error;
    json_t *result = nv_ask(ctl_instance, request, NULL, &error);
    if (!result || wants_json)
        return print_result(result, &error);
    if (!has_name)
        print_tables(result);
    else if (action == LIST)
        print_entries(result);
    else
        print_change(result, action);
    json_decref(result);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_DONE;
    nv_error_set(&error, "cannot write to standard output");
    return report_error(&error);
}

const struct command table_command = {
    .name = "ctl table",
    .help =
        "usage: netvm ctl [--name NAME] table [TABLE [list [WHICH]]]\n"
        "       netvm ctl [--name NAME] table TABLE add ENTRY [--at POSITION]\n"
        "       netvm ctl [--name NAME] table TABLE delete WHICH\n"
        "       netvm ctl [--name NAME] table TABLE set WHICH FIELD=VALUE...\n"
        "\n"
        "Shows and changes routes, rules, backends, patterns, flows and XDP maps. With no\n"
        "TABLE, names the tables. ENTRY is FIELD=VALUE words, an address or JSON; a map's has the\n"
        "fields key and value, or key.PART and value.PART. WHICH is a position, a map's key, or "
        "an\n"
        "ENTRY that stands for all with those values; '{}' is every one.\n"
        "\n"
        "  --at POSITION  add before this entry, not at the end\n"
        "  --limit N      list up to so many entries; 1000 by default\n"
        "  --json         print the result as JSON\n",
    .short_options = ":h",
    .options = (const struct option[]){{"at", required_argument, NULL, OPTION_AT},
                                       {"limit", required_argument, NULL, OPTION_LIMIT},
                                       {"json", no_argument, NULL, OPTION_JSON},
                                       {"help", no_argument, NULL, 'h'},
                                       {0}},
    .main = table_main,
};
