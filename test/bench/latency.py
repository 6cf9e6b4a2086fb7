"""Percentiles of the time through a gateway, from a tester on another CPU and back, over memif."""

import json
import os
import statistics
import subprocess
from pathlib import Path

from curves import draw
from growing import eal, gateway
from measuring import CPUS, NETVM, Json, Row, WrongResult, output_of

LOADS = {"half load": 0.5, "90% load": 0.9}
# By how many packets there are for each that takes longer.
PERCENTILES = {"p50": 2, "p90": 10, "p99": 100, "p999": 1000}
ROUNDS = 5
SECONDS = 0.7


def trial(*options: object) -> Json:
    """A new gateway each time, since memif can crash a process whose peer leaves."""
    link = f"net_memif0,id=0,socket=netvm-bench-{os.getpid()}"
    config = gateway({}) | {"ports": {"in": {"device": f"{link},role=server"}}}
    Path("config.json").write_text(json.dumps(config))
    with subprocess.Popen([NETVM, "run", "config.json", "--duration", "100", "--", *eal()],
                          stderr=subprocess.PIPE, text=True) as function:
        try:
            assert function.stderr
            if not any("running" in line for line in function.stderr):
                raise WrongResult("netvm did not start")
            result: Json = json.loads(output_of(
                "taskset", "-c", CPUS[0], NETVM, "traffic", "--device", link, "--flows", 1000,
                "--set", "src=198.18.1.0/24", "--duration", SECONDS, "--stats", "-", *options))
        finally:
            function.kill()
    if not result["received"] or result["duplicates"] or result["other"] or result["reordered"]:
        raise WrongResult(f"the tester got the wrong packets: {result}")
    return result


def latency() -> Row:
    if len(CPUS) < 2:
        raise WrongResult("it needs two CPUs")
    trials: dict[str, list[Json]] = {label: [] for label in LOADS}
    for _ in range(ROUNDS):
        flooded = trial()
        capacity = flooded["received"] / flooded["seconds"]
        for label, share in LOADS.items():
            result = trial("--rate", round(share * capacity))
            trials[label].append({**{key: result["latency_us"][key] for key in PERCENTILES},
                                  "Mpps": result["rate"] / 1e6, "lost %": result["loss_percent"]})
    medians = {label: {key: float(statistics.median(one[key] for one in results))
                       for key in results[0]} for label, results in trials.items()}
    draw("latency", "Latency through firewall, router and nat44",
         "one packet in this many takes longer", "microseconds",
         {f"{label}, {line['Mpps']:.1f} Mpps": {n: line[key] for key, n in PERCENTILES.items()}
          for label, line in medians.items()})
    half, high = (line["p99"] for line in medians.values())
    return Row("the 99th percentile at half load", "us", high, half, half / high, None, medians)


BENCHMARKS = {"latency": latency}
