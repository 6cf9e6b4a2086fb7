/*
 * What a client and the runtime share: messages on a SOCK_SEQPACKET socket, and the layout of the
 * arena, a sealed memfd in which the client places its queues. Any change needs a new version, and
 * the runtime must go on serving the earlier ones. A refused hello may be followed by another.
 */
#pragma once

#include "netvm_vi.h"

#include <assert.h>
#include <stdatomic.h>

enum {
    NV_VI_VERSION = 1,
    NV_VI_ARENA_SIZE = 256 << 20,
    NV_VI_ALIGNMENT = 128, /* two cache lines, since processors fetch them in pairs */
    NV_VI_MAX_VIS = 4096,
    NV_VI_MAX_CQS = 64,
    NV_VI_MAX_CQ_CAPACITY = 1 << 22,
    NV_VI_MAX_REGIONS = 256,
    NV_VI_STATUS_COUNT = NETVM_VI_NO_RUNTIME + 1,
};

/* A VI's two queues, and then the other causes of a completion. */
enum nv_vi_source {
    NV_VI_SENDS,
    NV_VI_RECEIVES,
    NV_VI_CONNECTED,
    NV_VI_DISCONNECTED,
};

/* Starts the arena. A bit for each VI, and one for each word, so the NIC reads one while idle. */
struct nv_vi_doorbells {
    _Alignas(NV_VI_ALIGNMENT) _Atomic uint64_t summary;
    _Atomic uint64_t words[NV_VI_MAX_VIS / 64];
};

struct nv_vi_shared_segment {
    uint64_t address, handle;
    uint32_t length, unused;
};

/* The common case of a descriptor. Its writer sets `sequence` last, to its position plus one. */
struct nv_vi_slot {
    _Atomic uint32_t sequence;
    uint32_t op, segment_count;
    uint32_t length;
    uint64_t address, handle;
};

struct nv_vi_extension {
    uint64_t remote_address, remote_handle, operand, compare;
    struct nv_vi_shared_segment more[NETVM_VI_MAX_SEGMENTS - 1];
};

/* Followed by the slots of the sends and of the receives, then by their extensions. */
struct nv_vi_block {
    _Alignas(NV_VI_ALIGNMENT) _Atomic uint32_t is_polled; /* so no doorbell is needed */
    _Atomic uint32_t outcome; /* of connecting: 0, then the status plus one. It is a futex. */
    _Atomic uint32_t events;  /* completions so far that were not for a descriptor */
};

struct nv_vi_entry {
    _Atomic uint32_t sequence; /* as in a slot */
    uint32_t vi, length;
    uint16_t source, status;
};

/* Followed by the entries. The NIC never waits for room: the client has set aside enough. */
struct nv_vi_cq_block {
    _Alignas(NV_VI_ALIGNMENT) _Atomic uint32_t is_armed; /* for a byte on the queue's socket */
};

static_assert(sizeof(struct nv_vi_slot) == 32 && sizeof(struct nv_vi_extension) == 200 &&
                  sizeof(struct nv_vi_entry) == 16,
              "the layout is the same for all clients");

/* Asks for a cache line that the other side has, in order to write it. */
static inline void nv_vi_claim_line(const void *line) {
#ifdef __x86_64__
    /* The built-in would fetch it for reading, unless the build is for a named processor. */
    __asm__("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/* The places in a ring: a power of two. */
static inline uint32_t nv_vi_ring_size(uint32_t wanted) {
    return wanted <= 4 ? 4 : 1U << (32 - __builtin_clz(wanted - 1));
}

static inline size_t nv_vi_cq_bytes(uint32_t capacity) {
    return sizeof(struct nv_vi_cq_block) + nv_vi_ring_size(capacity) * sizeof(struct nv_vi_entry);
}

static inline size_t nv_vi_bytes(const uint32_t depths[2]) {
    return sizeof(struct nv_vi_block) +
           (nv_vi_ring_size(depths[0]) + nv_vi_ring_size(depths[1])) *
               (sizeof(struct nv_vi_slot) + sizeof(struct nv_vi_extension));
}

struct nv_vi_ring {
    struct nv_vi_slot *slots;
    struct nv_vi_extension *extensions;
    uint32_t mask;
};

static inline struct nv_vi_ring nv_vi_ring_of(struct nv_vi_block *block, const uint32_t depths[2],
                                              enum nv_vi_source queue) {
    uint32_t sizes[] = {nv_vi_ring_size(depths[0]), nv_vi_ring_size(depths[1])};
    uint32_t first = queue == NV_VI_SENDS ? 0 : sizes[0];
    struct nv_vi_slot *slots = (struct nv_vi_slot *)(block + 1);
    struct nv_vi_extension *extensions = (struct nv_vi_extension *)(slots + sizes[0] + sizes[1]);
    return (struct nv_vi_ring){slots + first, extensions + first, sizes[queue] - 1};
}

/* The bytes at the start of a VI's block that must be zero when it is created. */
static inline size_t nv_vi_zeroed_bytes(const uint32_t depths[2]) {
    return sizeof(struct nv_vi_block) +
           (nv_vi_ring_size(depths[0]) + nv_vi_ring_size(depths[1])) * sizeof(struct nv_vi_slot);
}

enum nv_vi_request_kind {
    NV_VI_HELLO,     /* with the arena; `number` is the version */
    NV_VI_REGISTER,  /* with a memfd */
    NV_VI_CREATE_CQ, /* the reply brings a socket, on which a byte ends a wait */
    NV_VI_CREATE,
    NV_VI_DEREGISTER,
    NV_VI_DESTROY_CQ,
    NV_VI_DESTROY,
    NV_VI_CONNECT,
    NV_VI_DISCONNECT,
    NV_VI_MAY_REGISTER, /* only checks the limits, before the client touches the pages */
    NV_VI_REQUEST_KINDS,
};

/* The first two fields, and the reply, stay the same in all versions. */
struct nv_vi_request {
    uint32_t kind;
    uint32_t number; /* of a VI or completion queue, which the client chooses */
    uint64_t offset; /* in the arena, or the memfd */
    uint64_t address, size, handle;
    uint32_t tag, rights;
    uint32_t capacity;
    uint32_t depths[2], cqs[2];
    uint32_t how;
    int64_t milliseconds;
    char name[NETVM_VI_MAX_ADDRESS + 1];
};

struct nv_vi_reply {
    uint64_t handle;
    uint32_t status;
    char message[244];
};

static_assert(sizeof(struct nv_vi_request) == 336 && sizeof(struct nv_vi_reply) == 256,
              "the layout is the same for all clients");

static inline const char *nv_vi_status_name(int status) {
    static const char *const names[NV_VI_STATUS_COUNT] = {
        "ok",          "invalid",   "bad_handle",   "bad_tag",     "bad_range", "bad_rights",
        "denied",      "too_long",  "not_received", "unsupported", "empty",     "disconnected",
        "link_broken", "timed_out", "refused",      "limit",       "no_runtime"};
    return status >= 0 && status < NV_VI_STATUS_COUNT ? names[status] : "unknown";
}
