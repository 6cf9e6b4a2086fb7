/*
 * What the kernel agent does for a client. Only it changes the tables, so it reads them from
 * outside the NIC, and enters just to publish what it has prepared.
 */
#include "vi/requests.h"

#include "base/clock.h"
#include "base/memory.h"

#include <fcntl.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void nv_vi_set_refusal(struct nv_vi_hearing *hearing, enum netvm_vi_status status,
                       const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(hearing->reply.message, sizeof hearing->reply.message, format, arguments);
    va_end(arguments);
    hearing->reply.status = status;
}

static bool hello(struct nv_vi_hearing *hearing) {
    struct nv_vi_nic *nic = hearing->nic;
    void *arena;
    if (hearing->request->number != NV_VI_VERSION)
        return nv_vi_refuse(hearing, NETVM_VI_UNSUPPORTED,
                            "this netvm speaks version %d of VI, not %u", NV_VI_VERSION,
                            hearing->request->number);
    if (nic->client_count == NV_VI_MAX_CLIENTS)
        return nv_vi_refuse(hearing, NETVM_VI_LIMIT, "the runtime has its limit of %d clients",
                            NV_VI_MAX_CLIENTS);
    if (!nv_vi_map_arena(hearing, &arena))
        return false;
    struct nv_vi_client *client = hearing->client = calloc(1, sizeof *client);
    if (!client) {
        munmap(arena, NV_VI_ARENA_SIZE);
        return nv_vi_refuse(hearing, NETVM_VI_LIMIT, "the runtime is out of memory");
    }
    client->nic = nic;
    client->doorbells = arena;
    client->next_deadline = INFINITY;
    TAILQ_INIT(&client->active);
    nv_vi_enter(nic);
    nic->clients[nic->client_count++] = client;
    nv_vi_leave(nic);
    return true;
}

static struct nv_vi_cq *find_cq(const struct nv_vi_hearing *hearing, uint32_t number) {
    return number < NV_VI_MAX_CQS && hearing->client->cqs[number].block
               ? &hearing->client->cqs[number]
               : NULL;
}

static bool create_cq(struct nv_vi_hearing *hearing) {
    const struct nv_vi_request *request = hearing->request;
    if (request->number >= NV_VI_MAX_CQS || request->capacity > NV_VI_MAX_CQ_CAPACITY)
        return nv_vi_refuse(hearing, NETVM_VI_LIMIT,
                            "a client can have %d completion queues of up to %d places",
                            NV_VI_MAX_CQS, NV_VI_MAX_CQ_CAPACITY);
    if (find_cq(hearing, request->number))
        return nv_vi_refuse(hearing, NETVM_VI_INVALID, "the number is in use");
    size_t bytes = nv_vi_cq_bytes(request->capacity);
    struct nv_vi_cq_block *block = nv_vi_place_queue(hearing, bytes, bytes);
    if (!block)
        return false;
    int fd = fcntl(hearing->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return nv_vi_refuse(hearing, NETVM_VI_LIMIT, "the runtime has too many open files");
    hearing->client->queue_bytes += bytes;
    hearing->client->cqs[request->number] =
        (struct nv_vi_cq){.block = block,
                          .entries = (struct nv_vi_entry *)(block + 1),
                          .client = hearing->client,
                          .mask = nv_vi_ring_size(request->capacity) - 1,
                          .fd = fd};
    return true;
}

static bool destroy_cq(struct nv_vi_hearing *hearing) {
    struct nv_vi_cq *cq = find_cq(hearing, hearing->request->number);
    if (!cq || cq->users)
        return nv_vi_refuse(hearing, NETVM_VI_INVALID,
                            "the completion queue is unknown, or still has VIs");
    hearing->client->queue_bytes -= nv_vi_cq_bytes(cq->mask + 1);
    nv_vi_enter(hearing->nic);
    hearing->client->sleepers &= ~(1ULL << hearing->request->number);
    nv_vi_leave(hearing->nic);
    close(cq->fd);
    cq->block = NULL;
    return true;
}

static bool create_vi(struct nv_vi_hearing *hearing) {
    const struct nv_vi_request *request = hearing->request;
    struct nv_vi_client *client = hearing->client;
    if (request->number >= NV_VI_MAX_VIS ||
        NV_MAX(request->depths[0], request->depths[1]) > NETVM_VI_MAX_DEPTH)
        return nv_vi_refuse(hearing, NETVM_VI_LIMIT,
                            "a client can have %d VIs, with depths of up to %d", NV_VI_MAX_VIS,
                            NETVM_VI_MAX_DEPTH);
    if (client->vis[request->number] || !find_cq(hearing, request->cqs[0]) ||
        !find_cq(hearing, request->cqs[1]))
        return nv_vi_refuse(hearing, NETVM_VI_INVALID,
                            "the number is in use, or a completion queue is unknown");
    size_t bytes = nv_vi_bytes(request->depths);
    struct nv_vi_block *block =
        nv_vi_place_queue(hearing, bytes, nv_vi_zeroed_bytes(request->depths));
    if (!block)
        return false;
    struct nv_vi *vi = nv_alloc_lines(1, sizeof *vi);
    if (!vi)
        return nv_vi_refuse(hearing, NETVM_VI_LIMIT, "the runtime is out of memory");
    *vi = (struct nv_vi){.client = client,
                         .block = block,
                         .number = request->number,
                         .tag = request->tag,
                         .bytes = bytes,
                         .deadline = INFINITY};
    for (enum nv_vi_source queue = NV_VI_SENDS; queue <= NV_VI_RECEIVES; queue++) {
        vi->queues[queue].ring = nv_vi_ring_of(block, request->depths, queue);
        vi->queues[queue].cq = find_cq(hearing, request->cqs[queue]);
        vi->queues[queue].cq->users++;
    }
    client->queue_bytes += bytes;
    nv_vi_enter(hearing->nic);
    client->vis[vi->number] = vi;
    hearing->nic->counters.vis++;
    nv_vi_leave(hearing->nic);
    return true;
}

static struct nv_vi *find_vi(struct nv_vi_hearing *hearing) {
    uint32_t number = hearing->request->number;
    if (number < NV_VI_MAX_VIS && hearing->client->vis[number])
        return hearing->client->vis[number];
    nv_vi_set_refusal(hearing, NETVM_VI_INVALID, "there is no VI %u", number);
    return NULL;
}

static void remove_vi(struct nv_vi *vi) {
    struct nv_vi_client *client = vi->client;
    nv_vi_enter(client->nic);
    nv_vi_disconnect(vi);
    nv_vi_deactivate(vi);
    client->vis[vi->number] = NULL;
    client->nic->counters.vis--;
    nv_vi_leave(client->nic);
    vi->queues[NV_VI_SENDS].cq->users--;
    vi->queues[NV_VI_RECEIVES].cq->users--;
    client->queue_bytes -= vi->bytes;
    free(vi);
}

static bool destroy_vi(struct nv_vi_hearing *hearing) {
    struct nv_vi *vi = find_vi(hearing);
    if (vi)
        remove_vi(vi);
    return vi;
}

static bool connect_vi(struct nv_vi_hearing *hearing) {
    const struct nv_vi_request *request = hearing->request;
    struct nv_vi *vi = find_vi(hearing);
    size_t length = strnlen(request->name, sizeof request->name);
    const char *at = memrchr(request->name, '@', length);
    if (!vi)
        return false;
    if ((request->how & ~NETVM_VI_ASYNC) > NETVM_VI_PEER)
        return nv_vi_refuse(hearing, NETVM_VI_INVALID, "connect as one of client, server and peer");
    if (!length || length > NETVM_VI_MAX_ADDRESS || at == request->name || (at && !at[1]))
        return nv_vi_refuse(hearing, NETVM_VI_INVALID,
                            "an address is NAME or NAME@HOST, of up to %d bytes",
                            NETVM_VI_MAX_ADDRESS);
    double now = nv_monotonic_seconds();
    nv_vi_enter(hearing->nic);
    bool is_idle = vi->state == NV_VI_IDLE;
    if (is_idle) {
        memcpy(vi->name, request->name, sizeof vi->name);
        vi->host = at ? vi->name + (at - request->name) + 1 : NULL;
        if (at)
            vi->name[at - request->name] = '\0';
        vi->role = request->how & ~NETVM_VI_ASYNC;
        vi->is_async = request->how & NETVM_VI_ASYNC;
        vi->deadline =
            request->milliseconds < 0 ? INFINITY : now + (double)request->milliseconds / 1e3;
        nv_vi_connect(vi);
    }
    nv_vi_leave(hearing->nic);
    return is_idle ||
           nv_vi_refuse(hearing, NETVM_VI_INVALID, "the VI is in use; disconnect it first");
}

static bool disconnect_vi(struct nv_vi_hearing *hearing) {
    struct nv_vi *vi = find_vi(hearing);
    if (!vi)
        return false;
    nv_vi_enter(hearing->nic);
    nv_vi_disconnect(vi);
    nv_vi_leave(hearing->nic);
    return true;
}

struct nv_vi_reply nv_vi_answer(struct nv_vi_nic *nic, struct nv_vi_client **client,
                                const struct nv_vi_request *request, int fd) {
    static bool (*const handlers[NV_VI_REQUEST_KINDS])(struct nv_vi_hearing *) = {
        [NV_VI_HELLO] = hello,
        [NV_VI_MAY_REGISTER] = nv_vi_may_register,
        [NV_VI_REGISTER] = nv_vi_register,
        [NV_VI_DEREGISTER] = nv_vi_deregister,
        [NV_VI_CREATE_CQ] = create_cq,
        [NV_VI_DESTROY_CQ] = destroy_cq,
        [NV_VI_CREATE] = create_vi,
        [NV_VI_DESTROY] = destroy_vi,
        [NV_VI_CONNECT] = connect_vi,
        [NV_VI_DISCONNECT] = disconnect_vi,
    };
    struct nv_vi_hearing hearing = {.nic = nic, .client = *client, .request = request, .fd = fd};
    bool is_known =
        request->kind < NV_VI_REQUEST_KINDS && (request->kind == NV_VI_HELLO) == !*client;
    if (!(is_known
              ? handlers[request->kind](&hearing)
              : nv_vi_refuse(&hearing, NETVM_VI_INVALID, "the request is unknown, or out of turn")))
        nic->counters.refused_requests++;
    *client = hearing.client;
    return hearing.reply;
}

void nv_vi_remove_client(struct nv_vi_client *client) {
    struct nv_vi_nic *nic = client->nic;
    for (uint32_t i = 0; i < NV_VI_MAX_VIS; i++)
        if (client->vis[i])
            remove_vi(client->vis[i]);
    for (uint32_t i = 0; i < NV_VI_MAX_REGIONS; i++)
        if (client->regions[i].base)
            nv_vi_remove_region(client, &client->regions[i]);
    uint32_t place = 0;
    while (nic->clients[place] != client)
        place++;
    nv_vi_enter(nic);
    nic->clients[place] = nic->clients[--nic->client_count];
    nv_vi_leave(nic);
    for (uint32_t i = 0; i < NV_VI_MAX_CQS; i++)
        if (client->cqs[i].block)
            close(client->cqs[i].fd);
    munmap(client->doorbells, NV_VI_ARENA_SIZE);
    free(client);
}
