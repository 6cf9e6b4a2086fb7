#include "base/log.h"
#include "ir/xdp.h"

static const char *check_registers(const struct ir_program *program, const struct ir_insn *insn) {
    uint32_t count = program->shape.variable_count + program->constants.count;
    if (insn->a >= count || insn->b >= count || insn->c >= count || insn->d >= count ||
        insn->dst >= count)
        return "a register does not exist";
    if ((ir_ops[insn->op].traits & IR_WRITES) && ir_is_constant(program, insn->dst))
        return "a constant is written";
    return NULL;
}

static bool is_port(const struct ir_program *program, uint32_t port, enum ir_port_kind kind) {
    return port < program->ports.count && program->ports.items[port].kind == kind;
}

static const char *check_site(const struct ir_program *program, const struct ir_insn *insn) {
    if (insn->immediate >= program->sites.count)
        return "a site does not exist";
    const struct ir_site *site = &program->sites.items[insn->immediate];
    ir_each_register (number, site->reads | site->writes)
        if (ir_is_constant(program, insn->target + number))
            return "a coprocessor's register does not exist";
    return insn->op == IR_ASK && !site->stage ? "a site has no stage" : NULL;
}

static const char *check_area(const struct ir_program *program, const struct ir_insn *insn) {
    if (insn->area >= IR_AREA_COUNT ||
        (insn->area == IR_AREA_STACK && insn->target > IR_STACK_SIZE) ||
        (insn->area == IR_AREA_MAP && insn->target != IR_ANY_MAP &&
         insn->target >= program->maps.count))
        return "the area does not exist";
    if (insn->op == IR_LOOKUP)
        return insn->immediate < program->maps.count ? NULL : "a map does not exist";
    return __builtin_popcount(insn->width) == 1 && insn->width <= 8
               ? NULL
               : "the width is not 1, 2, 4 or 8";
}

static const char *check_wide(const struct ir_program *program, const struct ir_insn *insn) {
    if (!program->shape.is_wide || program->shape.data_size < sizeof(struct ir_xdp_state))
        return "the program is not wide";
    if (insn->op == IR_PEEK || insn->op == IR_POKE || insn->op == IR_LOOKUP)
        return check_area(program, insn);
    if (insn->op == IR_HELPER &&
        (insn->target >= program->shape.variable_count || insn->width > IR_STACK_SIZE))
        return "a field is out of range";
    return NULL;
}

static const char *check_fields(const struct ir_program *program, const struct ir_insn *insn) {
    bool has_width = insn->op == IR_LOAD || insn->op == IR_STORE || insn->op == IR_SCAN ||
                     insn->op == IR_LOAD_PART;
    bool writes_memory = insn->op == IR_STORE || insn->op == IR_COPY;
    bool sends = insn->op == IR_SEND || insn->op == IR_SEND_COPY || insn->op == IR_PUT ||
                 insn->op == IR_SEND_PART;
    if (insn->condition >= IR_CONDITION_COUNT || insn->memory >= IR_MEMORY_COUNT ||
        insn->source >= IR_MEMORY_COUNT)
        return "a field is out of range";
    if (has_width && insn->width != 1 && insn->width != 2 && insn->width != 4)
        return "the width is not 1, 2 or 4";
    if (writes_memory && insn->memory >= IR_RODATA)
        return "constant data is written";
    if (insn->op == IR_COPY && insn->memory == insn->source && insn->memory != IR_DATA)
        return "a copy stays within one memory";
    if (insn->op == IR_SUM && insn->memory != IR_PACKET && insn->memory != IR_DATA)
        return "the memory cannot be summed";
    if (insn->op == IR_COUNT &&
        (uint64_t)insn->immediate + insn->target > program->shape.counter_count)
        return "a program's counter does not exist";
    if ((uint64_t)insn->reason + ir_ops[insn->op].reasons > program->reasons.count)
        return "a counter does not exist";
    if (sends && !is_port(program, insn->immediate, IR_PUSH_OUTPUT))
        return "the port is not a push output";
    if (insn->op == IR_SWITCH && (uint64_t)insn->target + insn->immediate > program->cases.count)
        return "a case does not exist";
    if ((insn->op == IR_RECEIVE || insn->op == IR_WAIT) &&
        !is_port(program, insn->immediate, IR_PULL_INPUT))
        return "the port is not a pull input";
    if (insn->op == IR_SET_TIMER && insn->immediate >= program->shape.timer_count)
        return "a timer does not exist";
    if (ir_uses_bookmark(insn) &&
        insn->immediate >= (insn->op <= IR_NOTED ? IR_MAX_NOTES : IR_MAX_BOOKMARKS))
        return "a bookmark or note does not exist";
    if (insn->op >= IR_MOVE64)
        return check_wide(program, insn);
    return ir_ops[insn->op].traits & IR_HAS_SITE ? check_site(program, insn) : NULL;
}

static bool is_loop_head(const struct ir_program *program, const struct ir_insn *insn) {
    return insn->op == IR_CHARGE && !check_registers(program, insn) &&
           ir_is_constant(program, insn->a) && ir_constant_value(program, insn->a) > 0;
}

static const char *check_successors(const struct ir_program *program,
                                    const struct ir_handler *handler, uint32_t pc) {
    for (uint32_t i = 0; i < ir_successor_count(program, pc); i++) {
        uint32_t next = ir_successor(program, pc, i);
        if (next < handler->first || next >= handler->end)
            return "control leaves the handler";
        if (next <= pc && !is_loop_head(program, &program->code.items[next]))
            return "a loop is not charged to the budget";
    }
    return NULL;
}

static bool needs_packet(const struct ir_insn *insn) {
    return (ir_ops[insn->op].traits & IR_NEEDS_PACKET) || insn->memory == IR_PACKET ||
           insn->memory == IR_INFO || insn->source == IR_PACKET || insn->source == IR_INFO;
}

static const char *check_insn(const struct ir_program *program, enum ir_handler_kind kind,
                              uint32_t pc) {
    const struct ir_insn *insn = &program->code.items[pc];
    if (insn->op >= IR_OP_COUNT)
        return "the operation is unknown";
    if (kind == IR_ON_INIT && needs_packet(insn))
        return "there is no packet yet";
    const char *problem = check_registers(program, insn);
    if (!problem)
        problem = check_fields(program, insn);
    return problem ? problem : check_successors(program, &program->shape.handlers[kind], pc);
}

bool ir_verify(const struct ir_program *program, struct nv_error *error) {
    const struct ir_shape *shape = &program->shape;
    if (shape->variable_count < IR_FIRST_VARIABLE || program->ports.count > IR_MAX_PORTS ||
        shape->stage_count > IR_MAX_STAGES || shape->timer_count > IR_MAX_TIMERS ||
        shape->slot_count > IR_MAX_SLOTS || shape->counter_count > IR_MAX_COUNTERS ||
        shape->data_size > IR_MAX_MEMORY || shape->shared_size > IR_MAX_MEMORY ||
        (shape->is_wide && program->sites.count))
        return nv_fail(error, "invalid IR: a size is out of range");
    nv_each (port, &program->ports)
        if (port->lane >= shape->lane_count)
            return nv_fail(error, "invalid IR: port '%s' has no lane", port->name);
    for (uint32_t kind = 0; kind < ir_routine_count(program); kind++) {
        const struct ir_handler *handler = &shape->handlers[kind];
        if (handler->first >= handler->end || handler->end > program->code.count)
            return nv_fail(error, "invalid IR: the %s handler is missing", ir_handler_names[kind]);
        for (uint32_t pc = handler->first; pc < handler->end; pc++) {
            const char *problem = check_insn(program, kind, pc);
            if (problem)
                return nv_fail(error, "invalid IR at instruction %u, from line %u: %s", pc,
                               program->code.items[pc].line, problem);
        }
    }
    return true;
}

void ir_warn_of_certain_faults(const struct ir_program *program) {
    unsigned warnings_left = 10;
    for (uint32_t pc = 0; pc < program->shape.handlers[IR_HANDLER_COUNT - 1].end; pc++) {
        const struct ir_insn *insn = &program->code.items[pc];
        if ((insn->op != IR_LOAD && insn->op != IR_STORE) || insn->memory == IR_PACKET ||
            !ir_is_constant(program, insn->a))
            continue;
        uint32_t address = ir_constant_value(program, insn->a) + insn->immediate;
        uint32_t size = ir_memory_size(program, insn->memory);
        if ((uint64_t)address + insn->width <= size)
            continue;
        nv_warn("%s:%u: %u bytes at address %u lie outside the %u bytes of %s memory, so this "
                "instruction always faults",
                program->source_name.items, insn->line, insn->width, address, size,
                ir_memory_names[insn->memory]);
        if (!--warnings_left)
            return;
    }
}
