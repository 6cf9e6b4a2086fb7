/*
 * Drives a coprocessor as netvm would, and holds it to its descriptor: registers it does not read
 * hold noise, only those it writes are kept, and its DPDK memory must fit what it declared.
 * JSON is written with ' for ". The EAL starts with the first state, so a test that runs before
 * any shows that `configure` does not need it.
 */
#pragma once

#include "base/macros.h"
#include "base/packet.h"
#include "base/vector.h"
#include "netvm_coprocessor.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define TEST(name) static void name(void **unused __attribute__((unused)))

struct rig {
    const struct netvm_coprocessor *type;
    struct netvm_shape shape;
    void *settings;
    struct netvm_state *state;
    void *user;
    size_t dpdk_bytes_before;
    uint32_t r[NETVM_MAX_REGISTERS];
    struct nv_packet *packet;
    uint64_t time, hint;
};

/* Seeded, so every run is the same. */
uint32_t random_word(void);
uint32_t random_below(uint32_t limit);
void random_bytes(void *bytes, size_t size);

const struct netvm_coprocessor *builtin(const char *name);

void rig_open(struct rig *rig, const struct netvm_coprocessor *type, const char *format, ...)
    NV_PRINTF(3);
/* Rigs close in the reverse of the order they were opened in. */
void rig_close(struct rig *rig);

size_t rig_dpdk_bytes(const struct rig *rig);
uint64_t rig_counter(const struct rig *rig, const char *name);

/* Replaces the current packet with a copy of the bytes, often cut into segments at random. */
void rig_set_packet(struct rig *rig, const void *bytes, uint32_t size);

/* The call that the operation would get now. */
struct netvm_call rig_call(const struct rig *rig, uint32_t operation);

/* False on a fault. */
bool rig_try(struct rig *rig, uint32_t operation);
#define rig_run(rig, operation) assert_true(rig_try(rig, operation))

/* Checks that `bulk` gives each call what `invoke` gives it. */
void rig_check_bulk(struct rig *rig, uint32_t operation, const struct netvm_call *calls,
                    uint32_t count);

/* Loads an init block from memory of exactly its size. Returns NULL, or the reason it failed. */
const char *rig_load(struct rig *rig, const void *bytes, size_t size);

/* Loads every shortened copy of a valid block, which must fail, and then damaged ones. */
void rig_load_damaged(struct rig *rig, const nv_buffer *block);

struct nv_packet *packet_new(const void *bytes, uint32_t size);
void packet_free(struct nv_packet *packet);

/* Writes the file that the parameter 'file': 'data.txt' names. */
void write_data_file(const char *text);

/* The error must start with `expected`, once the data file's folder is taken off. */
void expect_refusal(const char *name, const char *parameters, const char *expected);
void expect_file_refusal(const char *name, const char *text, const char *expected);

/* Valid parameters that need more than the EAL has must fail cleanly in `create`. */
void expect_no_room(const char *name, const char *parameters);

/* Appends the lowest `size` bytes of a number, most significant first. */
void append_big_endian(nv_buffer *buffer, uint64_t value, uint32_t size);

/* Appends "address/length". Bits past the length are cleared in `words` too. */
void append_prefix(nv_buffer *text, uint32_t *words, uint32_t length, bool ipv6);
bool prefix_covers(const uint32_t *prefix, uint32_t length, const uint32_t *address);
