/* Where an instance's sockets are, and how to make and find one. docs/control.md has the rules. */
#pragma once

#include "base/error.h"

enum nv_audience {
    NV_FOR_CONTROL,
    NV_FOR_APPLICATIONS,
};

struct nv_listener {
    int fd, folder;
    char name[64];
};

/* The socket does not block. */
bool nv_listen(struct nv_listener *listener, enum nv_audience audience, const char *instance_name,
               struct nv_error *error);
/* For applications, of this user or the socket's group. */
bool nv_listen_at(struct nv_listener *listener, const char *path, struct nv_error *error);
void nv_stop_listening(struct nv_listener *listener);

/* `wanted` is a name or a pid, or NULL for the only instance. Returns a socket, or -1. */
int nv_connect(enum nv_audience audience, const char *wanted, struct nv_error *error);
int nv_connect_at(const char *path, struct nv_error *error);
