#include "ir/xdp.h"

#include <linux/bpf.h>

const char *const ir_area_names[IR_AREA_COUNT] = {"record", "stack", "meta", "packet", "map"};

const char *ir_helper_name(uint32_t helper) {
#define NAME(name) [BPF_FUNC_##name] = "bpf_" #name
#ifdef ___BPF_FUNC_MAPPER
#define NAME_NUMBERED(name, number, ...) NAME(name),
    static const char *const names[] = {___BPF_FUNC_MAPPER(NAME_NUMBERED)};
#else
    static const char *const names[] = {__BPF_FUNC_MAPPER(NAME)};
#endif
    if (helper == IR_HELPER_TAIL_CALL_TARGET)
        return "tail_call_target";
    if (helper == IR_HELPER_BROADCASTS_TO)
        return "broadcasts_to";
    return helper && helper < NV_COUNT(names) ? names[helper] : "";
}
