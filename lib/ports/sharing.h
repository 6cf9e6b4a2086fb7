/*
 * Packets that share their payload.
 *
 * The bytes of a first segment are always the packet's own, so compiled code writes them unchecked.
 * Later segments may be shared, and a packet of one segment has a reference count of one.
 */
#pragma once

#include "ports/mbuf.h"

/* A new packet: `room` unset bytes, then a range of `source`, whose bytes stay put. Or NULL. */
struct rte_mbuf *nv_mbuf_gather(struct rte_mempool *pool, struct rte_mbuf *source, uint32_t room,
                                uint32_t offset, uint32_t length);

/* Makes all of a chain safe to write. False if the pool has too few buffers. */
bool nv_mbuf_own(struct rte_mempool *pool, struct rte_mbuf *packet);

/* Leaves the packet, or a copy in its place, in one segment. False if it does not fit. */
bool nv_mbuf_flatten(struct rte_mbuf **packet);
