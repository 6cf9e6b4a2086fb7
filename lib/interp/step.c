/* The instructions that touch memory or the host, or can fault. packets.c has the rest. */
#include "base/checksum.h"
#include "base/random.h"
#include "interp/interp.h"

#include <endian.h>
#include <string.h>

static bool in_bounds(const struct nv_machine *machine, enum ir_memory memory, uint32_t address,
                      uint32_t size) {
    uint32_t limit = memory == IR_PACKET ? machine->packet->length
                     : memory == IR_INFO && !nv_has_packet(machine)
                         ? 0
                         : ir_memory_size(machine->program, memory);
    return (uint64_t)address + size <= limit;
}

static uint8_t *flat_memory(const struct nv_machine *machine, enum ir_memory memory) {
    return memory == IR_INFO ? machine->packet->info : machine->memories[memory];
}

/* Where the low `width` bytes of a word lie in it. */
static size_t low_bytes(bool big_endian, unsigned width) {
    return big_endian ? sizeof(uint32_t) - width : 0;
}

static bool load(struct nv_machine *machine, const struct ir_insn *insn, uint32_t address,
                 uint64_t *result) {
    if (!in_bounds(machine, insn->memory, address, insn->width))
        return nv_interp_drop(machine, insn->reason);
    uint32_t word = 0;
    if (insn->memory == IR_PACKET) {
        nv_packet_read(machine->packet, address, (char *)&word + low_bytes(true, insn->width),
                       insn->width);
        word = be32toh(word);
    } else {
        memcpy((char *)&word + low_bytes(BYTE_ORDER == BIG_ENDIAN, insn->width),
               flat_memory(machine, insn->memory) + address, insn->width);
    }
    *result = word;
    return true;
}

static bool prepare_write(struct nv_machine *machine, uint32_t address, uint32_t size) {
    return address + size <= machine->packet->segment_length || nv_interp_own_packet(machine);
}

static bool store(struct nv_machine *machine, const struct ir_insn *insn, uint32_t address,
                  uint32_t word) {
    if (!in_bounds(machine, insn->memory, address, insn->width))
        return nv_interp_drop(machine, insn->reason);
    if (insn->memory == IR_PACKET) {
        if (!prepare_write(machine, address, insn->width))
            return false;
        word = htobe32(word);
        nv_packet_write(machine->packet, address, (char *)&word + low_bytes(true, insn->width),
                        insn->width);
    } else {
        memcpy(flat_memory(machine, insn->memory) + address,
               (char *)&word + low_bytes(BYTE_ORDER == BIG_ENDIAN, insn->width), insn->width);
    }
    return true;
}

static bool copy(struct nv_machine *machine, const struct ir_insn *insn, uint32_t from, uint32_t to,
                 uint32_t size) {
    if (!in_bounds(machine, insn->source, from, size))
        return nv_interp_drop(machine, insn->reason + IR_COPY_SOURCE_BOUNDS);
    if (!in_bounds(machine, insn->memory, to, size))
        return nv_interp_drop(machine, insn->reason + IR_COPY_TARGET_BOUNDS);
    if (!size)
        return true;
    if (insn->memory == IR_PACKET && !prepare_write(machine, to, size))
        return false;
    if (insn->source == IR_PACKET)
        nv_packet_read(machine->packet, from, flat_memory(machine, insn->memory) + to, size);
    else if (insn->memory == IR_PACKET)
        nv_packet_write(machine->packet, to, flat_memory(machine, insn->source) + from, size);
    else
        memmove(flat_memory(machine, insn->memory) + to, flat_memory(machine, insn->source) + from,
                size);
    return true;
}

/* The instructions that compute a value from a range of bytes. */
static bool examine(struct nv_machine *machine, const struct ir_insn *insn, uint32_t a, uint32_t b,
                    uint32_t c, uint64_t *result) {
    const struct nv_packet *packet = machine->packet;
    uint32_t size = insn->op == IR_COMPARE ? c : insn->op == IR_SCAN ? 1 : b;
    enum ir_memory memory = insn->op == IR_SUM ? insn->memory : IR_PACKET;
    if (!in_bounds(machine, memory, a, size) ||
        (insn->op == IR_COMPARE && !in_bounds(machine, IR_PACKET, b, size)))
        return nv_interp_drop(machine, insn->reason);
    if (insn->op == IR_COMPARE)
        *result = (uint32_t)nv_packet_compare(packet, a, b, size);
    else if (insn->op == IR_SCAN)
        *result = nv_packet_scan(packet, a, b, insn->width);
    else if (memory == IR_DATA)
        *result = nv_checksum_sum(machine->memories[IR_DATA] + a, size);
    else if (insn->op == IR_SUM)
        *result = nv_packet_sum(packet, a, size);
    else
        *result = nv_packet_crc32(packet, a, size);
    return true;
}

static bool add_atomically(struct nv_machine *machine, const struct ir_insn *insn, uint32_t address,
                           uint32_t amount, uint64_t *result) {
    if (!in_bounds(machine, IR_SHARED, address, sizeof amount))
        return nv_interp_drop(machine, insn->reason + IR_ATOMIC_BOUNDS);
    if (address % sizeof amount)
        return nv_interp_drop(machine, insn->reason + IR_ATOMIC_MISALIGNED);
    *result = __atomic_fetch_add((uint32_t *)(machine->memories[IR_SHARED] + address), amount,
                                 __ATOMIC_SEQ_CST);
    return true;
}

static uint32_t wire_length(const struct nv_machine *machine) {
    const struct nv_packet *packet = machine->packet;
    return packet->length +
           (machine->program->shape.packets_may_be_cut ? packet->meta.cut_bytes : 0);
}

void nv_interp_read_clock(struct nv_machine *machine) {
    uint64_t now = machine->host->now(machine);
    machine->clock[0] = (uint32_t)(now / NV_NANOSECONDS);
    machine->clock[1] = (uint32_t)(now % NV_NANOSECONDS / 1000);
    machine->clock[2] = (uint32_t)(now / 1000000);
}

bool nv_interp_step(struct nv_machine *machine, uint32_t pc) {
    const struct ir_insn *insn = &machine->program->code.items[pc];
    uint32_t a = (uint32_t)machine->registers[insn->a];
    uint32_t b = (uint32_t)machine->registers[insn->b];
    uint32_t c = (uint32_t)machine->registers[insn->c];
    uint64_t *result = &machine->registers[insn->dst];
    switch (insn->op) {
    case IR_DIV:
    case IR_MOD:
        if (!b)
            return nv_interp_drop(machine, insn->reason);
        *result = insn->op == IR_DIV ? a / b : a % b;
        return true;
    case IR_LOAD:
        return load(machine, insn, a + insn->immediate, result);
    case IR_STORE:
        return store(machine, insn, a + insn->immediate, b);
    case IR_COPY:
        return copy(machine, insn, a, b, c);
    case IR_CLEAR_INFO:
        if (nv_has_packet(machine))
            memset(machine->packet->info, 0, machine->info_size);
        return true;
    case IR_LENGTH:
        *result = machine->packet->length;
        return true;
    case IR_WIRE_LENGTH:
        *result = wire_length(machine);
        return true;
    case IR_COMPARE:
    case IR_SCAN:
    case IR_SUM:
    case IR_CRC:
        return examine(machine, insn, a, b, c, result);
    case IR_CRC_WORD:
        b = htobe32(b);
        *result = nv_crc32(a, &b, sizeof b);
        return true;
    case IR_RANDOM:
        *result = (uint32_t)nv_random_next(&machine->random_state);
        return true;
    case IR_SECONDS:
    case IR_MICROSECONDS:
    case IR_MILLISECONDS:
        nv_interp_read_clock(machine);
        *result = machine->clock[insn->op - IR_SECONDS];
        return true;
    case IR_COLD:
        return true;
    case IR_NOTE:
        machine->bookmarks.notes[insn->immediate][machine->index] = a;
        return true;
    case IR_NOTED:
        *result = machine->bookmarks.notes[insn->immediate][machine->index];
        return true;
    case IR_MARK:
        machine->bookmarks.marks[machine->index] = machine->bookmarks.edition + insn->immediate;
        return true;
    case IR_UNMARK:
        nv_void_bookmarks(&machine->bookmarks);
        return true;
    case IR_REPLICA:
        *result = machine->replica;
        return true;
    case IR_COUNT:
        if (a >= insn->target)
            return nv_interp_drop(machine, insn->reason);
        machine->counters[insn->immediate + a] += b;
        return true;
    case IR_CHARGE:
        if (a > machine->budget)
            return nv_interp_drop(machine, insn->reason);
        machine->budget -= a;
        return true;
    case IR_EXIT:
        machine->exited = true;
        machine->exit_status = (uint8_t)insn->immediate;
        return nv_interp_drop(machine, insn->reason);
    case IR_YIELD:
        machine->yielded = machine->packet;
        return false;
    case IR_SET_TIMER:
        machine->host->set_timer(machine, insn->immediate, a);
        return true;
    case IR_ATOMIC_ADD:
        return add_atomically(machine, insn, a, b, result);
    case IR_PEEK:
    case IR_POKE:
    case IR_LOOKUP:
        return nv_interp_pointer_step(machine, insn);
    case IR_HELPER:
        return nv_interp_helper(machine, insn);
    case IR_RESIZE:
        return nv_interp_resize(machine, insn);
    default:
        return nv_interp_packet_step(machine, pc);
    }
}
