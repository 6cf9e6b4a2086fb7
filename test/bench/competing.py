"""The stock functions against VPP and FastClick, on one CPU and the same ports."""

import functools
import statistics
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Callable

import workload as load
from contender import Contender, Netvm
from forwarding import MBUFS
from measuring import Json, Row, eal_options
from pcaps import payloads, write_pcap
from routing import GATEWAYS
from workload import FLOWS, Work

ENDLESS = ["net_pcap0,rx_pcap=best.pcap,infinite_rx=1", "net_null0,no-rx=1"]
ONCE = ["net_pcap0,rx_pcap=in.pcap", "net_pcap1,tx_pcap=out.pcap"]
MEGABYTES = 512
TURNS = 15
SECONDS = 0.3


def pipeline(work: Work, devices: list[str]) -> Json:
    pes: Json = {}
    ends = ["in"]
    if work.filters:
        Path("best-rules.txt").write_text("".join(
            f"{'allow' if rule.allows else 'deny'} inside {' '.join(rule.prefixes())} "
            f"{rule.protocol} any {rule.first_port}-{rule.last_port}\n"
            for rule in load.workload().rules))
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


def check(work: Work, start: Callable[[list[str]], Contender]) -> None:
    packets = load.checked_packets(work)
    write_pcap("in.pcap", packets)
    with start(ONCE) as contender:
        contender.wait_for("read its input", lambda: contender.counters()[0] >= len(packets))
        time.sleep(0.1)
    load.check(contender.name, work, payloads("out.pcap"), False)


def best(name: str, work: Work, target: float) -> Row:
    def ours(devices: list[str]) -> Contender:
        return Netvm(pipeline(work, devices), eal_options(1, MEGABYTES), f"{name}.json")

    write_pcap("best.pcap", load.timed_packets())
    check(work, ours)
    with ExitStack() as stack:
        netvm = stack.enter_context(ours(ENDLESS))
        netvm.warm_up(2 * FLOWS)
        rate = statistics.median(netvm.mpps(SECONDS) for _ in range(TURNS))
    return Row("VPP or FastClick", "Mpps", rate, None, None, target)


BENCHMARKS = {name: functools.partial(best, name, work, target) for name, work, target in [
    ("router-best", Work(routes=True), 1.5),
    ("nat-best", Work(translates=True), 1.75),
    ("firewall-best", Work(filters=True), 1.75),
    ("gateway-best", Work(filters=True, routes=True, translates=True), 2)]}
