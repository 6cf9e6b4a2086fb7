#include "vi/wire/window.h"

#include "base/macros.h"

enum {
    FIRST_SIZE = 16,
    /* With fewer in flight, a loss would too often have no follower to draw a NAK. */
    LEAST_SIZE = 4,
    FIRST_PATIENCE = 20000000,
    LEAST_MARGIN = 1000000,
    MOST_BACKOFF = 16,
};

void nv_wire_window_start(struct nv_wire_window *window, uint32_t first) {
    *window = (struct nv_wire_window){.oldest = first,
                                      .next = first,
                                      .fresh = first,
                                      .size = FIRST_SIZE,
                                      .threshold = NV_WIRE_WINDOW};
}

uint32_t nv_wire_window_take(struct nv_wire_window *window, uint64_t now) {
    if (!window->is_timing) {
        window->is_timing = true;
        window->timed = window->next;
        window->timed_at = now;
    }
    window->fresh += window->next == window->fresh;
    return window->next++;
}

/* RFC 6298. */
static void measure(struct nv_wire_window *window, uint64_t sample) {
    uint64_t mean = window->round_trip;
    uint64_t error = NV_MAX(mean, sample) - NV_MIN(mean, sample);
    window->variation = mean ? (3 * window->variation + error) / 4 : sample / 2;
    window->round_trip = mean ? (7 * mean + sample) / 8 : sample;
    window->backoff = 0;
}

/* RFC 5681, counting datagrams. */
static void grow(struct nv_wire_window *window, uint32_t acknowledged) {
    if (window->size < window->threshold) {
        window->size = NV_MIN(window->size + acknowledged, window->threshold);
    } else if ((window->growth += acknowledged) >= window->size) {
        window->growth = 0;
        window->size = NV_MIN(window->size + 1, NV_WIRE_WINDOW);
    }
}

void nv_wire_window_acknowledge(struct nv_wire_window *window, uint32_t expected, uint8_t echo,
                                uint64_t now) {
    if (window->is_timing && nv_wire_is_after(expected, window->timed)) {
        window->is_timing = false;
        if (echo == window->round)
            measure(window, NV_MAX(now - window->timed_at, 1));
    }
    grow(window, expected - window->oldest);
    window->oldest = expected;
    if (nv_wire_is_after(expected, window->next))
        window->next = expected;
}

static void go_back(struct nv_wire_window *window) {
    window->size = NV_MAX(window->size / 2, LEAST_SIZE);
    window->threshold = window->size;
    window->next = window->oldest;
    window->growth = 0;
    window->is_timing = false;
    window->round++;
}

void nv_wire_window_nak(struct nv_wire_window *window, uint8_t echo) {
    if (echo == window->round && window->next != window->oldest)
        go_back(window);
}

void nv_wire_window_time_out(struct nv_wire_window *window) {
    window->backoff = NV_MIN(window->backoff + 1, MOST_BACKOFF);
    go_back(window);
    window->size = LEAST_SIZE;
}

uint64_t nv_wire_window_patience(const struct nv_wire_window *window) {
    uint64_t margin = NV_MAX(4 * window->variation, LEAST_MARGIN);
    return (window->round_trip ? window->round_trip + margin : FIRST_PATIENCE) << window->backoff;
}
