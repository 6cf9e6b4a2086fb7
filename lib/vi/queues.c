/* Taking descriptors from a VI's queues, and completing them. */
#include "vi/nic.h"

enum {
    ENTRIES_AHEAD = 32
};

static bool is_posted(const struct nv_vi_queue *queue, uint32_t position) {
    return position - queue->completed <= queue->ring.mask &&
           atomic_load_explicit(&queue->ring.slots[position & queue->ring.mask].sequence,
                                memory_order_acquire) == position + 1;
}

static bool has_next(struct nv_vi_queue *queue) {
    if (queue->seen == queue->taken)
        queue->seen += is_posted(queue, queue->seen);
    return queue->seen != queue->taken;
}

static enum netvm_vi_status extend(const volatile struct nv_vi_extension *extension,
                                   struct nv_vi_work *work, uint64_t *length) {
    for (uint32_t i = 1; i < work->segment_count; i++) {
        const volatile struct nv_vi_shared_segment *more = &extension->more[i - 1];
        work->segments[i] = (struct nv_vi_segment){more->address, more->handle, more->length};
        *length += work->segments[i].length;
    }
    if (work->op <= NETVM_VI_RECEIVE)
        return NETVM_VI_OK;
    work->remote_address = extension->remote_address;
    work->remote_handle = extension->remote_handle;
    work->operand = extension->operand;
    work->compare = extension->compare;
    bool is_atomic = work->op == NETVM_VI_FETCH_ADD || work->op == NETVM_VI_COMPARE_SWAP;
    return is_atomic && *length != sizeof(uint64_t) ? NETVM_VI_INVALID : NETVM_VI_OK;
}

static NV_ALWAYS_INLINE enum netvm_vi_status read_next(struct nv_vi *vi, enum nv_vi_source source,
                                                       struct nv_vi_work *work) {
    struct nv_vi_queue *queue = &vi->queues[source];
    uint32_t place = queue->taken++ & queue->ring.mask;
    const volatile struct nv_vi_slot *slot = &queue->ring.slots[place];
    uint32_t op = source == NV_VI_RECEIVES ? NETVM_VI_RECEIVE : slot->op;
    uint32_t count = slot->segment_count;
    work->op = source == NV_VI_RECEIVES ? NETVM_VI_RECEIVE : NETVM_VI_SEND;
    work->length = work->segment_count = 0;
    if (nv_unlikely(count > NETVM_VI_MAX_SEGMENTS || op > NETVM_VI_PULL ||
                    (op == NETVM_VI_RECEIVE && source == NV_VI_SENDS)))
        return NETVM_VI_INVALID;
    work->op = op;
    work->segment_count = count;
    work->segments[0] = (struct nv_vi_segment){slot->address, slot->handle, slot->length};
    uint64_t length = count ? work->segments[0].length : 0;
    enum netvm_vi_status status = count > 1 || op > NETVM_VI_RECEIVE
                                      ? extend(&queue->ring.extensions[place], work, &length)
                                      : NETVM_VI_OK;
    status = status ? status : nv_vi_check(vi, work);
    if (status)
        return status;
    /* Room for more than any message is no fault. */
    if (length > NETVM_VI_MAX_MESSAGE && op != NETVM_VI_RECEIVE && op != NETVM_VI_PULL)
        return NETVM_VI_TOO_LONG;
    work->length = (uint32_t)NV_MIN(length, NETVM_VI_MAX_MESSAGE);
    return NETVM_VI_OK;
}

bool nv_vi_take_send(struct nv_vi *vi, struct nv_vi_work *work) {
    if (vi->client->share <= 0 || !has_next(&vi->queues[NV_VI_SENDS]))
        return false;
    /* An answer is likely to follow. */
    const struct nv_vi_queue *receives = &vi->queues[NV_VI_RECEIVES];
    __builtin_prefetch(&receives->ring.slots[receives->taken & receives->ring.mask]);
    work->status = read_next(vi, NV_VI_SENDS, work);
    nv_vi_charge(vi, work->length);
    return true;
}

bool nv_vi_take_receive(struct nv_vi *vi, struct nv_vi_work *work) {
    if (!has_next(&vi->queues[NV_VI_RECEIVES]))
        return false;
    work->status = read_next(vi, NV_VI_RECEIVES, work);
    return true;
}

uint32_t nv_vi_receives_posted(struct nv_vi *vi) {
    struct nv_vi_queue *queue = &vi->queues[NV_VI_RECEIVES];
    while (is_posted(queue, queue->seen))
        queue->seen++;
    return queue->seen - queue->taken;
}

static NV_ALWAYS_INLINE void append(struct nv_vi *vi, enum nv_vi_source source,
                                    enum netvm_vi_status status, uint32_t length) {
    struct nv_vi_cq *cq = vi->queues[source != NV_VI_SENDS].cq;
    struct nv_vi_entry *entry = &cq->entries[cq->written & cq->mask];
    nv_vi_claim_line(&cq->entries[(cq->written + ENTRIES_AHEAD) & cq->mask]);
    entry->vi = vi->number;
    entry->length = length;
    entry->source = (uint16_t)source;
    entry->status = (uint16_t)status;
    cq->written++;
    if (cq->is_dirty) {
        atomic_store_explicit(&entry->sequence, cq->written, memory_order_release);
        return;
    }
    /* The first is shown last, so that a client that polls does not fight for each cache line. */
    cq->withheld = cq->written;
    cq->is_dirty = true;
    cq->next_dirty = vi->client->nic->dirty;
    vi->client->nic->dirty = cq;
}

static NV_ALWAYS_INLINE void complete(struct nv_vi *vi, enum nv_vi_source source,
                                      enum netvm_vi_status status, uint32_t length) {
    vi->queues[source].completed++;
    vi->client->nic->counters.completions[status]++;
    vi->client->nic->counters.bytes += status ? 0 : length;
    append(vi, source, status, length);
}

void nv_vi_complete_send(struct nv_vi *vi, enum netvm_vi_status status, uint32_t length) {
    complete(vi, NV_VI_SENDS, status, length);
}

void nv_vi_complete_receive(struct nv_vi *vi, enum netvm_vi_status status, uint32_t length) {
    complete(vi, NV_VI_RECEIVES, status, length);
}

void nv_vi_report(struct nv_vi *vi, enum nv_vi_source event, enum netvm_vi_status status) {
    vi->block->events++;
    append(vi, event, status, 0);
}

uint32_t nv_vi_flush(struct nv_vi *vi, enum nv_vi_source source, enum netvm_vi_status status,
                     uint32_t most) {
    struct nv_vi_queue *queue = &vi->queues[source];
    uint32_t count = 0;
    for (; count < most && (queue->completed != queue->taken || has_next(queue)); count++) {
        queue->taken += queue->completed == queue->taken;
        complete(vi, source, status, 0);
    }
    return count;
}
