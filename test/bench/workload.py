"""The routes, rules and packets of the -best rows, and what must come out of each function."""

import functools
import random
import socket
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from measuring import WrongResult
from routing import Routes, gateway_of, write_routes
from traffic import checksum

# FastClick's FlowIPNAT has one address, and so 64,512 ports.
HOSTS = 1000
FLOWS_PER_HOST = 64
FLOWS = HOSTS * FLOWS_PER_HOST
INSIDE = 0xc6120000
INSIDE_LENGTH = 22
POOL = [f"203.0.113.{n}" for n in range(4, 8)]
# Those of the first two net_pcap ports, which VPP cannot change.
INSIDE_MAC, OUTSIDE_MAC = "02:70:63:61:70:00", "02:70:63:61:70:01"
HOST_MAC = "02:00:00:00:00:09"
TCP, UDP = 6, 17
TTL = 64
MEGABYTES = 512


class Flow(NamedTuple):
    source: int
    destination: int
    source_port: int
    port: int


class Rule(NamedTuple):
    allows: bool
    protocol: int
    source: int
    source_length: int
    destination: int
    destination_length: int
    first_port: int
    last_port: int

    def matches(self, flow: Flow) -> bool:
        return (self.protocol == UDP and self.first_port <= flow.port <= self.last_port and
                not (flow.source ^ self.source) >> 32 - self.source_length and
                not (flow.destination ^ self.destination) >> 32 - self.destination_length)

    def prefixes(self) -> tuple[str, str]:
        return (f"{dotted(self.source)}/{self.source_length}",
                f"{dotted(self.destination)}/{self.destination_length}")


@dataclass(frozen=True)
class Work:
    filters: bool = False
    routes: bool = False
    translates: bool = False


@dataclass
class Workload:
    routes: Routes
    rules: list[Rule]
    allowed: list[Flow]
    denied: list[Flow]


def dotted(address: int) -> str:
    return socket.inet_ntoa(address.to_bytes(4, "big"))


def gateway_mac(gateway: int) -> str:
    return f"02:00:00:00:01:{gateway:02x}"


def random_rule(rng: random.Random, destinations: list[int]) -> Rule:
    source_length, length = rng.randint(INSIDE_LENGTH, 26), rng.randint(8, 16)
    first_port, last_port = sorted(rng.sample(range(1, 65536), 2))
    return Rule(rng.random() < 0.5, rng.choice([TCP, UDP]),
                INSIDE + rng.randrange(HOSTS) & -1 << 32 - source_length, source_length,
                rng.choice(destinations) & -1 << 32 - length, length, first_port, last_port)


def write_rules(path: str, rules: list[Rule]) -> None:
    Path(path).write_text("".join(
        f"{'allow' if rule.allows else 'deny'} inside {' '.join(rule.prefixes())} {rule.protocol} "
        f"any {rule.first_port}-{rule.last_port}\n" for rule in rules))


@functools.cache
def workload() -> Workload:
    """Flows go to random routes. The last rule allows most ports, and the default denies."""
    rng = random.Random(1)
    routes = write_routes(rng, 100_000, "best-routes.txt")
    destinations = [address | rng.getrandbits(32 - length) for address, length in routes
                    if address >> 24 not in (198, 203)]
    rules = [random_rule(rng, destinations) for _ in range(999)]
    rules.append(Rule(True, UDP, INSIDE, INSIDE_LENGTH, 0, 0, 1, 60000))
    by_first_byte = [[rule for rule in rules if rule.destination >> 24 in (0, byte)]
                     for byte in range(256)]
    made = Workload(routes, rules, [], [])
    for host in range(INSIDE + 2, INSIDE + 2 + HOSTS):
        source_ports = rng.sample(range(32768, 61000), 4 * FLOWS_PER_HOST)
        enough = len(made.allowed) + FLOWS_PER_HOST
        while len(made.allowed) < enough:
            flow = Flow(host, rng.choice(destinations), source_ports.pop(), rng.randrange(1, 65536))
            allowed = next((rule.allows for rule in by_first_byte[flow.destination >> 24]
                            if rule.matches(flow)), False)
            (made.allowed if allowed else made.denied).append(flow)
    rng.shuffle(made.allowed)
    return made


def frame(flow: Flow, number: int, ttl: int = TTL, macs: str = INSIDE_MAC + HOST_MAC) -> bytes:
    """64 bytes of UDP with both checksums, and the flow's number as the payload."""
    addresses = struct.pack("!II", flow.source, flow.destination)
    ip = struct.pack("!BBHIBB", 0x45, 0, 50, 0, ttl, UDP)
    udp = struct.pack("!HHH", flow.source_port, flow.port, 30)
    payload = struct.pack("!I18x", number)
    udp_sum = checksum(addresses + struct.pack("!HH", UDP, 30) + udp + payload) or 0xffff
    return (bytes.fromhex(macs.replace(":", "") + "0800") + ip +
            struct.pack("!H", checksum(ip + addresses)) + addresses + udp +
            struct.pack("!H", udp_sum) + payload)


@functools.cache
def timed_packets() -> list[bytes]:
    return [frame(flow, number) for number, flow in enumerate(workload().allowed)]


def checked_packets(work: Work) -> list[bytes]:
    """What must be dropped, then every flow twice: to make its state, and to use it."""
    unwanted = [frame(flow, FLOWS) for flow in workload().denied] if work.filters else []
    if work.routes:
        damaged = bytearray(frame(workload().allowed[0], FLOWS))
        damaged[24] ^= 1
        unwanted += [bytes(damaged), frame(workload().allowed[0]._replace(source_port=1), FLOWS, 1)]
    return unwanted + 2 * timed_packets()


def check(who: str, work: Work, packets: list[bytes], has_default_route: bool) -> None:
    """Every byte is known, but for the order of the packets and a NAT's choice of ends."""
    def number_of(packet: bytes) -> int:
        return int.from_bytes(packet[42:46], "big")

    if len(packets) != 2 * FLOWS:
        raise WrongResult(f"{who} sent {len(packets)} packets, not {2 * FLOWS}")
    packets = sorted(packets, key=number_of)
    seen = set()
    for number, flow in enumerate(workload().allowed):
        first, second = packets[2 * number:2 * number + 2]
        if work.translates:
            flow = flow._replace(source=int.from_bytes(first[26:30], "big"),
                                 source_port=int.from_bytes(first[34:36], "big"))
            if dotted(flow.source) not in POOL or flow in seen:
                raise WrongResult(f"{who} translated flow {number} wrongly: {first.hex()}")
            seen.add(flow)
        if work.routes or has_default_route:
            gateway = gateway_of(workload().routes, flow.destination) if work.routes else 2
            expected = frame(flow, number, TTL - 1, gateway_mac(gateway) + OUTSIDE_MAC)
        else:
            expected = frame(flow, number)
        for packet in first, second:
            # An adjusted UDP checksum may come out as zero, which means none, in place of 0xffff.
            if packet != expected and packet != expected.replace(b"\x1e\xff\xff", b"\x1e\0\0"):
                raise WrongResult(f"{who} sent {packet.hex()}, not {expected.hex()}")
