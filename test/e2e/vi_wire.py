"""The far end of a `vi` port on a kernel socket, written from docs/vi-remote.md."""

import select
import socket
import struct
from types import SimpleNamespace

UDP_PORT = 4792
FIRST = 0xffffff00
(CONNECT, CHALLENGE, ACCEPT, CLOSE, RESET, ACK, SEND, WRITE, READ, FETCH_ADD, COMPARE_SWAP, MORE,
 RESULT) = range(1, 14)
LAST, NAK, PROBE = 1, 2, 4
DENIED = 1
HEADER = struct.Struct("!BBBBHHQIIIIBB")
NAMES = "version kind flags status to source key sequence expected done credit round echo".split()
FIELDS = {CONNECT: "!QH", CHALLENGE: "!QH", ACCEPT: "!QH", SEND: "!I", WRITE: "!IQQ", READ: "!IQQ",
          FETCH_ADD: "!4Q", COMPARE_SWAP: "!4Q", RESULT: "!I"}


def crc32c(data):
    crc = 0xffffffff
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82f63b78 if crc & 1 else 0)
    return struct.pack("!I", crc ^ 0xffffffff)


class Peer:
    def __init__(self, host, address, runtime):
        self.socket = host.socket(socket.AF_INET, socket.SOCK_DGRAM)
        host.cleanup.enter_context(self.socket)
        self.socket.bind((address, UDP_PORT))
        self.runtime = runtime
        self.header = dict.fromkeys(NAMES, 0) | {"version": 1, "source": 7, "flags": LAST}
        self.header |= dict.fromkeys(["sequence", "expected", "done", "credit"], FIRST)

    def build(self, kind, *fields, payload=b"", **changes):
        header = {**self.header, "kind": kind, **changes}
        body = HEADER.pack(*header.values()) + struct.pack(FIELDS.get(kind, ""), *fields) + payload
        return body + crc32c(body)

    def send_bytes(self, datagram):
        self.socket.sendto(datagram, (self.runtime, UDP_PORT))

    def send(self, *arguments, **options):
        self.send_bytes(self.build(*arguments, **options))

    def receive(self, wanted):
        """The next datagram of which `wanted` is true."""
        for _ in range(1000):
            data = self.socket.recv(65536)
            assert data[0] == 1 and data[-4:] == crc32c(data[:-4])
            got = SimpleNamespace(**dict(zip(NAMES, HEADER.unpack_from(data))))
            layout = struct.Struct(FIELDS.get(got.kind, ""))
            got.fields = layout.unpack_from(data, HEADER.size)
            got.payload = data[HEADER.size + layout.size:-4]
            if wanted(got):
                return got
        raise AssertionError("the datagram did not come")

    def learn_token(self, name, key):
        """The first call may go unanswered, while the runtime waits for ARP."""
        for _ in range(200):
            self.send(CONNECT, key, 1500, payload=name)
            if select.select([self.socket], [], [], 0.05)[0]:
                break
        return self.receive(lambda got: got.kind == CHALLENGE and got.key == key).fields[0]

    def connect(self, name, key):
        self.send(CONNECT, key, 1500, payload=name, key=self.learn_token(name, key))
        accept = self.receive(lambda got: got.kind == ACCEPT and got.key == key)
        self.header |= {"to": accept.source, "key": accept.fields[0]}

    def request(self, *arguments, copies=1, **options):
        """Sends a request of one datagram, and returns its result, or None if `done` passes it."""
        number = self.header["sequence"]
        for _ in range(copies):
            self.send(*arguments, **options)
        self.header["sequence"] += 1
        got = self.receive(lambda got: got.done > number
                           or got.kind == RESULT and got.fields == (number,))
        if got.done > number:
            return None
        self.header["expected"] = got.sequence + 1
        return got
