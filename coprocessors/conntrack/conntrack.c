/* Connection tracking of the current packet. */
#include "builtin.h"
#include "conntrack/progress.h"

#include <rte_malloc.h>
#include <stdlib.h>
#include <string.h>

enum {
    STATUS,
    FLOW,
    DIRECTION,
    STATE,
    PROTOCOL,
    TRANSPORT_OFFSET,
    PAYLOAD_OFFSET,
    PAYLOAD_LENGTH,
    WORDS,
    REGISTER_COUNT = WORDS + NV_FLOW_WORDS,
};

enum status {
    MISSING,
    FOUND,
    CREATED,
    RELATED,
    FULL,
    FRAGMENT,
    INVALID,
    NOT_IP,
};

struct tracker {
    struct netvm_state base;
    struct nv_flows flows;
    uint64_t invalid;
};

static void report_flow(const struct nv_flows *flows, const struct nv_flow *flow,
                        const struct nv_identity *packet, uint32_t *registers) {
    registers[FLOW] = nv_flow_number(flows, flow);
    registers[DIRECTION] = packet->side != flow->opener;
    registers[STATE] = nv_flow_state(flow);
    memcpy(registers + WORDS, flow->words, sizeof flow->words);
}

static enum status follow_member(struct nv_flows *flows, const struct nv_identity *packet,
                                 bool may_create, struct netvm_call *call) {
    struct nv_flow *flow = nv_flows_find(flows, packet->key, call->hint);
    bool is_new = !flow || nv_flow_superseded(flow, packet);
    if (is_new) {
        if (!may_create)
            return MISSING;
        if (flow)
            nv_flows_remove(flows, flow);
        flow = nv_flows_add(flows, packet->key);
        if (!flow)
            return FULL;
        flow->opener = packet->side;
    }
    nv_flow_note(flow, packet);
    nv_flows_refresh(flows, flow, nv_flow_timer(nv_flow_state(flow), packet));
    report_flow(flows, flow, packet, call->registers);
    return is_new ? CREATED : FOUND;
}

static enum status follow_error(struct nv_flows *flows, const struct nv_identity *packet,
                                struct netvm_call *call) {
    const struct nv_flow *flow = nv_flows_find(flows, packet->key, call->hint);
    if (!flow)
        return MISSING;
    report_flow(flows, flow, packet, call->registers);
    return RELATED;
}

static enum status follow(struct tracker *tracker, struct netvm_call *call, bool may_create) {
    memset(call->registers, 0, REGISTER_COUNT * sizeof *call->registers);
    call->registers[FLOW] = UINT32_MAX;
    nv_flows_advance(&tracker->flows, call->time);

    struct nv_identity packet;
    enum nv_packet_role role = nv_identify(nv_call_packet(call), &packet);
    if (role == NV_ROLE_NOT_IP)
        return NOT_IP;
    if (role == NV_ROLE_INVALID) {
        tracker->invalid++;
        return INVALID;
    }
    call->registers[PROTOCOL] = packet.protocol;
    call->registers[TRANSPORT_OFFSET] = packet.transport;
    call->registers[PAYLOAD_OFFSET] = packet.payload;
    call->registers[PAYLOAD_LENGTH] = packet.end - packet.payload;
    if (role == NV_ROLE_MEMBER)
        return follow_member(&tracker->flows, &packet, may_create, call);
    if (role == NV_ROLE_ERROR)
        return follow_error(&tracker->flows, &packet, call);
    return role == NV_ROLE_LATER_FRAGMENT ? FRAGMENT : MISSING;
}

static bool find(void *user, struct netvm_call *call) {
    call->registers[STATUS] = follow(user, call, false);
    return true;
}

static bool track(void *user, struct netvm_call *call) {
    call->registers[STATUS] = follow(user, call, true);
    return true;
}

static void advise_some(const struct nv_flows *flows, struct netvm_call *calls, uint32_t count) {
    struct nv_identity packets[NV_HASH_BULK];
    const void *keys[NV_HASH_BULK];
    uint64_t *hints[NV_HASH_BULK];
    uint32_t keyed = 0;
    for (uint32_t i = 0; i < count; i++) {
        calls[i].hint = 0;
        enum nv_packet_role role = nv_identify(nv_call_packet(&calls[i]), &packets[i]);
        if (role == NV_ROLE_MEMBER || role == NV_ROLE_ERROR) {
            keys[keyed] = packets[i].key;
            hints[keyed++] = &calls[i].hint;
        }
    }
    nv_flows_look_ahead(flows, keys, hints, keyed);
}

static void advise(void *user, struct netvm_call *calls, uint32_t count) {
    const struct tracker *tracker = user;
    for (uint32_t done = 0; done < count; done += NV_HASH_BULK)
        advise_some(&tracker->flows, calls + done, NV_MIN(count - done, NV_HASH_BULK));
}

static struct nv_flow *named_flow(const struct tracker *tracker, struct netvm_call *call) {
    struct nv_flow *flow = nv_flows_at(&tracker->flows, call->registers[FLOW]);
    call->registers[STATUS] = flow ? FOUND : MISSING;
    return flow;
}

static bool set_words(void *user, struct netvm_call *call) {
    struct nv_flow *flow = named_flow(user, call);
    if (flow)
        memcpy(flow->words, call->registers + WORDS, sizeof flow->words);
    return true;
}

static bool delete_flow(void *user, struct netvm_call *call) {
    struct tracker *tracker = user;
    struct nv_flow *flow = named_flow(tracker, call);
    if (flow)
        nv_flows_remove(&tracker->flows, flow);
    return true;
}

static bool read_timeouts(const json_t *object, uint64_t *timeouts, struct nv_error *error) {
    static const struct {
        const char *name;
        double seconds;
    } defaults[NV_TIMER_COUNT] = {
        [NV_TIMER_TCP_OPENING] = {"tcp_opening", 120},
        [NV_TIMER_TCP_ESTABLISHED] = {"tcp_established", 7440}, /* RFC 5382 */
        [NV_TIMER_TCP_CLOSING] = {"tcp_closing", 240},          /* RFC 5382 */
        [NV_TIMER_TCP_CLOSED] = {"tcp_closed", 30},
        [NV_TIMER_UDP] = {"udp", 300},  /* RFC 4787 */
        [NV_TIMER_ICMP] = {"icmp", 60}, /* RFC 5508 */
        [NV_TIMER_OTHER] = {"other", 600},
        [NV_TIMER_UNREPLIED] = {"unreplied", 30},
    };
    const char *names[NV_TIMER_COUNT + 1] = {0};
    for (int i = 0; i < NV_TIMER_COUNT; i++) {
        names[i] = defaults[i].name;
        double seconds = defaults[i].seconds;
        if (!nv_json_number(object, names[i], 0.001, 1e7, &seconds, error))
            return false;
        timeouts[i] = (uint64_t)(seconds * NV_NANOSECONDS);
    }
    return nv_json_check_keys(object, names, error);
}

static bool read_settings(void *result, const struct nv_parameters *parameters,
                          struct nv_error *error) {
    struct nv_flows_settings *settings = result;
    settings->capacity = NV_DEFAULT_CAPACITY;
    json_t *timeouts = NULL;
    return nv_json_u32(parameters->object, "capacity", NV_MIN_HASH_CAPACITY, NV_MAX_HASH_CAPACITY,
                       &settings->capacity, error) &&
           nv_json_member(parameters->object, "timeouts", JSON_OBJECT, &timeouts, error) &&
           (read_timeouts(timeouts, settings->timeouts, error) ||
            nv_json_fail_in(error, "timeouts"));
}

static void describe(const void *settings, struct netvm_shape *shape) {
    const uint32_t all = NETVM_REGISTERS(0, REGISTER_COUNT);
    const uint32_t following = NETVM_CHANGES_STATE | NETVM_READS_PACKET | NETVM_READS_TIME;
    shape->register_count = REGISTER_COUNT;
    shape->dpdk_bytes = nv_flows_bytes(((const struct nv_flows_settings *)settings)->capacity);
    NV_ADD_OPERATION(shape, "find", .writes = all, .effects = following, .invoke = find,
                     .advise = advise);
    NV_ADD_OPERATION(shape, "track", .writes = all, .effects = following, .invoke = track,
                     .advise = advise);
    NV_ADD_OPERATION(
        shape, "set", .reads = NV_REGISTER(FLOW) | NETVM_REGISTERS(WORDS, NV_FLOW_WORDS),
        .writes = NV_REGISTER(STATUS), .effects = NETVM_CHANGES_STATE, .invoke = set_words);
    NV_ADD_OPERATION(shape, "delete", .reads = NV_REGISTER(FLOW), .writes = NV_REGISTER(STATUS),
                     .effects = NETVM_CHANGES_STATE, .invoke = delete_flow);
}

NV_DEFINE_CONFIGURE(configure, .size = sizeof(struct nv_flows_settings),
                    .keys = NV_NAMES("capacity", "timeouts"), .read = read_settings,
                    .describe = describe)

static struct netvm_state *create(const void *settings, int socket, struct netvm_message *error) {
    struct tracker *tracker = nv_dpdk_alloc(sizeof *tracker, socket, nv_error_of(error));
    if (tracker && nv_flows_open(&tracker->flows, settings, socket, nv_error_of(error)))
        return &tracker->base;
    rte_free(tracker);
    return NULL;
}

static void destroy(struct netvm_state *state) {
    nv_flows_close(&((struct tracker *)state)->flows);
    rte_free(state);
}

static void add_counters(const struct netvm_state *state, uint64_t *counters) {
    const struct tracker *tracker = (const struct tracker *)state;
    counters[0] += tracker->flows.count;
    counters[1] += tracker->flows.created;
    counters[2] += tracker->flows.expired;
    counters[3] += tracker->flows.refused;
    counters[4] += tracker->invalid;
}

const struct netvm_coprocessor nv_conntrack_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "conntrack",
    .configure = configure,
    .unconfigure = free,
    .create = create,
    .destroy = destroy,
    .counter_names = NV_NAMES("flows", "created", "expired", "full", "invalid"),
    .add_counters = add_counters,
};
