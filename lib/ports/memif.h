/*
 * When a memif peer leaves, DPDK's interrupt thread unmaps the link's memory without regard for the
 * workers that are copying from it. These make it wait for them.
 */
#pragma once

#include <rte_dev.h>
#include <rte_mbuf.h>

uint16_t nv_memif_receive(uint16_t port_id, uint16_t queue, struct rte_mbuf **packets,
                          uint16_t count);
uint16_t nv_memif_transmit(uint16_t port_id, uint16_t queue, struct rte_mbuf **packets,
                           uint16_t count);

/*
 * Call after starting a port, before any worker has it. A client gives its peer buffers only when
 * it polls, so the answers to what it sent earlier would be lost.
 */
void nv_memif_offer_buffers(uint16_t port_id, const struct rte_device *device, uint16_t queues);

/* Makes a call that no disconnection can overlap, and waits for it. */
void nv_memif_on_interrupt_thread(void (*function)(void *context), void *context);
