/* Setting header fields, and keeping the checksums that cover them (RFC 1624). */
#include "lang/phonepl/compiler.h"

#include <string.h>

enum {
    MAX_EDITS = 32
};

struct checksum {
    const char *protocol, *field;
    uint32_t offset;
    bool has_pseudo_header;
    bool is_optional; /* zero means that there is none */
    bool avoids_zero; /* 0xffff is sent in its place */
};

enum {
    IP,
    FIRST_TRANSPORT,
    CHECKSUM_COUNT = 5,
};

static const struct checksum checksums[CHECKSUM_COUNT] = {
    {"ip", "hchecksum", 10, false, false, false},
    {"tcp", "crc", 16, true, false, false},
    {"udp", "crc", 6, true, true, true},
    {"icmp6", "checksum", 2, true, false, false},
    /* A message of all zeros is valid only with 0xffff. */
    {"icmp", "checksum", 2, false, false, true},
};

/* Headers that no transport checksum covers, when they are outermost. */
static const char *const lower_layers[] = {"ethernet", "vlan",  "llc",  "snap", "arp", "mpls",
                                           "pppoe",    "ppp",   "ip",   "ipv6", "tcp", "udp",
                                           "icmp",     "icmp6", "sctp", "gre",  NULL};

/* A checksum that edits may change. Its header's offset is NETPDL_ABSENT if it is not there. */
struct cover {
    const struct checksum *checksum;
    struct pl_word offset;
    bool is_certain;
    struct pl_word change;
};

/* The checksums of one IP packet: the outermost, or one in a tunnel or a quotation. */
struct level {
    struct cover covers[CHECKSUM_COUNT];
};

struct edit {
    struct pl_value header, value;
    const char *name;
    struct pl_header_field field;
    struct level *level;
    bool is_enclosed; /* in the outermost transport's payload */
};

struct editor {
    struct pl_compiler *c;
    struct pl_value packet;
    struct pl_window window;
    struct edit edits[MAX_EDITS];
    uint32_t count;
    struct level outer;
};

static int checksum_of(const struct pl_type *header) {
    for (int i = 0; i < CHECKSUM_COUNT; i++)
        if (strcmp(checksums[i].protocol, header->name) == 0)
            return i;
    return -1;
}

static bool is_checksum(const struct edit *edit) {
    int own = checksum_of(edit->header.type);
    return own >= 0 && strcmp(checksums[own].field, edit->name) == 0;
}

static bool is_in_pseudo_header(const struct edit *edit) {
    const char *protocol = edit->header.type->name;
    return (strcmp(protocol, "ip") == 0 || strcmp(protocol, "ipv6") == 0) &&
           (strcmp(edit->name, "src") == 0 || strcmp(edit->name, "dst") == 0);
}

static struct pl_value field_value(struct pl_compiler *c, const struct pl_header_field *field,
                                   const struct pl_node *node) {
    struct pl_value value = pl_unwrap(c, pl_evaluate(c, node));
    if (field->type == &pl_bytes)
        pl_fail(c, "only a field of fixed size can be set by name; write() replaces any bytes");
    if (field->type->kind != PL_IS_INTEGER)
        return pl_convert(c, value, field->type);
    uint32_t mask = field->layout.mask;
    if (value.type->kind == PL_IS_INTEGER && node->kind == PL_LITERAL &&
        (!pl_converts(value, field->type) ||
         (mask && value.words[0].number > mask >> __builtin_ctz(mask))))
        pl_fail(c, "the number does not fit in the field");
    return pl_cast(c, value, field->type);
}

/* Adds to a sum what replacing `old` does to it. The piece ends `end` bytes into the sum. */
static struct pl_word add_change(struct pl_compiler *c, struct pl_word sum, struct pl_word old,
                                 struct pl_word new, uint32_t width, struct pl_word end) {
    old = pl_compute_with(c, IR_XOR, old, width == 4 ? UINT32_MAX : UINT16_MAX);
    if (width == 4) {
        old = pl_add_halves(c, old);
        new = pl_add_halves(c, new);
    }
    struct pl_word shift = pl_compute_with(c, IR_SHL, pl_compute_with(c, IR_AND, end, 1), 3);
    return pl_compute(c, IR_ADD, sum,
                      pl_compute(c, IR_SHL, pl_compute(c, IR_ADD, old, new), shift));
}

/* Stores the bits of `mask` in one piece of a field, and adds the change to `sum` if not NULL. */
static void store_piece(struct pl_compiler *c, struct pl_window window, struct pl_word header,
                        struct pl_word offset, uint32_t width, uint32_t mask, struct pl_word word,
                        struct pl_word *sum) {
    uint32_t kept = ~mask & UINT32_MAX >> (32 - 8 * width);
    if (!mask)
        return;
    struct pl_word old = kept || sum ? pl_window_load(c, window, offset, width) : word;
    word = pl_compute(c, IR_OR, pl_compute_with(c, IR_AND, old, kept), word);
    pl_window_store(c, window, offset, width, word);
    if (sum)
        *sum = add_change(c, *sum, old, word, width,
                          pl_plus(pl_compute(c, IR_SUB, offset, header), width));
}

static void store_field(struct pl_compiler *c, struct pl_window window, struct pl_word header,
                        const struct pl_header_field *field, struct pl_value value,
                        struct pl_word *sum) {
    const struct netpdl_field_layout *layout = &field->layout;
    if (layout->size > 4) {
        for (uint32_t i = 0; i < value.type->words; i++)
            store_piece(c, window, header, pl_plus(field->offset, pl_size_of_words(value.type, i)),
                        value.type->widths[i], UINT32_MAX, value.words[i], sum);
        return;
    }
    struct pl_word word = value.words[0];
    struct pl_word mask = pl_number(layout->mask ? layout->mask : UINT32_MAX);
    if (layout->mask)
        word = pl_compute(c, IR_AND,
                          pl_compute_with(c, IR_SHL, word, (uint32_t)__builtin_ctz(layout->mask)),
                          mask);
    if (layout->is_little_endian) {
        word = pl_swap_bytes(c, word, layout->size);
        mask = pl_swap_bytes(c, mask, layout->size);
    }
    if (layout->size != 3) {
        store_piece(c, window, header, field->offset, layout->size, mask.number, word, sum);
        return;
    }
    store_piece(c, window, header, field->offset, 2, mask.number >> 8,
                pl_compute_with(c, IR_SHR, word, 8), sum);
    store_piece(c, window, header, pl_plus(field->offset, 2), 1, mask.number & UINT8_MAX,
                pl_compute_with(c, IR_AND, word, UINT8_MAX), sum);
}

static struct pl_value header_named(struct pl_compiler *c, struct pl_value owner,
                                    const struct pl_node *path) {
    if (!path)
        return owner;
    if (path->kind != PL_NAME && path->kind != PL_MEMBER)
        pl_fail(c, "expected a field, as in ip.ttl: 64");
    owner = header_named(c, owner, path->a);
    pl_visit(c, path->place);
    struct pl_value header = pl_header_member(c, owner, path->name);
    if (!pl_holds_packet(header.type))
        pl_fail(c, "'%s' is a field, and has none of its own", path->name);
    return header;
}

static const struct pl_node *label_of(struct pl_compiler *c, const struct pl_node *argument) {
    pl_visit(c, argument->place);
    if (argument->kind != PL_LABELLED)
        pl_fail(c, "expected a field and its value, as in ttl: 64");
    return argument->a;
}

static void add_edit(struct editor *editor, struct pl_value owner, const struct pl_node *argument) {
    struct pl_compiler *c = editor->c;
    const struct pl_node *label = label_of(c, argument);
    if (editor->count == MAX_EDITS)
        pl_fail(c, "more fields than the limit of %d", MAX_EDITS);
    struct edit *edit = &editor->edits[editor->count++];
    edit->header = pl_unwrap(c, header_named(c, owner, label->a));
    edit->name = label->name;
    pl_visit(c, label->place);
    edit->field = pl_locate_field(c, edit->header, label->name);
    edit->value = field_value(c, &edit->field, argument->b);
    edit->level =
        edit->header.is_outer ? &editor->outer : pl_allocate(c->unit, 1, sizeof *edit->level);
    edit->is_enclosed =
        !edit->header.is_outer || nv_find_keyword(lower_layers, edit->header.type->name) < 0;
    int own = checksum_of(edit->header.type);
    if (own >= 0)
        edit->level->covers[own] = (struct cover){
            &checksums[own], edit->header.words[PL_HEADER_OFFSET], .is_certain = true};
}

/* Finds the transport headers that may follow, unless an edit has shown which one does. */
static void find_transports(struct pl_compiler *c, struct level *level, struct pl_value from,
                            int end) {
    for (int i = FIRST_TRANSPORT; i < CHECKSUM_COUNT; i++)
        if (level->covers[i].is_certain)
            return;
    for (int i = FIRST_TRANSPORT; i < end; i++) {
        const struct netpdl_protocol *protocol = pl_find_protocol(c, checksums[i].protocol);
        if (protocol && !level->covers[i].checksum)
            level->covers[i] = (struct cover){
                &checksums[i],
                .offset = pl_find_header(c, from, protocol, false).words[PL_HEADER_OFFSET]};
    }
}

static void find_covers(struct editor *editor, const struct edit *edit) {
    bool is_ipv4 = checksum_of(edit->header.type) == IP;
    if (is_in_pseudo_header(edit))
        find_transports(editor->c, edit->level,
                        edit->header.is_outer ? editor->packet : edit->header,
                        CHECKSUM_COUNT - 1 - is_ipv4);
    if (edit->is_enclosed)
        find_transports(editor->c, &editor->outer, editor->packet, CHECKSUM_COUNT);
}

static struct pl_word end_of_covers(struct pl_compiler *c, const struct level *level,
                                    struct pl_word end) {
    /* An absent header's offset wraps around to a small one, which may pass a short packet. */
    for (const struct cover *cover = level->covers; cover < level->covers + CHECKSUM_COUNT; cover++)
        if (cover->checksum)
            end = pl_greater(c, end, pl_plus(cover->offset, cover->checksum->offset + 2));
    return end;
}

static struct pl_word end_of_edits(struct editor *editor, const struct pl_packet_use *use) {
    struct pl_compiler *c = editor->c;
    struct pl_word end = end_of_covers(c, &editor->outer, pl_number(0));
    for (const struct edit *edit = editor->edits; edit < editor->edits + editor->count; edit++) {
        end = pl_greater(c, end, pl_plus(edit->field.offset, edit->field.layout.size));
        if (edit->level != &editor->outer)
            end = end_of_covers(c, edit->level, end);
    }
    return pl_lesser(c, end, pl_packet_length(c, use));
}

/* Adds what this does to the bytes to the local `total`, if there is one. */
static void update(struct editor *editor, const struct cover *cover, const struct pl_word *total) {
    struct pl_compiler *c = editor->c;
    if (!cover->checksum || pl_is_number(cover->change, 0))
        return;
    struct pl_word offset = pl_plus(cover->offset, cover->checksum->offset);
    struct pl_label done = pl_new_label(c);
    if (!cover->is_certain)
        pl_jump_if(c, cover->offset, IR_EQ, pl_number(NETPDL_ABSENT), &done);
    struct pl_word old = pl_window_load(c, editor->window, offset, 2);
    if (cover->checksum->is_optional)
        pl_jump_if(c, old, IR_EQ, pl_number(0), &done);
    struct pl_word sum = pl_fold_sum(
        c, pl_compute(c, IR_ADD, pl_compute_with(c, IR_XOR, old, UINT16_MAX), cover->change));
    struct pl_word new = pl_compute_with(c, IR_XOR, sum, UINT16_MAX);
    if (cover->checksum->avoids_zero)
        new = pl_compute(c, IR_OR, new, pl_compute_with(c, IR_SHR, pl_plus(new, UINT32_MAX), 16));
    pl_window_store(c, editor->window, offset, 2, new);
    if (total)
        pl_set(c, *total, add_change(c, *total, old, new, 2, pl_number(0)));
    pl_place_label(c, &done);
}

/* Passes a change in an enclosed header on to the outermost transport, if that comes before it. */
static void enclose(struct editor *editor, const struct edit *edit, struct pl_word change) {
    struct pl_compiler *c = editor->c;
    struct pl_word inner = edit->header.words[PL_HEADER_OFFSET];
    change = pl_fold_sum(c, change);
    for (int i = FIRST_TRANSPORT; i < CHECKSUM_COUNT; i++) {
        struct cover *cover = &editor->outer.covers[i];
        if (!cover->checksum)
            continue;
        struct pl_word is_odd =
            pl_compute_with(c, IR_AND, pl_compute(c, IR_XOR, inner, cover->offset), 1);
        struct pl_word part = pl_compute(c, IR_SHL, change, pl_compute_with(c, IR_SHL, is_odd, 3));
        part = pl_compute(c, IR_MUL, part, pl_is_less(c, cover->offset, inner));
        cover->change = pl_compute(c, IR_ADD, cover->change, part);
    }
}

static void apply(struct editor *editor, const struct edit *edit) {
    struct pl_compiler *c = editor->c;
    int own = is_checksum(edit) ? -1 : checksum_of(edit->header.type);
    bool is_pseudo = is_in_pseudo_header(edit);
    struct pl_word change = pl_number(0);
    store_field(c, editor->window, edit->header.words[PL_HEADER_OFFSET], &edit->field, edit->value,
                own >= 0 || is_pseudo || edit->is_enclosed ? &change : NULL);
    struct cover *covers = edit->level->covers;
    for (int i = 0; i < CHECKSUM_COUNT; i++)
        if (covers[i].checksum && (i == own || (is_pseudo && checksums[i].has_pseudo_header)))
            covers[i].change = pl_compute(c, IR_ADD, covers[i].change, change);
    if (!edit->is_enclosed)
        return;
    struct pl_word total = pl_snapshot(c, change);
    for (int i = 0; i < CHECKSUM_COUNT && edit->level != &editor->outer; i++)
        update(editor, &covers[i], &total);
    enclose(editor, edit, total);
}

/* A checksum that is given outright is written after the upkeep that would change it. */
static void apply_all(struct editor *editor) {
    const struct edit *end = editor->edits + editor->count;
    for (const struct edit *edit = editor->edits; edit < end; edit++)
        if (!is_checksum(edit))
            apply(editor, edit);
    for (const struct edit *edit = editor->edits; edit < end; edit++)
        if (is_checksum(edit) && edit->is_enclosed)
            apply(editor, edit);
    for (int i = 0; i < CHECKSUM_COUNT; i++)
        update(editor, &editor->outer.covers[i], NULL);
    for (const struct edit *edit = editor->edits; edit < end; edit++)
        if (is_checksum(edit) && !edit->is_enclosed)
            apply(editor, edit);
}

struct pl_value pl_with(struct pl_compiler *c, struct pl_value owner, const struct pl_node *list) {
    struct editor *editor = pl_allocate(c->unit, 1, sizeof *editor);
    struct pl_place call = c->place;
    owner = pl_unwrap(c, owner);
    editor->c = c;
    editor->packet = owner;
    editor->packet.type = &pl_packet;
    bool steers = false;
    pl_each (argument, list) {
        add_edit(editor, owner, argument);
        steers |= editor->edits[editor->count - 1].field.layout.steers ||
                  !editor->edits[editor->count - 1].header.is_outer;
    }
    pl_visit(c, call);
    for (uint32_t i = 0; i < editor->count; i++)
        find_covers(editor, &editor->edits[i]);
    struct pl_packet_use use = pl_use_packet(c, owner, steers ? PL_AT_RESHAPE : PL_AT_EDIT);
    editor->window =
        pl_begin_edit(c, &use, use.facts.is_last ? pl_number(0) : end_of_edits(editor, &use));
    apply_all(editor);
    return pl_derived_packet(c, &use);
}

struct pl_value pl_new_header(struct pl_compiler *c, const struct pl_type *type,
                              const struct pl_node *list) {
    uint32_t size = netpdl_fixed_size(type->protocol);
    struct pl_window window = {.address = pl_take_scratch(c, pl_number(NV_ROUND_UP(size, 4)))};
    for (uint32_t done = 0; done < size; done += 4)
        pl_window_store(c, window, pl_number(done), 4, pl_number(0));
    pl_each (argument, list) {
        uint32_t mark = c->emitter->next_local;
        const struct pl_node *label = label_of(c, argument);
        struct pl_header_field field = pl_describe_field(c, type, label->name);
        if (label->a || !(field.layout.is_fixed || field.layout.is_leading) ||
            field.layout.offset + field.layout.size > size)
            pl_fail(c, "'%s' is not in the fixed part of %s", label->name, type->name);
        store_field(c, window, pl_number(0), &field, field_value(c, &field, argument->b), NULL);
        pl_release_locals(c, mark);
    }
    return pl_bytes_at(c, window.address, pl_number(size));
}
