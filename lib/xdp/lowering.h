/* From a NetPE's push handler to steps. */
#pragma once

#include "xdp/emit.h"
#include "xdp/tables.h"
#include "xdp/xdp.h"

/* Most steps take a few instructions, and the verifier looks at a million at most. */
enum {
    XDP_MOST_STEPS = 100000
};

/* Something that XDP cannot do. It is an error only if a packet can get there. */
struct xdp_refusal {
    uint32_t line;
    char deed[2 * NV_NAME_SIZE];
};

/* What may have become of the packet before an instruction. */
enum {
    XDP_REACHED = 1 << 0,
    XDP_MAYBE_DELETED = 1 << 1,
    XDP_MAYBE_SENT = 1 << 2,
    XDP_MAYBE_RESHAPED = 1 << 3,
};

/* What stands for a coprocessor. */
struct xdp_stand_in {
    uint32_t maps[2];
    /* Of `search`. */
    uint32_t classes, states; /* memories */
    uint32_t first_state;
    char problem[2 * NV_NAME_SIZE]; /* why it could not be made */
};

struct xdp_lowering {
    const struct nv_node *node;
    const struct ir_program *program;
    const struct nv_xdp_filter *filter;
    const struct xdp_start *start;
    struct xdp_steps *steps;
    struct xdp_frame *frame;
    struct nv_xdp_result *result;
    json_t *count_positions; /* by name */
    NV_VECTOR(struct xdp_refusal) refusals;

    /* What a survey of the program finds. */
    uint8_t *arrivals; /* for each instruction */
    bool *is_carried;  /* for each variable: whether a run sees what an earlier one left in it */
    xdp_value *values; /* for each variable, once it has one */
    bool *has_value;
    bool changes_data, reads_clock;
    bool data_differs; /* among the replicas that a filter stands for */

    const struct ir_insn *insn;
    xdp_place first_label; /* that of instruction 0 */
    xdp_value padding;     /* the kernel allows no frame shorter than a header; a program may */
    xdp_place outputs[IR_MAX_PORTS];
    uint32_t memories[IR_MEMORY_COUNT], counters, crc_table;
    struct xdp_stand_in stand_ins[NETIL_MAX_COPROCESSORS];
};

/* survey.c: fills its part of the lowering and of the frame. False if out of memory. */
bool xdp_survey(struct xdp_lowering *lowering);

/* outcomes.c */
void xdp_name_outputs(struct xdp_lowering *lowering);
void xdp_add_packet_counts(struct xdp_lowering *lowering);
/* That of the instruction's counter number `which`, and of a fault of the kernel's own. */
xdp_place xdp_drop(struct xdp_lowering *lowering, uint32_t which);
xdp_place xdp_trouble(struct xdp_lowering *lowering, const char *name);
xdp_place xdp_handover(const struct xdp_lowering *lowering);
/* Ends the run here. `format` goes on from "XDP cannot". */
void xdp_refuse(struct xdp_lowering *lowering, const char *format, ...) NV_PRINTF(2);
/* Refuses if this is a filter, and says whether it did. */
bool xdp_filter_refuses(struct xdp_lowering *lowering, const char *deed);

/* lower.c */
void xdp_lower(struct xdp_lowering *lowering);
xdp_value xdp_value_of(struct xdp_lowering *lowering, ir_register reg);

/* Each of these returns false if the instruction is not one of its own. */
bool xdp_lower_arithmetic(struct xdp_lowering *lowering);
bool xdp_lower_memory(struct xdp_lowering *lowering);
bool xdp_lower_range(struct xdp_lowering *lowering);
bool xdp_lower_packet(struct xdp_lowering *lowering);

/* lower_arithmetic.c */
xdp_value xdp_leading_zeros(struct xdp_steps *steps, xdp_value value);

/* lower_memory.c */
void xdp_add_memories(struct xdp_lowering *lowering);
xdp_value xdp_length(struct xdp_lowering *lowering);
void xdp_check_range(struct xdp_lowering *lowering, enum ir_memory memory, xdp_value address,
                     xdp_value size, xdp_place otherwise);
/* Between checked ranges, which may overlap. */
void xdp_move(struct xdp_steps *steps, uint32_t target, xdp_value to, uint32_t source,
              xdp_value from, xdp_value size);

/* lower_ranges.c: of a checked range of the packet. */
xdp_value xdp_packet_crc(struct xdp_lowering *lowering, xdp_value from, xdp_value size);

/* lower_coprocessors.c */
void xdp_add_stand_ins(struct xdp_lowering *lowering);
void xdp_lower_invoke(struct xdp_lowering *lowering);
/* Register `number` of the coprocessor that the instruction invokes. */
xdp_value xdp_site_register(struct xdp_lowering *lowering, uint32_t number);
void xdp_set_register(struct xdp_lowering *lowering, uint32_t number, xdp_value value);
/* Between `count` of those registers and the scratch memory. */
void xdp_give_words(struct xdp_lowering *lowering, uint32_t address, uint32_t first,
                    uint32_t count);
void xdp_take_words(struct xdp_lowering *lowering, uint32_t address, uint32_t first,
                    uint32_t count);
void xdp_clear_registers(struct xdp_lowering *lowering, uint32_t first, uint32_t count);

/* lower_cache.c and lower_search.c */
void xdp_add_cache(struct xdp_lowering *lowering, uint32_t number);
void xdp_lower_cache(struct xdp_lowering *lowering, uint32_t number, const char *operation);
void xdp_add_search(struct xdp_lowering *lowering, uint32_t number);
void xdp_lower_search(struct xdp_lowering *lowering, uint32_t number, const char *operation);

static inline uint8_t xdp_arrival(const struct xdp_lowering *lowering) {
    return lowering->arrivals[lowering->insn - lowering->program->code.items];
}

static inline bool xdp_may_lack_packet(const struct xdp_lowering *lowering) {
    return xdp_arrival(lowering) & (XDP_MAYBE_DELETED | XDP_MAYBE_SENT);
}
