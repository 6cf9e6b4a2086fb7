/* A config, and the file `data` for it to name: routes, rules, patterns, a profile or a capture. */
#include "rig.h"

enum {
    MOST_RUN = 3 /* NetPEs of one config */
};

/* For a config to give any coprocessor, without the time that a stock function takes to compile. */
static const char plain[] = "segment .metadata .use_coprocessor table ends\n"
                            "segment .push pop copro.invoke table, 0 pkt.send out ends\n";

void fuzz_config(struct span input) {
    static const atomic_bool never;
    put_file("plain.netil", (struct span){plain, strlen(plain)});
    put_file("input.json", next_part(&input));
    put_file("data", next_part(&input));
    nv_buffer assignment = {0};
    nv_buffer_append(&assignment, input.bytes, input.size);
    struct nv_graph graph = {.stopping = &never};
    struct nv_error error = {0};
    if (nv_graph_load_config(&graph, "input.json", &assignment.items,
                             strchr(assignment.items, '=') != NULL, &error) &&
        nv_graph_finish(&graph, NV_TO_CHECK, &error)) {
        json_decref(nv_graph_describe(&graph, NULL, NULL));
        int run = 0;
        nv_each (node, &graph.nodes) {
            if ((*node)->is_port || (*node)->queue_capacity || run++ >= MOST_RUN)
                continue;
            struct rig rig = rig_for(*node);
            rig_run(&rig, (struct span){"", 0}, false);
        }
    } else {
        check_refusal(&error);
    }
    nv_graph_free(&graph);
    nv_buffer_free(&assignment);
}
