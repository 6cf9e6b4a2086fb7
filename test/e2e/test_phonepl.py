"""The Phonepl language, on both engines."""

import re
import struct
from pathlib import Path

import pytest

from datagrams import framed, tcp, udp
from pcaps import Record, numbered, payloads, read_pcap, write_pcap
from phonepl_rig import program, run_ports
from support import (ROOT, SHARED, needs_shared, netvm, on_both_engines, read_stats,
                     run_config, run_phonepl, write)

EXAMPLES = ROOT / "examples" / "phonepl"
FRAME = numbered(1)[0]
HOST, SERVER = ("198.18.0.7", 4000), ("203.0.113.80", 80)


@needs_shared
@on_both_engines
def test_the_listing_of_the_paper_runs_as_printed(engine):
    listing = re.search(r"```\n(001 .*?)```", (SHARED / "papers/phonepl.txt").read_text(), re.S)[1]
    frames = [*numbered(3), *numbered(1, 1500)]
    sent, _ = run_ports({"program": write("paper.phonepl", listing)},
                        {"port1": frames, "port2": frames}, ["port1", "port2"], engine)
    assert sent == [[frame[14:] for frame in frames], [frame[:14] + frame for frame in frames]]


@on_both_engines
def test_a_numbered_listing_in_the_style_of_the_paper(engine):
    lines = ["import NetStream1;", "class Cross {", "NetStream far;",
             "public Cross(NetStream a > take, NetStream b) { far = b; }",
             "void take(Packet i) { far.put(i.subpacket(1)); }",
             "void main() { new Cross(new NetStream1(), new NetStream2()); }", "}"]
    source = "\ufeff" + "".join(f"{number:03} {line}\r\n" for number, line in enumerate(lines, 1))
    assert run_phonepl(source, [FRAME], engine)[0] == [FRAME[1:]]


MEMBERS = """
    enum Mode { plain, tunnel, off }
    record Pair { u8 small; u16 middle = 7; Ip4 address; }
    record Outer { bool flag; Pair pair; Mac mac; }
    const u16[] PRIMES = {2, 3, 5, 7, 11, 13};
    const Pair[] PAIRS = {new Pair(1, 2, 0.0.0.3), new Pair(small: 4)};
    const u32 TOTAL = total(PRIMES);
    u32 runs = 5;
    u8[4] state = {9, 8};
    Outer[3] outers;
    Table<Pair, Outer> table = new Table(capacity: 2);
    u32 total(u16[] numbers) { u32 sum; for (var n : numbers) sum += n; return sum; }
    u8 kind(Ip4 a) { return 4; }
    u8 kind(Ip6 a) { return 6; }
    var twice(var x) { return x + x; }
    u16? half(u16 x) { if (x % 2 == 1) return none; return (u16) (x / 2); }
    void fill(u8[] bytes, u8 value) { for (var i : 1 .. bytes.length()) bytes[i] = value; }
    u8 name(Mode m) { switch (m) { case plain: return 'p'; case Mode.tunnel, off: return 't'; } }
    u8 bump(u8 x) { x++; return x; }
    cold u8 rarely(u8 x) { runs++; return x; }
    const u32 ZERO = 0;
    const Bytes? GREETING = "h" + "i";
    record Flags { bool first; u8? second; Outer outer; }
"""

# Statements, then what is sent, then its bytes. The packet starts 02 03 04 05.
CASES = [
    ("", "0x01020304, (u8) 0x1ff, 'a', \"\\x00\\n\" + \"b\", 10.0.0.1",
     "01020304ff61000a620a000001"),
    ("", "02:00:00:00:00:0A, (u64) 02:00:00:00:00:0a", "02000000000a000002000000000a"),
    ("", "2001:db8::1 & ~::ffff", "20010db8" + "00" * 12),
    ("", "10.0.0.0/8.contains(10.1.2.3), fe80::/10.contains(fec0::1), 0.0.0.0/0",
     "0100" + "00" * 8),
    ("u8 x = p[0]; x -= 3; x >>= 4;", "x, p[0] | p[1]", "0f03"),
    ("i32 x = -p[1];", "x / 2, x >> 1, x >>> 28, x < 0", "ffffffff" "fffffffe" "0000000f" "01"),
    ("", "TOTAL, PRIMES[p[0]], PAIRS[p[0] - 1], PRIMES.length()", "00000029" "0005" "04000700000000"
     "00000006"),
    ("Pair a = new Pair(1, p[1]); a = new Pair((u8) a.middle, a.small);", "a", "03000100000000"),
    ("outers[p[0]].pair.middle += 0x1234; var o = outers[2]; o.flag = true;",
     "o.flag, outers[2].flag, o.pair.middle, o == outers[2]", "0100123400"),
    ("", "kind(1.2.3.4), ::1.kind(), twice(p[0]), twice((u64) 1 << 31)", "040600000004" +
     "0000000100000000"),
    ("u16 x; if (var h = half(p[0])) x = h; else x = 9;", "x, half(p[1]) ?? 7, half(3) == none",
     "0001000701"),
    ("u8[5] a; fill(a, p[2]); fill(state, 1);", "a, state", "0004040404" "09010101"),
    ("u8[] a = {p[3], 1};", "a", "0501"),
    ("", "name((Mode) p[0]), name(Mode.plain), Mode.off", "747002"),
    ("u8 x = p[0]; u8 y = bump(x);", "x, y", "0203"),
    ("u32 n; for (var i : 0 .. 9) { if (i == p[0]) continue; if (i == 5) break; n = n * 16 + i; }",
     "n", "00000134"),
    ("u32 end = 3; u8 n; for (var i : 0 .. end) { end++; i = 0; n++; }", "n", "03"),
    ("u8 n; for (var i : -2 .. p[0]) n++; for (var i : 5 .. p[0]) n = 0;", "n", "04"),
    ("u8 n = 1; switch (p[1]) { case 3: n = 2; break; n = 3; default: n = 4; }", "n", "02"),
    ("bool b = p[0] == 9 && rarely(1) == 1; b = p[0] == 2 || rarely(1) == 1;", "b, runs",
     "0100000005"),
    ("", "rarely(p[0]), runs", "0200000006"),
    ("var k = new Pair(p[0], 1, 1.1.1.1); var v = new Outer(true, k, 02:00:00:00:00:01);",
     "table.put(k, v), table.find(k) == v, table.put(PAIRS[0], v), table.put(PAIRS[1], v),"
     "table.remove(k), !table.find(k)", "010101000101"),
    ("", 'p.substring(0, 2) == "\\x02\\x03", p.substring(1, 2) == "\\x02", p.sum(1, 3)',
     "01000804"),
    ("", "p.read(Pair, 0), min(p[0], 1), max(p[0], p[1]), hash(1) == hash(p[0] - 1)",
     "02030405060708" "010301"),
    ("", "seconds(), microseconds() / 1000000, (u32) (microseconds() / 1000) == milliseconds()",
     "6553f100" "000000006553f100" "01"),
    ("", "SHARDS, shard()", "0000000100000000"),
    ("", "min(5, -1) < 0, (u64) (p[0] == 0 ? 1 : -1)", "01" + "ff" * 8),
    ("", "1 << 32, -1 >> 40, p[0] << 33", "00000000" "ffffffff" "00000000"),
    ("", 'GREETING ?? "no"', "6869"),
    ("final var f = p.read(Flags, 0);", "f.first == true, f.second, f.outer.flag", "010301"),
    ("u8[2] a; var b = a; b[1] = 7;", "a", "0007"),
    ("if (ZERO != 0) { u8 y = min(3, ZERO); const u32 A = 9 / ZERO; u8[8 / ZERO] b;"
     "const var C = PAIRS[ZERO - 1]; const var D = PRIMES[6]; const u16 E = half(1); }",
     "true", "01"),
]


@on_both_engines
def test_values_and_statements(engine):
    cases = "\n".join(f"case {number}: {before} out.put(new Packet({sent}));"
                      for number, (before, sent, _) in enumerate(CASES))
    packets = [FRAME[:-1] + bytes([number]) for number in range(len(CASES))]
    sent, stats = run_phonepl(program(f"switch (p[p.length() - 1]) {{ {cases} }}", MEMBERS),
                              packets, engine)
    assert stats["drops"] == {}
    for (before, values, expected), packet in zip(CASES, sent):
        assert packet.hex() == expected, before + values


@on_both_engines
def test_drops_faults_and_counters_are_named(engine):
    source = program("""
        seen++; sizes[p[0]] += 0xffffffff; sizes[p[0]] += 2;
        u8[2] two; u8? nothing;
        switch (p[0]) {
        case 1: drop(unwanted);
        case 2: two[p[0]] = 1;
        case 3: two[0] = p[64];
        case 4: seen += 1 / (p[0] - 4);
        case 5: seen += p.tcp.dport;
        case 6: seen += nothing;
        case 7: for (var i : 0 .. 0xffffffff) two[0]++;
        case 8: Bytes b = "grows"; for (var i : 0 .. 20) b = concat(b, b);
        case 9: for (var i : 0 .. 300) out.put(new Packet("x"));
        case 10: discard(early); seen++;
        case 11: out.put(p.subpacket(9, 8));
        }""", "Counter seen; Counter unused; Counter[12] sizes;")
    sent, stats = run_phonepl(source, [bytes([n]) + FRAME[1:] for n in range(13)], engine)
    assert sent == [b"x"] * 255
    assert {name.removeprefix("program/"): count for name, count in stats["drops"].items()} == {
        "discarded": 1, "unwanted": 1, "index_bounds:9": 1, "packet_bounds:10": 1,
        "divide_by_zero:11": 1, "no_tcp": 1, "no_value": 1, "budget:14": 1, "data_bounds:15": 1,
        "too_many_copies:16": 1, "early": 1, "packet_bounds:18": 1, "index_bounds:5": 1}
    assert stats["pes"]["program"]["counters"] == {
        "seen": 14, "unused": 0, "sizes": {str(n): 2**32 + 1 for n in range(12)}}


@on_both_engines
def test_a_flood_shares_its_payload_and_a_write_harms_no_other_copy(engine):
    write("flood.phonepl", """class Flood {
        param u32 copies;
        Flood(NetStream in > handle, NetStream[3] out) {}
        void handle(Packet p) { for (var i : 0 .. copies) out[i % 3].put(p); }
    }""")
    write("deep.phonepl", program("out.put(p.write(p.length() - 1, 'x').write(200, 'y'));"))
    frames = numbered(150, 1500) + numbered(20, 9000)
    stats = run_config({
        "ports": {"in": {"read": write_pcap("in.pcap", frames)},
                  **{name: {"write": f"{name}.pcap"} for name in "abc"}},
        "pes": {"flood": {"program": "flood.phonepl", "params": {"copies": 9}},
                "phonepl": {"program": "deep.phonepl"},
                "netil": {"program": write("deep.netil", "segment .push push 0x7a push 300 "
                                           "pstore.8 pkt.send out ends")}},
        "links": ["in -> flood", "flood.out0 -> phonepl -> a", "flood.out1 -> netil -> b",
                  "flood.out2 -> c"]}, "--engine", engine)
    frames = [frame for frame in frames for _ in range(3)]
    assert payloads("a.pcap") == [f[:200] + b"y" + f[201:-1] + b"x" for f in frames]
    assert payloads("b.pcap") == [f[:300] + b"z" + f[301:] for f in frames]
    assert payloads("c.pcap") == frames
    assert stats["drops"] == {} and stats["totals"]["created"] == 8 * 170


@on_both_engines
def test_copies_that_find_no_buffer_are_counted(engine):
    write("flood.phonepl", program("for (var i : 0 .. 20) out.put(new Packet((u8) i, p));"))
    [sent], stats = run_ports({"program": "flood.phonepl"}, {"in": numbered(1, 1500)}, ["out"],
                              engine, runtime={"mbufs": 64})
    assert sent == [bytes([i]) + numbered(1, 1500)[0] for i in range(20)]
    write("flood.phonepl", program("for (var i : 0 .. 200) out.put(p);"))
    [sent], stats = run_ports({"program": "flood.phonepl"}, {"in": numbered(3, 1500)}, ["out"],
                              engine, runtime={"mbufs": 64})
    assert set(sent) == set(numbered(3, 1500))
    assert stats["drops"] == {"pe/no_buffer:4": 600 - len(sent)}


def test_an_edit_is_in_place_unless_the_old_value_is_used():
    def netil(body):
        write("edit.phonepl", program(body))
        return netvm("compile", "edit.phonepl", "--emit", "netil", "-o", "-").stdout.decode()

    in_place = netil("p = p.with(ip.ttl: 1); out.put(p.with(ip.tos: p.ip.ttl));")
    assert "pstore" in in_place and not re.search("copy|splice|sendpart", in_place)
    assert in_place.count("0x8864") == netil("out.put(p.with(ip.ttl: 1));").count("0x8864") > 0
    kept = netil("out.put(p.with(ip.ttl: 1)); out.put(p);")
    assert "pstore" not in kept and "pkt.sendpart" in kept


@on_both_engines
def test_wire_lengths_follow_a_reshaped_packet(engine):
    source = program("out.put(p[20] == 0 ? new Packet((u32) 1, p) : p.subpacket(2, 30));")
    run_phonepl(source, [Record(FRAME[:20] + bytes([n]) * 20, 10**9, 100) for n in (0, 1)], engine)
    assert [(len(r.data), r.wire_length) for r in read_pcap("out.pcap").records] == [
        (44, 104), (28, 28)]


@on_both_engines
def test_slots_hold_packets_until_a_timer_releases_them(engine):
    members = """Slot[3] waiting; Timer tick > release; u32 ticks;
        void release() {
            for (var slot : waiting)
                if (var held = slot.take()) out.put(new Packet((u8) ticks, held));
            out.put(new Packet("tick"));
            ticks++;
            if (ticks == 2) tick.stop();
        }"""
    source = program("waiting[p[17] % 3].put(p.subpacket(17, 18));", members,
                     "tick.start(4 * MILLISECOND + 500);")
    sent, stats = run_phonepl(source, numbered(12), engine, held=3)
    assert sent == [b"\0\3", b"\0\4", b"\0\2", b"tick", b"\1\6", b"\1\7", b"\1\10", b"tick"]
    assert stats["drops"] == {"program/replaced": 3}


@on_both_engines
def test_parameters_imports_and_named_streams(engine):
    Path("parts").mkdir()
    write("parts/peer.phonepl", """import mode;
        record Peer { Ip6 address; Prefix4 net = 0.0.0.0/0; Mode mode = Mode.plain; u16? port; }""")
    write("parts/mode.phonepl", "enum Mode { plain, tunnel }")
    write("main.phonepl", """import parts.peer; import parts.mode;
        class Main {
            param Peer[] peers;  param Json sides;  param Mac mac;  param i32 step = -2;
            param String? tag;  param bool loud = false;  param u64 large = 1;
            Routes routes = new Routes(routes: table);
            param Json table = {};
            Main(NetStream[sides] side > handle) {}
            void handle(Packet p, u32 index) {
                Peer peer = peers[index];
                side[1 - index].put(new Packet(peer.address, peer.net, peer.mode, peer.port ?? 9,
                    mac, step, tag ?? "none", loud, large, routes.find(10.0.0.1) ?? 0));
            }
        }""")
    params = {"peers": [{"address": "192.0.2.1", "port": 80},
                        {"Address": "::1", "net": "10.0.0.0/8", "mode": "Tunnel"}],
              "sides": {"left": 0, "right": 0}, "mac": "02:00:00:00:00:FF", "tag": "é",
              "LOUD": True, "large": 1e10, "table": [{"prefix": "10.0.0.0/8", "value": 7}]}
    sent, _ = run_ports({"program": "main.phonepl", "params": params},
                        {"left": [FRAME], "right": [FRAME]}, ["left", "right"], engine)
    rest = "0200000000ff" "fffffffe" "c3a9" "01" "00000002540be400" "00000007"
    assert [packets[0].hex() for packets in sent] == [
        "00" * 15 + "01" "0a000000ff000000" "01" "0009" + rest,
        "00" * 10 + "ffffc0000201" + "00" * 8 + "00" "0050" + rest]


@on_both_engines
def test_the_built_in_coprocessor_types(engine):
    members = """
        record Pattern { u32 id; u8 unused = 0; }
        param Json patterns;  param Json list;
        Search search = new Search(patterns: patterns, streams: 2);
        Rules rules = new Rules(rules: list);
        Meters meters = new Meters(rate: 1, burst: 1);
        Connections<u16> flows;"""
    body = """
        var flow = flows.track(p);
        u16 seen = (u16) (flows.value() + 1);
        flows.set(flow, seen);
        u32 count = search.scan(p, flow.payload, flow.payload_length, 0);
        var match = search.next() ?? new Match();
        var rule = rules.classify(p.ip.src, p.ip.dst, 6, p.tcp.sport, p.tcp.dport);
        out.put(new Packet(flow.status, flow.is_reply, seen, count, match, rule ?? new Rule(),
                           meters.check(0, 1), !search.next()));"""
    pe = {"program": write("types.phonepl", program(body, members)),
          "params": {"patterns": [{"id": 5, "literal": "needle"}],
                     "list": [{"dport": "22"}, {"dport": "80", "value": 3}]}}
    frames = [framed(tcp(HOST, SERVER, data=b"a nee")), framed(tcp(SERVER, HOST, data=b"dle"))]
    [sent], _ = run_ports(pe, {"in": frames}, ["out"], engine)
    assert [struct.unpack("!BBHIIIIIBB", packet) for packet in sent] == [
        (2, 0, 1, 0, 0, 0, 3, 2, 0, 1), (1, 1, 2, 1, 5, 8, 0, 0, 2, 1)]


@pytest.mark.parametrize("form", ["netil", "bytecode"])
def test_emitted_code_behaves_like_its_source(form):
    members = """Slot slot; Counter[2] hits; Search search = new Search(streams: 1);
        Table<u8, u8> table = new Table(file: "entries.txt");"""
    write("entries.txt", "2 77\n")
    source = program("hits[1]++; out.put(new Packet(table.find(p[0]) ?? 0, \"\\\"é\", p)); "
                     "slot.put(p);", members, 'in.steer_by("source");')
    expected = run_phonepl(source, [FRAME], "interp", held=1)
    path = "again.netil" if form == "netil" else "again.nvm"
    netvm("compile", "program.phonepl", "--emit", form, "-o", path)
    netvm("run", path, "-r", "in.pcap", "-w", "again.pcap", "--stats", "stats.json")
    assert payloads("again.pcap") == expected[0] == [b'M"\xc3\xa9' + FRAME]
    assert read_stats(held=1)["pes"]["program"]["counters"] == {"hits": {"1": 1}}


@on_both_engines
def test_the_example_nat(engine):
    public = ("203.0.113.1", 1024), ("203.0.113.1", 1025)
    other = ("198.18.0.8", 4000)
    outwards = [tcp(HOST, SERVER), udp(other, SERVER), udp(HOST, SERVER)]
    inwards = [tcp(SERVER, public[0]), udp(SERVER, public[1]), udp(SERVER, ("203.0.113.1", 9))]
    replies = [Record(framed(packet), 2 * 10**18, len(packet) + 14) for packet in inwards]
    sent, stats = run_ports({"program": str(EXAMPLES / "nat.phonepl")},
                            {"inside": map(framed, outwards), "outside": replies},
                            ["outside", "inside"], engine)
    assert sent == [
        list(map(framed, [tcp(public[0], SERVER), udp(public[1], SERVER), udp(public[0], SERVER)])),
        list(map(framed, [tcp(SERVER, HOST), udp(SERVER, other)]))]
    assert stats["drops"] == {"pe/no_mapping": 1}
    assert stats["pes"]["pe"]["lookups_ahead"] + stats["pes"]["pe"]["lookups_single"] >= 3
