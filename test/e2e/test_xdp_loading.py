"""Reading eBPF objects: the choice of program, relocations, and what is refused."""

import os
import random
import struct
import subprocess
from pathlib import Path

import pytest

from ebpf_assembly import assemble, instruction, write_object
from kernel_xdp import compile_xdp
from pcaps import payloads, write_pcap
from support import FORWARD, NETVM, TIMEOUT, netvm, refusal, write, write_config
from xdp_rig import build, declare, needs_clang

PASSING = "mov %r0, 2; exit"


def program(name, body, section="xdp"):
    return f'SEC("{section}") int {name}(struct xdp_md *context) {{ {body} }}\n'


def marking(name, mark, section="xdp"):
    return program(name, f"*(__u8 *)(long)context->data = {mark}; return XDP_PASS;", section)


def output(path, *options, frame=bytes(14)):
    netvm("run", path, "-r", write_pcap("in.pcap", [frame]), "-w", "out.pcap", "--engine", "interp",
          *options)
    return payloads("out.pcap")[0]


@needs_clang
def test_the_choice_of_program(tmp_path):
    several = build(tmp_path, "several", marking("one", 1) + marking("two", 2, "mine")
                    + marking("three", 3))
    assert [output(several, "--entry", name)[0] for name in ("three", "mine")] == [3, 2]
    assert "or --entry; there are one, two, three" in refusal("check", several)
    assert "several programs" in refusal("check", several, "--entry", "xdp")
    assert "did you mean 'three'" in refusal("check", several, "--entry", "thre")
    assert "only an XDP object" in refusal("check", FORWARD["program"], "--entry", "one")
    netvm("check", build(tmp_path, "beside", marking("one", 1) + marking("other", 2, "tc")))
    assert "runs as XDP" in netvm("check", build(tmp_path, "tc", marking("one", 1, "tc"))).stderr
    plain = compile_xdp(write("plain.c", "int plain(void *c) { return 2; }"), "PLAIN.O", "-g0")
    assert "send pass" in netvm("compile", plain, "--emit", "ir", "-o", "-").stdout.decode()
    assert "netvm" in netvm("compile", plain, "--emit", "asm", "-o", "-").stdout.decode()


RELOCATED = """
#define RELOCATED __attribute__((preserve_access_index))
struct xdp_md___mine { __u32 ingress_ifindex, data; } RELOCATED;
struct ethhdr { __u8 to[6], from[6]; __u16 type; } RELOCATED;
struct udphdr { __u16 dest; } RELOCATED;
SEC("xdp") int relocated(struct xdp_md___mine *context) {
    ((struct ethhdr *)(long)context->data)->type = context->ingress_ifindex;
    return XDP_PASS;
}
extern int bpf_xdp_metadata_rx_hash(void *, void *, void *) __ksym;
extern unsigned LINUX_KERNEL_VERSION __kconfig;
static __noinline int again(int n) { return n > 1 ? again(n - 1) ^ again(n - 2) : n; }
"""
REFUSED = {
    "return bpf_get_current_pid_tgid();": "the helper bpf_get_current_pid_tgid is not supported",
    "return ((long (*)(void))9999)();": "helper number 9999 is not supported",
    "return bpf_xdp_metadata_rx_hash(context, 0, 0);":
        "'bpf_xdp_metadata_rx_hash' is not defined in the object, and the kernel's functions",
    "return LINUX_KERNEL_VERSION;": "'LINUX_KERNEL_VERSION' is not defined in the object",
    "return ((struct udphdr *)(long)context->data)->dest;":
        "the CO-RE relocation for a field's offset in 'udphdr' is not supported",
}


@needs_clang
def test_relocations_are_applied_or_refused_by_name_and_line(tmp_path):
    source = RELOCATED + "".join(program(f"p{i}", body) for i, body in enumerate(REFUSED))
    path = build(tmp_path, "x", source + program("recursive", "return again(context->data);"))
    lines = Path("x.c").read_text().splitlines()
    assert output(path, "--entry", "relocated") == bytes(12) + b"\x01\x00"
    cases = [(f"p{i}", *case) for i, case in enumerate(REFUSED.items())]
    for entry, code, message in [*cases, ("recursive", "int again", "recursion is not supported")]:
        [line] = [number for number, text in enumerate(lines, 1) if code in text]
        assert f"x.c:{line}: {message}" in refusal("check", path, "--entry", entry)


@needs_clang
def test_definitions_that_are_refused(tmp_path):
    sockets = declare("sockets", "XSKMAP", 4, "__u32", "__u32")
    using = program("one", "return bpf_redirect_map(&sockets, 0, 0);")
    path = build(tmp_path, "x", sockets + using + marking("two", 2))
    message = "the map 'sockets' is of type xskmap, which is not supported"
    assert f"x.c:4: {message}" in refusal("check", path, "--entry", "one")
    assert message in refusal("check", path, "--entry", "two")
    for source, options, message in [
            (sockets, ["-g0"], "compile with -g"), ("", ["-target", "bpfeb"], "big-endian"),
            ('int old[5] SEC("maps");', [], "struct bpf_map_def"),
            ("int number, *pointer = &number;", [], "starts as a pointer to 'number'")]:
        assert message in refusal("check", build(tmp_path, "y", source + marking("p", 1), *options))


@needs_clang
def test_a_sound_program_gets_no_warning(tmp_path):
    maps = "".join(declare(f"m{i}", "HASH", 1, "__u32", "__u32") for i in range(12))
    lookups = " + ".join(f"!bpf_map_lookup_elem(&m{i}, &key)" for i in range(12))
    path = build(tmp_path, "x", maps + program("p", f"__u32 key = 0; return {lookups};"))
    assert netvm("check", path).stderr == ""


def chain_of_calls(depth, calls):
    return "".join(f"f{n}: " + f"call local f{n + 1};" * calls + "exit;" for n in range(depth)) + (
        f"f{depth}: {PASSING}")


@pytest.mark.parametrize("code, message", [
    (instruction(0xFF) + assemble(PASSING), "instruction 0: the instruction with opcode 0xff"),
    (instruction(0xB7, dst=11) + assemble(PASSING), "opcode 0xb7 is not one of RFC 9669"),
    (instruction(0x20) + assemble(PASSING), "LD_ABS"),
    (instruction(0xE5) + assemble(PASSING), "may_goto"),
    (instruction(0x18, src=5, value=3) + instruction(0) + assemble(PASSING), "map does not exist"),
    (assemble("mov %r0, 0; mov %r10, 0; exit"), "instruction 1: r10, the frame pointer"),
    (assemble("ja +1; exit"), "the jump leads outside its function"),
    (assemble("ja +1; lddw %r0, 1; exit"), "instruction 2: the instruction with opcode 0x00"),
    (assemble("mov %r0, 2"), "runs past its end"),
    (assemble("call local +9; exit"), "the call leads outside the code"),
    (assemble("call %r1; exit"), "a call through a pointer"),
    (assemble(chain_of_calls(8, 1)), "deeper than the limit of 8 frames"),
    (assemble(chain_of_calls(7, 9)), "longer than the limit of 262144 instructions"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_code_that_is_refused(code, message):
    assert message in refusal("check", write_object("x.o", code))


def test_settings_that_are_refused():
    path = write_object("x.o", assemble(PASSING))
    for entry, message in [
            ({"program": path, "interfaces": {"pass": 2}}, "interfaces.pass: every XDP program"),
            ({"program": path, "interfaces": {"a": 2, "b": 2}}, "interfaces.b: 'a' has this index"),
            ({"program": path, "interfaces": {"a": "eth0"}}, "interfaces.a: expected the index"),
            ({**FORWARD, "entry": "main"}, "entry: it is only for an XDP object")]:
        config = {"ports": {}, "pes": {"x": entry}, "links": []}
        assert f"pes.x.{message}" in refusal("check", write_config(config))


@needs_clang
def test_a_damaged_object_is_refused_or_runs_but_never_crashes(tmp_path):
    whole = compile_xdp(Path(__file__).parent / "xdp/helpers.bpf.c", "whole.o")
    contents = whole.read_bytes()
    for damaged, message in (b"", "not an ELF object"), (contents[:-1], "the object is damaged"):
        Path("x.o").write_bytes(damaged)
        assert message in refusal("check", "x.o")
    start, count = struct.unpack_from("<40xQ12xH", contents)
    sections = [struct.unpack_from("<I20xQQ", contents, start + 64 * i) for i in range(count)]
    names = sections[struct.unpack_from("<62xH", contents)[0]][1]
    parts = [(start, 64 * count)] + [
        (offset, size) for name, offset, size in sections
        if size and b"debug" not in contents[names + name:].partition(b"\0")[0]]
    rng, statuses = random.Random(8), set()
    for _ in range(int(os.environ.get("NETVM_RANDOM_ROUNDS", 25))):
        damaged = bytearray(contents)
        for offset, size in rng.choices(parts, k=2):
            damaged[offset + rng.randrange(size)] = rng.choice([0, 1, 255, rng.randrange(256)])
        Path("x.o").write_bytes(damaged)
        result = subprocess.run([NETVM, "check", "x.o"], capture_output=True, timeout=TIMEOUT)
        assert result.returncode == 0 or result.stderr.splitlines()[-1].startswith(b"x.o: ")
        statuses.add(result.returncode)
    assert statuses == {0, 1}
