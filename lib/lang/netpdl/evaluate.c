/* Code for expressions. One that reads past the bytes goes to the header's `cut_short`. */
#include "base/macros.h"
#include "lang/netpdl/walk.h"

#include <ctype.h>
#include <string.h>

typedef const struct netpdl_expression *expression_ref;

enum {
    MAX_COMPARED = 256
};

static struct netpdl_value refuse(struct netpdl_header *header, expression_ref expression,
                                  const char *message) {
    netpdl_refuse(header->walker, expression->place,
                  expression->kind == NETPDL_PROBLEM ? expression->text : message);
    return netpdl_constant(0);
}

struct netpdl_value netpdl_decode(struct netpdl_header *header, struct netpdl_range range,
                                  uint32_t mask, bool is_little_endian) {
    struct netil_emitter *emitter = header->emitter;
    struct netpdl_value value = netpdl_read(emitter, &header->walker->route->walk.bytes, range);
    if (is_little_endian && netpdl_is_constant(range.size))
        value = netpdl_reverse(emitter, value, range.size.constant);
    if (!mask)
        return value;
    if (32 - (uint32_t)__builtin_clz(mask) < 8 * range.size.constant ||
        __builtin_clz(mask) + __builtin_ctz(mask) + __builtin_popcount(mask) < 32)
        value = netpdl_compute(emitter, value, NETPDL_BIT_AND, netpdl_constant(mask));
    return netpdl_compute(emitter, value, NETPDL_SHIFT_RIGHT,
                          netpdl_constant((uint32_t)__builtin_ctz(mask)));
}

struct netpdl_range netpdl_field_range(struct netpdl_header *header,
                                       const struct netpdl_field *field) {
    const struct netpdl_field_layout *layout = &field->layout;
    struct netpdl_range range = {netpdl_constant(NETPDL_ABSENT), netpdl_constant(layout->size)};
    struct netpdl_slot *slot = &header->walker->fields[field->id];
    if (layout->is_fixed && layout->offset + layout->size <= header->proven)
        range.offset = netpdl_plus(header->start, layout->offset);
    if (layout->is_fixed || !header->has_slots)
        return range;
    netpdl_ask(header->walker, &slot->needs_place);
    return (struct netpdl_range){netpdl_local(slot->offset),
                                 layout->size ? range.size : netpdl_local(slot->size)};
}

static bool is_absent(struct netpdl_range range) {
    return netpdl_is_constant(range.offset) && range.offset.constant == NETPDL_ABSENT;
}

struct netpdl_value netpdl_field_value(struct netpdl_header *header,
                                       const struct netpdl_field *field) {
    if (!field->layout.is_fixed && header->has_slots) {
        struct netpdl_slot *slot = &header->walker->fields[field->id];
        netpdl_ask(header->walker, &slot->needs_value);
        return netpdl_local(slot->value);
    }
    struct netpdl_range range = netpdl_field_range(header, field);
    return is_absent(range)
               ? netpdl_constant(0)
               : netpdl_decode(header, range, field->layout.mask, field->layout.is_little_endian);
}

void netpdl_jump_if_absent(struct netpdl_header *header, const struct netpdl_field *field,
                           netil_label_id label) {
    if (field->layout.is_leading && field->layout.offset + field->layout.size <= header->proven)
        return;
    netpdl_jump_if(header->emitter, netpdl_field_range(header, field).offset, NETPDL_EQ,
                   netpdl_constant(NETPDL_ABSENT), label);
}

/* Part of a range; a constant size of 0 is all the rest. Goes to `outside` if it does not fit. */
static struct netpdl_range slice_of(struct netil_emitter *emitter, struct netpdl_range whole,
                                    struct netpdl_range part, netil_label_id outside) {
    netpdl_jump_if(emitter, part.offset, NETPDL_GT, whole.size, outside);
    struct netpdl_value rest = netpdl_compute(emitter, whole.size, NETPDL_SUBTRACT, part.offset);
    if (netpdl_is_constant(part.size) && !part.size.constant)
        part.size = rest;
    netpdl_jump_if(emitter, part.size, NETPDL_GT, rest, outside);
    part.offset = netpdl_compute(emitter, whole.offset, NETPDL_ADD, part.offset);
    return part;
}

static bool is_packet(expression_ref expression) {
    return expression->kind == NETPDL_VARIABLE && expression->variable->id == NETPDL_PACKET;
}

static struct netpdl_range range_of(struct netpdl_header *header, expression_ref expression) {
    struct netpdl_range range = {netpdl_constant(0), netpdl_local(header->walker->limit_local)};
    if (is_packet(expression))
        return range;
    if (expression->kind == NETPDL_FIELD) {
        netpdl_jump_if_absent(header, expression->field, header->cut_short);
        return netpdl_field_range(header, expression->field);
    }
    if (expression->kind != NETPDL_SLICE) {
        refuse(header, expression, "only a field or $packet is supported here");
        return range;
    }
    range = range_of(header, expression->operands[0]);
    struct netpdl_range part;
    part.offset = netpdl_evaluate(header, expression->operands[1]);
    part.size = netpdl_evaluate(header, expression->operands[2]);
    /* A short look ahead cannot wrap, so one check will do. */
    uint32_t ahead = part.offset.constant - header->offset.constant;
    if (!is_packet(expression->operands[0]) || part.offset.local != header->offset.local ||
        ahead > NETPDL_MAX_FIELD_SIZE || !netpdl_is_constant(part.size) ||
        part.size.constant - 1 > NETPDL_MAX_FIELD_SIZE)
        return slice_of(header->emitter, range, part, header->cut_short);
    if (ahead + part.size.constant > header->available)
        netpdl_jump_if(header->emitter, netpdl_plus(part.offset, part.size.constant), NETPDL_GT,
                       range.size, header->cut_short);
    return part;
}

/* The size of a buffer if the database alone tells it; else, and for a number, 0. */
static uint32_t size_of(expression_ref expression) {
    expression_ref size = expression->operands[expression->kind == NETPDL_SLICE ? 2 : 1];
    switch (expression->kind) {
    case NETPDL_TEXT:
        return expression->number;
    case NETPDL_FIELD:
        return expression->field->layout.size;
    case NETPDL_REVERSE:
        return size_of(expression->operands[0]);
    case NETPDL_SLICE:
    case NETPDL_TO_BUFFER:
        return size->kind == NETPDL_NUMBER ? size->number : 0;
    default:
        return 0;
    }
}

static bool is_buffer(expression_ref expression) {
    enum netpdl_operator kind = expression->kind;
    return kind == NETPDL_TEXT || kind == NETPDL_FIELD || kind == NETPDL_SLICE ||
           kind == NETPDL_TO_BUFFER || kind == NETPDL_REVERSE || is_packet(expression);
}

static struct netpdl_value read_variable(struct netpdl_header *header, expression_ref expression) {
    struct netpdl_walker *walker = header->walker;
    const struct netpdl_variable *variable = expression->variable;
    switch (variable->id) {
    case NETPDL_LINK_LAYER:
        return netpdl_constant(walker->route->link_type);
    case NETPDL_FRAME_LENGTH:
        return netpdl_local(walker->route->walk.limit_local);
    case NETPDL_PACKET_LENGTH:
        return netpdl_snapshot(header->emitter, netpdl_local(walker->limit_local));
    case NETPDL_CURRENT_OFFSET:
        return header->offset;
    case NETPDL_PROTOCOL_OFFSET:
        return header->start;
    default:
        break;
    }
    if (variable->is_buffer)
        return refuse(header, expression, "buffer variables are not supported");
    if (variable->is_static && variable->is_assigned)
        return refuse(header, expression, "static variables that change are not supported");
    if (variable->id >= NETPDL_BUILT_IN_COUNT && !variable->is_assigned)
        return netpdl_constant(netpdl_initial_value(variable));
    netpdl_ask(walker, &walker->variables[variable->id].needs_value);
    return netpdl_snapshot(header->emitter, netpdl_local(walker->variables[variable->id].value));
}

static struct netpdl_value read_truth(struct netpdl_header *header, expression_ref expression) {
    struct netil_emitter *emitter = header->emitter;
    uint32_t truth = netil_new_locals(emitter, 1);
    netil_label_id done = netil_new_label(emitter);
    netpdl_store(emitter, truth, netpdl_constant(0));
    netpdl_test(header, expression, false, done);
    netpdl_store(emitter, truth, netpdl_constant(1));
    netil_place(emitter, done);
    return netpdl_local(truth);
}

static struct netpdl_value read_buffer(struct netpdl_header *header, expression_ref expression) {
    uint32_t size = size_of(expression);
    uint32_t word = 0;
    if (size > 4)
        return refuse(header, expression, "a buffer of over 4 bytes is not a number");
    if (expression->kind == NETPDL_TEXT) {
        for (uint32_t i = 0; i < size; i++)
            word = word << 8 | (uint8_t)expression->text[i];
        return netpdl_constant(word);
    }
    if (expression->kind == NETPDL_FIELD) {
        struct netpdl_value value = netpdl_field_value(header, expression->field);
        return expression->field->layout.is_fixed ? value : netpdl_snapshot(header->emitter, value);
    }
    if (expression->kind == NETPDL_SLICE)
        return netpdl_decode(header, range_of(header, expression), 0, false);
    if (!size)
        return refuse(header, expression, "this needs a buffer whose size is a constant");
    struct netpdl_value value = netpdl_evaluate(header, expression->operands[0]);
    return expression->kind == NETPDL_REVERSE
               ? netpdl_reverse(header->emitter, value, size)
               : netpdl_compute(header->emitter, value, NETPDL_BIT_AND,
                                netpdl_constant(UINT32_MAX >> (32 - 8 * size)));
}

struct netpdl_value netpdl_evaluate(struct netpdl_header *header, expression_ref expression) {
    enum netpdl_operator kind = expression->kind;
    if (kind == NETPDL_PROBLEM)
        return refuse(header, expression, NULL);
    if (kind == NETPDL_NUMBER)
        return netpdl_constant(expression->number);
    if (kind == NETPDL_VARIABLE)
        return read_variable(header, expression);
    if (is_buffer(expression))
        return read_buffer(header, expression);
    if (kind != NETPDL_TO_NUMBER && kind != NETPDL_INVERT && kind < NETPDL_BIT_AND)
        return read_truth(header, expression);
    struct netpdl_value left = netpdl_evaluate(header, expression->operands[0]);
    if (kind == NETPDL_TO_NUMBER)
        return left;
    if (kind == NETPDL_INVERT)
        return netpdl_compute(header->emitter, left, NETPDL_BIT_XOR, netpdl_constant(UINT32_MAX));
    struct netpdl_value right = netpdl_evaluate(header, expression->operands[1]);
    if (kind == NETPDL_DIVIDE || kind == NETPDL_REMAINDER)
        netpdl_jump_if(header->emitter, right, NETPDL_EQ, netpdl_constant(0), header->cut_short);
    return netpdl_compute(header->emitter, left, kind, right);
}

void netpdl_compare_buffers(struct netpdl_header *header, expression_ref left,
                            enum netpdl_operator relation, expression_ref right, bool ignores_case,
                            netil_label_id label) {
    struct netil_emitter *emitter = header->emitter;
    uint32_t size = size_of(right) ? size_of(right) : size_of(left);
    if (size && size <= 4 && size_of(left) == size_of(right) && !ignores_case) {
        struct netpdl_value value = netpdl_evaluate(header, left);
        netpdl_jump_if(emitter, value, relation, netpdl_evaluate(header, right), label);
        return;
    }
    if (!size || size > MAX_COMPARED) {
        refuse(header, left, "one of two buffers must have a constant size, of up to 256 bytes");
        return;
    }
    netil_label_id done = netil_new_label(emitter);
    struct netpdl_side sides[2] = {0};
    uint8_t mask[MAX_COMPARED];
    memset(mask, 0xff, size);
    for (int i = 0; i < 2; i++) {
        expression_ref side = i ? right : left;
        struct netpdl_range range = {.size = netpdl_constant(side->number)};
        if (side->kind == NETPDL_TEXT)
            sides[i].text = (const uint8_t *)side->text;
        else
            range = range_of(header, side);
        sides[i].offset = range.offset;
        /* Buffers of different sizes are unequal, and in no order. */
        netpdl_jump_if(emitter, range.size, NETPDL_NE, netpdl_constant(size),
                       relation == NETPDL_NE ? label : done);
        if (sides[i].text && side->number != size)
            size = 0;
        for (uint32_t at = 0; ignores_case && sides[i].text && at < size; at++)
            mask[at] = isalpha(sides[i].text[at]) ? 0xdf : 0xff;
    }
    netpdl_jump_if_bytes(emitter, &header->walker->route->walk.bytes, sides, mask, size, relation,
                         label);
    netil_place(emitter, done);
}

void netpdl_test(struct netpdl_header *header, expression_ref expression, bool sense,
                 netil_label_id label) {
    struct netil_emitter *emitter = header->emitter;
    enum netpdl_operator kind = expression->kind;
    expression_ref left = expression->operands[0];
    expression_ref right = expression->operands[1];
    netil_label_id done = netil_new_label(emitter);
    uint32_t first_local = emitter->next_local;
    if (kind == NETPDL_NOT) {
        netpdl_test(header, left, !sense, label);
    } else if (kind == NETPDL_AND || kind == NETPDL_OR) {
        bool decisive = kind == NETPDL_OR;
        netpdl_test(header, left, decisive, sense == decisive ? label : done);
        netpdl_test(header, right, sense, label);
    } else if (kind == NETPDL_IS_PRESENT) {
        netpdl_jump_if_absent(header, left->field, sense ? done : label);
        if (sense)
            netil_put(emitter, "jump", label);
    } else if (kind < NETPDL_EQ || kind > NETPDL_LE) {
        netpdl_jump_if(emitter, netpdl_evaluate(header, expression), sense ? NETPDL_NE : NETPDL_EQ,
                       netpdl_constant(0), label);
    } else if (is_buffer(left) && is_buffer(right)) {
        netpdl_compare_buffers(header, left, kind, right, false, sense ? label : done);
        if (!sense)
            netil_put(emitter, "jump", label);
    } else {
        struct netpdl_value value = netpdl_evaluate(header, left);
        netpdl_jump_if(emitter, value, sense ? kind : netpdl_opposite(kind),
                       netpdl_evaluate(header, right), label);
    }
    netil_place(emitter, done);
    emitter->next_local = first_local;
}
