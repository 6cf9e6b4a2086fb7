/*
 * Where the value of each register and stack slot may come from.
 *
 * This chooses the check that an access gets, and proves none away. Were it wrong, a program would
 * fault where it should not, and still reach nothing but its own memory.
 */
#pragma once

#include "ir/xdp.h"
#include "lang/ebpf/decode.h"

enum ebpf_kind {
    EBPF_RECORD = 1 << IR_AREA_RECORD,
    EBPF_STACK = 1 << IR_AREA_STACK,
    EBPF_META = 1 << IR_AREA_META,
    EBPF_PACKET = 1 << IR_AREA_PACKET,
    EBPF_VALUE = 1 << IR_AREA_MAP,
    EBPF_AREAS = (1 << IR_AREA_COUNT) - 1,
    EBPF_CONTEXT = 1 << IR_AREA_COUNT,
    EBPF_MAP = EBPF_CONTEXT << 1,
    EBPF_FUNCTION = EBPF_CONTEXT << 2,
    EBPF_STALE = EBPF_CONTEXT << 3, /* pointed at the packet before it was resized */
    EBPF_NUMBER = EBPF_CONTEXT << 4,
};

#define EBPF_SEVERAL_MAPS UINT16_MAX
#define EBPF_SEVERAL_ADDRESSES UINT32_MAX

struct ebpf_origin {
    uint16_t kinds;
    uint16_t map;     /* of a map or a value: its number plus one */
    uint32_t address; /* if it is of the stack, the context or a function */
};

enum {
    EBPF_SLOTS = IR_FRAME_SIZE / sizeof(uint64_t)
};

/* Only the levels up to the current depth of calls are in use, and are stored. */
struct ebpf_origins {
    struct ebpf_origin arguments[BPF_REG_6];
    struct ebpf_level {
        struct ebpf_origin saved[BPF_REG_10 - BPF_REG_6];
        struct ebpf_origin loop_argument; /* of the bpf_loop() that this level has called */
        struct ebpf_origin slots[EBPF_SLOTS];
    } levels[IR_MAX_FRAMES];
};

static inline size_t ebpf_origins_size(uint32_t depth) {
    return offsetof(struct ebpf_origins, levels) + (depth + 1) * sizeof(struct ebpf_level);
}

static inline uint32_t ebpf_stack_size(uint32_t depth) {
    return (depth + 1) * IR_FRAME_SIZE;
}

/* The map that a pointer or handle is sure to belong to, or IR_ANY_MAP. */
static inline uint32_t ebpf_known_map(struct ebpf_origin origin) {
    return origin.map && origin.map != EBPF_SEVERAL_MAPS ? origin.map - 1U : IR_ANY_MAP;
}

/* The address of a pointer to the stack, the context or a function, plus `offset`; 0 if unknown. */
static inline uint32_t ebpf_known_address(struct ebpf_origin origin, int32_t offset) {
    return origin.address && origin.address != EBPF_SEVERAL_ADDRESSES
               ? origin.address + (uint32_t)offset
               : 0;
}

struct ebpf_origin ebpf_origin_of(const struct ebpf_origins *origins, uint32_t depth, unsigned reg);

/* Makes numbers of all that a level holds, or of the arguments from one on. */
void ebpf_clear_level(struct ebpf_origins *origins, uint32_t depth);
void ebpf_clear_arguments(struct ebpf_origins *origins, unsigned first);

/* Widens `into`, of ebpf_origins_size(), to cover `from`. Returns whether it changed. */
bool ebpf_merge_origins(void *into, const struct ebpf_origins *from, uint32_t depth);

/* Follows the instruction at `pc`. Jumps, exits and what a called function does are left out. */
void ebpf_advance(const struct ebpf_object *object, uint32_t pc, uint32_t depth,
                  struct ebpf_origins *origins);
