"""How the cost of a packet grows with flows, routes, rules, patterns, NetPEs, lcores and size."""

import random
from typing import Callable

import routing
import workload as load
from contender import Netvm
from curves import growth, nanoseconds
from forwarding import MBUFS, check_output
from guarding import TCP_FLOWS, write_patterns_and_text
from measuring import CONFIGS, CPUS, Json, Row, WrongResult, eal_options, run_netvm
from pcaps import write_pcap

FLOWS = 65536
ALLOW = {"default": "allow", "timeouts": {"udp": 3600}}
MEGABYTES = 2560
CHECKED_PACKETS = 1000


def eal(lcores: int = 1) -> list[str]:
    """One kind of memory for all points, however many of them are up."""
    return eal_options(lcores, MEGABYTES, huge=False)


def line(source: Json, pes: Json, ends: list[str]) -> Json:
    """From a generator, through the pairs of ends, and back to it."""
    ends = ["in", *ends, "in"]
    return {"ports": {"in": {"generate": source}}, "pes": pes, "runtime": {"mbufs": MBUFS},
            "links": [f"{start} -> {end}" for start, end in zip(ends[::2], ends[1::2])]}


def in_wire(source: Json, function: str, params: Json) -> Json:
    return line(source, {"pe": {"use": function, "params": params}}, ["pe.inside", "pe.outside"])


def udp(flows: int, sources: str = "198.18.0.0/16") -> Json:
    return {"flows": flows, "src": sources, "sport": "1024-65535"}


def check_once(config: Json, packets: list[bytes], expected: list[bytes]) -> None:
    """Runs a config whose one port is `in` on a capture."""
    write_pcap("in.pcap", packets)
    once = config | {"ports": {"in": {"read": "in.pcap", "write": "out.pcap"}}}
    check_output("netvm", lambda: run_netvm(once, 60, eal()), expected)


class Counting(Netvm):
    """Its warm-up goes on until a coprocessor's counter shows that the work is really done."""

    def __init__(self, config: Json, packets: int, counter: tuple[str, str],
                 is_right: Callable[[int], bool]) -> None:
        super().__init__(config, eal())
        self.packets, self.counter, self.is_right = packets, counter, is_right

    def warm_up(self, packets: int = 0) -> None:
        super().warm_up(self.packets)
        with self.turn():
            value = self.stats()["coprocessors"][self.counter[0]]["counters"][self.counter[1]]
        if not self.is_right(value):
            raise WrongResult(f"after {self.packets} packets, {'/'.join(self.counter)} is {value}")


class Dropping(Netvm):
    """Packets dropped for one reason are no loss here."""

    def __init__(self, config: Json, lcores: int, reason: str, are_done: bool) -> None:
        self.reason, self.are_done = reason, are_done
        super().__init__(config, eal(lcores))

    def counters(self) -> tuple[int, int]:
        stats = self.stats()
        dropped = sum(count for name, count in stats["drops"].items() if name.endswith(self.reason))
        received, sent = stats["totals"]["received"], stats["totals"]["sent"]
        return (received, dropped) if self.are_done else (received - dropped, sent)


def flows() -> Row:
    def start(function: str, params: Json, counter: tuple[str, str]) -> Callable[[int], Netvm]:
        return lambda count: Counting(in_wire(udp(count), function, params | {"max_flows": count}),
                                      2 * count, counter, lambda entries: entries == count)

    points = [10**exponent for exponent in range(3, 8)]
    pool = {"addresses": ["203.0.113.0/24"]}
    return growth("growth-flows", "flows", {
        "firewall": nanoseconds(points, start("firewall", ALLOW, ("pe/flows", "flows"))),
        "nat44, outbound": nanoseconds(points, start("nat44", pool, ("pe/mappings", "entries")))})


def routes() -> Row:
    def start(count: int) -> Netvm:
        rng = random.Random(1)
        table = routing.write_routes(rng, count)
        destinations = [address | rng.getrandbits(32 - length)
                        for address, length in rng.choices(list(table), k=FLOWS)]
        packets = [routing.frame("020000000001020000000002", to, 64) for to in destinations]
        write_pcap("replay.pcap", packets)
        config = line({"replay": "replay.pcap"}, routing.pipeline({})["pes"], 2 * ["router.nic"])
        check_once(config, packets[:CHECKED_PACKETS], [
            routing.frame(f"0200000001{routing.gateway_of(table, to):02x}020000000001", to, 63)
            for to in destinations[:CHECKED_PACKETS]])
        return Netvm(config, eal())

    return growth("growth-routes", "routes",
                  {"router": nanoseconds([10**exponent for exponent in range(3, 7)], start)})


def rules() -> Row:
    """Rules judge only a flow's first packet, unless they deny it."""
    def config(count: int, allows: bool) -> Json:
        rng = random.Random(1)
        load.write_rules("rules.txt", [load.random_rule(rng, destinations)._replace(allows=allows)
                                       for _ in range(count)])
        return in_wire({"replay": "replay.pcap"}, "firewall",
                       ALLOW | {"file": "rules.txt", "default": "allow" if allows else "deny"})

    destinations = [flow.destination for flow in load.workload().allowed]
    write_pcap("replay.pcap", load.timed_packets())
    points = [10, 100, 1000, 10_000]
    return growth("growth-rules", "rules", {
        "firewall, known flows": nanoseconds(points, lambda count: Counting(
            config(count, True), 2 * load.FLOWS, ("pe/flows", "flows"), load.FLOWS.__eq__)),
        "firewall, every packet judged": nanoseconds(
            points, lambda count: Dropping(config(count, False), 1, "/denied", True))})


def inspector(patterns: int) -> Netvm:
    """TCP connections that the generator opens, answers and closes, each with a match."""
    write_patterns_and_text(random.Random(1), "drop", patterns)
    config = {"ports": {"clients": {"generate": TCP_FLOWS},
                        "servers": {"generate": {"server": True}}},
              "pes": {"pe": {"use": "dpi", "params": {"file": "patterns.txt", "memory_mib": 192}}},
              "links": ["clients <-> pe.inside", "pe.outside <-> servers"],
              "runtime": {"mbufs": MBUFS}}
    return Counting(config, 15 * TCP_FLOWS["flows"], ("pe/inspector", "alerts"),
                    lambda alerts: alerts >= int(TCP_FLOWS["flows"]))


def patterns() -> Row:
    return growth("growth-patterns", "patterns",
                  {"dpi, 1,400-byte segments": nanoseconds([10, 100, 1000, 10_000], inspector)})


def netpes() -> Row:
    def packets(ttl: int) -> list[bytes]:
        return [routing.frame("020000000001020000000002", 0xc6130000 + number, ttl)
                for number in range(CHECKED_PACKETS)]

    def start(count: int, program: str, step: int) -> Netvm:
        pes = {f"hop{number}": {"program": str(CONFIGS / program)} for number in range(count)}
        config = line({"replay": "replay.pcap"}, pes, [name for name in pes for _ in "io"])
        check_once(config, packets(255), packets(255 - step * count))
        return Netvm(config, eal())

    write_pcap("replay.pcap", packets(255))
    chains = {"each lowers the TTL": ("hop.netil", 1), "each only forwards": ("forward.netil", 0)}
    return growth("growth-netpes", "NetPEs in a chain", {
        label: nanoseconds([1, 2, 5, 10, 20, 50, 100], lambda count: start(count, *chain))
        for label, chain in chains.items()}, False)


def lcores() -> Row:
    """Each lcore has a generator. The flows are the same in number, and what rings drop is lost."""
    def start(count: int, function: str, params: Json, steered: bool) -> Netvm:
        pe = {"use": function, "params": params}
        config: Json = {"ports": {}, "pes": {}, "links": []}
        for lcore in range(count):
            name = "pe" if steered else f"pe{lcore}"
            config["pes"][name] = pe | {"lcores": list(range(count)) if steered else [lcore]}
            config["ports"][f"in{lcore}"] = {
                "generate": udp(FLOWS // count, f"198.{18 + lcore}.0.0/16"), "lcore": lcore}
            config["links"].append(f"in{lcore} -> {name}.inside")
            if not steered or not lcore:
                config["ports"][f"out{lcore}"] = {"generate": {}}
                config["links"].append(f"{name}.outside -> out{lcore}")
        return Dropping(config, count, "/ring_full", False)

    if len(CPUS) < 2:
        raise WrongResult("it needs two CPUs")
    functions: dict[str, Json] = {"firewall": ALLOW, "nat44": {"addresses": load.POOL}}
    cases = {f"{function}, {how}": (function, params, steered)
             for function, params in functions.items()
             for how, steered in [("flows arrive apart", False), ("steered in software", True)]}
    return growth("growth-lcores", "lcores", {
        label: nanoseconds([1, 2], lambda count: start(count, *case))
        for label, case in cases.items()}, False)


def gateway(source: Json) -> Json:
    """For the generator's own MAC addresses, with a default route."""
    router = {"interfaces": {"lan": {"mac": "02:00:00:00:00:02", "addresses": ["198.18.0.1/16"]},
                             "wan": {"mac": "02:00:00:00:00:03", "addresses": ["192.0.2.1/24"]}},
              "neighbors": {"192.0.2.2": "02:00:00:00:00:fe"},
              "routes": [{"prefix": "0.0.0.0/0", "via": "192.0.2.2"}]}
    pes = {"firewall": {"use": "firewall", "params": ALLOW},
           "router": {"use": "router", "params": router},
           "nat": {"use": "nat44", "params": {"addresses": load.POOL}}}
    return line(source, pes, ["firewall.inside", "firewall.outside", "router.lan", "router.wan",
                              "nat.inside", "nat.outside"])


def size() -> Row:
    def source(size: int) -> Json:
        return udp(FLOWS, "198.18.1.0/24") | {"size": size, "payload": {"file": "text.txt"}}

    write_patterns_and_text(random.Random(1), "drop")
    points = [64, 128, 256, 512, 1024, 1500]
    return growth("growth-size", "bytes", {
        "the generator alone": nanoseconds(
            points, lambda size: Netvm(line(source(size), {}, []), eal())),
        "firewall, router and nat44": nanoseconds(
            points, lambda size: Netvm(gateway(source(size)), eal())),
        "dpi, 1,000 patterns, UDP": nanoseconds(points, lambda size: Netvm(
            in_wire(source(size), "dpi", {"file": "patterns.txt"}), eal()))}, False)


BENCHMARKS = {"growth-flows": flows, "growth-routes": routes, "growth-rules": rules,
              "growth-patterns": patterns, "growth-netpes": netpes, "growth-lcores": lcores,
              "growth-size": size}
