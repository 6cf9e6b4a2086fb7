/* The entries of `ports`. */
#include "base/file.h"
#include "graph/config.h"

#include <net/if.h>
#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_MTU = 16000,
    MAX_RX_QUEUES = 64,
    MAX_DESCRIPTORS = 32768,
};

static bool nonempty_string(const json_t *object, const char *key, const char **value,
                            struct nv_error *error) {
    return nv_json_string(object, key, value, error) &&
           (!*value || **value || nv_fail(error, "%s: the text is empty", key));
}

static char *capture_path(const char *config_path, const char *path) {
    return !path ? NULL : strcmp(path, "-") == 0 ? strdup(path) : nv_path_beside(config_path, path);
}

static bool parse_capture(const json_t *object, const char *config_path,
                          struct nv_capture_spec *spec, struct nv_error *error) {
    static const char *const keys[] = {"read", "write", "lcore", NULL};
    const char *read = NULL;
    const char *write = NULL;
    if (!nv_json_check_keys(object, keys, error) ||
        !nonempty_string(object, "read", &read, error) ||
        !nonempty_string(object, "write", &write, error))
        return false;
    spec->read_path = capture_path(config_path, read);
    spec->write_path = capture_path(config_path, write);
    return true;
}

static bool parse_interface(const json_t *object, struct nv_interface_spec *spec,
                            struct nv_error *error) {
    static const char *const keys[] = {"interface", "driver", "promiscuous",
                                       "offload",   "lcore",  NULL};
    static const char *const drivers[] = {"auto", "af_xdp", "af_packet", NULL};
    const char *name = "";
    int driver = NV_INTERFACE_AUTO;
    spec->promiscuous = true;
    if (!nv_json_check_keys(object, keys, error) ||
        !nonempty_string(object, "interface", &name, error) ||
        !nv_json_choice(object, "driver", drivers, &driver, error) ||
        !nv_json_bool(object, "offload", &spec->offload, error) ||
        !nv_json_bool(object, "promiscuous", &spec->promiscuous, error))
        return false;
    if (strlen(name) >= IF_NAMESIZE)
        return nv_fail(error, "interface: a name has at most %d bytes", IF_NAMESIZE - 1);
    spec->driver = driver;
    spec->name = strdup(name);
    return true;
}

static bool parse_device(const json_t *object, struct nv_device_spec *spec,
                         struct nv_error *error) {
    static const char *const keys[] = {"device",         "rx_queues", "rx_descriptors",
                                       "tx_descriptors", "mtu",       "promiscuous",
                                       "lcore",          "offload",   NULL};
    const char *devargs = "";
    spec->promiscuous = true;
    if (!nv_json_check_keys(object, keys, error) ||
        !nonempty_string(object, "device", &devargs, error) ||
        !nv_json_u32(object, "rx_queues", 1, MAX_RX_QUEUES, &spec->rx_queues, error) ||
        !nv_json_u32(object, "rx_descriptors", 1, MAX_DESCRIPTORS, &spec->rx_descriptors, error) ||
        !nv_json_u32(object, "tx_descriptors", 1, MAX_DESCRIPTORS, &spec->tx_descriptors, error) ||
        !nv_json_u32(object, "mtu", 68, LARGEST_MTU, &spec->mtu, error) ||
        !nv_json_bool(object, "offload", &spec->offload, error) ||
        !nv_json_bool(object, "promiscuous", &spec->promiscuous, error))
        return false;
    spec->devargs = strdup(devargs);
    return true;
}

static bool parse_generator(const json_t *object, const char *config_path,
                            struct nv_generator_spec *spec, struct nv_error *error) {
    static const char *const keys[] = {"generate", "lcore", NULL};
    json_t *traffic = NULL;
    return nv_json_check_keys(object, keys, error) &&
           nv_json_member(object, "generate", JSON_OBJECT, &traffic, error) &&
           (nv_profile_parse(traffic, config_path, spec, error) ||
            nv_json_fail_in(error, "generate"));
}

static bool parse_socket(const json_t *object, struct nv_error *error) {
    static const char *const keys[] = {"socket", "lcore", NULL};
    json_t *options = NULL;
    return nv_json_check_keys(object, keys, error) &&
           nv_json_member(object, "socket", JSON_OBJECT, &options, error) &&
           (nv_json_check_keys(options, (const char *const[]){NULL}, error) ||
            nv_json_fail_in(error, "socket"));
}

static bool parse_vi(const json_t *object, struct nv_wire_settings *settings,
                     struct nv_error *error) {
    static const char *const keys[] = {"vi", "lcore", NULL};
    json_t *options = NULL;
    return nv_json_check_keys(object, keys, error) &&
           nv_json_member(object, "vi", JSON_OBJECT, &options, error) &&
           (nv_config_vi_port(options, settings, error) || nv_json_fail_in(error, "vi"));
}

bool nv_config_port(const json_t *object, const char *config_path, struct nv_port_spec *spec,
                    struct nv_error *error) {
    static const char *const keys[] = {"read",        "write",          "interface",
                                       "device",      "generate",       "driver",
                                       "promiscuous", "rx_queues",      "rx_descriptors",
                                       "mtu",         "tx_descriptors", "socket",
                                       "lcore",       "offload",        "vi",
                                       NULL};
    const char *const kinds[] = {nv_json_get(object, "write") ? "write" : "read",
                                 "interface",
                                 "device",
                                 "generate",
                                 "socket",
                                 "vi",
                                 NULL};
    int kind = nv_config_kind(object, kinds, keys, error);
    spec->kind = kind;
    switch (kind) {
    case NV_PORT_CAPTURE:
        return parse_capture(object, config_path, &spec->capture, error);
    case NV_PORT_INTERFACE:
        return parse_interface(object, &spec->interface, error);
    case NV_PORT_DEVICE:
        return parse_device(object, &spec->device, error);
    case NV_PORT_GENERATOR:
        return parse_generator(object, config_path, &spec->generator, error);
    case NV_PORT_SOCKET:
        return parse_socket(object, error);
    case NV_PORT_VI:
        return parse_vi(object, &spec->wire, error);
    default:
        return false;
    }
}
