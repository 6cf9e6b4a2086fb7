/* The CPUs that code can be compiled for ahead of time. Objects store their names. */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct nv_target {
    const char *name;
    uint16_t machine;                    /* as ELF numbers it */
    const char *triple, *cpu, *features; /* as LLVM names them */
    /* The first feature that this CPU, which has the target's architecture, lacks; or NULL. */
    const char *(*missing_feature)(void);
};

/* NULL if there is none of that name. */
const struct nv_target *nv_target_named(const char *name);

/* The best one that this CPU can run, or NULL. */
const struct nv_target *nv_host_target(void);

/* The error reads as the end of "the code is ...". */
bool nv_target_runs_here(const struct nv_target *target, struct nv_error *error);
