#include "fuzz.h"

static const struct target targets[] = {
    {"bytecode", fuzz_bytecode}, {"config", fuzz_config},   {"control", fuzz_control},
    {"ebpf", fuzz_ebpf},         {"engines", fuzz_engines}, {"estimator", fuzz_estimator},
    {"netil", fuzz_netil},       {"netpdl", fuzz_netpdl},   {"netpfl", fuzz_netpfl},
    {"phonepl", fuzz_phonepl},   {"stock", fuzz_stock},     {"vi", fuzz_vi},
    {"vi_wire", fuzz_vi_wire},
};

const struct target *find_target(const char *name) {
    for (size_t i = 0; name && i < NV_COUNT(targets); i++)
        if (strcmp(targets[i].name, name) == 0)
            return &targets[i];
    return NULL;
}
