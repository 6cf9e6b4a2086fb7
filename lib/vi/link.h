/*
 * The VI NIC as the far end of a connection sees it: another VI, a socket port, or a transport to
 * another runtime.
 *
 * One thread at a time is inside the NIC: its worker while it polls, or the control thread for a
 * moment. Everything here is called from inside, and so is every operation of a link or provider.
 */
#pragma once

#include "netvm_vi.h"

#include <stdbool.h>

struct nv_vi_nic;
struct nv_vi;

struct nv_vi_segment {
    uint64_t address, handle;
    uint32_t length;
};

/* A private copy of a descriptor, which its client can no longer change. */
struct nv_vi_work {
    enum netvm_vi_op op;
    enum netvm_vi_status status; /* if not OK, complete it with this in its turn, and do no more */
    uint32_t length;             /* of all segments; 8 for an atomic */
    uint32_t segment_count;
    uint64_t remote_address, remote_handle, operand, compare;
    struct nv_vi_segment segments[NETVM_VI_MAX_SEGMENTS];
};

struct nv_vi_link;

struct nv_vi_link_ops {
    /*
     * Called while connected, at least once after anything is posted to either queue, and after
     * nv_vi_wake(). Returns how much it did; it is called again until that is 0.
     */
    uint32_t (*progress)(struct nv_vi_link *link);
    /* The VI has disconnected, given up connecting, or gone. It must not be used, even here. */
    void (*close)(struct nv_vi_link *link);
};

/* The start of a far end's own state for one connection. */
struct nv_vi_link {
    const struct nv_vi_link_ops *ops;
};

/*
 * Each takes the next descriptor of its queue, if there is one. Sends also run out when the client
 * has had its share of this round of polling.
 */
bool nv_vi_take_send(struct nv_vi *vi, struct nv_vi_work *work);
bool nv_vi_take_receive(struct nv_vi *vi, struct nv_vi_work *work);

/* Receives that are posted and not taken: the credit to give to a sender. */
uint32_t nv_vi_receives_posted(struct nv_vi *vi);

/* Each completes the oldest descriptor that was taken from its queue, however much later. */
void nv_vi_complete_send(struct nv_vi *vi, enum netvm_vi_status status, uint32_t length);
void nv_vi_complete_receive(struct nv_vi *vi, enum netvm_vi_status status, uint32_t length);

/* Checks the segments of sound work again, as before a write that must be whole or not at all. */
enum netvm_vi_status nv_vi_check(struct nv_vi *vi, const struct nv_vi_work *work);

/* Copy part of a descriptor's bytes. They check anew, since memory can be deregistered. */
enum netvm_vi_status nv_vi_gather(struct nv_vi *vi, const struct nv_vi_work *work, uint32_t offset,
                                  void *bytes, uint32_t length);
enum netvm_vi_status nv_vi_scatter(struct nv_vi *vi, const struct nv_vi_work *work, uint32_t offset,
                                   const void *bytes, uint32_t length);

/*
 * Memory that the far end asks for, with one NETVM_VI_REMOTE_ right; NULL means DENIED. The pointer
 * is good until the caller leaves the NIC.
 */
void *nv_vi_expose(struct nv_vi *vi, uint64_t handle, uint64_t address, uint32_t length,
                   unsigned right);
/* Does the far end's FETCH_ADD or COMPARE_SWAP, from the op and the four remote fields. */
enum netvm_vi_status nv_vi_atomic(struct nv_vi *vi, const struct nv_vi_work *work, uint64_t *old);

/* Has progress() called, as when a window has opened. */
void nv_vi_wake(struct nv_vi *vi);

/* The VI that has waited longest as a server for this name and host, or NULL. */
struct nv_vi *nv_vi_find_server(struct nv_vi_nic *nic, const char *name, const char *host);
/* Connects a VI that was found so, or that is dialling. */
void nv_vi_establish(struct nv_vi *vi, struct nv_vi_link *link);
/*
 * Ends the connection or the dialling from the far end, and completes all that is outstanding with
 * the status. close() is not called, and the link must forget the VI.
 */
void nv_vi_end(struct nv_vi *vi, enum netvm_vi_status status);

struct nv_vi_call {
    struct nv_vi *vi;
    const char *name, *host; /* the host is NULL for this runtime */
    unsigned role;           /* NETVM_VI_CLIENT, _SERVER or _PEER */
};

enum nv_vi_answer {
    NV_VI_NOT_MINE, /* for a server at a known host too: it waits for nv_vi_find_server() */
    NV_VI_REFUSE,
    NV_VI_DIALLING, /* until nv_vi_establish(), nv_vi_end(), or close() when the time is up */
    NV_VI_ACCEPT,
};

struct nv_vi_provider;

struct nv_vi_provider_ops {
    /* Sets `*link` for DIALLING and ACCEPT. */
    enum nv_vi_answer (*dial)(struct nv_vi_provider *provider, const struct nv_vi_call *call,
                              struct nv_vi_link **link);
    /* In every round of the NIC's worker. Returns how much it did. */
    uint32_t (*poll)(struct nv_vi_provider *provider);
    /* A reload has removed it, or the run ends: it must nv_vi_end() its VIs. */
    void (*withdraw)(struct nv_vi_provider *provider);
};

/* A source of far ends. A port that is one sets nv_port.provider, and the runtime does the rest. */
struct nv_vi_provider {
    const struct nv_vi_provider_ops *ops;
    struct nv_vi_nic *nic; /* NULL unless it is in service */
};
