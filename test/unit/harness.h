/* Runs a program on either engine, on packets in ordinary memory. */
#pragma once

#include "jit/jit.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

struct engine {
    struct nv_machine machine;
    struct nv_native_code code;
    uint8_t *shared;
};

void engine_create(struct engine *engine, const struct ir_program *program, bool compiled);
void engine_destroy(struct engine *engine);

/* Runs one packet, and appends the lane and bytes of each packet that comes out to `outcome`. */
void engine_run(struct engine *engine, struct nv_packet *packet, nv_buffer *outcome);
void engine_empty_lane(struct engine *engine, uint32_t number, nv_buffer *outcome);

/* Each segment is a heap block of its exact size, so the sanitizer sees any stray access. */
struct nv_packet *packet_create(const uint8_t *bytes, uint32_t length, uint32_t first_segment,
                                uint32_t later_segments);
void packet_destroy(struct nv_packet *packet);

/* From 0 up to, but not including, `limit`. */
uint32_t random_below(uint64_t *seed, uint32_t limit);
