/* Virtual interfaces: making them, connecting them and posting to them. */
#include "client/client.h"

#include <linux/futex.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* A CONNECT and a DISCONNECT. */
    EVENT_PLACES = 2,
    /* How often a wait for a peer looks whether the runtime is still there. */
    LOOK_NANOSECONDS = 100000000,
};

static void promise_places(const struct netvm_vi *vi, int sign) {
    vi->queues[NV_VI_SENDS].cq->promised += sign * vi->queues[NV_VI_SENDS].depth;
    vi->queues[NV_VI_RECEIVES].cq->promised +=
        sign * (vi->queues[NV_VI_RECEIVES].depth + EVENT_PLACES);
    vi->queues[NV_VI_SENDS].cq->users += sign;
    vi->queues[NV_VI_RECEIVES].cq->users += sign;
}

static int announce(struct netvm_vi *vi, uint32_t tag) {
    struct netvm_vi_nic *nic = vi->nic;
    struct nv_vi_request request = {.kind = NV_VI_CREATE, .tag = tag};
    for (int i = 0; i < 2; i++) {
        const struct netvm_vi_cq *cq = vi->queues[i].cq;
        if (cq->promised > cq->capacity)
            return nv_client_fail(NETVM_VI_LIMIT,
                                  "the completion queue has %u places, and its VIs would need %u",
                                  cq->capacity, cq->promised);
        request.depths[i] = vi->queues[i].depth;
        request.cqs[i] = cq->number;
    }
    while (vi->number < NV_VI_MAX_VIS && nic->vis[vi->number])
        vi->number++;
    vi->block =
        nv_client_take_piece(nic, nv_vi_bytes(request.depths), nv_vi_zeroed_bytes(request.depths));
    if (!vi->block)
        return -NETVM_VI_LIMIT;
    for (int i = 0; i < 2; i++)
        vi->queues[i].ring = nv_vi_ring_of(vi->block, request.depths, i);
    request.number = vi->number;
    request.offset = nv_client_offset(nic, vi->block);
    return nv_client_ask(nic, &request, -1, NULL);
}

static struct netvm_vi *allocate(struct netvm_vi_nic *nic, const struct netvm_vi_options *options) {
    struct netvm_vi *vi = aligned_alloc(_Alignof(struct netvm_vi), sizeof *vi);
    if (!vi)
        return NULL;
    *vi =
        (struct netvm_vi){.queues = {{.cq = options->send_cq, .depth = options->send_depth},
                                     {.cq = options->receive_cq, .depth = options->receive_depth}},
                          .nic = nic,
                          .context = options->context};
    for (int i = 0; i < 2; i++)
        vi->queues[i].records =
            calloc(nv_vi_ring_size(vi->queues[i].depth), sizeof(struct nv_posted));
    if (vi->queues[0].records && vi->queues[1].records)
        return vi;
    nv_client_free_vi(vi);
    return NULL;
}

struct netvm_vi *netvm_vi_create(struct netvm_vi_nic *nic, const struct netvm_vi_options *options) {
    struct netvm_vi *vi = NULL;
    if (!options->send_cq || !options->receive_cq || options->send_cq->nic != nic ||
        options->receive_cq->nic != nic)
        nv_client_fail(NETVM_VI_INVALID,
                       "send_cq and receive_cq must be completion queues of this NIC");
    else if (NV_MAX(options->send_depth, options->receive_depth) > NETVM_VI_MAX_DEPTH)
        nv_client_fail(NETVM_VI_LIMIT, "a queue's depth is at most %d", NETVM_VI_MAX_DEPTH);
    else if (!(vi = allocate(nic, options)))
        nv_client_fail_errno("allocate memory");
    if (!vi)
        return NULL;
    pthread_mutex_lock(&nic->lock);
    promise_places(vi, 1);
    if (announce(vi, options->tag) == 0) {
        nic->vis[vi->number] = vi;
    } else {
        promise_places(vi, -1);
        nv_client_return_piece(nic, vi->block);
        nv_client_free_vi(vi);
        vi = NULL;
    }
    pthread_mutex_unlock(&nic->lock);
    return vi;
}

void nv_client_free_vi(struct netvm_vi *vi) {
    if (!vi)
        return;
    free(vi->queues[0].records);
    free(vi->queues[1].records);
    free(vi);
}

static int ask(struct netvm_vi *vi, struct nv_vi_request *request) {
    request->number = vi->number;
    pthread_mutex_lock(&vi->nic->lock);
    int result = nv_client_ask(vi->nic, request, -1, NULL);
    pthread_mutex_unlock(&vi->nic->lock);
    return result;
}

void netvm_vi_destroy(struct netvm_vi *vi) {
    if (!vi)
        return;
    struct netvm_vi_nic *nic = vi->nic;
    struct netvm_vi_cq *first = vi->queues[0].cq;
    struct netvm_vi_cq *second = vi->queues[1].cq;
    /* No callback sees the completions that the runtime's disconnecting makes. */
    pthread_mutex_lock(&nic->calling);
    ask(vi, &(struct nv_vi_request){.kind = NV_VI_DESTROY});
    nv_client_discard_completions(first, vi->number);
    if (second != first)
        nv_client_discard_completions(second, vi->number);
    pthread_mutex_unlock(&nic->calling);
    pthread_mutex_lock(&nic->lock);
    promise_places(vi, -1);
    nv_client_return_piece(nic, vi->block);
    nic->vis[vi->number] = NULL;
    pthread_mutex_unlock(&nic->lock);
    nv_client_free_vi(vi);
}

static const char *explain(enum netvm_vi_status status, const struct nv_vi_request *request) {
    const char *at = strrchr(request->name, '@');
    const bool is_server = request->how == NETVM_VI_SERVER;
    const bool is_remote = at && !(is_server && strcmp(at, "@*") == 0);
    if (status == NETVM_VI_REFUSED)
        return is_remote
                   ? "the `vi` ports have no such host among their peers' addresses, or no room"
                   : "it is a socket port, which takes one client at a time";
    if (status != NETVM_VI_TIMED_OUT)
        return nv_vi_status_name(status);
    if (is_server)
        return "no client came in time";
    if (is_remote)
        return "the host does not answer, or no VI there took that name in time";
    return request->how == NETVM_VI_PEER ? "no peer came in time"
                                         : "no port has that name, and no server came in time";
}

static int await_outcome(const struct netvm_vi *vi, const struct nv_vi_request *request) {
    while (!vi->block->outcome) {
        syscall(SYS_futex, &vi->block->outcome, FUTEX_WAIT, 0,
                &(struct timespec){0, LOOK_NANOSECONDS}, NULL, 0);
        if (!vi->block->outcome && poll(&(struct pollfd){.fd = vi->nic->socket}, 1, 0) > 0)
            return nv_client_fail(NETVM_VI_NO_RUNTIME, "the runtime has gone");
    }
    enum netvm_vi_status status = vi->block->outcome - 1;
    return status ? nv_client_fail(status, "cannot connect to '%s': %s", request->name,
                                   explain(status, request))
                  : 0;
}

int netvm_vi_connect(struct netvm_vi *vi, const char *address, unsigned how, int milliseconds) {
    struct nv_vi_request request = {
        .kind = NV_VI_CONNECT, .how = how, .milliseconds = milliseconds};
    if (address)
        memcpy(request.name, address, strnlen(address, sizeof request.name));
    if (vi->block->events != vi->events_reaped)
        return nv_client_fail(NETVM_VI_INVALID,
                              "take the VI's last CONNECT or DISCONNECT completion first");
    vi->block->outcome = 0;
    int result = ask(vi, &request);
    return result || how & NETVM_VI_ASYNC ? result : await_outcome(vi, &request);
}

int netvm_vi_disconnect(struct netvm_vi *vi) {
    return ask(vi, &(struct nv_vi_request){.kind = NV_VI_DISCONNECT});
}

static void extend(struct nv_vi_extension *extension,
                   const struct netvm_vi_descriptor *descriptor) {
    extension->remote_address = descriptor->remote_address;
    extension->remote_handle = descriptor->remote_handle;
    extension->operand = descriptor->operand;
    extension->compare = descriptor->compare;
    for (uint32_t i = 1;
         descriptor->segment_count <= NETVM_VI_MAX_SEGMENTS && i < descriptor->segment_count; i++) {
        const struct netvm_vi_segment *segment = &descriptor->segments[i];
        extension->more[i - 1] = (struct nv_vi_shared_segment){(uintptr_t)segment->address,
                                                               segment->handle, segment->length, 0};
    }
}

/* Whether a descriptor makes sense is for the runtime to say, in its completion. */
static bool enqueue(struct netvm_vi *vi, const struct netvm_vi_descriptor *descriptor) {
    struct nv_client_queue *queue = &vi->queues[descriptor->op == NETVM_VI_RECEIVE];
    if (queue->posted - atomic_load_explicit(&queue->reaped, memory_order_acquire) >= queue->depth)
        return false;
    uint32_t place = queue->posted & queue->ring.mask;
    struct nv_vi_slot *slot = &queue->ring.slots[place];
    queue->records[place] = (struct nv_posted){descriptor->context, descriptor->op};
    if (descriptor->segment_count > 1 || descriptor->op > NETVM_VI_RECEIVE)
        extend(&queue->ring.extensions[place], descriptor);
    slot->op = descriptor->op;
    slot->segment_count = descriptor->segment_count;
    if (descriptor->segment_count) {
        slot->address = (uintptr_t)descriptor->segments->address;
        slot->handle = descriptor->segments->handle;
        slot->length = descriptor->segments->length;
    }
    atomic_store_explicit(&slot->sequence, ++queue->posted, memory_order_release);
    return true;
}

int netvm_vi_post(struct netvm_vi *vi, const struct netvm_vi_descriptor *descriptors, int count) {
    int posted = 0;
    while (posted < count && enqueue(vi, &descriptors[posted]))
        posted++;
    if (!posted)
        return 0;
    atomic_thread_fence(memory_order_seq_cst);
    if (!atomic_load_explicit(&vi->block->is_polled, memory_order_relaxed)) {
        vi->nic->doorbells->words[vi->number / 64] |= 1ULL << vi->number % 64;
        vi->nic->doorbells->summary |= 1ULL << vi->number / 64;
    }
    return posted;
}
