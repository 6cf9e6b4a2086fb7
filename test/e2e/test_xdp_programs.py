"""XDP programs as they run: their faults, helpers and outputs."""

import functools
import itertools
import struct
from collections import Counter
from pathlib import Path

import pytest

from ebpf_assembly import kernel_version
from kernel_xdp import PASS, REDIRECT, TX, compile_xdp
from pcaps import as_records, payloads, read_pcap, write_pcap
from support import netvm, on_both_engines, read_stats, run_config, write
from xdp_rig import Case, assert_as_kernel, build, declare, needs_clang, needs_kernel

pytestmark = needs_clang
SOURCES = Path(__file__).parent / "xdp"
CHAINED = 5000
LOCK = 4  # BPF_F_LOCK


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    return functools.cache(
        lambda name: str(compile_xdp(SOURCES / f"{name}.bpf.c", folder / f"{name}.o")))


def run(path, frames, engine, *options):
    result = netvm("run", path, "-r", write_pcap("in.pcap", frames), "-w", "out.pcap", "--engine",
                   engine, "--stats", "stats.json", *options)
    return payloads("out.pcap"), read_stats(), result.stderr


def probe(case, number=0, length=64, choice=0):
    start = struct.pack("<BB6xq", case, choice, number)
    return (start + bytes(range(16, 256)) * 30)[:length]


def line_of(code):
    [line] = [number for number, text in enumerate(
        (SOURCES / "faults.bpf.c").read_text().splitlines(), 1) if code in text]
    return line


FAR = [2**24, 2**28, -2**28, 2**29, -2**29, 2**31, 2**32, -2**32, 2**52, -2**63]
# The code that faults, the fault, the frames that must cause it, and the nearest that must not.
FAULTS = [
    ("(data + 8); /*", "packet_bounds", [probe(0)[:15], probe(0)[:1]], [probe(0)[:16]]),
    ("data[number];", "packet_bounds",
     [*(probe(0, n) for n in [64, -1, *FAR]), probe(0, CHAINED, CHAINED)],
     [probe(0, 63), probe(0, CHAINED - 1, CHAINED)]),
    ("0x0807060504030201", "packet_bounds",
     [probe(1, 57), probe(1, -1), probe(1, -8), probe(1, CHAINED - 7, CHAINED)], [probe(1, 56)]),
    ("= 20;", "map_bounds",
     [probe(2, n) for n in (12, 16, -1, 3 * 2**24, 2**32, 2**52)], [probe(2, 11)]),
    ("pointer[3]", "null_pointer", [probe(3, 4), probe(3, -1)], [probe(3, 3)]),
    ("*pointer = XDP_PASS", "stack_bounds", [probe(4, n) for n in [1024, -512, *FAR]], [probe(4)]),
    ("*(bytes)number", "not_a_pointer", [probe(5, n) for n in (0, 0x60000000, 0x40000100)], []),
    ("&constant = 1", "read_only", [probe(6)], []),
    ("data[4]", "stale_pointer", [probe(7)], []),
    ("local++", "budget", [probe(8, -1)], [probe(8, 50000)]),
    ("context + number", "context_bounds", [probe(9, n) for n in (24, 2, -4, 2**29)],
     [probe(9, 12)]),
    ("bpf_xdp_load_bytes", "helper_argument", [probe(10, 512), probe(10, -512)], [probe(10)]),
    ("= 21;", "map_bounds",
     [probe(11, 8)], [probe(11, 7)]),
    ("number % 32", "record_bounds", [probe(12, 16)], [probe(12, 15)]),
    ("pointer[1] = 2", "record_bounds", [probe(12, 32)], []),
    ("meta_bounds", "meta_bounds", [probe(13, 7), probe(13, -1)], [probe(13), probe(13, 6)]),
    ("[number] = 3", "packet_bounds", [probe(14, 48), probe(14, CHAINED - 16, CHAINED)],
     [probe(14, 47), probe(14, CHAINED - 17, CHAINED)]),
    ("= 15;", "packet_bounds", [probe(15, 64)], [probe(15, 63)]),
    ("= 15;", "stack_bounds", [probe(15, 512, choice=1)], [probe(15, 7, choice=1)]),
    ("= 15;", "map_bounds", [probe(15, 12, choice=2)], [probe(15, 11, choice=2)]),
    ("(void *)number", "helper_argument", [probe(17, 1), probe(17, 0x08000fff)], []),
]


@on_both_engines
def test_what_the_kernel_would_refuse_is_a_fault_at_its_line(engine, compiled):
    expected = Counter()
    for code, fault, frames, _ in FAULTS:
        expected[f"{fault}:{line_of(code)}"] += len(frames)
    frames = [frame for _, _, faulting, passing in FAULTS for frame in faulting + passing]
    sent, stats, warnings = run(compiled("faults"), frames, engine)
    assert stats["pes"]["program"]["faults"] == expected
    assert [frame[8:16] for frame in sent] == [
        frame[8:16] for *_, passing in FAULTS for frame in passing]
    for code, cause in ("data[4]", "the pointer is from before"), ("*(bytes)number", "the address"):
        assert f"faults.bpf.c:{line_of(code)}: {cause}" in warnings


@on_both_engines
def test_long_packets_verdicts_and_addresses(engine, compiled):
    offsets = range(2036, 2052)
    frames = [*(probe(1, n, CHAINED) for n in offsets), probe(16),
              *(probe(18, n) for n in range(6))]
    sent, stats, _ = run(compiled("faults"), frames, engine)
    assert sent[:16] == [frame[:n] + bytes(range(1, 9)) + frame[n + 8:]
                         for n, frame in zip(offsets, frames)]
    assert sent[17:] == [probe(18, PASS), probe(18, TX)]
    assert stats["drops"] == {f"program/xdp_{name}": 1
                              for name in ("aborted", "drop", "no_target", "invalid")}
    # Addresses are the same in every run, so they say nothing of the host's.
    packet, stack, value = 0x60000000, 0x40000000, 2**52 + 2**24
    assert 0 <= struct.unpack_from("<Q", sent[16], 8)[0] - packet - stack - value < 512


def call(case, first=0, second=0, length=64):
    return (struct.pack("<Iii", case, first, second) + bytes(range(200, 0, -1)) * 30)[:length]


def helper_calls():
    edges = [0, 1, 4, 14, 50, 51, 64, 65, 2**16, 2**31 - 1]
    deltas = [*edges, *(-n for n in [*edges, 128, 129, 216, 217])]
    return [
        *(call(case, delta) for case in (0, 1, 2) for delta in deltas),
        call(1, 3456), call(1, 3457), call(0, 2048, length=3000), call(0, -200, length=3000),
        call(1, -2000, length=3000), call(1, 500, length=3000), call(2, 100, length=3000),
        *(call(4, a, b) for a, b in itertools.product([0, 55, 56, 57, 58, 2**16, -1], repeat=2)),
        *(call(4, n, n + 1, 3000) for n in range(2038, 2050)),
        *(call(5, old | new << 4, seed) for old in (0, 4, 12) for new in (0, 8)
          for seed in (0, 1, -1, 0xFFFF)),
        *(call(case, index) for case in (6, 7) for index in (0, 1, 2, 4, -1)),
        *(call(8, count, stop) for count in (0, 1, 100, 2**23 + 1) for stop in (0, 9, -1)),
        call(9, 7), call(9, -1), call(10), call(10, length=3000), call(11), call(11, 1),
        call(2, 14, -2, 3000), call(2, 14, 3000), call(2, 512, -1, 3000), call(7, 6), call(13),
        *(call(12, 0, LOCK | flags) for flags in (2, 1, 1, 2, 0, 3)),
        call(3, 0, 5), call(3, 0, 6), call(3, 1), call(0, length=31)]


@needs_kernel
@pytest.mark.skipif(kernel_version() < (6, 13), reason="before Linux 6.13, bpf_csum_diff differs")
@on_both_engines
def test_helpers_and_calls_give_what_the_kernel_gives(engine, compiled):
    result = assert_as_kernel({"x": Case(compiled("helpers"), helper_calls(), "helpers")},
                              engine)["x"]
    assert {verdict for verdict, _ in result.sent.values()} == {PASS, TX, REDIRECT}
    assert struct.pack("<I", 33) + call(6)[4:] in [data for _, data in result.sent.values()]


SHARING = """
segment .ports  push_input in  push_output out  push_output part  ends
segment .push  push 0  push 0  push 0  pbl  pkt.sendpart part  pkt.send out  ends
"""
MARKING = """
SEC("xdp") int mark(struct xdp_md *context) {
    bpf_xdp_adjust_head(context, 200);
    bpf_xdp_adjust_head(context, -210);
    *(__u8 *)((long)context->data + 510) = 0;
    return XDP_PASS;
}
"""


@on_both_engines
def test_a_shared_packet_is_resized_alone_and_captured_whole(engine, tmp_path):
    frame = bytes(range(1, 251)) * 4
    run_config({
        "ports": {"in": {"read": write_pcap("in.pcap", [frame], snap_length=len(frame))},
                  **{name: {"write": f"{name}.pcap"} for name in ("marked", "plain")}},
        "pes": {"share": {"program": write("share.netil", SHARING)},
                "x": {"program": build(tmp_path, "mark", MARKING)}},
        "links": ["in -> share.in", "share.out -> x.in", "x.pass -> marked", "share.part -> plain"],
    }, "--engine", engine)
    assert payloads("plain.pcap") == [frame]
    assert payloads("marked.pcap") == [bytes(10) + frame[:500] + bytes(1) + frame[501:]]
    [snap_length] = struct.unpack_from("=16xI", Path("marked.pcap").read_bytes())
    assert snap_length >= len(frame) + 10


METADATA = """
#define FIELD(name) ((int *)(long)*(volatile __u32 *)&context->name)
SEC("xdp") int metadata(struct xdp_md *context) {
    int meta = FIELD(data)[1], head = FIELD(data)[2];
    meta = bpf_xdp_adjust_meta(context, meta);
    if (FIELD(data_meta) < FIELD(data))
        *FIELD(data_meta) += 77;
    head = bpf_xdp_adjust_head(context, head);
    int size = 4 * (FIELD(data) - FIELD(data_meta));
    int results[] = {meta, head, size, size ? *FIELD(data_meta) : 0};
    bpf_xdp_store_bytes(context, 0, results, sizeof results);
    return XDP_PASS;
}
"""


@on_both_engines
def test_metadata_stays_in_front_of_the_packet(engine, tmp_path):
    # Both distances; then both results, the metadata's size and its first word.
    cases = {(0, 0): (0, 0, 0, 0), (-4, 0): (0, 0, 4, 77), (-32, 20): (0, 0, 32, 77),
             (-8, -208): (0, 0, 8, 77), (-8, -209): (0, -22, 8, 77), (-216, 0): (0, 0, 216, 77),
             (-220, 0): (-22, 0, 0, 0), (4, 0): (-22, 0, 0, 0), (-3, 0): (-13, 0, 0, 0)}
    path = build(tmp_path, "metadata", METADATA)
    sent, *_ = run(path, [call(0, *case) for case in cases], engine)
    assert [struct.unpack_from("<4i", frame) for frame in sent] == list(cases.values())


SWITCH = declare("ports", "DEVMAP", 4, "__u32", "__u32") + """
SEC("xdp") int forward(struct xdp_md *context) {
    __u8 *data = (void *)(long)context->data;
    data[2] = context->ingress_ifindex;
    switch (data[0]) {
    case 0: return XDP_TX;
    case 1: return bpf_redirect(data[1], 0);
    case 2: return bpf_redirect_map(&ports, data[1], XDP_PASS);
    case 3: return bpf_redirect_map(&ports, 0, BPF_F_BROADCAST | data[1] * BPF_F_EXCLUDE_INGRESS);
    }
    return XDP_REDIRECT;
}
"""


@on_both_engines
def test_packets_leave_by_named_outputs(engine, tmp_path):
    # What is asked, and where it must lead from `in` and from `lan`.
    cases = {(0, 0): ("tx", "lan"), (1, 7): ("lan", "lan"), (1, 9): ("wan", "wan"),
             (1, 8): ("redirect", "redirect"), (2, 1): ("wan", "wan"), (2, 2): ("pass", "pass"),
             (2, 3): ("redirect", "redirect"), (3, 0): ("lan wan", "lan wan"),
             (3, 1): ("lan wan", "wan"), (4, 0): ("", "")}
    outputs = ["pass", "tx", "redirect", "lan", "wan", "dmz"]
    write_pcap("in.pcap", [bytes(case) + bytes(12) for case in cases])
    stats = run_config({
        "ports": {"a": {"read": "in.pcap"}, "b": {"read": "in.pcap"},
                  **{name: {"write": f"{name}.pcap"} for name in outputs}},
        "pes": {"x": {"program": build(tmp_path, "switch", SWITCH),
                      "interfaces": {"lan": 7, "wan": 9, "dmz": 11},
                      "maps": {"ports": [{"key": key, "value": value}
                                         for key, value in ((0, "lan"), (1, 9), (3, 8))]}}},
        "links": ["a -> x.in", "b -> x.lan", *(f"x.{name} -> {name}" for name in outputs)],
    }, "--engine", engine)
    assert stats["drops"] == {"x/xdp_no_target": 2}
    for name in outputs:
        assert sorted(payloads(f"{name}.pcap")) == sorted(
            bytes([*case, ingress]) + bytes(11) for case, places in cases.items()
            for ingress, place in zip((1, 7), places) if name in place.split()), name


SURROUNDINGS = r"""
SEC("xdp") int surroundings(struct xdp_md *context) {
    __u64 *data = (void *)(long)context->data;
    data[0] = bpf_ktime_get_ns();
    data[1] = bpf_get_prandom_u32();
    data[2] = bpf_get_smp_processor_id();
    __u32 address = 0x010200c0;
    bpf_printk("%d%% %u %llx\n", -1, -1, -1LL);
    bpf_printk("%pI4 %s|%5d|%-3c|%04x\e", &address, "text", 42, 'x', 0xab);
    bpf_printk("%s.", (char *)8);
    data[3] = bpf_printk("%n", &address);
    bpf_xdp_adjust_head(context, -200);
    return XDP_PASS;
}
"""


@on_both_engines
def test_time_chance_prints_and_new_headroom(engine, tmp_path):
    frames = [b"\xff" * 32] * 200
    sent, _, log = run(build(tmp_path, "surroundings", SURROUNDINGS), frames, engine)
    times, chances, cpus, refusals = zip(*(struct.unpack("<200x3Qq", frame) for frame in sent))
    assert list(times) == [record.time for record in as_records(frames)]
    assert (len(set(chances)), set(cpus), set(refusals)) == (200, {0}, {-22})
    assert {frame[:200] for frame in sent} == {bytes(200)}
    assert {record.wire_length for record in read_pcap("out.pcap").records} == {232}
    for line in "-1% 4294967295 ffffffffffffffff", r"192.0.2.1 text|   42|x  |00ab\x1b", " .":
        assert log.count(f"{line}\n") == 200, line
