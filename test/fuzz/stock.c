/* Packets into the stock functions. An input's first byte picks one, and the engines. */
#include "graph/coprocessors.h"
#include "rig.h"

enum {
    ON_BOTH_ENGINES = 0x80,
    MOST_FUNCTIONS = 32,
};

static struct function {
    struct nv_graph graph;
    struct rig rig;
} functions[MOST_FUNCTIONS];

/* libFuzzer follows only the interpreter's own branches. These show it those of the program. */
__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t branches[1 << 16];

__attribute__((no_sanitize_address)) static void note_branch(void *context,
                                                             const struct ir_insn *insn) {
    static bool follows_jump;
    const struct rig *rig = context;
    const struct ir_program *program = &rig->node->program;
    if (follows_jump)
        branches[(program->code.count * 7919 + (insn - program->code.items)) % sizeof branches] = 1;
    follows_jump = ir_ops[insn->op].traits & IR_JUMPS;
}

static void load(struct function *function, const json_t *entry) {
    struct nv_graph *graph = &function->graph;
    struct nv_error error;
    require(nv_graph_add_entry(graph, "pes", "pe", entry, &error) &&
                ir_batch(&graph->nodes.items[0]->program, &error) &&
                nv_graph_finish_coprocessors(graph, &error),
            "%s", error.message);
    function->rig = (struct rig){.node = graph->nodes.items[0],
                                 .init_budget = IR_INIT_BUDGET,
                                 .must_not_fault = true,
                                 .observe = note_branch,
                                 .reuses_states = true};
}

void fuzz_stock(struct span input) {
    static json_t *entries;
    if (!entries)
        entries = json_load_file(FUZZ_FOLDER "/stock.json", 0, NULL);
    size_t count = json_array_size(entries);
    require(count && count <= MOST_FUNCTIONS, "cannot use stock.json");
    if (!input.size)
        return;
    bool compares = *input.bytes & ON_BOTH_ENGINES;
    size_t number = (*input.bytes & (ON_BOTH_ENGINES - 1)) % count;
    struct function *function = &functions[number];
    if (!function->rig.node)
        load(function, json_array_get(entries, number));
    if (compares && !function->rig.code.mapping)
        rig_compile(&function->rig);
    rig_run(&function->rig, (struct span){input.bytes + 1, input.size - 1}, compares);
}
