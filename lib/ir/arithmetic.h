/* What the operations that only compute mean. The interpreter and constant folding share it. */
#pragma once

#include "ir/ir.h"

static NV_ALWAYS_INLINE bool ir_holds(enum ir_condition condition, uint32_t a, uint32_t b) {
    /* A bit for each outcome (less, equal, greater) that satisfies the condition. */
    static const uint8_t outcomes[IR_CONDITION_COUNT] = {
        [IR_EQ] = 2, [IR_NE] = 5,        [IR_LT] = 1,        [IR_LE] = 3,        [IR_GT] = 4,
        [IR_GE] = 6, [IR_LT_SIGNED] = 1, [IR_LE_SIGNED] = 3, [IR_GT_SIGNED] = 4, [IR_GE_SIGNED] = 6,
    };
    uint32_t bias = (uint32_t)(condition >= IR_LT_SIGNED) << 31;
    a ^= bias;
    b ^= bias;
    return outcomes[condition] >> ((a >= b) + (a > b)) & 1;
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
