/* The compiler's process: a request on stdin, its output on stdout. See jit/jit.h. */
#include "base/file.h"
#include "base/log.h"
#include "ir/serialize.h"
#include "jit/llvm/backend.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MAX_REQUEST_BYTES = 256 << 20,
    MAX_CPU_SECONDS = 120,
};

static bool serve(nv_buffer *request, struct ir_program *program, nv_buffer *output,
                  struct nv_error *error) {
    if (isatty(STDIN_FILENO))
        return nv_fail(error, "netvm runs this program itself; use `netvm compile`");
    int cause = nv_read_all(STDIN_FILENO, MAX_REQUEST_BYTES, request);
    if (cause)
        return nv_fail(error, "cannot read the request: %s", strerror(cause));
    struct nv_wire_reader in = {.bytes = request->items, .size = request->count};
    enum nv_jit_output kind = nv_wire_get_at_most(&in, NV_JIT_ASSEMBLY);
    char target[NV_NAME_SIZE];
    nv_wire_get_string(&in, target, sizeof target);
    if (*target && !nv_target_named(target))
        return nv_fail(error, "the request comes from another build of netvm");
    return ir_deserialize(&in, program, error) &&
           nv_llvm_compile(program, nv_target_named(target), kind, output, error) &&
           nv_file_write("-", output->items, output->count, error);
}

int main(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CPU, &(struct rlimit){MAX_CPU_SECONDS, MAX_CPU_SECONDS + 1});
    nv_buffer request = {0};
    nv_buffer output = {0};
    struct ir_program program = {0};
    struct nv_error error;
    bool served = serve(&request, &program, &output, &error);
    if (!served)
        nv_log("%s", error.message);
    nv_buffer_free(&request);
    nv_buffer_free(&output);
    ir_program_free(&program);
    return !served;
}
