/* The reading end of a ring buffer or perf event array, for one thread beside the program's. */
#pragma once

#include "maps/store.h"

/* The oldest record, or NULL. It stays until it is consumed. */
const void *nv_records_peek(const struct nv_store *store, uint32_t *size);
void nv_records_consume(struct nv_store *store);

/* How many have found no room. Any thread may ask. */
uint64_t nv_records_lost(const struct nv_store *store);

/* From now on the program waits for room, as befits a replay. There must be a reader. */
void nv_records_make_patient(struct nv_store *store);
