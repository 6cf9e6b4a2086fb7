/* The packets that an input asks for. conversation.py writes the same format. */
#pragma once

#include "fuzz.h"

enum {
    LONGEST_FRAME = 4095,
};

enum step_flag {
    STEP_SUMMED = 1 << 0,     /* its checksums are made right */
    STEP_REPLY = 1 << 1,      /* it has the ends of the last packet sent, swapped */
    STEP_SAME_BURST = 1 << 2, /* it comes together with the one before */
};

/* In an input: a byte for each of the first four members, two for the length, and the frame. */
struct step {
    uint8_t flags, input;
    uint8_t pause;   /* 2 to this power microseconds pass before it, less one, modulo 35 */
    uint8_t segment; /* the size of its segments; 0 for one of any size */
    uint32_t length;
    uint8_t frame[LONGEST_FRAME];
};

/* `sent` is the last packet that came out. Returns false at the end. */
bool next_step(struct span *script, struct span sent, struct step *step);

/* For an input that brings no packets of its own. */
extern const struct span usual_traffic;
