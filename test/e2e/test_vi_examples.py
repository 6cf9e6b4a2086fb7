"""The programs of examples/vi, on one runtime."""

import json
import random
import re
import signal
import subprocess
from pathlib import Path

from pcaps import payloads
from support import FORWARD, NETVM, ROOT, TIMEOUT, Background, Running, live_stats, wait_for, write
from vi import SEND, Nic

CAPTURE, PERF = (Path(NETVM).parent / name for name in ("vi-capture", "vi-perf"))
SLEEPY = {"idle_sleep_us": 100}


class Program(Background):
    def __init__(self, *command):
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE)


def run(*command, status=0):
    result = subprocess.run(command, capture_output=True, timeout=TIMEOUT)
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr


def test_the_capture_tool_writes_what_the_port_is_sent():
    rng = random.Random(1)
    packets = [rng.randbytes(size) for size in (14, 1514, 9000, 16385, 16384, *range(60, 100))]
    config = json.loads((ROOT / "examples/vi/tap.json").read_text()) | {"runtime": SLEEPY}
    config["ports"] |= {"feed": {"socket": {}}, "exact": {"socket": {}}}
    config["links"].append("feed -> exact")
    with Running(config) as running, Nic() as nic:
        lines = subprocess.run(["tcpdump", "-nr", "-"], input=run(CAPTURE, "-c", "3", "tap", "-"),
                               capture_output=True, check=True).stdout.splitlines()
        assert len(lines) == 3 and all(b"> 198.19.0.1.9: UDP" in line for line in lines)
        assert b"/dev/full: No space left" in run(CAPTURE, "tap", "/dev/full", status=1)

        vi, memory = nic.vi().connect("feed"), nic.region(20000)
        with Program(CAPTURE, "exact", "out.pcap") as capture:
            assert b"connected" in capture.process.stderr.readline()
            assert b"one client" in run(CAPTURE, "exact", write("kept", "text"), status=1)
            for packet in packets:
                assert vi.do(SEND, memory.put(packet)) == ("ok", len(packet))
            wait_for(lambda: live_stats()["ports"]["exact"]["tx_packets"] == len(packets) - 1)
            capture.finish(signal.SIGINT)
            assert b"44 packets written, 1 too long" in capture.process.stderr.read()
        assert payloads("out.pcap") == packets[:3] + packets[4:]
        assert Path("kept").read_text() == "text"

        with Program(CAPTURE, "exact", "empty.pcap") as capture:
            assert b"connected" in capture.process.stderr.readline()
            running.process.terminate()
            capture.finish()
        assert payloads("empty.pcap") == []


def test_the_measuring_tool_runs_each_test_and_checks_the_data():
    swap = {"program": str(ROOT / "configs/macswap.netil")}
    config = {"ports": {"mirror": {"socket": {}}, "warped": {"socket": {}}}, "runtime": SLEEPY,
              "pes": {"echo": FORWARD, "swap": swap},
              "links": ["mirror -> echo -> mirror", "warped -> swap -> warped"]}
    with Running(config, "--engine", "interp") as running:
        for test, options, report in [
                ("ping", "-n5", b"5 of 64 bytes: round trip"), ("add", "-bn9", b"9 of 8 bytes: "),
                ("send", "-bn200", b"200 of 65536 bytes: [0-9.]+ Gbit/s"),
                ("write", "-bs8 -n99", b"99 of 8 bytes: "),
                ("read", "-bn1", b"1 of 65536 bytes: ")]:
            with Program(PERF, "-b", "serve", "perf") as server:
                assert re.search(report, run(PERF, *options.split(), test, "perf"))
                server.finish()
        assert b"median" in run(PERF, "-bn10", "echo", "mirror")
        assert b"arrived damaged" in run(PERF, "-bn1", "echo", "warped", status=1)
        assert b"usage" in run(PERF, "-s7", "ping", "perf", status=2)
    assert running.stats["vi"]["bytes"] > 2 * 200 * 65536
    assert running.stats["ports"]["mirror"]["tx_packets"] == 10


def test_the_examples_need_only_the_public_header_and_the_client_library():
    for source in (ROOT / "examples/vi").glob("*.c"):
        assert re.findall(r'#include (?:"|<netvm).*', source.read_text()) == [
            "#include <netvm_vi.h>"]
        needed = re.findall(r"NEEDED +lib([\w-]+)",
                            run("objdump", "-p", PERF.with_name(f"vi-{source.stem}")).decode())
        assert set(needed) - {"asan", "ubsan"} == {"netvm-vi", "c"}
