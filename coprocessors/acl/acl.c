/* Classification of 5-tuples by ordered rules. */
#include "acl/classifier.h"
#include "builtin.h"

#include <stdlib.h>

enum {
    SOURCE,
    DESTINATION = SOURCE + 4,
    PROTOCOL = DESTINATION + 4,
    SOURCE_PORT,
    DESTINATION_PORT,
    VALUE,
    RULE,
    REGISTER_COUNT,
};

struct acl {
    struct netvm_state base;
    const nv_rules *rules;
    nv_classifier ipv4, ipv6;
};

static NV_ALWAYS_INLINE void classify(const struct acl *acl, bool ipv6, struct netvm_call *calls,
                                      uint32_t count) {
    const uint32_t words = ipv6 ? 4 : 1;
    struct nv_tuple tuples[NETVM_MAX_BULK];
    tuples[0] = (struct nv_tuple){0}; /* or GCC takes them all for unset */
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t *registers = calls[i].registers;
        tuples[i].protocol = (uint8_t)registers[PROTOCOL];
        tuples[i].ports[0] = rte_cpu_to_be_16((uint16_t)registers[SOURCE_PORT]);
        tuples[i].ports[1] = rte_cpu_to_be_16((uint16_t)registers[DESTINATION_PORT]);
        for (uint32_t word = 0; word < words; word++) {
            tuples[i].addresses[word] = rte_cpu_to_be_32(registers[SOURCE + word]);
            tuples[i].addresses[words + word] = rte_cpu_to_be_32(registers[DESTINATION + word]);
        }
    }
    uint32_t numbers[NETVM_MAX_BULK];
    nv_classify(ipv6 ? &acl->ipv6 : &acl->ipv4, tuples, numbers, count);
    for (uint32_t i = 0; i < count; i++) {
        calls[i].registers[RULE] = numbers[i];
        calls[i].registers[VALUE] = numbers[i] ? acl->rules->items[numbers[i] - 1].value : 0;
    }
}

static void classify_ipv4_bulk(void *user, struct netvm_call *calls, uint32_t count) {
    classify(user, false, calls, count);
}

static void classify_ipv6_bulk(void *user, struct netvm_call *calls, uint32_t count) {
    classify(user, true, calls, count);
}

static bool classify_ipv4(void *user, struct netvm_call *call) {
    classify(user, false, call, 1);
    return true;
}

static bool classify_ipv6(void *user, struct netvm_call *call) {
    classify(user, true, call, 1);
    return true;
}

static void describe(const void *settings, struct netvm_shape *shape) {
    const uint32_t transport = NETVM_REGISTERS(PROTOCOL, 3);
    const uint32_t result = NV_REGISTER(VALUE) | NV_REGISTER(RULE);
    shape->register_count = REGISTER_COUNT;
    shape->dpdk_bytes = nv_classifier_bytes(settings, false) + nv_classifier_bytes(settings, true);
    NV_ADD_OPERATION(shape, "classify_ipv4",
                     .reads = NV_REGISTER(SOURCE) | NV_REGISTER(DESTINATION) | transport,
                     .writes = result, .invoke = classify_ipv4, .bulk = classify_ipv4_bulk);
    NV_ADD_OPERATION(shape, "classify_ipv6", .reads = NETVM_REGISTERS(SOURCE, 8) | transport,
                     .writes = result, .invoke = classify_ipv6, .bulk = classify_ipv6_bulk);
}

NV_DEFINE_CONFIGURE(configure, .size = sizeof(nv_rules), .keys = NV_NAMES("rules", "file"),
                    .read = nv_rules_read, .describe = describe, .release = nv_rules_free)

static void destroy(struct netvm_state *state) {
    nv_classifier_free(&((struct acl *)state)->ipv4);
    nv_classifier_free(&((struct acl *)state)->ipv6);
    free(state);
}

static struct netvm_state *create(const void *settings, int socket, struct netvm_message *error) {
    struct acl *acl = nv_alloc(1, sizeof *acl, nv_error_of(error));
    if (!acl)
        return NULL;
    acl->rules = settings;
    if (nv_classifier_build(&acl->ipv4, acl->rules, false, socket, nv_error_of(error)) &&
        nv_classifier_build(&acl->ipv6, acl->rules, true, socket, nv_error_of(error)))
        return &acl->base;
    destroy(&acl->base);
    return NULL;
}

const struct netvm_coprocessor nv_acl_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "acl",
    .configure = configure,
    .unconfigure = nv_rules_free,
    .create = create,
    .destroy = destroy,
};
