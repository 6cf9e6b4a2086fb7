#include "graph/config.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Text that is not JSON is a string, and so is a number that replaces a string. */
static json_t *parse_value(const char *text, const json_t *old) {
    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
    if (value && (!json_is_string(old) || !json_is_number(value)))
        return value;
    json_decref(value);
    return json_string(text);
}

/* The key as the object spells it. */
static const char *existing_key(json_t *object, const char *key) {
    const char *name;
    json_t *value;
    if (!json_object_get(object, key))
        json_object_foreach (object, name, value)
            if (strcasecmp(name, key) == 0)
                return name;
    return key;
}

static bool parse_index(const json_t *array, const char *step, size_t *index,
                        struct nv_error *error) {
    char *end;
    *index = strtoul(step, &end, 10);
    return (isdigit((unsigned char)*step) && !*end && *index <= json_array_size(array)) ||
           nv_fail(error, "'%s' is not a position from 0 to %zu", step, json_array_size(array));
}

/* Takes over `value`, which may be NULL for lack of memory or of valid UTF-8. */
static bool put(json_t *parent, const char *key, size_t index, json_t *value,
                struct nv_error *error) {
    int result = json_is_object(parent)             ? json_object_set_new(parent, key, value)
                 : index == json_array_size(parent) ? json_array_append_new(parent, value)
                                                    : json_array_set_new(parent, index, value);
    return result == 0 || nv_fail(error, "the text is not valid UTF-8");
}

static bool assign(json_t *parent, char *path, const char *text, struct nv_error *error) {
    char *state;
    const char *step = strtok_r(path, ".[]", &state);
    if (!step)
        return nv_fail(error, "the path is empty");
    for (;;) {
        size_t index = 0;
        if (json_is_object(parent))
            step = existing_key(parent, step);
        else if (!json_is_array(parent))
            return nv_fail(error, "'%s' would be inside %s", step, nv_json_type_name(parent));
        else if (!parse_index(parent, step, &index, error))
            return false;
        json_t *child =
            json_is_object(parent) ? json_object_get(parent, step) : json_array_get(parent, index);
        const char *next = strtok_r(NULL, ".[]", &state);
        if (!next)
            return put(parent, step, index, parse_value(text, child), error);
        if (!child && !put(parent, step, index, child = json_object(), error))
            return false;
        parent = child;
        step = next;
    }
}

bool nv_config_override(json_t *root, const char *assignment, struct nv_error *error) {
    size_t length = strcspn(assignment, "=");
    char *path = strndup(assignment, length);
    bool assigned = !path                 ? nv_fail_memory(error)
                    : !assignment[length] ? nv_fail(error, "expected json.path=VALUE")
                                          : assign(root, path, assignment + length + 1, error);
    free(path);
    return assigned || nv_fail_in(error, "--set %.*s", (int)length, assignment);
}
