#include "vi/wire/counters.h"

const char *const nv_wire_drop_names[NV_WIRE_TAKEN] = {
    [NV_WIRE_NOT_FOR_US] = "not_for_us",
    [NV_WIRE_MALFORMED] = "malformed",
    [NV_WIRE_BAD_CHECKSUM] = "bad_checksum",
    [NV_WIRE_WRONG_VERSION] = "wrong_version",
    [NV_WIRE_UNLISTED_PEER] = "unlisted_peer",
    [NV_WIRE_WRONG_KEY] = "wrong_key",
    [NV_WIRE_NO_LISTENER] = "no_listener",
    [NV_WIRE_CLOSED_CONNECTION] = "closed_connection",
    [NV_WIRE_OUT_OF_ORDER] = "out_of_order",
    [NV_WIRE_DUPLICATE] = "duplicate",
    [NV_WIRE_TOO_MANY_REQUESTS] = "too_many_requests",
    [NV_WIRE_PROTOCOL_ERROR] = "protocol_error",
};

const char *const nv_wire_event_names[NV_WIRE_EVENTS] = {
    [NV_WIRE_CONNECTIONS] = "connections",     [NV_WIRE_BROKEN_LINKS] = "broken_links",
    [NV_WIRE_RETRANSMITTED] = "retransmitted", [NV_WIRE_TIMEOUTS] = "timeouts",
    [NV_WIRE_UNRESOLVED] = "unresolved",
};
