"""Packets for the functions of stock.json, in the format of traffic.h."""

import struct
from collections.abc import Iterator

from datagrams import ACK, FIN, RST, SYN, fragments, framed, icmp, packed, tcp, too_big, udp

SUMMED, REPLY, SAME_BURST = 1, 2, 4
SECOND, HOUR = 20, 32
MAC = bytes.fromhex("020000000009")


def step(frame: bytes, side: int = 0, flags: int = 0, pause: int = 0, segment: int = 0) -> bytes:
    return struct.pack("!BBBBH", SUMMED | flags, side, pause, segment, len(frame)) + frame


def out(packet: bytes, flags: int = 0, pause: int = 0) -> bytes:
    return step(framed(packet), 0, flags, pause)


def back(packet: bytes, flags: int = REPLY) -> bytes:
    return step(framed(packet), 1, flags)


def discovery(host: str, own: str, kind: int) -> bytes:
    """A request, of `kind` 1, for the function's address, or an answer to it."""
    if ":" in host:
        body = packed(own if kind == 1 else host) + bytes([kind, 1]) + MAC
        return bytes(framed(icmp(host, own, 134 + kind, 0, (kind - 1) * 0x60000000, body, ttl=255)))
    start = bytes.fromhex("020000000002") + MAC + struct.pack("!3H2BH", 0x806, 1, 0x800, 6, 4, kind)
    return bytes(start + MAC + packed(host) + bytes(6) + packed(own))


def scripts() -> Iterator[bytes]:
    for host, own, far in [("198.18.0.2", "198.18.0.1", "203.0.113.9"),
                           ("2001:db8:1::2", "2001:db8:1::1", "2001:db8:2::9")]:
        near, server = (host, 1024), (far, 80)
        yield b"".join([
            out(tcp(near, server, SYN, seq=0)), back(tcp(server, near, SYN | ACK, seq=0)),
            out(tcp(near, server, data=b"RET", seq=5)), out(tcp(near, server, data=b" SEC")),
            back(tcp(server, near, FIN | ACK)), out(tcp(near, server, RST), pause=HOUR)])
        query = udp(near, server, b"Agent: curl/7 SECRET")
        yield b"".join([out(query), back(udp(server, near)), out(query, pause=HOUR),
                        back(too_big(far, host, 1280, query)), out(query, SAME_BURST),
                        out(too_big(host, far, 1280, udp(server, near)))])
        yield b"".join(map(out, [*fragments(query, 16)[::-1], *fragments(query, 8, ident=8)]))
        yield b"".join(out(udp((host, port), server), SAME_BURST) for port in range(1024, 1034))
        yield out(udp(near, server, bytes(1460), flags=0)) + out(udp(near, server, ttl=1))
        echo = 128 if ":" in host else 8
        yield b"".join([out(icmp(host, far, echo, 0, 1, b"ping")), back(udp(server, near), 0),
                        *(step(discovery(host, own, kind), side, pause=SECOND)
                          for side in (0, 1) for kind in (2, 1)),
                        back(icmp(host, own, echo, 0, 1, b"ping"), 0)])
        tunneled = bytes.fromhex("0800000000002a00") + framed(query)
        yield back(udp(near, (own, 4789), tunneled), 0) + step(
            framed(query, b"\x81\0\0\5"), segment=17)
