"""VIs on two runtimes, each in a namespace of its own."""

import contextlib
import random
import struct
import subprocess
from pathlib import Path

import pytest

import vi_wire as wire
from hosts import Pipeline, bad_checksums
from support import NETVM, TIMEOUT, ctl, netvm, refusal, write_config
from vi import (ASYNC, COMPARE_SWAP, CONNECT, DISCONNECT, FETCH_ADD, LOCAL_WRITE, MAX_MESSAGE, PEER,
                READ, RECEIVE, REMOTE_READ, SEND, SERVER, WRITE, Failure, Nic, Queue)

PERF = Path(NETVM).parent / "vi-perf"
ONE, TWO = "198.18.0.1", "198.18.0.2"


def config_for(address, peer, **settings):
    """The long timeout is for a loaded machine."""
    settings = {"address": f"{address}/24", "peers": [address, peer], "timeout": 60, **settings}
    return {"ports": {"net": {"interface": "eth0"}, "wire": {"vi": settings}},
            "links": ["wire <-> net"], "runtime": {"idle_sleep_us": 100}}


def start(host, name, config):
    return Pipeline(host, config, ["--name", name])


def reload(name, config):
    ctl("--name", name, "reload", write_config(config, "reloaded.json"))


def lose(lab, percent):
    """Of all frames that reach the middle, in either direction."""
    chains = "".join(f"""chain {name} {{
        type filter hook ingress device {name} priority 0
        numgen random mod 100 <= {percent - 1} drop
    }}\n""" for name in ("one", "two"))
    done = lab.middle.attempt("nft -f -", input=f"flush ruleset\ntable netdev t {{\n{chains}}}\n")
    assert done.returncode == 0, done.stderr


def bridged(lab, mtu=1500):
    hosts = lab.host("one", mtu=mtu), lab.host("two", mtu=mtu)
    lab.middle.ip("link add switch up type bridge", "link set one master switch",
                  "link set two master switch")
    return hosts


def join(client, server, address):
    server.connect("service@*", SERVER | ASYNC)
    client.connect(f"service@{address}")
    assert server.received.take(1)[0][:2] == (CONNECT, "ok")
    return client, server


def move_data(near, far, vi, far_vi, meanwhile):
    """Messages, writes, reads and atomics, all outstanding together."""
    rng = random.Random(1)
    sizes = [0, 1, MAX_MESSAGE, *rng.sample(range(20000), 20)]
    parts = [slice(sum(sizes[:i]), sum(sizes[:i + 1])) for i in range(len(sizes))]
    source, read_back, olds = (near.region(size) for size in (sum(sizes), sum(sizes), 8 * 202))
    received, written, counter = (far.region(size) for size in (sum(sizes), sum(sizes), 8))
    data = rng.randbytes(sum(sizes))
    source.put(data)
    for part in parts:
        middle = rng.randint(part.start, part.stop)
        assert vi.post(SEND, source[part.start:middle], source[middle:part.stop])
        assert vi.post(WRITE, source[part], remote=written[part])
        assert vi.post(READ, read_back[part], remote=written[part])
    for i in range(200):
        assert vi.post(FETCH_ADD, olds[8 * i:8 * i + 8], remote=counter[:], operand=3)
    for i in 200, 201:
        assert vi.post(COMPARE_SWAP, olds[8 * i:8 * i + 8], remote=counter[:], compare=600,
                       operand=i)
    assert not vi.sent.wait(milliseconds=20), "a send must wait for its receive"
    for number, part in enumerate(parts):
        assert far_vi.post(RECEIVE, received[part])
        if number == 2:
            meanwhile()
    assert far_vi.received.outcomes(len(sizes)) == [("ok", size) for size in sizes]
    assert vi.sent.outcomes(3 * len(sizes) + 202) == [
        ("ok", size) for size in sizes for _ in range(3)] + [("ok", 8)] * 202
    assert bytes(received.bytes) == bytes(written.bytes) == bytes(read_back.bytes) == data
    assert struct.unpack("202Q", olds.bytes) == (*range(0, 601, 3), 200)
    assert struct.unpack("Q", counter.bytes) == (200,)


def touch_nothing(near, far, vi, far_vi):
    own = near.region(5000)
    own.put(b"\1" * 5000)
    target = far.region(5000)
    read_only, other_tag = (far.region(5000, address=target.address, **options)
                            for options in ({"rights": REMOTE_READ | LOCAL_WRITE}, {"tag": 9}))
    gone = far.region(5000, address=target.address)
    gone.deregister()
    for op, size in (WRITE, 5000), (READ, 5000), (FETCH_ADD, 8), (COMPARE_SWAP, 8):
        wrong = [(target.address, target.handle ^ 1 << 40), target[5008 - size:], target[-8:],
                 other_tag[:], gone[:], *[read_only[:]] * (op != READ)]
        for remote in wrong:
            assert vi.post(op, own[:size], remote=remote, operand=1)
        assert vi.sent.outcomes(len(wrong)) == [("denied", 0)] * len(wrong)
    assert far_vi.post(RECEIVE, target[:4999]) and far_vi.post(RECEIVE, other_tag[:])
    assert [vi.do(SEND, own[:]) for _ in range(2)] == [("too_long", 0), ("not_received", 0)]
    assert far_vi.received.outcomes(2) == [("too_long", 5000), ("bad_tag", 0)]
    assert bytes(target.bytes) == bytes(5000) and bytes(own.bytes) == b"\1" * 5000
    assert vi.do(READ, own[:], remote=read_only[:]) == ("ok", 5000)


@pytest.mark.parametrize("path", ["bridged", "routed"])
def test_data_arrives_intact_under_loss_and_a_cut_is_reported(lab, path):
    if path == "bridged":
        two, hosts = TWO, bridged(lab, mtu=9000)
        configs = config_for(ONE, two, mtu=9000), config_for(two, ONE, mtu=4000)
        configs[1]["vi"] = {"lcore": 1}
    else:
        two, hosts = "198.19.0.2", (lab.host("one"), lab.host("two"))
        lab.middle.ip("address add 198.18.0.254/24 dev one", "address add 198.19.0.254/24 dev two")
        lab.middle.sysctl("ipv4/ip_forward", 1)
        configs = (config_for(ONE, two, gateway="198.18.0.254"),
                   config_for(two, ONE, gateway="198.19.0.254"))
    lose(lab, 5)
    runs = [start(*each) for each in zip(hosts, "ab", configs)]
    with Nic("a") as near, Nic("b") as far:
        vi, far_vi = join(near.vi(depth=512), far.vi(), two)
        configs[0]["ports"]["wire"]["lcore"] = 1
        move_data(near, far, vi, far_vi, meanwhile=lambda: reload("a", configs[0]))
        touch_nothing(near, far, vi, far_vi)

        # New settings make a new port, which to the far end is a restart.
        configs[0]["ports"]["wire"]["vi"]["timeout"] = 0.5
        reload("a", configs[0])
        assert vi.received.take(1)[0][:2] == (DISCONNECT, "disconnected")
        assert far_vi.do(READ, far.region(8)[:]) == ("link_broken", 0)

        vi, far_vi = join(near.vi(), far.vi(), two)
        lose(lab, 100)
        assert vi.do(WRITE, near.region(8)[:]) == ("link_broken", 0)
        assert vi.received.take(1)[0][:2] == (DISCONNECT, "link_broken")
    sender, receiver = (run.stop() for run in runs)
    assert sender["ports"]["wire"]["retransmitted"] > 0 < receiver["drops"]["wire/out_of_order"]
    assert [sender["ports"]["wire"][key] for key in ("connections", "broken_links")] == [2, 1]
    assert "wire/protocol_error" not in {**sender["drops"], **receiver["drops"]}


def test_connections_begin_and_end_across_runtimes(lab):
    hosts = bridged(lab)
    first = start(hosts[0], "a", config_for(ONE, TWO))
    with Nic("a") as near, contextlib.ExitStack() as stack:
        early = near.vi().connect(f"twins@{TWO}", PEER | ASYNC)
        for address, how, status in [
                (f"x@{TWO}", 0, "timed_out: .* the host does not answer"),
                ("x@198.18.0.3", 0, "refused"), ("x@198.18.0.3", SERVER, "refused"),
                ("x@two", 0, "refused"), ("x@two", SERVER, "refused")]:
            with pytest.raises(Failure, match=status):
                near.vi().connect(address, how, milliseconds=20)
        second = start(hosts[1], "b", config_for(TWO, ONE))
        far = stack.enter_context(Nic("b"))
        far.vi().connect(f"twins@{ONE}", PEER).disconnect()
        assert [done[:2] for done in early.received.take(2)] == [
            (CONNECT, "ok"), (DISCONNECT, "disconnected")]

        queues = Queue(near, 4000), Queue(far, 4000)
        numbers, places = near.region(4000), far.region(4000)
        numbers.put(struct.pack("1000I", *range(1000)))
        servers = [far.vi(1, cq=queues[1]).connect(f"{i}@{ONE}", SERVER | ASYNC)
                   for i in range(1000)]
        clients = [near.vi(1, cq=queues[0]).connect(f"{i}@{TWO}", ASYNC) for i in range(1000)]
        assert [queue.outcomes(1000) for queue in queues] == [[("ok", 0)] * 1000] * 2
        for i, (client, server) in enumerate(zip(clients, servers)):
            assert client.post(SEND, numbers[4 * i:4 * i + 4])
            assert server.post(RECEIVE, places[4 * i:4 * i + 4])
        assert [queue.outcomes(1000) for queue in queues] == [[("ok", 4)] * 1000] * 2
        assert places.bytes == numbers.bytes

        for test in "ping", "add", "send", "write", "read":
            server = hosts[1].start(PERF, "-br", "b", "serve", f"perf@{ONE}")
            said = subprocess.run([PERF, "-br", "a", "-n", "20", test, f"perf@{TWO}"], check=True,
                                  stdout=subprocess.PIPE, text=True, timeout=TIMEOUT).stdout
            assert said.startswith(f"{test}, 20 of ") and server.wait(TIMEOUT) == 0

        doomed = hosts[1].start(PERF, "-br", "b", "serve", "perf@*")
        vi = near.vi().connect(f"perf@{TWO}")
        doomed.kill()
        assert vi.received.take(1)[0][:2] == (DISCONNECT, "disconnected")
    assert first.stop()["ports"]["wire"]["broken_links"] == 0
    second.stop()


def test_the_documented_format_works_and_strangers_touch_nothing(lab):
    host = lab.host("eth0", f"{TWO}/24", "198.18.0.3/24", "198.18.0.4/24")
    tap = host.tap()
    run = start(lab.middle, "a", config_for(ONE, TWO, peers=[TWO, "198.18.0.3"]))
    peer, other, stranger = (wire.Peer(host, f"198.18.0.{i}", ONE) for i in (2, 3, 4))
    with Nic("a") as nic:
        vi, memory = nic.vi().connect("door@*", SERVER | ASYNC), nic.region(24)
        assert vi.post(RECEIVE, memory[16:])
        stranger.send(wire.CONNECT, 5, 1500, payload=b"door")
        peer.send(wire.CONNECT, 5, 1500, payload=b"door", key=other.learn_token(b"door", 5))
        peer.learn_token(b"door", 6)
        assert not vi.received.wait(milliseconds=0)
        peer.connect(b"door", key=99)

        write = wire.WRITE, 8, memory.handle, memory.address
        good = peer.build(*write, payload=b"intruder")
        stranger.send_bytes(good)
        other.send_bytes(good)
        for change in [{"key": peer.header["key"] ^ 1}, {"to": 60000}, {"version": 2},
                       {"sequence": wire.FIRST + 1}, {"status": 99}]:
            peer.send(*write, payload=b"intruder", **change)
        for damaged in good[:-1] + bytes([good[-1] ^ 1]), good[:30], b"":
            peer.send_bytes(damaged)
        assert other.receive(lambda got: got.kind == wire.RESET).key == peer.header["key"]
        refused = peer.request(wire.WRITE, 8, memory.handle ^ 1 << 63, memory.address,
                               payload=b"intruder")
        assert refused.status == wire.DENIED and bytes(memory.bytes) == bytes(24)

        add = wire.FETCH_ADD, memory.handle, memory.address + 8, 5, 0
        assert [peer.request(*add, copies=3).payload for _ in range(2)] == [
            struct.pack("!Q", old) for old in (0, 5)]
        assert peer.request(*write, payload=b"welcomed") is None
        assert peer.request(wire.SEND, 5, payload=b"hello") is None
        assert peer.request(wire.READ, 24, memory.handle, memory.address).payload == (
            b"welcomed" + struct.pack("Q", 10) + b"hello\0\0\0")
        peer.send(*write, payload=b"longer than it said", flags=0)
        assert [done[:3] for done in vi.received.take(3)] == [
            (CONNECT, "ok", 0), (RECEIVE, "ok", 5), (DISCONNECT, "link_broken", 0)]
        assert bytes(memory.bytes[:8]) == b"welcomed"
    expected = {"unlisted_peer": 2, "wrong_key": 3, "wrong_version": 1, "out_of_order": 1,
                "malformed": 3, "bad_checksum": 1, "duplicate": 4, "protocol_error": 1}
    assert run.stop()["drops"] == {f"wire/{name}": count for name, count in expected.items()}
    frames = tap.drain()
    assert not bad_checksums(frames)
    assert not any(frame[12:14] == b"\x08\0" and frame[33] == 4 for frame in frames)


def test_settings_are_checked():
    def check(links=("wire <-> net",), **changes):
        config = {**config_for(ONE, TWO), "links": links}
        config["ports"]["wire"]["vi"].update(changes)
        return "check", write_config(config)

    netvm(*check(mac="02-AB-00-00-00-01", udp_port=9, gateway="198.18.0.9", peers=["192.0.2.1"]))
    netvm(*check(address="198.18.0.0/31", peers=[ONE]))
    for changes, message in [
            ({"address": "198.18.0.0/24"}, "vi.address: 198.18.0.0/24 is the address of the whole"),
            ({"peers": ["198.18.0.255"]}, "vi.peers[0]: 198.18.0.255 is the address of the whole"),
            ({"gateway": "198.18.0.0"}, "vi.gateway: 198.18.0.0 is the address of the whole"),
            ({"address": ONE}, "vi.address: expected a prefix length from 1 to 31, as in"),
            ({"address": "2001:db8::1/64"}, "vi.address: expected an IPv4 address"),
            ({"peers": [ONE]}, "vi.peers: list the addresses of the other runtimes"),
            ({"peers": [TWO, "224.0.0.1"]}, "vi.peers[1]: 224.0.0.1 cannot be the address"),
            ({"peers": ["192.0.2.1"]}, "vi.peers[0]: 192.0.2.1 is outside this port's subnet"),
            ({"peers": [TWO] * 257}, "vi.peers: at most 256"),
            ({"gateway": "192.0.2.1"}, "vi.gateway: 192.0.2.1 is not another host"),
            ({"mac": "ff:ff:ff:ff:ff:ff"}, "vi.mac: a port cannot have a group's address"),
            ({"mac": "00:00:00:00:00:00"}, "vi.mac: switches drop frames"),
            ({"mtu": 9001}, "vi.mtu: "), ({"peer": []}, "did you mean 'peers'"),
            ({"links": ["net -> wire"]}, "ports.wire: it needs links to and from the wire"),
            ({"links": ["wire -> net"]}, "ports.wire: it needs links to and from the wire")]:
        assert message in refusal(*check(**changes))
