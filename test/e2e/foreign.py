"""Running real aarch64 code under qemu-user; see test/foreign/runner.c."""

import collections
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from pcaps import Record, write_pcap
from support import NETVM, TIMEOUT, netvm, write_config

TOOLS = Path(NETVM).parent / "test"

needs_aarch64 = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and (TOOLS / "runner-aarch64").exists()),
    reason="needs qemu-user, and gcc-aarch64-linux-gnu when the build is set up")


def side_by_side(cases):
    """A config that runs each NetPE in turn from NAME.in to NAME.out.

    `cases` maps each name to the NetPE's entry, its frames and the names of its outputs.
    """
    config = {"ports": {}, "pes": {}, "links": []}
    for turn, (name, (entry, frames, outputs)) in enumerate(cases.items()):
        write_pcap(f"{name}.in", [Record(frame, turn * 10**9, len(frame)) for frame in frames])
        Path(f"{name}.packets").write_bytes(
            b"".join(struct.pack("<I", len(frame)) + frame for frame in frames))
        config["ports"][f"{name}_file"] = {"read": f"{name}.in", "write": f"{name}.out"}
        config["pes"][name] = entry
        config["links"] += [f"{name}_file -> {name}",
                            *(f"{name}.{output} -> {name}_file" for output in outputs)]
    return config


def start_runner(config, target="aarch64", cpu="cortex-a53"):
    path = write_config(config, "foreign.json")
    netvm("compile", path, "--target", target, "-o", "foreign.o")
    programs = subprocess.check_output([TOOLS / "describe", path], timeout=TIMEOUT)
    return subprocess.run(["qemu-aarch64", "-cpu", cpu, TOOLS / "runner-aarch64", "foreign.o"],
                          input=programs, capture_output=True, timeout=TIMEOUT)


def run_on_aarch64(config, **options):
    """Runs a config from side_by_side(). Returns each NetPE's frames, and the drops by name.

    There are no coprocessors or timers, and the clock stands still.
    """
    result = start_runner(config, **options)
    assert result.returncode == 0, result.stderr.decode()
    sent, drops = {name: [] for name in config["pes"]}, collections.Counter()
    for line in result.stdout.decode().splitlines():
        kind, name, rest = line.split(" ", 2)
        if kind == "sent":
            sent[name].append(bytes.fromhex(rest))
        else:
            count, reason = rest.split(" ", 1)
            drops[f"{name}/{reason}"] += int(count)
    return sent, dict(drops)
