/* The captures of a graph: opening inputs, guarding outputs, and following link types. */
#include "graph/finish.h"

#include "base/file.h"
#include "base/log.h"
#include "base/packet.h"
#include "graph/coprocessors.h"
#include "graph/rules.h"
#include "lang/cbpf/cbpf.h"
#include "maps/maps.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool is_stream(const char *path) {
    return strcmp(path, "-") == 0;
}

static bool open_input(const struct nv_graph *graph, struct nv_node *node,
                       enum nv_finish_purpose purpose, struct nv_error *error) {
    struct nv_capture_spec *capture = &node->port.capture;
    nv_each (other, &graph->nodes) {
        const char *path = (*other)->port.capture.read_path;
        if ((*other)->index < node->index && path && is_stream(path) &&
            is_stream(capture->read_path))
            return nv_fail(error, "port '%s' reads standard input already", (*other)->name);
    }
    struct stat status;
    if (purpose == NV_TO_CHECK) {
        if (is_stream(capture->read_path))
            return true;
        bool exists = stat(capture->read_path, &status) == 0;
        if (!exists)
            nv_warn("%s does not exist yet; port '%s' is checked as Ethernet", capture->read_path,
                    node->name);
        if (!exists || S_ISFIFO(status.st_mode))
            return true;
    }
    capture->reader = nv_reader_open(capture->read_path, graph->stopping, error);
    return capture->reader != NULL;
}

bool nv_graph_open_inputs(struct nv_graph *graph, enum nv_finish_purpose purpose,
                          struct nv_error *error) {
    nv_each (node, &graph->nodes)
        if ((*node)->port.capture.read_path && !open_input(graph, *node, purpose, error))
            return nv_node_fail(graph, *node, "read", error);
    return true;
}

static bool overwrites(const char *output, const char *input) {
    return input && nv_file_same(is_stream(output) ? "/dev/stdout" : output,
                                 is_stream(input) ? "/dev/stdin" : input);
}

static bool same_output(const char *a, const char *b) {
    return (is_stream(a) && is_stream(b)) ||
           nv_file_same(is_stream(a) ? "/dev/stdout" : a, is_stream(b) ? "/dev/stdout" : b);
}

static bool spares_inputs_and_captures(const struct nv_graph *graph, const struct nv_node *writer,
                                       const char *path, struct nv_error *error) {
    bool is_input = overwrites(path, graph->config_path) || overwrites(path, graph->object_path);
    nv_each (entry, &graph->nodes) {
        const struct nv_node *node = *entry;
        const struct nv_capture_spec *capture = &node->port.capture;
        is_input |= overwrites(path, capture->read_path) || overwrites(path, node->program_path) ||
                    overwrites(path, node->port.generator.path) ||
                    overwrites(path, node->netpdl_path);
        if (node->rules)
            nv_each (part, &node->rules->database->paths)
                is_input |= overwrites(path, *part);
        if (node != writer && capture->write_path && same_output(path, capture->write_path))
            return nv_fail(error, "%s: port '%s' writes there too", path, node->name);
    }
    nv_each (coprocessor, &graph->coprocessors) {
        char *contents = nv_coprocessor_file(graph, *coprocessor);
        is_input |= overwrites(path, contents);
        free(contents);
    }
    return !is_input ||
           nv_fail(error, "%s: this output is also an input, and writing would destroy it", path);
}

bool nv_graph_check_output(const struct nv_graph *graph, const struct nv_node *writer,
                           const char *path, struct nv_error *error) {
    nv_each (coprocessor, &graph->coprocessors) {
        const char *log = (*coprocessor)->shape.output_path;
        if (log && same_output(path, log))
            return nv_fail(error, "%s: the coprocessor '%s' writes there too", path,
                           (*coprocessor)->name);
    }
    nv_each (node, &graph->nodes) {
        if (!(*node)->maps)
            continue;
        nv_each_map (map, (*node)->maps)
            if (map->path && same_output(path, map->path))
                return nv_fail(error, "%s: the map '%s' writes there too", path, map->name);
    }
    return spares_inputs_and_captures(graph, writer, path, error);
}

/* Ring buffers append too. */
static bool check_records(const struct nv_graph *graph, const struct nv_node *node,
                          enum nv_finish_purpose purpose, struct nv_error *error) {
    nv_each_map (map, node->maps) {
        bool is_harmless = !map->path || spares_inputs_and_captures(graph, NULL, map->path, error);
        if (!map->path || (is_harmless && nv_file_check_writable(map->path, error)))
            continue;
        nv_error_prefix(error, "pes.%s.maps.%s.write", node->name, map->name);
        nv_graph_fail(graph, error);
        if (purpose == NV_TO_RUN || !is_harmless)
            return false;
        nv_warn("%s", error->message);
    }
    return true;
}

/* Coprocessors append, so several may share a file. */
static bool check_logs(const struct nv_graph *graph, enum nv_finish_purpose purpose,
                       struct nv_error *error) {
    nv_each (coprocessor, &graph->coprocessors) {
        const char *path = (*coprocessor)->shape.output_path;
        if (path && !spares_inputs_and_captures(graph, NULL, path, error))
            return nv_coprocessor_fail(graph, *coprocessor, error);
        if (!path || nv_file_check_writable(path, error))
            continue;
        nv_coprocessor_fail(graph, *coprocessor, error);
        if (purpose == NV_TO_RUN)
            return false;
        nv_warn("%s", error->message);
    }
    return true;
}

bool nv_graph_check_outputs(const struct nv_graph *graph, enum nv_finish_purpose purpose,
                            struct nv_error *error) {
    if (!check_logs(graph, purpose, error))
        return false;
    nv_each (node, &graph->nodes) {
        const char *path = (*node)->port.capture.write_path;
        if ((*node)->maps && !check_records(graph, *node, purpose, error))
            return false;
        if (path && !nv_graph_check_output(graph, *node, path, error))
            return nv_node_fail(graph, *node, "write", error);
        if (!path || nv_file_check_writable(path, error))
            continue;
        nv_node_fail(graph, *node, "write", error);
        if (purpose == NV_TO_RUN)
            return false;
        nv_warn("%s", error->message);
    }
    return true;
}

static const struct nv_capture_format ethernet = {.link_type = DLT_EN10MB,
                                                  .snap_length = NV_MAX_PACKET};

static const char *link_type_name(int link_type) {
    const char *name = pcap_datalink_val_to_name(link_type);
    return name ? name : "an unknown kind of";
}

/* What arrives at a node, and the input that stands for it; NULL if nothing arrives. */
struct arrivals {
    struct nv_capture_format format;
    const struct nv_node *source;
};

static bool find_arrivals(const struct nv_graph *graph, const struct nv_node *node,
                          struct arrivals *arrivals, struct nv_error *error) {
    *arrivals = (struct arrivals){.format = ethernet};
    bool may_grow = false;
    nv_each (entry, &graph->nodes) {
        const struct nv_node *source = *entry;
        if (!nv_node_reaches(source, node))
            continue;
        may_grow |= source->needs.creates_packets || source->needs.splices;
        if (!source->receives)
            continue;
        const struct nv_capture_reader *reader = source->port.capture.reader;
        struct nv_capture_format format = reader ? nv_reader_format(reader) : ethernet;
        if (!arrivals->source)
            *arrivals = (struct arrivals){format, source};
        if (format.link_type != arrivals->format.link_type)
            return nv_fail(error,
                           "it would get %s packets from '%s' and %s packets from '%s', and takes "
                           "one link type",
                           link_type_name(arrivals->format.link_type), arrivals->source->name,
                           link_type_name(format.link_type), source->name);
        arrivals->format.snap_length = NV_MAX(arrivals->format.snap_length, format.snap_length);
        arrivals->format.nanoseconds |= format.nanoseconds;
    }
    if (may_grow)
        arrivals->format.snap_length = NV_MAX(arrivals->format.snap_length, NV_MAX_PACKET);
    return true;
}

static bool compile_filter(struct nv_node *node, const struct arrivals *arrivals,
                           struct nv_error *error) {
    struct nv_capture_reader *reader =
        arrivals->source ? arrivals->source->port.capture.reader : NULL;
    netil_module_init(&node->module, "filter");
    return cbpf_compile(node->filter, reader ? nv_reader_handle(reader) : NULL, &node->module,
                        error) &&
           netil_lower(&node->module, &node->program, error);
}

static bool apply_link_type(struct nv_graph *graph, struct nv_node *node, struct nv_error *error) {
    struct arrivals arrivals;
    if (!find_arrivals(graph, node, &arrivals, error))
        return false;
    if (node->filter)
        return compile_filter(node, &arrivals, error);
    if (node->rules)
        return nv_rules_take_link_type(graph, node, arrivals.format.link_type, error);
    node->port.capture.write_format = arrivals.format;
    bool is_wire = nv_node_is(node, NV_PORT_INTERFACE) || nv_node_is(node, NV_PORT_DEVICE);
    if (is_wire && arrivals.format.link_type != DLT_EN10MB)
        nv_warn("port '%s' sends Ethernet frames, but '%s' holds %s packets", node->name,
                arrivals.source->name, link_type_name(arrivals.format.link_type));
    return true;
}

bool nv_graph_apply_link_types(struct nv_graph *graph, struct nv_error *error) {
    nv_each (entry, &graph->nodes) {
        struct nv_node *node = *entry;
        bool cares =
            node->filter || node->rules || (node->is_port && node->port.kind <= NV_PORT_DEVICE);
        if (cares && !apply_link_type(graph, node, error))
            return nv_node_fail(graph, node, node->filter ? "filter" : NULL, error);
    }
    return true;
}
