"""Applications on VIs, as they are meant to be used."""

import os
import random
import select
import socket
import struct
import time
from pathlib import Path

import pytest

from support import CONFIGS, Running, ctl, live_stats, netvm, refusal, wait_for, write_config
from vi import (ASYNC, COMPARE_SWAP, CONNECT, DISCONNECT, FETCH_ADD, MAX_MESSAGE, PEER, PULL, READ,
                RECEIVE, SEND, SERVER, WRITE, Failure, Nic, Queue, call, join)
from vi_runs import ECHO, INTERPRETED, SLEEPY, client


def scattered(region, start, length, rng):
    """Up to 8 segments, out of order and apart, within twice the length and 64 bytes."""
    cuts = [0, *sorted(rng.randint(0, length) for _ in range(rng.randrange(8))), length]
    return [region[start + 2 * (length - end) + i:start + 2 * (length - end) + i + end - begin]
            for i, (begin, end) in zip(range(8, 0, -1), zip(cuts, cuts[1:]))]


def contents(region, segments):
    return b"".join(region.bytes[address - region.address:][:length]
                    for address, _, length in segments)


@pytest.mark.parametrize("changes", [[], ["--set", "pes.echo.lcore=1", "--set", "vi.lcore=0"]])
def test_messages_of_any_shape_come_back_from_a_pipeline(changes):
    rng = random.Random(1)
    sizes = [0, 1, 64, 2047, 2048, 2049, 9000, MAX_MESSAGE, *rng.sample(range(5000), 40)]
    with Running(ECHO, *changes) as run, Nic() as nic:
        vi = nic.vi().connect("app")
        out, back = nic.region(2 * sum(sizes) + 4096), nic.region(2 * sum(sizes) + 4096)
        out.put(rng.randbytes(len(out.bytes)))
        starts = [2 * sum(sizes[:i]) + 64 * i for i in range(len(sizes))]
        sends, receives = ([scattered(region, *place, rng) for place in zip(starts, sizes)]
                           for region in (out, back))
        for number, (send, receive) in enumerate(zip(sends, receives)):
            assert vi.post(RECEIVE, *receive, context=number) and vi.post(SEND, *send, context=7)
        assert vi.sent.take(len(sizes)) == [(SEND, "ok", size, 7) for size in sizes]
        assert vi.received.take(len(sizes)) == [
            (RECEIVE, "ok", size, number) for number, size in enumerate(sizes)]
        assert [contents(back, each) for each in receives] == [
            contents(out, each) for each in sends]
    port = run.stats["ports"]["app"]
    assert (port["tx_packets"], port["tx_bytes"], port["rx_bytes"]) == (48, sum(sizes), sum(sizes))
    assert run.stats["vi"]["completions"] == {"ok": 96}


def test_every_operation_between_two_applications_matches_a_model():
    rng = random.Random(2)
    with Running({"vi": {}, "runtime": SLEEPY}), Nic() as one, Nic() as other:
        near, far = join(one.vi(1024, tag=3), other.vi(1024, tag=9))
        mine, theirs = one.region(1 << 16, tag=3), other.region(1 << 16, tag=9)
        model, far_model = bytearray(rng.randbytes(1 << 16)), bytearray(rng.randbytes(1 << 16))
        mine.put(model)
        theirs.put(far_model)
        lengths, messages = [], []
        for _ in range(1000):
            op = rng.choice([SEND, WRITE, READ, FETCH_ADD, COMPARE_SWAP])
            length = 8 if op >= FETCH_ADD else rng.randrange(3000)
            segments = scattered(mine, rng.randrange(50000), length, rng)
            places = [slice(each[0] - mine.address, each[0] - mine.address + each[2])
                      for each in segments]
            at = 8 * rng.randrange(7000)
            old = far_model[at:at + length]
            word, operand = int.from_bytes(old[:8], "little"), rng.getrandbits(64)
            compare = word ^ rng.randrange(2)
            if op in (SEND, WRITE):
                far_model[at:at + length] = b"".join(model[place] for place in places)
            elif op == FETCH_ADD or (op == COMPARE_SWAP and compare == word):
                struct.pack_into("Q", far_model, at, (operand + word * (op == FETCH_ADD)) % 2**64)
            for place in places * (op >= READ):
                model[place], old = old[:place.stop - place.start], old[place.stop - place.start:]
            if op == SEND:
                messages.append(length)
                assert far.post(RECEIVE, theirs[at:at + length + 1])
            assert near.post(op, *segments, remote=theirs[at:], operand=operand, compare=compare)
            lengths.append(length)
        assert near.sent.outcomes(1000) == [("ok", length) for length in lengths]
        assert far.received.outcomes(len(messages)) == [("ok", length) for length in messages]
        assert mine.bytes == model and theirs.bytes == far_model

        # A send with no receive waits, and so does what is behind it.
        assert near.post(SEND, mine.put(b"late")) and near.post(READ, mine[8:9], remote=theirs[:])
        assert near.sent.wait(milliseconds=30) == []
        assert far.do(RECEIVE, theirs[:4]) == ("ok", 4) and theirs.bytes[:4] == b"late"
        assert near.sent.outcomes(2) == [("ok", 4), ("ok", 1)] and mine.bytes[8:9] == b"l"


def test_connecting_and_parting():
    with Running(ECHO, *INTERPRETED, "--name", "edge") as run, Nic("edge") as one, \
            Nic(run.process.pid) as other:
        a, b, memory = one.vi(context=1), other.vi(context=2), one.region(64)
        assert a.do(SEND, memory[:1]) == ("disconnected", 0)
        assert a.post(RECEIVE, memory[:])
        began = time.monotonic()
        with pytest.raises(Failure, match="timed_out: cannot connect to 'nobody': no port has"):
            a.connect("nobody", milliseconds=50)
        assert time.monotonic() - began >= 0.05
        # Only a server answers a client, and only a peer a peer.
        a.connect("name", PEER | ASYNC, 30)
        b.connect("name", SERVER | ASYNC, 30)
        assert a.received.take(1) + b.received.take(1) == [
            (CONNECT, "timed_out", 0, 1), (CONNECT, "timed_out", 0, 2)]

        for first, second in (PEER, PEER), (0, SERVER), (SERVER, 0):
            a.connect("name@*" if first == SERVER else "name", first | ASYNC, -1)
            b.connect("name", second)
            assert a.received.take(1) == [(CONNECT, "ok", 0, 1)]
            assert b.do(SEND) == ("ok", 0) and a.received.outcomes(1) == [("ok", 0)]
            assert a.post(RECEIVE, memory[:], context=5) and a.post(SEND, memory[:])
            b.disconnect()
            with pytest.raises(Failure, match="invalid: take the VI's last"):
                a.connect("name")
            assert a.sent.outcomes(1) == [("disconnected", 0)]
            assert a.received.take(2) == [
                (RECEIVE, "disconnected", 0, 5), (DISCONNECT, "disconnected", 0, 1)]
            assert a.do(RECEIVE, memory[:]) == ("disconnected", 0)
            with pytest.raises(Failure, match="invalid: .* disconnect it first"):
                a.connect("name")
            a.disconnect()
            assert a.post(RECEIVE, memory[:])

        for address, how, complaint in (
                ("app", SERVER, "refused: .* socket port"), ("x@10.0.0.9", 0, "no such host"),
                ("app@*", SERVER, "socket port"), ("x", SERVER, "no client came"),
                ("x", PEER, "no peer came"),
                ("x@10.0.0.9", SERVER, "no such host"), ("", 0, "invalid"), ("x@", 0, "invalid"),
                ("@x", 0, "invalid"), ("x" * 256, 0, "up to 255 bytes"), ("x", 3, "invalid")):
            with pytest.raises(Failure, match=complaint):
                a.connect(address, how, 0)
        b.connect("app")
        with pytest.raises(Failure, match="one client at a time"):
            a.connect("app")
        b.destroy()
        a.connect("app")
        assert a.do(SEND, memory[:9]) == ("ok", 9) and a.received.outcomes(1) == [("ok", 9)]
        with pytest.raises(Failure, match="for applications is named 'egde'; running: 'edge'"):
            Nic("egde")


@pytest.mark.parametrize("signal", [15, 9])
def test_epoll_sees_completions_and_the_end_of_the_runtime(signal):
    run = Running(ECHO, *INTERPRETED)
    with run.process, Nic() as nic, select.epoll() as epoll:
        try:
            vi, memory = nic.vi().connect("app"), nic.region(64)
            epoll.register(call("cq_fd", vi.received.pointer), select.EPOLLIN)
            for length in range(3):
                assert vi.post(RECEIVE, memory[:])
                assert vi.received.wait(milliseconds=0) == [] and not epoll.poll(0.01)
                assert vi.post(SEND, memory[:length]) and epoll.poll(30)
                assert vi.received.wait(milliseconds=0) == [(RECEIVE, "ok", length, 0)]
            assert vi.received.wait(milliseconds=0) == []
        finally:
            run.process.send_signal(signal)
        assert epoll.poll(30)
        if signal == 15:
            assert vi.received.take(1)[0].op == DISCONNECT
        with pytest.raises(Failure, match="no_runtime"):
            vi.received.wait()
        with pytest.raises(Failure, match="the runtime has gone"):
            nic.region(64)
    with pytest.raises(Failure, match="no netvm has a socket for applications"):
        Nic()


def test_a_thousand_vis_share_one_completion_queue():
    with Running({"vi": {}, "runtime": SLEEPY}), Nic() as one, Nic() as other:
        served, asking = Queue(one, 4000), Queue(other, 4000)
        servers = [one.vi(1, cq=served, context=number).connect("service", SERVER | ASYNC)
                   for number in range(1000)]
        clients = [other.vi(1, cq=asking).connect("service") for _ in servers]
        assert served.take(1000) == [(CONNECT, "ok", 0, number) for number in range(1000)]
        with pytest.raises(Failure, match="has 4000 places, and its VIs would need 4004"):
            one.vi(1, cq=served)
        inbox, outbox = one.region(4000), other.region(4000)
        for seed in range(2):
            outbox.put(random.Random(seed).randbytes(4000))
            for i in random.Random(seed).sample(range(1000), 1000):
                assert clients[i].post(SEND, outbox[4 * i:4 * i + 4], context=i)
                assert not clients[i].post(SEND), "the queue is full"
                assert servers[i].post(RECEIVE, inbox[4 * i:4 * i + 4], context=i)
            assert sorted(asking.take(1000)) == [(SEND, "ok", 4, i) for i in range(1000)]
            # A VI's completions go with it, and the others stay.
            for server in servers[:100 * seed]:
                server.destroy()
            assert sorted(served.take(1000 - 100 * seed)) == [
                (RECEIVE, "ok", 4, i) for i in range(100 * seed, 1000)]
            assert inbox.bytes == outbox.bytes and served.wait(milliseconds=0) == []
        assert live_stats()["vi"]["connected"] == 1800


def test_an_application_pulls_a_table_from_replicas_across_a_reload():
    config = {"ports": {"in": {"socket": {}}, "done": {"generate": {}}, "table": {"socket": {}}},
              "pes": {"sessions": {"program": str(CONFIGS / "sessions.netil"), "lcores": [0, 1]}},
              "links": ["in -> sessions.out -> done", "sessions.table -> table"], "runtime": SLEEPY}
    with Running(config, *INTERPRETED) as run, Nic() as nic:
        feed, table, memory = nic.vi().connect("in"), nic.vi().connect("table"), nic.region(4096)
        for port in range(1, 21):
            packet = bytearray(bytes(12) + bytes.fromhex(
                "0800 4500001c 00000000 40110000 c6120001 c6130001 00000035 00080000"))
            packet[35] = port
            assert feed.post(SEND, memory.put(packet, 2000 + 100 * port))
        wait_for(lambda: live_stats()["ports"]["done"]["tx_packets"] == 20)
        for _ in range(2):
            assert all(table.post(PULL, memory[64 * i:64 * i + 64]) for i in range(21))
            assert table.sent.outcomes(21) == [("ok", 24)] * 20 + [("empty", 0)]
            rows = [struct.unpack_from("!4s4sHHII", memory.bytes, 64 * i) for i in range(20)]
            assert sorted(rows) == [(socket.inet_aton("198.18.0.1"), socket.inet_aton("198.19.0.1"),
                                     port, 53, 17, 1) for port in range(1, 21)]
            ctl("reload", "--set", "vi.lcore=1")
        assert table.do(PULL, memory[:23]) == ("too_long", 24)
        assert table.do(SEND, memory[:9]) == table.do(READ, memory[:9]) == ("unsupported", 0)
        assert feed.sent.take(20) and feed.do(PULL, memory[:]) == ("unsupported", 0)
    assert run.stats["drops"] == {"table/tx_too_long": 1}


def test_a_send_waits_for_buffers_and_a_queue_is_pulled():
    config = {"ports": {"app": {"socket": {}}}, "pes": {"held": {"queue": {}}},
              "links": ["app -> held -> app"], "runtime": {**SLEEPY, "mbufs": 200}}
    with Running(config) as run, Nic() as nic:
        feed, memory = nic.vi().connect("app"), nic.region(MAX_MESSAGE)
        message = random.Random(5).randbytes(MAX_MESSAGE)
        assert feed.do(SEND, memory.put(message)) == ("ok", MAX_MESSAGE)
        assert feed.post(SEND, memory[:]) and feed.sent.wait(milliseconds=30) == []
        feed.disconnect()
        assert feed.sent.outcomes(1) == [("disconnected", 0)]
        memory.put(bytes(MAX_MESSAGE))
        assert feed.connect("app").do(PULL, memory[:]) == ("ok", MAX_MESSAGE)
        assert memory.bytes == message and feed.do(PULL, memory[:]) == ("empty", 0)
    assert not run.stats["drops"]


def test_reloads_lose_no_message_and_can_begin_and_end_the_service():
    without = {"ports": {"in": {"generate": {"rate": 1}}, "out": {"generate": {}}},
               "links": ["in -> out"], "runtime": SLEEPY}
    with Running(without, *INTERPRETED):
        with pytest.raises(Failure, match="no netvm has a socket for applications"):
            Nic()
        ctl("reload", write_config(ECHO, "echo.json"))
        with Nic() as nic:
            a, b = join(nic.vi(), nic.vi())
            with client("stream", "app") as streamer:
                assert streamer.stdout.readline() == b"ready\n"
                for change in "pes.echo.lcore=1", "vi.lcore=1", "ports.app.lcore=1", "vi.lcore=2":
                    ctl("reload", "--set", change)
                assert "vi.path: it cannot change" in refusal("ctl", "reload", "--set", "vi.path=x")
                assert int(streamer.communicate()[0]) > 0 and streamer.returncode == 0
            vi = nic.vi().connect("app")
            ctl("reload", write_config({**without, "vi": {}}, "bare.json"))
            assert vi.received.take(1)[0][:2] == (DISCONNECT, "disconnected")
            # Of the clients that wait for a port, the first gets it when it comes.
            early = [nic.vi().connect("app", ASYNC) for _ in range(2)]
            ctl("reload", "echo.json")
            assert [each.received.outcomes(1) for each in early] == [[("ok", 0)], [("refused", 0)]]
            assert a.post(RECEIVE) and b.do(SEND) == ("ok", 0)
            ctl("reload", "config.json")
            assert b.received.take(1)[0][:2] == (DISCONNECT, "no_runtime")
        assert "vi" not in live_stats() and not list(Path("control").glob("*.vi"))


def test_polling_makes_no_system_call_and_callbacks_run():
    with Running(ECHO, *INTERPRETED):
        for mode in "silent", "callbacks":
            with client(mode, "app") as process:
                assert process.communicate()[0] == b"done\n"
            wait_for(lambda: live_stats()["vi"]["clients"] == 0)


def test_a_socket_for_other_users_and_its_config():
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stale:
        stale.bind("vi.sock")
    config = {"vi": {"path": "vi.sock"}, "runtime": SLEEPY}
    with Running(config), Nic("./vi.sock") as nic:
        join(nic.vi(), nic.vi())
        assert os.stat("vi.sock").st_mode & 0o777 == 0o660
        assert "vi.path: vi.sock: File exists" in refusal("run", "config.json")
    assert not os.path.exists("vi.sock")
    assert b"digraph" in netvm("graph", "config.json").stdout
    for settings, complaint in (({"memory_mib": 0}, "vi.memory_mib: "), ({"path": ""}, "vi.path: "),
                                ({"lcor": 1}, "did you mean 'lcore'")):
        assert complaint in refusal("check", write_config({"vi": settings}))
