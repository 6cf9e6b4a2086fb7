/* Moving the NetPEs' state to their successors. Packets wait meanwhile, so it has to be quick. */
#include "runtime/maps.h"
#include "runtime/reload.h"

#include <sys/mman.h>

/* Long ranges move as whole pages, which takes no time in proportion to their bytes. */
static void move_range(uint8_t *to, uint8_t *from, size_t size) {
    size_t pages = size / NETIL_PAGE_SIZE * NETIL_PAGE_SIZE;
    if (size < NETIL_LARGE_VARIABLE ||
        mremap(from, pages, pages, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, to) ==
            MAP_FAILED)
        pages = 0;
    memcpy(to + pages, from + pages, size - pages);
}

static void carry_memory(struct nv_pe *pe, struct nv_pe *old) {
    uint8_t *to = pe->machine.memories[IR_DATA];
    uint8_t *from = old->machine.memories[IR_DATA];
    if (nv_keeps_all_memory(old->node, pe->node))
        move_range(to, from, pe->node->module.data_size);
    nv_each (variable, &pe->node->module.kept) {
        const struct netil_kept *earlier = nv_earlier_variable(old->node, variable);
        if (earlier)
            move_range(to + variable->address, from + earlier->address, variable->size);
    }
}

static void carry_packets(struct nv_pe *pe, struct nv_pe *old) {
    struct nv_machine *machine = &pe->machine;
    if (machine->program->shape.slot_count == old->machine.program->shape.slot_count) {
        struct nv_packet **empty = machine->slots;
        machine->slots = old->machine.slots;
        machine->held = old->machine.held;
        old->machine.slots = empty;
        old->machine.held = 0;
    }
    while (old->queue.count && pe->queue.count < pe->node->queue_capacity)
        pe->queue.slots[pe->queue.count++] = nv_queue_take(old);
}

/* A timer goes on as it was, unless the new program has given it another period. */
static void carry_timers(struct nv_pe *pe, const struct nv_pe *old) {
    const struct netil_module *module = &pe->node->module;
    uint32_t count = module->timer_count - module->has_reload_timer;
    for (uint32_t i = 0;
         count == old->node->module.timer_count - old->node->module.has_reload_timer && i < count;
         i++) {
        struct nv_timer *timer = &pe->worker->timers.items[pe->first_timer + i];
        const struct nv_timer *earlier = &old->worker->timers.items[old->first_timer + i];
        if (!timer->period || timer->period == earlier->period) {
            timer->period = earlier->period;
            timer->due = earlier->due;
        }
    }
}

void nv_carry_state(struct nv_pipeline *pipeline) {
    struct nv_pipeline *earlier = pipeline->predecessor;
    if (pipeline->graph->shared_size == earlier->graph->shared_size)
        move_range(pipeline->shared, earlier->shared, pipeline->graph->shared_size);
    nv_each (node, &pipeline->graph->nodes) {
        if (nv_earlier_maps(pipeline, *node))
            nv_maps_carry((*node)->maps, nv_earlier_maps(pipeline, *node));
        const struct nv_node *old = nv_earlier_pe(pipeline, *node);
        for (uint32_t replica = 0; old && replica < old->replicas; replica++) {
            struct nv_pe *pe = pipeline->pes[(*node)->index][replica];
            carry_memory(pe, earlier->pes[old->index][replica]);
            carry_packets(pe, earlier->pes[old->index][replica]);
            carry_timers(pe, earlier->pes[old->index][replica]);
            pe->is_reloaded = true;
        }
    }
}
