/* Random classic BPF programs: both engines must choose as libpcap's own interpreter does. */
#include "harness.h"
#include "lang/cbpf/cbpf.h"

enum {
    PROGRAMS = 1500,
    COMPILED_EVERY = 25,
    PACKETS = 60,
    LONGEST_PROGRAM = 24,
    LONGEST_PACKET = 100,
    SCRATCH_WORDS = 2,
};

static uint32_t random_operand(uint64_t *seed) {
    static const uint32_t edges[] = {31, 32, 0x7fffffff, 0x80000000, 0xfffffffe, 0xffffffff};
    return random_below(seed, 12) ? random_below(seed, 60)
                                  : edges[random_below(seed, NV_COUNT(edges))];
}

static struct bpf_insn random_arithmetic(uint64_t *seed) {
    uint16_t op = (uint16_t)(random_below(seed, (BPF_XOR >> 4) + 1) << 4);
    bool uses_x = op != BPF_NEG && random_below(seed, 2);
    /* libpcap's interpreter leaves other constant divisors and shifts undefined. */
    return (struct bpf_insn)BPF_STMT(BPF_ALU | op | (uses_x ? BPF_X : BPF_K),
                                     1 + random_below(seed, 31));
}

static struct bpf_insn random_insn(uint64_t *seed, uint32_t instructions_after) {
    static const uint16_t with_operand[] = {
        BPF_LD | BPF_W | BPF_ABS, BPF_LD | BPF_H | BPF_ABS,  BPF_LD | BPF_B | BPF_ABS,
        BPF_LD | BPF_W | BPF_IND, BPF_LD | BPF_H | BPF_IND,  BPF_LD | BPF_B | BPF_IND,
        BPF_LD | BPF_IMM,         BPF_LDX | BPF_IMM,         BPF_LDX | BPF_B | BPF_MSH,
        BPF_LD | BPF_W | BPF_LEN, BPF_LDX | BPF_W | BPF_LEN, BPF_MISC | BPF_TAX,
        BPF_MISC | BPF_TXA};
    static const uint16_t with_scratch[] = {BPF_ST, BPF_STX, BPF_LD | BPF_MEM, BPF_LDX | BPF_MEM};
    struct bpf_insn insn = {.k = random_operand(seed)};
    switch (random_below(seed, 8)) {
    case 0:
        insn.code = with_scratch[random_below(seed, NV_COUNT(with_scratch))];
        insn.k = random_below(seed, SCRATCH_WORDS);
        return insn;
    case 1:
    case 2:
        return random_arithmetic(seed);
    case 3:
    case 4:
        insn.code = (uint16_t)(BPF_JMP | (1 + random_below(seed, 4)) << 4);
        insn.code |= random_below(seed, 2) ? BPF_X : BPF_K;
        insn.jt = (uint8_t)random_below(seed, instructions_after);
        insn.jf = (uint8_t)random_below(seed, instructions_after);
        return insn;
    default:
        insn.code = with_operand[random_below(seed, NV_COUNT(with_operand))];
        return insn;
    }
}

static void random_program(uint64_t *seed, struct bpf_program *filter) {
    const struct bpf_insn ending[] = {BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 1),
                                      BPF_STMT(BPF_RET | BPF_A, 0), BPF_STMT(BPF_RET | BPF_K, 0),
                                      BPF_STMT(BPF_RET | BPF_K, 9)};
    uint32_t length = 0;
    /* libpcap leaves its scratch words unset. */
    for (; length < SCRATCH_WORDS; length++)
        filter->bf_insns[length] = (struct bpf_insn)BPF_STMT(BPF_ST, length);
    for (uint32_t left = random_below(seed, LONGEST_PROGRAM); left; left--)
        filter->bf_insns[length++] = random_insn(seed, left - 1 + NV_COUNT(ending));
    for (size_t i = 0; i < NV_COUNT(ending); i++)
        filter->bf_insns[length++] = ending[i];
    filter->bf_len = length;
}

static unsigned compare_on_packets(uint64_t *seed, const struct bpf_program *filter,
                                   struct engine *engine) {
    unsigned matches = 0;
    for (int round = 0; round < PACKETS; round++) {
        uint8_t bytes[LONGEST_PACKET];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)random_operand(seed);
        uint32_t length = random_below(seed, sizeof bytes);
        uint32_t cut = random_below(seed, 3);
        struct nv_packet *packet =
            packet_create(bytes, length, random_below(seed, 300), 1 + random_below(seed, 9));
        packet->meta.cut_bytes = cut;
        nv_buffer outcome = {0};
        engine_run(engine, packet, &outcome);
        bool expected = bpf_filter(filter->bf_insns, bytes, length + cut, length) != 0;
        assert_memory_equal(outcome.items, expected ? "1:" : "0:", 2);
        matches += expected;
        nv_buffer_free(&outcome);
    }
    return matches;
}

static void test_engines_agree_with_libpcap(void **state) {
    (void)state;
    uint64_t seed = 1;
    unsigned matches = 0;
    for (int round = 0; round < PROGRAMS; round++) {
        struct bpf_insn insns[2 * LONGEST_PROGRAM];
        struct bpf_program filter = {.bf_insns = insns};
        random_program(&seed, &filter);
        struct netil_module module;
        struct ir_program program = {0};
        struct nv_error error;
        netil_module_init(&module, "filter");
        if (!cbpf_translate(&filter, &module, &error) || !netil_lower(&module, &program, &error))
            fail_msg("program %d: %s", round, error.message);
        program.shape.packets_may_be_cut = true;
        struct engine engine;
        engine_create(&engine, &program, round % COMPILED_EVERY == 0);
        matches += compare_on_packets(&seed, &filter, &engine);
        engine_destroy(&engine);
        ir_program_free(&program);
        netil_module_free(&module);
    }
    assert_in_range(matches, PROGRAMS * PACKETS / 5, PROGRAMS * PACKETS * 4 / 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_engines_agree_with_libpcap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
