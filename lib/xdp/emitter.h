/* What the two halves of the emitter share. */
#pragma once

#include "xdp/registers.h"

/* A jump whose target is not emitted yet: a step of this part, or a return of `value`. */
struct xdp_jump {
    uint32_t insn, value;
    bool returns;
};

struct xdp_emitter {
    struct xdp_registers registers;
    struct xdp_object *object;
    const struct xdp_frame *frame;
    bool has_packet;  /* in DATA and DATA_END */
    uint32_t checked; /* bytes that it is known to have */
    NV_VECTOR(struct xdp_jump) jumps;
    NV_VECTOR(uint32_t) starts; /* the first instruction of each step so far */
};

struct xdp_pointer {
    xdp_register base;
    int32_t offset;
};

/* Sends the jump that is instruction `insn` to a step's `to`. */
void xdp_aim_at(struct xdp_emitter *emitter, uint32_t insn, xdp_place to);

void xdp_move_bytes(struct xdp_emitter *emitter, struct xdp_pointer to, struct xdp_pointer from,
                    uint32_t size);

/* Emits a step that may use any of R0 to R5. */
void xdp_emit_call(struct xdp_emitter *emitter, const struct xdp_step *step);
