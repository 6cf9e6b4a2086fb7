/* Serving other processes: one worker plays the VI NIC, and the control thread the kernel agent. */
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "ports/socket.h"
#include "runtime/runtime.h"
#include "vi/agent.h"

static_assert((int)NV_MAX_NODES <= NV_VI_MAX_PROVIDERS, "every port can be a provider");

struct nv_vi_agent *nv_pipeline_agent(const struct nv_pipeline *pipeline) {
    return pipeline->agent;
}

static bool create_agent(struct nv_pipeline *pipeline, struct nv_error *error) {
    const struct nv_graph *graph = pipeline->graph;
    char *path = graph->vi.path ? nv_path_beside(graph->config_path, graph->vi.path) : NULL;
    if (graph->vi.path && !path)
        return nv_fail_memory(error);
    pipeline->agent = nv_vi_agent_create(pipeline->options.name, path, error);
    free(path);
    return pipeline->agent;
}

static bool borrow_agent(struct nv_pipeline *pipeline, struct nv_error *error) {
    const char *path = pipeline->graph->vi.path;
    const char *old_path = pipeline->predecessor->graph->vi.path;
    pipeline->agent = pipeline->predecessor->agent;
    return strcmp(path ? path : "", old_path ? old_path : "") == 0 ||
           nv_fail(error, "vi.path: it cannot change while applications are served; restart");
}

bool nv_applications_create(struct nv_pipeline *pipeline, struct nv_error *error) {
    const struct nv_graph *graph = pipeline->graph;
    bool can_serve = pipeline->options.may_serve && !graph->replays;
    if (!can_serve && nv_json_get(graph->config, "vi"))
        nv_warn("vi: only `netvm run` serves applications, and not while it only reads captures");
    if (!can_serve || !graph->vi.is_wanted)
        return true;
    bool has_earlier = pipeline->predecessor && pipeline->predecessor->agent;
    if (!(has_earlier ? borrow_agent(pipeline, error) : create_agent(pipeline, error)))
        return nv_graph_fail(graph, error);
    pipeline->workers[graph->vi.lcore]->nic = nv_vi_agent_nic(pipeline->agent);
    return true;
}

void nv_applications_adopt(struct nv_pipeline *pipeline) {
    struct nv_vi_provider *providers[NV_MAX_NODES];
    uint32_t count = 0;
    nv_each (node, &pipeline->graph->nodes) {
        const struct nv_port_slot *slot = &pipeline->ports[(*node)->index];
        if (nv_node_is(*node, NV_PORT_SOCKET))
            nv_socket_set_links(slot->port, (*node)->receives, slot->servers);
        if (slot->port && slot->port->provider)
            providers[count++] = slot->port->provider;
    }
    if (!pipeline->agent)
        return;
    if (pipeline->predecessor)
        pipeline->predecessor->agent = NULL;
    struct nv_vi_nic *nic = nv_vi_agent_nic(pipeline->agent);
    uint32_t mib = pipeline->graph->vi.memory_mib;
    nic->memory_limit = (size_t)(mib ? mib : NV_VI_DEFAULT_MEMORY_MIB) << 20;
    nv_vi_set_providers(nic, providers, count);
}

static bool owns_agent(const struct nv_pipeline *pipeline) {
    return pipeline->agent && !(pipeline->predecessor && pipeline->predecessor->agent);
}

void nv_applications_stop(struct nv_pipeline *pipeline) {
    if (owns_agent(pipeline))
        nv_vi_set_providers(nv_vi_agent_nic(pipeline->agent), NULL, 0);
}

void nv_applications_destroy(struct nv_pipeline *pipeline) {
    if (owns_agent(pipeline))
        nv_vi_agent_destroy(pipeline->agent);
}

uint32_t nv_serve_applications(struct nv_worker *worker) {
    const struct nv_pipeline *pipeline = worker->pipeline;
    bool is_stopping = atomic_load_explicit(pipeline->options.stopping, memory_order_relaxed);
    uint32_t done = is_stopping && pipeline->halting ? 0 : nv_vi_poll(worker->nic, !is_stopping);
    if (done)
        nv_end_burst(worker, &worker->nic_meter, NV_MIN(done, NV_BURST), NV_BURST);
    return done;
}
