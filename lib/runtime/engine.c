#include "runtime/engine.h"

#include "base/installation.h"
#include "base/log.h"
#include "build_options.h"
#include "graph/precompiled.h"

static bool compile_now(struct nv_pe *pe, struct nv_error *error) {
    struct nv_image image = {0};
    bool loaded = nv_jit_build(&pe->node->program, NULL, pe->worker->pipeline->options.stopping,
                               &image, error) &&
                  nv_native_code_load(&image, pe->node->name, &pe->code, error);
    nv_buffer_free(&image.bytes);
    return loaded;
}

bool nv_load_code(struct nv_pe *first, struct nv_error *error) {
    const struct nv_node *node = first->node;
    struct nv_error cause;
    const struct nv_image *image =
        nv_graph_find_image(first->worker->pipeline->graph, node, &cause);
    if (image) {
        bool loaded = nv_native_code_load(image, node->name, &first->code, error);
        first->code.is_precompiled = true;
        return loaded;
    }
    if (!*cause.message && NETVM_HAS_LLVM)
        return compile_now(first, error);
    char compiler[PATH_MAX];
    if (nv_find_compiler(compiler, error)) {
        nv_warn("'%s' is compiled anew: %s", node->name, cause.message);
        return compile_now(first, error);
    }
    nv_warn("'%s' is interpreted, which is slower: %s", node->name,
            *cause.message ? cause.message : error->message);
    return true;
}

const char *nv_engine_name(const struct nv_pe *first) {
    if (!nv_node_has_code(first->node))
        return "native";
    return !first->code.mapping ? "interp" : first->code.is_precompiled ? "object" : "jit";
}
