"""The stock functions' shortcut for checksums, against a sum of the whole rewritten packet."""

import itertools
import shutil
import struct

from phonepl_rig import program
from support import CONFIGS, on_both_engines, run_phonepl

TCP, UDP = 6, 17
ADDRESSES = [0, 1, 0xffff, 0xffff0000, 0xfffffffe, 0xffffffff]
PORTS = [0, 1, 0xffff]
CHECKSUMS = [0, 1, 0xfffe]
# The new address and port come in the Ethernet header.
REWRITE = "import common.usual;" + program(
    "out.put(p.with_usual_end(End.source, p.read(Ip4, 0), p.read(u16, 4)));")


def checksum(data):
    return -sum(struct.unpack(f"!{len(data) // 2}H", data)) % 0xffff


def headers(protocol, address, port, fillers):
    """One word of each header is free, so that its checksum can be given any value."""
    ends = struct.pack("!II", address, 0xc0000201)
    body = struct.pack("!HHH20xH", port, 53, 28, fillers[1])
    head = struct.pack("!HHHHBB", 0x4500, 48, fillers[0], 0, 64, protocol)
    sums = checksum(head + ends), checksum(ends + struct.pack("!HH", protocol, 28) + body)
    at, own = (16, sums[1]) if protocol == TCP else (6, sums[1] or 0xffff)
    return (head + struct.pack("!H", sums[0]) + ends +
            body[:at] + struct.pack("!H", own) + body[at + 2:]), sums


@on_both_engines
def test_corner_values_before_and_after(engine):
    shutil.copytree(CONFIGS / "common", "common")
    frames, expected = [], []
    ends = list(itertools.product(ADDRESSES, PORTS))
    for protocol, old, new, wanted in itertools.product((TCP, UDP), ends, ends, CHECKSUMS):
        ethernet = struct.pack("!IH6xH", *new, 0x0800)
        for steered in old, new:
            fillers = [(own - wanted) % 0xffff for own in headers(protocol, *steered, (0, 0))[1]]
            frames.append(ethernet + headers(protocol, *old, fillers)[0])
            expected.append(ethernet + headers(protocol, *new, fillers)[0])
    assert run_phonepl(REWRITE, frames, engine)[0] == expected
