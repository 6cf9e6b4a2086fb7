/* Values from the config's `params`, and back to JSON for coprocessors. */
#include "base/json.h"
#include "lang/phonepl/compiler.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

json_t *pl_own(struct pl_compiler *c, json_t *value) {
    if (json_array_append_new(c->program->owned, value) != 0)
        pl_fail(c, "this cannot be written as JSON");
    return value;
}

/* The error starts with a key of the object at `path`. */
static _Noreturn void escape_in(struct pl_compiler *c, const char *path) {
    nv_json_error_in(c->unit->error, "%s", path);
    pl_escape(c->unit);
}

#define fail_in(c, path, ...)                                                                      \
    (nv_error_set((c)->unit->error, __VA_ARGS__), nv_error_prefix((c)->unit->error, "%s", path),   \
     pl_escape((c)->unit))

static _Noreturn void wrong_kind(struct pl_compiler *c, const char *path, const char *wanted,
                                 const json_t *json) {
    fail_in(c, path, "expected %s, found %s", wanted, nv_json_type_name(json));
}

static void read_number(struct pl_compiler *c, const char *path, const struct pl_type *type,
                        const json_t *json, struct pl_word *words) {
    json_int_t least = type->is_signed ? INT32_MIN : 0;
    json_int_t most = type == &pl_u64   ? INT64_MAX
                      : type->is_signed ? INT32_MAX
                                        : (1LL << 8 * pl_size_of_words(type, 1)) - 1;
    double real = json_real_value(json);
    bool is_whole = json_is_integer(json) || (json_is_real(json) && real > -1e15 && real < 1e15 &&
                                              real == (double)(json_int_t)real);
    json_int_t number = json_is_integer(json) ? json_integer_value(json)
                        : is_whole            ? (json_int_t)real
                                              : 0;
    if (!is_whole || number < least || number > most)
        fail_in(c, path, "expected a whole number from %lld to %lld", least, most);
    words[0] = pl_number((uint32_t)((uint64_t)number >> 32));
    words[type->words - 1] = pl_number((uint32_t)number);
}

static void read_address(struct pl_compiler *c, const char *path, const struct pl_type *type,
                         const json_t *json, struct pl_word *words) {
    static const char *const examples[] = {[PL_IP4] = "an IPv4 address",
                                           [PL_IP6] = "an IP address",
                                           [PL_MAC] = "a MAC address such as \"02:00:00:00:00:01\"",
                                           [PL_PREFIX4] = "an IPv4 prefix such as \"10.0.0.0/8\"",
                                           [PL_PREFIX6] =
                                               "an IPv6 prefix such as \"2001:db8::/32\""};
    const char *text = json_string_value(json);
    if (!text)
        wrong_kind(c, path, examples[type->notation], json);
    const char *full = text;
    if (type->notation >= PL_PREFIX4 && !strchr(text, '/'))
        full = pl_format(c->unit, "%.64s/%d", text, type == &pl_prefix4 ? 32 : 128);
    if (type == &pl_ip6 && !strchr(text, ':'))
        full = pl_format(c->unit, "::ffff:%.64s%s", text, strchr(text, '.') ? "" : "?");
    struct pl_literal literal;
    const char *problem;
    if (!pl_read_address(full, &literal, &problem) || literal.notation != type->notation)
        fail_in(c, path, "expected %s, found \"%.64s\"", examples[type->notation], text);
    for (uint32_t i = 0; i < type->words; i++)
        words[i] = pl_number(literal.words[i]);
}

static const char *const *field_names(struct pl_compiler *c, const struct pl_type *type) {
    const char **names = pl_allocate(c->unit, type->length + 1, sizeof *names);
    for (uint32_t i = 0; i < type->length; i++)
        names[i] = type->fields[i].name;
    return names;
}

static uint32_t read_member(struct pl_compiler *c, const char *path, const struct pl_type *type,
                            const json_t *json) {
    if (!json_is_string(json))
        wrong_kind(c, path, "a string", json);
    int member = nv_find_keyword(field_names(c, type), json_string_value(json));
    if (member >= 0)
        return (uint32_t)member;
    nv_error_set(c->unit->error, "%s: unknown value \"%.64s\"", path, json_string_value(json));
    nv_suggest_from(c->unit->error, json_string_value(json), field_names(c, type));
    pl_escape(c->unit);
}

static void read_data(struct pl_compiler *c, const char *path, const struct pl_type *type,
                      const json_t *json, struct pl_word *words);

static void read_record(struct pl_compiler *c, const char *path, const struct pl_type *type,
                        const json_t *json, struct pl_word *words) {
    if (!json_is_object(json))
        wrong_kind(c, path, "an object", json);
    if (!nv_json_check_keys(json, field_names(c, type), c->unit->error))
        escape_in(c, path);
    for (const struct pl_field *field = type->fields; field < type->fields + type->length;
         words += field++->type->words) {
        const json_t *given = nv_json_get(json, field->name);
        const char *inner = pl_format(c->unit, "%s.%s", path, field->name);
        if (given)
            read_data(c, inner, field->type, given, words);
        else if (field->initial)
            memcpy(words, pl_field_default(c, field).words, field->type->words * sizeof *words);
        else if (field->type->kind != PL_IS_OPTIONAL)
            fail_in(c, inner, "the key is missing");
    }
}

static void read_data(struct pl_compiler *c, const char *path, const struct pl_type *type,
                      const json_t *json, struct pl_word *words) {
    if (type->kind == PL_IS_OPTIONAL) {
        words[type->words - 1] = pl_number(!json_is_null(json));
        if (!json_is_null(json))
            read_data(c, path, type->element, json, words);
    } else if (type->notation != PL_NUMBER) {
        read_address(c, path, type, json, words);
    } else if (type->kind == PL_IS_INTEGER) {
        read_number(c, path, type, json, words);
    } else if (type->kind == PL_IS_ENUM) {
        words[0] = pl_number(read_member(c, path, type, json));
    } else if (type->kind == PL_IS_RECORD) {
        read_record(c, path, type, json, words);
    } else if (type == &pl_bool) {
        if (!json_is_boolean(json))
            wrong_kind(c, path, "true or false", json);
        words[0] = pl_number(json_is_true(json));
    } else if (type == &pl_string && !json_is_string(json)) {
        wrong_kind(c, path, "a string", json);
    }
}

struct pl_value pl_text_of(struct pl_compiler *c, const json_t *json) {
    const char *text = json_string_value(json);
    return (struct pl_value){&pl_string, .words = pl_new_words(c, 0), .text = text ? text : "",
                             .number = (uint32_t)json_string_length(json)};
}

static struct pl_value read_array(struct pl_compiler *c, const char *path,
                                  const struct pl_type *type, const json_t *json) {
    uint32_t length = (uint32_t)json_array_size(json);
    const struct pl_type *element = type->element;
    if (!json_is_array(json))
        wrong_kind(c, path, "an array", json);
    if (type->length != PL_ANY_LENGTH && type->length != length)
        fail_in(c, path, "expected %u elements, found %u", type->length, length);
    struct pl_word *words = pl_new_words(c, length * element->words);
    for (uint32_t i = 0; i < length; i++)
        read_data(c, pl_format(c->unit, "%s[%u]", path, i), element, json_array_get(json, i),
                  words + (size_t)i * element->words);
    return element->widths ? pl_array_in_rodata(c, element, words, length)
                           : (struct pl_value){.type = pl_array_of(c, element, length)};
}

static struct pl_value read_given(struct pl_compiler *c, const char *path,
                                  const struct pl_type *type, json_t *json) {
    struct pl_value value = pl_text_of(c, json);
    if (type->kind == PL_IS_ARRAY) {
        value = read_array(c, path, type, json);
    } else {
        struct pl_word *words = pl_new_words(c, type->words);
        read_data(c, path, type, json, words);
        value.type = type;
        value.words = words;
    }
    value.json = json;
    return value;
}

struct pl_value pl_read_parameter(struct pl_compiler *c, const struct pl_node *declaration) {
    const struct nv_load_options *options = c->program->options;
    const struct pl_type *type = pl_type_of(c, declaration->type);
    const struct pl_type *element =
        type->kind == PL_IS_ARRAY ? type->element : pl_unless_optional(type);
    if (!element->widths && element != &pl_string && element != &pl_json)
        pl_fail(c, "a parameter cannot be %s", type->name);
    json_t *json = nv_json_get(options->params, declaration->name);
    const char *path = options->params_place
                           ? pl_format(c->unit, "%s.%s", options->params_place, declaration->name)
                           : NULL;
    struct pl_value value = pl_zero(c, type);
    if (declaration->a)
        value = pl_evaluate_constant(c, declaration->a, type);
    if (json)
        value = read_given(c, path, type, json);
    pl_visit(c, declaration->place);
    if (!json && !declaration->a && type->kind != PL_IS_OPTIONAL) {
        if (path)
            fail_in(c, path, "the key is missing");
        pl_fail(c,
                "'%s' has no default, so this program needs a config that gives it in \"params\"",
                declaration->name);
    }
    value.parameter = declaration->name;
    return value;
}

static const char *const *parameter_names(struct pl_compiler *c) {
    const char **names =
        pl_allocate(c->unit, pl_count(c->program->declarations) + 1, sizeof *names);
    uint32_t count = 0;
    pl_each (node, c->program->declarations)
        if (node->kind == PL_PARAMETER)
            names[count++] = node->name;
    return names;
}

void pl_check_parameter_names(struct pl_compiler *c) {
    const struct nv_load_options *options = c->program->options;
    const char *const *names = parameter_names(c);
    if (!*names && json_object_size(options->params))
        fail_in(c, options->params_place, "the program has no parameters");
    if (options->params && !nv_json_check_keys(options->params, names, c->unit->error))
        escape_in(c, options->params_place);
}

void pl_refuse(struct pl_compiler *c, const char *message) {
    const char *place = c->program->options->params_place;
    const char *key = pl_format(c->unit, "%.*s", (int)strcspn(message, ".[:"), message);
    nv_error_set(c->unit->error, "%s", message);
    if (place && nv_find_keyword(parameter_names(c), key) >= 0)
        escape_in(c, place);
    pl_escape_at(c->unit, c->place);
}

static json_t *address_to_json(struct pl_value value) {
    const struct pl_word *words = value.words;
    if (value.type == &pl_mac)
        return json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", words[0].number >> 8,
                            words[0].number & 255, words[1].number >> 24,
                            words[1].number >> 16 & 255, words[1].number >> 8 & 255,
                            words[1].number & 255);
    uint32_t count = value.type->words > 2 ? 4 : 1;
    uint32_t address[4];
    int length = 0;
    for (uint32_t i = 0; i < count; i++) {
        address[i] = htonl(words[i].number);
        length += value.type->words > count ? __builtin_popcount(words[count + i].number) : 0;
    }
    char text[INET6_ADDRSTRLEN];
    inet_ntop(count == 1 ? AF_INET : AF_INET6, address, text, sizeof text);
    return value.type->words > count ? json_sprintf("%s/%d", text, length) : json_string(text);
}

static json_t *parts_to_json(struct pl_compiler *c, struct pl_value value) {
    bool is_array = value.type->kind == PL_IS_ARRAY;
    json_t *whole = pl_own(c, is_array ? json_array() : json_object());
    for (uint32_t i = 0; i < value.type->length; i++) {
        json_t *part = pl_to_json(
            c, pl_load(c, is_array ? pl_element(c, value, pl_number(i))
                                   : pl_record_field(c, value, value.type->fields[i].name)));
        if (part && (is_array ? json_array_append(whole, part)
                              : json_object_set(whole, value.type->fields[i].name, part)) != 0)
            pl_fail(c, "out of memory");
    }
    return whole;
}

json_t *pl_to_json(struct pl_compiler *c, struct pl_value value) {
    if (value.type == &pl_none ||
        (value.type->kind == PL_IS_OPTIONAL && !value.words[value.type->words - 1].number))
        return NULL;
    const struct pl_type *type = value.type = pl_unless_optional(value.type);
    if (value.json && !type->widths)
        return value.json;
    if (type->notation != PL_NUMBER)
        return pl_own(c, address_to_json(value));
    if (type->kind == PL_IS_RECORD || type->kind == PL_IS_ARRAY)
        return parts_to_json(c, value);
    if (type == &pl_string)
        return pl_own(c, json_stringn(value.text, value.number));
    if (!type->widths)
        pl_fail(c, "%s cannot be written as JSON", type->name);
    uint32_t low = value.words[type->words - 1].number;
    if (type->kind == PL_IS_ENUM && low < type->length)
        return pl_own(c, json_string(type->fields[low].name));
    if (type == &pl_bool)
        return json_boolean(low);
    uint64_t high = type == &pl_u64 ? value.words[0].number : 0;
    return pl_own(c, json_integer(type->is_signed ? (int32_t)low : (json_int_t)(high << 32 | low)));
}
