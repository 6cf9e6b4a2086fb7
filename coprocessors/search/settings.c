#include "search/settings.h"

#include "common/fields.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIELD_ID,
    FIELD_LITERAL,
    FIELD_REGEX,
    FIELD_NOCASE,
};

enum {
    MAX_STREAMS = 1 << 24,
    MAX_STREAM_MEBIBYTES = 4096,
};

/* Hyperscan finds a bad pattern only once it has them all. */
struct origin {
    struct nv_record_place place;
    int field;
};

struct collection {
    struct nv_patterns patterns;
    NV_VECTOR(struct origin) origins;
};

/* Takes one byte off a literal. A backslash that starts no escape stands for itself. */
static char take_byte(const char **text) {
    const char *at = *text;
    uint32_t byte = 0;
    if (at[0] == '\\' && (at[1] == '\\' || at[1] == '"')) {
        *text += 2;
        return at[1];
    }
    if (at[0] == '\\' && at[1] == 'x' && at[2] &&
        nv_parse_number((char[]){'0', 'x', at[2], at[3]}, 4, UINT8_MAX, &byte)) {
        *text += 4;
        return (char)byte;
    }
    return *(*text)++;
}

static bool add_literal(struct nv_patterns *patterns, uint32_t id, bool nocase, const char *text,
                        struct nv_error *error) {
    char *bytes = nv_alloc(strlen(text), 1, error);
    if (!bytes)
        return false;
    size_t size = 0;
    while (*text)
        bytes[size++] = take_byte(&text);
    bool added = nv_patterns_add_literal(patterns, id, nocase, bytes, size, error);
    free(bytes);
    return added;
}

static bool add_pattern(void *context, const struct nv_record *record, struct nv_error *error) {
    struct collection *collection = context;
    const char *literal = record->fields[FIELD_LITERAL];
    const char *regex = record->fields[FIELD_REGEX];
    if (!literal == !regex)
        return nv_fail(error, "literal: a pattern has either a literal or a regex");
    uint32_t id = collection->patterns.list.count + 1;
    bool nocase = false;
    if (!nv_field_number(record, FIELD_ID, &id, error) ||
        !nv_field_bool(record, FIELD_NOCASE, &nocase, error))
        return false;
    struct origin origin = {record->place, literal ? FIELD_LITERAL : FIELD_REGEX};
    bool added = nv_push(&collection->origins, origin) || nv_fail_memory(error);
    if (added && literal)
        added = add_literal(&collection->patterns, id, nocase, literal, error);
    else if (added)
        added = nv_patterns_add_regex(&collection->patterns, id, nocase ? HS_FLAG_CASELESS : 0,
                                      regex, error);
    return added || nv_fail_in(error, "%s", record->names[origin.field]);
}

static const struct nv_record_format format = {
    .list = "patterns",
    .names = NV_NAMES("id", "literal", "regex", "nocase"),
    .limit = NV_MAX_PATTERNS,
    .add = add_pattern,
};

static bool compile(const struct collection *collection, const struct nv_parameters *parameters,
                    uint32_t mode, struct nv_database **database, struct nv_error *error) {
    int culprit;
    *database = nv_database_acquire(&collection->patterns, mode, &culprit, error);
    if (*database)
        return true;
    if (culprit < 0 || (uint32_t)culprit >= collection->origins.count)
        return nv_fail_in(error, "patterns");
    struct origin origin = collection->origins.items[culprit];
    nv_error_prefix(error, "%s", format.names[origin.field]);
    return nv_records_fail_at(&format, parameters, origin.place, error);
}

static bool check_stream_memory(const struct nv_search_settings *settings, struct nv_error *error) {
    size_t size = 0;
    if (settings->stream->compiled)
        hs_stream_size(settings->stream->compiled, &size);
    return size * settings->stream_count <= (size_t)MAX_STREAM_MEBIBYTES << 20 ||
           nv_fail(error, "streams: %u streams of %zu bytes each pass the limit of %d MiB",
                   settings->stream_count, size, MAX_STREAM_MEBIBYTES);
}

bool nv_search_settings_read(void *result, const struct nv_parameters *parameters,
                             struct nv_error *error) {
    struct nv_search_settings *settings = result;
    struct collection collection = {0};
    bool valid = nv_json_u32(parameters->object, "streams", 0, MAX_STREAMS, &settings->stream_count,
                             error) &&
                 nv_records_read(&format, parameters, &collection, error) &&
                 compile(&collection, parameters, HS_MODE_BLOCK, &settings->block, error);
    if (valid && settings->stream_count)
        valid = compile(&collection, parameters, HS_MODE_STREAM, &settings->stream, error) &&
                check_stream_memory(settings, error);
    nv_patterns_free(&collection.patterns);
    free(collection.origins.items);
    return valid;
}

void nv_search_settings_free(void *settings) {
    nv_database_release(((struct nv_search_settings *)settings)->block);
    nv_database_release(((struct nv_search_settings *)settings)->stream);
    free(settings);
}
