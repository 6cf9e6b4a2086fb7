/* A connection between two VIs of one NIC. Each byte is copied once. */
#include "vi/nic.h"

static enum netvm_vi_status send_message(const struct nv_vi_local *local,
                                         const struct nv_vi_work *receive) {
    const struct nv_vi_work *send = &local->work;
    if (receive->status) {
        nv_vi_complete_receive(local->peer, receive->status, 0);
        return NETVM_VI_NOT_RECEIVED;
    }
    enum netvm_vi_status status = send->length > receive->length ? NETVM_VI_TOO_LONG : NETVM_VI_OK;
    for (uint32_t i = 0, offset = 0; !status && i < send->segment_count; i++) {
        const struct nv_vi_segment *segment = &send->segments[i];
        const void *bytes =
            nv_vi_expose(local->vi, segment->handle, segment->address, segment->length, 0);
        status = nv_vi_scatter(local->peer, receive, offset, bytes, segment->length);
        offset += segment->length;
    }
    nv_vi_complete_receive(local->peer, status, send->length);
    return status;
}

static enum netvm_vi_status access_memory(const struct nv_vi_local *local) {
    const struct nv_vi_work *work = &local->work;
    if (work->op == NETVM_VI_PULL)
        return NETVM_VI_UNSUPPORTED;
    if (work->op == NETVM_VI_FETCH_ADD || work->op == NETVM_VI_COMPARE_SWAP) {
        uint64_t old;
        enum netvm_vi_status status = nv_vi_atomic(local->peer, work, &old);
        return status ? status : nv_vi_scatter(local->vi, work, 0, &old, sizeof old);
    }
    bool writes = work->op == NETVM_VI_WRITE;
    void *bytes = nv_vi_expose(local->peer, work->remote_handle, work->remote_address, work->length,
                               writes ? NETVM_VI_REMOTE_WRITE : NETVM_VI_REMOTE_READ);
    return !bytes   ? NETVM_VI_DENIED
           : writes ? nv_vi_gather(local->vi, work, 0, bytes, work->length)
                    : nv_vi_scatter(local->vi, work, 0, bytes, work->length);
}

/* Returns false if it is a send that must wait. */
static bool execute(struct nv_vi_local *local) {
    enum netvm_vi_status status = local->work.status;
    struct nv_vi_work receive;
    if (!status && local->work.op != NETVM_VI_SEND)
        status = access_memory(local);
    else if (!status && nv_vi_take_receive(local->peer, &receive))
        status = send_message(local, &receive);
    else if (!status)
        return false;
    nv_vi_complete_send(local->vi, status, status ? 0 : local->work.length);
    return true;
}

static uint32_t progress(struct nv_vi_link *link) {
    struct nv_vi_local *local = (struct nv_vi_local *)link;
    uint32_t done = 0;
    if (local->is_holding) {
        /* Its memory may have been deregistered while it waited. */
        local->work.status = nv_vi_check(local->vi, &local->work);
        local->is_holding = !execute(local);
        done = !local->is_holding;
        if (done)
            nv_vi_charge(local->vi, local->work.length);
    }
    for (; !local->is_holding && nv_vi_take_send(local->vi, &local->work); done++)
        local->is_holding = !execute(local);
    if (local->peer->local.is_holding && nv_vi_receives_posted(local->vi)) {
        nv_vi_wake(local->peer);
        done++;
    }
    return done;
}

static void close_link(struct nv_vi_link *link) {
    nv_vi_end(((struct nv_vi_local *)link)->peer, NETVM_VI_DISCONNECTED);
}

void nv_vi_join(struct nv_vi *one, struct nv_vi *other) {
    static const struct nv_vi_link_ops ops = {progress, close_link};
    one->local = (struct nv_vi_local){.link = {&ops}, .vi = one, .peer = other};
    other->local = (struct nv_vi_local){.link = {&ops}, .vi = other, .peer = one};
    nv_vi_establish(one, &one->local.link);
    nv_vi_establish(other, &other->local.link);
}
