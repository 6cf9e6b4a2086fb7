/*
 * runner OBJECT: runs an object's machine code with netvm's own loader and engine, but no DPDK, so
 * that it can be built for another architecture in seconds. Its input is what describe.c writes.
 * Each NetPE gets the packets of NAME.packets; it prints what they send and drop.
 */
#include "../unit/harness.h"
#include "base/file.h"
#include "interp/interp.h"
#include "ir/serialize.h"
#include "jit/object.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_INPUT_BYTES = 256 << 20,
    SEGMENT_BYTES = 2048,
};

static struct nv_error error;

static void check(bool succeeded) {
    if (!succeeded)
        errx(1, "%s", error.message);
}

static void print_and_empty_lanes(struct nv_machine *machine, const char *name) {
    static uint8_t bytes[NV_MAX_PACKET];
    for (uint32_t number = 0; number < machine->program->shape.lane_count; number++) {
        struct nv_lane *lane = &machine->lanes[number];
        for (uint64_t i = 0; i < lane->count; i++) {
            uint32_t length = lane->packets[i]->length;
            nv_packet_read(lane->packets[i], 0, bytes, length);
            packet_destroy(lane->packets[i]);
            if (number == IR_DROP_LANE)
                continue;
            printf("sent %s ", name);
            for (uint32_t at = 0; at < length; at++)
                printf("%c%c", "0123456789abcdef"[bytes[at] >> 4],
                       "0123456789abcdef"[bytes[at] & 15]);
            putchar('\n');
        }
        lane->count = 0;
    }
}

static void push_packets(struct nv_machine *machine, const char *name) {
    char path[NV_NAME_SIZE + 16];
    snprintf(path, sizeof path, "%s.packets", name);
    nv_buffer file = {0};
    check(nv_file_read(path, MAX_INPUT_BYTES, &file, &error));
    struct nv_wire_reader in = {.bytes = file.items, .size = file.count};
    uint32_t port = 0;
    while (machine->program->ports.items[port].kind != IR_PUSH_INPUT)
        port++;
    struct nv_packet *burst[NV_BURST];
    for (uint32_t count = 0; count || in.offset < in.size;) {
        for (uint32_t length; count < machine->burst_limit && in.offset < in.size; count++) {
            const uint8_t *bytes = (const uint8_t *)nv_wire_get_bytes(&in, &length);
            burst[count] = packet_create(bytes, length, SEGMENT_BYTES, SEGMENT_BYTES);
        }
        machine->unhandled = 0;
        nv_machine_push(machine, burst, count, port);
        print_and_empty_lanes(machine, name);
        memmove(burst, burst + count - machine->unhandled, machine->unhandled * sizeof(void *));
        count = machine->unhandled;
    }
    nv_buffer_free(&file);
}

static void run_next(struct nv_wire_reader *in, const struct nv_object *object) {
    static uint8_t *shared;
    char name[NV_NAME_SIZE];
    struct ir_program program = {0};
    nv_wire_get_string(in, name, sizeof name);
    check(ir_deserialize(in, &program, &error));
    const struct nv_image *image = nv_object_find(object, &program);
    if (!image || program.sites.count)
        errx(1, "%s: %s", name, image ? "there are no coprocessors here" : "the object lacks it");
    struct engine engine;
    engine_create(&engine, &program, false);
    check(nv_native_code_load(image, NULL, &engine.code, &error));
    struct nv_machine *machine = &engine.machine;
    memcpy(machine->compiled, engine.code.routines, sizeof machine->compiled);
    shared = shared ? shared : calloc(1, program.shape.shared_size + 1);
    machine->memories[IR_SHARED] = shared;
    check(nv_interp_init(machine, &error));
    push_packets(machine, name);
    for (uint32_t i = 0; i < program.reasons.count; i++) {
        char reason[2 * NV_NAME_SIZE];
        nv_wire_get_string(in, reason, sizeof reason);
        if (machine->drops[i])
            printf("dropped %s %" PRIu64 " %s\n", name, machine->drops[i], reason);
    }
    engine_destroy(&engine);
    ir_program_free(&program);
}

int main(int argc, char **argv) {
    nv_buffer programs = {0};
    if (argc != 2 || nv_read_all(0, MAX_INPUT_BYTES, &programs) != 0)
        errx(2, "usage: describe CONFIG.json | runner OBJECT");
    struct nv_object *object = nv_object_read(argv[1], &error);
    check(object && nv_object_runs_here(object, &error));
    struct nv_wire_reader in = {.bytes = programs.items, .size = programs.count};
    while (in.offset < in.size)
        run_next(&in, object);
    return 0;
}
