#include "ir/analysis.h"
#include "ir/xdp.h"

#include <ctype.h>
#include <inttypes.h>

static void print_register(const struct ir_program *program, ir_register reg, nv_buffer *text) {
    if (reg == IR_CALLING_PORT)
        nv_buffer_printf(text, " port");
    else if (!ir_is_constant(program, reg))
        nv_buffer_printf(text, " r%u", reg);
    else if (ir_wide_value(program, reg) < 256)
        nv_buffer_printf(text, " %u", ir_constant_value(program, reg));
    else
        nv_buffer_printf(text, " 0x%" PRIx64, ir_wide_value(program, reg));
}

static void print_area(const struct ir_insn *insn, nv_buffer *text) {
    nv_buffer_printf(text, ".%s", ir_area_names[insn->area]);
    if (insn->area == IR_AREA_MAP && insn->target != IR_ANY_MAP)
        nv_buffer_printf(text, "%u", insn->target);
}

static void print_mnemonic(const struct ir_insn *insn, nv_buffer *text) {
    static const char *const conditions[IR_CONDITION_COUNT] = {"eq", "ne",  "lt",  "le",  "gt",
                                                               "ge", "lts", "les", "gts", "ges"};
    nv_buffer_printf(text, " ");
    for (const char *letter = ir_ops[insn->op].name; *letter; letter++)
        nv_buffer_printf(text, "%c", tolower((unsigned char)*letter));
    if (insn->op == IR_TEST || insn->op == IR_BRANCH || insn->op == IR_BRANCH64)
        nv_buffer_printf(text, ".%s", conditions[insn->condition]);
    if (insn->op == IR_PEEK || insn->op == IR_POKE || insn->op == IR_LOOKUP)
        print_area(insn, text);
    if (insn->source)
        nv_buffer_printf(text, ".%s", ir_memory_names[insn->source]);
    if (insn->memory)
        nv_buffer_printf(text, ".%s", ir_memory_names[insn->memory]);
    if (insn->width && insn->op != IR_HELPER)
        nv_buffer_printf(text, ".%u", 8U * insn->width);
}

static void print_site(const struct ir_program *program, const struct ir_insn *insn,
                       nv_buffer *text) {
    const struct ir_site *site = &program->sites.items[insn->immediate];
    nv_buffer_printf(text, " site %u (coprocessor %u, operation %u)", insn->immediate,
                     site->coprocessor, site->operation);
    ir_each_register (number, insn->op == IR_ASSUME ? 0 : site->reads)
        nv_buffer_printf(text, " r%u", insn->target + number);
    if (insn->op != IR_ASK && site->writes)
        nv_buffer_printf(text, " ->");
    ir_each_register (number, insn->op == IR_ASK ? 0 : site->writes)
        nv_buffer_printf(text, " r%u", insn->target + number);
    if (insn->op == IR_INVOKE && site->stage)
        nv_buffer_printf(text, ", %s by stage%u", site->batching == IR_BULK ? "guessed" : "advised",
                         site->stage);
}

static void print_details(const struct ir_program *program, const struct ir_insn *insn,
                          nv_buffer *text) {
    switch (insn->op) {
    case IR_JUMP:
    case IR_BRANCH:
    case IR_BRANCH64:
        nv_buffer_printf(text, " -> %u", insn->target);
        break;
    case IR_SWITCH:
        for (uint32_t i = 0; i < insn->immediate; i++) {
            const struct ir_case *option = &program->cases.items[insn->target + i];
            nv_buffer_printf(text, ", 0x%x -> %u", option->key, option->target);
        }
        break;
    case IR_SEND:
    case IR_SEND_COPY:
    case IR_SEND_PART:
    case IR_PUT:
    case IR_RECEIVE:
    case IR_WAIT:
        nv_buffer_printf(text, " %s", program->ports.items[insn->immediate].name);
        break;
    case IR_DROP:
        nv_buffer_printf(text, " %s", program->reasons.items[insn->reason].name);
        break;
    case IR_INVOKE:
    case IR_ASK:
    case IR_ASSUME:
        print_site(program, insn, text);
        break;
    case IR_LOOKUP:
        nv_buffer_printf(text, " in map%u", insn->immediate);
        break;
    case IR_HELPER:
    case IR_RESIZE:
        if (insn->target)
            print_register(program, insn->target, text);
        nv_buffer_printf(text, " %s", ir_helper_name(insn->immediate));
        break;
    case IR_IF_MARKED:
        nv_buffer_printf(text, " %u -> %u", insn->immediate, insn->target);
        break;
    case IR_NOTE:
    case IR_NOTED:
    case IR_MARK:
    case IR_SET_TIMER:
    case IR_COUNT:
    case IR_INIT_COPROCESSOR:
    case IR_EXIT:
        nv_buffer_printf(text, " %u", insn->immediate);
        break;
    default:
        break;
    }
}

static void print_insn(const struct ir_program *program, uint32_t pc, nv_buffer *text) {
    const struct ir_insn *insn = &program->code.items[pc];
    const ir_register operands[] = {insn->a, insn->b, insn->c, insn->d};
    int start = (int)text->count;
    nv_buffer_printf(text, "%5u:", pc);
    if (ir_ops[insn->op].traits & IR_WRITES)
        nv_buffer_printf(text, " r%u =", insn->dst);
    print_mnemonic(insn, text);
    for (unsigned i = 0; i < ir_ops[insn->op].operands && i < NV_COUNT(operands); i++) {
        print_register(program, operands[i], text);
        if (i == 0 && (insn->op == IR_LOAD || insn->op == IR_STORE) && insn->immediate)
            nv_buffer_printf(text, "+%u", insn->immediate);
        if (i == 0 && (insn->op == IR_PEEK || insn->op == IR_POKE) && insn->immediate)
            nv_buffer_printf(text, "%+d", (int32_t)insn->immediate);
    }
    print_details(program, insn, text);
    nv_buffer_printf(text, "%*s; line %u", NV_MAX(1, 52 - ((int)text->count - start)), "",
                     ir_line_of(insn->line));
    nv_buffer_printf(text, insn->line >> IR_FILE_SHIFT ? " of %s\n" : "\n",
                     ir_file_of(program, insn->line));
}

void ir_print(const struct ir_program *program, nv_buffer *text) {
    nv_buffer_printf(text, "memory: data %u, shared %u, rodata %u\n", program->shape.data_size,
                     program->shape.shared_size, program->rodata.count);
    for (uint32_t kind = 0; kind < ir_routine_count(program); kind++) {
        if (!ir_routine_runs(program, kind))
            continue;
        const struct ir_handler *handler = &program->shape.handlers[kind];
        nv_buffer_printf(text, "\n%s:\n", ir_handler_names[kind]);
        for (uint32_t pc = handler->first; pc < handler->end; pc++)
            print_insn(program, pc, text);
    }
}
