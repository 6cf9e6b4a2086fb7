/* describe CONFIG.json: writes the IR of each NetPE as it would run, for runner.c. */
#include "base/file.h"
#include "graph/precompiled.h"
#include "ir/serialize.h"

#include <err.h>

static void describe(const struct nv_node *node, nv_buffer *out) {
    nv_wire_put_string(out, node->name);
    ir_serialize(&node->program, out);
    nv_each (reason, &node->program.reasons) {
        char name[2 * NV_NAME_SIZE];
        ir_name_reason(&node->program, reason, name);
        nv_wire_put_string(out, name);
    }
}

int main(int argc, char **argv) {
    static const atomic_bool never;
    struct nv_graph graph = {.stopping = &never};
    struct nv_error error = {.message = "usage: describe CONFIG.json"};
    nv_buffer out = {0};
    if (argc != 2 || !nv_graph_load_config(&graph, argv[1], NULL, 0, &error) ||
        !nv_graph_finish(&graph, NV_TO_CHECK, &error))
        errx(1, "%s", error.message);
    nv_each (node, &graph.nodes)
        if (nv_node_has_code(*node))
            describe(*node, &out);
    if (!nv_file_write("-", out.items, out.count, &error))
        errx(1, "%s", error.message);
    nv_buffer_free(&out);
    nv_graph_free(&graph);
    return 0;
}
