#include "vi/agent.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/passing.h"
#include "base/rendezvous.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* The rest are for those who have not said hello yet. */
    MAX_CALLERS = NV_VI_MAX_CLIENTS + 64,
    LISTENERS = 2,
};

#define PAUSE_SECONDS 0.05

struct caller {
    int fd; /* -1 for a free place */
    uint64_t serial;
    struct nv_vi_client *client;
};

struct nv_vi_agent {
    struct nv_vi_nic nic;
    int epoll_fd;
    struct nv_listener listeners[LISTENERS];
    struct caller callers[MAX_CALLERS];
    uint64_t admitted;
    bool is_pausing; /* since what it hears might be yet more that is slow to close */
};

static bool watch(const struct nv_vi_agent *agent, int fd, uint32_t place) {
    return epoll_ctl(agent->epoll_fd, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){.events = EPOLLIN, .data.u32 = place}) == 0;
}

/* Each completion queue takes one, and the usual soft limit is below what clients may have. */
static void allow_descriptors(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

struct nv_vi_agent *nv_vi_agent_create(const char *instance_name, const char *path,
                                       struct nv_error *error) {
    struct nv_vi_agent *agent = nv_alloc_lines(1, sizeof *agent);
    if (!agent) {
        nv_error_set(error, "out of memory");
        return NULL;
    }
    nv_vi_nic_init(&agent->nic);
    agent->listeners[1] = (struct nv_listener){.fd = -1, .folder = -1};
    for (int i = 0; i < MAX_CALLERS; i++)
        agent->callers[i].fd = -1;
    allow_descriptors();
    agent->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (!nv_listen(&agent->listeners[0], NV_FOR_APPLICATIONS, instance_name, error))
        nv_warn("applications cannot find this run by its name: %s", error->message);
    bool is_ready =
        !path || nv_listen_at(&agent->listeners[1], path, error) || nv_fail_in(error, "vi.path");
    for (uint32_t i = 0; is_ready && i < LISTENERS; i++)
        is_ready = agent->listeners[i].fd < 0 ||
                   watch(agent, agent->listeners[i].fd, MAX_CALLERS + i) ||
                   nv_fail(error, "cannot watch a socket: %s", strerror(errno));
    if (is_ready)
        return agent;
    nv_vi_agent_destroy(agent);
    return NULL;
}

static void dismiss(const struct nv_vi_agent *agent, struct caller *caller) {
    if (caller->client)
        nv_vi_remove_client(caller->client);
    if (caller->fd >= 0) {
        epoll_ctl(agent->epoll_fd, EPOLL_CTL_DEL, caller->fd, NULL);
        shutdown(caller->fd, SHUT_RDWR);
        nv_close_warily(caller->fd);
    }
    *caller = (struct caller){.fd = -1};
}

void nv_vi_agent_destroy(struct nv_vi_agent *agent) {
    if (!agent)
        return;
    for (int i = 0; i < LISTENERS; i++) {
        /* Callers that are not yet admitted may have sent descriptors too. */
        nv_close_warily(agent->listeners[i].fd);
        agent->listeners[i].fd = -1;
        nv_stop_listening(&agent->listeners[i]);
    }
    nv_vi_enter(&agent->nic);
    nv_vi_end_all(&agent->nic, NETVM_VI_NO_RUNTIME);
    nv_vi_leave(&agent->nic);
    for (int i = 0; i < MAX_CALLERS; i++)
        dismiss(agent, &agent->callers[i]);
    if (agent->epoll_fd >= 0)
        close(agent->epoll_fd);
    free(agent);
}

struct nv_vi_nic *nv_vi_agent_nic(struct nv_vi_agent *agent) {
    return &agent->nic;
}

int nv_vi_agent_fd(const struct nv_vi_agent *agent) {
    return agent->is_pausing ? -1 : agent->epoll_fd;
}

/* With every place taken, the one that has been there longest without a hello makes room. */
static void admit(struct nv_vi_agent *agent, int listener) {
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return;
    struct caller *place = agent->callers;
    for (struct caller *caller = place; caller < agent->callers + MAX_CALLERS; caller++)
        if (!caller->client && (place->client || caller->serial < place->serial))
            place = caller;
    dismiss(agent, place);
    *place = (struct caller){.fd = fd, .serial = ++agent->admitted};
    if (!watch(agent, fd, (uint32_t)(place - agent->callers)))
        dismiss(agent, place);
}

/* A socket that the client chose, or could write to, might keep its connection open for ever. */
static void make_bell(int ends[2]) {
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) == 0)
        shutdown(ends[0], SHUT_RD);
    else
        ends[0] = ends[1] = -1;
}

static bool answer(struct nv_vi_agent *agent, struct caller *caller,
                   const struct nv_vi_request *request, int fd) {
    int unread = 0;
    int bell[2] = {-1, -1};
    /* Descriptors in unread replies would count against the runtime's limit. */
    if (ioctl(caller->fd, TIOCOUTQ, &unread) == 0 && unread)
        return false;
    if (request->kind == NV_VI_CREATE_CQ) {
        make_bell(bell);
        fd = bell[0];
    }
    struct nv_vi_reply reply = nv_vi_answer(&agent->nic, &caller->client, request, fd);
    bool is_sent =
        nv_send_with(caller->fd, &reply, sizeof reply, reply.status ? -1 : bell[1]) == sizeof reply;
    for (int i = 0; i < 2 && bell[i] >= 0; i++)
        close(bell[i]);
    return is_sent;
}

/* Returns false for a caller that has gone, talks nonsense or does not read its replies. */
static bool hear(struct nv_vi_agent *agent, struct caller *caller) {
    struct nv_vi_request request = {0};
    int fd;
    ssize_t size = nv_receive_with(caller->fd, &request, sizeof request, &fd);
    if (size < 0)
        return errno == EAGAIN;
    /* Another version's hello may have another size, and deserves an answer. */
    bool is_sound = size == sizeof request ||
                    (size > 0 && request.kind == NV_VI_HELLO && request.number != NV_VI_VERSION);
    is_sound = is_sound && answer(agent, caller, &request, fd);
    nv_close_warily(fd);
    return is_sound;
}

double nv_vi_agent_serve(struct nv_vi_agent *agent) {
    struct epoll_event events[MAX_CALLERS + LISTENERS];
    int count = epoll_wait(agent->epoll_fd, events, NV_COUNT(events), 0);
    for (int i = 0; i < count && !nv_is_busy_closing(); i++) {
        uint32_t place = events[i].data.u32;
        if (place >= MAX_CALLERS)
            admit(agent, agent->listeners[place - MAX_CALLERS].fd);
        else if (!hear(agent, &agent->callers[place]))
            dismiss(agent, &agent->callers[place]);
    }
    double now = nv_monotonic_seconds();
    double patience = nv_vi_expire(&agent->nic, now) - now;
    bool was_pausing = agent->is_pausing;
    agent->is_pausing = nv_is_busy_closing();
    return was_pausing || agent->is_pausing ? NV_MIN(patience, PAUSE_SECONDS) : patience;
}

json_t *nv_vi_agent_stats(const struct nv_vi_agent *agent) {
    const struct nv_vi_counters *counters = &agent->nic.counters;
    json_t *completions = json_object();
    for (int status = 0; status < NV_VI_STATUS_COUNT; status++)
        if (counters->completions[status])
            json_object_set_new(completions, nv_vi_status_name(status),
                                json_integer((json_int_t)counters->completions[status]));
    return json_pack("{si sI sI sI so sI sI sI}", "clients", (int)agent->nic.client_count, "vis",
                     (json_int_t)counters->vis, "connected", (json_int_t)counters->connected,
                     "registered_bytes", (json_int_t)counters->registered_bytes, "completions",
                     completions, "bytes", (json_int_t)counters->bytes, "wakeups",
                     (json_int_t)counters->wakeups, "refused_requests",
                     (json_int_t)counters->refused_requests);
}
