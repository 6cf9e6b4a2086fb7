#include "ports/heap.h"

#include "base/macros.h"

#include <rte_devargs.h>
#include <rte_eal.h>
#include <rte_memory.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool is_private;

static bool has_driver(const char *devargs) {
    struct rte_devargs parsed = {0};
    bool known = rte_devargs_parse(&parsed, devargs) == 0;
    rte_devargs_reset(&parsed);
    return known;
}

bool nv_device_takes_private_heap(const char *devargs) {
    static const char *const drivers[] = {"net_af_packet", "net_af_xdp", "net_memif", "net_null",
                                          "net_pcap",      "net_ring",   "net_tap",   "net_vhost"};
    for (size_t i = 0; i < NV_COUNT(drivers); i++)
        if (strncmp(devargs, drivers[i], strlen(drivers[i])) == 0)
            return !strstr(devargs, "zero-copy=yes");
    /* Opening a misspelt device gives the better error. Drivers are known once DPDK has started. */
    return is_private && !has_driver(devargs);
}

static void copy_written_pages(char *to, const char *from, int file) {
    for (off_t start, end = 0; (start = lseek(file, end, SEEK_DATA)) >= 0;) {
        end = lseek(file, start, SEEK_HOLE);
        memcpy(to + start, from + start, (size_t)(end - start));
    }
}

/* DPDK maps a memfd, and kernels by default give no huge pages to shared memory. */
static int replace(const struct rte_memseg_list *list, const struct rte_memseg *first,
                   void *unused __attribute__((unused))) {
    int file = rte_memseg_get_fd_thread_unsafe(first);
    char *copy = file < 0 ? MAP_FAILED
                          : mmap(NULL, list->len, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (copy == MAP_FAILED)
        return -1;
    copy_written_pages(copy, list->base_va, file);
    if (mremap(copy, list->len, list->len, MREMAP_MAYMOVE | MREMAP_FIXED, list->base_va) ==
        MAP_FAILED) {
        munmap(copy, list->len);
        return -1;
    }
    madvise(list->base_va, list->len, MADV_HUGEPAGE);
    return 1;
}

bool nv_heap_make_private(void) {
    is_private = !rte_eal_has_hugepages() && rte_memseg_walk(replace, NULL) == 1;
    return is_private;
}
