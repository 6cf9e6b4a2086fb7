/*
 * An input can name any file, library, device or host. The linker's --wrap leads netvm's calls
 * through here, where all but its own folder and the shipped configs is refused.
 */
#include "base/installation.h"
#include "fuzz.h"
#include "ports/port.h"
#include "runtime/pipeline.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netdb.h>
#include <rte_memory.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    DPDK_HEAP = 768 << 20
};

static char folder[PATH_MAX], configs[PATH_MAX];

static int remove_any(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_sandbox(void) {
    nftw(folder, remove_any, 4, FTW_PHYS | FTW_DEPTH);
}

/* This holds for the libraries too. */
static bool forbid_network(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_UNIX, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                 &(struct sock_fprog){NV_COUNT(rules), rules}) == 0;
}

void enter_sandbox(void) {
    char path[PATH_MAX];
    struct nv_error error;
    require(nv_find_shipped("", path, &error) && realpath(path, configs), "there are no configs");
    const char *parent = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/netvm-fuzz-XXXXXX", parent && *parent ? parent : "/tmp");
    require(mkdtemp(path) && realpath(path, folder) && chdir(folder) == 0, "%s: %s", path,
            strerror(errno));
    atexit(remove_sandbox);
    static const char *const homes[] = {"NETVM_CONTROL_DIR", "NETVM_MONITOR_DIR", "XDG_CACHE_HOME",
                                        "RUNTIME_DIRECTORY"};
    for (size_t i = 0; i < NV_COUNT(homes); i++)
        setenv(homes[i], folder, true);
    unsetenv("NOTIFY_SOCKET");
    require(dup2(memfd_create("empty", 0), STDIN_FILENO) >= 0 && forbid_network(),
            "cannot close the sandbox: %s", strerror(errno));
}

/* Through a pipeline, so that later ones know that it has started. */
void need_dpdk(void) {
    static bool is_started;
    if (is_started)
        return;
    static char *const arguments[] = {"--no-huge", "--no-pci"};
    atomic_bool stopping = false;
    const struct nv_run_options options = {.name = "fuzz",
                                           .eal_arguments = arguments,
                                           .eal_argument_count = NV_COUNT(arguments),
                                           .spare_memory = DPDK_HEAP,
                                           .stopping = &stopping};
    struct nv_graph graph = {.stopping = &stopping};
    struct nv_error error;
    const struct nv_port_spec socket = {.kind = NV_PORT_SOCKET};
    struct nv_pipeline *pipeline = nv_graph_add_port(&graph, "a", &socket, &error) &&
                                           nv_graph_link(&graph, "a -> a", &error) &&
                                           nv_graph_finish(&graph, NV_TO_RUN, &error)
                                       ? nv_pipeline_create(&graph, &options, &error)
                                       : NULL;
    require(pipeline, "%s", error.message);
    nv_pipeline_destroy(pipeline);
    nv_graph_free(&graph);
    is_started = true;
}

static bool lies_in(const char *path, const char *parent) {
    size_t length = strlen(parent);
    return strncmp(path, parent, length) == 0 && (path[length] == '/' || !path[length]);
}

/* The folder has no links, so a path from it that never goes up stays in it. */
static bool may_open(const char *path, int flags) {
    char real[PATH_MAX];
    if (!*folder || (!strstr(path, "..") && (*path != '/' || lies_in(path, folder))))
        return true;
    return (flags & O_ACCMODE) == O_RDONLY && realpath(path, real) && lies_in(real, configs);
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

int __real_open64(const char *path, int flags, ...);
int __wrap_open64(const char *path, int flags, ...) {
    if (may_open(path, flags))
        return __real_open64(path, flags, 0600);
    errno = EACCES;
    return -1;
}

void *__real_dlopen(const char *path, int flags);
void *__wrap_dlopen(const char *path, int flags) {
    (void)path;
    return __real_dlopen("./no such library", flags);
}

struct nv_port *__real_nv_port_open(const struct nv_port_request *request, struct nv_error *error);
struct nv_port *__wrap_nv_port_open(const struct nv_port_request *request, struct nv_error *error) {
    enum nv_port_kind kind = request->spec->kind;
    if (kind == NV_PORT_GENERATOR || kind == NV_PORT_SOCKET || kind == NV_PORT_CAPTURE)
        return __real_nv_port_open(request, error);
    nv_error_set(error, "the sandbox has no such port");
    return NULL;
}

/* The sanitizers see nothing of DPDK's heap, so the coprocessors' tables move to the usual one. */
void *__wrap_rte_zmalloc_socket(const char *type, size_t size, unsigned alignment, int socket) {
    (void)type, (void)socket;
    void *memory = NULL;
    return posix_memalign(&memory, NV_MAX(alignment, RTE_CACHE_LINE_SIZE), size) == 0
               ? memset(memory, 0, size)
               : NULL;
}

void __real_rte_free(void *memory);
void __wrap_rte_free(void *memory) {
    (rte_mem_virt2memseg_list(memory) ? __real_rte_free : free)(memory);
}

/* No target supplies IR, so any that is invalid comes from one of our compilers. */
bool __real_ir_verify(const struct ir_program *program, struct nv_error *error);
bool __wrap_ir_verify(const struct ir_program *program, struct nv_error *error) {
    require(__real_ir_verify(program, error), "%s", error->message);
    return true;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* For the names in tcpdump expressions, which a local resolver would pass on. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai) {
    (void)name, (void)service, (void)req, (void)pai;
    return EAI_NONAME;
}
