/* Zeroed memory for things that lcores use. Each call returns NULL when there is none. */
#pragma once

#include <stddef.h>

/* Whole cache lines, so that no other lcore's data shares one. Release it with free(). */
void *nv_alloc_lines(size_t count, size_t size);

/* Pages that cost nothing until used, and then lie on the user's NUMA node. */
void *nv_alloc_pages(size_t size);
void nv_free_pages(void *pages, size_t size);
