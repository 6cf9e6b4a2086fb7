/* Internet checksums, whole and incremental, and CRC-32. */
#include "builtin.h"
#include "checksum/repair.h"
#include "common/setup.h"

#include <stdlib.h>

/* The NetIL below names these by number. */
enum {
    RESULT,
    OFFSET,
    LENGTH,
    OLD,
    NEW,
    REGISTER_COUNT,
};

static bool crc32(void *user, struct netvm_call *call) {
    (void)user;
    uint32_t *registers = call->registers;
    if (!nv_packet_holds(nv_call_packet(call), registers[OFFSET], registers[LENGTH]))
        return false;
    registers[RESULT] = nv_packet_crc32(nv_call_packet(call), registers[OFFSET], registers[LENGTH]);
    return true;
}

static bool fix(void *user, struct netvm_call *call) {
    (void)user;
    call->registers[RESULT] = nv_repair_checksums(nv_call_packet(call));
    return true;
}

static void describe(const void *settings, struct netvm_shape *shape) {
    (void)settings;
    const uint32_t result = NV_REGISTER(RESULT);
    const uint32_t range = NV_REGISTER(OFFSET) | NV_REGISTER(LENGTH);
    const uint32_t change = result | NV_REGISTER(OLD) | NV_REGISTER(NEW);
    shape->register_count = REGISTER_COUNT;
    NV_ADD_OPERATION(shape, "compute", .reads = range, .writes = result,
                     .effects = NETVM_READS_PACKET,
                     .netil = "locload 1 locload 2 chksum.calc locstore 0\n");
    NV_ADD_OPERATION(shape, "update16", .reads = change, .writes = result,
                     .netil = "locload 0\n"
                              "locload 3 push 0xffff and chksum.sub\n"
                              "locload 4 push 0xffff and chksum.add\n"
                              "locstore 0\n");
    NV_ADD_OPERATION(shape, "update32", .reads = change, .writes = result,
                     .netil = "locload 0 locload 3 chksum.sub locload 4 chksum.add locstore 0\n");
    NV_ADD_OPERATION(shape, "crc32", .reads = range, .writes = result,
                     .effects = NETVM_READS_PACKET, .invoke = crc32);
    NV_ADD_OPERATION(shape, "fix", .writes = result,
                     .effects = NETVM_READS_PACKET | NETVM_WRITES_PACKET, .invoke = fix);
}

NV_DEFINE_CONFIGURE(configure, .keys = NV_NO_NAMES, .describe = describe)

const struct netvm_coprocessor nv_checksum_coprocessor = {
    .abi = NETVM_COPROCESSOR_ABI,
    .name = "checksum",
    .configure = configure,
    NV_STATELESS_CALLBACKS,
};
