#include "interp/pointers.h"

#include <linux/bpf.h>
#include <string.h>

struct place {
    bool exists, is_read_only;
    uint8_t *bytes; /* NULL if they go beyond the packet's first segment */
};

static struct place within(uint8_t *start, uint64_t available, uint64_t offset, uint64_t size) {
    bool fits = offset <= available && size <= available - offset;
    return (struct place){.exists = fits, .bytes = fits ? start + offset : NULL};
}

static struct place in_map(const struct nv_machine *machine, struct nv_range range) {
    uint64_t number = (range.address >> IR_MAP_SHIFT) - 1;
    uint64_t slot = range.address >> IR_SLOT_SHIFT & (NV_MAX_MAP_SLOTS - 1);
    if (number >= machine->map_count || (range.limit != IR_ANY_MAP && number != range.limit) ||
        slot >= machine->maps[number].slot_count)
        return (struct place){0};
    const struct nv_map *map = &machine->maps[number];
    struct place place = within(map->values + slot * map->stride, map->value_size,
                                range.address & ((1U << IR_SLOT_SHIFT) - 1), range.size);
    place.is_read_only = range.limit == IR_ANY_MAP
                             ? map->is_read_only
                             : machine->program->maps.items[number].is_read_only;
    return place;
}

static struct place in_packet(const struct nv_packet *packet, uint64_t offset, uint64_t size) {
    struct place place = within(nv_packet_data(packet), packet->segment_length, offset, size);
    place.exists =
        offset <= packet->length && size <= packet->length - offset && size <= IR_LONGEST_RANGE;
    return place;
}

static NV_ALWAYS_INLINE struct place locate(const struct nv_machine *machine,
                                            struct nv_range range) {
    struct ir_xdp_state *state = nv_xdp_state(machine);
    uint64_t record = (range.address - IR_RECORD_ADDRESS) >> IR_RECORD_SHIFT;
    switch (range.area) {
    case IR_AREA_STACK:
        return within(state->stack, range.limit, range.address - IR_STACK_ADDRESS, range.size);
    case IR_AREA_PACKET:
        return in_packet(machine->packet, range.address - IR_PACKET_ADDRESS, range.size);
    case IR_AREA_META:
        return within(state->meta + IR_HEADROOM - state->run.meta_size, state->run.meta_size,
                      range.address - IR_PACKET_ADDRESS + state->run.meta_size, range.size);
    case IR_AREA_MAP:
        return in_map(machine, range);
    default:
        return record >= IR_MAX_RECORDS
                   ? (struct place){0}
                   : within(state->records[record], state->run.record_sizes[record],
                            range.address & ((1U << IR_RECORD_SHIFT) - 1), range.size);
    }
}

struct nv_range nv_argument_range(const struct ir_insn *insn, uint64_t address, uint64_t size) {
    enum ir_area area = address < IR_STACK_ADDRESS    ? IR_AREA_RECORD
                        : address < IR_META_ADDRESS   ? IR_AREA_STACK
                        : address < IR_PACKET_ADDRESS ? IR_AREA_META
                        : address <= UINT32_MAX       ? IR_AREA_PACKET
                                                      : IR_AREA_MAP;
    return (struct nv_range){area, area == IR_AREA_STACK ? insn->width : IR_ANY_MAP, address, size};
}

bool nv_range_is_valid(const struct nv_machine *machine, struct nv_range range) {
    return locate(machine, range).exists;
}

static bool fault(struct nv_machine *machine, const struct ir_insn *insn, uint64_t address) {
    return nv_interp_drop(
        machine, insn->reason + (address < IR_NULL_END ? IR_POINTER_NULL : IR_POINTER_BOUNDS));
}

const uint8_t *nv_range_read(struct nv_machine *machine, const struct ir_insn *insn,
                             struct nv_range range, unsigned scratch) {
    struct place place = locate(machine, range);
    if (nv_likely(place.bytes))
        return place.bytes;
    if (!place.exists) {
        fault(machine, insn, range.address);
        return NULL;
    }
    uint8_t *copy = nv_xdp_state(machine)->scratch[scratch];
    nv_packet_read(machine->packet, (uint32_t)range.address - IR_PACKET_ADDRESS, copy,
                   (uint32_t)range.size);
    return copy;
}

bool nv_range_write(struct nv_machine *machine, const struct ir_insn *insn, struct nv_range range,
                    const void *bytes) {
    struct place place = locate(machine, range);
    if (!place.exists)
        return fault(machine, insn, range.address);
    if (place.is_read_only)
        return nv_interp_drop(machine, insn->reason + IR_POINTER_READ_ONLY);
    if (place.bytes) {
        memmove(place.bytes, bytes, range.size);
        return true;
    }
    if (!nv_interp_own_packet(machine))
        return false;
    nv_packet_write(machine->packet, (uint32_t)range.address - IR_PACKET_ADDRESS, bytes,
                    (uint32_t)range.size);
    return true;
}

uint64_t nv_map_find(const struct nv_machine *machine, uint32_t number, const void *key) {
    const struct nv_map *map = &machine->maps[number];
    uint32_t slot = NV_NO_SLOT;
    if (map->type == BPF_MAP_TYPE_ARRAY || map->type == BPF_MAP_TYPE_PERCPU_ARRAY)
        memcpy(&slot, key, sizeof slot);
    else if (map->lookup)
        slot = map->lookup(map, key);
    if (slot >= map->slot_count)
        return 0;
    if (map->type != BPF_MAP_TYPE_ARRAY_OF_MAPS && map->type != BPF_MAP_TYPE_HASH_OF_MAPS)
        return ir_value_address(number, slot);
    uint32_t inner;
    memcpy(&inner, map->values + (size_t)slot * map->stride, sizeof inner);
    return (uint64_t)IR_MAP_HANDLES + inner;
}

static uint64_t load(const uint8_t *bytes, unsigned width) {
    union {
        uint16_t half;
        uint32_t word;
        uint64_t whole;
    } value;
    switch (width) {
    case 1:
        return *bytes;
    case 2:
        memcpy(&value.half, bytes, sizeof value.half);
        return value.half;
    case 4:
        memcpy(&value.word, bytes, sizeof value.word);
        return value.word;
    default:
        memcpy(&value.whole, bytes, sizeof value.whole);
        return value.whole;
    }
}

bool nv_interp_pointer_step(struct nv_machine *machine, const struct ir_insn *insn) {
    uint64_t *registers = machine->registers;
    struct nv_range range = {insn->area, insn->target, registers[insn->a], insn->width};
    if (insn->op == IR_LOOKUP)
        range.size = machine->program->maps.items[insn->immediate].key_size;
    else
        range.address += (uint64_t)(int32_t)insn->immediate;
    /* Hosts are little-endian, so a register starts with its low bytes. */
    if (insn->op == IR_POKE)
        return nv_range_write(machine, insn, range, &registers[insn->b]);
    const uint8_t *bytes = nv_range_read(machine, insn, range, 0);
    if (bytes)
        registers[insn->dst] = insn->op == IR_LOOKUP ? nv_map_find(machine, insn->immediate, bytes)
                                                     : load(bytes, insn->width);
    return bytes != NULL;
}
