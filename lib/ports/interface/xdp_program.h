/*
 * A port's XDP program. Its own hands each receive queue's frames to its socket, or with no sockets
 * to the host. It is held by a bpf_link, so the kernel detaches it however the process ends.
 */
#pragma once

#include "ports/interface/netdev.h"

struct nv_xdp_program {
    bool attached;
    bool native; /* runs in the NIC's driver, not in the generic receive path */
    bool multi_buffer;
    uint32_t sockets;
    int map_fd; /* of the sockets, if there are any */
    int own_fd, link_fd;
};

/* Set `multi_buffer` and `sockets` first. Frames go to the host until their queue has a socket. */
bool nv_xdp_program_attach(struct nv_xdp_program *program, const struct nv_netdev *netdev,
                           struct nv_error *error);

bool nv_xdp_program_redirect(const struct nv_xdp_program *program, const struct nv_netdev *netdev,
                             uint32_t queue, int socket_fd, struct nv_error *error);

/* Runs another program, or for -1 its own again, from one frame to the next. */
bool nv_xdp_program_replace(const struct nv_xdp_program *program, const struct nv_netdev *netdev,
                            int program_fd, struct nv_error *error);

void nv_xdp_program_detach(struct nv_xdp_program *program);
