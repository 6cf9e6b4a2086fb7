/* Appends eBPF instructions to an object. */
#pragma once

#include "xdp/object.h"

typedef uint8_t xdp_register;

/* `code` is an operation and a class, such as BPF_ADD | BPF_ALU. */
void xdp_op(struct xdp_object *object, uint8_t code, xdp_register dst, xdp_register source);
void xdp_op_number(struct xdp_object *object, uint8_t code, xdp_register dst, uint32_t number);

/* `code` is BPF_LDX, BPF_STX or BPF_ST; for the last, `value` is a number. */
void xdp_op_memory(struct xdp_object *object, uint8_t code, uint32_t size, xdp_register base,
                   int32_t offset, uint32_t value);
void xdp_op_atomic(struct xdp_object *object, int32_t operation, uint32_t size, xdp_register base,
                   int32_t offset, xdp_register value);

/* These give the jump's position, for xdp_aim(). */
uint32_t xdp_op_jump(struct xdp_object *object, uint8_t code, xdp_register a, xdp_register b);
uint32_t xdp_op_jump_number(struct xdp_object *object, uint8_t code, xdp_register a, uint32_t b);
void xdp_aim(struct xdp_object *object, uint32_t jump, uint32_t target);

static inline uint32_t xdp_op_goto(struct xdp_object *object) {
    return xdp_op_jump_number(object, BPF_JMP | BPF_JA, 0, 0);
}

static inline void xdp_aim_here(struct xdp_object *object, uint32_t jump) {
    xdp_aim(object, jump, object->code.count);
}

/* Loads the address of a map or global. */
void xdp_op_address(struct xdp_object *object, xdp_register dst, enum xdp_symbol_kind kind,
                    uint32_t index);
void xdp_op_call(struct xdp_object *object, uint32_t function);
void xdp_op_helper(struct xdp_object *object, enum bpf_func_id helper);
void xdp_op_exit(struct xdp_object *object);
void xdp_op_return(struct xdp_object *object, uint32_t number);

/* Puts in R0 the address of an array's first value. Gives the jump that is taken without one. */
uint32_t xdp_op_first_value(struct xdp_object *object, uint32_t map);

/* Adds 1 to the 64 bits that R0 points at. */
void xdp_op_increment(struct xdp_object *object, int32_t offset);
