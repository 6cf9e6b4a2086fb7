/* The connection to the runtime's kernel agent. */
#include "base/passing.h"
#include "base/rendezvous.h"
#include "client/client.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static _Thread_local char message[512];

const char *netvm_vi_error(void) {
    return message;
}

const char *netvm_vi_status_name(int status) {
    return nv_vi_status_name(status < 0 && status > -NV_VI_STATUS_COUNT ? -status : status);
}

int nv_client_fail(enum netvm_vi_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return -(int)status;
}

int nv_client_fail_errno(const char *action) {
    return nv_client_fail(NETVM_VI_LIMIT, "cannot %s: %s", action, strerror(errno));
}

int nv_client_ask(struct netvm_vi_nic *nic, const struct nv_vi_request *request, int fd,
                  struct nv_client_result *result) {
    struct nv_vi_reply reply;
    int given = -1;
    if (nv_send_with(nic->socket, request, sizeof *request, fd) < 0 ||
        nv_receive_with(nic->socket, &reply, sizeof reply, &given) != sizeof reply)
        return nv_client_fail(NETVM_VI_NO_RUNTIME, "the runtime has gone");
    if (reply.status)
        return nv_client_fail(reply.status, "%.*s", (int)sizeof reply.message, reply.message);
    if (result)
        *result = (struct nv_client_result){reply.handle, given};
    return 0;
}

static bool say_hello(struct netvm_vi_nic *nic) {
    int fd = nv_client_map(NV_VI_ARENA_SIZE, (void **)&nic->doorbells);
    if (fd < 0)
        return false;
    int result = nv_client_ask(
        nic, &(struct nv_vi_request){.kind = NV_VI_HELLO, .number = NV_VI_VERSION}, fd, NULL);
    close(fd);
    return result == 0;
}

struct netvm_vi_nic *netvm_vi_open(const char *runtime) {
    struct netvm_vi_nic *nic = calloc(1, sizeof *nic);
    if (!nic) {
        nv_client_fail_errno("allocate memory");
        return NULL;
    }
    pthread_mutex_init(&nic->lock, NULL);
    nic->calling = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    struct nv_error error;
    nic->socket = runtime && strchr(runtime, '/')
                      ? nv_connect_at(runtime, &error)
                      : nv_connect(NV_FOR_APPLICATIONS, runtime, &error);
    if (nic->socket < 0)
        nv_client_fail(NETVM_VI_NO_RUNTIME, "%s", error.message);
    else if (say_hello(nic))
        return nic;
    netvm_vi_close(nic);
    return NULL;
}

void netvm_vi_close(struct netvm_vi_nic *nic) {
    if (!nic)
        return;
    for (int i = 0; i < NV_VI_MAX_CQS; i++)
        if (nic->cqs[i])
            nv_client_stop_callbacks(nic->cqs[i]);
    if (nic->socket >= 0) {
        /* The runtime closes its end once it has let go, so that a socket port is free again. */
        shutdown(nic->socket, SHUT_WR);
        (void)TEMP_FAILURE_RETRY(recv(nic->socket, &(char){0}, 1, 0));
        close(nic->socket);
    }
    for (int i = 0; i < NV_VI_MAX_VIS; i++)
        nv_client_free_vi(nic->vis[i]);
    for (int i = 0; i < NV_VI_MAX_CQS; i++)
        nv_client_free_cq(nic->cqs[i]);
    nv_client_free_memory(nic);
    pthread_mutex_destroy(&nic->lock);
    pthread_mutex_destroy(&nic->calling);
    free(nic);
}
