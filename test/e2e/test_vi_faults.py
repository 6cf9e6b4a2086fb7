"""Clients that make mistakes, break the rules, stall or die."""

import contextlib
import mmap
import os
import random
import select
import signal
import socket
import struct

import pytest

from support import live_stats, wait_for
from vi import (ALL_RIGHTS, COMPARE_SWAP, DISCONNECT, FETCH_ADD, LOCAL_WRITE, MAX_MESSAGE, PULL,
                READ, RECEIVE, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, SEND, SERVER, ASYNC, WRITE,
                Nic, Raw, call, join, memfd)
from vi_runs import ECHO, client, unharmed


def faulty_segments(nic, stranger, right):
    """Segments of 8 bytes, each with its fault, and the memory in which they all lie."""
    whole = nic.region(3 * 4096)
    whole.put(random.Random(3).randbytes(3 * 4096))
    address = whole.address + 4096 + 64
    good, gone = nic.region(64, address=address), nic.region(64, address=address)
    gone.deregister()
    cases = [(gone[:8], "bad_handle"), ((address, 0, 8), "bad_handle"),
             ((address, good.handle ^ 1 << 63, 8), "bad_handle"), (stranger[:8], "bad_handle"),
             (nic.region(64, tag=1, address=address)[:8], "bad_tag"),
             (good[-8:0], "bad_range"), (good[-1:7], "bad_range"), (good[57:65], "bad_range"),
             (good[64:72], "bad_range"), ((2**64 - 8, good.handle, 8), "bad_range"),
             ((address + 2**32, good.handle, 8), "bad_range")]
    if right:
        cases.append((nic.region(64, 0, ALL_RIGHTS - right, address)[:8], "bad_rights"))
    return cases, whole


def test_a_wrong_handle_tag_range_or_right_fails_and_touches_nothing():
    with unharmed(ECHO) as run, Nic() as one, Nic() as other:
        near, far = join(one.vi(), other.vi())
        port = one.vi().connect("app")
        mine, theirs = one.region(4096), other.region(4096)
        mine.put(b"m" * 4096)
        theirs.put(b"t" * 4096)
        rights = {WRITE: REMOTE_WRITE, READ: REMOTE_READ, FETCH_ADD: REMOTE_ATOMIC,
                  COMPARE_SWAP: REMOTE_ATOMIC}
        for op in SEND, RECEIVE, PULL, *rights:
            cases, whole = faulty_segments(one, theirs, LOCAL_WRITE * (op not in (SEND, WRITE)))
            far_cases, far_whole = faulty_segments(other, mine, rights.get(op))
            for segment, fault in cases:
                # A sound segment ahead of the faulty one stays untouched too.
                segments = [mine[:4], (*segment[:2], 8)] if op < FETCH_ADD else [segment]
                for vi in near, port:
                    assert vi.post(op, *segments, remote=theirs[:], operand=1)
                    if op == RECEIVE:
                        assert (far.do(SEND, theirs[:8]) == ("not_received", 0) if vi is near
                                else port.do(SEND, theirs[:8]) == ("bad_handle", 0)
                                and port.do(SEND, mine[8:16]) == ("ok", 8))
                    assert (vi.received if op == RECEIVE else vi.sent).outcomes(1) == [(fault, 0)]
            for segment, _ in far_cases * (op in rights):
                assert near.do(op, mine[:8], remote=segment, operand=1) == ("denied", 0)
            assert whole.bytes == far_whole.bytes == random.Random(3).randbytes(3 * 4096)

        assert near.do(FETCH_ADD, mine[:8], remote=theirs[4:], operand=1) == ("denied", 0)
        assert near.do(PULL, mine[:]) == ("unsupported", 0)
        for op, segments in (FETCH_ADD, [mine[:7]]), (SEND, [mine[:1]] * 9), (DISCONNECT, []):
            assert near.do(op, *segments, remote=theirs[:]) == ("invalid", 0)
        assert near.do(SEND, (mine.address, mine.handle, 2**32 - 1)) == ("bad_range", 0)
        assert near.do(SEND, one.region(MAX_MESSAGE)[:], mine[:1]) == ("too_long", 0)
        assert near.post(RECEIVE, mine[:4], mine[8:12]) and port.post(RECEIVE, mine[:8])
        assert far.do(SEND, theirs[:9]) == ("too_long", 0) and port.do(SEND, mine[9:18])[1] == 9
        assert near.received.outcomes(1) == port.received.outcomes(1) == [("too_long", 9)]

        # Memory that is deregistered under a waiting send, which must not use up the receive.
        brief = one.region(64)
        assert near.post(SEND, brief[:]) and near.sent.wait(milliseconds=10) == []
        brief.deregister()
        call("free", one.pointer, brief.address)
        assert far.post(RECEIVE, theirs[:]) and near.sent.outcomes(1) == [("bad_handle", 0)]
        assert mine.bytes == b"m" * 4096 and theirs.bytes == b"t" * 4096
        assert near.do(SEND, mine[:2]) == ("ok", 2) and far.received.outcomes(1) == [("ok", 2)]
    assert run.stats["drops"] == {"app/tx_failed": 12, "app/tx_too_long": 1}
    assert run.stats["vi"]["completions"]["bad_tag"] == 14


def test_a_client_that_stalls_or_dies_harms_nobody():
    config = {**ECHO, "ports": {**ECHO["ports"], "in": {"generate": {"rate": 5000}},
                                "tap": {"socket": {}}}, "links": [*ECHO["links"], "in -> tap"]}
    with unharmed(config) as run, Nic() as nic:
        survivor, memory = nic.vi().connect("victim", SERVER | ASYNC), nic.region(64)
        with client("stream", "app") as streamer, client("idle", "tap", "victim") as idler:
            try:
                assert streamer.stdout.readline() == idler.stdout.readline() == b"ready\n"
                streamer.send_signal(signal.SIGSTOP)
                assert survivor.received.take(1) and survivor.post(SEND, memory[:])
                wait_for(lambda: live_stats()["drops"].get("tap/no_receive", 0) > 100)
                run.check()
                streamer.send_signal(signal.SIGCONT)
            finally:
                streamer.kill()
                idler.kill()
        assert survivor.sent.outcomes(1) == [("disconnected", 0)]
        assert survivor.received.take(1)[0].op == DISCONNECT
        wait_for(lambda: live_stats()["vi"]["clients"] == 2)
        heir = nic.vi().connect("tap")
        assert heir.do(RECEIVE, memory[:])[0] == "ok" and nic.vi().connect("app")
    assert run.stats["drops"]["tap/no_application"] > 0


def test_memory_that_could_shrink_is_refused_and_holes_do_no_harm():
    with unharmed(ECHO), Raw() as raw, memfd(8192, seals=0) as loose, memfd(8192) as sealed, \
            open("plain", "w+b") as plain, socket.socket(socket.AF_UNIX) as bell:
        plain.truncate(Raw.ARENA)
        with memfd(Raw.ARENA, seals=0) as arena:
            assert raw.ask("hello", arena, number=1) == "invalid"
        assert raw.ask("hello", sealed, number=1) == "bad_range"
        raw.hello()
        for files in [loose], [plain], [bell], []:
            assert raw.ask("register", *files, size=4096) == "invalid"
            assert "sealed against shrinking" in raw.message
        with contextlib.suppress(OSError), memfd(2 << 20, flags=os.MFD_HUGETLB) as huge:
            assert raw.ask("register", huge, size=2 << 20) == "invalid"
        for offset, size in (0, 8193), (8192, 1), (2**64 - 4096, 8192), (2**63, 1):
            assert raw.ask("register", sealed, offset=offset, size=size) == "bad_range"
        assert raw.ask("register", sealed, size=2**64 - 1) == "limit"
        sealed.write(bytes(4096))
        assert raw.ask("register", sealed, size=4097) == "invalid" and "touched" in raw.message
        sealed.write(bytes(4096))
        assert raw.ask("register", sealed, loose, size=8192, rights=LOCAL_WRITE) == "ok"
        handle = raw.handle
        with pytest.raises(PermissionError):
            sealed.truncate(0)
        assert raw.ask("create_cq", raw, offset=4096, capacity=16) == "ok"
        assert raw.ask("create", offset=8192, send_depth=4, receive_depth=4) == "ok"
        assert raw.ask("connect", name=b"app") == "ok"
        for memory, size in (raw.arena, Raw.ARENA), (mmap.mmap(sealed.fileno(), 8192), 8192):
            memory.madvise(mmap.MADV_REMOVE, 0, size)
        os.pwrite(sealed.fileno(), b"after", 0)
        for slot, op, address in (4, RECEIVE, 4096), (0, SEND, 0):
            struct.pack_into("III", raw.arena, 8324 + 32 * slot, op, 1, 5)
            struct.pack_into("QQ", raw.arena, 8336 + 32 * slot, address, handle)
            raw.arena[8320 + 32 * slot] = 1
        raw.arena[8] = 1
        raw.arena[0] = 1
        wait_for(lambda: raw.arena[4240] == 2)
        assert struct.unpack_from("IIIHH" * 2, raw.arena, 4224) == (1, 0, 5, 0, 0, 2, 0, 5, 1, 0)
        assert os.pread(sealed.fileno(), 5, 4096) == b"after"


def test_descriptors_that_are_rewritten_in_flight_stay_within_their_memory():
    with unharmed(ECHO) as run, client("rewrite", "app") as process:
        run.check()
        assert process.communicate()[0] == b"done\n"


def test_nonsense_on_the_socket_and_in_the_arena():
    rng = random.Random(4)
    with unharmed(ECHO) as run:
        with Raw() as raw:
            raw.send(struct.pack("II", 0, 2))
            assert b"speaks version 1 of VI, not 2" in raw.recv(4096)
            assert raw.ask("create") == raw.ask(99) == "invalid"
        for message in b"\1", b"\1" * 335, b"\1" * 9000:
            with Raw().hello() as raw:
                raw.send(message)
                assert raw.recv(1) == b""
        with Raw().hello() as deaf, pytest.raises(ConnectionError):
            for _ in range(100000):
                deaf.send(Raw.request("destroy"))
        with contextlib.ExitStack() as stack:
            for _ in range(200):
                stack.enter_context(Raw())
            with Nic():
                run.check()
        with Raw().hello() as raw, memfd(8192) as file:
            file.write(bytes(8192))
            values = [0] * 12 + [1, 1, 1, 2, 2, 4, 128, 4096, 16385, Raw.ARENA - 128, 2**32 - 1]
            for _ in range(1500):
                kind = rng.choice([*Raw.KINDS.split(), "create", "connect"])
                raw.ask(kind, file, name=rng.choice([b"app", b"x", b"x", b"x@y", b"@" * 256]),
                        **{key: rng.choice(values) for key in Raw.FIELDS.split()})
                raw.arena[:1024] = struct.pack("256I", *rng.choices(values, k=256))
        stats = live_stats()["vi"]
        assert stats["refused_requests"] > 100 and stats["completions"]["disconnected"] > 0


def lingering(server):
    """A socket whose last close() waits for ten minutes, or until the server closes."""
    made = socket.create_connection(server.getsockname())
    made.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
    made.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while made.send(bytes(1 << 16)):
            continue
    made.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
    return made


def test_a_descriptor_that_is_slow_to_close_holds_up_nobody():
    with unharmed(ECHO) as run, socket.create_server(("127.0.0.1", 0)) as server, Raw() as raw:
        run.process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(run.process.pid, os.WUNTRACED)
            # With a request, as its second descriptor, and behind the nonsense that ends it all.
            for message, count in (Raw.request("register"), 2), (b"\1", 0), (b"\1", 1):
                slow = [lingering(server) for _ in range(count)]
                socket.send_fds(raw, [message], [each.fileno() for each in slow])
                for each in slow:
                    each.close()
        finally:
            run.process.send_signal(signal.SIGCONT)
        assert select.select([raw], [], [], 30)[0] and live_stats()["vi"]["refused_requests"] == 1


def test_very_many_slow_descriptors_leave_the_control_socket_answering():
    with unharmed(ECHO) as run, contextlib.ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        callers = [stack.enter_context(Raw()) for _ in range(3)]
        run.process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(run.process.pid, os.WUNTRACED)
            for raw in callers:
                slow = [lingering(server) for _ in range(180)]
                socket.send_fds(raw, [Raw.request("register")], [each.fileno() for each in slow])
                for each in slow:
                    each.close()
        finally:
            run.process.send_signal(signal.SIGCONT)
        assert all(select.select([raw], [], [], 30)[0] for raw in callers)
        late = stack.enter_context(Raw())
        late.send(Raw.request("register"))
        assert live_stats()["vi"]["refused_requests"] == 3
        run.check()
        server.close()
        assert select.select([late], [], [], 30)[0]
