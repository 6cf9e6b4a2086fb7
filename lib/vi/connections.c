/* How VIs find each other, and part. */
#include "vi/nic.h"

#include <linux/futex.h>
#include <math.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void conclude(struct nv_vi *vi, enum netvm_vi_status status) {
    TAILQ_REMOVE(&vi->client->nic->waiting, vi, in_waiting);
    vi->state = status ? NV_VI_IDLE : NV_VI_ESTABLISHED;
    nv_vi_wake(vi);
    if (vi->is_async) {
        nv_vi_report(vi, NV_VI_CONNECTED, status);
    } else {
        vi->block->outcome = status + 1;
        syscall(SYS_futex, &vi->block->outcome, FUTEX_WAKE, 1, NULL, NULL, 0);
    }
}

void nv_vi_establish(struct nv_vi *vi, struct nv_vi_link *link) {
    vi->link = link;
    vi->client->nic->counters.connected++;
    conclude(vi, NETVM_VI_OK);
}

static void flush_both(struct nv_vi *vi, enum netvm_vi_status status) {
    for (enum nv_vi_source queue = NV_VI_SENDS; queue <= NV_VI_RECEIVES; queue++)
        nv_vi_flush(vi, queue, status, vi->queues[queue].ring.mask + 1);
}

void nv_vi_end(struct nv_vi *vi, enum netvm_vi_status status) {
    vi->link = NULL;
    if (vi->state == NV_VI_CONNECTING) {
        conclude(vi, status);
        return;
    }
    vi->state = NV_VI_ENDED;
    vi->ending = status;
    vi->client->nic->counters.connected--;
    flush_both(vi, status);
    nv_vi_report(vi, NV_VI_DISCONNECTED, status);
}

static void hang_up(struct nv_vi *vi, enum netvm_vi_status status) {
    if (vi->link)
        vi->link->ops->close(vi->link);
    vi->link = NULL;
    if (vi->state == NV_VI_CONNECTING)
        conclude(vi, status);
    vi->client->nic->counters.connected -= vi->state == NV_VI_ESTABLISHED;
    vi->state = NV_VI_IDLE;
}

void nv_vi_disconnect(struct nv_vi *vi) {
    hang_up(vi, NETVM_VI_DISCONNECTED);
    flush_both(vi, NETVM_VI_DISCONNECTED);
}

static bool serves_anywhere(const struct nv_vi *vi) {
    return vi->role == NETVM_VI_SERVER && vi->host && strcmp(vi->host, "*") == 0;
}

static struct nv_vi *find(struct nv_vi_nic *nic, unsigned role, const char *name, const char *host,
                          const struct nv_vi *except) {
    struct nv_vi *vi;
    TAILQ_FOREACH(vi, &nic->waiting, in_waiting) {
        if (vi == except || vi->role != role || vi->link || strcmp(vi->name, name) != 0)
            continue;
        if (serves_anywhere(vi) ||
            (host && vi->host ? strcmp(host, vi->host) == 0 : host == vi->host))
            return vi;
    }
    return NULL;
}

struct nv_vi *nv_vi_find_server(struct nv_vi_nic *nic, const char *name, const char *host) {
    return find(nic, NETVM_VI_SERVER, name, host, NULL);
}

static enum nv_vi_answer dial(struct nv_vi *vi, struct nv_vi_link **link) {
    const struct nv_vi_nic *nic = vi->client->nic;
    const struct nv_vi_call call = {vi, vi->name, serves_anywhere(vi) ? NULL : vi->host, vi->role};
    bool may_wait = !call.host;
    for (uint32_t i = 0; i < nic->provider_count; i++) {
        enum nv_vi_answer answer = nic->providers[i]->ops->dial(nic->providers[i], &call, link);
        /* Another provider may know a host that this one refuses. */
        if (answer > NV_VI_REFUSE || (answer == NV_VI_REFUSE && !call.host))
            return answer;
        may_wait |= answer == NV_VI_NOT_MINE && vi->role == NETVM_VI_SERVER;
    }
    return may_wait ? NV_VI_NOT_MINE : NV_VI_REFUSE;
}

void nv_vi_connect(struct nv_vi *vi) {
    static const unsigned counterparts[] = {[NETVM_VI_CLIENT] = NETVM_VI_SERVER,
                                            [NETVM_VI_SERVER] = NETVM_VI_CLIENT,
                                            [NETVM_VI_PEER] = NETVM_VI_PEER};
    struct nv_vi_nic *nic = vi->client->nic;
    vi->state = NV_VI_CONNECTING;
    TAILQ_INSERT_TAIL(&nic->waiting, vi, in_waiting);
    struct nv_vi_link *link = NULL;
    enum nv_vi_answer answer = dial(vi, &link);
    if (answer == NV_VI_REFUSE) {
        conclude(vi, NETVM_VI_REFUSED);
    } else if (answer == NV_VI_ACCEPT) {
        nv_vi_establish(vi, link);
    } else if (answer == NV_VI_DIALLING) {
        vi->link = link;
    } else if (!vi->host || serves_anywhere(vi)) {
        struct nv_vi *other = find(nic, counterparts[vi->role], vi->name, NULL, vi);
        if (other)
            nv_vi_join(vi, other);
    }
}

double nv_vi_expire(struct nv_vi_nic *nic, double now) {
    double earliest = INFINITY;
    for (struct nv_vi *vi = TAILQ_FIRST(&nic->waiting), *next; vi; vi = next) {
        next = TAILQ_NEXT(vi, in_waiting);
        if (vi->deadline <= now)
            hang_up(vi, NETVM_VI_TIMED_OUT);
        else
            earliest = NV_MIN(earliest, vi->deadline);
    }
    return earliest;
}

void nv_vi_end_all(struct nv_vi_nic *nic, enum netvm_vi_status status) {
    for (uint32_t i = 0; i < nic->client_count; i++) {
        for (uint32_t number = 0; number < NV_VI_MAX_VIS; number++) {
            struct nv_vi *vi = nic->clients[i]->vis[number];
            if (vi && (vi->state == NV_VI_CONNECTING || vi->state == NV_VI_ESTABLISHED))
                nv_vi_end(vi, status);
        }
    }
}
