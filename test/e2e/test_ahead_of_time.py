"""Objects from `netvm compile --target`: where they run, and what happens where they cannot."""

import os
import platform
import random
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import pytest

import netil_generator
import phonepl_model
import support
from foreign import needs_aarch64, run_on_aarch64, side_by_side, start_runner
from kernel_xdp import compile_xdp
from pcaps import payloads, write_pcap
from support import (CONFIGS, NETVM, Running, ctl, live_stats, netvm, read_stats, refusal,
                     run_config, write, write_config)
from test_netil_random import random_packets
from traffic import mixed

HOST = platform.machine()
OTHER = "aarch64" if HOST == "x86_64" else "x86_64"
FRAMES = mixed(300)
SEEDS = range(int(os.environ.get("NETVM_TEST_SEEDS", 1)))
LIMITER = {"use": "rate_limiter", "params": {"packets_per_second": 1000}}
THREE_WAYS = """segment .push pop push 13 upload.8 push 3 mod switch 2: 0: a 1: b default: c
    a: pkt.send x b: pkt.send y c: pkt.send z ends"""
TWO_XDP_PROGRAMS = """unsigned seen;
    __attribute__((section("xdp"))) int drop(void *context) { return 1; }
    __attribute__((section("xdp"))) int count(void *context) { return 1 + seen++ % 2; }"""


@pytest.fixture
def appliance(monkeypatch):
    """Returns a function that switches to a netvm with no compiler."""
    def switch():
        os.makedirs("appliance/bin")
        os.symlink(CONFIGS, "appliance/configs")
        monkeypatch.setattr("support.NETVM", os.path.abspath(shutil.copy(NETVM, "appliance/bin")))
    return switch


def replay(program, *options, **more):
    """Returns the frames sent, the drops, the engine, and stderr."""
    write_pcap("in.pcap", FRAMES)
    result = netvm("run", program, "-r", "in.pcap", "-w", "out.pcap", "--stats", "stats.json",
                   *options, **more)
    stats = read_stats()
    return payloads("out.pcap"), stats["drops"], stats["pes"]["program"]["engine"], result.stderr


def compiled(program, target=HOST, path="program.o"):
    netvm("compile", program, "--target", target, "-o", path)
    return path


def engines(stats):
    return {name: pe["engine"] for name, pe in stats["pes"].items()}


def rewrite_notes(path, change):
    """Changes the section .netvm in place, and renews the checksum as the manual describes it."""
    data = bytearray(Path(path).read_bytes())
    table, = struct.unpack_from("<Q", data, 40)
    start, size = struct.unpack_from("<QQ", data, table + 2 * 64 + 24)
    data[start:start + size] = change(data[start:start + size])
    struct.pack_into("<I", data, start + 4, zlib.crc32(data[:start + 4] + data[start + 8:]))
    Path(path).write_bytes(data)


def test_an_object_of_each_language_runs_with_no_compiler(appliance):
    sources = [CONFIGS / "hop.netil", CONFIGS / "vlan_pop.phonepl",
               write("web.npfl", 'ethernet.type == 0x806 returnpacket on port 1')]
    objects = [compiled(source, path=f"{i}.o") for i, source in enumerate(sources)]
    expected = [replay(source, "--engine", "interp") for source in sources]
    appliance()
    for path, (sent, drops, *_) in zip(objects, expected):
        assert replay(path)[:3] == (sent, drops, "object") and sent
    assert "the compiler is missing" in refusal("run", sources[0], "-r", "in.pcap", "-w", "o.pcap")


@pytest.mark.parametrize("failure, message", [
    ("echo no room >&2", "the compiler failed: no room"), ("echo ELF", "is damaged")])
def test_a_failure_of_the_compiler_is_not_cached(appliance, failure, message):
    """A process that was started with SIGCHLD ignored gets no exit status."""
    appliance()
    compiler = Path(write("appliance/bin/netvm-jit", f"""#!/bin/sh
        [ -e mended ] && exec '{Path(NETVM).with_name("netvm-jit")}'
        {failure}; exit 1"""))
    compiler.chmod(0o755)
    arguments = ["compile", CONFIGS / "forward.netil", "-o", "program.o"]
    assert message in refusal(*arguments, prefix=["env", "--ignore-signal=CHLD"])
    write("mended", "")
    netvm(*arguments)


def test_an_xdp_object_keeps_its_entry_and_its_maps(appliance):
    source = compile_xdp(write("two.c", TWO_XDP_PROGRAMS), "two.o")
    expected = replay(source, "--entry", "count", "--engine", "interp", "--maps", "expected.json")
    netvm("compile", source, "--entry", "count", "--target", HOST, "-o", "native.o")
    netvm("compile", "native.o", "--target", OTHER, "-o", "other.o")
    assert "has no bytecode" in refusal("compile", source, "--entry", "count", "-o", "a.nvm")
    appliance()
    for path, engine in ("native.o", "object"), ("other.o", "interp"):
        assert replay(path, "--maps", "maps.json")[:3] == (FRAMES[1::2], expected[1], engine)
        assert Path("maps.json").read_text() == Path("expected.json").read_text()


def test_an_object_fits_the_usual_links_and_says_when_it_does_not(appliance):
    compiled(write("three.netil", THREE_WAYS))
    appliance()
    write_pcap("in.pcap", FRAMES)
    wirings = {"apart": "abc", "merged": "aaa", "partly": "aab"}
    for source in {"read": "in.pcap"}, {"generate": {"count": 10}}:
        config = {"ports": {}, "pes": {}, "links": []}
        for name, places in wirings.items():
            config["pes"][name] = {"program": "program.o"}
            config["ports"][f"{name}_in"] = source
            config["ports"] |= {f"{name}_{p}": {"write": f"{name}_{p}.pcap"} for p in places}
            config["links"] += [f"{name}_in -> {name}", *(
                f"{name}.{output} -> {name}_{place}" for output, place in zip("xyz", places))]
        result = netvm("run", write_config(config), "--stats", "stats.json")
        assert engines(read_stats()) == {"apart": "object", "merged": "object", "partly": "interp"}
        assert ("'partly' is interpreted, which is slower: program.o: it has no code for these "
                "links and settings; compile the config") in result.stderr
        if "read" in source:
            assert payloads("merged_a.pcap") == FRAMES
            assert payloads("apart_a.pcap") == [f for f in FRAMES if f[13] % 3 == 0]
    assert "'partly' would not run precompiled" in netvm("check", "config.json").stderr


def test_a_config_of_stock_functions_runs_and_reloads_with_no_compiler(appliance):
    def config(vlan):
        return {"ports": {"port": {"generate": {"rate": 2000, "flows": 50}}},
                "pes": {"udp": {"filter": "udp"}, "limit": LIMITER,
                        "tag": {"use": "vlan_push", "params": {"vlan": vlan}, "lcores": [0, 1]}},
                "links": ["port -> udp -> limit -> tag -> port"],
                "runtime": {"code": "code.o", "idle_sleep_us": 1000}}

    assert "runtime.code: code.o: cannot read" in refusal("run", write_config(config(5)))
    netvm("compile", "config.json", "-o", "code.o")
    netvm("compile", "config.json", "--set", "pes.tag.params.vlan=6", "-o", "next.o")
    assert " T limit_push" in subprocess.check_output(["nm", "code.o"], text=True)
    assert "name it there" in refusal("check", "code.o")
    assert "also an input" in refusal("run", "config.json", "--stats", "code.o")
    appliance()
    precompiled = dict.fromkeys(["udp", "limit", "tag"], "object")
    with Running(config(5)) as run:
        support.wait_for(lambda: live_stats()["totals"]["sent"])
        assert engines(live_stats()) == precompiled
        write_config(config(6))
        ctl("reload")
        assert engines(live_stats()) == precompiled | {"tag": "interp"}
        os.replace("next.o", "code.o")
        ctl("reload")
    assert engines(run.stats) == precompiled
    assert "code.o: it has no code for this NetPE as it is now" in run.log.read_text()


def test_code_that_cannot_run_here_gives_way_to_the_program_it_carries(appliance):
    source = CONFIGS / "macswap.netil"
    sent, *_ = replay(source, "--engine", "interp")
    compiled(source, OTHER, "other.o")
    compiled(source, path="old.o")
    interface = 8 + 4 + len(HOST) + 4 + len(netvm("--version").stdout.split()[1]) + 4
    # A later release may also lay out the list of images otherwise.
    rewrite_notes("old.o", lambda n: n[:interface] + b"?" + n[interface + 1:-60] + b"\xff" * 60)
    cases = [("other.o", {}, f"other.o: its code is for {OTHER}, and this host is {HOST}"),
             ("old.o", {}, "old.o: its code is for another build of netvm")]
    if HOST == "x86_64":
        without_avx2 = {"env": os.environ | {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2"}}
        cases.append((compiled(source, "x86_64-v3"), without_avx2, "and this CPU lacks AVX"))
    result = replay("other.o")
    assert result[:3] == (sent, {}, "jit") and "is compiled anew: other.o" in result[3]
    appliance()
    for path, options, cause in cases:
        result = replay(path, **options)
        assert result[:3] == (sent, {}, "interp") and cause in result[3]
        assert cause in netvm("check", path, **options).stderr


def test_a_damaged_object_is_refused():
    good = Path(compiled(CONFIGS / "macswap.netil")).read_bytes()
    rng = random.Random(1)
    for at in [18, 40, 60, 100, len(good) - 1, *rng.sample(range(len(good)), 5)]:
        for bad in good[:at], good[:at] + bytes([good[at] ^ 16]) + good[at + 1:]:
            Path("bad.o").write_bytes(bad)
            assert refusal("check", "bad.o").startswith("bad.o: ")
    Path("bad.o").write_bytes(good[:100] + b"\xcc" + good[101:])
    assert "bad.o: the object is damaged: its checksum is wrong" in refusal("check", "bad.o")
    rewrite_notes("program.o", lambda notes: b"\2" + notes[1:])
    assert "has version 2; this netvm reads version 1" in refusal("check", "program.o")
    subprocess.run(["cc", "-c", write("plain.c", "int x;")], check=True)
    assert "needs clang -target bpf" in refusal("check", "plain.o")


def test_what_cannot_be_compiled_or_changed_is_refused():
    source = shutil.copy(CONFIGS / "tee.phonepl", ".")
    config = {"ports": {"port": {"generate": {}}}, "links": ["port -> tee.out0 -> port"],
              "pes": {"tee": {"program": source}}}
    assert "also an input" in refusal(
        "compile", write_config(config), "--target", HOST, "-o", source)
    assert "only to an object" in netvm("compile", "config.json", "-o", "a.nvm", status=2).stderr
    compiled(CONFIGS / "forward.netil", "xdp", "xdp.o")
    assert "runtime.code: xdp.o: this is an XDP object" in refusal(
        "check", "config.json", "--set", "runtime.code=xdp.o")
    config["pes"]["tee"] = {"program": compiled(source), "params": {"outputs": 3}}
    assert "pes.tee.params: an object has its parameters built in" in refusal(
        "check", write_config(config))


def check_against_the_interpreter(cases, **options):
    config = side_by_side(cases)
    drops = run_config(config, "--engine", "interp")["drops"]
    expected = {name: payloads(f"{name}.out") for name in cases}
    assert run_on_aarch64(config, **options) == (expected, drops)
    return expected


@needs_aarch64
def test_aarch64_code_agrees_with_the_interpreter_in_every_language():
    # So many cases make a jump table, which the linker must relocate.
    table = " ".join(f"{n}: c{n}" for n in range(40))
    bodies = " ".join(f"c{n}: push {n} upload.8 push {n + 1} pstore.8 pkt.send out"
                      for n in range(40))
    jumps = f"segment .push pop push 19 upload.8 switch 40: {table} default: c0 {bodies} ends"
    entries = {
        "hop": {"program": str(CONFIGS / "hop.netil")},
        "jumps": {"program": write("jumps.netil", jumps)},
        "tcpdump": {"filter": "tcp port 80 or (ip6 and len > 200) or vlan"},
        "tag": {"use": "vlan_push", "params": {"vlan": 7}},
        "untag": {"use": "vlan_pop"},
    }
    cases = {name: (entry, FRAMES, ["out"]) for name, entry in entries.items()}
    cases["netpfl"] = ({"netpfl": "udp.dport == 53 or ipv6 returnpacket on port 1"}, FRAMES,
                       ["out1"])
    cases["tee"] = ({"use": "tee", "params": {"outputs": 3}}, FRAMES, ["out0", "out1", "out2"])
    assert all(check_against_the_interpreter(cases).values())
    listing = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", "foreign.o"], text=True)
    assert "<jumps_push>:" in listing and "\tbr\t" in listing and "\tadrp\t" not in listing


@needs_aarch64
@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_on_aarch64(seed):
    rng = random.Random(f"aarch64 {seed}")
    cases = {}
    for name in (f"netil{index}" for index in range(14)):
        source = netil_generator.source(netil_generator.Generator(rng).program())
        cases[name] = ({"program": write(f"{name}.netil", source)}, random_packets(rng),
                       ["out", "other"])
    source, _ = phonepl_model.random_program(rng, cases=8)
    frames = [rng.randbytes(rng.choice([1, 60, 250, 2040]) + rng.randrange(40)) for _ in range(99)]
    cases["phonepl"] = ({"program": write("random.phonepl", source)}, frames, ["out"])
    newer = {"target": "aarch64-v8.1", "cpu": "max"} if seed % 2 == 0 else {}
    assert sum(map(len, check_against_the_interpreter(cases, **newer).values())) > 100


@needs_aarch64
def test_an_arm_cpu_without_atomics_is_noticed():
    config = side_by_side({"pe": (support.FORWARD, FRAMES[:1], ["out"])})
    result = start_runner(config, "aarch64-v8.1", "cortex-a53")
    assert b"its code is for aarch64-v8.1, and this CPU lacks LSE atomics" in result.stderr
