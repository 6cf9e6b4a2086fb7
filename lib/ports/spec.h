/* What a config says about a port. Plain data, free of DPDK. */
#pragma once

#include "base/macros.h"
#include "capture/capture.h"
#include "ports/generator/profile.h"
#include "vi/wire/settings.h"

#include <stdbool.h>
#include <stdint.h>

enum nv_port_kind {
    NV_PORT_CAPTURE,
    NV_PORT_INTERFACE,
    NV_PORT_DEVICE,
    NV_PORT_GENERATOR,
    NV_PORT_SOCKET,
    NV_PORT_VI,
};

enum nv_interface_driver {
    NV_INTERFACE_AUTO,
    NV_INTERFACE_AF_XDP,
    NV_INTERFACE_AF_PACKET,
};

struct nv_capture_spec {
    char *read_path, *write_path; /* either may be NULL; "-" is a standard stream */
    struct nv_capture_reader *reader;
    struct nv_capture_format write_format;
};

struct nv_interface_spec {
    char *name;
    enum nv_interface_driver driver;
    bool promiscuous, offload;
    /* Receive copies and leave the host's own traffic alone, as tcpdump does. */
    bool observe;
};

/* A zero leaves the choice to what the device reports. */
struct nv_device_spec {
    char *devargs;
    uint32_t rx_queues, rx_descriptors, tx_descriptors, mtu;
    bool promiscuous, offload;
};

struct nv_port_spec {
    char name[NV_NAME_SIZE];
    enum nv_port_kind kind;
    struct nv_capture_spec capture;
    struct nv_interface_spec interface;
    struct nv_device_spec device;
    struct nv_generator_spec generator;
    struct nv_wire_settings wire;
};
