#include "ports/port.h"

#include "base/clock.h"
#include "base/memory.h"

struct nv_port *nv_port_open(const struct nv_port_request *request, struct nv_error *error) {
    switch (request->spec->kind) {
    case NV_PORT_CAPTURE:
        return nv_capture_port_open(request, error);
    case NV_PORT_INTERFACE:
        return nv_interface_open(request, error);
    case NV_PORT_DEVICE:
        return nv_device_open(request, error);
    case NV_PORT_GENERATOR:
        return nv_generator_open(request, error);
    case NV_PORT_SOCKET:
        return nv_socket_open(request, error);
    case NV_PORT_VI:
        return nv_vi_port_open(request, error);
    }
    return NULL;
}

void *nv_port_allocate(size_t size, const struct nv_port_ops *ops, const char *driver,
                       struct nv_error *error) {
    struct nv_port *port = nv_alloc_lines(1, size);
    if (!port) {
        nv_error_set(error, "out of memory");
        return NULL;
    }
    port->ops = ops;
    port->driver = driver;
    port->rx_queues = port->tx_queues = 1;
    return port;
}

struct nv_record nv_record_of(struct rte_mbuf *mbuf, uint8_t *flat, uint64_t *now) {
    const struct nv_packet *packet = nv_packet_of(mbuf);
    if (!packet->meta.stamped && !*now)
        *now = nv_clock_nanoseconds(CLOCK_REALTIME);
    struct nv_record record = {
        .bytes = nv_packet_data(packet),
        .length = NV_MIN(packet->length, NV_MAX_PACKET),
        .wire_length = packet->length + packet->meta.cut_bytes,
        .timestamp = packet->meta.stamped ? packet->meta.timestamp : *now,
    };
    if (packet->segment_length < record.length) {
        nv_packet_read(packet, 0, flat, record.length);
        record.bytes = flat;
    }
    return record;
}
