/* The dispatch loop, with arithmetic, jumps and the commonest instructions. step.c has the rest. */
#include "interp/interp.h"

#include "ir/arithmetic.h"

#include <endian.h>
#include <string.h>

static NV_ALWAYS_INLINE uint32_t load_big_endian(const uint8_t *bytes, unsigned width) {
    if (width == 1)
        return bytes[0];
    if (width == 2)
        return (uint32_t)bytes[0] << 8 | bytes[1];
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return be32toh(word);
}

static uint32_t choose_case(const struct ir_program *program, const struct ir_insn *insn,
                            uint32_t key) {
    uint32_t low = insn->target;
    uint32_t high = insn->target + insn->immediate;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        const struct ir_case *option = &program->cases.items[middle];
        if (option->key == key)
            return option->target;
        if (option->key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return (uint32_t)(insn - program->code.items) + 1;
}

static NV_ALWAYS_INLINE void run(struct nv_machine *machine, const struct ir_program *program,
                                 const struct ir_insn *code, uint64_t *registers,
                                 const struct ir_insn *next, nv_observer *observe, void *context) {
    for (;;) {
        const struct ir_insn *insn = next++;
        if (observe)
            observe(context, insn);
        uint32_t a = (uint32_t)registers[insn->a];
        uint32_t result;
        switch (insn->op) {
#define COMPUTE(name, expression)                                                                  \
    case IR_##name:                                                                                \
        ir_compute(IR_##name, a, (uint32_t)registers[insn->b], (uint32_t)registers[insn->c],       \
                   &result);                                                                       \
        registers[insn->dst] = result;                                                             \
        continue;
            IR_ARITHMETIC(COMPUTE)
#define COMPUTE_WIDE(name, expression)                                                             \
    case IR_##name:                                                                                \
        registers[insn->dst] = ir_compute_wide(IR_##name, registers[insn->a], registers[insn->b]); \
        continue;
            IR_WIDE_ARITHMETIC(COMPUTE_WIDE)
        case IR_BRANCH64:
            if (ir_compare(insn->condition, registers[insn->a], registers[insn->b], 63))
                next = code + insn->target;
            continue;
        case IR_TEST:
            registers[insn->dst] = ir_holds(insn->condition, a, (uint32_t)registers[insn->b]);
            continue;
        case IR_BRANCH:
            if (ir_holds(insn->condition, a, (uint32_t)registers[insn->b]))
                next = code + insn->target;
            continue;
        case IR_RARE:
        case IR_PREFETCH:
            continue;
        case IR_JUMP:
            next = code + insn->target;
            continue;
        case IR_IF_MARKED:
            if (machine->bookmarks.marks[machine->index] ==
                machine->bookmarks.edition + insn->immediate)
                next = code + insn->target;
            continue;
        case IR_SWITCH:
            next = code + choose_case(program, insn, a);
            continue;
        case IR_LOAD:
            a += insn->immediate;
            if (nv_unlikely(insn->memory != IR_PACKET ||
                            (uint64_t)a + insn->width > machine->packet->segment_length))
                break;
            registers[insn->dst] =
                load_big_endian(nv_packet_data(machine->packet) + a, insn->width);
            continue;
        case IR_SEND:
            if (nv_unlikely(machine->packet == machine->no_packet))
                nv_interp_drop(machine, insn->reason + IR_SEND_NO_PACKET);
            else
                nv_lane_append(&machine->lanes[program->ports.items[insn->immediate].lane],
                               machine->packet);
            return;
        case IR_DROP:
            nv_interp_drop(machine, insn->reason);
            return;
        default:
            break;
        }
        if (!nv_interp_step(machine, (uint32_t)(insn - code)))
            return;
    }
}

void nv_interp_resume(struct nv_machine *machine, uint32_t pc) {
    const struct ir_program *program = machine->program;
    run(machine, program, program->code.items, machine->registers, program->code.items + pc, NULL,
        NULL);
}

void nv_interp_burst(struct nv_machine *machine, enum ir_handler_kind kind,
                     struct nv_packet *const *packets, uint32_t count, uint32_t port) {
    const struct ir_program *program = machine->program;
    const struct ir_insn *code = program->code.items;
    const struct ir_insn *entry = code + program->shape.handlers[kind].first;
    uint64_t *registers = machine->registers;
    uint32_t budget = kind < IR_FIRST_STAGE ? program->shape.budget : IR_STAGE_BUDGET;
    registers[IR_CALLING_PORT] = port;
    machine->burst_copies = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (nv_unlikely(machine->burst_copies > NV_BURST_COPIES)) {
            machine->unhandled = count - i;
            return;
        }
        machine->packet = packets[i];
        machine->budget = budget;
        machine->copies = 0;
        machine->index = i;
        run(machine, program, code, registers, entry, NULL, NULL);
    }
}

void nv_interp_observed(struct nv_machine *machine, struct nv_packet *packet, uint32_t port,
                        nv_observer *observe, void *context) {
    const struct ir_program *program = machine->program;
    const struct ir_insn *code = program->code.items;
    nv_forget_guesses(machine);
    machine->registers[IR_CALLING_PORT] = port;
    machine->packet = packet;
    machine->budget = program->shape.budget;
    machine->copies = machine->burst_copies = machine->index = 0;
    run(machine, program, code, machine->registers,
        code + program->shape.handlers[IR_ON_PUSH].first, observe, context);
}

bool nv_interp_init(struct nv_machine *machine, struct nv_error *error) {
    const struct ir_program *program = machine->program;
    machine->packet = machine->no_packet;
    machine->budget = IR_INIT_BUDGET;
    machine->init_error = error;
    error->message[0] = '\0';
    nv_interp_resume(machine, program->shape.handlers[IR_ON_INIT].first);
    machine->init_error = NULL;
    if (error->message[0])
        return false;
    for (uint32_t i = 0; i < program->reasons.count; i++)
        if (machine->empty_faults[i])
            return nv_fail(error, "%s:%u: the init handler stopped on the fault %s",
                           ir_file_of(program, program->reasons.items[i].line),
                           ir_line_of(program->reasons.items[i].line),
                           program->reasons.items[i].name);
    return true;
}
