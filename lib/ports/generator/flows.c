#include "ports/generator/flows.h"

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

/* Near the golden section any run of steps spreads evenly. With no common factor it visits all. */
static uint32_t choose_stride(uint64_t count) {
    uint64_t stride = (uint64_t)((double)count * 0.6180339887);
    while (common_divisor(count, stride) != 1)
        stride++;
    return (uint32_t)stride;
}

void nv_flow_space_init(struct nv_flow_space *space, const struct nv_generator_spec *spec) {
    for (int field = 0; field < NV_FLOW_FIELDS; field++) {
        uint64_t count = nv_profile_range(spec, field).count;
        space->last[field] = (uint32_t)(count - 1);
        /* A default range gives its next value only when the flows need it. */
        space->stride[field] = spec->ranges[field].count ? choose_stride(count) : 0;
    }
}
