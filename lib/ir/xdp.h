/*
 * The addresses that an XDP program sees. None is the host's: each names an area and an offset.
 *
 * An instruction says which area its pointer comes from, and faults unless the bytes lie in that
 * area. Safety rests on this check alone, not on what the front end has worked out.
 */
#pragma once

#include "ir/ir.h"
#include "ir/map.h"

/* In the order of their addresses. */
enum ir_area {
    IR_AREA_RECORD, /* reserved in a ring buffer */
    IR_AREA_STACK,  /* its first `target` bytes */
    IR_AREA_META,
    IR_AREA_PACKET,
    IR_AREA_MAP, /* one value of map `target` */
    IR_AREA_COUNT,
};

extern const char *const ir_area_names[IR_AREA_COUNT];

#define IR_ANY_MAP UINT32_MAX

enum {
    IR_NULL_END = 1 << 24,
    IR_MAP_HANDLES = 0x08000000,      /* plus the map's number */
    IR_FUNCTION_HANDLES = 0x10000000, /* plus its first instruction */
    IR_CONTEXT_ADDRESS = 0x20000000,
    IR_RECORD_ADDRESS = 0x30000000,
    IR_STACK_ADDRESS = 0x40000000,
    IR_META_ADDRESS = 0x50000000, /* no metadata reaches this far back */
    /* Of the first byte, wherever that is by now. It fits the context's 32-bit fields. */
    IR_PACKET_ADDRESS = 0x60000000,

    IR_RECORD_SHIFT = 20,
    IR_SLOT_SHIFT = 24,
    IR_MAP_SHIFT = 52,
};

static inline uint64_t ir_value_address(uint32_t map, uint32_t slot) {
    return ((uint64_t)map + 1) << IR_MAP_SHIFT | (uint64_t)slot << IR_SLOT_SHIFT;
}

enum {
    IR_FRAME_SIZE = 512,
    IR_MAX_FRAMES = 8,
    IR_STACK_SIZE = IR_MAX_FRAMES * IR_FRAME_SIZE,
    IR_HEADROOM = 216,  /* what Linux leaves for headers and metadata */
    IR_MAX_RECORDS = 4, /* reserved at one time */
    IR_MAX_RECORD_SIZE = 1 << 16,
    IR_LONGEST_RANGE = 1 << 18, /* of a chained packet, that a helper can take */
};

/* Helpers of our own, after the kernel's numbers. */
enum {
    IR_HELPER_TAIL_CALL_TARGET = 1 << 16, /* (map, index): a program's number, or -1 */
    IR_HELPER_BROADCASTS_TO,              /* (interface): whether it is to get a copy */
};

/* Such as "bpf_redirect", or "" for a number that Linux is not known to use. */
const char *ir_helper_name(uint32_t helper);

/* The program's data memory. It clears what it uses of `run` for each packet. */
struct ir_xdp_state {
    uint8_t stack[IR_STACK_SIZE];
    struct ir_xdp_run {
        uint32_t meta_size;
        int32_t head_growth;
        uint32_t own_headroom; /* bytes before the packet that were part of it */
        uint32_t redirect;     /* an interface's index, or 0 */
        uint32_t broadcast;    /* a map's handle, or 0 */
        uint32_t excluded;     /* from the broadcast */
        uint32_t ingress;
        uint32_t record_sizes[IR_MAX_RECORDS];
    } run;
    uint32_t record_maps[IR_MAX_RECORDS];
    uint8_t meta[IR_HEADROOM]; /* the metadata is its end */
    uint8_t records[IR_MAX_RECORDS][IR_MAX_RECORD_SIZE];
    uint8_t scratch[2][IR_LONGEST_RANGE];
};
