/* Instructions that compute on cells. Most are spelled out in simpler IR operations. */
#include "lang/netil/lowering.h"

/* dst = a op constant */
static ir_register with(struct netil_lowering *lowering, enum ir_op op, ir_register dst,
                        ir_register a, uint32_t constant) {
    return netil_compute(lowering, op, dst, a, netil_number(lowering, constant));
}

static ir_register test(struct netil_lowering *lowering, enum ir_condition condition,
                        ir_register dst, ir_register a, ir_register b) {
    netil_emit(lowering,
               (struct ir_insn){.op = IR_TEST, .condition = condition, .dst = dst, .a = a, .b = b});
    return dst;
}

static ir_register choose(struct netil_lowering *lowering, ir_register dst, ir_register condition,
                          ir_register if_true, ir_register if_false) {
    netil_emit(
        lowering,
        (struct ir_insn){.op = IR_SELECT, .dst = dst, .a = condition, .b = if_true, .c = if_false});
    return dst;
}

/* Pops `count` cells into `cells`, the deepest first. */
static void pop_cells(struct netil_lowering *lowering, ir_register *cells, uint32_t count) {
    while (count--)
        cells[count] = netil_pop(lowering);
}

/* Keeps an added constant symbolic, so that it can become the offset of an access. */
static bool add_symbolically(struct netil_lowering *lowering) {
    const struct netil_cell *right = &lowering->stack[lowering->depth - 1];
    struct netil_cell *left = &lowering->stack[lowering->depth - 2];
    if (right->base != IR_ZERO && (left->base != IR_ZERO || right->base >= lowering->slots))
        return false;
    left->offset += right->offset;
    if (right->base != IR_ZERO)
        left->base = right->base;
    lowering->depth--;
    return true;
}

static ir_register direct(struct netil_lowering *lowering, enum ir_op op,
                          const ir_register *cells) {
    ir_register dst = netil_next_slot(lowering);
    if (op != IR_DIV && op != IR_MOD)
        return netil_compute(lowering, op, dst, cells[0], cells[1]);
    netil_emit(lowering, (struct ir_insn){.op = op,
                                          .dst = dst,
                                          .a = cells[0],
                                          .b = cells[1],
                                          .reason = netil_fault(lowering, "divide_by_zero")});
    return dst;
}

/* 1 if a < b, 0 if they are equal, else -1. */
static ir_register order(struct netil_lowering *lowering, enum ir_condition less, ir_register a,
                         ir_register b) {
    ir_register below = test(lowering, less, lowering->scratch + 2, a, b);
    ir_register above = test(lowering, less, lowering->scratch, b, a);
    return netil_compute(lowering, IR_SUB, netil_next_slot(lowering), below, above);
}

static ir_register order_masked(struct netil_lowering *lowering, const ir_register *cells) {
    ir_register a = netil_compute(lowering, IR_AND, lowering->scratch, cells[1], cells[0]);
    ir_register b = netil_compute(lowering, IR_AND, lowering->scratch + 1, cells[2], cells[0]);
    return order(lowering, IR_LT, a, b);
}

static ir_register change_bit(struct netil_lowering *lowering, enum ir_op op,
                              const ir_register *cells) {
    ir_register bit =
        netil_compute(lowering, IR_SHL, lowering->scratch, netil_number(lowering, 1), cells[1]);
    if (op == IR_AND)
        bit = with(lowering, IR_XOR, lowering->scratch, bit, UINT32_MAX);
    return netil_compute(lowering, op, netil_next_slot(lowering), cells[0], bit);
}

static ir_register test_bit(struct netil_lowering *lowering, uint32_t invert,
                            const ir_register *cells) {
    ir_register bit = netil_compute(lowering, IR_SHR, lowering->scratch, cells[0], cells[1]);
    bit = with(lowering, IR_AND, lowering->scratch, bit, 1);
    if (invert)
        bit = with(lowering, IR_XOR, lowering->scratch, bit, 1);
    ir_register in_range =
        test(lowering, IR_LT, lowering->scratch + 1, cells[1], netil_number(lowering, 32));
    return choose(lowering, netil_next_slot(lowering), in_range, bit, cells[0]);
}

/* The words form one number, the top cell lowest. Their masks, if any, lie above them. */
static ir_register find_bit(struct netil_lowering *lowering, const ir_register *cells,
                            uint32_t words, bool masked) {
    ir_register found = netil_number(lowering, UINT32_MAX);
    for (uint32_t position = 0; position < words; position++) {
        uint32_t cell = words - 1 - position;
        ir_register word = cells[cell];
        if (masked)
            word = netil_compute(lowering, IR_AND, lowering->scratch, word, cells[words + cell]);
        ir_register zeros = netil_compute(lowering, IR_CLZ, lowering->scratch + 1, word, IR_ZERO);
        ir_register index = netil_compute(lowering, IR_SUB, lowering->scratch + 1,
                                          netil_number(lowering, 32 * position + 31), zeros);
        found = choose(lowering, lowering->scratch + 2, word, index, found);
    }
    return found;
}

/* hash = hash combine (hash shift count) */
static ir_register stir(struct netil_lowering *lowering, ir_register hash, enum ir_op combine,
                        enum ir_op shift, uint32_t count) {
    ir_register shifted = with(lowering, shift, lowering->scratch + 1, hash, count);
    return netil_compute(lowering, combine, lowering->scratch, hash, shifted);
}

/* Paul Hsieh's SuperFastHash of the cells as little-endian bytes, the deepest first. */
static ir_register hash_cells(struct netil_lowering *lowering, const ir_register *cells,
                              uint32_t count) {
    static const uint8_t avalanche[][2] = {{3, 5}, {4, 17}, {25, 6}};
    ir_register hash = netil_number(lowering, 4 * count);
    ir_register half = lowering->scratch + 1;
    for (uint32_t i = 0; i < count; i++) {
        hash = netil_compute(lowering, IR_ADD, lowering->scratch, hash,
                             with(lowering, IR_AND, half, cells[i], 0xffff));
        hash = stir(lowering, hash, IR_XOR, IR_SHL, 16);
        ir_register high =
            with(lowering, IR_SHL, half, with(lowering, IR_SHR, half, cells[i], 16), 11);
        hash = netil_compute(lowering, IR_XOR, lowering->scratch, hash, high);
        hash = stir(lowering, hash, IR_ADD, IR_SHR, 11);
    }
    for (size_t i = 0; i < NV_COUNT(avalanche); i++) {
        hash = stir(lowering, hash, IR_XOR, IR_SHL, avalanche[i][0]);
        hash = stir(lowering, hash, IR_ADD, IR_SHR, avalanche[i][1]);
    }
    return hash;
}

static ir_register crc_cells(struct netil_lowering *lowering, const ir_register *cells,
                             uint32_t count) {
    ir_register crc = IR_ZERO;
    for (uint32_t i = 0; i < count; i++)
        crc = netil_compute(lowering, IR_CRC_WORD, lowering->scratch, crc, cells[i]);
    return crc;
}

static ir_register add_halves(struct netil_lowering *lowering, ir_register word) {
    ir_register high = with(lowering, IR_SHR, lowering->scratch + 1, word, 16);
    ir_register low = with(lowering, IR_AND, lowering->scratch, word, 0xffff);
    return netil_compute(lowering, IR_ADD, lowering->scratch, low, high);
}

/* RFC 1624, equation 3, one term at a time. */
static ir_register edit_checksum(struct netil_lowering *lowering, bool adds,
                                 const ir_register *cells) {
    ir_register old_sum = with(lowering, IR_AND, lowering->scratch + 2, cells[0], 0xffff);
    old_sum = with(lowering, IR_XOR, lowering->scratch + 2, old_sum, 0xffff);
    ir_register term =
        adds ? cells[1] : with(lowering, IR_XOR, lowering->scratch, cells[1], UINT32_MAX);
    ir_register sum =
        netil_compute(lowering, IR_ADD, lowering->scratch, add_halves(lowering, term), old_sum);
    sum = add_halves(lowering, add_halves(lowering, sum));
    return with(lowering, IR_XOR, netil_next_slot(lowering), sum, 0xffff);
}

static ir_register compute(struct netil_lowering *lowering, const ir_register *cells,
                           uint32_t count) {
    int detail = lowering->insn->opcode->detail;
    ir_register dst = netil_next_slot(lowering);
    switch (lowering->insn->opcode->family) {
    case NETIL_NEGATE:
        return netil_compute(lowering, IR_SUB, dst, IR_ZERO, cells[0]);
    case NETIL_INVERT:
        return with(lowering, IR_XOR, dst, cells[0], UINT32_MAX);
    case NETIL_ROTATE_RIGHT:
        return netil_compute(lowering, IR_ROL, dst, cells[0],
                             netil_compute(lowering, IR_SUB, lowering->scratch, IR_ZERO, cells[1]));
    case NETIL_ORDER:
        return order(lowering, detail, cells[0], cells[1]);
    case NETIL_ORDER_MASKED:
        return order_masked(lowering, cells);
    case NETIL_CHANGE_BIT:
        return change_bit(lowering, detail, cells);
    case NETIL_TEST_BIT:
        return test_bit(lowering, (uint32_t)detail, cells);
    case NETIL_FIND_BIT:
        return find_bit(lowering, cells, count / (uint32_t)detail, detail == 2);
    case NETIL_HASH:
        return hash_cells(lowering, cells, count);
    case NETIL_CRC_CELLS:
        return crc_cells(lowering, cells, count);
    case NETIL_CHECKSUM_EDIT:
        return edit_checksum(lowering, detail, cells);
    default:
        return direct(lowering, detail, cells);
    }
}

bool netil_lower_arithmetic(struct netil_lowering *lowering) {
    const struct netil_opcode *opcode = lowering->insn->opcode;
    if (opcode->family < NETIL_DIRECT || opcode->family > NETIL_CHECKSUM_EDIT)
        return false;
    if (opcode->family == NETIL_DIRECT && opcode->detail == IR_ADD && add_symbolically(lowering))
        return true;
    ir_register cells[NETIL_MAX_STACK] = {IR_ZERO};
    uint32_t count = netil_pop_count(lowering->insn);
    pop_cells(lowering, cells, count);
    netil_push(lowering, compute(lowering, cells, count));
    return true;
}
