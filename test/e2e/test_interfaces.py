"""Kernel interfaces as ports: real traffic crosses netvm between network namespaces."""

import contextlib
import os
import signal
import socket
import struct
import time

import pytest

from netns import Tap, ethernet, offload_header, tcp_frame, wait_until
from wired import LEFT_ADDRESS, RIGHT_ADDRESS, Network, noise

QINQ = [(0x88a8, 0xa064), (0x8100, 200)]
SETTLE_SECONDS = 0.3  # for netvm to read frames that give no sign of having been read

both_drivers = pytest.mark.parametrize("driver", ["af_xdp", "af_packet"])


def without(*capabilities):
    return ["setpriv", "--bounding-set", ",".join(f"-{name}" for name in capabilities)]


@pytest.fixture
def unwired(tmp_path):
    with contextlib.ExitStack() as cleanup:
        try:
            network = Network(tmp_path, cleanup)
        except PermissionError:
            pytest.skip("making network namespaces needs root")
        yield network


@pytest.fixture
def network(unwired):
    unwired.wire()
    return unwired


def assert_carried(stats, driver):
    for port in stats["ports"].values():
        assert port["driver"] == driver
        assert port["rx_packets"] > 0 and port["tx_packets"] > 0
        assert port["rx_errors"] == 0


def assert_crosses(taps, frame):
    taps[0].send(frame)
    assert taps[1].receive() == frame


@both_drivers
@pytest.mark.parametrize("lcores", [1, 2])
def test_ping_tcp_and_udp_cross_with_default_offloads(network, driver, lcores):
    network.add_ipv6()
    netvm = network.bridge(driver, lcores=lcores).running()
    network.ping()
    for family in socket.AF_INET, socket.AF_INET6:
        network.transfer(family)
        network.datagrams(family)
    assert_carried(netvm.stop(), driver)


@both_drivers
def test_tcp_crosses_inside_a_tunnel(network, driver):
    for number, (host, remote) in enumerate([(network.left, RIGHT_ADDRESS),
                                             (network.right, LEFT_ADDRESS)], 1):
        host.run("ip link add tunnel up type vxlan id 1 dev eth0 dstport 4789 udpcsum "
                 f"remote {remote[socket.AF_INET]}")
        host.run(f"ip address add 198.51.100.{number}/24 dev tunnel")
    netvm = network.bridge(driver).running()
    network.transfer(address="198.51.100.2")
    assert_carried(netvm.stop(), driver)


@both_drivers
def test_frames_cross_once_and_byte_for_byte(network, driver):
    netvm = network.bridge(driver).running()
    taps = network.taps()
    frames = [
        ethernet(b""),
        ethernet(noise(1500)),
        ethernet(noise(1500), [(0x8100, 5)]),
        ethernet(noise(46), [(0x8100, 0)]),
        ethernet(noise(100), QINQ),
        tcp_frame(b"padded") + b"\xff\xff",
        tcp_frame(b"bad checksum")[:-1] + b"?",
    ]
    for frame in frames:
        assert_crosses(taps, frame)
    ports = netvm.stop()["ports"]
    assert ports["a"]["rx_packets"] == ports["b"]["tx_packets"] == len(frames)
    assert ports["b"]["rx_packets"] == 0


@both_drivers
def test_tagged_frames_are_finished_as_a_nic_would(network, driver):
    netvm = network.bridge(driver).running()
    sender, receiver = network.taps()
    size = 400
    for tags in [], QINQ[1:], QINQ:
        tcp_start = len(tcp_frame(b"", tags)) - 20
        # One frame, a super-frame that fits a ring's slot, and one that outlasts a burst.
        for data in noise(size - 1), noise(size + 1), noise(100 * size):
            sender.send(tcp_frame(data, tags, partial=True),
                        offload_header(tcp_start, 16, size if len(data) > size else 0))
            for index, start in enumerate(range(0, len(data), size)):
                assert receiver.receive() == tcp_frame(data[start:start + size], tags, start, index)
    netvm.stop()


@both_drivers
def test_jumbo_frames(unwired, driver):
    unwired.wire(mtu=9000)
    netvm = unwired.bridge(driver).running()
    assert_crosses(unwired.taps(), ethernet(noise(9000)))
    unwired.ping(size=8972)
    unwired.transfer()
    assert_carried(netvm.stop(), driver)


@both_drivers
def test_every_queue_is_served(unwired, driver):
    unwired.wire(queues=4)
    netvm = unwired.bridge(driver).running()
    unwired.ping()
    with unwired.right.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.bind((RIGHT_ADDRESS[socket.AF_INET], 0))
        # Each flow is hashed to a queue.
        for flow in range(64):
            with unwired.left.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
                sender.sendto(bytes([flow]), receiver.getsockname())
            assert receiver.recv(10) == bytes([flow])
    assert_carried(netvm.stop(), driver)


@both_drivers
def test_losses_are_counted(network, driver):
    network.middle.run("ip link set veth-b mtu 1000")
    netvm = network.bridge(driver).running()
    sender, receiver = network.taps()
    sender.send(ethernet(noise(1200)))
    flood, last = 6000, ethernet(b"last")
    netvm.process.send_signal(signal.SIGSTOP)
    os.waitpid(netvm.process.pid, os.WUNTRACED)
    for _ in range(flood):
        sender.send(ethernet(b"flood"))
    netvm.process.send_signal(signal.SIGCONT)
    for _ in range(200):
        receiver.receive()
    sender.send(last)
    while receiver.receive() != last:
        pass
    stats = netvm.stop()
    a, b = stats["ports"]["a"], stats["ports"]["b"]
    assert a["rx_missed"] > 0
    assert a["rx_packets"] + a["rx_missed"] == flood + 2
    assert [count for reason, count in stats["drops"].items() if "too_long" in reason] == [1]
    assert a["rx_packets"] == b["tx_packets"] + sum(stats["drops"].values())


@both_drivers
@pytest.mark.parametrize("end", ["ours", "the peer"])
def test_frames_for_a_dead_link_are_counted(unwired, driver, end):
    unwired.wire(mtu=9000)
    netvm = unwired.bridge(driver).running()
    host, name = (unwired.middle, "veth-b") if end == "ours" else (unwired.right, "eth0")
    host.run(f"ip link set {name} down")
    sender = unwired.keep(Tap(unwired.left, "eth0"))
    for size in 100, 9000, 100:
        sender.send(ethernet(noise(size)))
    time.sleep(SETTLE_SECONDS)
    stats = netvm.stop()
    assert stats["ports"]["b"]["tx_packets"] == 0
    assert stats["ports"]["a"]["rx_packets"] == sum(stats["drops"].values()) == 3


@both_drivers
def test_a_link_may_go_down_but_not_vanish(network, driver):
    netvm = network.bridge(driver).running()
    sender = network.keep(Tap(network.left, "eth0"))
    network.middle.run("ip link set veth-b down")
    for _ in range(3):
        sender.send(ethernet(b"nowhere to go"))
    network.middle.run("ip link set veth-b up")
    network.right.wait_for_carrier("eth0")
    network.transfer()
    network.middle.run("ip link delete veth-b")
    assert "veth-b is gone" in netvm.failure()


@both_drivers
def test_sigkill_leaves_nothing_behind_and_a_restart_works(network, driver):
    before = network.settings()
    netvm = network.bridge(driver).running()
    link = network.middle.link("veth-a")
    assert link["promiscuity"] == 1
    assert ("xdp" in link) == (driver == "af_xdp")
    netvm.kill()
    netvm = network.bridge(driver).running()
    network.ping()
    netvm.kill()
    wait_until(lambda: network.settings() == before, "the old settings")


@both_drivers
def test_a_port_that_only_sends_leaves_the_host_its_traffic(network, driver):
    network.middle.run("ip address add 192.0.2.3/24 dev veth-b")
    netvm = network.bridge(driver, both_ways=False).running()
    assert_crosses(network.taps(), ethernet(noise(100)))
    network.right.run("ping -q -c 1 -w 5 192.0.2.3")
    assert netvm.stop()["ports"]["b"]["rx_packets"] == 0


def test_af_xdp_is_the_first_choice_and_warns_of_hidden_tags(network):
    network.middle.run("ethtool -K veth-b rxvlan off")
    netvm = network.bridge("auto").running()
    network.ping()
    assert_carried(netvm.stop(), "af_xdp")
    assert "ethtool -K veth-a rxvlan off" in netvm.log
    assert "veth-b rxvlan" not in netvm.log


@pytest.mark.parametrize("mtu, prefix, words", [
    (20000, [], ["too large for AF_XDP", "mtu 16000"]),
    (1500, without("bpf", "sys_admin", "net_admin"), ["sudo setcap cap_net_raw,cap_net_admin,"]),
    (1500, [*without("ipc_lock"), "prlimit", "--memlock=65536"], ["locked-memory", "ulimit -l"]),
], ids=["mtu", "privilege", "locked-memory"])
def test_only_the_automatic_choice_falls_back(unwired, mtu, prefix, words):
    unwired.wire(mtu=mtu)
    refusal = unwired.bridge("af_xdp", prefix=prefix).failure()
    netvm = unwired.bridge("auto", prefix=prefix).running()
    unwired.ping(size=mtu - 28)
    assert_carried(netvm.stop(), "af_packet")
    assert netvm.log.count("using AF_PACKET") == 2
    assert all(word in refusal and word in netvm.log for word in words)


def test_a_software_device_gets_generic_xdp_only_on_request(network):
    network.middle.run("ip link add switch up type bridge")
    network.middle.run("ip link set veth-a master switch")
    network.middle.wait_for_carrier("switch")
    netvm = network.bridge("auto", a="switch").running()
    network.transfer()
    assert netvm.stop()["ports"]["a"]["driver"] == "af_packet"
    netvm = network.bridge("af_xdp", a="switch").running()
    network.ping()
    assert_carried(netvm.stop(), "af_xdp")
    assert "ethtool -K SENDER tx off" in netvm.log


def test_loopback_does_not_return_our_own_frames(network):
    network.middle.run("ip link set lo up")
    netvm = network.bridge("auto", b="lo").running()
    outside = network.keep(Tap(network.left, "eth0"))
    inside = network.keep(Tap(network.middle, "lo"))
    assert_crosses((outside, inside), ethernet(b"inwards"))
    assert_crosses((inside, outside), ethernet(b"outwards"))
    assert netvm.stop()["ports"]["b"]["rx_packets"] == 1


@pytest.mark.parametrize("set_up, name, prefix, words", [
    (None, "veht-a", [], "did you mean 'veth-a'?"),
    (None, "nothing-like-it", [], "`ip link` lists"),
    ("ip link set veth-a down", "veth-a", [], "sudo ip link set veth-a up"),
    ("ip tuntap add tunnel mode tun", "tunnel", [], "not an Ethernet interface"),
    (None, "veth-a", without("net_raw"), "sudo setcap cap_net_raw+ep /"),
], ids=["misspelt", "unknown", "down", "not-ethernet", "privilege"])
def test_errors_name_the_cure(network, set_up, name, prefix, words):
    if set_up:
        network.middle.run(set_up)
    assert words in network.bridge("auto", a=name, prefix=prefix).failure()


def test_another_xdp_program_is_left_alone(network):
    first = network.bridge("af_xdp").running()
    assert "another XDP program is attached to veth-a" in network.bridge("af_xdp").failure()
    network.ping()
    first.stop()


def read_capture(path):
    """Returns (seconds, frame) for each record of a pcap file in this machine's byte order."""
    data, offset, records = path.read_bytes(), 24, []
    while offset < len(data):
        seconds, _, size, _ = struct.unpack_from("=IIII", data, offset)
        offset += 16 + size
        records.append((seconds, data[offset - size:offset]))
    return records


def test_filter_sees_both_directions_as_tcpdump_does(network):
    network.middle.run("ip address add 192.0.2.3/24 dev veth-a")
    netvm = network.netvm(["filter", "-i", "veth-a", "-w", "out.pcap", "icmp or tcp or vlan"])
    netvm.running()
    network.left.run("ping -q -c 2 -i 0.01 -w 5 192.0.2.3")
    sender = network.keep(Tap(network.left, "eth0"))
    tagged, unfinished = ethernet(noise(100), QINQ), tcp_frame(noise(5000), partial=True)
    sender.send(ethernet(b"not wanted"))
    sender.send(tagged)
    sender.send(unfinished, offload_header(34, 16, 1000))
    time.sleep(SETTLE_SECONDS)
    netvm.interrupt()
    stamps, frames = zip(*read_capture(netvm.folder / "out.pcap"))
    echo_request, echo_reply, icmp_type = 8, 0, 34
    assert [frame[icmp_type] for frame in frames[:-2]] == [echo_request, echo_reply] * 2
    assert frames[-2:] == (tagged, unfinished)
    assert all(abs(stamp - time.time()) < 60 for stamp in stamps)
