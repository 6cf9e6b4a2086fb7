"""libnetvm-vi through ctypes, and the protocol under it for clients that break its rules."""

import ctypes
import fcntl
import functools
import mmap
import os
import socket
import struct
import subprocess
import tempfile
from collections import namedtuple
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint16, c_uint32, c_uint64, c_void_p
from pathlib import Path

import pytest

from support import NETVM, ROOT

SEND, RECEIVE, WRITE, READ, FETCH_ADD, COMPARE_SWAP, PULL, CONNECT, DISCONNECT = range(9)
LOCAL_WRITE, REMOTE_READ, REMOTE_WRITE, REMOTE_ATOMIC, ALL_RIGHTS = 1, 2, 4, 8, 15
CLIENT, SERVER, PEER, ASYNC = 0, 1, 2, 4
MAX_MESSAGE = 262144
PATIENCE_MS = 30000


def structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


Segment = structure(address=c_uint64, handle=c_uint64, length=c_uint32)
Descriptor = structure(context=c_uint64, op=c_uint32, segment_count=c_uint32,
                       segments=POINTER(Segment), remote_address=c_uint64, remote_handle=c_uint64,
                       operand=c_uint64, compare=c_uint64)
Completion = structure(vi=c_void_p, context=c_uint64, length=c_uint32, op=c_uint16, status=c_uint16)
Options = structure(send_cq=c_void_p, receive_cq=c_void_p, send_depth=c_uint32,
                    receive_depth=c_uint32, tag=c_uint32, context=c_uint64)
Done = namedtuple("Done", "op status length context")


@functools.cache
def library():
    path = Path(NETVM).parent / "libnetvm-vi.so"
    if b"san.so" not in subprocess.check_output(["ldd", path]):
        loaded = ctypes.CDLL(str(path))
    else:  # which Python cannot load
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-Ilib", "-Iinclude",
                            *ROOT.glob("lib/client/*.c"), "lib/base/error.c", "lib/base/passing.c",
                            "lib/base/rendezvous.c", "-o", f"{folder}/vi.so"], cwd=ROOT, check=True)
            loaded = ctypes.CDLL(f"{folder}/vi.so")
    p = c_void_p
    for name, (result, *arguments) in {
            "error": [c_char_p], "status_name": [c_char_p, c_int], "open": [p, c_char_p],
            "close": [None, p], "alloc": [p, p, c_size_t], "free": [c_int, p, p],
            "register": [c_int, p, p, c_size_t, c_uint32, c_uint32, p],
            "deregister": [c_int, p, c_uint64], "cq_create": [p, p, c_uint32],
            "cq_destroy": [c_int, p], "poll": [c_int, p, p, c_int], "cq_fd": [c_int, p],
            "wait": [c_int, p, p, c_int, c_int], "create": [p, p, p], "destroy": [None, p],
            "connect": [c_int, p, c_char_p, c_uint32, c_int], "disconnect": [c_int, p],
            "post": [c_int, p, p, c_int]}.items():
        function = getattr(loaded, f"netvm_vi_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


class Failure(Exception):
    """Its text is the status, if the call has one, and the message."""


def status_name(status):
    return library().netvm_vi_status_name(status).decode()


def call(name, *arguments):
    function = getattr(library(), f"netvm_vi_{name}")
    result = function(*arguments)
    if function.restype is c_void_p and not result:
        raise Failure(library().netvm_vi_error().decode())
    if function.restype is c_int and result < 0:
        raise Failure(f"{status_name(result)}: {library().netvm_vi_error().decode()}")
    return result


class Region:
    """Slicing it gives a segment."""

    def __init__(self, nic, address, size, tag, rights):
        handle = c_uint64()
        call("register", nic.pointer, address, size, tag, rights, ctypes.byref(handle))
        self.nic, self.address, self.handle = nic, address, handle.value
        self.bytes = memoryview((ctypes.c_char * size).from_address(address)).cast("B")

    def __getitem__(self, part):
        start = part.start or 0
        return (self.address + start, self.handle,
                (len(self.bytes) if part.stop is None else part.stop) - start)

    def put(self, data, offset=0):
        self.bytes[offset:offset + len(data)] = data
        return self[offset:offset + len(data)]

    def deregister(self):
        call("deregister", self.nic.pointer, self.handle)


class Queue:
    def __init__(self, nic, capacity):
        self.pointer = call("cq_create", nic.pointer, capacity)

    def wait(self, most=1, milliseconds=PATIENCE_MS):
        found = (Completion * most)()
        return [Done(each.op, status_name(each.status), each.length, each.context)
                for each in found[:call("wait", self.pointer, found, most, milliseconds)]]

    def take(self, count):
        taken = []
        while len(taken) < count:
            more = self.wait(count - len(taken))
            assert more, f"only {len(taken)} of {count} completions came"
            taken += more
        return taken

    def outcomes(self, count):
        return [(done.status, done.length) for done in self.take(count)]


class Vi:
    """`sent` and `received` are its completion queues."""

    def __init__(self, nic, depth, tag, cq, context):
        self.sent, self.received = cq or Queue(nic, depth), cq or Queue(nic, depth + 2)
        self.pointer = call("create", nic.pointer, ctypes.byref(
            Options(self.sent.pointer, self.received.pointer, depth, depth, tag, context)))

    def connect(self, address, how=CLIENT, milliseconds=PATIENCE_MS):
        call("connect", self.pointer, address.encode(), how, milliseconds)
        return self

    def disconnect(self):
        call("disconnect", self.pointer)

    def destroy(self):
        call("destroy", self.pointer)

    def post(self, op, *segments, remote=(0, 0), operand=0, compare=0, context=0):
        """Returns whether there was room."""
        return call("post", self.pointer, ctypes.byref(Descriptor(
            context, op, len(segments), (Segment * len(segments))(*segments), *remote[:2], operand,
            compare)), 1) == 1

    def do(self, op, *segments, **fields):
        assert self.post(op, *segments, **fields)
        [done] = (self.received if op == RECEIVE else self.sent).take(1)
        assert done.op == op
        return done.status, done.length


class Nic:
    def __init__(self, runtime=None):
        self.pointer = call("open", runtime and str(runtime).encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        call("close", self.pointer)

    def alloc(self, size):
        return call("alloc", self.pointer, size)

    def region(self, size, tag=0, rights=ALL_RIGHTS, address=None):
        return Region(self, address or self.alloc(size), size, tag, rights)

    def vi(self, depth=64, tag=0, cq=None, context=0):
        return Vi(self, depth, tag, cq, context)


def join(server, client, name="pair"):
    server.connect(name, SERVER | ASYNC)
    client.connect(name)
    assert server.received.take(1)[0][:2] == (CONNECT, "ok")
    return server, client


def memfd(size, seals=fcntl.F_SEAL_SHRINK, flags=0):
    file = open(os.memfd_create("test", os.MFD_ALLOW_SEALING | flags), "r+b", buffering=0)
    file.truncate(size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    return file


class Raw(socket.socket):
    """Version 1 of the protocol, written out, so that a change to it shows."""

    KINDS = ("hello register create_cq create deregister destroy_cq destroy connect disconnect "
             "may_register")
    FIELDS = ("number offset address size handle tag rights capacity send_depth receive_depth "
              "send_cq receive_cq how milliseconds")
    ARENA = 256 << 20

    def __init__(self):
        super().__init__(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        [path] = Path(os.environ["NETVM_CONTROL_DIR"]).glob("*.vi")
        self.connect(os.path.relpath(path))

    @classmethod
    def request(cls, kind, name=b"", **fields):
        return struct.pack("II4Q8Iq256s", cls.KINDS.split().index(kind) if isinstance(kind, str)
                           else kind, *[fields.get(key, 0) for key in cls.FIELDS.split()], name)

    def ask(self, kind, *files, **fields):
        socket.send_fds(self, [self.request(kind, **fields)], [file.fileno() for file in files])
        reply, given, *_ = socket.recv_fds(self, 4096, 1)
        self.handle, status, message = struct.unpack("QI244s", reply)
        for fd in given:
            with socket.socket(fileno=fd) as bell, pytest.raises(BrokenPipeError):
                socket.send_fds(bell, [b"x"], [self.fileno()])  # which would keep it open
        self.message = message.rstrip(b"\0").decode()
        return status_name(status)

    def hello(self):
        with memfd(self.ARENA) as file:
            assert self.ask("hello", file, number=1) == "ok"
            self.arena = mmap.mmap(file.fileno(), self.ARENA)
        return self
