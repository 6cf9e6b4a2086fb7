/*
 * Drops blocked networks, and sources that have used up their quota of bytes. It runs in the kernel
 * too. Compile it with: clang -O2 -g -target bpf -I/usr/include/$(uname -m)-linux-gnu -c
 * quota.bpf.c
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

struct prefix {
    __u32 length;
    __be32 address;
};

struct usage {
    __u64 packets, bytes;
};

struct alarm {
    __be32 source;
    __u32 packets;
};

/* How many packets each network has lost. */
struct {
    __uint(type, BPF_MAP_TYPE_LPM_TRIE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 65536);
    __type(key, struct prefix);
    __type(value, __u64);
} blocked SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 65536);
    __type(key, __be32);
    __type(value, struct usage);
} sources SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 65536);
} alarms SEC(".maps");

__u64 quota = 1 << 20;
/* This also has clang describe the type of the records. */
struct alarm last_alarm;

// NOLINTBEGIN(performance-no-int-to-ptr, clang-diagnostic-missing-prototypes): as XDP has it
SEC("xdp")
int enforce(struct xdp_md *context) {
    const struct ethhdr *ethernet = (void *)(long)context->data;
    const struct iphdr *ip = (void *)(ethernet + 1);
    if ((void *)(ip + 1) > (void *)(long)context->data_end ||
        ethernet->h_proto != bpf_htons(ETH_P_IP))
        return XDP_PASS;

    struct prefix source = {32, ip->saddr};
    __u64 *losses = bpf_map_lookup_elem(&blocked, &source);
    if (losses) {
        __sync_fetch_and_add(losses, 1);
        return XDP_DROP;
    }

    struct usage *usage = bpf_map_lookup_elem(&sources, &source.address);
    if (!usage) {
        const struct usage first = {1, bpf_ntohs(ip->tot_len)};
        bpf_map_update_elem(&sources, &source.address, &first, BPF_NOEXIST);
        return XDP_PASS;
    }
    if (usage->bytes >= quota)
        return XDP_DROP;
    usage->packets++;
    usage->bytes += bpf_ntohs(ip->tot_len);
    if (usage->bytes >= quota) {
        last_alarm = (struct alarm){source.address, usage->packets};
        bpf_ringbuf_output(&alarms, &last_alarm, sizeof last_alarm, 0);
    }
    return XDP_PASS;
}
// NOLINTEND(performance-no-int-to-ptr, clang-diagnostic-missing-prototypes)
