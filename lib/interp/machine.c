#include "interp/machine.h"

#include "base/memory.h"
#include "interp/interp.h"

#include <stdlib.h>
#include <string.h>

static bool create_sites(struct nv_machine *machine) {
    const struct ir_program *program = machine->program;
    machine->sites = nv_alloc_lines(program->sites.count, sizeof *machine->sites);
    for (uint32_t i = 0; machine->sites && i < program->sites.count; i++) {
        struct nv_site *site = &machine->sites[i];
        if (!program->sites.items[i].stage)
            continue;
        site->guesses = nv_alloc_lines(NV_BURST, sizeof *site->guesses);
        site->asked = nv_alloc_lines(NV_BURST, sizeof *site->asked);
        if (!site->guesses || !site->asked || !nv_push(&machine->staging.staged, i))
            return false;
    }
    machine->staging.stages = program->shape.stage_count;
    machine->staging.guessing = nv_alloc_lines(machine->staging.staged.count, sizeof(uint32_t));
    return machine->sites && machine->staging.guessing;
}

/* A frame is the variables, with the instruction to go on from in place of IR_ZERO. */
static uint64_t *frame_at(const struct nv_machine *machine, uint32_t position) {
    return machine->frames ? machine->frames + position * machine->program->shape.variable_count
                           : NULL;
}

bool nv_machine_create(struct nv_machine *machine, const struct ir_program *program,
                       const struct nv_host *host, struct nv_error *error) {
    const struct ir_shape *shape = &program->shape;
    struct ir_needs needs = ir_find_needs(program);
    *machine = (struct nv_machine){
        .program = program,
        .registers =
            nv_alloc_lines(shape->variable_count + program->constants.count, sizeof(uint64_t)),
        .memories = {[IR_DATA] = nv_alloc_pages(shape->data_size),
                     [IR_RODATA] = (uint8_t *)program->rodata.items,
                     [IR_CONNECTIONS] =
                         nv_alloc_lines(program->ports.count, sizeof(struct ir_connection))},
        .frames = needs.waits ? nv_alloc_lines(program->ports.count + shape->timer_count,
                                               shape->variable_count * sizeof(uint64_t))
                              : NULL,
        .lanes = nv_alloc_lines(shape->lane_count, sizeof(struct nv_lane)),
        .drops = nv_alloc_lines(program->reasons.count, sizeof(uint64_t)),
        .empty_faults = nv_alloc_lines(program->reasons.count, sizeof(uint64_t)),
        .counters = nv_alloc_lines(shape->counter_count, sizeof(uint64_t)),
        .slots = nv_alloc_lines(shape->slot_count, sizeof(struct nv_packet *)),
        .step = nv_interp_step,
        .invoke = nv_interp_invoke,
        .read_clock = nv_interp_read_clock,
        .resume = nv_interp_resume,
        .no_packet = nv_alloc_lines(1, sizeof(struct nv_packet)),
        .host = host,
        .info_size = needs.info_size,
        .burst_limit = needs.exits ? 1 : NV_BURST,
        .bookmarks.edition = IR_MAX_BOOKMARKS,
    };
    if (!machine->registers || !machine->memories[IR_DATA] || !machine->lanes || !machine->drops ||
        !machine->empty_faults || !machine->counters || !machine->slots || !machine->no_packet ||
        !machine->memories[IR_CONNECTIONS] || (needs.waits && !machine->frames) ||
        !create_sites(machine))
        return nv_fail(error, "out of memory, with %u bytes of data memory", shape->data_size);
    for (uint32_t i = 0; i < program->constants.count; i++)
        machine->registers[shape->variable_count + i] = program->constants.items[i];
    machine->packet = machine->no_packet;
    return true;
}

void nv_machine_destroy(struct nv_machine *machine) {
    if (!machine->program)
        return;
    nv_free_pages(machine->memories[IR_DATA], machine->program->shape.data_size);
    for (uint32_t i = 0; machine->sites && i < machine->program->sites.count; i++) {
        free(machine->sites[i].guesses);
        free(machine->sites[i].asked);
    }
    free(machine->sites);
    free(machine->staging.staged.items);
    free(machine->staging.guessing);
    free(machine->frames);
    free(machine->memories[IR_CONNECTIONS]);
    free(machine->registers);
    free(machine->lanes);
    free(machine->drops);
    free(machine->counters);
    free(machine->slots);
    free(machine->empty_faults);
    free(machine->no_packet);
    *machine = (struct nv_machine){0};
}

uint32_t nv_machine_release_held(struct nv_machine *machine) {
    uint32_t held = machine->held;
    for (struct nv_packet **slot = machine->slots; machine->held; slot++) {
        if (*slot) {
            machine->host->release(machine, *slot);
            machine->held--;
        }
        *slot = NULL;
    }
    return held;
}

void nv_machine_attach(struct nv_machine *machine, const struct nv_attachment *attachments) {
    machine->attachments = attachments;
    for (uint32_t i = 0; i < machine->program->sites.count; i++) {
        const struct ir_site *site = &machine->program->sites.items[i];
        const struct nv_attachment *attachment = &attachments[site->coprocessor];
        machine->sites[i].operation = &attachment->shape->operations[site->operation];
        machine->sites[i].user = attachment->user;
        machine->sites[i].version = &attachment->state->version;
    }
}

static NV_ALWAYS_INLINE void run(struct nv_machine *machine, enum ir_handler_kind kind,
                                 struct nv_packet *const *packets, uint32_t count, uint32_t port) {
    if (machine->compiled[kind])
        machine->compiled[kind](machine, packets, count, port);
    else
        nv_interp_burst(machine, kind, packets, count, port);
}

static __attribute__((noinline)) void look_ahead(struct nv_machine *machine,
                                                 struct nv_packet *const *packets, uint32_t count,
                                                 uint32_t port) {
    nv_forget_guesses(machine);
    nv_review_stages(machine, count);
    machine->looking_ahead = true;
    /* One packet has nothing to overlap its lookups with. */
    for (uint32_t stage = 1; count > 1 && stage <= machine->staging.stages; stage++) {
        run(machine, IR_FIRST_STAGE + stage - 1, packets, count, port);
        nv_prepare_guesses(machine, stage);
    }
    machine->looking_ahead = false;
}

void nv_machine_push(struct nv_machine *machine, struct nv_packet *const *packets, uint32_t count,
                     uint32_t port) {
    if (machine->program->shape.stage_count)
        look_ahead(machine, packets, count, port);
    run(machine, IR_ON_PUSH, packets, count, port);
}

static void run_or_resume(struct nv_machine *machine, enum ir_handler_kind kind, uint32_t number,
                          uint64_t *frame) {
    const struct ir_shape *shape = &machine->program->shape;
    machine->frame = frame;
    if (!frame || !frame[IR_ZERO]) {
        run(machine, kind, &machine->no_packet, 1, number);
        return;
    }
    uint32_t pc = (uint32_t)frame[IR_ZERO];
    frame[IR_ZERO] = 0;
    /* The coprocessors' registers are the NetPE's, and other handlers may have changed them. */
    memcpy(frame + shape->first_persistent, machine->registers + shape->first_persistent,
           shape->persistent_count * sizeof *frame);
    memcpy(machine->registers, frame, shape->variable_count * sizeof *frame);
    machine->packet = machine->no_packet;
    machine->budget = shape->budget;
    machine->copies = 0;
    nv_interp_resume(machine, pc);
}

struct nv_packet *nv_machine_pull(struct nv_machine *machine, uint32_t port) {
    machine->yielded = machine->no_packet;
    run_or_resume(machine, IR_ON_PULL, port, frame_at(machine, port));
    return machine->yielded == machine->no_packet ? NULL : machine->yielded;
}

/* It may have to redo the work of the init handler, so it has the same budget. */
static void run_after_reload(struct nv_machine *machine, uint32_t timer) {
    machine->is_reloading = false;
    machine->frame = frame_at(machine, machine->program->ports.count + timer);
    machine->registers[IR_CALLING_PORT] = timer;
    machine->packet = machine->no_packet;
    machine->budget = IR_INIT_BUDGET;
    machine->copies = machine->burst_copies = 0;
    nv_interp_resume(machine, machine->program->shape.handlers[IR_ON_TIMER].first);
}

void nv_machine_tick(struct nv_machine *machine, uint32_t timer) {
    if (machine->is_reloading) {
        run_after_reload(machine, timer);
        return;
    }
    run_or_resume(machine, IR_ON_TIMER, timer,
                  frame_at(machine, machine->program->ports.count + timer));
}

bool nv_machine_timer_waits(const struct nv_machine *machine, uint32_t timer) {
    return machine->frames && frame_at(machine, machine->program->ports.count + timer)[IR_ZERO];
}
