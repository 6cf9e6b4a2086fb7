/* What the operations that only compute mean. The interpreter and constant folding share it. */
#pragma once

#include "ir/ir.h"

static NV_ALWAYS_INLINE bool ir_compare(enum ir_condition condition, uint64_t a, uint64_t b,
                                        unsigned sign_bit) {
    /* A bit for each outcome (less, equal, greater) that satisfies the condition. */
    static const uint8_t outcomes[IR_CONDITION_COUNT] = {
        [IR_EQ] = 2, [IR_NE] = 5,        [IR_LT] = 1,        [IR_LE] = 3,        [IR_GT] = 4,
        [IR_GE] = 6, [IR_LT_SIGNED] = 1, [IR_LE_SIGNED] = 3, [IR_GT_SIGNED] = 4, [IR_GE_SIGNED] = 6,
    };
    uint64_t bias = (uint64_t)(condition >= IR_LT_SIGNED) << sign_bit;
    a ^= bias;
    b ^= bias;
    return outcomes[condition] >> ((a >= b) + (a > b)) & 1;
}

static NV_ALWAYS_INLINE bool ir_holds(enum ir_condition condition, uint32_t a, uint32_t b) {
    return ir_compare(condition, a, b, 31);
}

#define IR_ARITHMETIC(X)                                                                           \
    X(MOVE, a)                                                                                     \
    X(ADD, (a + b))                                                                                \
    X(SUB, (a - b))                                                                                \
    X(MUL, (a * b))                                                                                \
    X(AND, (a & b))                                                                                \
    X(OR, (a | b))                                                                                 \
    X(XOR, (a ^ b))                                                                                \
    X(SHL, (b > 31 ? 0 : a << b))                                                                  \
    X(SHR, (b > 31 ? 0 : a >> b))                                                                  \
    X(SAR, ((uint32_t)((int32_t)a >> NV_MIN(b, 31))))                                              \
    X(ROL, (a << (b & 31) | a >> (-b & 31)))                                                       \
    X(CLZ, (a ? (uint32_t)__builtin_clz(a) : 32))                                                  \
    X(BSWAP, __builtin_bswap32(a))                                                                 \
    X(SELECT, (a ? b : c))

/* Signed division by -1 is kept apart, as it can overflow. */
#define IR_WIDE_ARITHMETIC(X)                                                                      \
    X(MOVE64, a)                                                                                   \
    X(ADD64, (a + b))                                                                              \
    X(SUB64, (a - b))                                                                              \
    X(MUL64, (a * b))                                                                              \
    X(DIV64, (b ? a / b : 0))                                                                      \
    X(MOD64, (b ? a % b : a))                                                                      \
    X(SDIV64, (b + 1 > 1 ? (uint64_t)((int64_t)a / (int64_t)b) : a * b))                           \
    X(SMOD64, (b + 1 > 1 ? (uint64_t)((int64_t)a % (int64_t)b) : a & ~b))                          \
    X(AND64, (a & b))                                                                              \
    X(OR64, (a | b))                                                                               \
    X(XOR64, (a ^ b))                                                                              \
    X(SHL64, (a << (b & 63)))                                                                      \
    X(SHR64, (a >> (b & 63)))                                                                      \
    X(SAR64, ((uint64_t)((int64_t)a >> (b & 63))))                                                 \
    X(BSWAP64, __builtin_bswap64(a))

static NV_ALWAYS_INLINE uint64_t ir_compute_wide(enum ir_op op, uint64_t a, uint64_t b) {
    switch (op) {
#define IR_COMPUTE_WIDE(name, expression)                                                          \
    case IR_##name:                                                                                \
        return expression;
        IR_WIDE_ARITHMETIC(IR_COMPUTE_WIDE)
    default:
        return 0;
    }
}

/* Returns false for any other operation. */
static NV_ALWAYS_INLINE bool ir_compute(enum ir_op op, uint32_t a, uint32_t b, uint32_t c,
                                        uint32_t *result) {
    switch (op) {
#define IR_COMPUTE(name, expression)                                                               \
    case IR_##name:                                                                                \
        *result = expression;                                                                      \
        return true;
        IR_ARITHMETIC(IR_COMPUTE)
    default:
        return false;
    }
}
