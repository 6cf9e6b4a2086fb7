/*
 * Calls and helpers, for comparison with the kernel. A frame's first byte picks a case, and the
 * words at 4 and 8 are its arguments. The result replaces the first word.
 */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

int count_down(struct xdp_md *context);
int leaf(struct xdp_md *context);
int relay(struct xdp_md *context);

struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(max_entries, 8);
    __type(key, __u32);
    __array(values, int(struct xdp_md *));
} programs SEC(".maps") = {.values = {[0] = count_down, [2] = leaf, [6] = relay}};

struct guarded {
    struct bpf_spin_lock lock;
    int count;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct guarded);
} guarded SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct guarded);
} guarded_by_key SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
} ring SEC(".maps");

__u32 runs;
__u8 filler[1024];
__u64 total = 5;
static const volatile __u8 squares[8] = {0, 1, 4, 9, 16, 25, 36, 49};

static __noinline int finish(struct xdp_md *context, int result) {
    bpf_xdp_store_bytes(context, 0, &result, sizeof result);
    return XDP_PASS;
}

SEC("xdp") int count_down(struct xdp_md *context) {
    runs++;
    bpf_tail_call(context, &programs, 0);
    return finish(context, runs);
}

SEC("xdp") int leaf(struct xdp_md *context __attribute__((unused))) {
    return XDP_TX;
}

static __noinline int try_tail_call(struct xdp_md *context, __u32 index) {
    bpf_tail_call(context, &programs, index);
    return index + 100;
}

/* These tail calls start in a function, yet go on for longer than there are frames. */
SEC("xdp") int relay(struct xdp_md *context) {
    return try_tail_call(context, ++runs < 20 ? 6 : 0);
}

/* Whether a second record fits beside a reserved one, and then a third. */
static int crowd_ring(void) {
    void *first = bpf_ringbuf_reserve(&ring, 3500, 0);
    if (!first)
        return -1;
    void *second = bpf_ringbuf_reserve(&ring, 1000, 0);
    if (second)
        bpf_ringbuf_discard(second, 0);
    int status = bpf_ringbuf_output(&ring, filler, sizeof filler, 0);
    bpf_ringbuf_discard(first, 0);
    return 2 * status + !second;
}

struct walk {
    __u32 sum, stop;
};

static long step(__u32 index, void *argument) {
    struct walk *walk = argument;
    walk->sum += squares[index % 8];
    return index == walk->stop;
}

__noinline int twice(int number) {
    return 2 * number;
}

/* New bytes are the kernel's old ones, but zeros in netvm. */
static int push(struct xdp_md *context, int delta) {
    const __u8 zero = 0;
    int status = bpf_xdp_adjust_head(context, delta);
    for (int i = 0; !status && i < 256 && i < -delta; i++)
        bpf_xdp_store_bytes(context, i, (void *)&zero, 1);
    return status;
}

SEC("xdp") int helpers(struct xdp_md *context) {
    int words[8];
    if (bpf_xdp_load_bytes(context, 0, words, sizeof words))
        return XDP_DROP;
    int first = words[1];
    int second = words[2];
    int result = 0;
    struct walk walk = {0, second};
    switch (words[0] & 0xff) {
    case 0:
        result = push(context, first);
        break;
    case 1:
        result = bpf_xdp_adjust_tail(context, first);
        break;
    case 2:
        if (first >= 0 && !bpf_xdp_adjust_head(context, first))
            result = bpf_xdp_adjust_tail(context, second) ?: bpf_xdp_adjust_head(context, -first);
        break;
    case 4:
        result = bpf_xdp_load_bytes(context, first, words, 7) ?: words[0];
        result ^= bpf_xdp_store_bytes(context, second, words + 3, 9);
        break;
    case 5:
        result = bpf_csum_diff((void *)(words + 4), first & 12, (void *)(words + 5),
                               first >> 4 & 12, second);
        break;
    case 6:
        runs = 0;
        bpf_tail_call(context, &programs, first);
        result = -1;
        break;
    case 7:
        result = try_tail_call(context, first | 2);
        break;
    case 8:
        result = bpf_loop(first, step, &walk, 0) * 65536 + walk.sum;
        break;
    case 9:
        __sync_fetch_and_add(&total, twice(first));
        result = total;
        break;
    case 10:
        result = bpf_xdp_get_buff_len(context) << 8 | context->ingress_ifindex << 4 |
                 context->rx_queue_index;
        break;
    case 11:
        return bpf_redirect(1, first);
    case 12:
        result = bpf_map_update_elem(&guarded, &first, &(struct guarded){.count = 9}, second) * 256;
        result += bpf_map_update_elem(&guarded_by_key, &first, &(struct guarded){}, second);
        break;
    case 13:
        result = crowd_ring();
        break;
    case 3: {
        struct guarded *value = bpf_map_lookup_elem(&guarded, &first);
        if (!value)
            return XDP_ABORTED;
        bpf_spin_lock(&value->lock);
        result = value->count += second;
        bpf_spin_unlock(&value->lock);
        break;
    }
    }
    return finish(context, result);
}

char terms[] SEC("license") = "GPL";
