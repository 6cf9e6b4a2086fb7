#include "ports/memif.h"

#include "base/clock.h"
#include "ports/port.h"

#include <dlfcn.h>
#include <rte_alarm.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <rte_interrupts.h>
#include <semaphore.h>
#include <string.h>

enum {
    WAIT_MICROSECONDS = 50,
    HANDSHAKE_SECONDS = 1,
};

/* Each count is odd while a worker is inside the driver. */
static struct __rte_cache_aligned crossings {
    atomic_uint count;
} receiving[RTE_MAX_ETHPORTS][NV_MAX_QUEUES], sending[RTE_MAX_ETHPORTS][NV_MAX_QUEUES];

static bool is_connected(uint16_t port_id) {
    struct rte_eth_link link;
    return rte_eth_link_get_nowait(port_id, &link) == 0 && link.link_status;
}

static bool enter(struct crossings *crossings, uint16_t port_id) {
    crossings->count++;
    atomic_thread_fence(memory_order_seq_cst);
    return is_connected(port_id);
}

static uint16_t leave(struct crossings *crossings, uint16_t result) {
    unsigned count = atomic_load_explicit(&crossings->count, memory_order_relaxed);
    atomic_store_explicit(&crossings->count, count + 1, memory_order_release);
    return result;
}

uint16_t nv_memif_receive(uint16_t port_id, uint16_t queue, struct rte_mbuf **packets,
                          uint16_t count) {
    struct crossings *crossings = &receiving[port_id][queue];
    bool is_up = enter(crossings, port_id);
    return leave(crossings, is_up ? rte_eth_rx_burst(port_id, queue, packets, count) : 0);
}

uint16_t nv_memif_transmit(uint16_t port_id, uint16_t queue, struct rte_mbuf **packets,
                           uint16_t count) {
    struct crossings *crossings = &sending[port_id][queue];
    bool is_up = enter(crossings, port_id);
    return leave(crossings, is_up ? rte_eth_tx_burst(port_id, queue, packets, count) : 0);
}

void nv_memif_offer_buffers(uint16_t port_id, const struct rte_device *device, uint16_t queues) {
    const struct rte_devargs *devargs = rte_dev_devargs(device);
    if (devargs && devargs->args && strstr(devargs->args, "role=server"))
        return;
    const double deadline = nv_monotonic_seconds() + HANDSHAKE_SECONDS;
    while (!is_connected(port_id) && nv_monotonic_seconds() < deadline)
        nv_sleep_microseconds(WAIT_MICROSECONDS);
    struct rte_mbuf *none;
    for (uint16_t queue = 0; queue < queues; queue++)
        nv_memif_receive(port_id, queue, &none, 0);
}

static void outwait(const struct crossings *crossings) {
    for (unsigned count = crossings->count; count % 2 && count == crossings->count;)
        nv_sleep_microseconds(WAIT_MICROSECONDS);
}

/*
 * The driver has no hook for a disconnection. But it calls this function of the EAL after it has
 * marked the link as down and before it frees anything, and the dynamic linker gives it this one.
 * It is weak so that DPDK can still be linked statically, though then without this protection.
 */
__attribute__((weak)) int rte_intr_callback_unregister(const struct rte_intr_handle *intr_handle,
                                                       rte_intr_callback_fn cb, void *cb_arg) {
    __typeof__(rte_intr_callback_unregister) *original = dlsym(RTLD_NEXT, __func__);
    atomic_thread_fence(memory_order_seq_cst);
    for (int port_id = 0; port_id < RTE_MAX_ETHPORTS; port_id++) {
        for (int queue = 0; queue < NV_MAX_QUEUES; queue++) {
            outwait(&receiving[port_id][queue]);
            outwait(&sending[port_id][queue]);
        }
    }
    return original(intr_handle, cb, cb_arg);
}

struct call {
    void (*function)(void *context);
    void *context;
    sem_t done;
};

static void make_call(void *context) {
    struct call *call = context;
    call->function(call->context);
    sem_post(&call->done);
}

void nv_memif_on_interrupt_thread(void (*function)(void *context), void *context) {
    struct call call = {.function = function, .context = context};
    sem_init(&call.done, 0, 0);
    if (rte_eal_alarm_set(1, make_call, &call) != 0)
        make_call(&call);
    while (sem_wait(&call.done) != 0)
        continue;
    sem_destroy(&call.done);
}
