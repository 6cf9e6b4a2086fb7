/* Every access to a client's registered memory is checked here. */
#include "vi/nic.h"

#include <string.h>

static NV_ALWAYS_INLINE enum netvm_vi_status resolve(const struct nv_vi *vi,
                                                     const struct nv_vi_segment *segment,
                                                     unsigned right, uint8_t **bytes) {
    const struct nv_vi_region *region = &vi->client->regions[segment->handle % NV_VI_MAX_REGIONS];
    uint64_t offset = segment->address - region->address;
    if (nv_unlikely(!region->base || region->handle != segment->handle))
        return NETVM_VI_BAD_HANDLE;
    if (nv_unlikely(region->tag != vi->tag))
        return NETVM_VI_BAD_TAG;
    if (nv_unlikely(offset > region->size || segment->length > region->size - offset))
        return NETVM_VI_BAD_RANGE;
    if (nv_unlikely(right & ~region->rights))
        return NETVM_VI_BAD_RIGHTS;
    *bytes = region->base + offset;
    return NETVM_VI_OK;
}

enum netvm_vi_status nv_vi_check(struct nv_vi *vi, const struct nv_vi_work *work) {
    bool only_reads = work->op == NETVM_VI_SEND || work->op == NETVM_VI_WRITE;
    for (uint32_t i = 0; i < work->segment_count; i++) {
        uint8_t *bytes;
        enum netvm_vi_status status =
            resolve(vi, &work->segments[i], only_reads ? 0 : NETVM_VI_LOCAL_WRITE, &bytes);
        if (status)
            return status;
        if (only_reads)
            __builtin_prefetch(bytes);
        else
            nv_vi_claim_line(bytes);
    }
    return NETVM_VI_OK;
}

/* One region can be at both ends of a copy, so the bytes may overlap. */
static NV_ALWAYS_INLINE enum netvm_vi_status copy(struct nv_vi *vi, const struct nv_vi_work *work,
                                                  uint32_t offset, uint8_t *flat, uint32_t length,
                                                  bool scatters) {
    for (uint32_t i = 0; length && i < work->segment_count; i++) {
        const struct nv_vi_segment *segment = &work->segments[i];
        if (offset >= segment->length) {
            offset -= segment->length;
            continue;
        }
        uint8_t *bytes;
        enum netvm_vi_status status =
            resolve(vi, segment, scatters ? NETVM_VI_LOCAL_WRITE : 0, &bytes);
        if (status)
            return status;
        uint32_t part = NV_MIN(length, segment->length - offset);
        memmove(scatters ? bytes + offset : flat, scatters ? flat : bytes + offset, part);
        flat += part;
        length -= part;
        offset = 0;
    }
    return length ? NETVM_VI_TOO_LONG : NETVM_VI_OK;
}

enum netvm_vi_status nv_vi_gather(struct nv_vi *vi, const struct nv_vi_work *work, uint32_t offset,
                                  void *bytes, uint32_t length) {
    return copy(vi, work, offset, bytes, length, false);
}

enum netvm_vi_status nv_vi_scatter(struct nv_vi *vi, const struct nv_vi_work *work, uint32_t offset,
                                   const void *bytes, uint32_t length) {
    return copy(vi, work, offset, (uint8_t *)bytes, length, true);
}

void *nv_vi_expose(struct nv_vi *vi, uint64_t handle, uint64_t address, uint32_t length,
                   unsigned right) {
    uint8_t *bytes = NULL;
    resolve(vi, &(struct nv_vi_segment){address, handle, length}, right, &bytes);
    return bytes;
}

enum netvm_vi_status nv_vi_atomic(struct nv_vi *vi, const struct nv_vi_work *work, uint64_t *old) {
    void *bytes = nv_vi_expose(vi, work->remote_handle, work->remote_address, sizeof *old,
                               NETVM_VI_REMOTE_ATOMIC);
    if (!bytes || (uintptr_t)bytes % sizeof *old)
        return NETVM_VI_DENIED;
    _Atomic uint64_t *word = bytes;
    *old = work->compare;
    if (work->op == NETVM_VI_FETCH_ADD)
        *old = atomic_fetch_add(word, work->operand);
    else
        atomic_compare_exchange_strong(word, old, work->operand);
    return NETVM_VI_OK;
}
