/* Code that parses one header. */
#include "base/macros.h"
#include "lang/netpdl/walk.h"

#include <stdlib.h>

typedef const struct netpdl_node *node_ref;

static void emit_statements(struct netpdl_header *header, node_ref list);

static bool is_watched(const struct netpdl_walker *walker, const struct netpdl_field *field) {
    const struct netpdl_visitor *visitor = &walker->route->visitor;
    return visitor->watches && visitor->watches(visitor->context, field);
}

/* Whether the node itself keeps a field or sets a variable that is needed. */
static bool has_effect(node_ref node, const void *context) {
    const struct netpdl_walker *walker = context;
    if (node->kind == NETPDL_ASSIGN)
        return node->variable->id == NETPDL_PACKET_LENGTH ||
               node->variable->id == NETPDL_CURRENT_OFFSET ||
               walker->variables[node->variable->id].needs_value;
    const struct netpdl_slot *slot = node->field ? &walker->fields[node->field->id] : NULL;
    return slot && (slot->needs_value || slot->needs_place || is_watched(walker, node->field));
}

static bool cannot_be_repeated(node_ref node, const void *walker) {
    return node->field ? is_watched(walker, node->field) : has_effect(node, walker);
}

static bool moves(node_ref node, const void *context) {
    (void)context;
    return node->kind == NETPDL_ASSIGN
               ? node->variable->id == NETPDL_CURRENT_OFFSET
               : node->kind < NETPDL_BLOCK ||
                     (node->kind >= NETPDL_SIZE_LOOP && node->kind <= NETPDL_CONTINUE);
}

static bool is_unsupported(node_ref node, const void *context) {
    (void)context;
    return node->kind == NETPDL_UNSUPPORTED || (node->value && node->value->kind == NETPDL_PROBLEM);
}

static bool can_be_cut_short(node_ref node, const void *context) {
    (void)context;
    return node->kind == NETPDL_FIXED_FIELD ||
           (node->kind >= NETPDL_SIZE_LOOP && node->kind <= NETPDL_DO_LOOP);
}

static void move_to(struct netpdl_header *header, struct netpdl_value offset) {
    header->offset = offset;
    header->available = 0;
}

static void advance(struct netpdl_header *header, struct netpdl_value size) {
    uint32_t available = header->available;
    move_to(header, netpdl_compute(header->emitter, header->offset, NETPDL_ADD, size));
    if (netpdl_is_constant(size) && size.constant < available)
        header->available = available - size.constant;
}

static struct netpdl_value remaining(struct netpdl_header *header) {
    return netpdl_compute(header->emitter, header->limit, NETPDL_SUBTRACT, header->offset);
}

/* Adds up the constant sizes at the start of a list, and says whether that was all of it. */
static bool measure_run(node_ref list, uint32_t *size) {
    for (node_ref node = list; node; node = node->next) {
        if (*size > NETPDL_MAX_FIELD_SIZE)
            return false;
        if (node->kind == NETPDL_FIXED_FIELD)
            *size += node->overlays_next ? 0 : node->size;
        else if (node->kind == NETPDL_SIZE_LOOP && node->value->kind == NETPDL_NUMBER &&
                 node->value->number <= NETPDL_MAX_FIELD_SIZE)
            *size += node->value->number;
        else if (node->kind != NETPDL_BLOCK || !measure_run(node->body, size))
            return false;
    }
    return true;
}

/* One check covers the whole run of fixed fields that starts here. */
static void require_run(struct netpdl_header *header, node_ref node) {
    uint32_t size = 0;
    measure_run(node, &size);
    if (size <= header->available)
        return;
    netpdl_jump_if(header->emitter, netpdl_plus(header->offset, size), NETPDL_GT, header->limit,
                   header->cut_short);
    header->available = size;
    if (header->offset.local == header->start.local)
        header->proven =
            NV_MAX(header->proven, header->offset.constant - header->start.constant + size);
}

/* A state for parsing a part of the header, where a shortage ends only that part. */
static struct netpdl_header part_of(const struct netpdl_header *header, struct netpdl_range range) {
    struct netpdl_header part = *header;
    part.offset = range.offset;
    part.limit = netpdl_compute(header->emitter, range.offset, NETPDL_ADD, range.size);
    part.available = netpdl_is_constant(range.size) ? range.size.constant : 0;
    part.cut_short = netil_new_label(header->emitter);
    part.is_nested = true;
    part.may_start_over = false;
    return part;
}

static void keep_field(struct netpdl_header *header, node_ref node, struct netpdl_range range) {
    struct netil_emitter *emitter = header->emitter;
    struct netpdl_walker *walker = header->walker;
    uint32_t first_local = emitter->next_local;
    const struct netpdl_slot *slot = node->field ? &walker->fields[node->field->id] : NULL;
    if (slot && slot->needs_place) {
        netpdl_store(emitter, slot->offset, range.offset);
        if (!node->field->layout.size)
            netpdl_store(emitter, slot->size, range.size);
    }
    if (slot && slot->needs_value)
        netpdl_store(emitter, slot->value,
                     netpdl_decode(header, range, node->mask, node->is_little_endian));
    if (slot && is_watched(walker, node->field))
        walker->route->visitor.occur(walker->route->visitor.context, header, node, range);
    if (netpdl_list_holds(node->body, has_effect, walker)) {
        struct netpdl_header part = part_of(header, range);
        emit_statements(&part, node->body);
        netil_place(emitter, part.cut_short);
    }
    emitter->next_local = first_local;
}

/* The size up to the end of the token, or of all that remains if there is none. */
static struct netpdl_value find_token(struct netpdl_header *header, node_ref node) {
    struct netil_emitter *emitter = header->emitter;
    const struct netpdl_bytes *bytes = &header->walker->route->walk.bytes;
    uint32_t size = node->value->number;
    uint32_t end = netil_new_locals(emitter, 1);
    netil_label_id again = netil_new_label(emitter);
    netil_label_id done = netil_new_label(emitter);
    netpdl_store(emitter, end, netpdl_plus(header->offset, size - 1));
    netil_place(emitter, again);
    netpdl_store(emitter, end, netpdl_plus(netpdl_local(end), 1));
    netpdl_jump_if(emitter, netpdl_local(end), NETPDL_GT, header->limit, done);
    struct netpdl_side sides[] = {{.offset = netpdl_plus(netpdl_local(end), -size)},
                                  {.text = (const uint8_t *)node->value->text}};
    netpdl_jump_if_bytes(emitter, bytes, sides, NULL, size, NETPDL_NE, again);
    netil_place(emitter, done);
    return netpdl_compute(emitter, netpdl_local(end), NETPDL_SUBTRACT, header->offset);
}

static struct netpdl_value wanted_size(struct netpdl_header *header, node_ref node) {
    struct netil_emitter *emitter = header->emitter;
    if (node->kind == NETPDL_VARIABLE_FIELD)
        return netpdl_evaluate(header, node->value);
    if (node->kind == NETPDL_TOKEN_FIELD)
        return find_token(header, node);
    struct netpdl_value unit = netpdl_constant(node->size);
    struct netpdl_value used =
        netpdl_compute(emitter, header->offset, NETPDL_SUBTRACT, header->start);
    struct netpdl_value excess = netpdl_compute(emitter, used, NETPDL_REMAINDER, unit);
    return netpdl_compute(emitter, netpdl_compute(emitter, unit, NETPDL_SUBTRACT, excess),
                          NETPDL_REMAINDER, unit);
}

static void emit_field(struct netpdl_header *header, node_ref node) {
    struct netil_emitter *emitter = header->emitter;
    struct netpdl_range range = {header->offset, netpdl_constant(node->size)};
    if (node->kind == NETPDL_FIXED_FIELD && node->size > header->available)
        require_run(header, node);
    if (node->kind != NETPDL_FIXED_FIELD)
        range.size = netpdl_snapshot(emitter, remaining(header));
    if (node->kind != NETPDL_FIXED_FIELD && node->kind != NETPDL_REST_FIELD)
        range.size = netpdl_minimum(emitter, wanted_size(header, node), range.size);
    keep_field(header, node, range);
    if (!node->overlays_next)
        advance(header, range.size);
    if (node->second) {
        struct netpdl_value discarded = netpdl_evaluate(header, node->second);
        advance(header, netpdl_minimum(emitter, discarded, remaining(header)));
    }
}

static void emit_choice(struct netpdl_header *header, node_ref node) {
    struct netil_emitter *emitter = header->emitter;
    bool is_moving = netpdl_node_holds(node, moves, NULL);
    uint32_t joined = is_moving ? netil_new_locals(emitter, 1) : 0;
    uint32_t first_local = emitter->next_local;
    netil_label_id done = netil_new_label(emitter);
    netpdl_branches branches = {0};
    netpdl_list_branches(header, node, &branches);
    nv_each (branch, &branches)
        branch->label = branch->list || is_moving ? netil_new_label(emitter) : done;
    netpdl_dispatch(header, node, &branches);
    nv_each (branch, &branches) {
        if (branch->label == done)
            continue;
        emitter->next_local = first_local;
        struct netpdl_header inside = *header;
        netil_place(emitter, branch->label);
        emit_statements(&inside, branch->list);
        if (is_moving)
            netpdl_store(emitter, joined, inside.offset);
        netil_put(emitter, "jump", done);
    }
    free(branches.items);
    netil_place(emitter, done);
    emitter->next_local = first_local;
    move_to(header, is_moving ? netpdl_local(joined) : header->offset);
}

/* Leaves the offset in a local. A loop that goes on for too long counts as cut short. */
static void emit_rounds(struct netpdl_header *header, node_ref node) {
    struct netil_emitter *emitter = header->emitter;
    struct netpdl_loop loop = {.offset_local = netil_new_locals(emitter, 1)};
    loop.next_round = netil_new_label(emitter);
    loop.end = netil_new_label(emitter);
    uint32_t first_local = emitter->next_local;
    struct netpdl_value rounds = netpdl_local(netil_new_locals(emitter, 1));
    struct netpdl_value count = netpdl_constant(0);
    if (node->kind == NETPDL_COUNTED_LOOP)
        count = netpdl_evaluate(header, node->value);
    netpdl_store(emitter, rounds.local, netpdl_constant(0));
    netpdl_store(emitter, loop.offset_local, header->offset);
    move_to(header, netpdl_local(loop.offset_local));
    netil_label_id again = netil_new_label(emitter);
    /* Most headers have no extensions, and these pay nothing for the loop. */
    if (node->kind == NETPDL_WHILE_LOOP) {
        netpdl_test(header, node->value, false, loop.end);
        netil_put(emitter, "rare", 0);
    }
    netil_place(emitter, again);
    if (node->kind == NETPDL_SIZE_LOOP)
        netpdl_jump_if(emitter, header->offset, NETPDL_GE, header->limit, loop.end);
    if (node->kind == NETPDL_COUNTED_LOOP)
        netpdl_jump_if(emitter, rounds, NETPDL_GE, count, loop.end);
    struct netpdl_header inside = *header;
    inside.loop = &loop;
    inside.may_start_over = false;
    emit_statements(&inside, node->body);
    netpdl_store(emitter, loop.offset_local, inside.offset);
    netil_place(emitter, loop.next_round);
    if (node->kind == NETPDL_DO_LOOP || node->kind == NETPDL_WHILE_LOOP)
        netpdl_test(header, node->value, false, loop.end);
    netpdl_store(emitter, rounds.local, netpdl_plus(rounds, 1));
    netpdl_jump_if(emitter, rounds, NETPDL_LE, netpdl_constant(NETPDL_MAX_ROUNDS), again);
    netil_put(emitter, "jump", header->cut_short);
    netil_place(emitter, loop.end);
    emitter->next_local = first_local;
}

/* Its size alone says where it ends, so it is only walked for the sake of a field inside. */
static void emit_size_loop(struct netpdl_header *header, node_ref node) {
    struct netil_emitter *emitter = header->emitter;
    struct netpdl_range range = {header->offset, netpdl_evaluate(header, node->value)};
    /* Without options, the next header's offset is constant too. */
    if (header->may_start_over && !netpdl_is_constant(range.size)) {
        netpdl_jump_if(emitter, range.size, NETPDL_NE, netpdl_constant(0),
                       netpdl_start_over(header));
        return;
    }
    if (node->value->kind == NETPDL_NUMBER && range.size.constant <= NETPDL_MAX_FIELD_SIZE)
        require_run(header, node);
    else
        netpdl_jump_if(emitter, range.size, NETPDL_GT, remaining(header), header->cut_short);
    if (netpdl_list_holds(node->body, has_effect, header->walker)) {
        uint32_t first_local = emitter->next_local;
        struct netpdl_header part = part_of(header, range);
        emit_rounds(&part, node);
        netil_place(emitter, part.cut_short);
        emitter->next_local = first_local;
    }
    advance(header, range.size);
}

static void emit_assignment(struct netpdl_header *header, node_ref node) {
    struct netil_emitter *emitter = header->emitter;
    uint32_t id = node->variable->id;
    struct netpdl_value value = netpdl_evaluate(header, node->value);
    if (id != NETPDL_PACKET_LENGTH && id != NETPDL_CURRENT_OFFSET) {
        netpdl_store(emitter, header->walker->variables[id].value, value);
        return;
    }
    if (id == NETPDL_PACKET_LENGTH && header->is_nested)
        netpdl_refuse(header->walker, node->place,
                      "setting $packetlength inside a field or a size loop is not supported");
    /* A header has a byte at least, so this is the way for one to call itself invalid. */
    if (netpdl_is_constant(value) && !value.constant) {
        netil_put(emitter, "jump", header->cut_short);
        return;
    }
    netpdl_jump_if(emitter, value, NETPDL_LT, header->offset, header->cut_short);
    if (id == NETPDL_CURRENT_OFFSET) {
        netpdl_jump_if(emitter, value, NETPDL_GT, header->limit, header->cut_short);
        move_to(header, value);
        return;
    }
    netil_label_id done = netil_new_label(emitter);
    netpdl_jump_if(emitter, value, NETPDL_GE, header->limit, done);
    netpdl_store(emitter, header->walker->limit_local, value);
    netil_place(emitter, done);
    header->available = 0;
}

void netpdl_emit_statement(struct netpdl_header *header, node_ref node) {
    if (header->walker->failed || netil_emitter_is_full(header->emitter) ||
        (!netpdl_node_holds(node, moves, NULL) &&
         !netpdl_node_holds(node, has_effect, header->walker)))
        return;
    if (node->kind == NETPDL_UNSUPPORTED) {
        netpdl_refuse(header->walker, node->value->place, node->value->text);
    } else if (node->kind < NETPDL_BLOCK) {
        emit_field(header, node);
    } else if (node->kind == NETPDL_BLOCK) {
        emit_statements(header, node->body);
    } else if (node->kind == NETPDL_IF || node->kind == NETPDL_SWITCH) {
        emit_choice(header, node);
    } else if (node->kind == NETPDL_SIZE_LOOP) {
        emit_size_loop(header, node);
    } else if (node->kind == NETPDL_BREAK || node->kind == NETPDL_CONTINUE) {
        netpdl_store(header->emitter, header->loop->offset_local, header->offset);
        netil_put(header->emitter, "jump",
                  node->kind == NETPDL_BREAK ? header->loop->end : header->loop->next_round);
    } else if (node->kind == NETPDL_ASSIGN) {
        emit_assignment(header, node);
    } else if (node->kind == NETPDL_WHILE_LOOP && header->may_start_over) {
        netpdl_test(header, node->value, true, netpdl_start_over(header));
    } else {
        emit_rounds(header, node);
    }
}

static void emit_statements(struct netpdl_header *header, node_ref list) {
    for (node_ref node = list; node; node = node->next)
        netpdl_emit_statement(header, node);
}

/* Code outside the format has no fields, so what is unknown there cannot move the offset. */
void netpdl_emit_code(struct netpdl_header *header, node_ref list) {
    for (node_ref node = list; node; node = node->next)
        if (netpdl_node_holds(node, has_effect, header->walker))
            netpdl_emit_statement(header, node);
}

static void open_slots(struct netpdl_header *header) {
    struct netil_emitter *emitter = header->emitter;
    nv_each (field, &header->protocol->fields) {
        struct netpdl_slot *slot = &header->walker->fields[(*field)->id];
        if (slot->needs_value)
            netpdl_store(emitter, slot->value = netil_new_locals(emitter, 1), netpdl_constant(0));
        if (slot->needs_place)
            netpdl_store(emitter, slot->offset = netil_new_locals(emitter, 1),
                         netpdl_constant(NETPDL_ABSENT));
        if (slot->needs_place && !(*field)->layout.size)
            netpdl_store(emitter, slot->size = netil_new_locals(emitter, 1), netpdl_constant(0));
    }
    header->has_slots = true;
}

/* Where its end is of no use, a header is parsed as far as netvm can tell that it is whole. */
static node_ref first_needless(const struct netpdl_header *header) {
    node_ref needless = header->protocol->format;
    bool can_tell = true;
    for (node_ref node = needless; node; node = node->next) {
        can_tell &= node->kind == NETPDL_SIZE_LOOP || node->kind == NETPDL_FIXED_FIELD
                        ? !is_unsupported(node, NULL)
                        : !netpdl_node_holds(node, is_unsupported, NULL);
        if (header->walker->needs_end[header->protocol->id] ||
            netpdl_node_holds(node, has_effect, header->walker) ||
            (can_tell && netpdl_node_holds(node, can_be_cut_short, NULL)))
            needless = node->next;
    }
    return needless;
}

void netpdl_parse_header(struct netpdl_header *header) {
    const struct netpdl_protocol *protocol = header->protocol;
    header->may_start_over &=
        !netpdl_list_holds(protocol->before, cannot_be_repeated, header->walker) &&
        !netpdl_list_holds(protocol->format, cannot_be_repeated, header->walker);
    open_slots(header);
    netpdl_emit_code(header, protocol->before);
    header->start = header->offset;
    node_ref needless = first_needless(header);
    for (node_ref node = protocol->format; node != needless; node = node->next)
        netpdl_emit_statement(header, node);
    if (netpdl_list_holds(protocol->after, has_effect, header->walker))
        netpdl_header_end(header);
    header->may_start_over = false;
    netpdl_emit_code(header, protocol->after);
}

struct netpdl_value netpdl_header_end(struct netpdl_header *header) {
    netpdl_ask(header->walker, &header->walker->needs_end[header->protocol->id]);
    return header->offset;
}
