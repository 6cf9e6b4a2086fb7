/*
 * The parts of a running pipeline.
 *
 * A worker is a pinned thread. It polls its sources and rings and pushes each burst along edges,
 * depth first, until every packet is sent, queued on a ring or dropped. Whatever a worker writes
 * belongs to it alone. The monitor's thread peeks at its counters, and the control thread reads the
 * rest once the workers have ended.
 */
#pragma once

#include "jit/jit.h"
#include "monitor/ledger.h"
#include "ports/port.h"
#include "runtime/pipeline.h"

#include <pthread.h>
#include <rte_cycles.h>
#include <semaphore.h>

enum {
    NV_DEFAULT_RING_SIZE = 1024
};

struct nv_edge;

/* Takes over all the packets; there are 1 to NV_LANE_CAPACITY of them. */
typedef void nv_delivery(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count);

/* One worker's way to a NetPE's input, a ring, a port, or nowhere. */
struct nv_edge {
    nv_delivery *deliver;
    struct nv_worker *worker;
    struct nv_pe *pe;
    struct nv_ring *ring;
    struct nv_port *port;
    const struct nv_node *to;  /* if a port, or a replicated NetPE */
    struct nv_edge **replicas; /* for steering: a way to each replica of `to` */
    uint32_t number;           /* of the NetPE's input, or the port's queue */
    bool stalled;              /* a replay gave up waiting for the port */
    uint64_t passed, dropped;
    char drop_name[2 * NV_NAME_SIZE + 16];
};

/* A pull output of a NetPE. */
struct nv_tap {
    struct nv_pe *pe;
    uint32_t port;
};

struct nv_queue {
    struct rte_mbuf **slots;
    uint32_t head;
    _Atomic uint32_t count; /* the control thread watches it drain */
    uint64_t overflow, peak;
};

/* One replica of a NetPE. */
struct nv_pe {
    struct nv_machine machine; /* first, so that the host's callbacks can find the rest */
    nv_burst_function *burst;
    const struct nv_node *node;
    uint32_t replica;
    struct nv_worker *worker;
    struct nv_edge **edges;  /* for each lane */
    uint64_t *carried;       /* packets, for each lane and then for each port that is pulled */
    struct nv_tap *upstream; /* for each port that is a linked pull input */
    struct nv_attachment attachments[NETIL_MAX_COPROCESSORS];
    struct nv_native_code code; /* the first replica's serves all */
    struct nv_queue queue;
    uint32_t first_timer; /* among its worker's */
    bool reentrant;       /* its lanes may be needed again while they are being emptied */
    bool in_handler;
    bool is_reloaded; /* it has the state of an earlier one */
    uint32_t depth;   /* of deliveries to it that are in progress */
    uint64_t packets_in, packets_out;
    uint64_t looping, after_exit, after_reload; /* dropped */
    struct nv_probe *probe;                     /* that stands in for `own_burst`; see probe.h */
    nv_burst_function *own_burst;
    struct nv_edge *pull_probes;
    struct nv_work_meter cost; /* of its handlers alone */
};

struct nv_timer {
    struct nv_pe *pe;
    uint32_t number;
    uint64_t period, due; /* nanoseconds; a period of 0 is stopped */
};

/* A port that pulls from a NetPE. */
struct nv_puller {
    struct nv_tap tap;
    struct nv_edge *edge;
    bool on_request;                   /* a socket's, served when the application reads */
    uint32_t turn;                     /* among those that serve the socket */
    struct rte_mbuf *unsent[NV_BURST]; /* waiting for room in the port */
    _Atomic uint32_t unsent_count;
    struct nv_input_meter meter;
};

/* One link between two lcores. */
struct nv_ring {
    struct rte_ring *ring;
    struct nv_edge *onward; /* the consumer's */
    const struct nv_node *from, *to;
    uint32_t rank; /* rises along every path that has no cycle */
    bool on_cycle;
    /* Packets queued, and packets whose handling has ended. Equal on all rings: nothing moves. */
    _Alignas(128) _Atomic uint64_t begun;
    uint64_t looping;
    _Alignas(128) _Atomic uint64_t ended;
    uint64_t peak; /* the most packets that the consumer found waiting */
    struct nv_input_meter meter;
};

/* A receive queue. */
struct nv_source {
    struct nv_port *port;
    const struct nv_node *node;
    struct nv_edge *edge;
    uint16_t queue, burst;
    uint32_t meta_start, meta_end; /* the bytes of metadata to clear in each packet */
    bool ends;                     /* by itself: a capture, or a generator with a count */
    bool ended;
    uint64_t received;
    struct nv_input_meter meter;
};

typedef void nv_errand_function(struct nv_worker *worker, void *context);

struct nv_errand {
    nv_errand_function *run;
    void *context;
    atomic_uint unfinished;
    atomic_bool is_withdrawn; /* from a worker that never began it */
};

struct nv_worker {
    struct nv_errand *_Atomic errand;
    struct nv_pipeline *pipeline;
    uint32_t number;
    int cpu, socket;
    bool yields;    /* it shares its CPU */
    uint32_t waits; /* since a ring last brought packets */
    struct rte_mempool *pool;
    NV_VECTOR(struct nv_source) sources;
    NV_VECTOR(struct nv_ring *) rings;   /* that it consumes */
    NV_VECTOR(struct nv_edge *) outputs; /* one for each transmit queue that it owns */
    NV_VECTOR(struct nv_timer) timers;
    NV_VECTOR(struct nv_puller) pullers;
    NV_VECTOR(struct nv_pe *) queues;
    struct nv_vi_nic *nic; /* if it plays the VI NIC */

    uint32_t *reentries, own_reentries; /* of NetPEs on a cycle, by the burst in progress */
    uint32_t nested_reentries;
    uint64_t round_cycles; /* when this round of polling began */
    uint64_t anchor_cycles, anchor_time, last_time;
    struct nv_stopwatch watch;
    uint32_t timing;       /* how many rounds the NetPEs' times in this one stand for; 0 if none */
    uint64_t timed_inside; /* cycles of handlers that the handler being timed has pulled from */
    uint64_t lull_began, cycles_before_lull;
    struct nv_input_meter nic_meter;

    _Alignas(128) struct nv_ledger ledger; /* the monitor's */
    _Atomic uint64_t first_cpu_time;       /* nanoseconds, when its stopwatch started; 0 before */
    _Atomic pid_t thread_id;
    pthread_t thread;
    bool launched;
    bool is_relieved;   /* by the workers of a successor */
    sem_t gate;         /* posted to let it begin, and to let its thread end */
    sem_t alarm;        /* posted to end its idle sleep */
    atomic_bool quiet;  /* it receives no more */
    atomic_bool halted; /* nor does it pull, or run timers */
};

struct nv_port_slot {
    struct nv_port *port;
    char driver[NV_NAME_SIZE];
    bool has_one_sender; /* its own lcore; others reach it by ring */
    uint32_t queues_taken;
    uint32_t servers;                        /* the pull outputs that lead to a socket */
    struct nv_port_totals totals, inherited; /* at the end, and when a reload passed it on */
    bool can_receive;
    bool spreads;     /* each receive queue is polled by a replica of the NetPE that it leads to */
    bool is_borrowed; /* another pipeline closes it */
    struct nv_node *origin; /* that it was opened for, if its graph has gone */
    json_t *measurement;
    struct nv_kernel_filter *filter; /* see kernel_filters.h */
};

struct nv_shards {
    struct netvm_state **states; /* ends with NULL */
    bool is_borrowed;
};

struct nv_pipeline {
    const struct nv_graph *graph;
    struct nv_run_options options;
    struct nv_pipeline *predecessor; /* while this one is built to replace it */
    bool is_retired;
    uint32_t reloads;
    json_t *earlier_stats;
    int cpus[NV_MAX_LCORES]; /* that lcores map onto */
    uint32_t cpu_count;
    cpu_set_t allowed_cpus;
    struct nv_pools *pools; /* a successor takes them over */
    uint8_t *shared;
    struct nv_port_slot ports[NV_MAX_NODES];  /* by node */
    struct nv_pe **pes[NV_MAX_NODES];         /* by node, then by replica */
    struct nv_shards *states;                 /* by coprocessor */
    struct nv_worker *workers[NV_MAX_LCORES]; /* NULL for an lcore with no work */
    NV_VECTOR(struct nv_ring *) rings;
    NV_VECTOR(struct nv_edge *) edges;
    struct nv_monitor *monitor;
    struct nv_scribe *scribe;  /* see maps.h */
    struct nv_vi_agent *agent; /* a successor that wants one takes it over */

    double nanoseconds_per_cycle;
    uint64_t wall_offset; /* wall-clock less monotonic time, at the start */
    int wake_fd;          /* wakes the control thread */
    bool has_endless_source, has_ending_source;
    atomic_uint ending_sources; /* that have not ended yet */
    atomic_bool open;           /* the workers may begin */
    atomic_bool halting;        /* queues have had their time to empty */
    atomic_bool exiting;        /* the workers may return */
    double started, drained, stopped;
    uint64_t mbufs_leaked;

    uint64_t replay_time; /* starts at the first timestamp, and moves if the graph is clocked */
    bool replay_began;
    uint64_t held; /* packets left in queues at the end */

    /* In lock step, where one worker runs at a time. */
    _Alignas(128) uint32_t replay_reentries;
    atomic_uint handovers; /* in progress */
};

/* eal.c */
bool nv_eal_start(struct nv_pipeline *pipeline, size_t memory, struct nv_error *error);

/* placement.c */
bool nv_create_workers(struct nv_pipeline *pipeline, struct nv_error *error);
bool nv_assign_cpus(struct nv_pipeline *pipeline, const int *cpus, uint32_t cpu_count,
                    struct nv_error *error);
/* The CPUs that no worker has; returns whether there are any. */
bool nv_spare_cpus(const struct nv_pipeline *pipeline, cpu_set_t *spare);

/* sizing.c: sets the pools' parameters and returns the DPDK memory needed. */
size_t nv_size_memory(struct nv_pipeline *pipeline);
/* For a successor, whose pools exist already. */
bool nv_fit_pools(struct nv_pipeline *pipeline, struct nv_error *error);
uint32_t nv_ring_size(const struct nv_graph *graph);
bool nv_link_is_on_cycle(const struct nv_node *from, const struct nv_node *to);

/* pe.c */
bool nv_pes_create(struct nv_pipeline *pipeline, const struct nv_node *node,
                   struct nv_error *error);
void nv_pes_destroy(struct nv_pipeline *pipeline, const struct nv_node *node);
/* Nanoseconds since 1970, as the worker's programs see it between packets. */
uint64_t nv_clock(struct nv_worker *worker);
/* Packets that the NetPE creates out of nothing get the present time. */
void nv_reset_origin(struct nv_pe *pe);

#define nv_each_replica(pe, pipeline, node)                                                        \
    for (struct nv_pe **pe##_at = (pipeline)->pes[(node)->index], *(pe);                           \
         pe##_at && ((pe) = *pe##_at); pe##_at++)

/* dispatch.c */
nv_delivery nv_deliver_to_pe;
struct rte_mbuf *nv_pull(struct nv_tap tap);
void nv_tick(struct nv_pe *pe, uint32_t timer);

/* builtin_pes.c */
nv_burst_function nv_run_native, nv_run_queue;
struct rte_mbuf *nv_queue_take(struct nv_pe *pe);

/* applications.c: serving other processes. The second is for when no worker runs. */
bool nv_applications_create(struct nv_pipeline *pipeline, struct nv_error *error);
void nv_applications_adopt(struct nv_pipeline *pipeline);
/* Once the workers have ended: delivers what is left, and disconnects from the ports. */
void nv_applications_stop(struct nv_pipeline *pipeline);
void nv_applications_destroy(struct nv_pipeline *pipeline);
uint32_t nv_serve_applications(struct nv_worker *worker);

/* coprocessors.c */
bool nv_coprocessors_create(struct nv_pipeline *pipeline, struct nv_error *error);
/* After the init handlers: exchanges the states that they worked on for those that are kept. */
bool nv_coprocessors_adopt(struct nv_pipeline *pipeline, struct nv_error *error);
bool nv_coprocessors_start(struct nv_pipeline *pipeline, struct nv_error *error);
/* Stops them all, and appends each failure to the error. */
void nv_coprocessors_stop(struct nv_pipeline *pipeline, struct nv_error *error);
void nv_coprocessors_destroy(struct nv_pipeline *pipeline);
uint32_t nv_shard_count(const struct nv_coprocessor *coprocessor);

/* events.c: each returns how much work it found. */
uint32_t nv_poll_events(struct nv_worker *worker);
uint32_t nv_serve_sockets(struct nv_worker *worker);
/* In a clocked replay: */
void nv_advance_clock(struct nv_worker *worker, uint64_t time);
void nv_pull_all(struct nv_worker *worker);
void nv_run_out_queues(struct nv_worker *worker);
uint64_t nv_worker_queued(const struct nv_worker *worker);
/* Frees what queues and pullers hold, and returns how much that was. */
uint64_t nv_worker_release_held(struct nv_worker *worker);

/* steering.c */
nv_delivery nv_deliver_by_flow;
/* Has the devices spread flows over the replicas, if all that feed replicas can. */
void nv_choose_steering(struct nv_pipeline *pipeline);

/* open_ports.c */
bool nv_open_ports(struct nv_pipeline *pipeline, struct nv_error *error);

/* Any thread may call it while the workers run. */
void nv_read_port_totals(struct nv_port *port, struct nv_port_totals *totals);
void nv_subtract_totals(struct nv_port_totals *totals, const struct nv_port_totals *earlier);

/* errands.c: each worker runs the function once, between two bursts. It must be quick. */
bool nv_run_on_workers(struct nv_pipeline *pipeline, nv_errand_function *run, void *context,
                       struct nv_error *error);
void nv_post_errand(struct nv_pipeline *pipeline, struct nv_errand *errand);
bool nv_await_errand(struct nv_pipeline *pipeline, struct nv_errand *errand,
                     struct nv_error *error);
void nv_do_errand(struct nv_worker *worker);

/* offload.c: takes from the devices the rules that this pipeline has not, and may add its own. */
void nv_offload_rules(const struct nv_pipeline *pipeline, bool may_add);

/* stats_sum.c */
bool nv_add_earlier_stats(json_t *stats, const json_t *earlier);

/* wiring.c */
bool nv_wire(struct nv_pipeline *pipeline, struct nv_error *error);

/* edges.c */
nv_delivery nv_deliver_nowhere, nv_deliver_to_port, nv_deliver_to_port_patiently;
nv_delivery nv_deliver_to_ring, nv_deliver_to_ring_patiently, nv_deliver_in_lock_step;
/* Offers packets to the edge's port, and returns how many it took. */
uint32_t nv_transmit(struct nv_edge *edge, struct rte_mbuf **packets, uint32_t count);
/* Handles one burst from each of the worker's rings of at least this rank. */
uint32_t nv_poll_rings(struct nv_worker *worker, uint32_t least_rank);

/* drops.c: each goes through counters of dropped packets, under keys of the form NODE/REASON. */
typedef void nv_drop_visitor(void *context, const char *key, const uint64_t *count);
void nv_visit_port_drops(const struct nv_node *node, const struct nv_port_totals *totals,
                         nv_drop_visitor *visit, void *context);
void nv_visit_pe_drops(const struct nv_pe *pe, nv_drop_visitor *visit, void *context);
void nv_visit_link_drops(const struct nv_pipeline *pipeline, nv_drop_visitor *visit, void *context);

/* monitor.c */
bool nv_monitor_create(struct nv_pipeline *pipeline, struct nv_error *error);
/* Once the ports have started. */
void nv_monitor_start(struct nv_pipeline *pipeline);
/* Settles the workers' ledgers, so it must come before their threads end. */
void nv_monitor_destroy(struct nv_pipeline *pipeline);

/* sleep.c: both are for the worker's thread. The second returns whether it slept. */
void nv_prepare_sleep(void);
bool nv_sleep_if_idle(struct nv_worker *worker, uint64_t last_busy);

/* worker.c */
void *nv_worker_main(void *argument);
void nv_flush_outputs(struct nv_worker *worker);
uint64_t nv_worker_time(struct nv_worker *worker);
void nv_wake_control(const struct nv_pipeline *pipeline);
/* Lets others run while this worker, in the middle of a burst, waits for another. */
void nv_worker_relax(struct nv_worker *worker);

/* Every burst that a worker takes in ends with this, and other work with nv_note_chore(). */
static NV_ALWAYS_INLINE void nv_end_burst(struct nv_worker *worker, struct nv_input_meter *meter,
                                          uint32_t count, uint32_t most) {
    nv_note_burst(&worker->watch, rte_rdtsc(), meter, count, most);
}

static inline void nv_drop_packets(struct rte_mbuf **packets, uint32_t count, uint64_t *counter) {
    *counter += count;
    rte_pktmbuf_free_bulk(packets, count);
}
