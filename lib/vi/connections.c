/* How VIs find each other, and part. */
#include "base/random.h"
#include "vi/nic.h"

#include <linux/futex.h>
#include <math.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void conclude(struct nv_vi *vi, enum netvm_vi_status status) {
    if (vi->waiting)
        TAILQ_REMOVE(vi->waiting, vi, in_waiting);
    vi->waiting = NULL;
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

/* With a seed, so that a client cannot choose to lengthen the list that another's name is in. */
static struct nv_vi_list *list_of(struct nv_vi_nic *nic, unsigned role, const char *name,
                                  const char *host) {
    uint64_t hash = nic->seed + role;
    for (; *name; name++)
        hash = nv_random_next(&hash) + (uint8_t)*name;
    for (; host && *host; host++)
        hash = nv_random_next(&hash) - (uint8_t)*host;
    return &nic->waiting[nv_random_next(&hash) % NV_VI_WAITING_LISTS];
}

static struct nv_vi *find(struct nv_vi_nic *nic, unsigned role, const char *name,
                          const char *host) {
    struct nv_vi *vi;
    TAILQ_FOREACH(vi, list_of(nic, role, name, host), in_waiting) {
        if (vi->role == role && strcmp(vi->name, name) == 0 &&
            (host && vi->host ? strcmp(host, vi->host) == 0 : host == vi->host))
            break;
    }
    return vi;
}

struct nv_vi *nv_vi_find_server(struct nv_vi_nic *nic, const char *name, const char *host) {
    struct nv_vi *one = find(nic, NETVM_VI_SERVER, name, host);
    struct nv_vi *other = find(nic, NETVM_VI_SERVER, name, "*");
    return one && (!other || one->arrival < other->arrival) ? one : other;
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

/* False if no provider has settled it. */
static bool offer(struct nv_vi *vi) {
    struct nv_vi_link *link = NULL;
    enum nv_vi_answer answer = dial(vi, &link);
    if (answer == NV_VI_REFUSE)
        conclude(vi, NETVM_VI_REFUSED);
    else if (answer == NV_VI_ACCEPT)
        nv_vi_establish(vi, link);
    else
        vi->link = link;
    return answer != NV_VI_NOT_MINE;
}

static struct nv_vi *find_counterpart(struct nv_vi_nic *nic, const struct nv_vi *vi) {
    if (vi->host && !serves_anywhere(vi))
        return NULL;
    if (vi->role == NETVM_VI_CLIENT)
        return nv_vi_find_server(nic, vi->name, NULL);
    return find(nic, vi->role == NETVM_VI_SERVER ? NETVM_VI_CLIENT : NETVM_VI_PEER, vi->name, NULL);
}

void nv_vi_connect(struct nv_vi *vi) {
    struct nv_vi_nic *nic = vi->client->nic;
    vi->state = NV_VI_CONNECTING;
    vi->client->next_deadline = NV_MIN(vi->client->next_deadline, vi->deadline);
    if (offer(vi))
        return;
    struct nv_vi *other = find_counterpart(nic, vi);
    if (other) {
        nv_vi_join(vi, other);
        return;
    }
    vi->arrival = nic->arrivals++;
    vi->waiting = list_of(nic, vi->role, vi->name, vi->host);
    TAILQ_INSERT_TAIL(vi->waiting, vi, in_waiting);
}

void nv_vi_redial(struct nv_vi_nic *nic) {
    for (uint32_t i = 0; i < NV_VI_WAITING_LISTS; i++) {
        for (struct nv_vi *vi = TAILQ_FIRST(&nic->waiting[i]), *next; vi; vi = next) {
            next = TAILQ_NEXT(vi, in_waiting);
            if (vi->role == NETVM_VI_CLIENT)
                offer(vi);
        }
    }
}

/* It looks from outside, so the worker waits only for the VIs that are due. */
static void expire(struct nv_vi_client *client, double now) {
    client->next_deadline = INFINITY;
    for (uint32_t number = 0; number < NV_VI_MAX_VIS; number++) {
        struct nv_vi *vi = client->vis[number];
        if (!vi)
            continue;
        if (vi->deadline <= now) {
            vi->deadline = INFINITY;
            nv_vi_enter(client->nic);
            if (vi->state == NV_VI_CONNECTING)
                hang_up(vi, NETVM_VI_TIMED_OUT);
            nv_vi_leave(client->nic);
        }
        client->next_deadline = NV_MIN(client->next_deadline, vi->deadline);
    }
}

double nv_vi_expire(struct nv_vi_nic *nic, double now) {
    double earliest = INFINITY;
    for (uint32_t i = 0; i < nic->client_count; i++) {
        if (nic->clients[i]->next_deadline <= now)
            expire(nic->clients[i], now);
        earliest = NV_MIN(earliest, nic->clients[i]->next_deadline);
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
