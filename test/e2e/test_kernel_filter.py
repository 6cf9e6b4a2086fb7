"""An interface port with `offload`, on veth in a namespace of the test's own.

    sender: eth0 ---- wan [ netvm ] lan ---- eth0 :receiver
"""

import pytest

from in_kernel import needs_kernel
from netns import ethernet, wait_until
from support import ctl, live_stats, netvm, refusal, write, write_config

both_drivers = pytest.mark.parametrize("driver", ["af_xdp", "af_packet"])

PORTS = "segment .ports push_input in push_output out ends"
GUARD = """class Guard {
    Table<u32, bool> blocked = new Table();
    Counter passed;
    Guard(NetStream in > handle, NetStream out) {}
    void handle(Packet p) {
        if (blocked.find(p.read(u8, 14))) drop(blocked);
        passed++;
        if (p.read(u8, 14) == 3) drop(late);
        out.put(p.write(15, (u8) 9));
    }
}"""


def frame(mark, size=46):
    return ethernet(bytes([mark]).ljust(size, b"\0"))


def config_for(entry, driver="auto"):
    return {"ports": {"wan": {"interface": "wan", "driver": driver, "offload": True},
                      "lan": {"interface": "lan", "driver": "af_packet"}},
            "pes": {"pe": entry}, "links": ["wan -> pe -> lan"]}


def guard(*marks):
    entries = [{"key": mark, "value": 1} for mark in marks]
    return {"program": write("guard.phonepl", GUARD),
            "coprocessors": {"blocked": {"entries": entries}}}


class Wires:
    def __init__(self, lab, mtu=1500):
        self.sender = lab.host("wan", mtu=mtu).tap()
        self.receiver = lab.host("lan", mtu=mtu).tap()
        self.count = 0

    def send(self, *frames):
        """Gives the marks of the frames that came through."""
        for each in frames:
            self.sender.send(each)
        self.count += len(frames)
        wait_until(lambda: (totals := live_stats()["totals"])["sent"] + totals["dropped"]
                   == self.count, "the frames to be counted")
        return [each[14] for each in self.receiver.drain()]


@needs_kernel
@both_drivers
def test_unwanted_frames_die_in_the_driver_and_reloads_replace_the_filter(lab, driver):
    wires = Wires(lab)
    marked = [frame(mark) for mark in (1, 2, 3, 4)]
    pipeline = lab.netvm(config_for({"filter": "ether[14] != 1"}, driver))
    host_side = lab.middle.tap("wan")
    assert wires.send(*marked) == [2, 3, 4]
    assert [each[14] for each in host_side.drain()] == [2, 3, 4] * (driver == "af_packet")

    ctl("reload", write_config(config_for(guard(2), driver)))
    assert wires.send(*marked) == [1, 4]
    assert "guard.phonepl:7: a filter in the kernel cannot add to a counter" in pipeline.log
    ctl("table", "blocked/entries", "add", "key=4", "value=1")
    assert wires.send(*marked) == [1]

    write("all.netil", f"{PORTS} segment .push pkt.send out ends")
    ctl("reload", write_config(config_for({"program": "all.netil"}, driver)))
    assert wires.send(*marked) == [1, 2, 3, 4]
    assert "wan: nothing is offloaded" in pipeline.log

    stats = pipeline.stop()
    assert stats["drops"] == {"pe/no_match": 1, "pe/blocked": 3, "pe/late": 2}
    assert (stats["ports"]["wan"]["rx_packets"], stats["ports"]["wan"]["rx_filtered"]) == (16, 4)
    assert stats["pes"]["pe"]["packets_in"] == 12
    assert "xdp" not in lab.middle.link("wan")


@needs_kernel
def test_the_filter_reads_the_memory_that_a_reload_kept(lab):
    def program(push):
        return {"program": write("kept.netil", f"""{PORTS} segment .metadata .datamem_size 1 ends
            segment .init push 1 push 0 mstore.8 ends
            segment .push pop push 14 upload.8 {push} keep: pkt.send out ends""")}

    wires = Wires(lab)
    pipeline = lab.netvm(config_for(program("push 0 mstore.8")))
    assert wires.send(frame(2)) == [2]
    ctl("reload", write_config(config_for(program("push 0 umload.8 jcmp.neq keep ret"))))
    assert wires.send(frame(1), frame(2)) == [1]
    assert pipeline.stop()["ports"]["wan"]["rx_filtered"] == 1


@needs_kernel
def test_the_filter_leaves_to_the_replicas_what_they_hold_differently(lab):
    """Frames of the mark 1 are always dropped; others by a replica that holds 0, as the first."""
    def config(init, held):
        return config_for({"lcores": [0, 1], "program": write("p.netil", f"""{PORTS}
            segment .metadata .datamem_size 4 .use_coprocessor lookupnew ends
            segment .init set.share 4 {init} ends
            segment .push pop push 14 upload.8 push 1 jcmp.eq no
                push 14 upload.8 push 0x45 jcmp.neq yes {held} j.eq no
            yes: pkt.send out no: ret ends""")}) | {"runtime": {"idle_sleep_us": 1000}}

    def passed():
        return len(wires.send(frame(1), *flows))

    flows = [ethernet(b"\x45\0\0\x2e\0\0\0\0\x40\xfd\0\0\xc0\0\2\1\xc6\x12\0"
                      + bytes([host]).ljust(27, b"\0"), ethertype=0x0800) for host in range(16)]
    memory = "push 0 umload.32"
    wires = Wires(lab)
    pipeline = lab.netvm(config("push 1 push 0 sadd.32 push 0 mstore.32", memory))
    second_share = passed()
    assert 0 < second_share < len(flows) and "differs among the replicas" in pipeline.log
    ctl("reload", write_config(config("replica copro.out lookupnew, 0", "copro.in lookupnew, 0")))
    assert passed() == second_share
    # It still has the memory of the first program.
    ctl("reload", write_config(config("", memory)))
    assert passed() == second_share and "have kept different memories" in pipeline.log
    assert pipeline.stop()["ports"]["wan"]["rx_filtered"] == 2


@needs_kernel
@both_drivers
def test_jumbo_frames_are_left_to_the_netpe_and_sigkill_detaches(lab, driver):
    wires = Wires(lab, mtu=9000)
    pipeline = lab.netvm(config_for({"filter": "ether[14] = 1 and ether[8000] = 0"}, driver))
    assert wires.send(frame(1, 8500), frame(2, 8500), frame(2)) == [1]
    assert live_stats()["ports"]["wan"]["rx_filtered"] == 1
    assert lab.middle.link("wan")["xdp"]["prog"]["name"] == "netvm_in"
    pipeline.process.kill()
    pipeline.process.wait()
    wait_until(lambda: "xdp" not in lab.middle.link("wan"), "the filter to go")
    host_side = lab.middle.tap("wan")
    wires.sender.send(frame(2))
    assert host_side.receive() == frame(2)


@needs_kernel
def test_tcp_passes_a_filter_and_what_has_no_link_dies_in_the_driver(lab):
    client, server = lab.host("wan", "192.0.2.1/24"), lab.host("lan", "192.0.2.2/24")
    config = config_for({"netpfl": "icmp returnpacket on port 0\nreturnpacket on port 1"},
                        "af_packet") | {"links": ["wan -> pe", "pe.out1 -> lan", "lan -> wan"]}
    pipeline = lab.netvm(config)
    server.serve({"file": bytes(200000)})
    assert client.curl("http://192.0.2.2/file") == bytes(200000)
    assert not client.reaches("192.0.2.2", "-W 0.1")
    stats = pipeline.stop()
    assert stats["drops"]["pe/unlinked:out0"] == stats["ports"]["wan"]["rx_filtered"] > 0


@needs_kernel
def test_a_missing_capability_is_named(lab):
    Wires(lab)
    config = write_config(config_for({"filter": "tcp port 80"}))
    with lab.middle.entered():
        message = refusal("run", config, "--duration", 1,
                          prefix=["setpriv", "--bounding-set", "-perfmon,-sys_admin"])
    assert "ports.wan.offload: the kernel refuses the filter" in message
    assert "cap_perfmon" in message and "xdp" not in lab.middle.link("wan")


def test_check_says_what_the_kernel_would_do():
    def check(entry):
        return netvm("check", write_config(config_for(entry))).stderr

    assert check({"filter": "tcp"}).endswith("wan: the kernel filters for 'pe'\n")
    assert "in part: guard.phonepl:7: " in check(guard(1))
    assert "nothing is offloaded: the kernel would drop no packet for 'pe'" in check(
        {"program": write("count.phonepl", GUARD.replace("if (blocked", "passed++; if (blocked"))})
