/* The requests that bring a client's memory into the runtime. */
#include "vi/requests.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    ALL_RIGHTS =
        NETVM_VI_LOCAL_WRITE | NETVM_VI_REMOTE_READ | NETVM_VI_REMOTE_WRITE | NETVM_VI_REMOTE_ATOMIC
};

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* A file that could shrink, or one of huge pages that could run out, would fault in a worker. */
static bool map(struct nv_vi_hearing *hearing, uint64_t offset, uint64_t size, int flags,
                void **mapping) {
    int seals = fcntl(hearing->fd, F_GET_SEALS);
    struct statfs system;
    struct stat status;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(hearing->fd, &system) != 0 ||
        system.f_type != TMPFS_MAGIC || fstat(hearing->fd, &status) != 0)
        return nv_vi_refuse(
            hearing, NETVM_VI_INVALID,
            "shared memory must be a memfd of ordinary pages, sealed against shrinking");
    if (offset > (uint64_t)status.st_size || size > (uint64_t)status.st_size - offset)
        return nv_vi_refuse(hearing, NETVM_VI_BAD_RANGE,
                            "the range reaches past the end of the memory");
    /* The runtime would pay for the pages that it brought into being. */
    if (flags & MAP_POPULATE &&
        (uint64_t)lseek(hearing->fd, (off_t)offset, SEEK_HOLE) < offset + size)
        return nv_vi_refuse(hearing, NETVM_VI_INVALID, "each page must have been touched");
    *mapping =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | flags, hearing->fd, (off_t)offset);
    if (*mapping == MAP_FAILED)
        return nv_vi_refuse(hearing, errno == ENOMEM ? NETVM_VI_LIMIT : NETVM_VI_INVALID,
                            "the runtime cannot map the memory: %s", strerror(errno));
    madvise(*mapping, size, MADV_DONTFORK);
    return true;
}

bool nv_vi_map_arena(struct nv_vi_hearing *hearing, void **arena) {
    return map(hearing, 0, NV_VI_ARENA_SIZE, 0, arena);
}

/* Queues that overlap confuse only their own client. The worker is spared the first faults. */
void *nv_vi_place_queue(struct nv_vi_hearing *hearing, size_t bytes, size_t used_first) {
    uint64_t offset = hearing->request->offset;
    if (offset % NV_VI_ALIGNMENT || offset > NV_VI_ARENA_SIZE - bytes ||
        hearing->client->queue_bytes + bytes > NV_VI_ARENA_SIZE) {
        nv_vi_set_refusal(hearing, NETVM_VI_LIMIT, "a client's queues must fit in %d MiB",
                          NV_VI_ARENA_SIZE >> 20);
        return NULL;
    }
    uint8_t *start = (uint8_t *)hearing->client->doorbells + offset;
    size_t lead = offset % page_size();
    madvise(start - lead, lead + used_first, MADV_POPULATE_WRITE);
    return start;
}

static uint32_t free_place(const struct nv_vi_client *client) {
    uint32_t place = 0;
    while (place < NV_VI_MAX_REGIONS && client->regions[place].base)
        place++;
    return place;
}

static size_t mapped_bytes(const struct nv_vi_request *request) {
    return NV_ROUND_UP(request->offset % page_size() + request->size, page_size());
}

bool nv_vi_may_register(struct nv_vi_hearing *hearing) {
    const struct nv_vi_request *request = hearing->request;
    const size_t limit = hearing->nic->memory_limit;
    if (!request->size || request->rights & ~ALL_RIGHTS)
        return nv_vi_refuse(hearing, NETVM_VI_INVALID, "the size is 0, or a right is unknown");
    if (free_place(hearing->client) == NV_VI_MAX_REGIONS)
        return nv_vi_refuse(hearing, NETVM_VI_LIMIT, "a client can register %d regions",
                            NV_VI_MAX_REGIONS);
    if (request->size > limit || hearing->client->registered_bytes + mapped_bytes(request) > limit)
        return nv_vi_refuse(hearing, NETVM_VI_LIMIT,
                            "a client can register %zu MiB; vi.memory_mib sets that", limit >> 20);
    return true;
}

bool nv_vi_register(struct nv_vi_hearing *hearing) {
    if (!nv_vi_may_register(hearing))
        return false;
    const struct nv_vi_request *request = hearing->request;
    struct nv_vi_client *client = hearing->client;
    const uint32_t place = free_place(client);
    const size_t lead = request->offset % page_size();
    struct nv_vi_region region = {.address = request->address,
                                  .size = request->size,
                                  .tag = request->tag,
                                  .rights = request->rights,
                                  .mapped = mapped_bytes(request)};
    if (getrandom(&region.handle, sizeof region.handle, 0) != sizeof region.handle)
        return nv_vi_refuse(hearing, NETVM_VI_LIMIT, "the runtime has no random numbers: %s",
                            strerror(errno));
    if (!map(hearing, request->offset - lead, lead + request->size, MAP_POPULATE, &region.mapping))
        return false;
    region.base = (uint8_t *)region.mapping + lead;
    hearing->reply.handle = region.handle = region.handle * NV_VI_MAX_REGIONS + place;
    client->registered_bytes += region.mapped;
    nv_vi_enter(hearing->nic);
    client->regions[place] = region;
    hearing->nic->counters.registered_bytes += region.mapped;
    nv_vi_leave(hearing->nic);
    return true;
}

void nv_vi_remove_region(struct nv_vi_client *client, struct nv_vi_region *region) {
    nv_vi_enter(client->nic);
    region->base = NULL;
    client->nic->counters.registered_bytes -= region->mapped;
    nv_vi_leave(client->nic);
    client->registered_bytes -= region->mapped;
    munmap(region->mapping, region->mapped);
}

bool nv_vi_deregister(struct nv_vi_hearing *hearing) {
    struct nv_vi_region *region =
        &hearing->client->regions[hearing->request->handle % NV_VI_MAX_REGIONS];
    if (!region->base || region->handle != hearing->request->handle)
        return nv_vi_refuse(hearing, NETVM_VI_BAD_HANDLE, "no region has that handle");
    nv_vi_remove_region(hearing->client, region);
    return true;
}
