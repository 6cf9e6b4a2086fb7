/* The way in for libFuzzer. NETVM_FUZZ_TARGET names the target; paths must be absolute. */
#include "fuzz.h"
#include "jit/llvm/backend.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

bool compile_natively(const struct ir_program *program, nv_buffer *object, struct nv_error *error) {
    return nv_llvm_compile(program, NULL, NV_JIT_OBJECT, object, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const struct target *target;
    if (!target) {
        target = find_target(getenv("NETVM_FUZZ_TARGET"));
        require(target, "NETVM_FUZZ_TARGET names no target");
        enter_sandbox();
    }
    target->run((struct span){(const char *)bytes, size});
    return 0;
}
