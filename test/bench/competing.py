"""The stock functions against VPP and FastClick, on one CPU and the same ports."""

import dataclasses
import functools
import statistics
import time
from contextlib import ExitStack
from typing import Callable

import fastclick
import vpp
import workload as load
from contender import Contender, Netvm
from forwarding import MBUFS, no_transparent_pages
from measuring import OPTIONS, Json, Row, eal_options, from_pairs, has_hugepages
from pcaps import payloads, write_pcap
from routing import GATEWAYS
from workload import FLOWS, MEGABYTES, Work

ENDLESS = ["net_pcap0,rx_pcap=best.pcap,infinite_rx=1", "net_null0,no-rx=1"]
ONCE = ["net_pcap0,rx_pcap=in.pcap", "net_pcap1,tx_pcap=out.pcap"]
# For all set-ups of all sides, which are up together.
HUGE_MEGABYTES = 3584
TURNS = 15
SECONDS = 0.2

# Takes the two devices.
Start = Callable[[list[str]], Contender]


def pipeline(work: Work, devices: list[str]) -> Json:
    pes: Json = {}
    ends = ["in"]
    if work.filters:
        load.write_rules("best-rules.txt", load.workload().rules)
        pes["firewall"] = {"use": "firewall", "params": {"file": "best-rules.txt"}}
        ends += ["firewall.inside", "firewall.outside"]
    if work.routes:
        pes["router"] = {"use": "router", "params": {
            "interfaces": {"lan": {"mac": load.INSIDE_MAC, "addresses": ["198.18.0.1/22"]},
                           "wan": {"mac": load.OUTSIDE_MAC, "addresses": ["192.0.2.1/24"]}},
            "neighbors": {f"192.0.2.{n}": load.gateway_mac(n) for n in GATEWAYS},
            "file": "best-routes.txt"}}
        ends += ["router.lan", "router.wan"]
    if work.translates:
        pes["nat"] = {"use": "nat44", "params": {"addresses": load.POOL}}
        ends += ["nat.inside", "nat.outside"]
    ends.append("out")
    return {"ports": {"in": {"device": devices[0]}, "out": {"device": devices[1]}}, "pes": pes,
            "links": [f"{start} -> {end}" for start, end in zip(ends[::2], ends[1::2])],
            "runtime": {"mbufs": FLOWS + MBUFS}}


def check(work: Work, start: Start) -> None:
    packets = load.checked_packets(work)
    write_pcap("in.pcap", packets)
    with start(ONCE) as contender:
        contender.wait_for("read its input", lambda: contender.counters()[0] >= len(packets))
        time.sleep(0.1)
    load.check(contender.name, work, payloads("out.pcap"), contender.routes_everything)


def peers(work: Work, huge: bool) -> dict[str, dict[str, Start]]:
    """The set-ups of each, and none if its binary was not given."""
    return {name: {setup: functools.partial(kind, binary, work, huge=huge, setup=setup)
                   for setup in setups(work)} if binary else {}
            for name, binary, kind, setups in [
                ("VPP", OPTIONS.vpp, vpp.Vpp, vpp.setups),
                ("FastClick", OPTIONS.fastclick, fastclick.FastClick, fastclick.setups)]}


def race(starts: list[Start]) -> dict[Start, list[float]]:
    with ExitStack() as stack:
        running = []
        for start in starts:
            running.append(stack.enter_context(start(ENDLESS)))
            running[-1].warm_up()
        turns = [[contender.mpps(SECONDS) for contender in running] for _ in range(TURNS)]
    return {start: [turn[index] for turn in turns] for index, start in enumerate(starts)}


@no_transparent_pages()
def best(name: str, work: Work, target: float) -> Row:
    """Each peer counts with its fastest set-up, and the row with the faster peer."""
    def ours(devices: list[str]) -> Contender:
        return Netvm(pipeline(work, devices), eal_options(1, MEGABYTES, huge), f"{name}.json")

    huge = has_hugepages(HUGE_MEGABYTES)
    theirs = peers(work, huge)
    write_pcap("best.pcap", load.timed_packets())
    check(work, ours)
    rates = race([ours, *(start for setups in theirs.values() for start in setups.values())])
    rows = [Row("VPP or FastClick", "Mpps", statistics.median(rates[ours]), None, None, target)]
    details: dict[str, Json] = {"netvm": {"Mpps": rows[0].ours, "hugepages": huge}}
    for peer, setups in theirs.items():
        details[peer] = {"Mpps": None}
        if setups:
            fastest = max(setups, key=lambda setup: statistics.median(rates[setups[setup]]))
            check(work, setups[fastest])
            row = from_pairs(peer, target, list(zip(rates[ours], rates[setups[fastest]])))
            details[peer] = {"Mpps": row.theirs, "ratio": row.ratio, "setup": fastest}
            rows.append(row)
    return dataclasses.replace(max(rows, key=lambda row: row.theirs or 0), details=details)


BENCHMARKS = {name: functools.partial(best, name, work, target) for name, work, target in [
    ("router-best", Work(routes=True), 1.5),
    ("nat-best", Work(translates=True), 1.75),
    ("firewall-best", Work(filters=True), 1.75),
    ("gateway-best", Work(filters=True, routes=True, translates=True), 2)]}
