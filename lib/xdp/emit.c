/* The parts: each step's instructions, and the ways in and out. */
#include "xdp/emitter.h"

#include <endian.h>
#include <stdlib.h>

enum {
    DATA = BPF_REG_8,
    DATA_END = BPF_REG_9,
    GATE = BPF_REG_3,
};

static struct xdp_jump jump_to(const struct xdp_emitter *emitter, xdp_place to) {
    const struct xdp_flow *flow = emitter->registers.flow;
    if (to >= XDP_FIRST_OUTCOME)
        return (struct xdp_jump){.value = to, .returns = true};
    if (xdp_stays_in_part(flow, emitter->registers.at, to - 1))
        return (struct xdp_jump){.value = to - 1};
    return (struct xdp_jump){.value = flow->points[to - 1].gate, .returns = true};
}

void xdp_aim_at(struct xdp_emitter *emitter, uint32_t insn, xdp_place to) {
    struct xdp_jump jump = jump_to(emitter, to);
    jump.insn = insn;
    nv_push(&emitter->jumps, jump);
}

static void save_for(struct xdp_emitter *emitter, xdp_place to) {
    if (to && to < XDP_FIRST_OUTCOME)
        xdp_save_for(&emitter->registers, to - 1);
}

static void go(struct xdp_emitter *emitter, xdp_place to) {
    struct xdp_jump jump = jump_to(emitter, to);
    save_for(emitter, to);
    if (jump.returns)
        xdp_op_return(emitter->object, jump.value);
    else
        xdp_aim_at(emitter, xdp_op_goto(emitter->object), to);
}

static void branch(struct xdp_emitter *emitter, const struct xdp_step *step) {
    static const uint8_t codes[IR_CONDITION_COUNT] = {
        [IR_EQ] = BPF_JEQ,         [IR_NE] = BPF_JNE,         [IR_LT] = BPF_JLT,
        [IR_LE] = BPF_JLE,         [IR_GT] = BPF_JGT,         [IR_GE] = BPF_JGE,
        [IR_LT_SIGNED] = BPF_JSLT, [IR_LE_SIGNED] = BPF_JSLE, [IR_GT_SIGNED] = BPF_JSGT,
        [IR_GE_SIGNED] = BPF_JSGE};
    uint8_t code = BPF_JMP32 | codes[step->op];
    save_for(emitter, step->to);
    xdp_register a = xdp_read(&emitter->registers, step->a);
    xdp_aim_at(emitter,
               step->b.is_variable
                   ? xdp_op_jump(emitter->object, code, a, xdp_read(&emitter->registers, step->b))
                   : xdp_op_jump_number(emitter->object, code, a, step->b.number),
               step->to);
}

static void compute(struct xdp_emitter *emitter, const struct xdp_step *step) {
    static const uint8_t codes[IR_OP_COUNT] = {
        [IR_ADD] = BPF_ADD, [IR_SUB] = BPF_SUB, [IR_MUL] = BPF_MUL, [IR_DIV] = BPF_DIV,
        [IR_MOD] = BPF_MOD, [IR_AND] = BPF_AND, [IR_OR] = BPF_OR,   [IR_XOR] = BPF_XOR,
        [IR_SHL] = BPF_LSH, [IR_SHR] = BPF_RSH, [IR_SAR] = BPF_ARSH};
    struct xdp_registers *registers = &emitter->registers;
    if (!xdp_is_live(registers->flow, registers->at + 1, step->dst.number) &&
        !registers->steps->variables.items[step->dst.number].is_carried)
        return;
    xdp_register result = xdp_take_with(registers, step->a);
    if (step->op == IR_BSWAP)
        xdp_op_number(emitter->object,
                      BPF_ALU | BPF_END | (BYTE_ORDER == BIG_ENDIAN ? BPF_TO_LE : BPF_TO_BE),
                      result, 32);
    else if (step->b.is_variable)
        xdp_op(emitter->object, BPF_ALU | codes[step->op], result, xdp_read(registers, step->b));
    else if (step->op != IR_MOVE)
        xdp_op_number(emitter->object, BPF_ALU | codes[step->op], result, step->b.number);
    xdp_define(registers, step->dst, result);
}

static void find_packet(struct xdp_emitter *emitter) {
    if (emitter->has_packet)
        return;
    xdp_op_memory(emitter->object, BPF_LDX, sizeof(uint32_t), XDP_CONTEXT,
                  offsetof(struct xdp_md, data), DATA);
    xdp_op_memory(emitter->object, BPF_LDX, sizeof(uint32_t), XDP_CONTEXT,
                  offsetof(struct xdp_md, data_end), DATA_END);
    emitter->has_packet = true;
    emitter->checked = 0;
}

/* Takes a register only while it runs. */
static void check_packet(struct xdp_emitter *emitter, xdp_register from, uint32_t size,
                         xdp_place to) {
    xdp_register end = xdp_take(&emitter->registers);
    xdp_op(emitter->object, BPF_ALU64 | BPF_MOV, end, from);
    xdp_op_number(emitter->object, BPF_ALU64 | BPF_ADD, end, size);
    xdp_aim_at(emitter, xdp_op_jump(emitter->object, BPF_JMP | BPF_JGT, end, DATA_END), to);
    emitter->registers.taken &= ~(1U << end);
}

static struct xdp_pointer start_of(struct xdp_emitter *emitter, uint32_t memory) {
    if (memory == XDP_PACKET) {
        find_packet(emitter);
        return (struct xdp_pointer){DATA, 0};
    }
    if (memory < XDP_FIRST_GLOBAL)
        return (struct xdp_pointer){XDP_STATE, memory == XDP_INFO ? XDP_SCRATCH_SIZE : 0};
    xdp_register base = xdp_take(&emitter->registers);
    xdp_op_address(emitter->object, base, XDP_GLOBAL, memory - XDP_FIRST_GLOBAL);
    return (struct xdp_pointer){base, 0};
}

/* Checks an access of the step, and keeps one register for it at most. */
static struct xdp_pointer reach(struct xdp_emitter *emitter, const struct xdp_step *step,
                                uint32_t memory, xdp_value address) {
    struct xdp_registers *registers = &emitter->registers;
    uint32_t taken = registers->taken;
    uint32_t fixed = address.number + step->offset;
    struct xdp_pointer start = start_of(emitter, memory);
    if (!address.is_variable && fixed + step->size <= INT16_MAX) {
        if (memory == XDP_PACKET && fixed + step->size > emitter->checked)
            check_packet(emitter, DATA, emitter->checked = fixed + step->size, step->to);
        return (struct xdp_pointer){start.base, start.offset + (int32_t)fixed};
    }
    xdp_register sum = xdp_take_with(registers, address);
    if (step->offset)
        xdp_op_number(emitter->object, BPF_ALU | BPF_ADD, sum, step->offset);
    xdp_aim_at(emitter,
               xdp_op_jump_number(emitter->object, BPF_JMP | BPF_JGT, sum,
                                  xdp_memory_size(registers->steps, memory) - step->size),
               step->to);
    xdp_op(emitter->object, BPF_ALU64 | BPF_ADD, sum, start.base);
    registers->taken = taken | 1U << sum;
    if (memory == XDP_PACKET)
        check_packet(emitter, sum, step->size, step->to);
    return (struct xdp_pointer){sum, start.offset};
}

static void order_bytes(struct xdp_emitter *emitter, const struct xdp_step *step,
                        xdp_register value) {
    if (step->is_big_endian && step->size > 1)
        xdp_op_number(emitter->object, BPF_ALU | BPF_END | BPF_TO_BE, value, 8 * step->size);
}

static void load(struct xdp_emitter *emitter, const struct xdp_step *step) {
    struct xdp_pointer from = reach(emitter, step, step->memory, step->a);
    xdp_register result = from.base < XDP_HOLDERS ? from.base : xdp_take(&emitter->registers);
    xdp_op_memory(emitter->object, BPF_LDX, step->size, from.base, from.offset, result);
    order_bytes(emitter, step, result);
    xdp_define(&emitter->registers, step->dst, result);
}

static void store(struct xdp_emitter *emitter, const struct xdp_step *step) {
    struct xdp_pointer to = reach(emitter, step, step->memory, step->a);
    xdp_register value = xdp_take_with(&emitter->registers, step->b);
    order_bytes(emitter, step, value);
    xdp_op_memory(emitter->object, BPF_STX, step->size, to.base, to.offset, value);
}

void xdp_move_bytes(struct xdp_emitter *emitter, struct xdp_pointer to, struct xdp_pointer from,
                    uint32_t size) {
    xdp_register piece = xdp_take(&emitter->registers);
    for (uint32_t done = 0, width = XDP_WIDEST_ACCESS; done < size; done += width) {
        while (width > size - done)
            width /= 2;
        xdp_op_memory(emitter->object, BPF_LDX, width, from.base, from.offset + (int32_t)done,
                      piece);
        xdp_op_memory(emitter->object, BPF_STX, width, to.base, to.offset + (int32_t)done, piece);
    }
}

static void move(struct xdp_emitter *emitter, const struct xdp_step *step) {
    struct xdp_pointer from = reach(emitter, step, step->source, step->b);
    xdp_move_bytes(emitter, reach(emitter, step, step->memory, step->a), from, step->size);
}

static void count(struct xdp_emitter *emitter, const struct xdp_step *step) {
    struct xdp_pointer counter = reach(emitter, step, step->memory, step->a);
    xdp_op_atomic(emitter->object, BPF_ADD, sizeof(uint64_t), counter.base, counter.offset,
                  xdp_read(&emitter->registers, step->b));
}

static void clear_info(struct xdp_emitter *emitter) {
    for (uint32_t at = 0; at < emitter->registers.steps->info_size; at += XDP_WIDEST_ACCESS)
        xdp_op_memory(emitter->object, BPF_ST, XDP_WIDEST_ACCESS, XDP_STATE,
                      (int32_t)(XDP_SCRATCH_SIZE + at), 0);
}

static void length(struct xdp_emitter *emitter, const struct xdp_step *step) {
    find_packet(emitter);
    xdp_register result = xdp_take(&emitter->registers);
    xdp_op(emitter->object, BPF_ALU64 | BPF_MOV, result, DATA_END);
    xdp_op(emitter->object, BPF_ALU64 | BPF_SUB, result, DATA);
    xdp_op(emitter->object, BPF_ALU | BPF_MOV, result, result);
    xdp_define(&emitter->registers, step->dst, result);
}

static void emit_step(struct xdp_emitter *emitter, const struct xdp_step *step) {
    static void (*const plain[])(struct xdp_emitter *, const struct xdp_step *) = {
        [XDP_STEP_COMPUTE] = compute, [XDP_STEP_BRANCH] = branch, [XDP_STEP_LOAD] = load,
        [XDP_STEP_STORE] = store,     [XDP_STEP_MOVE] = move,     [XDP_STEP_LENGTH] = length,
        [XDP_STEP_COUNT] = count};
    emitter->registers.taken = 0;
    if (step->kind == XDP_STEP_JUMP)
        go(emitter, step->to);
    else if (step->kind == XDP_STEP_CLEAR_INFO)
        clear_info(emitter);
    else if (step->kind < NV_COUNT(plain) && plain[step->kind])
        plain[step->kind](emitter, step);
    else
        xdp_emit_call(emitter, step);
}

/* A binary search. The part's own first gate comes last, and needs no jump. */
static void go_to_gate(struct xdp_emitter *emitter, uint32_t first, uint32_t end, bool is_last) {
    if (end - first > 1) {
        uint32_t middle = first + (end - first) / 2;
        uint32_t below = xdp_op_jump_number(emitter->object, BPF_JMP32 | BPF_JLT, GATE, middle);
        go_to_gate(emitter, middle, end, false);
        xdp_aim_here(emitter->object, below);
        go_to_gate(emitter, first, middle, is_last);
    } else if (!is_last) {
        nv_push(&emitter->jumps,
                (struct xdp_jump){xdp_op_goto(emitter->object),
                                  emitter->registers.flow->gates.items[first], false});
    }
}

static int compare_jumps(const void *first, const void *second) {
    const struct xdp_jump *a = first;
    const struct xdp_jump *b = second;
    if (a->returns != b->returns)
        return a->returns - b->returns;
    return (a->value > b->value) - (a->value < b->value);
}

static void finish_jumps(struct xdp_emitter *emitter) {
    if (emitter->jumps.failed || emitter->starts.failed)
        return;
    qsort(emitter->jumps.items, emitter->jumps.count, sizeof(struct xdp_jump), compare_jumps);
    uint32_t target = 0;
    nv_each (jump, &emitter->jumps) {
        if (!jump->returns) {
            target = emitter->starts.items[jump->value];
        } else if (jump == emitter->jumps.items || compare_jumps(jump - 1, jump) != 0) {
            target = emitter->object->code.count;
            xdp_op_return(emitter->object, jump->value);
        }
        xdp_aim(emitter->object, jump->insn, target);
    }
    emitter->jumps.count = 0;
}

static void emit_part(struct xdp_emitter *emitter, const struct xdp_part *part) {
    struct xdp_registers *registers = &emitter->registers;
    const struct xdp_flow *flow = registers->flow;
    xdp_begin_function(emitter->object, XDP_OWN "part", false);
    xdp_op(emitter->object, BPF_ALU64 | BPF_MOV, XDP_CONTEXT, BPF_REG_1);
    xdp_op(emitter->object, BPF_ALU64 | BPF_MOV, XDP_STATE, BPF_REG_2);
    xdp_aim_at(emitter, xdp_op_jump_number(emitter->object, BPF_JMP | BPF_JEQ, XDP_STATE, 0),
               XDP_CANNOT_FAIL);
    bool is_last = part->end == registers->steps->list.count;
    go_to_gate(emitter, part->first_gate, is_last ? flow->gates.count : part[1].first_gate, true);
    for (uint32_t at = part->first; at < part->end; at++) {
        const struct xdp_step *step = &registers->steps->list.items[at];
        if (flow->points[at].is_target) {
            xdp_forget_registers(registers);
            emitter->has_packet = false;
        }
        registers->at = at;
        nv_push(&emitter->starts, emitter->object->code.count);
        xdp_note_line(emitter->object, step->line);
        emit_step(emitter, step);
        if (step->kind == XDP_STEP_JUMP || !flow->points[at + 1].is_target)
            continue;
        if (at + 1 == part->end)
            go(emitter, part->end + 1);
        else
            xdp_save_for(registers, at + 1);
    }
    finish_jumps(emitter);
}

void xdp_emit_parts(const struct xdp_steps *steps, const struct xdp_flow *flow,
                    const struct xdp_frame *frame) {
    struct xdp_emitter emitter = {{.steps = steps, .flow = flow}, steps->object, .frame = frame};
    nv_each (part, &flow->parts)
        emit_part(&emitter, part);
    steps->object->failed |= emitter.jumps.failed || emitter.starts.failed;
    free(emitter.jumps.items);
    free(emitter.starts.items);
}
