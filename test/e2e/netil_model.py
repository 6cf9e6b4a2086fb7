"""
NetIL as a plain stack machine, written from the manual. It shares nothing with netvm, so it checks
the translation to IR as well as the engines. A program is a list of (mnemonic, *operands), where
a label is an index into the list.
"""

import operator
import struct
import zlib
from collections import Counter

from traffic import checksum

MASK = 0xFFFFFFFF
MEMORIES = {"p": "packet", "m": "data", "d": "data", "s": "shared", "i": "info"}


class Fault(Exception):
    pass


def signed(value, bits=32):
    return value - (1 << bits) if value >> (bits - 1) else value


def divisor(value):
    if not value:
        raise Fault("divide_by_zero")
    return value


def order(a, b):
    return (b > a) - (b < a)


def rotate(value, count):
    return (value << count % 32) | (value >> (32 - count % 32))


def bit(index):
    return 1 << index if index < 32 else 0


def highest_bit(*words):
    return int.from_bytes(struct.pack(f"!{len(words)}I", *words), "big").bit_length() - 1


def super_fast_hash(*cells):
    data = struct.pack(f"<{len(cells)}I", *cells)
    value = len(data)
    for low, high in struct.iter_unpack("<HH", data):
        value = (value + low) & MASK
        value = (value << 16 ^ high << 11 ^ value) & MASK
        value = (value + (value >> 11)) & MASK
    for left, right in [(3, 5), (4, 17), (25, 6)]:
        value = (value ^ value << left) & MASK
        value = (value + (value >> right)) & MASK
    return value


def edit_checksum(old, term):
    return checksum(struct.pack("!HI", ~old & 0xFFFF, term & MASK))


# Cells in, one cell out.
FUNCTIONS = {
    **dict.fromkeys(["add", "add.s", "add.u"], lambda a, b: a + b),
    **dict.fromkeys(["sub", "sub.s", "sub.u"], lambda a, b: a - b),
    **dict.fromkeys(["mul", "muls.ovf", "mul.ovf"], lambda a, b: a * b),
    "div": lambda a, b: a // divisor(b), "mod": lambda a, b: a % divisor(b),
    "and": lambda a, b: a & b, "or": lambda a, b: a | b, "xor": lambda a, b: a ^ b,
    "neg": lambda a: -a, "not": lambda a: ~a,
    "shl": lambda a, n: a << min(n, 32), "shr": lambda a, n: signed(a) >> n,
    "ushr": lambda a, n: a >> n,
    "rol": lambda a, n: rotate(a, n), "ror": lambda a, n: rotate(a, -n),
    "ieswap": lambda a: int.from_bytes(a.to_bytes(4, "big"), "little"),
    "cmp": lambda a, b: order(a, b), "cmp.s": lambda a, b: order(signed(a), signed(b)),
    "mcmp": lambda mask, a, b: order(a & mask, b & mask),
    "set.bit": lambda v, i: v | bit(i), "clear.bit": lambda v, i: v & ~bit(i),
    "flip.bit": lambda v, i: v ^ bit(i),
    "test.bit": lambda v, i: v >> i & 1 if i < 32 else v,
    "testn.bit": lambda v, i: ~v >> i & 1 if i < 32 else v,
    "find.bit": lambda v: highest_bit(v), "mfind.bit": lambda v, mask: highest_bit(v & mask),
    "clz": lambda v: 32 - v.bit_length(), "hash.32": lambda v: super_fast_hash(v),
    "chksum.add": lambda old, v: edit_checksum(old, v),
    "chksum.sub": lambda old, v: edit_checksum(old, ~v),
    "push_0": lambda: 0, "push_1": lambda: 1, "push_2": lambda: 2, "push__1": lambda: -1,
}
# The operand says how many cells, or pairs of cells.
COUNTED = {
    "hash": (1, super_fast_hash), "xfind.bit": (1, highest_bit),
    "crc.calc": (1, lambda *cells: zlib.crc32(struct.pack(f"!{len(cells)}I", *cells))),
    "xmfind.bit": (2, lambda *cells: highest_bit(
        *map(operator.and_, cells[:len(cells) // 2], cells[len(cells) // 2:]))),
}
CONDITIONS = {
    "j.eq": lambda v: v == 0, "j.ne": lambda v: v != 0,
    "jump": lambda: True, "jump.w": lambda: True,
    "jcmp.eq": lambda a, b: a == b, "jcmp.neq": lambda a, b: a != b,
    "jcmp.g": lambda a, b: a > b, "jcmp.ge": lambda a, b: a >= b,
    "jcmp.l": lambda a, b: a < b, "jcmp.le": lambda a, b: a <= b,
    "jcmp.gts": lambda a, b: signed(a) > signed(b), "jcmp.ges": lambda a, b: signed(a) >= signed(b),
    "jcmp.lts": lambda a, b: signed(a) < signed(b), "jcmp.les": lambda a, b: signed(a) <= signed(b),
}


def arity(function):
    return function.__code__.co_argcount


class Machine:
    def __init__(self, code, data_size, shared, rodata):
        self.code = code
        self.memory = {"data": bytearray(data_size), "shared": shared, "rodata": rodata}
        self.sent = []
        self.drops = Counter()  # a fault is (name, index of the instruction)

    def take(self, count):
        cells = self.stack[len(self.stack) - count:]
        del self.stack[len(self.stack) - count:]
        return cells

    def push(self, *values):
        self.stack += [value & MASK for value in values]

    def span(self, memory, address, size):
        if size < 0 or address + size > len(self.memory[memory]):
            raise Fault(f"{memory}_bounds")
        return memoryview(self.memory[memory])[address:address + size]

    def set_packet(self, packet):
        self.has_packet = packet is not None
        self.memory["packet"] = bytearray(packet or b"")
        self.memory["info"] = bytearray(2048 if self.has_packet else 0)

    def drop(self, reason):
        if self.has_packet:
            self.drops[reason] += 1
        self.set_packet(None)

    def access(self, name):
        stem, bits = name.split(".")
        memory = MEMORIES[stem[1] if "load" in stem else stem[0]]
        byte_order = "big" if memory == "packet" else "little"
        cells = self.span(memory, self.stack.pop(), int(bits) // 8)
        if "load" in stem:
            self.push(int.from_bytes(cells, byte_order, signed=stem[0] == "s"))
        else:
            cells[:] = (self.stack.pop() % (1 << int(bits))).to_bytes(len(cells), byte_order)

    def examine(self, name, operands):
        """The instructions that read a range of the packet. Returns whether to jump."""
        packet = self.memory["packet"]
        if name == "iplen":
            self.push(4 * (self.span("packet", self.stack.pop(), 1)[0] & 15))
        elif name.startswith("pscan"):
            start, value = self.take(2)
            self.span("packet", start, 1)
            self.push(packet.find(value.to_bytes(4, "big")[-int(name[6:]) // 8:], start))
        elif name == "crc.calcpkt":
            start = self.stack.pop()
            self.push(zlib.crc32(self.span("packet", start, operands[0] or len(packet) - start)))
        elif name.startswith("chksum"):
            value = checksum(bytes(self.span("packet", *self.take(2))))
            return value == 0 if name == "chksum.jump" else self.push(value)
        else:
            first, second, size = self.take(3)
            return getattr(operator, name[len("jfield."):])(
                bytes(self.span("packet", first, size)), bytes(self.span("packet", second, size)))

    def shuffle(self, name, operands):
        if name in ("push", "push2"):
            self.push(*operands)
        elif name in ("pop", "popi"):
            self.take(operands[0] if operands else 1)
        elif name == "dup":
            self.push(self.stack[-1])
        elif name == "swap":
            self.push(*reversed(self.take(2)))
        elif name == "locload":
            self.push(self.locals[operands[0]])
        elif name == "locstore":
            self.locals[operands[0]] = self.stack.pop()
        elif name[:3] in ("inc", "dec"):
            self.stack[-int(name[3])] += 1 if name[:3] == "inc" else -1
            self.stack[-int(name[3])] &= MASK
        else:
            assert name in ("nop", "break")

    def step(self, name, *operands):
        """Returns where to jump, if anywhere."""
        if name in FUNCTIONS:
            self.push(FUNCTIONS[name](*self.take(arity(FUNCTIONS[name]))))
        elif name in COUNTED:
            self.push(COUNTED[name][1](*self.take(COUNTED[name][0] * operands[0])))
        elif name in CONDITIONS:
            return operands[0] if CONDITIONS[name](*self.take(arity(CONDITIONS[name]))) else None
        elif name == "switch":
            value = self.stack.pop()
            return next((label for key, label in operands[0] if key == value), operands[1])
        elif name.startswith(("iplen", "pscan", "crc", "chksum", "jfield")):
            return operands[0] if self.examine(name, operands) else None
        elif "load." in name or "store." in name:
            self.access(name)
        elif name.endswith("copy"):
            start, target, size = self.take(3)
            source = self.span("rodata" if name[0] == "i" else MEMORIES[name[0]], start, size)
            self.span(MEMORIES[name[1]], target, size)[:] = source
        elif name == "info.clr":
            self.memory["info"] = bytearray(len(self.memory["info"]))
        elif name in ("pbl", "pkt.wirelen"):
            self.push(len(self.memory["packet"]))
        elif name in ("pkt.send", "pkt.senddup"):
            if not self.has_packet:
                raise Fault("no_packet")
            self.sent.append(bytes(self.memory["packet"]))
            return len(self.code) if name == "pkt.send" else None
        elif name in ("ret", "pkt.drop"):
            self.drop(operands[0] if operands else "discarded")
            return len(self.code)
        elif name == "exbuf.delete":
            self.drop("deleted")
        elif name == "exbuf.create":
            if self.stack[-1] > 262144:
                raise Fault("too_long")
            self.drop("replaced")
            self.set_packet(bytes(self.stack.pop()))
        else:
            self.shuffle(name, operands)

    def run(self, packet):
        self.set_packet(packet)
        self.stack, self.locals, pc = [0], Counter(), 0
        try:
            while pc < len(self.code):
                target = self.step(*self.code[pc])
                pc = pc + 1 if target is None else target
        except Fault as fault:
            self.drop((str(fault), pc))
