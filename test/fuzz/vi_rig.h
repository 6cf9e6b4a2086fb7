/* A VI NIC with two clients, which follow an input as applications that break the rules might. */
#pragma once

#include "fuzz.h"
#include "vi/nic.h"

enum {
    VI_MEMORY_SIZE = 8192,
};

struct application {
    struct nv_vi_client *client;
    int arena, memory;
    bool is_writable[VI_MEMORY_SIZE]; /* a region with a right to write has covered this byte */
};

struct vi_rig {
    struct nv_vi_nic nic;
    struct application applications[2];
    int sockets[2];
};

/* Each client gets the regions 0, with all rights, and 1, to read, and the idle VI 0. */
void vi_rig_create(struct vi_rig *rig);

/* Checks that no byte has changed without a right to it, and that nothing is left behind. */
void vi_rig_destroy(struct vi_rig *rig);

void vi_rig_connect(struct vi_rig *rig, int client, const char *address, unsigned how);

/* Takes one action off the script. applications.py writes the same format. */
void vi_rig_act(struct vi_rig *rig, struct span *script);
