#include "interp/machine.h"

#include "base/memory.h"
#include "interp/interp.h"

#include <stdlib.h>
#include <string.h>

bool nv_machine_create(struct nv_machine *machine, const struct ir_program *program,
                       const struct nv_host *host, struct nv_error *error) {
    const struct ir_shape *shape = &program->shape;
    struct ir_needs needs = ir_find_needs(program);
    *machine = (struct nv_machine){
        .program = program,
        .registers =
            nv_alloc_lines(shape->variable_count + program->constants.count, sizeof(uint32_t)),
        .memories = {[IR_DATA] = nv_alloc_pages(shape->data_size),
                     [IR_RODATA] = (uint8_t *)program->rodata.items},
        .lanes = nv_alloc_lines(shape->lane_count, sizeof(struct nv_lane)),
        .drops = nv_alloc_lines(program->reasons.count, sizeof(uint64_t)),
        .empty_faults = nv_alloc_lines(program->reasons.count, sizeof(uint64_t)),
        .step = nv_interp_step,
        .resume = nv_interp_resume,
        .no_packet = nv_alloc_lines(1, sizeof(struct nv_packet)),
        .host = host,
        .info_size = needs.info_size,
        .burst_limit =
            needs.exits ? 1 : NV_MIN(NV_BURST, NV_LANE_CAPACITY / (needs.max_copies + 1)),
    };
    if (!machine->registers || !machine->memories[IR_DATA] || !machine->lanes || !machine->drops ||
        !machine->empty_faults || !machine->no_packet)
        return nv_fail(error, "out of memory, with %u bytes of data memory", shape->data_size);
    for (uint32_t i = 0; i < program->constants.count; i++)
        machine->registers[shape->variable_count + i] = program->constants.items[i];
    machine->packet = machine->no_packet;
    return true;
}

void nv_machine_destroy(struct nv_machine *machine) {
    if (!machine->program)
        return;
    nv_free_pages(machine->memories[IR_DATA], machine->program->shape.data_size);
    free(machine->registers);
    free(machine->lanes);
    free(machine->drops);
    free(machine->empty_faults);
    free(machine->no_packet);
    *machine = (struct nv_machine){0};
}
