/* The steps of nv_graph_finish() that other files take. */
#pragma once

#include "graph/graph.h"

bool nv_graph_check_outputs(const struct nv_graph *graph, enum nv_finish_purpose purpose,
                            struct nv_error *error);
bool nv_graph_open_inputs(struct nv_graph *graph, enum nv_finish_purpose purpose,
                          struct nv_error *error);

/* Compiles each filter, and sets each output's format, for the packets that can reach it. */
bool nv_graph_apply_link_types(struct nv_graph *graph, struct nv_error *error);

/* Gives ports and queues their lcores, and checks that each pull link stays on one. */
bool nv_graph_place(struct nv_graph *graph, struct nv_error *error);

/* Decides what it takes for a replay to be repeatable. */
void nv_graph_plan_replay(struct nv_graph *graph);
