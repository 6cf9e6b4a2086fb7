/* The `socket` port: an application in this process, or with nv_vi_socket_open() in another. */
#pragma once

#include "netvm.h"
#include "ports/port.h"

/* What both kinds start with: the questions to the pull outputs that are linked to it. */
struct nv_socket {
    struct nv_port port;
    bool is_received; /* a link leads out of it */
    uint32_t servers, turn;
    _Atomic uint32_t asked; /* the turn of the server that must answer, plus one; else 0 */
    struct rte_mbuf *answer;
};

struct nv_port *nv_vi_socket_open(const struct nv_port_request *request, struct nv_error *error);

/* Before the workers start. */
void nv_socket_set_callback(struct nv_port *port, netvm_callback *callback, void *user);

/* While no worker runs. `servers` is the number of pull outputs, whose turns count from 0. */
void nv_socket_set_links(struct nv_port *port, bool is_received, uint32_t servers);
bool nv_socket_has_server(const struct nv_port *port);

/* For the application's threads, while the workers run. Injecting is false if there is no room. */
bool nv_socket_inject(struct nv_port *port, const void *bytes, uint32_t size);

/* Asks the servers in turn, moving on when one has nothing. NULL after the last; else free it. */
struct rte_mbuf *nv_socket_read(struct nv_port *port);

/* For the servers' workers. An answer may be NULL. */
bool nv_socket_is_asking(const struct nv_port *port, uint32_t turn);
void nv_socket_answer(struct nv_port *port, struct rte_mbuf *answer);
