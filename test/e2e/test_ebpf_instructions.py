"""The instructions of RFC 9669: against a model, the public suite, and the kernel."""

import operator
import os
import random
import re
import struct
from pathlib import Path

import pytest

import kernel_xdp
from ebpf_assembly import ARITHMETIC, JUMPS, assemble, kernel_version, write_object
from foreign import needs_aarch64, run_on_aarch64, side_by_side
from pcaps import payloads
from support import on_both_engines, run_config
from xdp_rig import needs_kernel

CONFORMANCE = os.environ.get("NETVM_BPF_CONFORMANCE")
SEEDS = int(os.environ.get("NETVM_TEST_SEEDS", 6))
EDGES = [0, 1, 2, 31, 32, 63, 64, 0x80, 0x8000, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1,
         2**63, 2**64 - 7, 2**64 - 1, 0x0123456789ABCDEF, 0xFEDCBA9800000000]
CONSTANTS = [0, 1, -1, 37, -2**31]


def config_of(programs):
    """`programs` maps names to code and frames."""
    return side_by_side({name: ({"program": write_object(f"{name}.o", code)}, frames, ["pass"])
                         for name, (code, frames) in programs.items()})


def outputs_of(programs, engine):
    assert run_config(config_of(programs), "--engine", engine)["drops"] == {}
    return {name: payloads(f"{name}.out") for name in programs}


def signed(value, bits):
    value %= 2**bits
    return value - 2**bits * (value >> bits - 1)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def computed(name, a, b, bits):
    if name in ("sdiv", "smod", "arsh"):
        a, b = signed(a, bits), signed(b, bits)
    else:
        a, b = a % 2**bits, b % 2**bits
    name = {"sdiv": "div", "smod": "mod", "arsh": "rsh"}.get(name, name)
    return {"add": a + b, "sub": a - b, "mul": a * b, "or": a | b, "and": a & b, "xor": a ^ b,
            "div": quotient(a, b), "mod": a - b * quotient(a, b), "lsh": a << b % bits,
            "rsh": a >> b % bits, "neg": -a, "mov": b}[name] % 2**bits


def holds(name, a, b, bits):
    if name == "jset":
        return bool(a & b & 2**bits - 1)
    if name.startswith("js"):
        return getattr(operator, name[2:])(signed(a, bits), signed(b, bits))
    return getattr(operator, name[1:])(a % 2**bits, b % 2**bits)


def in_memory(name, old, value, expected, bits):
    """What an atomic operation leaves in eight bytes, of which it may use four."""
    mask = 2**bits - 1
    if name == "cmpxchg":
        new = value if old & mask == expected & mask else old
    else:
        new = value if name == "xchg" else computed(name, old, value, bits)
    return old & ~mask | new & mask


def operation_cases():
    """Pairs of code, which gets a in r0 and b in r2, and of what it must leave in r0."""
    for bits, suffix in (64, ""), (32, "32"):
        for source in "%r2", *CONSTANTS:
            def pick(b, source=source):
                return b if source == "%r2" else source
            for name in ARITHMETIC:
                yield (f"{name}{suffix} %r0, {source}",
                       lambda a, b, n=name, w=bits, pick=pick: computed(n, a, pick(b), w))
            for name in JUMPS:
                yield (f"mov %r3, %r0; mov %r0, 1; {name}{suffix} %r3, {source}, +1; mov %r0, 0",
                       lambda a, b, n=name, w=bits, pick=pick: holds(n, a, pick(b), w))
        for name in "add", "or", "and", "xor", "xchg", "cmpxchg":
            fetch = "" if "xchg" in name else "fetch"
            start = "stxdw [%r10-8], %r0; mov %r0, 1; lock"
            end = f"{name}{suffix} [%r10-8], %r2"
            for prefix in {"", fetch}:
                yield (f"{start} {prefix} {end}; ldxdw %r0, [%r10-8]",
                       lambda a, b, n=name, w=bits: in_memory(n, a, b, 1, w))
            yield (f"{start} {fetch} {end}" + "; mov %r0, %r2" * (name != "cmpxchg"),
                   lambda a, b, w=bits: a % 2**w)
    for size, bits in ("b", 8), ("h", 16), ("w", 32), ("dw", 64):
        stored = "stxdw [%r10-8], %r0"
        yield f"{stored}; ldx{size} %r0, [%r10-8]", lambda a, b, w=bits: a % 2**w
        yield (f"{stored}; stx{size} [%r10-8], %r2; ldxdw %r0, [%r10-8]",
               lambda a, b, w=bits: a >> w << w | b % 2**w)
        yield (f"{stored}; st{size} [%r10-8], -2; ldxdw %r0, [%r10-8]",
               lambda a, b, w=bits: a >> w << w | -2 % 2**w)
        if bits < 64:
            for code in f"{stored}; ldxs{size} %r0, [%r10-8]", f"movsx{bits}64 %r0, %r0":
                yield code, lambda a, b, w=bits: signed(a, w) % 2**64
        if bits < 32:
            yield f"movsx{bits}32 %r0, %r2", lambda a, b, w=bits: signed(b, w) % 2**32
        if bits > 8:
            yield f"le{bits} %r0", lambda a, b, w=bits: a % 2**w
            for name in "be", "bswap":
                yield (f"{name}{bits} %r0",
                       lambda a, b, w=bits: int.from_bytes(a.to_bytes(8, "little")[:w // 8], "big"))
    yield "ja32 +1; mov %r0, 0; lddw %r3, 0x8000000180000001; xor %r0, %r3", (
        lambda a, b: a ^ 0x8000000180000001)


def operation_programs():
    """Operands come from the packet, so that the compiler cannot work the results out."""
    cases = list(operation_cases())
    for first in range(0, len(cases), 128):
        group = cases[first:first + 128]
        lines = [f"ldxdw %r0, [%r6]; ldxdw %r2, [%r6+8]; {code}; stxdw [%r6+{16 + 8 * i}], %r0"
                 for i, (code, _) in enumerate(group)]
        frames = [struct.pack("<QQ", a, b) + bytes(8 * len(group)) for a in EDGES for b in EDGES]
        yield f"p{first}", group, (
            assemble("\n".join(["ldxw %r6, [%r1]", *lines, "mov %r0, 2; exit"])), frames)


def assert_as_model(run):
    programs = list(operation_programs())
    outputs = run({name: program for name, _, program in programs})
    for name, group, (_, frames) in programs:
        assert len(outputs[name]) == len(frames)
        for frame in outputs[name]:
            a, b, *results = struct.unpack(f"<{len(frame) // 8}Q", frame)
            wrong = [code for (code, model), result in zip(group, results) if result != model(a, b)]
            assert not wrong, (hex(a), hex(b))


@on_both_engines
def test_each_operation_on_edge_values(engine):
    assert_as_model(lambda programs: outputs_of(programs, engine))


@needs_aarch64
def test_each_operation_on_aarch64():
    assert_as_model(lambda programs: run_on_aarch64(config_of(programs))[0])


@on_both_engines
def test_calls_keep_the_callers_registers_and_stack(engine):
    """Each of eight frames adds its own r6 and stack word once the deeper ones have returned."""
    levels = "".join(
        f"f{n}: mov %r6, {n}; stdw [%r10-512], {n << 8}; call local f{n + 1}; "
        "ldxdw %r1, [%r10-512]; add %r0, %r1; add %r0, %r6; exit\n" for n in range(1, 7))
    code = assemble(f"ldxw %r6, [%r1]; call local f1; stxdw [%r6], %r0; mov %r0, 2; exit\n{levels}"
                    "f7: mov %r0, %r6; or %r0, %r9; stdw [%r10-512], -1; exit")
    assert outputs_of({"calls": (code, [bytes(14)] * 2)}, engine) == {
        "calls": [struct.pack("<Q6x", 21 * 257)] * 2}


def read_conformance_case(path):
    parts = re.split(r"^-- (.*)\n", re.sub("#.*", "", path.read_text()), flags=re.M)
    sections = dict(zip(parts[1::2], parts[2::2]))
    return (assemble(sections["asm"]), bytes.fromhex(sections.get("mem", "")),
            int(sections["result"], 0))


def as_functions(bodies):
    """Calls the one that the packet's first byte names, on the bytes from 16 on."""
    start = assemble("ldxw %r6, [%r1]; ldxw %r2, [%r1+4]; ldxb %r7, [%r6]; mov %r1, %r6;"
                     "add %r1, 16; sub %r2, %r1")
    for number, body in enumerate(bodies):
        start += assemble(f"jne %r7, {number}, +{4 + len(body) // 8}; call local +3;"
                          "stxdw [%r6+8], %r0; mov %r0, 2; exit") + body
    return start + assemble("mov %r0, 0; exit")


@pytest.mark.skipif(not CONFORMANCE, reason="NETVM_BPF_CONFORMANCE names no copy of the suite")
@on_both_engines
def test_the_conformance_suite(engine):
    paths = sorted(Path(CONFORMANCE).glob("tests/*.data"))
    assert len(paths) > 100
    groups = {f"p{first}": {path.stem: read_conformance_case(path) for path in paths[first:][:64]}
              for first in range(0, len(paths), 64)}
    outputs = outputs_of({
        name: (as_functions([code for code, _, _ in group.values()]),
               [bytes([i]) + bytes(15) + case[1] for i, case in enumerate(group.values())])
        for name, group in groups.items()}, engine)
    results = {case: struct.unpack_from("<Q", frame, 8)[0]
               for name, group in groups.items() for case, frame in zip(group, outputs[name])}
    assert results == {case: result for group in groups.values()
                       for case, (_, _, result) in group.items()}
    print(f"{len(results)} of {len(paths)} cases pass")


class RandomProgram:
    """What the kernel's verifier accepts. r9 is the packet, r8 a loop's count, r7 a pointer."""

    DATA = 128
    NUMBERS = [f"%r{number}" for number in range(7)]
    SIZES = {"b": 1, "h": 2, "w": 4, "dw": 8}

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.labels = 0
        lines = [f"ldxw %r9, [%r1]; ldxw %r2, [%r1+4]; mov %r3, %r9; add %r3, {self.DATA + 128}",
                 "jle %r3, %r2, +2; mov %r0, 2; exit"]
        lines += [f"ldxdw %r0, [%r9+{i}]; stxdw [%r10-{64 - i}], %r0" for i in range(0, 64, 8)]
        lines += [f"ldxdw {name}, [%r9+{64 + 8 * i}]" for i, name in enumerate(self.NUMBERS)]
        for _ in range(6):
            lines += [self.plain(12), self.random.choice([self.branch, self.loop])()]
        lines += [f"stxdw [%r9+{self.DATA + 8 * i}], {name}" for i, name in enumerate(self.NUMBERS)]
        lines += [f"ldxdw %r0, [%r10-{64 - i}]; stxdw [%r9+{self.DATA + 64 + i}], %r0"
                  for i in range(0, 64, 8)]
        self.code = assemble("\n".join([*lines, "mov %r0, 2; exit"]))
        self.frames = [self.frame() for _ in range(100)] + [bytes(self.DATA + 127)]

    def frame(self):
        words = [self.random.choice([self.random.choice(EDGES), self.random.getrandbits(64)])
                 for _ in range(self.DATA // 8)]
        return struct.pack(f"<{len(words)}Q", *words) + bytes(128)

    def number(self):
        return self.random.choice(self.NUMBERS)

    def source(self, constants):
        return self.random.choice([self.number(), self.random.choice(constants)])

    def arithmetic(self):
        name = self.random.choice(list(ARITHMETIC))
        constants = range(1, 32) if "sh" in name else [1, -1, 3, -77, 2**31 - 1, -2**31]
        return f"{name}{self.random.choice(['', '32'])} {self.number()}, {self.source(constants)}"

    def conversion(self):
        name = self.random.choice("le16 le32 be16 be32 be64 bswap16 bswap32 bswap64 movsx832 "
                                  "movsx1632 movsx864 movsx1664 movsx3264".split())
        return f"{name} {self.number()}, {self.number()}"

    def place(self, width):
        """Code that sets a pointer up, and an address."""
        offset = self.random.randrange(0, 32, width)
        return self.random.choice([
            ("", f"[%r10-{64 - offset}]"), ("", f"[%r9+{self.random.randrange(self.DATA)}]"),
            ("stxdw [%r10-72], %r9; ldxdw %r7, [%r10-72];", f"[%r7+{offset}]"),
            ("mov %r7, %r10; add %r7, -64; stxdw [%r10-72], %r7; ldxdw %r7, [%r10-72];",
             f"[%r7+{offset}]")])

    def access(self):
        size, width = self.random.choice(list(self.SIZES.items()))
        setup, address = self.place(width)
        return setup + self.random.choice([
            f"ldx{size} {self.number()}, {address}", f"stx{size} {address}, {self.number()}",
            f"ldx{'s' * (width < 8)}{size} {self.number()}, {address}", f"st{size} {address}, -3"])

    def atomic(self):
        name = self.random.choice(["add", "or", "and", "xor", "fetch add", "fetch or", "fetch and",
                                   "fetch xor", "xchg", "cmpxchg"])
        return (f"lock {name}{self.random.choice(['', '32'])} "
                f"[%r10-{self.random.randrange(8, 72, 8)}], {self.number()}")

    def plain(self, count):
        kinds = [self.arithmetic] * 4 + [self.conversion, self.access, self.access, self.atomic]
        return "\n".join(self.random.choice(kinds)() for _ in range(count))

    def label(self):
        self.labels += 1
        return f"L{self.labels}"

    def branch(self):
        """After it, r7 may point at the stack or at the packet."""
        label = self.label()
        name = self.random.choice(list(JUMPS)) + self.random.choice(["", "32"])
        return (f"mov %r7, %r9; {name} {self.number()}, {self.source([0, -1, 64])}, {label}\n"
                f"{self.plain(5)}; mov %r7, %r10; add %r7, -32\n"
                f"{label}: ldxdw {self.number()}, [%r7+8]; stxw [%r7+4], {self.number()}")

    def loop(self):
        label = self.label()
        return (f"mov %r8, 0; {label}: {self.plain(5)}\n"
                f"mov %r7, %r9; add %r7, %r8; ldxb {self.number()}, [%r7+3]\n"
                f"add %r8, 1; jlt %r8, {self.random.randrange(2, 5)}, {label}")


@needs_kernel
@pytest.mark.skipif(kernel_version() < (6, 6), reason="before Linux 6.6, instructions are missing")
@on_both_engines
def test_random_programs_give_what_the_kernel_gives(engine):
    programs = {f"seed{seed}": RandomProgram(seed) for seed in range(SEEDS)}
    outputs = outputs_of({name: (one.code, one.frames) for name, one in programs.items()}, engine)
    for name, program in programs.items():
        with kernel_xdp.KernelXdp(f"{name}.o") as kernel:
            assert outputs[name] == [kernel.run(frame).data for frame in program.frames], name
