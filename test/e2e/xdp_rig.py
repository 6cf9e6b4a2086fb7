"""Runs XDP objects side by side in one netvm, and each in the kernel, on the same packets."""

import json
import shutil
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import kernel_xdp
from kernel_xdp import ABORTED, DROP, PASS, REDIRECT, TX, KernelXdp, compile_xdp
from pcaps import as_records, read_pcap, write_pcap
from support import run_config

needs_clang = pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
needs_kernel = pytest.mark.skipif(bool(kernel_xdp.why_unavailable()),
                                  reason=str(kernel_xdp.why_unavailable()))
HEADERS = "#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>\n"
OUTPUTS = {"pass": PASS, "tx": TX, "redirect": REDIRECT}
DATA_TYPES = (kernel_xdp.HASH, kernel_xdp.ARRAY, kernel_xdp.LRU_HASH, kernel_xdp.LPM_TRIE,
              *kernel_xdp.PER_CPU)


def build(folder, name, source, *options):
    path = Path(folder, f"{name}.c")
    path.write_text(HEADERS + source + '\nchar _license[] SEC("license") = "GPL";\n')
    return str(compile_xdp(path, path.with_suffix(".o"), *options))


def declare(name, kind, entries, key=None, value=None, more=""):
    types = "".join(f"__type({part}, {what});" for part, what in (("key", key), ("value", value))
                    if what)
    return (f"struct {{ __uint(type, BPF_MAP_TYPE_{kind}); __uint(max_entries, {entries});"
            f'{types}{more} }} {name} SEC(".maps");\n')


def pairs(entries):
    return [{"key": key, "value": value} for key, value in entries]


def final_maps(path="maps.json"):
    written = json.loads(Path(path).read_text())
    assert written["version"] == 1
    return written["maps"]


def unhex(text):
    assert text.startswith("hex:")
    return bytes.fromhex(text[4:])


@dataclass
class Case:
    """`maps` has netvm's entries as people write them; `prepare` gives the kernel the same."""
    path: str
    packets: list
    entry: str = None
    maps: dict = field(default_factory=dict)
    prepare: object = None
    settings: dict = field(default_factory=dict)
    redirects_nowhere: bool = False  # a test run shows that as REDIRECT, and a real one drops it


@dataclass
class Result:
    sent: dict  # a verdict and bytes, by the packet's position
    dropped: Counter
    maps: dict
    records: dict


def in_kernel(case):
    with KernelXdp(case.path, case.entry) as kernel:
        if case.prepare:
            case.prepare(kernel)
        outcomes = [kernel.run(packet) for packet in case.packets]
        drops = (ABORTED, DROP, REDIRECT) if case.redirects_nowhere else (ABORTED, DROP)
        types = {name: kernel.map_type(name) for name in kernel.maps if name[0] != "."}
        return Result(
            {i: outcome for i, outcome in enumerate(outcomes) if outcome.verdict not in drops},
            Counter(outcome.verdict for outcome in outcomes if outcome.verdict in drops),
            {name: kernel.dump(name) for name in types if types[name] in DATA_TYPES},
            {name: kernel.records(name) for name in types if types[name] == kernel_xdp.RINGBUF})


def outputs_of(case):
    return {**OUTPUTS, **dict.fromkeys(case.settings.get("interfaces", ()), REDIRECT)}


def in_netvm(cases, expected, engine):
    """`expected` only says which maps to read. They are shown, and so compared, as bytes."""
    config = {"ports": {}, "pes": {}, "links": []}
    for name, case in cases.items():
        maps = {map_name: {"entries": pairs(entries)} for map_name, entries in case.maps.items()}
        for map_name in expected[name].maps:
            maps.setdefault(map_name, {}).update(key_type="hex", value_type="hex")
        config["pes"][name] = {"program": case.path, "maps": maps, **case.settings,
                               **({"entry": case.entry} if case.entry else {})}
        config["ports"][f"{name}_in"] = {"read": write_pcap(f"{name}.pcap", case.packets)}
        config["links"].append(f"{name}_in -> {name}.in")
        for output in outputs_of(case):
            config["ports"][f"{name}_{output}"] = {"write": f"{name}.{output}.pcap"}
            config["links"].append(f"{name}.{output} -> {name}_{output}")
    stats = run_config(config, "--engine", engine, "--maps", "maps.json")
    maps = final_maps()
    results = {}
    for name, case in cases.items():
        position = {record.time: i for i, record in enumerate(as_records(case.packets))}
        drops = {ABORTED: f"{name}/xdp_aborted", DROP: f"{name}/xdp_drop",
                 REDIRECT: f"{name}/xdp_no_target"}
        assert not stats["pes"][name]["faults"]
        results[name] = Result(
            {position[record.time]: (verdict, record.data)
             for output, verdict in outputs_of(case).items()
             for record in read_pcap(f"{name}.{output}.pcap").records},
            Counter({verdict: stats["drops"][key] for verdict, key in drops.items()
                     if key in stats["drops"]}),
            {each: {unhex(entry["key"]): unhex(entry["value"]) for entry in maps[f"{name}/{each}"]}
             for each in expected[name].maps},
            {each: [unhex(entry["value"]) for entry in maps[f"{name}/{each}"]]
             for each in expected[name].records})
    return results


def assert_as_kernel(cases, engine, expected=None):
    """Returns the kernel's results, for a test to see that they were not trivial."""
    expected = expected or {name: in_kernel(case) for name, case in cases.items()}
    for name, result in in_netvm(cases, expected, engine).items():
        for position in range(len(cases[name].packets)):
            assert result.sent.get(position) == expected[name].sent.get(position), (
                name, cases[name].packets[position].hex())
        assert result == expected[name], name
    return expected
