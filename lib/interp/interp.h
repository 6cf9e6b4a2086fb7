/* The reference interpreter: what it does is what a program means. */
#pragma once

#include "interp/machine.h"

void nv_interp_burst(struct nv_machine *machine, enum ir_handler_kind kind,
                     struct nv_packet *const *packets, uint32_t count, uint32_t port);

/* Runs the push handler on one packet, and calls `observe` before each instruction. */
typedef void nv_observer(void *context, const struct ir_insn *insn);
void nv_interp_observed(struct nv_machine *machine, struct nv_packet *packet, uint32_t port,
                        nv_observer *observe, void *context);

/* Runs the init handler. A fault there is an error, with its source line. */
bool nv_interp_init(struct nv_machine *machine, struct nv_error *error);

/* Runs the handler in progress from `pc` to its end. */
void nv_interp_resume(struct nv_machine *machine, uint32_t pc);

/* Runs one instruction other than arithmetic or a jump. Returns whether the handler goes on. */
bool nv_interp_step(struct nv_machine *machine, uint32_t pc);

/* Makes the call of an IR_INVOKE singly, on the registers in its site's `call`. */
bool nv_interp_invoke(struct nv_machine *machine, uint32_t pc);

/* Makes the whole packet safe to write, or drops it for lack of buffers and returns false. */
bool nv_interp_own_packet(struct nv_machine *machine);

/* nv_interp_step() for the instructions that concern whole packets, and coprocessors. */
bool nv_interp_packet_step(struct nv_machine *machine, uint32_t pc);
bool nv_interp_coprocessor_step(struct nv_machine *machine, uint32_t pc);

/* The same for the instructions of XDP programs. */
bool nv_interp_pointer_step(struct nv_machine *machine, const struct ir_insn *insn);
bool nv_interp_helper(struct nv_machine *machine, const struct ir_insn *insn);
bool nv_interp_resize(struct nv_machine *machine, const struct ir_insn *insn);

/* Sets the machine's `clock`. */
void nv_interp_read_clock(struct nv_machine *machine);

void nv_forget_guesses(struct nv_machine *machine);

/* Counts a burst's packets, and now and then decides anew how many stages to run. */
void nv_review_stages(struct nv_machine *machine, uint32_t packets);

/* Makes, in bulk, the calls that a stage asked for. */
void nv_prepare_guesses(struct nv_machine *machine, uint32_t stage);

static inline bool nv_has_packet(const struct nv_machine *machine) {
    return machine->packet != machine->no_packet;
}

/* Ends the handler: drops the packet under `reason`, or counts a fault that had none. */
static inline bool nv_interp_drop(struct nv_machine *machine, uint32_t reason) {
    if (nv_unlikely(machine->looking_ahead))
        return false;
    if (nv_unlikely(machine->packet == machine->no_packet)) {
        machine->empty_faults[reason] += machine->program->reasons.items[reason].is_fault;
    } else {
        machine->drops[reason]++;
        nv_lane_append(&machine->lanes[IR_DROP_LANE], machine->packet);
    }
    return false;
}
