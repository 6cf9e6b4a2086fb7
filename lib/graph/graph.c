#include "graph/graph.h"

#include "base/file.h"
#include "base/text.h"
#include "graph/coprocessors.h"
#include "graph/precompiled.h"
#include "graph/xdp_objects.h"
#include "lang/load.h"
#include "lang/netpfl/rules.h"
#include "maps/maps.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void free_spec(const struct nv_port_spec *spec) {
    nv_reader_close(spec->capture.reader);
    free(spec->capture.read_path);
    free(spec->capture.write_path);
    free(spec->interface.name);
    free(spec->device.devargs);
    nv_profile_free(&spec->generator);
}

void nv_node_free(struct nv_node *node) {
    nv_maps_destroy(node->maps);
    ebpf_close(node->ebpf);
    json_decref(node->entry);
    free_spec(&node->port);
    netil_module_free(&node->module);
    ir_program_free(&node->program);
    free(node->terminals.items);
    free(node->program_path);
    free(node->filter);
    nv_object_free(node->object);
    free(node->netpdl_path);
    netpfl_free(node->rules);
    free(node);
}

void nv_graph_free(struct nv_graph *graph) {
    nv_each (node, &graph->nodes)
        if (!(*node)->outlives_graph)
            nv_node_free(*node);
    if (graph->config)
        free((char *)graph->config_path);
    json_decref(graph->config);
    free(graph->object_path);
    nv_object_free(graph->object);
    nv_graph_free_coprocessors(graph);
    free(graph->nodes.items);
    *graph = (struct nv_graph){0};
}

bool nv_graph_fail(const struct nv_graph *graph, struct nv_error *error) {
    return graph->config_path && nv_fail_in(error, "%s", graph->config_path);
}

static bool fail_at(const struct nv_graph *graph, bool is_port, const char *name, const char *key,
                    struct nv_error *error) {
    if (graph->is_implied)
        return false;
    nv_error_prefix(error, "%s.%.128s%s%s", is_port ? "ports" : "pes", name, key ? "." : "",
                    key ? key : "");
    return nv_graph_fail(graph, error);
}

bool nv_node_fail(const struct nv_graph *graph, const struct nv_node *node, const char *key,
                  struct nv_error *error) {
    return fail_at(graph, node->is_port, node->name, key, error);
}

struct nv_node *nv_graph_find(const struct nv_graph *graph, const char *name) {
    nv_each (node, &graph->nodes)
        if (strcmp((*node)->name, name) == 0)
            return *node;
    return NULL;
}

static bool check_name(const struct nv_graph *graph, const char *name, struct nv_error *error) {
    /* These characters mean something in links and in counters' names. */
    if (!*name || strlen(name) >= NV_NAME_SIZE || strpbrk(name, " ./<>") ||
        !nv_text_is_printable(name))
        return nv_fail(error,
                       "a name has 1 to %d bytes of printable text, with no space or . / < >",
                       NV_NAME_SIZE - 1);
    const struct nv_node *twin = nv_graph_find(graph, name);
    if (twin)
        return nv_fail(error, "a %s has this name already", twin->is_port ? "port" : "NetPE");
    return graph->nodes.count < NV_MAX_NODES ||
           nv_fail(error, "more ports and NetPEs than the limit of %d", NV_MAX_NODES);
}

static struct nv_node *add_node(struct nv_graph *graph, const char *name, bool is_port,
                                struct nv_error *error) {
    if (!check_name(graph, name, error)) {
        fail_at(graph, is_port, name, NULL, error);
        return NULL;
    }
    struct nv_node *node = calloc(1, sizeof *node);
    if (!node || !nv_push(&graph->nodes, node)) {
        free(node);
        nv_error_set(error, "out of memory");
        return NULL;
    }
    snprintf(node->name, sizeof node->name, "%s", name);
    node->index = graph->nodes.count - 1;
    node->is_port = is_port;
    node->replicas = 1;
    return node;
}

static void add_terminal(struct nv_node *node, const char *name, enum ir_port_kind kind) {
    struct nv_terminal terminal = {.kind = kind};
    snprintf(terminal.name, sizeof terminal.name, "%s", name);
    nv_push(&node->terminals, terminal);
}

static struct nv_node *unless_out_of_memory(struct nv_node *node, bool allocated,
                                            struct nv_error *error) {
    return (allocated && !node->terminals.failed) || nv_fail_memory(error) ? node : NULL;
}

struct nv_node *nv_graph_add_port(struct nv_graph *graph, const char *name,
                                  const struct nv_port_spec *spec, struct nv_error *error) {
    struct nv_node *node = add_node(graph, name, true, error);
    if (!node) {
        free_spec(spec);
        return NULL;
    }
    node->port = *spec;
    memcpy(node->port.name, node->name, sizeof node->name);
    if (spec->kind != NV_PORT_CAPTURE || spec->capture.write_path)
        add_terminal(node, "in", IR_PUSH_INPUT);
    if (spec->kind != NV_PORT_CAPTURE || spec->capture.read_path)
        add_terminal(node, "out", IR_PUSH_OUTPUT);
    bool has_strings = spec->kind >= NV_PORT_GENERATOR || spec->capture.read_path ||
                       spec->capture.write_path || spec->interface.name || spec->device.devargs;
    return unless_out_of_memory(node, has_strings, error);
}

static struct nv_node *lower(struct nv_node *node, struct nv_error *error) {
    if ((netil_out_of_memory(&node->module) && !nv_fail_memory(error)) ||
        (!node->ebpf && !netil_lower(&node->module, &node->program, error)))
        return NULL;
    nv_each (port, &node->program.ports)
        add_terminal(node, port->name, port->kind);
    return unless_out_of_memory(node, true, error);
}

struct nv_node *nv_graph_add_program(struct nv_graph *graph, const char *name, const char *path,
                                     const struct nv_load_options *options,
                                     const json_t *coprocessors, struct nv_error *error) {
    struct nv_node *node = add_node(graph, name, false, error);
    if (!node)
        return NULL;
    if (access(path, R_OK) != 0) {
        nv_error_set(error, "%s: cannot read: %s", path, strerror(errno));
        nv_node_fail(graph, node, "program", error);
        return NULL;
    }
    node->program_path = strdup(path);
    const char *netpdl = options ? options->netpdl : NULL;
    node->netpdl_path = netpdl ? strdup(netpdl) : NULL;
    bool loaded =
        unless_out_of_memory(node, node->program_path && (node->netpdl_path || !netpdl), error) &&
        (nv_is_native_object(path) ? nv_node_load_object(node, options, error)
         : nv_path_has_extension(path, ".o")
             ? nv_node_load_xdp(node, options, error)
             : nv_load_program(path, options, &node->module, &node->rules, error)) &&
        nv_graph_bind_coprocessors(graph, node, coprocessors, error);
    return loaded ? lower(node, error) : NULL;
}

struct nv_node *nv_graph_add_rules(struct nv_graph *graph, const char *name,
                                   struct netpfl_rules *rules, struct nv_error *error) {
    struct nv_node *node = add_node(graph, name, false, error);
    if (!node) {
        netpfl_free(rules);
        return NULL;
    }
    node->rules = rules;
    netil_module_init(&node->module, rules->source.name);
    if (netpfl_generate(rules, NETPDL_ETHERNET, &node->module, error) &&
        nv_graph_bind_coprocessors(graph, node, NULL, error))
        return lower(node, error);
    nv_node_fail(graph, node, NULL, error);
    return NULL;
}

struct nv_node *nv_graph_add_queue(struct nv_graph *graph, const char *name, uint32_t capacity,
                                   struct nv_error *error) {
    struct nv_node *node = add_node(graph, name, false, error);
    if (!node)
        return NULL;
    node->queue_capacity = capacity;
    netil_module_init(&node->module, name);
    netil_add_port(&node->module, "in", IR_PUSH_INPUT);
    netil_add_port(&node->module, "out", IR_PULL_OUTPUT);
    return lower(node, error);
}

static bool add_native_ports(struct netil_module *module, const char *const *names,
                             enum ir_port_kind kind, struct nv_error *error) {
    for (size_t i = 0; names && names[i]; i++) {
        bool valid = netil_is_name(names[i]) && strlen(names[i]) < NV_NAME_SIZE;
        for (size_t earlier = 0; earlier < i; earlier++)
            valid &= strcmp(names[earlier], names[i]) != 0;
        if (!valid)
            return nv_fail(error, "the port name '%.128s' is repeated or not an identifier",
                           names[i]);
        if (module->ports.count == IR_MAX_PORTS)
            return nv_fail(error, "more ports than the limit of %d", IR_MAX_PORTS);
        netil_add_port(module, names[i], kind);
    }
    return true;
}

struct nv_node *nv_graph_add_native(struct nv_graph *graph, const char *name,
                                    const struct netvm_native *native, struct nv_error *error) {
    struct nv_node *node = add_node(graph, name, false, error);
    if (!node)
        return NULL;
    node->native = (struct netvm_native){.handle = native->handle, .user = native->user};
    netil_module_init(&node->module, name);
    if (add_native_ports(&node->module, native->inputs, IR_PUSH_INPUT, error) &&
        add_native_ports(&node->module, native->outputs, IR_PUSH_OUTPUT, error))
        return lower(node, error);
    nv_node_fail(graph, node, NULL, error);
    return NULL;
}

struct nv_node *nv_graph_add_filter(struct nv_graph *graph, const char *name,
                                    const char *expression, struct nv_error *error) {
    struct nv_node *node = add_node(graph, name, false, error);
    if (!node)
        return NULL;
    /* It is compiled once the links show which kind of packets it will get. */
    node->filter = strdup(expression);
    add_terminal(node, "in", IR_PUSH_INPUT);
    add_terminal(node, "out", IR_PUSH_OUTPUT);
    return unless_out_of_memory(node, node->filter, error);
}

const struct nv_terminal *nv_port_output(const struct nv_node *port) {
    nv_each (terminal, &port->terminals)
        if (!ir_is_input(terminal->kind))
            return terminal;
    return NULL;
}

const struct nv_terminal *nv_first_alike(const struct nv_node *node,
                                         const struct nv_terminal *output) {
    nv_each (other, &node->terminals)
        if (output->target && other->kind == output->kind && other->target == output->target &&
            other->target_terminal == output->target_terminal)
            return other;
    return output;
}
