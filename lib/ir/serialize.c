#include "ir/serialize.h"

#include <string.h>

#define PUT_VECTOR(out, vector)                                                                    \
    nv_wire_put_bytes(out, (vector)->items, (vector)->count * sizeof *(vector)->items)

#define GET_VECTOR(in, vector)                                                                     \
    do {                                                                                           \
        uint32_t size;                                                                             \
        const char *bytes = nv_wire_get_bytes(in, &size);                                          \
        uint32_t count = size / sizeof *(vector)->items;                                           \
        if (count && nv_reserve(vector, count)) {                                                  \
            memcpy((vector)->items, bytes, count * sizeof *(vector)->items);                       \
            (vector)->count = count;                                                               \
        }                                                                                          \
    } while (0)

void ir_serialize(const struct ir_program *program, nv_buffer *out) {
    nv_wire_put_bytes(out, &program->shape, sizeof program->shape);
    PUT_VECTOR(out, &program->code);
    PUT_VECTOR(out, &program->constants);
    PUT_VECTOR(out, &program->cases);
    PUT_VECTOR(out, &program->sites);
    PUT_VECTOR(out, &program->maps);
    PUT_VECTOR(out, &program->rodata);
    nv_wire_put_u32(out, program->ports.count);
    nv_each (port, &program->ports) {
        nv_wire_put_u32(out, port->kind);
        nv_wire_put_u32(out, port->lane);
    }
    nv_wire_put_u32(out, program->reasons.count);
}

bool ir_deserialize(struct nv_wire_reader *in, struct ir_program *program, struct nv_error *error) {
    uint32_t shape_size;
    const char *shape = nv_wire_get_bytes(in, &shape_size);
    if (shape_size != sizeof program->shape)
        return nv_fail(error, "the program comes from another build of netvm");
    memcpy(&program->shape, shape, shape_size);
    GET_VECTOR(in, &program->code);
    GET_VECTOR(in, &program->constants);
    GET_VECTOR(in, &program->cases);
    GET_VECTOR(in, &program->sites);
    GET_VECTOR(in, &program->maps);
    GET_VECTOR(in, &program->rodata);
    for (uint32_t left = nv_wire_get_at_most(in, IR_MAX_PORTS); left; left--) {
        struct ir_port port = {.kind = nv_wire_get_u32(in)};
        port.lane = nv_wire_get_u32(in);
        nv_push(&program->ports, port);
    }
    for (uint32_t left = nv_wire_get_at_most(in, 5 * program->code.count); left; left--)
        nv_push(&program->reasons, (struct ir_reason){0});
    if (in->failed)
        return nv_fail(error, "the program was cut short");
    return ir_out_of_memory(program) ? nv_fail_memory(error) : ir_verify(program, error);
}
