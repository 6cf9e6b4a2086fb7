/* The memories and counters, and the instructions that load, store and copy. */
#include "xdp/lowering.h"

enum {
    MOVE_STRIDE = 32
};

static void add_counters(struct xdp_lowering *lowering) {
    const struct ir_program *program = lowering->program;
    struct xdp_object *object = lowering->steps->object;
    uint32_t size = program->shape.counter_count * sizeof(uint64_t);
    if (!size || lowering->filter)
        return;
    uint32_t global =
        xdp_add_global(object, "counters", lowering->start->machine->counters, size, false);
    lowering->counters = XDP_FIRST_GLOBAL + global;
    /* Types are numbered in order, and nothing may come between a structure and its members. */
    int array = (int)btf__type_cnt(object->btf);
    nv_each (counter, &program->counters)
        if (counter->length)
            xdp_array_type(object, object->count_type, counter->length);
    int type = xdp_struct_type(object, "counters", size);
    nv_each (counter, &program->counters)
        xdp_add_member(object, counter->name, counter->length ? array++ : object->count_type,
                       counter->first * sizeof(uint64_t));
    if (!object->globals.failed) {
        object->globals.items[global].type = type;
        object->globals.items[global].is_used = true;
    }
}

/* What a filter would have to do to read the memory, or NULL if a copy of it will serve. */
static const char *why_unread(const struct xdp_lowering *lowering, enum ir_memory memory) {
    if (memory != IR_DATA)
        return memory == IR_SHARED ? "read shared memory" : NULL;
    return lowering->changes_data   ? "read data memory that changes"
           : lowering->data_differs ? "read data memory that differs among the replicas"
                                    : NULL;
}

void xdp_add_memories(struct xdp_lowering *lowering) {
    static const char *const names[IR_MEMORY_COUNT] = {[IR_DATA] = "data",
                                                       [IR_SHARED] = "shared",
                                                       [IR_RODATA] = XDP_OWN "constants",
                                                       [IR_CONNECTIONS] = XDP_OWN "ports"};
    lowering->memories[IR_PACKET] = XDP_PACKET;
    lowering->memories[IR_INFO] = XDP_INFO;
    lowering->steps->info_size = ir_find_needs(lowering->program).info_size;
    for (enum ir_memory memory = IR_DATA; memory <= IR_CONNECTIONS; memory++) {
        bool is_unread = lowering->filter && why_unread(lowering, memory);
        lowering->memories[memory] =
            XDP_FIRST_GLOBAL +
            xdp_add_global(lowering->steps->object, names[memory],
                           is_unread ? NULL : lowering->start->machine->memories[memory],
                           ir_memory_size(lowering->program, memory), memory >= IR_RODATA);
    }
    add_counters(lowering);
}

/* The size of the packet or its info memory: that, or 0 once the packet is gone. */
static xdp_value unless_gone(struct xdp_lowering *lowering, xdp_value size) {
    struct xdp_steps *steps = lowering->steps;
    if (!xdp_may_lack_packet(lowering))
        return size;
    xdp_place done = xdp_new_label(steps);
    size = xdp_copy_of(steps, size);
    xdp_jump_if(steps, xdp_load_scratch(steps, XDP_FATE), IR_EQ, xdp_number(0), done);
    xdp_set(steps, size, xdp_number(0));
    xdp_place_label(steps, done);
    return size;
}

xdp_value xdp_length(struct xdp_lowering *lowering) {
    xdp_value length = xdp_result_of(lowering->steps, (struct xdp_step){.kind = XDP_STEP_LENGTH});
    if (xdp_arrival(lowering) & XDP_MAYBE_RESHAPED)
        length = xdp_compute(lowering->steps, IR_SUB, length, lowering->padding);
    return unless_gone(lowering, length);
}

void xdp_check_range(struct xdp_lowering *lowering, enum ir_memory memory, xdp_value address,
                     xdp_value size, xdp_place otherwise) {
    struct xdp_steps *steps = lowering->steps;
    xdp_value limit = xdp_number(ir_memory_size(lowering->program, memory));
    if (memory == IR_PACKET || memory == IR_INFO)
        limit = memory == IR_PACKET ? xdp_length(lowering) : unless_gone(lowering, limit);
    xdp_jump_if(steps, size, IR_GT, limit, otherwise);
    xdp_jump_if(steps, address, IR_GT, xdp_compute(steps, IR_SUB, limit, size), otherwise);
}

/* `piece` has the start of both ranges, and the size to move from `offset` on. */
static void move_piece(struct xdp_steps *steps, struct xdp_step piece, xdp_value offset,
                       uint32_t size) {
    piece.a = xdp_compute(steps, IR_ADD, piece.a, offset);
    piece.b = xdp_compute(steps, IR_ADD, piece.b, offset);
    piece.size = size;
    xdp_access(steps, piece);
}

static void move_in_order(struct xdp_steps *steps, struct xdp_step ranges, xdp_value size,
                          uint32_t stride, bool is_backwards) {
    xdp_value last = xdp_with(steps, IR_SUB, size, stride);
    for (struct xdp_walk walk = {.size = size, .stride = stride}; xdp_walk(steps, &walk);)
        move_piece(steps, ranges,
                   is_backwards ? xdp_compute(steps, IR_SUB, last, walk.at) : walk.at, stride);
    for (uint32_t width = stride / 2; width; width /= 2) {
        xdp_place done = xdp_new_label(steps);
        xdp_jump_if(steps, xdp_with(steps, IR_AND, size, width), IR_EQ, xdp_number(0), done);
        move_piece(steps, ranges,
                   xdp_with(steps, IR_AND, size, is_backwards ? width - 1 : -2 * width), width);
        xdp_place_label(steps, done);
    }
}

void xdp_move(struct xdp_steps *steps, uint32_t target, xdp_value to, uint32_t source,
              xdp_value from, xdp_value size) {
    struct xdp_step ranges = {XDP_STEP_MOVE,    .a = to,          .b = from,
                              .memory = target, .source = source, .to = XDP_CANNOT_FAIL};
    if (target != source) {
        if (!size.is_variable && size.number - 1 < XDP_LONGEST_MOVE)
            move_piece(steps, ranges, xdp_number(0), size.number);
        else
            move_in_order(steps, ranges, size, MOVE_STRIDE, false);
        return;
    }
    xdp_place backwards = xdp_new_label(steps);
    xdp_place done = xdp_new_label(steps);
    xdp_jump_if(steps, to, IR_GT, from, backwards);
    move_in_order(steps, ranges, size, XDP_WIDEST_ACCESS, false);
    xdp_jump(steps, done);
    xdp_place_label(steps, backwards);
    move_in_order(steps, ranges, size, XDP_WIDEST_ACCESS, true);
    xdp_place_label(steps, done);
}

static bool filter_refuses_read(struct xdp_lowering *lowering, enum ir_memory memory) {
    const char *deed = why_unread(lowering, memory);
    return deed && xdp_filter_refuses(lowering, deed);
}

static bool filter_refuses_access(struct xdp_lowering *lowering) {
    const struct ir_insn *insn = lowering->insn;
    if ((insn->op != IR_STORE && insn->op != IR_COPY) || insn->memory == IR_INFO)
        return filter_refuses_read(lowering, insn->op == IR_COPY ? insn->source : insn->memory);
    return xdp_filter_refuses(lowering,
                              insn->memory == IR_PACKET ? "change the packet" : "write memory");
}

static void load_or_store(struct xdp_lowering *lowering, xdp_value address, xdp_value value) {
    const struct ir_insn *insn = lowering->insn;
    struct xdp_steps *steps = lowering->steps;
    xdp_place outside = xdp_drop(lowering, 0);
    if (xdp_arrival(lowering) != XDP_REACHED &&
        (insn->memory == IR_PACKET || insn->memory == IR_INFO))
        xdp_check_range(lowering, insn->memory, xdp_with(steps, IR_ADD, address, insn->immediate),
                        xdp_number(insn->width), outside);
    xdp_access(steps, (struct xdp_step){insn->op == IR_LOAD ? XDP_STEP_LOAD : XDP_STEP_STORE,
                                        .dst = xdp_value_of(lowering, insn->dst), .a = address,
                                        .b = value, .memory = lowering->memories[insn->memory],
                                        .offset = insn->immediate, .size = insn->width,
                                        .is_big_endian = insn->memory == IR_PACKET, .to = outside});
}

static void copy(struct xdp_lowering *lowering, xdp_value from, xdp_value to, xdp_value size) {
    const struct ir_insn *insn = lowering->insn;
    xdp_check_range(lowering, insn->source, from, size, xdp_drop(lowering, IR_COPY_SOURCE_BOUNDS));
    xdp_check_range(lowering, insn->memory, to, size, xdp_drop(lowering, IR_COPY_TARGET_BOUNDS));
    xdp_move(lowering->steps, lowering->memories[insn->memory], to,
             lowering->memories[insn->source], from, size);
}

static void count(struct xdp_lowering *lowering, xdp_value index, xdp_value amount) {
    const struct ir_insn *insn = lowering->insn;
    struct xdp_steps *steps = lowering->steps;
    xdp_jump_if(steps, index, IR_GE, xdp_number(insn->target), xdp_drop(lowering, 0));
    xdp_value position = xdp_with(steps, IR_ADD, index, insn->immediate);
    xdp_access(steps, (struct xdp_step){
                          XDP_STEP_COUNT,
                          .a = xdp_with(steps, IR_SHL, position, __builtin_ctz(sizeof(uint64_t))),
                          .b = amount, .memory = lowering->counters, .size = sizeof(uint64_t),
                          .to = XDP_CANNOT_FAIL});
}

/* The program has the lock. */
static void add_to_shared(struct xdp_lowering *lowering, xdp_value address, xdp_value amount) {
    struct xdp_steps *steps = lowering->steps;
    uint32_t shared = lowering->memories[IR_SHARED];
    xdp_check_range(lowering, IR_SHARED, address, xdp_number(sizeof(uint32_t)),
                    xdp_drop(lowering, IR_ATOMIC_BOUNDS));
    xdp_jump_if(steps, xdp_with(steps, IR_AND, address, sizeof(uint32_t) - 1), IR_NE, xdp_number(0),
                xdp_drop(lowering, IR_ATOMIC_MISALIGNED));
    xdp_value old = xdp_load(steps, shared, address, sizeof(uint32_t));
    xdp_store(steps, shared, address, sizeof(uint32_t), xdp_compute(steps, IR_ADD, old, amount));
    xdp_set(steps, xdp_value_of(lowering, lowering->insn->dst), old);
}

bool xdp_lower_memory(struct xdp_lowering *lowering) {
    const struct ir_insn *insn = lowering->insn;
    xdp_value a = xdp_value_of(lowering, insn->a);
    xdp_value b = xdp_value_of(lowering, insn->b);
    switch (insn->op) {
    case IR_LOAD:
    case IR_STORE:
        if (!filter_refuses_access(lowering))
            load_or_store(lowering, a, b);
        return true;
    case IR_COPY:
        if (!filter_refuses_access(lowering))
            copy(lowering, a, b, xdp_value_of(lowering, insn->c));
        return true;
    case IR_SUM:
        return filter_refuses_access(lowering);
    case IR_COUNT:
        if (!xdp_filter_refuses(lowering, "add to a counter"))
            count(lowering, a, b);
        return true;
    case IR_ATOMIC_ADD:
        if (!xdp_filter_refuses(lowering, "write memory"))
            add_to_shared(lowering, a, b);
        return true;
    case IR_CLEAR_INFO:
        xdp_add(lowering->steps, (struct xdp_step){.kind = XDP_STEP_CLEAR_INFO});
        return true;
    case IR_LENGTH:
    case IR_WIRE_LENGTH:
        xdp_set(lowering->steps, xdp_value_of(lowering, insn->dst), xdp_length(lowering));
        return true;
    default:
        return false;
    }
}
