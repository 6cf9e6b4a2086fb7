"""What two VI applications do, in the formats of vi_rig.c and vi_wire.c."""

import struct
from collections.abc import Iterator

POST, POLL, REQUEST, SCRIBBLE, EXPIRE, LEAVE = range(6)
SECOND_CLIENT, TO_RECEIVES = 8, 16
SEND, RECEIVE, WRITE, READ, FETCH_ADD, COMPARE_SWAP, PULL = range(7)
HELLO, REGISTER, CREATE_CQ, CREATE, DEREGISTER, DESTROY_CQ, DESTROY, CONNECT, DISCONNECT = range(9)
FD_OF = {HELLO: 1, REGISTER: 2, CREATE_CQ: 3}


def post(op: int, *lengths: int, flags: int = 0, region: int = 0) -> bytes:
    action = POST | flags | (TO_RECEIVES if op == RECEIVE else 0)
    return struct.pack("<BBBBhh", action, op, len(lengths), region, 8, 1) + b"".join(
        struct.pack("<Bhh", region, 16, length) for length in lengths)


def request(kind: int, number: int = 0, flags: int = 0, how: int = 0) -> bytes:
    return bytes([REQUEST | flags, FD_OF.get(kind, 0)]) + struct.pack(
        "<2I4Q8Iq8s", kind, number, 4096 * number, 0, 100, 0, 0, 15, 8, 4, 4, 0, 0, how, 5, b"b")


def scripts() -> Iterator[bytes]:
    poll = bytes([POLL])
    for op in (SEND, WRITE, READ, FETCH_ADD, COMPARE_SWAP, PULL):
        yield post(op, 8) + post(op, 3, 5) + poll + post(RECEIVE, 4, 9, flags=SECOND_CLIENT) + poll
        yield post(op, 8, region=1) + poll
    for kind in range(9):
        yield post(SEND, 8) + poll + request(kind, kind < DEREGISTER) + poll
    yield b"".join([
        request(CREATE, 1), request(CREATE, 1, SECOND_CLIENT), request(CONNECT, 1, how=5),
        request(CONNECT, 1, SECOND_CLIENT), post(SEND, 8, flags=32), bytes([EXPIRE]),
        bytes([SCRIBBLE, 0, 4, *[1] * 8, LEAVE]), poll, request(HELLO, 1)])


def wire_scripts() -> Iterator[bytes]:
    apply, carry, fetch, alter, resize, hand_on, wait = (bytes([kind]) for kind in range(7))
    answer = bytes([fetch[0] | 8, hand_on[0] | 8])
    for op in (SEND, WRITE, READ, FETCH_ADD, COMPARE_SWAP):
        work = apply + post(RECEIVE, 2000, flags=SECOND_CLIENT) + carry + apply + post(
            op, 1200 if op <= READ else 8)
        yield b"\0" + carry + work + carry + apply + request(DISCONNECT)
        yield b"\0" + carry + apply + post(op, 8, region=1)
        yield b"\1" + carry + work + fetch + alter + b"\x40\1" + hand_on + answer + fetch + (
            resize + b"\x50" + hand_on + bytes([wait[0] | 0x80]) + carry)
    for start in (b"\2", b"\3"):
        yield start + carry + (bytes([wait[0] | 0xA0]) + fetch + hand_on + answer) * 4 + carry
