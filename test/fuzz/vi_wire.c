/*
 * Two VI endpoints with a network between them that loses, repeats and alters frames. What it
 * alters gets a right length and CRC again, and has the right key, as from a peer that breaks the
 * rules.
 */
#include "base/checksum.h"
#include "base/headers.h"
#include "vi/wire/crc32c.h"
#include "vi/wire/endpoint.h"
#include "vi/wire/format.h"
#include "vi_rig.h"

#include <stdlib.h>

enum {
    MTU = NV_WIRE_LEAST_MTU,
    FRAME_SIZE = ETHER_HDR_LEN + MTU,
    IP_HEADER_SIZE = 20,
    CARRIED_ROUNDS = 16,
};

/* An input's first byte. */
enum {
    AS_PEERS = 1 << 0,
    UNCONNECTED = 1 << 1,
};

/* An action's first byte has its kind in the low three bits, then the side, and then a number. */
enum action {
    APPLY,  /* an action of vi_rig.c follows */
    CARRY,  /* frames both ways, faithfully */
    FETCH,  /* the side's next frame, in place of the one that the network holds from it */
    ALTER,  /* a byte of that frame */
    RESIZE, /* its datagram */
    PASS,   /* a copy of it to the other side; with a number, as it is and cut short */
    WAIT,
    SECOND_SIDE = 1 << 3,
    NUMBER_SHIFT = 4,
};

static struct side {
    struct nv_vi_provider provider;
    struct nv_wire_settings settings;
    struct nv_wire_endpoint *endpoint;
    uint8_t frame[2 * FRAME_SIZE];
    uint32_t size;
} sides[2];
static struct vi_rig rig;
static uint64_t now;

static enum nv_vi_answer dial(struct nv_vi_provider *provider, const struct nv_vi_call *call,
                              struct nv_vi_link **link) {
    return nv_wire_dial(((struct side *)provider)->endpoint, call, link);
}

static uint32_t tick(struct nv_vi_provider *provider) {
    return nv_wire_tick(((struct side *)provider)->endpoint, now);
}

static void withdraw(struct nv_vi_provider *provider) {
    nv_wire_withdraw(((struct side *)provider)->endpoint);
}

static void create_side(uint32_t number) {
    static const struct nv_vi_provider_ops ops = {dial, tick, withdraw};
    const uint32_t network = 0xc0000200;
    struct side *side = &sides[number];
    *side = (struct side){.provider.ops = &ops,
                          .settings = {.address = network + 1 + number,
                                       .mask = ~0xffU,
                                       .mac = {2, [5] = (uint8_t)number},
                                       .udp_port = 1024,
                                       .mtu = MTU,
                                       .timeout = NV_NANOSECONDS,
                                       .peer_count = 1,
                                       .peers = {network + 2 - number}}};
    struct nv_error error;
    side->endpoint = nv_wire_create(&side->settings, &side->provider, &error);
    require(side->endpoint, "%s", error.message);
}

static bool fetch(struct side *side) {
    uint8_t frame[FRAME_SIZE];
    nv_vi_enter(&rig.nic);
    uint32_t size = nv_wire_emit(side->endpoint, frame, now);
    nv_vi_leave(&rig.nic);
    memcpy(side->frame, frame, size);
    side->size = size ? size : side->size;
    return size;
}

static void pass(const struct side *from, uint32_t size) {
    uint8_t *copy = malloc(NV_MAX(size, 1));
    require(copy, "out of memory");
    nv_vi_enter(&rig.nic);
    nv_wire_take(sides[from == sides].endpoint, memcpy(copy, from->frame, size), size, now);
    nv_vi_leave(&rig.nic);
    free(copy);
}

static void seal(struct side *side) {
    uint8_t *ip = side->frame + ETHER_HDR_LEN;
    if (side->size < NV_WIRE_WRAPPING + NV_WIRE_CRC_SIZE || nv_load_be16(ip - 2) != ETHERTYPE_IP)
        return;
    uint32_t ip_size = side->size - ETHER_HDR_LEN;
    nv_store_be16(ip + 2, ip_size);
    nv_store_be16(ip + 10, 0);
    nv_store_be16(ip + 10, (uint16_t)~nv_checksum_sum(ip, IP_HEADER_SIZE));
    nv_store_be16(ip + IP_HEADER_SIZE + 4, ip_size - IP_HEADER_SIZE);
    uint8_t *datagram = side->frame + NV_WIRE_WRAPPING;
    uint32_t covered = side->size - NV_WIRE_WRAPPING - NV_WIRE_CRC_SIZE;
    nv_store_be32(datagram + covered, nv_crc32c(datagram, covered));
}

static void carry(void) {
    bool moved = true;
    for (int round = 0; moved && round < CARRIED_ROUNDS; round++) {
        nv_vi_poll(&rig.nic, true);
        moved = false;
        for (struct side *side = sides; side < sides + NV_COUNT(sides); side++) {
            if (!fetch(side))
                continue;
            pass(side, side->size);
            moved = true;
        }
    }
}

/* The first datagram is lost to ARP, so this takes time. */
static void complete_handshake(void) {
    for (int tries = 0; rig.nic.counters.connected < NV_COUNT(sides); tries++) {
        require(tries < CARRIED_ROUNDS, "the VIs do not connect");
        now += NV_NANOSECONDS / 20;
        carry();
    }
}

static void act(struct span *script) {
    uint8_t action = take_byte(script);
    struct side *side = &sides[!!(action & SECOND_SIDE)];
    uint32_t number = action >> NUMBER_SHIFT;
    switch (action % SECOND_SIDE) {
    case APPLY:
        vi_rig_act(&rig, script);
        break;
    case FETCH:
        nv_vi_poll(&rig.nic, true);
        fetch(side);
        break;
    case ALTER:
        number = take_byte(script) % (NV_WIRE_WRAPPING + nv_wire_header_size(NV_WIRE_FETCH_ADD));
        side->frame[number] += take_byte(script);
        break;
    case RESIZE:
        side->size = NV_WIRE_WRAPPING + (number % 4 << 8 | take_byte(script));
        break;
    case PASS:
        if (!number)
            seal(side);
        pass(side, number ? side->size * number / 15 : side->size);
        break;
    case WAIT:
        now += 100000ULL << number;
        break;
    default:
        carry();
    }
}

void fuzz_vi_wire(struct span input) {
    vi_rig_create(&rig);
    now = NV_NANOSECONDS;
    create_side(0);
    create_side(1);
    nv_vi_set_providers(&rig.nic,
                        (struct nv_vi_provider *[]){&sides[0].provider, &sides[1].provider},
                        NV_COUNT(sides));
    uint8_t start = take_byte(&input);
    bool are_peers = start & AS_PEERS;
    vi_rig_connect(&rig, 1, "a@192.0.2.1", are_peers ? NETVM_VI_PEER : NETVM_VI_SERVER);
    vi_rig_connect(&rig, 0, "a@192.0.2.2", are_peers ? NETVM_VI_PEER : NETVM_VI_CLIENT);
    if (!(start & UNCONNECTED))
        complete_handshake();
    while (input.size)
        act(&input);
    carry();
    nv_vi_set_providers(&rig.nic, NULL, 0);
    vi_rig_destroy(&rig);
    nv_wire_destroy(sides[0].endpoint);
    nv_wire_destroy(sides[1].endpoint);
}
