#include "maps/maps.h"

#include "graph/graph.h"

bool nv_node_create_maps(const struct nv_graph *graph, struct nv_node *node, const json_t *entry,
                         struct nv_error *error) {
    if (!node->ebpf && nv_json_get(entry, "maps")) {
        nv_error_set(error, "only an XDP object has them");
        return nv_node_fail(graph, node, "maps", error);
    }
    if (!node->ebpf || node->maps)
        return true;
    node->maps = nv_maps_create(node->ebpf, entry, node->replicas, error);
    if (!node->maps)
        return nv_fail_in(error, "%s", node->program_path);
    if (nv_maps_configure(node->maps, graph->config_path, error))
        return true;
    nv_json_error_in(error, "pes.%s", node->name);
    return nv_graph_fail(graph, error);
}
