"""An application on a VI, against UNIX datagram sockets. Each side has the same two CPUs."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Callable, Iterator

from measuring import (CONFIGS, CPUS, NETVM, ROOT, Row, WrongResult, eal_options, from_pairs,
                       output_of)

PAIRS = 15
SECONDS = 0.2

# Millions of messages a second, given the mode and the number of idle VIs.
Measure = Callable[[str, int], float]


def bench(side: str, mode: str, *more: object) -> tuple[int, float]:
    result = json.loads(output_of("env", "NETVM_CONTROL_DIR=control", "taskset", "-c", CPUS[0],
                                  ROOT / "build/test/bench_vi", side, mode, SECONDS, *more))
    return result["sent"], result["sent"] / result["seconds"] / 1e6


@contextlib.contextmanager
def pipeline() -> Iterator[Measure]:
    """It is stopped between measurements, so that it takes no time from the peer."""
    if len(CPUS) < 2:
        raise WrongResult("it needs two CPUs")
    Path("config.json").write_text(json.dumps({
        "ports": {"echo": {"socket": {}}, "sink": {"socket": {}}},
        "pes": {"back": {"program": str(CONFIGS / "forward.netil")},
                "take": {"filter": "len != 64"}},
        "links": ["echo -> back -> echo", "sink -> take"]}))
    sent = {"latency": 0, "rate": 0}
    with subprocess.Popen([NETVM, "run", "config.json", "--stats", "stats.json", "--duration", "60",
                           "--", *eal_options(1)], stderr=subprocess.PIPE, text=True,
                          env={**os.environ, "NETVM_CONTROL_DIR": "control"}) as process:
        def measure(mode: str, idle: int) -> float:
            process.send_signal(signal.SIGCONT)
            count, rate = bench("vi", mode, CPUS[-1], idle)
            process.send_signal(signal.SIGSTOP)
            sent[mode] += count
            return rate

        try:
            assert process.stderr
            if not any("running" in line for line in process.stderr):
                raise WrongResult("netvm did not start")
            yield measure
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)
            process.communicate()
    stats = json.loads(Path("stats.json").read_text())
    if (stats["ports"]["echo"]["tx_packets"], stats["totals"]["dropped"],
            stats["drops"].get("take/no_match", 0)) != (sent["latency"], *[sent["rate"]] * 2):
        raise WrongResult("the pipeline did not get every message")


def against_unix(mode: str, peer: str, target: float) -> Row:
    """The peer blocks or polls, on one CPU or two: whichever was quickest in a trial."""
    ways = [("unix", CPUS[-1]), ("unix", CPUS[0]), ("unix-polling", CPUS[-1])]
    side, cpu = max(ways, key=lambda way: max(bench(way[0], mode, way[1])[1] for _ in range(3)))
    with pipeline() as measure:
        pairs = [(measure(mode, 0), bench(side, mode, cpu)[1]) for _ in range(PAIRS)]
    how = "polled" if side != "unix" else "on one CPU" if cpu == CPUS[0] else "blocking"
    return from_pairs(f"{peer}, {how}", target, pairs)


def latency() -> Row:
    row = against_unix("latency", "a UNIX datagram socket", 5)
    return dataclasses.replace(row, unit="us", ours=1 / row.ours,
                               theirs=row.theirs and 1 / row.theirs)


def rate() -> Row:
    return against_unix("rate", "a UNIX socket with sendmmsg", 10)


def idle_vis() -> Row:
    with pipeline() as measure:
        pairs = [(measure("rate", 1000), measure("rate", 0)) for _ in range(PAIRS)]
    return from_pairs("the same without 1,000 idle VIs on its completion queue", 0.95, pairs)


BENCHMARKS = {"vi-latency": latency, "vi-rate": rate, "vi-idle": idle_vis}
