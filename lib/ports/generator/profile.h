/* What traffic to generate: the keys of docs/traffic.md, as plain data. */
#pragma once

#include "base/vector.h"
#include "ports/generator/range.h"
#include "ports/generator/replay.h"

#include <jansson.h>
#include <net/ethernet.h>

enum {
    NV_MAX_SIZES = 64,
    NV_SMALLEST_FRAME = 60,
};

/* What tells flows apart. The first changes fastest. */
enum nv_flow_field {
    NV_SOURCE_PORT,
    NV_SOURCE,
    NV_DESTINATION_PORT,
    NV_DESTINATION,
    NV_FLOW_FIELDS,
};

struct nv_optional_mac {
    bool given;
    uint8_t bytes[ETHER_ADDR_LEN];
};

/* Apart from `size` and `flows`, zero is the default. */
struct nv_generator_spec {
    double rate;    /* packets a second; 0 is as fast as possible */
    uint64_t count; /* 0 is endless */
    uint32_t size;  /* the largest */
    uint32_t flows, flow_length;
    uint16_t sizes[NV_MAX_SIZES], size_count; /* taken in turn; with none, all have `size` */
    struct nv_range ranges[NV_FLOW_FIELDS];
    struct nv_optional_mac source_mac, destination_mac;
    uint32_t vlan;
    bool ipv6, tcp, random_payload;
    bool measure, server, echo;
    nv_buffer payload;
    struct nv_replay replay;
    double speed; /* of a replay, relative to its timestamps; 0 ignores them */
    char *path;   /* of the capture or the payload */
};

/* Paths are relative to `config_path`, which may be NULL. Errors follow base/json.h. */
bool nv_profile_parse(const json_t *object, const char *config_path, struct nv_generator_spec *spec,
                      struct nv_error *error);
void nv_profile_free(const struct nv_generator_spec *spec);

/* Leaves `mac` alone if the key is absent. */
bool nv_profile_parse_mac(const json_t *object, const char *key, struct nv_optional_mac *mac,
                          struct nv_error *error);

/* Sets the sizes from a value of the key `size`. */
bool nv_profile_set_sizes(struct nv_generator_spec *spec, const json_t *value,
                          struct nv_error *error);

/* The smallest frame that has room for the headers and what must follow them. */
uint32_t nv_profile_smallest_size(const struct nv_generator_spec *spec);

/* The range given, or else the default. */
struct nv_range nv_profile_range(const struct nv_generator_spec *spec, enum nv_flow_field field);

static inline const uint8_t *nv_profile_source_mac(const struct nv_generator_spec *spec) {
    static const uint8_t usual[ETHER_ADDR_LEN] = {2, 0, 0, 0, 0, 1};
    return spec->source_mac.given ? spec->source_mac.bytes : usual;
}
