"""XDP maps as users see them: in the config, through `netvm ctl table`, and across reloads."""

import json
import random
import shutil
import socket
import struct
from pathlib import Path

import pytest

from datagrams import framed, udp
from kernel_xdp import compile_xdp
from pcaps import numbered, payloads, write_pcap
from support import (FORWARD, ROOT, Running, ctl, live_stats, netvm, on_both_engines, read_stats,
                     refusal, run_config, wait_for, write_config)
from xdp_rig import build, declare, final_maps, needs_clang, pairs, unhex

pytestmark = needs_clang

TYPES = """
#include <linux/in.h>
#include <linux/in6.h>
enum action { ALLOW, DENY = 7 };
struct flow { __be32 source; __u32 daddr; __be16 port; __u16 plain; };
struct everything {
    __s8 small; _Bool flag; __u8 mac[6];
    enum action action; __u32 low : 3; __s32 high : 28, top : 1;
    __u64 large;
    struct in6_addr far; struct in_addr near; char name[8];
    union { __u16 halves[2]; __u8 octets[4]; };
    struct { __s16 x, y; } points[2];
};
struct prefix { __u32 length; __u8 address[16]; };
struct event { __u32 number; __be16 type; };
struct inner { __uint(type, BPF_MAP_TYPE_HASH); __uint(max_entries, 2);
               __type(key, __u32); __type(value, __u32); } first SEC(".maps");
struct { __uint(type, BPF_MAP_TYPE_HASH_OF_MAPS); __uint(max_entries, 2); __type(key, __u32);
         __array(values, struct inner); } outer SEC(".maps");
#ifdef LATER
""" + declare("extra", "ARRAY", 1, "__u32", "__u32") + """
SEC("xdp") int added(struct xdp_md *ctx) { return XDP_ABORTED; }
__u64 padding = 1;
#define SIZE 9
#else
#define SIZE 8
#endif
""" + "".join([
    declare("flows", "HASH", 5000, "struct flow", "struct everything"),
    declare("routes", "LPM_TRIE", 4, "struct prefix", "__u32", "__uint(map_flags, 1);"),
    declare("counts", "PERCPU_ARRAY", 4, "__u32", "__u64"),
    declare("resized", "LRU_HASH", "SIZE", "__u32", "__u32"),
    declare("jumps", "PROG_ARRAY", 2, "__u32", "__u32"),
    declare("ports", "DEVMAP", 2, "__u32", "__u32"),
    declare("events", "RINGBUF", 4096),
    declare("samples", "PERF_EVENT_ARRAY", 0, "__u32", "__u32"),
]) + """
const volatile __u8 verbose;
__u32 seen, step = 1;
struct event last;
SEC("xdp") int discard(struct xdp_md *ctx) { return XDP_DROP; }
SEC("xdp") int count(struct xdp_md *ctx) {
    __u32 zero = 0, *value;
    __u64 *count = bpf_map_lookup_elem(&counts, &zero);
    if (count) ++*count;
    seen += step;
    if (verbose) {
        last = (struct event){seen, 8};
        bpf_ringbuf_output(&events, &last, 8, 0);
    }
    if (verbose > 1) {
        bpf_printk("packet %u %s", seen, "\\033[2J");
        bpf_perf_event_output(ctx, &samples, BPF_F_CURRENT_CPU | 2ULL << 32, &seen, 4);
    }
    void *inner = bpf_map_lookup_elem(&outer, &zero);
    if (inner && (value = bpf_map_lookup_elem(inner, &zero))) ++*value;
    bpf_tail_call(ctx, &jumps, 0);
    return XDP_PASS;
}"""


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    return {name: build(folder, name, TYPES, *options)
            for name, options in {"first": [], "later": ["-DLATER"]}.items()}


def replay(path, count=1, **settings):
    return {"ports": {"in": {"read": write_pcap("in.pcap", numbered(count))},
                      "out": {"write": "out.pcap"}},
            "pes": {"x": {"program": path, "entry": "count", **settings}},
            "links": ["in -> x.in", "x.pass -> out"]}


def filled(path, **settings):
    run_config(replay(path, **settings), "--maps", "maps.json", "--engine", "interp")
    return final_maps()


FLOW = {"source": "192.0.2.1", "daddr": "192.0.2.2", "port": 80, "plain": 0x5000}
EVERYTHING = {
    "small": -128, "flag": True, "mac": "02:00:00:00:0a:ff", "action": "DENY", "low": 5,
    "high": -2, "top": -1, "large": "18446744073709551615", "far": "2001:db8::1",
    "near": "10.0.0.1", "name": "gate way", "halves": [1, 2], "octets": "hex:01000200",
    "points": [{"x": -1, "y": 2}, {"x": 3, "y": 0}]}
IPV6 = socket.inet_pton(socket.AF_INET6, "2001:db8::1")


def test_entries_are_written_as_people_write_them(objects):
    other_spelling = (
        {"Source": 0xc0000201, "daddr": "htonl(0xc0000202)", "port": "htons(81)",
         "plain": "HTONS(80)"},
        {**EVERYTHING, "flag": 1, "mac": "02-00-00-00-0A-FF", "action": "deny", "halves": [],
         "large": "0xffffffffffffffff", "near": "hex:0a 00:00 01", "octets": [1, 0, 2],
         "points": [{"x": "-1", "y": 2}, {"x": 3.0}]})
    flows = pairs([(FLOW, EVERYTHING), other_spelling])
    routes = pairs([("2001:db8::1", 1), ("::/0", "10.0.0.1")])
    maps = filled(objects["first"], maps={"flows": flows, "Routes": routes})
    assert maps["x/flows"] == pairs([(FLOW, EVERYTHING), ({**FLOW, "port": 81}, EVERYTHING)])
    assert maps["x/routes"] == pairs([("::/0", 0x0100000a), ("2001:db8::1/128", 1)])

    key = bytes([192, 0, 2, 1, 192, 0, 2, 2, 0, 80, 0, 80])
    value = struct.pack("=b?6sIIQ16s4s8s6h", -128, True, b"\2\0\0\0\x0a\xff", 7, 2**32 - 16 + 5,
                        2**64 - 1, IPV6, b"\x0a\0\0\1", b"gate way", 1, 2, -1, 2, 3, 0)
    maps = filled(objects["first"], maps={
        "flows": pairs([(f"hex:{key.hex()}", f"hex:{value.hex()}")]),
        "routes": {"entries": pairs([("hex:80000000" + IPV6.hex(), 80)]), "key_type": "prefix",
                   "value_type": "be32"}})
    assert maps["x/flows"] == pairs([(FLOW, EVERYTHING)])
    assert maps["x/routes"] == pairs([("2001:db8::1/128", 80)])


def test_whatever_is_shown_reads_back_as_the_same(objects):
    rng = random.Random(8)

    def random_bytes(size):
        return "hex:" + bytes(rng.choice([0, 0, 1, 65, 255, rng.randrange(256)])
                              for _ in range(size)).hex()

    entries = pairs({random_bytes(12): random_bytes(64) for _ in range(500)}.items())
    shown = filled(objects["first"], maps={"flows": entries})["x/flows"]
    assert len(shown) == len(entries)
    assert filled(objects["first"], maps={"flows": shown})["x/flows"] == shown


def test_an_object_without_btf_has_bytes(tmp_path):
    path = build(tmp_path, "bare", """
        __u32 seen = 0x10;
        SEC("xdp") int count(struct xdp_md *ctx) { seen++; return XDP_PASS; }""", "-g0")
    assert filled(path) == {"x/.data": pairs([(0, "hex:11000000")])}
    assert filled(path, maps={".data": pairs([(0, 0x20)])})["x/.data"][0]["value"] == "hex:21000000"
    assert "without -g" in refusal("check", write_config(replay(path, params={"seen": 1})))


def flow(**fields):
    return {"maps": {"flows": pairs([({}, fields)])}}


WRONG = [
    ({"maps": {"flow": []}}, "maps.flow: the object has no such map; did you mean 'flows'?"),
    ({"maps": {"step": []}}, 'maps.step: it is a variable, so it is set in "params"'),
    ({"params": {"stop": 1}}, "params.stop: the object has no such variable; did you mean 'step'?"),
    ({"params": {"verbose": 256}}, "params.verbose: expected a number from 0 to 255, found 256"),
    ({"maps": {"counts": [{"key": 0}]}}, "maps.counts[0].value: the key is missing"),
    ({"maps": {"counts": [1]}}, 'maps.counts[0]: expected {"key"'),
    ({"maps": {"counts": pairs([(4, 1)])}}, "maps.counts[0].key: the array ends at 3"),
    ({"maps": {"counts": pairs([(0, 1.5)])}}, "expected a whole number, found an inexact number"),
    ({"maps": {"counts": pairs([(0, "10.0.0.1")])}}, "it has 8 bytes, and an IPv4 address has 4"),
    ({"maps": {"counts": pairs([(0, "hex:00")])}}, "value: it has 8 bytes, not 1"),
    ({"maps": {"counts": {"key_type": "mac"}}}, "'mac' has 6 bytes, and the map's have 4"),
    ({"maps": {"counts": {"write": "x"}}}, "maps.counts.write: only a ring buffer"),
    ({"maps": {"resized": pairs((i, 0) for i in range(9))}}, "9 entries, and its max_entries is 8"),
    ({"maps": {"routes": pairs([("::/129", 0)])}}, "expected a prefix such as 2001:db8::/32"),
    (flow(smal=1), "flows[0].value.smal: there is no such field; did you mean 'small'?"),
    (flow(low=8), "value.low: expected a number from 0 to 7, found 8"),
    (flow(top=1), "value.top: expected a number from -1 to 0, found 1"),
    (flow(points=[{}, {"y": -32769}]), "value.points[1].y: expected a number from -32768 to 32767"),
    (flow(halves=[1, 2, 3]), "value.halves: it has room for 2 elements, not 3"),
    (flow(name="123456789"), "value.name: the text is longer than 8 bytes"),
    (flow(action="DENI"), "did you mean 'DENY'?"),
    ({"maps": {"jumps": pairs([(0, 9)])}}, "not one of the object's XDP programs"),
    ({"maps": {"ports": pairs([(0, 0)])}}, "no interface has the index 0"),
    ({"maps": {"outer": pairs([(0, "counts")])}}, "'counts' differs in type, size or flags"),
    ({"maps": {"outer": pairs([(0, pairs([(0, -1)]))])}}, "outer[0].value[0].value: expected"),
    ({"maps": {"events": pairs([(0, 0)])}}, "only the program can add records"),
    ({"maps": {"events": {"value_type": "struct evt"}}}, "the object has no type 'struct evt'"),
    ({"maps": {"events": {"write": "in.pcap"}}}, "this output is also an input"),
    ({**FORWARD, "maps": {}}, "pes.x.maps: only an XDP object has them"),
]


def test_wrong_entries_are_refused_with_their_place(objects):
    for settings, message in WRONG:
        config = replay(objects["first"], **settings)
        if "program" in settings:
            config["pes"]["x"] = settings
        error = refusal("check", write_config(config))
        assert message in error and "config.json: pes.x." in error


def test_maps_past_the_memory_limit_are_refused(tmp_path):
    path = build(tmp_path, "huge", declare("huge", "ARRAY", 1 << 27, "__u32", "__u64[5]") +
                 'SEC("xdp") int count(struct xdp_md *ctx) { return XDP_PASS; }')
    assert ("huge.o: the map 'huge': its 5120 MiB would take the NetPE's maps past the limit of "
            "4096 MiB") in refusal("check", path)


@on_both_engines
def test_a_replay_loses_no_record_or_print(objects, engine):
    count = 3000
    config = replay(objects["first"], count, params={"verbose": 2}, maps={
        "events": {"value_type": "struct event", "write": "events.jsonl"},
        "samples": {"value_type": "u32"}})
    log = netvm("run", write_config(config), "--stats", "stats.json", "--maps", "maps.json",
                "--engine", engine).stderr
    numbers = range(1, count + 1)
    assert [line for line in log.splitlines() if line.startswith("x: packet")] == [
        f"x: packet {number} \\x1b[2J" for number in numbers]
    assert [json.loads(line) for line in Path("events.jsonl").open()] == [
        {"version": 1, "pe": "x", "map": "events", "lcore": 0,
         "value": {"number": number, "type": 0x800}} for number in numbers]
    assert final_maps()["x/samples"] == [{"value": each, "rest": "hex:0203"} for each in numbers]
    assert set(read_stats()["pes"]["x"]["counters"].values()) == {0}


def test_a_ring_that_nobody_reads_counts_what_it_loses(objects):
    events = filled(objects["first"], count=300, params={"verbose": 1})["x/events"]
    assert [unhex(event["value"])[:4] for event in events] == [
        struct.pack("=I", number) for number in range(1, 256)]
    assert read_stats()["pes"]["x"]["counters"]["events_lost"] == 45


def table(*words):
    return ctl("table", *words)


def refused(*words):
    return refusal("ctl", "table", *words)


def entries(name, *match):
    return json.loads(table(name, "list", *match, "--json", "--limit", 100000))["entries"]


def live(path, **settings):
    return {"ports": {"in": {"generate": {"rate": 2000, "flows": 64}},
                      "out": {"device": "net_null0"}},
            "pes": {"x": {"program": path, "entry": "count", "interfaces": {"wan": 7}, **settings}},
            "links": ["in -> x.in", "x.pass -> out"], "runtime": {"idle_sleep_us": 1000}}


def test_tables_reach_every_replica(objects):
    many = pairs(({"port": port, "plain": port % 3}, {}) for port in range(4999))
    config = live(objects["first"], lcores=[0, 1], maps={"flows": many})
    with Running(config, "--engine", "interp", "--maps", "maps.json") as run:
        assert {"x/flows": "hash", "x/globals": "variables"}.items() <= dict(
            line.split() for line in table().splitlines()).items()
        assert table("flows", "add", "key.source=10.0.0.1", "value.action=DENY") == "added 2\n"
        assert "the map is full" in refused("flows", "add", "key.port=9999", "value={}")
        assert table("flows", "set", "key.source=10.0.0.1", "value.low=2") == "changed 2\n"
        first, second = table("flows", "list", "value.action=DENY").splitlines()
        assert first.startswith("key.source=10.0.0.1 key.daddr=0.0.0.0 key.port=0 key.plain=0 ")
        assert " value.action=DENY value.low=2 " in first and second.endswith(" lcore=1")
        for halves in "[1,2]", "[3]":
            table("flows", "set", "key.source=10.0.0.1", f"value.halves={halves}")
        assert entries("flows", "value.action=DENY")[0]["value"]["halves"] == [3, 0]
        assert table("flows", "delete", "key.plain=1") == f"deleted {2 * 1666}\n"
        assert table("flows", "delete", "key.plain=0", "lcore=1") == "deleted 1668\n"
        assert [row["key"]["port"] for row in entries("flows", "lcore=1")] == [*range(2, 4999, 3)]
        assert table("flows", "--limit", 2).splitlines()[2].startswith("... and more")
        assert "no entry matches" in refused("routes", "delete", "::/0")
        assert "is a constant" in refused("globals", "set", "verbose", "value=1")
        table("ports", "add", "key=1", "value=7")
        assert table("ports", "list", 1) == "key=1 value=wan lcore=0\nkey=1 value=wan lcore=1\n"

        table("outer", "add", "key=0", "value=[]")
        table("outer/0", "add", "key=0", "value=0")
        wait_for(lambda: all(entry["value"] for entry in entries("outer/0")))
        assert "value[0]" in refused("outer", "add", "key=1", "value=[1]")
        table("outer", "set", 0, "value=first")
        assert "x/outer/" not in table()
        table("jumps", "add", "key=0", "value=discard")
        wait_for(lambda: live_stats()["drops"].get("x/xdp_drop"))
    assert final_maps()["x/counts"] == [
        {"key": 0, "value": replica["packets_in"], "lcore": replica["lcore"]}
        for replica in run.stats["pes"]["x"]["replicas"]]


@on_both_engines
def test_a_reload_keeps_what_still_fits(objects, engine):
    maps = {"routes": pairs([("::/0", 1)]), "events": {"value_type": "event", "write": "events"}}
    with Running(live(objects["first"], maps=maps, params={"verbose": 1}), "--engine", engine,
                 "--maps", "maps.json") as run:
        for name, key, value in (("routes", "::1", 2), ("resized", 1, 2), ("jumps", 1, "discard"),
                                 ("outer", 0, json.dumps(pairs([(0, 0), (5, 6)]))),
                                 ("outer", 1, "first"), ("globals", "last", "{}")):
            table(name, "add", f"key={key}", f"value={value}")
        assert "its records go to events" in refused("events")
        wait_for(lambda: entries("outer/0", "key=0")[0]["value"])
        refusal("ctl", "reload", "--set", "pes.x.maps.counts=[1]")
        report = ctl("reload", "--set", f"pes.x.program={objects['later']}",
                     "--set", "pes.x.maps.routes[0].value=3")
        reset = next(line for line in report.splitlines() if line.startswith("reset"))
        assert sorted(reset.replace(",", "").split()[1:]) == ["x/resized", "x/routes"]
        before = entries("outer/0", "key=0")[0]["value"]
        wait_for(lambda: entries("outer/0", "key=0")[0]["value"] > before)
    final, received = final_maps(), run.stats["pes"]["x"]["packets_in"]
    assert final["x/counts"] == pairs([(0, received)])
    assert {"key": "seen", "value": received} in final["x/globals"]
    assert final["x/routes"] == pairs([("::/0", 3)]) and final["x/resized"] == []
    assert final["x/jumps"] == pairs([(1, "discard")])
    assert final["x/outer"] == pairs([(0, "outer/0"), (1, "first")])
    assert final["x/outer/0"][1] == {"key": 5, "value": 6}
    numbers = [json.loads(line)["value"]["number"] for line in Path("events").open()]
    assert numbers == sorted(set(numbers))
    assert len(numbers) + run.stats["pes"]["x"]["counters"]["events_lost"] == received


def test_the_example():
    example = ROOT / "examples" / "xdp"
    compile_xdp(example / "quota.bpf.c", "quota.bpf.o", "-Wall", "-Werror")
    config = json.loads(Path(shutil.copy(example / "quota.json", ".")).read_text())
    allowed, blocked = (framed(udp((source, 1), ("198.19.0.1", 2), bytes(972)))
                        for source in ("198.18.0.1", "198.18.0.5"))
    config["ports"] = {"in": {"read": write_pcap("in.pcap", [allowed, blocked] * 30)},
                       "out": {"write": "out.pcap"}}
    alarm = netvm("run", write_config(config), "--maps", "maps.json").stdout
    assert json.loads(alarm)["value"] == {"source": "198.18.0.1", "packets": 20}
    assert payloads("out.pcap") == [allowed] * 20
    assert final_maps()["guard/blocked"] == pairs([("198.18.0.4/30", 30)])
    assert final_maps()["guard/sources"] == pairs([("198.18.0.1", {"packets": 20, "bytes": 20000})])
