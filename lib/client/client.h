/* The inside of libnetvm-vi; include/netvm_vi.h is its manual. */
#pragma once

#include "base/error.h"
#include "base/macros.h"
#include "vi/protocol.h"

#include <pthread.h>

/* A piece of the arena, or an allocation with a memfd of its own. */
struct nv_extent {
    struct nv_extent *next;
    uint8_t *start;
    size_t size;
    int fd;
};

struct netvm_vi_nic {
    int socket;
    pthread_mutex_t lock;    /* for the socket and the tables; not held while awaiting a peer */
    pthread_mutex_t calling; /* held around a callback, which may take it again; before `lock` */
    struct nv_vi_doorbells *doorbells; /* the arena */
    struct nv_extent *pieces;          /* in rising order */
    struct nv_extent *allocations;
    struct {
        uint64_t handle;
        const struct nv_extent *allocation; /* NULL for a free place */
    } regions[NV_VI_MAX_REGIONS];
    struct netvm_vi_cq *cqs[NV_VI_MAX_CQS];
    struct netvm_vi *vis[NV_VI_MAX_VIS];
};

struct netvm_vi_cq {
    struct netvm_vi_nic *nic;
    struct nv_vi_cq_block *block;
    struct nv_vi_entry *entries;
    uint32_t mask, taken;
    uint32_t number, capacity;
    uint32_t users, promised;
    int fd;

    netvm_vi_callback *callback;
    void *user;
    pthread_t thread;
    atomic_bool is_closing;
};

struct nv_posted {
    uint64_t context;
    uint32_t op;
};

struct nv_client_queue {
    _Alignas(64) struct nv_vi_ring ring;
    struct nv_posted *records;
    struct netvm_vi_cq *cq;
    uint32_t depth, posted;
    _Atomic uint32_t reaped;
};

struct netvm_vi {
    struct nv_client_queue queues[2];
    struct netvm_vi_nic *nic;
    struct nv_vi_block *block;
    uint64_t context;
    uint32_t number;
    _Atomic uint32_t events_reaped;
};

struct nv_client_result {
    uint64_t handle;
    int fd;
};

/* nic.c. The first sets the thread's message, and returns the negated status. */
int nv_client_fail(enum netvm_vi_status status, const char *format, ...) NV_PRINTF(2);
int nv_client_fail_errno(const char *action);
/* With the lock held: returns 0 or a negated status. `fd` may be -1, and `result` NULL. */
int nv_client_ask(struct netvm_vi_nic *nic, const struct nv_vi_request *request, int fd,
                  struct nv_client_result *result);

/* memory.c. Mapping returns a sealed memfd, or -1. */
int nv_client_map(size_t size, void **memory);
/* With the lock held: a piece of the arena whose first bytes are zero, or NULL. */
void *nv_client_take_piece(struct netvm_vi_nic *nic, size_t size, size_t zeroed);
void nv_client_return_piece(struct netvm_vi_nic *nic, const void *start);
void nv_client_free_memory(struct netvm_vi_nic *nic);

static inline uint64_t nv_client_offset(const struct netvm_vi_nic *nic, const void *piece) {
    return (uint64_t)((const uint8_t *)piece - (const uint8_t *)nic->doorbells);
}

/* completions.c */
void nv_client_discard_completions(struct netvm_vi_cq *cq, uint32_t vi);
void nv_client_stop_callbacks(struct netvm_vi_cq *cq);
void nv_client_free_cq(struct netvm_vi_cq *cq);

/* vi.c */
void nv_client_free_vi(struct netvm_vi *vi);
