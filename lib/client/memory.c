/* The memory that is shared with the runtime: the arena's pieces, and what can be registered. */
#include "client/client.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int nv_client_map(size_t size, void **memory) {
    int fd = memfd_create("netvm-vi", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *mapping = MAP_FAILED;
    if (fd >= 0 && ftruncate(fd, (off_t)size) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping != MAP_FAILED) {
        *memory = mapping;
        return fd;
    }
    nv_client_fail_errno("make shared memory");
    if (fd >= 0)
        close(fd);
    return -1;
}

void *nv_client_take_piece(struct netvm_vi_nic *nic, size_t size, size_t zeroed) {
    size = NV_ROUND_UP(size, NV_VI_ALIGNMENT);
    uint8_t *start = (uint8_t *)(nic->doorbells + 1);
    struct nv_extent **link = &nic->pieces;
    for (; *link && (size_t)((*link)->start - start) < size; link = &(*link)->next)
        start = (*link)->start + (*link)->size;
    if (nv_client_offset(nic, start) + size > NV_VI_ARENA_SIZE) {
        nv_client_fail(NETVM_VI_LIMIT, "a client's queues must fit in %d MiB",
                       NV_VI_ARENA_SIZE >> 20);
        return NULL;
    }
    struct nv_extent *piece = malloc(sizeof *piece);
    if (!piece) {
        nv_client_fail_errno("allocate memory");
        return NULL;
    }
    *piece = (struct nv_extent){.next = *link, .start = start, .size = size, .fd = -1};
    *link = piece;
    return memset(start, 0, zeroed);
}

static struct nv_extent **link_to(struct nv_extent **list, const void *start) {
    while (*list && (*list)->start != start)
        list = &(*list)->next;
    return list;
}

static void remove_extent(struct nv_extent **link) {
    struct nv_extent *extent = *link;
    if (!extent)
        return;
    *link = extent->next;
    if (extent->fd >= 0) {
        munmap(extent->start, extent->size);
        close(extent->fd);
    }
    free(extent);
}

void nv_client_return_piece(struct netvm_vi_nic *nic, const void *start) {
    remove_extent(link_to(&nic->pieces, start));
}

void nv_client_free_memory(struct netvm_vi_nic *nic) {
    while (nic->pieces)
        remove_extent(&nic->pieces);
    while (nic->allocations)
        remove_extent(&nic->allocations);
    if (nic->doorbells)
        munmap(nic->doorbells, NV_VI_ARENA_SIZE);
}

void *netvm_vi_alloc(struct netvm_vi_nic *nic, size_t size) {
    if (!size || size > PTRDIFF_MAX) {
        nv_client_fail(NETVM_VI_INVALID, "cannot allocate %zu bytes", size);
        return NULL;
    }
    struct nv_extent *extent = malloc(sizeof *extent);
    if (!extent) {
        nv_client_fail_errno("allocate memory");
        return NULL;
    }
    void *memory = NULL;
    extent->fd = nv_client_map(size, &memory);
    if (extent->fd < 0) {
        free(extent);
        return NULL;
    }
    extent->start = memory;
    extent->size = size;
    pthread_mutex_lock(&nic->lock);
    extent->next = nic->allocations;
    nic->allocations = extent;
    pthread_mutex_unlock(&nic->lock);
    return memory;
}

int netvm_vi_free(struct netvm_vi_nic *nic, void *memory) {
    pthread_mutex_lock(&nic->lock);
    struct nv_extent **link = link_to(&nic->allocations, memory);
    int result =
        *link || !memory ? 0 : nv_client_fail(NETVM_VI_INVALID, "it is not from netvm_vi_alloc()");
    for (int i = 0; *link && i < NV_VI_MAX_REGIONS; i++)
        if (nic->regions[i].allocation == *link)
            result = nv_client_fail(NETVM_VI_INVALID, "the memory is still registered");
    if (!result)
        remove_extent(link);
    pthread_mutex_unlock(&nic->lock);
    return result;
}

static const struct nv_extent *find_allocation(const struct netvm_vi_nic *nic, const void *address,
                                               size_t size) {
    for (const struct nv_extent *extent = nic->allocations; extent; extent = extent->next) {
        size_t offset = (uintptr_t)address - (uintptr_t)extent->start;
        if (offset < extent->size && size <= extent->size - offset)
            return extent;
    }
    return NULL;
}

/* The runtime takes only pages that exist, and so count as this process's. */
static void touch_pages(const volatile uint8_t *bytes, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t offset = 0; offset < size; offset += page - (uintptr_t)(bytes + offset) % page)
        (void)bytes[offset];
}

/* It asks twice, so that a range which is over the limit costs no memory. */
static int ask_to_register(struct netvm_vi_nic *nic, const struct nv_extent *allocation,
                           struct nv_vi_request *request, struct nv_client_result *granted) {
    request->kind = NV_VI_MAY_REGISTER;
    request->offset = request->address - (uintptr_t)allocation->start;
    int result = nv_client_ask(nic, request, -1, NULL);
    if (result)
        return result;
    touch_pages(allocation->start + request->offset, request->size);
    request->kind = NV_VI_REGISTER;
    return nv_client_ask(nic, request, allocation->fd, granted);
}

int netvm_vi_register(struct netvm_vi_nic *nic, void *address, size_t size, uint32_t tag,
                      unsigned rights, uint64_t *handle) {
    struct nv_vi_request request = {
        .address = (uintptr_t)address, .size = size, .tag = tag, .rights = rights};
    pthread_mutex_lock(&nic->lock);
    const struct nv_extent *allocation = find_allocation(nic, address, size);
    struct nv_client_result granted = {0};
    int result = allocation
                     ? ask_to_register(nic, allocation, &request, &granted)
                     : nv_client_fail(NETVM_VI_BAD_RANGE,
                                      "the range is not within memory from netvm_vi_alloc()");
    if (!result) {
        *handle = granted.handle;
        nic->regions[*handle % NV_VI_MAX_REGIONS].handle = *handle;
        nic->regions[*handle % NV_VI_MAX_REGIONS].allocation = allocation;
    }
    pthread_mutex_unlock(&nic->lock);
    return result;
}

int netvm_vi_deregister(struct netvm_vi_nic *nic, uint64_t handle) {
    pthread_mutex_lock(&nic->lock);
    int result = nv_client_ask(
        nic, &(struct nv_vi_request){.kind = NV_VI_DEREGISTER, .handle = handle}, -1, NULL);
    if (nic->regions[handle % NV_VI_MAX_REGIONS].handle == handle)
        nic->regions[handle % NV_VI_MAX_REGIONS].allocation = NULL;
    pthread_mutex_unlock(&nic->lock);
    return result;
}
