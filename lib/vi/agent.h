/* The kernel agent: it admits clients and answers them, on the control thread, and never waits. */
#pragma once

#include "base/error.h"
#include "vi/nic.h"

#include <jansson.h>

struct nv_vi_agent;

/* It listens beside the instance's control socket, and at `path` unless that is NULL. */
struct nv_vi_agent *nv_vi_agent_create(const char *instance_name, const char *path,
                                       struct nv_error *error);
/* The NIC must have no providers, and no worker. */
void nv_vi_agent_destroy(struct nv_vi_agent *agent);

struct nv_vi_nic *nv_vi_agent_nic(struct nv_vi_agent *agent);

/* Serve when the descriptor (-1 for none) is readable, or after the seconds that it last gave. */
int nv_vi_agent_fd(const struct nv_vi_agent *agent);
double nv_vi_agent_serve(struct nv_vi_agent *agent);

/* For any thread. NULL if out of memory. */
json_t *nv_vi_agent_stats(const struct nv_vi_agent *agent);
