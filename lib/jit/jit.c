#include "jit/jit.h"

#include "base/file.h"
#include "base/installation.h"
#include "ir/serialize.h"
#include "jit/cache.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_OUTPUT_BYTES = 256 << 20,
    STANDARD_STREAMS = 3,
};

struct compiler {
    char path[PATH_MAX];
    const atomic_bool *stopping;
};

/* Returns 0 or an errno value. */
static int run_and_wait(const struct compiler *compiler, const int *streams, int *status) {
    posix_spawn_file_actions_t actions;
    int cause = posix_spawn_file_actions_init(&actions);
    if (cause)
        return cause;
    for (int fd = 0; fd < STANDARD_STREAMS && !cause; fd++)
        cause = posix_spawn_file_actions_adddup2(&actions, streams[fd], fd);
    pid_t child = 0;
    char *arguments[] = {(char *)compiler->path, NULL};
    if (!cause)
        cause = posix_spawn(&child, compiler->path, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    while (!cause) {
        if (compiler->stopping && *compiler->stopping)
            kill(child, SIGKILL);
        /* ECHILD: the application reaps its children itself, so only the output can tell. */
        if (waitpid(child, status, 0) >= 0 || errno == ECHILD)
            break;
        cause = errno == EINTR ? 0 : errno;
    }
    return cause;
}

static int read_from_start(int fd, nv_buffer *contents) {
    return lseek(fd, 0, SEEK_SET) < 0 ? errno : nv_read_all(fd, MAX_OUTPUT_BYTES, contents);
}

static bool report_failure(int status, int message_fd, struct nv_error *error) {
    nv_buffer message = {0};
    read_from_start(message_fd, &message);
    const char *text = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it gave no cause";
    if (message.count)
        text = message.items;
    nv_error_set(error, "the compiler failed: %.*s; --engine interp runs without it",
                 (int)strcspn(text, "\n"), text);
    nv_buffer_free(&message);
    return false;
}

static bool converse(const struct compiler *compiler, const int *streams, const nv_buffer *request,
                     nv_buffer *output, struct nv_error *error) {
    int status = 0;
    int cause = nv_write_all(streams[STDIN_FILENO], request->items, request->count);
    if (!cause && lseek(streams[STDIN_FILENO], 0, SEEK_SET) < 0)
        cause = errno;
    if (!cause)
        cause = run_and_wait(compiler, streams, &status);
    if (!cause && (status || lseek(streams[STDOUT_FILENO], 0, SEEK_END) == 0))
        return report_failure(status, streams[STDERR_FILENO], error);
    if (!cause)
        cause = read_from_start(streams[STDOUT_FILENO], output);
    return !cause || nv_fail(error, "cannot run %s: %s", compiler->path, strerror(cause));
}

static bool run_compiler(const struct compiler *compiler, const nv_buffer *request,
                         nv_buffer *output, struct nv_error *error) {
    int streams[STANDARD_STREAMS];
    int opened = 0;
    while (opened < STANDARD_STREAMS &&
           (streams[opened] = memfd_create("netvm-jit", MFD_CLOEXEC)) >= 0)
        opened++;
    bool done = opened == STANDARD_STREAMS
                    ? converse(compiler, streams, request, output, error)
                    : nv_fail(error, "cannot run %s: %s", compiler->path, strerror(errno));
    while (opened--)
        close(streams[opened]);
    return done;
}

static bool prepare(const struct ir_program *program, const struct nv_target *target,
                    enum nv_jit_output kind, char compiler[PATH_MAX], nv_buffer *request,
                    struct nv_error *error) {
    nv_wire_put_u32(request, kind);
    nv_wire_put_string(request, target ? target->name : "");
    ir_serialize(program, request);
    return request->failed ? nv_fail_memory(error) : nv_find_compiler(compiler, error);
}

bool nv_jit_compile(const struct ir_program *program, const struct nv_target *target,
                    enum nv_jit_output kind, nv_buffer *output, struct nv_error *error) {
    struct compiler compiler = {0};
    nv_buffer request = {0};
    bool compiled = prepare(program, target, kind, compiler.path, &request, error) &&
                    run_compiler(&compiler, &request, output, error);
    nv_buffer_free(&request);
    return compiled;
}

bool nv_jit_build(const struct ir_program *program, const struct nv_target *target,
                  const atomic_bool *stopping, struct nv_image *image, struct nv_error *error) {
    struct compiler compiler = {.stopping = stopping};
    nv_buffer request = {0};
    nv_buffer object = {0};
    bool built = prepare(program, target, NV_JIT_OBJECT, compiler.path, &request, error);
    bool is_cached = built && nv_jit_cache_get(compiler.path, &request, &object);
    built = built && (is_cached || run_compiler(&compiler, &request, &object, error)) &&
            nv_image_link(&object, image, error);
    if (built && !is_cached)
        nv_jit_cache_put(compiler.path, &request, &object);
    nv_buffer_free(&request);
    nv_buffer_free(&object);
    return built;
}

bool nv_jit_load(const struct ir_program *program, const atomic_bool *stopping,
                 struct nv_native_code *code, struct nv_error *error) {
    struct nv_image image = {0};
    bool loaded = nv_jit_build(program, NULL, stopping, &image, error) &&
                  nv_native_code_load(&image, NULL, code, error);
    nv_buffer_free(&image.bytes);
    return loaded;
}
