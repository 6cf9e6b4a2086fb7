/*
 * Records take as much room as in the kernel, so the same ones fit. One that passes the ring's end
 * runs on into a second half of the memory, and is thus in one piece.
 */
#include "maps/ring.h"

#include "base/clock.h"
#include "maps/kind.h"

#include <stdatomic.h>

enum {
    SMALLEST_RING = 4096,
    LARGEST_RING = 1 << 30,
    /* In the kernel, the reader of a perf event array chooses this. */
    PERF_RING = 1 << 20,
    FULL_MICROSECONDS = 100,
};

struct ring {
    struct nv_store base;
    uint32_t capacity;
    bool is_patient;
    _Alignas(128) _Atomic uint64_t produced;
    _Atomic uint64_t lost;
    uint64_t consumed_before; /* as the program last saw it */
    _Alignas(128) _Atomic uint64_t consumed;
};

static uint64_t room_for(uint32_t size) {
    return NV_ROUND_UP(BPF_RINGBUF_HDR_SZ + (uint64_t)size, 8);
}

static uint8_t *record_at(const struct ring *ring, uint64_t position) {
    return ring->base.memory + (position & (ring->capacity - 1));
}

static bool reserve(const struct nv_map *map, uint32_t size) {
    struct ring *ring = map->state;
    const uint64_t end = ring->produced + room_for(size);
    while (end - ring->consumed_before >= ring->capacity) {
        ring->consumed_before = ring->consumed;
        if (end - ring->consumed_before < ring->capacity)
            break;
        if (!ring->is_patient || room_for(size) >= ring->capacity) {
            atomic_store_explicit(&ring->lost, ring->lost + 1, memory_order_relaxed);
            return false;
        }
        nv_sleep_microseconds(FULL_MICROSECONDS);
    }
    return true;
}

static int output(const struct nv_map *map, const void *bytes, uint32_t size) {
    struct ring *ring = map->state;
    if (!reserve(map, size))
        return map->type == BPF_MAP_TYPE_RINGBUF ? -EAGAIN : -ENOSPC;
    uint8_t *record = record_at(ring, ring->produced);
    memcpy(record, &size, sizeof size);
    if (size)
        memcpy(record + BPF_RINGBUF_HDR_SZ, bytes, size);
    atomic_store_explicit(&ring->produced, ring->produced + room_for(size), memory_order_release);
    return 0;
}

static uint64_t query(const struct nv_map *map, uint64_t flags) {
    const struct ring *ring = map->state;
    switch (flags) {
    case BPF_RB_AVAIL_DATA:
        return ring->produced - ring->consumed;
    case BPF_RB_RING_SIZE:
        return ring->capacity;
    case BPF_RB_CONS_POS:
        return ring->consumed;
    case BPF_RB_PROD_POS:
        return ring->produced;
    default:
        return 0;
    }
}

const void *nv_records_peek(const struct nv_store *store, uint32_t *size) {
    const struct ring *ring = store->view.state;
    if (ring->consumed == ring->produced)
        return NULL;
    *size = nv_load32(record_at(ring, ring->consumed));
    return record_at(ring, ring->consumed) + BPF_RINGBUF_HDR_SZ;
}

void nv_records_consume(struct nv_store *store) {
    struct ring *ring = store->view.state;
    uint64_t next = ring->consumed + room_for(nv_load32(record_at(ring, ring->consumed)));
    atomic_store_explicit(&ring->consumed, next, memory_order_release);
}

uint64_t nv_records_lost(const struct nv_store *store) {
    return ((const struct ring *)store)->lost;
}

void nv_records_make_patient(struct nv_store *store) {
    ((struct ring *)store)->is_patient = true;
}

static bool check(const struct nv_map_shape *shape, struct nv_error *error) {
    return shape->type != BPF_MAP_TYPE_RINGBUF ||
           (shape->max_entries && shape->max_entries <= LARGEST_RING) ||
           nv_fail(error, "a ring buffer has from 1 to %d bytes, not %u", LARGEST_RING,
                   shape->max_entries);
}

/* Rounded up as libbpf does. */
static uint32_t capacity_of(const struct nv_map_shape *shape) {
    uint32_t capacity = SMALLEST_RING;
    while (capacity < (shape->type == BPF_MAP_TYPE_RINGBUF ? shape->max_entries : PERF_RING))
        capacity *= 2;
    return capacity;
}

static uint64_t bytes(const struct nv_map_shape *shape) {
    return 2ULL * capacity_of(shape);
}

static void start(struct nv_store *store) {
    ((struct ring *)store)->capacity = capacity_of(&store->shape);
    store->view.reserve = reserve;
    store->view.output = output;
    store->view.query = query;
}

const struct nv_store_kind nv_ring_kind = {
    .size = sizeof(struct ring), .check = check, .bytes = bytes, .start = start};
