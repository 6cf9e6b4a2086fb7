/*
 * All connections of one `vi` port: frames in, frames out, and a clock. It knows nothing of DPDK.
 * Every call is made inside the VI NIC, and times are nanoseconds that never go back.
 */
#pragma once

#include "base/error.h"
#include "vi/link.h"
#include "vi/wire/station.h"

enum {
    NV_WIRE_MAX_CONNECTIONS = 16384 /* several times what one client can have */
};

struct nv_wire_endpoint;

/* Servers are looked for in the provider's NIC. */
struct nv_wire_endpoint *nv_wire_create(const struct nv_wire_settings *settings,
                                        const struct nv_vi_provider *provider,
                                        struct nv_error *error);
void nv_wire_destroy(struct nv_wire_endpoint *endpoint);

/* As in nv_vi_provider_ops. */
enum nv_vi_answer nv_wire_dial(struct nv_wire_endpoint *endpoint, const struct nv_vi_call *call,
                               struct nv_vi_link **link);
void nv_wire_withdraw(struct nv_wire_endpoint *endpoint);

/* Takes and counts a frame, which may be any bytes at all. */
enum nv_wire_verdict nv_wire_take(struct nv_wire_endpoint *endpoint, const uint8_t *frame,
                                  uint32_t size, uint64_t now);

/* Runs the timers, and returns whether there may be a frame to send. */
bool nv_wire_tick(struct nv_wire_endpoint *endpoint, uint64_t now);

/* Writes the next frame, of at most the MTU and an Ethernet header. Returns its size, or 0. */
uint32_t nv_wire_emit(struct nv_wire_endpoint *endpoint, uint8_t *frame, uint64_t now);

const struct nv_wire_counters *nv_wire_counters(const struct nv_wire_endpoint *endpoint);
