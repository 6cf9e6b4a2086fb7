"""Random programs that keep to what XDP can do: one packet out for each that comes in."""

import re

import netil_generator
import phonepl_model


class NetIL(netil_generator.Generator):
    def rare_statement(self):
        self.code += self.rng.choice([
            [("ret",)], [("pkt.drop", "unwanted")], [("pkt.send", "other")], [("exbuf.delete",)],
            [("push", self.rng.choice([14, 70, 2100])), ("exbuf.create",)], [("info.clr",)],
            [("exbuf.delete",), ("push", 75), ("exbuf.create",)]])


def netil_source(rng):
    """Shared memory would tie the programs of one run together, so it becomes data memory."""
    source = netil_generator.source(NetIL(rng).program())
    source = re.sub(r"\b([us])sload", r"\1mload", source).replace("sstore", "mstore")
    for shared, own in ("ds", "dd"), ("sd", "dd"), ("sp", "dp"), ("ps", "pd"):
        source = source.replace(f"{shared}copy", f"{own}copy")
    return source


class Phonepl(phonepl_model.Generator):
    def statement(self, depth):
        while "put(" in (statement := super().statement(depth))[0]:
            pass
        return statement

    def put(self):
        """A frame has at least a header."""
        return f'out.put(new Packet("fourteen bytes", {self.packet()[0]}));', None

    def handler(self):
        self.packets = ["p"]
        return self.block(0, last=self.put())


def phonepl_source(rng, cases=4):
    generator = Phonepl(rng)
    bodies = "".join(f"case {i}: {generator.handler()[0]}" for i in range(cases))
    return f"""class Random {{
        Random(NetStream in > handle, NetStream out) {{}}
        {generator.EITHER}
        void handle(Packet p) {{
            u32 n = p.read(u16, p.length() - 2);
            Bytes a = "first";
            Bytes b;
            switch (p.length() % {cases}) {{ {bodies} }}
        }}
    }}"""


def frames(rng, lengths):
    return [bytes(rng.choices([0, 0, 255, *rng.randbytes(5)], k=length)) for length in lengths]


def netil_frames(rng):
    return frames(rng, [14, 41, 42, 43, 2047, 2049, 3000, *rng.choices(range(60, 130), k=25)])


def phonepl_frames(rng):
    return [rng.randbytes(rng.choice([60, 250, 600, 1400]) + rng.randrange(40)) for _ in range(40)]
