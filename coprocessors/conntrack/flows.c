#include "conntrack/flows.h"

#include <rte_malloc.h>
#include <rte_prefetch.h>

enum {
    REAPED_PER_CALL = 2, /* more than a call can create, so a backlog shrinks */
    /* Deadlines are rounded up by at most this part of the timeout; see nv_flows_refresh(). */
    ROUNDING_DIVISOR = 16,
};

static size_t slots_bytes(uint32_t capacity) {
    return ((size_t)capacity + NV_TIMER_COUNT) * sizeof(struct nv_flow);
}

size_t nv_flows_bytes(uint32_t capacity) {
    return nv_hash_bytes(NV_FLOW_KEY_WORDS, capacity) + slots_bytes(capacity);
}

static struct nv_flow *queue_of(const struct nv_flows *flows, uint32_t timer) {
    return &flows->slots[flows->settings.capacity + timer];
}

bool nv_flows_open(struct nv_flows *flows, const struct nv_flows_settings *settings, int socket,
                   struct nv_error *error) {
    *flows = (struct nv_flows){.settings = *settings};
    flows->slots = nv_dpdk_alloc(slots_bytes(settings->capacity), socket, error);
    if (flows->slots)
        flows->hash = nv_hash_create(NV_FLOW_KEY_WORDS, settings->capacity, socket, error);
    if (!flows->hash) {
        rte_free(flows->slots);
        return false;
    }
    for (uint32_t timer = 0; timer < NV_TIMER_COUNT; timer++) {
        struct nv_flow *queue = queue_of(flows, timer);
        queue->earlier = queue->later = nv_flow_number(flows, queue);
        queue->deadline = UINT64_MAX;
        flows->rounding[timer] =
            rte_align64prevpow2(settings->timeouts[timer] / ROUNDING_DIVISOR) - 1;
    }
    return true;
}

void nv_flows_close(struct nv_flows *flows) {
    rte_hash_free(flows->hash);
    rte_free(flows->slots);
}

static uint32_t hash_of(const uint32_t *key) {
    return nv_hash_words(key, NV_FLOW_KEY_WORDS);
}

static void leave_queue(struct nv_flows *flows, const struct nv_flow *flow) {
    flows->slots[flow->earlier].later = flow->later;
    flows->slots[flow->later].earlier = flow->earlier;
}

void nv_flows_remove(struct nv_flows *flows, struct nv_flow *flow) {
    leave_queue(flows, flow);
    rte_hash_del_key_with_hash(flows->hash, flow->key, hash_of(flow->key));
    flow->key = NULL;
    flows->count--;
}

static bool expire_if_due(struct nv_flows *flows, struct nv_flow *flow) {
    if (flow->deadline > flows->now)
        return false;
    nv_flows_remove(flows, flow);
    flows->expired++;
    return true;
}

/* With no flows this is an empty queue's own slot, which is never due. */
static struct nv_flow *next_to_expire(const struct nv_flows *flows) {
    struct nv_flow *next = queue_of(flows, 0);
    for (uint32_t timer = 0; timer < NV_TIMER_COUNT; timer++) {
        struct nv_flow *head = &flows->slots[queue_of(flows, timer)->later];
        if (head->deadline < next->deadline)
            next = head;
    }
    return next;
}

void nv_flows_advance(struct nv_flows *flows, uint64_t time) {
    /* The upper half of the range is left for deadlines. */
    flows->now = NV_MAX(flows->now, NV_MIN(time, (uint64_t)INT64_MAX));
    for (int i = 0; i < REAPED_PER_CALL && flows->quiet_until <= flows->now; i++) {
        struct nv_flow *next = next_to_expire(flows);
        flows->quiet_until = next->deadline;
        expire_if_due(flows, next);
    }
}

static struct nv_flow *hinted(const struct nv_flows *flows, const uint32_t *key, uint64_t hint) {
    if (hint - 1 >= flows->settings.capacity)
        return NULL;
    struct nv_flow *flow = &flows->slots[hint - 1];
    return flow->key && !nv_words_differ(flow->key, key, NV_FLOW_KEY_WORDS) ? flow : NULL;
}

struct nv_flow *nv_flows_find(struct nv_flows *flows, const uint32_t *key, uint64_t hint) {
    struct nv_flow *flow = hinted(flows, key, hint);
    if (!flow) {
        int32_t position = rte_hash_lookup_with_hash(flows->hash, key, hash_of(key));
        if (position < 0)
            return NULL;
        flow = &flows->slots[position];
    }
    return expire_if_due(flows, flow) ? NULL : flow;
}

struct nv_flow *nv_flows_at(const struct nv_flows *flows, uint32_t number) {
    if (number >= flows->settings.capacity)
        return NULL;
    struct nv_flow *flow = &flows->slots[number];
    return flow->key && flow->deadline > flows->now ? flow : NULL;
}

void nv_flows_look_ahead(const struct nv_flows *flows, const void **keys, uint64_t *const *hints,
                         uint32_t count) {
    if (!count)
        return;
    hash_sig_t hashes[NV_HASH_BULK];
    int32_t positions[NV_HASH_BULK];
    for (uint32_t i = 0; i < count; i++)
        hashes[i] = hash_of(keys[i]);
    rte_hash_lookup_with_hash_bulk(flows->hash, keys, hashes, count, positions);
    for (uint32_t i = 0; i < count; i++) {
        if (positions[i] >= 0) {
            rte_prefetch0(&flows->slots[positions[i]]);
            *hints[i] = (uint64_t)positions[i] + 1;
        }
    }
}

struct nv_flow *nv_flows_add(struct nv_flows *flows, const uint32_t *key) {
    int32_t position = rte_hash_add_key_with_hash(flows->hash, key, hash_of(key));
    if (position < 0) {
        flows->refused++;
        return NULL;
    }
    void *stored_key = NULL;
    rte_hash_get_key_with_position(flows->hash, position, &stored_key);
    struct nv_flow *flow = &flows->slots[position];
    *flow = (struct nv_flow){.key = stored_key, .earlier = position, .later = position};
    flows->count++;
    flows->created++;
    return flow;
}

void nv_flows_refresh(struct nv_flows *flows, struct nv_flow *flow, enum nv_flow_timer timer) {
    /* Moving a flow touches two others. With rounded deadlines, most packets need no move. */
    uint64_t rounding = flows->rounding[timer];
    uint64_t deadline = (flows->now + flows->settings.timeouts[timer] + rounding) & ~rounding;
    if (deadline == flow->deadline && timer == flow->timer)
        return;
    leave_queue(flows, flow);
    struct nv_flow *queue = queue_of(flows, timer);
    flow->deadline = deadline;
    flow->timer = (uint8_t)timer;
    flow->earlier = queue->earlier;
    flow->later = nv_flow_number(flows, queue);
    flows->slots[flow->earlier].later = queue->earlier = nv_flow_number(flows, flow);
    flows->quiet_until = NV_MIN(flows->quiet_until, deadline);
}
