"""`netvm filter` and {"filter": ...} against tcpdump."""

import json
import os
import pty
import random
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

import traffic
from pcaps import (Record, numbered, parse_pcap, payloads, pcap_bytes, pcapng_bytes, read_pcap,
                   write_pcap)
from support import (NETVM, SHARED, Background, needs_shared, netvm, on_both_engines, read_stats,
                     refusal, run_config, wait_for, write, write_config)

EXPRESSIONS = [
    "", "ip", "not ip", "tcp port 80", "udp and greater 200", "less 70", "arp or ip6",
    "vlan and tcp", "vlan and vlan and udp", "ether broadcast", "ip broadcast", "icmp[0] == 8",
    "net 198.18.0.0/15 and not dst port 53", "portrange 20-100", "ip6 host 2001:db8::1",
    "tcp[tcpflags] & (tcp-syn|tcp-fin) != 0", "ip[6:2] & 0x1fff != 0", "not ether[1000] > 100",
    "tcp[((tcp[12] & 0xf0) >> 2):4] = 0x47455420", "ip6 protochain 17", "ip protochain 6",
    "ip[2:2] - ((ip[0] & 0xf) << 2) > 100", "ip[4:2] / (ip[19] & 3) > 9000",
    "ip[4:2] % (ip[15] & 3) == 1", "(1 << ip[5]) > 4", "(ip[12:4] >> ip[5]) == 0",
    "ether[ip[12:4] + 0x39ee0000] == 2", "ether[len - 1] > 128", "-ip[8] & 0xff == 0xc0",
    "ip[4] * ip[5] ^ 5 < 4000",
]


def tcpdump(path, expression):
    """tcpdump's choice, or None if it refuses the expression."""
    result = subprocess.run(["tcpdump", "--time-stamp-precision=nano", "-r", "-", "-w", "-", "--",
                             expression], input=Path(path).read_bytes(), capture_output=True)
    return parse_pcap(result.stdout) if result.returncode == 0 else None


def check_against_tcpdump(path, expressions, engine):
    """Runs all the expressions side by side in one pipeline."""
    expected = {f"f{index}": (expression, tcpdump(path, expression))
                for index, expression in enumerate(expressions)}
    expected = {name: pair for name, pair in expected.items() if pair[1]}
    assert len(expected) > len(expressions) / 2
    config = {"ports": {}, "pes": {}, "links": []}
    for name, (expression, _) in expected.items():
        config["ports"][f"{name}_file"] = {"read": str(path), "write": f"{name}.pcap"}
        config["pes"][name] = {"filter": expression}
        config["links"].append(f"{name}_file <-> {name}")
    stats = run_config(config, "--engine", engine)
    assert all(reason.endswith("/no_match") for reason in stats["drops"])
    for name, (expression, capture) in expected.items():
        assert read_pcap(f"{name}.pcap") == capture, expression
    return sum(len(capture.records) for _, capture in expected.values())


def stamped(packets):
    return [Record(data, 1_700_000_000 * 10**9 + 1_234_567 * index, len(data))
            for index, data in enumerate(packets)]


def loopback(order):
    return [struct.pack(order + "I", 2) + traffic.ipv4(random.Random(seed)) for seed in range(200)]


MIXED = stamped(traffic.mixed(600) + [b"", b"\x01", b"\xff" * 13, traffic.mixed(1)[0] * 40])
CAPTURES = {
    "plain": lambda: pcap_bytes(MIXED),
    "snap 20": lambda: pcap_bytes(MIXED, snap_length=20),
    "snap 47": lambda: pcap_bytes(MIXED, snap_length=47),
    "big-endian nanoseconds": lambda: pcap_bytes(MIXED, order=">", nanoseconds=True),
    "pcapng": lambda: pcapng_bytes(MIXED),
    "big-endian pcapng": lambda: pcapng_bytes(MIXED, order=">"),
    "raw IP": lambda: pcap_bytes([packet[4:] for packet in loopback("<")], link_type=101),
    "cooked": lambda: pcap_bytes([bytes(2) + record.data for record in MIXED], link_type=113),
    "loopback": lambda: pcap_bytes(loopback("<"), link_type=0),
    "big-endian loopback": lambda: pcap_bytes(loopback(">"), link_type=0, order=">"),
}


@on_both_engines
@pytest.mark.parametrize("kind", CAPTURES)
def test_agrees_with_tcpdump(kind, engine):
    Path("in.pcap").write_bytes(CAPTURES[kind]())
    assert check_against_tcpdump("in.pcap", EXPRESSIONS, engine) > 500


@needs_shared
@on_both_engines
def test_agrees_with_tcpdump_on_public_captures(engine):
    captures = sorted((SHARED / "captures").glob("*.pcap*"))
    assert sum(check_against_tcpdump(path, EXPRESSIONS[:19], engine)
               for path in captures if tcpdump(path, "")) > 1000


@needs_shared
def test_the_example_config_runs():
    example = SHARED / "examples" / "filter.json"
    netvm("run", example, "--set", f"ports.out.write={Path('out.pcap').resolve()}")
    source = example.parent / json.loads(example.read_text())["ports"]["in"]["read"]
    assert read_pcap("out.pcap") == tcpdump(source, "udp and greater 200")


@on_both_engines
def test_output_is_tcpdumps_byte_for_byte(engine):
    contents = pcap_bytes(MIXED, snap_length=96)
    theirs = subprocess.run(["tcpdump", "-r", "-", "-w", "-", "tcp port 80"], input=contents,
                            capture_output=True, check=True).stdout
    ours = netvm("filter", "-r", "-", "-w", "-", "--engine", engine, "tcp", "port", "80",
                 input=contents).stdout
    assert ours == theirs and len(ours) > 1000


@on_both_engines
def test_a_long_expression(engine):
    expression = " or ".join(f"ip[4:2] * {factor} = {factor * 7}" for factor in range(3, 400))
    write_pcap("in.pcap", MIXED)
    assert check_against_tcpdump("in.pcap", [expression + " or udp"], engine) > 100


def test_times_after_2038_are_kept():
    records = [Record(b"x" * 60, 0xF0000000 * 10**9 + 5000, 1500)]
    netvm("filter", "-r", write_pcap("in.pcap", records), "-w", "out.pcap")
    assert read_pcap("out.pcap").records == records


def test_packets_from_a_pipe_come_out_at_once_and_a_signal_ends_the_wait():
    packets = numbered(3)
    with Background("filter", "-r", "-", "-w", "out.pcap", stdin=subprocess.PIPE) as run:
        run.process.stdin.write(pcap_bytes(packets))
        run.process.stdin.flush()
        wait_for(lambda: os.path.exists("out.pcap") and os.path.getsize("out.pcap") > 24 + 2 * 80)
        run.finish(signal.SIGINT)
    assert payloads("out.pcap") == packets


def test_a_terminal_shows_progress():
    controller, terminal = pty.openpty()
    with subprocess.Popen([NETVM, "filter", "-r", "-", "-w", "out.pcap"], stdin=subprocess.PIPE,
                          stderr=terminal) as process:
        os.close(terminal)
        process.stdin.write(pcap_bytes(numbered(3)))
        process.stdin.flush()
        wait_for(lambda: os.path.exists("out.pcap"))
        time.sleep(1.2)
    shown = os.read(controller, 4096)
    os.close(controller)
    assert b"MB/s" in shown and b"wrote 3 of 3 packets" in shown


@pytest.mark.parametrize("encode", [pcap_bytes, pcapng_bytes])
@pytest.mark.parametrize("missing", [1, 70])
def test_a_cut_off_capture_keeps_what_came_before(encode, missing):
    Path("in.pcap").write_bytes(encode(numbered(100))[:-missing])
    message = refusal("filter", "-r", "in.pcap", "-w", "out.pcap")
    assert "in.pcap: the capture is cut off in packet 100" in message
    assert payloads("out.pcap") == numbered(99)


@pytest.mark.parametrize("contents, expression, cause", [
    (b"", "ip", "in.pcap: not a usable pcap or pcapng capture: it is empty"),
    (b"This is not a capture at all.", "ip", "in.pcap: not a usable"),
    (b"\x1f\x8b\x08" + bytes(40), "ip", "zcat"),
    (pcap_bytes([]) + b"\xff" * 40, "ip", "in.pcap: the capture is damaged in packet 1"),
    (pcap_bytes([]), "tcp prot 80", "syntax error, in 'tcp prot 80'"),
    (pcap_bytes([], link_type=101), "ether host 2:0:0:0:0:1", "ether host"),
    (pcap_bytes([]), "ip or " * 12000 + "ip", "limit of 65536 bytes"),
], ids=range(7))
def test_bad_input_leaves_the_output_alone(contents, expression, cause):
    Path("in.pcap").write_bytes(contents)
    write("out.pcap", "precious")
    assert cause in refusal("filter", "-r", "in.pcap", "-w", "out.pcap", expression)
    assert Path("out.pcap").read_text() == "precious"


@pytest.mark.parametrize("output", ["in.pcap", "./in.pcap", "symbolic", "hard"])
def test_an_output_that_is_the_input_is_refused(output):
    write_pcap("in.pcap", numbered(3))
    os.symlink("in.pcap", "symbolic")
    os.link("in.pcap", "hard")
    assert "also an input" in refusal("filter", "-r", "in.pcap", "-w", output)
    assert "also an input" in refusal("filter", "-r", "in.pcap", "-w", "new", "--stats", output)
    with open("in.pcap") as stream:
        assert "also an input" in refusal("filter", "-r", "-", "-w", output, stdin=stream)
    assert payloads("in.pcap") == numbered(3) and not os.path.exists("new")


def test_a_full_disk_is_an_error():
    write_pcap("in.pcap", numbered(3))
    assert "/dev/full: cannot write: No space left" in refusal(
        "filter", "-r", "in.pcap", "-w", "/dev/full")
    assert "/dev/full: cannot write: No space left" in refusal(
        "filter", "-r", "in.pcap", "-w", "out.pcap", "--stats", "/dev/full")


def test_a_disk_that_fills_up_keeps_whole_records_and_counts_the_rest():
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a mount namespace for a small file system")
    packets = numbered(3000, 1000)
    write_pcap("in.pcap", packets)
    os.mkdir("small")
    script = 'mount -t tmpfs -o size=1m none small; "$@"; s=$?; cp small/out.pcap .; exit $s'
    message = refusal("filter", "-r", "in.pcap", "-w", "small/out.pcap", "--stats", "stats.json",
                      prefix=["unshare", "-rm", "sh", "-c", script, "sh"])
    assert "No space left" in message
    stats = read_stats()
    assert payloads("out.pcap") == packets[:stats["ports"]["out"]["tx_packets"]]
    assert stats["ports"]["out"]["tx_packets"] > 0 and stats["drops"]["out/tx_failed"] > 0


def test_a_pipe_cut_in_its_first_packet_leaves_the_output_alone():
    write("out.pcap", "precious")
    Path("in.pcap").write_bytes(pcap_bytes(numbered(1))[:-9])
    with subprocess.Popen(["cat", "in.pcap"], stdout=subprocess.PIPE) as cat:
        cat.wait()
        assert "cut off" in refusal("filter", "-r", "-", "-w", "out.pcap", stdin=cat.stdout)
    assert Path("out.pcap").read_text() == "precious"


def test_a_signal_during_start_up_changes_no_file():
    write("out.pcap", "precious")
    os.mkfifo("fifo")
    with Background("filter", "-r", "fifo", "-w", "out.pcap") as run, open("fifo", "w"):
        run.finish(signal.SIGTERM)
    assert Path("out.pcap").read_text() == "precious"


def test_two_outputs_cannot_share_a_pipe():
    write_pcap("in.pcap", [])
    assert "writes there too" in refusal("filter", "-rin.pcap", "-w/dev/stdout", "--stats=-")


def test_the_fcs_length_in_the_link_type_is_kept():
    netvm("filter", "-r", write_pcap("in.pcap", [], link_type=0x24000001), "-w", "out.pcap")
    assert read_pcap("out.pcap").link_type == 0x24000001


@pytest.mark.parametrize("expression", ["inbound", "not outbound", "ifindex 1"])
def test_what_only_the_kernel_knows_is_refused(expression):
    config = {"ports": {"a": {"generate": {}}}, "pes": {"f": {"filter": expression}},
              "links": ["a <-> f"]}
    assert "are not in the packet" in refusal("check", write_config(config))
