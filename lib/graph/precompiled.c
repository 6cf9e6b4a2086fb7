#include "graph/precompiled.h"

#include "base/log.h"

bool nv_node_load_object(struct nv_node *node, const struct nv_load_options *options,
                         struct nv_error *error) {
    const char *path = node->program_path;
    netil_module_init(&node->module, path);
    const struct nv_object *object = node->object = nv_object_read(path, error);
    if (!object)
        return false;
    if (object->form != NV_BYTECODE)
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
        nv_error_set(cause,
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
