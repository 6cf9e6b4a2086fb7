#include "graph/precompiled.h"

#include "base/file.h"
#include "base/log.h"
#include "base/wire.h"
#include "graph/xdp_objects.h"

bool nv_node_store_program(const struct nv_node *node, const struct nv_load_options *options,
                           struct nv_object *object, struct nv_error *error) {
    object->form = node->ebpf ? NV_EBPF : NV_BYTECODE;
    if (node->object) {
        nv_buffer_append(&object->program, node->object->program.items,
                         node->object->program.count);
        return !options->entry || nv_fail(error, "%s: its entry is built in", node->program_path);
    }
    if (!node->ebpf) {
        netil_write_bytecode(&node->module, &object->program);
        return true;
    }
    nv_buffer file = {0};
    bool is_read = nv_file_read(node->program_path, NV_MAX_SOURCE_BYTES, &file, error);
    nv_wire_put_string(&object->program, options->entry ? options->entry : "");
    nv_wire_put_bytes(&object->program, file.items, file.count);
    nv_buffer_free(&file);
    return is_read;
}

static bool load_ebpf(struct nv_node *node, const struct nv_load_options *given,
                      struct nv_error *error) {
    struct nv_load_options options = given ? *given : (struct nv_load_options){0};
    const nv_buffer *stored = &node->object->program;
    struct nv_wire_reader in = {.bytes = stored->items, .size = stored->count};
    char entry[NV_NAME_SIZE];
    uint32_t size;
    nv_wire_get_string(&in, entry, sizeof entry);
    const char *bytes = nv_wire_get_bytes(&in, &size);
    if (!options.entry && *entry)
        options.entry = entry;
    return nv_node_lower_xdp(node, bytes, size, &options, error);
}

bool nv_node_load_object(struct nv_node *node, const struct nv_load_options *options,
                         struct nv_error *error) {
    const char *path = node->program_path;
    netil_module_init(&node->module, path);
    const struct nv_object *object = node->object = nv_object_read(path, error);
    if (!object)
        return false;
    if (object->form == NV_EBPF)
        return load_ebpf(node, options, error);
    if (object->form == NV_NO_PROGRAM)
        return nv_fail(error,
                       "%s: this object was compiled from a config; name it there, as "
                       "\"runtime\": {\"code\": ...}",
                       path);
    if (options && json_object_size(options->params))
        return nv_fail(error,
                       "%s: an object has its parameters built in; to set them, name the source "
                       "here and compile the config",
                       options->params_place);
    return netil_read_bytecode(object->program.items, object->program.count, &node->module, error);
}

bool nv_graph_load_object(struct nv_graph *graph, struct nv_error *error) {
    if (!graph->object_path || (graph->object = nv_object_read(graph->object_path, error)))
        return true;
    nv_error_prefix(error, "runtime.code");
    return nv_graph_fail(graph, error);
}

static const struct nv_image *look_in(const struct nv_object *object, const struct nv_node *node,
                                      struct nv_error *cause) {
    if (!object || !nv_object_runs_here(object, cause))
        return NULL;
    const struct nv_image *image = nv_object_find(object, &node->program);
    if (!image)
        nv_error_set(
            cause,
            object->form == NV_NO_PROGRAM
                ? "%s: it has no code for this NetPE as it is now; compile the config again"
                : "%s: it has no code for these links and settings; compile the config",
            object->path);
    return image;
}

const struct nv_image *nv_graph_find_image(const struct nv_graph *graph, const struct nv_node *node,
                                           struct nv_error *cause) {
    *cause = (struct nv_error){0};
    const struct nv_image *image = look_in(node->object, node, cause);
    return image ? image : look_in(graph->object, node, cause);
}

void nv_graph_check_images(const struct nv_graph *graph) {
    struct nv_error cause;
    nv_each (node, &graph->nodes)
        if (nv_node_has_code(*node) && !nv_graph_find_image(graph, *node, &cause) && *cause.message)
            nv_warn("'%s' would not run precompiled: %s", (*node)->name, cause.message);
}
