/*
 * Programs that the kernel would refuse. A frame's first byte picks a case, and bytes 8 to 15 are a
 * number for it to use. Comments name the faults.
 */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 4);
    __type(key, __u32);
    __type(value, __u8[12]);
} array SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4);
    __type(key, __u32);
    __type(value, __u64);
} hash SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
} ring SEC(".maps");

const volatile __u8 constant = 7;

typedef volatile __u8 *bytes;

#define DATA(context) ((bytes)(long)*(volatile __u32 *)&(context)->data)

static __noinline int poke(bytes pointer) {
    return *pointer = XDP_PASS; /* stack_bounds */
}

static __noinline __u64 sum_of_addresses(bytes a, bytes b, bytes c) {
    return (__u64)a + (__u64)b + (__u64)c;
}

SEC("xdp") int faults(struct xdp_md *context) {
    bytes data = DATA(context);
    __u64 number = *(volatile __u64 *)(data + 8); /* packet_bounds */
    __u32 key = 1;
    volatile __u64 local = 0;
    bytes pointer;
    switch (data[0]) {
    case 0:
        data[1] = data[number]; /* packet_bounds */
        break;
    case 1:
        *(volatile __u64 *)(data + number) = 0x0807060504030201; /* packet_bounds */
        break;
    case 2:
        pointer = bpf_map_lookup_elem(&array, &key);
        pointer[number] = 20; /* map_bounds */
        break;
    case 3:
        pointer = bpf_map_lookup_elem(&array, &number);
        data[2] = pointer[3]; /* null_pointer */
        break;
    case 4:
        return poke((bytes)&local + number);
    case 5:
        data[3] = *(bytes)number; /* not_a_pointer */
        break;
    case 6:
        *(bytes)&constant = 1; /* read_only */
        break;
    case 7:
        bpf_xdp_adjust_head(context, 2);
        return data[4]; /* stale_pointer */
    case 8:
        while (local != number) /* budget */
            local++;
        break;
    case 9:
        data[5] = *(volatile __u32 *)((bytes)context + number); /* context_bounds */
        break;
    case 10:
        bpf_xdp_load_bytes(context, 0, (void *)&local + number, 8); /* helper_argument */
        break;
    case 11:
        bpf_map_update_elem(&hash, &key, &number, BPF_ANY);
        pointer = bpf_map_lookup_elem(&hash, &key);
        bpf_map_delete_elem(&hash, &key);
        pointer[number] = 21; /* map_bounds */
        break;
    case 12:
        pointer = bpf_ringbuf_reserve(&ring, 16, 0);
        pointer[number % 32] = 1; /* record_bounds */
        bpf_ringbuf_discard((void *)pointer, 0);
        if (number >= 32)
            pointer[1] = 2; /* record_bounds */
        break;
    case 13:
        bpf_xdp_adjust_meta(context, -8);
        pointer = (bytes)(long)context->data_meta;
        *(volatile __u16 *)(pointer + number) = 22; /* meta_bounds */
        break;
    case 14:
        bpf_xdp_adjust_tail(context, -16);
        DATA(context)[number] = 3; /* packet_bounds */
        break;
    case 15: {
        bytes volatile origins[] = {data, (bytes)&local, bpf_map_lookup_elem(&array, &key)};
        origins[data[1] % 3][number] = 15; /* packet_bounds stack_bounds map_bounds */
        break;
    }
    case 16:
        *(volatile __u64 *)(data + 8) =
            sum_of_addresses(data, (bytes)&local, bpf_map_lookup_elem(&array, &key));
        break;
    case 17:
        bpf_map_lookup_elem((void *)number, &key); /* helper_argument */
        break;
    case 18:
        return (int)number;
    }
    return XDP_PASS;
}
