/*
 * Two endpoints of the VI transport on a simulated link, with a simulated clock. The rig stands in
 * for the VI NIC, and asserts that the transport keeps to lib/vi/link.h.
 */
#pragma once

#include "harness.h"
#include "vi/wire/endpoint.h"

#define MICROSECOND 1000ULL
#define MILLISECOND 1000000ULL
#define TIMEOUT (2000 * MILLISECOND)
#define HANDLE 0x1122334455667788ULL
#define BASE 0x7f0000001000ULL

enum {
    REGION_SIZE = NETVM_VI_MAX_MESSAGE + 4096,
    MOST_DESCRIPTORS = 1024,
    MOST_VIS = 3,
    MOST_ON_LINK = 4096,
};

/* A descriptor's one segment is a heap block of its exact size, which the rig frees. */
struct entry {
    struct nv_vi_work work;
    uint8_t *bytes;
    bool is_deregistered;
    enum netvm_vi_status status;
    uint32_t length;
};

struct queue {
    struct entry entries[MOST_DESCRIPTORS];
    uint32_t posted, taken, completed;
};

struct nv_vi {
    struct nv_vi_link *link;
    const char *serves;
    bool is_connected, is_awake;
    enum netvm_vi_status ending;
    struct queue sends, receives;
    uint8_t *region; /* at BASE, under HANDLE */
    unsigned rights;
};

struct nv_vi_nic {
    struct nv_wire_settings settings;
    struct nv_vi_provider provider;
    struct nv_wire_endpoint *endpoint;
    struct nv_vi vis[MOST_VIS];
};

struct flight {
    uint8_t *bytes;
    uint32_t size, to;
    uint64_t arrival;
};

struct rig {
    struct nv_vi_nic sides[2];
    uint64_t seed, now, delay;
    uint32_t loses, repeats, reorders, damages; /* percent */
    uint32_t largest;                           /* frame that passes, or 0 */
    void (*meddle)(struct rig *rig, struct flight *flight);
    struct flight link[MOST_ON_LINK];
    uint32_t on_link;
    uint64_t frames, bytes;
};

struct rig *rig_create(uint64_t seed, uint32_t first_mtu, uint32_t second_mtu);
void rig_destroy(struct rig *rig);
/* As if its runtime had been killed and started again. */
void rig_restart(struct rig *rig, int side);

void rig_dial(struct rig *rig, int side, int vi, const char *name, unsigned role);
void rig_disconnect(struct nv_vi *vi);
/* Connects the VIs of that number, the first side's as the client. */
void rig_connect(struct rig *rig, int vi);
/* The segment gets random bytes. */
struct entry *rig_post(struct rig *rig, struct nv_vi *vi, struct nv_vi_work work);

/* Lets both sides work, and moves the clock a little. */
void rig_step(struct rig *rig);
void rig_run(struct rig *rig, uint64_t span);

#define RIG_UNTIL(rig, condition)                                                                  \
    for (uint64_t deadline = (rig)->now + 100 * TIMEOUT; !(condition); rig_step(rig))              \
    assert_true((rig)->now < deadline)

static inline uint64_t rig_events(const struct rig *rig, int side, enum nv_wire_event event) {
    return nv_wire_counters(rig->sides[side].endpoint)->events[event];
}

static inline uint64_t rig_frames(const struct rig *rig, int side, enum nv_wire_verdict verdict) {
    return nv_wire_counters(rig->sides[side].endpoint)->frames[verdict];
}
