"""Header fields by name in Phonepl, against packets built from nothing and against tshark."""

import random
import struct
import subprocess

from datagrams import fragments, framed, icmp, ip, tcp, udp
from hosts import bad_checksums
from phonepl_rig import program, run_ports
from support import on_both_engines, run_phonepl, write
from traffic import mixed

V4 = ("198.18.0.7", 4000), ("203.0.113.80", 80), ("192.0.2.1", 5555)
V6 = ("2001:db8::7", 4000), ("2001:db8:1::80", 80), ("2001:db8:2::1", 5555)
TAGS = [b"", b"\x81\x00\x00\x05", b"\x88\xa8\x00\x05\x81\x00\x00\x06"]

# The same edit on each representation: in place, beside a live original, and behind a new header.
WAYS = ["out.put(edit(p));", "out.put(edit(p)); kept += p.length();",
        "out.put(edit(new Packet(p.substring(0, 25), p.subpacket(25)))); kept += p.length();"]


def run_edit(edit, frames, engine):
    """Returns what is sent, which has to be the same whichever way the packet is kept."""
    ways = "".join(f"case {number}: {way}" for number, way in enumerate(WAYS))
    source = program(f"switch (p[0]) {{ {ways} }}",
                     f"Counter kept; Packet edit(Packet p) {{ {edit} }}")
    sent, _ = run_phonepl(source, [bytes([way]) + frame[1:] for frame in frames
                                   for way in range(len(WAYS))], engine)
    sent = [b"\x02" + frame[1:] for frame in sent]
    assert sent[0::3] == sent[1::3] == sent[2::3]
    return sent[::3]


@on_both_engines
def test_a_translation_keeps_every_checksum(engine):
    rng = random.Random(1)
    given, expected = [], []
    for _ in range(400):
        host, server, public = rng.choice([V4, V6])
        build, data = rng.choice([tcp, udp]), rng.randbytes(rng.choice([0, 1, 2, 300, 3000]))
        header = {"options": b"\x01" * rng.choice([0, 8])}
        if build is udp and host == V4[0]:
            header["with_checksum"] = rng.random() < 0.7
        tags, padding = rng.choice(TAGS), rng.randbytes(rng.choice([0, 5]))
        given.append(framed(build(host, server, data=data, **header), tags) + padding)
        expected.append(framed(build(public, server, data=data, ttl=63, tos=0xB8, **header), tags)
                        + padding)
    # Some payload of two bytes makes the new UDP checksum come out as zero.
    data = udp(V4[2], V4[1], data=bytes(2))[26:28]
    given.append(framed(udp(V4[0], V4[1], data=data)))
    expected.append(framed(udp(V4[2], V4[1], data=data, ttl=63, tos=0xB8)))
    assert expected[-1][40:42] == b"\xff\xff"
    assert run_edit("""
        p = p.ip ? p.with(ip.src: 192.0.2.1, ip.ttl: p.ip.ttl - 1, ip.tos: 0xb8)
                 : p.ipv6.with(src: 2001:db8:2::1, hop: 63, tos: 0xb8);
        return p.tcp ? p.with(tcp.sport: 5555) : p.udp.with(sport: 5555);""", given,
                    engine) == expected


@on_both_engines
def test_fragments_and_echoes_keep_their_checksums(engine):
    def packets(source4, source6, kind):
        whole = udp((source4, 1), V4[1], data=bytes(range(100)))
        return [*map(framed, fragments(whole, 48)),
                framed(icmp(source4, V4[1][0], 8 * kind, 0, 0, b"")),
                framed(icmp(source6, V6[1][0], 129 - kind, 0, 0x00010002, b"odd"))]

    assert run_edit("""
        if (p.icmp) return p.with(icmp.type: 0, ip.src: 192.0.2.1);
        return p.icmp6 ? p.with(icmp6.type: 129, ipv6.src: ::2) : p.with(ip.src: 192.0.2.1);""",
                    packets(V4[0][0], V6[0][0], 1), engine) == packets("192.0.2.1", "::2", 0)


@on_both_engines
def test_edits_inside_a_quotation_or_a_tunnel_keep_the_outer_checksum(engine):
    def packets(inner):
        tunnel = b"\x08\0\0\0\0\0\x01\0" + framed(tcp(inner, V4[1], data=b"abc"))
        return [framed(icmp(V4[1][0], V4[0][0], 11, 0, 0, udp(inner, V4[1]))),
                framed(icmp(V4[1][0], V4[0][0], 3, 3, 0, tcp(inner, V4[1], data=b"x"))),
                framed(udp(V6[0], (V6[1][0], 4789), data=tunnel))]

    sent = run_edit("""
        if (p.icmp.ip.udp) return p.with(icmp.ip.src: 192.0.2.1, icmp.ip.udp.sport: 5555);
        if (p.icmp) return p.with(icmp.ip.src: 192.0.2.1).with(icmp.ip.tcp.sport: 5555);
        return p.vxlan.ethernet.with(ip.src: 192.0.2.1, tcp.sport: 5555);""",
                    packets(V4[0]), engine)
    assert sent == packets(V4[2])
    assert bad_checksums(sent) == []


@on_both_engines
def test_an_address_is_not_in_the_pseudo_header_of_what_is_tunneled(engine):
    def packets(source):
        inner = tcp(V4[0], V4[1], data=b"abc")
        return [framed(icmp(source, V4[1][0], 3, 3, 0, inner)),
                framed(ip(source, V4[1][0], 4, inner)),
                framed(udp((source, 1), (V4[1][0], 4789), data=b"\x08" + bytes(7) + framed(inner))),
                framed(tcp((source, 1), V4[1]))]

    assert run_edit("ip? h; h = p.ip; return h.with(src: 192.0.2.1);", packets("198.18.0.9"),
                    engine) == packets("192.0.2.1")


@on_both_engines
def test_headers_are_built_by_name_and_checksummed(engine):
    inner = [bytes(range(2, 62)), bytes(range(2, 63)) * 20]
    sent = run_edit("""
        u32 size = p.length() - 1 + 8;
        var macs = concat(02:00:00:00:00:02, 02:00:00:00:00:01);
        var ports = new udp(sport: 4000, dport: 80, len: size);
        if (p.length() == 60)
            return new Packet(macs, (u16) 0x800, new ip(ver: 4, hlen: 5, tlen: size + 20, df: 1,
                ttl: 64, nextp: 17, src: 198.18.0.7, dst: 203.0.113.80), ports, p.subpacket(1))
                .checksummed();
        return new Packet(macs, (u16) 0x86dd, new ipv6(ver: 6, plen: size, nexthdr: 17, hop: 64,
            src: 2001:db8::7, dst: 2001:db8:1::80), ports, p.subpacket(1)).checksummed();""",
                    inner, engine)
    assert sent == [framed(udp(*V4[:2], data=inner[0][1:])),
                    framed(udp(*V6[:2], data=inner[1][1:]))]


@on_both_engines
def test_checksummed_satisfies_tshark(engine):
    frames = [frame for frame in mixed(300) if b"\x08\x00\x45" in frame[12:15]
              and frame[23] != 1 or frame[12:14] == b"\x86\xdd" and frame[20] in (6, 17)]
    assert bad_checksums(frames)
    assert bad_checksums(run_edit("return p.checksummed();", frames, engine)) == []


FIELDS = {"vlan.vlanid": "vlan.id", "ip.ttl": "ip.ttl", "ip.df": "ip.flags.df",
          "ip.foffset": "ip.frag_offset", "ipv6.hop": "ipv6.hlim", "tcp.seq": "tcp.seq_raw",
          "tcp.syn": "tcp.flags.syn", "udp.dport": "udp.dstport", "arp.op": "arp.opcode"}


@on_both_engines
def test_fields_agree_with_tshark(engine):
    frames = [frame for frame in mixed(400, seed=2) if len(frame) > 42 or frame[12:14] != b"\x08\0"]
    frames = [frame for frame in frames if b"\x01\x01" != frame[22:24] and not (
        frame[12:14] == b"\x81\0" or frame[12:14] == b"\x08\0" and frame[23] == 1
        or frame[12:14] == b"\x86\xdd" and 58 in (frame[20], frame[54]))]
    frames += [framed(udp(*V4[:2]), tags) for tags in TAGS[:2]]
    reads = ", ".join(f"p.{name.split('.')[0]} ? (u64) p.{name} : (u64) 1 << 40"
                      for name in FIELDS)
    sent, _ = run_phonepl(program(f"out.put(new Packet({reads}));"), frames, engine)
    lines = subprocess.run(
        ["tshark", "-r", "in.pcap", "-o", "ip.defragment:FALSE", "-T", "fields", "-E",
         "occurrence=f", "--disable-protocol", "vxlan", *(f"-e{name}" for name in FIELDS.values())],
        capture_output=True, text=True, check=True).stdout.splitlines()
    truth = {"": 1 << 40, "True": 1, "False": 0}
    assert [struct.unpack(f"!{len(FIELDS)}Q", packet) for packet in sent] == [
        tuple(truth[word] if word in truth else int(word) for word in line.split("\t"))
        for line in lines]


@on_both_engines
def test_a_header_that_is_cut_short_is_not_there(engine):
    whole = framed(tcp(*V4[:2], data=b"payload", options=b"\x01" * 4), TAGS[1]) + b"padding"
    source = program("""out.put(new Packet(p.vlan != none, p.ip != none, p.tcp != none,
        p.at(udp, 42) != none, p.tcp.has(maxssize),
        p.tcp ? p.tcp.payload().substring(0) : "", (u8) (p.ip ? p.ip.length() : 0)));""")
    sent, stats = run_phonepl(source, [whole[:size] for size in range(1, len(whole) + 1)], engine)
    assert stats["drops"] == {}
    assert sent == [bytes([size >= 18, size >= 42, size >= 62, size >= 50, 0]) + whole[62:size][:7]
                    + bytes([24 * (size >= 42)]) for size in range(1, len(whole) + 1)]


@on_both_engines
def test_tunnels_are_entered_only_on_request(engine):
    frame = framed(ip(V4[0][0], V4[1][0], 4, tcp(V4[2], V4[1])))
    source = program(
        "out.put(new Packet(p.tcp != none, p.ip.src, p.ip.ip.src, p.ip.ip.tcp.sport));")
    assert run_phonepl(source, [frame], engine)[0] == [bytes.fromhex("00c6120007c000020115b3")]


@on_both_engines
def test_a_new_protocol_needs_only_xml(engine):
    write("own.xml", """<netpdl><protocol name="startproto"><encapsulation>
        <nextproto proto="#shim" preferred="true"/></encapsulation></protocol>
      <protocol name="shim"><format><fields>
        <field type="bit" name="kind" size="3" mask="0xFFF000"/>
        <field type="bit" name="words" size="3" mask="0x000FFF"/>
        <field type="fixed" name="little" size="2" bigendian="yes"/>
        <field type="variable" name="extra" expr="buf2int(words)"/>
        <field type="fixed" name="last" size="1"/>
      </fields></format></protocol></netpdl>""")
    write("shim.phonepl", program("out.put(new Packet(p.shim.extra, p.shim.kind, "
                                  "p.with(shim.kind: 0xabc, shim.little: p.shim.little + 1, "
                                  "shim.last: 7)));"))
    [sent], _ = run_ports({"program": "shim.phonepl", "netpdl": "own.xml"},
                          {"in": [bytes.fromhex("123002ff00aabb01")]}, ["out"], engine)
    assert sent == [bytes.fromhex("aabb0123" "abc0020001aabb07")]
