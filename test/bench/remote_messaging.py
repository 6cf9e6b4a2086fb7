"""vi-perf between two runtimes that memif joins. It checks the data itself, and has no peer."""

import contextlib
import json
import os
import re
import statistics
import subprocess
from pathlib import Path
from typing import Iterator

from measuring import CPUS, NETVM, ROOT, Row, WrongResult, output_of

RUNS = 7
ADDRESSES = {"server": "198.18.0.1", "client": "198.18.0.2"}
SIDES = list(ADDRESSES)


def on_cpu(number: int) -> list[str]:
    return ["env", "NETVM_CONTROL_DIR=control", "taskset", "-c", str(CPUS[-1 - number % len(CPUS)])]


@contextlib.contextmanager
def runtime(side: str) -> Iterator[None]:
    Path(f"{side}.json").write_text(json.dumps({
        "ports": {"net": {"device": f"net_memif0,role={side},socket=netvm-vi-{os.getpid()}"},
                  "wire": {"vi": {"address": f"{ADDRESSES[side]}/24",
                                  "peers": list(ADDRESSES.values())}}},
        "links": ["wire <-> net"]}))
    with subprocess.Popen([*on_cpu(SIDES.index(side)), NETVM, "run", f"{side}.json", "--name", side,
                           "--duration", "60"], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            if not any("running" in line for line in process.stderr):
                raise WrongResult("netvm did not start")
            yield
        finally:
            process.terminate()
            process.communicate()


def perf(side: str) -> list[str]:
    """Without CPUs of their own, the applications block and share their runtimes'."""
    return [*on_cpu(2 + SIDES.index(side)), str(ROOT / "build/vi-perf"), "-r", side,
            *["-b"] * (len(CPUS) < 4)]


def measure(test: str, count: int, pattern: str) -> float:
    with subprocess.Popen([*perf("server"), "serve", "perf@*"]) as server:
        try:
            report = output_of(*perf("client"), "-n", count, test, f"perf@{ADDRESSES['server']}")
            if server.wait(10):
                raise WrongResult("the server failed")
        finally:
            server.kill()
    return float(re.findall(pattern, report)[0])


def row(unit: str, test: str, count: int, pattern: str) -> Row:
    if len(CPUS) < 2:
        raise WrongResult("it needs two CPUs")
    with runtime("server"), runtime("client"):
        median = statistics.median(measure(test, count, pattern) for _ in range(RUNS))
    return Row("none", unit, median, None, None, None)


BENCHMARKS = {"remote-latency": lambda: row("us", "ping", 2000, r"median ([\d.]+)"),
              "remote-bandwidth": lambda: row("Gb/s", "write", 5000, r"([\d.]+) Gbit")}
