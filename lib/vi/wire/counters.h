/* What a `vi` port counts. */
#pragma once

#include <stdint.h>

/* What became of a frame. Each but the last is a reason for a drop. */
enum nv_wire_verdict {
    NV_WIRE_NOT_FOR_US,
    NV_WIRE_MALFORMED,
    NV_WIRE_BAD_CHECKSUM,
    NV_WIRE_WRONG_VERSION,
    NV_WIRE_UNLISTED_PEER,
    NV_WIRE_WRONG_KEY,
    NV_WIRE_NO_LISTENER,
    NV_WIRE_CLOSED_CONNECTION,
    NV_WIRE_OUT_OF_ORDER,
    NV_WIRE_DUPLICATE,
    NV_WIRE_TOO_MANY_REQUESTS,
    NV_WIRE_PROTOCOL_ERROR,
    NV_WIRE_TAKEN,
};

enum nv_wire_event {
    NV_WIRE_CONNECTIONS,
    NV_WIRE_BROKEN_LINKS,
    NV_WIRE_RETRANSMITTED,
    NV_WIRE_TIMEOUTS,
    NV_WIRE_UNRESOLVED,
    NV_WIRE_EVENTS,
};

struct nv_wire_counters {
    uint64_t frames[NV_WIRE_TAKEN + 1], events[NV_WIRE_EVENTS];
};

extern const char *const nv_wire_drop_names[NV_WIRE_TAKEN];
extern const char *const nv_wire_event_names[NV_WIRE_EVENTS];
