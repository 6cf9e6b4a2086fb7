/* Chooses the driver for a kernel interface. */
#include "base/log.h"
#include "ports/interface/driver.h"

static struct nv_port *open_best(const struct nv_port_request *request,
                                 const struct nv_netdev *netdev, struct nv_error *error) {
    struct nv_error reason;
    struct nv_port *port = nv_af_xdp_open(request, netdev, &reason);
    if (port)
        return port;
    port = nv_af_packet_open(request, netdev, error);
    if (port)
        nv_log("%s: using AF_PACKET, not AF_XDP: %s", request->spec->name, reason.message);
    return port;
}

struct nv_port *nv_interface_open(const struct nv_port_request *request, struct nv_error *error) {
    const struct nv_interface_spec *spec = &request->spec->interface;
    struct nv_netdev netdev;
    if (!nv_netdev_query(&netdev, spec->name, error))
        return NULL;
    if (spec->observe || spec->driver == NV_INTERFACE_AF_PACKET)
        return nv_af_packet_open(request, &netdev, error);
    if (spec->driver == NV_INTERFACE_AF_XDP)
        return nv_af_xdp_open(request, &netdev, error);
    return open_best(request, &netdev, error);
}
