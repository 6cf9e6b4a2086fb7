/* What the AF_XDP and AF_PACKET drivers share. A driver's state starts with an nv_interface. */
#pragma once

#include "ports/interface/xdp_program.h"
#include "ports/port.h"

#include <stdalign.h>

/* Written by one worker, so on cache lines of its own. */
struct nv_queue_totals {
    alignas(RTE_CACHE_LINE_SIZE) struct nv_port_totals totals;
};

struct nv_interface {
    struct nv_port port;
    struct nv_netdev netdev;
    struct nv_xdp_program program; /* attached for AF_XDP, or for `offload` */
    struct rte_mempool *pool;      /* NULL unless the port receives */
    bool promiscuous;
    int membership_fd; /* the interface is promiscuous for as long as this is open */
    uint32_t nic_missed_before;
    atomic_bool gone;
    uint64_t next_check; /* in TSC cycles */
    struct nv_queue_totals rx, tx[NV_MAX_QUEUES];
};

struct nv_port *nv_af_xdp_open(const struct nv_port_request *request,
                               const struct nv_netdev *netdev, struct nv_error *error);
struct nv_port *nv_af_packet_open(const struct nv_port_request *request,
                                  const struct nv_netdev *netdev, struct nv_error *error);

/* Allocates `size` zeroed bytes of driver state, with one receive queue at most. */
void *nv_interface_new(size_t size, const struct nv_port_ops *ops, const char *driver,
                       const struct nv_port_request *request, const struct nv_netdev *netdev,
                       struct nv_error *error);

/* The shared parts of start(), totals() and close(). */
bool nv_interface_start(struct nv_interface *interface, struct nv_error *error);
void nv_interface_totals(const struct nv_interface *interface, struct nv_port_totals *totals);
void nv_interface_free(struct nv_interface *interface);

/* For receive(): fails the port if the interface is gone. Looks at times, and says if it did. */
bool nv_interface_watch(struct nv_interface *interface);

/* Fails the port, once. Any worker may call it. */
void nv_interface_vanished(struct nv_interface *interface);

/* Copies a received frame into an mbuf, or returns NULL. Counts it either way. */
struct rte_mbuf *nv_interface_copy_in(struct nv_interface *interface, const uint8_t *frame,
                                      uint32_t length);

/* Reports that `action` failed with errno value `cause`, and how to get `capabilities` if due. */
void nv_interface_error(struct nv_error *error, const struct nv_netdev *netdev, const char *action,
                        int cause, const char *capabilities);
#define nv_interface_fail(...) (nv_interface_error(__VA_ARGS__), nv_false())

/* Appends the two ways to get `capabilities`. */
void nv_append_privilege_cure(struct nv_error *error, const char *capabilities);

#define NV_AF_PACKET_CAPABILITIES "cap_net_raw"
#define NV_AF_XDP_CAPABILITIES "cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock"
#define NV_OFFLOAD_CAPABILITIES NV_AF_XDP_CAPABILITIES ",cap_perfmon"

/* An AF_PACKET socket that receives nothing until it is bound to a protocol, or -1. */
int nv_packet_socket(const struct nv_netdev *netdev, struct nv_error *error);

bool nv_packet_bind(int fd, const struct nv_netdev *netdev, uint16_t protocol,
                    struct nv_error *error);

/* Sets an integer option, or leaves the cause in errno. */
bool nv_socket_set(int fd, int level, int option, int value);

bool nv_interface_link_is_up(struct nv_port *port);
