/*
 * The VI NIC's state. All of it is private, except what `block`, `ring`, `entries`, `doorbells` and
 * `base` point to: a client can change that at any moment, so each value there is read just once.
 */
#pragma once

#include "base/macros.h"
#include "vi/link.h"
#include "vi/protocol.h"

#include <sys/queue.h>

enum {
    NV_VI_MAX_CLIENTS = 64,
    NV_VI_MAX_PROVIDERS = 512,
    NV_VI_DEFAULT_MEMORY_MIB = 1024,
    /* A client's share of one round, and the least that a descriptor takes of it, in bytes. */
    NV_VI_SHARE = NETVM_VI_MAX_MESSAGE,
    NV_VI_DESCRIPTOR_COST = NV_VI_SHARE / 64,
    NV_VI_WAKEUPS = 4, /* in a round, as each is a system call */
    NV_VI_WAITING_LISTS = 4096,
};

struct nv_vi_region {
    uint8_t *base; /* NULL for a free place */
    uint64_t handle, address, size;
    uint32_t tag, rights;
    void *mapping;
    size_t mapped;
};

struct nv_vi_cq {
    struct nv_vi_cq_block *block; /* NULL for a free place */
    struct nv_vi_entry *entries;
    struct nv_vi_client *client;
    uint32_t mask, written;
    uint32_t withheld; /* while it is dirty: the sequence that is still to be stored */
    uint32_t users;
    int fd;
    bool is_dirty;
    struct nv_vi_cq *next_dirty;
};

struct nv_vi_queue {
    struct nv_vi_ring ring;
    uint32_t completed, taken, seen; /* positions, in rising order */
    struct nv_vi_cq *cq;
};

enum nv_vi_state {
    NV_VI_IDLE,
    NV_VI_CONNECTING,
    NV_VI_ESTABLISHED,
    NV_VI_ENDED, /* by the far end, until its client disconnects too */
};

/* The far end that is another VI of this NIC. */
struct nv_vi_local {
    struct nv_vi_link link;
    struct nv_vi *vi, *peer;
    bool is_holding; /* a send, until the peer posts a receive */
    struct nv_vi_work work;
};

TAILQ_HEAD(nv_vi_list, nv_vi);

struct nv_vi {
    struct nv_vi_client *client;
    struct nv_vi_block *block;
    uint32_t number, tag;
    struct nv_vi_queue queues[2];
    enum nv_vi_state state;
    struct nv_vi_link *link;
    bool is_active;
    uint32_t idle_rounds;
    TAILQ_ENTRY(nv_vi) in_active;
    struct nv_vi_local local;

    size_t bytes; /* of the arena */
    enum netvm_vi_status ending;
    /* While it is connecting: */
    struct nv_vi_list *waiting; /* NULL unless it waits to be found */
    TAILQ_ENTRY(nv_vi) in_waiting;
    uint64_t arrival;
    unsigned role;
    bool is_async;
    double deadline; /* only for the control thread */
    const char *host;
    char name[NETVM_VI_MAX_ADDRESS + 1];
};

struct nv_vi_client {
    struct nv_vi_nic *nic;
    struct nv_vi_doorbells *doorbells; /* the arena */
    struct nv_vi_list active;
    uint32_t active_count;
    int32_t share; /* what is left of it */
    uint32_t wakeups_left, next_sleeper;
    uint64_t sleepers; /* a bit for each completion queue that is owed a wake-up */
    double next_deadline;
    size_t queue_bytes, registered_bytes;
    struct nv_vi_region regions[NV_VI_MAX_REGIONS]; /* by the low bits of the handle */
    struct nv_vi_cq cqs[NV_VI_MAX_CQS];
    struct nv_vi *vis[NV_VI_MAX_VIS];
};

struct nv_vi_counters {
    uint64_t completions[NV_VI_STATUS_COUNT], bytes;
    uint64_t vis, connected, registered_bytes; /* at present */
    uint64_t refused_requests, wakeups;
};

struct nv_vi_nic {
    atomic_bool is_taken, is_wanted;
    uint32_t client_count, provider_count;
    struct nv_vi_cq *dirty;
    struct nv_vi_counters counters;
    struct nv_vi_client *clients[NV_VI_MAX_CLIENTS];
    struct nv_vi_provider *providers[NV_VI_MAX_PROVIDERS];
    size_t memory_limit; /* of each client */
    uint64_t arrivals, seed;
    struct nv_vi_list waiting[NV_VI_WAITING_LISTS]; /* by a hash of the role and address */
};

/* nic.c */
void nv_vi_nic_init(struct nv_vi_nic *nic);
/* Waits for its turn, so it is not for a worker that is polling. */
void nv_vi_enter(struct nv_vi_nic *nic);
/* Also wakes the clients that wait for the completions made meanwhile. */
void nv_vi_leave(struct nv_vi_nic *nic);
/* One round, from outside. Returns how much it did. */
uint32_t nv_vi_poll(struct nv_vi_nic *nic, bool takes_sends);
/* From outside: puts these in service, and withdraws all others. */
void nv_vi_set_providers(struct nv_vi_nic *nic, struct nv_vi_provider *const *providers,
                         uint32_t count);
void nv_vi_deactivate(struct nv_vi *vi);

/* queues.c */
void nv_vi_report(struct nv_vi *vi, enum nv_vi_source event, enum netvm_vi_status status);
/* Completes up to `most` descriptors, whether taken or only posted, and returns how many. */
uint32_t nv_vi_flush(struct nv_vi *vi, enum nv_vi_source source, enum netvm_vi_status status,
                     uint32_t most);

/* connections.c */
/* The VI is idle, and has its name, host, role and deadline. */
void nv_vi_connect(struct nv_vi *vi);
void nv_vi_disconnect(struct nv_vi *vi);
/* Offers the clients that wait to the providers again, of which some may be new. */
void nv_vi_redial(struct nv_vi_nic *nic);
/* From outside: ends the attempts whose time is up, and returns the next deadline. */
double nv_vi_expire(struct nv_vi_nic *nic, double now);
/* For a NIC that has no providers. */
void nv_vi_end_all(struct nv_vi_nic *nic, enum netvm_vi_status status);

/* local.c */
void nv_vi_join(struct nv_vi *one, struct nv_vi *other);

/*
 * requests.c: for the control thread, from outside. `*client` is NULL until its hello succeeds.
 * `fd` stays the caller's: the request's memfd, or a socket to wake a new completion queue by.
 */
struct nv_vi_reply nv_vi_answer(struct nv_vi_nic *nic, struct nv_vi_client **client,
                                const struct nv_vi_request *request, int fd);
void nv_vi_remove_client(struct nv_vi_client *client);

static inline void nv_vi_charge(struct nv_vi *vi, uint32_t length) {
    vi->client->share -= (int32_t)NV_MAX(length, (uint32_t)NV_VI_DESCRIPTOR_COST);
}
