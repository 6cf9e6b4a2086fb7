/* The settings of a `vi` port. */
#include "base/headers.h"
#include "graph/config.h"

#include <arpa/inet.h>
#include <stdlib.h>

enum {
    DEFAULT_UDP_PORT = 4792,
    DEFAULT_TIMEOUT_SECONDS = 5,
    MOST_TIMEOUT_SECONDS = 3600,
};

#define LEAST_TIMEOUT_SECONDS 0.1

static bool parse_host(const char *text, size_t size, uint32_t *address, struct nv_error *error) {
    char copy[INET_ADDRSTRLEN];
    uint8_t bytes[sizeof *address];
    snprintf(copy, sizeof copy, "%.*s", (int)size, text);
    if (size >= sizeof copy || inet_pton(AF_INET, copy, bytes) != 1)
        return nv_fail(error, "expected an IPv4 address, found '%.100s'", text);
    *address = nv_load_be32(bytes);
    return (bytes[0] && bytes[0] != IN_LOOPBACKNET && *address < INADDR_UNSPEC_GROUP) ||
           nv_fail(error, "%s cannot be the address of a host", copy);
}

/* A /31 has neither of these (RFC 3021). */
static bool check_not_subnet(const char *text, uint32_t address,
                             const struct nv_wire_settings *settings, struct nv_error *error) {
    const uint32_t all = ~settings->mask;
    const uint32_t host = address & all;
    return all == 1 || (host && host != all) || !nv_wire_is_on_link(settings, address) ||
           nv_fail(error, "%s is the address of the whole subnet, not of a host", text);
}

static bool parse_address(const char *text, struct nv_wire_settings *settings,
                          struct nv_error *error) {
    size_t size = strcspn(text, "/");
    if (!parse_host(text, size, &settings->address, error))
        return false;
    const char *digits = text + size + (text[size] == '/');
    unsigned long bits = strtoul(digits, NULL, 10);
    if (digits[strspn(digits, "0123456789")] || bits < 1 || bits > 31)
        return nv_fail(error, "expected a prefix length from 1 to 31, as in %.*s/24", (int)size,
                       text);
    settings->mask = UINT32_MAX << (32 - bits);
    return check_not_subnet(text, settings->address, settings, error);
}

static bool parse_gateway(const char *text, struct nv_wire_settings *settings,
                          struct nv_error *error) {
    if (!parse_host(text, strlen(text), &settings->gateway, error) ||
        !check_not_subnet(text, settings->gateway, settings, error))
        return false;
    return (settings->gateway != settings->address &&
            nv_wire_is_on_link(settings, settings->gateway)) ||
           nv_fail(error, "%s is not another host of this port's subnet", text);
}

static bool parse_peer(const json_t *value, struct nv_wire_settings *settings,
                       struct nv_error *error) {
    const char *text = json_string_value(value);
    uint32_t address;
    if (!text)
        return nv_fail(error, "expected an IPv4 address, found %s", nv_json_type_name(value));
    if (!parse_host(text, strlen(text), &address, error) ||
        !check_not_subnet(text, address, settings, error))
        return false;
    if (!settings->gateway && !nv_wire_is_on_link(settings, address))
        return nv_fail(error, "%s is outside this port's subnet, so it needs a \"gateway\"", text);
    /* So that all runtimes of a cluster can share one list. */
    if (address != settings->address && nv_wire_find_peer(settings, address) < 0)
        settings->peers[settings->peer_count++] = address;
    return true;
}

static bool parse_peers(const json_t *peers, struct nv_wire_settings *settings,
                        struct nv_error *error) {
    if (json_array_size(peers) > NV_WIRE_MAX_PEERS)
        return nv_fail(error, "peers: at most %d can be listed", NV_WIRE_MAX_PEERS);
    size_t index;
    json_t *peer;
    json_array_foreach (peers, index, peer)
        if (!parse_peer(peer, settings, error))
            return nv_fail_in(error, "peers[%zu]", index);
    return settings->peer_count ||
           nv_fail(error, "peers: list the addresses of the other runtimes");
}

static bool parse_mac(const json_t *object, struct nv_wire_settings *settings,
                      struct nv_error *error) {
    /* Locally administered, and the same after a restart. */
    struct nv_optional_mac mac = {.bytes = {2, 'v'}};
    nv_store_be32(mac.bytes + 2, settings->address);
    if (!nv_profile_parse_mac(object, "mac", &mac, error))
        return false;
    memcpy(settings->mac, mac.bytes, sizeof settings->mac);
    if (memcmp(mac.bytes, (uint8_t[ETHER_ADDR_LEN]){0}, ETHER_ADDR_LEN) == 0)
        return nv_fail(error, "mac: switches drop frames from an address of all zeros");
    return !(mac.bytes[0] & 1) || nv_fail(error, "mac: a port cannot have a group's address");
}

bool nv_config_vi_port(const json_t *object, struct nv_wire_settings *settings,
                       struct nv_error *error) {
    static const char *const keys[] = {"address", "peers",    "gateway", "mac",
                                       "mtu",     "udp_port", "timeout", NULL};
    const char *address = NULL;
    const char *gateway = NULL;
    json_t *peers = NULL;
    double timeout = DEFAULT_TIMEOUT_SECONDS;
    *settings = (struct nv_wire_settings){.udp_port = DEFAULT_UDP_PORT, .mtu = ETHERMTU};
    if (!nv_json_check_keys(object, keys, error) ||
        !nv_json_string(object, "address", &address, error) ||
        !nv_json_string(object, "gateway", &gateway, error) ||
        !nv_json_member(object, "peers", JSON_ARRAY, &peers, error) ||
        !nv_json_u32(object, "mtu", NV_WIRE_LEAST_MTU, NV_WIRE_MOST_MTU, &settings->mtu, error) ||
        !nv_json_u32(object, "udp_port", 1, UINT16_MAX, &settings->udp_port, error) ||
        !nv_json_number(object, "timeout", LEAST_TIMEOUT_SECONDS, MOST_TIMEOUT_SECONDS, &timeout,
                        error))
        return false;
    settings->timeout = (uint64_t)(timeout * NV_NANOSECONDS);
    if (!address)
        return nv_fail(error, "address: the port needs one of its own, such as 192.0.2.1/24");
    if (!parse_address(address, settings, error))
        return nv_fail_in(error, "address");
    if (gateway && !parse_gateway(gateway, settings, error))
        return nv_fail_in(error, "gateway");
    return parse_peers(peers, settings, error) && parse_mac(object, settings, error);
}
