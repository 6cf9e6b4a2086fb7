/* An array of single-rate three-colour meters (RFC 2697). */
#include "builtin.h"
#include "common/setup.h"

#include <rte_malloc.h>
#include <rte_meter.h>
#include <rte_prefetch.h>
#include <stdlib.h>

enum {
    METER,
    AMOUNT,
    COLOR,
    REGISTER_COUNT,
};

enum {
    MAX_METERS = 1 << 24,
    REFILLS_PER_SECOND = 1000000, /* at most */
};

#define MAX_RATE 100000000000ULL
#define MAX_BURST 1000000000000ULL
/* Two years. Past it, the tokens earned at MAX_RATE would overflow rte_meter's arithmetic. */
#define MAX_IDLE_NANOSECONDS (1ULL << 56)

struct settings {
    uint32_t count;
    struct rte_meter_srtcm_profile profile;
};

struct meters {
    struct netvm_state base;
    struct settings settings;
    uint64_t colored[RTE_COLORS];
    struct rte_meter_srtcm meters[];
};

static void fill(struct meters *state, uint32_t number, uint64_t time) {
    const struct rte_meter_srtcm_profile *profile = &state->settings.profile;
    state->meters[number] =
        (struct rte_meter_srtcm){.time = time, .tc = profile->cbs, .te = profile->ebs};
}

static bool check(void *user, struct netvm_call *call) {
    struct meters *state = user;
    uint32_t number = call->registers[METER];
    if (number >= state->settings.count)
        return false;
    struct rte_meter_srtcm *meter = &state->meters[number];
    uint64_t time = NV_MAX(call->time, meter->time);
    if (time - meter->time > MAX_IDLE_NANOSECONDS)
        fill(state, number, time);
    enum rte_color color = rte_meter_srtcm_color_blind_check(meter, &state->settings.profile, time,
                                                             call->registers[AMOUNT]);
    state->colored[color]++;
    call->registers[COLOR] = color;
    return true;
}

static void advise(void *user, struct netvm_call *calls, uint32_t count) {
    const struct meters *state = user;
    for (uint32_t i = 0; i < count; i++) {
        calls[i].hint = 0;
        if (calls[i].registers[METER] < state->settings.count)
            rte_prefetch0(&state->meters[calls[i].registers[METER]]);
    }
}

static bool reset(void *user, struct netvm_call *call) {
    struct meters *state = user;
    uint32_t number = call->registers[METER];
    if (number >= state->settings.count)
        return false;
    fill(state, number, state->meters[number].time);
    return true;
}

/* rte_meter's own set-up counts in TSC cycles, which would tie results to the machine. */
static void set_rate(struct rte_meter_srtcm_profile *profile, uint64_t rate) {
    profile->cir_bytes_per_period = (rate + REFILLS_PER_SECOND - 1) / REFILLS_PER_SECOND;
    profile->cir_period = (profile->cir_bytes_per_period * NV_NANOSECONDS + rate / 2) / rate;
}

static bool read_settings(void *result, const struct nv_parameters *parameters,
                          struct nv_error *error) {
    struct settings *settings = result;
    struct rte_meter_srtcm_profile *profile = &settings->profile;
    const json_t *object = parameters->object;
    uint64_t rate = 1000000;
    settings->count = 1;
    if (!nv_json_u32(object, "meters", 1, MAX_METERS, &settings->count, error) ||
        !nv_json_u64(object, "rate", 1, MAX_RATE, &rate, error))
        return false;
    set_rate(profile, rate);
    profile->cbs = rate;
    /* A bucket smaller than one refill could never pass the rate. */
    return nv_json_u64(object, "burst", profile->cir_bytes_per_period, MAX_BURST, &profile->cbs,
                       error) &&
           nv_json_u64(object, "excess_burst", 0, MAX_BURST, &profile->ebs, error);
}

static size_t state_size(const struct settings *settings) {
    return sizeof(struct meters) + settings->count * sizeof(struct rte_meter_srtcm);
}

static void describe(const void *settings, struct netvm_shape *shape) {
    bool several = ((const struct settings *)settings)->count > 1;
    shape->register_count = REGISTER_COUNT;
    shape->dpdk_bytes = state_size(settings) + NV_DPDK_SLACK;
    NV_ADD_OPERATION(shape, "check", .reads = NV_REGISTER(METER) | NV_REGISTER(AMOUNT),
                     .writes = NV_REGISTER(COLOR),
                     .effects = NETVM_CHANGES_STATE | NETVM_READS_TIME, .invoke = check,
                     .advise = several ? advise : NULL);
    NV_ADD_OPERATION(shape, "reset", .reads = NV_REGISTER(METER), .effects = NETVM_CHANGES_STATE,
                     .invoke = reset);
}

NV_DEFINE_CONFIGURE(configure, .size = sizeof(struct settings),
                    .keys = NV_NAMES("meters", "rate", "burst", "excess_burst"),
                    .read = read_settings, .describe = describe)

static struct netvm_state *create(const void *settings, int socket, struct netvm_message *error) {
    struct meters *state = nv_dpdk_alloc(state_size(settings), socket, nv_error_of(error));
    if (!state)
        return NULL;
    state->settings = *(const struct settings *)settings;
    for (uint32_t i = 0; i < state->settings.count; i++)
        fill(state, i, 0);
    return &state->base;
}

static void destroy(struct netvm_state *state) {
    rte_free(state);
}

static void add_counters(const struct netvm_state *state, uint64_t *counters) {
    for (int color = 0; color < RTE_COLORS; color++)
        counters[color] += ((const struct meters *)state)->colored[color];
}

const struct netvm_coprocessor nv_meter_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "meter",
    .configure = configure,
    .unconfigure = free,
    .create = create,
    .destroy = destroy,
    .counter_names = NV_NAMES("green", "yellow", "red"),
    .add_counters = add_counters,
};
