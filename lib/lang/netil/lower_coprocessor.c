/* The copro.* instructions. A coprocessor's registers are variables of the program. */
#include "lang/netil/lowering.h"

#include <stdlib.h>

static bool stays_inside(const struct netil_handler *handler) {
    nv_each (insn, &handler->code) {
        enum netil_family family = insn->opcode->family;
        if (family > NETIL_RETURN && family != NETIL_NOTHING)
            return false;
    }
    return true;
}

static bool assemble_operation(const struct netvm_shape *shape, const char *code,
                               struct netil_module *module, struct netil_checked *checked,
                               struct nv_error *error) {
    nv_buffer text = {0};
    nv_buffer_printf(&text, "segment .push .locals %u .maxstacksize %d pop %s\nends",
                     shape->register_count + shape->hidden_registers, NETIL_INLINE_STACK, code);
    bool valid = (!text.failed || nv_fail_memory(error)) &&
                 netil_assemble(text.items, text.count, module, error) &&
                 netil_verify(module, IR_ON_PUSH, checked, error) &&
                 ((checked->max_depth <= NETIL_INLINE_STACK && stays_inside(&checked->handler)) ||
                  nv_fail(error, "it must leave the packet's fate to the program"));
    nv_buffer_free(&text);
    return valid;
}

/* The operation's NetIL runs on the stack above the program's, with the registers as its locals. */
static bool inline_operation(struct netil_lowering *lowering, const struct netil_coprocessor *use,
                             const struct netvm_operation *operation, ir_register registers) {
    struct netil_module module;
    struct netil_checked checked = {0};
    struct netil_lowering *inner = malloc(sizeof *inner);
    netil_module_init(&module, operation->name);
    bool inlined =
        inner ? assemble_operation(use->shape, operation->netil, &module, &checked, lowering->error)
              : nv_fail_memory(lowering->error);
    if (inlined) {
        *inner = *lowering;
        inner->is_inlined = true;
        inner->locals = registers;
        inner->slots = netil_next_slot(lowering);
        inlined = netil_lower_code(inner, &checked);
        lowering->block_start = lowering->program->code.count;
    }
    free(inner);
    netil_checked_free(&checked);
    netil_module_free(&module);
    if (inlined)
        return true;
    nv_error_prefix(lowering->error, "coprocessor '%s' has bad NetIL", use->name.text);
    return netil_fail_at(lowering->module, lowering->insn->line, lowering->insn->column,
                         lowering->error);
}

static void invoke(struct netil_lowering *lowering, uint32_t coprocessor, uint32_t number) {
    const struct netil_coprocessor *use = &lowering->module->coprocessors.items[coprocessor];
    const struct netvm_operation *operation = &use->shape->operations[number];
    struct ir_program *program = lowering->program;
    /* Cells may stand for registers that are about to change. */
    netil_settle_all(lowering);
    if (operation->netil) {
        lowering->failed |=
            !inline_operation(lowering, use, operation, lowering->coprocessors[coprocessor]);
        return;
    }
    if (operation->effects & NETVM_READS_PACKET)
        netil_charge_packet(lowering);
    netil_emit(lowering, (struct ir_insn){.op = IR_INVOKE,
                                          .immediate = program->sites.count,
                                          .target = lowering->coprocessors[coprocessor],
                                          .reason = netil_fault(lowering, "coprocessor")});
    nv_push(&program->sites, (struct ir_site){
                                 .coprocessor = coprocessor,
                                 .operation = number,
                                 .reads = operation->reads,
                                 .writes = operation->writes,
                                 .effects = operation->effects,
                                 .batching = operation->bulk     ? IR_BULK
                                             : operation->advise ? IR_ADVISE
                                                                 : IR_UNBATCHED,
                             });
}

/* A failure that the program would not notice, since it drops the status, ends the run. */
static void initialise(struct netil_lowering *lowering, const struct netil_handler *handler) {
    const struct netil_insn *insn = lowering->insn;
    bool ignores_status =
        insn + 1 < handler->code.items + handler->code.count &&
        (insn[1].opcode->family == NETIL_POP || insn[1].opcode->family == NETIL_RETURN);
    netil_emit(lowering, (struct ir_insn){.op = IR_INIT_COPROCESSOR,
                                          .dst = netil_next_slot(lowering),
                                          .a = netil_number(lowering, insn->operands[1]),
                                          .b = netil_number(lowering, ignores_status),
                                          .immediate = insn->operands[0]});
    netil_push(lowering, netil_next_slot(lowering));
}

bool netil_lower_coprocessor(struct netil_lowering *lowering, const struct netil_handler *handler) {
    const uint32_t *operands = lowering->insn->operands;
    switch (lowering->insn->opcode->family) {
    case NETIL_COPRO_IN:
        netil_push(lowering, lowering->coprocessors[operands[0]] + operands[1]);
        return true;
    case NETIL_COPRO_OUT:
        netil_pop_into(lowering, lowering->coprocessors[operands[0]] + operands[1]);
        return true;
    case NETIL_COPRO_INVOKE:
        invoke(lowering, operands[0], operands[1]);
        return true;
    case NETIL_COPRO_INIT:
        initialise(lowering, handler);
        return true;
    default:
        return false;
    }
}
