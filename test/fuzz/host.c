#include "host.h"

#include "base/memory.h"
#include "maps/helpers.h"

#include <stdlib.h>

enum {
    POOL_BYTES = 1 << 20,
    SEGMENT_SIZE = 2048,
    HEADROOM = 32,
    MOST_RECEIVED = 200, /* before pull inputs run dry */
};

static const uint64_t start_time = 1700000000 * NV_NANOSECONDS;

static struct host *host_of(struct nv_machine *machine) {
    return (struct host *)machine;
}

static struct nv_packet *create_packet(struct host *host, uint32_t length, uint32_t segment,
                                       uint16_t headroom) {
    struct nv_packet *head = NULL;
    uint32_t done = 0;
    for (struct nv_packet **link = &head; !head || done < length; link = &(*link)->next) {
        uint32_t size = NV_MIN(length - done, segment);
        uint8_t *buffer = malloc(NV_MAX(headroom + size, 1));
        *link = calloc(1, sizeof **link + (head ? 0 : host->machine.info_size));
        require(buffer && *link, "out of memory");
        (*link)->buffer = memset(buffer, host->garbage, headroom + size);
        (*link)->data_offset = headroom;
        (*link)->segment_length = (uint16_t)size;
        done += size;
        headroom = 0;
    }
    head->length = length;
    host->alive++;
    return head;
}

struct nv_packet *host_receive(struct host *host, const uint8_t *frame, uint32_t length,
                               uint32_t segment) {
    struct nv_packet *packet =
        create_packet(host, length, segment ? segment : SEGMENT_SIZE, length % 2 * HEADROOM);
    nv_packet_write(packet, 0, frame, length);
    host->received++;
    return packet;
}

static struct nv_packet *allocate(struct nv_machine *machine, uint32_t length) {
    struct host *host = host_of(machine);
    uint32_t cost = NV_MAX(length, SEGMENT_SIZE);
    if (cost > host->pool)
        return NULL;
    host->pool -= cost;
    return create_packet(host, length, SEGMENT_SIZE, HEADROOM);
}

static void release(struct nv_machine *machine, struct nv_packet *packet) {
    host_of(machine)->alive--;
    for (struct nv_packet *next; packet; packet = next) {
        next = packet->next;
        free(packet->buffer);
        free(packet);
    }
}

static uint64_t now(struct nv_machine *machine) {
    return host_of(machine)->time;
}

static struct nv_packet *receive(struct nv_machine *machine, uint32_t port) {
    struct host *host = host_of(machine);
    const uint8_t frame[60] = {(uint8_t)port, (uint8_t)host->received};
    bool has_one = host->received < MOST_RECEIVED && host->received % 4;
    return has_one ? host_receive(host, frame, sizeof frame, 0) : NULL;
}

static void set_timer(struct nv_machine *machine, uint32_t timer, uint32_t microseconds) {
    struct host *host = host_of(machine);
    host->timers[timer].period = 1000ULL * microseconds;
    host->timers[timer].due = host->time + host->timers[timer].period;
}

static struct nv_packet *gather(struct nv_machine *machine, struct nv_packet *source, uint32_t room,
                                uint32_t offset, uint32_t length) {
    struct nv_packet *packet = allocate(machine, room + length);
    if (packet)
        nv_packet_copy(packet, room, source, offset, length);
    return packet;
}

static bool own(struct nv_machine *machine, struct nv_packet *packet) {
    (void)machine, (void)packet;
    return true;
}

static void print(struct nv_machine *machine, const char *text, uint32_t size) {
    nv_maps_print(machine->maps, machine->map_count, text, size);
}

static int find_route(struct nv_machine *machine, struct bpf_fib_lookup *query, uint32_t flags) {
    return nv_maps_route(machine->maps, machine->map_count, query, flags);
}

void host_create(struct host *host, const struct ir_program *program, uint8_t garbage) {
    static const struct nv_host services = {.allocate = allocate,
                                            .release = release,
                                            .now = now,
                                            .receive = receive,
                                            .set_timer = set_timer,
                                            .gather = gather,
                                            .own = own,
                                            .print = print,
                                            .find_route = find_route};
    *host = (struct host){.time = start_time, .pool = POOL_BYTES, .garbage = garbage};
    struct nv_error error;
    require(nv_machine_create(&host->machine, program, &services, &error), "%s", error.message);
    host->machine.memories[IR_SHARED] = nv_alloc_pages(program->shape.shared_size);
    for (uint32_t timer = 0; timer < program->shape.timer_count; timer++)
        set_timer(&host->machine, timer, program->shape.timer_periods[timer]);
}

void host_destroy(struct host *host) {
    nv_machine_release_held(&host->machine);
    require(!host->alive, "%lu packets were never freed", host->alive);
    nv_free_pages(host->machine.memories[IR_SHARED], host->machine.program->shape.shared_size);
    nv_machine_destroy(&host->machine);
}
