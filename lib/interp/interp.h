/* The reference interpreter: what it does is what a program means. */
#pragma once

#include "interp/machine.h"

nv_burst_function nv_interp_burst;

/* Runs the init handler. A fault there is an error, with its source line. */
bool nv_interp_init(struct nv_machine *machine, struct nv_error *error);

/* Runs the handler in progress from `pc` to its end. */
void nv_interp_resume(struct nv_machine *machine, uint32_t pc);

/* Runs one instruction other than arithmetic or a jump. Returns whether the handler goes on. */
bool nv_interp_step(struct nv_machine *machine, uint32_t pc);

/* Ends the handler: drops the packet under `reason`, or counts a fault that had none. */
static inline bool nv_interp_drop(struct nv_machine *machine, uint32_t reason) {
    if (nv_unlikely(machine->packet == machine->no_packet)) {
        machine->empty_faults[reason] += machine->program->reasons.items[reason].is_fault;
    } else {
        machine->drops[reason]++;
        nv_lane_append(&machine->lanes[IR_DROP_LANE], machine->packet);
    }
    return false;
}
