"""The event log."""

import ipaddress
import json
import os
import struct
from pathlib import Path

import pytest

from pcaps import numbered, write_pcap
from support import netvm, on_both_engines, refusal, run_config, write, write_config
from traffic import mixed

PROGRAM = """
segment .ports
    push_input in
    push_output out
ends
segment .metadata
    .use_coprocessor log
ends
segment .push
    %s
    pkt.send out
ends
"""
SERIAL = "push 14  spload.32  copro.out log, 0  copro.invoke log, 0"


def config(code, log, source=None, **keys):
    write("log.netil", PROGRAM % code)
    return {"ports": {"in": source or {"read": "in.pcap"}, "out": {"write": "out.pcap"}},
            "pes": {"pe": {"program": "log.netil", "coprocessors": {"log": log}, **keys}},
            "links": ["in -> pe -> out"]}


def events(path="log.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def counters(stats):
    return stats["coprocessors"]["pe/log"]["counters"]


@on_both_engines
def test_every_type_is_written_after_what_the_file_held(engine):
    words = [7, 1, 2, 5, 0x0A000001, 0x20010DB8, 0, 0, 9, 0, 0, 0xFFFF, 0xC0000201, 6, 99, 0,
             1_500_000, 1, 2]
    code = " ".join(f"push {word} copro.out log, {at}" for at, word in enumerate(words))
    fields = "a:u32 b:u64 c:bool d:ip4, e:ip f:ip g:proto h:proto i:time j:no|yes k:no|yes"
    write_pcap("in.pcap", numbered(1))
    write("log.jsonl", '"older"\n')
    run_config(config(code + " copro.invoke log, 1", {"path": "log.jsonl", "fields": fields}),
               "--engine", engine)
    assert events() == ["older", {
        "version": 1, "time": "2023-11-14T22:13:20.000000Z", "a": 7, "b": 2**32 + 2, "c": True,
        "d": "10.0.0.1", "e": "2001:db8::9", "f": "192.0.2.1", "g": "tcp", "h": "99",
        "i": "1970-01-01T00:00:01.500000Z", "j": "yes", "k": None}]


def test_replicas_share_one_file_and_a_replay_loses_nothing():
    packets = [packet for packet in mixed(600) if packet[12:15] == b"\x08\x00\x45"]
    write_pcap("in.pcap", packets)
    stats = run_config(config("copro.invoke log, 1", {"path": "log.jsonl", "capacity": 16},
                              lcores=[0, 1]))
    assert counters(stats) == {"written": len(packets), "overflow": 0, "unwritten": 0}
    for packet, event in zip(packets, events(), strict=True):
        has_ports = packet[23] != 1 and packet[21] == 0
        assert (event["proto"], event["src"], event["dst"]) == (
            {1: "icmp", 6: "tcp", 17: "udp"}[packet[23]],
            *(str(ipaddress.ip_address(packet[at:at + 4])) for at in (26, 30)))
        assert (event.get("sport"), event.get("dport")) == (
            struct.unpack_from("!HH", packet, 34) if has_ports else (None, None))


def test_live_traffic_overflows_a_full_ring_and_is_counted():
    stats = run_config(config(SERIAL, {"path": "log.jsonl", "fields": "n:u32", "capacity": 1},
                              {"generate": {"count": 20000}}))
    found = counters(stats)
    assert found["overflow"] > 0 and found["written"] + found["overflow"] == 20000
    assert len(events()) == found["written"] and stats["totals"]["sent"] == 20000


def test_lcores_that_share_a_cpu_do_not_hold_each_other_up():
    """One that waited for the other would soon get one event through in each time slice."""
    setup = config("copro.invoke log, 0", None, {"generate": {"count": 3000000}})
    setup["coprocessors"] = {"log": {"path": "/dev/null", "capacity": 500000}}
    setup["ports"] |= {"out": {"device": "net_null0"}, "in2": setup["ports"]["in"]}
    setup["pes"] = {"pe": {"program": "log.netil"}, "b": {"program": "log.netil", "lcore": 1}}
    setup["links"].append("in2 -> b -> out")
    stats = run_config(setup, "--duration", 60, "--", "-l", min(os.sched_getaffinity(0)))
    assert sum(stats["coprocessors"]["log"]["counters"].values()) == 6000000


def test_standard_output_and_a_reader_that_left():
    write_pcap("in.pcap", numbered(3))
    path = write_config(config(SERIAL, {"path": "-", "fields": "n:u32"}))
    assert [json.loads(line)["n"] for line in netvm("run", path).stdout.splitlines()] == [0, 1, 2]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as broken:
        assert "cannot write: Broken pipe" in refusal("run", path, "--stats", "stats.json",
                                                      stdout=broken)
    assert counters(json.loads(Path("stats.json").read_text()))["unwritten"] == 3


def test_check_creates_no_file():
    write_pcap("in.pcap", numbered(1))
    netvm("check", write_config(config(SERIAL, {"path": "log.jsonl", "fields": "n:u32"})))
    assert not Path("log.jsonl").exists()


@pytest.mark.parametrize("log, message", [
    ({"path": "./in.pcap"}, "this output is also an input"),
    ({"path": "config.json"}, "this output is also an input"),
    ({"path": "out.pcap"}, "port 'out' writes there too"),
    ({"path": "stats.json"}, "the coprocessor 'log' writes there too"),
    ({"path": "absent/log"}, "cannot write: No such file"),
    ({"path": "pipe"}, "pipe: cannot write: nothing reads it"),
    ({"path": ""}, "log.path: the path is empty"),
    ({"fields": 'a"b:u32'}, "log.fields: expected NAME:TYPE"),
    ({"fields": "a:u33"}, "did you mean 'u32'"),
    ({"fields": "a:ip " * 9}, "more words than the limit of 32"),
    ({"fields": "a:ip", "words": 3}, "they take 4 words, but the program writes 3"),
])
def test_refusals(log, message):
    before = Path(write_pcap("in.pcap", numbered(1))).read_bytes()
    os.mkfifo("pipe")
    path = write_config(config("copro.invoke log, 0", log))
    assert message in refusal("run", path, "--stats", "stats.json")
    assert Path("in.pcap").read_bytes() == before
