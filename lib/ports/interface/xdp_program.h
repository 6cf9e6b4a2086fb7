/*
 * The XDP program that hands each receive queue's frames to its socket. It is held by a bpf_link,
 * so the kernel detaches it however the process ends.
 */
#pragma once

#include "ports/interface/netdev.h"

struct nv_xdp_program {
    bool attached;
    bool native; /* runs in the NIC's driver, not in the generic receive path */
    int map_fd, link_fd;
};

/* Frames still go to the host until their queue has a socket. */
bool nv_xdp_program_attach(struct nv_xdp_program *program, const struct nv_netdev *netdev,
                           bool multi_buffer, struct nv_error *error);

bool nv_xdp_program_redirect(const struct nv_xdp_program *program, const struct nv_netdev *netdev,
                             uint32_t queue, int socket_fd, struct nv_error *error);

void nv_xdp_program_detach(struct nv_xdp_program *program);
