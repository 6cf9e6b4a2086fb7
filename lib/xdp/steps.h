/* A program as steps: like the IR, but each takes a few eBPF instructions and has no loop. */
#pragma once

#include "ir/ir.h"
#include "xdp/object.h"

/* A variable's number, or a constant. All zeros is 0. */
typedef struct {
    uint32_t number;
    bool is_variable;
} xdp_value;

static inline xdp_value xdp_number(uint32_t number) {
    return (xdp_value){number, false};
}

/* Where a step goes: a label, or from XDP_FIRST_OUTCOME on, the end of the packet's run. */
typedef uint32_t xdp_place;

enum {
    XDP_ACTION_SHIFT = 24,
    XDP_FIRST_OUTCOME = 1 << XDP_ACTION_SHIFT,
    XDP_UNCOUNTED = 0xffff,
};

/* `count` is a position in the map of packets. Outputs come first, in the order of their map. */
static inline xdp_place xdp_outcome(enum xdp_action action, uint32_t count) {
    return (action + 1) << XDP_ACTION_SHIFT | count;
}

static inline enum xdp_action xdp_action_of(xdp_place outcome) {
    return (outcome >> XDP_ACTION_SHIFT) - 1;
}

/* For an access that was checked before. */
#define XDP_CANNOT_FAIL xdp_outcome(XDP_ABORTED, XDP_UNCOUNTED)

/* Memories. The state is the scratch memory, then the info memory, then the variables. */
enum {
    XDP_PACKET,
    XDP_SCRATCH,
    XDP_INFO,
    XDP_FIRST_GLOBAL,
};

/* Addresses in the scratch memory. */
enum {
    XDP_KEY = 0,
    XDP_VALUE = 72,
    XDP_CLOCK = 200, /* what IR_SECONDS and the two after it give */
    XDP_FATE = 212,  /* the outcome of a packet that is gone while the handler goes on, or 0 */
    XDP_SCRATCH_SIZE = 216,
};

enum {
    XDP_LONGEST_PACKET = 0xffff, /* that the verifier lets a program reach */
    XDP_LONGEST_MOVE = 96,
    XDP_WIDEST_ACCESS = 8,
};

/* An access goes `to` an outcome if it lies outside its memory. */
enum xdp_step_kind {
    XDP_STEP_COMPUTE, /* IR operation `op`; shifts are under 32 and divisors not 0 */
    XDP_STEP_JUMP,
    XDP_STEP_BRANCH, /* on IR condition `op` */
    XDP_STEP_LOAD,   /* `size` bytes at a + `offset` */
    XDP_STEP_STORE,  /* b there */
    XDP_STEP_MOVE,   /* `size` bytes at b in `source` to a; they may overlap only if one access */
    XDP_STEP_CLEAR_INFO,
    XDP_STEP_LENGTH,
    XDP_STEP_CLOCK,
    XDP_STEP_HELPER, /* number `op`, with the context and a */
    XDP_STEP_COUNT,  /* adds b to the 64 bits at a */
    XDP_STEP_TALLY,  /* counts a packet at position `offset` */
    XDP_STEP_LOCK,   /* takes the word that is `memory`, or goes `to` */
    /* These use XDP_KEY and XDP_VALUE. The last two give 0 or a negative errno. */
    XDP_STEP_FIND, /* `size` bytes of value, or goes `to` */
    XDP_STEP_PUT,  /* with the flags a */
    XDP_STEP_REMOVE,
};

struct xdp_step {
    enum xdp_step_kind kind;
    uint32_t op;
    xdp_value dst, a, b;
    uint32_t memory, source, map;
    uint32_t offset, size;
    bool is_big_endian;
    xdp_place to; /* 0 for none */
    uint32_t line;
    uint32_t refusal; /* for the lowering: why this jump ends the run, from 1 */
};

struct xdp_variable {
    bool is_carried; /* from one packet to the next */
    uint32_t initial;
};

struct xdp_steps {
    struct xdp_object *object;
    uint32_t info_size;
    uint32_t line; /* of the steps that are being added */
    NV_VECTOR(struct xdp_step) list;
    NV_VECTOR(uint32_t) labels; /* the step of each, from label 1 on */
    NV_VECTOR(struct xdp_variable) variables;
    NV_VECTOR(xdp_value) temporaries;
    uint32_t temporaries_taken; /* set it to 0 to use them again */
};

void xdp_steps_free(struct xdp_steps *steps);
bool xdp_steps_failed(const struct xdp_steps *steps);
uint32_t xdp_memory_size(const struct xdp_steps *steps, uint32_t memory);

void xdp_add(struct xdp_steps *steps, struct xdp_step step);
xdp_value xdp_new_variable(struct xdp_steps *steps, struct xdp_variable variable);
xdp_value xdp_temporary(struct xdp_steps *steps);
xdp_place xdp_new_label(struct xdp_steps *steps);
void xdp_place_label(struct xdp_steps *steps, xdp_place label);

/* Adds a step that sets a temporary, and gives that. */
xdp_value xdp_result_of(struct xdp_steps *steps, struct xdp_step step);

/* These fold constants. A result may be one of the operands, so it is not to be changed. */
xdp_value xdp_compute(struct xdp_steps *steps, enum ir_op op, xdp_value a, xdp_value b);
void xdp_assign(struct xdp_steps *steps, xdp_value dst, enum ir_op op, xdp_value a, xdp_value b);
void xdp_set(struct xdp_steps *steps, xdp_value dst, xdp_value value);
void xdp_jump(struct xdp_steps *steps, xdp_place to);
void xdp_jump_if(struct xdp_steps *steps, xdp_value a, enum ir_condition condition, xdp_value b,
                 xdp_place to);

static inline xdp_value xdp_with(struct xdp_steps *steps, enum ir_op op, xdp_value a, uint32_t b) {
    return xdp_compute(steps, op, a, xdp_number(b));
}

/* A temporary that starts with this value. */
xdp_value xdp_copy_of(struct xdp_steps *steps, xdp_value value);

/* Adds a load, store, move or count, or only its jump if it can never succeed. */
void xdp_access(struct xdp_steps *steps, struct xdp_step step);

/* Accesses that cannot fail. The packet is big-endian, the others are in host order. */
xdp_value xdp_load(struct xdp_steps *steps, uint32_t memory, xdp_value address, uint32_t size);
void xdp_store(struct xdp_steps *steps, uint32_t memory, xdp_value address, uint32_t size,
               xdp_value value);

static inline xdp_value xdp_load_scratch(struct xdp_steps *steps, uint32_t address) {
    return xdp_load(steps, XDP_SCRATCH, xdp_number(address), sizeof(uint32_t));
}

static inline void xdp_store_scratch(struct xdp_steps *steps, uint32_t address, xdp_value value) {
    xdp_store(steps, XDP_SCRATCH, xdp_number(address), sizeof(uint32_t), value);
}

/*
 * A loop over the whole strides in a range, whose body the caller adds a few times over:
 *
 *     for (struct xdp_walk walk = {from, size, stride}; xdp_walk(steps, &walk);)
 */
struct xdp_walk {
    xdp_value from, size;
    uint32_t stride;
    xdp_value at; /* for the body */
    xdp_value end;
    uint32_t bodies;
    xdp_place again, done;
};

bool xdp_walk(struct xdp_steps *steps, struct xdp_walk *walk);
