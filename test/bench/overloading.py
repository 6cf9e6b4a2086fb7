"""The gateway at twice its capacity: it must keep its throughput, and answer its control socket."""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import Iterator

from control import Control
from footprint import within
from measuring import CONFIGS, CPUS, NETVM, Json, Row, WrongResult

ROUNDS = 15
SECONDS = 0.25
NEAR_CAPACITY = (0.9, 1.0, 1.1)
SLOWEST_ANSWER_MS = 100
PROFILE = {"flows": 10000, "src": "198.18.0.2", "dst": "203.0.113.9", "measure": False,
           "dst_mac": "02:00:00:00:00:01"}


def memif(role: str) -> str:
    return f"net_memif0,role={role},socket=netvm-overload-{os.getpid()},rsize=12"


@contextlib.contextmanager
def started(*arguments: object) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen([NETVM, *map(str, arguments)], stdin=subprocess.PIPE, bufsize=1,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def write_inputs() -> None:
    config = json.loads((CONFIGS / "gateway.json").read_text())
    config["ports"] = {"lan": {"device": memif("server")}, "wan": {"device": "net_null0"}}
    config["links"][-1] = "nat.outside -> wan"
    Path("config.json").write_text(json.dumps(config))
    Path("profile.json").write_text(json.dumps(PROFILE))


class Rig:
    def __init__(self, tester: "subprocess.Popen[str]", control: Control) -> None:
        self.tester, self.control = tester, control
        self.answer_times: list[float] = []

    def tell(self, **line: object) -> Json:
        assert self.tester.stdin and self.tester.stdout
        self.tester.stdin.write(json.dumps(line) + "\n")
        answer: Json = json.loads(self.tester.stdout.readline())
        return answer

    def stats(self) -> Json:
        start = time.monotonic()
        stats: Json = self.control.ask(command="stats")["result"]
        self.answer_times.append(time.monotonic() - start)
        if stats["drops"]:
            raise WrongResult(f"the gateway dropped packets: {stats['drops']}")
        return stats

    def trial(self, rate: object) -> tuple[float, float]:
        """Packets a second that the gateway sent, and that the tester offered it."""
        self.tell(rate=rate)
        time.sleep(SECONDS / 10)
        first, before = self.tell(), self.stats()
        time.sleep(SECONDS)
        last, after = self.tell(), self.stats()
        sent = after["totals"]["sent"] - before["totals"]["sent"]
        offered = sum(last[key] - first[key] for key in ("sent", "refused"))
        return (sent / (after["seconds"] - before["seconds"]),
                offered / (last["seconds"] - first["seconds"]))


@functools.cache
def measure() -> tuple[float, float, float]:
    """The peak and the overloaded Mpps, and the slowest answer under overload in milliseconds."""
    if len(CPUS) < 2:
        raise WrongResult("this needs two CPUs")
    os.environ["NETVM_CONTROL_DIR"] = os.path.abspath("overloading")
    write_inputs()
    near: dict[float, list[float]] = {share: [] for share in NEAR_CAPACITY}
    overloaded, answer_times = [], []
    with started("run", "config.json", "--duration", 120, "--", "-l", CPUS[-1]) as gateway:
        assert gateway.stderr
        if not any("running" in line for line in gateway.stderr):
            raise WrongResult("netvm did not start")
        with Control() as control, started("traffic", "profile.json", "--control", "--device",
                                           memif("client"), "--", "-l", CPUS[-2]) as tester:
            rig = Rig(tester, control)
            capacity = statistics.median(rig.trial("max")[0] for _ in range(5))
            for _ in range(ROUNDS):
                for share, rates in near.items():
                    rates.append(rig.trial(share * capacity)[0])
                overloaded.append(rig.trial(2 * capacity))
                answer_times += rig.answer_times[-2:]
    sent = statistics.median(trial[0] for trial in overloaded)
    offered = statistics.median(trial[1] for trial in overloaded)
    if offered < 1.8 * capacity:
        raise WrongResult(f"the tester offered only {offered / capacity:.2f} of the capacity")
    peak = max(statistics.median(rates) for rates in near.values())
    return peak / 1e6, sent / 1e6, 1000 * max(answer_times)


def throughput() -> Row:
    peak, overloaded, _ = measure()
    return Row("its own peak", "Mpps", overloaded, peak, overloaded / peak, 0.9)


def control_latency() -> Row:
    return within(SLOWEST_ANSWER_MS, "ms", measure()[2])


BENCHMARKS = {"overload": throughput, "overload-control": control_latency}
