/* How many buffers a pipeline needs, and how large. */
#include "graph/shards.h"
#include "ports/device_lookup.h"
#include "ports/heap.h"
#include "runtime/runtime.h"

#include <rte_ether.h>

enum {
    BASE_MBUFS = 4096,
    LCORE_CACHE = 256,
    /* A ring's header, and the rounding of its size up to a power of two. */
    RING_OVERHEAD = 4096,
};

uint32_t nv_ring_size(const struct nv_graph *graph) {
    return graph->ring_size ? graph->ring_size : NV_DEFAULT_RING_SIZE;
}

bool nv_link_is_on_cycle(const struct nv_node *from, const struct nv_node *to) {
    return !from->is_port && !to->is_port && nv_node_reaches(to, from);
}

struct demand {
    uint64_t rings, spare_rings; /* the pool is not meant to fill the spare ones too */
    uint64_t lcores, descriptors, queued;
    uint32_t largest_mtu;
    uint32_t devices;
    bool needs_meta, serves_hardware, shares_heap;
};

static void add_device(const struct nv_node *node, struct demand *demand) {
    const struct nv_device_spec *device = &node->port.device;
    uint32_t replicas = node->receives ? nv_port_output(node)->target->replicas : 1;
    uint64_t rx = device->rx_descriptors ? device->rx_descriptors : NV_DEFAULT_DESCRIPTORS;
    uint64_t tx = device->tx_descriptors ? device->tx_descriptors : NV_DEFAULT_DESCRIPTORS;
    demand->descriptors += rx * NV_MAX(device->rx_queues, replicas) + tx * demand->lcores;
    demand->largest_mtu = NV_MAX(demand->largest_mtu, device->mtu);
    demand->devices++;
    demand->serves_hardware |= nv_device_is_pci(device->devargs);
    demand->shares_heap |= !nv_device_takes_private_heap(device->devargs);
}

static uint64_t count_rings(const struct nv_node *node, const struct nv_terminal *link) {
    if (nv_handover_of(node, link))
        return node->replicas - 1;
    if (!nv_same_lcores(node, link->target))
        return (uint64_t)node->replicas * link->target->replicas;
    return link->keeps_shard ? 0 : (uint64_t)node->replicas * (node->replicas - 1);
}

static struct demand measure(struct nv_pipeline *pipeline) {
    struct demand demand = {.needs_meta = pipeline->graph->info_size > 0};
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        demand.lcores += pipeline->workers[number] != NULL;
    nv_each (entry, &pipeline->graph->nodes) {
        const struct nv_node *node = *entry;
        demand.needs_meta |= nv_node_is(node, NV_PORT_CAPTURE) || nv_node_is(node, NV_PORT_SOCKET);
        if (nv_node_is(node, NV_PORT_DEVICE))
            add_device(node, &demand);
        demand.queued +=
            ((uint64_t)node->queue_capacity + node->program.shape.slot_count) * node->replicas;
        demand.rings += nv_node_is(node, NV_PORT_VI) ? 2 : nv_node_is(node, NV_PORT_SOCKET);
        nv_each (terminal, &node->terminals) {
            uint64_t rings = terminal->target ? count_rings(node, terminal) : 0;
            if (!rings)
                continue;
            demand.rings += rings;
            /* Rings between all pairs of replicas are too many to be full at once. */
            if (nv_same_lcores(node, terminal->target))
                demand.spare_rings += rings - (nv_handover_of(node, terminal) ? 1 : node->replicas);
            demand.needs_meta |= nv_link_is_on_cycle(node, terminal->target);
        }
    }
    return demand;
}

size_t nv_size_memory(struct nv_pipeline *pipeline) {
    const struct nv_graph *graph = pipeline->graph;
    struct nv_pools *pools = pipeline->pools;
    struct demand demand = measure(pipeline);
    uint64_t places = demand.rings * nv_ring_size(graph);
    uint64_t queued = places - demand.spare_rings * nv_ring_size(graph);
    uint64_t wanted =
        BASE_MBUFS + queued + demand.queued + demand.descriptors + 2 * LCORE_CACHE * demand.lcores;
    pools->serves_hardware = demand.serves_hardware;
    pools->may_be_shared = demand.shares_heap;
    pools->mbuf_count = graph->mbufs ? graph->mbufs : (uint32_t)NV_MIN(wanted, NV_MOST_MBUFS);
    /* A cache swells to one and a half times its size; all of them must leave half the pool. */
    pools->cache_size =
        (uint32_t)NV_MIN(LCORE_CACHE, pools->mbuf_count / (4 * (demand.lcores + 1)));
    pools->meta_size = demand.needs_meta ? sizeof(struct nv_packet_meta) + graph->info_size : 0;

    size_t memory = nv_pools_bytes(pools, NV_SEGMENT_SIZE) + 2 * places * sizeof(void *) +
                    demand.rings * RING_OVERHEAD;
    nv_each (coprocessor, &graph->coprocessors)
        memory += (*coprocessor)->shape.dpdk_bytes * nv_shard_count(*coprocessor);
    /* A device that cannot scatter a jumbo frame gets a pool of its own. */
    if (demand.largest_mtu > RTE_ETHER_MTU)
        memory += demand.devices * nv_pools_bytes(pools, demand.largest_mtu + NV_SEGMENT_SIZE);
    return memory;
}

bool nv_fit_pools(struct nv_pipeline *pipeline, struct nv_error *error) {
    const struct nv_graph *graph = pipeline->graph;
    struct nv_pools *pools = pipeline->pools;
    struct demand demand = measure(pipeline);
    uint32_t meta_size = demand.needs_meta ? sizeof(struct nv_packet_meta) + graph->info_size : 0;
    if (graph->mbufs && graph->mbufs != pools->mbuf_count)
        nv_error_set(error, "runtime.mbufs: the pool has %u, and changing that takes a restart",
                     pools->mbuf_count);
    else if (meta_size > nv_pools_meta_room(pools))
        nv_error_set(error,
                     "the programs use %u bytes of info memory and the packets have %zu; more "
                     "takes a restart",
                     graph->info_size, nv_pools_meta_room(pools) - sizeof(struct nv_packet_meta));
    else if (demand.serves_hardware && !pools->serves_hardware)
        nv_error_set(error, "ports: the first PCI device takes a restart");
    else if (demand.shares_heap && !pools->may_be_shared)
        nv_error_set(error, "ports: the first device that maps netvm's memory takes a restart");
    else {
        pools->meta_size = NV_MAX(pools->meta_size, meta_size);
        return true;
    }
    return nv_graph_fail(graph, error);
}
