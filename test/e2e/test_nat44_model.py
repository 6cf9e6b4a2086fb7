"""Seeded random traffic through nat44, against a model that follows its choice of ports."""

import os
import random
from collections import Counter

import pytest

from datagrams import ACK, FIN, RST, SYN
from hosts import bad_checksums
from nat_frames import End, error, ping, pong, source_of, tcp, turned, udp
from nat_rig import FORWARDED, INSIDE, OUTSIDE, POOL, SERVER, SMALL, replay

PORTS = range(SMALL["first_port"], SMALL["last_port"] + 1)
PEER = End("192.0.2.7", 53)
ROUTER = "192.0.2.254"
# Time passes in these steps, and each timeout ends well between two of them.
STEP = 20


def replica_of(address, lcores):
    number = int.from_bytes(bytes(map(int, address.split("."))), "big")
    return ((number * 0x9E3779B1 & 0xFFFFFFFF) >> 16) * lcores >> 16


class Mapping:
    def __init__(self, outer, now):
        self.outer, self.used, self.seen = outer, now, set()

    def note(self, side, flags):
        closed = RST in self.seen or {(INSIDE, FIN), (OUTSIDE, FIN)} <= self.seen
        if side == INSIDE and (not self.seen or (flags & SYN and closed)):
            self.seen = {(INSIDE, SYN)} | (set() if flags == SYN else {(OUTSIDE, SYN)})
        else:
            self.seen |= {RST} if flags & RST else {(side, flags & (SYN | FIN))}

    def timeout(self, make):
        if make is not tcp:
            return SMALL["timeouts"]["udp" if make is udp else "icmp"]
        is_open = (OUTSIDE, SYN) in self.seen and not (
            RST in self.seen or {(INSIDE, FIN), (OUTSIDE, FIN)} <= self.seen)
        return SMALL["timeouts"]["tcp_established" if is_open else "tcp_transitory"]


class Model:
    def __init__(self, lcores):
        self.lcores, self.now, self.mappings, self.drops = lcores, 0, {}, Counter()

    def wait(self):
        self.now += STEP
        self.mappings = {(make, inner): mapping for (make, inner), mapping in self.mappings.items()
                         if self.now - mapping.used < mapping.timeout(make)}

    def inner_of(self, make, outer):
        if (make, outer) == (tcp, FORWARDED):
            return SERVER
        return next((inner for (kind, inner), mapping in self.mappings.items()
                     if (kind, mapping.outer) == (make, outer)), None)

    def admit(self, make, inner, flags, answer):
        """Checks the NAT's choice for a new mapping, or its refusal."""
        replica = replica_of(inner.address, self.lcores)
        here = [key for key in self.mappings if replica_of(key[1].address, self.lcores) == replica]
        own = [self.mappings[key].outer.address for key in here if key[1].address == inner.address]
        free = {address: [port for port in PORTS if port % self.lcores == replica
                          and not self.inner_of(make, End(address, port))]
                for address in own[:1] or POOL}
        refusal = ("no_mapping" if flags & RST else
                   "table_full" if len(here) == SMALL["max_flows"] else
                   "host_limit" if len(own) == SMALL["max_flows_per_host"] else None)
        if refusal or not answer:
            assert refusal or not all(free.values())
            self.drops[refusal or "no_port"] += 1
            return None
        outer = source_of(answer[0][1])
        assert outer.port in free[outer.address]
        assert outer.port == inner.port or inner.port not in free[outer.address]
        return self.mappings.setdefault((make, inner), Mapping(outer, self.now))

    def note(self, make, inner, side, flags):
        mapping = self.mappings.get((make, inner))
        if mapping:
            before = mapping.timeout(make)
            mapping.note(side, flags)
            if side == INSIDE or mapping.timeout(make) != before:
                mapping.used = self.now

    def expect(self, kind, make, inner, outer, flags, answer):
        extra = {"flags": flags} if make is tcp else {}
        found = self.inner_of(make, outer)
        if kind == "reply":
            self.note(make, found, OUTSIDE, flags)
            return [(INSIDE, (pong if make is ping else make)(PEER, found or outer, **extra))]
        if kind == "error":
            return [(INSIDE, error(ROUTER, (found or outer).address, make(found or outer, PEER)))]
        if kind == "hairpin" and not found:
            self.drops["no_mapping"] += 1
            return []
        mapping = self.mappings.get((make, inner)) or self.admit(make, inner, flags, answer)
        if not mapping:
            return []
        self.note(make, inner, INSIDE, flags)
        if kind == "hairpin":
            return [(INSIDE, turned(make(mapping.outer, found)))]
        return [(OUTSIDE, make(mapping.outer, PEER, **extra))]


def random_step(rng):
    kind = rng.choice(["request"] * 4 + ["reply"] * 3 + ["error", "hairpin"])
    make = udp if kind == "hairpin" else rng.choice([udp, tcp, tcp, ping])
    inner = End(f"198.18.0.{rng.choice([1, 1, 1, 2, 2, rng.randrange(3, 12)])}",
                rng.choice([0, 7, 65535, *PORTS[::2], *PORTS[:3]]))
    outer = End(rng.choice(POOL), rng.choice([*PORTS, 40000]))
    flags = rng.choice([SYN, SYN, SYN | ACK, ACK, ACK, FIN | ACK, RST]) if make is tcp else 0
    return kind, make, inner, outer, flags


def event_of(kind, make, inner, outer, flags):
    extra = {"flags": flags} if make is tcp else {}
    if kind == "reply":
        return OUTSIDE, (pong if make is ping else make)(PEER, outer, **extra)
    if kind == "error":
        return OUTSIDE, error(ROUTER, outer.address, make(outer, PEER))
    return INSIDE, make(inner, outer if kind == "hairpin" else PEER, **extra)


@pytest.mark.parametrize("seed", range(int(os.environ.get("NETVM_TEST_SEEDS", 1))))
@pytest.mark.parametrize("engine, lcores", [("interp", 1), ("jit", 2)])
def test_random_traffic_agrees_with_the_model(engine, lcores, seed):
    rng = random.Random(seed)
    steps = [step for _ in range(60)
             for step in [None] + [random_step(rng) for _ in range(rng.choice([0, 10, 30, 250]))]]
    result = replay([event_of(*step) if step else STEP for step in steps], engine, lcores)
    model, answers = Model(lcores), iter(result.answers)
    for step in steps:
        if step:
            answer = next(answers)
            assert answer == model.expect(*step, answer), step
        else:
            model.wait()
    assert result.drops == model.drops and {"no_port", "host_limit"} <= set(model.drops)
    assert bad_checksums([frame for answer in result.answers for _, frame in answer][:1000]) == []
