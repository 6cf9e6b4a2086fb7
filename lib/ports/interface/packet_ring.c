#include "ports/interface/packet_ring.h"

#include "ports/interface/driver.h"

#include <errno.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    RING_SIZE = 8 << 20,
    BLOCK_SIZE = 64 << 10,
    SMALL_SLOT = 2048,
    LARGE_SLOT = 16384,
    SLOT_OVERHEAD = 128, /* the kernel's headers, and Ethernet's with tags */
    QUEUE_SIZE = 4 << 20,
    /* Leaves room to put a tag back. */
    MAX_LONG_FRAME = NV_MAX_PACKET - NV_VLAN_TAG_SIZE,
};

static uint32_t slot_size_for(uint32_t mtu) {
    uint32_t size = rte_align32pow2(NV_MIN(mtu, LARGE_SLOT) + SLOT_OVERHEAD);
    /* An MTU like loopback's says nothing about the usual frame. */
    return size > LARGE_SLOT ? SMALL_SLOT : NV_MAX(size, SMALL_SLOT);
}

static bool configure(const struct nv_packet_ring *ring, const struct nv_netdev *netdev) {
    int fd = ring->fd;
    /* On loopback every outgoing frame also comes in. */
    bool incoming_only = !ring->observe || netdev->loopback;
    struct tpacket_req layout = {BLOCK_SIZE, RING_SIZE / BLOCK_SIZE, ring->slot_size,
                                 ring->slot_count};
    return (nv_socket_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, QUEUE_SIZE) ||
            nv_socket_set(fd, SOL_SOCKET, SO_RCVBUF, QUEUE_SIZE)) &&
           nv_socket_set(fd, SOL_PACKET, PACKET_VERSION, TPACKET_V2) &&
           nv_socket_set(fd, SOL_PACKET, PACKET_RESERVE, NV_VLAN_TAG_SIZE) &&
           nv_socket_set(fd, SOL_PACKET, PACKET_COPY_THRESH, 1) &&
           nv_socket_set(fd, SOL_PACKET, PACKET_VNET_HDR, !ring->observe) &&
           nv_socket_set(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, incoming_only) &&
           setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &layout, sizeof layout) == 0;
}

static bool map_slots(struct nv_packet_ring *ring) {
    void *slots = mmap(NULL, RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, 0);
    ring->slots = slots == MAP_FAILED ? NULL : slots;
    return ring->slots != NULL;
}

bool nv_packet_ring_open(struct nv_packet_ring *ring, const struct nv_netdev *netdev, bool observe,
                         struct nv_error *error) {
    *ring = (struct nv_packet_ring){.observe = observe, .slot_size = slot_size_for(netdev->mtu)};
    ring->slot_count = RING_SIZE / ring->slot_size;
    ring->fd = nv_packet_socket(netdev, error);
    if (ring->fd < 0)
        return false;
    ring->long_frame = malloc(NV_MAX_PACKET);
    if (ring->long_frame && configure(ring, netdev) && map_slots(ring))
        return true;
    nv_interface_error(error, netdev, "set up a receive ring", errno, NV_AF_PACKET_CAPABILITIES);
    free(ring->long_frame);
    close(ring->fd);
    return false;
}

void nv_packet_ring_close(struct nv_packet_ring *ring) {
    if (!ring->slots)
        return;
    munmap(ring->slots, RING_SIZE);
    free(ring->long_frame);
    close(ring->fd);
}

static struct tpacket2_hdr *current_slot(const struct nv_packet_ring *ring) {
    return (struct tpacket2_hdr *)(ring->slots + (size_t)ring->position * ring->slot_size);
}

/* The kernel writes its notes just ahead of the frame. */
static struct nv_offload read_offload(const uint8_t *frame) {
    struct virtio_net_hdr notes;
    memcpy(&notes, frame - sizeof notes, sizeof notes);
    bool partial = notes.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM;
    return (struct nv_offload){
        .checksum_start = partial ? notes.csum_start : 0,
        .checksum_offset = partial ? notes.csum_offset : 0,
        .segment_size = notes.gso_type != VIRTIO_NET_HDR_GSO_NONE ? notes.gso_size : 0,
    };
}

static enum nv_ring_result read_long_frame(struct nv_packet_ring *ring,
                                           struct nv_ring_frame *frame) {
    struct virtio_net_hdr notes;
    frame->bytes = ring->long_frame + NV_VLAN_TAG_SIZE;
    struct iovec parts[] = {{&notes, ring->observe ? 0 : sizeof notes},
                            {frame->bytes, MAX_LONG_FRAME}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = NV_COUNT(parts)};
    ssize_t size = recvmsg(ring->fd, &message, 0);
    /* A link that has been down is reported once, in place of the frame. */
    if (size < 0 && errno == ENETDOWN)
        size = recvmsg(ring->fd, &message, 0);
    if (frame->length > MAX_LONG_FRAME)
        return NV_RING_TOO_LONG;
    return size == (ssize_t)(parts[0].iov_len + frame->length) ? NV_RING_FRAME : NV_RING_MISSED;
}

/* The kernel takes the outer tag off every frame, whatever the NIC does. */
static void restore_tag(struct nv_ring_frame *frame, const struct tpacket2_hdr *slot) {
    const size_t addresses_size = 2 * ETH_ALEN;
    uint16_t tag[] = {htons(slot->tp_vlan_tpid), htons(slot->tp_vlan_tci)};
    frame->bytes = memmove(frame->bytes - sizeof tag, frame->bytes, addresses_size);
    memcpy(frame->bytes + addresses_size, tag, sizeof tag);
    frame->length += sizeof tag;
    if (frame->offload.checksum_start)
        frame->offload.checksum_start += sizeof tag;
}

enum nv_ring_result nv_packet_ring_take(struct nv_packet_ring *ring, struct nv_ring_frame *frame) {
    struct tpacket2_hdr *slot = current_slot(ring);
    uint32_t status = __atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE);
    if (!(status & TP_STATUS_USER))
        return NV_RING_EMPTY;
    *frame = (struct nv_ring_frame){
        .bytes = (uint8_t *)slot + slot->tp_mac,
        .length = slot->tp_len,
        .timestamp = slot->tp_sec * NV_NANOSECONDS + slot->tp_nsec,
    };
    if (!ring->observe)
        frame->offload = read_offload(frame->bytes);
    enum nv_ring_result result = NV_RING_FRAME;
    if (status & TP_STATUS_COPY)
        result = read_long_frame(ring, frame);
    else if (slot->tp_snaplen < slot->tp_len)
        result = NV_RING_MISSED;
    if (result == NV_RING_FRAME && status & TP_STATUS_VLAN_VALID)
        restore_tag(frame, slot);
    return result;
}

void nv_packet_ring_release(struct nv_packet_ring *ring) {
    __atomic_store_n(&current_slot(ring)->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
    ring->position = (ring->position + 1) & (ring->slot_count - 1);
}

uint32_t nv_packet_ring_drops(const struct nv_packet_ring *ring) {
    struct tpacket_stats statistics = {0};
    socklen_t size = sizeof statistics;
    getsockopt(ring->fd, SOL_PACKET, PACKET_STATISTICS, &statistics, &size);
    return statistics.tp_drops;
}
