#include "ports/generator/profile.h"

#include "base/file.h"
#include "base/headers.h"
#include "base/json.h"
#include "base/text.h"
#include "ports/generator/stamp.h"

#include <ctype.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    DEFAULT_SIZE = 64,
    MOST_FLOWS = 1 << 30,
    /* Each of these takes memory. */
    MOST_FLOWS_WITH_STATE = 1 << 24,
    /* SYN, ACK, data, FIN and the last ACK. */
    SHORTEST_CONNECTION = 5,
    LARGEST_PAYLOAD = 16 << 20,
    LARGEST_VLAN = 4094,
};

#define MADE_KEYS                                                                                  \
    "size", "flows", "flow_length", "proto", "src", "dst", "sport", "dport", "vlan", "payload"
#define REPLAY_KEYS "speed", "loops"
#define SENDER_KEYS "rate", "count", "src_mac", "dst_mac", "replay", REPLAY_KEYS, MADE_KEYS

struct nv_range nv_profile_range(const struct nv_generator_spec *spec, enum nv_flow_field field) {
    /* The benchmarking ranges of RFC 2544 and RFC 5180. */
    const nv_address network = spec->ipv6 ? (nv_address)0x20010002 << 96 : 0xc6120000;
    const nv_address next_network = network + ((nv_address)1 << (spec->ipv6 ? 64 : 16));
    const struct nv_range defaults[NV_FLOW_FIELDS] = {
        [NV_SOURCE_PORT] = {.first = 1024, .count = 32768},
        [NV_SOURCE] = {.first = network + 1, .count = 65534},
        [NV_DESTINATION_PORT] = {.first = 9, .count = 1},
        [NV_DESTINATION] = {.first = next_network + 1, .count = 1},
    };
    return spec->ranges[field].count ? spec->ranges[field] : defaults[field];
}

uint32_t nv_profile_smallest_size(const struct nv_generator_spec *spec) {
    uint32_t headers = ETHER_HDR_LEN + (spec->vlan ? 4 : 0) +
                       (spec->ipv6 ? sizeof(struct ip6_hdr) : sizeof(struct ip)) +
                       (spec->tcp ? NV_TCP_HEADER_SIZE : NV_UDP_HEADER_SIZE);
    /* Padding would hide the stamp. */
    if (spec->measure)
        return NV_MAX(headers + NV_STAMP_SIZE, NV_SMALLEST_FRAME);
    return headers + (spec->tcp ? 1 : sizeof(uint32_t));
}

static void add_size(struct nv_generator_spec *spec, uint32_t size) {
    spec->sizes[spec->size_count++] = (uint16_t)size;
    spec->size = NV_MAX(spec->size, size);
}

static bool add_given_size(struct nv_generator_spec *spec, const json_t *value,
                           struct nv_error *error) {
    /* Where --set replaces "imix", the number comes as text. */
    json_t *number =
        json_is_string(value) ? json_loads(json_string_value(value), JSON_DECODE_ANY, NULL) : NULL;
    json_t *holder = json_pack("{sO}", "size", number ? number : value);
    json_decref(number);
    uint32_t size = 0;
    bool valid = holder ? nv_json_u32(holder, "size", nv_profile_smallest_size(spec), UINT16_MAX,
                                      &size, error)
                        : nv_fail_memory(error);
    json_decref(holder);
    if (valid)
        add_size(spec, size);
    return valid;
}

bool nv_profile_set_sizes(struct nv_generator_spec *spec, const json_t *value,
                          struct nv_error *error) {
    /* Seven small, four medium and one large, spread out. */
    static const uint32_t imix[] = {60, 590, 60, 60, 590, 60, 1514, 60, 590, 60, 60, 590};
    const uint32_t smallest = nv_profile_smallest_size(spec);
    spec->size = spec->size_count = 0;
    if (!value) {
        add_size(spec, NV_MAX(DEFAULT_SIZE, smallest));
    } else if (json_is_string(value) && !isdigit((unsigned char)*json_string_value(value))) {
        if (strcasecmp(json_string_value(value), "imix") != 0)
            return nv_fail(error, "size: expected a number, a list or \"imix\", found '%.100s'",
                           json_string_value(value));
        for (size_t i = 0; i < NV_COUNT(imix); i++)
            add_size(spec, NV_MAX(imix[i], smallest));
    } else if (json_is_array(value)) {
        if (json_array_size(value) < 1 || json_array_size(value) > NV_MAX_SIZES)
            return nv_fail(error, "size: a list has from 1 to %d sizes", NV_MAX_SIZES);
        for (size_t i = 0; i < json_array_size(value); i++)
            if (!add_given_size(spec, json_array_get(value, i), error))
                return false;
    } else {
        return add_given_size(spec, value, error);
    }
    return true;
}

bool nv_profile_parse_mac(const json_t *object, const char *key, struct nv_optional_mac *mac,
                          struct nv_error *error) {
    const char *text = NULL;
    if (!nv_json_string(object, key, &text, error) || !text)
        return !nv_json_get(object, key);
    mac->given = strlen(text) == 3 * ETHER_ADDR_LEN - 1;
    for (size_t i = 0; mac->given && i < ETHER_ADDR_LEN; i++) {
        const char *pair = text + 3 * i;
        mac->given = strspn(pair, "0123456789abcdefABCDEF") == 2 && strchr(":-", pair[2]);
        mac->bytes[i] = (uint8_t)strtoul(pair, NULL, 16);
    }
    return mac->given ||
           nv_fail(error, "%s: expected an address such as 02:00:00:00:00:01, found '%.100s'", key,
                   text);
}

static bool parse_ports(const json_t *object, const char *key, struct nv_range *range,
                        struct nv_error *error) {
    const json_t *value = nv_json_get(object, key);
    if (json_is_string(value))
        return nv_range_parse_ports(json_string_value(value), range, error) ||
               nv_fail_in(error, "%s", key);
    uint32_t port = 0;
    bool valid = nv_json_u32(object, key, 0, UINT16_MAX, &port, error);
    *range = (struct nv_range){.first = port, .count = value != NULL};
    return valid;
}

static bool parse_addresses(const json_t *object, struct nv_generator_spec *spec,
                            struct nv_error *error) {
    const char *source = NULL;
    const char *destination = NULL;
    if (!nv_json_string(object, "src", &source, error) ||
        !nv_json_string(object, "dst", &destination, error))
        return false;
    if (source && !nv_range_parse_addresses(source, &spec->ranges[NV_SOURCE], &spec->ipv6, error))
        return nv_fail_in(error, "src");
    bool source_is_ipv6 = spec->ipv6;
    if (destination &&
        !nv_range_parse_addresses(destination, &spec->ranges[NV_DESTINATION], &spec->ipv6, error))
        return nv_fail_in(error, "dst");
    return !source || source_is_ipv6 == spec->ipv6 ||
           nv_fail(error, "dst: one of src and dst is IPv4 and the other IPv6");
}

static bool parse_flows(const json_t *object, struct nv_generator_spec *spec,
                        struct nv_error *error) {
    if (!nv_json_u32(object, "flow_length", spec->tcp ? SHORTEST_CONNECTION : 1, INT32_MAX,
                     &spec->flow_length, error) ||
        !nv_json_u32(object, "flows", 1,
                     spec->tcp || spec->flow_length ? MOST_FLOWS_WITH_STATE : MOST_FLOWS,
                     &spec->flows, error))
        return false;
    double possible = 1;
    for (int field = 0; field < NV_FLOW_FIELDS; field++)
        possible *= (double)nv_profile_range(spec, field).count;
    return spec->flows <= possible ||
           nv_fail(error, "flows: src, dst, sport and dport allow only %.0f", possible);
}

static bool parse_payload_object(const json_t *object, const char *config_path,
                                 struct nv_generator_spec *spec, struct nv_error *error) {
    const char *text = NULL;
    const char *file = NULL;
    if (!nv_json_check_keys(object, (const char *const[]){"text", "file", NULL}, error) ||
        !nv_json_string(object, "text", &text, error) ||
        !nv_json_string(object, "file", &file, error))
        return nv_json_fail_in(error, "payload");
    if (!text == !file)
        return nv_fail(error, "payload: expected either the key 'text' or the key 'file'");
    if (text)
        nv_buffer_append(&spec->payload, text, strlen(text));
    else if (!(spec->path = nv_path_beside(config_path, file)))
        return nv_fail_memory(error);
    else if (!nv_file_read(spec->path, LARGEST_PAYLOAD, &spec->payload, error))
        return nv_fail_in(error, "payload.file");
    return spec->payload.count || nv_fail(error, "payload: it is empty");
}

static bool parse_payload(const json_t *object, const char *config_path,
                          struct nv_generator_spec *spec, struct nv_error *error) {
    const json_t *value = nv_json_get(object, "payload");
    if (json_is_object(value))
        return parse_payload_object(value, config_path, spec, error);
    int kind = -1;
    if (json_is_string(value))
        kind = nv_find_keyword((const char *const[]){"zeros", "random", NULL},
                               json_string_value(value));
    spec->random_payload = kind == 1;
    if (kind == 0)
        nv_buffer_append(&spec->payload, "", 1);
    return !value || kind >= 0 ||
           nv_fail(error, "payload: expected \"zeros\", \"random\", {\"text\": ...} or "
                          "{\"file\": ...}");
}

static bool refuse_keys(const json_t *object, const char *const *keys, const char *cause,
                        struct nv_error *error) {
    for (; *keys; keys++)
        if (nv_json_get(object, *keys))
            return nv_fail(error, "%s: %s", *keys, cause);
    return true;
}

static bool parse_made(const json_t *object, const char *config_path,
                       struct nv_generator_spec *spec, struct nv_error *error) {
    int tcp = 0;
    if (!refuse_keys(object, (const char *const[]){REPLAY_KEYS, NULL}, "this goes with 'replay'",
                     error) ||
        !nv_json_choice(object, "proto", (const char *const[]){"udp", "tcp", NULL}, &tcp, error))
        return false;
    spec->tcp = tcp;
    return parse_addresses(object, spec, error) &&
           parse_ports(object, "sport", &spec->ranges[NV_SOURCE_PORT], error) &&
           parse_ports(object, "dport", &spec->ranges[NV_DESTINATION_PORT], error) &&
           nv_json_u32(object, "vlan", 1, LARGEST_VLAN, &spec->vlan, error) &&
           nv_profile_set_sizes(spec, nv_json_get(object, "size"), error) &&
           parse_flows(object, spec, error) && parse_payload(object, config_path, spec, error);
}

static bool parse_replay(const json_t *object, const char *path, struct nv_generator_spec *spec,
                         struct nv_error *error) {
    uint64_t loops = 0;
    if (!refuse_keys(object, (const char *const[]){MADE_KEYS, "echo", NULL},
                     "a replay sends its packets as they are", error) ||
        !nv_json_number(object, "speed", 1e-6, 1e9, &spec->speed, error) ||
        !nv_json_u64(object, "loops", 1, UINT32_MAX, &loops, error))
        return false;
    if (spec->measure)
        return nv_fail(error, "measure: replayed packets have no room for a stamp");
    if (spec->speed > 0 && spec->rate > 0)
        return nv_fail(error, "speed: give either a speed or a rate");
    if (loops && spec->count)
        return nv_fail(error, "loops: give either loops or a count");
    if (!nv_replay_load(&spec->replay, path, error))
        return nv_fail_in(error, "replay");
    if (spec->speed > 0 && !spec->replay.period)
        return nv_fail(error, "speed: all the packets have one timestamp; give a rate");
    spec->size = spec->replay.largest;
    spec->count = loops ? loops * spec->replay.frames.count : spec->count;
    return true;
}

static bool parse(const json_t *object, const char *config_path, struct nv_generator_spec *spec,
                  struct nv_error *error) {
    static const char *const keys[] = {SENDER_KEYS, "measure", "server", "echo", NULL};
    const char *replay = NULL;
    if (!nv_json_check_keys(object, keys, error) ||
        !nv_json_number(object, "rate", 0.001, 1e10, &spec->rate, error) ||
        !nv_json_u64(object, "count", 1, 1ULL << 53, &spec->count, error) ||
        !nv_json_bool(object, "measure", &spec->measure, error) ||
        !nv_json_bool(object, "server", &spec->server, error) ||
        !nv_json_bool(object, "echo", &spec->echo, error) ||
        !nv_json_string(object, "replay", &replay, error) ||
        !nv_profile_parse_mac(object, "src_mac", &spec->source_mac, error) ||
        !nv_profile_parse_mac(object, "dst_mac", &spec->destination_mac, error))
        return false;
    if (spec->server) {
        /* It may echo a packet of any size. */
        spec->size = UINT16_MAX;
        return refuse_keys(object, (const char *const[]){SENDER_KEYS, NULL},
                           "a server only answers", error);
    }
    if (!replay)
        return parse_made(object, config_path, spec, error);
    spec->path = nv_path_beside(config_path, replay);
    return spec->path ? parse_replay(object, spec->path, spec, error) : nv_fail_memory(error);
}

bool nv_profile_parse(const json_t *object, const char *config_path, struct nv_generator_spec *spec,
                      struct nv_error *error) {
    *spec = (struct nv_generator_spec){.flows = 1};
    if (parse(object, config_path, spec, error))
        return true;
    nv_profile_free(spec);
    *spec = (struct nv_generator_spec){0};
    return false;
}

void nv_profile_free(const struct nv_generator_spec *spec) {
    free(spec->payload.items);
    free(spec->path);
    nv_replay_free(&spec->replay);
}
