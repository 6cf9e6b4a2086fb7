/* Reaching memory through the addresses of ir/xdp.h. */
#pragma once

#include "interp/interp.h"
#include "ir/xdp.h"

static inline struct ir_xdp_state *nv_xdp_state(const struct nv_machine *machine) {
    return (struct ir_xdp_state *)machine->memories[IR_DATA];
}

/* Bytes that a program asks for. `limit` is as the `target` of an access to the area. */
struct nv_range {
    enum ir_area area;
    uint32_t limit;
    uint64_t address, size;
};

/* A helper's argument, in whichever area its address lies. */
struct nv_range nv_argument_range(const struct ir_insn *insn, uint64_t address, uint64_t size);

/*
 * If the bytes are not the program's, these end the handler with a fault of `insn` and return NULL
 * or false. Bytes of a chained packet are copied to the state's `scratch` of that number.
 */
const uint8_t *nv_range_read(struct nv_machine *machine, const struct ir_insn *insn,
                             struct nv_range range, unsigned scratch);
bool nv_range_write(struct nv_machine *machine, const struct ir_insn *insn, struct nv_range range,
                    const void *bytes);

/* Whether nv_range_read() would succeed. */
bool nv_range_is_valid(const struct nv_machine *machine, struct nv_range range);

/* A value's address, an inner map's handle, or 0. */
uint64_t nv_map_find(const struct nv_machine *machine, uint32_t number, const void *key);

/* What bpf_trace_printk() does with a format of at most `size` bytes. */
int64_t nv_interp_print(struct nv_machine *machine, const struct ir_insn *insn, const char *format,
                        uint32_t size, const uint64_t *values, uint32_t count);
