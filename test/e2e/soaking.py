"""Runs the gateway for a long time under flow churn, reloads and link flaps. Needs root.

    [ client ] lan0 ---- lan0 [ gateway ] wan0 ---- wan0 [ server ]

Memory, open files and threads must stay level, traffic must return after each disturbance, and the
gateway's counters must agree with each other and with the kernel's.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

from hosts import COMMAND_TIMEOUT, Host
from netns import wait_until
from support import CONFIGS, NETVM, ctl, live_stats, read_stats, write_config

LINKS = "lan0", "wan0"
SLEEPING = {"idle_sleep_us": 2000}
LONGEST_TURN = 10
FEWEST_TURNS = 8  # each half then has every placement and every kind of flap


def gateway_config(turn):
    """Each turn changes a rule and a route, and every other one moves the NAT to another lcore."""
    config = json.loads((CONFIGS / "gateway.json").read_text())
    firewall, router, nat = (config["pes"][name] for name in ("firewall", "router", "nat"))
    firewall["params"]["rules"].insert(
        0, {"action": "deny", "proto": "udp", "dport": 2000 + turn % 1000})
    firewall["params"]["timeouts"] = {"udp": 20, "tcp_established": 60}
    router["params"]["neighbors"]["198.18.0.2"] = "02:00:00:00:00:08"
    router["params"]["routes"].append({"prefix": f"10.{turn % 256}.0.0/16", "via": "203.0.113.9"})
    nat["params"]["timeouts"] = {"udp": 20, "tcp_established": 60, "tcp_transitory": 10}
    nat["lcore"] = turn // 2 % 2
    config["ports"]["wan"]["driver"] = "af_packet"  # the other takes AF_XDP where it can
    return config | {"runtime": SLEEPING}


def tester_config(rate):
    """A flow lasts 40 packets. The firewall refuses a tenth of the TCP ones, for port 25."""
    flows = {"rate": rate / 2, "flows": max(rate // 20, 64), "flow_length": 40, "size": "imix",
             "src": "198.18.0.2", "dst": "203.0.113.9", "dport": "20-29",
             "dst_mac": "02:00:00:00:00:01"}
    return {"ports": {"tcp": {"generate": flows | {"proto": "tcp"}}, "udp": {"generate": flows},
                      "server": {"generate": {"server": True, "echo": True}},
                      **{name: {"interface": name, "driver": "af_packet"} for name in LINKS}},
            "links": ["tcp <-> lan0", "udp -> lan0", "server <-> wan0"], "runtime": SLEEPING}


class Instance:
    def __init__(self, host, name, config):
        self.name, self.log = name, Path(f"{name}.log")
        with self.log.open("w") as log:
            # However this script ends, netvm ends with it.
            self.process = host.start("setpriv", "--pdeathsig", "KILL", NETVM, "run",
                                      write_config(config, f"{name}.json"), "--name", name,
                                      "--stats", f"{name}.stats", stderr=log)
        wait_until(lambda: "running" in self.log.read_text() or self.process.poll() is not None,
                   "start-up", COMMAND_TIMEOUT)
        self.check_alive()

    def check_alive(self):
        assert self.process.poll() is None, f"the {self.name} ended: {self.log.read_text()}"

    def stats(self):
        self.check_alive()
        return live_stats("--name", self.name)

    def footprint(self):
        folder = Path(f"/proc/{self.process.pid}")
        # Pages of files are left out: the kernel takes them back, which could hide a leak.
        sizes = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", (folder / "status").read_text())
        return {"resident_kb": sum(map(int, sizes)),
                "files": len(os.listdir(folder / "fd")),
                "threads": len(os.listdir(folder / "task"))}

    def stop(self):
        """The statistics, in which every packet and buffer is accounted for."""
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(COMMAND_TIMEOUT) == 0, self.log.read_text()
        return read_stats(f"{self.name}.stats", held=None)


def flap(host, link, seconds):
    host.run(f"ip link set {link} down")
    time.sleep(seconds)
    host.run(f"ip link set {link} up")


def wait_for_answers(gateway):
    def answers():
        return gateway.stats()["ports"]["lan"]["tx_packets"]

    before = answers()
    wait_until(lambda: answers() > before + 50, "answers to reach the client again",
               COMMAND_TIMEOUT)


def count_at_links(host, stats):
    """What each port of the gateway counted, beside what the kernel did."""
    links = {}
    for link, name in zip(LINKS, ("lan", "wan")):
        kernel, port = host.link(link)["stats64"], stats["ports"][name]
        # While its link goes down or up, veth may skip XDP. AF_PACKET leaves the host every frame.
        past_xdp = kernel["rx"].get("otherhost", 0) if port["driver"] == "af_xdp" else 0
        links[link] = {"received": port["rx_packets"], "sent": port["tx_packets"],
                       "missed": port["rx_missed"] + port["rx_no_buffer"] + port["rx_errors"],
                       "past_xdp": past_xdp, "kernel_received": kernel["rx"]["packets"],
                       "kernel_sent": kernel["tx"]["packets"]}
    return links


def levels(footprints):
    """Connections and lcores come and go, so a leak shows in the fewest files and threads."""
    return {key: pick(sample[key] for sample in footprints)
            for key, pick in (("resident_kb", max), ("files", min), ("threads", min))}


def judge(figures, growth=1.01):
    for name, link in figures["links"].items():
        arrived = link["received"] + link["missed"] + link["past_xdp"]
        assert arrived == link["kernel_received"], f"{name}: {link}"
        assert link["sent"] == link["kernel_sent"], f"{name}: {link}"
    early, late = figures["first_half"], figures["second_half"]
    assert late["resident_kb"] <= early["resident_kb"] * growth, "memory has grown"
    assert late["files"] <= early["files"], "files were left open"
    assert late["threads"] <= early["threads"], "threads were left running"
    assert figures["reloads"] == figures["flaps"], "a reload was lost"
    assert figures["drops"].get("firewall/denied"), "the firewall let port 25 through"


def soak(seconds, rate, log=lambda line: None):
    """Works in the current folder. Returns the figures to judge."""
    turns = max(round(seconds / LONGEST_TURN), FEWEST_TURNS)
    with contextlib.ExitStack() as cleanup:
        middle, outside = Host(cleanup), Host(cleanup)
        for link in LINKS:
            middle.join(link, outside, link)
        gateway = Instance(middle, "gateway", gateway_config(0))
        tester = Instance(outside, "tester", tester_config(rate))
        start, footprints = time.monotonic(), []
        for turn in range(1, turns + 1):
            write_config(gateway_config(turn), "gateway.json")
            ctl("--name", "gateway", "reload")
            flap([outside, middle][turn // 2 % 2], LINKS[turn % 2], seconds / turns / 40)
            wait_for_answers(gateway)
            time.sleep(max(start + seconds * turn / turns - time.monotonic(), 0))
            footprints.append(gateway.footprint())
            log(f"{time.monotonic() - start:6.0f} s  {gateway.stats()['totals']}  {footprints[-1]}")
        tester.stop()
        time.sleep(0.1)
        stats = gateway.stop()
        links = count_at_links(middle, stats)
    flows = stats["coprocessors"]["nat/mappings"]["counters"]
    return {"seconds": stats["seconds"], "reloads": stats["reloads"], "flaps": turns,
            "flows": flows, "totals": stats["totals"], "drops": stats["drops"], "links": links,
            "first_half": levels(footprints[:turns // 2]),
            "second_half": levels(footprints[turns // 2:])}


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seconds", type=float, nargs="?", default=1800)
    parser.add_argument("--rate", type=int, default=10000, help="packets a second from the client")
    arguments = parser.parse_args()
    if not (0 < arguments.seconds < 1e9 and arguments.rate > 0):
        parser.error("the time and the rate must be above 0")
    if os.geteuid():
        parser.error("network namespaces need root")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["NETVM_CONTROL_DIR"] = f"{folder}/control"
        figures = soak(arguments.seconds, arguments.rate,
                       log=lambda line: print(line, file=sys.stderr))
    print(json.dumps(figures, indent=2))
    judge(figures)


if __name__ == "__main__":
    main()
