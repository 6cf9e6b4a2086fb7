/* The `socket` port: an application in this process. */
#pragma once

#include "netvm.h"
#include "ports/port.h"

/* Before the workers start. */
void nv_socket_set_callback(struct nv_port *port, netvm_callback *callback, void *user);

/* Adds a pull output that answers reads, and gives it its turn. */
void nv_socket_add_server(struct nv_port *port, uint32_t *turn);
bool nv_socket_has_server(const struct nv_port *port);

/* For the application's threads, while the workers run. Injecting is false if there is no room. */
bool nv_socket_inject(struct nv_port *port, const void *bytes, uint32_t size);

/* Asks the servers in turn, moving on when one has nothing. NULL after the last; else free it. */
struct rte_mbuf *nv_socket_read(struct nv_port *port);

/* For the servers' workers. An answer may be NULL. */
bool nv_socket_is_asking(const struct nv_port *port, uint32_t turn);
void nv_socket_answer(struct nv_port *port, struct rte_mbuf *answer);
