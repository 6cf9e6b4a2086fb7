#include "jit/target.h"

#include "base/macros.h"

#include <elf.h>
#include <string.h>
#include <sys/utsname.h>

#define NEED(name, is_present)                                                                     \
    if (!(is_present))                                                                             \
    return name

#if defined(__x86_64__)
#include <sys/platform/x86.h>
#define HOST_MACHINE EM_X86_64
#define HAS_X86(feature) CPU_FEATURE_ACTIVE(feature)
#define HAS_ARM(feature) false
#elif defined(__aarch64__)
#include <sys/auxv.h>
#define HOST_MACHINE EM_AARCH64
#define HAS_X86(feature) false
#define HAS_ARM(feature) (getauxval(AT_HWCAP) & HWCAP_##feature)
#else
#define HOST_MACHINE EM_NONE
#define HAS_X86(feature) false
#define HAS_ARM(feature) false
#endif

static const char *missing_from_x86_v2(void) {
    NEED("SSSE3", HAS_X86(SSSE3));
    NEED("SSE4.1", HAS_X86(SSE4_1));
    NEED("SSE4.2", HAS_X86(SSE4_2));
    NEED("POPCNT", HAS_X86(POPCNT));
    return NULL;
}

static const char *missing_from_x86_v3(void) {
    NEED("AVX", HAS_X86(AVX));
    NEED("AVX2", HAS_X86(AVX2));
    NEED("BMI1", HAS_X86(BMI1));
    NEED("BMI2", HAS_X86(BMI2));
    NEED("F16C", HAS_X86(F16C));
    NEED("FMA", HAS_X86(FMA));
    NEED("LZCNT", HAS_X86(LZCNT));
    NEED("MOVBE", HAS_X86(MOVBE));
    return missing_from_x86_v2();
}

static const char *missing_from_arm_v8(void) {
    NEED("Advanced SIMD", HAS_ARM(ASIMD));
    return NULL;
}

static const char *missing_from_arm_v8_1(void) {
    NEED("LSE atomics", HAS_ARM(ATOMICS));
    NEED("CRC32", HAS_ARM(CRC32));
    return missing_from_arm_v8();
}

/* Of each architecture, the better one comes first. DPDK itself needs x86-64-v2. */
static const struct nv_target targets[] = {
    {"x86_64-v3", EM_X86_64, "x86_64-linux-gnu", "x86-64-v3", "", missing_from_x86_v3},
    {"x86_64", EM_X86_64, "x86_64-linux-gnu", "x86-64-v2", "", missing_from_x86_v2},
    {"aarch64-v8.1", EM_AARCH64, "aarch64-linux-gnu", "generic", "+lse,+crc",
     missing_from_arm_v8_1},
    {"aarch64", EM_AARCH64, "aarch64-linux-gnu", "generic", "+fix-cortex-a53-835769",
     missing_from_arm_v8},
};

const struct nv_target *nv_target_named(const char *name) {
    for (size_t i = 0; i < NV_COUNT(targets); i++)
        if (strcmp(targets[i].name, name) == 0)
            return &targets[i];
    return NULL;
}

const struct nv_target *nv_host_target(void) {
    for (size_t i = 0; i < NV_COUNT(targets); i++)
        if (targets[i].machine == HOST_MACHINE && !targets[i].missing_feature())
            return &targets[i];
    return NULL;
}

bool nv_target_runs_here(const struct nv_target *target, struct nv_error *error) {
    struct utsname host = {0};
    uname(&host);
    if (target->machine != HOST_MACHINE)
        return nv_fail(error, "for %s, and this host is %s", target->name, host.machine);
    const char *missing = target->missing_feature();
    return !missing || nv_fail(error, "for %s, and this CPU lacks %s", target->name, missing);
}
