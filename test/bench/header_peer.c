/*
 * Plain DPDK: doubles or strips the MAC header of each packet on one port.
 *
 * usage: bench_header_peer EAL-OPTIONS -- DEVARGS wrap|unwrap SECONDS
 * Prints the packets sent and the seconds taken, as JSON.
 */
#include "peer.h"

#include <rte_ether.h>

static NV_ALWAYS_INLINE bool wrap(struct rte_mbuf *packet) {
    char *header = packet->data_len >= RTE_ETHER_HDR_LEN
                       ? rte_pktmbuf_prepend(packet, RTE_ETHER_HDR_LEN)
                       : NULL;
    if (header)
        memcpy(header, header + RTE_ETHER_HDR_LEN, RTE_ETHER_HDR_LEN);
    return header != NULL;
}

static NV_ALWAYS_INLINE uint64_t forward(struct nv_port *port, bool wraps, double seconds) {
    uint64_t sent = 0;
    uint64_t end = rte_rdtsc() + (uint64_t)(seconds * (double)rte_get_tsc_hz());
    for (unsigned round = 0; round % 256 || rte_rdtsc() < end; round++) {
        struct rte_mbuf *packets[NV_BURST];
        uint16_t count = port->ops->receive(port, 0, packets, NV_BURST);
        uint16_t kept = 0;
        for (uint16_t i = 0; i < count; i++) {
            if (wraps ? wrap(packets[i]) : rte_pktmbuf_adj(packets[i], RTE_ETHER_HDR_LEN) != NULL)
                packets[kept++] = packets[i];
            else
                rte_pktmbuf_free(packets[i]);
        }
        uint16_t taken = port->ops->transmit(port, 0, packets, kept);
        if (taken < kept)
            rte_pktmbuf_free_bulk(packets + taken, kept - taken);
        sent += taken;
    }
    return sent;
}

int main(int argc, char **argv) {
    int parsed = start_dpdk(argc, argv);
    require(parsed >= 0 && parsed + 4 == argc,
            "usage: bench_header_peer EAL-OPTIONS -- DEVARGS wrap|unwrap SECONDS");
    argv += parsed;
    const struct nv_port_spec spec = {.kind = NV_PORT_DEVICE, .device.devargs = argv[1]};
    struct nv_port *port = start_port(&spec);
    double seconds = strtod(argv[3], NULL);
    double start = nv_monotonic_seconds();
    uint64_t sent =
        strcmp(argv[2], "wrap") == 0 ? forward(port, true, seconds) : forward(port, false, seconds);
    printf("{\"sent\": %" PRIu64 ", \"seconds\": %f}\n", sent, nv_monotonic_seconds() - start);
    port->ops->close(port);
    return EXIT_SUCCESS;
}
