/* Arithmetic and bitwise operators. */
#include "lang/phonepl/compiler.h"

#include <string.h>

struct wide {
    struct pl_word high, low;
};

static struct wide add_wide(struct pl_compiler *c, struct wide a, struct wide b) {
    struct pl_word low = pl_compute(c, IR_ADD, a.low, b.low);
    struct pl_word carry = pl_is_less(c, low, b.low);
    return (struct wide){pl_compute(c, IR_ADD, pl_compute(c, IR_ADD, a.high, b.high), carry), low};
}

static struct wide subtract_wide(struct pl_compiler *c, struct wide a, struct wide b) {
    struct pl_word borrow = pl_is_less(c, a.low, b.low);
    struct pl_word high = pl_compute(c, IR_SUB, pl_compute(c, IR_SUB, a.high, b.high), borrow);
    return (struct wide){high, pl_compute(c, IR_SUB, a.low, b.low)};
}

/* The upper word of a product, from those of the factors' halves. */
static struct pl_word multiply_high(struct pl_compiler *c, struct pl_word a, struct pl_word b) {
    struct pl_word a_low = pl_compute_with(c, IR_AND, a, UINT16_MAX);
    struct pl_word b_low = pl_compute_with(c, IR_AND, b, UINT16_MAX);
    struct pl_word a_high = pl_compute_with(c, IR_SHR, a, 16);
    struct pl_word b_high = pl_compute_with(c, IR_SHR, b, 16);
    struct pl_word first = pl_compute_with(c, IR_SHR, pl_compute(c, IR_MUL, a_low, b_low), 16);
    first = pl_compute(c, IR_ADD, first, pl_compute(c, IR_MUL, a_high, b_low));
    struct pl_word second = pl_compute_with(c, IR_AND, first, UINT16_MAX);
    second = pl_compute(c, IR_ADD, second, pl_compute(c, IR_MUL, a_low, b_high));
    struct pl_word high = pl_compute(c, IR_MUL, a_high, b_high);
    high = pl_compute(c, IR_ADD, high, pl_compute_with(c, IR_SHR, first, 16));
    return pl_compute(c, IR_ADD, high, pl_compute_with(c, IR_SHR, second, 16));
}

static struct wide multiply_wide(struct pl_compiler *c, struct wide a, struct wide b) {
    struct pl_word high = multiply_high(c, a.low, b.low);
    high = pl_compute(c, IR_ADD, high, pl_compute(c, IR_MUL, a.high, b.low));
    high = pl_compute(c, IR_ADD, high, pl_compute(c, IR_MUL, a.low, b.high));
    return (struct wide){high, pl_compute(c, IR_MUL, a.low, b.low)};
}

/* A count over 31, as a negative one is, gives zero; so each term counts only in its own range. */
static struct wide shift_wide(struct pl_compiler *c, enum ir_op op, struct wide a,
                              struct pl_word count) {
    struct pl_word from = op == IR_SHL ? a.low : a.high;
    struct pl_word into = pl_compute(c, op, op == IR_SHL ? a.high : a.low, count);
    struct pl_word rest = pl_compute(c, IR_SUB, pl_number(32), count);
    into = pl_compute(c, IR_OR, into, pl_compute(c, op == IR_SHL ? IR_SHR : IR_SHL, from, rest));
    into = pl_compute(c, IR_OR, into, pl_compute(c, op, from, pl_plus(count, (uint32_t)-32)));
    from = pl_compute(c, op, from, count);
    return op == IR_SHL ? (struct wide){into, from} : (struct wide){from, into};
}

static struct pl_value wide_value(struct pl_compiler *c, struct wide wide) {
    struct pl_word *words = pl_new_words(c, 2);
    words[0] = wide.high;
    words[1] = wide.low;
    return (struct pl_value){&pl_u64, .words = words};
}

static struct wide widen(struct pl_compiler *c, struct pl_value value) {
    const struct pl_word *words = pl_convert(c, value, &pl_u64).words;
    return (struct wide){words[0], words[1]};
}

static struct pl_value divide_wide(struct pl_compiler *c, enum ir_op op, struct wide a,
                                   struct wide b) {
    uint64_t dividend = (uint64_t)a.high.number << 32 | a.low.number;
    uint64_t divisor = (uint64_t)b.high.number << 32 | b.low.number;
    if (divisor && pl_is_constant(wide_value(c, a)) && pl_is_constant(wide_value(c, b))) {
        uint64_t result = op == IR_DIV ? dividend / divisor : dividend % divisor;
        return wide_value(
            c, (struct wide){pl_number((uint32_t)(result >> 32)), pl_number((uint32_t)result)});
    }
    pl_insist(c, pl_compute(c, IR_OR, b.high, b.low), IR_NE, pl_number(0), "fault",
              "divide_by_zero");
    struct pl_value quotient =
        pl_call_builtin_function(c, "_long_quotient", wide_value(c, a), wide_value(c, b));
    return op == IR_DIV
               ? quotient
               : wide_value(c, subtract_wide(c, a, multiply_wide(c, widen(c, quotient), b)));
}

/* Negates the word where `sign` is all ones. */
static struct pl_word apply_sign(struct pl_compiler *c, struct pl_word word, struct pl_word sign) {
    return pl_compute(c, IR_SUB, pl_compute(c, IR_XOR, word, sign), sign);
}

static struct pl_word divide_signed(struct pl_compiler *c, enum ir_op op, struct pl_word a,
                                    struct pl_word b) {
    struct pl_word a_sign = pl_compute_with(c, IR_SAR, a, 31);
    struct pl_word b_sign = pl_compute_with(c, IR_SAR, b, 31);
    a = apply_sign(c, a, a_sign);
    struct pl_word result = pl_compute(c, op, a, apply_sign(c, b, b_sign));
    return apply_sign(c, result, op == IR_DIV ? pl_compute(c, IR_XOR, a_sign, b_sign) : a_sign);
}

static struct pl_value word_by_word(struct pl_compiler *c, enum ir_op op, struct pl_value a,
                                    struct pl_value b) {
    struct pl_word *words = pl_new_words(c, a.type->words);
    for (uint32_t i = 0; i < a.type->words; i++)
        words[i] = pl_compute(c, op, a.words[i], b.words[i]);
    return (struct pl_value){a.type, .words = words};
}

static struct pl_value shift(struct pl_compiler *c, const char *mark, struct pl_value a,
                             struct pl_word count) {
    enum ir_op op = *mark == '<' ? IR_SHL : a.type->is_signed && !mark[2] ? IR_SAR : IR_SHR;
    if (a.type == &pl_u64)
        return wide_value(c, shift_wide(c, op, widen(c, a), count));
    return pl_scalar(c, a.type->is_signed ? &pl_i32 : &pl_u32,
                     pl_compute(c, op, a.words[0], count));
}

static struct pl_value wide_arithmetic(struct pl_compiler *c, enum ir_op op, struct pl_value left,
                                       struct pl_value right) {
    struct wide a = widen(c, left);
    struct wide b = widen(c, right);
    if (op >= IR_AND)
        return word_by_word(c, op, wide_value(c, a), wide_value(c, b));
    if (op >= IR_DIV)
        return divide_wide(c, op, a, b);
    return wide_value(c, (op == IR_ADD   ? add_wide
                          : op == IR_SUB ? subtract_wide
                                         : multiply_wide)(c, a, b));
}

static struct pl_value join_strings(struct pl_compiler *c, struct pl_value a, struct pl_value b) {
    char *text = pl_allocate(c->unit, (size_t)a.number + b.number + 1, 1);
    memcpy(mempcpy(text, a.text, a.number), b.text, b.number);
    return (struct pl_value){&pl_string, .text = text, .number = a.number + b.number};
}

static bool has_bits(const struct pl_type *type) {
    return type == &pl_ip6 || type == &pl_mac;
}

struct pl_value pl_binary(struct pl_compiler *c, const char *mark, struct pl_value a,
                          struct pl_value b) {
    static const char marks[] = "+-*/%&|^";
    static const enum ir_op ops[] = {IR_ADD, IR_SUB, IR_MUL, IR_DIV, IR_MOD, IR_AND, IR_OR, IR_XOR};
    a = pl_unwrap(c, a);
    b = pl_unwrap(c, b);
    const char *known = strchr(marks, *mark);
    enum ir_op op = known ? ops[known - marks] : IR_MOVE;
    if (op == IR_ADD && a.type == &pl_string && b.type == &pl_string)
        return join_strings(c, a, b);
    if (op >= IR_AND && a.type == b.type && (has_bits(a.type) || a.type == &pl_bool))
        return word_by_word(c, op, a, b);
    if (a.type->kind != PL_IS_INTEGER || b.type->kind != PL_IS_INTEGER)
        pl_fail(c, "'%s' cannot join %s and %s%s", mark, a.type->name, b.type->name,
                op >= IR_AND && b.type == &pl_bool ? "; it binds less tightly than a comparison"
                                                   : "");
    if (!known)
        return shift(c, mark, a, pl_to_word(c, b));
    if (a.type == &pl_u64 || b.type == &pl_u64)
        return wide_arithmetic(c, op, a, b);
    const struct pl_type *type = a.type->is_signed || b.type->is_signed ? &pl_i32
                                 : a.type == &pl_ip4                    ? &pl_ip4
                                                                        : &pl_u32;
    if (op >= IR_AND && a.type->widths[0] < 4 && b.type->widths[0] < 4)
        type = a.type == &pl_u8 ? b.type : a.type;
    bool is_signed_division = type->is_signed && (op == IR_DIV || op == IR_MOD);
    return pl_scalar(
        c, type, (is_signed_division ? divide_signed : pl_compute)(c, op, a.words[0], b.words[0]));
}

struct pl_value pl_unary(struct pl_compiler *c, const char *mark, struct pl_value value) {
    value = pl_unwrap(c, value);
    if (value.type->kind != PL_IS_INTEGER && (*mark == '-' || !has_bits(value.type)))
        pl_fail(c, "'%s' does not apply to %s", mark, value.type->name);
    if (*mark == '-')
        return pl_binary(c, mark, pl_scalar(c, &pl_i32, pl_number(0)), value);
    const struct pl_type *type =
        value.type == &pl_u8 || value.type == &pl_u16 ? &pl_u32 : value.type;
    struct pl_word *ones = pl_new_words(c, type->words);
    for (uint32_t i = 0; i < type->words; i++)
        ones[i] = pl_number(UINT32_MAX >> (32 - 8 * type->widths[i]));
    return word_by_word(c, IR_XOR, (struct pl_value){type, .words = ones}, value);
}
