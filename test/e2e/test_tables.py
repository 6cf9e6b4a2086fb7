"""`netvm ctl table`, and what the stock functions keep through a reload."""

import hashlib
import json
import random
import shutil
import socket
import threading
from contextlib import closing

import pytest

from control import Control
from datagrams import framed, udp
from hosts import COMMAND_TIMEOUT
from support import CONFIGS, Running, ctl, live_stats, netvm, refusal, wait_for, write

SERVER, PUBLIC = "192.0.2.2", "203.0.113.1"
SLEEPING = {"runtime": {"idle_sleep_us": 1000}}  # which leaves the CPU to the compiler


def table(*words, **options):
    return ctl("table", *words, **options)


def entries(name, *match):
    return json.loads(table(name, "list", *match, "--json", "--limit", 100000))["entries"]


def columns(name, *fields):
    return sorted(tuple(entry[field] for field in fields) for entry in entries(name))


def bound(host, kind, port, address=""):
    made = host.cleanup.enter_context(closing(host.socket(socket.AF_INET, kind)))
    made.settimeout(COMMAND_TIMEOUT)
    made.bind((address, port))
    return made


class Gateway:
    """client - netvm - provider, which also has the address SERVER."""

    def __init__(self, lab, *arguments):
        self.client = lab.host("lan0", "198.18.0.2/24", via=["198.18.0.1"])
        self.provider = lab.host("wan0", "203.0.113.254/24", f"{SERVER}/32")
        self.config = {**json.loads((CONFIGS / "gateway.json").read_text()), **SLEEPING}
        self.run = lab.netvm(self.config, *arguments)


def test_a_transfer_survives_new_code_lcores_rules_routes_and_forwards(lab):
    gateway = Gateway(lab)
    listener = bound(gateway.provider, socket.SOCK_STREAM, 80)
    listener.listen()
    sender = bound(gateway.client, socket.SOCK_STREAM, 900)
    sender.connect((SERVER, 80))
    receiver, (address, port) = listener.accept()
    receiver.settimeout(COMMAND_TIMEOUT)
    assert address == PUBLIC and port != 900
    sent, received, done = hashlib.sha256(), hashlib.sha256(), threading.Event()
    blocks = []

    def send():
        source = random.Random(1)
        while not done.wait(0.002):
            block = source.randbytes(4000)
            sent.update(block)
            sender.sendall(block)
        sender.shutdown(socket.SHUT_WR)

    def receive():
        while block := receiver.recv(1 << 16):
            received.update(block)
            blocks.append(len(block))

    def goes_on():
        count = len(blocks)
        wait_for(lambda: len(blocks) > count + 20)

    nat = (CONFIGS / "nat44.phonepl").read_text()
    handler = "void from_inside(Packet p) {"
    shutil.copytree(CONFIGS, "own")
    write("own/nat44.phonepl", nat.replace(handler, f"Counter leaving; {handler} leaving++;"))
    pes = gateway.config["pes"]
    pes["nat"] = {"program": "own/nat44.phonepl", "lcore": 1, "params": {
        **pes["nat"]["params"], "forwards": [{"proto": "tcp", "port": 22, "to": "198.18.0.2"}]}}
    pes["firewall"]["params"]["rules"] = []
    pes["router"]["params"]["routes"].insert(0, {"prefix": "10.0.0.0/8", "via": "203.0.113.7"})
    threads = [threading.Thread(target=work, daemon=True) for work in (send, receive)]
    with receiver:
        for thread in threads:
            thread.start()
        try:
            goes_on()
            assert "reset" not in ctl("reload", write("new.json", json.dumps(gateway.config)))
            goes_on()
            assert f"src=198.18.0.2 sport=900 dst={SERVER} dport=80 state=established" in table(
                "firewall/flows")
            assert [entry["outside_port"] for entry in entries("mappings", "inside_port=900")] == [
                port]
        finally:
            done.set()
        for thread in threads:
            thread.join(COMMAND_TIMEOUT)
    assert received.digest() == sent.digest()
    stats = gateway.run.stop()
    assert stats["pes"]["nat"]["counters"]["leaving"] > 0
    assert [lcore["lcore"] for lcore in stats["lcores"]] == [0, 1]


def test_the_gateways_tables_take_effect(lab):
    gateway = Gateway(lab, "--engine", "interp", "--set", "pes.nat.lcores=[0, 1]")
    inside = bound(gateway.client, socket.SOCK_DGRAM, 5000)
    outside = bound(gateway.provider, socket.SOCK_DGRAM, 53, SERVER)

    def exchange():
        inside.sendto(b"question", (SERVER, 53))
        _, source = outside.recvfrom(100)
        outside.sendto(b"answer", source)
        assert inside.recv(100) == b"answer"
        return source[1]

    def dropped_as(reason):
        def count():
            return sum(n for name, n in live_stats()["drops"].items() if reason in name)
        before = count()
        inside.sendto(b"question", (SERVER, 53))
        wait_for(lambda: count() > before)

    port = exchange()
    assert columns("mappings", "inside", "inside_port", "proto", "outside", "outside_port") == [
        ("198.18.0.2", 5000, "udp", PUBLIC, port)]

    # The gateway that was learnt moves to another place, and must not be asked for again.
    tap = gateway.provider.tap()
    table("routes", "add", "prefix=10.0.0.0/8", "via=203.0.113.7", "--at", 0)
    assert table("routes") == (
        "0: prefix=10.0.0.0/8 via=203.0.113.7\n1: prefix=0.0.0.0/0 via=203.0.113.254\n")
    assert exchange() == port
    assert not [frame for frame in tap.drain() if frame[:6] == b"\xff" * 6]
    table("routes", "add", f"prefix={SERVER}/32", "via=blackhole")
    dropped_as("blackhole")
    table("routes", "delete", f"{SERVER}/32")

    # A rule is for new flows, and deleting the flow makes it one.
    table("rules", "add", "action=deny", "proto=udp", "dport=53", "--at", 0)
    assert exchange() == port
    assert table("firewall/flows", "delete", "dport=53") == "deleted 1\n"
    dropped_as("denied")
    table("rules", "delete", 0)

    # A forward displaces the host's mapping, and is gone without a trace when deleted.
    table("forwards", "add", "proto=udp", "port=7", "to=198.18.0.2", "to_port=5000")
    assert exchange() == 7
    assert "never expires" in refusal("ctl", "table", "mappings", "delete", "{}")
    table("forwards", "delete", "port=7")
    assert entries("mappings") == entries("nat/hosts") == []
    assert exchange() != 7
    assert table("mappings", "delete", "inside=198.18.0.2") == "deleted 1\n"
    assert entries("mappings") == entries("nat/hosts") == []

    fixed = bytes.fromhex("020000000077")
    ctl("reload", "--set", 'pes.router.params.neighbors={"203.0.113.254": "02:00:00:00:00:77"}')
    inside.sendto(b"question", (SERVER, 53))
    wait_for(lambda: fixed in [frame[:6] for frame in tap.drain()])
    gateway.run.stop()


def test_flows_stay_with_their_backends(lab):
    clients, servers = lab.host("front0").tap(), lab.host("back0").tap()
    service = {"address": "203.0.113.80", "proto": "udp", "port": 53}
    run = lab.netvm({
        "ports": {"front": {"interface": "front0"}, "back": {"interface": "back0"}},
        "pes": {"lb": {"use": "balancer", "params": {"services": [
            {**service, "backends": ["10.0.0.1", "10.0.0.2", "10.0.0.3"]}]}}},
        "links": ["front <-> lb.clients", "lb.servers <-> back"], **SLEEPING},
        "--engine", "interp")

    def spread(first_port):
        """The last byte of each flow's backend."""
        chosen = {}
        for port in range(first_port, first_port + 60):
            clients.send(framed(udp(("192.0.2.1", port), ("203.0.113.80", 53))))
            frame = servers.receive()
            chosen[int.from_bytes(frame[34:36], "big")] = frame[33]
        return chosen

    first = spread(1000)
    assert set(first.values()) == {1, 2, 3}
    other = {**service, "port": 1, "backends": ["10.0.1.9"]}
    table("services", "add", json.dumps(other), "--at", 0)
    table("1/backends", "add", "10.0.0.4", "--at", 0)
    assert spread(1000) == first
    assert set(spread(2000).values()) == {1, 2, 3, 4}
    table("1/backends", "set", "10.0.0.3", "state=draining")
    table("1/backends", "delete", "10.0.0.1")
    second = spread(1000)
    assert all(second[port] in ((2, 4) if was == 1 else (was,)) for port, was in first.items())
    assert set(spread(3000).values()) == {2, 4}
    assert columns("health", "backend", "state") == [
        ("10.0.0.2:53", "up"), ("10.0.0.3:53", "draining"), ("10.0.0.4:53", "up"),
        ("10.0.1.9:1", "up")]
    listed = {entry["port"]: (entry["service"], entry["backend"]) for entry in entries("flows4")}
    assert all(listed[port] == ("203.0.113.80:53", f"10.0.0.{last}:53")
               for port, last in second.items())
    table("flows4", "delete", "backend=10.0.0.3:53")
    assert set(spread(1000).values()) == {2, 4}
    run.stop()


def test_a_backend_that_fails_its_checks_stays_down():
    params = {"source": "10.0.0.9", "health_check": {"interval": 0.01, "fall": 3}, "services": [
        {"address": "203.0.113.80", "port": 80, "backends": ["10.0.0.1"]}]}
    with Running(around({"use": "balancer", "params": params}, "clients", "servers"),
                 "--engine", "interp"):
        wait_for(lambda: columns("health", "check") == [("failing",)])
        ctl("reload", "--set", "pes.pe.params.health_check.interval=60",
            "--set", 'pes.pe.params.services.0.backends=["10.0.0.2", "10.0.0.1"]')
        assert columns("health", "backend", "state") == [("10.0.0.1:80", "down"),
                                                         ("10.0.0.2:80", "up")]


def around(pe, first, second, **traffic):
    return {"ports": {"in": {"generate": {"rate": 20000, **traffic}},
                      "out": {"write": "/dev/null"}},
            "pes": {"pe": pe}, "links": [f"in -> pe.{first}", f"pe.{second} -> out"], **SLEEPING}


def test_a_pattern_takes_effect_and_its_flows_are_listed():
    write("more.txt", "id=5 literal=absent\n")
    config = around({"use": "dpi", "params": {"file": "more.txt", "max_flows": 64}},
                    "inside", "outside", payload={"text": "secret"}, size=100, flows=3)
    with Running(config, "--engine", "interp"):
        assert entries("flows") == []
        table("patterns", "add", "id=1", "literal=secret", "action=drop")
        wait_for(lambda: columns("flows", "proto", "state") == [("udp", "blocked")] * 3)
        assert table("patterns") == (
            "0: id=1 literal=secret action=drop\n... and those in the file more.txt\n")
        assert "edit that file" in refusal("ctl", "table", "patterns", "delete", "id=5")


LEARNER = """class Learner {
    param u32[] numbers = {};
    record Key { u8 small; Mac mac; u16 port; }
    Table<u32, u32> plain = new Table(capacity: 5000);
    Cache<Key, bool> named = new Cache(fields: "small:u8 mac:mac port:u16 = is:no|yes");
    u32 count;
    Learner(NetStream in > learn, NetStream out) {}
    void learn(Packet p) {
        if (count == 3000) return;
        plain.put(count, 2 * count);
        named.put(new Key(7, 02:03:04:05:06:07, (u16) count), count % 3 == 0);
        count++;
    }
}"""


def test_any_programs_tables_are_walked_whole_and_bad_requests_change_nothing():
    pe = {"program": write("learner.phonepl", LEARNER), "params": {"numbers": [1]}}
    with Running(around(pe, "in", "out"), "--engine", "interp"), Control() as control:
        wait_for(lambda: len(entries("named")) == 3000)
        assert table().split() == "pe/numbers 1 in the config pe/plain state pe/named state".split()
        assert columns("plain", "key", "value") == sorted((str(n), str(2 * n)) for n in range(3000))
        assert table("plain", "--limit", 2).splitlines()[2].startswith("... and more")
        assert table("named", "list", "port=3").startswith(
            "small=7 mac=02:03:04:05:06:07 port=3 is=yes expires=")
        assert table("named", "delete", "is=no") == "deleted 2000\n"
        assert columns("named", "port") == [(n,) for n in range(0, 3000, 3)]
        assert table("plain", "delete", "key=0") == "deleted 1\n"
        for words, message in [
            ("nmaed", "did you mean 'named'"),
            ("named delete prot=1", "no field 'prot'"),
            ("named delete port=1", "no entry matches"),
            ("named delete 3", "no positions"),
            ("named add port=1", "come from packets"),
            ("numbers add x", "numbers[1]"),
            ("numbers add 2 --at 2", "past the end"),
            ("numbers delete 1", "past the end"),
            ("numbers --limit 0", "limit"),
        ]:
            assert message in refusal("ctl", "table", *words.split())
        for words in "numbers drop 1", "numbers delete", "numbers set 0", "numbers add {":
            netvm("ctl", "table", *words.split(), status=2)
        answer = control.ask(command="table", name="plain", action="delete")
        assert "needs a match" in answer["error"]
        assert len(entries("plain")) == 2999 and live_stats()["reloads"] == 0
        table("numbers", "add", 2)
        assert json.loads(ctl("config"))["pes"]["pe"]["params"]["numbers"] == [1, 2]


@pytest.mark.parametrize("fields, message", [
    ("a:u32 = b:u23", "unknown type 'u23'"), ("a:ip = b:u8", "expected 1 words, '=' and 1 words")])
def test_fields_must_fit_their_table(fields, message):
    source = LEARNER.replace("capacity: 5000", f'fields: "{fields}"')
    assert message in refusal("check", write("learner.phonepl", source))


def test_what_was_learnt_for_other_ports_or_another_peer_is_forgotten():
    config = around({"use": "bridge", "params": {"ports": ["a", "b"]}}, "a", "b")
    config["pes"]["vx"] = {"use": "vxlan", "params": {
        "vni": 1, "local": "10.0.0.1", "remote": "10.0.0.2"}}
    config["links"][1:] = ["pe.b -> vx.inner", "vx.outer -> out"]
    with Running(config, "--engine", "interp", held=None):
        wait_for(lambda: columns("hosts", "port") == [(0,)])
        assert "reset" not in ctl("reload", "--set", "pes.vx.params.vni=2")
        reset = ctl("reload", "--set", 'pes.pe.params.ports=["b", "a"]',
                    "--set", "pes.vx.params.remote=10.0.0.3").split("reset: ")[1]
        assert "pe/hosts" in reset and "vx/learnt_mac" in reset
