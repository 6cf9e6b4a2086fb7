/* What the parts of the lowering share. */
#pragma once

#include "lang/ebpf/flow.h"
#include "lang/ebpf/lower.h"

/* The variables. Each depth of calls has its own from EBPF_FIRST_LEVEL on. */
enum {
    EBPF_OLD = IR_FIRST_VARIABLE, /* these three last for one instruction */
    EBPF_NEW,
    EBPF_ADDRESS,
    EBPF_INGRESS,
    EBPF_TAIL_CALLS,
    EBPF_R0,
    EBPF_FIRST_LEVEL = EBPF_R0 + BPF_REG_6,
};

enum {
    EBPF_LOOP_INDEX = BPF_REG_10 - BPF_REG_6, /* after r6 to r9 */
    EBPF_LOOP_COUNT,
    EBPF_LOOP_ARGUMENT,
    EBPF_LEVEL_SIZE,
};

enum {
    EBPF_CACHED_REASONS = 1024
};

/* A jump or case whose target is known only at the end. */
struct ebpf_fixup {
    uint32_t position;
    bool is_case;
    const uint32_t *label;
};

struct ebpf_lowering {
    const struct ebpf_object *object;
    const struct ebpf_flow *flow;
    const struct ebpf_interface *interfaces;
    uint32_t interface_count;
    struct ir_program *program;
    NV_VECTOR(struct ebpf_fixup) fixups;
    uint32_t reason_cache[EBPF_CACHED_REASONS];
    uint32_t warnings;

    /* The instruction in progress. */
    struct ebpf_frame *frame;
    uint32_t pc;
    const struct ebpf_origins *origins;
};

/* emit.c. Those that add an instruction return its position. */
uint32_t ebpf_emit(struct ebpf_lowering *lowering, struct ir_insn insn);
void ebpf_compute(struct ebpf_lowering *lowering, enum ir_op op, ir_register dst, ir_register a,
                  ir_register b);
ir_register ebpf_constant(struct ebpf_lowering *lowering, uint64_t value);
ir_register ebpf_register(struct ebpf_lowering *lowering, unsigned reg);
/* Compares all 64 bits. Give it a target with one of the next two. */
uint32_t ebpf_branch(struct ebpf_lowering *lowering, ir_register a, enum ir_condition condition,
                     ir_register b);
void ebpf_land_here(struct ebpf_lowering *lowering, uint32_t jump);
void ebpf_aim(struct ebpf_lowering *lowering, uint32_t jump, const uint32_t *label);
uint32_t ebpf_jump(struct ebpf_lowering *lowering);
/* Takes `amount` from the budget; IR_ZERO stands for the length of the loops that land here. */
void ebpf_charge(struct ebpf_lowering *lowering, ir_register amount);
void ebpf_resolve_jumps(struct ebpf_lowering *lowering);
/* The first of the counters for the NULL-terminated names, at this line. */
uint32_t ebpf_reasons(struct ebpf_lowering *lowering, bool is_fault, const char *const *names);
#define EBPF_FAULTS(lowering, ...)                                                                 \
    ebpf_reasons(lowering, true, (const char *const[]){__VA_ARGS__, NULL})
/* Warns that the instruction in progress cannot succeed. */
void ebpf_warn(struct ebpf_lowering *lowering, const char *cause);
/* Loads a member of struct ir_xdp_run. */
void ebpf_load_run(struct ebpf_lowering *lowering, ir_register dst, size_t offset);

static inline const struct bpf_insn *ebpf_current(const struct ebpf_lowering *lowering) {
    return &lowering->object->code.items[lowering->pc];
}

static inline struct ebpf_origin ebpf_origin_now(const struct ebpf_lowering *lowering,
                                                 unsigned reg) {
    return ebpf_origin_of(lowering->origins, lowering->frame->depth, reg);
}

static inline ir_register ebpf_level_variable(uint32_t depth, unsigned number) {
    return EBPF_FIRST_LEVEL + depth * EBPF_LEVEL_SIZE + number;
}

/* lower_arithmetic.c */
void ebpf_lower_arithmetic(struct ebpf_lowering *lowering);
void ebpf_lower_constant(struct ebpf_lowering *lowering);
void ebpf_lower_jump(struct ebpf_lowering *lowering);
void ebpf_sign_extend(struct ebpf_lowering *lowering, ir_register dst, ir_register value,
                      unsigned bits);

/* lower_memory.c */
void ebpf_lower_memory(struct ebpf_lowering *lowering);
/* Completes an IR_PEEK, IR_POKE or IR_LOOKUP through eBPF's register `pointer`, for each origin. */
void ebpf_access(struct ebpf_lowering *lowering, unsigned pointer, struct ir_insn access);

/* lower_helpers.c; not bpf_loop(). */
void ebpf_lower_helper(struct ebpf_lowering *lowering, uint32_t number);

/* lower_verdict.c */
void ebpf_declare_ports(struct ebpf_lowering *lowering);
void ebpf_begin_packet(struct ebpf_lowering *lowering);
void ebpf_lower_verdict(struct ebpf_lowering *lowering);
