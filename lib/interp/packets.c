/* The instructions that make, reshape, send, hold and end packets. */
#include "interp/interp.h"

#include <string.h>

static void append(struct nv_machine *machine, const struct ir_insn *insn,
                   struct nv_packet *packet) {
    nv_lane_append(&machine->lanes[machine->program->ports.items[insn->immediate].lane], packet);
}

/* Keeps the lanes from overflowing. */
static bool may_send_another(struct nv_machine *machine) {
    machine->burst_copies++;
    return machine->copies++ < IR_MAX_COPIES;
}

static void inherit(const struct nv_machine *machine, struct nv_packet *packet, bool keeps_end) {
    if (nv_has_packet(machine)) {
        packet->meta = machine->packet->meta;
        memcpy(packet->info, machine->packet->info, machine->info_size);
    } else {
        packet->meta = machine->origin;
        memset(packet->info, 0, machine->info_size);
    }
    if (!keeps_end)
        packet->meta.cut_bytes = 0;
}

static bool send_copy(struct nv_machine *machine, const struct ir_insn *insn) {
    const struct nv_packet *original = machine->packet;
    if (!nv_has_packet(machine))
        return nv_interp_drop(machine, insn->reason + IR_SEND_NO_PACKET);
    if (!may_send_another(machine))
        return nv_interp_drop(machine, insn->reason + IR_SEND_TOO_MANY_COPIES);
    machine->created++;
    struct nv_packet *twin = machine->host->allocate(machine, original->length);
    if (!twin) {
        /* Only the copy is lost. */
        machine->drops[insn->reason + IR_SEND_NO_BUFFER]++;
        return true;
    }
    nv_packet_copy(twin, 0, original, 0, original->length);
    inherit(machine, twin, true);
    append(machine, insn, twin);
    return true;
}

static struct nv_packet *give_up_packet(struct nv_machine *machine) {
    struct nv_packet *packet = machine->packet;
    machine->origin = packet->meta;
    machine->packet = machine->no_packet;
    return packet;
}

static bool put(struct nv_machine *machine, const struct ir_insn *insn) {
    if (!nv_has_packet(machine))
        return nv_interp_drop(machine, insn->reason + IR_SEND_NO_PACKET);
    if (!may_send_another(machine))
        return nv_interp_drop(machine, insn->reason + IR_SEND_TOO_MANY_COPIES);
    append(machine, insn, give_up_packet(machine));
    return true;
}

static void delete_packet(struct nv_machine *machine, uint32_t reason) {
    if (!nv_has_packet(machine))
        return;
    machine->drops[reason]++;
    machine->host->release(machine, give_up_packet(machine));
}

static bool create_packet(struct nv_machine *machine, const struct ir_insn *insn, uint32_t length) {
    if (length > NV_MAX_PACKET)
        return nv_interp_drop(machine, insn->reason + IR_CREATE_TOO_LONG);
    struct nv_packet *packet = machine->host->allocate(machine, length);
    if (!packet)
        return nv_interp_drop(machine, insn->reason + IR_CREATE_NO_BUFFER);
    delete_packet(machine, insn->reason + IR_CREATE_REPLACED);
    struct nv_packet_range range = {packet, 0, length};
    uint8_t *piece;
    for (uint32_t size; (size = nv_packet_next_piece(&range, &piece));)
        memset(piece, 0, size);
    inherit(machine, packet, false);
    machine->packet = packet;
    machine->created++;
    return true;
}

/* New bytes in data memory, and the range of the packet that follows them. */
struct splice {
    uint32_t from, size, offset, length;
};

static bool check_splice(struct nv_machine *machine, const struct ir_insn *insn,
                         const struct splice *splice) {
    if ((uint64_t)splice->from + splice->size > machine->program->shape.data_size)
        return nv_interp_drop(machine, insn->reason + IR_SPLICE_DATA_BOUNDS);
    if ((uint64_t)splice->offset + splice->length > machine->packet->length)
        return nv_interp_drop(machine, insn->reason + IR_SPLICE_PACKET_BOUNDS);
    return splice->size + splice->length <= NV_MAX_PACKET ||
           nv_interp_drop(machine, insn->reason + IR_SPLICE_TOO_LONG);
}

static bool keeps_end(const struct nv_machine *machine, const struct splice *splice) {
    return splice->length && splice->offset + splice->length == machine->packet->length;
}

static void write_head(const struct nv_machine *machine, struct nv_packet *packet,
                       const struct splice *splice) {
    nv_packet_write(packet, 0, machine->memories[IR_DATA] + splice->from, splice->size);
}

static struct nv_packet *gather(struct nv_machine *machine, const struct splice *splice) {
    struct nv_packet *packet = splice->length
                                   ? machine->host->gather(machine, machine->packet, splice->size,
                                                           splice->offset, splice->length)
                                   : machine->host->allocate(machine, splice->size);
    if (packet) {
        write_head(machine, packet, splice);
        inherit(machine, packet, keeps_end(machine, splice));
    }
    return packet;
}

static bool splice_in_place(struct nv_machine *machine, const struct splice *splice) {
    struct nv_packet *packet = machine->packet;
    bool is_chained = packet->segment_length < packet->length;
    if (!nv_has_packet(machine) || splice->size > packet->data_offset + splice->offset ||
        (is_chained && (!keeps_end(machine, splice) || splice->offset >= packet->segment_length)))
        return false;
    if (!keeps_end(machine, splice))
        packet->meta.cut_bytes = 0;
    uint32_t kept = NV_MIN(splice->length, packet->segment_length - splice->offset);
    packet->data_offset = (uint16_t)(packet->data_offset + splice->offset - splice->size);
    packet->segment_length = (uint16_t)(splice->size + kept);
    packet->length = splice->size + splice->length;
    write_head(machine, packet, splice);
    return true;
}

static bool splice_packet(struct nv_machine *machine, const struct ir_insn *insn,
                          const struct splice *splice) {
    if (splice_in_place(machine, splice))
        return true;
    struct nv_packet *packet = gather(machine, splice);
    if (!packet)
        return nv_interp_drop(machine, insn->reason + IR_SPLICE_NO_BUFFER);
    if (nv_has_packet(machine))
        machine->host->release(machine, machine->packet);
    else
        machine->created++;
    machine->packet = packet;
    return true;
}

static bool send_part(struct nv_machine *machine, const struct ir_insn *insn,
                      const struct splice *splice) {
    if (!may_send_another(machine))
        return nv_interp_drop(machine, insn->reason + IR_SPLICE_TOO_MANY_COPIES);
    machine->created++;
    struct nv_packet *packet = gather(machine, splice);
    if (packet)
        append(machine, insn, packet);
    else
        machine->drops[insn->reason + IR_SPLICE_NO_BUFFER]++;
    return true;
}

static bool load_part(struct nv_machine *machine, const struct ir_insn *insn,
                      const struct splice *splice, uint64_t address) {
    uint32_t value = 0;
    for (uint64_t at = address; at < address + insn->width; at++) {
        uint8_t byte;
        if (at < splice->size && splice->from + at < machine->program->shape.data_size)
            byte = machine->memories[IR_DATA][splice->from + at];
        else if (at >= splice->size && at - splice->size + splice->offset < machine->packet->length)
            nv_packet_read(machine->packet, (uint32_t)(at - splice->size + splice->offset), &byte,
                           1);
        else
            return nv_interp_drop(machine,
                                  insn->reason + (at < splice->size ? IR_SPLICE_DATA_BOUNDS
                                                                    : IR_SPLICE_PACKET_BOUNDS));
        value = value << 8 | byte;
    }
    machine->registers[insn->dst] = value;
    return true;
}

static bool retire(struct nv_machine *machine, const struct ir_insn *insn) {
    if (!nv_has_packet(machine) || !machine->copies || !machine->created)
        return nv_interp_drop(machine, insn->reason);
    machine->created--;
    nv_lane_append(&machine->lanes[IR_DROP_LANE], machine->packet);
    return false;
}

static bool use_slot(struct nv_machine *machine, const struct ir_insn *insn, uint32_t number) {
    if (number >= machine->program->shape.slot_count)
        return nv_interp_drop(machine, insn->reason + IR_SLOT_BOUNDS);
    struct nv_packet **slot = &machine->slots[number];
    struct nv_packet *held = *slot;
    if (insn->op == IR_IS_HELD) {
        machine->registers[insn->dst] = held != NULL;
        return true;
    }
    if (insn->op == IR_TAKE) {
        delete_packet(machine, insn->reason + IR_SLOT_REPLACED);
        machine->packet = held ? held : machine->no_packet;
        *slot = NULL;
    } else {
        *slot = nv_has_packet(machine) ? give_up_packet(machine) : NULL;
        if (held) {
            machine->drops[insn->reason + IR_SLOT_REPLACED]++;
            machine->host->release(machine, held);
        }
    }
    machine->held += (*slot != NULL) - (held != NULL);
    return true;
}

static bool receive(struct nv_machine *machine, const struct ir_insn *insn, uint32_t pc) {
    delete_packet(machine, insn->reason);
    /* A loop that waits must not run into the limits of one run just because it has a backlog. */
    bool pauses = insn->op == IR_WAIT && (machine->copies > IR_MAX_COPIES / 2 ||
                                          machine->budget < machine->program->shape.budget / 2);
    struct nv_packet *packet = pauses ? NULL : machine->host->receive(machine, insn->immediate);
    if (packet)
        machine->packet = packet;
    if (packet || insn->op == IR_RECEIVE)
        return true;
    memcpy(machine->frame, machine->registers,
           machine->program->shape.variable_count * sizeof *machine->frame);
    machine->frame[IR_ZERO] = pc;
    return false;
}

bool nv_interp_own_packet(struct nv_machine *machine) {
    if (!machine->packet->next || machine->host->own(machine, machine->packet))
        return true;
    machine->starved++;
    nv_lane_append(&machine->lanes[IR_DROP_LANE], machine->packet);
    return false;
}

bool nv_interp_packet_step(struct nv_machine *machine, uint32_t pc) {
    const struct ir_insn *insn = &machine->program->code.items[pc];
    const uint64_t *registers = machine->registers;
    const struct splice splice = {(uint32_t)registers[insn->a], (uint32_t)registers[insn->b],
                                  (uint32_t)registers[insn->c], (uint32_t)registers[insn->d]};
    switch (insn->op) {
    case IR_SEND_COPY:
        return send_copy(machine, insn);
    case IR_PUT:
        return put(machine, insn);
    case IR_SPLICE:
        return check_splice(machine, insn, &splice) && splice_packet(machine, insn, &splice);
    case IR_SEND_PART:
        return check_splice(machine, insn, &splice) && send_part(machine, insn, &splice);
    case IR_LOAD_PART:
        return load_part(machine, insn, &splice, splice.length);
    case IR_RETIRE:
        return retire(machine, insn);
    case IR_CREATE:
        return create_packet(machine, insn, (uint32_t)registers[insn->a]);
    case IR_DELETE:
        delete_packet(machine, insn->reason);
        return true;
    case IR_HOLD:
    case IR_TAKE:
    case IR_IS_HELD:
        return use_slot(machine, insn, (uint32_t)registers[insn->a]);
    case IR_RECEIVE:
    case IR_WAIT:
        return receive(machine, insn, pc);
    default:
        return nv_interp_coprocessor_step(machine, pc);
    }
}
