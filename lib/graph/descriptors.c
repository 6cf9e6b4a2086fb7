/* Coprocessors' descriptors: built in, or from a shared object. */
#include "base/text.h"
#include "builtin.h"
#include "graph/coprocessors.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

enum {
    MOST_BUILTINS = 64
};

const struct netvm_coprocessor *nv_builtin_descriptor(const char *type, struct nv_error *error) {
    const char *names[MOST_BUILTINS + 1] = {NULL};
    for (size_t i = 0; i < MOST_BUILTINS && nv_builtin_coprocessors[i]; i++)
        names[i] = nv_builtin_coprocessors[i]->name;
    int index = nv_find_keyword(names, type);
    if (index >= 0)
        return nv_builtin_coprocessors[index];
    nv_error_set(error, "there is no type of coprocessor named '%.128s'", type);
    nv_suggest_from(error, type, names);
    return NULL;
}

const struct netvm_coprocessor *nv_load_descriptor(const char *path, void **library,
                                                   struct nv_error *error) {
    /* Without a slash, dlopen() would search the system's folders. */
    char explicit[PATH_MAX];
    snprintf(explicit, sizeof explicit, "%s%s", path[0] == '/' ? "" : "./", path);
    *library = dlopen(explicit, RTLD_NOW | RTLD_LOCAL);
    const struct netvm_coprocessor *descriptor =
        *library ? dlsym(*library, "netvm_coprocessor") : NULL;
    if (!descriptor)
        nv_error_set(error, "%s", dlerror());
    else if (descriptor->abi != NETVM_COPROCESSOR_ABI)
        nv_error_set(error, "%s was built for version %u of the interface; this netvm has %d", path,
                     descriptor->abi, NETVM_COPROCESSOR_ABI);
    else if (!descriptor->name || !nv_text_is_printable(descriptor->name) ||
             !descriptor->configure || !descriptor->create || !descriptor->destroy ||
             !descriptor->unconfigure)
        nv_error_set(error, "%s lacks a name or one of the required callbacks", path);
    else
        return descriptor;
    return NULL;
}

bool nv_check_shape(const struct netvm_shape *shape, struct nv_error *error) {
    uint64_t registers = (uint64_t)shape->register_count + shape->hidden_registers;
    if (registers > NETVM_MAX_REGISTERS || shape->operation_count > NETVM_MAX_OPERATIONS)
        return nv_fail(error, "it declares too many registers or operations");
    for (uint32_t i = 0; i < shape->operation_count; i++) {
        const struct netvm_operation *operation = &shape->operations[i];
        if (!operation->name || !operation->invoke == !operation->netil)
            return nv_fail(error, "its operation %u needs a name, and `invoke` or `netil`", i);
        if ((uint64_t)(operation->reads | operation->writes) >> registers)
            return nv_fail(error, "its operation %u uses a register that it does not declare", i);
        if (operation->bulk && operation->effects)
            return nv_fail(error, "its operation %u has effects, so it cannot have `bulk`", i);
    }
    return true;
}
