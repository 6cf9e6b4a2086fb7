"""The stock firewall and DPI against firewall_peer.c and dpi_peer.c."""

import ipaddress
import json
import random
import string
from pathlib import Path
from typing import Any

from coprocessing import MEGABYTES, WRITER
from forwarding import MBUFS, check_output
from measuring import ROOT, Json, Row, WrongResult, eal_options, from_pairs, output_of, run_netvm
from pcaps import payloads

RULES = 1000
FLOWS = 65536
UDP_FLOWS = {"flows": FLOWS, "src": "198.18.0.0/16", "dst": "198.19.0.0/16", "dport": "1-60000"}
PATTERNS = 1000
DPI_SECONDS = 1
TCP_FLOWS: Json = {"proto": "tcp", "flows": 10_000, "flow_length": 30, "size": 1454,
                   "payload": {"file": "text.txt"}}


def run_peer(name: str, profile: Json, *arguments: object) -> Json:
    Path("profile.json").write_text(json.dumps(profile))
    result: Json = json.loads(output_of(ROOT / f"build/test/bench_{name}_peer",
                                        *eal_options(1, MEGABYTES), "--", "profile.json",
                                        *arguments))
    return result


def run_stock(name: str, params: Json, ports: Json, links: list[str], seconds: float) -> Json:
    return run_netvm({"ports": ports, "pes": {"pe": {"use": name, "params": params}},
                      "links": links, "runtime": {"mbufs": MBUFS}}, seconds,
                     eal_options(1, MEGABYTES))


def write_rules(rng: random.Random) -> list[list[Any]]:
    """Half deny TCP and half allow UDP, each for a few flows. The last allows most ports."""
    def prefix(second_byte: int) -> ipaddress.IPv4Network:
        address = f"198.{second_byte}.{rng.randrange(256)}.{rng.randrange(256)}"
        return ipaddress.IPv4Network((address, rng.randint(17, 24)), strict=False)

    rules: list[list[Any]] = [
        [*rng.choice([("deny", 6), ("allow", 17)]), prefix(18), prefix(19),
         *sorted(rng.sample(range(1, 60000), 2))] for _ in range(RULES - 1)]
    everywhere = ipaddress.IPv4Network("198.18.0.0/15")
    rules.append(["allow", 17, everywhere, everywhere, 1, 60000])
    Path("rules.txt").write_text("".join(
        f"{action} inside {source} {destination} {protocol} any {first}-{last}\n"
        for action, protocol, source, destination, first, last in rules))
    return rules


def is_allowed(rules: list[list[Any]], frame: bytes) -> bool:
    source, destination = ipaddress.IPv4Address(frame[26:30]), ipaddress.IPv4Address(frame[30:34])
    port = int.from_bytes(frame[36:38], "big")
    return next((action == "allow" for action, protocol, sources, destinations, first, last in rules
                 if protocol == frame[23] and first <= port <= last and source in sources and
                 destination in destinations), False)


def firewall() -> Row:
    rules = write_rules(random.Random(1))

    def ours(profile: Json, *device: str) -> Json:
        ports = {"in": {"generate": profile}} | {"out": {"device": name} for name in device}
        stats = run_stock("firewall", {"file": "rules.txt"}, ports,
                          ["in -> pe.inside", f"pe.outside -> {'out' if device else 'in'}"], 10)
        return {"sent": stats["totals"]["sent"], "seconds": stats["seconds"],
                "flows": stats["coprocessors"]["pe/flows"]["counters"]["flows"]}

    partly_denied = UDP_FLOWS | {"flows": 500, "count": 1500, "dport": "1-65535"}
    run_netvm({"ports": {"in": {"generate": partly_denied}, "out": {"device": WRITER}},
               "links": ["in -> out"]}, 10, eal_options(1, MEGABYTES))
    allowed = [frame for frame in payloads("out.pcap") if is_allowed(rules, frame)]
    check_output("netvm", lambda: ours(partly_denied, WRITER), allowed)
    check_output("the C peer", lambda: run_peer("firewall", partly_denied, WRITER), allowed)

    count = 200 * FLOWS
    timed = UDP_FLOWS | {"count": count}

    def mpps(result: Json) -> float:
        if (result["sent"], result["flows"]) != (count, FLOWS):
            raise WrongResult(f"packets or flows were lost: {result}")
        return float(count / result["seconds"] / 1e6)

    return from_pairs("batched C for IPv4 UDP alone", 0.85,
                      [(mpps(ours(timed)), mpps(run_peer("firewall", timed))) for _ in range(7)])


def write_patterns_and_text(rng: random.Random, action: str, count: int = PATTERNS) -> None:
    """Random words. A connection holds one pattern. Half have this action, and never come."""
    def word(shortest: int, longest: int) -> str:
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(shortest, longest)))

    patterns = [word(8, 20) for _ in range(count)]
    Path("patterns.txt").write_text("".join(
        f"{number} {text} action={action if number % 2 else 'alert'}\n"
        for number, text in enumerate(patterns)))
    text = " ".join(word(2, 10) for _ in range(20000))
    across_two_segments = 5 * 1400 - 4
    Path("text.txt").write_text(text[:across_two_segments] + patterns[0] + text)


def inspection(action: str) -> Row:
    write_patterns_and_text(random.Random(1), action)

    def ours(profile: Json) -> Json:
        Path("alerts.jsonl").write_text("")
        # The servers acknowledge only every 16 KiB, so much is in flight.
        stats = run_stock(
            "dpi", {"file": "patterns.txt", "alerts": "alerts.jsonl", "memory_mib": 192},
            {"clients": {"generate": profile}, "servers": {"generate": {"server": True}}},
            ["clients <-> pe.inside", "pe.outside <-> servers"], DPI_SECONDS)
        counters = stats["coprocessors"]["pe/inspector"]["counters"]
        if stats["drops"] or counters["forgotten"]:
            raise WrongResult(f"netvm had {stats['drops']} and {counters}")
        return {"sent": stats["ports"]["servers"]["tx_packets"], "seconds": stats["seconds"],
                "matches": len(Path("alerts.jsonl").read_text().splitlines())}

    def theirs(profile: Json) -> Json:
        return run_peer("dpi", profile, DPI_SECONDS)

    def mpps(result: Json) -> float:
        return float(result["sent"] / result["seconds"] / 1e6)

    for side in ours, theirs:
        result = side(TCP_FLOWS | {"count": 10 * TCP_FLOWS["flows"]})
        if result["matches"] != TCP_FLOWS["flows"]:
            raise WrongResult(f"{side.__name__} missed matches: {result}")
    return from_pairs("Hyperscan streams on the bare payloads", 0.75,
                      [(mpps(ours(TCP_FLOWS)), mpps(theirs(TCP_FLOWS))) for _ in range(7)])


def dpi() -> Row:
    return inspection("drop")


def dpi_alerts() -> Row:
    """With nothing to drop, no copy of the bytes in flight is kept."""
    return inspection("alert")


BENCHMARKS = {"firewall": firewall, "dpi": dpi, "dpi-alerts": dpi_alerts}
