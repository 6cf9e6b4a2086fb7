/*
 * libnetvm-vi: sockets to a running netvm, after the Virtual Interface Architecture. It needs only
 * libc; link with `pkg-config --libs netvm-vi`. docs/vi.md is the manual.
 *
 * Posting and polling make no system call. One thread at a time may post to each of a VI's two
 * queues, and one may use each completion queue, which destroying one of its VIs also does. Any
 * thread may make the other calls. A call fails with NULL or a negated status, and
 * netvm_vi_error() says why. A negative `milliseconds` is no limit.
 *
 * The structs and numbers here never change. Later versions may add calls, operations, flags and
 * statuses, so treat a status that you do not know as a failure.
 */
#ifndef NETVM_VI_H
#define NETVM_VI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    NETVM_VI_MAX_SEGMENTS = 8,
    NETVM_VI_MAX_MESSAGE = 262144, /* bytes, in all of a descriptor's segments */
    NETVM_VI_MAX_DEPTH = 16384,
    NETVM_VI_MAX_ADDRESS = 255,
};

enum netvm_vi_status {
    NETVM_VI_OK,
    NETVM_VI_INVALID,    /* a malformed descriptor or argument, or a call at the wrong time */
    NETVM_VI_BAD_HANDLE, /* these four are about a segment */
    NETVM_VI_BAD_TAG,
    NETVM_VI_BAD_RANGE,
    NETVM_VI_BAD_RIGHTS,
    NETVM_VI_DENIED,       /* any of those four, about the far end's memory */
    NETVM_VI_TOO_LONG,     /* for the receive's segments, or for the limit */
    NETVM_VI_NOT_RECEIVED, /* the receive that the message met was at fault */
    NETVM_VI_UNSUPPORTED,  /* by this far end */
    NETVM_VI_EMPTY,        /* a pull found nothing */
    NETVM_VI_DISCONNECTED,
    NETVM_VI_LINK_BROKEN, /* the other runtime does not answer */
    NETVM_VI_TIMED_OUT,
    NETVM_VI_REFUSED, /* no such host, no room, or the port has a VI already */
    NETVM_VI_LIMIT,
    NETVM_VI_NO_RUNTIME,
};

/* Such as "bad_handle". */
const char *netvm_vi_status_name(int status);

/* The message of the calling thread's latest failure. */
const char *netvm_vi_error(void);

struct netvm_vi_nic;
struct netvm_vi_cq;
struct netvm_vi;

/* `runtime` is a run's name or pid, NULL for the only one, or the path of a socket, with a '/'. */
struct netvm_vi_nic *netvm_vi_open(const char *runtime);
/* Destroys and frees all that was made from it. */
void netvm_vi_close(struct netvm_vi_nic *nic);

/* Memory */

enum {
    NETVM_VI_LOCAL_WRITE = 1, /* by a receive, read, pull or atomic; sending needs no right */
    NETVM_VI_REMOTE_READ = 2,
    NETVM_VI_REMOTE_WRITE = 4,
    NETVM_VI_REMOTE_ATOMIC = 8,
};

/* Zeroed pages that can be registered. Deregister them before freeing. */
void *netvm_vi_alloc(struct netvm_vi_nic *nic, size_t size);
int netvm_vi_free(struct netvm_vi_nic *nic, void *memory);

/* Opens any part of an allocation to the VIs that have this protection tag. */
int netvm_vi_register(struct netvm_vi_nic *nic, void *address, size_t size, uint32_t tag,
                      unsigned rights, uint64_t *handle);
/* Once it returns, the runtime touches the memory no more. */
int netvm_vi_deregister(struct netvm_vi_nic *nic, uint64_t handle);

/* Completion queues */

enum netvm_vi_op {
    NETVM_VI_SEND,
    NETVM_VI_RECEIVE,
    NETVM_VI_WRITE,
    NETVM_VI_READ,
    /* These work on an aligned uint64_t, and store its old value in the segments' 8 bytes. */
    NETVM_VI_FETCH_ADD,
    NETVM_VI_COMPARE_SWAP,
    NETVM_VI_PULL, /* one buffer, from the pull output that is linked to a socket port */
    /* Only in completions, on the VI's `receive_cq`: */
    NETVM_VI_CONNECT,    /* the outcome of NETVM_VI_ASYNC */
    NETVM_VI_DISCONNECT, /* the far end has gone; it follows all that was outstanding */
};

struct netvm_vi_completion {
    struct netvm_vi *vi;
    uint64_t context; /* the descriptor's; for CONNECT and DISCONNECT, the VI's */
    uint32_t length;  /* bytes moved; for a receive or pull that is TOO_LONG, those needed */
    uint16_t op, status;
};

/* Each VI takes `send_depth` places in one queue, and `receive_depth` + 2 in the other. */
struct netvm_vi_cq *netvm_vi_cq_create(struct netvm_vi_nic *nic, uint32_t capacity);
/* Its VIs must be destroyed first. Like the other calls that destroy, it ignores NULL. */
int netvm_vi_cq_destroy(struct netvm_vi_cq *cq);

/* Both return how many completions they stored. Waiting gives 0 if the time runs out. */
int netvm_vi_poll(struct netvm_vi_cq *cq, struct netvm_vi_completion *completions, int most);
int netvm_vi_wait(struct netvm_vi_cq *cq, struct netvm_vi_completion *completions, int most,
                  int milliseconds);

/*
 * For epoll. Once netvm_vi_wait() has returned 0, as with a time of 0, the descriptor becomes
 * readable at the next completion, or when the runtime goes.
 */
int netvm_vi_cq_fd(const struct netvm_vi_cq *cq);

/*
 * From now on a thread of the library takes the completions, and calls this for each; and once with
 * NULL if the runtime goes. A NIC's callbacks run one at a time, and may make any call but
 * netvm_vi_cq_destroy() and netvm_vi_close().
 */
typedef void netvm_vi_callback(void *user, const struct netvm_vi_completion *completion);
int netvm_vi_on_completion(struct netvm_vi_cq *cq, netvm_vi_callback *callback, void *user);

/* Virtual interfaces */

struct netvm_vi_options {
    struct netvm_vi_cq *send_cq, *receive_cq; /* may be the same */
    uint32_t send_depth, receive_depth;       /* descriptors whose completions are not yet taken */
    uint32_t tag;
    uint64_t context;
};

struct netvm_vi *netvm_vi_create(struct netvm_vi_nic *nic, const struct netvm_vi_options *options);
/* Disconnects it, and discards its completions. */
void netvm_vi_destroy(struct netvm_vi *vi);

enum {
    NETVM_VI_CLIENT = 0, /* to a socket port, or a server: "NAME" or "NAME@HOST" */
    NETVM_VI_SERVER = 1, /* for one client: "NAME", "NAME@HOST", or from anywhere "NAME@*" */
    NETVM_VI_PEER = 2,   /* to a peer that gives the same name: "NAME" or "NAME@HOST" */
    NETVM_VI_ASYNC = 4,  /* add it to return at once, and get a NETVM_VI_CONNECT completion */
};

/* Either end may come first. Receives can be posted beforehand, and stay if this fails. */
int netvm_vi_connect(struct netvm_vi *vi, const char *address, unsigned how, int milliseconds);
/* What is outstanding completes as DISCONNECTED. The VI can then connect again. */
int netvm_vi_disconnect(struct netvm_vi *vi);

struct netvm_vi_segment {
    void *address;
    uint64_t handle;
    uint32_t length;
};

struct netvm_vi_descriptor {
    uint64_t context;
    uint32_t op;
    uint32_t segment_count;
    const struct netvm_vi_segment *segments;
    /* For a write, read or atomic: as the far end registered them. */
    uint64_t remote_address, remote_handle;
    uint64_t operand, compare; /* what to add or store, and what to expect */
};

/*
 * Copies descriptors into the queues, receives into one and all else into the other, and rings the
 * doorbell. Returns how many had room. Each gets one completion, in its queue's order.
 */
int netvm_vi_post(struct netvm_vi *vi, const struct netvm_vi_descriptor *descriptors, int count);

#ifdef __cplusplus
}
#endif

#endif
