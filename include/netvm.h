/*
 * libnetvm: runs a netvm pipeline inside an application. Link with `pkg-config --libs netvm`.
 *
 * Create a pipeline, describe it, start it, exchange packets through its {"socket": {}} ports, stop
 * it and destroy it. One thread makes these calls, except that any thread may call netvm_inject()
 * and netvm_read(). Calls that return int give a negative value on failure, and netvm_error() says
 * why. The library never exits and installs no signal handler.
 */
#ifndef NETVM_H
#define NETVM_H

#include "netvm_coprocessor.h" /* for netvm_packet_length() and netvm_packet_bytes() */

#include <sys/time.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    NETVM_FAILED = -1,
    NETVM_AGAIN = -2, /* no room, or nothing to read, at the moment */
};

struct netvm;

/* The message of the calling thread's latest failure. */
const char *netvm_error(void);

/* NULL if out of memory. Destroying stops a pipeline that is running. */
struct netvm *netvm_create(void);
void netvm_destroy(struct netvm *pipeline);

/*
 * Describing. `json` is the text of one entry of a config, with paths relative to the config if one
 * was loaded. After any of these has failed, the pipeline can only be destroyed.
 */
int netvm_load(struct netvm *pipeline, const char *config_path);
int netvm_add_port(struct netvm *pipeline, const char *name, const char *json);
int netvm_add_pe(struct netvm *pipeline, const char *name, const char *json);
int netvm_add_coprocessor(struct netvm *pipeline, const char *name, const char *json);
int netvm_link(struct netvm *pipeline, const char *link);

#define NETVM_DROP (-1)

/* A NetPE written in C. */
struct netvm_native {
    /* Its push ports: NULL-terminated lists of names. */
    const char *const *inputs, *const *outputs;
    /*
     * Runs on its lcore for each packet, whose bytes it may change. `input` and the result are
     * positions in the lists. Any other result, such as NETVM_DROP, drops the packet.
     */
    int (*handle)(void *user, struct netvm_packet *packet, unsigned input);
    void *user;
};

int netvm_add_native(struct netvm *pipeline, const char *name, const struct netvm_native *native,
                     unsigned lcore);

/* Laid out like libpcap's struct pcap_pkthdr. */
struct netvm_header {
    struct timeval ts;
    uint32_t caplen, len;
};

/* Runs on an lcore, one call at a time. It may inject, but must not read or stop. */
typedef void netvm_callback(void *user, const struct netvm_header *header, const uint8_t *bytes);

/* Before starting: sets what is called for each packet that is pushed to a socket. */
int netvm_on_packet(struct netvm *pipeline, const char *socket, netvm_callback *callback,
                    void *user);

#define NETVM_INTERPRET 1U /* use the interpreter instead of the JIT */

/*
 * `eal_options` is NULL or a NULL-terminated list. DPDK starts once in a process, so only the first
 * pipeline's options count.
 */
int netvm_start(struct netvm *pipeline, unsigned flags, const char *const *eal_options);

/* Sends any bytes, up to 262,144, into the pipeline. Returns 0, NETVM_AGAIN or NETVM_FAILED. */
int netvm_inject(struct netvm *pipeline, const char *socket, const void *bytes, size_t size);

/*
 * Pulls one buffer from the pull output linked to a socket. If there is none, it keeps asking for
 * `milliseconds`, without limit if that is negative, and then returns NETVM_AGAIN. It fails once
 * the pipeline stops. Returns the buffer's full length; at most `size` bytes of it are stored.
 */
int netvm_read(struct netvm *pipeline, const char *socket, void *bytes, size_t size,
               int milliseconds);

/*
 * Returns 1 once the run is over, as when its captures are used up, or 0 after `milliseconds`; a
 * negative value is no limit. Sockets can still be read until netvm_stop().
 */
int netvm_wait(struct netvm *pipeline, int milliseconds);

/* Drains the pipeline and closes its ports. Fails if one of them had failed. */
int netvm_stop(struct netvm *pipeline);

/* After netvm_stop(): the statistics as JSON, valid until the pipeline is destroyed; else NULL. */
const char *netvm_stats(struct netvm *pipeline);

#ifdef __cplusplus
}
#endif

#endif
