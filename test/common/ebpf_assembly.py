"""An assembler for eBPF in the syntax of the bpf_conformance suite, and a writer of objects."""

import os
import re
import struct
from pathlib import Path

LD, LDX, ST, STX, ALU, JMP, JMP32, ALU64 = range(8)
REGISTER_SOURCE = 0x08
FETCH = 1
ARITHMETIC = {"add": 0, "sub": 1, "mul": 2, "div": 3, "sdiv": 3, "or": 4, "and": 5, "lsh": 6,
              "rsh": 7, "neg": 8, "mod": 9, "smod": 9, "xor": 10, "mov": 11, "arsh": 12}
JUMPS = {"jeq": 1, "jgt": 2, "jge": 3, "jset": 4, "jne": 5, "jsgt": 6, "jsge": 7, "jlt": 10,
         "jle": 11, "jslt": 12, "jsle": 13}
SIZES = {"w": 0x00, "h": 0x08, "b": 0x10, "dw": 0x18}
ATOMICS = {"add": 0x00, "or": 0x40, "and": 0x50, "xor": 0xA0, "xchg": 0xE1, "cmpxchg": 0xF1}


def kernel_version() -> tuple[int, ...]:
    """It decides which instructions the kernel can be compared on."""
    return tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])


def instruction(code: int, dst: int = 0, src: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBHI", code, dst | src << 4, offset & 0xFFFF, value & 0xFFFFFFFF)


def register(word: str) -> int:
    return int(word.removeprefix("%r"))


def with_source(code: int, dst: str, source: str, offset: int = 0) -> bytes:
    if source.startswith("%"):
        return instruction(code | REGISTER_SOURCE, register(dst), register(source), offset)
    return instruction(code, register(dst), 0, offset, int(source, 0))


def address(word: str) -> tuple[int, int]:
    base, offset = re.findall(r"\[(%r\d+)(.*)\]", word)[0]
    return register(base), int(offset or "0", 0)


def encode_memory(name: str, operands: list[str]) -> bytes:
    if name == "lock":
        *fetch, operation, target, source = operands
        base, offset = address(target)
        return instruction(STX | 0xC0 | SIZES["w" if operation.endswith("32") else "dw"], base,
                           register(source), offset,
                           ATOMICS[operation.removesuffix("32")] | (FETCH if fetch else 0))
    kind, size = re.findall(r"(ldxs?|stx?)(\w+)", name)[0]
    base, offset = address(operands[kind.startswith("ld")])
    if kind == "st":
        return instruction(ST | 0x60 | SIZES[size], base, 0, offset, int(operands[1], 0))
    if kind == "stx":
        return instruction(STX | 0x60 | SIZES[size], base, register(operands[1]), offset)
    return instruction(LDX | (0x80 if kind == "ldxs" else 0x60) | SIZES[size],
                       register(operands[0]), base, offset)


def encode(name: str, operands: list[str], distance: int) -> bytes:
    """`distance` is to the label that the last operand names."""
    stem, is_narrow = name.removesuffix("32"), name.endswith("32")
    if match := re.fullmatch(r"(le|be|b?swap)(\d+)", name):
        code = {"le": ALU, "be": ALU | REGISTER_SOURCE}.get(match[1], ALU64)
        return instruction(code | 0xD0, register(operands[0]), value=int(match[2]))
    if match := re.fullmatch(r"movsx(\d+?)(32|64)", name):
        return with_source((ALU if match[2] == "32" else ALU64) | 0xB0, operands[0], operands[1],
                           int(match[1]))
    if stem in ARITHMETIC:
        return with_source((ALU if is_narrow else ALU64) | ARITHMETIC[stem] << 4, operands[0],
                           operands[1] if stem != "neg" else "0", stem in ("sdiv", "smod"))
    if stem in JUMPS:
        return with_source((JMP32 if is_narrow else JMP) | JUMPS[stem] << 4, operands[0],
                           operands[1], distance)
    if stem == "ja":
        return instruction(JMP32, value=distance) if is_narrow else instruction(JMP, 0, 0, distance)
    if name == "call" and operands[0] == "local":
        return instruction(JMP | 0x80, src=1, value=distance)
    if name == "call" and operands[0].startswith("%"):
        return instruction(JMP | 0x80 | REGISTER_SOURCE, register(operands[0]))
    if name == "call":
        return instruction(JMP | 0x80, value=int(operands[0], 0))
    if name == "exit":
        return instruction(JMP | 0x90)
    if name == "lddw":
        value = int(operands[1], 0)
        return (instruction(LD | 0x18, register(operands[0]), value=value)
                + instruction(0, value=value >> 32))
    return encode_memory(name, operands)


def assemble(text: str) -> bytes:
    """Lines may also end in a semicolon. The label `exit` is the first exit, unless defined."""
    lines: list[tuple[int, list[str]]] = []
    labels: dict[str, int] = {}
    position = 0
    for line in re.split("[\n;]", re.sub("#.*", "", text)):
        words = line.replace(",", " ").split()
        if words and words[0].endswith(":"):
            labels[words.pop(0)[:-1]] = position
        if words == ["exit"]:
            labels.setdefault("exit", position)
        if words:
            position += 2 if words[0] == "lddw" else 1
            lines.append((position, words))
    code = []
    for following, (name, *operands) in lines:
        distance = 0
        if name.startswith("j") or operands[:1] == ["local"]:
            target = operands[-1]
            distance = labels[target] - following if target in labels else int(target, 0)
        code.append(encode(name, operands, distance))
    return b"".join(code)


def write_object(path: str, code: bytes) -> str:
    """An ELF file with the one program `main`, in the section `xdp`."""
    names = b"\0.strtab\0.symtab\0xdp\0main\0"
    symbols = bytes(24) + struct.pack("<IBBHQQ", names.index(b"main"), 0x12, 0, 3, 0, len(code))
    # Name, contents, type, flags, link, first global symbol and the size of an entry.
    sections = [(b".strtab", names, 3, 0, 0, 0, 0), (b".symtab", symbols, 2, 0, 1, 1, 24),
                (b"xdp", code, 1, 6, 0, 0, 0)]
    body, table = b"", bytes(64)
    for name, contents, kind, flags, link, info, entry_size in sections:
        table += struct.pack("<IIQQQQIIQQ", names.index(name), kind, flags, 0, 64 + len(body),
                             len(contents), link, info, 8, entry_size)
        body += contents + bytes(-len(contents) % 8)
    header = struct.pack("<4s3B9xHHIQQQI6H", b"\x7fELF", 2, 1, 1, 1, 247, 1, 0, 0, 64 + len(body),
                         0, 64, 0, 0, 64, len(sections) + 1, 1)
    Path(path).write_bytes(header + body + table)
    return path
