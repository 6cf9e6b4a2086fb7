#include "maps/helpers.h"

#include "maps/kind.h"

#include <sys/socket.h>

enum {
    /* What Linux gives an IPv6 route that names no metric. */
    IPV6_METRIC = 1024
};

static const struct nv_map *builtin(const struct nv_map *maps, uint32_t count, uint32_t which) {
    return count >= NV_BUILTIN_MAPS && maps[count - which].type ? &maps[count - which] : NULL;
}

void nv_maps_print(const struct nv_map *maps, uint32_t count, const char *text, uint32_t length) {
    const struct nv_map *prints = builtin(maps, count, NV_PRINTS_MAP);
    if (prints && prints->output)
        prints->output(prints, text, length);
}

int nv_maps_route(const struct nv_map *maps, uint32_t count, struct bpf_fib_lookup *query,
                  uint64_t flags) {
    if (flags & ~(uint64_t)(BPF_FIB_LOOKUP_DIRECT | BPF_FIB_LOOKUP_OUTPUT))
        return -EINVAL;
    if (query->family != AF_INET && query->family != AF_INET6)
        return -EAFNOSUPPORT;
    const bool is_ipv4 = query->family == AF_INET;
    const struct nv_map *routes = builtin(maps, count, is_ipv4 ? NV_ROUTES4_MAP : NV_ROUTES6_MAP);
    uint32_t key[5] = {is_ipv4 ? 32 : 128};
    memcpy(key + 1, query->ipv6_dst, sizeof query->ipv6_dst);
    const struct nv_next_hop *hop =
        routes ? nv_slot_value(routes, routes->lookup(routes, key)) : NULL;
    if (!hop)
        return BPF_FIB_LKUP_RET_NOT_FWDED;
    if (!hop->ifindex)
        return BPF_FIB_LKUP_RET_BLACKHOLE;
    if (hop->mtu && query->tot_len > hop->mtu) {
        query->mtu_result = (uint16_t)hop->mtu;
        return BPF_FIB_LKUP_RET_FRAG_NEEDED;
    }
    query->rt_metric = is_ipv4 ? 0 : IPV6_METRIC;
    query->ifindex = hop->ifindex;
    if (memcmp(hop->dmac, (uint8_t[sizeof hop->dmac]){0}, sizeof hop->dmac) == 0)
        return BPF_FIB_LKUP_RET_NO_NEIGH;
    query->h_vlan_proto = 0;
    query->h_vlan_TCI = 0;
    memcpy(query->smac, hop->smac, sizeof hop->smac);
    memcpy(query->dmac, hop->dmac, sizeof hop->dmac);
    return BPF_FIB_LKUP_RET_SUCCESS;
}
