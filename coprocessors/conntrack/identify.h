/* Works out which flow a packet belongs to. */
#pragma once

#include "base/packet.h"

enum {
    NV_FLOW_KEY_WORDS = 10 /* two addresses, the ports, and the protocol with its family */
};

enum nv_packet_role {
    NV_ROLE_MEMBER,
    NV_ROLE_ERROR, /* an ICMP error; the key is that of the packet it quotes */
    NV_ROLE_STRAY_ERROR,
    NV_ROLE_LATER_FRAGMENT,
    NV_ROLE_INVALID,
    NV_ROLE_NOT_IP,
};

struct nv_identity {
    uint32_t key[NV_FLOW_KEY_WORDS]; /* the same in both directions */
    uint32_t transport, payload, end;
    uint8_t side; /* which of the key's two ends the packet comes from */
    uint8_t protocol, tcp_flags;
    bool icmp;
};

/* The key and the side are set only for members and errors. */
enum nv_packet_role nv_identify(const struct nv_packet *packet, struct nv_identity *identity);
