/* JSON as bytes. Hex, and an address of the right size, can stand for a value of any type. */
#include "base/macros.h"
#include "base/text.h"
#include "maps/type.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_ADDRESS = 16,
    NAME_SIZE = 160,
};

static int hex_pair(const char *text) {
    return isxdigit((unsigned char)text[0]) && isxdigit((unsigned char)text[1])
               ? (int)strtol((char[]){text[0], text[1], 0}, NULL, 16)
               : -1;
}

/* Returns how many bytes the text has, or -1; stores those that fit. */
static long read_hex(const char *text, uint8_t *bytes, uint32_t size) {
    long count = 0;
    for (; *(text += strspn(text, " :-")); text += 2, count++) {
        if (hex_pair(text) < 0)
            return -1;
        if (count < size)
            bytes[count] = (uint8_t)hex_pair(text);
    }
    return count;
}

static bool parse_hex(const char *digits, uint8_t *bytes, uint32_t size, struct nv_error *error) {
    long count = read_hex(digits, bytes, size);
    return count == size ||
           (count < 0 ? nv_fail(error, "'hex:' must be followed by pairs of hex digits")
                      : nv_fail(error, "it has %u bytes, not %ld", size, count));
}

/* Returns its size, or 0 if the text is no address. */
static uint32_t read_address(const char *text, uint8_t bytes[LONGEST_ADDRESS]) {
    return inet_pton(AF_INET, text, bytes) == 1                                ? 4
           : inet_pton(AF_INET6, text, bytes) == 1                             ? 16
           : strlen(text) == 17 && read_hex(text, bytes, LONGEST_ADDRESS) == 6 ? 6
                                                                               : 0;
}

static const char *address_name(uint32_t size) {
    return size == 4 ? "an IPv4 address" : size == 6 ? "a MAC address" : "an IPv6 address";
}

static bool refuse(const char *expected, const json_t *json, struct nv_error *error) {
    return json_is_string(json)
               ? nv_fail(error, "expected %s, found '%.100s'", expected, json_string_value(json))
               : nv_fail(error, "expected %s, found %s", expected,
                         json_is_real(json) ? "an inexact number" : nv_json_type_name(json));
}

static bool parse_prefix(const json_t *json, uint8_t *bytes, uint32_t size,
                         struct nv_error *error) {
    const char *text = json_is_string(json) ? json_string_value(json) : "";
    const char *slash = strchrnul(text, '/');
    const uint32_t address_size = size - sizeof(uint32_t);
    char address[INET6_ADDRSTRLEN + 1];
    snprintf(address, sizeof address, "%.*s", (int)(slash - text), text);
    char *end = NULL;
    unsigned long length = *slash ? strtoul(slash + 1, &end, 10) : 8UL * address_size;
    if ((end && (*end || !isdigit((unsigned char)slash[1]))) || length > 8UL * address_size ||
        inet_pton(address_size == 4 ? AF_INET : AF_INET6, address, bytes + sizeof(uint32_t)) != 1)
        return refuse(address_size == 4 ? "a prefix such as 10.0.0.0/8"
                                        : "a prefix such as 2001:db8::/32",
                      json, error);
    memcpy(bytes, &(uint32_t){length}, sizeof(uint32_t));
    return true;
}

struct number {
    uint64_t magnitude;
    bool is_negative;
};

static bool read_digits(const char *text, const char *ending, struct number *number) {
    char *end;
    number->is_negative = *text == '-';
    text += number->is_negative;
    errno = 0;
    number->magnitude = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    return isdigit((unsigned char)*text) && !errno && strcmp(end, ending) == 0;
}

static bool read_number(const json_t *json, struct number *number) {
    /* 1e6 is whole, but a larger double may have been rounded. */
    const double real = json_real_value(json);
    const bool is_whole = json_is_real(json) && fabs(real) < 0x1p53 && real == floor(real);
    json_int_t integer =
        is_whole ? (json_int_t)real : json_is_true(json) + json_integer_value(json);
    *number = (struct number){integer < 0 ? -(uint64_t)integer : (uint64_t)integer, integer < 0};
    const char *text = json_string_value(json);
    if (!text)
        return is_whole || json_is_integer(json) || json_is_boolean(json);
    bool is_short = strncasecmp(text, "htons(", 6) == 0;
    if (!is_short && strncasecmp(text, "htonl(", 6) != 0)
        return read_digits(text, "", number);
    if (!read_digits(text + 6, ")", number) || number->is_negative ||
        number->magnitude > (is_short ? UINT16_MAX : UINT32_MAX))
        return false;
    number->magnitude = is_short ? htons(number->magnitude) : htonl(number->magnitude);
    return true;
}

static bool refuse_number(const struct nv_type *type, const json_t *json, struct nv_error *error) {
    struct nv_suggestion suggestion = {.wanted = json_string_value(json)};
    refuse(type->kind == NV_TYPE_ADDRESS ? address_name(type->size)
           : type->kind == NV_TYPE_BOOL  ? "true or false"
           : type->kind == NV_TYPE_BYTES ? "a number, or 'hex:' and its bytes"
           : type->fields.count          ? "a name or a number"
                                         : "a whole number",
           json, error);
    nv_each (field, &type->fields)
        if (suggestion.wanted)
            nv_suggestion_offer(&suggestion, field->name);
    nv_suggestion_report(&suggestion, error);
    return false;
}

static const struct nv_type_field *find_field(const struct nv_type *type, const char *name) {
    const struct nv_type_field *found = NULL;
    nv_each (field, &type->fields)
        if (strcmp(field->name, name) == 0 || (!found && strcasecmp(field->name, name) == 0))
            found = field;
    return found;
}

static bool parse_number(const struct nv_type *type, const json_t *json, uint32_t bits,
                         uint64_t *value, struct nv_error *error) {
    const struct nv_type_field *named =
        json_is_string(json) ? find_field(type, json_string_value(json)) : NULL;
    struct number number;
    if (named) {
        *value = named->number;
        return true;
    }
    if (!read_number(json, &number))
        return refuse_number(type, json, error);
    /* A signed field may also be given as its bits, as flags and htons() are. */
    const uint64_t most = UINT64_MAX >> (64 - bits) >> (type->is_signed && json_is_number(json));
    const uint64_t least = type->is_signed ? 1ULL << (bits - 1) : 0;
    if (number.magnitude > (number.is_negative ? least : most))
        return nv_fail(
            error, "expected a number from %s%" PRIu64 " to %" PRIu64 ", found %s%" PRIu64,
            least ? "-" : "", least, most, number.is_negative ? "-" : "", number.magnitude);
    *value = number.is_negative ? -number.magnitude : number.magnitude;
    return true;
}

static bool parse_whole_number(const struct nv_type *type, const json_t *json, uint8_t *bytes,
                               struct nv_error *error) {
    const char *text = json_string_value(json);
    /* htons() has made the bytes already. */
    bool is_big_endian = type->is_big_endian && !(text && strncasecmp(text, "hton", 4) == 0);
    uint64_t value = 0;
    if (!parse_number(type, json, 8 * type->size, &value, error))
        return false;
    for (uint32_t i = 0; i < type->size; i++)
        bytes[is_big_endian ? type->size - 1 - i : i] = (uint8_t)(value >> 8 * i);
    return true;
}

static bool parse_bits(const struct nv_type_field *field, const json_t *json, uint8_t *bytes,
                       uint8_t *mask, struct nv_error *error) {
    uint64_t value = 0;
    if (!parse_number(field->type, json, field->bits, &value, error))
        return nv_fail_in(error, "%s", field->name);
    for (uint32_t i = 0, at = field->bit_offset; i < field->bits; i++, at++) {
        bytes[at / 8] = (bytes[at / 8] & ~(1 << at % 8)) | (value >> i & 1) << at % 8;
        mask[at / 8] |= 1 << at % 8;
    }
    return true;
}

static bool parse_scalar(const struct nv_type *type, const json_t *json, uint8_t *bytes,
                         struct nv_error *error) {
    const char *text = json_string_value(json);
    const uint32_t size = type->size;
    uint8_t address[LONGEST_ADDRESS];
    if (text && strncasecmp(text, "hex:", 4) == 0)
        return parse_hex(text + 4, bytes, size, error);
    if (type->kind == NV_TYPE_PREFIX)
        return parse_prefix(json, bytes, size, error);
    uint32_t address_size = text ? read_address(text, address) : 0;
    if (type->kind == NV_TYPE_TEXT && text && strlen(text) <= size) {
        strncpy((char *)bytes, text, size);
        return true;
    }
    if (address_size == size) {
        memcpy(bytes, address, size);
        return true;
    }
    if (type->kind == NV_TYPE_TEXT && text)
        return nv_fail(error, "the text is longer than %u bytes", size);
    if (address_size)
        return nv_fail(error, "it has %u bytes, and %s has %u", size, address_name(address_size),
                       address_size);
    if (type->kind <= NV_TYPE_ADDRESS && size <= sizeof(uint64_t) && !(size & (size - 1)))
        return parse_whole_number(type, json, bytes, error);
    refuse(type->kind == NV_TYPE_ADDRESS  ? address_name(size)
           : type->kind == NV_TYPE_TEXT   ? "text"
           : type->kind == NV_TYPE_ARRAY  ? "a list"
           : type->kind == NV_TYPE_STRUCT ? "fields"
                                          : "'hex:' and its bytes",
           json, error);
    nv_each (field, &type->fields)
        nv_error_append(error, "%s%s", field == type->fields.items ? "; it has " : ", ",
                        field->name);
    return false;
}

static bool refuse_field(const struct nv_type *type, const char *name, struct nv_error *error) {
    struct nv_suggestion suggestion = {.wanted = name};
    nv_error_set(error, "%.100s: there is no such field", name);
    nv_each (field, &type->fields)
        nv_suggestion_offer(&suggestion, field->name);
    if (!nv_suggestion_report(&suggestion, error))
        nv_each (field, &type->fields)
            nv_error_append(error, "%s%s", field == type->fields.items ? "; there are " : ", ",
                            field->name);
    return false;
}

// NOLINTBEGIN(misc-no-recursion): the depth of types is limited
static bool parse_fields(const struct nv_type *type, const json_t *json, uint8_t *bytes,
                         uint8_t *mask, struct nv_error *error) {
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)json, name, value) {
        const struct nv_type_field *field = find_field(type, name);
        if (!field)
            return refuse_field(type, name, error);
        uint32_t at = field->bit_offset / 8;
        if (field->bits ? !parse_bits(field, value, bytes, mask, error)
                        : !nv_type_parse(field->type, value, name, bytes + at, mask + at, error))
            return false;
    }
    return true;
}

static bool parse_elements(const struct nv_type *type, const json_t *json, const char *name,
                           uint8_t *bytes, uint8_t *mask, struct nv_error *error) {
    const uint32_t step = type->element->size;
    if (json_array_size(json) > type->size / step)
        return nv_fail(error, "%s: it has room for %u elements, not %zu", name, type->size / step,
                       json_array_size(json));
    for (size_t i = 0; i < json_array_size(json); i++) {
        char place[NAME_SIZE];
        snprintf(place, sizeof place, "%.128s[%zu]", name, i);
        if (!nv_type_parse(type->element, json_array_get(json, i), place, bytes + i * step,
                           mask + i * step, error))
            return false;
    }
    return true;
}

bool nv_type_parse(const struct nv_type *type, const json_t *json, const char *name, uint8_t *bytes,
                   uint8_t *mask, struct nv_error *error) {
    const struct nv_type_field *first = type->fields.items;
    if (type->kind == NV_TYPE_STRUCT && json_is_object(json))
        return parse_fields(type, json, bytes, mask, error) || nv_json_fail_in(error, "%s", name);
    if (type->kind == NV_TYPE_STRUCT && type->fields.count == 1 && !first->bits &&
        first->type->size == type->size)
        return nv_type_parse(first->type, json, name, bytes, mask, error);
    memset(mask, UINT8_MAX, type->size);
    if (type->element && json_is_array(json))
        return parse_elements(type, json, name, bytes, mask, error);
    return parse_scalar(type, json, bytes, error) || nv_fail_in(error, "%s", name);
}
// NOLINTEND(misc-no-recursion)
