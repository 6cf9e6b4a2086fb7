#include "ir/ir.h"

#include "base/packet.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DESCRIBE(name, operands, traits, reasons) {#name, operands, traits, reasons},
const struct ir_op_info ir_ops[IR_OP_COUNT] = {IR_OPERATIONS(DESCRIBE)};

const char *const ir_memory_names[IR_MEMORY_COUNT] = {"",       "packet", "info",      "data",
                                                      "shared", "rodata", "connection"};
const char *const ir_handler_names[IR_ROUTINE_COUNT] = {"init",   "push",   "pull",   "timer",
                                                        "stage1", "stage2", "stage3", "stage4"};

void ir_program_free(struct ir_program *program) {
    free(program->code.items);
    free(program->constants.items);
    free(program->cases.items);
    free(program->sites.items);
    free(program->maps.items);
    free(program->ports.items);
    free(program->reasons.items);
    free(program->counters.items);
    free(program->rodata.items);
    free(program->source_name.items);
    *program = (struct ir_program){0};
}

bool ir_out_of_memory(const struct ir_program *program) {
    return program->code.failed || program->constants.failed || program->cases.failed ||
           program->sites.failed || program->maps.failed || program->ports.failed ||
           program->reasons.failed || program->counters.failed || program->rodata.failed ||
           program->source_name.failed;
}

ir_register ir_constant(struct ir_program *program, uint32_t value) {
    return ir_wide_constant(program, value);
}

ir_register ir_wide_constant(struct ir_program *program, uint64_t value) {
    if (!value || !nv_push(&program->constants, value))
        return IR_ZERO;
    return program->shape.variable_count + program->constants.count - 1;
}

uint32_t ir_memory_size(const struct ir_program *program, enum ir_memory memory) {
    switch (memory) {
    case IR_INFO:
        return NV_INFO_SIZE;
    case IR_DATA:
        return program->shape.data_size;
    case IR_SHARED:
        return program->shape.shared_size;
    case IR_RODATA:
        return program->rodata.count;
    case IR_CONNECTIONS:
        return program->ports.count * sizeof(struct ir_connection);
    default:
        return 0;
    }
}

static uint32_t jump_count(const struct ir_insn *insn) {
    return insn->op == IR_SWITCH ? insn->immediate : (ir_ops[insn->op].traits & IR_JUMPS) != 0;
}

uint32_t ir_successor_count(const struct ir_program *program, uint32_t pc) {
    const struct ir_insn *insn = &program->code.items[pc];
    return jump_count(insn) + !(ir_ops[insn->op].traits & IR_ENDS);
}

uint32_t ir_successor(const struct ir_program *program, uint32_t pc, uint32_t index) {
    const struct ir_insn *insn = &program->code.items[pc];
    if (index >= jump_count(insn))
        return pc + 1;
    return insn->op == IR_SWITCH ? program->cases.items[insn->target + index].target : insn->target;
}

void ir_relocate(struct ir_program *program, const uint32_t *moved) {
    nv_each (insn, &program->code)
        if (ir_ops[insn->op].traits & IR_JUMPS)
            insn->target = moved[insn->target];
    nv_each (option, &program->cases)
        option->target = moved[option->target];
    for (uint32_t kind = 0; kind < ir_routine_count(program); kind++) {
        struct ir_handler *handler = &program->shape.handlers[kind];
        *handler = (struct ir_handler){moved[handler->first], moved[handler->end]};
    }
}

const char *ir_file_among(const nv_buffer *names, uint32_t line) {
    const char *name = names->items;
    for (uint32_t file = line >> IR_FILE_SHIFT;
         file && name + strlen(name) < names->items + names->count; file--)
        name += strlen(name) + 1;
    return name;
}

void ir_name_reason(const struct ir_program *program, const struct ir_reason *reason,
                    char name[2 * NV_NAME_SIZE]) {
    const char *path = reason->line >> IR_FILE_SHIFT ? ir_file_of(program, reason->line) : "";
    const char *file = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    snprintf(name, 2 * NV_NAME_SIZE, reason->is_fault ? "%s:%.100s%s%u" : "%s", reason->name,
             nv_text_is_printable(file) ? file : "?", *file ? ":" : "", ir_line_of(reason->line));
}
