"""FastClick: one thread that runs each batch to completion."""

from pathlib import Path

import workload as load
from contender import Contender
from forwarding import MBUFS
from measuring import eal_options
from routing import GATEWAYS
from workload import FLOWS, MEGABYTES, Work

BURSTS = {f"bursts of {burst}": burst for burst in (32, 64, 128)}
# With FlowIPManager_CuckooPP, or with UDPRewriter in place of both, it is half as fast.
NAT = f"FlowIPManager_DPDK(CAPACITY 65536, TIMEOUT 300, CACHE 0) -> FlowIPNAT({load.POOL[0]})"


def setups(_: Work) -> list[str]:
    return list(BURSTS)


def firewall(translates: bool) -> str:
    """A rewriter knows the flows, and the filter judges the others. One table can serve the NAT."""
    rules = ",\n".join(
        "{} src net {} and dst net {} and ip proto {} and dst port >= {} and dst port <= {}".format(
            "allow" if rule.allows else "deny", *rule.prefixes(), rule.protocol, rule.first_port,
            rule.last_port) for rule in load.workload().rules)
    admit = f"pattern {load.POOL[0]} 1024-65535# - -" if translates else "keep"
    return f"""{{
        input -> flows :: UDPRewriter(pass 1, {admit} 0 2) -> output;
        flows[1] -> IPFilter({rules}, deny all) -> [1]flows;
        flows[2] -> Discard;
    }}"""


def router() -> str:
    """Each gateway has an output that writes its MAC address, so no neighbor is looked up."""
    routes = ",\n".join(f"{load.dotted(address)}/{length} {GATEWAYS.index(gateway)}"
                        for (address, length), gateway in load.workload().routes.items())
    outputs = "".join(
        f"routes[{output}] -> EtherRewrite({load.OUTSIDE_MAC}, {load.gateway_mac(n)}) -> output;\n"
        for output, n in enumerate(GATEWAYS))
    return f"DecIPTTL -> {{ input -> routes :: DirectIPLookup({routes});\n{outputs}}}"


def configuration(work: Work, burst: int) -> str:
    """It verifies IP checksums only where netvm does."""
    to_us = f" 0/{load.INSIDE_MAC.replace(':', '')}" if work.routes else ""
    chain = [f"in :: FromDPDKDevice(0, BURST {burst}, CLEAR false, MODE none)",
             f"Classifier(12/0800{to_us})",
             f"CheckIPHeader(OFFSET 14, CHECKSUM {str(work.filters or work.routes).lower()})"]
    if work.filters:
        chain.append(firewall(work.translates))
    elif work.translates:
        chain.append(NAT)
    if work.routes:
        chain.append(router())
    chain.append("out :: ToDPDKDevice(1)")
    return (f"DPDKInfo({FLOWS + MBUFS}, MBUF_CACHE_SIZE 512, MBUF_SIZE 512);\n" +
            "\n-> ".join(chain) + ";\n")


class FastClick(Contender):
    def __init__(self, binary: Path, work: Work, devices: list[str], huge: bool,
                 setup: str) -> None:
        super().__init__("FastClick")
        path = self.folder / "config.click"
        path.write_text(configuration(work, BURSTS[setup]))
        # Its tables come from malloc, which the tunable moves to the others' kind of pages.
        self.start_alone([binary, "--dpdk", *eal_options(1, MEGABYTES, huge),
                          *(f"--vdev={device}" for device in devices), "--",
                          "--unix-socket", self.folder / "control.sock", path],
                         GLIBC_TUNABLES=f"glibc.malloc.hugetlb={2 if huge else 0}")

    def connected(self) -> None:
        self.ask("")

    def read(self, handler: str) -> int:
        status = self.ask(f"READ {handler}\n")
        if not status.startswith("200"):
            raise self.failure(f"answered {status}")
        return int(self.answers.read(int(self.ask("").split()[1])))

    def counters(self) -> tuple[int, int]:
        return self.read("in.hw_count"), self.read("out.hw_count")
