/* The helpers that move the ends of a packet and its metadata, within the limits of Linux. */
#include "interp/pointers.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <string.h>

enum outcome {
    DONE,
    REFUSED,
    STARVED,
};

static void clear(struct nv_packet *packet, uint32_t offset, uint32_t size) {
    struct nv_packet_range range = {packet, offset, size};
    uint8_t *piece;
    for (uint32_t length; (length = nv_packet_next_piece(&range, &piece));)
        memset(piece, 0, length);
}

static void move_start(struct nv_packet *packet, int32_t delta) {
    packet->data_offset = (uint16_t)(packet->data_offset + delta);
    packet->segment_length = (uint16_t)(packet->segment_length - delta);
    packet->length -= (uint32_t)delta;
}

/*
 * Makes the packet anew: `before` zeros, `size` of its bytes from `offset`, and `after` zeros.
 * Headers that were taken off stay in front of it, as the program may bring them back.
 */
static enum outcome rebuild(struct nv_machine *machine, uint32_t before, uint32_t offset,
                            uint32_t size, uint32_t after) {
    enum {
        MOST_HIDDEN = 512 /* well within a first segment */
    };
    struct ir_xdp_run *run = &nv_xdp_state(machine)->run;
    struct nv_packet *old = machine->packet;
    uint32_t hidden = NV_MIN(run->own_headroom + offset, MOST_HIDDEN);
    struct nv_packet *packet = machine->host->allocate(machine, before + hidden + size + after);
    if (!packet)
        return STARVED;
    move_start(old, -(int32_t)run->own_headroom);
    clear(packet, 0, before);
    nv_packet_copy(packet, before, old, run->own_headroom + offset - hidden, hidden + size);
    clear(packet, before + hidden + size, after);
    move_start(packet, (int32_t)hidden);
    packet->meta = old->meta;
    memcpy(packet->info, old->info, machine->info_size);
    machine->host->release(machine, old);
    machine->packet = packet;
    run->own_headroom = hidden;
    return DONE;
}

/* Bytes that were taken off come back as they were. Others may be another packet's. */
static enum outcome grow_head(struct nv_machine *machine, uint32_t size) {
    struct ir_xdp_run *run = &nv_xdp_state(machine)->run;
    struct nv_packet *packet = machine->packet;
    uint32_t own = NV_MIN(size, run->own_headroom);
    run->own_headroom -= own;
    move_start(packet, -(int32_t)own);
    size -= own;
    if (size > packet->data_offset || packet->segment_length + size > UINT16_MAX)
        return rebuild(machine, size, 0, packet->length, 0);
    move_start(packet, -(int32_t)size);
    memset(nv_packet_data(packet), 0, size);
    return DONE;
}

static enum outcome adjust_head(struct nv_machine *machine, int64_t delta) {
    struct ir_xdp_run *run = &nv_xdp_state(machine)->run;
    struct nv_packet *packet = machine->packet;
    int64_t length = packet->length - delta;
    if (length < ETH_HLEN || length > NV_MAX_PACKET ||
        run->head_growth - delta + run->meta_size > IR_HEADROOM)
        return REFUSED;
    run->head_growth -= (int32_t)delta;
    if (delta <= 0)
        return grow_head(machine, (uint32_t)-delta);
    if (delta >= packet->segment_length)
        return rebuild(machine, 0, (uint32_t)delta, (uint32_t)length, 0);
    move_start(packet, (int32_t)delta);
    run->own_headroom += (uint32_t)delta;
    return DONE;
}

static enum outcome adjust_tail(struct nv_machine *machine, int64_t delta) {
    enum {
        PAGE_ROOM = 3520 /* a page, less the kernel's headroom and its record of fragments */
    };
    struct nv_packet *packet = machine->packet;
    int64_t length = packet->length + delta;
    int64_t end = length - nv_xdp_state(machine)->run.head_growth;
    /* A longer packet would have come in several pages, with room in the last. */
    int64_t most = end - delta <= PAGE_ROOM ? PAGE_ROOM : NV_MAX_PACKET;
    if (length < ETH_HLEN || length > NV_MAX_PACKET || end > most)
        return REFUSED;
    uint32_t kept = (uint32_t)NV_MIN(length, packet->length);
    if (delta)
        packet->meta.cut_bytes = 0;
    if (delta &&
        (packet->next || (delta > 0 && packet->data_offset + length > packet->buffer_size)))
        return rebuild(machine, 0, 0, kept, (uint32_t)length - kept);
    packet->segment_length = (uint16_t)(packet->segment_length + delta);
    packet->length = (uint32_t)length;
    if (delta > 0)
        memset(nv_packet_data(packet) + kept, 0, (size_t)delta);
    return DONE;
}

static int adjust_meta(struct ir_xdp_state *state, int64_t delta) {
    int64_t size = state->run.meta_size - delta;
    if (size < 0 || state->run.head_growth + size > IR_HEADROOM)
        return -EINVAL;
    if (size % 4 || size > IR_HEADROOM)
        return -EACCES;
    if (delta < 0)
        memset(state->meta + IR_HEADROOM - size, 0, (size_t)-delta);
    state->run.meta_size = (uint32_t)size;
    return 0;
}

bool nv_interp_resize(struct nv_machine *machine, const struct ir_insn *insn) {
    int64_t delta = (int32_t)machine->registers[insn->a];
    uint64_t *result = &machine->registers[insn->dst];
    if (insn->immediate == BPF_FUNC_xdp_adjust_meta) {
        *result = (uint64_t)adjust_meta(nv_xdp_state(machine), delta);
        return true;
    }
    enum outcome outcome = insn->immediate == BPF_FUNC_xdp_adjust_head
                               ? adjust_head(machine, delta)
                               : adjust_tail(machine, delta);
    *result = outcome == REFUSED ? (uint64_t)-EINVAL : 0;
    return outcome != STARVED || nv_interp_drop(machine, insn->reason);
}
