/*
 * What the kernel agent does for a client. Only it changes the tables, so it reads them from
 * outside the NIC, and enters just to publish what it has prepared.
 */
#include "base/clock.h"
#include "base/error.h"
#include "base/memory.h"
#include "vi/nic.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    ALL_RIGHTS =
        NETVM_VI_LOCAL_WRITE | NETVM_VI_REMOTE_READ | NETVM_VI_REMOTE_WRITE | NETVM_VI_REMOTE_ATOMIC
};

struct call {
    struct nv_vi_nic *nic;
    struct nv_vi_client *client;
    const struct nv_vi_request *request;
    int fd;
    struct nv_vi_reply reply;
};

static NV_PRINTF(3) void set_refusal(struct call *call, enum netvm_vi_status status,
                                     const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(call->reply.message, sizeof call->reply.message, format, arguments);
    va_end(arguments);
    call->reply.status = status;
}

#define refuse(...) (set_refusal(__VA_ARGS__), nv_false())

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* A file that could shrink, or one of huge pages that could run out, would fault in a worker. */
static bool map(struct call *call, uint64_t offset, uint64_t size, int flags, void **mapping) {
    int seals = fcntl(call->fd, F_GET_SEALS);
    struct statfs system;
    struct stat status;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(call->fd, &system) != 0 ||
        system.f_type != TMPFS_MAGIC || fstat(call->fd, &status) != 0)
        return refuse(call, NETVM_VI_INVALID,
                      "shared memory must be a memfd of ordinary pages, sealed against shrinking");
    if (offset > (uint64_t)status.st_size || size > (uint64_t)status.st_size - offset)
        return refuse(call, NETVM_VI_BAD_RANGE, "the range reaches past the end of the memory");
    /* The runtime would pay for the pages that it brought into being. */
    if (flags & MAP_POPULATE && (uint64_t)lseek(call->fd, (off_t)offset, SEEK_HOLE) < offset + size)
        return refuse(call, NETVM_VI_INVALID, "each page must have been touched");
    *mapping =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | flags, call->fd, (off_t)offset);
    if (*mapping == MAP_FAILED)
        return refuse(call, errno == ENOMEM ? NETVM_VI_LIMIT : NETVM_VI_INVALID,
                      "the runtime cannot map the memory: %s", strerror(errno));
    madvise(*mapping, size, MADV_DONTFORK);
    return true;
}

static bool hello(struct call *call) {
    struct nv_vi_nic *nic = call->nic;
    void *arena;
    if (call->request->number != NV_VI_VERSION)
        return refuse(call, NETVM_VI_UNSUPPORTED, "this netvm speaks version %d of VI, not %u",
                      NV_VI_VERSION, call->request->number);
    if (nic->client_count == NV_VI_MAX_CLIENTS)
        return refuse(call, NETVM_VI_LIMIT, "the runtime has its limit of %d clients",
                      NV_VI_MAX_CLIENTS);
    if (!map(call, 0, NV_VI_ARENA_SIZE, 0, &arena))
        return false;
    struct nv_vi_client *client = call->client = calloc(1, sizeof *client);
    if (!client) {
        munmap(arena, NV_VI_ARENA_SIZE);
        return refuse(call, NETVM_VI_LIMIT, "the runtime is out of memory");
    }
    client->nic = nic;
    client->doorbells = arena;
    TAILQ_INIT(&client->active);
    nv_vi_enter(nic);
    nic->clients[nic->client_count++] = client;
    nv_vi_leave(nic);
    return true;
}

static bool register_memory(struct call *call) {
    const struct nv_vi_request *request = call->request;
    struct nv_vi_client *client = call->client;
    const size_t limit = call->nic->memory_limit;
    uint32_t place = 0;
    while (place < NV_VI_MAX_REGIONS && client->regions[place].base)
        place++;
    if (!request->size || request->rights & ~ALL_RIGHTS)
        return refuse(call, NETVM_VI_INVALID, "the size is 0, or a right is unknown");
    if (place == NV_VI_MAX_REGIONS)
        return refuse(call, NETVM_VI_LIMIT, "a client can register %d regions", NV_VI_MAX_REGIONS);
    size_t lead = request->offset % page_size();
    struct nv_vi_region region = {.address = request->address,
                                  .size = request->size,
                                  .tag = request->tag,
                                  .rights = request->rights,
                                  .mapped = NV_ROUND_UP(lead + request->size, page_size())};
    if (request->size > limit || client->registered_bytes + region.mapped > limit)
        return refuse(call, NETVM_VI_LIMIT,
                      "a client can register %zu MiB; vi.memory_mib sets that", limit >> 20);
    if (getrandom(&region.handle, sizeof region.handle, 0) != sizeof region.handle)
        return refuse(call, NETVM_VI_LIMIT, "the runtime has no random numbers: %s",
                      strerror(errno));
    if (!map(call, request->offset - lead, lead + request->size, MAP_POPULATE, &region.mapping))
        return false;
    region.base = (uint8_t *)region.mapping + lead;
    call->reply.handle = region.handle = region.handle * NV_VI_MAX_REGIONS + place;
    client->registered_bytes += region.mapped;
    nv_vi_enter(call->nic);
    client->regions[place] = region;
    call->nic->counters.registered_bytes += region.mapped;
    nv_vi_leave(call->nic);
    return true;
}

static void remove_region(struct nv_vi_client *client, struct nv_vi_region *region) {
    nv_vi_enter(client->nic);
    region->base = NULL;
    client->nic->counters.registered_bytes -= region->mapped;
    nv_vi_leave(client->nic);
    client->registered_bytes -= region->mapped;
    munmap(region->mapping, region->mapped);
}

static bool deregister_memory(struct call *call) {
    struct nv_vi_region *region = &call->client->regions[call->request->handle % NV_VI_MAX_REGIONS];
    if (!region->base || region->handle != call->request->handle)
        return refuse(call, NETVM_VI_BAD_HANDLE, "no region has that handle");
    remove_region(call->client, region);
    return true;
}

/* Queues that overlap confuse only their own client. The worker is spared the first faults. */
static void *place_queue(struct call *call, size_t bytes, size_t used_first) {
    uint64_t offset = call->request->offset;
    if (offset % NV_VI_ALIGNMENT || offset > NV_VI_ARENA_SIZE - bytes ||
        call->client->queue_bytes + bytes > NV_VI_ARENA_SIZE) {
        set_refusal(call, NETVM_VI_LIMIT, "a client's queues must fit in %d MiB",
                    NV_VI_ARENA_SIZE >> 20);
        return NULL;
    }
    uint8_t *start = (uint8_t *)call->client->doorbells + offset;
    size_t lead = offset % page_size();
    madvise(start - lead, lead + used_first, MADV_POPULATE_WRITE);
    return start;
}

static struct nv_vi_cq *find_cq(const struct call *call, uint32_t number) {
    return number < NV_VI_MAX_CQS && call->client->cqs[number].block ? &call->client->cqs[number]
                                                                     : NULL;
}

static bool create_cq(struct call *call) {
    const struct nv_vi_request *request = call->request;
    if (request->number >= NV_VI_MAX_CQS || request->capacity > NV_VI_MAX_CQ_CAPACITY)
        return refuse(call, NETVM_VI_LIMIT,
                      "a client can have %d completion queues of up to %d places", NV_VI_MAX_CQS,
                      NV_VI_MAX_CQ_CAPACITY);
    if (find_cq(call, request->number))
        return refuse(call, NETVM_VI_INVALID, "the number is in use");
    size_t bytes = nv_vi_cq_bytes(request->capacity);
    struct nv_vi_cq_block *block = place_queue(call, bytes, bytes);
    if (!block)
        return false;
    int fd = fcntl(call->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return refuse(call, NETVM_VI_LIMIT, "the runtime has too many open files");
    call->client->queue_bytes += bytes;
    call->client->cqs[request->number] =
        (struct nv_vi_cq){.block = block,
                          .entries = (struct nv_vi_entry *)(block + 1),
                          .mask = nv_vi_ring_size(request->capacity) - 1,
                          .fd = fd};
    return true;
}

static bool destroy_cq(struct call *call) {
    struct nv_vi_cq *cq = find_cq(call, call->request->number);
    if (!cq || cq->users)
        return refuse(call, NETVM_VI_INVALID, "the completion queue is unknown, or still has VIs");
    call->client->queue_bytes -= nv_vi_cq_bytes(cq->mask + 1);
    close(cq->fd);
    cq->block = NULL;
    return true;
}

static bool create_vi(struct call *call) {
    const struct nv_vi_request *request = call->request;
    struct nv_vi_client *client = call->client;
    if (request->number >= NV_VI_MAX_VIS ||
        NV_MAX(request->depths[0], request->depths[1]) > NETVM_VI_MAX_DEPTH)
        return refuse(call, NETVM_VI_LIMIT, "a client can have %d VIs, with depths of up to %d",
                      NV_VI_MAX_VIS, NETVM_VI_MAX_DEPTH);
    if (client->vis[request->number] || !find_cq(call, request->cqs[0]) ||
        !find_cq(call, request->cqs[1]))
        return refuse(call, NETVM_VI_INVALID,
                      "the number is in use, or a completion queue is unknown");
    size_t bytes = nv_vi_bytes(request->depths);
    struct nv_vi_block *block = place_queue(call, bytes, nv_vi_zeroed_bytes(request->depths));
    if (!block)
        return false;
    struct nv_vi *vi = nv_alloc_lines(1, sizeof *vi);
    if (!vi)
        return refuse(call, NETVM_VI_LIMIT, "the runtime is out of memory");
    *vi = (struct nv_vi){.client = client,
                         .block = block,
                         .number = request->number,
                         .tag = request->tag,
                         .bytes = bytes};
    for (enum nv_vi_source queue = NV_VI_SENDS; queue <= NV_VI_RECEIVES; queue++) {
        vi->queues[queue].ring = nv_vi_ring_of(block, request->depths, queue);
        vi->queues[queue].cq = find_cq(call, request->cqs[queue]);
        vi->queues[queue].cq->users++;
    }
    client->queue_bytes += bytes;
    nv_vi_enter(call->nic);
    client->vis[vi->number] = vi;
    call->nic->counters.vis++;
    nv_vi_leave(call->nic);
    return true;
}

static struct nv_vi *find_vi(struct call *call) {
    uint32_t number = call->request->number;
    if (number < NV_VI_MAX_VIS && call->client->vis[number])
        return call->client->vis[number];
    set_refusal(call, NETVM_VI_INVALID, "there is no VI %u", number);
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

static bool destroy_vi(struct call *call) {
    struct nv_vi *vi = find_vi(call);
    if (vi)
        remove_vi(vi);
    return vi;
}

static bool connect_vi(struct call *call) {
    const struct nv_vi_request *request = call->request;
    struct nv_vi *vi = find_vi(call);
    size_t length = strnlen(request->name, sizeof request->name);
    const char *at = memrchr(request->name, '@', length);
    if (!vi)
        return false;
    if ((request->how & ~NETVM_VI_ASYNC) > NETVM_VI_PEER)
        return refuse(call, NETVM_VI_INVALID, "connect as one of client, server and peer");
    if (!length || length > NETVM_VI_MAX_ADDRESS || at == request->name || (at && !at[1]))
        return refuse(call, NETVM_VI_INVALID, "an address is NAME or NAME@HOST, of up to %d bytes",
                      NETVM_VI_MAX_ADDRESS);
    double now = nv_monotonic_seconds();
    nv_vi_enter(call->nic);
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
    nv_vi_leave(call->nic);
    return is_idle || refuse(call, NETVM_VI_INVALID, "the VI is in use; disconnect it first");
}

static bool disconnect_vi(struct call *call) {
    struct nv_vi *vi = find_vi(call);
    if (!vi)
        return false;
    nv_vi_enter(call->nic);
    nv_vi_disconnect(vi);
    nv_vi_leave(call->nic);
    return true;
}

struct nv_vi_reply nv_vi_answer(struct nv_vi_nic *nic, struct nv_vi_client **client,
                                const struct nv_vi_request *request, int fd) {
    static bool (*const handlers[NV_VI_REQUEST_KINDS])(struct call *) = {
        [NV_VI_HELLO] = hello,
        [NV_VI_REGISTER] = register_memory,
        [NV_VI_DEREGISTER] = deregister_memory,
        [NV_VI_CREATE_CQ] = create_cq,
        [NV_VI_DESTROY_CQ] = destroy_cq,
        [NV_VI_CREATE] = create_vi,
        [NV_VI_DESTROY] = destroy_vi,
        [NV_VI_CONNECT] = connect_vi,
        [NV_VI_DISCONNECT] = disconnect_vi,
    };
    struct call call = {.nic = nic, .client = *client, .request = request, .fd = fd};
    bool is_known =
        request->kind < NV_VI_REQUEST_KINDS && (request->kind == NV_VI_HELLO) == !*client;
    if (!(is_known ? handlers[request->kind](&call)
                   : refuse(&call, NETVM_VI_INVALID, "the request is unknown, or out of turn")))
        nic->counters.refused_requests++;
    *client = call.client;
    return call.reply;
}

void nv_vi_remove_client(struct nv_vi_client *client) {
    struct nv_vi_nic *nic = client->nic;
    for (uint32_t i = 0; i < NV_VI_MAX_VIS; i++)
        if (client->vis[i])
            remove_vi(client->vis[i]);
    for (uint32_t i = 0; i < NV_VI_MAX_REGIONS; i++)
        if (client->regions[i].base)
            remove_region(client, &client->regions[i]);
    for (uint32_t i = 0; i < NV_VI_MAX_CQS; i++)
        if (client->cqs[i].block)
            close(client->cqs[i].fd);
    uint32_t place = 0;
    while (nic->clients[place] != client)
        place++;
    nv_vi_enter(nic);
    nic->clients[place] = nic->clients[--nic->client_count];
    nv_vi_leave(nic);
    munmap(client->doorbells, NV_VI_ARENA_SIZE);
    free(client);
}
