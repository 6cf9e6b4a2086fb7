"""Random valid NetIL programs, in the form that netil_model runs."""

from netil_model import CONDITIONS, COUNTED, FUNCTIONS, arity

DATA_SIZE, SHARED_SIZE = 96, 64
RODATA = bytes(range(200, 248))
LOCALS = 4
COUNTER = LOCALS  # the local that counts a loop's rounds
EDGES = [0, 1, 2, 7, 31, 32, 33, 255, 0xFFFF, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFE, 0xFFFFFFFF]
LOADS = [f"{sign}{memory}load.{bits}" for sign in "us" for memory in "pppmsi"
         for bits in (8, 16, 32)]
STORES = [f"{memory}store.{bits}" for memory in "pppmsi" for bits in (8, 16, 32)]
COPIES = ["dpcopy", "pdcopy", "dscopy", "sdcopy", "spcopy", "pscopy", "ipcopy"]


class Label:
    position = None


class Generator:
    """An expression adds one cell to the stack; a statement leaves its depth alone."""

    def __init__(self, rng):
        self.rng = rng
        self.code = []
        self.in_loop = False

    def emit(self, *instruction):
        self.code.append(instruction)

    def place(self, label):
        label.position = len(self.code)

    def address(self, depth, memory="p"):
        """Mostly within bounds; now and then across segments, or far outside."""
        roll = self.rng.random()
        if roll < 0.01:
            return self.expression(depth)
        if roll < 0.04 and memory in "pi":
            return self.emit("push", self.rng.randrange(2042, 2050))
        self.emit("push", self.rng.randrange(50 if memory == "p" else 30))
        if roll < 0.4:
            self.expression(depth)
            self.emit("push", 15)
            self.emit("and")
            if roll < 0.25:
                self.emit("swap")
            self.emit("add")

    def length(self):
        self.emit("push", self.rng.choice([0, 1, 3, 6, 7, 16, 19]))
        if self.rng.random() < 0.3:
            self.emit("pbl")
            self.emit("and")

    def expression(self, depth):
        rng, roll = self.rng, self.rng.random()
        if depth <= 0 or roll < 0.15:
            return self.emit(*rng.choice([
                ("push", rng.choice(EDGES)), ("push", rng.getrandbits(32)), ("pbl",),
                ("pkt.wirelen",), *[("locload", local) for local in range(LOCALS)]]))
        depth -= 1
        if roll < 0.4:
            name = rng.choice(LOADS + ["iplen"] * 2)
            self.address(depth, name[1])
            self.emit(name)
        elif roll < 0.75:
            name = rng.choice(list(FUNCTIONS))
            self.expressions(arity(FUNCTIONS[name]), depth)
            self.emit(name)
        elif roll < 0.8:
            name, count = rng.choice(list(COUNTED)), rng.randint(1, 3)
            self.expressions(COUNTED[name][0] * count, depth - 1)
            self.emit(name, count)
        elif roll < 0.85:
            self.range_expression(depth)
        else:
            self.stack_play(depth)

    def expressions(self, count, depth):
        for _ in range(count):
            self.expression(depth)

    def range_expression(self, depth):
        name = self.rng.choice(["pscan.8", "pscan.16", "pscan.32", "chksum.calc", "crc.calcpkt"])
        self.address(depth)
        if name == "crc.calcpkt":
            return self.emit(name, self.rng.choice([0, 5]))
        if name == "chksum.calc":
            self.length()
        else:
            self.address(0)
            self.emit("spload.32")
        self.emit(name)

    def stack_play(self, depth):
        """Keeps cells on the stack across shuffles, stores to locals and jumps."""
        self.expressions(2, depth)
        self.emit("push2", self.rng.choice(EDGES), self.rng.getrandbits(8))
        for _ in range(self.rng.randrange(6)):
            roll = self.rng.randrange(5)
            if roll == 0:
                self.statement(depth)
            elif roll == 1:
                self.emit(self.rng.choice(["inc", "dec"]) + str(self.rng.randint(1, 4)))
            elif roll == 2:
                self.emit("swap")
            else:
                self.emit(*self.rng.choice([("pop",), ("xor",), ("locstore", 0), ("locstore", 1)]))
                self.emit(*self.rng.choice([("dup",), ("locload", 0), ("locload", 1)]))
        for name in self.rng.choices(["sub", "add", "swap sub", "xor"], k=3):
            self.code += [(word,) for word in name.split()]

    def branch(self, depth, label):
        name = self.rng.choice(list(CONDITIONS) + ["chksum.jump"] +
                               [f"jfield.{test}" for test in ("eq", "ne", "lt", "gt")])
        if name in CONDITIONS:
            self.expressions(arity(CONDITIONS[name]), depth)
        else:
            for _ in range(1 + name.startswith("jfield")):
                self.address(depth)
            self.length()
        self.emit(name, label)

    def conditional(self, depth, body):
        after = Label()
        self.branch(depth, after)
        body()
        self.place(after)

    def switch(self, depth):
        labels = [Label() for _ in range(3)]
        self.expression(depth)
        self.emit("push", 7)
        self.emit("and")
        cases = [(self.rng.randrange(8), self.rng.choice(labels))
                 for _ in range(self.rng.randrange(7))]
        self.emit("switch", cases, self.rng.choice([None, labels[1]]))
        for label in labels:
            self.statement(depth)
            self.place(label)

    def loop(self, depth):
        head = Label()
        self.emit("push", self.rng.randint(1, 5))
        self.emit("locstore", COUNTER)
        self.place(head)
        self.in_loop = True
        self.statement(depth)
        self.statement(depth)
        self.in_loop = False
        self.code += [("locload", COUNTER), ("dec1",), ("dup",), ("locstore", COUNTER),
                      ("j.ne", head)]

    def rare_statement(self):
        self.code += self.rng.choice([
            [("ret",)], [("pkt.drop", "unwanted")], [("pkt.send", "other")],
            [("pkt.senddup", "other")], [("pkt.senddup", "out")], [("exbuf.delete",)],
            [("push", self.rng.choice([0, 70, 2100])), ("exbuf.create",)], [("info.clr",)],
            [("nop",), ("break",)], [("push2", 1, 2), ("popi", 2)]])

    def statement(self, depth):
        rng, roll = self.rng, self.rng.random()
        depth -= 1
        if roll < 0.25:
            self.expression(depth)
            self.emit("locstore", rng.randrange(LOCALS))
        elif roll < 0.6 or depth < 0:
            name = rng.choice(STORES)
            self.expression(depth)
            self.address(depth, name[0])
            self.emit(name)
        elif roll < 0.7:
            name = rng.choice(COPIES)
            self.address(depth, name[0].replace("i", "r"))
            self.address(depth, name[1])
            self.length()
            self.emit(name)
        elif roll < 0.8:
            self.conditional(depth, lambda: self.statement(depth))
        elif roll < 0.87:
            self.conditional(depth, self.rare_statement)
        elif roll < 0.93 or self.in_loop:
            self.switch(depth)
        else:
            self.loop(depth)

    def program(self):
        self.emit("locstore", 0)
        for _ in range(self.rng.randint(3, 10)):
            self.statement(4)
        for local in range(LOCALS):
            self.code += [("locload", local), ("push", 4 * local), ("pstore.32",)]
        self.emit("pkt.send", "out")
        return [tuple(map(resolve, instruction)) for instruction in self.code]


def resolve(operand):
    if isinstance(operand, list):
        return [(key, label.position) for key, label in operand]
    return operand.position if isinstance(operand, Label) else operand


def spell(name, *operands):
    if name == "switch":
        cases = [*operands[0], *([("default", operands[1])] if operands[1] is not None else [])]
        return f"switch {len(operands[0])}: " + " ".join(f"{key}: L{to}" for key, to in cases)
    if name.startswith("j") or name == "chksum.jump":
        return f"{name} L{operands[0]}"
    return f"{name} {', '.join(map(str, operands))}"


def source(code):
    """Instruction N stands on line N + 2."""
    rodata = "".join(f"\\x{byte:02x}" for byte in RODATA)
    lines = [f"L{index}: {spell(*instruction)}" for index, instruction in enumerate(code)]
    return "\n".join([f"segment .push .locals {LOCALS + 1}", *lines, f"""ends
        segment .ports push_input in push_output out, other ends
        segment .metadata .datamem_size {DATA_SIZE} ends
        segment .data .byte_order network bytes db "{rodata}" ends
        segment .init set.share {SHARED_SIZE} ends"""])
