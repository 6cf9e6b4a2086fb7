/* Handlers and their control flow. */
#include "lang/netil/lowering.h"

#include <stdlib.h>

enum {
    MAX_IR_SIZE = 1 << 19
};

/* What is known about the place before one NetIL instruction. */
struct landing {
    bool is_target;
    uint32_t loop_end; /* one past the last instruction that jumps back here, or 0 */
    uint32_t ir_pc;
};

static void branch(struct netil_lowering *lowering, enum ir_condition condition, ir_register a,
                   ir_register b) {
    netil_settle_all(lowering);
    netil_emit(lowering, (struct ir_insn){.op = IR_BRANCH,
                                          .condition = condition,
                                          .a = a,
                                          .b = b,
                                          .target = lowering->insn->operands[0]});
}

static void jump(struct netil_lowering *lowering, uint32_t target) {
    netil_settle_all(lowering);
    netil_emit(lowering, (struct ir_insn){.op = IR_JUMP, .target = target});
}

static void branch_on_fields(struct netil_lowering *lowering, enum ir_condition condition) {
    struct ir_insn compare = {.op = IR_COMPARE, .dst = lowering->scratch};
    compare.c = netil_pop(lowering);
    compare.b = netil_pop(lowering);
    compare.a = netil_pop(lowering);
    compare.reason = netil_bounds_fault(lowering, IR_PACKET);
    netil_emit(lowering, compare);
    netil_charge_bytes(lowering, compare.c);
    branch(lowering, condition, compare.dst, IR_ZERO);
}

static int compare_cases(const void *left, const void *right) {
    const struct ir_case *a = left;
    const struct ir_case *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (int)a->target - (int)b->target;
}

static void lower_switch(struct netil_lowering *lowering, const struct netil_handler *handler) {
    const uint32_t *operands = lowering->insn->operands;
    struct ir_program *program = lowering->program;
    struct ir_insn insn = {.op = IR_SWITCH, .a = netil_pop(lowering)};
    insn.target = program->cases.count;
    /* Sorted with their positions for targets, so that the first of equal keys wins. */
    struct ir_case sorted[NETIL_MAX_SWITCH];
    for (uint32_t i = 0; i < operands[NETIL_CASE_COUNT]; i++) {
        uint32_t position = operands[NETIL_FIRST_CASE] + i;
        sorted[i] = (struct ir_case){handler->cases.items[position].key, position};
    }
    qsort(sorted, operands[NETIL_CASE_COUNT], sizeof *sorted, compare_cases);
    for (uint32_t i = 0; i < operands[NETIL_CASE_COUNT]; i++)
        if (!i || sorted[i].key != sorted[i - 1].key)
            nv_push(&program->cases, handler->cases.items[sorted[i].target]);
    insn.immediate = program->cases.count - insn.target;
    netil_settle_all(lowering);
    netil_emit(lowering, insn);
    if (operands[NETIL_DEFAULT] != NETIL_UNSET)
        jump(lowering, operands[NETIL_DEFAULT]);
}

static void send(struct netil_lowering *lowering, enum ir_op op) {
    if (op == IR_SEND_COPY)
        netil_charge_packet(lowering);
    netil_emit(lowering, (struct ir_insn){.op = op,
                                          .immediate = lowering->insn->operands[0],
                                          .reason = netil_fault(lowering, "no_packet")});
    if (op == IR_SEND_COPY) {
        netil_fault(lowering, "too_many_copies");
        netil_fault(lowering, "no_buffer");
    }
}

/* Drops of one name share a counter; `known` holds its number plus one. */
static void drop(struct netil_lowering *lowering, const char *name, uint32_t *known) {
    if (!*known)
        *known = netil_drop_reason(lowering, name) + 1;
    netil_emit(lowering, (struct ir_insn){.op = IR_DROP, .reason = *known - 1});
}

static void lower_control(struct netil_lowering *lowering, const struct netil_handler *handler) {
    const struct netil_opcode *opcode = lowering->insn->opcode;
    uint32_t operand = lowering->insn->operands[0];
    switch (opcode->family) {
    case NETIL_JUMP:
        jump(lowering, operand);
        break;
    case NETIL_BRANCH: {
        ir_register b = opcode->pops == 2 ? netil_pop(lowering) : IR_ZERO;
        branch(lowering, opcode->detail, netil_pop(lowering), b);
        break;
    }
    case NETIL_BRANCH_FIELD:
        branch_on_fields(lowering, opcode->detail);
        break;
    case NETIL_CHECKSUM_JUMP: {
        ir_register sum = netil_sum_range(lowering);
        branch(lowering, IR_EQ, sum, netil_number(lowering, 0xffff));
        break;
    }
    case NETIL_SWITCH:
        lower_switch(lowering, handler);
        break;
    case NETIL_SEND:
        send(lowering, opcode->detail);
        break;
    case NETIL_RETURN:
        drop(lowering, "discarded", &lowering->discard_counter);
        break;
    case NETIL_DROP:
        drop(lowering, lowering->module->reasons.items[operand].text,
             &lowering->drop_counters[operand]);
        break;
    case NETIL_EXIT:
        netil_emit(lowering, (struct ir_insn){.op = IR_EXIT,
                                              .immediate = operand,
                                              .reason = netil_drop_reason(lowering, "exit")});
        break;
    default:
        break;
    }
}

/* Marks the landings, and returns whether there is a loop. */
static bool find_landings(const struct netil_checked *checked, struct landing *landings) {
    const struct netil_handler *handler = &checked->handler;
    bool has_loops = false;
    for (uint32_t pc = 0; pc < handler->code.count; pc++) {
        struct netil_insn *insn = &handler->code.items[pc];
        for (uint32_t i = 0; checked->depths[pc] != NETIL_UNREACHED && i < netil_label_count(insn);
             i++) {
            uint32_t target = *netil_label(handler, insn, i);
            landings[target].is_target = true;
            if (target <= pc) {
                landings[target].loop_end = pc + 1;
                has_loops = true;
            }
        }
    }
    return has_loops;
}

static void begin_block(struct netil_lowering *lowering, uint32_t depth) {
    for (lowering->depth = 0; lowering->depth < depth; lowering->depth++)
        lowering->stack[lowering->depth] = (struct netil_cell){netil_next_slot(lowering), 0};
    lowering->block_start = lowering->program->code.count;
}

static void lower_code(struct netil_lowering *lowering, const struct netil_checked *checked,
                       struct landing *landings) {
    const struct netil_handler *handler = &checked->handler;
    struct ir_program *program = lowering->program;
    bool falls_through = true;
    for (uint32_t pc = 0; pc < handler->code.count; pc++) {
        if (checked->depths[pc] == NETIL_UNREACHED)
            continue;
        struct landing *landing = &landings[pc];
        if (landing->is_target || !falls_through) {
            if (falls_through)
                netil_settle_all(lowering);
            begin_block(lowering, checked->depths[pc]);
        }
        lowering->insn = &handler->code.items[pc];
        landing->ir_pc = program->code.count;
        /* Each round of a loop pays for all of its instructions, whichever of them run. */
        if (landing->loop_end)
            netil_emit(lowering,
                       (struct ir_insn){.op = IR_CHARGE,
                                        .a = netil_number(lowering, landing->loop_end - pc),
                                        .reason = netil_fault(lowering, "budget")});
        if (!netil_lower_stack(lowering) && !netil_lower_arithmetic(lowering) &&
            !netil_lower_memory(lowering))
            lower_control(lowering, handler);
        falls_through = !netil_ends(lowering->insn);
        if (program->code.count > MAX_IR_SIZE)
            return;
    }
}

/* Turns the targets of the code from `first` on, which name NetIL instructions, into IR ones. */
static void resolve_targets(struct ir_program *program, uint32_t first, uint32_t first_case,
                            const struct landing *landings) {
    for (uint32_t pc = first; pc < program->code.count; pc++) {
        struct ir_insn *insn = &program->code.items[pc];
        if (ir_ops[insn->op].traits & IR_JUMPS)
            insn->target = landings[insn->target].ir_pc;
    }
    for (uint32_t i = first_case; i < program->cases.count; i++)
        program->cases.items[i].target = landings[program->cases.items[i].target].ir_pc;
}

static void clear_locals(struct netil_lowering *lowering, const struct netil_handler *handler) {
    bool is_read[NETIL_MAX_LOCALS] = {false};
    nv_each (insn, &handler->code)
        if (insn->opcode->family == NETIL_LOAD_LOCAL)
            is_read[insn->operands[0]] = true;
    for (uint32_t local = 0; local < handler->locals; local++)
        if (is_read[local])
            netil_emit(lowering, (struct ir_insn){.op = IR_MOVE, .dst = lowering->locals + local});
}

static bool lower_handler(struct netil_lowering *lowering, enum ir_handler_kind kind,
                          const struct netil_checked *checked, struct nv_error *error) {
    struct ir_program *program = lowering->program;
    struct landing *landings = calloc(checked->handler.code.count, sizeof *landings);
    if (!landings)
        return nv_fail_memory(error);
    uint32_t first = program->code.count;
    uint32_t first_case = program->cases.count;
    lowering->handler = kind;
    lowering->has_loops = find_landings(checked, landings);
    lowering->insn = checked->handler.code.items;
    clear_locals(lowering, &checked->handler);
    begin_block(lowering, 0);
    if (checked->depths[0])
        netil_push(lowering, IR_CALLING_PORT);
    lower_code(lowering, checked, landings);
    resolve_targets(program, first, first_case, landings);
    free(landings);
    program->shape.handlers[kind] = (struct ir_handler){first, program->code.count};
    return program->code.count <= MAX_IR_SIZE ||
           netil_insn_error(lowering->module, lowering->insn, error,
                            "the program is over the limit of %d operations", MAX_IR_SIZE);
}

static bool find_shared_size(const struct netil_module *module, struct ir_shape *shape,
                             struct nv_error *error) {
    nv_each (insn, &module->handlers[IR_ON_INIT].code) {
        if (insn->opcode->family != NETIL_SET_SHARE)
            continue;
        if (shape->shared_size && shape->shared_size != insn->operands[0])
            return netil_insn_error(module, insn, error, "shared memory already has the size %u",
                                    shape->shared_size);
        shape->shared_size = insn->operands[0];
    }
    return true;
}

static void declare(const struct netil_module *module, struct ir_program *program) {
    program->shape.data_size = module->data_size;
    program->shape.budget = IR_DEFAULT_BUDGET;
    program->shape.lane_count = IR_DROP_LANE + 1;
    nv_each (declared, &module->ports) {
        struct ir_port port = *declared;
        port.lane = port.kind == IR_PUSH_OUTPUT ? program->shape.lane_count++ : IR_DROP_LANE;
        nv_push(&program->ports, port);
    }
    nv_buffer_append(&program->rodata, module->rodata.items, module->rodata.count);
    nv_buffer_append(&program->source_name, module->source_name.items, module->source_name.count);
}

static bool lower_checked(const struct netil_module *module, const struct netil_checked *checked,
                          struct ir_program *program, struct nv_error *error) {
    uint32_t locals = 0;
    uint32_t depth = 0;
    for (int kind = 0; kind < IR_HANDLER_COUNT; kind++) {
        locals = NV_MAX(locals, checked[kind].handler.locals);
        depth = NV_MAX(depth, checked[kind].max_depth);
    }
    struct netil_lowering lowering = {.module = module, .program = program};
    lowering.scratch = IR_FIRST_VARIABLE;
    lowering.locals = lowering.scratch + NETIL_SCRATCH_COUNT;
    lowering.slots = lowering.locals + locals;
    program->shape.variable_count = lowering.slots + depth;
    declare(module, program);
    for (int kind = 0; kind < IR_HANDLER_COUNT; kind++)
        if (!lower_handler(&lowering, kind, &checked[kind], error))
            return false;
    if (ir_out_of_memory(program))
        return nv_fail_memory(error);
    return ir_verify(program, error) || nv_fail_in(error, "%s", module->source_name.items);
}

bool netil_lower(const struct netil_module *module, struct ir_program *program,
                 struct nv_error *error) {
    struct netil_checked checked[IR_HANDLER_COUNT] = {0};
    bool lowered = true;
    for (int kind = 0; lowered && kind < IR_HANDLER_COUNT; kind++)
        lowered = netil_verify(module, kind, &checked[kind], error);
    lowered = lowered && find_shared_size(module, &program->shape, error) &&
              lower_checked(module, checked, program, error);
    for (int kind = 0; kind < IR_HANDLER_COUNT; kind++)
        netil_checked_free(&checked[kind]);
    return lowered;
}
