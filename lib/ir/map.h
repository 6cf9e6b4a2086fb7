/*
 * An eBPF map as one replica of a program sees it.
 *
 * Its values lie in one block of equal slots that never moves. A program's pointer to a value holds
 * the numbers of the map and the slot, and an offset; the engines check all three at each access. A
 * pointer to a deleted value thus still reaches that slot, and never anything else.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    NV_MAX_MAPS = 4095,                /* with the inner maps that are made while running */
    NV_MAX_OWN_MAPS = NV_MAX_MAPS - 3, /* without those that helpers use */
    NV_MAX_MAP_SLOTS = 1 << 28,
    NV_MAX_MAP_ENTRIES = NV_MAX_MAP_SLOTS / 2,
    NV_MAX_KEY_SIZE = 512,
    NV_MAX_VALUE_SIZE = 1 << 23,
};

#define NV_NO_SLOT UINT32_MAX

/*
 * What the slots of each type hold:
 *   array, per-CPU array   slot N is key N; the stride is the value's size rounded up to 8.
 * Programs find and use them without `lookup`. program array          a uint32_t: the number of one
 * of the object's programs array or hash of maps  a uint32_t: the inner map's number in the
 * machine's `maps` devmap, devmap hash    the interface's index first, which is 0 in a slot that is
 * not in use Slots are aligned to 8. In a per-CPU map they are this replica's own.
 */
struct nv_map {
    uint8_t *values;
    uint32_t slot_count; /* 0 for a ring buffer, and for a number that is not in use */
    uint32_t stride, key_size, value_size;
    uint32_t type;     /* enum bpf_map_type; 0 for a number that is not in use */
    bool is_read_only; /* to programs; the engines then call neither `update` nor `remove` */
    void *state;       /* for the functions below */

    /*
     * These run on the replica's lcore. Keys and values need not be aligned, and may lie in a map,
     * even this one. Errors are the kernel's, as negative errno values. A function that the type
     * does not offer to programs is NULL.
     */
    uint32_t (*lookup)(const struct nv_map *map, const void *key); /* a slot, or NV_NO_SLOT */
    int (*update)(const struct nv_map *map, const void *key, const void *value, uint64_t flags);
    int (*remove)(const struct nv_map *map, const void *key);

    /* Of a ring buffer. The engines keep a reserved record themselves until it is submitted. */
    bool (*reserve)(const struct nv_map *map, uint32_t size); /* whether one would fit now */
    int (*output)(const struct nv_map *map, const void *bytes, uint32_t size);
    uint64_t (*query)(const struct nv_map *map, uint64_t flags); /* as bpf_ringbuf_query() */
};
