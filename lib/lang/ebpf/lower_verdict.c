/* Where a packet comes from, and where the program's result sends it. */
#include "lang/ebpf/lowering.h"

#include <stdio.h>

const char *const ebpf_port_names[EBPF_FIXED_PORTS + 1] = {"in", "pass", "tx", "redirect", NULL};

enum {
    LOOPBACK_INDEX = 1 /* of `in`, as when the kernel tests a program */
};

static uint32_t input_of(uint32_t interface) {
    return EBPF_FIXED_PORTS + 2 * interface;
}

static void add_port(struct ir_program *program, const char *name, enum ir_port_kind kind) {
    struct ir_port port = {
        .kind = kind, .lane = kind == IR_PUSH_OUTPUT ? program->shape.lane_count++ : IR_DROP_LANE};
    snprintf(port.name, sizeof port.name, "%s", name);
    nv_push(&program->ports, port);
}

void ebpf_declare_ports(struct ebpf_lowering *lowering) {
    for (int port = 0; port < EBPF_FIXED_PORTS; port++)
        add_port(lowering->program, ebpf_port_names[port],
                 port == EBPF_PORT_IN ? IR_PUSH_INPUT : IR_PUSH_OUTPUT);
    for (uint32_t i = 0; i < lowering->interface_count; i++) {
        add_port(lowering->program, lowering->interfaces[i].name, IR_PUSH_INPUT);
        add_port(lowering->program, lowering->interfaces[i].name, IR_PUSH_OUTPUT);
    }
}

/* Sets the members of struct ir_xdp_run from offset `first` up to `end`. */
static void fill_run(struct ebpf_lowering *lowering, size_t first, size_t end, ir_register value) {
    for (size_t offset = first; offset < end; offset += sizeof(uint32_t))
        ebpf_emit(
            lowering,
            (struct ir_insn){.op = IR_STORE,
                             .memory = IR_DATA,
                             .width = sizeof(uint32_t),
                             .b = value,
                             .immediate = (uint32_t)(offsetof(struct ir_xdp_state, run) + offset),
                             .reason = EBPF_FAULTS(lowering, "data_bounds")});
}

#define RUN(member) offsetof(struct ir_xdp_run, member)

void ebpf_begin_packet(struct ebpf_lowering *lowering) {
    unsigned traits = lowering->flow->helper_traits;
    ebpf_compute(lowering, IR_MOVE, EBPF_TAIL_CALLS, IR_ZERO, IR_ZERO);
    ebpf_compute(lowering, IR_MOVE, EBPF_INGRESS, ebpf_constant(lowering, LOOPBACK_INDEX), IR_ZERO);
    for (uint32_t i = 0; i < lowering->interface_count; i++) {
        ebpf_compute(lowering, IR_XOR, EBPF_OLD, IR_CALLING_PORT,
                     ebpf_constant(lowering, input_of(i)));
        ebpf_emit(lowering,
                  (struct ir_insn){.op = IR_SELECT,
                                   .dst = EBPF_INGRESS,
                                   .a = EBPF_OLD,
                                   .b = EBPF_INGRESS,
                                   .c = ebpf_constant(lowering, lowering->interfaces[i].index)});
    }
    if (traits & EBPF_RESIZES)
        fill_run(lowering, RUN(meta_size), RUN(redirect), IR_ZERO);
    if (traits & EBPF_REDIRECTS) {
        fill_run(lowering, RUN(redirect), RUN(excluded), IR_ZERO);
        fill_run(lowering, RUN(ingress), RUN(record_sizes), EBPF_INGRESS);
    }
    if (traits & EBPF_RESERVES)
        fill_run(lowering, RUN(record_sizes), sizeof(struct ir_xdp_run), IR_ZERO);
}

static uint32_t named(struct ebpf_lowering *lowering, const char *name) {
    return ebpf_reasons(lowering, false, (const char *const[]){name, NULL});
}

static void drop(struct ebpf_lowering *lowering, const char *name) {
    ebpf_emit(lowering, (struct ir_insn){.op = IR_DROP, .reason = named(lowering, name)});
}

static void send_to(struct ebpf_lowering *lowering, uint32_t port) {
    ebpf_emit(lowering, (struct ir_insn){.op = IR_SEND,
                                         .immediate = port,
                                         .reason = EBPF_FAULTS(lowering, "no_packet")});
}

/* Skips what follows, up to ebpf_land_here(), unless the variable's low half has this value. */
static uint32_t when(struct ebpf_lowering *lowering, ir_register variable, uint32_t value) {
    return ebpf_emit(lowering, (struct ir_insn){.op = IR_BRANCH,
                                                .condition = IR_NE,
                                                .a = variable,
                                                .b = ebpf_constant(lowering, value)});
}

static void send_when(struct ebpf_lowering *lowering, ir_register variable, uint32_t value,
                      uint32_t port) {
    uint32_t other = when(lowering, variable, value);
    send_to(lowering, port);
    ebpf_land_here(lowering, other);
}

static void drop_when(struct ebpf_lowering *lowering, ir_register variable, uint32_t value,
                      const char *name) {
    uint32_t other = when(lowering, variable, value);
    drop(lowering, name);
    ebpf_land_here(lowering, other);
}

static void broadcast(struct ebpf_lowering *lowering) {
    if (!lowering->interface_count) {
        send_to(lowering, EBPF_PORT_REDIRECT);
        return;
    }
    for (uint32_t i = 0; i < lowering->interface_count; i++) {
        ebpf_emit(lowering,
                  (struct ir_insn){.op = IR_HELPER,
                                   .immediate = IR_HELPER_BROADCASTS_TO,
                                   .dst = EBPF_OLD,
                                   .a = ebpf_constant(lowering, lowering->interfaces[i].index),
                                   .reason = EBPF_FAULTS(lowering, "helper_argument",
                                                         "null_pointer", "read_only")});
        uint32_t other = when(lowering, EBPF_OLD, true);
        ebpf_emit(lowering,
                  (struct ir_insn){.op = IR_SEND_COPY,
                                   .immediate = input_of(i) + 1,
                                   .reason = EBPF_FAULTS(lowering, "no_packet", "too_many_copies",
                                                         "no_buffer")});
        ebpf_land_here(lowering, other);
    }
    ebpf_emit(lowering,
              (struct ir_insn){.op = IR_RETIRE, .reason = named(lowering, "xdp_no_target")});
}

static void redirect(struct ebpf_lowering *lowering) {
    if (!(lowering->flow->helper_traits & EBPF_REDIRECTS)) {
        drop(lowering, "xdp_no_target");
        return;
    }
    ebpf_load_run(lowering, EBPF_OLD, RUN(redirect));
    for (uint32_t i = 0; i < lowering->interface_count; i++)
        send_when(lowering, EBPF_OLD, lowering->interfaces[i].index, input_of(i) + 1);
    uint32_t is_unnamed = when(lowering, EBPF_OLD, 0);
    ebpf_load_run(lowering, EBPF_OLD, RUN(broadcast));
    drop_when(lowering, EBPF_OLD, 0, "xdp_no_target");
    broadcast(lowering);
    ebpf_land_here(lowering, is_unnamed);
    send_to(lowering, EBPF_PORT_REDIRECT);
}

void ebpf_lower_verdict(struct ebpf_lowering *lowering) {
    send_when(lowering, EBPF_R0, XDP_PASS, EBPF_PORT_PASS);
    drop_when(lowering, EBPF_R0, XDP_DROP, "xdp_drop");
    uint32_t other = when(lowering, EBPF_R0, XDP_TX);
    for (uint32_t i = 0; i < lowering->interface_count; i++)
        send_when(lowering, IR_CALLING_PORT, input_of(i), input_of(i) + 1);
    send_to(lowering, EBPF_PORT_TX);
    ebpf_land_here(lowering, other);
    other = when(lowering, EBPF_R0, XDP_REDIRECT);
    redirect(lowering);
    ebpf_land_here(lowering, other);
    drop_when(lowering, EBPF_R0, XDP_ABORTED, "xdp_aborted");
    drop(lowering, "xdp_invalid");
}
