#include "xdp/assemble.h"

static uint32_t append(struct xdp_object *object, uint8_t code, xdp_register dst,
                       xdp_register source, int32_t offset, uint32_t number) {
    nv_push(&object->code, (struct bpf_insn){code, dst, source, (int16_t)offset, (int32_t)number});
    return object->code.count - 1;
}

void xdp_op(struct xdp_object *object, uint8_t code, xdp_register dst, xdp_register source) {
    append(object, code | BPF_X, dst, source, 0, 0);
}

void xdp_op_number(struct xdp_object *object, uint8_t code, xdp_register dst, uint32_t number) {
    append(object, code, dst, 0, 0, number);
}

static uint8_t size_code(uint32_t size) {
    return size == 1 ? BPF_B : size == 2 ? BPF_H : size == 4 ? BPF_W : BPF_DW;
}

void xdp_op_memory(struct xdp_object *object, uint8_t code, uint32_t size, xdp_register base,
                   int32_t offset, uint32_t value) {
    uint8_t whole = code | BPF_MEM | size_code(size);
    if (code == BPF_LDX)
        append(object, whole, value, base, offset, 0);
    else if (code == BPF_STX)
        append(object, whole, base, value, offset, 0);
    else
        append(object, whole, base, 0, offset, value);
}

void xdp_op_atomic(struct xdp_object *object, int32_t operation, uint32_t size, xdp_register base,
                   int32_t offset, xdp_register value) {
    append(object, BPF_STX | BPF_ATOMIC | size_code(size), base, value, offset, operation);
}

uint32_t xdp_op_jump(struct xdp_object *object, uint8_t code, xdp_register a, xdp_register b) {
    return append(object, code | BPF_X, a, b, 0, 0);
}

uint32_t xdp_op_jump_number(struct xdp_object *object, uint8_t code, xdp_register a, uint32_t b) {
    return append(object, code, a, 0, 0, b);
}

void xdp_aim(struct xdp_object *object, uint32_t jump, uint32_t target) {
    if (!object->code.failed)
        object->code.items[jump].off = (int16_t)(target - jump - 1);
}

void xdp_op_address(struct xdp_object *object, xdp_register dst, enum xdp_symbol_kind kind,
                    uint32_t index) {
    if (xdp_object_failed(object))
        return;
    *(kind == XDP_MAP ? &object->maps.items[index].is_used
                      : &object->globals.items[index].is_used) = true;
    nv_push(&object->references, (struct xdp_reference){object->code.count, kind, index});
    append(object, BPF_LD | BPF_DW, dst, 0, 0, 0);
    append(object, 0, 0, 0, 0, 0);
}

void xdp_op_call(struct xdp_object *object, uint32_t function) {
    nv_push(&object->references,
            (struct xdp_reference){object->code.count, XDP_FUNCTION, function});
    append(object, BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_CALL, 0, -1);
}

void xdp_op_helper(struct xdp_object *object, enum bpf_func_id helper) {
    append(object, BPF_JMP | BPF_CALL, 0, 0, 0, helper);
}

void xdp_op_exit(struct xdp_object *object) {
    append(object, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}

void xdp_op_return(struct xdp_object *object, uint32_t number) {
    xdp_op_number(object, BPF_ALU | BPF_MOV, BPF_REG_0, number);
    xdp_op_exit(object);
}

uint32_t xdp_op_first_value(struct xdp_object *object, uint32_t map) {
    const int32_t key = -(int32_t)sizeof(uint32_t);
    xdp_op_memory(object, BPF_ST, sizeof(uint32_t), BPF_REG_10, key, 0);
    xdp_op(object, BPF_ALU64 | BPF_MOV, BPF_REG_2, BPF_REG_10);
    xdp_op_number(object, BPF_ALU64 | BPF_ADD, BPF_REG_2, key);
    xdp_op_address(object, BPF_REG_1, XDP_MAP, map);
    xdp_op_helper(object, BPF_FUNC_map_lookup_elem);
    return xdp_op_jump_number(object, BPF_JMP | BPF_JEQ, BPF_REG_0, 0);
}

void xdp_op_increment(struct xdp_object *object, int32_t offset) {
    xdp_op_memory(object, BPF_LDX, sizeof(uint64_t), BPF_REG_0, offset, BPF_REG_1);
    xdp_op_number(object, BPF_ALU64 | BPF_ADD, BPF_REG_1, 1);
    xdp_op_memory(object, BPF_STX, sizeof(uint64_t), BPF_REG_0, offset, BPF_REG_1);
}
