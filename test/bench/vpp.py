"""VPP on one thread, with its heap and buffers in hugepages, as its guides advise."""

import re
from pathlib import Path

import workload as load
from contender import HERE, Contender
from forwarding import MBUFS
from measuring import CPUS
from routing import GATEWAYS
from workload import FLOWS, Work

SESSIONS = 65536
BRIDGED = "cross-connected"
NATS = {"nat44-ed": "nat44", "nat44-ei": "nat44 ei", "det44": "det44"}


def setups(work: Work) -> list[str]:
    if work.translates:
        return list(NATS)
    return ["routed"] if work.routes else ["routed", BRIDGED]


def startup(folder: Path, devices: list[str], huge: bool) -> str:
    """Buffers that only fit these packets are a little faster than the usual ones."""
    page = "default-hugepage" if huge else "default"
    plugins = " ".join(f"plugin {name}_plugin.so {{ enable }}"
                       for name in ["dpdk", "acl", "nat", "nat44_ei", "det44"])
    return f"""
        unix {{ nodaemon nosyslog runtime-dir {HERE}
                cli-listen {HERE}/{folder}/cli.sock cli-line-mode }}
        socksvr {{ socket-name /run/api }}
        cpu {{ main-core {CPUS[-1]} }}
        memory {{ main-heap-size 512M main-heap-page-size {page} }}
        statseg {{ size 64M page-size {page} socket-name /run/stats }}
        buffers {{ buffers-per-numa {FLOWS + MBUFS} page-size {page} default data-size 512 }}
        plugins {{ plugin default {{ disable }} {plugins} }}
        dpdk {{ no-pci no-multi-seg no-tx-checksum-offload {"" if huge else "no-hugetlb"}
                {" ".join(f"vdev {device}" for device in devices)} }}
    """


def acl(inside: str) -> list[str]:
    rules = ", ".join(
        "{} src {} dst {} proto {} sport 0-65535 dport {}-{}".format(
            "permit+reflect" if rule.allows else "deny", *rule.prefixes(), rule.protocol,
            rule.first_port, rule.last_port) for rule in load.workload().rules)
    return [f"set acl-plugin acl {rules}", f"set acl-plugin interface {inside} input acl 0"]


def nat(flavour: str, inside: str, outside: str) -> list[str]:
    if flavour == "det44":
        return ["det44 plugin enable", f"set interface det44 inside {inside} outside {outside}",
                f"det44 add in 198.18.0.0/{load.INSIDE_LENGTH} out {load.POOL[0]}/30"]
    users = f" users {2 * load.HOSTS}" if flavour == "nat44 ei" else ""
    return [f"{flavour} plugin enable sessions {SESSIONS}{users}",
            f"{flavour} add address {load.POOL[0]} - {load.POOL[-1]}",
            f"set interface {flavour} in {inside} out {outside}"]


def routing(work: Work, inside: str, outside: str) -> list[str]:
    routes = load.workload().routes if work.routes else {(0, 0): GATEWAYS[0]}
    return [f"set interface ip address {inside} 198.18.0.1/{load.INSIDE_LENGTH}",
            f"set interface ip address {outside} 192.0.2.1/24",
            *(f"set ip neighbor {outside} 192.0.2.{n} {load.gateway_mac(n)} static"
              for n in GATEWAYS),
            *(f"ip route add {load.dotted(address)}/{length} via 192.0.2.{gateway} {outside}"
              for (address, length), gateway in routes.items())]


class Vpp(Contender):
    def __init__(self, binary: Path, work: Work, devices: list[str], huge: bool,
                 setup: str) -> None:
        super().__init__("VPP")
        self.work, self.setup = work, setup
        self.routes_everything = setup != BRIDGED
        path = self.folder / "startup.conf"
        path.write_text(startup(self.folder, devices, huge))
        self.start_alone([binary, "-c", path])

    def command(self, text: str) -> str:
        return self.ask(f"{text}\n", b"\0")

    def interfaces(self) -> dict[str, str]:
        shown = self.command("show interface")
        return {index: name for name, index in re.findall(r"(?m)^(\S+) +([12]) +down", shown)}

    def connected(self) -> None:
        self.wait_for("find both ports", lambda: len(self.interfaces()) == 2)
        inside, outside = (self.interfaces()[index] for index in "12")
        commands = [f"set interface state {outside} up"]
        if self.setup == BRIDGED:
            commands += [f"set interface l2 xconnect {inside} {outside}",
                         f"set interface l2 xconnect {outside} {inside}"]
        else:
            commands += routing(self.work, inside, outside)
        if self.work.filters:
            commands += acl(inside)
        if self.work.translates:
            commands += nat(NATS[self.setup], inside, outside)
        commands.append(f"set interface state {inside} up")
        (self.folder / "commands").write_text("\n".join(commands) + "\n")
        answer = self.command(f"exec {self.folder}/commands")
        if "error" in answer:
            raise self.failure(f"refused its set-up: {answer}")

    def counters(self) -> tuple[int, int]:
        shown = self.command("show interface")
        received, sent = (sum(map(int, re.findall(rf"{way} packets +(\d+)", shown)))
                          for way in ("rx", "tx"))
        return received, sent
