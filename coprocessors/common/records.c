#include "common/records.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_FILE_BYTES = 256 << 20
};

#define BLANKS " \t"

struct reader {
    const struct nv_record_format *format;
    void *context;
    uint32_t count;
    struct nv_error *error;
};

static bool add_record(struct reader *reader, const struct nv_record *record) {
    const struct nv_record_format *format = reader->format;
    for (int i = 0; format->names[i]; i++)
        if (format->required >> i & 1 && !record->fields[i])
            return nv_fail(reader->error, "%s: missing", format->names[i]);
    return format->add(reader->context, record, reader->error);
}

static bool count_records(struct reader *reader, size_t more) {
    if (more > reader->format->limit - reader->count)
        return nv_fail(reader->error, "more %s than the limit of %u", reader->format->list,
                       reader->format->limit);
    reader->count += (uint32_t)more;
    return true;
}

static bool spell_scalar(const json_t *value, nv_buffer *text) {
    if (json_is_string(value))
        nv_buffer_append(text, json_string_value(value), json_string_length(value));
    else if (json_is_number(value))
        nv_buffer_printf(text, "%.15g", json_number_value(value));
    else if (json_is_boolean(value))
        nv_buffer_printf(text, "%s", json_is_true(value) ? "true" : "false");
    else
        return false;
    return true;
}

static bool spell(const json_t *value, bool takes_lists, nv_buffer *text) {
    if (!takes_lists || !json_is_array(value))
        return spell_scalar(value, text);
    nv_buffer_append(text, "", 0);
    for (size_t i = 0; i < json_array_size(value); i++) {
        nv_buffer_append(text, ",", i > 0);
        if (!spell_scalar(json_array_get(value, i), text))
            return false;
    }
    return true;
}

static bool read_object(struct reader *reader, const json_t *object, struct nv_record *record) {
    nv_buffer texts[NV_MAX_FIELDS] = {0};
    bool valid = nv_json_check_keys(object, record->names, reader->error);
    for (int i = 0; valid && record->names[i]; i++) {
        const json_t *value = nv_json_get(object, record->names[i]);
        if (value && !spell(value, reader->format->takes_lists, &texts[i]))
            valid = nv_fail(reader->error, "%s: expected a string or a number, found %s",
                            record->names[i], nv_json_type_name(value));
        else if (texts[i].failed)
            valid = nv_fail(reader->error, "%s: out of memory", record->names[i]);
        record->fields[i] = texts[i].items;
    }
    valid = valid && add_record(reader, record);
    for (int i = 0; i < NV_MAX_FIELDS; i++)
        nv_buffer_free(&texts[i]);
    return valid;
}

static bool read_list(struct reader *reader, const json_t *list) {
    const char *name = reader->format->list;
    if (!count_records(reader, json_array_size(list)))
        return nv_fail_in(reader->error, "%s", name);
    for (uint32_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_object(item))
            return nv_fail(reader->error, "%s[%u]: expected an object, found %s", name, i,
                           nv_json_type_name(item));
        struct nv_record record = {.names = reader->format->names, .place = {i, false}};
        if (!read_object(reader, item, &record))
            return nv_json_fail_in(reader->error, "%s[%u]", name, i);
    }
    return true;
}

/* Takes `name=` off the line, if it is there, and makes that the current field. */
static bool take_name(char **line, const char *const *names, int *field, struct nv_error *error) {
    char *name = *line;
    char *end = name;
    while ((*end | ' ') >= 'a' && (*end | ' ') <= 'z')
        end++;
    if (end == name || *end != '=')
        return true;
    *end = '\0';
    *line = end + 1;
    *field = nv_find_keyword(names, name);
    if (*field >= 0)
        return true;
    nv_error_set(error, "%.100s: unknown field", name);
    return nv_suggest_from(error, name, names);
}

/* Backslashes stay in the text, for the field's own syntax. */
static bool take_quoted(char **line, const char **value, struct nv_error *error) {
    char *end = *line + 1;
    *value = end;
    while (*end && *end != '"')
        end += *end == '\\' && end[1] ? 2 : 1;
    if (!*end)
        return nv_fail(error, "the closing quote is missing");
    if (end[1] && !strchr(BLANKS "#", end[1]))
        return nv_fail(error, "expected a space after the closing quote");
    *end = '\0';
    *line = end + 1;
    return true;
}

static bool take_value(char **line, const char **value, struct nv_error *error) {
    if (**line == '"')
        return take_quoted(line, value, error);
    char *end = *line + strcspn(*line, BLANKS);
    *value = *line;
    *line = end + (*end != '\0');
    *end = '\0';
    return true;
}

static bool read_line(struct reader *reader, char *line, uint32_t number) {
    struct nv_record record = {.names = reader->format->names, .place = {number, true}};
    int field = 0;
    for (; line += strspn(line, BLANKS), *line && *line != '#'; field++) {
        if (!take_name(&line, record.names, &field, reader->error))
            return false;
        if (!record.names[field])
            return nv_fail(reader->error, "unexpected '%.100s' after the last field", line);
        if (record.fields[field])
            return nv_fail(reader->error, "%s: the field is given twice", record.names[field]);
        if (!take_value(&line, &record.fields[field], reader->error))
            return nv_fail_in(reader->error, "%s", record.names[field]);
    }
    return field == 0 || (count_records(reader, 1) && add_record(reader, &record));
}

static bool read_lines(struct reader *reader, const char *path, const nv_buffer *text) {
    const char *text_end = text->items + text->count;
    char *line = text->items;
    for (uint32_t number = 1; line < text_end; number++) {
        char *end = line + strcspn(line, "\r\n");
        if (!*end && end < text_end)
            return nv_fail(reader->error, "%s:%u: a zero byte; is this a text file?", path, number);
        char *next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : 1);
        *end = '\0';
        if (!read_line(reader, line, number))
            return nv_fail_in(reader->error, "%s:%u", path, number);
        line = next;
    }
    return true;
}

static bool read_file(struct reader *reader, const char *anchor, const char *name) {
    if (!*name)
        return nv_fail(reader->error, "file: the path is empty");
    char *path = nv_path_beside(anchor, name);
    if (!path)
        return nv_fail(reader->error, "file: out of memory");
    nv_buffer text = {0};
    bool valid = nv_file_read_text(path, MAX_FILE_BYTES, &text, reader->error) &&
                 read_lines(reader, path, &text);
    /* As a failed export leaves it. One with only a comment is meant to have no records. */
    if (valid && !text.count && !reader->format->may_be_empty)
        nv_warn("%s is empty, so it adds no %s", path, reader->format->list);
    nv_buffer_free(&text);
    free(path);
    return valid;
}

bool nv_records_read(const struct nv_record_format *format, const struct nv_parameters *parameters,
                     void *context, struct nv_error *error) {
    struct reader reader = {.format = format, .context = context, .error = error};
    json_t *list = NULL;
    const char *file = NULL;
    return nv_json_member(parameters->object, format->list, JSON_ARRAY, &list, error) &&
           nv_json_string(parameters->object, "file", &file, error) && read_list(&reader, list) &&
           (!file || read_file(&reader, parameters->anchor, file));
}

bool nv_records_fail_at(const struct nv_record_format *format,
                        const struct nv_parameters *parameters, struct nv_record_place place,
                        struct nv_error *error) {
    if (!place.in_file)
        return nv_json_fail_in(error, "%s[%u]", format->list, place.number);
    const char *name = json_string_value(nv_json_get(parameters->object, "file"));
    char *path = nv_path_beside(parameters->anchor, name);
    nv_error_prefix(error, "%s:%u", path ? path : name, place.number);
    free(path);
    return false;
}

bool nv_record_expected(const struct nv_record *record, int field, const char *expected,
                        struct nv_error *error) {
    return nv_fail(error, "%s: expected %s, found '%.100s'", record->names[field], expected,
                   record->fields[field]);
}
