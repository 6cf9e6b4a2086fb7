/* Packet values, in the representations that survey.h describes. */
#include "lang/phonepl/compiler.h"

#include <string.h>

struct pl_packet_use pl_use_packet(struct pl_compiler *c, struct pl_value packet,
                                   enum pl_event_kind kind) {
    bool derives = kind == PL_AT_EDIT || kind == PL_AT_RESHAPE;
    struct pl_packet_use use = {
        .facts = pl_note(c, kind, packet.handle, derives ? pl_new_handle(c) : PL_NO_HANDLE)};
    if (!use.facts.is_whole)
        memcpy(use.words, packet.words, sizeof use.words);
    return use;
}

static struct pl_word mbuf_length(struct pl_compiler *c) {
    pl_put(c, "pbl", 0);
    return pl_pop(c);
}

static struct pl_word range_length(struct pl_compiler *c, const struct pl_packet_use *use) {
    struct pl_word rest = pl_compute(c, IR_SUB, mbuf_length(c), use->words[PL_SKIPPED]);
    return pl_compute(c, IR_SUB, rest, use->words[PL_CUT]);
}

struct pl_word pl_packet_length(struct pl_compiler *c, const struct pl_packet_use *use) {
    return pl_compute(c, IR_ADD, range_length(c, use), use->words[PL_SIZE]);
}

/* Where, in the mbuf, an offset falls or else the range starts; `in_head` is the part before. */
static struct pl_word in_mbuf(struct pl_compiler *c, const struct pl_packet_use *use,
                              struct pl_word offset, struct pl_word in_head) {
    return pl_compute(c, IR_ADD, use->words[PL_SKIPPED], pl_compute(c, IR_SUB, offset, in_head));
}

void pl_packet_copy_out(struct pl_compiler *c, const struct pl_packet_use *use, struct pl_word from,
                        struct pl_word size, struct pl_word to) {
    struct pl_word start = pl_lesser(c, from, use->words[PL_SIZE]);
    struct pl_word part = pl_lesser(c, size, pl_compute(c, IR_SUB, use->words[PL_SIZE], start));
    if (!pl_is_number(part, 0))
        pl_apply(c, "ddcopy", 0, pl_compute(c, IR_ADD, use->words[PL_ADDRESS], start), to, part);
    struct pl_word rest = pl_compute(c, IR_SUB, size, part);
    if (pl_is_number(rest, 0))
        return;
    struct pl_word source = in_mbuf(c, use, from, start);
    pl_apply(c, "pdcopy", 0, source, pl_compute(c, IR_ADD, to, part), rest);
}

struct pl_window pl_packet_window(struct pl_compiler *c, const struct pl_packet_use *use) {
    struct pl_window window = {true, .address = use->words[PL_SKIPPED]};
    if (!pl_is_number(use->words[PL_SIZE], 0))
        window.mixed = memcpy(pl_new_words(c, PL_PACKET_WORDS), use->words, sizeof use->words);
    return window;
}

void pl_push_packet(struct pl_compiler *c, const struct pl_packet_use *use) {
    struct pl_word length = range_length(c, use);
    pl_push(c, pl_is_number(use->words[PL_SIZE], 0) ? pl_number(0) : use->words[PL_ADDRESS]);
    pl_push(c, use->words[PL_SIZE]);
    pl_push(c, use->words[PL_SKIPPED]);
    pl_push(c, length);
}

void pl_require_last(struct pl_compiler *c, struct pl_event facts, const char *action) {
    if (!facts.is_last)
        pl_fail(c, "no older packet or header may be used after '%s', as a handler has one mbuf",
                action);
}

void pl_make_whole(struct pl_compiler *c, struct pl_packet_use *use) {
    if (pl_is_number(use->words[PL_SIZE], 0) && pl_is_number(use->words[PL_SKIPPED], 0) &&
        pl_is_number(use->words[PL_CUT], 0))
        return;
    pl_push_packet(c, use);
    pl_put(c, "pkt.splice", 0);
    memset(use->words, 0, sizeof use->words);
}

struct pl_value pl_whole_packet(struct pl_compiler *c, pl_handle handle) {
    return (struct pl_value){&pl_packet, .words = pl_new_words(c, PL_PACKET_WORDS),
                             .handle = handle};
}

struct pl_value pl_derived_packet(struct pl_compiler *c, struct pl_packet_use *use) {
    if (use->facts.is_last)
        pl_make_whole(c, use);
    struct pl_word *words = memcpy(pl_new_words(c, PL_PACKET_WORDS), use->words, sizeof use->words);
    return (struct pl_value){&pl_packet, .words = words, .handle = use->facts.result};
}

struct pl_window pl_begin_edit(struct pl_compiler *c, struct pl_packet_use *use,
                               struct pl_word end) {
    if (use->facts.is_last) {
        pl_make_whole(c, use);
        return (struct pl_window){.is_mbuf = true};
    }
    struct pl_word size = pl_greater(c, end, use->words[PL_SIZE]);
    struct pl_word head = pl_take_scratch(c, size);
    pl_packet_copy_out(c, use, pl_number(0), size, head);
    use->words[PL_SKIPPED] = in_mbuf(c, use, size, use->words[PL_SIZE]);
    use->words[PL_ADDRESS] = head;
    use->words[PL_SIZE] = size;
    return (struct pl_window){.address = head};
}

struct pl_value pl_subpacket(struct pl_compiler *c, struct pl_value packet, struct pl_word from,
                             const struct pl_word *to) {
    struct pl_packet_use use = pl_use_packet(c, packet, PL_AT_RESHAPE);
    struct pl_word length = pl_packet_length(c, &use);
    if (to)
        pl_insist(c, *to, IR_LE, length, "fault", "packet_bounds");
    if (!pl_is_number(from, 0))
        pl_insist(c, from, IR_LE, to ? *to : length, "fault", "packet_bounds");
    struct pl_word start = pl_lesser(c, from, use.words[PL_SIZE]);
    struct pl_word end = to ? pl_lesser(c, *to, use.words[PL_SIZE]) : use.words[PL_SIZE];
    if (to) {
        struct pl_word stop = in_mbuf(c, &use, *to, end);
        use.words[PL_CUT] = pl_compute(c, IR_SUB, mbuf_length(c), stop);
    }
    use.words[PL_SKIPPED] = in_mbuf(c, &use, from, start);
    use.words[PL_ADDRESS] = pl_compute(c, IR_ADD, use.words[PL_ADDRESS], start);
    use.words[PL_SIZE] = pl_compute(c, IR_SUB, end, start);
    return pl_derived_packet(c, &use);
}

struct pl_value pl_new_packet(struct pl_compiler *c, struct pl_arguments arguments) {
    struct pl_value *last = arguments.count ? &arguments.values[arguments.count - 1] : NULL;
    bool has_tail = last && pl_unless_optional(last->type) == &pl_packet;
    struct pl_packet_use use = pl_use_packet(
        c, has_tail ? pl_unwrap(c, *last) : pl_whole_packet(c, PL_NO_HANDLE), PL_AT_RESHAPE);
    if (has_tail)
        *last = pl_bytes_at(c, use.words[PL_ADDRESS], use.words[PL_SIZE]);
    else
        use.words[PL_CUT] = mbuf_length(c);
    const struct pl_word *head = pl_concat(c, arguments.values, arguments.count).words;
    use.words[PL_ADDRESS] = head[PL_ADDRESS];
    use.words[PL_SIZE] = head[PL_SIZE];
    return pl_derived_packet(c, &use);
}

static struct pl_value subpacket(struct pl_compiler *c, struct pl_arguments arguments) {
    struct pl_word from = pl_to_word(c, arguments.values[1]);
    struct pl_word to = pl_to_word(c, arguments.values[arguments.count - 1]);
    return pl_subpacket(c, pl_unwrap(c, arguments.values[0]), from,
                        arguments.count > 2 ? &to : NULL);
}

static struct pl_value write_bytes(struct pl_compiler *c, struct pl_arguments arguments) {
    struct pl_word offset = pl_to_word(c, arguments.values[1]);
    struct pl_value part = pl_unwrap(c, arguments.values[2]);
    struct pl_word size = pl_part_size(c, part);
    struct pl_packet_use use = pl_use_packet(c, pl_unwrap(c, arguments.values[0]), PL_AT_RESHAPE);
    if (!use.facts.is_last || !part.type->widths)
        pl_check_range(c, offset, size, pl_packet_length(c, &use));
    pl_window_write(c, pl_begin_edit(c, &use, pl_compute(c, IR_ADD, offset, size)), offset, part);
    return pl_derived_packet(c, &use);
}

static struct pl_value hold(struct pl_compiler *c, struct pl_arguments arguments) {
    struct pl_packet_use use =
        pl_use_packet(c, pl_convert(c, arguments.values[1], &pl_packet), PL_AT_REPLACE);
    pl_require_last(c, use.facts, "put");
    pl_make_whole(c, &use);
    pl_apply(c, "slot.hold", 0, arguments.values->words[0]);
    return PL_VOID_VALUE;
}

static struct pl_word is_held(struct pl_compiler *c, struct pl_value slot) {
    pl_apply(c, "slot.held", 0, slot.words[0]);
    return pl_pop(c);
}

static struct pl_value take(struct pl_compiler *c, struct pl_arguments arguments) {
    struct pl_event facts = pl_note(c, PL_AT_REPLACE, PL_NO_HANDLE, pl_new_handle(c));
    struct pl_word *words = pl_new_words(c, PL_PACKET_WORDS + 1);
    pl_require_last(c, facts, "take");
    pl_set(c, c->has_shared, pl_number(0));
    words[PL_PACKET_WORDS] = is_held(c, arguments.values[0]);
    pl_apply(c, "slot.take", 0, arguments.values->words[0]);
    return (struct pl_value){pl_optional_of(c, &pl_packet), .words = words, .handle = facts.result};
}

static struct pl_value is_empty(struct pl_compiler *c, struct pl_arguments arguments) {
    return pl_scalar(c, &pl_bool, pl_compute_with(c, IR_XOR, is_held(c, arguments.values[0]), 1));
}

const struct pl_builtin pl_packet_builtins[] = {
    {"subpacket", PL_KIND(PACKET), 2, 3, subpacket},
    {"write", PL_KIND(PACKET), 3, 3, write_bytes},
    {"put", PL_KIND(SLOT), 2, 2, hold},
    {"take", PL_KIND(SLOT), 1, 1, take},
    {"is_empty", PL_KIND(SLOT), 1, 1, is_empty},
    {0},
};
