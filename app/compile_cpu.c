/* `netvm compile` for a CPU. */
#include "compile.h"
#include "jit/jit.h"

#include <sys/utsname.h>

bool compile_for_cpu(const struct compile_request *request, nv_buffer *output,
                     struct nv_error *error) {
    struct utsname host = {0};
    uname(&host);
    if (request->target && strcmp(request->target, host.machine) != 0)
        return nv_fail(error, "--target %s: this version compiles only for its host, %s",
                       request->target, host.machine);
    struct nv_graph graph = {0};
    const struct nv_node *node = load_alone(&graph, request->path, request->netpdl, error);
    enum nv_jit_output kind = request->form == FORM_OBJECT ? NV_JIT_OBJECT : NV_JIT_ASSEMBLY;
    bool compiled = node && nv_jit_compile(&node->program, kind, output, error);
    nv_graph_free(&graph);
    return compiled;
}
