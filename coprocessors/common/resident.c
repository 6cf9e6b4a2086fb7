#include "common/resident.h"

#include <rte_eal.h>
#include <rte_malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    HUGEPAGE_SIZE = 2 << 20,
    LINE = RTE_CACHE_LINE_SIZE,
};

/* Lies just before each table. */
struct origin {
    void *start;
    size_t mapped_bytes; /* 0 if it is from malloc */
};

static void *note_origin(void *table, struct origin origin) {
    ((struct origin *)table)[-1] = origin;
    return table;
}

static void *allocate_small(size_t size) {
    char *start = aligned_alloc(LINE, LINE + NV_ROUND_UP(size, LINE));
    return start ? note_origin(start + LINE, (struct origin){.start = start}) : NULL;
}

/*
 * Not from malloc: the advice would outlive the table, and the kernel would go on filling that
 * part of the heap with huge pages.
 */
static void *map_large(size_t size) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = NV_ROUND_UP(size, HUGEPAGE_SIZE);
    char *area = mmap(NULL, HUGEPAGE_SIZE + bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED)
        return NULL;
    /* What stays is the aligned table, and one page before it. */
    const size_t after = (uintptr_t)area % HUGEPAGE_SIZE, before = HUGEPAGE_SIZE - after - page;
    char *table = area + before + page;
    if (before)
        munmap(area, before);
    if (after)
        munmap(table + bytes, after);
    madvise(table, bytes, MADV_HUGEPAGE);
    return note_origin(table, (struct origin){.start = table - page, .mapped_bytes = page + bytes});
}

void *nv_resident_create(size_t size, int socket, struct nv_error *error) {
    if (rte_eal_has_hugepages())
        return nv_dpdk_alloc(size, socket, error);
    /* The kernel would promise more than it has, and then kill the process for using it. */
    const size_t most = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE) / 2;
    void *memory = NULL;
    if (size <= most)
        memory = size < HUGEPAGE_SIZE / 2 ? allocate_small(size) : map_large(size);
    if (!memory) {
        nv_error_set(error, "cannot allocate %zu MiB for a table", size >> 20);
        return NULL;
    }
    return memset(memory, 0, size);
}

void nv_resident_destroy(void *memory) {
    if (rte_eal_has_hugepages() || !memory) {
        rte_free(memory);
        return;
    }
    const struct origin origin = ((struct origin *)memory)[-1];
    if (origin.mapped_bytes)
        munmap(origin.start, origin.mapped_bytes);
    else
        free(origin.start);
}
