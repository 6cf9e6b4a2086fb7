"""What the benchmarks share."""

import json
import os
import statistics
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Optional

ROOT = Path(__file__).resolve().parents[2]
NETVM = ROOT / "build" / "netvm"
CONFIGS = ROOT / "configs"
CPUS = sorted(os.sched_getaffinity(0))
# Shared machines drift within seconds, so many short pairs beat a few long ones.
PAIRS = 21
SECONDS = 0.5

Json = dict[str, Any]


class WrongResult(Exception):
    """One side did not do the work right, so its speed means nothing."""


@dataclass
class Row:
    peer: str
    unit: str
    ours: float
    theirs: Optional[float]
    ratio: Optional[float]
    target: Optional[float]
    # The figures behind the row: a line for each peer or curve.
    details: dict[str, Json] = field(default_factory=dict)


@dataclass
class Options:
    """From the command line."""
    vpp: Optional[Path] = None
    fastclick: Optional[Path] = None
    plots: Optional[Path] = None


OPTIONS = Options()


def compare(peer: str, target: float, ours: Callable[[], float],
            theirs: Optional[Callable[[], float]]) -> Row:
    """Takes turns, and reports the median of each side's Mpps and of the pairs' ratios."""
    if theirs is None:
        median = statistics.median(ours() for _ in range(PAIRS))
        return Row(peer, "Mpps", median, None, None, target)
    return from_pairs(peer, target, [(ours(), theirs()) for _ in range(PAIRS)])


def from_pairs(peer: str, target: float, pairs: list[tuple[float, float]]) -> Row:
    return Row(peer, "Mpps", statistics.median(pair[0] for pair in pairs),
               statistics.median(pair[1] for pair in pairs),
               statistics.median(pair[0] / pair[1] for pair in pairs), target)


def output_of(*command: object) -> str:
    result = subprocess.run([str(word) for word in command], stdin=subprocess.DEVNULL,
                            capture_output=True, text=True, timeout=600)
    if result.returncode:
        raise WrongResult(f"{command[0]} failed: {result.stderr}")
    return result.stdout


def has_hugepages(megabytes: int) -> bool:
    free = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")
    return free.exists() and 2 * int(free.read_text()) >= megabytes


def eal_options(lcores: int, megabytes: int = 256, huge: Optional[bool] = None) -> list[str]:
    """The same CPUs and kind of memory for both sides: by default, hugepages if enough are free."""
    if huge is None:
        huge = has_hugepages(megabytes)
    memory = ["--in-memory"] if huge else ["--no-huge", "--no-shconf", "-m", str(megabytes)]
    cpus = ",".join(f"{lcore}@{CPUS[-1 - lcore % len(CPUS)]}" for lcore in range(lcores))
    return [*memory, "--no-pci", "--no-telemetry", "--lcores", cpus]


def run_netvm(config: Json, seconds: float, eal: list[str]) -> Json:
    Path("config.json").write_text(json.dumps(config))
    stats: Json = json.loads(output_of(NETVM, "run", "config.json", "--duration", seconds,
                                       "--stats", "-", "--", *eal))
    if stats["mbufs_leaked"]:
        raise WrongResult("netvm leaked mbufs")
    return stats


def mpps_sent(stats: Json) -> float:
    return float(stats["totals"]["sent"] / stats["seconds"] / 1e6)


def mpps_of_peer(*command: object) -> float:
    result = json.loads(output_of(*command))
    return float(result["sent"] / result["seconds"] / 1e6)
