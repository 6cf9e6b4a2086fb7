"""netvm in the wire between two hosts, each in a network namespace.

    left: eth0 ---- veth-a [ middle: netvm ] veth-b ---- eth0 :right
"""

import concurrent.futures
import json
import os
import random
import signal
import socket
import subprocess

from netns import TIMEOUT, Namespace, Tap, wait_until
from support import FORWARD, NETVM

LEFT_ADDRESS = {socket.AF_INET: "192.0.2.1", socket.AF_INET6: "2001:db8::1"}
RIGHT_ADDRESS = {socket.AF_INET: "192.0.2.2", socket.AF_INET6: "2001:db8::2"}
UDP_SEGMENT = 103


def noise(size):
    return random.Random(size).randbytes(size)


class Netvm:
    """One netvm process."""

    def __init__(self, namespace, command, folder):
        self.folder = folder
        with namespace.entered(), open(folder / "log", "w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stderr=log)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def running(self):
        wait_until(lambda: "running" in self.log or self.process.poll() is not None, "start-up")
        assert self.process.poll() is None, self.log
        return self

    def failure(self):
        assert self.process.wait(TIMEOUT) == 1, self.log
        return self.log

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(TIMEOUT) == 0, self.log

    def stop(self):
        self.interrupt()
        stats = json.loads((self.folder / "stats.json").read_text())
        assert stats["mbufs_leaked"] == 0
        return stats

    def kill(self):
        self.process.kill()
        self.process.wait()


class Network:
    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.left, self.middle, self.right = (self.keep(Namespace()) for _ in range(3))
        self.started = 0

    def keep(self, resource):
        self.cleanup.callback(resource.close)
        return resource

    def wire(self, **options):
        for host, name, address in ((self.left, "veth-a", LEFT_ADDRESS),
                                    (self.right, "veth-b", RIGHT_ADDRESS)):
            self.middle.join(name, host, "eth0", **options)
            host.run(f"ip address add {address[socket.AF_INET]}/24 dev eth0")

    def add_ipv6(self):
        for host, address in (self.left, LEFT_ADDRESS), (self.right, RIGHT_ADDRESS):
            host.sysctl("ipv6/conf/eth0/accept_dad", 0)
            host.sysctl("ipv6/conf/eth0/disable_ipv6", 0)
            host.run(f"ip address add {address[socket.AF_INET6]}/64 dev eth0 nodad")

    def taps(self):
        return self.keep(Tap(self.left, "eth0")), self.keep(Tap(self.right, "eth0"))

    def netvm(self, arguments, files=None, prefix=()):
        self.started += 1
        folder = self.folder / str(self.started)
        folder.mkdir()
        for name, text in (files or {}).items():
            (folder / name).write_text(text)
        binary = os.path.abspath(NETVM)
        netvm = Netvm(self.middle, [*prefix, binary, *arguments], folder)
        self.cleanup.callback(netvm.kill)
        return netvm

    def bridge(self, driver, a="veth-a", b="veth-b", lcores=1, both_ways=True, prefix=()):
        """Starts a pipeline with a NetPE for each direction."""
        config = {
            "ports": {port: {"interface": name, "driver": driver, "promiscuous": True}
                      for port, name in (("a", a), ("b", b))},
            "pes": {"forth": {**FORWARD, "lcore": lcores - 1}},
            "links": ["a -> forth -> b"],
        }
        if both_ways:
            config["pes"]["back"] = {"filter": "greater 14", "lcore": 0}
            config["links"].append("b -> back -> a")
        return self.netvm(["run", "config.json", "--duration", "30", "--stats", "stats.json"],
                          {"config.json": json.dumps(config)}, prefix)

    def ping(self, size=56):
        self.left.run(f"ping -q -c 3 -i 0.01 -w 5 -M do -s {size} {RIGHT_ADDRESS[socket.AF_INET]}")

    def transfer(self, family=socket.AF_INET, size=2 << 20, address=None):
        """Sends data to the right over TCP, and has it sent back."""
        data = noise(size)
        with self.right.socket(family) as listener, self.left.socket(family) as client:
            listener.bind((address or RIGHT_ADDRESS[family], 0))
            listener.listen()
            client.connect(listener.getsockname())
            with listener.accept()[0] as server, concurrent.futures.ThreadPoolExecutor() as pool:
                server.settimeout(TIMEOUT)
                for sender, receiver in (client, server), (server, client):
                    pool.submit(sender.sendall, data)
                    with receiver.makefile("rb") as stream:
                        intact = stream.read(size) == data
                    assert intact

    def datagrams(self, family):
        """Sends one UDP datagram, then several as one super-frame."""
        data, size = noise(10500), 1000
        with self.right.socket(family, socket.SOCK_DGRAM) as receiver, \
                self.left.socket(family, socket.SOCK_DGRAM) as sender:
            receiver.bind((RIGHT_ADDRESS[family], 0))
            sender.connect(receiver.getsockname())
            sender.send(b"odd")
            assert receiver.recv(len(data)) == b"odd"
            sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, size)
            sender.send(data)
            for start in range(0, len(data), size):
                assert receiver.recv(len(data)) == data[start:start + size]

    def settings(self):
        """Whatever a port might leave changed, on its interface and on the peer."""
        return [(host.run(f"ip -details link show {name}"), host.run(f"ethtool -k {name}"))
                for host, name in ((self.middle, "veth-a"), (self.left, "eth0"))]
