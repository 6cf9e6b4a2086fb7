/* Completion queues: polling, waiting and callbacks. */
#include "base/clock.h"
#include "client/client.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static _Thread_local bool is_calling_back;

static bool announce(struct netvm_vi_cq *cq) {
    struct netvm_vi_nic *nic = cq->nic;
    while (cq->number < NV_VI_MAX_CQS && nic->cqs[cq->number])
        cq->number++;
    size_t bytes = nv_vi_cq_bytes(cq->capacity);
    if (!(cq->block = nv_client_take_piece(nic, bytes, bytes)))
        return false;
    cq->entries = (struct nv_vi_entry *)(cq->block + 1);
    const struct nv_vi_request request = {.kind = NV_VI_CREATE_CQ,
                                          .number = cq->number,
                                          .offset = nv_client_offset(nic, cq->block),
                                          .capacity = cq->capacity};
    struct nv_client_result result = {.fd = -1};
    if (nv_client_ask(nic, &request, -1, &result) == 0 && result.fd < 0) {
        nv_client_ask(nic, &(struct nv_vi_request){.kind = NV_VI_DESTROY_CQ, .number = cq->number},
                      -1, NULL);
        nv_client_fail(NETVM_VI_LIMIT, "this process has too many open files");
    }
    cq->fd = result.fd;
    if (cq->fd < 0) {
        nv_client_return_piece(nic, cq->block);
        return false;
    }
    nic->cqs[cq->number] = cq;
    return true;
}

struct netvm_vi_cq *netvm_vi_cq_create(struct netvm_vi_nic *nic, uint32_t capacity) {
    if (capacity > NV_VI_MAX_CQ_CAPACITY) {
        nv_client_fail(NETVM_VI_LIMIT, "a completion queue has up to %d places",
                       NV_VI_MAX_CQ_CAPACITY);
        return NULL;
    }
    struct netvm_vi_cq *cq = malloc(sizeof *cq);
    if (!cq) {
        nv_client_fail_errno("allocate memory");
        return NULL;
    }
    *cq = (struct netvm_vi_cq){
        .nic = nic, .capacity = capacity, .mask = nv_vi_ring_size(capacity) - 1};
    pthread_mutex_lock(&nic->lock);
    bool is_made = announce(cq);
    pthread_mutex_unlock(&nic->lock);
    if (is_made)
        return cq;
    free(cq);
    return NULL;
}

void nv_client_free_cq(struct netvm_vi_cq *cq) {
    if (!cq)
        return;
    close(cq->fd);
    free(cq);
}

int netvm_vi_cq_destroy(struct netvm_vi_cq *cq) {
    if (!cq)
        return 0;
    struct netvm_vi_nic *nic = cq->nic;
    pthread_mutex_lock(&nic->lock);
    bool has_vis = cq->users;
    pthread_mutex_unlock(&nic->lock);
    if (has_vis || is_calling_back)
        return nv_client_fail(NETVM_VI_INVALID,
                              "the completion queue still has VIs, or this is a callback");
    nv_client_stop_callbacks(cq);
    pthread_mutex_lock(&nic->lock);
    nv_client_ask(nic, &(struct nv_vi_request){.kind = NV_VI_DESTROY_CQ, .number = cq->number}, -1,
                  NULL);
    nv_client_return_piece(nic, cq->block);
    nic->cqs[cq->number] = NULL;
    pthread_mutex_unlock(&nic->lock);
    nv_client_free_cq(cq);
    return 0;
}

static const struct nv_vi_entry *entry_at(const struct netvm_vi_cq *cq, uint32_t position) {
    const struct nv_vi_entry *entry = &cq->entries[position & cq->mask];
    return atomic_load_explicit(&entry->sequence, memory_order_acquire) == position + 1 ? entry
                                                                                        : NULL;
}

/* The others move up, so that the places that the VI was promised are free at once. */
void nv_client_discard_completions(struct netvm_vi_cq *cq, uint32_t vi) {
    uint32_t end = cq->taken;
    while (entry_at(cq, end))
        end++;
    uint32_t first_kept = end;
    while (end != cq->taken) {
        const struct nv_vi_entry *entry = &cq->entries[--end & cq->mask];
        if (entry->vi == vi)
            continue;
        struct nv_vi_entry *place = &cq->entries[--first_kept & cq->mask];
        place->vi = entry->vi;
        place->length = entry->length;
        place->source = entry->source;
        place->status = entry->status;
    }
    cq->taken = first_kept;
}

int netvm_vi_poll(struct netvm_vi_cq *cq, struct netvm_vi_completion *completions, int most) {
    int count = 0;
    for (const struct nv_vi_entry *entry; count < most && (entry = entry_at(cq, cq->taken));
         count++) {
        struct netvm_vi *vi = cq->nic->vis[entry->vi];
        struct netvm_vi_completion *completion = &completions[count];
        *completion = (struct netvm_vi_completion){
            .vi = vi, .length = entry->length, .status = entry->status};
        cq->taken++;
        if (nv_unlikely(entry->source > NV_VI_RECEIVES)) {
            completion->context = vi->context;
            completion->op =
                entry->source == NV_VI_CONNECTED ? NETVM_VI_CONNECT : NETVM_VI_DISCONNECT;
            vi->events_reaped++;
            continue;
        }
        struct nv_client_queue *queue = &vi->queues[entry->source];
        uint32_t position = atomic_load_explicit(&queue->reaped, memory_order_relaxed);
        completion->context = queue->records[position & queue->ring.mask].context;
        completion->op = (uint16_t)queue->records[position & queue->ring.mask].op;
        atomic_store_explicit(&queue->reaped, position + 1, memory_order_release);
    }
    return count;
}

/* Like polling, but if there is nothing, the next completion makes the socket readable. */
static int poll_or_arm(struct netvm_vi_cq *cq, struct netvm_vi_completion *completions, int most) {
    int count = netvm_vi_poll(cq, completions, most);
    if (count)
        return count;
    char bytes[64];
    bool has_gone = recv(cq->fd, bytes, sizeof bytes, MSG_DONTWAIT) == 0;
    cq->block->is_armed = 1;
    atomic_thread_fence(memory_order_seq_cst);
    count = netvm_vi_poll(cq, completions, most);
    return count || !has_gone ? count : nv_client_fail(NETVM_VI_NO_RUNTIME, "the runtime has gone");
}

int netvm_vi_wait(struct netvm_vi_cq *cq, struct netvm_vi_completion *completions, int most,
                  int milliseconds) {
    if (most < 1)
        return nv_client_fail(NETVM_VI_INVALID, "there must be room for a completion");
    for (double deadline = 0;;) {
        int count = poll_or_arm(cq, completions, most);
        if (count || !milliseconds)
            return count;
        double now = nv_monotonic_seconds();
        deadline = deadline > 0 ? deadline : now + milliseconds / 1e3;
        if (milliseconds > 0 && now >= deadline)
            return 0;
        poll(&(struct pollfd){cq->fd, POLLIN, 0}, 1,
             milliseconds < 0 ? -1 : (int)NV_MIN(1e3 * (deadline - now) + 1, milliseconds));
    }
}

int netvm_vi_cq_fd(const struct netvm_vi_cq *cq) {
    return cq->fd;
}

/* One at a time, since a callback may destroy the VI that the next completion is for. */
static void *call_back(void *argument) {
    struct netvm_vi_cq *cq = argument;
    is_calling_back = true;
    for (int count = 0; count >= 0 && !cq->is_closing;) {
        struct netvm_vi_completion completion;
        pthread_mutex_lock(&cq->nic->calling);
        count = poll_or_arm(cq, &completion, 1);
        if (count && !cq->is_closing)
            cq->callback(cq->user, count > 0 ? &completion : NULL);
        pthread_mutex_unlock(&cq->nic->calling);
        if (!count)
            poll(&(struct pollfd){cq->fd, POLLIN, 0}, 1, -1);
    }
    return NULL;
}

int netvm_vi_on_completion(struct netvm_vi_cq *cq, netvm_vi_callback *callback, void *user) {
    if (cq->callback || !callback)
        return nv_client_fail(NETVM_VI_INVALID, "a completion queue takes one callback, once");
    cq->callback = callback;
    cq->user = user;
    /* Signals are for the application's own threads. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(&cq->thread, NULL, call_back, cq);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!cause)
        return 0;
    cq->callback = NULL;
    errno = cause;
    return nv_client_fail_errno("start a thread");
}

void nv_client_stop_callbacks(struct netvm_vi_cq *cq) {
    if (!cq->callback)
        return;
    cq->is_closing = true;
    shutdown(cq->fd, SHUT_RD);
    pthread_join(cq->thread, NULL);
    cq->callback = NULL;
}
