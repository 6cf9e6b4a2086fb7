/* The instructions that compute a value from a range of bytes. */
#include "base/checksum.h"
#include "xdp/lowering.h"

#include <limits.h>

static xdp_value compare(struct xdp_steps *steps, xdp_value left, xdp_value right, xdp_value size) {
    xdp_place done = xdp_new_label(steps);
    xdp_place differ = xdp_new_label(steps);
    xdp_value result = xdp_copy_of(steps, xdp_number(0));
    xdp_value difference = xdp_temporary(steps);
    for (struct xdp_walk walk = {.size = size, .stride = 1}; xdp_walk(steps, &walk);) {
        xdp_value a = xdp_load(steps, XDP_PACKET, xdp_compute(steps, IR_ADD, left, walk.at), 1);
        xdp_value b = xdp_load(steps, XDP_PACKET, xdp_compute(steps, IR_ADD, right, walk.at), 1);
        xdp_assign(steps, difference, IR_SUB, a, b);
        xdp_jump_if(steps, difference, IR_NE, xdp_number(0), differ);
    }
    xdp_jump(steps, done);
    xdp_place_label(steps, differ);
    xdp_assign(steps, result, IR_OR, xdp_with(steps, IR_SAR, difference, 31), xdp_number(1));
    xdp_place_label(steps, done);
    return result;
}

static xdp_value scan(struct xdp_lowering *lowering, xdp_value from, xdp_value wanted) {
    struct xdp_steps *steps = lowering->steps;
    uint32_t width = lowering->insn->width;
    xdp_place done = xdp_new_label(steps);
    xdp_place missing = xdp_new_label(steps);
    xdp_value result = xdp_temporary(steps);
    xdp_value rest = xdp_compute(steps, IR_SUB, xdp_length(lowering), from);
    xdp_jump_if(steps, rest, IR_LT, xdp_number(width), missing);
    wanted = xdp_with(steps, IR_AND, wanted, UINT32_MAX >> (32 - CHAR_BIT * width));
    struct xdp_walk walk = {from, xdp_with(steps, IR_SUB, rest, width - 1), .stride = 1};
    while (xdp_walk(steps, &walk)) {
        xdp_set(steps, result, walk.at);
        xdp_jump_if(steps, xdp_load(steps, XDP_PACKET, walk.at, width), IR_EQ, wanted, done);
    }
    xdp_place_label(steps, missing);
    xdp_set(steps, result, xdp_number(UINT32_MAX));
    xdp_place_label(steps, done);
    return result;
}

static xdp_value add_halves(struct xdp_steps *steps, xdp_value word) {
    xdp_value high = xdp_with(steps, IR_SHR, word, 16);
    return xdp_compute(steps, IR_ADD, high, xdp_with(steps, IR_AND, word, UINT16_MAX));
}

static xdp_value load_big_endian(struct xdp_steps *steps, uint32_t memory, xdp_value address,
                                 uint32_t size) {
    xdp_value result = xdp_temporary(steps);
    xdp_access(steps,
               (struct xdp_step){XDP_STEP_LOAD, .dst = result, .a = address, .memory = memory,
                                 .size = size, .is_big_endian = true, .to = XDP_CANNOT_FAIL});
    return result;
}

static xdp_value sum(struct xdp_steps *steps, uint32_t memory, xdp_value from, xdp_value size) {
    xdp_value total = xdp_copy_of(steps, xdp_number(0));
    for (struct xdp_walk walk = {from, size, .stride = 4}; xdp_walk(steps, &walk);) {
        xdp_value word = add_halves(steps, load_big_endian(steps, memory, walk.at, 4));
        /* No packet is long enough to overflow it. */
        xdp_assign(steps, total, IR_ADD, memory == XDP_PACKET ? total : add_halves(steps, total),
                   word);
    }
    for (uint32_t width = 2; width; width--) {
        xdp_place done = xdp_new_label(steps);
        xdp_jump_if(steps, xdp_with(steps, IR_AND, size, width), IR_EQ, xdp_number(0), done);
        xdp_value at = xdp_compute(steps, IR_ADD, from, xdp_with(steps, IR_AND, size, -2 * width));
        xdp_value piece = load_big_endian(steps, memory, at, width);
        xdp_assign(steps, total, IR_ADD, total,
                   xdp_with(steps, IR_SHL, piece, CHAR_BIT * (2 - width)));
        xdp_place_label(steps, done);
    }
    return add_halves(steps, add_halves(steps, total));
}

static uint32_t crc_table(struct xdp_lowering *lowering) {
    if (lowering->crc_table)
        return lowering->crc_table;
    uint32_t table[UINT8_MAX + 1];
    for (uint32_t byte = 0; byte < NV_COUNT(table); byte++)
        table[byte] = ~nv_crc32(UINT32_MAX, &(uint8_t){byte}, 1);
    return lowering->crc_table =
               XDP_FIRST_GLOBAL +
               xdp_add_global(lowering->steps->object, XDP_OWN "crc", table, sizeof table, true);
}

static void add_to_crc(struct xdp_lowering *lowering, xdp_value remainder, xdp_value byte) {
    struct xdp_steps *steps = lowering->steps;
    xdp_value index =
        xdp_with(steps, IR_AND, xdp_compute(steps, IR_XOR, byte, remainder), UINT8_MAX);
    xdp_value entry = xdp_load(steps, crc_table(lowering), xdp_with(steps, IR_SHL, index, 2), 4);
    xdp_assign(steps, remainder, IR_XOR, xdp_with(steps, IR_SHR, remainder, CHAR_BIT), entry);
}

xdp_value xdp_packet_crc(struct xdp_lowering *lowering, xdp_value from, xdp_value size) {
    struct xdp_steps *steps = lowering->steps;
    xdp_value remainder = xdp_copy_of(steps, xdp_number(UINT32_MAX));
    for (struct xdp_walk walk = {from, size, .stride = 1}; xdp_walk(steps, &walk);)
        add_to_crc(lowering, remainder, xdp_load(steps, XDP_PACKET, walk.at, 1));
    return xdp_with(steps, IR_XOR, remainder, UINT32_MAX);
}

static xdp_value continue_crc(struct xdp_lowering *lowering, xdp_value crc, xdp_value word) {
    struct xdp_steps *steps = lowering->steps;
    xdp_value remainder = xdp_copy_of(steps, xdp_with(steps, IR_XOR, crc, UINT32_MAX));
    for (uint32_t byte = sizeof(uint32_t); byte-- > 0;)
        add_to_crc(lowering, remainder, xdp_with(steps, IR_SHR, word, CHAR_BIT * byte));
    return xdp_with(steps, IR_XOR, remainder, UINT32_MAX);
}

bool xdp_lower_range(struct xdp_lowering *lowering) {
    const struct ir_insn *insn = lowering->insn;
    struct xdp_steps *steps = lowering->steps;
    xdp_value dst = xdp_value_of(lowering, insn->dst);
    xdp_value a = xdp_value_of(lowering, insn->a);
    xdp_value b = xdp_value_of(lowering, insn->b);
    xdp_value c = xdp_value_of(lowering, insn->c);
    switch (insn->op) {
    case IR_COMPARE:
        xdp_check_range(lowering, IR_PACKET, a, c, xdp_drop(lowering, 0));
        xdp_check_range(lowering, IR_PACKET, b, c, xdp_drop(lowering, 0));
        xdp_set(steps, dst, compare(steps, a, b, c));
        return true;
    case IR_SCAN:
        xdp_check_range(lowering, IR_PACKET, a, xdp_number(1), xdp_drop(lowering, 0));
        xdp_set(steps, dst, scan(lowering, a, b));
        return true;
    case IR_SUM:
        xdp_check_range(lowering, insn->memory, a, b, xdp_drop(lowering, 0));
        xdp_set(steps, dst, sum(steps, lowering->memories[insn->memory], a, b));
        return true;
    case IR_CRC:
        xdp_check_range(lowering, IR_PACKET, a, b, xdp_drop(lowering, 0));
        xdp_set(steps, dst, xdp_packet_crc(lowering, a, b));
        return true;
    case IR_CRC_WORD:
        xdp_set(steps, dst, continue_crc(lowering, a, b));
        return true;
    default:
        return false;
    }
}
