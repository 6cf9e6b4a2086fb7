"""NetIL's syntax, its verifier, and the behaviour that random programs do not reach."""

import os
import re
import struct
import time
import zlib
from pathlib import Path

import pytest

import traffic
from pcaps import Record, numbered, payloads, read_pcap, write_pcap
from support import (CONFIGS, ROOT, SHARED, needs_shared, netvm, on_both_engines, read_stats,
                     refusal, run_config, run_program, write)

PACKET = bytes(range(0x80, 0xC0))


def push_handler(body, rest=""):
    return f"segment .push .locals 2 pop\n{body}\nends\n{rest}"


# Code, and the value that it leaves on top.
VALUES = [
    ("push 2 + 3 * (4 - -1) / 2", 9), ("push 10.0.0.1", 0x0A000001),
    ("push de:ad:00:01", 0xDEAD0001), ("push 010", 10), ("PUSH 0XfF", 255),
    ("FIVE equ 2 + 3 push FIVE * EARLY", 35), ("push2 1, 2 sub", 0xFFFFFFFF),
    ("push 0 spload.8", 0xFFFFFF80), ("push 0 spload.16", 0xFFFF8081),
    ("push 1 spload.32", 0x81828384), ("push2 6, 7 mul.ovf", 42), ("push2 1, 32 shl", 0),
    ("push2 -8, 40 shr", 0xFFFFFFFF), ("push2 1, 2 cmp", 1), ("push2 -1, 2 cmp.s", 1),
    ("push2 2, -1 cmp.s ignored ignored:", 0xFFFFFFFF), ("push2 5, 40 test.bit", 5),
    ("push2 1, 0 xfind.bit 2", 32), ("push2 0x31323334, 0x35363738 crc.calc 2", 0x9AE0DAAF),
    ("push2 0xdd2f, 0x5555 chksum.sub push 0x3285 chksum.add", 0),  # RFC 1624, section 4
    ("push 0x11223344 push 0 mstore.32 push 0 umload.8", 0x44),
    ("push 8 umload.32", 77), ("push 0 ssload.32", 78),
    ("push2 word, 0 push 4 ipcopy push 0 spload.32", 0x1234FFFE),
    ("push2 text, 0 push 4 ipcopy push 0 spload.32", 0x415C5C6E),
    ("push2 0, 0 push 64 pdcopy push 63 umload.8", 0xBF),
    ("push 3 call double call.w quadruple", 24),
    ("push 9 switch 2: 1: no 2: no push 4 jump yes no: push 5 yes:", 4),
    ("push 1 switch 2: 1: first 1: second first: push 6 jump both second: push 7 both:", 6),
    ("tstamp_s", 1_700_000_000), ("tstamp_us", 250_000),
]


@on_both_engines
def test_values(engine):
    """One program holds every case; the packet's last byte picks one."""
    cases = "\n".join(f"case{index}: {code}\npush 0 pstore.32 pkt.send out"
                      for index, (code, _) in enumerate(VALUES))
    choices = " ".join(f"{index}: case{index}" for index in range(len(VALUES)))
    source = "EARLY equ 7\n" + push_handler(
        f"push 64 upload.8 switch {len(VALUES)}: {choices} ret\n{cases}\n"
        "quadruple: call double double: dup add ret",
        r"""segment .metadata .datamem_size 64 .netpe_name values .info_size 8 ends
        segment .init set.share 4 push2 77, 8 mstore.32 push2 78, 0 sstore.32 ends
        segment .data .byte_order big_endian word dw 0x1234 more dw -2 text db "\x41\\\n" ends""")
    records = [Record(PACKET + bytes([index]), 1_700_000_000_250_000_000, 65)
               for index in range(len(VALUES))]
    sent, _ = run_program(source, records, engine)
    assert [(code, int.from_bytes(packet[:4], "big"))
            for (code, _), packet in zip(VALUES, sent)] == VALUES


@on_both_engines
def test_older_spellings_and_stubs(engine):
    source = """segment .coprocessors ends
        segment .init .locals 0 .maxstacksize 0 set.mem 2 .datamemsize 4 ret ends; café
        segment .pull .maxstacksize 0 pop ret Ends
        SEGMENT .Push .MaxStackSize 4
        push 0 umload.32 inc1 dup push 0 mstore.32 push 0 pstore.8
        again : pkt.send out1 ret Ends;"""
    sent, _ = run_program(source, numbered(3), engine)
    assert [packet[0] for packet in sent] == [1, 2, 3]


@on_both_engines
def test_a_port_may_be_named_like_a_keyword(engine):
    sent, _ = run_program("segment .push one equ 1 pop pkt.send equ ends", numbered(1), engine)
    assert len(sent) == 1


@needs_shared
@on_both_engines
def test_the_listing_of_the_netvm_paper(engine):
    """The text version has the listing in one line; each comment ends before the next keyword."""
    listing = re.search(r"<pre> (; Push.*?) </pre>", (SHARED / "papers/netvm.txt").read_text())[1]
    source = re.sub(r" (segment|pop ;|push \d+ ;|upload|jcmp|ret ;|send:|Ends)", r"\n\1", listing)
    packets = traffic.mixed(200)
    sent, _ = run_program(source, packets, engine)
    assert sent == [packet for packet in packets if packet[12:14] == b"\x08\x00"]


@pytest.mark.parametrize("encoding, newline", [
    ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("latin-1", "\r")])
def test_files_as_editors_save_them(encoding, newline):
    text = "; café\n\nsegment .push\n\tpop\n\tbogus\nends\n".replace("\n", newline)
    Path("A.NETIL").write_bytes(text.encode(encoding))
    assert refusal("check", "A.NETIL").startswith("A.NETIL:5:2: unknown instruction 'bogus'")


@on_both_engines
def test_the_shipped_programs(engine):
    packets = traffic.mixed(300)
    sent, _ = run_program((CONFIGS / "macswap.netil").read_text(), packets, engine)
    assert sent == [packet[6:12] + packet[:6] + packet[12:] for packet in packets]
    sent, stats = run_program((CONFIGS / "hop.netil").read_text(), packets, engine)
    alive = [packet for packet in packets if packet[12:14] == b"\x08\x00" and packet[22] > 1]
    assert [packet[22] + 1 for packet in sent] == [packet[22] for packet in alive]
    assert all(traffic.checksum(packet[14:14 + 4 * (packet[14] & 15)]) == 0 for packet in sent)
    assert set(stats["drops"]) == {"program/not_ipv4", "program/ttl_expired"}


@on_both_engines
@pytest.mark.parametrize("body, reason", [
    ("spin: jump spin", "budget:2"),
    ("spin: push2 0, 0 pbl pdcopy\njump spin", "budget:2"),
    ("spin: pkt.senddup nowhere jump spin", "too_many_copies:2"),
    ("push 262145 exbuf.create", "too_long:2"),
    ("push__1 upload.16", "packet_bounds:2"),
    ("push 2045 siload.32", "info_bounds:2"),
    ("push 0 usload.8", "shared_bounds:2"),
    ("push2 1, 0 mod", "divide_by_zero:2"),
])
def test_a_fault_drops_one_packet_under_its_line(engine, body, reason):
    source = push_handler(f"push 17 upload.8 j.ne fine {body} ret\nfine: pkt.send out",
                          "segment .metadata .datamem_size 9000 ends")
    packets = numbered(3, 1500)
    sent, stats = run_program(source, packets, engine)
    assert stats["drops"] == {f"program/{reason}": 1}
    assert stats["pes"]["program"]["faults"] == {reason: 1}
    assert sent[-2:] == packets[1:]


@on_both_engines
def test_the_budget_is_exact_and_configurable(engine):
    """A round of five instructions, then a read from the second segment, then more rounds."""
    loop = "{0}: dec1 nop nop dup j.ne {0} pop"
    write("loop.netil", push_handler(
        f"push 10 {loop.format('a')} push 2500 upload.8 {loop.format('b')} pkt.send out"))
    write_pcap("in.pcap", [bytes([rounds]) * 3000 for rounds in (9, 10, 11)])
    stats = run_config({"ports": {"file": {"read": "in.pcap", "write": "out.pcap"}},
                        "pes": {"loop": {"program": "loop.netil", "budget": 100}},
                        "links": ["file <-> loop"]}, "--engine", engine)
    assert [packet[0] for packet in payloads("out.pcap")] == [9, 10]
    assert stats["drops"] == {"loop/budget:2": 1}


@on_both_engines
def test_a_loop_may_visit_every_byte_of_a_large_packet(engine):
    source = push_handler("""
        more: locload 0 upload.8 locload 1 add locstore 1
        locload 0 inc1 dup locstore 0 pbl jcmp.l more
        locload 1 push 0 pstore.32 pkt.send out""")
    packet = os.urandom(65535)
    sent, _ = run_program(source, [packet], engine)
    assert sent == [sum(packet).to_bytes(4, "big") + packet[4:]]


@on_both_engines
def test_long_copies_and_ranges_cross_segments(engine):
    source = push_handler("""
        push2 1, 0 push 8000 pdcopy  push2 0, 900 push 8000 dpcopy
        push2 3, 8990 chksum.calc push 0 pstore.16
        push 7 crc.calcpkt 0 push 2 pstore.32 pkt.send out""",
                          "segment .metadata .datamem_size 8000 ends")
    packet = bytearray(os.urandom(9000))
    sent, _ = run_program(source, [bytes(packet)], engine)
    packet[900:8900] = packet[1:8001]
    packet[:6] = struct.pack("!HI", traffic.checksum(bytes(packet[3:8993])), zlib.crc32(packet[7:]))
    assert sent == [packet]


@on_both_engines
def test_a_created_packet_takes_the_time_of_the_one_it_replaces(engine):
    source = push_handler("exbuf.delete push 100 exbuf.create pkt.send out")
    write_pcap("in.pcap", [Record(b"short", 5 * 10**9, 1500)], snap_length=5)
    netvm("run", write("a.netil", source), "-r", "in.pcap", "-w", "out.pcap", "--engine", engine)
    assert read_pcap("out.pcap").records == [Record(bytes(100), 5 * 10**9, 100)]
    assert struct.unpack_from("=I", Path("out.pcap").read_bytes(), 16)[0] >= 100


def test_random_numbers_repeat_in_a_replay():
    source = push_handler("rnd push 0 pstore.32 pkt.send out")
    jit, interp = [run_program(source, numbered(50), engine)[0] for engine in ("jit", "interp")]
    assert jit == interp and len({packet[:4] for packet in jit}) == 50


@on_both_engines
def test_the_clock_is_the_walls_on_live_traffic(engine):
    write("clock.netil", push_handler("tstamp_s push 0 pstore.32 pkt.send out"))
    before = int(time.time())
    run_config({"ports": {"in": {"generate": {"count": 1}}, "out": {"write": "out.pcap"}},
                "pes": {"clock": {"program": "clock.netil"}}, "links": ["in -> clock -> out"]},
               "--engine", engine)
    [record] = read_pcap("out.pcap").records
    assert before <= int.from_bytes(record.data[:4], "big") <= record.time / 1e9 + 1
    assert record.time / 1e9 <= time.time()


@on_both_engines
def test_exit_ends_the_run_in_good_order(engine):
    source = push_handler("push 17 upload.8 push 5 jcmp.eq stop pkt.send out stop: exit 7")
    sent, stats = run_program(source, numbered(200), engine, status=7)
    assert sent == numbered(5) and list(stats["drops"]) == ["program/exit"]


@on_both_engines
@pytest.mark.parametrize("rounds", [700, 3000])
def test_long_programs(engine, rounds):
    """These sizes get the compiler's two lower levels of effort."""
    body = "\n".join(f"push {index % 60} upload.8 push {index % 256} jcmp.eq L{index} "
                     f"locload 0 push {index} add locstore 0 L{index}:" for index in range(rounds))
    packets = traffic.mixed(20) + [bytes(50)]
    sent, _ = run_program(push_handler(body + " locload 0 push 0 pstore.32 pkt.send out"), packets,
                          engine)
    assert [int.from_bytes(packet[:4], "big") for packet in sent] == [
        sum(index for index in range(rounds) if packet[index % 60] != index % 256)
        for packet in packets if len(packet) >= 60]


@pytest.mark.parametrize("source, message", [
    ("", "1:1: expected 'segment', found the end of the file"),
    ("segment .psh ends", "1:9: expected a segment's name, found '.psh'; did you mean '.push'?"),
    ("segment .push ends segment .push ends", "1:28: segment .push appears twice"),
    ("segment .push pop", "1:18: expected an instruction or 'ends', found the end"),
    (push_handler("  uplod.16"), "2:3: unknown instruction 'uplod.16'; did you mean 'upload.16'?"),
    (push_handler("jump sned send: ret"), "2:6: unknown label 'sned'; did you mean 'send'?"),
    (push_handler("a: a:"), "2:4: 'a' is already defined on line 2"),
    (push_handler("jump far", "segment .init far: ends"), "2:6: label 'far' is in segment .init"),
    (push_handler("push X X equ 1"), "2:6: 'X' is used before its definition"),
    (push_handler("push\nret"), "3:1: expected a number, found 'ret'"),
    (push_handler("push 4294967296"), "2:6: '4294967296' does not fit in 32 bits"),
    (push_handler("push 1.2.3.256"), "2:6: '1.2.3.256' is not a dotted quad"),
    (push_handler("push 1 / 0"), "2:8: division by zero"),
    (push_handler("push " + "(" * 999), "2:70: the expression nests deeper than the limit"),
    (push_handler("push \x1b[2J"), r"2:6: '\x1b' is not a character of NetIL"),
    (push_handler("pbl switch 2: 1: a a:"), "2:12: the switch announces 2 cases but has 1"),
    (push_handler("pbl switch 4097:"), "2:12: a case count of 4097 is over the limit of 4096"),
    (push_handler("pbl add"), "2:5: stack underflow: 'add' takes 2 cells, but the stack holds 1"),
    (push_handler(".maxstacksize 1 pbl pbl"), "2:21: stack overflow"),
    (push_handler("grow: pbl jump grow"), "2:7: paths join here with different stack depths"),
    (push_handler("locload 2"), "2:1: there is no local 2"),
    (push_handler("hash 0"), "2:1: 'hash' takes a number from 1 to 1024"),
    (push_handler("self: call self"), "2:7: this call is recursive"),
    (push_handler(" ".join(f"f{n}: call f{n + 1} call f{n + 1} call f{n + 1} ret"
                           for n in range(15)) + " f15: ret"), "the segment is over the limit"),
    (push_handler("nop " * 140000), "more instructions in one segment than the limit of 131072"),
    (push_handler("sleep"), "2:1: 'sleep' is not supported: it would stall"),
    (push_handler("loade 1"), "2:1: 'loade' is not supported: there is no exception table"),
    (push_handler("set.share 4"), "2:1: 'set.share' belongs in segment .init"),
    ("segment .init pbl ends", "1:15: 'pbl' needs a packet"),
    ("segment .init set.share 4 set.share 8 ends", "1:27: shared memory already has the size 4"),
    ("segment .metadata .datamem_size 0xffffffff ends", "1:33: a data memory size of 4294967295"),
    ("segment .metadata .info_size 2049 ends", "1:30: an info memory size of 2049 is over"),
    ("segment .data a db 256 ends", "1:20: 256 does not fit in 8 bits"),
    ('segment .data a db "open\nends', "1:20: '\"open' has no closing quote"),
    (push_handler("pkt.send rx", "segment .ports push_input rx ends"),
     "2:1: 'pkt.send' needs a push_output, but 'rx' is a push_input"),
    (push_handler("pkt.send otu", "segment .ports push_output out ends"),
     "2:10: unknown port 'otu'; did you mean 'out'?"),
], ids=lambda value: value[:30].replace("\x1b", ""))
def test_errors_name_place_and_cause(source, message):
    printed = refusal("check", write("bad.netil", source))
    assert printed.startswith("bad.netil:") and message in printed


@on_both_engines
def test_many_live_cells_across_many_checks(engine):
    body = "pbl " * 300 + "push 3 " + "dup upload.8 add push 31 and " * 1000 + "add " * 300
    source = push_handler(body + "push 0 pstore.32 pkt.send out")
    sent, _ = run_program(source, [b"\x01" * 40], engine)
    assert int.from_bytes(sent[0][:4], "big") == 300 * 40 + (3 + 1000) % 32


def test_a_stub_may_pop_in_init():
    netvm("check", write("a.netil", "segment .init .maxstacksize 0 pop ret ends"))


def test_cells_left_where_paths_end_together_are_tolerated():
    netvm("check", write("a.netil", push_handler("pbl j.eq done pbl done: ret")))


def test_an_access_that_must_fault_is_pointed_out():
    result = netvm("check", write("a.netil", push_handler("push 4 umload.8")))
    assert "a.netil:2: 1 bytes at address 4 lie outside the 0 bytes of data" in result.stderr


@pytest.mark.parametrize("body, fault", [("push 0 umload.8", "data_bounds"),
                                         ("spin: " + "nop " * 99 + "jump spin", "budget")])
def test_a_fault_in_init_stops_the_run_before_any_output(body, fault):
    write("a.netil", f"segment .push ends\nsegment .init {body} ends")
    message = refusal("run", "a.netil", "-r", write_pcap("in.pcap", []), "-w", "out.pcap")
    assert f"a.netil:2: the init handler stopped on the fault {fault}" in message
    assert not os.path.exists("out.pcap")


@on_both_engines
def test_stored_bytecode_of_version_1_still_runs(engine):
    packets = [packet for packet in traffic.mixed(50) if packet[12:14] == b"\x08\x00"]
    expected, _ = run_program((CONFIGS / "hop.netil").read_text(), packets, engine)
    netvm("run", ROOT / "test/data/hop-v1.nvm", "-r", "in.pcap", "-w", "out.pcap", "--engine",
          engine, "--stats", "stats.json")
    assert payloads("out.pcap") == expected and read_stats()["drops"]


@pytest.mark.parametrize("damage, message", [
    (lambda good: b"segment .push pkt.send out ends", "not netvm bytecode"),
    (lambda good: good[:8] + b"\x09" + good[9:], "the bytecode has version 9"),
    (lambda good: good[:-1], "the bytecode is damaged: it has"),
    (lambda good: good[:-1] + b"\x55", "its checksum is wrong"),
])
def test_damaged_bytecode_is_refused(damage, message):
    netvm("compile", CONFIGS / "hop.netil", "-o", "a.nvm")
    Path("a.nvm").write_bytes(damage(Path("a.nvm").read_bytes()))
    assert message in refusal("check", "a.nvm")
