/* What the lowering has to know of the whole program before it starts. */
#include "xdp/lowering.h"

#include <stdlib.h>
#include <string.h>

static uint8_t departure(const struct ir_insn *insn, uint8_t arrival) {
    if (insn->op == IR_PUT)
        return XDP_REACHED | XDP_MAYBE_SENT;
    if (insn->op == IR_CREATE || insn->op == IR_SPLICE)
        return XDP_REACHED | XDP_MAYBE_RESHAPED;
    return insn->op == IR_DELETE ? arrival | XDP_MAYBE_DELETED : arrival;
}

static void find_arrivals(const struct ir_program *program, uint8_t *arrivals) {
    const struct ir_handler *push = &program->shape.handlers[IR_ON_PUSH];
    arrivals[push->first] = XDP_REACHED;
    for (bool changed = true; changed;) {
        changed = false;
        for (uint32_t pc = push->first; pc < push->end; pc++) {
            uint8_t after = departure(&program->code.items[pc], arrivals[pc]);
            /* There are no stages here, so no packet has a bookmark. */
            uint32_t first = program->code.items[pc].op == IR_IF_MARKED;
            for (uint32_t i = first; arrivals[pc] && i < ir_successor_count(program, pc); i++) {
                uint32_t next = ir_successor(program, pc, i);
                changed |= next <= pc && (after & ~arrivals[next]);
                arrivals[next] |= after;
            }
        }
    }
}

static void note_writes(struct xdp_lowering *lowering, const struct ir_insn *insn) {
    bool stores = insn->op == IR_STORE || insn->op == IR_COPY;
    if (ir_ops[insn->op].traits & IR_WRITES)
        lowering->is_carried[insn->dst] = true;
    lowering->changes_data |= stores && insn->memory == IR_DATA;
    lowering->frame->is_serial |=
        insn->op == IR_ATOMIC_ADD || (stores && insn->memory == IR_SHARED);
    lowering->frame->has_fate |= insn->op == IR_PUT || insn->op == IR_DELETE;
    lowering->reads_clock |= insn->op >= IR_SECONDS && insn->op <= IR_MILLISECONDS;
    if (insn->op != IR_INVOKE)
        return;
    const struct ir_site *site = &lowering->program->sites.items[insn->immediate];
    ir_each_register (number, site->writes)
        lowering->is_carried[insn->target + number] = true;
    lowering->frame->is_serial |= site->effects & NETVM_CHANGES_STATE;
    lowering->reads_clock |= site->effects & NETVM_READS_TIME;
}

/* One filter stands for all of them, so it cannot rely on what they hold differently. */
static void compare_replicas(struct xdp_lowering *lowering) {
    const struct ir_shape *shape = &lowering->program->shape;
    const struct nv_machine *first = lowering->start->machine;
    for (uint32_t i = 1; i < lowering->filter->machine_count; i++) {
        const struct nv_machine *other = lowering->filter->machines[i];
        if (!lowering->changes_data && !lowering->data_differs && shape->data_size)
            lowering->data_differs =
                memcmp(first->memories[IR_DATA], other->memories[IR_DATA], shape->data_size) != 0;
        for (uint32_t n = 0; n < shape->persistent_count; n++) {
            ir_register reg = shape->first_persistent + n;
            if (!lowering->is_carried[reg])
                lowering->is_carried[reg] = first->registers[reg] != other->registers[reg];
        }
    }
}

/* A coprocessor's register that only the init handler writes is a constant. */
static void place_variables(struct xdp_lowering *lowering, const struct ir_liveness *liveness) {
    const struct ir_program *program = lowering->program;
    const uint64_t *initial = lowering->start->machine->registers;
    for (ir_register reg = 0; reg < program->shape.variable_count; reg++) {
        bool is_written = lowering->is_carried[reg];
        bool lasts = ir_is_carried(program, liveness, reg);
        lowering->is_carried[reg] = lasts && is_written;
        lowering->frame->is_serial |= lowering->is_carried[reg];
        lowering->has_value[reg] = lasts;
        if (lasts)
            lowering->values[reg] =
                is_written && !lowering->filter
                    ? xdp_new_variable(lowering->steps, (struct xdp_variable){true, initial[reg]})
                    : xdp_number(is_written ? 0 : initial[reg]);
    }
}

bool xdp_survey(struct xdp_lowering *lowering) {
    const struct ir_program *program = lowering->program;
    const struct ir_shape *shape = &program->shape;
    struct ir_liveness liveness = {0};
    lowering->arrivals = calloc(program->code.count, sizeof *lowering->arrivals);
    lowering->is_carried = calloc(shape->variable_count, sizeof *lowering->is_carried);
    lowering->has_value = calloc(shape->variable_count, sizeof *lowering->has_value);
    lowering->values = calloc(shape->variable_count, sizeof *lowering->values);
    if (!lowering->arrivals || !lowering->is_carried || !lowering->has_value || !lowering->values ||
        !ir_find_liveness(program, &liveness))
        return false;
    find_arrivals(program, lowering->arrivals);
    /* Behind a filter, the other handlers run too. */
    for (uint32_t pc = shape->handlers[IR_ON_PUSH].first;
         pc < shape->handlers[IR_HANDLER_COUNT - 1].end; pc++)
        if (lowering->arrivals[pc] || lowering->filter)
            note_writes(lowering, &program->code.items[pc]);
    if (lowering->filter)
        compare_replicas(lowering);
    place_variables(lowering, &liveness);
    free(liveness.bits);
    lowering->frame->is_serial |= lowering->changes_data;
    if (lowering->filter)
        lowering->frame->is_serial = lowering->frame->has_fate = lowering->reads_clock = false;
    return true;
}
