#include "vi_rig.h"

#include "base/random.h"

#include <fcntl.h>
#include <float.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    WRITE_RIGHTS = NETVM_VI_LOCAL_WRITE | NETVM_VI_REMOTE_WRITE | NETVM_VI_REMOTE_ATOMIC,
    CQ_OFFSET = 1024,
    VI_OFFSET = 2048,
    NAME_BYTES = 8, /* that a script gives of a request's name */
};

/* An action's first byte has its kind in the low three bits, and then these. */
enum action {
    POST,
    POLL,
    REQUEST,
    SCRIBBLE,
    EXPIRE,
    LEAVE,
    SECOND_CLIENT = 1 << 3,
    TO_RECEIVES = 1 << 4,
    VI_SHIFT = 5,
};

/* Random, so that a copy from any other place shows. */
static const uint8_t *first_contents(const struct vi_rig *rig, const struct application *owner) {
    static uint64_t words[NV_COUNT(rig->applications)][VI_MEMORY_SIZE / sizeof(uint64_t)];
    uint64_t *own = words[owner - rig->applications];
    uint64_t state = (uint64_t)(owner - rig->applications);
    for (size_t i = own[0] ? NV_COUNT(*words) : 0; i < NV_COUNT(*words); i++)
        own[i] = nv_random_next(&state);
    return (const uint8_t *)own;
}

static int create_memory(size_t size) {
    int fd = memfd_create("fuzz", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    require(ftruncate(fd, (off_t)size) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0,
            "cannot make a memfd");
    return fd;
}

static bool ask(struct vi_rig *rig, struct application *application,
                const struct nv_vi_request *request, int fd) {
    struct nv_vi_reply reply = nv_vi_answer(&rig->nic, &application->client, request, fd);
    require(!reply.status || *reply.message, "a refusal has no message");
    if (!reply.status && request->kind == NV_VI_REGISTER && fd == application->memory &&
        request->rights & WRITE_RIGHTS)
        memset(application->is_writable + request->offset, true, request->size);
    return !reply.status;
}

static void start(struct vi_rig *rig, struct application *application) {
    application->arena = create_memory(NV_VI_ARENA_SIZE);
    application->memory = create_memory(VI_MEMORY_SIZE);
    require(write(application->memory, first_contents(rig, application), VI_MEMORY_SIZE) ==
                VI_MEMORY_SIZE,
            "cannot fill a memfd");
    const struct nv_vi_request requests[] = {
        {NV_VI_HELLO, .number = NV_VI_VERSION},
        {NV_VI_REGISTER, .offset = 104, .size = 3000,
         .rights = WRITE_RIGHTS | NETVM_VI_REMOTE_READ},
        {NV_VI_REGISTER, .offset = 5001, .size = 1000, .rights = NETVM_VI_REMOTE_READ},
        {NV_VI_CREATE_CQ, .offset = CQ_OFFSET, .capacity = 16},
        {NV_VI_CREATE, .offset = VI_OFFSET, .depths = {4, 4}},
    };
    const int fds[] = {application->arena, application->memory, application->memory,
                       rig->sockets[0], -1};
    for (size_t i = 0; i < NV_COUNT(requests); i++)
        require(ask(rig, application, &requests[i], fds[i]), "request %zu was refused", i);
}

void vi_rig_create(struct vi_rig *rig) {
    memset(rig, 0, sizeof *rig);
    nv_vi_nic_init(&rig->nic);
    rig->nic.memory_limit = 1 << 20;
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, rig->sockets) == 0, "no sockets");
    for (size_t i = 0; i < NV_COUNT(rig->applications); i++)
        start(rig, &rig->applications[i]);
}

static void leave(struct application *application) {
    if (application->client)
        nv_vi_remove_client(application->client);
    application->client = NULL;
}

void vi_rig_destroy(struct vi_rig *rig) {
    for (size_t i = 0; i < NV_COUNT(rig->applications); i++) {
        struct application *application = &rig->applications[i];
        leave(application);
        uint8_t contents[VI_MEMORY_SIZE];
        const uint8_t *untouched = first_contents(rig, application);
        require(pread(application->memory, contents, sizeof contents, 0) == sizeof contents,
                "cannot read a memfd");
        const bool *map = application->is_writable;
        for (size_t at = 0, end; at < VI_MEMORY_SIZE; at = end) {
            const bool *change = memchr(map + at, !map[at], VI_MEMORY_SIZE - at);
            end = change ? (size_t)(change - map) : VI_MEMORY_SIZE;
            require(map[at] || memcmp(contents + at, untouched + at, end - at) == 0,
                    "memory from %zu to %zu was written without a right", at, end);
        }
        close(application->arena);
        close(application->memory);
    }
    close(rig->sockets[0]);
    close(rig->sockets[1]);
    const struct nv_vi_counters *counters = &rig->nic.counters;
    bool is_waiting = false;
    for (size_t i = 0; i < NV_VI_WAITING_LISTS; i++)
        is_waiting |= !TAILQ_EMPTY(&rig->nic.waiting[i]);
    require(!counters->vis && !counters->connected && !counters->registered_bytes && !is_waiting,
            "the NIC has not let go of its clients");
}

void vi_rig_connect(struct vi_rig *rig, int client, const char *address, unsigned how) {
    struct nv_vi_request request = {NV_VI_CONNECT, .how = how, .milliseconds = -1};
    memcpy(request.name, address, strlen(address));
    require(ask(rig, &rig->applications[client], &request, -1), "cannot connect");
}

/* With its sign, so that values near 2^64 are in reach. */
static int64_t take_offset(struct span *script) {
    int16_t value;
    take_bytes(script, &value, sizeof value);
    return value;
}

/* Handles are random, so a script names a region by its place. */
static uint64_t take_handle(struct span *script, const struct application *owner) {
    uint8_t place = take_byte(script);
    return owner->client ? owner->client->regions[place].handle : place;
}

static void post(struct span *script, struct nv_vi *vi, enum nv_vi_source source,
                 const struct application *own, const struct application *other) {
    const struct nv_vi_ring *ring = &vi->queues[source].ring;
    uint32_t position = vi->queues[source].taken;
    for (int i = 0; i < 4 && ring->slots[position & ring->mask].sequence == position + 1; i++)
        position++;
    struct nv_vi_slot *slot = &ring->slots[position & ring->mask];
    struct nv_vi_extension *extension = &ring->extensions[position & ring->mask];
    slot->op = take_byte(script);
    uint32_t count = slot->segment_count = take_byte(script);
    extension->remote_handle = take_handle(script, other);
    extension->remote_address = take_offset(script);
    extension->operand = take_offset(script);
    slot->handle = take_handle(script, own);
    slot->address = take_offset(script);
    slot->length = (uint32_t)take_offset(script);
    for (uint32_t i = 1; i < count && i < NETVM_VI_MAX_SEGMENTS; i++) {
        extension->more[i - 1].handle = take_handle(script, own);
        extension->more[i - 1].address = take_offset(script);
        extension->more[i - 1].length = (uint32_t)take_offset(script);
    }
    slot->sequence = position + 1;
    vi->client->doorbells->words[0] |= 1U << vi->number;
    vi->client->doorbells->summary |= 1;
}

static void make_request(struct vi_rig *rig, struct span *script, struct application *application) {
    const int fds[] = {-1, application->arena, application->memory, rig->sockets[0]};
    int fd = fds[take_byte(script) % NV_COUNT(fds)];
    struct nv_vi_request request = {0};
    take_bytes(script, &request, offsetof(struct nv_vi_request, name) + NAME_BYTES);
    if (application->client && request.handle < NV_VI_MAX_REGIONS)
        request.handle = application->client->regions[request.handle].handle;
    ask(rig, application, &request, fd);
}

void vi_rig_act(struct vi_rig *rig, struct span *script) {
    uint8_t action = take_byte(script);
    struct application *own = &rig->applications[!!(action & SECOND_CLIENT)];
    struct nv_vi_client *client = own->client;
    switch (action % SECOND_CLIENT) {
    case POST:
        if (client && client->vis[action >> VI_SHIFT])
            post(script, client->vis[action >> VI_SHIFT],
                 action & TO_RECEIVES ? NV_VI_RECEIVES : NV_VI_SENDS, own,
                 &rig->applications[!(action & SECOND_CLIENT)]);
        break;
    case REQUEST:
        make_request(rig, script, own);
        break;
    case SCRIBBLE:
        if (client)
            take_bytes(script, (char *)client->doorbells + (uint16_t)take_offset(script), 8);
        break;
    case EXPIRE:
        nv_vi_expire(&rig->nic, DBL_MAX);
        break;
    case LEAVE:
        leave(own);
        break;
    default:
        /* Up to enough rounds for a quiet VI to need its doorbell again. */
        for (int rounds = 2 << (action >> VI_SHIFT); rounds >= 0; rounds--)
            nv_vi_poll(&rig->nic, true);
    }
}
