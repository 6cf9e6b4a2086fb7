/* Most changes to the bytes of JSON only break its syntax, so half of them change its values. */
#include "base/random.h"
#include "fuzz.h"

#include <stdlib.h>

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);

typedef NV_VECTOR(json_t *) json_list;

static uint64_t state;

static size_t below(size_t limit) {
    return limit ? nv_random_next(&state) % limit : 0;
}

static void gather(json_t *value, json_list *all) {
    nv_push(all, value);
    for (size_t i = 0; i < json_array_size(value); i++)
        gather(json_array_get(value, i), all);
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member)
        gather(member, all);
}

/* Out of nothing, libFuzzer often makes a word of the dictionary. NULL if it is not UTF-8. */
static json_t *vary_text(const char *text) {
    char varied[256];
    snprintf(varied, sizeof varied, "%s", text);
    varied[LLVMFuzzerMutate((uint8_t *)varied, strlen(varied), sizeof varied - 1)] = '\0';
    return json_string(varied);
}

static json_t *vary(const json_t *old, const json_list *all) {
    json_int_t near_power = (json_int_t)((1ULL << below(below(2) ? 12 : 64)) + below(3) - 1);
    bool keeps_type = old && below(4);
    if (keeps_type && json_is_string(old))
        return vary_text(json_string_value(old));
    switch (keeps_type && json_is_number(old) ? below(2) : below(7)) {
    case 0:
        return json_integer(near_power);
    case 1:
        return json_real((double)near_power / (below(2) ? 1e3 : -1));
    case 2:
        return json_boolean(below(2));
    case 3:
        return vary_text("");
    case 4:
        return below(2) ? json_object() : json_array();
    default:
        return json_deep_copy(all->items[below(all->count)]);
    }
}

static void change_object(json_t *object, const json_list *all) {
    void *member = json_object_iter(object);
    for (size_t skipped = below(json_object_size(object)); skipped; skipped--)
        member = json_object_iter_next(object, member);
    json_t *key = member && below(3) ? json_string(json_object_iter_key(member)) : vary_text("");
    const char *name = key ? json_string_value(key) : "";
    if (below(8))
        json_object_set_new(object, name, vary(json_object_get(object, name), all));
    else
        json_object_del(object, name);
    json_decref(key);
}

static void change(json_t *root) {
    json_list all = {0};
    gather(root, &all);
    json_t *place = all.items[below(all.count)];
    while (!json_is_object(place) && !json_is_array(place))
        place = all.items[below(all.count)];
    size_t index = below(json_array_size(place));
    if (json_is_object(place))
        change_object(place, &all);
    else if (!below(6))
        json_array_remove(place, index);
    else
        (below(2) ? json_array_set_new
                  : json_array_insert_new)(place, index, vary(json_array_get(place, index), &all));
    free(all.items);
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
    state = seed;
    /* An object that starts the input, or else the first that starts a line after some place. */
    size_t from = below(2) ? 0 : below(size);
    uint8_t *line =
        from || !size || *bytes != '{' ? memmem(bytes + from, size - from, "\n{", 2) : NULL;
    size_t start = line ? (size_t)(line + 1 - bytes) : 0;
    json_error_t read;
    json_t *root =
        below(2) ? json_loadb((char *)bytes + start, size - start, JSON_DISABLE_EOF_CHECK, &read)
                 : NULL;
    if (!root)
        return LLVMFuzzerMutate(bytes, size, room);
    change(root);
    char *text = json_dumps(root, JSON_COMPACT);
    size_t length = strlen(text);
    size_t end = start + (size_t)read.position;
    if (start + length + size - end <= room) {
        memmove(bytes + start + length, bytes + end, size - end);
        memcpy(bytes + start, text, length); // NOLINT(bugprone-not-null-terminated-result)
        size += start + length - end;
    }
    free(text);
    json_decref(root);
    return size;
}
