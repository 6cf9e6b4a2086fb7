#include "runtime/interrupts.h"

#include <rte_interrupts.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void park(void *parked) {
    sem_post(parked);
    for (;;)
        pause();
}

/* Not by an alarm, since the clean-up waits for those to end. */
void nv_park_interrupt_thread(void) {
    static sem_t parked;
    sem_init(&parked, 0, 0);
    int ready = eventfd(1, EFD_CLOEXEC);
    struct rte_intr_handle *handle = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
    if (ready >= 0 && handle && rte_intr_fd_set(handle, ready) == 0 &&
        rte_intr_type_set(handle, RTE_INTR_HANDLE_EXT) == 0 &&
        rte_intr_callback_register(handle, park, &parked) == 0)
        while (sem_wait(&parked) != 0)
            continue;
    rte_intr_instance_free(handle);
    if (ready >= 0)
        close(ready);
}
