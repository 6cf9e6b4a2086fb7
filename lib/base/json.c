#include "base/json.h"

#include "base/file.h"
#include "base/macros.h"
#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>

/* For the habits that other formats allow. */
static const char *advice_on(const nv_buffer *text, size_t end) {
    if (!text->items[strspn(text->items, " \t\r\n")])
        return "; the file is empty";
    if (!end || end > text->count)
        return "";
    char found = text->items[--end];
    if (found == '/' || found == '#')
        return "; JSON has no comments";
    while (end && isspace((unsigned char)text->items[end - 1]))
        end--;
    bool follows_comma = end && text->items[end - 1] == ',';
    return follows_comma && (found == '}' || found == ']') ? "; remove the comma before it" : "";
}

json_t *nv_json_load(const char *path, struct nv_error *error) {
    nv_buffer text = {0};
    if (!nv_file_read_text(path, NV_MAX_SOURCE_BYTES, &text, error))
        return NULL;
    json_error_t problem;
    json_t *root = json_loadb(text.items, text.count, JSON_REJECT_DUPLICATES, &problem);
    if (!root) {
        if (*problem.text && json_error_code(&problem) == json_error_stack_overflow)
            nv_error_set(error, "this is nested deeper than the limit of %d",
                         JSON_PARSER_MAX_DEPTH);
        else if (*problem.text && json_error_code(&problem) == json_error_null_character)
            nv_error_set(error, "a string cannot hold \\u0000");
        else if (*problem.text)
            nv_error_set(error, "%s%s", problem.text, advice_on(&text, (size_t)problem.position));
        else
            nv_error_set(error, "out of memory");
        nv_error_prefix(error, "%s:%d:%d", path, NV_MAX(problem.line, 1),
                        NV_MAX(problem.column, 1));
    }
    nv_buffer_free(&text);
    return root;
}

void nv_json_error_in(struct nv_error *error, const char *format, ...) {
    struct nv_error inner = *error;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message / 2, format, arguments);
    va_end(arguments);
    nv_error_append(error, ".%s", inner.message);
}

static const char *const type_names[] = {
    [JSON_OBJECT] = "an object",    [JSON_ARRAY] = "a list",  [JSON_STRING] = "a string",
    [JSON_INTEGER] = "a number",    [JSON_REAL] = "a number", [JSON_TRUE] = "true or false",
    [JSON_FALSE] = "true or false", [JSON_NULL] = "null",
};

const char *nv_json_type_name(const json_t *value) {
    return json_is_boolean(value) ? "a boolean" : type_names[json_typeof(value)];
}

json_t *nv_json_get(const json_t *object, const char *key) {
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)object, name, value)
        if (strcasecmp(name, key) == 0)
            return value;
    return NULL;
}

bool nv_json_check_keys(const json_t *object, const char *const *keys, struct nv_error *error) {
    uint64_t seen = 0;
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        int index = nv_find_keyword(keys, name);
        if (index < 0) {
            nv_error_set(error, "%.100s: unknown key", name);
            return nv_suggest_from(error, name, keys);
        }
        if (seen >> index & 1)
            return nv_fail(error, "%s: the key is given twice", name);
        seen |= 1ULL << index;
    }
    return true;
}

bool nv_json_member(const json_t *object, const char *key, json_type type, json_t **value,
                    struct nv_error *error) {
    json_t *member = nv_json_get(object, key);
    if (!member)
        return true;
    if (strcmp(type_names[json_typeof(member)], type_names[type]) != 0)
        return nv_fail(error, "%s: expected %s, found %s", key, type_names[type],
                       nv_json_type_name(member));
    *value = member;
    return true;
}

bool nv_json_string(const json_t *object, const char *key, const char **value,
                    struct nv_error *error) {
    json_t *member = NULL;
    bool valid = nv_json_member(object, key, JSON_STRING, &member, error);
    if (member)
        *value = json_string_value(member);
    return valid;
}

bool nv_json_bool(const json_t *object, const char *key, bool *value, struct nv_error *error) {
    json_t *member = NULL;
    bool valid = nv_json_member(object, key, JSON_TRUE, &member, error);
    if (member)
        *value = json_is_true(member);
    return valid;
}

bool nv_json_number(const json_t *object, const char *key, double least, double most, double *value,
                    struct nv_error *error) {
    json_t *member = NULL;
    bool valid = nv_json_member(object, key, JSON_REAL, &member, error);
    if (!member)
        return valid;
    double number = json_number_value(member);
    if (number < least || number > most)
        return nv_fail(error, "%s: expected a number from %.15g to %.15g, found %.15g", key, least,
                       most, number);
    *value = number;
    return true;
}

bool nv_json_u64(const json_t *object, const char *key, uint64_t least, uint64_t most,
                 uint64_t *value, struct nv_error *error) {
    json_t *member = NULL;
    bool valid = nv_json_member(object, key, JSON_INTEGER, &member, error);
    if (!member)
        return valid;
    /* People write 1e6 for a million. */
    double number = json_number_value(member);
    if (number < (double)least || number > (double)most || number != (double)(uint64_t)number)
        return nv_fail(error,
                       "%s: expected a whole number from %" PRIu64 " to %" PRIu64 ", found %.15g",
                       key, least, most, number);
    *value = (uint64_t)number;
    return true;
}

bool nv_json_u32(const json_t *object, const char *key, uint32_t least, uint32_t most,
                 uint32_t *value, struct nv_error *error) {
    uint64_t wide = *value;
    bool valid = nv_json_u64(object, key, least, most, &wide, error);
    *value = (uint32_t)wide;
    return valid;
}

bool nv_json_choice(const json_t *object, const char *key, const char *const *choices, int *value,
                    struct nv_error *error) {
    const char *name = NULL;
    bool valid = nv_json_string(object, key, &name, error);
    if (!name)
        return valid;
    int index = nv_find_keyword(choices, name);
    if (index < 0) {
        nv_error_set(error, "%s: unknown value '%.100s'", key, name);
        return nv_suggest_from(error, name, choices);
    }
    *value = index;
    return true;
}
