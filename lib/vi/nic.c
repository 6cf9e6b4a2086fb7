/* Who is inside the NIC, and which VIs it serves in a round. */
#include "vi/nic.h"

#include "base/clock.h"

#include <sys/random.h>
#include <sys/socket.h>

enum {
    /* A VI is polled for this long after its last work, which spares a busy one the doorbell. */
    LINGER_ROUNDS = 256,
    VISIT_COST = NV_VI_DESCRIPTOR_COST / 8,
    SPINS_BEFORE_SLEEP = 4096,
    SLEEP_MICROSECONDS = 20,
};

void nv_vi_nic_init(struct nv_vi_nic *nic) {
    *nic = (struct nv_vi_nic){.memory_limit = (size_t)NV_VI_DEFAULT_MEMORY_MIB << 20};
    for (uint32_t i = 0; i < NV_VI_WAITING_LISTS; i++)
        TAILQ_INIT(&nic->waiting[i]);
    if (getrandom(&nic->seed, sizeof nic->seed, GRND_NONBLOCK) != sizeof nic->seed)
        nic->seed = nv_clock_nanoseconds(CLOCK_MONOTONIC);
}

static bool try_enter(struct nv_vi_nic *nic) {
    return !atomic_load_explicit(&nic->is_wanted, memory_order_relaxed) &&
           !atomic_exchange_explicit(&nic->is_taken, true, memory_order_acquire);
}

void nv_vi_enter(struct nv_vi_nic *nic) {
    nic->is_wanted = true;
    for (unsigned spins = 0; nic->is_taken || atomic_exchange(&nic->is_taken, true); spins++)
        if (spins > SPINS_BEFORE_SLEEP)
            nv_sleep_microseconds(SLEEP_MICROSECONDS);
    nic->is_wanted = false;
}

/* The queues take turns, and those that are left over come first in the next round. */
static void wake_sleepers(struct nv_vi_client *client) {
    static_assert(NV_VI_MAX_CQS == 8 * sizeof client->sleepers, "a bit for each");
    for (; client->sleepers && client->wakeups_left; client->wakeups_left--) {
        const uint64_t later = client->sleepers & UINT64_MAX << client->next_sleeper;
        const uint32_t number = (uint32_t)__builtin_ctzll(later ? later : client->sleepers);
        const struct nv_vi_cq *cq = &client->cqs[number];
        client->sleepers &= ~(1ULL << number);
        client->next_sleeper = (number + 1) % NV_VI_MAX_CQS;
        cq->block->is_armed = 0;
        client->nic->counters.wakeups += send(cq->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
    }
}

static void notify(struct nv_vi_nic *nic) {
    for (const struct nv_vi_cq *cq = nic->dirty; cq; cq = cq->next_dirty)
        atomic_store_explicit(&cq->entries[(cq->withheld - 1) & cq->mask].sequence, cq->withheld,
                              memory_order_release);
    /* A client arms its queue and then looks at it once more; one of us sees the other. */
    atomic_thread_fence(memory_order_seq_cst);
    for (struct nv_vi_cq *cq = nic->dirty; cq; cq = cq->next_dirty) {
        cq->is_dirty = false;
        if (cq->block->is_armed) {
            cq->client->sleepers |= 1ULL << (cq - cq->client->cqs);
            wake_sleepers(cq->client);
        }
    }
    nic->dirty = NULL;
}

void nv_vi_leave(struct nv_vi_nic *nic) {
    if (nic->dirty)
        notify(nic);
    atomic_store_explicit(&nic->is_taken, false, memory_order_release);
}

void nv_vi_wake(struct nv_vi *vi) {
    vi->idle_rounds = 0;
    if (vi->is_active)
        return;
    vi->is_active = true;
    atomic_store_explicit(&vi->block->is_polled, 1, memory_order_relaxed);
    TAILQ_INSERT_TAIL(&vi->client->active, vi, in_active);
    vi->client->active_count++;
}

void nv_vi_deactivate(struct nv_vi *vi) {
    if (!vi->is_active)
        return;
    vi->is_active = false;
    TAILQ_REMOVE(&vi->client->active, vi, in_active);
    vi->client->active_count--;
}

static void answer_doorbells(struct nv_vi_client *client) {
    for (uint64_t words = atomic_exchange(&client->doorbells->summary, 0); words;
         words &= words - 1) {
        int word = __builtin_ctzll(words);
        for (uint64_t bits = atomic_exchange(&client->doorbells->words[word], 0); bits;
             bits &= bits - 1) {
            struct nv_vi *vi = client->vis[64 * word + __builtin_ctzll(bits)];
            if (vi)
                nv_vi_wake(vi);
        }
    }
}

static uint32_t progress(struct nv_vi *vi) {
    if (nv_likely(vi->state == NV_VI_ESTABLISHED))
        return vi->link->ops->progress(vi->link);
    if (vi->state == NV_VI_CONNECTING)
        return 0;
    const uint32_t most = NV_VI_SHARE / NV_VI_DESCRIPTOR_COST;
    uint32_t done = vi->state == NV_VI_IDLE
                        ? nv_vi_flush(vi, NV_VI_SENDS, NETVM_VI_DISCONNECTED, most)
                        : nv_vi_flush(vi, NV_VI_SENDS, vi->ending, most) +
                              nv_vi_flush(vi, NV_VI_RECEIVES, vi->ending, most);
    nv_vi_charge(vi, done * NV_VI_DESCRIPTOR_COST);
    return done;
}

static uint32_t visit(struct nv_vi *vi) {
    bool is_last = ++vi->idle_rounds > LINGER_ROUNDS;
    /* A client posts and then reads `is_polled`; one of us sees the other. */
    if (is_last) {
        vi->block->is_polled = 0;
        atomic_thread_fence(memory_order_seq_cst);
    }
    uint32_t done = progress(vi);
    if (done)
        vi->idle_rounds = 0;
    if (is_last && vi->idle_rounds)
        nv_vi_deactivate(vi);
    else if (is_last)
        vi->block->is_polled = 1;
    return done;
}

/* The active VIs take turns, and the next round goes on where the share ran out. */
static uint32_t serve(struct nv_vi_client *client) {
    if (atomic_load_explicit(&client->doorbells->summary, memory_order_relaxed))
        answer_doorbells(client);
    client->share = NV_VI_SHARE;
    uint32_t done = 0;
    for (uint32_t left = client->active_count; left && client->share > 0; left--) {
        struct nv_vi *vi = TAILQ_FIRST(&client->active);
        if (client->active_count > 1) {
            TAILQ_REMOVE(&client->active, vi, in_active);
            TAILQ_INSERT_TAIL(&client->active, vi, in_active);
        }
        done += visit(vi);
        client->share -= VISIT_COST;
    }
    return done;
}

uint32_t nv_vi_poll(struct nv_vi_nic *nic, bool takes_sends) {
    if (!try_enter(nic))
        return 0;
    uint32_t done = 0;
    for (uint32_t i = 0; i < nic->provider_count; i++)
        done += nic->providers[i]->ops->poll(nic->providers[i]);
    for (uint32_t i = 0; i < nic->client_count; i++) {
        struct nv_vi_client *client = nic->clients[i];
        client->wakeups_left = NV_VI_WAKEUPS;
        if (nv_unlikely(client->sleepers)) {
            wake_sleepers(client);
            done++;
        }
        done += takes_sends ? serve(client) : 0;
    }
    nv_vi_leave(nic);
    return done;
}

void nv_vi_set_providers(struct nv_vi_nic *nic, struct nv_vi_provider *const *providers,
                         uint32_t count) {
    nv_vi_enter(nic);
    for (uint32_t i = 0; i < nic->provider_count; i++) {
        struct nv_vi_provider *old = nic->providers[i];
        bool stays = false;
        for (uint32_t j = 0; j < count; j++)
            stays |= providers[j] == old;
        if (!stays) {
            old->ops->withdraw(old);
            old->nic = NULL;
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        nic->providers[i] = providers[i];
        providers[i]->nic = nic;
    }
    nic->provider_count = count;
    nv_vi_redial(nic);
    nv_vi_leave(nic);
}
