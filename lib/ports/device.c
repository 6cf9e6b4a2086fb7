/* The `device` port: any DPDK Ethernet device, set up from what it reports. */
#include "base/log.h"
#include "base/text.h"
#include "ports/device_lookup.h"
#include "ports/flow_rules.h"
#include "ports/memif.h"
#include "ports/port.h"
#include "ports/sharing.h"

#include <rte_dev.h>
#include <rte_ethdev.h>
#include <stdlib.h>

enum {
    FRAME_OVERHEAD = RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN + 2 * RTE_VLAN_HLEN,
    USUAL_RSS_KEY_SIZE = 40,
};

struct device {
    struct nv_port port;
    const struct nv_device_spec *spec;
    const struct nv_pools *pools;
    struct rte_mempool *pool;
    struct rte_eth_dev_info info;
    uint16_t id;
    int socket;
    bool is_memif, probed, started, may_get_chains, takes_chains;
    uint8_t rss_key[UINT8_MAX];
    _Atomic uint64_t too_long;
    struct nv_flow_rules rules;
};

static uint16_t receive(struct nv_port *port, uint16_t queue, struct rte_mbuf **packets,
                        uint16_t count) {
    const struct device *device = (struct device *)port;
    return device->is_memif ? nv_memif_receive(device->id, queue, packets, count)
                            : rte_eth_rx_burst(device->id, queue, packets, count);
}

static NV_ALWAYS_INLINE uint16_t send_burst(const struct device *device, uint16_t queue,
                                            struct rte_mbuf **packets, uint16_t count) {
    return device->is_memif ? nv_memif_transmit(device->id, queue, packets, count)
                            : rte_eth_tx_burst(device->id, queue, packets, count);
}

static uint16_t transmit(struct nv_port *port, uint16_t queue, struct rte_mbuf **packets,
                         uint16_t count) {
    struct device *device = (struct device *)port;
    if (device->takes_chains)
        return send_burst(device, queue, packets, count);
    uint16_t taken = 0;
    while (taken < count) {
        uint16_t end = taken;
        while (end < count && nv_mbuf_flatten(&packets[end]))
            end++;
        taken += send_burst(device, queue, packets + taken, end - taken);
        if (taken < end || end == count)
            break;
        rte_pktmbuf_free(packets[taken++]);
        device->too_long++;
    }
    return taken;
}

static bool check(int result, const char *step, struct nv_error *error) {
    return result >= 0 || nv_fail(error, "the device refused to %s: %s", step, strerror(-result));
}

static bool needs_several_segments(const struct device *device) {
    return device->spec->mtu + FRAME_OVERHEAD > NV_SEGMENT_SIZE;
}

static struct rte_eth_rss_conf choose_rss(struct device *device) {
    uint64_t fields = device->port.steering == NV_STEER_ADDRESSES
                          ? RTE_ETH_RSS_IP
                          : RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP;
    struct rte_eth_rss_conf rss = {.rss_hf = device->info.flow_type_rss_offloads & fields};
    if (device->port.steering == NV_STEER_NONE)
        return rss;
    /* A key that repeats every 16 bits gives the same hash when the two ends change places. */
    for (size_t i = 0; i < sizeof device->rss_key; i++)
        device->rss_key[i] = i % 2 ? 0x5a : 0x6d;
    rss.rss_key = device->rss_key;
    rss.rss_key_len = device->info.hash_key_size ? device->info.hash_key_size : USUAL_RSS_KEY_SIZE;
    return rss;
}

static struct rte_eth_conf choose_configuration(struct device *device) {
    /* These handle chains without saying so. */
    static const char *const chain_drivers[] = {"net_null", "net_pcap", "net_ring", NULL};
    const struct rte_eth_dev_info *info = &device->info;
    struct rte_eth_conf conf = {.rxmode.mtu = device->spec->mtu};
    if (needs_several_segments(device))
        conf.rxmode.offloads = info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER;
    if (device->port.rx_queues > 1 && info->flow_type_rss_offloads) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf = choose_rss(device);
    }
    /* Asking for chains turns off many drivers' vector path, so only when they are expected. */
    if (device->may_get_chains)
        conf.txmode.offloads = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
    else if (device->pools->pools.count == 1)
        conf.txmode.offloads = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
    device->takes_chains = (conf.txmode.offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) ||
                           nv_find_keyword(chain_drivers, info->driver_name) >= 0;
    return conf;
}

static uint16_t choose_descriptors(uint32_t asked, uint16_t preferred) {
    return (uint16_t)(asked       ? asked
                      : preferred ? NV_MIN(preferred, NV_DEFAULT_DESCRIPTORS)
                                  : NV_DEFAULT_DESCRIPTORS);
}

static bool set_up_queues(const struct device *device, struct nv_error *error) {
    const struct rte_eth_dev_info *info = &device->info;
    uint16_t rx =
        choose_descriptors(device->spec->rx_descriptors, info->default_rxportconf.ring_size);
    uint16_t tx =
        choose_descriptors(device->spec->tx_descriptors, info->default_txportconf.ring_size);
    bool ready =
        check(rte_eth_dev_adjust_nb_rx_tx_desc(device->id, &rx, &tx), "size its queues", error);
    for (uint16_t queue = 0; ready && queue < device->port.rx_queues; queue++)
        ready = check(rte_eth_rx_queue_setup(device->id, queue, rx, (unsigned)device->socket, NULL,
                                             device->pool),
                      "set up a receive queue", error);
    for (uint16_t queue = 0; ready && queue < device->port.tx_queues; queue++)
        ready = check(rte_eth_tx_queue_setup(device->id, queue, tx, (unsigned)device->socket, NULL),
                      "set up a transmit queue", error);
    return ready;
}

static bool start(struct nv_port *port, struct nv_error *error) {
    struct device *device = (struct device *)port;
    struct rte_eth_conf conf = choose_configuration(device);
    if (!check(rte_eth_dev_configure(device->id, port->rx_queues, port->tx_queues, &conf),
               "be configured", error) ||
        !set_up_queues(device, error))
        return false;
    int result =
        device->spec->mtu ? rte_eth_dev_set_mtu(device->id, (uint16_t)device->spec->mtu) : 0;
    if (result != -ENOTSUP && !check(result, "set the MTU", error))
        return false;
    device->started = check(rte_eth_dev_start(device->id), "start", error);
    if (!device->started) {
        if (device->is_memif)
            nv_error_append(error, "; a memif client needs its server started first, and a server "
                                   "needs a socket of its own");
        return false;
    }
    if (device->is_memif)
        nv_memif_offer_buffers(device->id, device->info.device, port->rx_queues);
    result = device->spec->promiscuous ? rte_eth_promiscuous_enable(device->id)
                                       : rte_eth_promiscuous_disable(device->id);
    if (result < 0 && result != -ENOTSUP)
        nv_warn("%s: cannot set promiscuous mode: %s", device->spec->devargs, strerror(-result));
    return true;
}

static bool link_is_up(struct nv_port *port) {
    struct rte_eth_link link;
    return rte_eth_link_get_nowait(((struct device *)port)->id, &link) != 0 || link.link_status;
}

static void offload(struct nv_port *port, const nv_flow_matches *wanted, bool may_add) {
    nv_flow_rules_set(&((struct device *)port)->rules, wanted, may_add);
}

static void report_totals(struct nv_port *port, struct nv_port_totals *totals) {
    struct device *device = (struct device *)port;
    struct rte_eth_stats stats;
    if (rte_eth_stats_get(device->id, &stats) == 0)
        *totals = (struct nv_port_totals){.rx_bytes = stats.ibytes,
                                          .tx_bytes = stats.obytes,
                                          .rx_missed = stats.imissed,
                                          .rx_no_buffer = stats.rx_nombuf,
                                          .rx_errors = stats.ierrors,
                                          .tx_errors = stats.oerrors};
    totals->tx_dropped[NV_TX_TOO_LONG] = device->too_long;
    totals->rx_filtered = nv_flow_rules_dropped(&device->rules);
}

static void shut_down(void *context) {
    const struct device *device = context;
    if (device->started)
        rte_eth_dev_stop(device->id);
    rte_eth_dev_close(device->id);
}

static void close_port(struct nv_port *port) {
    struct device *device = (struct device *)port;
    offload(port, &(nv_flow_matches){0}, false);
    free(device->rules.installed.items);
    if (device->is_memif)
        nv_memif_on_interrupt_thread(shut_down, device);
    else
        shut_down(device);
    if (device->probed && device->info.device)
        rte_dev_remove(device->info.device);
    free(device);
}

static bool plan(struct device *device, const struct nv_port_request *request,
                 struct nv_error *error) {
    const struct rte_eth_dev_info *info = &device->info;
    const struct nv_device_spec *spec = device->spec;
    if (!check(rte_eth_dev_info_get(device->id, &device->info), "describe itself", error))
        return false;
    if (spec->rx_queues > info->max_rx_queues)
        return nv_fail(error, "rx_queues is %u, but the device has %u", spec->rx_queues,
                       info->max_rx_queues);
    if (spec->mtu && (spec->mtu < info->min_mtu || spec->mtu > info->max_mtu))
        return nv_fail(error, "mtu is %u, but the device takes %u to %u", spec->mtu, info->min_mtu,
                       info->max_mtu);
    device->port.driver = info->driver_name;
    device->is_memif = strcmp(info->driver_name, "net_memif") == 0;
    device->port.rx_queues = (uint16_t)NV_MAX(spec->rx_queues, 1);
    device->port.tx_queues = (uint16_t)NV_MAX(NV_MIN(request->tx_queues, info->max_tx_queues), 1);
    const uint64_t both_versions = RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_IPV6;
    if (!spec->rx_queues && info->reta_size &&
        (info->flow_type_rss_offloads & both_versions) == both_versions)
        device->port.steerable_queues = info->max_rx_queues;
    device->socket = rte_eth_dev_socket_id(device->id);
    if (device->socket < 0 || !nv_device_is_pci(spec->devargs))
        device->socket = request->socket;
    if (device->socket != request->socket)
        nv_warn("%s is on NUMA node %d but its lcore on node %d; choose CPUs with `-- -l LIST`",
                spec->devargs, device->socket, request->socket);
    bool whole =
        needs_several_segments(device) && !(info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER);
    device->pool = nv_pools_get(request->pools, device->socket,
                                whole ? spec->mtu + FRAME_OVERHEAD : NV_SEGMENT_SIZE, error);
    return device->pool != NULL;
}

struct nv_port *nv_device_open(const struct nv_port_request *request, struct nv_error *error) {
    static const struct nv_port_ops ops = {.receive = receive,
                                           .transmit = transmit,
                                           .start = start,
                                           .link_is_up = link_is_up,
                                           .offload = offload,
                                           .totals = report_totals,
                                           .close = close_port};
    struct device *device = nv_port_allocate(sizeof *device, &ops, NULL, error);
    if (!device)
        return NULL;
    device->spec = &request->spec->device;
    device->pools = request->pools;
    device->may_get_chains = request->may_get_chains;
    if (!nv_device_find(device->spec->devargs, &device->id, &device->probed, error)) {
        free(device);
        return NULL;
    }
    device->rules = (struct nv_flow_rules){
        .lock = PTHREAD_MUTEX_INITIALIZER, .port_id = device->id, .name = request->spec->name};
    if (plan(device, request, error))
        return &device->port;
    close_port(&device->port);
    return NULL;
}
