#include "base/checksum.h"
#include "lang/phonepl/compiler.h"

#include <string.h>

enum {
    MAX_ENUM_MEMBERS = 256
};

static const uint8_t one_byte[] = {1}, two_bytes[] = {2}, mac_widths[] = {2, 4};
static const uint8_t four_bytes[] = {4, 4, 4, 4, 4, 4, 4, 4};

#define FIELDS(...)                                                                                \
    .fields = (const struct pl_field[]){__VA_ARGS__},                                              \
    .length = NV_COUNT(((const struct pl_field[]){__VA_ARGS__}))

const struct pl_type pl_bool = {PL_IS_BOOL, "bool", 1, .widths = one_byte};
const struct pl_type pl_u8 = {PL_IS_INTEGER, "u8", 1, .widths = one_byte};
const struct pl_type pl_u16 = {PL_IS_INTEGER, "u16", 1, .widths = two_bytes};
const struct pl_type pl_u32 = {PL_IS_INTEGER, "u32", 1, .widths = four_bytes};
const struct pl_type pl_u64 = {PL_IS_INTEGER, "u64", 2, .widths = four_bytes};
const struct pl_type pl_i32 = {PL_IS_INTEGER, "i32", 1, four_bytes, .is_signed = true};
const struct pl_type pl_ip4 = {PL_IS_INTEGER, "Ip4", 1, four_bytes, .notation = PL_IP4};
const struct pl_type pl_ip6 = {PL_IS_RECORD,
                               "Ip6",
                               4,
                               four_bytes,
                               .notation = PL_IP6,
                               FIELDS({"w0", &pl_u32, NULL}, {"w1", &pl_u32, NULL},
                                      {"w2", &pl_u32, NULL}, {"w3", &pl_u32, NULL})};
const struct pl_type pl_mac = {PL_IS_RECORD,
                               "Mac",
                               2,
                               mac_widths,
                               .notation = PL_MAC,
                               FIELDS({"high", &pl_u16, NULL}, {"low", &pl_u32, NULL})};
const struct pl_type pl_prefix4 = {PL_IS_RECORD,
                                   "Prefix4",
                                   2,
                                   four_bytes,
                                   .notation = PL_PREFIX4,
                                   FIELDS({"address", &pl_ip4, NULL}, {"mask", &pl_ip4, NULL})};
const struct pl_type pl_prefix6 = {PL_IS_RECORD,
                                   "Prefix6",
                                   8,
                                   four_bytes,
                                   .notation = PL_PREFIX6,
                                   FIELDS({"address", &pl_ip6, NULL}, {"mask", &pl_ip6, NULL})};
const struct pl_type pl_bytes = {PL_IS_BYTES, "Bytes", .words = 2};
const struct pl_type pl_packet = {PL_IS_PACKET, "Packet", .words = PL_PACKET_WORDS};
const struct pl_type pl_stream = {PL_IS_STREAM, "NetStream", .words = 1};
const struct pl_type pl_shards = {PL_IS_ARRAY, "Shards", .element = &pl_stream,
                                  .length = PL_ANY_LENGTH};
const struct pl_type pl_string = {PL_IS_STRING, .name = "String"};
const struct pl_type pl_json = {PL_IS_JSON, .name = "Json"};
const struct pl_type pl_counter = {PL_IS_COUNTER, "Counter", .words = 1};
const struct pl_type pl_slot = {PL_IS_SLOT, "Slot", .words = 1};
const struct pl_type pl_timer = {PL_IS_TIMER, .name = "Timer"};
const struct pl_type pl_type_name = {PL_IS_TYPE, .name = "a type"};
const struct pl_type pl_none = {PL_IS_NONE, .name = "none"};
const struct pl_type pl_void = {PL_IS_VOID, .name = "void"};
const struct pl_type pl_any = {PL_IS_ANY, .name = "var"};

static const struct pl_type *const named_types[] = {
    &pl_bool, &pl_u8,      &pl_u16,     &pl_u32,   &pl_u64,    &pl_i32,    &pl_ip4,    &pl_ip6,
    &pl_mac,  &pl_prefix4, &pl_prefix6, &pl_bytes, &pl_packet, &pl_stream, &pl_shards, &pl_string,
    &pl_json, &pl_counter, &pl_slot,    &pl_timer, &pl_void,   &pl_any};

static struct pl_type *keep(struct pl_compiler *c, struct pl_type type) {
    return memcpy(pl_allocate(c->unit, 1, sizeof type), &type, sizeof type);
}

const struct pl_type *pl_type_written_as(enum pl_notation notation) {
    static const struct pl_type *const types[] = {&pl_u64, &pl_u8,  &pl_string,  &pl_ip4,
                                                  &pl_ip6, &pl_mac, &pl_prefix4, &pl_prefix6};
    return types[notation];
}

const struct pl_type *pl_optional_of(struct pl_compiler *c, const struct pl_type *element) {
    if (element->kind == PL_IS_OPTIONAL)
        return element;
    if (element->kind > PL_IS_JSON)
        pl_fail(c, "%s cannot be optional", element->name);
    uint8_t *widths = element->widths ? pl_allocate(c->unit, element->words + 1, 1) : NULL;
    if (widths) {
        memcpy(widths, element->widths, element->words);
        widths[element->words] = 1;
    }
    return keep(c, (struct pl_type){PL_IS_OPTIONAL, pl_format(c->unit, "%s?", element->name),
                                    element->words + (element->kind != PL_IS_HEADER), widths,
                                    .element = element});
}

const struct pl_type *pl_array_of(struct pl_compiler *c, const struct pl_type *element,
                                  uint32_t length) {
    const uint32_t others = PL_KIND(STREAM) | PL_KIND(COUNTER) | PL_KIND(SLOT) | PL_KIND(STRING);
    if (!element->widths && !(others >> element->kind & 1))
        pl_fail(c, "there are no arrays of %s", element->name);
    const char *name = length == PL_ANY_LENGTH
                           ? pl_format(c->unit, "%s[]", element->name)
                           : pl_format(c->unit, "%s[%u]", element->name, length);
    return keep(c, (struct pl_type){PL_IS_ARRAY, name, .length = length, .element = element});
}

const struct pl_type *pl_header_type(struct pl_compiler *c,
                                     const struct netpdl_protocol *protocol) {
    return keep(c, (struct pl_type){PL_IS_HEADER, netpdl_protocol_name(protocol), PL_HEADER_WORDS,
                                    .protocol = protocol});
}

bool pl_same_type(const struct pl_type *a, const struct pl_type *b) {
    if (a == b || a->kind != b->kind)
        return a == b;
    if (a->element)
        return a->length == b->length && pl_same_type(a->element, b->element);
    if (a->kind == PL_IS_INTEGER)
        return a->words == b->words && a->widths == b->widths && a->is_signed == b->is_signed;
    bool same = a->protocol ? a->protocol == b->protocol
                            : a->declaration && a->declaration == b->declaration;
    for (uint32_t i = 0; same && i < NV_MIN(a->length, b->length); i++)
        same = pl_same_type(a->fields[i].type, b->fields[i].type);
    return same;
}

uint32_t pl_fingerprint(const struct pl_type *type, uint32_t start) {
    if (type->element)
        return pl_fingerprint(type->element, nv_crc32(start, &type->length, sizeof type->length));
    uint32_t sum = type->fields ? start : nv_crc32(start, type->name, strlen(type->name) + 1);
    for (uint32_t i = 0; type->fields && i < type->length; i++) {
        sum = nv_crc32(sum, type->fields[i].name, strlen(type->fields[i].name) + 1);
        sum = type->kind == PL_IS_ENUM ? sum : pl_fingerprint(type->fields[i].type, sum);
    }
    return sum;
}

uint32_t pl_size_of_words(const struct pl_type *type, uint32_t words) {
    uint32_t size = 0;
    while (words--)
        size += type->widths[words];
    return size;
}

uint32_t pl_size_of(struct pl_compiler *c, const struct pl_type *type) {
    bool is_array = type->kind == PL_IS_ARRAY;
    const struct pl_type *data = is_array ? type->element : type;
    if (!data->widths)
        pl_fail(c, "a number, address, enum or record is needed here, not %s", type->name);
    if (is_array && type->length == PL_ANY_LENGTH)
        pl_fail(c, "the array needs a length");
    uint64_t size = (uint64_t)pl_size_of_words(data, data->words) * (is_array ? type->length : 1);
    if (size > IR_MAX_MEMORY)
        pl_fail(c, "%s is larger than the limit of 1 GiB", type->name);
    return (uint32_t)size;
}

uint32_t pl_find_field(struct pl_compiler *c, const struct pl_type *type, const char *name,
                       uint32_t *word) {
    struct nv_suggestion suggestion = {.wanted = name};
    for (uint32_t i = 0, first = 0; i < type->length; first += type->fields[i++].type->words) {
        nv_suggestion_offer(&suggestion, type->fields[i].name);
        if (word)
            *word = first;
        if (strcmp(type->fields[i].name, name) == 0)
            return i;
    }
    nv_error_set(c->unit->error, "%s has no %s '%s'", type->name,
                 type->kind == PL_IS_ENUM ? "member" : "field", name);
    pl_fail_suggesting(c, &suggestion);
}

static void add_field(struct pl_compiler *c, struct pl_type *type, struct pl_field *fields,
                      uint8_t *widths, const struct pl_node *member) {
    const struct pl_type *field_type =
        type->kind == PL_IS_ENUM ? type : pl_type_of(c, member->type);
    pl_visit(c, member->place);
    for (uint32_t i = 0; i < type->length; i++)
        if (strcmp(fields[i].name, member->name) == 0)
            pl_fail(c, "%s has '%s' twice", type->name, member->name);
    fields[type->length++] = (struct pl_field){member->name, field_type, member->a};
    if (type->kind == PL_IS_ENUM) {
        if (type->length > MAX_ENUM_MEMBERS)
            pl_fail(c, "more members than the limit of %d", MAX_ENUM_MEMBERS);
        return;
    }
    if (!field_type->widths || member->b)
        pl_fail(c, "a record holds numbers, addresses, enums and records, not %s",
                field_type->name);
    if (type->words + field_type->words > PL_MAX_WORDS)
        pl_fail(c, "the record has more words than the limit of %d", PL_MAX_WORDS);
    memcpy(widths + type->words, field_type->widths, field_type->words);
    type->words += field_type->words;
}

const struct pl_type *pl_define_type(struct pl_compiler *c, const struct pl_node *declaration) {
    if (declaration->kind == PL_COPROCESSOR)
        return keep(
            c, (struct pl_type){PL_IS_COPROCESSOR, declaration->name, .declaration = declaration});
    bool is_enum = declaration->kind == PL_ENUM;
    struct pl_field *fields = pl_allocate(c->unit, pl_count(declaration->list), sizeof *fields);
    uint8_t *widths = pl_allocate(c->unit, PL_MAX_WORDS, 1);
    struct pl_type *type =
        keep(c, (struct pl_type){is_enum ? PL_IS_ENUM : PL_IS_RECORD, declaration->name, is_enum,
                                 is_enum ? one_byte : widths, .fields = fields});
    if (!declaration->list)
        pl_fail(c, "%s is empty", declaration->name);
    pl_each (member, declaration->list)
        add_field(c, type, fields, widths, member);
    return type;
}

const struct pl_type *pl_find_type(struct pl_compiler *c, const char *name) {
    struct pl_symbol *symbol = pl_find_symbol(c, name, PL_TYPE_SYMBOL);
    if (symbol)
        return pl_resolve(c, symbol).named;
    name = strcmp(name, "byte") == 0 ? "u8" : strcmp(name, "int") == 0 ? "i32" : name;
    for (size_t i = 0; i < NV_COUNT(named_types); i++)
        if (strcmp(named_types[i]->name, name) == 0)
            return named_types[i];
    const struct netpdl_protocol *protocol = pl_find_protocol(c, name);
    return protocol ? pl_header_type(c, protocol) : NULL;
}

static _Noreturn void unknown_type(struct pl_compiler *c, const char *name) {
    struct nv_suggestion suggestion = {.wanted = name};
    pl_offer_symbols(c, PL_TYPE_SYMBOL, &suggestion);
    for (size_t i = 0; i < NV_COUNT(named_types); i++)
        nv_suggestion_offer(&suggestion, named_types[i]->name);
    for (const char *const *known = netpdl_protocol_names(c->program->database); *known; known++)
        nv_suggestion_offer(&suggestion, *known);
    nv_error_set(c->unit->error, "unknown type '%s'", name);
    pl_fail_suggesting(c, &suggestion);
}

static const struct pl_type *with_arguments(struct pl_compiler *c, const struct pl_type *generic,
                                            const struct pl_node *node) {
    const struct pl_node *parameter = generic->declaration ? generic->declaration->a : NULL;
    uint32_t count = pl_count(parameter);
    if (count != pl_count(node->list))
        pl_fail(c, "%s takes %u type arguments", generic->name, count);
    struct pl_field *arguments = pl_allocate(c->unit, count, sizeof *arguments);
    struct pl_type *type = keep(c, *generic);
    type->fields = arguments;
    for (const struct pl_node *argument = node->list; argument && parameter;
         argument = argument->next, parameter = parameter->next)
        arguments[type->length++] =
            (struct pl_field){parameter->name, pl_type_of(c, argument), NULL};
    return type;
}

const struct pl_type *pl_type_of(struct pl_compiler *c, const struct pl_node *node) {
    if (node->kind != PL_NAME) {
        const struct pl_type *element = pl_type_of(c, node->a);
        if (node->kind == PL_OPTIONAL_OF)
            return pl_optional_of(c, element);
        uint32_t length = node->b ? pl_evaluate_constant(c, node->b, &pl_u32).words->number : 0;
        if (length > IR_MAX_MEMORY)
            pl_fail(c, "the array is longer than the limit of %d", IR_MAX_MEMORY);
        return pl_array_of(c, element, node->b ? length : PL_ANY_LENGTH);
    }
    pl_visit(c, node->place);
    const struct pl_type *type = pl_find_type(c, node->name);
    if (!type)
        unknown_type(c, node->name);
    return node->list ? with_arguments(c, type, node) : type;
}
