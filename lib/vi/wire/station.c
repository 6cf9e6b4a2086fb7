#include "vi/wire/station.h"

#include "base/checksum.h"
#include "base/headers.h"

#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

enum {
    GATEWAY = NV_WIRE_MAX_PEERS,
    TRUSTED_SECONDS = 30,
    REQUESTS_PER_SECOND = 5, /* for each neighbor */
};

static const uint8_t broadcast[ETHER_ADDR_LEN] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

static struct arphdr arp_header(uint16_t operation) {
    return (struct arphdr){htobe16(ARPHRD_ETHER), htobe16(ETHERTYPE_IP), ETHER_ADDR_LEN,
                           sizeof(struct in_addr), htobe16(operation)};
}

void nv_wire_station_start(struct nv_wire_station *station,
                           const struct nv_wire_settings *settings) {
    *station = (struct nv_wire_station){.settings = settings};
    for (uint32_t i = 0; i < settings->peer_count; i++)
        station->neighbors[i].address = settings->peers[i];
    station->neighbors[GATEWAY].address = settings->gateway;
}

static struct nv_wire_neighbor *next_hop(struct nv_wire_station *station, uint32_t peer) {
    const struct nv_wire_settings *settings = station->settings;
    const uint32_t address = settings->peers[peer];
    const bool is_direct = nv_wire_is_on_link(settings, address) && address != settings->gateway;
    return &station->neighbors[is_direct ? peer : GATEWAY];
}

static bool learn(struct nv_wire_station *station, uint32_t address, const uint8_t *mac,
                  uint64_t now) {
    const struct nv_wire_settings *settings = station->settings;
    int index = address == settings->gateway ? GATEWAY : nv_wire_find_peer(settings, address);
    if (index < 0 || !nv_wire_is_on_link(settings, address))
        return false;
    struct nv_wire_neighbor *neighbor = &station->neighbors[index];
    memcpy(neighbor->mac, mac, ETHER_ADDR_LEN);
    neighbor->is_known = true;
    neighbor->trusted_until = now + TRUSTED_SECONDS * NV_NANOSECONDS;
    return true;
}

static enum nv_wire_verdict take_arp(struct nv_wire_station *station, const uint8_t *bytes,
                                     uint32_t size, uint64_t now) {
    struct ether_arp arp;
    if (size < sizeof arp)
        return NV_WIRE_MALFORMED;
    memcpy(&arp, bytes, sizeof arp);
    struct arphdr expected = arp_header(be16toh(arp.arp_op));
    if (memcmp(&arp.ea_hdr, &expected, sizeof expected) != 0 || arp.arp_sha[0] & 1)
        return NV_WIRE_MALFORMED;
    uint32_t sender = nv_load_be32(arp.arp_spa);
    bool is_neighbor = learn(station, sender, arp.arp_sha, now);
    if (arp.arp_op != htobe16(ARPOP_REQUEST) ||
        nv_load_be32(arp.arp_tpa) != station->settings->address)
        return is_neighbor ? NV_WIRE_TAKEN : NV_WIRE_NOT_FOR_US;
    if (station->reply_count == NV_WIRE_ARP_REPLIES)
        return NV_WIRE_TOO_MANY_REQUESTS;
    station->replies[station->reply_count].address = sender;
    memcpy(station->replies[station->reply_count++].mac, arp.arp_sha, ETHER_ADDR_LEN);
    return NV_WIRE_TAKEN;
}

/* UDP's checksum is not looked at, as the datagram has a stronger one. */
static enum nv_wire_verdict take_ip(const struct nv_wire_settings *settings, const uint8_t *bytes,
                                    uint32_t size, struct nv_wire_payload *payload) {
    struct iphdr ip;
    struct udphdr udp;
    if (size < sizeof ip)
        return NV_WIRE_MALFORMED;
    memcpy(&ip, bytes, sizeof ip);
    if (be32toh(ip.daddr) != settings->address || ip.protocol != IPPROTO_UDP)
        return NV_WIRE_NOT_FOR_US;
    const uint32_t start = ip.ihl * 4U;
    const uint32_t end = be16toh(ip.tot_len);
    if (ip.version != IPVERSION || start < sizeof ip || start + sizeof udp > end || end > size ||
        be16toh(ip.frag_off) & (IP_MF | IP_OFFMASK))
        return NV_WIRE_MALFORMED;
    if (nv_checksum_sum(bytes, start) != UINT16_MAX)
        return NV_WIRE_BAD_CHECKSUM;
    memcpy(&udp, bytes + start, sizeof udp);
    if (be16toh(udp.dest) != settings->udp_port)
        return NV_WIRE_NOT_FOR_US;
    int peer = nv_wire_find_peer(settings, be32toh(ip.saddr));
    if (peer < 0)
        return NV_WIRE_UNLISTED_PEER;
    if (be16toh(udp.len) != end - start)
        return NV_WIRE_MALFORMED;
    *payload = (struct nv_wire_payload){bytes + start + sizeof udp,
                                        end - start - (uint32_t)sizeof udp, (uint32_t)peer};
    return NV_WIRE_TAKEN;
}

enum nv_wire_verdict nv_wire_unwrap(struct nv_wire_station *station, const uint8_t *frame,
                                    uint32_t size, uint64_t now, struct nv_wire_payload *payload) {
    payload->bytes = NULL;
    if (size < ETHER_HDR_LEN)
        return NV_WIRE_MALFORMED;
    const uint32_t type = nv_load_be16(frame + ETHER_HDR_LEN - ETHER_TYPE_LEN);
    const bool is_ours = memcmp(frame, station->settings->mac, ETHER_ADDR_LEN) == 0;
    if (type == ETHERTYPE_IP && is_ours)
        return take_ip(station->settings, frame + ETHER_HDR_LEN, size - ETHER_HDR_LEN, payload);
    if (type == ETHERTYPE_ARP && (is_ours || memcmp(frame, broadcast, ETHER_ADDR_LEN) == 0))
        return take_arp(station, frame + ETHER_HDR_LEN, size - ETHER_HDR_LEN, now);
    return NV_WIRE_NOT_FOR_US;
}

static void write_ethernet(const struct nv_wire_station *station, uint8_t *frame, const uint8_t *to,
                           uint16_t type) {
    memcpy(frame, to, ETHER_ADDR_LEN);
    memcpy(frame + ETHER_ADDR_LEN, station->settings->mac, ETHER_ADDR_LEN);
    nv_store_be16(frame + ETHER_HDR_LEN - ETHER_TYPE_LEN, type);
}

uint32_t nv_wire_wrap(struct nv_wire_station *station, uint32_t peer, uint8_t *frame, uint32_t size,
                      uint64_t now) {
    const struct nv_wire_settings *settings = station->settings;
    struct nv_wire_neighbor *hop = next_hop(station, peer);
    if (now >= hop->trusted_until && now >= hop->quiet_until && !hop->is_wanted) {
        hop->is_wanted = true;
        hop->quiet_until = now + NV_NANOSECONDS / REQUESTS_PER_SECOND;
        station->wanted_count++;
    }
    if (!hop->is_known)
        return 0;
    struct iphdr ip = {.version = IPVERSION,
                       .ihl = sizeof ip / 4,
                       .tot_len = htobe16((uint16_t)(NV_WIRE_IP_AND_UDP + size)),
                       .frag_off = htobe16(IP_DF),
                       .ttl = IPDEFTTL,
                       .protocol = IPPROTO_UDP,
                       .saddr = htobe32(settings->address),
                       .daddr = htobe32(settings->peers[peer])};
    ip.check = htobe16((uint16_t)~nv_checksum_sum(&ip, sizeof ip));
    const struct udphdr udp = {.source = htobe16((uint16_t)settings->udp_port),
                               .dest = htobe16((uint16_t)settings->udp_port),
                               .len = htobe16((uint16_t)(sizeof udp + size))};
    write_ethernet(station, frame, hop->mac, ETHERTYPE_IP);
    memcpy(frame + ETHER_HDR_LEN, &ip, sizeof ip);
    memcpy(frame + ETHER_HDR_LEN + sizeof ip, &udp, sizeof udp);
    return NV_WIRE_WRAPPING + size;
}

void nv_wire_doubt(struct nv_wire_station *station, uint32_t peer) {
    next_hop(station, peer)->trusted_until = 0;
}

uint32_t nv_wire_emit_arp(struct nv_wire_station *station, uint8_t *frame) {
    const bool replies = station->reply_count > 0;
    struct ether_arp arp = {.ea_hdr = arp_header(replies ? ARPOP_REPLY : ARPOP_REQUEST)};
    memcpy(arp.arp_sha, station->settings->mac, ETHER_ADDR_LEN);
    nv_store_be32(arp.arp_spa, station->settings->address);
    if (replies) {
        station->reply_count--;
        memcpy(arp.arp_tha, station->replies[station->reply_count].mac, ETHER_ADDR_LEN);
        nv_store_be32(arp.arp_tpa, station->replies[station->reply_count].address);
    } else {
        struct nv_wire_neighbor *neighbor = station->neighbors;
        while (!neighbor->is_wanted)
            neighbor++;
        neighbor->is_wanted = false;
        station->wanted_count--;
        nv_store_be32(arp.arp_tpa, neighbor->address);
    }
    memset(frame, 0, ETH_ZLEN);
    write_ethernet(station, frame, replies ? arp.arp_tha : broadcast, ETHERTYPE_ARP);
    memcpy(frame + ETHER_HDR_LEN, &arp, sizeof arp);
    return ETH_ZLEN;
}
