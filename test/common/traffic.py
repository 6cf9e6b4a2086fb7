"""Seeded mixed traffic, for the tests and the benchmarks."""

import random
import struct

PORTS = [22, 25, 53, 80, 123, 443, 4789, 8080]


def checksum(data):
    total = sum(struct.unpack(f"!{(len(data) + 1) // 2}H", data + bytes(len(data) % 2)))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return total ^ 0xFFFF


def transport(rng, protocol):
    ports = [rng.choice(PORTS), rng.randrange(1024, 65536)]
    rng.shuffle(ports)
    payload = rng.choice([b"", b"", b"GET / HTTP/1.1\r\n"]) + rng.randbytes(
        rng.choice([0, 18, 18, 64, 200, 540, 1400]))
    if protocol == 6:
        options = rng.choice([b"", b"\x01" * 12])
        flags = rng.choice([0x02, 0x12, 0x10, 0x10, 0x18, 0x18, 0x11, 0x04])
        return struct.pack("!HHIIBBHHH", *ports, rng.getrandbits(32), rng.getrandbits(32),
                           (5 + len(options) // 4) << 4, flags, 512, 0, 0) + options + payload
    if protocol == 17:
        return struct.pack("!HHHH", *ports, 8 + len(payload), 0) + payload
    return struct.pack("!BBHI", rng.choice([0, 3, 8, 11]), 0, 0, 0) + payload


def ipv4(rng):
    protocol = rng.choice([6, 6, 6, 6, 17, 17, 17, 1])
    body = transport(rng, protocol)
    options = b"\x01" * rng.choice([0] * 15 + [4, 40])
    addresses = b"".join(
        rng.choice([b"\xc6\x12\x00", b"\xc6\x13\x01", b"\xcb\x00\x71"]) + bytes([rng.randrange(8)])
        for _ in range(2))
    header = struct.pack("!BBHHHBBH", 0x45 + len(options) // 4, 0, 20 + len(options) + len(body),
                         rng.getrandbits(16), rng.choice([0x4000] * 18 + [0x2000, 185]),
                         rng.choice([1, 64, 64, 128]), protocol, 0) + addresses + options
    return header[:10] + struct.pack("!H", checksum(header)) + header[12:] + body


def ipv6(rng):
    protocol = rng.choice([6, 17, 58])
    body = transport(rng, protocol)
    if rng.random() < 0.2:
        protocol, body = 60, bytes([protocol, 0, 1, 4, 0, 0, 0, 0]) + body
    addresses = b"".join(b"\x20\x01\x0d\xb8" + bytes(11) + bytes([rng.randrange(4)])
                         for _ in range(2))
    return struct.pack("!IHBB", 6 << 28, len(body), protocol, 64) + addresses + body


def frame(rng):
    kind = rng.random()
    if kind < 0.04:
        ether_type, body = 0x0806, b"\x00\x01\x08\x00\x06\x04\x00\x01" + rng.randbytes(20)
    else:
        ether_type, body = (0x86DD, ipv6(rng)) if kind < 0.2 else (0x0800, ipv4(rng))
    tags = b"\x81\x00\x00\x05" * rng.choice([0] * 22 + [1, 1, 2])
    destination = rng.choice([b"\x02\x00\x00\x00\x00\x01"] * 9 + [b"\xff" * 6])
    return destination + b"\x02\x00\x00\x00\x00\x02" + tags + struct.pack("!H", ether_type) + body


def mixed(count, seed=1):
    rng = random.Random(seed)
    return [frame(rng) for _ in range(count)]
