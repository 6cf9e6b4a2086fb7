"""Running the real binary, and reading and writing captures."""

import json
import os
import struct
import subprocess
import time
from collections import namedtuple
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
NETVM = os.environ.get("NETVM", str(ROOT / "build" / "netvm"))
CONFIGS = ROOT / "configs"
SHARED = ROOT.parent / "shared"
TIMEOUT = 120
FORWARD = {"program": str(CONFIGS / "forward.netil")}

Record = namedtuple("Record", "data time wire_length")
Capture = namedtuple("Capture", "link_type records")

on_both_engines = pytest.mark.parametrize("engine", ["jit", "interp"])
needs_shared = pytest.mark.skipif(
    not (SHARED / "captures").is_dir(), reason="the optional ../shared folder is absent")


def netvm(*arguments, status=0, prefix=(), **options):
    """Runs netvm and checks its exit status. `stderr` is text, `stdout` bytes."""
    options.setdefault("stdout", subprocess.PIPE)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run([*prefix, NETVM, *map(str, arguments)], stderr=subprocess.PIPE,
                            timeout=TIMEOUT, **options)
    result.stderr = result.stderr.decode()
    assert result.returncode == status, result.stderr
    return result


def refusal(*arguments, **options):
    return netvm(*arguments, status=1, **options).stderr


def write(path, text):
    Path(path).write_text(text)
    return path


def write_config(config, path="config.json"):
    return write(path, json.dumps(config))


def read_stats(path="stats.json"):
    """Reads the statistics, and checks that they account for every packet."""
    stats = json.loads(Path(path).read_text())
    received = sum(port["rx_packets"] for port in stats["ports"].values())
    sent = sum(port["tx_packets"] for port in stats["ports"].values())
    created = sum(pe["created"] for pe in stats["pes"].values())
    dropped = sum(stats["drops"].values())
    assert received + created == sent + dropped
    assert stats["totals"] == {
        "received": received, "created": created, "sent": sent, "dropped": dropped, "held": 0}
    assert stats["mbufs_leaked"] == 0
    return stats


def run_config(config, *arguments, **options):
    netvm("run", write_config(config), "--stats", "stats.json", *arguments, **options)
    return read_stats()


def run_program(source, packets, engine, **options):
    """Returns the packets sent, and the statistics."""
    write_pcap("in.pcap", packets)
    netvm("run", write("program.netil", source), "-r", "in.pcap", "-w", "out.pcap", "--engine",
          engine, "--stats", "stats.json", **options)
    return payloads("out.pcap"), read_stats()


class Background:
    """A netvm that has begun to poll, and is ended when the block is left."""

    def __init__(self, *arguments, **options):
        self.process = subprocess.Popen([NETVM, *map(str, arguments)], stderr=subprocess.PIPE,
                                        **options)

    def __enter__(self):
        return self

    def wait_until_running(self):
        lines = []
        for line in self.process.stderr:
            lines.append(line)
            if b"running" in line:
                return
        pytest.fail(f"netvm ended early: {lines}")

    def finish(self, signal=None):
        if signal:
            self.process.send_signal(signal)
        self.process.wait(TIMEOUT)
        assert self.process.returncode == 0, self.process.stderr.read()

    def __exit__(self, *_):
        self.process.kill()
        self.process.__exit__(None, None, None)


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def as_records(packets):
    """Plain packets get times a millisecond apart."""
    return [packet if isinstance(packet, Record)
            else Record(packet, (1_700_000_000_000 + index) * 1_000_000, len(packet))
            for index, packet in enumerate(packets)]


def pcap_bytes(packets, link_type=1, order="<", nanoseconds=False, snap_length=262144):
    magic = 0xA1B23C4D if nanoseconds else 0xA1B2C3D4
    parts = [struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, snap_length, link_type)]
    for data, when, wire_length in as_records(packets):
        seconds, fraction = divmod(when, 10**9)
        data = data[:snap_length]
        parts += [struct.pack(order + "IIII", seconds, fraction if nanoseconds else fraction // 1000,
                              len(data), wire_length), data]
    return b"".join(parts)


def pcapng_bytes(packets, order="<"):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        length = struct.pack(order + "I", len(body) + 12)
        return struct.pack(order + "I", kind) + length + body + length

    nanosecond_option = struct.pack(order + "HHB3xI", 9, 1, 9, 0)
    parts = [block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1)),
             block(1, struct.pack(order + "HHI", 1, 0, 262144) + nanosecond_option)]
    for data, when, wire_length in as_records(packets):
        parts.append(block(6, struct.pack(order + "IIIII", 0, when >> 32, when & 0xFFFFFFFF,
                                          len(data), wire_length) + data))
    return b"".join(parts)


def write_pcap(path, packets, **format):
    Path(path).write_bytes(pcap_bytes(packets, **format))
    return path


def parse_pcap(contents):
    magic, link_type = struct.unpack_from("=I16xI", contents)
    scale = {0xA1B2C3D4: 1000, 0xA1B23C4D: 1}[magic]
    records, offset = [], 24
    while offset < len(contents):
        seconds, fraction, length, wire_length = struct.unpack_from("=IIII", contents, offset)
        offset += 16 + length
        assert offset <= len(contents), "the last record is cut off"
        records.append(
            Record(contents[offset - length:offset], seconds * 10**9 + fraction * scale, wire_length))
    return Capture(link_type, records)


def read_pcap(path):
    return parse_pcap(Path(path).read_bytes())


def payloads(path):
    return [record.data for record in read_pcap(path).records]


def numbered(count, size=64):
    """Distinct frames."""
    return [(b"\x02" * 12 + b"\x88\xb5" + index.to_bytes(4, "big") * size)[:size]
            for index in range(count)]
