"""xdp-filter with a thousand rules of each kind, compiled by us and by the kernel."""

import json
import os
import random
import socket
import statistics
import struct
import subprocess
from pathlib import Path

from ebpf_assembly import assemble, write_object
from kernel_xdp import DROP, PASS, KernelXdp, why_unavailable
from measuring import CPUS, ROOT, Row, WrongResult, compare

PEER = "the kernel's JIT"
RULES = 1000
REPEAT = 1 << 18
EVERY_FLAG = 15  # source, destination, TCP and UDP
OUTCOMES = {DROP: "xdp_drop", PASS: "pass"}


def make_rules() -> dict[str, list[bytes]]:
    rng = random.Random(8)
    rules = {name: [b"\x0a" + rng.randbytes(size - 1) for _ in range(RULES)]
             for name, size in (("filter_ethernet", 6), ("filter_ipv4", 4), ("filter_ipv6", 16))}
    ports = rng.sample(range(2000, 30000), RULES)
    return {**rules, "filter_ports": [struct.pack("=I", socket.htons(port)) for port in ports]}


def frame(protocol: int, source: bytes, port: bytes = b"\x01\xbb", mac: bytes = b"\x02" * 6,
          tag: bytes = b"") -> bytes:
    segment = b"\xc0\x00" + port + (b"\x00\x14" + bytes(6) + b"\x50" + bytes(7))
    if len(source) == 4:
        header = struct.pack("!HBxH4xBB2x", 0x0800, 0x45, 40, 64, protocol)
    else:
        header = struct.pack("!HB3xHBB", 0x86DD, 0x60, 20, protocol, 64)
    destination = b"\xc6" * len(source)
    return (b"\x06" * 6 + mac + tag + header + source + destination + segment).ljust(60, b"\0")


def make_traffic(rules: dict[str, list[bytes]]) -> list[tuple[bytes, int]]:
    """Half pass every check; the rest meet one rule of each kind."""
    tcp, udp, host, host6 = socket.IPPROTO_TCP, socket.IPPROTO_UDP, b"\xc0" * 4, b"\x20" * 16
    return [(frame(tcp, host), PASS), (frame(udp, host), PASS), (frame(tcp, host6), PASS),
            (frame(udp, host, tag=b"\x81\x00\x00\x07"), PASS),
            (frame(tcp, host, mac=rules["filter_ethernet"][0]), DROP),
            (frame(udp, rules["filter_ipv4"][0]), DROP),
            (frame(tcp, rules["filter_ipv6"][0]), DROP),
            (frame(tcp, host, port=rules["filter_ports"][0][:2]), DROP)]


def write_config(path: Path, rules: dict[str, list[bytes]]) -> str:
    maps = {name: [{"key": f"hex:{key.hex()}", "value": EVERY_FLAG} for key in keys]
            for name, keys in rules.items()}
    Path("xdp.json").write_text(json.dumps({
        "ports": {"wire": {"device": "net_null0"}},
        "pes": {"xdp": {"program": str(path), "maps": maps}},
        "links": ["wire -> xdp", "xdp.pass -> wire"]}))
    return "xdp.json"


def xdp_filter() -> Row:
    path = next(Path("/usr/lib").glob("*/bpf/xdpfilt_alw_all.o"), None)
    if not path:
        raise WrongResult("xdpfilt_alw_all.o is missing; Debian has it in libxdp1")
    rules = make_rules()
    traffic = make_traffic(rules)
    with subprocess.Popen([ROOT / "build/test/bench_xdp", write_config(path, rules)], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as netvm:
        os.sched_setaffinity(netvm.pid, {CPUS[0]})

        def our_time(packet: bytes, verdict: int) -> float:
            assert netvm.stdin and netvm.stdout
            print(packet.hex(), file=netvm.stdin, flush=True)
            outcome, _, nanoseconds = netvm.stdout.readline().partition(" ")
            if outcome != OUTCOMES[verdict]:
                raise WrongResult(f"netvm gave '{outcome}' for {packet.hex()}")
            return float(nanoseconds)

        def ours() -> float:
            return 1000 / statistics.mean(our_time(*case) for case in traffic)

        if why_unavailable():
            return compare(PEER, 1, ours, None)
        empty_path = write_object("empty.o", assemble("mov %r0, 2; exit"))
        with KernelXdp(path) as kernel, KernelXdp(empty_path) as empty:
            for name, keys in rules.items():
                for key in keys:
                    kernel.update(name, key, struct.pack("=Q", EVERY_FLAG))
            if any(kernel.run(packet).verdict != verdict for packet, verdict in traffic):
                raise WrongResult("the kernel gave another verdict")

            def theirs() -> float:
                """What an empty program takes is the test's own loop, and is not counted."""
                whole = statistics.mean(kernel.nanoseconds(packet, REPEAT) for packet, _ in traffic)
                return 1000 / (whole - empty.nanoseconds(traffic[0][0], REPEAT))

            return compare(PEER, 1, ours, theirs)


BENCHMARKS = {"xdp": xdp_filter}
