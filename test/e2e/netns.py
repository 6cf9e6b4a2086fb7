"""Private network namespaces joined by veth pairs, and raw frames to send through them.

A namespace has no name and no route out. It is held by a file descriptor, so it ends with the
test process however that ends.
"""

import contextlib
import ctypes
import json
import os
import select
import socket
import struct
import subprocess
import time

CLONE_NEWNET = 0x40000000
ETH_P_ALL = 3
SOL_PACKET = 263
PACKET_AUXDATA = 8
PACKET_VNET_HDR = 15
PACKET_IGNORE_OUTGOING = 23
SO_RCVBUFFORCE = 33
TP_STATUS_VLAN_VALID = 0x10
AUXDATA = struct.Struct("=IIIHHHH")
TIMEOUT = 10
CURRENT_NAMESPACE = "/proc/thread-self/ns/net"
TOOL_PATH = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"

libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def wait_until(condition, what, seconds=TIMEOUT):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)


@contextlib.contextmanager
def returning_home():
    with open(CURRENT_NAMESPACE) as home:
        try:
            yield
        finally:
            if not os.path.samestat(os.fstat(home.fileno()), os.stat(CURRENT_NAMESPACE)):
                check(libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    """Raises PermissionError where namespaces cannot be made."""

    def __init__(self):
        with returning_home():
            check(libc.unshare(CLONE_NEWNET))
            self.fd = os.open(CURRENT_NAMESPACE, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"
        # Without IPv6 the kernel sends nothing unasked, so packet counts are exact.
        self.sysctl("ipv6/conf/default/disable_ipv6", 1)

    def close(self):
        os.close(self.fd)

    @contextlib.contextmanager
    def entered(self):
        """Sockets and processes made meanwhile stay in the namespace."""
        with returning_home():
            check(libc.setns(self.fd, CLONE_NEWNET))
            yield

    def sysctl(self, name, value):
        with self.entered(), open(f"/proc/sys/net/{name}", "w") as setting:
            setting.write(str(value))

    def run(self, command):
        with self.entered():
            done = subprocess.run(command.split(), capture_output=True, text=True,
                                  timeout=TIMEOUT, env={"PATH": TOOL_PATH})
        assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def link(self, name):
        return json.loads(self.run(f"ip -json -details -stats -stats link show {name}"))[0]

    def socket(self, *arguments):
        with self.entered():
            made = socket.socket(*arguments)
        made.settimeout(TIMEOUT)
        return made

    def join(self, name, peer, peer_name, mtu=1500, queues=1):
        """Makes a veth pair and brings both ends up."""
        options = f"mtu {mtu} numrxqueues {queues} numtxqueues {queues}"
        self.run(f"ip link add {name} up {options} type veth "
                 f"peer name {peer_name} {options} netns {peer.path}")
        peer.run(f"ip link set {peer_name} up")
        self.wait_for_carrier(name)
        peer.wait_for_carrier(peer_name)

    def wait_for_carrier(self, name):
        wait_until(lambda: self.link(name)["operstate"] == "UP", f"carrier on {name}")


class Tap:
    """Sends and receives whole frames on an interface."""

    def __init__(self, namespace, name):
        self.socket = namespace.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        for option in PACKET_AUXDATA, PACKET_VNET_HDR, PACKET_IGNORE_OUTGOING:
            self.socket.setsockopt(SOL_PACKET, option, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20)
        self.socket.bind((name, ETH_P_ALL))

    def close(self):
        self.socket.close()

    def send(self, frame, offload=None):
        self.socket.send((offload or offload_header()) + frame)

    def receive(self):
        data, notes, _, _ = self.socket.recvmsg(1 << 17, socket.CMSG_SPACE(AUXDATA.size))
        frame = data[len(offload_header()):]
        status, *_, tag, tag_type = AUXDATA.unpack(notes[0][2])
        if status & TP_STATUS_VLAN_VALID:
            return frame[:12] + struct.pack("!HH", tag_type, tag) + frame[12:]
        return frame

    def drain(self):
        """The frames that have arrived so far, or the first 8 MiB of them."""
        frames = []
        while select.select([self.socket], [], [], 0)[0]:
            frames.append(self.receive())
        return frames


def offload_header(checksum_start=0, checksum_offset=0, tcp4_segment_size=0):
    """A virtio_net_hdr, which tells the kernel what is left to do for a frame."""
    return struct.pack("=BBHHHH", bool(checksum_start), bool(tcp4_segment_size), 0,
                       tcp4_segment_size, checksum_start, checksum_offset)


def ones_complement_sum(data):
    total = sum(word for word, in struct.iter_unpack("!H", data + bytes(len(data) % 2)))
    return total % 0xffff or 0xffff


def ethernet(payload, tags=(), ethertype=0x88b5):
    """`tags` are (TPID, TCI) pairs, outermost first. The default type is for experiments."""
    addresses = bytes.fromhex("020000000002" "020000000001")
    tag_bytes = b"".join(struct.pack("!HH", *tag) for tag in tags)
    return addresses + tag_bytes + struct.pack("!H", ethertype) + payload


def tcp_frame(payload, tags=(), sequence=0, ip_id=0, partial=False):
    """With `partial`, the checksum covers only the pseudo-header, as Linux leaves it to a NIC."""
    addresses = socket.inet_aton("192.0.2.1") + socket.inet_aton("192.0.2.2")
    size = 20 + len(payload)
    pseudo_header = addresses + struct.pack("!HH", socket.IPPROTO_TCP, size)

    def ip(checksum):
        return struct.pack("!BBHHHBBH", 0x45, 0, 20 + size, ip_id, 0x4000, 64,
                           socket.IPPROTO_TCP, checksum) + addresses

    def tcp(checksum):
        return struct.pack("!HHIIBBHHH", 1024, 80, sequence, 1, 0x50, 0x10, 1000, checksum,
                           0) + payload

    checksum = (ones_complement_sum(pseudo_header) if partial
                else 0xffff - ones_complement_sum(pseudo_header + tcp(0)))
    return ethernet(ip(0xffff - ones_complement_sum(ip(0))) + tcp(checksum), tags, 0x0800)
