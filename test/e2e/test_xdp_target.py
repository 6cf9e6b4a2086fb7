"""`netvm compile --target xdp`: the kernel runs the objects, and the interpreter is the oracle."""

import ipaddress
import json
import os
import random
import shutil
import struct
import threading
import time

import pytest

import traffic
from foreign import side_by_side
from in_kernel import (alone, as_members, compile_entry, needs_kernel, only_drops, packet_counts,
                       run_as_netpes, run_in_kernel)
from kernel_xdp import ABORTED, DROP, PASS, REDIRECT, TX, KernelXdp
from netns import ethernet
from pcaps import payloads
from stacks import stacks
from support import CONFIGS, ROOT, netvm, refusal, run_config, write, write_config

PORTS = "segment .ports push_input in push_output out ends\n"


def phonepl(name, body, members=""):
    return {"program": write(f"{name}.phonepl", f"""class Test {{
        Test(NetStream in > handle, NetStream out) {{}} {members}
        void handle(Packet p) {{ {body} }}
    }}""")}


def compiled(path):
    netvm("compile", path, "--target", "xdp", "-o", "x.o")
    return "x.o"


def agree(cases):
    """Compares each case, as side_by_side() takes them. Returns the frames that each sent."""
    drops = run_config(side_by_side(cases), "--engine", "interp")["drops"]
    results = {}
    for name, (entry, frames, _) in cases.items():
        results[name], counts = run_in_kernel(compile_entry(name, entry), frames)
        assert results[name] == payloads(f"{name}.out"), name
        assert only_drops(counts) == as_members(drops, name), name
    assert run_as_netpes(cases, "interp") == results
    return results


@needs_kernel
def test_outputs_drops_and_faults_become_verdicts_and_named_counts():
    write("p.netil", """segment .ports push_input in push_output out, tx, pass ends
        segment .push pop push 14 upload.8
            switch 3: 0: first 1: back 2: up default: other
        first: pkt.send out
        back: pkt.send tx
        up: pkt.send pass
        other: pkt.drop unwanted
        ends""")
    with KernelXdp(compiled("p.netil"), "netvm_in") as kernel:
        frames = [ethernet(bytes([choice])) for choice in range(4)] + [ethernet(b"")]
        assert [kernel.run(frame).verdict for frame in frames] == [PASS, TX, PASS, DROP, ABORTED]
        loopback = struct.pack("I", 1)
        kernel.update("outputs", bytes(4), loopback)
        assert kernel.run(frames[0]).verdict == REDIRECT
        assert packet_counts(kernel) == {"sent_out": 2, "sent_tx": 1, "sent_pass": 1,
                                         "unwanted": 1, "packet_bounds_2": 1}


@needs_kernel
def test_inputs_tables_and_counts_keep_their_names():
    write("p.phonepl", """class Test {
        Table<u32, u32> rodata = new Table(); Table<u32, u32> packets = new Table();
        Test(NetStream loop > handle, NetStream part > handle, NetStream state > handle,
             NetStream lock > handle, NetStream tx) {}
        void handle(Packet p) {
            if (!rodata.find(1)) { rodata.put(1, 1); packets.put(2, 2); drop(sent_tx); }
            tx.put(p);
        }
    }""")
    with KernelXdp(compiled("p.phonepl"), "netvm_loop") as kernel:
        assert kernel.run(bytes(60)).verdict == DROP
        for kernel.program in "netvm_part", "netvm_state", "netvm_lock":
            assert kernel.run(bytes(60)).verdict == TX
        assert len(kernel.dump("rodata")) == len(kernel.dump("packets_2")) == 1
        counts = packet_counts(kernel)
        assert counts.pop("sent_tx") == 3 and [*counts.values()] == [1]


@needs_kernel
def test_classify_picks_the_same_outputs():
    frames = traffic.mixed(300) + [stack.data for stack in stacks(400, 1)]
    frames += [frame[:random.Random(len(frame)).randint(14, len(frame))] for frame in frames[::3]]
    frames += [frame[:30] + b"\xe0" + frame[31:] for frame in frames[:20]]
    config = side_by_side({"p": ({"program": str(CONFIGS / "classify.npfl")}, frames, [])})
    for number in range(1, 7):
        config["ports"][f"out{number}"] = {"write": f"out{number}.pcap"}
        config["links"].append(f"p.out{number} -> out{number}")
    run_config(config, "--engine", "interp")
    expected = {frame: f"sent_out{number}" for number in range(1, 7)
                for frame in payloads(f"out{number}.pcap")}
    assert len(set(expected.values())) == 6
    with KernelXdp(compiled(CONFIGS / "classify.npfl")) as kernel:
        for frame in frames:
            before = packet_counts(kernel).get(expected[frame], 0)
            kernel.run(frame)
            assert packet_counts(kernel)[expected[frame]] == before + 1, frame.hex()


@needs_kernel
def test_patterns_match_as_in_hyperscan():
    rng = random.Random(1)
    patterns = [r"ab*c", r"^a(b|cA)+$", r"[^a-c\n]\d{2,3}\.", r"c.b", r"(?:ab?){2}\x41|^1",
                r"\s\S\w?B$", r"[]a-]{3,}1", r"a{2}(c|)b+?", r"b{,2}|\W\D\n"]
    texts = [bytes(rng.choices(b"aabbc1A]B.\n -", k=rng.randrange(1, 14))) for _ in range(400)]
    texts += [b"abcA\n", b"abb\n\n", b"x12.", b"b{,2}", b"]-a1", b"aacb", bytes(900) + b"ac"]
    frames = [ethernet(struct.pack("!BxH4xBB10xHHH2x", 0x45, 28 + len(text), 64, 17, 9, 9,
                                   8 + len(text)) + text, ethertype=0x0800) for text in texts]
    rules = [f'udp.payload matches "{pattern}"{" casesensitive" * (number % 2)}'
             for number, pattern in enumerate(patterns)]
    rules += [f"{rules[0]} and not {rules[3]} or {rules[5]}", 'udp.payload contains "a\\x0aB"']
    sent = agree({f"p{number}": ({"netpfl": rule}, frames, ["out1"])
                  for number, rule in enumerate(rules)})
    assert all(0 < len(matched) < len(frames) for matched in sent.values())


@needs_kernel
def test_a_filter_longer_than_one_jump_reaches():
    hosts = " or ".join(f"ip[12:4] + {number} = {0xc6120000 + 2 * number}"
                        for number in range(1200))
    sent = agree({"long": ({"filter": hosts}, traffic.mixed(100), ["out"])})
    assert 0 < len(sent["long"]) < 100


@needs_kernel
def test_tables_start_with_their_entries_and_change_alike():
    rng = random.Random(2)
    routes = [(ipaddress.ip_network((rng.getrandbits(bits - 4), rng.randint(5, 14)), strict=False)
               if bits == 32 else ipaddress.IPv6Network((rng.getrandbits(124), rng.randint(5, 14)),
                                                        strict=False), rng.getrandbits(32))
              for bits in (32, 128) for _ in range(150)]
    write("routes.txt", "".join(f"{prefix} {value}\n" for prefix, value in routes))
    frames = [ethernet(bytes([rng.randrange(4), rng.randrange(12), rng.randrange(20)])
                       + rng.randbytes(30)) for _ in range(300)]
    changes = """u32 key = p.read(u8, 15); u32 result;
        switch (p.read(u8, 14)) {
        case 0: { result = t.put(key, p.read(u64, 20)) ? 1 : 2; }
        case 1: { result = t.remove(key) ? 3 : 4; }
        default: { result = (u32) (t.find(key) ?? 5); }
        }
        out.put(p.write(0, result));"""
    dialect = write("dialect.netil", PORTS + """
        segment .metadata .use_coprocessor lookup .use_coprocessor lookupnew ends
        segment .init push 3 copro.out lookupnew, 0  push 77 copro.out lookupnew, 6
            copro.invoke lookupnew, 1 ends
        segment .push pop
            push 15 upload.8 dup copro.out lookupnew, 0  push 1 and copro.out lookup, 0
            copro.invoke lookup, 1  copro.invoke lookupnew, 2
            push 14 upload.8 j.ne search
            copro.invoke lookup, 3  push 20 spload.32 copro.out lookup, 0  copro.invoke lookup, 2
            copro.in lookup, 1 push 8 pstore.8  copro.invoke lookup, 4
        search: copro.invoke lookup, 3
            copro.in lookup, 0 push 0 pstore.32  copro.in lookupnew, 6 push 4 pstore.32
            pkt.send out
        ends""")
    sent = agree({name: (entry, frames, ["out"]) for name, entry in {
        "exact": phonepl("exact", changes, """Table<u32, u64> t = new Table(capacity: 5);""")
        | {"coprocessors": {"t": {"entries": [{"key": 7, "value": [1, 2]},
                                              {"key": 7, "value": [3, 4]}]}}},
        "cache": phonepl("cache", changes.replace(
            "default:", "case 2: { result = t.update(key, 8) ? (u32) (t.peek(key) ?? 0) : 6; } "
            "default:"), "Cache<u32, u64> t = new Cache(capacity: 50);"),
        "routes": phonepl("routes", """out.put(p.write(0, r.find(p.read(Ip4, 16)) ?? 1)
                                                .write(4, r.find(p.read(Ip6, 16)) ?? 1));""",
                          'Routes r = new Routes(file: "routes.txt");'),
        "fixed": phonepl("fixed", "out.put(p.write(0, t.find(p.read(u8, 15)) ?? 1));",
                         "Table<u32, u32> t = new Table();")
        | {"coprocessors": {"t": {"entries": [{"key": key, "value": 9} for key in (3, 4)]}}},
        "dialect": {"program": dialect},
    }.items()})
    assert {frame[3] for frame in sent["exact"]} >= {1, 2, 3, 4, 5}
    assert len({frame[:4] for frame in sent["routes"]}) > 20


@needs_kernel
def test_the_nat_has_a_program_for_each_input_and_one_state():
    outwards = [frame for frame in traffic.mixed(200) if frame[12:15] == b"\x08\x00\x45"
                and frame[23] in (6, 17) and frame[20] == 0x40]
    config = side_by_side({"nat": ({"program": str(ROOT / "examples/phonepl/nat.phonepl")},
                                   outwards, [])})
    config["links"] = ["nat_file -> nat.inside", "nat.outside -> nat_file"]
    run_config(config, "--engine", "interp")

    def reply(frame):
        return frame[:26] + frame[30:34] + frame[26:30] + frame[36:38] + frame[34:36] + frame[38:]

    with KernelXdp(compiled(config["pes"]["nat"]["program"]), "netvm_inside") as kernel:
        translated = [kernel.run(frame).data for frame in outwards]
        assert translated == payloads("nat.out") != outwards
        assert len(kernel.dump("port_of")) == len({frame[34:36] for frame in translated}) > 20
        kernel.program = "netvm_outside"
        assert [kernel.run(reply(frame)).data for frame in translated] == [*map(reply, outwards)]


@needs_kernel
def test_the_tutorials_limiter_and_a_cache_follow_the_kernels_clock():
    tutorial = (ROOT / "docs" / "tutorial.md").read_text()
    source = tutorial[tutorial.index("// Lets each IPv4"):].split("```")[0]
    entry = {"program": write("limiter.phonepl", source), "params": {"rate": 1, "burst": 3}}
    frame = next(frame for frame in traffic.mixed(9) if frame[12:14] == b"\x08\x00")
    forgetful = phonepl("forgetful", "if (t.find(1)) drop(known); t.put(1, 1); out.put(p);",
                        "Cache<u32, u32> t = new Cache(timeout: 1);")
    with KernelXdp(compile_entry("limiter", entry)) as limiter, \
            KernelXdp(compile_entry("forgetful", forgetful)) as cache:
        assert [limiter.run(frame).verdict for _ in range(5)] == [PASS] * 3 + [DROP] * 2
        assert [cache.run(frame).verdict for _ in range(2)] == [PASS, DROP]
        time.sleep(2.01)
        assert [limiter.run(frame).verdict, cache.run(frame).verdict] == [PASS, PASS]


@needs_kernel
def test_a_program_with_state_takes_one_packet_at_a_time():
    entry = phonepl("count", "for (var i : 0 .. 20) total++; seen++; out.put(p.write(0, total));",
                    "u32 total = 5; Counter seen;")
    with KernelXdp(compile_entry("count", entry)) as kernel:
        def flood(cpu):
            os.sched_setaffinity(0, {cpu})
            kernel.nanoseconds(bytes(60), 20000)

        threads = [threading.Thread(target=flood, args=[cpu]) for cpu in [*kernel.cpus][:2]]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        total = kernel.run(bytes(60)).data[:4]
        passed, = struct.unpack_from("Q", kernel.lookup(".bss", bytes(4)))
        assert passed > 19000 * len(threads) and total == struct.pack("!I", 5 + 20 * passed)


@needs_kernel
def test_the_budget_ends_a_loop_at_the_same_round():
    source = PORTS + """segment .metadata .datamem_size 4 ends
        segment .push pop push 14 upload.8 j.eq report
        again: push 0 umload.32 inc1 push 0 mstore.32 jump again
        report: push 0 umload.32 push 0 pstore.32 pkt.send out ends"""
    frames = [ethernet(b"\1"), ethernet(b"\0")]
    [report] = agree({"p": ({"program": write("p.netil", source)}, frames, ["out"])})["p"]
    assert int.from_bytes(report[:4], "big") > 100000


@needs_kernel
def test_frames_that_the_kernel_cannot_hold_are_counted():
    entry = phonepl("p", "if (p.length() < 100) out.put(p.subpacket(50)); "
                         "else out.put(new Packet(p.substring(0, p.length()), p));")
    sent, counts = run_in_kernel(compile_entry("p", entry), [bytes(60), bytes(64), bytes(3000)])
    assert (sent, counts) == ([bytes(14)], {"too_short": 1, "sent_out": 1, "no_buffer_3": 1})


@needs_kernel
@pytest.mark.skipif(not shutil.which("bpftool"), reason="bpftool is not installed")
def test_ip_link_attaches_an_object_and_bpftool_names_its_counts(lab):
    host = lab.host("veth", "192.0.2.2/24")
    lab.middle.configure("veth", "192.0.2.1/24")
    lab.middle.run(f"ip link set veth xdp obj {compile_entry('p', {'filter': 'arp or less 200'})}"
                   " sec xdp")
    assert host.reaches("192.0.2.1") and not host.reaches("192.0.2.1", "-s 300 -W 0.1")
    number = lab.middle.link("veth")["xdp"]["prog"]["id"]
    assert "line_num:1 " in host.run(f"bpftool prog dump xlated id {number} linum")
    maps = json.loads(host.run(f"bpftool -j prog show id {number}"))["map_ids"]
    [packets] = [map_id for map_id in maps
                 if json.loads(host.run(f"bpftool -j map show id {map_id}"))["name"] == "packets"]
    [entry] = json.loads(host.run(f"bpftool map dump id {packets}"))
    assert all(sum(cpu["value"][name] for cpu in entry["values"]) > 0
               for name in ("sent_out", "no_match"))


def test_what_cannot_run_in_the_kernel_is_refused_with_its_line():
    def netil(name, push, rest=""):
        return write(f"{name}.netil", f"{PORTS}segment .push\n{push} ends\n{rest}")

    for path, message in [
        (CONFIGS / "pace.netil", "pace.netil:12: XDP cannot run a timer handler"),
        (CONFIGS / "sessions.netil", "XDP cannot run a pull handler"),
        (netil("copy", "pkt.senddup out"), "copy.netil:3: XDP cannot send a copy of a packet"),
        (netil("meter", "copro.invoke m, 0", "segment .metadata .use_coprocessor m: meter, "
               "rate: 1000, burst: 1000 ends"), "meter.netil:3: XDP cannot run the operation"),
        (phonepl("twice", "out.put(p); out.put(p);")["program"],
         "twice.phonepl:3: XDP cannot send"),
        (phonepl("clear", "t.clear();", "Table<u32, u32> t = new Table();")["program"],
         "clear.phonepl:3: XDP cannot clear a table"),
        (netil("dice", "ret", "segment .init rnd ends"),
         "dice.netil:4: for XDP the init handler runs in the compiler, and cannot draw"),
        (write("word.npfl", '\ntcp.payload matches "\\bGET"'),
         'word.npfl:2: XDP cannot match "\\b" in the pattern "\\bGET"'),
        (write_config(alone({"filter": "ip"}) | {"pes": {"pe": {"filter": "ip"},
                                                         "more": {"filter": "arp"}}}),
         "one NetPE, and this config has 2"),
    ]:
        assert message in refusal("compile", path, "--target", "xdp", "-o", "x.o")
    assert "the same for every target" in netvm(
        "compile", "dice.netil", "--target", "xdp", "--emit", "ir", "-o", "x.o", status=2).stderr
    assert not os.path.exists("x.o")
