"""Ports on DPDK devices, with testpmd as the peer."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

import traffic
from pcaps import numbered, payloads, write_pcap
from support import (CONFIGS, FORWARD, Running, live_stats, on_both_engines, refusal, run_config,
                     wait_for, write_config)


@contextlib.contextmanager
def testpmd(device):
    """Swaps the addresses of what arrives on `device`, and sends it back."""
    command = ["stdbuf", "-oL", "dpdk-testpmd", "--no-huge", "-m", "256", "--no-pci", "--no-shconf",
               "--no-telemetry", "--lcores", "(0,1)@" + str(max(os.sched_getaffinity(0))),
               "--vdev", device, "--", "--forward-mode=macswap", "--total-num-mbufs=8192",
               "--no-mlockall", "--no-lsc-interrupt", "--disable-link-check", "--stats-period=60"]
    with open("testpmd.log", "w") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        wait_for(lambda: "Port statistics" in Path("testpmd.log").read_text())
        yield
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()


testpmd.__test__ = False


@on_both_engines
def test_packets_go_to_testpmd_and_back_over_memif(engine):
    memif = f"net_memif0,socket=netvm-test-{os.getpid()},rsize=12"
    packets = traffic.mixed(500) + numbered(3, 9000)
    write_pcap("in.pcap", packets)
    config = {"ports": {"file": {"read": "in.pcap", "write": "out.pcap"},
                        "peer": {"device": memif + ",role=client"}},
              "pes": {"there": FORWARD, "back": FORWARD},
              "links": ["file -> there -> peer", "peer -> back -> file"]}
    with testpmd(memif + ",role=server"):
        stats = run_config(config, "--engine", engine)
    assert stats["ports"]["peer"]["driver"] == "net_memif"
    assert payloads("out.pcap") == [packet[6:12] + packet[:6] + packet[12:] for packet in packets]


def test_a_replay_sends_every_packet_to_a_device():
    packets = traffic.mixed(3000) + numbered(3, 9000)
    write_pcap("in.pcap", packets)
    run_config({"ports": {"in": {"read": "in.pcap"},
                          "out": {"device": "net_pcap0,tx_pcap=out.pcap"}},
                "links": ["in -> out"]})
    assert payloads("out.pcap") == packets


def test_every_receive_queue_is_polled():
    write_pcap("a.pcap", numbered(10))
    write_pcap("b.pcap", numbered(20, 80))
    device = {"device": "net_pcap0,rx_pcap=a.pcap,rx_pcap=b.pcap", "rx_queues": 2,
              "rx_descriptors": 256, "promiscuous": False}
    run_config({"ports": {"in": device, "out": {"write": "out.pcap"}}, "links": ["in -> out"]},
               "--duration", 0.3)
    assert sorted(payloads("out.pcap")) == sorted(numbered(10) + numbered(20, 80))


@pytest.mark.parametrize("sink", ["net_null2", "net_pcap0,tx_pcap=/dev/null"],
                         ids=["a queue each", "one queue"])
def test_two_lcores_send_to_one_device(sink):
    swap = {"program": str(CONFIGS / "macswap.netil")}
    stats = run_config(
        {"ports": {"a": {"device": "net_null0", "mtu": 9000}, "b": {"device": "net_null1"},
                   "out": {"device": sink}},
         "pes": {"left": swap, "right": {**swap, "lcore": 1}},
         "links": ["a -> left -> out", "b -> right -> out"]}, "--duration", 0.3)
    assert min(pe["packets_out"] for pe in stats["pes"].values()) > 0
    assert set(stats["drops"]) <= {"out/ring_full"}


def test_a_device_made_by_eal_options_is_found():
    stats = run_config({"ports": {"a": {"device": "net_null7"}}, "links": ["a -> a"]},
                       "--duration", 0.1, "--", "--vdev", "net_null7,size=100", "--no-huge")
    assert stats["totals"]["sent"] > 0


def test_a_peer_that_takes_nothing_gives_counted_drops():
    peer = {"device": f"net_memif0,role=server,socket=netvm-test-{os.getpid()}"}
    stats = run_config({"ports": {"in": {"generate": {"rate": 1000}}, "peer": peer},
                        "links": ["in -> peer"]}, "--duration", 0.2)
    assert stats["drops"] == {"peer/tx_full": stats["ports"]["in"]["rx_packets"]}


@pytest.mark.parametrize("device, cure", [
    ({"device": "0000:fe:1f.7"}, "there is no PCI device 0000:fe:1f.7; `dpdk-devbind.py"),
    ({"device": "net_nosuch0"}, "check the driver's name"),
    ({"device": "lo"}, 'write {"interface": "lo"}'),
    ({"device": f"net_memif0,socket=netvm-test-{os.getpid()}"}, "needs its server started first"),
    ({"device": "net_pcap0,tx_pcap=/dev/null", "rx_queues": 9}, "rx_queues is 9, but the device"),
])
def test_a_missing_device_names_the_cure_and_touches_no_output(device, cure):
    Path("old.pcap").write_text("precious")
    config = {"ports": {"old": {"write": "old.pcap"}, "new": {"write": "new.pcap"}, "nic": device},
              "links": ["nic -> old"]}
    message = refusal("run", write_config(config), "--duration", 1)
    assert "config.json: ports.nic: " in message and cure in message
    assert Path("old.pcap").read_text() == "precious" and not os.path.exists("new.pcap")


def test_a_device_that_maps_the_heap_finds_the_packets_there():
    config = {"ports": {"in": {"generate": {"rate": 100, "src": "198.18.7.7"}},
                        "peer": {"device": "net_virtio_user0,path=vhost.sock"},
                        "out": {"write": "out.pcap"}},
              "links": ["in -> peer", "peer -> out"]}
    with testpmd("net_vhost0,iface=vhost.sock"), Running(config, "--", "--no-huge"):
        wait_for(lambda: live_stats()["ports"]["out"]["tx_packets"])
    assert {packet[26:30] for packet in payloads("out.pcap")} == {bytes([198, 18, 7, 7])}
