#include "harness.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "builtin.h"

#include <arpa/inet.h>
#include <rte_eal.h>
#include <rte_malloc.h>
#include <stdio.h>
#include <unistd.h>

static uint64_t seed = 1;
static char folder[] = "/tmp/netvm-test-XXXXXX";
static char data_path[sizeof folder + 16] = "/nonexistent/data.txt";

uint32_t random_word(void) {
    return (uint32_t)nv_random_next(&seed);
}

uint32_t random_below(uint32_t limit) {
    return (uint32_t)((uint64_t)random_word() * limit >> 32);
}

void random_bytes(void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)random_word();
}

const struct netvm_coprocessor *builtin(const char *name) {
    const struct netvm_coprocessor *const *type = nv_builtin_coprocessors;
    while (*type && strcmp((*type)->name, name) != 0)
        type++;
    assert_non_null(*type);
    return *type;
}

static void stop_eal(void) {
    rte_eal_cleanup();
}

static void start_eal(void) {
    static char *options[] = {"test",        "--no-huge",      "-m",          "512",  "--no-pci",
                              "--no-shconf", "--no-telemetry", "--log-level", "error"};
    static bool started;
    if (started)
        return;
    assert_true(rte_eal_init(NV_COUNT(options), options) >= 0);
    atexit(stop_eal);
    started = true;
}

static size_t dpdk_bytes_in_use(void) {
    struct rte_malloc_socket_stats statistics;
    assert_int_equal(rte_malloc_get_socket_stats(0, &statistics), 0);
    return statistics.heap_allocsz_bytes;
}

static void *configure(const struct netvm_coprocessor *type, const char *parameters,
                       struct netvm_shape *shape, struct netvm_message *error) {
    nv_buffer json = {0};
    nv_buffer_printf(&json, "%s", parameters);
    for (char *quote = json.items; (quote = strchr(quote, '\''));)
        *quote = '"';
    void *settings = type->configure(json.items, data_path, shape, error);
    nv_buffer_free(&json);
    return settings;
}

static void check_shape(const struct netvm_shape *shape) {
    uint32_t count = shape->register_count + shape->hidden_registers;
    assert_in_range(count, 1, NETVM_MAX_REGISTERS);
    for (uint32_t i = 0; i < shape->operation_count; i++) {
        const struct netvm_operation *operation = &shape->operations[i];
        assert_false((operation->reads | operation->writes) & ~NETVM_REGISTERS(0, count));
        assert_true(!operation->invoke != !operation->netil);
        assert_false(operation->bulk && (operation->effects || operation->advise));
    }
}

void rig_open(struct rig *rig, const struct netvm_coprocessor *type, const char *format, ...) {
    char *parameters;
    va_list arguments;
    va_start(arguments, format);
    assert_true(vasprintf(&parameters, format, arguments) >= 0);
    va_end(arguments);
    struct netvm_message error = {0};
    *rig = (struct rig){.type = type};
    rig->settings = configure(type, parameters, &rig->shape, &error);
    free(parameters);
    if (!rig->settings)
        fail_msg("%s", error.text);
    check_shape(&rig->shape);

    start_eal();
    rig->dpdk_bytes_before = dpdk_bytes_in_use();
    rig->state = type->create(rig->settings, 0, &error);
    rig->user = rig->state && type->attach ? type->attach(rig->state, &error) : rig->state;
    if (!rig->user)
        fail_msg("%s", error.text);
}

size_t rig_dpdk_bytes(const struct rig *rig) {
    return dpdk_bytes_in_use() - rig->dpdk_bytes_before;
}

void rig_close(struct rig *rig) {
    assert_in_range(rig_dpdk_bytes(rig), 0, rig->shape.dpdk_bytes);
    if (rig->type->attach)
        rig->type->detach(rig->user);
    rig->type->destroy(rig->state);
    rig->type->unconfigure(rig->settings);
    packet_free(rig->packet);
    assert_int_equal(rig_dpdk_bytes(rig), 0);
}

uint64_t rig_counter(const struct rig *rig, const char *name) {
    uint64_t counters[NETVM_MAX_COUNTERS] = {0};
    rig->type->add_counters(rig->state, counters);
    int index = nv_find_keyword(rig->type->counter_names, name);
    assert_true(index >= 0);
    return counters[NV_MAX(index, 0)];
}

/* Each segment's bytes end where its allocation does, so that a sanitizer sees an overrun. */
struct nv_packet *packet_new(const void *bytes, uint32_t size) {
    const uint32_t longest = (const uint32_t[]){UINT16_MAX, UINT16_MAX, 100, 8}[random_below(4)];
    struct nv_packet *first = NULL;
    struct nv_packet **link = &first;
    for (uint32_t done = 0; done < size || !first;) {
        uint32_t length = longest == UINT16_MAX ? longest : random_below(longest);
        length = NV_MIN(length, size - done);
        struct nv_packet *segment = malloc(sizeof *segment + length);
        *segment = (struct nv_packet){
            .buffer = (uint8_t *)(segment + 1), .length = size, .segment_length = length};
        if (length)
            memcpy(segment->buffer, (const uint8_t *)bytes + done, length);
        done += length;
        *link = segment;
        link = &segment->next;
    }
    return first;
}

void packet_free(struct nv_packet *packet) {
    while (packet) {
        struct nv_packet *next = packet->next;
        free(packet);
        packet = next;
    }
}

void rig_set_packet(struct rig *rig, const void *bytes, uint32_t size) {
    packet_free(rig->packet);
    rig->packet = packet_new(bytes, size);
}

struct netvm_call rig_call(const struct rig *rig, uint32_t operation) {
    assert_true(operation < rig->shape.operation_count);
    const struct netvm_operation *declared = &rig->shape.operations[operation];
    struct netvm_call call = {.hint = rig->hint};
    if (declared->effects & (NETVM_READS_PACKET | NETVM_WRITES_PACKET))
        call.packet = (struct netvm_packet *)rig->packet;
    if (declared->effects & NETVM_READS_TIME)
        call.time = rig->time;
    uint32_t noise = random_word();
    for (int i = 0; i < NETVM_MAX_REGISTERS; i++)
        call.registers[i] = declared->reads >> i & 1 ? rig->r[i] : noise;
    return call;
}

bool rig_try(struct rig *rig, uint32_t operation) {
    struct netvm_call call = rig_call(rig, operation);
    const struct netvm_operation *declared = &rig->shape.operations[operation];
    uint64_t version = rig->state->version;
    if (!declared->invoke(rig->user, &call))
        return false;
    assert_true(declared->effects & NETVM_CHANGES_STATE || rig->state->version == version);
    for (int i = 0; i < NETVM_MAX_REGISTERS; i++)
        if (declared->writes >> i & 1)
            rig->r[i] = call.registers[i];
    return true;
}

void rig_check_bulk(struct rig *rig, uint32_t operation, const struct netvm_call *calls,
                    uint32_t count) {
    const struct netvm_operation *declared = &rig->shape.operations[operation];
    struct netvm_call batched[NETVM_MAX_BULK];
    memcpy(batched, calls, count * sizeof *calls);
    declared->bulk(rig->user, batched, count);
    for (uint32_t i = 0; i < count; i++) {
        struct netvm_call single = calls[i];
        assert_true(declared->invoke(rig->user, &single));
        assert_memory_equal(single.registers, batched[i].registers, sizeof single.registers);
    }
}

const char *rig_load(struct rig *rig, const void *bytes, size_t size) {
    static struct netvm_message error;
    uint8_t *copy = malloc(NV_MAX(size, 1));
    bool loaded = rig->type->load(rig->user, memcpy(copy, bytes, size), size, &error);
    free(copy);
    return loaded ? NULL : error.text;
}

void rig_load_damaged(struct rig *rig, const nv_buffer *block) {
    for (uint32_t size = 0; size < block->count; size++)
        assert_non_null(rig_load(rig, block->items, size));
    for (int round = 0; round < 200; round++) {
        nv_buffer damaged = {0};
        nv_buffer_append(&damaged, block->items, block->count);
        uint32_t start = random_below(damaged.count);
        random_bytes(damaged.items + start, round % 4 ? 1 : damaged.count - start);
        rig_load(rig, damaged.items, damaged.count);
        rig_set_packet(rig, damaged.items, damaged.count);
        nv_buffer_free(&damaged);
        for (uint32_t operation = 1; operation < rig->shape.operation_count; operation++) {
            for (int i = 0; i < 3; i++)
                rig->r[i] = random_word() >> random_below(32) >> (i ? 0 : 31);
            rig_try(rig, operation);
        }
    }
}

static void remove_folder(void) {
    unlink(data_path);
    rmdir(folder);
}

void write_data_file(const char *text) {
    static bool made;
    if (!made) {
        assert_non_null(mkdtemp(folder));
        snprintf(data_path, sizeof data_path, "%s/data.txt", folder);
        atexit(remove_folder);
        made = true;
    }
    struct nv_error error;
    assert_true(nv_file_write(data_path, text, strlen(text), &error));
}

void expect_refusal(const char *name, const char *parameters, const char *expected) {
    struct netvm_shape shape = {0};
    struct netvm_message error = {0};
    if (configure(builtin(name), parameters, &shape, &error))
        fail_msg("%s was accepted", parameters);
    const char *text = error.text;
    size_t folder_length = strlen(data_path) - strlen("data.txt");
    if (strncmp(text, data_path, folder_length) == 0)
        text += folder_length;
    if (strncmp(text, expected, strlen(expected)) != 0)
        fail_msg("expected \"%s...\", found \"%s\"", expected, text);
}

void expect_file_refusal(const char *name, const char *text, const char *expected) {
    write_data_file(text);
    expect_refusal(name, "{'file': 'data.txt'}", expected);
}

void expect_no_room(const char *name, const char *parameters) {
    const struct netvm_coprocessor *type = builtin(name);
    struct netvm_message error = {0};
    void *settings = configure(type, parameters, &(struct netvm_shape){0}, &error);
    assert_non_null(settings);
    start_eal();
    size_t before = dpdk_bytes_in_use();
    assert_null(type->create(settings, 0, &error));
    assert_non_null(strstr(error.text, "cannot "));
    assert_int_equal(dpdk_bytes_in_use(), before);
    type->unconfigure(settings);
}

void append_big_endian(nv_buffer *buffer, uint64_t value, uint32_t size) {
    while (size--)
        nv_buffer_append(buffer, &(uint8_t){(uint8_t)(value >> 8 * size)}, 1);
}

void append_prefix(nv_buffer *text, uint32_t *words, uint32_t length, bool ipv6) {
    for (uint32_t bit = length; bit < 128; bit++)
        words[bit / 32] &= ~(0x80000000U >> bit % 32);
    uint32_t wire[4] = {htonl(words[0]), htonl(words[1]), htonl(words[2]), htonl(words[3])};
    char address[INET6_ADDRSTRLEN];
    inet_ntop(ipv6 ? AF_INET6 : AF_INET, wire, address, sizeof address);
    nv_buffer_printf(text, "%s/%u", address, length);
}

bool prefix_covers(const uint32_t *prefix, uint32_t length, const uint32_t *address) {
    for (uint32_t word = 0; 32 * word < length; word++)
        if (prefix[word] != address[word])
            return 32 * word + __builtin_clz(prefix[word] ^ address[word]) >= length;
    return true;
}
