#include "base/installation.h"

#include "base/file.h"
#include "build_options.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The file that holds this code: libnetvm, or else the program itself. */
static void find_self(char own[PATH_MAX]) {
    Dl_info symbol;
    struct link_map *object = NULL;
    dladdr1((void *)find_self, &symbol, (void **)&object, RTLD_DL_LINKMAP);
    if (!realpath(object && *object->l_name ? object->l_name : "/proc/self/exe", own))
        *own = '\0';
}

/* Tries each of the NULL-terminated `places`, as seen from `own`. */
static bool find(const char *own, const char *const *places, const char *name, int mode,
                 char path[PATH_MAX]) {
    for (; *places; places++) {
        char *folder = nv_path_beside(own, *places);
        int length = folder ? snprintf(path, PATH_MAX, "%s%s", folder, name) : PATH_MAX;
        free(folder);
        if (length < PATH_MAX && access(path, mode) == 0)
            return true;
    }
    return false;
}

bool nv_find_compiler(char path[PATH_MAX], struct nv_error *error) {
    /* The top of a build folder; then libexec, as seen from bin, lib and a multiarch lib. */
    static const char *const places[] = {
        "./", "../", "../libexec/netvm/", "../../libexec/netvm/", NETVM_COMPILER_DIR, NULL};
    if (!NETVM_HAS_LLVM)
        return nv_fail(error,
                       "this netvm was built without LLVM; one that has it can compile ahead "
                       "of time, with `netvm compile --target`");
    char own[PATH_MAX];
    find_self(own);
    return find(own, places, "netvm-jit", X_OK, path) ||
           nv_fail(error,
                   "the compiler is missing: put netvm-jit beside %s or in %s, or use --engine "
                   "interp",
                   own, NETVM_COMPILER_DIR);
}

bool nv_find_shipped(const char *name, char path[PATH_MAX], struct nv_error *error) {
    static const char *const places[] = {"../share/netvm/configs/",
                                         "../../share/netvm/configs/",
                                         "configs/",
                                         "../configs/",
                                         NETVM_CONFIGS_DIR,
                                         NULL};
    char own[PATH_MAX];
    find_self(own);
    return find(own, places, name, R_OK, path) ||
           nv_fail(error, "%s%s is missing; install netvm again", NETVM_CONFIGS_DIR, name);
}
