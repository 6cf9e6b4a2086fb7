/* DPDK's interrupt thread at the end of a process. */
#pragma once

/*
 * Stops the thread for good. rte_eal_cleanup() leaves it running and unmaps the heap, in which it
 * goes on reading what drivers left registered, such as a memif server's socket.
 */
void nv_park_interrupt_thread(void);
