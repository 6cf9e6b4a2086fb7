/* Runs stored inputs, each through the target that its folder names. Needs no libFuzzer. */
#include "base/file.h"
#include "fuzz.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

struct stored_case {
    const struct target *target;
    nv_buffer contents;
};

bool compile_natively(const struct ir_program *program, nv_buffer *object, struct nv_error *error) {
    return nv_jit_compile(program, NULL, NV_JIT_OBJECT, object, error);
}

int main(int argc, char **argv) {
    struct stored_case cases[argc];
    for (int i = 1; i < argc; i++) {
        char path[PATH_MAX];
        struct nv_error error;
        cases[i] = (struct stored_case){0};
        require(nv_file_read(argv[i], NV_MAX_SOURCE_BYTES, &cases[i].contents, &error), "%s",
                error.message);
        cases[i].target = realpath(argv[i], path) ? find_target(basename(dirname(path))) : NULL;
        require(cases[i].target, "%s: its folder names no target", argv[i]);
    }
    enter_sandbox();
    for (int i = 1; i < argc; i++) {
        printf("%s\n", argv[i]);
        fflush(stdout);
        cases[i].target->run((struct span){cases[i].contents.items, cases[i].contents.count});
        nv_buffer_free(&cases[i].contents);
    }
    printf("%d cases passed\n", argc - 1);
    return 0;
}
