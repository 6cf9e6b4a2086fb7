"""Compiling NetPEs for XDP, and running the objects in the kernel."""

import collections
import ctypes
import struct

import pytest

from foreign import side_by_side
from kernel_xdp import ABORTED, DROP, KernelXdp, libbpf, why_unavailable
from pcaps import payloads
from support import netvm, run_config, write_config

needs_kernel = pytest.mark.skipif(why_unavailable() is not None, reason=str(why_unavailable()))


def alone(entry):
    """A config that has only this NetPE."""
    return {"ports": {"in": {"generate": {}}}, "pes": {"pe": entry}, "links": ["in -> pe"]}


def compile_entry(name, entry):
    config = write_config(alone(entry), f"{name}.json")
    netvm("compile", config, "--target", "xdp", "-o", f"{name}.o")
    return f"{name}.o"


def member_names(kernel, map_name):
    """Those of the map's value, from the object's BTF."""
    bpf = libbpf()
    bpf.bpf_object__btf.restype = bpf.btf__type_by_id.restype = ctypes.c_void_p
    bpf.btf__name_by_offset.restype = ctypes.c_char_p
    btf = ctypes.c_void_p(bpf.bpf_object__btf(kernel.object))
    record = bpf.btf__type_by_id(btf, bpf.bpf_map__btf_value_type_id(kernel.maps[map_name]))
    count = struct.unpack("4xH", ctypes.string_at(record, 6))[0]
    return [bpf.btf__name_by_offset(btf, name).decode()
            for name, in struct.iter_unpack("I8x", ctypes.string_at(record + 12, 12 * count))]


def packet_counts(kernel):
    counts = collections.Counter()
    values = struct.iter_unpack("Q", kernel.lookup("packets", bytes(4)))
    for name, (count,) in zip(member_names(kernel, "packets"), values):
        counts[name] += count
    return dict(+counts)


def run_in_kernel(path, frames):
    """Returns the frames that left by any output, and the counts of the map `packets`."""
    with KernelXdp(path) as kernel:
        outcomes = [kernel.run(frame) for frame in frames]
        return ([data for verdict, data in outcomes if verdict not in (ABORTED, DROP)],
                packet_counts(kernel))


def run_as_netpes(cases, engine):
    """Runs each case's NAME.o in netvm, where a round of a loop is charged its whole function."""
    run_config(side_by_side({name: ({"program": f"{name}.o", "budget": 1 << 28}, frames, ["pass"])
                             for name, (_, frames, _) in cases.items()}), "--engine", engine)
    return {name: payloads(f"{name}.out") for name in cases}


def as_members(drops, pe):
    """A NetPE's drops in the statistics, under their names in the map."""
    return {key.split("/", 1)[1].replace(":", "_").replace(".", "_"): count
            for key, count in drops.items() if key.startswith(f"{pe}/")}


def only_drops(counts):
    return {name: count for name, count in counts.items() if not name.startswith("sent_")}
