/* `netvm compile` for the kernel. */
#include "compile.h"
#include "xdp/xdp.h"

#include <pcap/dlt.h>

static bool check_link_types(const struct nv_graph *graph, struct nv_error *error) {
    nv_each (node, &graph->nodes) {
        const struct nv_capture_reader *reader = (*node)->port.capture.reader;
        if (!reader || nv_reader_format(reader).link_type == DLT_EN10MB)
            continue;
        nv_error_set(error, "XDP sees Ethernet frames, and this capture has other packets");
        return nv_node_fail(graph, *node, "read", error);
    }
    return true;
}

static const struct nv_node *only_netpe(const struct nv_graph *graph, struct nv_error *error) {
    const struct nv_node *found = NULL;
    uint32_t count = 0;
    nv_each (node, &graph->nodes) {
        count += !(*node)->is_port;
        found = (*node)->is_port ? found : *node;
    }
    if (count == 1)
        return found;
    nv_error_set(error, "pes: an XDP object is made of one NetPE, and this config has %u", count);
    nv_graph_fail(graph, error);
    return NULL;
}

static const struct nv_node *load(const struct compile_request *request, struct nv_graph *graph,
                                  struct nv_error *error) {
    if (!is_config(request->path))
        return load_alone(graph, request->path, &request->options, error);
    bool loaded = nv_graph_load_config(graph, request->path, request->overrides,
                                       request->override_count, error) &&
                  nv_graph_finish(graph, NV_TO_CHECK, error) && check_link_types(graph, error);
    return loaded ? only_netpe(graph, error) : NULL;
}

bool compile_for_xdp(const struct compile_request *request, nv_buffer *output,
                     struct nv_error *error) {
    static const atomic_bool never;
    struct nv_graph graph = {.stopping = &never};
    struct nv_xdp_result result = {0};
    const struct nv_node *node = load(request, &graph, error);
    bool compiled = node && nv_graph_check_output(&graph, NULL, request->output_path, error) &&
                    nv_xdp_compile(node, NULL, &result, error);
    if (compiled)
        nv_buffer_append(output, result.object.items, result.object.count);
    nv_xdp_result_free(&result);
    nv_graph_free(&graph);
    return compiled;
}
