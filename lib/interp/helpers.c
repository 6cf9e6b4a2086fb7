/* The helpers of XDP programs, with the results that Linux gives. */
#include "interp/pointers.h"

#include <errno.h>
#include <linux/bpf.h>
#include <string.h>

struct call {
    struct nv_machine *machine;
    const struct ir_insn *insn;
    struct ir_xdp_state *state;
    uint64_t arguments[5];
    bool has_faulted;
};

static int64_t refuse(struct call *call, uint64_t address) {
    call->has_faulted = true;
    return nv_interp_drop(call->machine,
                          call->insn->reason + (address ? IR_POINTER_BOUNDS : IR_POINTER_NULL));
}

/* What an argument points at, or NULL after a fault. */
static const uint8_t *input(struct call *call, unsigned argument, unsigned scratch, uint64_t size) {
    if (call->has_faulted || !size)
        return call->has_faulted ? NULL : call->state->scratch[scratch];
    const uint8_t *bytes =
        nv_range_read(call->machine, call->insn,
                      nv_argument_range(call->insn, call->arguments[argument], size), scratch);
    call->has_faulted = !bytes;
    return bytes;
}

static void output(struct call *call, uint64_t address, const void *bytes, uint64_t size) {
    call->has_faulted =
        size && !nv_range_write(call->machine, call->insn,
                                nv_argument_range(call->insn, address, size), bytes);
}

static const struct nv_map *map_at(struct call *call, uint64_t handle) {
    const struct nv_machine *machine = call->machine;
    uint64_t number = handle - IR_MAP_HANDLES;
    if (number < machine->map_count && machine->maps[number].type)
        return &machine->maps[number];
    refuse(call, handle);
    return NULL;
}

static int64_t use_map(struct call *call) {
    const struct nv_map *map = map_at(call, call->arguments[0]);
    const uint8_t *key = map ? input(call, 1, 0, map->key_size) : NULL;
    if (!key)
        return 0;
    if (call->insn->immediate == BPF_FUNC_map_lookup_elem)
        return (int64_t)nv_map_find(call->machine, (uint32_t)(map - call->machine->maps), key);
    if (map->is_read_only)
        return -EPERM;
    if (call->insn->immediate == BPF_FUNC_map_delete_elem)
        return map->remove ? map->remove(map, key) : -EINVAL;
    const uint8_t *value = input(call, 2, 1, map->value_size);
    return value && map->update ? map->update(map, key, value, call->arguments[3]) : -EINVAL;
}

static uint32_t word_in_slot(const struct nv_map *map, uint32_t slot) {
    uint32_t word;
    memcpy(&word, map->values + (size_t)slot * map->stride, sizeof word);
    return word;
}

static int64_t tail_call_target(struct call *call) {
    const struct nv_map *map = map_at(call, call->arguments[0]);
    uint32_t key = (uint32_t)call->arguments[1];
    uint32_t slot =
        map && map->type == BPF_MAP_TYPE_PROG_ARRAY ? map->lookup(map, &key) : NV_NO_SLOT;
    return slot == NV_NO_SLOT ? -1 : (int64_t)word_in_slot(map, slot);
}

static int64_t redirect(struct call *call) {
    if (call->arguments[1])
        return XDP_ABORTED;
    call->state->run.redirect = (uint32_t)call->arguments[0];
    call->state->run.broadcast = 0;
    return XDP_REDIRECT;
}

static int64_t redirect_by_map(struct call *call) {
    enum {
        ACTIONS = 3 /* the flags' low bits are what a miss returns */
    };
    struct ir_xdp_run *run = &call->state->run;
    const struct nv_map *map = map_at(call, call->arguments[0]);
    uint32_t key = (uint32_t)call->arguments[1];
    uint64_t flags = call->arguments[2];
    if (!map || (map->type != BPF_MAP_TYPE_DEVMAP && map->type != BPF_MAP_TYPE_DEVMAP_HASH) ||
        (flags & ~(uint64_t)(ACTIONS | BPF_F_BROADCAST | BPF_F_EXCLUDE_INGRESS)))
        return XDP_ABORTED;
    uint32_t slot = flags & BPF_F_BROADCAST ? NV_NO_SLOT : map->lookup(map, &key);
    run->redirect = slot == NV_NO_SLOT ? 0 : word_in_slot(map, slot);
    run->broadcast = flags & BPF_F_BROADCAST ? (uint32_t)call->arguments[0] : 0;
    run->excluded = flags & BPF_F_EXCLUDE_INGRESS ? run->ingress : 0;
    return run->redirect || run->broadcast ? XDP_REDIRECT : (int64_t)(flags & ACTIONS);
}

static int64_t broadcasts_to(struct call *call) {
    const struct nv_map *map = map_at(call, call->state->run.broadcast);
    for (uint32_t slot = 0; map && slot < map->slot_count; slot++)
        if (word_in_slot(map, slot) == call->arguments[0])
            return call->arguments[0] != call->state->run.excluded;
    return false;
}

static uint32_t sum_words(const uint8_t *bytes, uint32_t size) {
    uint64_t sum = 0;
    for (uint32_t done = 0; done < size; done += sizeof(uint32_t)) {
        uint32_t word = 0;
        if (size - done >= sizeof word)
            memcpy(&word, bytes + done, sizeof word);
        else
            memcpy(&word, bytes + done, size - done);
        sum += word;
    }
    sum = (sum >> 32) + (uint32_t)sum;
    return (uint32_t)((sum >> 32) + sum);
}

/* Folded to 16 bits, as by Linux since 6.13. */
static int64_t checksum_difference(struct call *call) {
    uint32_t old_size = (uint32_t)call->arguments[1];
    uint32_t new_size = (uint32_t)call->arguments[3];
    const uint8_t *old = input(call, 0, 0, old_size);
    const uint8_t *new = input(call, 2, 1, new_size);
    if (!old || !new)
        return 0;
    uint32_t seed = (uint32_t)call->arguments[4];
    uint64_t sum = sum_words(new, new_size);
    if (new_size || !old_size)
        sum += seed;
    if (old_size && new_size)
        sum += (uint32_t)~sum_words(old, old_size);
    else if (old_size)
        sum =
            (uint32_t)~sum_words((const uint8_t *)(uint32_t[]){sum_words(old, old_size), ~seed}, 8);
    while (sum >> 16)
        sum = (sum >> 16) + (uint16_t)sum;
    return (int64_t)sum;
}

static int64_t move_bytes(struct call *call) {
    uint32_t offset = (uint32_t)call->arguments[1];
    uint32_t size = (uint32_t)call->arguments[3];
    if (offset > UINT16_MAX || size > UINT16_MAX)
        return -EFAULT;
    if (offset + size > call->machine->packet->length)
        return -EINVAL;
    call->arguments[1] = (uint64_t)IR_PACKET_ADDRESS + offset;
    bool loads = call->insn->immediate == BPF_FUNC_xdp_load_bytes;
    const uint8_t *bytes = input(call, loads ? 1 : 2, 0, size);
    if (bytes && call->machine->packet->next)
        bytes = memmove(call->state->scratch[0], bytes, size);
    if (bytes)
        output(call, call->arguments[loads ? 2 : 1], bytes, size);
    return 0;
}

static const struct nv_map *ring_at(struct call *call, unsigned argument, uint32_t type) {
    const struct nv_map *map = map_at(call, call->arguments[argument]);
    if (map && map->type != type)
        refuse(call, call->arguments[argument]);
    return call->has_faulted ? NULL : map;
}

/* Beside the records that are reserved in the ring, which it does not know of. */
static bool has_room(const struct call *call, const struct nv_map *ring, uint32_t size) {
    const struct ir_xdp_state *state = call->state;
    for (uint32_t record = 0; record < IR_MAX_RECORDS; record++)
        if (state->run.record_sizes[record] &&
            state->record_maps[record] == ring - call->machine->maps)
            size += NV_ROUND_UP(BPF_RINGBUF_HDR_SZ + state->run.record_sizes[record], 8);
    return ring->reserve(ring, size);
}

static int64_t output_record(struct call *call) {
    const struct nv_map *ring = ring_at(call, 0, BPF_MAP_TYPE_RINGBUF);
    const uint8_t *bytes = input(call, 1, 0, call->arguments[2]);
    if (!bytes || (call->arguments[3] & ~(uint64_t)(BPF_RB_NO_WAKEUP | BPF_RB_FORCE_WAKEUP)))
        return -EINVAL;
    uint32_t size = (uint32_t)call->arguments[2];
    return has_room(call, ring, size) ? ring->output(ring, bytes, size) : -EAGAIN;
}

static int64_t reserve_record(struct call *call) {
    const struct nv_map *ring = ring_at(call, 0, BPF_MAP_TYPE_RINGBUF);
    struct ir_xdp_state *state = call->state;
    uint64_t size = call->arguments[1];
    uint32_t record = 0;
    while (record < IR_MAX_RECORDS && state->run.record_sizes[record])
        record++;
    if (!ring || record == IR_MAX_RECORDS || size - 1 >= IR_MAX_RECORD_SIZE || call->arguments[2] ||
        !has_room(call, ring, (uint32_t)size))
        return 0;
    state->run.record_sizes[record] = (uint32_t)size;
    state->record_maps[record] = (uint32_t)(ring - call->machine->maps);
    memset(state->records[record], 0, size);
    return IR_RECORD_ADDRESS + ((int64_t)record << IR_RECORD_SHIFT);
}

static int64_t end_record(struct call *call) {
    struct ir_xdp_state *state = call->state;
    uint64_t offset = call->arguments[0] - IR_RECORD_ADDRESS;
    uint64_t record = offset >> IR_RECORD_SHIFT;
    if (record >= IR_MAX_RECORDS || offset != record << IR_RECORD_SHIFT ||
        !state->run.record_sizes[record])
        return refuse(call, call->arguments[0]);
    const struct nv_map *ring = &call->machine->maps[state->record_maps[record]];
    if (call->insn->immediate == BPF_FUNC_ringbuf_submit)
        ring->output(ring, state->records[record], state->run.record_sizes[record]);
    state->run.record_sizes[record] = 0;
    return 0;
}

static int64_t query_ring(struct call *call) {
    const struct nv_map *ring = ring_at(call, 0, BPF_MAP_TYPE_RINGBUF);
    return ring ? (int64_t)ring->query(ring, call->arguments[1]) : 0;
}

/* The flags' high half says how much of the packet follows the program's bytes. */
static int64_t output_event(struct call *call) {
    const struct nv_map *ring = ring_at(call, 1, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    uint64_t size = call->arguments[4];
    uint64_t captured = call->arguments[2] >> 32;
    const uint8_t *bytes = input(call, 3, 0, size);
    if (!bytes || captured > call->machine->packet->length)
        return -EFAULT;
    if (size + captured > IR_MAX_RECORD_SIZE)
        return -E2BIG;
    uint8_t *record = memcpy(call->state->scratch[1], bytes, size);
    nv_packet_read(call->machine->packet, 0, record + size, (uint32_t)captured);
    return ring->output(ring, record, (uint32_t)(size + captured));
}

static int64_t find_route(struct call *call) {
    struct nv_machine *machine = call->machine;
    struct bpf_fib_lookup query;
    if ((int32_t)call->arguments[2] < (int32_t)sizeof query)
        return -EINVAL;
    const uint8_t *bytes = input(call, 1, 0, sizeof query);
    if (!bytes || !machine->host->find_route)
        return BPF_FIB_LKUP_RET_FWD_DISABLED;
    memcpy(&query, bytes, sizeof query);
    int result = machine->host->find_route(machine, &query, (uint32_t)call->arguments[3]);
    output(call, call->arguments[1], &query, sizeof query);
    return result;
}

static int64_t print(struct call *call) {
    uint32_t size = (uint32_t)call->arguments[1];
    const char *format = (const char *)input(call, 0, 0, size);
    return format ? nv_interp_print(call->machine, call->insn, format, size, call->arguments + 2, 3)
                  : 0;
}

static int64_t print_array(struct call *call) {
    uint64_t values[12];
    uint32_t size = (uint32_t)call->arguments[1];
    uint32_t values_size = (uint32_t)call->arguments[3];
    if (values_size % sizeof *values || values_size > sizeof values)
        return -EINVAL;
    const char *format = (const char *)input(call, 0, 0, size);
    const uint8_t *bytes = input(call, 2, 1, values_size);
    if (!format || !bytes)
        return 0;
    memcpy(values, bytes, values_size);
    return nv_interp_print(call->machine, call->insn, format, size, values,
                           values_size / sizeof *values);
}

static int64_t dispatch(struct call *call) {
    switch (call->insn->immediate) {
    case BPF_FUNC_map_lookup_elem:
    case BPF_FUNC_map_update_elem:
    case BPF_FUNC_map_delete_elem:
        return use_map(call);
    case BPF_FUNC_ktime_get_ns:
    case BPF_FUNC_ktime_get_boot_ns:
    case BPF_FUNC_ktime_get_coarse_ns:
    case BPF_FUNC_ktime_get_tai_ns:
        return (int64_t)call->machine->host->now(call->machine);
    case BPF_FUNC_trace_printk:
        return print(call);
    case BPF_FUNC_trace_vprintk:
        return print_array(call);
    case BPF_FUNC_redirect:
        return redirect(call);
    case BPF_FUNC_redirect_map:
        return redirect_by_map(call);
    case BPF_FUNC_csum_diff:
        return checksum_difference(call);
    case BPF_FUNC_xdp_load_bytes:
    case BPF_FUNC_xdp_store_bytes:
        return move_bytes(call);
    case BPF_FUNC_ringbuf_output:
        return output_record(call);
    case BPF_FUNC_ringbuf_reserve:
        return reserve_record(call);
    case BPF_FUNC_ringbuf_submit:
    case BPF_FUNC_ringbuf_discard:
        return end_record(call);
    case BPF_FUNC_ringbuf_query:
        return query_ring(call);
    case BPF_FUNC_perf_event_output:
        return output_event(call);
    case BPF_FUNC_fib_lookup:
        return find_route(call);
    case IR_HELPER_TAIL_CALL_TARGET:
        return tail_call_target(call);
    case IR_HELPER_BROADCASTS_TO:
        return broadcasts_to(call);
    default:
        return -ENOSYS;
    }
}

bool nv_interp_helper(struct nv_machine *machine, const struct ir_insn *insn) {
    uint64_t *registers = machine->registers;
    struct call call = {machine, insn, nv_xdp_state(machine),
                        .arguments = {registers[insn->a], registers[insn->b], registers[insn->c],
                                      registers[insn->d], registers[insn->target]}};
    registers[insn->dst] = (uint64_t)dispatch(&call);
    return !call.has_faulted;
}
