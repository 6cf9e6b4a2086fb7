/* A flow's state, which follows from what each of its sides has sent. */
#pragma once

#include "conntrack/flows.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

/* Programs see these numbers. */
enum nv_flow_state {
    NV_FLOW_UNREPLIED = 1,
    NV_FLOW_HANDSHAKE,
    NV_FLOW_ESTABLISHED,
    NV_FLOW_CLOSING,
    NV_FLOW_CLOSED,
};

/* nv_flow.seen holds TH_ACK, TH_FIN, TH_RST and this. */
enum {
    NV_SEEN_PACKET = 0x80
};

static inline void nv_flow_note(struct nv_flow *flow, const struct nv_identity *packet) {
    /* A side that keeps talking did not send the reset that bore its address. */
    uint8_t *seen = &flow->seen[packet->side];
    *seen = (*seen & ~TH_RST) | NV_SEEN_PACKET | (packet->tcp_flags & (TH_ACK | TH_FIN | TH_RST));
    if (packet->protocol != IPPROTO_TCP)
        *seen |= TH_ACK;
}

static inline enum nv_flow_state nv_flow_state(const struct nv_flow *flow) {
    uint8_t both = flow->seen[0] & flow->seen[1];
    uint8_t either = flow->seen[0] | flow->seen[1];
    if (either & TH_RST || both & TH_FIN)
        return NV_FLOW_CLOSED;
    if (!(both & TH_ACK))
        return both & NV_SEEN_PACKET ? NV_FLOW_HANDSHAKE : NV_FLOW_UNREPLIED;
    return either & TH_FIN ? NV_FLOW_CLOSING : NV_FLOW_ESTABLISHED;
}

/* Whether the packet opens a new TCP connection on the ports of a finished one. */
static inline bool nv_flow_superseded(const struct nv_flow *flow,
                                      const struct nv_identity *packet) {
    return (packet->tcp_flags & (TH_SYN | TH_ACK)) == TH_SYN &&
           (nv_flow_state(flow) == NV_FLOW_CLOSED || flow->seen[packet->side] & TH_FIN);
}

static inline enum nv_flow_timer nv_flow_timer(enum nv_flow_state state,
                                               const struct nv_identity *packet) {
    static const uint8_t tcp_timers[] = {
        [NV_FLOW_UNREPLIED] = NV_TIMER_TCP_OPENING,
        [NV_FLOW_HANDSHAKE] = NV_TIMER_TCP_OPENING,
        [NV_FLOW_ESTABLISHED] = NV_TIMER_TCP_ESTABLISHED,
        [NV_FLOW_CLOSING] = NV_TIMER_TCP_CLOSING,
        [NV_FLOW_CLOSED] = NV_TIMER_TCP_CLOSED,
    };
    if (packet->protocol == IPPROTO_TCP)
        return tcp_timers[state];
    if (packet->icmp)
        return NV_TIMER_ICMP;
    if (state == NV_FLOW_UNREPLIED)
        return NV_TIMER_UNREPLIED;
    return packet->protocol == IPPROTO_UDP ? NV_TIMER_UDP : NV_TIMER_OTHER;
}
