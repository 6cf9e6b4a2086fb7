"""Whole pipelines on one net_pcap port that replays 64-byte packets from memory without end."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import Callable, Iterator

from measuring import (CONFIGS, CPUS, NETVM, ROOT, SECONDS, Json, Row, WrongResult, compare,
                       eal_options, from_pairs, mpps_of_peer, mpps_sent, output_of, run_netvm)
from pcaps import numbered, payloads, write_pcap

PACKETS = numbered(1024)
ENDLESS = "net_pcap0,rx_pcap=in.pcap,infinite_rx=1"
ONCE = "net_pcap0,rx_pcap=in.pcap,tx_pcap=out.pcap"
MBUFS = 12288
CHECK_SECONDS = 0.2
WATCHED_SECONDS = 0.2
WATCHED_PAIRS = 35


def chain(device: str, programs: list[str]) -> Json:
    pes = {f"pe{lcore}": {"program": str(CONFIGS / program), "lcore": lcore}
           for lcore, program in enumerate(programs)}
    return {"ports": {"nic": {"device": device}}, "pes": pes, "runtime": {"mbufs": MBUFS},
            "links": [" -> ".join(["nic", *pes, "nic"])]}


def check_output(who: str, run: Callable[[], object], expected: list[bytes]) -> None:
    write_pcap("out.pcap", [])
    run()
    if payloads("out.pcap") != expected:
        raise WrongResult(f"{who} sent the wrong packets")


@contextlib.contextmanager
def no_transparent_pages() -> Iterator[None]:
    """testpmd cannot have them, so beside it netvm goes without."""
    set_thp_disable = 41
    ctypes.CDLL(None).prctl(set_thp_disable, 1, 0, 0, 0)
    try:
        yield
    finally:
        ctypes.CDLL(None).prctl(set_thp_disable, 0, 0, 0, 0)


def testpmd(device: str, seconds: float, options: list[str]) -> float:
    """Returns the Mpps that testpmd reports. Its forwarding lcore gets the CPU that ours does."""
    eal = [*eal_options(1)[:-1], f"0@{CPUS[0]},1@{CPUS[-1]}"]
    with subprocess.Popen(["stdbuf", "-oL", "dpdk-testpmd", *eal, "--vdev", device, "--", "-i",
                           "-a", "--no-flush-rx", "--no-mlockall", "--mbcache=256",
                           f"--total-num-mbufs={MBUFS}", *options], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        assert process.stdin and process.stdout
        if not any("packets/burst" in line for line in process.stdout):
            raise WrongResult("testpmd did not start")
        for pause in (0.1, seconds):
            time.sleep(pause)
            print("show port stats 0", file=process.stdin, flush=True)
        printed, _ = process.communicate("quit\n")
    return int(re.findall(r"Tx-pps: *(\d+)", printed)[-1]) / 1e6


def fastest_options(mode: str) -> list[str]:
    """Tries testpmd's burst sizes and, in small pages, the packed pool that netvm uses."""
    pools: list[list[str]] = [[]]
    if "--no-huge" in eal_options(1):
        pools.append(["--mp-alloc=anon", "--no-iova-contig"])
    candidates = [[f"--forward-mode={mode}", f"--burst={burst}", *pool]
                  for burst in (32, 64, 128) for pool in pools]
    return max(candidates, key=lambda options: max(testpmd(ENDLESS, 0.4, options) for _ in "ab"))


def ours(programs: list[str], expected: list[bytes]) -> Callable[[], float]:
    write_pcap("in.pcap", PACKETS)
    eal = eal_options(len(programs))
    check_output("netvm", lambda: run_netvm(chain(ONCE, programs), CHECK_SECONDS, eal), expected)
    return lambda: mpps_sent(run_netvm(chain(ENDLESS, programs), SECONDS, eal))


@no_transparent_pages()
def against_testpmd(program: str, mode: str, expected: list[bytes]) -> Row:
    measure_ours = ours([program], expected)
    if not shutil.which("dpdk-testpmd"):
        return compare(f"testpmd {mode}", 0.95, measure_ours, None)
    options = fastest_options(mode)
    check_output("testpmd", lambda: testpmd(ONCE, CHECK_SECONDS, options), expected)
    return compare(f"testpmd {mode}", 0.95, measure_ours,
                   lambda: testpmd(ENDLESS, SECONDS, options))


def forward() -> Row:
    return against_testpmd("forward.netil", "io", PACKETS)


def macswap() -> Row:
    return against_testpmd("macswap.netil", "macswap",
                           [packet[6:12] + packet[:6] + packet[12:] for packet in PACKETS])


def ring() -> Row:
    def peer(device: str, seconds: float) -> float:
        return mpps_of_peer(ROOT / "build/test/bench_ring_peer", *eal_options(2), "--vdev", device,
                            "--", seconds)

    measure_ours = ours(["forward.netil"] * 2, PACKETS)
    check_output("the C peer", lambda: peer(ONCE, CHECK_SECONDS), PACKETS)
    return compare("C with one rte_ring", 0.9, measure_ours, lambda: peer(ENDLESS, SECONDS))


def monitored() -> Row:
    """nf-top reads a hundred times as often as it does by default, from another CPU."""
    name = f"netvm-bench-{os.getpid()}"
    ours(["forward.netil"], PACKETS)
    Path("config.json").write_text(json.dumps(chain(ENDLESS, ["forward.netil"])))

    def mpps(watched: bool) -> float:
        with subprocess.Popen([NETVM, "run", "config.json", "--name", name, "--stats", "-",
                               "--duration", str(WATCHED_SECONDS), "--", *eal_options(1)],
                              stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
            assert run.stderr
            if not any("running" in line for line in run.stderr):
                raise WrongResult("netvm did not start")
            shown = watched and output_of("taskset", "-c", CPUS[0], NETVM.with_name("nf-top"),
                                          "--name", name, "--json", "--interval=0.01")
            rate = mpps_sent(json.loads(run.communicate()[0]))
        if isinstance(shown, str):
            seen = [json.loads(line) for line in shown.splitlines()]
            packets = sum(one["ports"][0]["tx_per_second"] * one["seconds"] for one in seen)
            if not 0.5 < packets / (rate * 1e6 * WATCHED_SECONDS) < 1.1:
                raise WrongResult("nf-top did not see the run's packets")
        return rate

    return from_pairs("the same without nf-top", 0.98,
                      [(mpps(True), mpps(False)) for _ in range(WATCHED_PAIRS)])


BENCHMARKS = {"forward": forward, "macswap": macswap, "ring": ring, "monitored": monitored}
