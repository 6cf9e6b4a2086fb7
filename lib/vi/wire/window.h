/*
 * The sender's side of go-back-N: which sequence number goes next, how many may be in flight, and
 * when to give up waiting. Numbers wrap, and times are nanoseconds.
 *
 * Each going back starts a new round. Datagrams carry their round and answers echo it, so a NAK
 * that an earlier round caused is ignored, and a retransmission can be timed like any other.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    NV_WIRE_WINDOW = 256 /* datagrams */
};

struct nv_wire_window {
    uint32_t oldest; /* the first that is not acknowledged */
    uint32_t next;   /* to be sent */
    uint32_t fresh;  /* the first that was never sent */
    uint32_t size, threshold, growth;
    uint8_t round, backoff;
    bool is_timing;
    uint32_t timed;
    uint64_t timed_at, round_trip, variation;
};

static inline bool nv_wire_is_after(uint32_t a, uint32_t b) {
    return (int32_t)(a - b) > 0;
}

void nv_wire_window_start(struct nv_wire_window *window, uint32_t first);

static inline bool nv_wire_window_is_open(const struct nv_wire_window *window) {
    return window->next - window->oldest < window->size;
}

/* Returns the number of the datagram to send now. */
uint32_t nv_wire_window_take(struct nv_wire_window *window, uint64_t now);

/* `expected` must lie after `oldest`, and not after `fresh`. */
void nv_wire_window_acknowledge(struct nv_wire_window *window, uint32_t expected, uint8_t echo,
                                uint64_t now);
void nv_wire_window_nak(struct nv_wire_window *window, uint8_t echo);
void nv_wire_window_time_out(struct nv_wire_window *window);

/* How long to wait for an answer. */
uint64_t nv_wire_window_patience(const struct nv_wire_window *window);
