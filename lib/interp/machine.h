/* The state of one running NetPE, shared by both engines. One thread uses it at a time. */
#pragma once

#include "base/packet.h"
#include "ir/analysis.h"

enum {
    NV_LANE_CAPACITY = IR_MAX_COPIES + 1
};

/* Packets bound for one place. Engines append; the host empties it after each burst. */
struct nv_lane {
    uint64_t count;
    struct nv_packet *packets[NV_LANE_CAPACITY];
};

struct nv_machine;

/* What a machine needs of its surroundings. */
struct nv_host {
    /* A packet of unset bytes and metadata, or NULL. */
    struct nv_packet *(*allocate)(struct nv_machine *machine, uint32_t length);
    void (*release)(struct nv_machine *machine, struct nv_packet *packet);
    /* Nanoseconds since 1970. */
    uint64_t (*now)(struct nv_machine *machine);
};

/* Runs the push handler on each packet. Takes at most `burst_limit`, with all lanes empty. */
typedef void nv_burst_function(struct nv_machine *machine, struct nv_packet *const *packets,
                               uint32_t count, uint32_t port);

struct nv_machine {
    const struct ir_program *program;
    uint32_t *registers;
    uint8_t *memories[IR_MEMORY_COUNT]; /* the host sets IR_SHARED */
    struct nv_lane *lanes;
    uint64_t *drops;        /* for each of the program's reasons */
    uint64_t *empty_faults; /* the same, for faults with no packet to drop */
    uint64_t created;

    /* The handler in progress. */
    struct nv_packet *packet; /* `no_packet` if there is none */
    uint32_t budget;
    uint32_t copies;
    struct nv_packet_meta origin; /* of the last packet deleted, for one that replaces it */

    /* The ways from compiled code into the interpreter; see interp.h. */
    bool (*step)(struct nv_machine *machine, uint32_t pc);
    void (*resume)(struct nv_machine *machine, uint32_t pc);
    struct nv_packet *no_packet; /* of length 0, so that every access to it faults */

    const struct nv_host *host;
    uint32_t info_size; /* bytes that every packet carries; the host may raise it */
    uint32_t burst_limit;
    uint64_t random_state;
    bool exited; /* the program asked to stop; the host gives it no more packets */
    uint8_t exit_status;
};

/* The program must be verified and outlive the machine. On failure, still destroy the machine. */
bool nv_machine_create(struct nv_machine *machine, const struct ir_program *program,
                       const struct nv_host *host, struct nv_error *error);
void nv_machine_destroy(struct nv_machine *machine);

static inline void nv_lane_append(struct nv_lane *lane, struct nv_packet *packet) {
    lane->packets[lane->count++] = packet;
}
