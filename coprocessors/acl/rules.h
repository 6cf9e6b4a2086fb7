/* The rules of `acl`, as they were written. */
#pragma once

#include "base/vector.h"
#include "common/fields.h"

enum {
    NV_MAX_RULES = 16384
};

struct nv_port_range {
    uint16_t first, last;
};

struct nv_rule {
    struct nv_prefix prefixes[2]; /* source and destination; a length of 0 matches all */
    struct nv_port_range ports[2];
    uint32_t value;
    uint8_t protocol, protocol_mask;
    bool applies[2]; /* to IPv4, and to IPv6 */
};

typedef NV_VECTOR(struct nv_rule) nv_rules;

bool nv_rules_read(void *rules, const struct nv_parameters *parameters, struct nv_error *error);
void nv_rules_free(void *rules);
