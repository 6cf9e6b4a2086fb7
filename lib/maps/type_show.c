/* Bytes as JSON, in a form that type_parse.c reads back. */
#include "base/text.h"
#include "maps/type.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

json_t *nv_show_hex(const uint8_t *bytes, size_t size) {
    nv_buffer text = {0};
    nv_buffer_printf(&text, "hex:");
    for (size_t i = 0; i < size; i++)
        nv_buffer_append(
            &text, (char[]){"0123456789abcdef"[bytes[i] >> 4], "0123456789abcdef"[bytes[i] & 15]},
            2);
    json_t *shown = text.failed ? NULL : json_string(text.items);
    nv_buffer_free(&text);
    return shown;
}

uint64_t nv_read_number(const struct nv_type *type, const uint8_t *bytes) {
    uint64_t number = 0;
    for (uint32_t i = 0; i < type->size; i++)
        number = number << 8 | bytes[type->is_big_endian ? i : type->size - 1 - i];
    return number;
}

static json_t *show_number(const struct nv_type *type, uint64_t number, uint32_t bits) {
    const uint64_t mask = bits < 64 ? (1ULL << bits) - 1 : UINT64_MAX;
    if (type->kind == NV_TYPE_BOOL && number <= 1)
        return json_boolean(number);
    nv_each (field, &type->fields)
        if (!field->type && (field->number & mask) == number)
            return json_string(field->name);
    if (type->is_signed && number > mask / 2)
        return json_integer((json_int_t)(number | ~mask));
    return number > INT64_MAX ? json_sprintf("%" PRIu64, number) : json_integer((json_int_t)number);
}

static json_t *show_address(const uint8_t *bytes, uint32_t size, const uint32_t *length) {
    char text[INET6_ADDRSTRLEN];
    if (size == 6)
        return json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", bytes[0], bytes[1], bytes[2], bytes[3],
                            bytes[4], bytes[5]);
    inet_ntop(size == 4 ? AF_INET : AF_INET6, bytes, text, sizeof text);
    return length ? json_sprintf("%s/%u", text, *length) : json_string(text);
}

static json_t *show_text(const uint8_t *bytes, uint32_t size) {
    char *text = strndup((const char *)bytes, size);
    bool is_text = text && nv_text_is_printable(text) && strncasecmp(text, "hex:", 4) != 0;
    for (size_t i = text ? strlen(text) : size; i < size; i++)
        is_text &= !bytes[i];
    json_t *shown = is_text ? json_string(text) : nv_show_hex(bytes, size);
    free(text);
    return shown;
}

static json_t *show_bits(const struct nv_type_field *field, const uint8_t *bytes) {
    uint64_t number = 0;
    for (uint32_t bit = field->bit_offset + field->bits; bit-- > field->bit_offset;)
        number = number << 1 | (bytes[bit / 8] >> bit % 8 & 1);
    return show_number(field->type, number, field->bits);
}

// NOLINTBEGIN(misc-no-recursion): the depth of types is limited
static json_t *show_parts(const struct nv_type *type, const uint8_t *bytes) {
    json_t *whole = type->element ? json_array() : json_object();
    int status = 0;
    for (uint32_t at = 0; type->element && at < type->size; at += type->element->size)
        status |= json_array_append_new(whole, nv_type_show(type->element, bytes + at));
    nv_each (field, &type->fields)
        status |= json_object_set_new(
            whole, field->name,
            field->bits ? show_bits(field, bytes)
                        : nv_type_show(field->type, bytes + field->bit_offset / 8));
    if (!status)
        return whole;
    json_decref(whole);
    return NULL;
}

json_t *nv_type_show(const struct nv_type *type, const uint8_t *bytes) {
    uint32_t length;
    switch (type->kind) {
    case NV_TYPE_NUMBER:
    case NV_TYPE_BOOL:
        return show_number(type, nv_read_number(type, bytes), 8 * type->size);
    case NV_TYPE_ADDRESS:
        return show_address(bytes, type->size, NULL);
    case NV_TYPE_PREFIX:
        memcpy(&length, bytes, sizeof length);
        return show_address(bytes + sizeof length, type->size - sizeof length, &length);
    case NV_TYPE_TEXT:
        return show_text(bytes, type->size);
    case NV_TYPE_ARRAY:
    case NV_TYPE_STRUCT:
        return show_parts(type, bytes);
    default:
        return nv_show_hex(bytes, type->size);
    }
}
// NOLINTEND(misc-no-recursion)
