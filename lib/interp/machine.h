/* The state of one running NetPE, shared by both engines. One thread uses it at a time. */
#pragma once

#include "base/packet.h"
#include "ir/analysis.h"
#include "netvm_coprocessor.h"

enum {
    /* A burst ends early once it has sent more copies than this. */
    NV_BURST_COPIES = NV_BURST,
    NV_LANE_CAPACITY = NV_BURST + NV_BURST_COPIES + IR_MAX_COPIES + 1,
};

/* Packets bound for one place. Engines append; the host empties it after each burst. */
struct nv_lane {
    uint64_t count;
    struct nv_packet *packets[NV_LANE_CAPACITY];
};

/* A coprocessor as one NetPE has it attached. */
struct nv_attachment {
    const struct netvm_coprocessor *descriptor;
    const struct netvm_shape *shape;
    struct netvm_state *state;
    void *user;
};

/* What an ir_site is while running. */
struct nv_site {
    struct netvm_call call; /* the latest one made singly */
    const struct netvm_operation *operation;
    void *user;
    const uint64_t *version;

    /* The calls that a stage expects of the burst, and their results or hints. */
    struct netvm_call *guesses;
    uint32_t (*asked)[NETVM_MAX_REGISTERS]; /* those of their inputs that results overwrite */
    uint64_t guess_count, guessed_version;
    uint8_t guess_of[NV_BURST]; /* for each packet: its guess's position plus one, or 0 */

    uint64_t prepared, unprepared; /* calls looked up ahead; calls that had no usable guess */
};

/* Which stages are worth running. One that few packets reach costs more than it saves. */
struct nv_staging {
    uint32_t stages;
    uint32_t packets;              /* since that was decided */
    uint64_t calls[IR_MAX_STAGES]; /* of each stage's sites, up to then */
    /* Numbers of sites: those that belong to a stage, and those that hold guesses. */
    NV_VECTOR(uint32_t) staged;
    uint32_t *guessing, guessing_count;
};

/* Where the first stage left off with each packet of the burst; see ir/bookmarks.h. */
struct nv_bookmarks {
    uint64_t edition;         /* raising it voids them all */
    uint64_t marks[NV_BURST]; /* the edition plus a bookmark's number */
    uint32_t notes[IR_MAX_NOTES][NV_BURST];
};

static inline void nv_void_bookmarks(struct nv_bookmarks *bookmarks) {
    bookmarks->edition += IR_MAX_BOOKMARKS;
}

struct nv_machine;
struct nv_map;
struct bpf_fib_lookup;

/* What a machine needs of its surroundings. */
struct nv_host {
    /* A packet of unset bytes and metadata, or NULL. */
    struct nv_packet *(*allocate)(struct nv_machine *machine, uint32_t length);
    void (*release)(struct nv_machine *machine, struct nv_packet *packet);
    /* Nanoseconds since 1970. */
    uint64_t (*now)(struct nv_machine *machine);
    /* The next packet of a pull input, or NULL. */
    struct nv_packet *(*receive)(struct nv_machine *machine, uint32_t port);
    void (*set_timer)(struct nv_machine *machine, uint32_t timer, uint32_t microseconds);
    /* A packet of `room` unset bytes and then a range of `source`, which it may share; or NULL. */
    struct nv_packet *(*gather)(struct nv_machine *machine, struct nv_packet *source, uint32_t room,
                                uint32_t offset, uint32_t length);
    /* Ends any sharing of a chain's later segments; a first one is never shared. */
    bool (*own)(struct nv_machine *machine, struct nv_packet *packet);
    /* For eBPF's helpers; these may be NULL. The text is one line, of any bytes. */
    void (*print)(struct nv_machine *machine, const char *text, uint32_t size);
    int (*find_route)(struct nv_machine *machine, struct bpf_fib_lookup *query, uint32_t flags);
};

/*
 * Runs a handler or stage on each packet. Takes 1 to `burst_limit`, with all lanes empty. If it
 * ends early it sets `unhandled`, which the host clears.
 */
typedef void nv_burst_function(struct nv_machine *machine, struct nv_packet *const *packets,
                               uint32_t count, uint32_t port);

struct nv_machine {
    const struct ir_program *program;
    uint64_t *registers;
    uint8_t *memories[IR_MEMORY_COUNT]; /* the host sets IR_SHARED and fills IR_CONNECTIONS */
    struct nv_lane *lanes;
    uint64_t *drops;        /* for each of the program's reasons */
    uint64_t *empty_faults; /* the same, for faults with no packet to drop */
    uint64_t created;
    uint64_t starved;   /* dropped because a shared payload could not be copied */
    uint64_t *counters; /* the program's own */
    struct nv_packet **slots;
    uint32_t held; /* packets in the slots */
    uint32_t replica;
    uint32_t burst_copies, unhandled;
    nv_burst_function *compiled[IR_ROUTINE_COUNT]; /* NULL for what is interpreted */
    const struct nv_attachment *attachments;
    struct nv_site *sites;
    struct nv_staging staging;
    const struct nv_map *maps; /* the host sets them: the program's, then any inner maps */
    uint32_t map_count;
    uint64_t *frames; /* of waiting handlers: one for each port, then for each timer */

    /* The handler in progress. */
    struct nv_packet *packet; /* `no_packet` if there is none */
    uint32_t budget;
    uint32_t copies;
    uint32_t index;     /* of the packet in its burst */
    bool looking_ahead; /* a stage is running, so a fault means nothing */
    uint64_t *frame;    /* where it is kept if it has to wait */
    struct nv_packet *yielded;
    struct nv_packet_meta origin; /* of the last packet deleted, for one that replaces it */

    /* The ways from compiled code into the interpreter; see interp.h. */
    bool (*step)(struct nv_machine *machine, uint32_t pc);
    bool (*invoke)(struct nv_machine *machine, uint32_t pc);
    void (*resume)(struct nv_machine *machine, uint32_t pc);
    void (*read_clock)(struct nv_machine *machine);
    uint32_t clock[3];           /* what IR_SECONDS and the two after it give */
    struct nv_packet *no_packet; /* of length 0, so that every access to it faults */

    const struct nv_host *host;
    uint32_t info_size; /* bytes that every packet carries; the host may raise it */
    uint32_t burst_limit;
    uint64_t random_state;
    bool exited; /* the program asked to stop; the host gives it no more packets */
    uint8_t exit_status;
    bool is_reloading;           /* the next timer is the one that follows a reload */
    struct nv_error *init_error; /* while the init handler runs */

    struct nv_bookmarks bookmarks;
};

/* The program must be verified and outlive the machine. On failure, still destroy the machine. */
bool nv_machine_create(struct nv_machine *machine, const struct ir_program *program,
                       const struct nv_host *host, struct nv_error *error);
void nv_machine_destroy(struct nv_machine *machine);

/* Frees the packets in the slots, and returns how many they were. */
uint32_t nv_machine_release_held(struct nv_machine *machine);

/* Gives the program its coprocessors, in the order it declares them. The array must last. */
void nv_machine_attach(struct nv_machine *machine, const struct nv_attachment *attachments);

/* Runs the stages, then the push handler, on a burst; see nv_burst_function. */
nv_burst_function nv_machine_push;

/* Runs or resumes the pull handler for an output. Returns its packet, or NULL. */
struct nv_packet *nv_machine_pull(struct nv_machine *machine, uint32_t port);

/* Runs or resumes the timer handler. */
void nv_machine_tick(struct nv_machine *machine, uint32_t timer);
bool nv_machine_timer_waits(const struct nv_machine *machine, uint32_t timer);

static inline void nv_lane_append(struct nv_lane *lane, struct nv_packet *packet) {
    lane->packets[lane->count++] = packet;
}
