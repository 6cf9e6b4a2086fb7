/*
 * Seeded random programs that look up, insert and delete in real tables. At every burst size, on
 * both engines, a batched program must do exactly what the unbatched one does on single packets.
 */
#include "builtin.h"
#include "harness.h"
#include "interp/interp.h"
#include "lang/netil/module.h"

#include <rte_eal.h>
#include <stdlib.h>

enum {
    PROGRAMS = 24,
    PACKETS = 192,
    HALF = PACKETS / 2,
    PACKET_SIZE = 64,
    COPROCESSORS = 3,
};

static const struct {
    const struct netvm_coprocessor *descriptor;
    const char *parameters;
} kinds[COPROCESSORS] = {
    {&nv_exact_coprocessor, "{\"key_words\": 2, \"value_words\": 1, \"capacity\": 12}"},
    {&nv_lookup_coprocessor, "{\"capacity\": 12}"},
    {&nv_conntrack_coprocessor, "{\"capacity\": 12}"},
};
static struct netvm_shape shapes[COPROCESSORS];
static void *settings[COPROCESSORS];

#define PICK(seed, ...)                                                                            \
    ((const char *[]){__VA_ARGS__}[random_below(seed, NV_COUNT(((const char *[]){__VA_ARGS__})))])

/* Most of these a stage can foresee; the last few it cannot. */
static const char *value(uint64_t *seed) {
    return PICK(seed, "push 44 upload.8", "push 45 upload.8", "push 62 upload.8", "push 1",
                "locload 0", "copro.in e, 2 push 3 and", "copro.in e, 3", "copro.in l, 1",
                "copro.in c, 0", "push 0 umload.8 push 3 and", "rnd push 1 and",
                "push 1 push 0 sadd.32 push 1 and");
}

static void statement(uint64_t *seed, unsigned *labels, int depth, nv_buffer *text) {
    unsigned label = (*labels)++;
    const char *first = value(seed);
    const char *second = value(seed);
    switch (random_below(seed, depth ? 12 : 9)) {
    case 0:
    case 1:
        nv_buffer_printf(text, "%s copro.out e, 0 %s %s copro.invoke e, 0\n", first, second,
                         PICK(seed, "copro.out e, 1", "copro.out e, 1", "pop"));
        break;
    case 2:
        /* Insert on a miss, as a NAT hands out ports. */
        nv_buffer_printf(
            text,
            "%s copro.out e, 0 copro.invoke e, 0 copro.in e, 3 j.ne L%u push 0 umload.8 "
            "inc1 dup push 0 mstore.8 copro.out e, 2 copro.invoke e, 1 L%u:\n",
            first, label, label);
        break;
    case 3:
        nv_buffer_printf(text, "%s copro.out l, 0 copro.invoke l, 1 copro.invoke l, 3 %s %s\n",
                         first, PICK(seed, "", "pbl copro.out l, 0 copro.invoke l, 2"),
                         PICK(seed, "copro.invoke l, 4", "copro.invoke l, 4", ""));
        break;
    case 4:
        nv_buffer_printf(text, "copro.invoke c, %s\n", PICK(seed, "0", "1", "1 copro.invoke c, 3"));
        break;
    case 5:
        nv_buffer_printf(text, "%s %s\n", first,
                         PICK(seed, "locstore 0", "push 44 pstore.8", "push 35 pstore.8"));
        break;
    case 6:
        nv_buffer_printf(text, "copro.invoke %s\n", PICK(seed, "e, 2", "e, 2", "e, 1", "l, 4"));
        break;
    case 7:
    case 8:
        nv_buffer_printf(text, "%s push 3 jcmp.neq L%u %s L%u:\n", first, label,
                         PICK(seed, "ret", "pkt.senddup out", "copro.invoke e, 3",
                              "copro.invoke l, 0", "push 99 upload.8 pop", "push 64 exbuf.create"),
                         label);
        break;
    case 9:
        nv_buffer_printf(text, "push 2 L%u:\n", label);
        statement(seed, labels, depth - 1, text);
        nv_buffer_printf(text, "dec1 dup j.ne L%u pop\n", label);
        break;
    default:
        nv_buffer_printf(text, "%s switch 1: 0: L%u\n", first, label);
        statement(seed, labels, depth - 1, text);
        nv_buffer_printf(text, "L%u:\n", label);
    }
}

static void write_table_user(uint64_t seed, nv_buffer *text) {
    nv_buffer_printf(text, "segment .push .locals 1 pop\n");
    unsigned labels = 0;
    for (uint32_t left = 2 + random_below(&seed, 7); left; left--)
        statement(&seed, &labels, 2, text);
    nv_buffer_printf(text, "copro.in e, 2 push 0 pstore.8 copro.in e, 3 push 1 pstore.8 "
                           "copro.in l, 0 push 2 pstore.8 copro.in l, 1 push 3 pstore.8 "
                           "copro.in c, 0 push 4 pstore.8 copro.in c, 1 push 5 pstore.8 "
                           "pkt.send out ends");
}

/* Mostly steps that a bookmark can skip. An unused load may fault, and must not be lost. */
static void parsing_step(uint64_t *seed, unsigned label, nv_buffer *text) {
    const char *operand =
        PICK(seed, "push 44 upload.8", "push 45 upload.8", "push 62 upload.8", "locload 1",
             "locload 2", "pbl", "push 0 umload.8", "push 29 upload.8 umload.8", "push 1 uiload.8");
    uint32_t local = random_below(seed, 3);
    switch (random_below(seed, 16)) {
    case 0:
    case 1:
        nv_buffer_printf(text, "%s\n",
                         PICK(seed, "push 35 upload.8 push 61 add upload.8 pop",
                              "pbl push 45 upload.8 locload 0 or div pop", "locload 1 mprefetch"));
        break;
    case 2:
        nv_buffer_printf(text, "%s\n",
                         PICK(seed, "push 1 push 0 sadd.32 locstore 1",
                              "locload 0 push 44 pstore.8", "copro.in e, 2 locstore 2",
                              "locload 0 push 0 mstore.8", "locload 0 push 1 istore.8"));
        break;
    case 3:
    case 4:
    case 5:
        nv_buffer_printf(text, "%s push 2 jcmp.neq L%u push 29 upload.8 locstore %u L%u:\n",
                         operand, label, local, label);
        break;
    default:
        nv_buffer_printf(text, "%s locload %u add push 3 and locstore %u\n", operand, local, local);
    }
}

/* Where a bookmark can be left, and then what may void the others or end the burst early. */
static void ending(uint64_t *seed, unsigned label, nv_buffer *text) {
    nv_buffer_printf(
        text, "%s\n",
        PICK(seed, "locload 0 copro.out e, 0 locload 1 copro.out e, 1 copro.invoke e, 0",
             "locload 0 copro.out e, 0 push 1 copro.out e, 1 copro.invoke e, 0 locload 2 "
             "copro.out e, 2 copro.invoke e, 1",
             "locload 1 mprefetch locload 1 umload.8 push 3 pstore.8",
             "copro.invoke c, 1 copro.in c, 0 push 3 pstore.8"));
    nv_buffer_printf(text, "%s\n", PICK(seed, "", "", "pkt.senddup out pkt.senddup out"));
    nv_buffer_printf(text,
                     "push 29 upload.8 j.ne L%u %s\n"
                     "L%u: locload 0 push 0 pstore.8 locload 2 push 1 pstore.8\n"
                     "copro.in e, 2 push 2 pstore.8 pkt.send out\n",
                     label,
                     PICK(seed, "push 45 upload.8 push 0 mstore.8", "push 44 push 0 push 2 pdcopy",
                          "cold push 45 upload.8 locload 0 mstore.8"),
                     label);
}

/* Each input parses in its own way before it looks up, and some packets change what is parsed. */
static void write_parser(uint64_t seed, nv_buffer *text) {
    nv_buffer_printf(text,
                     "segment .ports push_input first, second push_output out ends\n"
                     "segment .push .locals 3 %s\n",
                     PICK(&seed, "pop", "j.ne port1", "dup locstore 2 j.eq port1",
                          "switch 2: 0: port0 1: port1", "switch 3: 0: port1 1: port1 9: port0"));
    for (unsigned port = 0, label = 0; port < 2; port++) {
        nv_buffer_printf(text, "port%u:\n", port);
        for (uint32_t left = 5 + random_below(&seed, 4); left; left--)
            parsing_step(&seed, label++, text);
        if (random_below(&seed, 2)) {
            unsigned other = label++;
            nv_buffer_printf(text, "push 44 upload.8 push 2 jcmp.l L%u\n", other);
            ending(&seed, label++, text);
            nv_buffer_printf(text, "L%u:\n", other);
            parsing_step(&seed, label++, text);
        }
        ending(&seed, label++, text);
    }
    nv_buffer_printf(text, "ends");
}

typedef void writer(uint64_t seed, nv_buffer *text);

static void build(writer *write, uint64_t seed, bool batched, struct ir_program *program) {
    nv_buffer text = {0};
    nv_buffer_printf(&text, "segment .metadata .datamem_size 4 .use_coprocessor e .use_coprocessor "
                            "l .use_coprocessor c ends segment .init set.share 4 ends\n");
    write(seed, &text);
    struct netil_module module;
    struct nv_error error;
    netil_module_init(&module, "random");
    bool built = netil_assemble(text.items, text.count, &module, &error);
    for (int i = 0; built && i < COPROCESSORS; i++)
        module.coprocessors.items[i].shape = &shapes[i];
    if (!built || !netil_lower(&module, program, &error) || (batched && !ir_batch(program, &error)))
        fail_msg("%s", error.message);
    netil_module_free(&module);
    nv_buffer_free(&text);
}

/* UDP in a few flows, so that one burst holds several packets of a new one. */
static struct nv_packet *random_packet(uint64_t *seed) {
    uint8_t bytes[PACKET_SIZE] = {[12] = 8, [14] = 0x45, [17] = 50, [23] = 17, [39] = 30};
    const int varied[] = {29, 35, 44, 45, 62};
    for (size_t i = 0; i < NV_COUNT(varied); i++)
        bytes[varied[i]] = (uint8_t)random_below(seed, 4);
    uint32_t length = random_below(seed, 16) ? PACKET_SIZE : 36 + random_below(seed, 27);
    return packet_create(bytes, length, random_below(seed, 8) ? PACKET_SIZE : 45, 7);
}

/* Returns how many calls were looked up ahead. */
static uint64_t run(const struct ir_program *program, bool compiled, uint32_t burst,
                    nv_buffer *outcome) {
    struct engine engine;
    struct nv_attachment attachments[COPROCESSORS];
    struct netvm_message message;
    engine_create(&engine, program, compiled);
    for (int i = 0; i < COPROCESSORS; i++) {
        struct netvm_state *state = kinds[i].descriptor->create(settings[i], 0, &message);
        assert_non_null(state);
        attachments[i] = (struct nv_attachment){kinds[i].descriptor, &shapes[i], state, state};
    }
    nv_machine_attach(&engine.machine, attachments);
    uint64_t seed = 1;
    nv_buffer dropped = {0};
    for (uint32_t done = 0, count; done < PACKETS; done += count) {
        struct nv_packet *packets[NV_BURST];
        count = NV_MIN(NV_MIN(burst, engine.machine.burst_limit), HALF - done % HALF);
        for (uint32_t i = 0; i < count; i++)
            packets[i] = random_packet(&seed);
        bool has_second_input = program->ports.count > 2;
        for (uint32_t left = count; left; left = engine.machine.unhandled) {
            engine.machine.unhandled = 0;
            nv_machine_push(&engine.machine, packets + count - left, left,
                            has_second_input && done >= HALF);
            engine_empty_lane(&engine, IR_DROP_LANE, &dropped);
            engine_empty_lane(&engine, IR_DROP_LANE + 1, outcome);
        }
    }
    nv_buffer_append(outcome, dropped.items, dropped.count);
    nv_buffer_free(&dropped);
    nv_buffer_append(outcome, engine.machine.memories[IR_DATA], program->shape.data_size);
    nv_buffer_append(outcome, engine.machine.drops, program->reasons.count * sizeof(uint64_t));
    uint64_t prepared = 0;
    for (uint32_t i = 0; i < program->sites.count; i++)
        prepared += engine.machine.sites[i].prepared;
    for (int i = 0; i < COPROCESSORS; i++) {
        uint64_t counters[NETVM_MAX_COUNTERS] = {0};
        kinds[i].descriptor->add_counters(attachments[i].state, counters);
        nv_buffer_append(outcome, counters, sizeof counters);
        kinds[i].descriptor->destroy(attachments[i].state);
    }
    engine_destroy(&engine);
    return prepared;
}

/* What the programs came to. */
struct tally {
    uint64_t prepared;
    uint32_t marks_at_prefetch, marks_at_call[IR_ADVISE + 1];
};

static void count_marks(const struct ir_program *program, struct tally *tally) {
    nv_each (insn, &program->code) {
        if (insn->op == IR_MARK && insn[1].op == IR_PREFETCH)
            tally->marks_at_prefetch++;
        else if (insn->op == IR_MARK)
            tally->marks_at_call[program->sites.items[insn[1].immediate].batching]++;
    }
}

static struct tally compare(writer *write) {
    struct tally tally = {0};
    for (uint64_t seed = 0; seed < PROGRAMS; seed++) {
        struct ir_program plain = {0};
        struct ir_program batched = {0};
        nv_buffer expected = {0};
        build(write, seed, false, &plain);
        build(write, seed, true, &batched);
        count_marks(&batched, &tally);
        assert_int_equal(run(&plain, false, 1, &expected), 0);
        for (uint32_t variant = 0; variant < 2 * NV_BURST; variant++) {
            nv_buffer outcome = {0};
            tally.prepared += run(&batched, variant % 2, 1 + variant / 2, &outcome);
            if (outcome.count != expected.count ||
                memcmp(outcome.items, expected.items, expected.count) != 0)
                fail_msg("program %u differs at bursts of %u, %s", (unsigned)seed, 1 + variant / 2,
                         variant % 2 ? "compiled" : "interpreted");
            nv_buffer_free(&outcome);
        }
        nv_buffer_free(&expected);
        ir_program_free(&plain);
        ir_program_free(&batched);
    }
    return tally;
}

static void test_batched_and_unbatched_agree(void **state) {
    (void)state;
    assert_true(compare(write_table_user).prepared > PROGRAMS * NV_BURST * PACKETS);
}

static void test_bookmarks_change_nothing(void **state) {
    (void)state;
    struct tally tally = compare(write_parser);
    assert_true(tally.marks_at_prefetch >= 3);
    assert_true(tally.marks_at_call[IR_BULK] >= 3);
    assert_true(tally.marks_at_call[IR_ADVISE] >= 3);
}

int main(int argc, char **argv) {
    (void)argc;
    char *eal[] = {argv[0], "--no-huge", "--no-pci", "--no-shconf", "--no-telemetry"};
    struct netvm_message message;
    if (rte_eal_init(NV_COUNT(eal), eal) < 0)
        return EXIT_FAILURE;
    for (int i = 0; i < COPROCESSORS; i++)
        settings[i] = kinds[i].descriptor->configure(kinds[i].parameters, "", &shapes[i], &message);
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_batched_and_unbatched_agree),
                                       cmocka_unit_test(test_bookmarks_change_nothing)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rte_eal_cleanup();
    return failures;
}
