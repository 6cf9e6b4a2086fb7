/* Where values are kept: in locals, in data memory and among the constants. */
#include "lang/phonepl/compiler.h"

#include <string.h>

enum {
    /* What is made at most once in a handler gets a constant address, while there is room. */
    FIXED_SCRATCH = 1 << 16,
    GROWING_SCRATCH = 1 << 20,
    LONGEST_UNROLLED_CLEARING = 64,
    MAX_CONSTANT_BYTES = 64 << 20,
    /* A larger array is unlikely to stay in the second-level cache. */
    LARGEST_CACHED_ARRAY = 1 << 20,
};

uint32_t pl_scratch_size(void) {
    return FIXED_SCRATCH + GROWING_SCRATCH;
}

void pl_reset_scratch(struct pl_compiler *c) {
    c->scratch_used = 0;
    c->scratch_local = pl_snapshot(c, pl_number(c->scratch_start + FIXED_SCRATCH)).local;
}

/* It is the end of data memory, so that filling more than there is faults. */
struct pl_word pl_take_scratch(struct pl_compiler *c, struct pl_word size) {
    c->uses_scratch |= c->is_reachable;
    if (!size.is_local && !c->loops && !c->needs_constant &&
        size.number <= FIXED_SCRATCH - c->scratch_used) {
        c->scratch_used += size.number;
        return pl_number(c->scratch_start + c->scratch_used - size.number);
    }
    struct pl_word start = pl_snapshot(c, pl_local(c->scratch_local));
    pl_set(c, pl_local(c->scratch_local), pl_compute(c, IR_ADD, start, size));
    return start;
}

static struct pl_word load_word(struct pl_compiler *c, enum pl_home home, struct pl_word address,
                                uint32_t width) {
    static const char *const mnemonics[][3] = {{"umload.8", "umload.16", "umload.32"},
                                               {"urload.8", "urload.16", "urload.32"}};
    const nv_buffer *rodata = &c->module->rodata;
    bool is_outside = (uint64_t)address.number + width > rodata->count;
    if (home == PL_IN_RODATA && is_outside && c->ignores_faults)
        return pl_number(0);
    if (home == PL_IN_DATA || address.is_local || is_outside) {
        pl_apply(c, mnemonics[home == PL_IN_RODATA][width / 2], 0, address);
        return pl_pop(c);
    }
    uint32_t number = 0;
    while (width--)
        number = number << 8 | (uint8_t)rodata->items[address.number + width];
    return pl_number(number);
}

struct pl_value pl_load(struct pl_compiler *c, struct pl_value value) {
    if (value.home == PL_IN_WORDS || value.type->kind == PL_IS_ARRAY)
        return value;
    struct pl_word *words = pl_new_words(c, value.type->words);
    for (uint32_t i = 0; i < value.type->words; i++)
        words[i] =
            value.home == PL_IN_VARIABLE
                ? value.words[i]
                : load_word(c, value.home, pl_plus(value.address, pl_size_of_words(value.type, i)),
                            value.type->widths[i]);
    value.home = PL_IN_WORDS;
    value.words = words;
    value.address = pl_number(0);
    return value;
}

struct pl_value pl_new_variable(struct pl_compiler *c, const struct pl_type *type) {
    if (!pl_is_assignable(type) && !c->needs_constant)
        pl_fail(c, "which %s is meant cannot be left to run time", type->name);
    /* While a constant is computed, its variables are words of the compiler's own. */
    struct pl_word *words = pl_new_words(c, type->words);
    for (uint32_t i = 0; i < type->words && !c->needs_constant; i++)
        words[i] = pl_local(netil_new_locals(c->emitter, 1));
    return (struct pl_value){type, PL_IN_VARIABLE, words,
                             .handle = pl_holds_packet(type) ? pl_new_handle(c) : PL_NO_HANDLE,
                             .text = ""};
}

static void store_in_variable(struct pl_compiler *c, struct pl_value target,
                              struct pl_value value) {
    uint32_t count = target.type->words;
    if (pl_holds_packet(target.type))
        pl_note(c, PL_AT_COPY, value.handle, target.handle);
    if (!count || !c->is_reachable)
        return;
    if (!target.words->is_local && c->needs_constant && pl_is_constant(value)) {
        memmove((struct pl_word *)target.words, value.words, count * sizeof *value.words);
        return;
    }
    /* Through the stack, as the value may be made of the variable's own words. */
    for (uint32_t i = 0; i < count; i++)
        pl_push(c, value.words[i]);
    while (count--)
        pl_put(c, "locstore", target.words[count].local);
}

void pl_store(struct pl_compiler *c, struct pl_value target, struct pl_value value) {
    static const char *const mnemonics[] = {"mstore.8", "mstore.16", "mstore.32"};
    if (!pl_is_assignable(target.type))
        pl_fail(c, "%s cannot be assigned to", target.type->name);
    value = pl_convert(c, value, target.type);
    if (!pl_is_assignable(value.type) && c->is_reachable)
        pl_fail(c, "a constant is needed here, but a Bytes variable changes only at run time");
    if (target.home == PL_IN_VARIABLE) {
        store_in_variable(c, target, value);
        return;
    }
    if (target.home != PL_IN_DATA)
        pl_fail(c, "this cannot be assigned to: it is a constant, or not a variable");
    if (target.number && c->is_reachable && !c->is_starting)
        c->variables[target.number - 1].changes = true;
    for (uint32_t i = 0; i < target.type->words; i++)
        pl_apply(c, mnemonics[target.type->widths[i] / 2], 0, value.words[i],
                 pl_plus(target.address, pl_size_of_words(target.type, i)));
}

struct pl_value pl_record_field(struct pl_compiler *c, struct pl_value record, const char *name) {
    uint32_t first;
    const struct pl_field *field =
        &record.type->fields[pl_find_field(c, record.type, name, &first)];
    if (record.home >= PL_IN_DATA)
        return (struct pl_value){field->type, record.home,
                                 .address =
                                     pl_plus(record.address, pl_size_of_words(record.type, first)),
                                 .number = record.number};
    return (struct pl_value){field->type, record.home, .words = record.words + first};
}

struct pl_value pl_element(struct pl_compiler *c, struct pl_value array, struct pl_word index) {
    const struct pl_type *element = array.type->element;
    pl_insist(c, index, IR_LT, pl_number(array.type->length), "fault", "index_bounds");
    if (element == &pl_string) {
        if (index.is_local && c->is_reachable)
            pl_fail(c, "which String is meant cannot be left to run time");
        return pl_text_of(c, json_array_get(array.json, index.number));
    }
    if (!element->widths) {
        struct pl_value chosen = pl_scalar(c, element, pl_compute(c, IR_ADD, array.address, index));
        chosen.number =
            array.number +
            (element == &pl_stream && array.number && !index.is_local ? index.number : 0);
        return chosen;
    }
    struct pl_word offset = pl_compute_with(c, IR_MUL, index, pl_size_of(c, element));
    struct pl_word address = pl_compute(c, IR_ADD, array.address, offset);
    if (array.home == PL_IN_DATA && address.is_local &&
        pl_size_of(c, array.type) > LARGEST_CACHED_ARRAY)
        pl_apply(c, "mprefetch", 0, address);
    return (struct pl_value){element, array.home, .address = address, .number = array.number};
}

uint32_t pl_add_rodata(struct pl_compiler *c, const void *bytes, uint32_t size) {
    nv_buffer *rodata = &c->module->rodata;
    if ((uint64_t)rodata->count + size > MAX_CONSTANT_BYTES)
        pl_fail(c, "the constants take more than the limit of %d MiB", MAX_CONSTANT_BYTES >> 20);
    nv_buffer_append(rodata, bytes, size);
    if (rodata->failed)
        pl_fail(c, "out of memory");
    return rodata->count - size;
}

struct pl_value pl_array_in_rodata(struct pl_compiler *c, const struct pl_type *element,
                                   const struct pl_word *words, uint32_t length) {
    struct pl_value array = {pl_array_of(c, element, length), PL_IN_RODATA,
                             .address = pl_number(c->module->rodata.count)};
    for (size_t i = 0; i < (size_t)length * element->words; i++) {
        uint32_t word = htole32(words[i].number);
        pl_add_rodata(c, &word, element->widths[i % element->words]);
    }
    return array;
}

struct pl_value pl_constant_array(struct pl_compiler *c, const struct pl_node *list,
                                  const struct pl_type *type) {
    uint32_t given = pl_count(list->list);
    uint32_t length = type->length == PL_ANY_LENGTH ? given : type->length;
    if (given > length)
        pl_fail(c, "%s cannot hold %u elements", type->name, given);
    pl_size_of(c, pl_array_of(c, type->element, length));
    struct pl_word *words = pl_new_words(c, length * type->element->words);
    struct pl_word *next = words;
    pl_each (item, list->list) {
        memcpy(next, pl_evaluate_constant(c, item, type->element).words,
               type->element->words * sizeof *next);
        next += type->element->words;
    }
    return pl_array_in_rodata(c, type->element, words, length);
}

static void clear(struct pl_compiler *c, struct pl_word address, uint32_t size) {
    for (uint32_t done = 0; done < NV_MIN(size, LONGEST_UNROLLED_CLEARING); done += 4)
        pl_apply(c, "mstore.32", 0, pl_number(0), pl_plus(address, done));
    for (uint32_t done = LONGEST_UNROLLED_CLEARING; done < size; done *= 2)
        pl_apply(c, "ddcopy", 0, address, pl_plus(address, done),
                 pl_number(NV_MIN(done, size - done)));
}

struct pl_value pl_local_array(struct pl_compiler *c, const struct pl_type *type,
                               const struct pl_node *initial) {
    uint32_t given = initial ? pl_count(initial->list) : 0;
    if (type->length == PL_ANY_LENGTH && initial)
        type = pl_array_of(c, type->element, given);
    uint32_t size = NV_ROUND_UP(pl_size_of(c, type), 4);
    if (size > GROWING_SCRATCH || given > type->length)
        pl_fail(c,
                given > type->length ? "%s has too many elements"
                                     : "%s is over the limit of 1 MiB for a local array",
                type->name);
    struct pl_value array = {type, PL_IN_DATA, .address = pl_take_scratch(c, pl_number(size))};
    clear(c, array.address, size);
    uint32_t index = 0;
    pl_each (item, initial ? initial->list : NULL) {
        uint32_t mark = c->emitter->next_local;
        pl_store(c, pl_element(c, array, pl_number(index++)), pl_evaluate(c, item));
        pl_release_locals(c, mark);
    }
    return array;
}
