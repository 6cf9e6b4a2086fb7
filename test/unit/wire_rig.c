#include "wire_rig.h"

#include "base/random.h"

#include <stdlib.h>
#include <string.h>

static const char *const hosts[] = {"192.0.2.1", "192.0.2.2"};

static bool take(struct queue *queue, struct nv_vi_work *work) {
    if (queue->taken == queue->posted)
        return false;
    *work = queue->entries[queue->taken++].work;
    return true;
}

static void complete(struct queue *queue, enum netvm_vi_status status, uint32_t length) {
    assert_true(queue->completed < queue->taken);
    queue->entries[queue->completed].status = status;
    queue->entries[queue->completed++].length = length;
}

bool nv_vi_take_send(struct nv_vi *vi, struct nv_vi_work *work) {
    assert_true(vi->is_connected);
    return take(&vi->sends, work);
}

bool nv_vi_take_receive(struct nv_vi *vi, struct nv_vi_work *work) {
    assert_true(vi->is_connected);
    return take(&vi->receives, work);
}

uint32_t nv_vi_receives_posted(struct nv_vi *vi) {
    assert_true(vi->is_connected);
    return vi->receives.posted - vi->receives.taken;
}

void nv_vi_complete_send(struct nv_vi *vi, enum netvm_vi_status status, uint32_t length) {
    complete(&vi->sends, status, length);
}

void nv_vi_complete_receive(struct nv_vi *vi, enum netvm_vi_status status, uint32_t length) {
    complete(&vi->receives, status, length);
}

/* A segment's handle is the descriptor's place in its queue. */
static struct entry *entry_of(struct nv_vi *vi, const struct nv_vi_work *work) {
    struct queue *queue = work->op == NETVM_VI_RECEIVE ? &vi->receives : &vi->sends;
    assert_in_range(work->segments[0].handle, queue->completed, queue->taken - 1);
    return &queue->entries[work->segments[0].handle];
}

enum netvm_vi_status nv_vi_check(struct nv_vi *vi, const struct nv_vi_work *work) {
    return entry_of(vi, work)->is_deregistered ? NETVM_VI_BAD_HANDLE : NETVM_VI_OK;
}

enum netvm_vi_status nv_vi_gather(struct nv_vi *vi, const struct nv_vi_work *work, uint32_t offset,
                                  void *bytes, uint32_t length) {
    assert_true((uint64_t)offset + length <= work->length);
    if (!nv_vi_check(vi, work))
        memcpy(bytes, entry_of(vi, work)->bytes + offset, length);
    return nv_vi_check(vi, work);
}

enum netvm_vi_status nv_vi_scatter(struct nv_vi *vi, const struct nv_vi_work *work, uint32_t offset,
                                   const void *bytes, uint32_t length) {
    assert_true((uint64_t)offset + length <= work->length);
    assert_true(work->op != NETVM_VI_SEND && work->op != NETVM_VI_WRITE);
    if (!nv_vi_check(vi, work))
        memcpy(entry_of(vi, work)->bytes + offset, bytes, length);
    return nv_vi_check(vi, work);
}

void *nv_vi_expose(struct nv_vi *vi, uint64_t handle, uint64_t address, uint32_t length,
                   unsigned right) {
    const uint64_t offset = address - BASE;
    assert_true(vi->is_connected);
    return handle == HANDLE && vi->rights & right && offset <= REGION_SIZE &&
                   length <= REGION_SIZE - offset
               ? vi->region + offset
               : NULL;
}

enum netvm_vi_status nv_vi_atomic(struct nv_vi *vi, const struct nv_vi_work *work, uint64_t *old) {
    uint64_t *word = nv_vi_expose(vi, work->remote_handle, work->remote_address, sizeof *word,
                                  NETVM_VI_REMOTE_ATOMIC);
    if (!word || work->remote_address % sizeof *word)
        return NETVM_VI_DENIED;
    *old = *word;
    if (work->op == NETVM_VI_FETCH_ADD)
        *word += work->operand;
    else if (*word == work->compare)
        *word = work->operand;
    return NETVM_VI_OK;
}

void nv_vi_wake(struct nv_vi *vi) {
    vi->is_awake = true;
}

struct nv_vi *nv_vi_find_server(struct nv_vi_nic *nic, const char *name, const char *host) {
    assert_string_equal(host, hosts[nic->settings.peers[0] % 4 - 1]);
    for (struct nv_vi *vi = nic->vis; vi < nic->vis + MOST_VIS; vi++)
        if (vi->serves && strcmp(vi->serves, name) == 0)
            return vi;
    return NULL;
}

void nv_vi_establish(struct nv_vi *vi, struct nv_vi_link *link) {
    assert_true(!vi->is_connected && (vi->serves || vi->link == link));
    vi->link = link;
    vi->serves = NULL;
    vi->ending = NETVM_VI_OK;
    vi->is_connected = vi->is_awake = true;
}

static void flush(struct queue *queue, enum netvm_vi_status status) {
    for (queue->taken = queue->posted; queue->completed < queue->taken;)
        complete(queue, status, 0);
}

void nv_vi_end(struct nv_vi *vi, enum netvm_vi_status status) {
    assert_non_null(vi->link);
    vi->link = NULL;
    vi->is_connected = false;
    vi->ending = status;
    flush(&vi->sends, status);
    flush(&vi->receives, status);
}

static void fill(struct rig *rig, uint8_t *bytes, size_t size) {
    for (size_t done = 0; done < size; done += sizeof(uint64_t))
        memcpy(bytes + done, &(uint64_t){nv_random_next(&rig->seed)},
               NV_MIN(size - done, sizeof(uint64_t)));
}

void rig_restart(struct rig *rig, int side) {
    struct nv_vi_nic *nic = &rig->sides[side];
    struct nv_error error;
    if (nic->endpoint) {
        nv_wire_withdraw(nic->endpoint);
        nv_wire_destroy(nic->endpoint);
    }
    nic->endpoint = nv_wire_create(&nic->settings, &nic->provider, &error);
    assert_non_null(nic->endpoint);
}

struct rig *rig_create(uint64_t seed, uint32_t first_mtu, uint32_t second_mtu) {
    struct rig *rig = calloc(1, sizeof *rig);
    assert_non_null(rig);
    rig->seed = seed;
    rig->now = MILLISECOND;
    rig->delay = 20 * MICROSECOND;
    for (uint8_t side = 0; side < 2; side++) {
        struct nv_vi_nic *nic = &rig->sides[side];
        nic->provider.nic = nic;
        nic->settings = (struct nv_wire_settings){.address = 0xc0000201 + side,
                                                  .mask = 0xffffff00,
                                                  .mac = {2, 0, 0, 0, 0, side},
                                                  .udp_port = 1234,
                                                  .mtu = side ? second_mtu : first_mtu,
                                                  .timeout = TIMEOUT,
                                                  .peer_count = 1,
                                                  .peers = {0xc0000202 - side}};
        rig_restart(rig, side);
        for (struct nv_vi *vi = nic->vis; vi < nic->vis + MOST_VIS; vi++) {
            vi->region = calloc(1, REGION_SIZE);
            vi->rights = NETVM_VI_REMOTE_READ | NETVM_VI_REMOTE_WRITE | NETVM_VI_REMOTE_ATOMIC;
        }
    }
    return rig;
}

void rig_destroy(struct rig *rig) {
    for (struct nv_vi_nic *nic = rig->sides; nic < rig->sides + 2; nic++) {
        nv_wire_destroy(nic->endpoint);
        for (struct nv_vi *vi = nic->vis; vi < nic->vis + MOST_VIS; vi++) {
            free(vi->region);
            for (uint32_t i = 0; i < MOST_DESCRIPTORS; i++) {
                free(vi->sends.entries[i].bytes);
                free(vi->receives.entries[i].bytes);
            }
        }
    }
    for (uint32_t i = 0; i < rig->on_link; i++)
        free(rig->link[i].bytes);
    free(rig);
}

void rig_dial(struct rig *rig, int side, int vi, const char *name, unsigned role) {
    struct nv_vi_nic *nic = &rig->sides[side];
    const struct nv_vi_call call = {&nic->vis[vi], name, hosts[!side], role};
    assert_int_equal(nv_wire_dial(nic->endpoint, &call, &call.vi->link),
                     role == NETVM_VI_SERVER ? NV_VI_NOT_MINE : NV_VI_DIALLING);
    call.vi->serves = role == NETVM_VI_SERVER ? name : NULL;
}

void rig_disconnect(struct nv_vi *vi) {
    struct nv_vi_link *link = vi->link;
    nv_vi_end(vi, NETVM_VI_DISCONNECTED);
    link->ops->close(link);
}

void rig_connect(struct rig *rig, int vi) {
    rig_dial(rig, 0, vi, "service", NETVM_VI_CLIENT);
    rig_dial(rig, 1, vi, "service", NETVM_VI_SERVER);
    RIG_UNTIL(rig, rig->sides[0].vis[vi].is_connected && rig->sides[1].vis[vi].is_connected);
}

struct entry *rig_post(struct rig *rig, struct nv_vi *vi, struct nv_vi_work work) {
    struct queue *queue = work.op == NETVM_VI_RECEIVE ? &vi->receives : &vi->sends;
    assert_true(queue->posted < MOST_DESCRIPTORS);
    work.segments[0].handle = queue->posted;
    struct entry *entry = &queue->entries[queue->posted++];
    *entry = (struct entry){.work = work, .bytes = malloc(NV_MAX(work.length, 1))};
    fill(rig, entry->bytes, work.length);
    vi->is_awake = true;
    return entry;
}

static bool happens(struct rig *rig, uint32_t percent) {
    return random_below(&rig->seed, 100) < percent;
}

/* ARP relies on Ethernet's checksum, so it is only cut short. */
static void launch(struct rig *rig, const uint8_t *frame, uint32_t size, uint32_t to) {
    const bool is_ip = frame[ETHER_HDR_LEN - 1] == 0;
    const bool is_damaged = happens(rig, rig->damages);
    if (happens(rig, rig->loses) || (rig->largest && size > rig->largest) ||
        rig->on_link == MOST_ON_LINK)
        return;
    if (is_damaged && happens(rig, 25))
        size = 1 + random_below(&rig->seed, size);
    struct flight *flight = &rig->link[rig->on_link++];
    *flight = (struct flight){malloc(size), size, to, rig->now + rig->delay};
    memcpy(flight->bytes, frame, size);
    if (happens(rig, rig->reorders))
        flight->arrival += random_below(&rig->seed, 1U << random_below(&rig->seed, 25));
    for (int i = 0; is_damaged && is_ip && i < 2; i++)
        flight->bytes[random_below(&rig->seed, size)] ^= (uint8_t)nv_random_next(&rig->seed);
    if (rig->meddle && is_ip)
        rig->meddle(rig, flight);
}

static void work(struct rig *rig, uint32_t side) {
    struct nv_vi_nic *nic = &rig->sides[side];
    for (struct nv_vi *vi = nic->vis; vi < nic->vis + MOST_VIS; vi++)
        if (vi->is_connected && vi->is_awake)
            vi->is_awake = vi->link->ops->progress(vi->link) > 0;
    if (!nv_wire_tick(nic->endpoint, rig->now))
        return;
    uint8_t *frame = malloc(ETHER_HDR_LEN + nic->settings.mtu);
    for (uint32_t i = 0, size; i < 8 && (size = nv_wire_emit(nic->endpoint, frame, rig->now));
         i++) {
        assert_true(size <=
                    ETHER_HDR_LEN + NV_MIN(rig->sides[0].settings.mtu, rig->sides[1].settings.mtu));
        rig->frames++;
        rig->bytes += size;
        do
            launch(rig, frame, size, !side);
        while (happens(rig, rig->repeats));
    }
    free(frame);
}

void rig_step(struct rig *rig) {
    const uint64_t frames = rig->frames;
    uint64_t next = rig->now + 500 * MICROSECOND;
    work(rig, 0);
    work(rig, 1);
    uint32_t kept = 0;
    bool is_busy = rig->frames != frames;
    for (struct flight *flight = rig->link; flight < rig->link + rig->on_link; flight++) {
        if (flight->arrival > rig->now) {
            next = NV_MIN(next, flight->arrival);
            rig->link[kept++] = *flight;
            continue;
        }
        nv_wire_take(rig->sides[flight->to].endpoint, flight->bytes, flight->size, rig->now);
        free(flight->bytes);
        is_busy = true;
    }
    rig->on_link = kept;
    rig->now = is_busy ? rig->now + 5 * MICROSECOND : next;
}

void rig_run(struct rig *rig, uint64_t span) {
    for (uint64_t end = rig->now + span; rig->now < end;)
        rig_step(rig);
}
