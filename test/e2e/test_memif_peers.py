"""memif peers that come and go under traffic."""

import contextlib
import mmap
import os
import socket
import struct

from support import Background, Running, live_stats, netvm, wait_for, write_config

ACK, HELLO, INIT, ADD_REGION, ADD_RING, CONNECT, CONNECTED, DISCONNECT = range(1, 9)
LOG2_SLOTS = 14
SLOTS = 1 << LOG2_SLOTS
RING_BYTES = 128 + 16 * SLOTS
FRAME_BYTES = 60000
HEAD, TAIL = 6, 64


def device(role):
    return {"device": f"net_memif0,role={role},socket=netvm-peers-{os.getpid()}"}


def message(kind, layout="", *fields):
    return struct.pack("<H" + layout, kind, *fields).ljust(128, b"\0")


@contextlib.contextmanager
def client():
    """Speaks memif, as no driver leaves so abruptly. Yields its socket and its ring to netvm."""
    with contextlib.ExitStack() as cleanup:
        region, event = os.memfd_create("region"), os.eventfd(0, os.EFD_NONBLOCK)
        for fd in region, event:
            cleanup.callback(os.close, fd)
        size = 2 * RING_BYTES + FRAME_BYTES
        os.ftruncate(region, size)
        memory = cleanup.enter_context(mmap.mmap(region, size))
        slot = struct.pack("<HHIII", 0, 0, FRAME_BYTES, 2 * RING_BYTES, 0)
        memory.write(2 * (struct.pack("<I", 0x3E31F20).ljust(128, b"\0") + SLOTS * slot))
        control = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        control.settimeout(60)
        control.connect(f"\0netvm-peers-{os.getpid()}")
        assert control.recv(128)[0] == HELLO
        for request, fds, answer in [
                (message(INIT, "H", 0x200), [], ACK),
                (message(ADD_REGION, "HQ", 0, size), [region], ACK),
                (message(ADD_RING, "HHHIB", 1, 0, 0, 0, LOG2_SLOTS), [event], ACK),
                (message(ADD_RING, "HHHIB", 0, 0, 0, RING_BYTES, LOG2_SLOTS), [event], ACK),
                (message(CONNECT), [], CONNECTED)]:
            socket.send_fds(control, [request], fds)
            assert control.recv(128)[0] == answer
        yield control, memory


def test_a_server_outlives_clients_that_leave_in_the_middle_of_a_burst():
    config = {"ports": {"peer": device("server"), "sink": {"device": "net_null0"}},
              "links": ["peer -> sink"]}
    with Running(config) as server:
        for turn in range(8):
            with client() as (control, memory):
                struct.pack_into("<H", memory, HEAD, SLOTS)
                wait_for(lambda: memory[TAIL:TAIL + 2] != b"\0\0")
                if turn % 2:
                    control.send(message(DISCONNECT))
                else:
                    control.shutdown(socket.SHUT_WR)
                assert control.recv(128) == b""
    assert server.stats["totals"]["sent"] >= 8


def test_a_client_outlives_its_server():
    def flooding(role):
        return {"ports": {"other": {"device": "net_null0,size=2000"}, "peer": device(role)},
                "links": ["other <-> peer"]}

    with Background("run", write_config(flooding("server"), "peer.json"), "--duration", 60) as peer:
        peer.wait_until_running()
        with Running(flooding("client"), "--name", "client"):
            wait_for(lambda: live_stats("--name", "client")["ports"]["peer"]["rx_packets"])
            peer.process.kill()
            peer.process.wait()


def test_the_interrupt_thread_is_stopped_before_dpdk_unmaps_its_heap():
    """On one CPU, that thread's last turn often comes after the clean-up."""
    config = write_config({"ports": {"in": {"generate": {"count": 1}}, "peer": device("server")},
                           "links": ["in -> peer"]})
    cpu = max(os.sched_getaffinity(0))
    for _ in range(6):
        netvm("run", config, prefix=["taskset", "-c", str(cpu), "chrt", "--batch", "0"])
