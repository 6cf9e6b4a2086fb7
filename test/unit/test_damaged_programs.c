/*
 * Seeded damage to source text and to bytecode. Each result is refused with a place, or else is a
 * program that behaves the same on both engines however its packet is cut into segments.
 */
#include "base/checksum.h"
#include "harness.h"
#include "lang/netil/module.h"

#include <string.h>

enum {
    ROUNDS = 6000,
    COMPILED_EVERY = 25,
    BYTECODE_CRC_OFFSET = 12,
    BYTECODE_HEADER_SIZE = 20,
};

static const char source[] =
    "N equ 3 segment .ports push_input in push_output a, b ends\n"
    "segment .metadata .datamem_size 64 ends segment .init set.share 16 ends\n"
    "segment .data .byte_order network x dw 7 y db \"abc\\x00\" ends\n"
    "segment .push .locals 2 push 14 iplen add locstore 0\n"
    "more: locload 0 upload.16 locload 1 mstore.16 locload 1 inc1 dup locstore 1 push N * 2\n"
    "jcmp.l more push2 1, 2 push 33 pdcopy push2 y, 20 push 4 ipcopy push2 3, 21 chksum.calc\n"
    "push 9 pstore.16 push2 0, 11 push 9 jfield.lt skip call edit skip: push2 5, 0x0102 pscan.16\n"
    "dup push 1 istore.32 push 1 sstore.8 push 8 crc.calcpkt 0 push 30 pstore.32\n"
    "push 2 upload.8 switch 2: 0: one 1: two default: three one: pkt.senddup b\n"
    "two: pkt.send a three: push 55 exbuf.create pkt.send b\n"
    "edit: push 7 spload.32 hash.32 push 5 mod push 41 pstore.8 ret ends\n";

static void run_on_packets(const struct ir_program *program, bool compiled, uint32_t segment,
                           nv_buffer *outcome) {
    struct engine engine;
    engine_create(&engine, program, compiled);
    uint64_t seed = 1;
    for (int round = 0; round < 12; round++) {
        uint8_t bytes[120];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)random_below(&seed, 3);
        uint32_t length = random_below(&seed, sizeof bytes);
        engine_run(&engine, packet_create(bytes, length, segment * (uint32_t)(round + 1), segment),
                   outcome);
    }
    nv_buffer_append(outcome, engine.machine.drops, program->reasons.count * sizeof(uint64_t));
    engine_destroy(&engine);
}

static void check_behaviour(const struct ir_program *program, bool compiled) {
    nv_buffer whole = {0};
    nv_buffer in_pieces = {0};
    run_on_packets(program, false, 1000, &whole);
    run_on_packets(program, compiled, 7, &in_pieces);
    assert_int_equal(whole.count, in_pieces.count);
    assert_memory_equal(whole.items, in_pieces.items, whole.count);
    nv_buffer_free(&whole);
    nv_buffer_free(&in_pieces);
}

typedef bool parser(const char *bytes, size_t size, struct netil_module *module,
                    struct nv_error *error);

static void try_damaged(const nv_buffer *original, parser *parse,
                        void (*damage)(nv_buffer *, uint64_t *)) {
    uint64_t seed = 1;
    int accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        nv_buffer input = {0};
        nv_buffer_append(&input, original->items, original->count);
        damage(&input, &seed);
        struct netil_module module;
        struct ir_program program = {0};
        struct nv_error error;
        netil_module_init(&module, "f");
        if (parse(input.items, input.count, &module, &error) &&
            netil_lower(&module, &program, &error)) {
            program.shape.budget = 2000;
            check_behaviour(&program, accepted++ % COMPILED_EVERY == 0);
        } else {
            assert_memory_equal(error.message, "f:", 2);
            assert_null(strstr(error.message, "invalid IR"));
        }
        ir_program_free(&program);
        netil_module_free(&module);
        nv_buffer_free(&input);
    }
    assert_in_range(accepted, ROUNDS / 30, ROUNDS * 2 / 3);
}

static void damage_text(nv_buffer *text, uint64_t *seed) {
    char *at = text->items + random_below(seed, text->count);
    if (random_below(seed, 2))
        *at = text->items[random_below(seed, text->count)];
    else
        memset(at, ' ', strcspn(at, " \n"));
}

static void damage_bytecode(nv_buffer *bytes, uint64_t *seed) {
    char *body = bytes->items + BYTECODE_HEADER_SIZE;
    uint32_t size = bytes->count - BYTECODE_HEADER_SIZE;
    for (int count = 0; count < 3; count++)
        body[random_below(seed, size)] = (char)random_below(seed, count ? 40 : 256);
    uint32_t crc = nv_crc32(0, body, size);
    memcpy(bytes->items + BYTECODE_CRC_OFFSET, &crc, sizeof crc);
}

static void test_damaged_source(void **state) {
    (void)state;
    try_damaged(&(nv_buffer){.items = (char *)source, .count = sizeof source - 1}, netil_assemble,
                damage_text);
}

static void test_damaged_bytecode(void **state) {
    (void)state;
    struct netil_module module;
    struct nv_error error;
    nv_buffer bytes = {0};
    netil_module_init(&module, "f");
    assert_true(netil_assemble(source, sizeof source - 1, &module, &error));
    netil_write_bytecode(&module, &bytes);
    try_damaged(&bytes, netil_read_bytecode, damage_bytecode);
    nv_buffer_free(&bytes);
    netil_module_free(&module);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_damaged_source),
                                       cmocka_unit_test(test_damaged_bytecode)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
