/* A NetPE's surroundings, with each segment of a packet a heap block of its exact size. */
#pragma once

#include "fuzz.h"

struct host {
    struct nv_machine machine; /* first, so that the callbacks can find the rest */
    uint64_t time;
    struct {
        uint64_t period, due;
    } timers[IR_MAX_TIMERS];
    uint64_t received, alive;
    uint32_t pool;   /* bytes that the program may still allocate */
    uint8_t garbage; /* in new packets; it differs between the engines, and must never come out */
};

void host_create(struct host *host, const struct ir_program *program, uint8_t garbage);
void host_destroy(struct host *host);

/* A `segment` of 0 is no limit. */
struct nv_packet *host_receive(struct host *host, const uint8_t *frame, uint32_t length,
                               uint32_t segment);
