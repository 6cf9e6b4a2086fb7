"""The stock router, against router_peer.c."""

import random
import socket
import struct
import time
from pathlib import Path

from footprint import within
from forwarding import ENDLESS, MBUFS, ONCE, check_output
from measuring import (ROOT, Json, Row, WrongResult, eal_options, from_pairs, mpps_of_peer,
                       mpps_sent, run_netvm)
from pcaps import write_pcap
from traffic import checksum

PEER = ROOT / "build/test/bench_router_peer"
PACKETS = 1 << 16
GATEWAYS = range(2, 18)
# Roughly the Internet's mix.
LENGTHS = [24] * 60 + [23] * 10 + [22] * 12 + [21] * 5 + [20] * 5 + [19] * 4 + [18, 17, 16, 16]
MEGABYTES = 400
PAIRS = 11
SECONDS = 0.3

Routes = dict[tuple[int, int], int]


def write_routes(rng: random.Random, count: int, path: str = "routes.txt") -> Routes:
    """Returns the gateway of each address and length."""
    routes: Routes = {}
    while len(routes) < count:
        length = rng.choice(LENGTHS)
        address = rng.randrange(1 << 24, 224 << 24) & -1 << 32 - length
        if address >> 24 not in (127, 192):
            routes[address, length] = rng.choice(GATEWAYS)
    Path(path).write_text("".join(
        f"{socket.inet_ntoa(address.to_bytes(4, 'big'))}/{length} 192.0.2.{gateway}\n"
        for (address, length), gateway in routes.items()))
    return routes


def gateway_of(routes: Routes, address: int) -> int:
    keys = ((address & -1 << 32 - length, length) for length in range(24, 15, -1))
    return next(routes[key] for key in keys if key in routes)


def frame(macs: str, destination: int, ttl: int) -> bytes:
    def header(check: int) -> bytes:
        return struct.pack("!BBHIBBHII", 0x45, 0, 50, 0, ttl, 17, check, 0xc6120001, destination)

    return (bytes.fromhex(macs + "0800") + header(checksum(header(0))) +
            struct.pack("!HHH24x", 1024, 9, 30))


def pipeline(port: Json) -> Json:
    params = {"interfaces": {"nic": {"mac": "02:00:00:00:00:01", "addresses": ["192.0.2.1/24"]}},
              "neighbors": {f"192.0.2.{n}": f"02:00:00:00:01:{n:02x}" for n in GATEWAYS},
              "file": "routes.txt"}
    return {"ports": {"nic": port}, "pes": {"router": {"use": "router", "params": params}},
            "links": ["nic <-> router.nic"], "runtime": {"mbufs": PACKETS + MBUFS}}


def router() -> Row:
    rng = random.Random(1)
    routes = write_routes(rng, 100_000)
    destinations = [address | rng.getrandbits(32 - length)
                    for address, length in rng.choices(list(routes), k=PACKETS)]

    def ours(device: str, seconds: float) -> float:
        stats = run_netvm(pipeline({"device": device}), seconds, eal)
        if stats["drops"]:
            raise WrongResult(f"netvm dropped packets: {stats['drops']}")
        return mpps_sent(stats)

    def theirs(device: str, seconds: float) -> float:
        return mpps_of_peer(PEER, *eal, "--", seconds, PACKETS + MBUFS, device)

    eal = eal_options(1, MEGABYTES)
    write_pcap("in.pcap", [frame("020000000001020000000002", to, 64) for to in destinations])
    expected = [frame(f"0200000001{gateway_of(routes, to):02x}020000000001", to, 63)
                for to in destinations]
    check_output("netvm", lambda: ours(ONCE, 1), expected)
    check_output("the C peer", lambda: theirs(ONCE, 1), expected)
    return from_pairs("l3fwd's FIB loop in C", 0.85,
                      [(ours(ENDLESS, SECONDS), theirs(ENDLESS, SECONDS)) for _ in range(PAIRS)])


def router_load() -> Row:
    """A whole run that loads a million routes and forwards one packet."""
    (address, _), *_ = write_routes(random.Random(1), 1_000_000)
    write_pcap("in.pcap", [frame("020000000001020000000002", address, 64)])

    def seconds() -> float:
        start = time.monotonic()
        stats = run_netvm(pipeline({"read": "in.pcap", "write": "out.pcap"}), 10,
                          eal_options(1, MEGABYTES))
        if stats["totals"]["sent"] != 1 or stats["drops"]:
            raise WrongResult("the packet was not forwarded")
        return time.monotonic() - start

    return within(3, "s", sorted(seconds() for _ in range(3))[1])


BENCHMARKS = {"router": router, "router-load": router_load}
