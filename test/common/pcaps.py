"""Reading and writing captures without libpcap."""

import struct
from collections import namedtuple
from pathlib import Path

Record = namedtuple("Record", "data time wire_length")
Capture = namedtuple("Capture", "link_type records")


def as_records(packets):
    """Plain packets get times a millisecond apart."""
    return [packet if isinstance(packet, Record)
            else Record(packet, (1_700_000_000_000 + index) * 1_000_000, len(packet))
            for index, packet in enumerate(packets)]


def pcap_bytes(packets, link_type=1, order="<", nanoseconds=False, snap_length=262144):
    magic = 0xA1B23C4D if nanoseconds else 0xA1B2C3D4
    parts = [struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, snap_length, link_type)]
    for data, when, wire_length in as_records(packets):
        seconds, fraction = divmod(when, 10**9)
        data = data[:snap_length]
        fraction = fraction if nanoseconds else fraction // 1000
        parts += [struct.pack(order + "IIII", seconds, fraction, len(data), wire_length), data]
    return b"".join(parts)


def pcapng_bytes(packets, order="<"):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        length = struct.pack(order + "I", len(body) + 12)
        return struct.pack(order + "I", kind) + length + body + length

    nanosecond_option = struct.pack(order + "HHB3xI", 9, 1, 9, 0)
    parts = [block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1)),
             block(1, struct.pack(order + "HHI", 1, 0, 262144) + nanosecond_option)]
    for data, when, wire_length in as_records(packets):
        parts.append(block(6, struct.pack(order + "IIIII", 0, when >> 32, when & 0xFFFFFFFF,
                                          len(data), wire_length) + data))
    return b"".join(parts)


def write_pcap(path, packets, **format):
    Path(path).write_bytes(pcap_bytes(packets, **format))
    return path


def parse_pcap(contents):
    magic, link_type = struct.unpack_from("=I16xI", contents)
    scale = {0xA1B2C3D4: 1000, 0xA1B23C4D: 1}[magic]
    records, offset = [], 24
    while offset < len(contents):
        seconds, fraction, length, wire_length = struct.unpack_from("=IIII", contents, offset)
        offset += 16 + length
        assert offset <= len(contents), "the last record is cut off"
        when = seconds * 10**9 + fraction * scale
        records.append(Record(contents[offset - length:offset], when, wire_length))
    return Capture(link_type, records)


def read_pcap(path):
    return parse_pcap(Path(path).read_bytes())


def payloads(path):
    return [record.data for record in read_pcap(path).records]


def numbered(count, size=64):
    """Distinct frames."""
    return [(bytes(range(2, 14)) + b"\x88\xb5" + index.to_bytes(4, "big") * size)[:size]
            for index in range(count)]
