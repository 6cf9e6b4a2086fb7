/* Transparent huge pages for DPDK's heap, where it has no others. */
#pragma once

#include <stdbool.h>

/* Whether a device works on a heap that neither hardware nor another process can map. */
bool nv_device_takes_private_heap(const char *devargs);

/* Call it right after rte_eal_init(). Returns whether the heap is now private. */
bool nv_heap_make_private(void);
